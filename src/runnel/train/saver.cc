#include "runnel/train/saver.h"

#include <algorithm>
#include <cstdio>
#include <ranges>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/base/warning.h"
#include "runnel/distributed/host_values.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/formats/messages.h"
#include "runnel/proto/saver.pb.h"
#include "runnel/train/checkpoint_folder.h"
#include "runnel/train/saving_ops.h"
#include "runnel/variables/store_state.h"

namespace runnel::train {
namespace {

using Hours = std::chrono::duration<double, std::ratio<3600>>;
/// What a `SaverDef` says for never.
constexpr Hours never{10000};

std::vector<Saveable> saveables_of(const std::vector<AnyVariable>& variables) {
  std::vector<Saveable> saveables;
  for (const AnyVariable& variable : variables) saveables.push_back(variable.saveable());
  return saveables;
}

void check_shape(const Saveable& saveable, const Shape& saved, const std::string& path, const SaverOptions& options) {
  const Shape wanted = saveable.slice.empty() ? saveable.shape : parse_tensor_slice(saveable.slice).whole;
  const bool may_reshape = saveable.slice.empty() && saved.size() == wanted.size();
  if (saved.compatible_with(wanted) || (may_reshape && options.reshape)) return;
  throw InvalidArgument("'{}' has shape {}, but shape {} in checkpoint '{}'{}", saveable.name, wanted, saved, path,
                        may_reshape ? reshape_advice : "");
}

/// Where `CheckpointFolder` looks for what a save that was cut short has left.
std::string part_path(const std::string& target, int writer) { return fmt::format("{}_temp/part-{}", target, writer); }

void merge_parts(const std::string& target) {
  std::vector<std::string> parts(rank_count());
  for (int writer = 0; writer < rank_count(); ++writer) parts[writer] = part_path(target, writer);
  merge_checkpoints(parts, target);
  std::remove(folder_of(parts[0]).c_str());
}

/// The tensors of a checkpoint for which an eager store has no variable yet.
class Latecomers {
 public:
  Latecomers(const CheckpointReader& reader, std::span<const Saveable> restored, std::string path, SaverOptions options)
      : path_(std::move(path)), options_(options) {
    std::set<std::string> taken;
    for (const Saveable& saveable : restored) {
      for (std::string& key : keys_of(saveable)) taken.insert(std::move(key));
    }
    for (const std::string& key : reader.names()) {
      if (!taken.contains(key) && reader.spec(key).dtype != DType::variant) tensors_[key] = reader.read(key);
    }
  }

  void restore(const VariableStore& store, const Saveable& saveable) {
    const Scope scope = store.scope();
    std::vector<AnyOperand> values;
    for (const std::string& key : keys_of(saveable)) {
      const auto found = tensors_.find(key);
      if (found == tensors_.end()) return warn_if_learned(store, saveable);
      values.push_back(constant(scope, found->second));
    }
    if (values.size() == 1) check_shape(saveable, values[0].shape(), path_, options_);
    bool is_last_part = true;
    if (!saveable.slice.empty()) {
      const TensorSlice slice = parse_tensor_slice(saveable.slice);
      const AnyOperand start = constant(scope, Shape(slice.start));
      values[0] = apply_op("Slice", {values[0], start, constant(scope, slice.shape)}).outputs[0];
      for (int axis = 0; axis < slice.whole.rank(); ++axis) {
        is_last_part &= slice.start[axis] + slice.shape[axis] == slice.whole[axis];
      }
    }
    restore_from(saveable, std::move(values), options_);
    if (!is_last_part) return;
    for (const std::string& key : keys_of(saveable)) tensors_.erase(key);
  }

  /// So that a save before the first step loses nothing.
  void add_unclaimed(Scope scope, std::vector<Saveable>& saveables) const {
    for (const auto& [key, tensor] : tensors_) {
      if (std::ranges::count(saveables, key, &Saveable::name) > 0) continue;
      saveables.push_back({.name = key, .save = [value = constant(scope, tensor)] { return std::vector{value}; }});
    }
  }

