#pragma once

// Runs work in a process of its own, so that a crash or a hang becomes a message.

#include <array>
#include <optional>
#include <string>

#include "runnel/base/function_ref.h"

namespace runnel {

/// What the work tells the process that watches it.
class Watch {
 public:
  /// Names what comes next, which must end within the limit of time.
  void starting(std::string_view step);

  std::string_view step() const { return {text_.data(), length_}; }

 private:
  std::array<char, 16'000> text_{};
  size_t length_ = 0;
};

struct Failure {
  std::string cause;
  std::string step;
};

/// The work has an empty current folder, and a cap on memory that any large request exceeds.
std::optional<Failure> run_isolated(FunctionRef<void(Watch&)> work);

void* map_shared(size_t bytes);

/// A `T` that a child process shares with its parent. It is never freed.
template <class T>
T& shared_with_children() {
  return *new (map_shared(sizeof(T))) T();
}

}  // namespace runnel
