#pragma once

// Giving an op a gradient, or another than it has.

#include <functional>
#include <string_view>

#include "runnel/graph/gradient_context.h"

namespace runnel {

/// Sets the gradients of an op's inputs, from those of its outputs.
using GradientFunction = std::function<void(GradientContext&)>;

/// The function that differentiates `op` on this thread. It is empty if the op's gradient is missing.
const GradientFunction& gradient_function(const Op& op);
/// Whether gradients flow through the op: it has a function, and that is not `no_gradient`.
bool has_gradient(const Op& op);
/// Whether the op declares that no gradient flows through it.
bool stops_gradient(const Op& op);

/// Gives an op its gradient, on every thread and for the rest of the process's life. Throws `NotFound` for an unknown
/// op, and `AlreadyExists` if gradients flow through it already.
void register_gradient(std::string_view op, GradientFunction function);

/// Replaces an op's gradient in what its thread differentiates while it lives. Throws `NotFound` for an unknown op.
class GradientOverride {
 public:
  [[nodiscard]] GradientOverride(std::string_view op, GradientFunction function);
  ~GradientOverride();
  GradientOverride(const GradientOverride&) = delete;
  GradientOverride& operator=(const GradientOverride&) = delete;

 private:
  friend const GradientFunction& gradient_function(const Op& op);

  const Op& op_;
  GradientFunction function_;
  const GradientOverride* outer_;
};

}  // namespace runnel
