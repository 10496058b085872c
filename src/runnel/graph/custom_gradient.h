#pragma once

#include <optional>
#include <string>
#include <utility>

#include "runnel/graph/graph.h"

namespace runnel {

/// A function for which its library may name another as the gradient. That one takes the function's arguments and then
/// its results' gradients, and gives the arguments' gradients.
class FunctionWithGradient : public FunctionSource {
 public:
  explicit FunctionWithGradient(std::string gradient) : gradient_(std::move(gradient)) {}

  /// Empty if there is none.
  const std::string& gradient() const { return gradient_; }

 private:
  std::string gradient_;
};

inline std::optional<FunctionName> custom_gradient(const Graph& library, const FunctionName& function) {
  const auto* source = dynamic_cast<const FunctionWithGradient*>(library.find_function(function.name).get());
  if (!source || source->gradient().empty()) return std::nullopt;
  return FunctionName{source->gradient(), function.attrs};
}

}  // namespace runnel
