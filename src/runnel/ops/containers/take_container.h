#pragma once

#include <memory>

#include "runnel/graph/kernel_context.h"

namespace runnel {

/// A scalar variant whose `Container` may be changed: the input itself if nothing else can see it, and otherwise a
/// copy.
template <class Container>
Tensor take_container(KernelContext& c, int input) {
  Tensor handle = c.take_input(input);
  const auto& container = object_of<Container>(handle);
  if (handle.rank() == 0 && handle.is_unique() && handle.item<Variant>().object.use_count() == 1) return handle;
  return scalar(Variant{std::make_shared<Container>(container)});
}

}  // namespace runnel
