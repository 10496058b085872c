#pragma once

// What training and evaluation give.

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel::learn {

/// A loss and metrics by name, in order.
class Scores {
 public:
  using Entry = std::pair<std::string, Tensor>;

  /// A score that is one number. Throws `NotFound`, with the names that there are.
  double operator[](std::string_view name) const { return tensor(name).item<double>(); }
  /// Any score, such as a confusion matrix, as float64.
  const Tensor& tensor(std::string_view name) const;
  bool contains(std::string_view name) const;
  /// Adds or replaces one.
  void set(std::string name, Tensor value);
  void set(std::string name, double value) { set(std::move(name), scalar(value)); }

  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

/// Those that are one number: "loss 0.2513  accuracy 0.9087".
std::string to_string(const Scores& scores);
std::ostream& operator<<(std::ostream& stream, const Scores& scores);

/// Why training ended.
enum class StopReason : uint8_t { none, epochs, steps, seconds, converged, requested, non_finite };

/// How one call of `Estimator::train` went, before and after any restarts.
struct History {
  /// The averages over each epoch's steps, and what hooks recorded. The last epoch may have been cut short.
  std::vector<Scores> epochs;
  int64_t steps = 0;
  double seconds = 0;
  StopReason reason = StopReason::none;

  /// One score, from each epoch that has it.
  std::vector<double> operator[](std::string_view name) const;
};

}  // namespace runnel::learn

template <>
struct fmt::formatter<runnel::learn::Scores> : runnel::ToStringFormatter {};
