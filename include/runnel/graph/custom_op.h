#pragma once

// All that an op from outside the project is written with. docs/adding-an-op.md has an example.

#include <string_view>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

/// Adds an op for the rest of the process's life. `apply_op` and imported graphs then find it by its name, and `op_at`
/// numbers it after the ops that were there before. Any thread may call this at any time.
///
/// `signature` is a line like those of the .ops files, whose group and sentence may be left out:
/// "Cube(x: T) -> (y: T) [T: type in {float32, float64}]". `spec` needs no name.
///
/// Throws `AlreadyExists` if the name is taken, and `InvalidArgument` for a bad line or an op that could not run.
const Op& register_op(std::string_view signature, OpSpec spec);

}  // namespace runnel
