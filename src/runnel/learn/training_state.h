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

/// Whether ranks train together.
inline bool is_shared(const EstimatorOptions& options) { return options.distribute != Distribute::none; }
/// Whether this process writes the files and the log: the chief of ranks that train together, or one that works alone.
inline bool speaks_for_job(const EstimatorOptions& options) { return !is_shared(options) || distributed::is_chief(); }
inline bool shows_progress(const EstimatorOptions& options) { return !options.quiet && speaks_for_job(options); }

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
  void take_own_positions();
  std::string record_for_checkpoint();
  void warn(const std::string& text) const;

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
