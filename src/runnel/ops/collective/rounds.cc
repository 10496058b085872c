#include "runnel/ops/collective/rounds.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"

namespace runnel::exchange {
namespace {

// Four takes half the rounds of two, for half as many messages again.
constexpr int preferred_radix = 4;
// Up to here, sending the whole tensor costs less than the closing rounds would.
constexpr size_t max_whole_bytes = size_t{32} << 10;
// Preparing a map takes time that grows with the square of its inputs.
constexpr size_t max_map_terms = 16;

int next_radix(int size) {
  if (size % preferred_radix == 0) return preferred_radix;
  int radix = 2;
  while (size % radix != 0) ++radix;
  return radix;
}

/// Merges `terms`, which are as long as `result`, and divides by `divisor`.
void merge_into(Tensor& result, Merge merge, std::span<const void*> terms, int divisor, ThreadPool& pool) {
  if (terms.size() > max_map_terms) {
    merge_into(result, merge, terms.first(terms.size() - max_map_terms + 1), 1, pool);
    terms = terms.last(max_map_terms);
    terms[0] = result.data();
  }
  Map map{.shape = {result.size()}};
  std::vector<Expr> inputs;
  for (int i = 0; i < std::ssize(terms); ++i) {
    map.inputs.push_back({result.dtype(), {.strides = {1}}});
    inputs.push_back(Expr::input(i, result.dtype()));
  }
  const Expr total = merged(merge, inputs);
  map.outputs = {divisor == 1 ? total : total / divisor};
  const Step step = prepare(map, {.threads = pool.threads()});
  ScratchBuffer scratch;
  void* const outputs[] = {result.data()};
  step.run({terms, outputs, scratch.reserve(step.scratch_bytes), pool});
}

/// `from` may have been received in its place.
void copy_bytes(const Tensor& from, Tensor to) {
  if (from.data() != to.data()) std::copy_n(from.bytes().data(), from.byte_size(), to.bytes().data());
}

}  // namespace

std::string to_string(const Task& task) {
  constexpr std::array kinds = {"reduce", "reduce-scatter", "gather", "all-to-all", "broadcast"};
  constexpr std::array merges = {"Add", "Mul", "Min", "Max"};
  std::string text = kinds[static_cast<size_t>(task.kind)];
  if (task.kind == Kind::reduce || task.kind == Kind::reduce_scatter) {
    text += fmt::format(" ({}{})", merges[static_cast<size_t>(task.merge)], task.averages ? ", Div" : "");
  }
  return fmt::format("{} of {}{}", text, task.dtype, task.shape);
}

Shape result_shape(Kind kind, const Shape& input, int64_t group_size) {
  if (kind == Kind::reduce || kind == Kind::broadcast || !input.has_rank()) return input;
  if (input.is_scalar()) throw InvalidArgument("the input must have rows, but it is a scalar");
  Dims dims = input.dims();
  if (dims[0] == unknown || group_size == unknown) {
    if (kind != Kind::all_to_all) dims[0] = unknown;
  } else if (kind == Kind::gather) {
    dims[0] = Shape{dims[0], group_size}.size();
  } else if (dims[0] % group_size != 0) {
    throw InvalidArgument("the rows of input {} cannot be shared equally among {} members. Pad them to a multiple.",
                          input, group_size);
  } else if (kind == Kind::reduce_scatter) {
    dims[0] /= group_size;
  }
  return dims;
}

Expr merged(Merge merge, std::span<const Expr> terms) {
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0], [merge](const Expr& a, const Expr& b) {
    if (merge == Merge::add) return a + b;
    if (merge == Merge::multiply) return a * b;
    return merge == Merge::min ? min(a, b) : max(a, b);
  });
}

Rounds::Rounds(const Task& task, Tensor input, int index, int size)
    : task_(task),
      index_(index),
      size_(size),
      total_(Shape{task.shape.size(), task.kind == Kind::gather ? size : 1}.size()),
      partial_(input.valid() ? input.reshaped({input.size()}) : Tensor()) {
  for (int stride = size; stride > 1;) {
    const int radix = next_radix(stride);
    stride /= radix;
    digits_.push_back({radix, stride});
  }
  const int64_t count = task.kind == Kind::reduce_scatter ? share_start(index + 1) - share_start(index) : total_;
  result_ = task.kind == Kind::broadcast && partial_.valid() ? partial_ : Tensor(task.dtype, {count});
}

/// Whether each member reduces only a share of the elements.
bool Rounds::is_scattered() const {
  return task_.kind == Kind::reduce_scatter ||
         (task_.kind == Kind::reduce && total_ * size_of(task_.dtype) > max_whole_bytes);
}

int Rounds::count() const {
  if (task_.kind == Kind::all_to_all) return opening_count() + 1;
  const bool spreads = task_.kind == Kind::reduce ? is_scattered() : task_.kind != Kind::reduce_scatter;
  return opening_count() * (spreads ? 2 : 1);
}

