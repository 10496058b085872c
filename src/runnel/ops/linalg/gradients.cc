#include "runnel/ops/linalg/gradients.h"

#include "runnel/graph/control_flow.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel::linalg_gradients {
namespace {

using X = AnyOperand;

X op(std::string_view name, std::initializer_list<X> inputs, Attrs attrs = {}) {
  return apply_op(name, inputs, std::move(attrs)).outputs[0];
}

X product(const X& a, bool adjoint_a, const X& b, bool adjoint_b) {
  return op("BatchMatMulV2", {a, b}, {{"adj_x", adjoint_a}, {"adj_y", adjoint_b}});
}
X times(const X& a, const X& b) { return product(a, false, b, false); }
X adjoint_times(const X& a, const X& b) { return product(a, true, b, false); }
X times_adjoint(const X& a, const X& b) { return product(a, false, b, true); }

X adjoint(const X& a) { return conjugate(op("Einsum", {a}, {{"equation", "...ij->...ji"}})); }
X plus_adjoint(const X& a) { return a + adjoint(a); }
X minus_adjoint(const X& a) { return a - adjoint(a); }

X band(const X& a, int64_t below, int64_t above) { return linalg::matrix_band_part(a, below, above); }
/// The lower triangle, with half of the diagonal.
X lower_half(const X& a) { return band(a, -1, 0) - 0.5 * band(a, 0, 0); }
X diagonal_matrix(const X& values) { return op("MatrixDiag", {values}); }
X as_row(const X& values) { return expand_dims(values, -2); }
X as_column(const X& values) { return expand_dims(values, -1); }
X joined(const X& a, const X& b, int axis) { return concat({a, b}, axis); }

X columns(const X& a, const Slice& some) { return a[{ellipsis, some}]; }
X rows(const X& a, const Slice& some) { return a[{ellipsis, some, Slice{}}]; }

X size_along(const X& a, int axis) {
  const int64_t size = a.shape()[axis];
  return size == unknown ? shape<int64_t>(a)[axis] : constant(a.scope(), size);
}

X solve_with_triangle(const X& a, bool lower, bool is_adjoint, const X& b) {
  return op("MatrixTriangularSolve", {a, b}, {{"lower", lower}, {"adjoint", is_adjoint}});
}

X inverse_adjoint(const X& a) { return op("MatrixInverse", {a}, {{"adjoint", true}}); }

/// Zero at zero, so that equal eigenvalues give a finite gradient.
X damped_reciprocal(const X& x) { return math::div_no_nan(x, x * x + 1e-20); }
/// Element (i, j) is one over value j less value i, and the diagonal is zero.
X reciprocal_gaps(const X& values) { return damped_reciprocal(as_row(values) - as_column(values)); }

/// The gradients of a solution of `a * x = b`, before broadcasting and the structure of `a` are accounted for.
class SolutionGradients {
 public:
  SolutionGradients(GradientContext& g, std::string_view solver)
      : x_(g.output()), is_adjoint_(g.attr<bool>("adjoint")) {
    Attrs attrs{{"adjoint", !is_adjoint_}};
    if (const AttrValue* lower = g.attrs().find("lower")) attrs.set("lower", *lower);
    of_b_ = op(solver, {g.input(0), g.upstream()}, std::move(attrs));
  }

  const X& of_b() const { return of_b_; }
  X of_a() const { return -(is_adjoint_ ? times_adjoint(x_, of_b_) : times_adjoint(of_b_, x_)); }

 private:
  X x_;
  bool is_adjoint_;
  X of_b_;
};

/// Moves each row or column one place towards the first, or towards the last, and fills in zeros.
X shifted(const X& a, int axis, bool towards_first) {
  const auto part = axis == -1 ? columns : rows;
  const X gap = zeros_like(part(a, {.stop = 1}));
  return towards_first ? joined(part(a, {1}), gap, axis) : joined(gap, part(a, {.stop = -1}), axis);
}

/// The three central diagonals of `a` times the transpose of `b`, from the top down, each as a row.
std::vector<X> central_diagonals(const X& a, const X& b) {
  const auto diagonal = [&](const X& other) { return as_row(math::reduce_sum(a * other, -1)); };
  return {diagonal(shifted(b, -2, true)), diagonal(b), diagonal(shifted(b, -2, false))};
}

/// The diagonals of the transposed matrix.
std::vector<X> transposed_diagonals(const X& above, const X& main, const X& below) {
  return {shifted(below, -1, true), main, shifted(above, -1, false)};
}

/// Solves `(gram + ridge * identity) * x = b`.
X solve_with_ridge(const X& gram, const X& ridge, const X& b) {
  const X factor = op("Cholesky", {gram + ridge * band(ones_like(gram), 0, 0)});
  return solve_with_triangle(factor, true, true, solve_with_triangle(factor, true, false, b));
}

/// One side's singular vectors and their gradient, without the extra columns of `full_matrices`.
struct SingularSide {
  SingularSide(GradientContext& g, int output) : vectors(g.output(output)), gradient(g.upstream(output)) {
    const int64_t count = g.output(0).shape()[-1];
    const X last = size_along(g.output(0), -1);
    is_known_square = count != unknown && count == vectors.shape()[-2];
    if (is_known_square) return;
    is_tall = cast<Any>(size_along(vectors, -2) > last, {.dst_t = vectors.dtype()});
    if (!g.attr<bool>("full_matrices")) return;
    // The extra columns follow the others only so as to stay orthogonal to them.
    const X extra = columns(vectors, {last});
    vectors = columns(vectors, {.stop = last});
    gradient = columns(gradient, {.stop = last}) - times(extra, adjoint_times(columns(gradient, {last}), vectors));
  }

