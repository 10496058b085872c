#include "support/host_device.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "runnel/base/denormals.h"
#include "runnel/base/memory.h"
#include "runnel/runtime/device_context.h"

namespace runnel {

Device::Memory HostDevice::add_block(size_t bytes, Side side) {
  bytes = round_up(bytes, device_alignment);
  const std::scoped_lock lock(mutex_);
  std::erase_if(blocks_, [](const auto& entry) { return entry.second.lent.expired(); });
  size_t used = 0;
  for (const auto& [end, block] : blocks_) used += block.side == Side::device ? end - block.start : 0;
  void* start = side == Side::device && used + bytes > capacity ? nullptr : std::aligned_alloc(device_alignment, bytes);
  if (!start) throw ResourceExhausted("the test device has no room for {} bytes", bytes);
  Memory memory(static_cast<std::byte*>(std::memset(start, 0xff, bytes)), [device = weak_from_this()](std::byte* done) {
    if (const std::shared_ptr<Device> owner = device.lock()) static_cast<HostDevice&>(*owner).finish_queued_work();
    std::free(done);
  });
  blocks_[memory.get() + bytes] = {memory.get(), side, memory};
  return memory;
}

HostDevice::Side HostDevice::side_of(const void* address) {
  const std::scoped_lock lock(mutex_);
  const auto next = blocks_.upper_bound(static_cast<const std::byte*>(address));
  const bool is_inside = next != blocks_.end() && next->second.start <= address && !next->second.lent.expired();
  return is_inside ? next->second.side : Side::host;
}

Device::Memory HostDevice::allocate_new(size_t bytes) { return add_block(bytes, Side::device); }

Device::Memory HostDevice::allocate_staging(size_t bytes) { return add_block(bytes, Side::staging); }

void HostDevice::copy_now(void* to, const void* from, size_t bytes) {
  EXPECT_NE(side_of(to) == Side::device, side_of(from) == Side::device);
  finish_queued_work();
  std::memcpy(to, from, bytes);
  ++immediate_copies;
}

Step HostDevice::queuing(Step step, bool is_transfer) {
  const auto check = [this, is_transfer](const void* address) {
    if (is_transfer && side_of(address) == Side::staging) return;
    EXPECT_EQ(side_of(address), Side::device);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(address) % device_alignment, 0);
  };
  step.run = [=, this, run = std::move(step.run)](const StepArgs& args) {
    std::ranges::for_each(args.inputs, check);
    std::ranges::for_each(args.outputs, check);
    const std::scoped_lock lock(queue_mutex_);
    queued_.emplace_back([=, this, inputs = std::vector(args.inputs.begin(), args.inputs.end()),
                          outputs = std::vector(args.outputs.begin(), args.outputs.end()), scratch = args.scratch] {
      run({inputs, outputs, scratch, ThreadPool::serial()});
      ++(is_transfer ? transfers : steps_run);
    });
  };
  return step;
}

std::optional<Step> HostDevice::prepare(const Primitive& primitive, const StepOptions& options) {
  if (lacks(primitive)) return std::nullopt;
  try {
    return queuing(prepare_primitive(primitive, {.steady_weights = options.steady_weights}), false);
  } catch (const Unimplemented&) {
    return std::nullopt;
  }
}

Step HostDevice::prepare_transfer(size_t bytes) {
  return queuing({.run = [bytes](const StepArgs& args) { std::memcpy(args.outputs[0], args.inputs[0], bytes); }}, true);
}

std::function<void()> HostDevice::record(std::span<const Command> commands) {
  ++recordings;
  const std::scoped_lock lock(queue_mutex_);
  Work earlier = std::exchange(queued_, {});
  std::vector<bool> is_queued(commands.size());
  const std::function<void(int)> queue = [&](int command) {
    if (is_queued[command]) return;
    is_queued[command] = true;
    std::ranges::for_each(commands[command].after, queue);
    commands[command].queue();
  };
  for (int command = static_cast<int>(commands.size()); command-- > 0;) queue(command);
  return [this, work = std::exchange(queued_, std::move(earlier))] {
    const std::scoped_lock replaying(queue_mutex_);
    std::ranges::copy(work, std::back_inserter(queued_));
  };
}

void HostDevice::synchronize() {
  ++waits;
  finish_queued_work();
}

void HostDevice::finish_queued_work() {
  const std::scoped_lock lock(queue_mutex_);
  const FlushDenormals flush;
  for (const std::function<void()>& work : std::exchange(queued_, {})) work();
}

std::shared_ptr<Device> device_for_tests() {
  const char* name = std::getenv("RUNNEL_TEST_DEVICE");  // NOLINT(concurrency-mt-unsafe): no test changes it.
  return name ? open_device(name, /*allow_tf32=*/false) : std::make_shared<HostDevice>();
}

}  // namespace runnel
