#include "runnel/ops/boosted_trees/tree_arguments.h"

namespace runnel::trees {

OpSpec tree_op(std::string_view name, void (*rule)(ShapeContext&), std::function<Kernel(const Attrs&)> kernel) {
  return {.name = name, .shape = rule, .kernel = std::move(kernel), .gradient = no_gradient};
}

OpSpec tree_op(std::string_view name, void (*rule)(ShapeContext&), void (*kernel)(KernelContext&)) {
  return tree_op(name, rule, plain_kernel(kernel));
}

void check_scalars(const ShapeContext& c, int first, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) c.with_rank(first++, 0, name);
}

Shape fitted_shape(const ShapeContext& c, int input, const Shape& wanted, std::string_view what) {
  if (!c.shape(input).compatible_with(wanted)) {
    throw InvalidArgument("{} must have shape {}, but has {}", what, wanted, c.shape(input));
  }
  return merge(c.shape(input), wanted);
}

void check_id(int64_t id, int64_t first, int64_t last, std::string_view what) {
  if (id < first || id >= last) throw InvalidArgument("{} {} is not in [{}, {})", what, id, first, last);
}

std::vector<Buckets> bucket_inputs(const KernelContext& c, int first) {
  std::vector<Buckets> features;
  features.reserve(c.input_count() - first);
  for (int input = first; input < c.input_count(); ++input) features.emplace_back(c.input(input));
  return features;
}

}  // namespace runnel::trees
