#pragma once

// Random keys in input pipelines, which run ahead of the training step and so cannot depend on it.

#include <cstdint>

#include "runnel/variables/random_key.h"

namespace runnel {

/// While it lives, `random_key` depends on an int64 scalar in place of the store. With none, keys are always new.
class ElementKeys {
 public:
  [[nodiscard]] explicit ElementKeys(AnyOperand seed = {});
  ~ElementKeys();
  ElementKeys(const ElementKeys&) = delete;
  ElementKeys& operator=(const ElementKeys&) = delete;

  AnyOperand next(Scope scope) const;
  bool were_used() const { return count_ > 0; }

 private:
  AnyOperand seed_;
  mutable int64_t count_ = 0;
  const ElementKeys* outer_;
};

/// A key that seeds a dataset. In a graph it reads no variable.
AnyOperand dataset_key(Scope scope);

}  // namespace runnel
