#include "runnel/runtime/session.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory_resource>
#include <mutex>

#include "runnel/base/lender.h"
#include "runnel/c_api/devices.h"
#include "runnel/c_api/run_metadata.h"
#include "runnel/c_api/run_strings.h"
#include "runnel/c_api/string_layout.h"
#include "runnel/formats/session_config.h"
#include "runnel/runtime/model_folder.h"

struct TF_SessionOptions {
  runnel::SessionConfig config;
  bool is_remote = false;
};

struct TF_Session {
  TF_Session(TF_Graph* owner, const runnel::SessionOptions& options, runnel::RunOptions defaults)
      : graph(runnel::not_null(owner, "the graph").graph),
        gpu(options.custom_device),
        session(*graph, options),
        defaults(defaults) {}

  std::shared_ptr<runnel::Graph> graph;
  std::shared_ptr<runnel::Device> gpu;  // Null if it has none.
  runnel::Session session;
  runnel::RunOptions defaults;
  runnel::Lender<runnel::FedStrings> fed_strings;
  std::mutex partial_runs_mutex;
  std::map<std::string, std::shared_ptr<runnel::PartialRun>> partial_runs;  // By handle, until they finish.
  int64_t partial_run_count = 0;
};

namespace runnel {
namespace {

std::unique_ptr<TF_Session> new_session(TF_Graph* graph, const TF_SessionOptions* options) {
  const SessionConfig config = options ? options->config : SessionConfig();
  if (options && options->is_remote) throw Unimplemented("Runnel has no remote sessions. Leave the target empty.");
  return std::make_unique<TF_Session>(graph, options_from_environment(config), RunOptions{.timeout = config.timeout});
}

/// `profile` is used only if the options ask for a trace.
RunOptions options_for(const TF_Session& session, const TF_Buffer* run_options, Profile* profile = nullptr) {
  if (!run_options) return session.defaults;
  const RunConfig config = parse_run_options(bytes_of(*run_options));
  return {.timeout = config.timeout.count() > 0 ? config.timeout : session.defaults.timeout,
          .profile = config.traces ? profile : nullptr};
}

/// A run's arguments in the session's terms. Those of all but the widest models fit on the stack.
class Request {
 public:
  Request(TF_Session& session, std::span<const TF_Output> inputs, std::span<TF_Tensor* const> values,
          std::span<const TF_Output> outputs, std::span<const TF_Operation* const> targets) {
    const Graph& graph = *session.graph;
    feeds_.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const TF_Tensor& value = not_null(values[i], "an input's value");
      const bool is_text = TF_TensorType(&value) == TF_STRING;
      if (is_text && !strings_) strings_ = session.fed_strings.borrow();
      feeds_.emplace_back(checked_endpoint(graph, inputs[i]),
                          is_text ? strings_->copy(i, value, session.session.pool()) : to_tensor(value));
    }
    for (const TF_Output output : outputs) fetches_.push_back(checked_endpoint(graph, output));
    for (const TF_Operation* target : targets) targets_.push_back(&checked_node(graph, target));
  }

  std::vector<Tensor> run(Session& session, const RunOptions& options) const {
    return session.run(feeds_, fetches_, targets_, options);
  }

  std::vector<Tensor> run_part(TF_Session& session, const std::string& handle) const {
    std::unique_lock lock(session.partial_runs_mutex);
    const auto found = session.partial_runs.find(handle);
    if (found == session.partial_runs.end()) {
      throw InvalidArgument("the partial run '{}' has finished, or was not set up in this session", handle);
    }
    const std::shared_ptr<PartialRun> run = found->second;
    lock.unlock();  // This call may wait for another partial run.
    std::vector<Tensor> results = run->run(feeds_, fetches_, targets_, session.defaults);
    if (run->is_finished()) {
      lock.lock();
      session.partial_runs.erase(handle);
    }
    return results;
  }