const Rounds::Digit& Rounds::digit_of(int round) const {
  return digits_[round < opening_count() ? round : 2 * opening_count() - 1 - round];
}

/// The members that differ from this one in nothing but `digit`, itself included.
std::vector<int> Rounds::circle(const Digit& digit) const {
  const int first = index_ - index_ / digit.stride % digit.radix * digit.stride;
  std::vector<int> members(digit.radix);
  for (int i = 0; i < digit.radix; ++i) members[i] = first + i * digit.stride;
  return members;
}

int64_t Rounds::share_start(int member) const {
  return total_ / size_ * member + std::min<int64_t>(member, total_ % size_);
}

/// The shares of the `stride` members around `member`, in a tensor that starts at element `tensor_start`.
Tensor Rounds::block(const Tensor& tensor, int64_t tensor_start, int member, int stride) const {
  const int first = member / stride * stride;
  return tensor.view(share_start(first) - tensor_start, {share_start(first + stride) - share_start(first)});
}

/// What a member gets from this one in an opening round.
Tensor Rounds::partial_for(int member, const Digit& digit) const {
  if (!partial_.valid()) return {};
  if (is_scattered()) return block(partial_, partial_start_, member, digit.stride);
  return task_.kind == Kind::reduce ? partial_ : Tensor();
}

Rounds::Round Rounds::start(int round, int source) {
  const bool is_opening = round < opening_count();
  if (round == opening_count() && (task_.kind == Kind::gather || task_.kind == Kind::all_to_all)) {
    copy_bytes(task_.kind == Kind::gather ? partial_ : block(partial_, 0, index_, 1), block(result_, 0, index_, 1));
  }
  const bool is_direct = !is_opening && task_.kind == Kind::all_to_all;
  const Digit digit = is_direct ? Digit{size_, 1} : digit_of(round);
  Round plan;
  if (!is_opening && task_.kind == Kind::broadcast) {
    plan = start_broadcast(digit, source);
  } else {
    for (const int member : circle(digit)) {
      if (member == index_) continue;
      plan.senders.push_back(member);
      plan.sends.push_back(send_to(member, round, digit));
    }
  }
  // Each starts with the member after itself, so that they do not all send to one at once.
  std::ranges::rotate(plan.sends, std::ranges::upper_bound(plan.sends, index_, {}, &Send::to));
  senders_ = plan.senders;
  return plan;
}

Rounds::Send Rounds::send_to(int member, int round, const Digit& digit) const {
  if (round < opening_count()) return {member, partial_for(member, digit)};
  const bool is_direct = task_.kind == Kind::all_to_all;
  return {member, is_direct ? block(partial_, 0, member, 1) : block(result_, 0, index_, digit.stride),
          share_start(index_ / digit.stride * digit.stride)};
}

/// Before the round, the `stride` members around the source have the tensor.
Rounds::Round Rounds::start_broadcast(const Digit& digit, int source) const {
  const auto has_tensor = [&](int member) { return member / digit.stride == source / digit.stride; };
  Round plan;
  for (const int member : circle(digit)) {
    if (member == index_) continue;
    if (has_tensor(index_)) plan.sends.push_back({member, result_, 0});
    if (has_tensor(member)) plan.senders.push_back(member);
  }
  return plan;
}

void Rounds::finish(int round, std::span<const Tensor> received, ThreadPool& pool) {
  if (round < opening_count()) {
    if (task_.kind == Kind::reduce || task_.kind == Kind::reduce_scatter)
      merge_partials(digit_of(round), received, pool);
    return;
  }
  const int stride = task_.kind == Kind::all_to_all ? 1 : digit_of(round).stride;
  for (size_t i = 0; i < received.size(); ++i) {
    copy_bytes(received[i], task_.kind == Kind::broadcast ? result_ : block(result_, 0, senders_[i], stride));
  }
}

/// The terms are in the members' order, so all that compute an element get the same bits.
void Rounds::merge_partials(const Digit& digit, std::span<const Tensor> received, ThreadPool& pool) {
  const Tensor own = partial_for(index_, digit);
  std::vector<const void*> terms;
  for (const Tensor& term : received) terms.push_back(term.data());
  terms.insert(terms.begin() + index_ / digit.stride % digit.radix, own.data());

  const bool is_last = digit.stride == 1;
  if (!is_last) {
    partial_ = Tensor(task_.dtype, own.shape());
  } else {
    partial_ = task_.kind == Kind::reduce && is_scattered() ? block(result_, 0, index_, 1) : result_;
  }
  partial_start_ = share_start(index_ / digit.stride * digit.stride);
  merge_into(partial_, task_.merge, terms, is_last && task_.averages ? size_ : 1, pool);
}

}  // namespace runnel::exchange
