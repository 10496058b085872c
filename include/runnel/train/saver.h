#pragma once

// Checkpoints, in TensorFlow's formats. See docs/variables.md.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/runtime/session.h"
#include "runnel/variables/store.h"

namespace runnel::train {

/// A checkpoint's files are missing. A name that a checkpoint lacks is a plain `NotFound`.
class CheckpointNotFound : public NotFound {
 public:
  using NotFound::NotFound;
};

/// V2 is an index beside its data. V1 is the single file of TensorFlow before 0.12.
enum class CheckpointFormat : uint8_t { v1 = 1, v2 = 2 };

/// Options of `Saver`.
struct SaverOptions {
  /// How many of the newest checkpoints with one prefix stay. 0 keeps all.
  int max_to_keep = 5;
  /// One checkpoint from each such period stays for good. Zero means none.
  std::chrono::duration<double> keep_every{0};
  /// How many files the tensors are spread over, at most.
  int shards = 1;
  CheckpointFormat format = CheckpointFormat::v2;
  /// Restores a tensor into a variable of another shape with as many elements.
  bool reshape = false;
  /// Leaves alone what the checkpoint lacks, as for a warm start. It needs V2.
  bool allow_missing = false;
  /// With nothing to save, writes an empty checkpoint and does not throw.
  bool allow_empty = false;
  /// Whether the file "checkpoint" holds bare names, so that the folder can be moved.
  bool relative_paths = true;
  /// Writes the step with eight digits.
  bool pad_step = false;
  /// For ranks that all have these variables and see one folder. Only the chief writes, and all restore together.
  /// `restore_latest` checks that all find one checkpoint. Sharded tables are always written by all the ranks together.
  bool across_ranks = false;
};

/// The passes of `Saver::loop`: from `first` up to but not including `end`.
struct LoopOptions {
  int64_t first = 0;
  int64_t end = 0;
  /// The number of passes between checkpoints.
  int64_t every = 1;
};

/// Saves and restores variables and other `Saveable`s. For a graph, give each call the session. Eager calls take none.
///
///     train::Saver saver(store);
///     session.run({}, store.initializer());  // A checkpoint holds no local variables or constant tables.
///     saver.restore_latest(session, "run");
///     saver.save(session, "run/model", step);
///
/// One saver at a time may write to a folder. Any number may read it meanwhile.
class Saver {
 public:
  /// For whatever the store holds at each call. The store must outlive it.
  explicit Saver(VariableStore& store, SaverOptions options = {});
  /// For just these.
  Saver(Scope scope, std::vector<Saveable> saveables, SaverOptions options = {});
  Saver(Scope scope, const std::vector<AnyVariable>& variables, SaverOptions options = {});
  /// Uses the nodes of `graph` that a serialized `SaverDef` names.
  static Saver from_saver_def(Graph& graph, std::string_view saver_def);
  /// The saver of a binary `MetaGraphDef` whose graph is in `graph`.
  static Saver from_meta_graph_def(Graph& graph, std::string_view meta_graph_def);

  Saver(Saver&& other) noexcept;
  Saver& operator=(Saver&& other) noexcept;
  ~Saver();

  /// Writes the checkpoint "PREFIX-STEP", or "PREFIX", and gives that path. Lists it in the folder's file "checkpoint",
  /// and removes the oldest and whatever a save that was cut short has left.
  std::string save(Session& session, const std::string& prefix, std::optional<int64_t> step = {});
  std::string save(const std::string& prefix, std::optional<int64_t> step = {});

  /// Throws `CheckpointNotFound` if files are missing, `DataLoss` if they are damaged, `NotFound` with all the names
  /// that they lack, and `InvalidArgument` for another type or shape. Nothing has changed then.
  ///
  /// Eager variables that join the store later, as a layer's and an optimizer's do, are restored as they join. A
  /// trainable one that the checkpoint lacks gets a warning in the log.
  void restore(Session& session, const std::string& path);
  void restore(const std::string& path);

  /// Restores the folder's newest checkpoint and gives its path, or nothing if it has none. One that is damaged is
  /// passed over, with a warning to the log. Throws `DataLoss` if all are.
  std::optional<std::string> restore_latest(Session& session, const std::string& folder);
  std::optional<std::string> restore_latest(const std::string& folder);

  /// Calls `pass` with each number, and saves as it goes and at the end. If there are checkpoints with this prefix, it
  /// first restores the newest, and goes on from there.
  void loop(Session& session, const std::string& prefix, LoopOptions passes, const std::function<void(int64_t)>& pass);
  void loop(const std::string& prefix, LoopOptions passes, const std::function<void(int64_t)>& pass);

  /// Adds its nodes to the graph, and describes them as a serialized `SaverDef`.
  std::string to_saver_def();

 private:
  class State;
  explicit Saver(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

/// The paths of the checkpoints that a folder lists and holds, the newest last.
std::vector<std::string> list_checkpoints(const std::string& folder);
/// The newest of those.
std::optional<std::string> latest_checkpoint(const std::string& folder);

}  // namespace runnel::train
