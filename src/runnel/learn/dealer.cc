#include "runnel/learn/dealer.h"

#include <algorithm>
#include <array>

#include "runnel/base/warning.h"
#include "runnel/distributed/host_values.h"

namespace runnel::learn {
namespace {

/// What the ranks tell each other before a step.
struct Hand {
  double examples;
  bool has_new_batch;
  bool has_any_batch;
};

std::vector<Hand> show_hands(const Hand& own) {
  const std::vector<double> numbers =
      distributed::gather_numbers({own.examples, own.has_new_batch ? 1.0 : 0, own.has_any_batch ? 1.0 : 0});
  std::vector<Hand> hands;
  for (size_t i = 0; i < numbers.size(); i += 3) hands.push_back({numbers[i], numbers[i + 1] > 0, numbers[i + 2] > 0});
  return hands;
}

double examples_in(const Tensor& first) { return first.rank() > 0 ? static_cast<double>(first.shape()[0]) : 1; }

std::string serialized(const Tensor& value) {
  return apply_op("SerializeTensor", {constant(value)}).outputs[0].as<std::string>().item();
}

/// Of all the components that have any.
std::string bytes_of(const std::vector<Tensor>& batch) {
  std::string bytes;
  for (const Tensor& component : batch) {
    if (component.dtype() != DType::variant && component.dtype() != DType::resource) bytes += serialized(component);
  }
  return bytes;
}

constexpr std::string_view presharded_advice = "If each rank has its own part, use Distribute::presharded.";

}  // namespace

int64_t Dealer::batches_per_step() const { return stage_.distribute == Distribute::batches ? rank_count() : 1; }

int64_t Dealer::cardinality(int64_t own) const {
  if (stage_.distribute == Distribute::none) return own;
  const std::vector<double> all = distributed::gather_numbers({static_cast<double>(own)});
  const auto [least, most] = std::ranges::minmax(all);
  if (stage_.distribute == Distribute::batches && least >= 0 && least != most) {
    throw InvalidArgument("Distribute::batches needs one dataset on all ranks, but theirs have {} to {} batches. {}",
                          least, most, presharded_advice);
  }
  if (std::ranges::count(all, Source::endless) > 0) return Source::endless;
  return static_cast<int64_t>(least < 0 ? least : most);
}

// Every rank passes over the others' batches too. So all are at one place in the data after each step, and a checkpoint
// of that place suits any number of ranks.
bool Dealer::draw() {
  std::vector<Endpoint> components;
  for (const AnyOperand& component : stage_.next) components.push_back(component.endpoint());
  const int64_t own_turn = rank() % batches_per_step();
  for (int64_t turn = 0; turn < batches_per_step(); ++turn) {
    const bool is_own = turn == own_turn;
    const bool is_compared = turn == 0 && will_compare_;
    std::optional<std::vector<Tensor>> drawn = stage_.run_unless_ended(
        session_, std::span(components).first(is_own || is_compared ? components.size() : 0), *components[0].node);
    if (!drawn) return turn > own_turn;
    if (is_compared) first_batch_ = bytes_of(*drawn);
    if (is_own) batch_ = std::move(*drawn);
  }
  return true;
}

void Dealer::borrow_batch(int lender) {
  const bool is_borrower = batch_.empty();
  for (size_t i = 0; i < stage_.next.size(); ++i) {
    const std::string bytes = distributed::broadcast_text(rank() == lender ? serialized(batch_[i]) : "", lender);
    if (!is_borrower) continue;
    const Attrs type{{"out_type", stage_.next[i].dtype()}};
    batch_.push_back(apply_op("ParseTensor", {constant(bytes)}, type).outputs[0].tensor());
  }
}

// Neither is an error: ranks may add noise of their own to one dataset, and their parts may begin alike.
void Dealer::compare_first_batches() {
  will_compare_ = false;
  const bool are_alike = distributed::are_alike(std::exchange(first_batch_, {}));
  if (!distributed::is_chief() || are_alike == (stage_.distribute == Distribute::batches)) return;
  log_warning(are_alike ? "The ranks' first batches are the same, so they may all train on the same examples. If they "
                          "have one dataset, use Distribute::batches.\n"
                        : fmt::format("The ranks' datasets begin differently, so some examples may be lost. {}\n",
                                      presharded_advice));
}

std::optional<std::vector<Tensor>> Dealer::run(std::span<const Endpoint> fetches, const RunOptions& options) {
  if (stage_.distribute == Distribute::none) return stage_.run_unless_ended(session_, fetches, *stage_.step, options);
  const bool has_new_batch = draw();
  const double examples = has_new_batch ? examples_in(batch_[0]) : 0;
  const std::vector<Hand> hands = show_hands({examples, has_new_batch, !batch_.empty()});
  const auto lender = std::ranges::find_if(hands, &Hand::has_new_batch);
  if (lender == hands.end()) return std::nullopt;
  if (will_compare_) compare_first_batches();
  if (!std::ranges::all_of(hands, &Hand::has_any_batch)) borrow_batch(static_cast<int>(lender - hands.begin()));
  batches_taken_ = std::min(batches_per_step(), std::ranges::count_if(hands, &Hand::has_new_batch));

  double all_examples = 0;
  for (const Hand& hand : hands) all_examples += hand.examples;
  std::vector<Feed> feeds{{stage_.all_examples, scalar(all_examples)},
                          {stage_.share, scalar(examples / std::max(all_examples, 1.0))}};
  for (size_t i = 0; i < batch_.size(); ++i) feeds.emplace_back(stage_.batch[i], batch_[i]);
  return session_.run(feeds, fetches, std::array{stage_.step}, options);
}

}  // namespace runnel::learn
