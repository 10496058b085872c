#include "runnel/learn/training_state.h"

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/base/warning.h"
#include "runnel/distributed/host_values.h"
#include "runnel/train/node_copier.h"

namespace runnel::learn {
namespace {

/// Only an iterator joins a step to its dataset, so this leaves out the data, and the initial values too.
void write_graph_of(const Stage& stage, const summary::Writer& writer) {
  Graph copy;
  train::FunctionCopier functions(*stage.step->graph, copy);
  train::NodeCopier(copy, &functions).copy(train::needed_nodes({stage.step, stage.numbers.endpoint().node}));
  writer.graph(copy);
}

std::optional<std::string> restore_latest(train::Saver& saver, Session& session, const std::string& folder) try {
  std::optional<std::string> path;
  without_advice_on_saver([&] { path = saver.restore_latest(session, folder); });
  return path;
} catch (const Error& error) {
  if (error.code() != Code::not_found && error.code() != Code::invalid_argument) throw;
  rethrow_with_context(fmt::format("folder '{}' is of another model or optimizer, so use another folder", folder));
}

}  // namespace

TrainingState::TrainingState(VariableStore& store, Session& session, ModelVariables& variables,
                             const EstimatorOptions& options)
    : store_(store),
      session_(session),
      variables_(variables),
      options_(options),
      count_epoch_(store.global_epoch().assign_add(1)) {
  if (options.folder.empty()) return;
  saver_.emplace(store,
                 train::SaverOptions{.max_to_keep = options.checkpoints_to_keep, .across_ranks = is_shared(options)});
  saved_record_.emplace(constant(store.scope(), std::string()), "estimator/record");
}

std::optional<std::string> TrainingState::recover(const Stage& stage) {
  if (!saver_ || !saved_record_) return std::nullopt;
  create_folders(options_.folder);
  auto checkpoints = static_cast<double>(train::list_checkpoints(options_.folder).size());
  if (is_shared(options_)) checkpoints = distributed::combine_numbers({checkpoints}, distributed::Combine::max)[0];
  if (checkpoints > 0) variables_.take_new_ones_from({});
  variables_.settle();
  record.weights.clear();
  for (const AnyVariable& variable : store_.trainable()) record.weights.push_back(variable.name());
  const std::optional<std::string> path = restore_latest(*saver_, session_, options_.folder);
  if (!path) return std::nullopt;
  variables_.take_new_ones_from(path);
  const Tensor bytes = variables_.read(*saved_record_);
  if (!bytes.item<std::string>().empty()) {
    TrainingRecord saved = parse_record(bytes.item<std::string>());
    check_has_weights(saved, *path);
    saved.weights = std::move(record.weights);
    record = std::move(saved);
    take_own_positions();
  }
  for (const metrics::StreamingMetric& metric : stage.meters->metrics) {
    // The program's metrics may have changed since.
    if (!record.metric_totals.contains(metric.name())) continue;
    const Tensor& totals = record.metric_totals.tensor(metric.name());
    if (totals.shape() == metric.totals().shape()) variables_.assign(metric.totals(), totals);
  }
  return path;
}

/// Places in datasets that the ranks were each given mean nothing to another number of ranks.
void TrainingState::take_own_positions() {
  std::vector<std::vector<std::string>> of_ranks = std::exchange(record.positions_of_ranks, {});
  const size_t readers = options_.distribute == Distribute::presharded && rank_count() > 1 ? rank_count() : 0;
  if (of_ranks.size() == readers) {
    if (readers > 0) record.positions = std::move(of_ranks[rank()]);
    return;
  }
  record.positions.clear();
  if (record.batches_in_epoch == 0) return;
  warn(fmt::format("The epoch starts again, since its data was in {} parts and is now in {}.\n",
                   std::max<size_t>(of_ranks.size(), 1), std::max<size_t>(readers, 1)));
}

std::string TrainingState::record_for_checkpoint() {
  if (options_.distribute != Distribute::presharded || rank_count() == 1) return serialize_record(record);
  TrainingRecord all = record;
  all.positions_of_ranks.resize(rank_count());
  for (const std::string& own : std::exchange(all.positions, {})) {
    std::vector<std::string> gathered = distributed::gather_texts(own);
    for (size_t i = 0; i < gathered.size(); ++i) all.positions_of_ranks[i].push_back(std::move(gathered[i]));
  }
  return serialize_record(all);
}

void TrainingState::warn(const std::string& text) const {
  if (speaks_for_job(options_)) log_warning(text);
}

/// Otherwise a smaller model would take another's training for its own, and in time remove its checkpoints.
void TrainingState::check_has_weights(const TrainingRecord& saved, const std::string& path) const {
  std::vector<std::string> missing = saved.weights;
  std::erase_if(missing, [&](const std::string& name) { return store_.find(name).has_value(); });
  if (missing.empty()) return;
  throw FailedPrecondition("'{}' is of another model, which has {}. Use another folder, and perhaps `load` this one.",
                           path, comma_list(missing));
}

void TrainingState::enter(const Source& source) {
  if (source_ == &source) return;
  note_position();
  source_ = nullptr;
  has_pass_ = false;
  if (std::ssize(record.positions) <= source.number && saver_) record.positions.resize(source.number + 1);
  const bool has_position = saver_ && !record.positions[source.number].empty();
  if (has_position) {
    session_.run({}, source.start);
    try {
      session_.run({{source.stage->position_input, scalar(record.positions[source.number])}},
                   source.stage->restore_position);
    } catch (const Error&) {
      rethrow_with_context(fmt::format(
          "the place in the data that folder '{}' holds does not fit this dataset. To train on other data, use another "
          "folder, and `load` this one",
          options_.folder));
    }
  }
  if (!has_position || record.dataset != source.number) record.batches_in_epoch = 0;
  record.dataset = source.number;
  source_ = &source;
  has_pass_ = has_position;
}

void TrainingState::start_pass() {
  session_.run({}, source_->start, source_->stage->meters->reset);
  has_pass_ = true;
  record.averages = {};
}

void TrainingState::count_epoch() {
  session_.run({}, count_epoch_);
  record.batches_in_epoch = 0;
}

void TrainingState::note_position() {
  if (!saver_ || !has_pass_) return;
  std::string& position = record.positions[source_->number];
  try {
    position = session_.run({}, source_->stage->position).item<std::string>();
  } catch (const Error& error) {
    if (error.code() != Code::unimplemented && error.code() != Code::failed_precondition) throw;
    position.clear();
    if (std::exchange(has_warned_, true)) return;
    warn(fmt::format(
        "A run that is resumed will start its epoch again, since the place in the data cannot be saved: {}\n",
        error.message()));
  }
}

void TrainingState::write_checkpoint(int64_t step) {
  if (!saver_ || !saved_record_) return;
  note_position();
  for (const metrics::StreamingMetric& metric : source_->stage->meters->metrics) {
    record.metric_totals.set(metric.name(), variables_.read(metric.totals()));
  }
  variables_.assign(*saved_record_, scalar(record_for_checkpoint()));
  const std::string path = saver_->save(session_, join_path(options_.folder, "model"), step);
  if (events_) events_->session_log({.status = SessionLog::Status::checkpoint, .checkpoint_path = path}, step);
}

void TrainingState::open_events(const Stage& stage, int64_t step) {
  if (events_ || options_.folder.empty() || !speaks_for_job(options_)) return;
  const summary::Writer& writer = events_.emplace(options_.folder);
  writer.session_log({.status = SessionLog::Status::start}, step + 1);
  write_graph_of(stage, writer);
}

}  // namespace runnel::learn
