#pragma once

// A process has one link to the other ranks' devices. Rank 0 numbers the collectives that all ranks have joined, and
// each rank runs them on its link one at a time in that order, whatever the order in which it launched them.

#include <cstdint>
#include <string>

#include "runnel/compute/device_tensor.h"
#include "runnel/ops/collective/rounds.h"

namespace runnel::exchange {

/// One collective's use of the link. If it is destroyed before it has ended or been waived, it closes the link for
/// good, since the other ranks' devices may be waiting for this one.
class LinkTurn {
 public:
  struct Call {
    /// Negative until rank 0 has given one.
    int64_t number = -1;
    /// With the first number comes what the links connect with.
    std::string key;
  };

  /// Whether the link is open, joins the device of `input`, and does such a task.
  static bool can_carry(const Task& task, const DeviceTensor& input);
  /// Only rank 0 calls it, once for each collective.
  static Call next_call();

  /// `input` holds a `DeviceTensor`.
  LinkTurn(const Task& task, Tensor input);
  ~LinkTurn();
  LinkTurn(const LinkTurn&) = delete;
  LinkTurn& operator=(const LinkTurn&) = delete;

  /// For when every member knows that the collective will get no number.
  void waive() { is_settled_ = true; }
  /// Does what can be done without waiting. The result, which is on the device, is invalid until the end.
  Tensor advance(const Call& call, const Shape& result_shape);
  bool has_started() const { return result_.valid(); }

 private:
  void start(DeviceLink& link, const Shape& result_shape);

  Task task_;
  Tensor input_;
  Tensor result_;
  bool is_settled_ = false;
};

}  // namespace runnel::exchange
