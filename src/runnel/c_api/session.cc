#include "runnel/runtime/session.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory_resource>

#include "runnel/c_api/handles.h"
#include "runnel/formats/session_config.h"
#include "runnel/runtime/model_folder.h"

struct TF_SessionOptions {
  runnel::SessionConfig config;
};

struct TF_Session {
  TF_Session(TF_Graph* owner, runnel::SessionOptions options, runnel::RunOptions defaults)
      : graph(runnel::not_null(owner, "the graph").graph), session(*graph, options), defaults(defaults) {}

  std::shared_ptr<runnel::Graph> graph;
  runnel::Session session;
  runnel::RunOptions defaults;
};

namespace runnel {
namespace {

std::string environment(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): Runnel never changes the environment.
  return value && *value != '\0' ? value : otherwise;
}

/// The C API has no way to ask for a device, so the environment does.
SessionOptions session_options(int threads) {
  return {.threads = threads,
          .check_feed_shapes = false,
          .device = environment("RUNNEL_DEVICE", "cpu"),
          .allow_tf32 = environment("RUNNEL_TF32", "0") != "0",
          .log_placement = environment("RUNNEL_LOG_PLACEMENT", "0") != "0"};
}

std::unique_ptr<TF_Session> new_session(TF_Graph* graph, const TF_SessionOptions* options) {
  const SessionConfig config = options ? options->config : SessionConfig();
  // One pool does the work of both of TensorFlow's. If the size of the one for kernels is left open, so is ours.
  const int threads = config.intra_op_threads == 0 ? 0 : std::max(config.intra_op_threads, config.inter_op_threads);
  return std::make_unique<TF_Session>(graph, session_options(threads), RunOptions{.timeout = config.timeout});
}

RunOptions options_for(const TF_Session& session, const TF_Buffer* run_options) {
  if (!run_options) return session.defaults;
  const std::chrono::milliseconds timeout = parse_run_options_timeout(bytes_of(*run_options));
  return timeout.count() > 0 ? RunOptions{.timeout = timeout} : session.defaults;
}

/// A run's arguments in the session's terms. Those of all but the widest models fit on the stack.
class Request {
 public:
  Request(const Graph& graph, std::span<const TF_Output> inputs, std::span<TF_Tensor* const> values,
          std::span<const TF_Output> outputs, std::span<const TF_Operation* const> targets) {
    feeds_.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      feeds_.emplace_back(checked_endpoint(graph, inputs[i]), to_tensor(not_null(values[i], "an input's value")));
    }
    for (const TF_Output output : outputs) fetches_.push_back(checked_endpoint(graph, output));
    for (const TF_Operation* target : targets) targets_.push_back(&checked_node(graph, target));
  }

  std::vector<Tensor> run(Session& session, const RunOptions& options) const {
    return session.run(feeds_, fetches_, targets_, options);
  }

 private:
  std::array<std::byte, 8 * sizeof(Feed)> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  std::pmr::vector<Feed> feeds_{&memory_};
  SmallVector<Endpoint, 4> fetches_;
  SmallVector<const Node*, 2> targets_;
};

void hand_over(std::vector<Tensor> values, std::span<TF_Tensor*> handles) try {
  for (size_t i = 0; i < handles.size(); ++i) handles[i] = new_tensor_handle(std::move(values[i]));
} catch (...) {
  for (TF_Tensor*& handle : handles) TF_DeleteTensor(std::exchange(handle, nullptr));
  throw;
}

}  // namespace
}  // namespace runnel

using namespace runnel;

TF_SessionOptions* TF_NewSessionOptions() { return new_handle<TF_SessionOptions>(); }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }

void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status) {
  with_status(status, [&] {
    not_null(options, "the options").config = parse_config_proto(bytes_of({.data = config, .length = length}));
  });
}

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status) {
  return with_status(status, [&] { return new_session(graph, options).release(); });
}

TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
                                         const char* folder, const char* const* tags, int tag_count, TF_Graph* graph,
                                         TF_Buffer* meta_graph_def, TF_Status* status) {
  return with_status(status, [&] {
    if (graph_of(graph).node_count() > 0) throw InvalidArgument("the graph must be empty. Get one from TF_NewGraph.");
    std::vector<std::string> wanted;
    for (const char* tag : checked_span(tags, tag_count, "tags")) wanted.emplace_back(&not_null(tag, "a tag"));
    // The caller's graph is replaced only once all has gone well, so that it can be used for another try.
    TF_Graph loaded;
    std::string serialized;
    const ModelFolder model(&not_null(folder, "the folder"), wanted, *loaded.graph,
                            meta_graph_def ? &serialized : nullptr);
    std::unique_ptr<TF_Session> session = new_session(&loaded, options);
    model.initialize(session->session, options_for(*session, run_options));
    if (meta_graph_def) fill_buffer(*meta_graph_def, serialized);
    *graph = loaded;
    return session.release();
  });
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  with_status(status, [&] { not_null(session, "the session").session.close(); });
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  with_status(status, [&] { delete session; });
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int input_count, const TF_Output* outputs, TF_Tensor** output_values,
                   int output_count, const TF_Operation* const* targets, int target_count, TF_Buffer*,
                   TF_Status* status) {
  with_status(status, [&] {
    const std::span<TF_Tensor*> results = checked_span(output_values, output_count, "output_values");
    std::ranges::fill(results, nullptr);
    const Request request(*not_null(session, "the session").graph, checked_span(inputs, input_count, "inputs"),
                          checked_span(input_values, input_count, "input_values"),
                          checked_span(outputs, output_count, "outputs"),
                          checked_span(targets, target_count, "targets"));
    hand_over(request.run(session->session, options_for(*session, run_options)), results);
  });
}
