#include "runnel/autodiff/op_gradients.h"

#include <utility>

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

thread_local const GradientOverride* innermost_override = nullptr;

}  // namespace

const GradientFunction& gradient_function(const Op& op) {
  for (const GradientOverride* guard = innermost_override; guard != nullptr; guard = guard->outer_) {
    if (&guard->op_ == &op) return guard->function_;
  }
  return op.spec.gradient;
}

bool has_gradient(const Op& op) { return gradient_function(op) && !stops_gradient(op); }

GradientOverride::GradientOverride(std::string_view op, GradientFunction function)
    : op_(op_named(op)), function_(std::move(function)), outer_(std::exchange(innermost_override, this)) {}

GradientOverride::~GradientOverride() { innermost_override = outer_; }

}  // namespace runnel