 private:
  /// A graph's saver throws for it. Here it may be a new part of the model, or the checkpoint may be another model's.
  void warn_if_learned(const VariableStore& store, const Saveable& saveable) const {
    const std::optional<AnyVariable> variable =
        store.find(saveable.slice.empty() ? saveable.name : saveable.name + "/part_0");
    if (options_.allow_missing || !variable || !variable->role().trainable) return;
    log_warning(fmt::format("Checkpoint '{}' lacks '{}', which starts afresh. If that is meant, set allow_missing.\n",
                            path_, saveable.name));
  }

  std::string path_;
  SaverOptions options_;
  std::map<std::string, Tensor> tensors_;
};

}  // namespace

class Saver::State {
 public:
  State(Scope scope, VariableStore* store, std::vector<Saveable> saveables, SaverOptions options)
      : scope_(scope), store_(store), fixed_(std::move(saveables)), options_(options) {
    if (options.max_to_keep < 0 || options.shards < 1) {
      throw InvalidArgument("a saver needs max_to_keep of 0 or more and shards of 1 or more, not {} and {}",
                            options.max_to_keep, options.shards);
    }
  }

  void use_nodes(Graph& graph, const proto::WholeSaverDef& def) {
    is_imported_ = true;
    path_ = graph.operand(def.filename_tensor_name());
    saved_ = graph.operand(def.save_tensor_name());
    const Node* restore = graph.find(def.restore_op_name());
    if (!restore) throw NotFound("the graph has no node '{}' to restore with", def.restore_op_name());
    restores_[{}] = Operation(*restore);
  }

  std::string save(Session* session, const std::string& prefix, std::optional<int64_t> step) {
    check_session(session);
    if (prefix.empty() || prefix.ends_with('/') || prefix == folder_of(prefix) + "checkpoint") {
      throw InvalidArgument("'{}' cannot be a checkpoint's prefix. Give a folder and a name, like \"run/model\".",
                            prefix);
    }
    const std::string target = step ? fmt::format("{}-{:0{}}", prefix, *step, options_.pad_step ? 8 : 1) : prefix;
    // An eager run may be saved before its first random number.
    if (store_ && !session && !store_->saveables().empty()) store_->state().seed_variable();
    std::vector<Saveable> saveables = present_saveables();
    if (latecomers_) latecomers_->add_unclaimed(scope_, saveables);
    check_not_empty(saveables);
    const int shards = shard_count(saveables, options_);
    const bool is_pattern = options_.format == CheckpointFormat::v1 && shards > 1;
    std::string path = is_pattern ? fmt::format("{}{}{:05}", target, v1_shards, shards) : target;
    const bool is_joint = std::ranges::any_of(saveables, &Saveable::is_shard);
    if (is_joint && options_.format != CheckpointFormat::v2) {
      throw InvalidArgument("a table that is sharded over ranks can be saved only in the format V2");
    }
    if ((is_joint || options_.across_ranks) && !distributed::is_chief()) {
      if (is_joint) write_own_part(session, target, std::move(saveables));
      return path;
    }

    CheckpointFolder folder(folder_of(prefix));
    folder.begin(path, options_);
    if (is_joint) {
      write_own_part(session, target, std::move(saveables));
      merge_parts(target);
    } else {
      write(session, target, saveables);
    }
    damaged_.erase(canonical_path(path));
    folder.commit(path, prefix, options_, damaged_);
    return path;
  }

  void restore(Session* session, const std::string& path) {
    wait_for_chief();
    read_checkpoint(session, path);
  }

  void read_checkpoint(Session* session, const std::string& path) {
    check_session(session);
    if (!checkpoint_exists(path) && !has_wildcards(path)) {
      throw CheckpointNotFound("there is no checkpoint '{0}': neither '{0}.index' nor that file exists{1}", path,
                               folder_exists(path) ? ". For a folder, use restore_latest." : "");
    }
    std::optional<CheckpointReader> reader;
    if (!is_imported_ && file_exists(path + ".index")) reading(path, [&] { reader.emplace(path); });
    const std::vector<Saveable> all = present_saveables();
    const bool may_come_later = reader && store_ && !session;
    if (!may_come_later) check_not_empty(all);
    const std::vector<bool> is_held = reader ? held_by(*reader, all, path) : std::vector<bool>(all.size(), true);
    const AtTopLevel top(scope_);
    const auto run = [&] {
      if (session) return session->run({{path_input(), scalar(path)}}, restoring(all, is_held));
      auto latecomers = may_come_later ? std::make_shared<Latecomers>(*reader, all, path, options_) : nullptr;
      apply_restore(constant(scope_, path), those_held(all, is_held), options_);
      for (const AnyVariable& counter : missing_counters(all, is_held)) {
        counter.assign(store_->state().counter_starts.at(counter.name()));
      }
      await(std::move(latecomers));
    };
    reader ? reading(path, run) : run();
  }