  X within() const { return adjoint_times(vectors, gradient); }
  /// The part of the gradient that the vectors do not span. For a square side it would be rounding errors alone.
  X outside() const { return is_tall * (gradient - times(vectors, within())); }

  X vectors;
  X gradient;
  bool is_known_square;
  X is_tall;
};

}  // namespace

// Like TensorFlow's, it is the gradient among Hermitian matrices, though only the lower triangle was read.
void cholesky(GradientContext& g) {
  const X& l = g.output();
  const X half = solve_with_triangle(l, true, true, lower_half(adjoint_times(l, g.upstream())));
  g.set(0, 0.5 * plus_adjoint(solve_with_triangle(l, true, true, adjoint(half))));
}

void determinant(GradientContext& g) {
  g.set(0, as_column(as_column(g.upstream() * conjugate(g.output()))) * inverse_adjoint(g.input(0)));
}

void log_determinant(GradientContext& g) {
  g.set(0, as_column(as_column(g.upstream(1))) * inverse_adjoint(g.input(0)));
}

void inverse(GradientContext& g) {
  const X& y = g.output();
  const X dx = -adjoint_times(y, times_adjoint(g.upstream(), y));
  g.set(0, g.attr<bool>("adjoint") ? adjoint(dx) : dx);
}

// A function of the block matrix [[a, e], [0, a]] has its derivative at `a`, in the direction `e`, in its top right
// corner. That takes cubic time, where solving Sylvester's equation as a linear system takes the sixth power.
void square_root(GradientContext& g) {
  const X& a = g.input(0);
  const X size = size_along(a, -1);
  const X blocks = joined(joined(a, adjoint(g.upstream()), -1), joined(zeros_like(a), a, -1), -2);
  g.set(0, adjoint(op("MatrixSquareRoot", {blocks})[{ellipsis, Slice{.stop = size}, Slice{size}}]));
}

void solve(GradientContext& g) {
  const SolutionGradients gradients(g, "MatrixSolve");
  if (g.needs(0)) g.set(0, gradients.of_a());
  g.set(1, gradients.of_b());
}

void triangular_solve(GradientContext& g) {
  const SolutionGradients gradients(g, "MatrixTriangularSolve");
  const bool lower = g.attr<bool>("lower");
  if (g.needs(0)) g.set(0, sum_to_shape_of(band(gradients.of_a(), lower ? -1 : 0, lower ? 0 : -1), g.input(0)));
  g.set(1, sum_to_shape_of(gradients.of_b(), g.input(1)));
}

void banded_solve(GradientContext& g) {
  const SolutionGradients gradients(g, "BandedTriangularSolve");
  g.set(1, sum_to_shape_of(gradients.of_b(), g.input(1)));
  if (!g.needs(0)) return;
  const X bands = shape(g.input(0))[-2];
  const X first = g.attr<bool>("lower") ? X(1 - bands) : X(zeros_like(bands));
  const X whole = gradients.of_a();
  const X diagonals =
      linalg::matrix_diag_part_v3(whole, pack({first, X(first + bands - 1)}), 0, {.align = "LEFT_RIGHT"});
  // A single diagonal comes without its axis.
  const X stack_shape = joined(shape(whole)[Slice{.stop = -2}], shape(g.input(0))[Slice{-2}], 0);
  g.set(0, sum_to_shape_of(X(reshape(diagonals, stack_shape)), g.input(0)));
}

void least_squares(GradientContext& g) {
  const X& a = g.input(0);
  const X& b = g.input(1);
  const X& x = g.output();
  const X dx = g.upstream();
  const X ridge = cast<Any>(g.attr<bool>("fast") ? g.input(2) : X(zeros_like(g.input(2))), {.dst_t = a.dtype()});
  const auto tall = [&] {
    const X z = solve_with_ridge(adjoint_times(a, a), ridge, dx);
    const X db = times(a, z);
    return std::tuple<X, X>{times_adjoint(b - times(a, x), z) - times_adjoint(db, x), db};
  };
  const auto wide = [&] {
    const X gram = times_adjoint(a, a);
    const X db = solve_with_ridge(gram, ridge, times(a, dx));
    const X multipliers = solve_with_ridge(gram, ridge, b);
    return std::tuple<X, X>{times_adjoint(multipliers, dx - adjoint_times(a, db)) - times_adjoint(db, x), db};
  };
  const int64_t height = a.shape()[-2];
  const int64_t width = a.shape()[-1];
  const auto [da, db] = height == unknown || width == unknown ? cond(size_along(a, -2) >= size_along(a, -1), tall, wide)
                        : height >= width                     ? tall()
                                                              : wide();
  g.set(0, da);
  g.set(1, db);
}

