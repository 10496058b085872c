#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Some tensors or nothing, held by a scalar variant. It never changes.
struct Optional : Object {
  explicit Optional(std::vector<Tensor> elements) : elements(std::move(elements)) {}
  std::string kind() const override { return "optional"; }

  /// Empty if it has no value. None is borrowed.
  std::vector<Tensor> elements;
};

inline Tensor optional_handle(std::vector<Tensor> elements) {
  return scalar(Variant{std::make_shared<Optional>(std::move(elements))});
}

}  // namespace runnel
