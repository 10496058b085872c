// The steps of a pipeline that take no function.

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <numeric>

#include "runnel/data/building.h"
#include "runnel/data/sources.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/reductions.h"
#include "runnel/graph/sources.h"

namespace runnel::detail {
namespace {

using data::apply_dataset_op;
using Specs = std::vector<TensorSpec>;

/// A step whose op takes a dataset and some counts, and keeps the elements' shapes.
Pipeline keeping_specs(const Pipeline& input, const char* op, std::vector<Pipeline::Count> counts) {
  return Pipeline([input, op, counts = std::move(counts)](Scope scope) {
    BuiltDataset built = input.build(scope);
    Operands inputs{built.handle};
    for (const Pipeline::Count& count : counts) inputs.push_back(count.operand(scope, DType::int64));
    return apply_dataset_op(scope, op, inputs, std::move(built.specs));
  });
}

Specs stacked(Specs specs, const Pipeline::Count& size, bool is_always_full) {
  const int64_t rows = is_always_full && size.value() ? std::max(size.value()->as_index(), unknown) : unknown;
  for (TensorSpec& spec : specs) spec.shape = concatenate({rows}, spec.shape);
  return specs;
}

/// Builds the datasets, and gives their handles and what holds for the elements of them all.
Specs build_alike(Scope scope, const std::vector<Pipeline>& inputs, Operands& handles) {
  Specs specs;
  for (const Pipeline& input : inputs) {
    const BuiltDataset built = input.build(scope);
    handles.push_back(built.handle);
    if (specs.empty()) specs = built.specs;
    if (!std::ranges::equal(specs, built.specs, {}, &TensorSpec::dtype, &TensorSpec::dtype)) {
      throw InvalidArgument("datasets that are joined must have components of the same types");
    }
    for (size_t i = 0; i < specs.size(); ++i) specs[i].shape = relax(specs[i].shape, built.specs[i].shape);
  }
  return specs;
}

}  // namespace

struct Pipeline::State {
  Builder builder;
  std::mutex mutex;
  // An eager dataset holds only tensors and functions, so one serves every eager environment.
  Tensor eager_handle;
  Specs eager_specs;
};

Pipeline::Pipeline(Builder builder) : state_(std::make_shared<State>()) { state_->builder = std::move(builder); }

BuiltDataset Pipeline::build(Scope scope) const {
  Environment& environment = current_environment(scope.environment());
  if (!environment.is_eager()) return state_->builder(environment);
  const std::scoped_lock lock(state_->mutex);
  if (!state_->eager_handle.valid()) {
    BuiltDataset built = state_->builder(environment);
    if (!built.handle.is_eager()) throw InvalidArgument("a dataset of a graph's operands works only in that graph");
    state_->eager_specs = std::move(built.specs);
    state_->eager_handle = built.handle.tensor();
  }
  return {environment.constant(state_->eager_handle.copy()), state_->eager_specs};
}

Pipeline Pipeline::expecting(std::vector<DType> types) const {
  return Pipeline([input = *this, types = std::move(types)](Scope scope) {
    BuiltDataset built = input.build(scope);
    if (!types.empty() && types.size() != built.specs.size()) {
      throw InvalidArgument("the dataset has {} components, not {}", built.specs.size(), types.size());
    }
    for (size_t i = 0; i < types.size(); ++i) {
      if (types[i] == DType::invalid || types[i] == built.specs[i].dtype) continue;
      throw InvalidArgument("component {} of the dataset is {}, not {}", i, built.specs[i].dtype, types[i]);
    }
    return built;
  });
}

Pipeline Pipeline::ignore_errors() const { return keeping_specs(*this, "IgnoreErrorsDataset", {}); }

Pipeline Pipeline::repeat(Count count) const { return keeping_specs(*this, "RepeatDataset", {std::move(count)}); }

Pipeline Pipeline::take(Count count) const { return keeping_specs(*this, "TakeDataset", {std::move(count)}); }

Pipeline Pipeline::skip(Count count) const { return keeping_specs(*this, "SkipDataset", {std::move(count)}); }

Pipeline Pipeline::prefetch(Count count) const { return keeping_specs(*this, "PrefetchDataset", {std::move(count)}); }

Pipeline Pipeline::shard(Count shards, Count index) const {
  return keeping_specs(*this, "ShardDataset", {std::move(shards), std::move(index)});
}

Pipeline Pipeline::enumerate() const {
  return zip({data::range(std::numeric_limits<int64_t>::max()).pipeline(), *this});
}

Pipeline Pipeline::shuffle(Count buffer_size, data::ShuffleOptions options) const {
  return Pipeline([input = *this, buffer_size = std::move(buffer_size), options](Scope scope) {
    BuiltDataset built = input.build(scope);
    Operands inputs{built.handle, buffer_size.operand(scope, DType::int64)};
    data::add_seeds(scope, options, inputs);
    Attrs attrs = data::lasting_state(scope);
    attrs.set("reshuffle_each_iteration", options.reshuffle);
    return apply_dataset_op(scope, "ShuffleDatasetV3", inputs, std::move(built.specs), std::move(attrs));
  });
}

Pipeline Pipeline::batch(Count size, data::BatchOptions options) const {
  return Pipeline([input = *this, size = std::move(size), options](Scope scope) {
    const BuiltDataset built = input.build(scope);
    return apply_dataset_op(scope, "BatchDatasetV2",
                            {built.handle, size.operand(scope, DType::int64), constant(scope, options.drop_remainder)},
                            stacked(built.specs, size, options.drop_remainder));
  });
}

Pipeline Pipeline::padded_batch(Count size, data::PaddingOptions options) const {
  return Pipeline([input = *this, size = std::move(size), options = std::move(options)](Scope scope) {
    BuiltDataset built = input.build(scope);
    Specs& specs = built.specs;
    for (const size_t count : {options.shapes.size(), options.values.size()}) {
      if (count == 0 || count == specs.size()) continue;
      throw InvalidArgument("padding is given for {} components, but the dataset has {}", count, specs.size());
    }
    Operands inputs{built.handle, size.operand(scope, DType::int64)};
    for (size_t i = 0; i < specs.size(); ++i) {
      if (!options.shapes.empty()) specs[i].shape = options.shapes[i];
      if (!specs[i].shape.has_rank()) throw InvalidArgument("the rank of component {} is unknown. Give its shape.", i);
      inputs.push_back(constant<int64_t>(scope, specs[i].shape));
    }
    for (size_t i = 0; i < specs.size(); ++i) {
      inputs.push_back(constant(scope, options.values.empty() ? Tensor::zeros(specs[i].dtype, {}) : options.values[i]));
    }
    inputs.push_back(constant(scope, options.drop_remainder));
    return apply_dataset_op(scope, "PaddedBatchDatasetV2", inputs, stacked(specs, size, options.drop_remainder),
                            {{"N", std::ssize(specs)}});
  });
}

Pipeline Pipeline::window(Count size, Count shift, data::BatchOptions options) const {
  return Pipeline([input = *this, size = std::move(size), shift = std::move(shift), options](Scope scope) {
    const BuiltDataset built = input.build(scope);
    const Operands inputs{built.handle, size.operand(scope, DType::int64), shift.operand(scope, DType::int64),
                          constant(scope, int64_t{1})};
    return apply_dataset_op(scope, "SlidingWindowDataset", inputs, stacked(built.specs, size, options.drop_remainder),
                            {{"drop_remainder", options.drop_remainder}});
  });
}

Pipeline Pipeline::unbatch() const {
  return Pipeline([input = *this](Scope scope) {
    BuiltDataset built = input.build(scope);
    for (TensorSpec& spec : built.specs) {
      if (spec.shape.is_scalar()) throw InvalidArgument("a dataset of scalars has no batches to take apart");
      if (spec.shape.has_rank()) spec.shape = spec.shape.slice(1, spec.shape.rank());
    }
    return apply_dataset_op(scope, "UnbatchDataset", {built.handle}, built.specs);
  });
}

Pipeline Pipeline::cache(data::Argument<std::string> path) const {
  return Pipeline([input = *this, path = std::move(path)](Scope scope) {
    const BuiltDataset built = input.build(scope);
    return apply_dataset_op(scope, "CacheDataset", {built.handle, path.operand(scope, DType::string)}, built.specs,
                            data::lasting_state(scope));
  });
}

Pipeline Pipeline::concatenate(Pipeline rest) const {
  return Pipeline([inputs = std::vector{*this, std::move(rest)}](Scope scope) {
    Operands handles;
    Specs specs = build_alike(scope, inputs, handles);
    return apply_dataset_op(scope, "ConcatenateDataset", handles, std::move(specs));
  });
}

Pipeline Pipeline::zip(std::vector<Pipeline> inputs) {
  return Pipeline([inputs = std::move(inputs)](Scope scope) {
    Operands handles;
    Specs specs;
    for (const Pipeline& input : inputs) {
      const BuiltDataset built = input.build(scope);
      handles.push_back(built.handle);
      specs.insert(specs.end(), built.specs.begin(), built.specs.end());
    }
    return apply_dataset_op(scope, "ZipDataset", handles, std::move(specs));
  });
}

Pipeline Pipeline::choose(std::vector<Pipeline> inputs, Pipeline choices) {
  return Pipeline([inputs = std::move(inputs), choices = std::move(choices)](Scope scope) {
    Operands handles{choices.build(scope).handle};
    Specs specs = build_alike(scope, inputs, handles);
    return apply_dataset_op(scope, "DirectedInterleaveDataset", handles, std::move(specs));
  });
}

Pipeline Pipeline::sample(std::vector<Pipeline> inputs, std::vector<double> weights, data::ShuffleOptions options) {
  if (weights.empty()) weights.assign(inputs.size(), 1);
  const auto is_usable = [](double weight) { return weight >= 0 && std::isfinite(weight); };
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (weights.size() != inputs.size() || !std::ranges::all_of(weights, is_usable) || total == 0) {
    throw InvalidArgument("{} datasets need as many weights, none negative and not all 0", inputs.size());
  }
  // One that is never chosen would never end.
  std::vector<Pipeline> chosen;
  std::vector<double> limits;
  constexpr double random_range = 0x1p32;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (weights[i] == 0) continue;
    chosen.push_back(inputs[i]);
    limits.push_back((limits.empty() ? 0 : limits.back()) + weights[i] / total * random_range);
  }
  limits.pop_back();
  const auto choice = [limits](const Operand<int64_t>& number) {
    return math::reduce_sum(cast<int64_t>(cast<double>(number) >= constant<double>(number.scope(), limits)));
  };
  return choose(std::move(chosen), data::random_numbers(options).map(choice).pipeline());
}

Operand<int64_t> cardinality_of(Scope scope, const Pipeline& pipeline) {
  return Operand<int64_t>(apply_op("DatasetCardinality", {pipeline.build(scope).handle}).outputs[0]);
}

}  // namespace runnel::detail

namespace runnel::data {

AnyDataset zip(const std::vector<AnyDataset>& inputs) {
  return AnyDataset(Pipeline::zip(detail::pipelines_of(inputs)));
}

}  // namespace runnel::data
