#pragma once

#include <optional>
#include <string>

#include "runnel/learn/estimator.h"
#include "runnel/learn/model_graph.h"
#include "runnel/learn/model_variables.h"
#include "runnel/learn/training_record.h"
#include "runnel/summary/writer.h"
#include "runnel/train/saver.h"

namespace runnel::learn {

/// What lasts from one call of `train` to the next, in memory and in the estimator's folder.
class TrainingState {
 public:
  TrainingState(VariableStore& store, Session& session, ModelVariables& variables, const EstimatorOptions& options);

  /// Restores the folder's newest checkpoint, if there is one, and gives its path. `stage` has been built.
  std::optional<std::string> recover(const Stage& stage);
  /// Takes the iterator to where training left off in `source`. Another dataset than the last starts a new epoch.
  void enter(const Source& source);
  void start_pass();
  void count_epoch();
  void write_checkpoint(int64_t step);

  /// Has TensorBoard drop what a run that was cut short logged after `step`, and gives it the graph.
  void open_events(const Stage& stage, int64_t step);
  /// Null if no events are written.
  const summary::Writer* events() const { return events_ ? &*events_ : nullptr; }

  TrainingRecord record;

 private:
  void check_has_weights(const TrainingRecord& saved, const std::string& path) const;
  void note_position();

  VariableStore& store_;
  Session& session_;
  ModelVariables& variables_;
  const EstimatorOptions& options_;
  Operation count_epoch_;
  /// These two are there only with a folder.
  std::optional<AnyVariable> saved_record_;
  std::optional<train::Saver> saver_;
  std::optional<summary::Writer> events_;
  const Source* source_ = nullptr;
  /// Whether the iterator is in that source.
  bool has_pass_ = false;
  bool has_warned_ = false;
};

}  // namespace runnel::learn