  /// Of the folder's checkpoints, or of those with `prefix` if it is not empty.
  std::optional<std::string> restore_latest(Session* session, const std::string& folder,
                                            const std::string& prefix = {}) {
    wait_for_chief();
    std::vector<std::string> paths = CheckpointFolder(folder).paths();
    if (!prefix.empty()) std::erase_if(paths, [&](const std::string& path) { return !step_of(path, prefix); });
    std::optional<std::string> path = restore_newest(session, paths);
    if (options_.across_ranks) {
      distributed::check_alike("the ranks found different checkpoints",
                               path ? path->substr(folder_of(*path).size()) : "",
                               "Use a folder that all of them can see.");
    }
    return path;
  }

  std::optional<std::string> restore_newest(Session* session, const std::vector<std::string>& paths) {
    std::string first_problem;
    for (const std::string& path : std::views::reverse(paths)) {
      try {
        read_checkpoint(session, path);
        return path;
      } catch (const Error& error) {
        if (error.code() != Code::data_loss && !dynamic_cast<const CheckpointNotFound*>(&error)) throw;
        log_warning(fmt::format("Checkpoint '{}' is passed over: {}\n", path, error.message()));
        if (first_problem.empty()) first_problem = error.message();
        if (checkpoint_exists(path)) damaged_.insert(canonical_path(path));
      }
    }
    if (paths.empty()) return std::nullopt;
    throw DataLoss(
        "none of the {} listed checkpoints can be read. To start afresh, remove the file 'checkpoint' beside "
        "them. The newest: {}",
        paths.size(), first_problem);
  }

  void loop(Session* session, const std::string& prefix, LoopOptions passes, const std::function<void(int64_t)>& pass) {
    if (passes.every < 1) throw InvalidArgument("checkpoints must be at least 1 pass apart, not {}", passes.every);
    const std::optional<std::string> restored = restore_latest(session, folder_of(prefix), prefix);
    for (int64_t next = restored ? step_of(*restored, prefix).value_or(0) : passes.first; next < passes.end;) {
      pass(next++);
      if ((next - passes.first) % passes.every == 0 || next == passes.end) save(session, prefix, next);
    }
  }

  std::string to_saver_def() {
    if (scope_.environment().is_eager()) throw FailedPrecondition("an eager saver has no nodes for a SaverDef to name");
    const std::vector<Saveable> saveables = present_saveables();
    const AtTopLevel top(scope_);
    proto::WholeSaverDef def;
    def.set_filename_tensor_name(to_string(path_input().endpoint()));
    def.set_save_tensor_name(to_string(saved_path(saveables).endpoint()));
    def.set_restore_op_name(restoring(saveables, std::vector<bool>(saveables.size(), true)).node()->name);
    def.set_max_to_keep(options_.max_to_keep);
    def.set_sharded(options_.shards > 1);
    const Hours period = options_.keep_every.count() > 0 ? Hours(options_.keep_every) : never;
    def.set_keep_checkpoint_every_n_hours(static_cast<float>(period.count()));
    def.set_version(static_cast<int>(options_.format));
    return serialize_message(def);
  }

 private:
  /// It may still be writing, and the others would find nothing, or an older checkpoint of the same name.
  void wait_for_chief() const {
    if (options_.across_ranks) distributed::barrier();
  }

  void check_session(const Session* session) const {
    if (scope_.environment().is_eager() == !session) return;
    throw InvalidArgument("{}", session ? "this saver is eager, and takes no session"
                                        : "this saver is for a graph. Give it the session as its first argument.");
  }

