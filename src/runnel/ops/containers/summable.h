#pragma once

#include "runnel/base/thread_pool.h"
#include "runnel/graph/resources.h"

namespace runnel {

/// A variant's value that can be a gradient, so that `ZerosLike` and `AddN` take it. It never changes.
class Summable : public Object {
 public:
  virtual Variant zeros_like() const = 0;
  /// `other` is a variant of one element. Throws `InvalidArgument` unless it holds something of this kind and layout.
  virtual Variant plus(const Tensor& other, ThreadPool& pool) const = 0;
};

}  // namespace runnel
