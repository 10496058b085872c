#include <limits>

#include "runnel/compute/instruction_set.h"
#include "support/named_ops.h"

namespace runnel {
namespace {

using X = AnyOperand;

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

Tensor matrix(const Literal& values) { return tensor<float>(values); }

std::vector<X> call(const char* name, std::initializer_list<X> inputs, const Attrs& attrs = {}) {
  const Results results = apply_op(name, inputs, attrs);
  return {results.outputs.begin(), results.outputs.end()};
}

X times(const X& a, const X& b, bool adjoint_a = false, bool adjoint_b = false) {
  return call("BatchMatMulV2", {a, b}, {{"adj_x", adjoint_a}, {"adj_y", adjoint_b}})[0];
}

X band(const X& a, int below, int above) { return linalg::matrix_band_part(a, below, above); }

/// Checks identities on random matrices of one type.
class Algebra {
 public:
  explicit Algebra(DType dtype) : dtype_(dtype) {}

  X random(const Shape& shape) { return constant(eager_, random_tensor(dtype_, shape, ++seed_)); }
  /// Its eigenvalues are near two.
  X regular(int64_t size, const Shape& batch = {}) {
    const X noise = random(concatenate(batch, {size, size}));
    return noise / std::sqrt(static_cast<double>(size)) / 2 + 2 * band(ones_like(noise), 0, 0);
  }

  /// `scale` is about the norm of what was decomposed.
  void expect_equal(const X& actual, const X& expected, double scale = 1) const {
    const bool is_single = dtype_ == DType::float32 || dtype_ == DType::complex64;
    expect_near(actual, expected.tensor(), Tolerance{.absolute = scale * (is_single ? 2e-5 : 1e-13)});
  }
  void expect_orthonormal(const X& columns) const {
    const X gram = times(columns, columns, true);
    expect_equal(gram, band(ones_like(gram), 0, 0));
  }

 private:
  Eager eager_;
  DType dtype_;
  uint64_t seed_ = 0;
};

/// The sizes reach the plain loops, partial vectors, and more than one block.
void for_each_type_and_size(FunctionRef<void(Algebra&, int64_t)> check) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet force(set);
    for (const DType dtype : {DType::float32, DType::float64, DType::complex64, DType::complex128}) {
      Algebra algebra(dtype);
      for (const int64_t size : {1, 3, 19, 101}) {
        if (size > 100 && set.name != available_instruction_sets()[0].name) continue;
        SCOPED_TRACE(fmt::format("{} of size {} on {}", dtype, size, set.name));
        check(algebra, size);
      }
    }
  }
}

TEST(Cholesky, RecoversATriangleFromItsSquare) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    const X a = algebra.regular(size);
    const X square = times(a, a, false, true);
    const X l = call("Cholesky", {band(square, -1, 0)})[0];
    algebra.expect_equal(l, band(l, -1, 0));
    algebra.expect_equal(times(l, l, false, true), square);
  });
}

TEST(Cholesky, GivesNaNForJustTheMatrixThatIsNotPositiveDefinite) {
  expect_op(named_op("Cholesky"), matrix({{{1, 2}, {2, 1}}, {{4, 9}, {2, 10}}}),
            array_of({2, 2, 2}, {nan, 0, nan, nan, 2, 0, 1, 3}));
  expect_op(named_op("Cholesky"), zeros<float>({2, 0, 0}), zeros<float>({2, 0, 0}));
  expect_error<InvalidArgument>(named_op("Cholesky"), zeros<float>({2, 3}), "square");
}

TEST(Lu, MultipliesBackToThePermutedMatrix) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    const X a = algebra.random({size, size});
    const std::vector<X> parts = call("Lu", {a});
    const X upper = band(parts[0], 0, -1);
    algebra.expect_equal(times(parts[0] - upper, upper) + upper, gather(a, parts[1], 0), 10);
  });
}

TEST(MatrixSolve, UndoesAProduct) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    const X a = algebra.regular(size)[Slice{.step = -1}];  // Reversed rows need pivoting.
    for (const int64_t width : {1, 7, size == 19 ? 260 : 20}) {
      const X x = algebra.random({size, width});
      const bool adjoint = width == 7;
      algebra.expect_equal(call("MatrixSolve", {a, times(a, x, adjoint)}, {{"adjoint", adjoint}})[0], x);
    }
    algebra.expect_equal(times(call("MatrixInverse", {a})[0], a), band(ones_like(a), 0, 0));
  });
}

