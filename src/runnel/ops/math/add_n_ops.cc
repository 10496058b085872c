// The sum of many tensors, or of many variants such as lists, which is how gradients that reach one value are
// gathered.

#include <numeric>

#include "runnel/compute/step.h"
#include "runnel/ops/containers/summable.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/ops/data/optional.h"
#include "runnel/ops/math/add_tensors.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

void add_n_shape(ShapeContext& c) {
  common_shape_of_inputs(c);
  if (c.dtype(0) != DType::variant || c.running()) return;
  for (int input = 0; input < c.input_count(); ++input) {
    if (!c.contents(input).empty()) return c.set_contents(0, {c.contents(input).begin(), c.contents(input).end()});
  }
}

void accumulate_shape(ShapeContext& c) {
  common_shape_of_inputs(c);
  c.set_output(0, merge(c.output(0), c.attr<Shape>("shape")));
}

/// Halving keeps the recipe shallow and the rounding error small, however many terms there are.
Expr sum_of(std::span<const Expr> terms) {
  constexpr size_t in_a_row = 8;
  if (terms.size() <= in_a_row) return std::accumulate(terms.begin() + 1, terms.end(), terms[0]);
  return sum_of(terms.first(terms.size() / 2)) + sum_of(terms.subspan(terms.size() / 2));
}

// Preparing a map takes time that grows with the square of its inputs.
constexpr int max_map_terms = 64;

std::optional<Work> add_n_work(const ShapeContext& c) {
  if (c.dtype(0) == DType::variant || c.input_count() > max_map_terms) return std::nullopt;
  std::vector<int> inputs(c.input_count());
  std::iota(inputs.begin(), inputs.end(), 0);
  return elementwise(c, c.output(0), std::move(inputs),
                     [](std::span<const Expr> terms) { return std::vector{sum_of(terms)}; });
}

Tensor add_lists(const TensorList& a, const TensorList& b, ThreadPool& pool) {
  if (a.dtype != b.dtype || a.elements.size() != b.elements.size()) {
    throw InvalidArgument("cannot add a list of {} {} tensors to one of {} {} tensors", a.elements.size(), a.dtype,
                          b.elements.size(), b.dtype);
  }
  TensorList sum(a.dtype, merge(a.element_shape, b.element_shape));
  for (size_t i = 0; i < a.elements.size(); ++i)
    sum.elements.push_back(add_tensors(a.elements[i], b.elements[i], pool));
  return list_handle(std::move(sum));
}

Tensor add_optionals(const Optional& a, const Optional& b, ThreadPool& pool) {
  if (a.elements.size() != b.elements.size()) {
    throw InvalidArgument("cannot add an optional of {} tensors to one of {}", a.elements.size(), b.elements.size());
  }
  std::vector<Tensor> sums;
  for (size_t i = 0; i < a.elements.size(); ++i) sums.push_back(add_tensors(a.elements[i], b.elements[i], pool));
  return optional_handle(std::move(sums));
}

/// A variant that holds nothing counts as zeros.
Tensor add_variants(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  if (!a.item<Variant>().object) return b;
  if (!b.item<Variant>().object) return a;
  if (const auto* summable = dynamic_cast<const Summable*>(&any_object_of(a))) return scalar(summable->plus(b, pool));
  const auto* optional = dynamic_cast<const Optional*>(&any_object_of(a));
  if (optional) return add_optionals(*optional, object_of<Optional>(b), pool);
  return add_lists(object_of<TensorList>(a), object_of<TensorList>(b), pool);
}

Tensor sum_of_inputs(const KernelContext& c, int first, int count) {
  if (count == 1) return c.input(first);
  const int half = count / 2;
  return add_tensors(sum_of_inputs(c, first, half), sum_of_inputs(c, first + half, count - half), c.pool());
}

void add_n_kernel(KernelContext& c) { c.set_output(0, sum_of_inputs(c, 0, c.input_count())); }

void add_n_gradient(GradientContext& g) {
  for (int input = 0; input < g.input_count(); ++input) g.pass_on(input, 0);
}

}  // namespace

Tensor add_tensors(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  if (!a.valid() || !b.valid()) return a.valid() ? a : b;
  if (a.shape() != b.shape()) throw InvalidArgument("cannot add elements of shapes {} and {}", a.shape(), b.shape());
  const DType dtype = a.dtype();
  if (b.dtype() != dtype) throw InvalidArgument("cannot add elements of types {} and {}", dtype, b.dtype());
  Tensor sum(dtype, a.shape());
  if (dtype == DType::variant) {
    for (int64_t i = 0; i < sum.size(); ++i) {
      sum.values<Variant>()[i] = add_variants(a.view(i, {}), b.view(i, {}), pool).item<Variant>();
    }
    return sum;
  }
  const Map::Input dense{dtype, {.strides = {1}}};
  run_primitive(
      Map{.shape = {a.size()}, .inputs = {dense, dense}, .outputs = {Expr::input(0, dtype) + Expr::input(1, dtype)}},
      {a.data(), b.data()}, {sum.data()}, pool);
  return sum;
}

OpTable add_n_ops() {
  const auto sum_op = [](std::string_view name, void (*shape)(ShapeContext&)) -> OpSpec {
    return {.name = name,
            .shape = shape,
            .work = add_n_work,
            .kernel = plain_kernel(add_n_kernel),
            .gradient = add_n_gradient};
  };
  return {sum_op("AddN", add_n_shape), sum_op("AccumulateNV2", accumulate_shape)};
}

}  // namespace runnel
