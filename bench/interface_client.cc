// The rows of interfaces.py that go through the C API. It runs on whichever library is preloaded.

#include <cstring>
#include <filesystem>
#include <functional>
#include <memory>

#include "interface_rows.h"
#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

namespace bench {
namespace {

using Dims = std::vector<int64_t>;
using TensorPointer = std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)>;

TF_Status* status() {
  static TF_Status* const shared = TF_NewStatus();
  return shared;
}

void check() {
  if (TF_GetCode(status()) != TF_OK) fail(TF_Message(status()));
}

template <class T>
T checked(T result) {
  check();
  return result;
}

TensorPointer allocate(TF_DataType type, const Dims& dims, size_t element_bytes) {
  const size_t bytes = std::accumulate(dims.begin(), dims.end(), element_bytes, std::multiplies());
  return {TF_AllocateTensor(type, dims.data(), static_cast<int>(dims.size()), bytes), TF_DeleteTensor};
}

template <class T>
std::span<T> values_of(const TensorPointer& tensor) {
  return {static_cast<T*>(TF_TensorData(tensor.get())), TF_TensorByteSize(tensor.get()) / sizeof(T)};
}

TensorPointer pattern(const Dims& dims, int64_t seed = 0) {
  TensorPointer tensor = allocate(TF_FLOAT, dims, sizeof(float));
  fill_pattern(values_of<float>(tensor), seed);
  return tensor;
}

TensorPointer strings(const Dims& dims, const std::vector<std::string>& texts) {
  TensorPointer tensor = allocate(TF_STRING, dims, sizeof(TF_TString));
  auto text = texts.begin();
  for (TF_TString& cell : values_of<TF_TString>(tensor)) {
    TF_StringInit(&cell);
    TF_StringCopy(&cell, text->data(), text->size());
    ++text;
  }
  return tensor;
}

/// A graph of a placeholder `x`, a constant `w`, and layers on them.
class Builder {
 public:
  Builder() {
    TF_OperationDescription* input = start("Placeholder");
    TF_SetAttrShape(input, "shape", &chain_width, 1);
    TF_SetAttrType(input, "dtype", TF_FLOAT);
    x = finish(input);
    w = constant(0);
  }

  TF_Output constant(int64_t seed) {
    TF_OperationDescription* node = start("Const");
    TF_SetAttrTensor(node, "value", pattern({chain_width}, seed).get(), status());
    TF_SetAttrType(node, "dtype", TF_FLOAT);
    return finish(node);
  }

  TF_Output apply(const char* op, std::initializer_list<TF_Output> inputs) {
    TF_OperationDescription* node = start(op);
    for (const TF_Output input : inputs) TF_AddInput(node, input);
    return finish(node);
  }

  TF_Output layer(TF_Output input) { return apply("Tanh", {apply("AddV2", {input, w})}); }

  TF_Output chain(int64_t nodes) {
    TF_Output y = x;
    for (int64_t i = 0; i < nodes / 2; ++i) y = layer(y);
    return y;
  }

  /// Many branches, each with a constant of its own, that meet in one node.
  TF_Output wide(int64_t nodes) {
    std::vector<TF_Output> terms;
    for (int64_t i = 0; i < nodes / 2; ++i) terms.push_back(apply("Mul", {x, constant(i)}));
    TF_OperationDescription* node = start("AddN");
    TF_AddInputList(node, terms.data(), static_cast<int>(terms.size()));
    return finish(node);
  }

  TF_Graph* const graph = TF_NewGraph();
  TF_Output x{};
  TF_Output w{};

 private:
  TF_OperationDescription* start(const char* op) {
    return TF_NewOperation(graph, op, (op + std::to_string(count_++)).c_str());
  }
  static TF_Output finish(TF_OperationDescription* node) { return {checked(TF_FinishOperation(node, status())), 0}; }

  int64_t count_ = 0;
};

using Value = std::unique_ptr<TFE_TensorHandle, decltype(&TFE_DeleteTensorHandle)>;

Value value_of(const TensorPointer& tensor) {
  return {checked(TFE_NewTensorHandle(tensor.get(), status())), TFE_DeleteTensorHandle};
}

double sum_of(const Value& value) {
  return bench::sum_of(values_of<float>({checked(TFE_TensorHandleResolve(value.get(), status())), TF_DeleteTensor}));
}

TFE_Context*& context() {
  static TFE_Context* shared = nullptr;
  return shared;
}

void start_context(const Job& job) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, job.config.data(), job.config.size(), status());
  context() = checked(TFE_NewContext(checked(options), status()));
}

/// One eager call, from `TFE_NewOp` to `TFE_DeleteOp`, as language bindings make it.
class Call {
 public:
  Call(const char* name, std::initializer_list<std::reference_wrapper<const Value>> inputs)
      : op(checked(TFE_NewOp(context(), name, status()))) {
    for (const Value& input : inputs) TFE_OpAddInput(op, input.get(), status());
  }
  ~Call() { TFE_DeleteOp(op); }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  void run(std::span<TFE_TensorHandle*> results) const {
    int count = static_cast<int>(results.size());
    TFE_Execute(op, results.data(), &count, status());
    check();
  }
  Value run() const {
    TFE_TensorHandle* result = nullptr;
    run({&result, 1});
    return {result, TFE_DeleteTensorHandle};
  }
  Value run_on_floats() const {
    TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
    return run();
  }