 private:
  Lender<FedStrings>::Loan strings_;
  std::array<std::byte, 8 * sizeof(Feed)> stack_;
  std::pmr::monotonic_buffer_resource memory_{stack_.data(), stack_.size()};
  std::pmr::vector<Feed> feeds_{&memory_};
  SmallVector<Endpoint, 4> fetches_;
  SmallVector<const Node*, 2> targets_;
};

void hand_over(std::vector<Tensor> values, std::span<TF_Tensor*> handles, ThreadPool& pool) try {
  for (size_t i = 0; i < handles.size(); ++i) handles[i] = new_result_handle(std::move(values[i]), pool);
} catch (...) {
  for (TF_Tensor*& handle : handles) TF_DeleteTensor(std::exchange(handle, nullptr));
  throw;
}

/// Turns the arguments of a run into a `Request`, and hands over what `run` gives for it.
template <class Run>
void serve(TF_Session* session, const TF_Output* inputs, TF_Tensor* const* input_values, int input_count,
           const TF_Output* outputs, TF_Tensor** output_values, int output_count, const TF_Operation* const* targets,
           int target_count, TF_Status* status, const Run& run) {
  with_status(status, [&] {
    const std::span<TF_Tensor*> results = checked_span(output_values, output_count, "output_values");
    std::ranges::fill(results, nullptr);
    const Request request(not_null(session, "the session"), checked_span(inputs, input_count, "inputs"),
                          checked_span(input_values, input_count, "input_values"),
                          checked_span(outputs, output_count, "outputs"),
                          checked_span(targets, target_count, "targets"));
    hand_over(run(request), results, session->session.pool());
  });
}

}  // namespace

int thread_count(const SessionConfig& config) {
  // One pool does the work of both of TensorFlow's. If the size of the one for kernels is left open, so is ours.
  return config.intra_op_threads == 0 ? 0 : std::max(config.intra_op_threads, config.inter_op_threads);
}

}  // namespace runnel

using namespace runnel;

TF_SessionOptions* TF_NewSessionOptions() { return new_handle<TF_SessionOptions>(); }
void TF_DeleteSessionOptions(TF_SessionOptions* options) { delete options; }

void TF_SetTarget(TF_SessionOptions* options, const char* target) { options->is_remote = target && *target != '\0'; }

void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status) {
  with_status(status, [&] { not_null(options, "the options").config = parse_config_proto(bytes_of(config, length)); });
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

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status) {
  return with_status(status, [&] { return new_device_list(not_null(session, "the session").gpu.get()); });
}

void TF_CloseSession(TF_Session* session, TF_Status* status) {
  with_status(status, [&] { not_null(session, "the session").session.close(); });
}

void TF_DeleteSession(TF_Session* session, TF_Status* status) {
  with_status(status, [&] { delete session; });
  free_released_strings();
}

void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int input_count, const TF_Output* outputs, TF_Tensor** output_values,
                   int output_count, const TF_Operation* const* targets, int target_count, TF_Buffer* run_metadata,
                   TF_Status* status) {
  serve(session, inputs, input_values, input_count, outputs, output_values, output_count, targets, target_count, status,
        [&](const Request& request) {
          if (!run_metadata) return request.run(session->session, options_for(*session, run_options));
          Profile profile;
          const RunOptions options = options_for(*session, run_options, &profile);
          std::vector<Tensor> results = request.run(session->session, options);
          // Clients read through the pointer whatever the length.
          fill_buffer(*run_metadata, options.profile ? run_metadata_of(profile) : "");
          return results;
        });
}

void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs, int input_count, const TF_Output* outputs,
                         int output_count, const TF_Operation* const* targets, int target_count, const char** handle,
                         TF_Status* status) {
  with_status(status, [&] {
    not_null(handle, "the handle") = nullptr;
    const Graph& graph = *not_null(session, "the session").graph;
    auto run = std::make_shared<PartialRun>(session->session.start_partial_run(
        checked_endpoints(graph, inputs, input_count), checked_endpoints(graph, outputs, output_count),
        checked_nodes(graph, targets, target_count)));
    const std::scoped_lock lock(session->partial_runs_mutex);
    const std::string name = std::to_string(++session->partial_run_count);
    session->partial_runs.emplace(name, std::move(run));
    *handle = strdup(name.c_str());
  });
}

void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output* inputs, TF_Tensor* const* input_values,
                    int input_count, const TF_Output* outputs, TF_Tensor** output_values, int output_count,
                    const TF_Operation* const* targets, int target_count, TF_Status* status) {
  serve(session, inputs, input_values, input_count, outputs, output_values, output_count, targets, target_count, status,
        [&](const Request& request) { return request.run_part(*session, text_at(handle, "the handle")); });
}

void TF_DeletePRunHandle(const char* handle) { std::free(const_cast<char*>(handle)); }
