#include "runnel/compute/fetch_queue.h"

#include <utility>

namespace runnel {
namespace {

thread_local FetchQueue* current_queue = nullptr;

}  // namespace

FetchQueue::FetchQueue(const std::byte* block, std::span<const Extent> extents)
    : block_(reinterpret_cast<uintptr_t>(block)), extents_(extents), outer_(std::exchange(current_queue, this)) {}

FetchQueue::~FetchQueue() { current_queue = outer_; }

FetchQueue* FetchQueue::current() { return current_queue; }

}  // namespace runnel