  TFE_Op* const op;
};

template <class Body>
void time_eager(const std::string& name, const Body& body) {
  const double answer = sum_of(body());
  print_row(name, seconds_per_call(body), answer);
}

void time_variable() {
  const Value step = value_of(pattern({chain_width}));
  const Call make("VarHandleOp", {});
  TFE_OpSetAttrShape(make.op, "shape", &chain_width, 1, status());
  const Value variable = make.run_on_floats();
  Call("AssignVariableOp", {variable, step}).run_on_floats();
  time_eager("variable", [&] {
    Call("AssignAddVariableOp", {variable, step}).run_on_floats();
    return Call("ReadVariableOp", {variable}).run_on_floats();
  });
}

void time_function() {
  Builder body;
  const TF_Output y = body.chain(10);
  TF_Function* function = checked(
      TF_GraphToFunction(body.graph, "chain", 0, -1, nullptr, 1, &body.x, 1, &y, nullptr, nullptr, nullptr, status()));
  TFE_ContextAddFunction(context(), function, status());
  const Value x = value_of(pattern({chain_width}));
  time_eager("function", [&] { return Call("chain", {x}).run(); });
}

void eager(const Job& job) {
  start_context(job);
  for (const int64_t side : {2, 128}) {
    const Value x = value_of(pattern({side, side}));
    time_eager("add " + std::to_string(side), [&] { return Call("AddV2", {x, x}).run(); });
    time_eager("matmul " + std::to_string(side), [&] { return Call("MatMul", {x, x}).run(); });
  }
  const Value image = value_of(pattern({1, 8, 8, 8}));
  const Value filter = value_of(pattern({3, 3, 8, 8}));
  time_eager("conv", [&] {
    const Call call("Conv2D", {image, filter});
    const std::array<int64_t, 4> strides{1, 2, 2, 1};
    TFE_OpSetAttrIntList(call.op, "strides", strides.data(), strides.size());
    TFE_OpSetAttrString(call.op, "padding", "SAME", std::strlen("SAME"));
    return call.run();
  });
  std::vector<Value> sizes;
  for (int size = changing_sizes; size > 0; --size) sizes.push_back(value_of(pattern({size})));
  time_eager("changing", [&, next = std::make_shared<size_t>()] {
    const Value& x = sizes[(*next)++ % sizes.size()];
    return Call("AddV2", {x, x}).run();
  });
  time_variable();
  time_function();
}

/// TensorFlow's first runs are soonest done with its graph optimizers off. Runnel ignores these fields.
TF_Session* new_session(const Job& job, TF_Graph* graph) {
  // graph_options { optimizer_options { opt_level: L0 } rewrite_options { disable_meta_optimizer: true } }
  const std::string config = from_hex("52121a0b18ffffffffffffffffff015203980101") + job.config;
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_SetConfig(options, config.data(), config.size(), status());
  return checked(TF_NewSession(graph, checked(options), status()));
}

double fetch_sum(TF_Session* session, TF_Output x, TF_Output y) {
  static TF_Tensor* const input = pattern({chain_width}).release();
  TF_Tensor* result = nullptr;
  TF_SessionRun(session, nullptr, &x, &input, 1, &y, &result, 1, nullptr, 0, nullptr, status());
  return bench::sum_of(values_of<float>({checked(result), TF_DeleteTensor}));
}

double run_once(const Job& job, TF_Graph* graph, TF_Output x, TF_Output y) {
  TF_Session* session = new_session(job, graph);
  const double answer = fetch_sum(session, x, y);
  TF_DeleteSession(session, status());
  return answer;
}

/// The graphs are run for their answers only once all is timed, since a session leaves memory that would be reused.
void build(const Job& job) {
  Builder chain;
  Builder wide;
  TF_Output chain_end{};
  TF_Output wide_end{};
  const Cost chain_cost = seconds_of([&] { chain_end = chain.chain(job.size); });
  const Cost wide_cost = seconds_of([&] { wide_end = wide.wide(job.size); });
  TF_Buffer* bytes = TF_NewBuffer();
  const Cost export_cost = checked(seconds_of([&] { TF_GraphToGraphDef(chain.graph, bytes, status()); }));
  const auto import = [&](TF_Graph* graph, const char* prefix) {
    TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
    TF_ImportGraphDefOptionsSetPrefix(options, prefix);
    return checked(seconds_of([&] { TF_GraphImportGraphDef(graph, bytes, options, status()); }));
  };
  TF_Graph* plain = TF_NewGraph();
  TF_Graph* prefixed = TF_NewGraph();
  const Cost plain_cost = import(plain, "");
  const Cost prefixed_cost = import(prefixed, "imported");

  const auto run_imported = [&](TF_Graph* graph, const std::string& scope) {
    const auto find = [&](TF_Output original) {
      const std::string name = scope + TF_OperationName(original.oper);
      TF_Operation* found = TF_GraphOperationByName(graph, name.c_str());
      if (!found) fail("the imported graph lacks " + name);
      return TF_Output{found, 0};
    };
    return run_once(job, graph, find(chain.x), find(chain_end));
  };
  print_row("chain", chain_cost, run_once(job, chain.graph, chain.x, chain_end));
  print_row("wide", wide_cost, run_once(job, wide.graph, wide.x, wide_end));
  const double imported_answer = run_imported(plain, "");
  print_row("export", export_cost, imported_answer);
  print_row("import", plain_cost, imported_answer);
  print_row("import with a prefix", prefixed_cost, run_imported(prefixed, "imported/"));
}

