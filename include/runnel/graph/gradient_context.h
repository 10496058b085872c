#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runnel/graph/environment.h"
#include "runnel/graph/gradient.h"

namespace runnel {

/// What an op's gradient function sees. It is the same for a graph and for a tape.
class GradientContext {
 public:
  /// An invalid gradient in `upstream` is an output that nothing depends on.
  GradientContext(const Attrs& attrs, std::span<const AnyOperand> inputs, std::span<const AnyOperand> outputs,
                  std::vector<Gradient> upstream, std::vector<bool> needed);

  const Attrs& attrs() const { return attrs_; }
  template <class T>
  const T& attr(std::string_view name) const {
    return attrs_.get<T>(name);
  }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  const AnyOperand& input(int input) const { return inputs_[input]; }
  int output_count() const { return static_cast<int>(outputs_.size()); }
  const AnyOperand& output(int output = 0) const { return outputs_[output]; }

  /// Whether anything depends on this output.
  bool has_upstream(int output) const { return upstream_[output].valid(); }
  /// The gradient with respect to an output: zeros if nothing depends on it.
  const AnyOperand& upstream(int output = 0);

  /// Whether this input's gradient is wanted. Eager code pays for each one that is built.
  bool needs(int input) const { return needed_[input]; }
  /// An input that is given no gradient has none.
  void set(int input, AnyOperand gradient) { gradients_[input] = std::move(gradient); }
  /// For an op that reads only some rows of an input.
  void set_sparse(int input, IndexedSlices gradient) { gradients_[input] = std::move(gradient); }
  /// Gives an input the gradient of an output as it is: dense, sparse or none.
  void pass_on(int input, int output) { gradients_[input] = upstream_[output]; }

  /// What an input has been given.
  const Gradient& gradient(int input) const { return gradients_[input]; }
  /// The same for every input, made dense.
  std::vector<AnyOperand> gradients() const;

 private:
  const Attrs& attrs_;
  std::span<const AnyOperand> inputs_;
  std::span<const AnyOperand> outputs_;
  std::vector<Gradient> upstream_;
  std::vector<AnyOperand> dense_upstream_;  // Each is made when it is first asked for.
  std::vector<bool> needed_;
  std::vector<Gradient> gradients_;
};

}  // namespace runnel