TEST(MatrixSolve, RejectsSingularAndMismatchedSystems) {
  expect_error<InvalidArgument>(named_op("MatrixInverse"), matrix({{3, 7}, {3, 7}}), "not invertible");
  expect_error<InvalidArgument>(named_op("MatrixSolve"), zeros<float>({2, 2}), zeros<float>({3, 1}), "3 rows");
  expect_error<InvalidArgument>(named_op("MatrixSolve"), zeros<float>({1, 2, 2}), zeros<float>({3, 2, 1}),
                                "batch axes");
}

TEST(MatrixTriangularSolve, ReadsOneTriangleAndBroadcasts) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    const X a = algebra.regular(size);
    const X x = algebra.random({2, size, 5});
    for (const bool lower : {false, true}) {
      for (const bool adjoint : {false, true}) {
        const X b = times(band(a, lower ? -1 : 0, lower ? 0 : -1), x, adjoint);
        algebra.expect_equal(call("MatrixTriangularSolve", {a, b}, {{"lower", lower}, {"adjoint", adjoint}})[0], x);
      }
    }
  });
}

TEST(MatrixDeterminant, DoesNotOverflowOnTheWay) {
  expect_op(named_op("MatrixDeterminant"), matrix({{{1, 2}, {3, 4}}, {{1, 1}, {1, 1}}}), matrix({-2, 0}));
  expect_op(named_op("MatrixDeterminant"), zeros<float>({0, 0}), scalar(1.0F));
  expect_op(named_op("MatrixDeterminant"), tensor<double>({{1e200, 0., 0.}, {0., 1e200, 0.}, {0., 0., 1e-300}}),
            scalar(1e100), Tolerance{.relative = 1e-12});
  expect_op(named_op("LogMatrixDeterminant"), tensor<double>({{0., 1e200}, {1e200, 0.}}),
            std::vector{scalar(-1.0), scalar(400 * std::log(10.0))});
}

TEST(MatrixSolveLs, FindsTheBestAndTheShortestSolution) {
  for (const bool fast : {true, false}) {
    const auto solve = named_op("MatrixSolveLs", {{"fast", fast}});
    expect_op(solve, matrix({{1}, {1}}), matrix({{1}, {3}}), scalar(0.0), array_of({1, 1}, {2}));
    expect_op(solve, array_of({1, 2}, {1, 1}), array_of({1, 1}, {4}), scalar(0.0), matrix({{2}, {2}}));
  }
  const Tensor deficient = matrix({{2, 2}, {0, 0}});
  expect_op(named_op("MatrixSolveLs", {{"fast", false}}), deficient, matrix({{4}, {1}}), scalar(0.0),
            matrix({{1}, {1}}));
  expect_error<InvalidArgument>(named_op("MatrixSolveLs"), deficient, matrix({{4}, {1}}), scalar(0.0),
                                "rank deficient");
}

TEST(Qr, GivesOrthonormalColumnsTimesATriangle) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    for (const bool full : {false, true}) {
      for (const X& a : {algebra.random({size, 40}), algebra.random({2, size + 2, size})}) {
        const std::vector<X> parts = call("Qr", {a}, {{"full_matrices", full}});
        algebra.expect_orthonormal(parts[0]);
        algebra.expect_equal(parts[1], band(parts[1], 0, -1));
        algebra.expect_equal(times(parts[0], parts[1]), a);
      }
    }
  });
}

/// A general matrix, and ones of low rank, whose reductions leave zeros and rounding errors on the diagonal.
std::vector<X> samples(Algebra& algebra, int64_t rows, int64_t columns) {
  const X a = algebra.random({rows, columns});
  return {a, ones_like(a), zeros_like(a), band(a, 0, 1) - band(a, 0, 0)};
}

void expect_sorted(const X& values, bool rising) {
  const std::vector<double> list = as_doubles(cast<double>(values).tensor());
  EXPECT_TRUE(rising ? std::is_sorted(list.begin(), list.end()) : std::is_sorted(list.rbegin(), list.rend()));
}

TEST(Svd, MultipliesBackWhateverTheRank) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    for (const X& a : samples(algebra, size, 40)) {
      const std::vector<X> parts = call("Svd", {a});
      expect_sorted(parts[0], false);
      algebra.expect_equal(times(parts[1] * parts[0], parts[2], false, true), a, 5);
      algebra.expect_equal(call("Svd", {a}, {{"compute_uv", false}})[0], parts[0], 5);
      const std::vector<X> full = call("Svd", {a}, {{"full_matrices", true}});
      algebra.expect_orthonormal(full[1]);
      algebra.expect_orthonormal(full[2]);
    }
  });
}

