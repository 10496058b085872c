#pragma once

// Sources that several ops are made of.

#include "runnel/ops/data/dataset.h"
#include "runnel/ops/data/lookahead.h"

namespace runnel::datasets {

/// Makes a transform for each cursor.
using TransformMaker = std::function<Transform(Context&)>;

/// `Parts::open` for the transformed elements, one at a time if `parallelism` is 0. It may be `automatic`.
std::function<CursorPtr(Context&)> transforming(Source input, TransformMaker make, int64_t parallelism = 0,
                                                bool has_effects = false);
/// A function may end a dataset by throwing `OutOfRange`, unless the dataset has promised its length.
Verdict apply_map(const BoundFunction& f, bool keeps_length, Context& context, Element& element);
/// The op's input with its function `f` applied to each element.
Source mapped(const Arguments& a, int64_t parallelism);
Source prefetched(const Source& input, int64_t capacity, bool has_effects);
/// TensorFlow's repeat opens its input once more than it reads it. That uses up a seed of each shuffle in the input,
/// and so decides their later orders.
enum class AfterLastPass : uint8_t { stop, reopen };
/// A negative count is endless.
Source repeated(const Source& input, int64_t count, AfterLastPass after = AfterLastPass::stop);
/// Every `shards`th element, from `index` on. If it `requires_some`, an input too short for all the shards is an error.
Source sharded(const Source& input, int64_t shards, int64_t index, bool requires_some);

/// The size of the first axis of each component. Throws `InvalidArgument` unless they all have the same.
int64_t common_rows(const Element& element);

/// The dataset that `f` gives for these arguments.
DatasetPtr dataset_from(Context& context, const BoundFunction& f, Element arguments);

}  // namespace runnel::datasets
