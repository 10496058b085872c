#pragma once

// What the tests of one process and of many ranks share.

#include <string_view>

#include "runnel/graph/call.h"
#include "runnel/graph/operators.h"

namespace runnel {

struct GroupKeys {
  int size = 2;
  int group = 1;
  int instance = 1;
};

inline Attrs reduction(const char* merge = "Add", const char* final_op = "Id") {
  return {{"merge_op", merge}, {"final_op", final_op}};
}

/// One of the ops that take a tensor and then their keys.
inline AnyOperand keyed_op(std::string_view name, const AnyOperand& x, GroupKeys keys, const Attrs& attrs = {}) {
  const auto key = [&](int value) { return x.environment().constant(scalar(value)); };
  return apply_op(name, {x, key(keys.size), key(keys.group), key(keys.instance)}, attrs).outputs[0];
}

inline AnyOperand sum_over(const AnyOperand& x, GroupKeys keys, float timeout_seconds = 0) {
  Attrs attrs = reduction();
  attrs.set("timeout_seconds", timeout_seconds);
  return keyed_op("CollectiveReduceV2", x, keys, attrs);
}

/// Sends `x`, or receives a tensor like it.
inline AnyOperand broadcast_in(const AnyOperand& x, bool sends, GroupKeys keys) {
  if (sends) return keyed_op("CollectiveBcastSendV2", x, keys);
  const auto key = [&](int value) { return x.environment().constant(scalar(value)); };
  const AnyOperand shape = apply_op("Shape", {x}).outputs[0];
  return apply_op("CollectiveBcastRecvV2", {key(keys.size), key(keys.group), key(keys.instance), shape},
                  {{"T", x.dtype()}})
      .outputs[0];
}

/// A vector that differs from member to member, and whose sums are exact.
inline Tensor member_values(int member, int64_t count) {
  Tensor values(DType::float32, {count});
  int64_t next = member * 7;
  for (float& value : values.values<float>()) value = static_cast<float>(next++ % 101);
  return values;
}

/// What each collective should give `member`, where all have `count` of their `member_values`.
struct Expected {
  Expected(int member, int size, int64_t count)
      : sum(zeros<float>({count})), gathered(DType::float32, {size * count}), exchanged(DType::float32, {count}) {
    const int64_t share = count / size;
    for (int other = 0; other < size; ++other) {
      const Tensor tensor = member_values(other, count);
      const std::span<const float> values = tensor.values<float>();
      std::ranges::transform(values, sum.values<float>(), sum.values<float>().begin(), std::plus());
      std::ranges::copy(values, gathered.values<float>().begin() + other * count);
      std::ranges::copy(values.subspan(member * share, share), exchanged.values<float>().begin() + other * share);
    }
    sum_share = sum.rows(member * share, (member + 1) * share);
  }

  Tensor sum;
  Tensor gathered;
  /// These two need a count that the size divides.
  Tensor exchanged;
  Tensor sum_share;
};

}  // namespace runnel
