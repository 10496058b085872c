#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace runnel::trees {

/// Gains that differ by less count as equal, and a smaller curvature as none. The value is TensorFlow's.
inline constexpr float negligible = 1e-15F;

inline bool is_better(float gain, float other) { return gain - other >= negligible; }

/// Finds the logits `w` that minimize `g.w + w.(H + l2).w / 2 + l1 |w|` for a leaf. As in TensorFlow, `l1` counts only
/// where there is one logit.
///
/// A leaf's *statistics* are the sums of its examples' gradients and then those of their Hessians, which are diagonals
/// or whole matrices. The solver has scratch memory, so each thread needs a copy.
class LeafSolver {
 public:
  /// Throws `InvalidArgument` unless `width` numbers can be the statistics of so many logits.
  LeafSolver(int64_t logits, int64_t width, float l1, float l2);

  int64_t logits() const { return std::ssize(weights_); }
  int64_t width() const { return width_; }
  /// About how long `solve` takes.
  int64_t cycles() const { return width_ == 2 * logits() ? 8 * width_ : 4 * width_ * logits(); }

  /// Sets `weights`, and gives the gain: twice what they take off the loss.
  float solve(std::span<const float> statistics);
  std::span<const float> weights() const { return weights_; }

 private:
  float solve_single(float gradient, float hessian);
  void solve_diagonal(const float* gradient, const float* hessian);
  void solve_full(const float* gradient, const float* hessian);

  int64_t width_;
  float l1_;
  float l2_;
  std::vector<float> weights_;
  std::vector<double> columns_;
};

}  // namespace runnel::trees
