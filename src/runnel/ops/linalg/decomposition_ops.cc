// QR factors, singular values and eigenvalues.

#include "runnel/compute/dense/reflectors.h"
#include "runnel/compute/dense/schur.h"
#include "runnel/compute/dense/spectral.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/linalg/gradients.h"
#include "runnel/ops/linalg/stacks.h"

namespace runnel {
namespace {

using dense::BundleJob;
using dense::Matrix;
using dense::Temporary;
using dense::WideComplex;

/// Iterating takes several times as long as a factorization.
BatchOptions iterative(const KernelContext& c, int outputs, BundleJob job = BundleJob::none) {
  return {.outputs = outputs, .cycles = 10 * factorization_cycles(c), .job = job};
}

[[noreturn]] void throw_no_eigenvalues(int64_t index) {
  throw InvalidArgument("the eigenvalues of matrix {} of the batch did not converge. Check it for NaN and infinities",
                        index);
}

void qr_rule(ShapeContext& c) {
  const StackShape a(c, 0);
  const int64_t inner = c.attr<bool>("full_matrices") ? a.rows : a.diagonal_size();
  c.set_output(0, a.with({a.rows, inner}));
  c.set_output(1, a.with({inner, a.columns}));
}

void qr_kernel(KernelContext& c) {
  for_each_matrix(c, {.outputs = 2, .job = BundleJob::qr},
                  [](auto p) { factor_qr(p.input(), p.output(0), p.output(1), p.pool()); });
}

/// Outputs that were not asked for are scalars.
void svd_rule(ShapeContext& c) {
  const StackShape a(c, 0);
  const auto vectors = [&](int64_t length) {
    if (!c.attr<bool>("compute_uv")) return Shape();
    return a.with({length, c.attr<bool>("full_matrices") ? length : a.diagonal_size()});
  };
  c.set_output(0, a.with({a.diagonal_size()}));
  c.set_output(1, vectors(a.rows));
  c.set_output(2, vectors(a.columns));
}

Kernel svd_kernel(const Attrs& attrs) {
  return [outputs = attrs.get<bool>("compute_uv") ? 3 : 1](KernelContext& c) {
    const bool is_thin = outputs == 1 || c.output_shape(1)[-1] == c.output_shape(2)[-1];
    const BundleJob job = is_thin ? BundleJob::singular_values : BundleJob::none;
    for_each_matrix(c, iterative(c, outputs, job), [&]<class T>(Problem<T> p) {
      if (decompose_singular(p.input(), p.output(0).data, p.output(1), p.output(2), p.pool())) return;
      for (int i = 0; i < outputs; ++i) fill(p.output(i), dense::not_a_number<T>());
    });
  };
}

void eigenvalues_rule(ShapeContext& c) {
  const StackShape a = StackShape::square(c, 0);
  c.set_output(0, a.with({a.rows}));
  c.set_output(1, c.attr<bool>("compute_v") ? a.whole() : Shape());
}

int eigen_outputs(const Attrs& attrs) { return attrs.get<bool>("compute_v") ? 2 : 1; }

Kernel hermitian_kernel(const Attrs& attrs) {
  return [outputs = eigen_outputs(attrs)](KernelContext& c) {
    for_each_matrix(c, iterative(c, outputs, BundleJob::symmetric_eigenvalues), [](auto p) {
      if (!decompose_hermitian(p.input(), p.output(0).data, p.output(1), p.pool())) throw_no_eigenvalues(p.index);
    });
  };
}

void packed_hermitian_rule(ShapeContext& c) {
  const StackShape a = StackShape::square(c, 0);
  c.set_output(0, a.with({add_sizes(a.rows, 1), a.columns}));
}

void packed_hermitian_kernel(KernelContext& c) {
  for_each_matrix<Types<float, double>>(c, iterative(c, 1), [](auto p) {
    if (!decompose_hermitian(p.input(), p.output().data, p.output().from(1, 0), p.pool()))
      throw_no_eigenvalues(p.index);
  });
}

void eig_rule(ShapeContext& c) {
  const bool is_single = c.dtype(0) == DType::float32 || c.dtype(0) == DType::complex64;
  const DType result = is_single ? DType::complex64 : DType::complex128;
  if (c.output_dtype(0) != result) {
    throw InvalidArgument("Tout is {}, but must be {} for an input of {}", c.output_dtype(0), result, c.dtype(0));
  }
  eigenvalues_rule(c);
}

Kernel eig_kernel(const Attrs& attrs) {
  return [outputs = eigen_outputs(attrs)](KernelContext& c) {
    for_each_matrix(c, iterative(c, outputs), []<class T>(Problem<T> p) {
      using Result = std::complex<dense::RealOf<T>>;
      const int64_t size = p.input().rows;
      const Matrix<Result> result = p.template output<Result>(1);
      const Temporary<WideComplex> a(size, size);
      const Temporary<WideComplex> values(1, size);
      const Temporary<WideComplex> vectors(result.rows, result.columns);
      convert(p.input(), a);
      if (!find_eigenvectors(a, dense::origin_of<T>, values.data, vectors, p.pool())) throw_no_eigenvalues(p.index);
      convert(values, p.template output<Result>(0));
      convert(vectors, result);
    });
  };
}

}  // namespace

OpTable decomposition_ops() {
  namespace gradients = linalg_gradients;
  return with_retired_names(
      {
          {.name = "Qr", .shape = qr_rule, .kernel = plain_kernel(qr_kernel), .gradient = gradients::qr},
          {.name = "Svd", .shape = svd_rule, .kernel = svd_kernel, .gradient = gradients::svd},
          {.name = "SelfAdjointEig", .shape = packed_hermitian_rule, .kernel = plain_kernel(packed_hermitian_kernel)},
          {.name = "SelfAdjointEigV2",
           .shape = eigenvalues_rule,
           .kernel = hermitian_kernel,
           .gradient = gradients::hermitian_eig},
          {.name = "Eig", .shape = eig_rule, .kernel = eig_kernel, .gradient = gradients::eig},
      },
      {"BatchSvd", "BatchSelfAdjointEig", "BatchSelfAdjointEigV2"});
}

}  // namespace runnel
