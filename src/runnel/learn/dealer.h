#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runnel/base/ranks.h"
#include "runnel/learn/model_graph.h"

namespace runnel::learn {

/// Runs a stage's steps. Where ranks share the work, it first gives each its batch, and its part in the step.
class Dealer {
 public:
  Dealer(const Stage& stage, Session& session) : stage_(stage), session_(session) {}

  /// Runs a step, or gives nothing once the data has ended for every rank.
  std::optional<std::vector<Tensor>> run(std::span<const Endpoint> fetches, const RunOptions& options = {});

  /// How far a step goes in the dataset, unless that ends first.
  int64_t batches_per_step() const;
  /// How far the last one went.
  int64_t batches_taken() const { return batches_taken_; }
  /// The most that any rank's pass has, where `own` is this rank's cardinality. Throws `InvalidArgument` if
  /// the ranks should have one dataset, and these differ.
  int64_t cardinality(int64_t own) const;

 private:
  /// False if none is left for this rank.
  bool draw();
  void borrow_batch(int lender);
  void compare_first_batches();

  const Stage& stage_;
  Session& session_;
  /// This rank's latest. Once it has no more, it must still join the others' steps, and takes them on this one.
  std::vector<Tensor> batch_;
  int64_t batches_taken_ = 1;
  /// Training's first step shows whether the ranks' data suits the way in which it is distributed.
  bool will_compare_ = stage_.mode == Mode::training && rank_count() > 1;
  std::string first_batch_;
};

}  // namespace runnel::learn
