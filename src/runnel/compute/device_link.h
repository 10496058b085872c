#pragma once

#include <cstdint>
#include <string>

#include "runnel/tensor/dtype.h"

namespace runnel {

/// Joins one device of each rank, as NCCL does. Every rank must start the same exchanges in the same order.
/// One thread at a time may use it, and no call waits for another rank. After an error it can only be destroyed.
class DeviceLink {
 public:
  struct Exchange {
    enum class Kind : uint8_t { all_reduce, reduce_scatter, all_gather };

    Kind kind = Kind::all_reduce;
    /// Whether the sums are divided by the number of ranks.
    bool averages = false;
    /// One of the floats.
    DType dtype = DType::invalid;
    /// The number of elements in the smaller of the two arrays, which are in the device's memory and do not overlap.
    int64_t count = 0;
    const void* from = nullptr;
    void* to = nullptr;
  };

  DeviceLink() = default;
  /// Gives up what is under way. No array is touched afterwards.
  virtual ~DeviceLink() = default;
  DeviceLink(const DeviceLink&) = delete;
  DeviceLink& operator=(const DeviceLink&) = delete;

  /// One rank makes the bytes that all connect with.
  virtual std::string make_key() = 0;
  virtual void connect(const std::string& key, int rank, int rank_count) = 0;
  /// Only when it is idle. The exchange neither waits for the device's queued work nor holds that up.
  virtual void start(const Exchange& exchange) = 0;
  /// Whether the last `connect` or `start` has ended.
  virtual bool is_idle() = 0;
};

}  // namespace runnel
