// The steps of a pipeline that take a function.

#include "runnel/data/building.h"
#include "runnel/graph/sources.h"

namespace runnel::detail {
namespace {

using data::apply_dataset_op;
using data::OpFunctions;
using Specs = std::vector<TensorSpec>;

int64_t parallelism_of(std::optional<int64_t> asked, const OpFunctions::Traced& f) {
  return asked.value_or(f.needs_order ? 0 : data::automatic);
}

/// An op whose inputs are a dataset, what its function captures, and some counts.
BuiltDataset apply_with_function(Scope scope, std::string_view op, const BuiltDataset& input,
                                 const OpFunctions::Traced& f, std::initializer_list<int64_t> counts, Specs specs,
                                 Attrs attrs) {
  Operands inputs{input.handle};
  inputs.insert(inputs.end(), f.captured.begin(), f.captured.end());
  for (const int64_t count : counts) inputs.push_back(constant(scope, count));
  attrs.set(op.starts_with("TakeWhile") || op.ends_with("FilterDataset") ? "predicate" : "f", f.name);
  return apply_dataset_op(scope, op, inputs, std::move(specs), std::move(attrs));
}

/// A function that gives the handle of the dataset that `make` gives, and notes its elements' specs.
FlatFunction giving_dataset(const Pipeline::Maker& make, Scope scope, Specs& specs) {
  return [&make, scope, &specs](std::span<const AnyOperand> arguments) {
    BuiltDataset built = make(arguments).build(scope);
    specs = std::move(built.specs);
    return Operands{built.handle};
  };
}

/// The dataset that a function is given as an argument.
Pipeline given(const AnyOperand& handle, const Specs& specs) {
  return Pipeline([built = BuiltDataset{handle, specs}](Scope) { return built; });
}

OpFunctions::Traced trace_scalar(OpFunctions& functions, std::string_view name, const Specs& specs,
                                 const FlatFunction& f, DType dtype) {
  OpFunctions::Traced traced = functions.trace(name, specs, f);
  const Specs& results = traced.results;
  if (results.size() != 1 || results[0].dtype != dtype || !results[0].shape.compatible_with({})) {
    throw InvalidArgument("a dataset's {} must give one scalar of {}", name, dtype);
  }
  return traced;
}

}  // namespace

Pipeline Pipeline::map(FlatFunction f, data::ParallelOptions options) const {
  return Pipeline([input = *this, f = std::move(f), options](Scope scope) {
    BuiltDataset built = input.build(scope);
    OpFunctions functions(scope);
    const OpFunctions::Traced traced = functions.trace_with_seeds("map", built, f);
    Attrs attrs = functions.attrs();
    attrs.set("preserve_cardinality", true);
    const int64_t calls = parallelism_of(options.parallel, traced);
    if (calls == 0) return apply_with_function(scope, "MapDataset", built, traced, {}, traced.results, attrs);
    return apply_with_function(scope, "ParallelMapDatasetV2", built, traced, {calls}, traced.results, attrs);
  });
}

Pipeline Pipeline::filter(FlatFunction f, data::ParallelOptions options) const {
  return Pipeline([input = *this, f = std::move(f), options](Scope scope) {
    const BuiltDataset built = input.build(scope);
    OpFunctions functions(scope);
    const OpFunctions::Traced test = trace_scalar(functions, "test", built.specs, f, DType::boolean);
    const int64_t calls = parallelism_of(options.parallel, test);
    if (calls == 0) return apply_with_function(scope, "FilterDataset", built, test, {}, built.specs, functions.attrs());
    return apply_with_function(scope, "ParallelFilterDataset", built, test, {calls}, built.specs, functions.attrs());
  });
}

Pipeline Pipeline::take_while(FlatFunction f) const {
  return Pipeline([input = *this, f = std::move(f)](Scope scope) {
    const BuiltDataset built = input.build(scope);
    OpFunctions functions(scope);
    const OpFunctions::Traced test = trace_scalar(functions, "test", built.specs, f, DType::boolean);
    return apply_with_function(scope, "TakeWhileDataset", built, test, {}, built.specs, functions.attrs());
  });
}

Pipeline Pipeline::flat_map(Maker f) const { return interleave(std::move(f), {.cycle_length = 1, .parallel = 0}); }

Pipeline Pipeline::interleave(Maker f, data::InterleaveOptions options) const {
  return Pipeline([input = *this, f = std::move(f), options](Scope scope) {
    BuiltDataset built = input.build(scope);
    OpFunctions functions(scope);
    Specs specs;
    const OpFunctions::Traced traced = functions.trace_with_seeds("expand", built, giving_dataset(f, scope, specs));
    const int64_t cycle = options.cycle_length;
    const int64_t block = options.block_length;
    const int64_t calls = parallelism_of(options.parallel, traced);
    const Attrs attrs = functions.attrs();
    if (calls == 0) return apply_with_function(scope, "InterleaveDataset", built, traced, {cycle, block}, specs, attrs);
    return apply_with_function(scope, "ParallelInterleaveDatasetV3", built, traced,
                               {cycle, block, cycle > 0 ? std::min(calls, cycle) : calls}, specs, attrs);
  });
}

Pipeline Pipeline::group_by_window(FlatFunction key, std::function<Pipeline(const AnyOperand&, Pipeline)> reduce,
                                   Count size) const {
  return Pipeline(
      [input = *this, key = std::move(key), reduce = std::move(reduce), size = std::move(size)](Scope scope) {
        const BuiltDataset built = input.build(scope);
        const Maker reduce_window = [&](std::span<const AnyOperand> arguments) {
          return reduce(arguments[0], given(arguments[1], built.specs));
        };
        const auto give_size = [&](std::span<const AnyOperand>) { return Operands{size.operand(scope, DType::int64)}; };
        const TensorSpec key_spec{DType::int64, {}};
        OpFunctions functions(scope);
        Specs specs;
        const std::pair<std::string, OpFunctions::Traced> traces[] = {
            {"key_func", trace_scalar(functions, "key", built.specs, key, DType::int64)},
            {"reduce_func",
             functions.trace("reduce", {key_spec, {DType::variant, {}}}, giving_dataset(reduce_window, scope, specs))},
            {"window_size_func", functions.trace("size", {key_spec}, give_size)}};
        Operands inputs{built.handle};
        Attrs attrs = functions.attrs();
        for (const auto& [name, traced] : traces) {
          inputs.insert(inputs.end(), traced.captured.begin(), traced.captured.end());
          attrs.set(name, traced.name);
          attrs.set(fmt::format("T{}_other_arguments", name), data::types_of(traced.captured));
        }
        return apply_dataset_op(scope, "GroupByWindowDataset", inputs, std::move(specs), std::move(attrs));
      });
}

Pipeline Pipeline::snapshot(data::Argument<std::string> folder) const {
  return Pipeline([input = *this, folder = std::move(folder)](Scope scope) {
    const BuiltDataset built = input.build(scope);
    const Specs one_dataset{{DType::variant, {}}};
    const Maker join_shards = [&](std::span<const AnyOperand> shards) {
      return given(shards[0], one_dataset).flat_map([&](std::span<const AnyOperand> shard) {
        return given(shard[0], built.specs);
      });
    };
    const auto first_shard = [&](std::span<const AnyOperand>) { return Operands{constant(scope, int64_t{0})}; };
    OpFunctions functions(scope);
    Specs specs;
    Attrs attrs = functions.attrs();
    attrs.set("compression", std::string("SNAPPY"));
    attrs.set("reader_func", functions.trace("read", one_dataset, giving_dataset(join_shards, scope, specs)).name);
    attrs.set("shard_func", functions.trace("shard", built.specs, first_shard).name);
    for (const char* name : {"Treader_func_args", "Tshard_func_args"}) attrs.set(name, std::vector<DType>());
    return apply_dataset_op(scope, "SnapshotDatasetV2", {built.handle, folder.operand(scope, DType::string)},
                            built.specs, std::move(attrs));
  });
}

}  // namespace runnel::detail
