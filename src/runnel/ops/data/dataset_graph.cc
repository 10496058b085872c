#include "runnel/ops/data/dataset_graph.h"

#include <map>

#include "runnel/graph/variable_state.h"
#include "runnel/ops/containers/lookup_table.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/optional.h"

namespace runnel::datasets {
namespace {

constexpr int max_function_depth = 200;
// `Dataset::depth` bounds a chain of inputs, but not one that goes through optionals or arrays of datasets.
constexpr int max_value_depth = 2500;

/// The op whose handle lets a dataset make the resource of this input for itself, or nothing.
std::string_view stand_in_for(std::string_view input) {
  if (input == "seed_generator") return "DummySeedGenerator";
  if (input == "cache") return "DummyMemoryCache";
  return input == "iteration_counter" ? "DummyIterationCounter" : "";
}

class PipelineWriter {
 public:
  explicit PipelineWriter(Graph& graph) : graph_(graph) {}

  Endpoint dataset(const Dataset& dataset) {
    if (is_one_of(*dataset.op, {"NonSerializable"})) {
      throw FailedPrecondition("a pipeline with a {} cannot be written as a graph", dataset.op->name());
    }
    // Their resources mean nothing in another process, and do not change the elements.
    if (is_one_of(*dataset.op, {"ThreadPool", "SetStatsAggregator"})) return value(dataset.arguments[0]);
    const std::vector<std::string_view> names = argument_names(dataset);
    std::vector<Endpoint> inputs;
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string_view stand_in = stand_in_for(names[i]);
      inputs.push_back(stand_in.empty() ? value(dataset.arguments[i]) : add(stand_in));
    }
    return add(dataset.op->name(), std::move(inputs), *dataset.attrs);
  }

 private:
  Endpoint value(const Tensor& tensor) {
    if (tensor.size() == 0 || (tensor.dtype() != DType::variant && tensor.dtype() != DType::resource)) {
      return constant(tensor);
    }
    if (tensor.rank() > 0) return array_of_handles(tensor);
    const Object* object =
        tensor.dtype() == DType::variant ? tensor.item<Variant>().object.get() : tensor.item<Resource>().object.get();
    if (const auto found = written_.find(object); found != written_.end()) return found->second;
    if (++depth_ > max_value_depth) throw ResourceExhausted("datasets are nested more than {} deep", max_value_depth);
    const Endpoint endpoint = handle(tensor, object);
    --depth_;
    if (object) written_.emplace(object, endpoint);
    return endpoint;
  }

  Endpoint handle(const Tensor& tensor, const Object* object) {
    if (const auto* inner = dynamic_cast<const Dataset*>(object)) return dataset(*inner);
    if (const auto* optional = dynamic_cast<const Optional*>(object)) {
      return optional->elements.empty() ? add("OptionalNone") : add("OptionalFromValue", values(optional->elements));
    }
    if (const auto* held = dynamic_cast<const LookupTable*>(object)) return table(*held);
    if (const auto* held = dynamic_cast<const VariableState*>(object)) return variable(*held);
    if (object && tensor.dtype() == DType::resource) {
      throw FailedPrecondition("a pipeline that captures a {} cannot be written as a graph", object->kind());
    }
    return constant(tensor);
  }

  Endpoint array_of_handles(const Tensor& tensor) {
    std::vector<Tensor> handles;
    for (int64_t i = 0; i < tensor.size(); ++i) handles.push_back(tensor.view(i, {}));
    const Tensor shape = Tensor::from_indices(DType::int64, tensor.shape().dims(), {tensor.rank()});
    return add("Reshape", {add("Pack", values(handles)), constant(shape)});
  }

  Endpoint table(const LookupTable& table) {
    const Table::Options& options = table.options();
    Attrs attrs{{"key_dtype", options.key_dtype}, {"value_dtype", options.value.dtype}};
    std::string_view op = options.is_mutable ? "AnonymousMutableHashTable" : "AnonymousHashTable";
    if (!options.value.shape.is_scalar()) {
      op = "AnonymousMutableHashTableOfTensors";
      attrs.set("value_shape", options.value.shape);
    }
    const Endpoint made = add(op, {}, std::move(attrs));
    if (table.size() == 0) return made;
    const auto [keys, entries] = table.contents();
    return after(made, add("LookupTableImportV2", {made, value(keys), value(entries)}));
  }

  Endpoint variable(const VariableState& variable) {
    const Tensor held = variable.read();
    const Endpoint made =
        add("VarHandleOp", {},
            {{"dtype", held.dtype()}, {"shape", held.shape()}, {"shared_name", std::string(anonymous_name)}});
    return after(made, add("AssignVariableOp", {made, value(held)}));
  }

  std::vector<Endpoint> values(std::span<const Tensor> tensors) {
    std::vector<Endpoint> endpoints;
    for (const Tensor& tensor : tensors) endpoints.push_back(value(tensor));
    return endpoints;
  }
  Endpoint constant(const Tensor& tensor) { return add("Const", {}, {{"dtype", tensor.dtype()}, {"value", tensor}}); }
  Endpoint after(Endpoint handle, Endpoint filling) { return add("Identity", {handle}, {}, {filling.node}); }
  Endpoint add(std::string_view op, std::vector<Endpoint> inputs = {}, Attrs attrs = {},
               std::vector<const Node*> control_inputs = {}) {
    NodeSpec spec{graph_.unique_name(op), &op_named(op), std::move(inputs), std::move(control_inputs),
                  std::move(attrs)};
    return {&graph_.add(std::move(spec), Graph::Checks::at_run), 0};
  }

  Graph& graph_;
  std::map<const Object*, Endpoint> written_;
  int depth_ = 0;
};

}  // namespace

Endpoint add_pipeline(Graph& graph, const Dataset& dataset) { return PipelineWriter(graph).dataset(dataset); }

std::shared_ptr<const Function> reached_function(const Graph& library, const FunctionName& name, int depth) {
  if (depth > max_function_depth) {
    throw ResourceExhausted("the dataset's functions call each other more than {} deep", max_function_depth);
  }
  return library.find_function(name.name) ? library.function(name) : nullptr;
}

}  // namespace runnel::datasets
