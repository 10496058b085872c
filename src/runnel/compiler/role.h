#pragma once

#include <cstdint>

#include "runnel/graph/registry.h"

namespace runnel {

/// What lowering makes of a node.
enum class Role : uint8_t {
  op,
  constant,
  forward,
  trigger,
  split,
  merge,
  enter,
  exit,
  next_iteration,
  call,
  gradient,
  loop,
  counted_loop,
  branch
};

Role role_of(const Op& op);

}  // namespace runnel