void tridiagonal_product(GradientContext& g) {
  const std::vector<X> diagonals = central_diagonals(g.upstream(), conjugate(g.input(3)));
  for (int i = 0; i < 3; ++i) g.set(i, diagonals[i]);
  std::vector<X> inputs = transposed_diagonals(conjugate(g.input(0)), conjugate(g.input(1)), conjugate(g.input(2)));
  inputs.push_back(g.upstream());
  g.set(3, apply_op("TridiagonalMatMul", inputs).outputs[0]);
}

void tridiagonal_solve(GradientContext& g) {
  const X a = conjugate(g.input(0));
  const X flipped = concat(transposed_diagonals(rows(a, {0, 1}), rows(a, {1, 2}), rows(a, {2, 3})), -2);
  const X db = op("TridiagonalSolve", {flipped, g.upstream()}, g.attrs());
  if (g.needs(0)) g.set(0, -concat(central_diagonals(db, conjugate(g.output())), -2));
  g.set(1, db);
}

// The first columns decide `q`. Those that a wide matrix has beyond them are only multiplied by its adjoint.
void qr(GradientContext& g) {
  const X& q = g.output(0);
  const X& a = g.input(0);
  if (g.attr<bool>("full_matrices") && a.shape()[-1] != unknown && a.shape()[-2] > a.shape()[-1]) {
    throw Unimplemented("the full Q of a tall matrix {} is not unique, so it has no gradient. Unset full_matrices",
                        a.shape());
  }
  const X size = size_along(q, -1);
  const X r = columns(g.output(1), {.stop = size});
  const X dr_beyond = columns(g.upstream(1), {size});
  const X dq = g.upstream(0) + times_adjoint(columns(a, {size}), dr_beyond);
  const X mixed = times_adjoint(r, columns(g.upstream(1), {.stop = size})) - adjoint_times(dq, q);
  const X scaled = dq + times(q, plus_adjoint(lower_half(mixed)));
  g.set(0, joined(adjoint(solve_with_triangle(r, false, false, adjoint(scaled))), times(q, dr_beyond), -1));
}

void svd(GradientContext& g) {
  if (!g.attr<bool>("compute_uv")) {
    const Results parts = apply_op("Svd", {g.input(0)});
    return g.set(0, times_adjoint(parts.outputs[1] * as_row(g.upstream(0)), parts.outputs[2]));
  }
  const X& s = g.output(0);
  const SingularSide u(g, 1);
  const SingularSide v(g, 2);
  const X gaps = reciprocal_gaps(s * s);
  const X inverse_s = as_row(damped_reciprocal(s));
  const X u_turn = minus_adjoint(u.within());
  const X v_turn = minus_adjoint(v.within());
  X core = diagonal_matrix(g.upstream(0)) + gaps * (u_turn * as_row(s) + as_column(s) * v_turn);
  // A pair of complex vectors may turn together, but not against each other.
  if (complexes.contains(s.dtype())) core = core - 0.5 * band(v_turn, 0, 0) * inverse_s;
  X left = times(u.vectors, core);
  if (!u.is_known_square) left = left + u.outside() * inverse_s;
  const X da = times_adjoint(left, v.vectors);
  g.set(0, v.is_known_square ? da : X(da + times_adjoint(u.vectors * inverse_s, v.outside())));
}

void hermitian_eig(GradientContext& g) {
  const bool has_vectors = g.attr<bool>("compute_v");
  const X v = has_vectors ? g.output(1) : apply_op("SelfAdjointEigV2", {g.input(0)}).outputs[1];
  X core = diagonal_matrix(g.upstream(0));
  if (has_vectors) core = core + reciprocal_gaps(g.output(0)) * adjoint_times(v, g.upstream(1));
  g.set(0, lower_half(plus_adjoint(times(v, times_adjoint(core, v)))));
}

void eig(GradientContext& g) {
  const bool has_vectors = g.attr<bool>("compute_v");
  const X v = has_vectors ? g.output(1) : apply_op("Eig", {g.input(0)}, {{"Tout", g.output(0).dtype()}}).outputs[1];
  X core = diagonal_matrix(g.upstream(0));
  if (has_vectors) {
    // Each vector keeps a length of one, so its gradient along itself has no effect.
    const X overlaps = adjoint_times(v, g.upstream(1));
    const X stretch = 0.5 * band(overlaps + conjugate(overlaps), 0, 0);
    core = core + conjugate(reciprocal_gaps(g.output(0))) * (overlaps - times(adjoint_times(v, v), stretch));
  }
  const X da = op("MatrixSolve", {v, times_adjoint(core, v)}, {{"adjoint", true}});
  g.set(0, cast<Any>(da, {.dst_t = g.input(0).dtype()}));
}

}  // namespace runnel::linalg_gradients