void gradients(const Job& job) {
  const auto differentiate = [](Builder& builder, TF_Output y) {
    std::array sources{builder.x, builder.w};
    std::array<TF_Output, 2> found{};
    TF_AddGradients(builder.graph, &y, 1, sources.data(), 2, nullptr, status(), found.data());
    return builder.apply("AddV2", {checked(found[0]), found[1]});
  };
  Builder timed;
  const TF_Output y = timed.chain(job.size);
  const Cost cost = seconds_of([&] { differentiate(timed, y); });
  Builder shorter;
  const TF_Output slope = differentiate(shorter, shorter.chain(checked_gradient_nodes));
  print_row("chain", cost, run_once(job, shorter.graph, shorter.x, slope));
}

void first_run(const Job& job) {
  for (const auto& [name, make] : {std::pair("chain", &Builder::chain), std::pair("wide", &Builder::wide)}) {
    Builder builder;
    const TF_Output y = (builder.*make)(job.size);
    double answer = 0;
    const double seconds = seconds_of([&] { answer = fetch_sum(new_session(job, builder.graph), builder.x, y); });
    print_row(name, seconds, answer);
  }
}

void session(const Job& job) {
  Builder builder;
  TF_Session* session = new_session(job, builder.graph);
  const TF_Output y = builder.apply("AddV2", {builder.x, builder.w});
  print_row("tiny", seconds_per_call([&] { fetch_sum(session, builder.x, y); }), fetch_sum(session, builder.x, y));
  double answer = 0;
  const double seconds = seconds_of([&] {
    for (int64_t i = 0; i < job.size; ++i) answer += fetch_sum(session, builder.x, builder.chain(10));
  });
  print_row("extend", seconds, answer);
}

/// A virtual machine may have to ask its host for memory that it has not used lately, which takes longer than the call.
double faster_of_two(const std::function<void()>& prepare, const std::function<void()>& call) {
  prepare();
  const double first = seconds_of(call);
  prepare();
  return std::min(first, seconds_of(call));
}

/// `count` tensors that are `bytes` together.
void time_checkpoint(const std::string& name, int count, int64_t bytes, const std::string& folder) {
  std::vector<std::string> keys;
  std::vector<TFE_TensorHandle*> tensors;
  for (int i = 0; i < count; ++i) {
    keys.push_back("layer_" + std::to_string(i) + "/kernel");
    tensors.push_back(value_of(pattern({bytes / count / int64_t{sizeof(float)}}, i)).release());
  }
  const std::vector<TF_DataType> types(count, TF_FLOAT);
  const Value prefix = value_of(strings({}, {folder + "/model"}));
  const Value names = value_of(strings({count}, keys));
  const Value slices = value_of(strings({count}, std::vector<std::string>(count)));
  const auto save = [&] {
    const Call call("SaveV2", {prefix, names, slices});
    TFE_OpAddInputList(call.op, tensors.data(), count, status());
    call.run({});
  };
  const auto restore = [&] {
    const Call call("RestoreV2", {prefix, names, slices});
    TFE_OpSetAttrTypeList(call.op, "dtypes", types.data(), count);
    call.run(tensors);
  };
  print_row("save " + name, faster_of_two([&] { std::filesystem::remove_all(folder); }, save));
  print_row("replace " + name, faster_of_two([] {}, save));
  const double seconds = faster_of_two([&] { std::ranges::for_each(tensors, TFE_DeleteTensorHandle); }, restore);
  double answer = 0;
  for (TFE_TensorHandle* tensor : tensors) answer += sum_of({tensor, TFE_DeleteTensorHandle});
  print_row("restore " + name, seconds, answer);
  std::filesystem::remove_all(folder);
}

void checkpoint(const Job& job) {
  constexpr int64_t small_tensor_bytes = 64 << 10;
  const int64_t bytes = job.size << 20;
  start_context(job);
  time_checkpoint("one", 1, bytes, job.folder + "/one");
  time_checkpoint("many", static_cast<int>(bytes / small_tensor_bytes), bytes, job.folder + "/many");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  return run_group({argv, argv + argc}, {{"eager", eager},
                                         {"build", build},
                                         {"gradients", gradients},
                                         {"first_run", first_run},
                                         {"session", session},
                                         {"checkpoint", checkpoint}});
}
