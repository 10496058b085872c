#pragma once

// What a reduction means, on any device.

#include "runnel/compute/map/values.h"
#include "runnel/compute/primitive.h"

namespace runnel::map {

/// What combines two totals.
ScalarOp scalar_op_of(ReduceOp op);
/// The type that totals of `dtype` are kept in. The mean of integers fits their type even when their sum does not.
DType total_type_of(ReduceOp op, DType dtype);
/// The total of nothing.
Cell identity_of(ReduceOp op, DType dtype);

}  // namespace runnel::map
