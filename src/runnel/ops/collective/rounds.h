#pragma once

// The algorithm of every collective, as one member sees it. It knows nothing of how tensors travel.
//
// The group's size is split into small factors, and a member's number is written with one digit for each. In a round,
// the members that differ in just one digit exchange tensors. The *opening* rounds go from the highest digit to the
// lowest, and are alike for every kind of collective, so members that disagree still meet and find that out.
// Reductions are done in them. The *closing* rounds go back, and spread the results.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/compute/expr.h"
#include "runnel/tensor/tensor.h"

namespace runnel::exchange {

enum class Kind : uint8_t { reduce, reduce_scatter, gather, all_to_all, broadcast };
enum class Merge : uint8_t { add, multiply, min, max };

/// What the members must agree on.
struct Task {
  Kind kind = Kind::reduce;
  Merge merge = Merge::add;
  /// Whether a reduction is divided by the group's size.
  bool averages = false;
  DType dtype = DType::invalid;
  /// Of each member's tensor.
  Shape shape;
};

/// Such as "reduce (Add) of float32[2, 3]". Tasks that differ have different texts.
std::string to_string(const Task& task);

/// The shape of each member's result, as far as it is known. Throws unless the rows can be shared out.
Shape result_shape(Kind kind, const Shape& input, int64_t group_size);

/// Merges from left to right.
Expr merged(Merge merge, std::span<const Expr> terms);

class Rounds {
 public:
  struct Send {
    int to;
    Tensor data;
    /// Where it belongs in the receiver's result, in a closing round.
    int64_t offset = -1;
  };
  struct Round {
    std::vector<Send> sends;
    /// The members to hear from, in order.
    std::vector<int> senders;
  };

  /// `input` is invalid for a member that receives a broadcast.
  Rounds(const Task& task, Tensor input, int index, int size);

  int opening_count() const { return static_cast<int>(digits_.size()); }
  int count() const;
  /// A broadcast's closing rounds need its `source`.
  Round start(int round, int source);
  /// Takes what the round's senders sent, in their order.
  void finish(int round, std::span<const Tensor> received, ThreadPool& pool);
  /// In place of `finish`: the opening rounds that are left carry no tensors.
  void abandon() { partial_.reset(); }
  /// Flat, and whole once every round has finished. A closing round's tensors may be received straight into it.
  const Tensor& result() const { return result_; }

 private:
  struct Digit {
    int radix;
    int stride;
  };

  bool is_scattered() const;
  const Digit& digit_of(int round) const;
  std::vector<int> circle(const Digit& digit) const;
  int64_t share_start(int member) const;
  Tensor block(const Tensor& tensor, int64_t tensor_start, int member, int stride) const;
  Tensor partial_for(int member, const Digit& digit) const;
  void merge_partials(const Digit& digit, std::span<const Tensor> received, ThreadPool& pool);
  Send send_to(int member, int round, const Digit& digit) const;
  Round start_broadcast(const Digit& digit, int source) const;

  Task task_;
  int index_;
  int size_;
  std::vector<Digit> digits_;
  /// The number of elements that are shared out among the members.
  int64_t total_;
  /// The input at first, and then what this member has reduced, which starts at element `partial_start_`.
  Tensor partial_;
  int64_t partial_start_ = 0;
  Tensor result_;
  std::vector<int> senders_;
};

}  // namespace runnel::exchange