  void write(Session* session, const std::string& target, std::span<const Saveable> saveables) {
    const AtTopLevel top(scope_);
    if (session) {
      session->run({{path_input(), scalar(target)}}, saved_path(saveables));
    } else {
      apply_save(constant(scope_, target), saveables, options_);
    }
  }

  /// Each rank writes its shards, and the chief the rest too. It returns once all have.
  void write_own_part(Session* session, const std::string& target, std::vector<Saveable> saveables) {
    if (!distributed::is_chief()) std::erase_if(saveables, [](const Saveable& one) { return !one.is_shard; });
    distributed::barrier();  // The chief first clears away the parts of an earlier save.
    write(session, part_path(target, rank()), saveables);
    distributed::barrier();
  }

  std::vector<Saveable> present_saveables() const { return store_ ? store_->saveables() : fixed_; }

  void check_not_empty(std::span<const Saveable> saveables) const {
    if (!saveables.empty() || is_imported_ || options_.allow_empty) return;
    throw FailedPrecondition("there is nothing to save or restore. Make the variables first, or set allow_empty.");
  }

  /// Runs what reads a checkpoint whose names have been checked, so that only a file can be missing.
  static void reading(const std::string& path, FunctionRef<void()> read) try { read(); } catch (const NotFound& error) {
    throw CheckpointNotFound("checkpoint '{}' is not whole: {}", path, error.message());
  }

  /// The store makes its counters on demand, so the program that saved may not have had the same.
  bool is_counter(const Saveable& saveable) const {
    return store_ && store_->state().counter_starts.contains(saveable.name);
  }

  std::vector<AnyVariable> missing_counters(std::span<const Saveable> saveables,
                                            const std::vector<bool>& is_held) const {
    std::vector<AnyVariable> counters;
    for (size_t i = 0; i < saveables.size(); ++i) {
      if (!is_held[i] && is_counter(saveables[i])) counters.push_back(store_->state().counter(saveables[i].name));
    }
    return counters;
  }

  std::vector<bool> held_by(const CheckpointReader& reader, std::span<const Saveable> saveables,
                            const std::string& path) const {
    const std::vector<std::string> names = reader.names();
    const auto is_there = [&](const std::string& key) { return std::ranges::binary_search(names, key); };
    std::vector<bool> is_held;
    std::set<std::string> missing;
    for (const Saveable& saveable : saveables) {
      const std::vector<std::string> keys = keys_of(saveable);
      is_held.push_back(std::ranges::all_of(keys, is_there));
      if (is_held.back() && keys.size() == 1) check_shape(saveable, reader.spec(keys[0]).shape, path, options_);
      if (!is_held.back() && !options_.allow_missing && !is_counter(saveable)) missing.insert(saveable.name);
    }
    if (missing.empty()) return is_held;
    throw NotFound("checkpoint '{}' lacks {}. It has: {}.{}", path, comma_list(missing), comma_list(names),
                   allow_missing_advice);
  }

  static std::vector<Saveable> those_held(std::span<const Saveable> saveables, const std::vector<bool>& is_held) {
    std::vector<Saveable> held;
    for (size_t i = 0; i < saveables.size(); ++i) {
      if (is_held[i]) held.push_back(saveables[i]);
    }
    return held;
  }

  void await(std::shared_ptr<Latecomers> latecomers) {
    latecomers_ = std::move(latecomers);
    if (!store_) return;
    store_->on_new_saveable([store = store_, waiting = latecomers_](const Saveable& saveable) {
      if (waiting) waiting->restore(*store, saveable);
    });
  }

  // A graph's nodes are added at first use, and again if the store has grown.

  const AnyOperand& path_input() {
    if (path_.valid()) return path_;
    const NameScope name(scope_, "save");
    return path_ = apply_op("PlaceholderWithDefault", {constant(scope_, "model")}, {{"shape", Shape()}}).outputs[0];
  }

  const AnyOperand& saved_path(std::span<const Saveable> saveables) {
    if (saved_.valid() && saved_count_ == saveables.size()) return saved_;
    const AnyOperand& prefix = path_input();
    const NameScope name(scope_, "save");
    saved_ = apply_save(prefix, saveables, options_);
    saved_count_ = saveables.size();
    return saved_;
  }

