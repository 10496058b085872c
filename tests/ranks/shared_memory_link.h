#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "runnel/base/error.h"
#include "runnel/compute/device_link.h"

namespace runnel {

/// A stand-in for NCCL, for floats and for ranks on one machine. Like NCCL, it knows no keys: each rank's n-th exchange
/// meets the others' n-th. Where NCCL would hang or mix data up, it throws.
class SharedMemoryLink final : public DeviceLink {
 public:
  struct Controls {
    std::atomic<int> exchanges = 0;
    /// The others then never hear from this rank.
    std::atomic<bool> is_stuck = false;
    std::function<bool(const void*)> is_on_device;
  };

  explicit SharedMemoryLink(Controls& controls) : controls_(controls) {}
  ~SharedMemoryLink() override {
    if (board_) munmap(board_, sizeof(Board));
  }
  SharedMemoryLink(const SharedMemoryLink&) = delete;
  SharedMemoryLink& operator=(const SharedMemoryLink&) = delete;

  std::string make_key() override {
    const int file = memfd_create("link", 0);
    EXPECT_EQ(ftruncate(file, sizeof(Board)), 0);
    return fmt::format("/proc/{}/fd/{}", getpid(), file);
  }

  void connect(const std::string& key, int rank, int rank_count) override {
    const int file = open(key.c_str(), O_RDWR);
    void* memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (memory == MAP_FAILED) throw Unavailable("cannot connect with key '{}'", key);
    board_ = static_cast<Board*>(memory);
    seats_ = std::span(*board_).first(rank_count);
    rank_ = rank;
    seats_[rank_].calls = ++calls_;
  }

  void start(const Exchange& exchange) override {
    EXPECT_TRUE(is_idle());
    EXPECT_TRUE(controls_.is_on_device(exchange.from) && controls_.is_on_device(exchange.to));
    Post& post = seats_[rank_].posts[++calls_ % 2];
    post.exchange = exchange;
    const int64_t count = exchange.count * (exchange.kind == Exchange::Kind::reduce_scatter ? std::ssize(seats_) : 1);
    std::copy_n(static_cast<const float*>(exchange.from), count, post.values.begin());
    is_pending_ = true;
    if (!controls_.is_stuck) seats_[rank_].calls = calls_;
  }

  bool is_idle() override {
    if (std::ranges::any_of(seats_, [&](const Seat& seat) { return seat.calls < calls_; })) return false;
    if (std::exchange(is_pending_, false)) finish(seats_[rank_].posts[calls_ % 2].exchange);
    return true;
  }

 private:
  struct Post {
    Exchange exchange;
    std::array<float, 1 << 16> values;
  };
  struct Seat {
    std::atomic<int> calls;
    /// A rank may be one exchange ahead of another.
    std::array<Post, 2> posts;
  };
  using Board = std::array<Seat, 8>;

  void finish(const Exchange& own) {
    const bool gathers = own.kind == Exchange::Kind::all_gather;
    const std::span result(static_cast<float*>(own.to), own.count * (gathers ? seats_.size() : 1));
    std::ranges::fill(result, 0.0F);
    const int64_t from = own.kind == Exchange::Kind::reduce_scatter ? rank_ * own.count : 0;
    for (int rank = 0; rank < std::ssize(seats_); ++rank) {
      const auto& [other, values] = seats_[rank].posts[calls_ % 2];
      if (other.kind != own.kind || other.count != own.count) throw Internal("the ranks' orders of launch differ");
      for (int64_t i = 0; i < own.count; ++i) result[(gathers ? rank * own.count : 0) + i] += values[from + i];
    }
    for (float& value : result) value /= own.averages ? static_cast<float>(seats_.size()) : 1;
    ++controls_.exchanges;
  }

  Controls& controls_;
  Board* board_ = nullptr;
  std::span<Seat> seats_;
  int rank_ = 0;
  int calls_ = 0;
  bool is_pending_ = false;
};

}  // namespace runnel
