#pragma once

// What the boosted trees ops share in reading their arguments.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "runnel/graph/op_spec.h"

namespace runnel::trees {

/// None of these ops has a gradient.
OpSpec tree_op(std::string_view name, void (*rule)(ShapeContext&), std::function<Kernel(const Attrs&)> kernel);
OpSpec tree_op(std::string_view name, void (*rule)(ShapeContext&), void (*kernel)(KernelContext&));

/// Checks that the inputs from `first` on, which have these names, are scalars.
void check_scalars(const ShapeContext& c, int first, std::initializer_list<std::string_view> names);
/// All that is known of an input's shape, which must fit `wanted`.
Shape fitted_shape(const ShapeContext& c, int input, const Shape& wanted, std::string_view what);
/// Throws `InvalidArgument` unless `id` is from `first` up to `last`.
void check_id(int64_t id, int64_t first, int64_t last, std::string_view what);

/// A feature's bucket for each example, in one dimension or several.
struct Buckets {
  explicit Buckets(const Tensor& feature)
      : data(feature.values<int32_t>().data()), dimensions(feature.rank() == 2 ? feature.shape()[1] : 1) {}

  int32_t at(int64_t example, int64_t dimension) const { return data[example * dimensions + dimension]; }

  const int32_t* data;
  int64_t dimensions;
};

/// The inputs from `first` on.
std::vector<Buckets> bucket_inputs(const KernelContext& c, int first);

template <Element T>
Tensor vector_tensor(const std::vector<T>& values) {
  return Tensor::from<T>(values, {std::ssize(values)});
}

}  // namespace runnel::trees
