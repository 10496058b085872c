#include "runnel/ops/boosted_trees/leaf_solver.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "runnel/base/error.h"

namespace runnel::trees {
namespace {

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void subtract_multiple(std::span<double> from, double factor, std::span<const double> other) {
  for (size_t i = 0; i < from.size(); ++i) from[i] -= factor * other[i];
}

}  // namespace

LeafSolver::LeafSolver(int64_t logits, int64_t width, float l1, float l2) : width_(width), l1_(l1), l2_(l2) {
  const int64_t hessians = width - logits;
  const bool fits = logits > 0 && hessians > 0 && hessians % logits == 0;
  if (!fits || (hessians != logits && hessians / logits != logits)) {
    throw InvalidArgument("{} logits need a diagonal or a full Hessian, but the statistics leave {} numbers for it",
                          logits, hessians);
  }
  weights_.resize(logits);
}

float LeafSolver::solve(std::span<const float> statistics) {
  if (logits() == 1) return solve_single(statistics[0], statistics[1]);
  if (width_ == 2 * logits()) {
    solve_diagonal(statistics.data(), &statistics[logits()]);
  } else {
    solve_full(statistics.data(), &statistics[logits()]);
  }
  return -std::inner_product(weights_.begin(), weights_.end(), statistics.begin(), 0.0F);
}

float LeafSolver::solve_single(float gradient, float hessian) {
  if (l1_ > 0) gradient = std::abs(gradient) > l1_ ? gradient - std::copysign(l1_, gradient) : 0;
  const float curvature = hessian + l2_;
  weights_[0] = curvature <= negligible ? 0 : -gradient / curvature;
  return -gradient * weights_[0];
}

void LeafSolver::solve_diagonal(const float* gradient, const float* hessian) {
  const float l2 = l2_;
  for (size_t i = 0; i < weights_.size(); ++i) {
    // A logit with no curvature stays as it is. Written without a branch, so that the loop is vectorized.
    const float curvature = hessian[i] + l2;
    const float is_flat = curvature == 0 ? 1 : 0;
    weights_[i] = (is_flat - 1) / (curvature + is_flat) * gradient[i];
  }
}

// Least squares by Gram-Schmidt, longest column first. A softmax's Hessian is singular, so columns that are left with
// no more than rounding errors are not used. Under each column is the mix of the original columns that it now is, and
// the gradient is one more column, so once it is reduced the mix under it is the answer.
void LeafSolver::solve_full(const float* gradient, const float* hessian) {
  const int64_t n = logits();
  columns_.assign(2 * n * (n + 1), 0);
  const auto column = [&](int64_t j) { return std::span(columns_).subspan(2 * n * j, 2 * n); };
  const auto overlap = [&](int64_t i, int64_t j) { return dot(column(i).first(n), column(j).first(n)); };
  for (int64_t j = 0; j < n; ++j) {
    std::copy_n(hessian + j * n, n, column(j).begin());
    column(j)[j] += l2_;
    column(j)[n + j] = 1;
  }
  std::copy_n(gradient, n, column(n).begin());

  constexpr double epsilon = std::numeric_limits<float>::epsilon();
  double noise = 0;
  for (int64_t step = 0; step < n; ++step) {
    int64_t longest = step;
    double square = overlap(step, step);
    for (int64_t j = step + 1; j < n; ++j) {
      if (const double other = overlap(j, j); other > square) longest = j, square = other;
    }
    if (step == 0) noise = square * epsilon * epsilon;
    if (square <= noise) break;
    if (longest != step) std::ranges::swap_ranges(column(step), column(longest));
    for (int64_t j = step + 1; j <= n; ++j) subtract_multiple(column(j), overlap(step, j) / square, column(step));
  }
  std::ranges::transform(column(n).last(n), weights_.begin(), [](double weight) { return static_cast<float>(weight); });
}

}  // namespace runnel::trees
