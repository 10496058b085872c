#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/graph/operand.h"

namespace runnel::distributed {

/// Which of `values` travel together: those of one type, in their order, up to `bucket_bytes`. One that is larger, or
/// whose size is not known, goes alone. The buckets are in the order in which they are filled.
std::vector<std::vector<size_t>> plan_buckets(std::span<const AnyOperand> values, int64_t bucket_bytes);

/// What `exchange` makes of each value, with one call for each bucket. It must work element by element.
std::vector<AnyOperand> in_buckets(std::span<const AnyOperand> values, int64_t bucket_bytes,
                                   FunctionRef<AnyOperand(const AnyOperand&)> exchange);

}  // namespace runnel::distributed
