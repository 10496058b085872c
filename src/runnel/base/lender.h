#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace runnel {

/// Keeps objects that are costly to make between runs, and lends each to one run at a time.
template <class T>
class Lender {
 public:
  struct GiveBack {
    Lender* lender;
    void operator()(T* object) const { lender->take_back(std::unique_ptr<T>(object)); }
  };
  using Loan = std::unique_ptr<T, GiveBack>;

  Lender() { idle_.reserve(max_idle); }

  /// A new object is made from `args` if none is idle.
  template <class... Args>
  Loan borrow(const Args&... args) {
    {
      const std::scoped_lock lock(mutex_);
      if (!idle_.empty()) {
        Loan loan(idle_.back().release(), {this});
        idle_.pop_back();
        return loan;
      }
    }
    return Loan(new T(args...), {this});
  }

 private:
  static constexpr size_t max_idle = 64;

  void take_back(std::unique_ptr<T> object) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < max_idle) idle_.push_back(std::move(object));
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
};

}  // namespace runnel
