// Every op gives a result or an error, whatever it is called with.
//
// The search keeps one call for each kind of outcome, and changes those, so it works its way past each check in turn.
// RUNNEL_CALLS and RUNNEL_SEED ask for a longer or another search, and RUNNEL_OPS for only the ops that a pattern
// matches. RUNNEL_EXAMPLES is the absolute path of a folder of graphs to start from, which scripts/example_graphs.py
// writes.

#include <gmock/gmock.h>

#include <set>

#include "reliability/example_calls.h"
#include "reliability/isolation.h"
#include "reliability/trial.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

struct Tally {
  int64_t calls = 0;
  int64_t results = 0;
  /// By the op's number.
  std::array<bool, 4'096> gave_a_result{};
};

class Search {
 public:
  Search(CallMaker& maker, Watch& watch, Tally& tally) : maker_(maker), watch_(watch), tally_(tally) {}

  void run(int op_number, int64_t calls) {
    constexpr int64_t calls_for_a_wait = 25;
    watch_.starting(fmt::format("#0 {}(its examples)", op_at(op_number).name()));
    if (const char* folder = text_setting("RUNNEL_EXAMPLES")) examples_ = example_calls(folder, op_at(op_number));
    while (calls > 0) {
      const bool is_example = !examples_.empty();
      const Call call = next_call(op_at(op_number));
      watch_.starting(to_string(call));
      const Outcome outcome = try_call(call);
      calls -= outcome.timed_out ? calls_for_a_wait : 1;
      ++tally_.calls;
      const bool succeeded = outcome.error.empty();
      tally_.results += succeeded ? 1 : 0;
      tally_.gave_a_result.at(op_number) |= succeeded;
      if (!kinds_.insert(outcome.kind).second && !(succeeded && (is_example || maker_.dice().percent(3)))) continue;
      try_with_unknown_sizes(call, maker_.dice());
      (succeeded ? successes_ : failures_).push_back({call, outcome.error});
      if (succeeded) maker_.keep_handles(call);
    }
  }

 private:
  struct Kept {
    Call call;
    std::string error;
  };

  Call next_call(const Op& op) {
    if (!examples_.empty()) {
      Call example = std::move(examples_.back());
      examples_.pop_back();
      return example;
    }
    Dice& dice = maker_.dice();
    if (!successes_.empty() && dice.percent(75)) return maker_.changed(dice.among(successes_).call, "");
    if (failures_.empty() || dice.percent(20)) return maker_.fresh(op);
    // The latest kind of error is the likeliest to come from the last check.
    const Kept& parent = dice.percent(60) ? failures_.back() : dice.among(failures_);
    return maker_.changed(parent.call, parent.error);
  }

  CallMaker& maker_;
  Watch& watch_;
  Tally& tally_;
  std::vector<Call> examples_;
  std::set<std::string> kinds_;
  std::vector<Kept> successes_;
  std::vector<Kept> failures_;
};

/// Those of the network are left to their own tests, which have a server to call.
std::vector<int> ops_to_call(bool in_graphs) {
  const char* pattern = text_setting("RUNNEL_OPS");
  std::vector<int> numbers;
  for (int number = 0; number < op_count(); ++number) {
    const Op& op = op_at(number);
    const bool is_asked = !pattern || testing::Value(op.name(), testing::ContainsRegex(pattern));
    if (has_kernel(op) && is_asked && needs_a_graph(op) == in_graphs && !op.name().ends_with("Rpc")) {
      numbers.push_back(number);
    }
  }
  return numbers;
}

class OddCalls : public testing::Test {
 protected:
  /// Gives the name of the op that failed, if one did.
  std::optional<std::string> search(std::span<const int> ops, int rounds) {
    const std::optional<Failure> failure = run_isolated([&](Watch& watch) {
      CallMaker maker(setting("RUNNEL_SEED", 1) * op_count() + ops[0]);
      for (int round = 0; round < rounds; ++round) {
        for (const int op : ops) Search(maker, watch, tally_).run(op, setting("RUNNEL_CALLS", 60) / rounds);
      }
    });
    if (!failure) return std::nullopt;
    ADD_FAILURE() << failure->cause << ", at the last of these calls:\n" << failure->step;
    const size_t start = failure->step.find(' ', failure->step.rfind("\n#") + 1) + 1;
    return failure->step.substr(start, failure->step.find('(', start) - start);
  }

  /// A search that never gets past an op's checks tests little of it.
  void expect_results(std::span<const int> ops, double share) const {
    std::string without;
    int64_t count = 0;
    for (const int op : ops) {
      count += tally_.gave_a_result.at(op) ? 1 : 0;
      without += tally_.gave_a_result.at(op) ? "" : " " + op_at(op).name();
    }
    fmt::print("{} of {} calls gave a result, and {} of {} ops. Not:{}\n", tally_.results, tally_.calls, count,
               ops.size(), without);
    EXPECT_GE(count, share * static_cast<double>(ops.size()));
  }

 private:
  Tally& tally_ = shared_with_children<Tally>();
};

TEST_F(OddCalls, OfOpsOnValuesGiveAResultOrAnError) {
  const std::vector<int> ops = ops_to_call(false);
  for (const int& op : ops) search({&op, 1}, 1);
  expect_results(ops, 0.5);
}

TEST_F(OddCalls, OfOpsWithStateGiveAResultOrAnError) {
  const std::vector<int> ops = ops_to_call(true);
  // They share a process, where each round takes the handles that the rounds before it made.
  for (std::vector<int> left = ops; !left.empty();) {
    const std::optional<std::string> failed = search(left, 3);
    if (!failed || std::erase_if(left, [&](int op) { return op_at(op).name() == *failed; }) == 0) break;
  }
  expect_results(ops, 0.5);
}

}  // namespace
}  // namespace runnel
