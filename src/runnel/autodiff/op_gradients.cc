#include "runnel/autodiff/op_gradients.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

thread_local const GradientOverride* innermost_override = nullptr;

/// Entries are only ever added, so a tape, which looks up every op that it sees, takes no lock.
struct Registration {
  const Op* op;
  GradientFunction function;
  const Registration* earlier;
};
constinit std::atomic<const Registration*> latest_registration = nullptr;

const GradientFunction& lasting_function(const Op& op) {
  for (const Registration* entry = latest_registration; entry != nullptr; entry = entry->earlier) {
    if (entry->op == &op) return entry->function;
  }
  return op.spec.gradient;
}

bool is_no_gradient(const GradientFunction& function) {
  const auto* plain = function.target<void (*)(GradientContext&)>();
  return plain != nullptr && *plain == no_gradient;
}

}  // namespace

const GradientFunction& gradient_function(const Op& op) {
  for (const GradientOverride* guard = innermost_override; guard != nullptr; guard = guard->outer_) {
    if (&guard->op_ == &op) return guard->function_;
  }
  return lasting_function(op);
}

bool stops_gradient(const Op& op) { return is_no_gradient(gradient_function(op)); }

bool has_gradient(const Op& op) { return gradient_function(op) && !stops_gradient(op); }

void register_gradient(std::string_view op, GradientFunction function) {
  const Op& named = op_named(op);
  if (!function) throw InvalidArgument("the gradient function for op {} is empty", op);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (const GradientFunction& present = lasting_function(named); present && !is_no_gradient(present)) {
    throw AlreadyExists("op {} already has a gradient. To use another for a while, make a GradientOverride.", op);
  }
  latest_registration = new Registration{&named, std::move(function), latest_registration};
}

GradientOverride::GradientOverride(std::string_view op, GradientFunction function)
    : op_(op_named(op)), function_(std::move(function)), outer_(std::exchange(innermost_override, this)) {}

GradientOverride::~GradientOverride() { innermost_override = outer_; }

}  // namespace runnel