  Operation restoring(std::span<const Saveable> saveables, const std::vector<bool>& is_held) {
    if (const auto found = restores_.find(is_held); found != restores_.end()) return found->second;
    const AnyOperand& path = path_input();
    const NameScope name(scope_, "restore");
    const ControlDependencies after(scope_, {apply_restore(path, those_held(saveables, is_held), options_)});
    return restores_[is_held] = initialize_variables(scope_, missing_counters(saveables, is_held));
  }

  Scope scope_;
  VariableStore* store_;
  std::vector<Saveable> fixed_;  // If there is no store.
  SaverOptions options_;
  bool is_imported_ = false;
  std::set<std::string> damaged_;
  std::shared_ptr<Latecomers> latecomers_;

  AnyOperand path_;
  AnyOperand saved_;
  size_t saved_count_ = 0;
  std::map<std::vector<bool>, Operation> restores_;  // By which of the saveables the checkpoint holds.
};

Saver::Saver(std::unique_ptr<State> state) : state_(std::move(state)) {}

Saver::Saver(VariableStore& store, SaverOptions options)
    : Saver(std::make_unique<State>(store.scope(), &store, std::vector<Saveable>(), options)) {}

Saver::Saver(Scope scope, std::vector<Saveable> saveables, SaverOptions options)
    : Saver(std::make_unique<State>(scope, nullptr, std::move(saveables), options)) {}

Saver::Saver(Scope scope, const std::vector<AnyVariable>& variables, SaverOptions options)
    : Saver(scope, saveables_of(variables), options) {}

Saver::Saver(Saver&& other) noexcept = default;
Saver& Saver::operator=(Saver&& other) noexcept = default;
Saver::~Saver() = default;

Saver Saver::from_saver_def(Graph& graph, std::string_view saver_def) {
  proto::WholeSaverDef def;
  if (!parse_message(saver_def, def) || def.restore_op_name().empty()) {
    throw InvalidArgument("the {} bytes are not a SaverDef", saver_def.size());
  }
  const Hours period(def.keep_checkpoint_every_n_hours());
  Saver saver(graph, std::vector<Saveable>(),
              {.max_to_keep = def.max_to_keep(),
               .keep_every = period < never ? period : Hours(0),
               .format = def.version() == 2 ? CheckpointFormat::v2 : CheckpointFormat::v1});
  saver.state_->use_nodes(graph, def);
  return saver;
}

Saver Saver::from_meta_graph_def(Graph& graph, std::string_view meta_graph_def) {
  proto::TrainableModel::MetaGraph def;
  if (!parse_message(meta_graph_def, def) || def.saver_def().empty()) {
    throw InvalidArgument("the {} bytes are not a binary MetaGraphDef with a saver", meta_graph_def.size());
  }
  return from_saver_def(graph, def.saver_def());
}

std::string Saver::save(Session& session, const std::string& prefix, std::optional<int64_t> step) {
  return state_->save(&session, prefix, step);
}

std::string Saver::save(const std::string& prefix, std::optional<int64_t> step) {
  return state_->save(nullptr, prefix, step);
}

void Saver::restore(Session& session, const std::string& path) { state_->restore(&session, path); }

void Saver::restore(const std::string& path) { state_->restore(nullptr, path); }

std::optional<std::string> Saver::restore_latest(Session& session, const std::string& folder) {
  return state_->restore_latest(&session, folder);
}

std::optional<std::string> Saver::restore_latest(const std::string& folder) {
  return state_->restore_latest(nullptr, folder);
}

void Saver::loop(Session& session, const std::string& prefix, LoopOptions passes,
                 const std::function<void(int64_t)>& pass) {
  state_->loop(&session, prefix, passes, pass);
}

void Saver::loop(const std::string& prefix, LoopOptions passes, const std::function<void(int64_t)>& pass) {
  state_->loop(nullptr, prefix, passes, pass);
}

std::string Saver::to_saver_def() { return state_->to_saver_def(); }

}  // namespace runnel::train