TEST(Svd, TakesMatricesThatAreFarFromSquare) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    if (size > 100) return;
    for (const X& a :
         {algebra.random({530, size}), algebra.random({size, 170}), ones_like(algebra.random({170, size}))}) {
      const std::vector<X> parts = call("Svd", {a});
      algebra.expect_equal(times(parts[1] * parts[0], parts[2], false, true), a, 5);
      algebra.expect_equal(call("Svd", {a}, {{"compute_uv", false}})[0], parts[0], 5);
      if (size == 3 && a.shape()[0] == 170) algebra.expect_orthonormal(call("Svd", {a}, {{"full_matrices", true}})[1]);
    }
  });
}

TEST(Svd, TakesAnyScaleAndGivesNaNForNaN) {
  const auto values = [](auto a) { return call("Svd", {a})[0]; };
  expect_op(values, matrix({{0., 3e30}, {-4e30, 0.}}), matrix({4e30, 3e30}));
  expect_op(values, matrix({{3e-30, 0.}, {4e-30, 0.}}), matrix({5e-30, 0.}), Tolerance{.relative = 1e-6});
  expect_op(values, array_of({2, 2}, {1, 2, 3, nan}), array_of({2}, {nan, nan}));
}

TEST(SelfAdjointEig, DiagonalizesTheLowerTriangle) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    for (const X& half : samples(algebra, size, size)) {
      const X a = half + times(half, band(ones_like(half), 0, 0), true);
      const std::vector<X> parts = call("SelfAdjointEigV2", {band(a, -1, 0)});
      expect_sorted(parts[0], true);
      algebra.expect_orthonormal(parts[1]);
      algebra.expect_equal(times(parts[1] * parts[0], parts[1], false, true), a, 10);
      algebra.expect_equal(call("SelfAdjointEigV2", {band(a, -1, 0)}, {{"compute_v", false}})[0], parts[0], 10);
    }
  });
  expect_error<InvalidArgument>(named_op("SelfAdjointEigV2"), array_of({2, 2}, {1, 1, 1, nan}), "NaN");
}

TEST(Eig, ItsVectorsAreOnlyScaled) {
  for (const DType dtype : {DType::float32, DType::float64, DType::complex128}) {
    const DType result = dtype == DType::float32 ? DType::complex64 : DType::complex128;
    Algebra algebra(dtype);
    for (const int64_t size : {1, 2, 3, 8, 33}) {
      std::vector<X> matrices = samples(algebra, size, size);
      const X identity = band(matrices[1], 0, 0);
      matrices.push_back(concat({identity[Slice{1}], identity[Slice{0, 1}]}, 0));  // The usual shifts stall on a cycle.
      for (const X& a : matrices) {
        const std::vector<X> parts = call("Eig", {a}, {{"Tout", result}});
        algebra.expect_equal(times(cast<Any>(a, {.dst_t = result}), parts[1]), parts[1] * parts[0], 5);
        algebra.expect_equal(math::reduce_sum(parts[1] * math::conj(parts[1]), 0), ones_like(parts[0]));
        algebra.expect_equal(call("Eig", {a}, {{"Tout", result}, {"compute_v", false}})[0], parts[0], 5);
      }
    }
  }
  const auto values = [](auto a) { return call("Eig", {a}, {{"Tout", DType::complex64}})[0]; };
  expect_op(
      values, matrix({{1, -3, 1}, {2, 2, 0}, {0, 1, -1}}),  // In TensorFlow's order.
      array_of<std::complex<float>>({3}, {{1.4101866F, 2.3076243F}, {1.4101866F, -2.3076243F}, {-0.8203721F, 0}}));
  expect_error<InvalidArgument>(named_op("Eig", {{"Tout", DType::complex128}}), matrix({{1, 2}, {3, 4}}), "Tout");
}

TEST(MatrixFunctions, UndoSquaringAndEachOther) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    if (size > 100) return;
    const X a = algebra.regular(size);
    algebra.expect_equal(call("MatrixSquareRoot", {times(a, a)})[0], a);
    if (!complexes.contains(a.dtype())) return;
    algebra.expect_equal(call("MatrixLogarithm", {call("MatrixExponential", {a})[0]})[0], a, 5);
  });
  expect_op(named_op("MatrixExponential"), tensor<double>({{0, 9}, {-9, 0}}),
            tensor<double>({{std::cos(9.0), std::sin(9.0)}, {-std::sin(9.0), std::cos(9.0)}}));
  expect_op(named_op("MatrixSquareRoot"), matrix({{-1, 0}, {0, 4}}), array_of({2, 2}, {nan, nan, nan, nan}));
}

