// The vector product.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

void cross_shape(ShapeContext& c) {
  c.with_min_rank(0, 1, "a");
  c.with_min_rank(1, 1, "b");
  common_shape_of_inputs(c);
  if (const int64_t length = c.output(0)[-1]; length != unknown && length != 3) {
    throw InvalidArgument("the last axis must hold vectors of 3 elements, but the shape is {}", c.output(0));
  }
}

template <class T>
void cross_products(const T* a, const T* b, T* products, int64_t first, int64_t last) {
  for (int64_t at = 3 * first; at < 3 * last; at += 3) {
    const auto term = [&](int i, int j) { return Arithmetic<T>(a[at + i]) * Arithmetic<T>(b[at + j]); };
    products[at] = static_cast<T>(term(1, 2) - term(2, 1));
    products[at + 1] = static_cast<T>(term(2, 0) - term(0, 2));
    products[at + 2] = static_cast<T>(term(0, 1) - term(1, 0));
  }
}

void cross_kernel(KernelContext& c) {
  Tensor& products = c.output(0);
  c.pool().for_ranges(products.size() / 3, 6, [&](int64_t first, int64_t last) {
    dispatch<Reals>(products.dtype(), [&]<class T>() {
      cross_products(c.input(0).values<T>().data(), c.input(1).values<T>().data(), products.values<T>().data(), first,
                     last);
    });
  });
}

void cross_gradient(GradientContext& g) {
  if (g.needs(0)) g.set(0, linalg::cross(g.input(1), g.upstream()));
  if (g.needs(1)) g.set(1, linalg::cross(g.upstream(), g.input(0)));
}

}  // namespace

OpTable vector_product_ops() {
  return {{.name = "Cross", .shape = cross_shape, .kernel = plain_kernel(cross_kernel), .gradient = cross_gradient}};
}

}  // namespace runnel
