#include "runnel/learn/training_loop.h"

#include <algorithm>
#include <cmath>

#include "runnel/distributed/host_values.h"
#include "runnel/learn/hooks.h"

namespace runnel::learn {
namespace {

bool has_limit_besides_epochs(const StopCriteria& stop) {
  return stop.steps || stop.seconds || stop.loss_change || stop.relative_loss_change;
}

bool is_ever_due(const Trigger& trigger) { return trigger.steps > 0 || trigger.seconds > 0 || trigger.epochs > 0; }

}  // namespace

TrainingLoop::TrainingLoop(Estimator& estimator, TrainingState& state, ModelVariables& variables, const Source& source,
                           const StopCriteria& stop)
    : estimator_(estimator),
      session_(estimator.session()),
      options_(estimator.options()),
      state_(state),
      record_(state.record),
      history_(state.record.histories.back()),
      variables_(variables),
      source_(source),
      stage_(*source.stage),
      stop_(stop),
      step_(estimator.step()),
      epoch_(estimator.epoch()),
      batches_(dealer_.cardinality(session_.run({}, source.cardinality).item<int64_t>())) {
  if (!stop.epochs && !has_limit_besides_epochs(stop)) stop_.epochs = 1;
  if (batches_ >= 0) batches_in_pass_ = batches_;
}

StopReason TrainingLoop::reason_to_stop() const {
  // The other reasons are worked out anew, so that a finished run goes on if its limits are raised.
  if (history_.reason == StopReason::requested || history_.reason == StopReason::non_finite) return history_.reason;
  const bool is_own = stop_.restart_counting;
  if (stop_.epochs && epoch_ - (is_own ? record_.call.first_epoch : 0) >= *stop_.epochs) return StopReason::epochs;
  if (stop_.steps && (is_own ? history_.steps : step_) >= *stop_.steps) return StopReason::steps;
  if (stop_.seconds && (is_own ? history_.seconds : record_.seconds) >= *stop_.seconds) return StopReason::seconds;
  const bool has_tolerance = stop_.loss_change || stop_.relative_loss_change;
  return has_tolerance && record_.call.steady_steps >= stop_.steady_steps ? StopReason::converged : StopReason::none;
}

void TrainingLoop::run(std::vector<Hook> hooks, std::string_view introduction) {
  if (batches_ == Source::endless && !has_limit_besides_epochs(stop_) && hooks.empty()) {
    throw InvalidArgument("the dataset never ends, so no epoch would. Stop by steps or seconds, or do not repeat it.");
  }
  history_.reason = StopReason::none;
  if (std::exchange(record_.call.is_cut_short, false) && !history_.epochs.empty()) history_.epochs.pop_back();
  if (shows_progress(options_)) display_.print(introduction);
  state_.enter(source_);
  if (is_ever_due(options_.summaries)) state_.open_events(stage_, step_);
  add_own_hooks(hooks);
  activate(std::move(hooks));
  call_hooks(&Hook::begin);
  // The checkpoint that it came from may be removed from now on.
  variables_.take_new_ones_from({});
  clock_ = Clock::now();
  if (is_shared(options_)) read_clock();
  for (bool is_first = true;; is_first = false) {
    // An epoch whose last step has been taken ends before anything else happens.
    if (record_.batches_in_epoch == 0 || record_.batches_in_epoch != batches_) {
      if (wants_checkpoint_ && reason_to_stop() == StopReason::none) write_checkpoint();
      if (reason_to_stop() != StopReason::none) break;
    }
    if (record_.batches_in_epoch == 0) state_.start_pass();
    if ((is_first || record_.batches_in_epoch == 0) && shows_progress(options_)) display_.begin_epoch(progress(epoch_));
    if (!take_step()) end_epoch();
  }
  finish();
}

void TrainingLoop::add_own_hooks(std::vector<Hook>& hooks) {
  if (!options_.folder.empty()) {
    hooks.push_back(summary_saver(options_.summaries));
    hooks.push_back(checkpoint_saver(options_.checkpoints));
  }
  if (!shows_progress(options_)) return;
  hooks.push_back(every({.seconds = TrainingDisplay::update_period()}, [this](Training& /*training*/) {
    EpochProgress shown = progress(epoch_);
    shown.scores = training_.scores();
    shown.seconds_left = seconds_left();
    display_.update(shown);
  }));
}

void TrainingLoop::activate(std::vector<Hook> hooks) {
  for (Hook& hook : hooks) {
    const auto [steps, seconds, epochs] = hook.every;
    if (steps < 0 || epochs < 0 || !(seconds >= 0)) {
      throw InvalidArgument("a trigger's periods must be 0 or more, not {} steps, {} seconds and {} epochs", steps,
                            seconds, epochs);
    }
    ActiveHook& active = hooks_.emplace_back(ActiveHook{.hook = std::move(hook)});
    if (active.hook.fetches) {
      for (const AnyOperand& operand : active.hook.fetches(training_)) active.fetches.push_back(operand.endpoint());
    }
    if (active.hook.before_step || active.hook.after_step || active.hook.fetches) schedule(active);
  }
  variables_.settle();
}

void TrainingLoop::schedule(ActiveHook& active) const {
  const Trigger& every = active.hook.every;
  if (every.steps > 0) active.due_step = (step_ / every.steps + 1) * every.steps;
  if (every.seconds > 0) active.due_second = seconds_ + every.seconds;
}

void TrainingLoop::call_hooks(std::function<void(Training&)> Hook::* callback) {
  for (const ActiveHook& active : hooks_) {
    if (active.hook.*callback) (active.hook.*callback)(training_);
  }
}

/// The chief's clock counts, and what any rank's hooks have asked for.
double TrainingLoop::agree_with_ranks(double passed) {
  const std::vector<double> agreed =
      distributed::combine_numbers({distributed::is_chief() ? passed : 0,
                                    history_.reason == StopReason::requested ? 1.0 : 0, wants_checkpoint_ ? 1.0 : 0},
                                   distributed::Combine::max);
  if (agreed[1] > 0) training_.request_stop();
  if (agreed[2] > 0) training_.request_checkpoint();
  return agreed[0];
}

void TrainingLoop::read_clock() {
  const Clock::time_point now = Clock::now();
  double passed = std::chrono::duration<double>(now - std::exchange(clock_, now)).count();
  if (is_shared(options_)) passed = agree_with_ranks(passed);
  seconds_ += passed;
  history_.seconds += passed;
  record_.seconds += passed;
}

bool TrainingLoop::take_step() {
  due_.clear();
  fetches_.assign(1, stage_.numbers.endpoint());
  for (ActiveHook& active : hooks_) {
    const bool is_due = step_ + 1 >= active.due_step || seconds_ >= active.due_second;
    if (!is_due || record_.batches_in_epoch == batches_) continue;
    due_.push_back(&active);
    fetches_.insert(fetches_.end(), active.fetches.begin(), active.fetches.end());
    if (active.hook.before_step) active.hook.before_step(training_);
  }
  const std::optional<std::vector<Tensor>> values =
      dealer_.run(fetches_, {.profile = std::exchange(wants_profile_, false) ? &profile_ : nullptr});
  if (!is_shared(options_)) read_clock();
  if (!values) return false;
  count_step(values->front().values<double>());
  std::span<const Tensor> fetched = std::span(*values).subspan(1);
  for (ActiveHook* active : due_) {
    if (active->hook.after_step) active->hook.after_step(training_, fetched.first(active->fetches.size()));
    fetched = fetched.subspan(active->fetches.size());
  }
  // A hook that takes longer than its period must leave time for steps. Ranks need not have the same hooks.
  if (!due_.empty() || is_shared(options_)) read_clock();
  for (ActiveHook* active : due_) schedule(*active);
  return true;
}

void TrainingLoop::count_step(std::span<const double> numbers) {
  ++step_;
  ++history_.steps;
  record_.batches_in_epoch += dealer_.batches_taken();
  record_.averages.add(numbers);
  learning_rate_ = numbers[Stage::learning_rate];
  const double loss = numbers[Stage::loss];
  const double previous = std::exchange(record_.call.last_loss, loss);
  const double change = std::abs(loss - previous);
  const bool is_steady = (stop_.loss_change && change <= *stop_.loss_change) ||
                         (stop_.relative_loss_change && change <= *stop_.relative_loss_change * std::abs(previous));
  record_.call.steady_steps = is_steady ? record_.call.steady_steps + 1 : 0;
  is_loss_finite_ = std::isfinite(loss);
  if (!is_loss_finite_) handle_non_finite(fmt::format("the loss is {}", loss));
}

void TrainingLoop::handle_non_finite(std::string_view what) {
  if (options_.on_non_finite == OnNonFinite::stop) history_.reason = StopReason::non_finite;
  if (options_.on_non_finite != OnNonFinite::fail) return;
  throw InvalidArgument("{} at step {}. Lower the learning rate, clip the gradients, or look for NaN in the data.{}",
                        what, step_, options_.folder.empty() ? "" : " The checkpoints are as they were.");
}

void TrainingLoop::end_epoch() {
  const int64_t steps = record_.batches_in_epoch;
  if (steps == 0) throw InvalidArgument("the dataset has no batches. Is it smaller than one, with `drop_remainder`?");
  history_.epochs.push_back(training_.scores());
  state_.count_epoch();
  batches_in_pass_ = steps;
  ++epoch_;
  for (const ActiveHook& active : hooks_) {
    const bool is_due = epoch_ % std::max<int64_t>(active.hook.every.epochs, 1) == 0;
    if (is_due && active.hook.after_epoch) active.hook.after_epoch(training_);
  }
  report_epoch(steps, epoch_ - 1);
  read_clock();
}

void TrainingLoop::report_epoch(int64_t steps, int64_t epoch) {
  if (state_.events()) training_.plot(history_.epochs.back(), "epoch/");
  if (!shows_progress(options_)) return;
  EpochProgress shown = progress(epoch);
  shown.steps_done = steps;
  shown.steps = steps;
  shown.scores = history_.epochs.back();
  display_.end_epoch(shown);
}

void TrainingLoop::finish() {
  history_.reason = reason_to_stop();
  const bool has_stepped = step_ > resumed_at_step_;
  record_.call.is_cut_short = record_.batches_in_epoch > 0;
  if (record_.call.is_cut_short) history_.epochs.push_back(training_.scores());
  call_hooks(&Hook::end);
  if (record_.call.is_cut_short && has_stepped) report_epoch(record_.batches_in_epoch, epoch_);
  write_checkpoint();
}

void TrainingLoop::write_checkpoint() {
  wants_checkpoint_ = false;
  if (options_.folder.empty() || !is_loss_finite_) return;
  // A step's loss is from before its updates, so it does not vouch for them.
  if (const std::optional<std::string> name = variables_.first_non_finite()) {
    return handle_non_finite(fmt::format("variable '{}' is not finite", *name));
  }
  state_.write_checkpoint(step_);
  read_clock();
}

std::optional<int64_t> TrainingLoop::steps_allowed() const {
  if (!stop_.steps) return std::nullopt;
  return *stop_.steps - (stop_.restart_counting ? history_.steps : step_);
}

std::optional<double> TrainingLoop::seconds_left() const {
  constexpr double unlimited = std::numeric_limits<double>::infinity();
  double steps = unlimited;
  if (const std::optional<int64_t> allowed = steps_allowed()) steps = static_cast<double>(*allowed);
  if (stop_.epochs && batches_in_pass_) {
    const int64_t epochs = *stop_.epochs - (epoch_ - (stop_.restart_counting ? record_.call.first_epoch : 0));
    const double batches = static_cast<double>(epochs) * static_cast<double>(*batches_in_pass_) -
                           static_cast<double>(record_.batches_in_epoch);
    steps = std::min(steps, batches / static_cast<double>(dealer_.batches_per_step()));
  }
  double left = steps * seconds_ / static_cast<double>(step_ - resumed_at_step_);
  if (stop_.seconds)
    left = std::min(left, *stop_.seconds - (stop_.restart_counting ? history_.seconds : record_.seconds));
  return left < unlimited ? std::optional(std::max(left, 0.0)) : std::nullopt;
}

EpochProgress TrainingLoop::progress(int64_t epoch) const {
  EpochProgress shown{.label = fmt::format("epoch {}", epoch + 1), .steps_done = record_.batches_in_epoch};
  if (stop_.epochs) {
    const uint64_t before = stop_.restart_counting ? record_.call.first_epoch : 0;
    shown.label += fmt::format("/{}", before + *stop_.epochs);
  }
  shown.steps = batches_in_pass_;
  if (const std::optional<int64_t> allowed = steps_allowed()) {
    const int64_t done = shown.steps_done;
    const int64_t left = batches_in_pass_.value_or(std::numeric_limits<int64_t>::max()) - done;
    shown.steps = done + (*allowed > left / dealer_.batches_per_step() ? left : *allowed * dealer_.batches_per_step());
  }
  return shown;
}

Estimator& Training::estimator() const { return loop_.estimator_; }
int64_t Training::step() const { return loop_.step_; }
int64_t Training::epoch() const { return loop_.epoch_; }
double Training::loss() const { return loop_.record_.call.last_loss; }
double Training::learning_rate() const { return loop_.learning_rate_; }
Scores Training::scores() const { return loop_.record_.averages.scores(loop_.stage_, loop_.session_); }
const History& Training::history() const { return loop_.history_; }
const Operands& Training::batch() const { return loop_.stage_.batch; }
const Operands& Training::outputs() const { return loop_.stage_.outputs; }
const AnyOperand& Training::summaries() const { return loop_.stage_.summaries; }
const Profile& Training::profile() const { return loop_.profile_; }

void Training::request_stop() { loop_.history_.reason = StopReason::requested; }
void Training::request_checkpoint() { loop_.wants_checkpoint_ = true; }
void Training::request_profile() { loop_.wants_profile_ = true; }

void Training::record(const Scores& scores, std::string_view prefix) {
  std::vector<Scores>& epochs = loop_.history_.epochs;
  if (epochs.empty()) throw FailedPrecondition("no epoch has ended yet, so the history has none to add scores to");
  for (const auto& [name, value] : Scores(scores)) epochs.back().set(std::string(prefix) + name, value);
}

void Training::plot(const Scores& scores, std::string_view prefix) {
  std::vector<SummaryValue> values;
  for (const auto& [name, value] : scores) {
    if (value.size() != 1) continue;
    values.push_back({.tag = std::string(prefix) + name, .content = static_cast<float>(value.item<double>())});
  }
  write_summary(scalar(serialize_summary(values)));
}

void Training::write_summary(const Tensor& summary) {
  loop_.state_.open_events(loop_.stage_, loop_.resumed_at_step_);
  if (const summary::Writer* events = loop_.state_.events()) {
    events->write({.step = step(), .kind = Event::Kind::summary, .content = summary.item<std::string>()});
  }
}

void Training::log(std::string_view line) {
  if (speaks_for_job(loop_.options_)) loop_.display_.print(std::string(line) + '\n');
}

}  // namespace runnel::learn
