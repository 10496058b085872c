#pragma once

// A processor with memory of its own. It knows primitives, and nothing of ops or graphs.

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runnel/compute/device_link.h"
#include "runnel/compute/step.h"

namespace runnel {

/// Every array that a device's step is given starts at a multiple of this, and so does its scratch memory.
inline constexpr size_t device_alignment = 256;

/// A device's steps only queue their work, in order, and one thread at a time may queue or record, so it serves one
/// session or eager context at a time. Any thread may call the other functions at any time.
class Device : public std::enable_shared_from_this<Device> {
 public:
  /// It is not freed before the work that was queued until then has ended.
  using Memory = std::shared_ptr<std::byte>;

  struct Info {
    /// The number that CUDA knows it by.
    int index = 0;
    /// Such as "NVIDIA H100 80GB HBM3".
    std::string model;
    size_t memory_bytes = 0;
  };

  struct Command {
    /// Runs one step.
    std::function<void()> queue;
    /// The earlier commands that must finish first. It may run beside any that these do not wait for.
    std::vector<int> after;
  };

  explicit Device(Info info);
  virtual ~Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;

  const Info& info() const { return info_; }
  /// Such as "gpu:0".
  std::string name() const;

  // These three throw `ResourceExhausted`.

  Memory allocate(size_t bytes);
  /// For short-lived arrays. The block is kept for reuse once it is let go of, which takes no wait, and so a steady run
  /// has steady addresses. The spare blocks of all devices are freed when one is full.
  Memory borrow(size_t bytes);
  /// Staging memory is the host's, and is the only kind that transfers can reach.
  virtual Memory allocate_staging(size_t bytes) = 0;

  void free_spare_blocks();

  /// From or to the device, and any memory of the host. It follows the queued work, and returns when it is done.
  virtual void copy_now(void* to, const void* from, size_t bytes) = 0;

  /// Nothing if the device lacks this form of the primitive. No array is empty, and nothing in the run can fail.
  /// A packing runs on the host.
  virtual std::optional<Step> prepare(const Primitive& primitive, const StepOptions& options) = 0;
  /// Copies its input to its output. Each is in the device's memory or in staging memory.
  virtual Step prepare_transfer(size_t bytes) = 0;

  /// Runs nothing, and gives a function that queues the work of all the commands, at the same addresses, at once.
  virtual std::function<void()> record(std::span<const Command> commands) = 0;
  /// Waits for the queued work.
  virtual void synchronize() = 0;
  /// Also for the work that other libraries of the process have queued on the same card.
  virtual void synchronize_card() { synchronize(); }
  /// Either, for destructors. A device that has failed has no work left, and says so at its next use.
  void drain(void (Device::*wait)() = &Device::synchronize) noexcept;

  /// Whether it can exchange arrays with the devices of other ranks, without the host.
  virtual bool can_link() const { return false; }
  /// Only if it can. The link may outlive it, and serves every device of the same name.
  virtual std::unique_ptr<DeviceLink> open_link() { return nullptr; }

 private:
  class SpareBlocks;

  /// The memory may outlive the device.
  virtual Memory allocate_new(size_t bytes) = 0;

  Info info_;
  std::shared_ptr<SpareBlocks> spare_blocks_;
};

struct DeviceOptions {
  int index = 0;
  bool allow_tf32 = false;
};

/// A module exports one function of this type. The number in its name changes whenever this file, the link or a
/// primitive does.
using OpenDevice = void(const DeviceOptions& options, std::shared_ptr<Device>& device);
inline constexpr const char* open_device_symbol = "runnel_open_device_5";

}  // namespace runnel
