#pragma once

#include "runnel/compute/map/loops.h"

namespace runnel::map {

/// The codes of the links that load and store 16-bit floats. A chain of float32 has them wherever `vector_loops` has
/// those casts. A store leaves the accumulator unrounded.
struct NarrowLink {
  static constexpr int load_half = Link::code_of(Link::Op::stop, true) + 1;
  static constexpr int load_bfloat = load_half + 1;
  static constexpr int store_half = load_half + 2;
  static constexpr int store_bfloat = load_half + 3;
};

}  // namespace runnel::map