TEST(BandedTriangularSolve, TakesElementIOfEachBandFromRowI) {
  const Tensor ones = matrix({{1}, {1}, {1}});
  const auto solve = [](bool lower, bool adjoint) {
    return named_op("BandedTriangularSolve", {{"lower", lower}, {"adjoint", adjoint}});
  };
  expect_op(solve(true, false), matrix({{1, 2, 4}, {9, 1, 1}}), ones, matrix({{1.}, {0.}, {0.25}}));
  expect_op(solve(false, false), matrix({{9, 1, 3}, {1, 2, 4}}), ones, matrix({{-2.375}, {0.375}, {0.25}}));
  expect_op(solve(false, true), matrix({{9, 1, 3}, {1, 2, 4}}), ones, matrix({{1.}, {-4.}, {1.25}}));
  expect_error<InvalidArgument>(solve(true, false), matrix({{1, 0, 4}, {9, 1, 1}}), ones, "not invertible");
}

TEST(TridiagonalSolve, UndoesTheProduct) {
  for_each_type_and_size([](Algebra& algebra, int64_t size) {
    const X above = algebra.random({1, size});
    const X main = algebra.random({1, size}) + 5;
    const X below = algebra.random({1, size});
    const X x = algebra.random({size, 6});
    const X b = call("TridiagonalMatMul", {above, main, below, x})[0];
    algebra.expect_equal(call("TridiagonalSolve", {concat({above, main, below}, 0), b})[0], x);
  });
}

TEST(TridiagonalSolve, AZeroPivotIsAvoidedPerturbedOrNaN) {
  const Tensor b = matrix({{1}, {2}});
  const Tensor zero_corner = matrix({{1, 0}, {0, 1}, {0, 1}});
  expect_op(named_op("TridiagonalSolve"), zero_corner, b, matrix({{1}, {1}}));
  expect_op(named_op("TridiagonalSolve", {{"partial_pivoting", false}}), zero_corner, b, array_of({2, 1}, {nan, nan}));
  expect_op(named_op("TridiagonalSolve", {{"perturb_singular", true}}), matrix({{1, 0}, {1, 1}, {0, 1}}), b,
            matrix({{-8388607}, {8388608}}));
}

/// Enough for whole bundles, and then part of one.
constexpr int64_t many = 37;

void for_each_tiny_size(FunctionRef<void(Algebra&, int64_t)> check) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet force(set);
    for (const DType dtype : {DType::float32, DType::float64}) {
      Algebra algebra(dtype);
      for (const int64_t size : {1, 2, 3, 7}) {
        SCOPED_TRACE(fmt::format("{} of size {} on {}", dtype, size, set.name));
        check(algebra, size);
      }
    }
  }
}

TEST(ManyTinyMatrices, AreFactoredAndSolvedAsEachIsAlone) {
  for_each_tiny_size([](Algebra& algebra, int64_t size) {
    const X a = algebra.regular(size, {many});
    const X shuffled = algebra.random(Shape({many, size, size})) / 4 + a[{Slice{}, Slice{.step = -1}}];
    const X b = algebra.random(Shape({many, size, 2}));
    const auto expect_alike = [&](const char* name, const X& first, const X* second, const Attrs& attrs = {}) {
      const auto run = [&](Slice part) {
        return second ? call(name, {first[part], (*second)[part]}, attrs) : call(name, {first[part]}, attrs);
      };
      const std::vector<X> together = run({});
      for (const int64_t index : {5, 36}) {
        const Slice one{index, index + 1};
        const std::vector<X> alone = run(one);
        for (size_t i = 0; i < alone.size(); ++i) algebra.expect_equal(together[i][one], alone[i], 100);
      }
    };
    expect_alike("Cholesky", band(times(a, a, true), -1, 0), nullptr);
    for (const char* name : {"Lu", "MatrixDeterminant", "LogMatrixDeterminant", "MatrixInverse"}) {
      expect_alike(name, shuffled, nullptr);
    }
    for (const bool full : {false, true}) {
      const X wide = concat({shuffled, b}, 2);
      for (const X& x : {band(a, 0, -1), wide, times(wide, a, true)})
        expect_alike("Qr", x, nullptr, {{"full_matrices", full}});
    }
    const X diagonals = algebra.random({many, 3, size});
    expect_alike("TridiagonalSolve", diagonals + math::sign(diagonals), &b);
    for (const bool adjoint : {false, true}) {
      expect_alike("MatrixSolve", shuffled, &b, {{"adjoint", adjoint}});
      for (const bool lower : {false, true}) {
        expect_alike("MatrixTriangularSolve", a, &b, {{"adjoint", adjoint}, {"lower", lower}});
      }
    }
  });
}

