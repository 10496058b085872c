// Matrices in compressed-row form, against dense arithmetic.

#include <cmath>

#include "support/named_ops.h"

namespace runnel {
namespace {

AnyOperand op(std::string_view name, std::initializer_list<AnyOperand> inputs, const Attrs& attrs = {}) {
  return apply_op(name, inputs, attrs).outputs[0];
}
AnyOperand csr(const AnyOperand& x) { return op("DenseToCSRSparseMatrix", {x, where(x)}); }
AnyOperand dense(const AnyOperand& x, DType dtype = DType::float64) {
  return op("CSRSparseMatrixToDense", {x}, {{"type", dtype}});
}
Attrs of_doubles() { return {{"type", DType::float64}}; }
Tensor doubles(const Literal& values) { return tensor<double>(values); }

/// About one element in five is not zero.
AnyOperand mostly_zeros(DType dtype, const Shape& shape, uint64_t seed) {
  const AnyOperand is_kept = constant(random_tensor<float>(shape, seed + 1, 0, 5)) < 1;
  return math::select(is_kept, AnyOperand(constant(random_tensor(dtype, shape, seed))), 0);
}

TEST(SparseMatrixZeros, HasNoEntries) {
  const auto f = [](auto shape) {
    const AnyOperand matrices = op("SparseMatrixZeros", {shape}, of_doubles());
    return std::vector{dense(matrices), op("SparseMatrixNNZ", {matrices})};
  };
  expect_op(f, longs({2, 1, 3}), std::vector{zeros<double>({2, 1, 3}), zeros<int32_t>({2})});
  expect_op(f, longs({0, 3}), std::vector{zeros<double>({0, 3}), scalar(0)});
  expect_error<InvalidArgument>(f, longs({3}), "rank 2 or 3");
}

TEST(SparseMatrixZeros, GoesThroughEveryOpWhateverItsShape) {
  for (const Shape& shape : {Shape{0, 0}, Shape{3, 3}, Shape{0, 2, 2}, Shape{2, 0, 0}}) {
    const Tensor nothing = zeros<double>(shape);
    const AnyOperand a = op("SparseMatrixZeros", {constant<int64_t>(shape)}, of_doubles());
    expect_near(op("SparseMatrixMatMul", {a, constant(nothing)}, {{"adjoint_a", true}}), nothing);
    expect_near(dense(op("SparseMatrixSparseMatMul", {a, a}, of_doubles())), nothing);
    expect_near(dense(op("SparseMatrixSoftmax", {a}, of_doubles())), nothing);
    expect_near(dense(op("SparseMatrixSoftmaxGrad", {a, a}, of_doubles())), nothing);
    expect_near(dense(op("SparseMatrixAdd", {a, a, constant(1.0), constant(2.0)})), nothing);
    const AnyOperand order = op("SparseMatrixOrderingAMD", {a});
    EXPECT_EQ(order.shape(), shape.slice(0, shape.rank() - 1));
    if (shape.size() == 0) expect_near(dense(op("SparseMatrixSparseCholesky", {a, order}, of_doubles())), nothing);
  }
}

TEST(SparseMatrixAdd, ScalesAndSumsOverBothPatterns) {
  const auto f = [](auto a, auto b, auto alpha, auto beta) {
    return dense(op("SparseMatrixAdd", {csr(a), csr(b), alpha, beta}));
  };
  const Tensor a = doubles({{1, 0}, {2, 0}});
  expect_op(f, a, doubles({{0, 3}, {4, 0}}), scalar(10.0), scalar(-1.0), doubles({{10, -3}, {16, 0}}));
  expect_error<InvalidArgument>(f, a, doubles({{1, 2}}), scalar(1.0), scalar(1.0), "[1, 2]");
}

TEST(SparseMatrixMul, ScalesAllMatricesOrEach) {
  const auto f = [](auto a, auto b) { return dense(op("SparseMatrixMul", {csr(a), b})); };
  const Tensor a = doubles({{{1, 2}}, {{0, 0}}, {{0, 3}}});
  expect_op(f, a, scalar(2.0), doubles({{{2, 4}}, {{0, 0}}, {{0, 6}}}));
  expect_op(f, a, doubles({{{2}}, {{3}}, {{4}}}), doubles({{{2, 4}}, {{0, 0}}, {{0, 12}}}));
  expect_error<Unimplemented>(f, a, doubles({1, 2}), "must be a scalar");
}

TEST(SparseMatrixSoftmax, LeavesOutWhatIsNotStored) {
  const auto f = [](auto x) { return dense(op("SparseMatrixSoftmax", {csr(x)}, of_doubles())); };
  expect_op(f, doubles({{-1000.0, 0.0, std::log(3) - 1000}, {0, 0, 0}, {0, 5, 0}}),
            doubles({{0.25, 0.0, 0.75}, {0, 0, 0}, {0, 1, 0}}), Tolerance{.absolute = 1e-12});
}

TEST(SparseMatrixSoftmaxGrad, TakesAGradientOfAnotherPattern) {
  const auto f = [](auto y, auto dy) { return dense(op("SparseMatrixSoftmaxGrad", {csr(y), csr(dy)}, of_doubles())); };
  expect_op(f, doubles({{0.25, 0.0, 0.75}}), doubles({{16, 9, 0}}), doubles({{3, 0, -3}}));
}

TEST(SparseMatrix, CanBeZeroedAndAdded) {
  const auto f = [](auto a, auto b) { return dense(op("AddN", {csr(a), zeros_like(csr(b)), csr(b), csr(a)})); };
  expect_op(f, doubles({{1, 0, 2}}), doubles({{0, 5, 1}}), doubles({{2, 5, 5}}));
}

TEST(SparseMatrix, CanBeConjugated) {
  const AnyOperand x = mostly_zeros(DType::complex64, {5, 6}, 1);
  expect_near(dense(op("Conj", {csr(x)}), x.dtype()), op("Conj", {x}).tensor());
}

TEST(SparseMatrixSparseMatMul, MatchesTheDenseProduct) {
  for (const DType dtype : {DType::float32, DType::complex128}) {
    const AnyOperand a = mostly_zeros(dtype, {3, 30, 40}, 1);
    const AnyOperand b = mostly_zeros(dtype, {3, 30, 4200}, 3);
    const Tensor expected = op("BatchMatMulV2", {a, b}, {{"adj_x", true}}).tensor();
    expect_near(dense(op("SparseMatrixSparseMatMul", {csr(a), csr(b)}, {{"type", dtype}, {"adjoint_a", true}}), dtype),
                expected);
    expect_near(op("SparseMatrixMatMul", {csr(a), b}, {{"adjoint_a", true}}), expected);
  }
}

TEST(SparseMatrixSparseCholesky, MatchesTheDenseFactorOfThePermutedMatrix) {
  for (const DType dtype : {DType::float32, DType::complex128}) {
    const AnyOperand root = mostly_zeros(dtype, {20, 8}, 5);
    const AnyOperand identity = cast<Any>(one_hot(math::range(constant(0), 20, 1), 20, 1, 0), {.dst_t = dtype});
    const AnyOperand a = op("BatchMatMulV2", {root, root}, {{"adj_y", true}}) + identity;
    const AnyOperand order = op("SparseMatrixOrderingAMD", {csr(a)});
    expect_near(dense(op("SparseMatrixSparseCholesky", {csr(a), order}, {{"type", dtype}}), dtype),
                op("Cholesky", {gather(gather(a, order, 0), order, 1)}).tensor());
  }
}

TEST(SparseMatrixSparseCholesky, ChecksTheMatrixAndThePermutation) {
  const auto f = [](auto a, auto order) {
    return dense(op("SparseMatrixSparseCholesky", {csr(a), order}, of_doubles()));
  };
  expect_error<InvalidArgument>(f, doubles({{1, 2}, {2, 1}}), tensor<int32_t>({0, 1}), "not positive definite");
  expect_error<InvalidArgument>(f, doubles({{1, 0}, {0, 1}}), tensor<int32_t>({1, 1}), "each of 2 rows once");
}

TEST(SparseMatrixOrderingAMD, PutsTheHubOfAStarLate) {
  const AnyOperand star = csr(constant(doubles({{9, 1, 1, 1}, {1, 9, 0, 0}, {1, 0, 9, 0}, {1, 0, 0, 9}})));
  const AnyOperand factor =
      op("SparseMatrixSparseCholesky", {star, op("SparseMatrixOrderingAMD", {star})}, of_doubles());
  expect_near(op("SparseMatrixNNZ", {factor}), scalar(7));
}

}  // namespace
}  // namespace runnel
