#include "device/host_device.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "runnel/base/memory.h"

namespace runnel {

Device::Memory HostDevice::add_block(size_t bytes, Side side) {
  if (bytes > max_allocation) throw ResourceExhausted("the test device has no room for {} bytes", bytes);
  bytes = round_up(bytes, device_alignment);
  Memory memory(static_cast<std::byte*>(std::aligned_alloc(device_alignment, bytes)), std::free);
  std::memset(memory.get(), 0xff, bytes);
  const std::scoped_lock lock(mutex_);
  blocks_[memory.get() + bytes] = {memory, side};
  return memory;
}

HostDevice::Side HostDevice::side_of(const void* address) {
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.upper_bound(static_cast<const std::byte*>(address));
  return block != blocks_.end() && block->second.first.get() <= address ? block->second.second : Side::host;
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
  return queuing(prepare_primitive(primitive, {.steady_weights = options.steady_weights}), false);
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
  for (const std::function<void()>& work : std::exchange(queued_, {})) work();
}

}  // namespace runnel