TEST(ManyTinyMatrices, AreDecomposedIntoSortedValuesAndOrthonormalVectors) {
  for_each_tiny_size([](Algebra& algebra, int64_t size) {
    const X a = algebra.random(Shape({many, size, size}));
    const X symmetric = times(a, a, true) - 1;
    const std::vector<X> eigen = call("SelfAdjointEigV2", {band(symmetric, -1, 0)});
    algebra.expect_orthonormal(eigen[1]);
    algebra.expect_equal(times(eigen[1] * expand_dims(eigen[0], 1), eigen[1], false, true), symmetric, 10);
    algebra.expect_equal(eigen[0][Slice{36}], call("SelfAdjointEigV2", {symmetric[Slice{36}]})[0], 10);
    for (const Shape& shape : {Shape{size, size}, Shape{size + 1, size}, Shape{size, size + 1}}) {
      const X x = algebra.random(concatenate({many}, shape));
      const std::vector<X> svd = call("Svd", {x});
      algebra.expect_orthonormal(svd[1]);
      algebra.expect_orthonormal(svd[2]);
      algebra.expect_equal(times(svd[1] * expand_dims(svd[0], 1), svd[2], false, true), x, 10);
      algebra.expect_equal(svd[0][Slice{36}], call("Svd", {x[Slice{36}]}, {{"compute_uv", false}})[0], 10);
    }
  });
}

TEST(ManyTinyMatrices, OfLowRankGetWholeSetsOfSingularVectors) {
  for_each_tiny_size([](Algebra& algebra, int64_t size) {
    for (const Shape& shape : {Shape{size, size}, Shape{size + 2, size}, Shape{size, size + 1}}) {
      const X a = algebra.random(concatenate({3}, shape));
      const X x = concat({a, ones_like(a), zeros_like(a), a - band(a, -1, 0), a - band(a, 0, -1)}, 0);
      const std::vector<X> svd = call("Svd", {x});
      algebra.expect_orthonormal(svd[1]);
      algebra.expect_orthonormal(svd[2]);
      algebra.expect_equal(times(svd[1] * expand_dims(svd[0], 1), svd[2], false, true), x, 10);
      algebra.expect_equal(call("Svd", {x}, {{"compute_uv", false}})[0], svd[0], 10);
    }
  });
}

TEST(ManyTinyMatrices, GiveTheSameBitsWhateverTheirNeighboursAre) {
  for_each_tiny_size([](Algebra& algebra, int64_t size) {
    const X noise = algebra.regular(size, {many});
    const X a = times(noise, noise, true);
    for (const double factor : {0.0, double{nan}}) {
      const X spoilt = concat({a[Slice{0, 1}] * factor, a[Slice{1}]}, 0);
      for (const char* name : {"Svd", "Qr", "Cholesky", "MatrixDeterminant"}) {
        const std::vector<X> actual = call(name, {spoilt});
        const std::vector<X> expected = call(name, {a});
        for (size_t i = 0; i < actual.size(); ++i) algebra.expect_equal(actual[i][Slice{1}], expected[i][Slice{1}], 0);
      }
    }
  });
}

TEST(ManyTinyMatrices, MayIncludeSingularAndHugeOnes) {
  const Tensor mixed = matrix({{{4, 2}, {2, 2}}, {{1, 1}, {1, 1}}, {{0, 0}, {0, 0}}, {{0x1p70, 0}, {0, 0x1p-70}}});
  expect_op(named_op("MatrixDeterminant"), mixed, matrix({4, 0, 0, 1}));
  expect_op(named_op("Cholesky"), mixed,
            array_of({4, 2, 2}, {2, 0, 1, 1, nan, 0, nan, nan, nan, 0, nan, nan, 0x1p35, 0, 0, 0x1p-35}));
  expect_error<InvalidArgument>(named_op("MatrixInverse"), mixed, "matrix 1 of the batch");
  Eager eager;
  const Algebra algebra(DType::float32);
  algebra.expect_orthonormal(call("Svd", {constant(eager, mixed)})[1]);
  algebra.expect_orthonormal(call("SelfAdjointEigV2", {constant(eager, mixed)})[1]);
}

}  // namespace
}  // namespace runnel
