#include "runnel/ops/collective/attempt.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "runnel/base/text.h"

namespace runnel::exchange {
namespace {

using namespace std::chrono_literals;
using Route = Letter::Route;

constexpr const char* timeout_variable = "RUNNEL_COLLECTIVE_TIMEOUT";
// Long enough for one rank to write a checkpoint or to evaluate while the others wait.
constexpr int default_timeout_seconds = 600;
constexpr auto max_roll_call = 1s;

// MPI moves nothing unless it is called. A wait spins for as long as ranks in step usually differ, and then naps for
// a small part of the time that has passed.
constexpr auto spin_time = 5ms;
constexpr int waited_per_nap = 64;
constexpr auto max_nap = 2ms;

std::chrono::duration<double> timeout_or_default(double seconds) {
  if (seconds > 0) return std::chrono::duration<double>(seconds);
  const char* text = std::getenv(timeout_variable);  // NOLINT(concurrency-mt-unsafe): Runnel never changes it.
  const int whole_seconds = text ? parse_integer<int>(text).value_or(0) : default_timeout_seconds;
  if (whole_seconds <= 0) {
    throw InvalidArgument("{} must be a positive whole number of seconds, not '{}'", timeout_variable, text);
  }
  return std::chrono::seconds(whole_seconds);
}

}  // namespace

Attempt::Attempt(const Ticket& ticket, Task task, Tensor input, double timeout_seconds)
    : ticket_(ticket),
      task_(std::move(task)),
      task_text_(to_string(task_)),
      input_(std::move(input)),
      timeout_(timeout_or_default(timeout_seconds)),
      membership_(ticket) {}

Attempt::~Attempt() {
  if (has_ended_) return;
  try {
    membership_.collect();  // The last member may have come since this one looked.
    if (membership_.is_complete()) tell_all({.kind = Letter::Kind::withdrawal, .code = Code::aborted});
  } catch (...) {  // NOLINT(bugprone-empty-catch): the others meet the same error, or time out.
  }
}

Tensor Attempt::advance(ThreadPool& pool) {
  read_letters();
  if (roll_call_start_) {
    check_roll_call();
    return {};
  }
  if (membership_.is_complete()) {
    run_rounds(pool);
    if (is_past_last_round()) {
      if (Tensor result = turn_ ? take_turn() : conclude(); result.valid()) return result;
    }
  }
  check_time();
  return {};
}

std::chrono::nanoseconds Attempt::patience() const {
  const std::chrono::nanoseconds waited = Clock::now() - last_news_;
  return waited < spin_time ? 0ns : std::min<std::chrono::nanoseconds>(waited / waited_per_nap, max_nap);
}

void Attempt::read_letters() {
  std::optional<Letter> withdrawal;
  for (Letter& letter : membership_.collect()) {
    if (letter.kind == Letter::Kind::round) {
      const std::pair key(letter.round, letter.from);
      letters_.emplace(key, std::move(letter));
      continue;
    }
    if (letter.kind == Letter::Kind::call) {
      call_ = {letter.call_number, std::move(letter.link_key)};
      continue;
    }
    present_.insert(letter.from);
    if (letter.kind == Letter::Kind::roll_call) {
      answer_roll_call();
    } else if (!withdrawal) {
      withdrawal = std::move(letter);
    }
  }
  if (!withdrawal || roll_call_start_) return;
  // Word of a member that has left may have come to this one alone, so it is passed on.
  has_ended_ = !withdrawal->complaint.empty();
  if (has_ended_) fail(withdrawal->code, withdrawal->complaint);
  fail(withdrawal->code,
       membership_.name_of(withdrawal->from) + " has left, since its run failed, timed out or was cancelled");
}

void Attempt::start_rounds(bool may_link) {
  const DeviceTensor* on_device = DeviceTensor::in(input_);
  if (may_link && on_device && membership_.is_whole_job() && LinkTurn::can_carry(task_, *on_device)) {
    route_ = Route::link;
    turn_.emplace(task_, input_);
    rounds_.emplace(Task{.dtype = task_.dtype, .shape = {0}}, Tensor(), membership_.index(), ticket_.size);
  } else {
    route_ = Route::host;
    source_ = task_.kind == Kind::broadcast && input_.valid() ? membership_.index() : -1;
    rounds_.emplace(task_, on_device ? on_device->on_host() : input_, membership_.index(), ticket_.size);
    membership_.receive_into(rounds_->result());
  }
  start_round();
  last_news_ = Clock::now();
}

void Attempt::run_rounds(ThreadPool& pool) {
  if (!rounds_) start_rounds(/*may_link=*/true);
  while (!is_past_last_round() && finish_round(pool)) {
    last_news_ = Clock::now();
    const bool has_opened = ++round_ == rounds_->opening_count();
    if (has_opened && turn_ && (route_ != Route::link || !complaint_.empty())) {
      turn_->waive();
      turn_.reset();
    }
    if (has_opened && complaint_.empty() && route_ == Route::undecided) {
      earlier_rounds_ = std::exchange(round_, 0);
      start_rounds(/*may_link=*/false);
    } else if (!is_past_last_round()) {
      start_round();
    }
  }
}

void Attempt::start_round() {
  Rounds::Round round = rounds_->start(round_, source_);
  awaited_ = std::move(round.senders);
  for (Rounds::Send& send : round.sends) {
    membership_.send(send.to, {.round = earlier_rounds_ + round_,
                               .task = task_text_,
                               .complaint = complaint_,
                               .source = source_,
                               .route = route_,
                               .data = std::move(send.data),
                               .offset = send.offset,
                               .receipt = receipt_});
  }
}

bool Attempt::finish_round(ThreadPool& pool) {
  const int round = earlier_rounds_ + round_;
  bool has_all = true;
  for (const int sender : awaited_) {
    if (letters_.contains({round, sender})) continue;
    if (membership_.has_exited(sender)) fail(Code::unavailable, membership_.name_of(sender) + " has exited");
    has_all = false;
  }
  if (!has_all) return false;
  std::vector<Tensor> received;
  for (const int sender : awaited_) {
    const Letter& letter = letters_.at({round, sender});
    if (round_ < rounds_->opening_count()) compare(letter);
    received.push_back(letter.data);
  }
  if (round_ + 1 == rounds_->opening_count() && complaint_.empty()) check_agreed_task();
  if (complaint_.empty() && route_ == Route::host) {
    rounds_->finish(round_, received, pool);
  } else {
    rounds_->abandon();
  }
  received.clear();
  for (const int sender : awaited_) letters_.erase({round, sender});
  return true;
}

void Attempt::compare(const Letter& letter) {
  if (letter.route != route_) route_ = Route::undecided;
  if (!complaint_.empty()) return;
  if (!letter.complaint.empty()) {
    complaint_ = letter.complaint;
  } else if (letter.task != task_text_) {
    complaint_ =
        fmt::format("the members disagree: {} has a {}, but {} has a {}", membership_.name_of(membership_.index()),
                    task_text_, membership_.name_of(letter.from), letter.task);
  } else if (letter.source >= 0 && source_ >= 0) {
    complaint_ = fmt::format("both {} and {} send the broadcast. All but one must receive it.",
                             membership_.name_of(source_), membership_.name_of(letter.source));
  } else {
    source_ = std::max(source_, letter.source);
  }
}

/// Every member comes to the same verdict here, so none is left waiting.
void Attempt::check_agreed_task() {
  if (task_.kind == Kind::broadcast && source_ < 0) {
    complaint_ = "every member receives the broadcast, and none sends it";
  } else if (task_.kind != Kind::broadcast && task_.kind != Kind::reduce && !membership_.is_ordered()) {
    complaint_ = "the result depends on the members' order, but two are alike. Give each its own device.";
  } else {
    try {
      result_shape_ = result_shape(task_.kind, task_.shape, ticket_.size);
    } catch (const InvalidArgument& error) {
      complaint_ = error.message();
    }
  }
}

bool Attempt::is_past_last_round() const {
  return round_ == (complaint_.empty() ? rounds_->count() : rounds_->opening_count());
}

/// A send that was left unfinished would stall its receiver until this rank's next collective.
bool Attempt::has_sent_all() const {
  if (receipt_.use_count() > 1) return false;
  std::atomic_thread_fence(std::memory_order_acquire);  // Other threads have read what the result's user may change.
  return true;
}

Tensor Attempt::take_turn() try {
  if (membership_.index() == 0 && call_.number < 0) {
    call_ = LinkTurn::next_call();
    tell_all({.kind = Letter::Kind::call, .call_number = call_.number, .link_key = call_.key, .receipt = receipt_});
  }
  // Once this member has started, another may finish and exit.
  for (int member = 0; member < ticket_.size && !turn_->has_started(); ++member) {
    if (membership_.has_exited(member)) throw Unavailable("{} has exited", membership_.name_of(member));
  }
  // Some calls to a device wait for all its work, so the others must need nothing more of this rank by then.
  Tensor result = has_sent_all() ? turn_->advance(call_, result_shape_) : Tensor();
  has_ended_ = result.valid();
  return result;
} catch (const Error& error) {
  fail(error.code(), fmt::format("on {}, {}", membership_.name_of(membership_.index()), error.message()));
}

Tensor Attempt::conclude() {
  if (!has_sent_all()) return {};
  has_ended_ = true;
  if (!complaint_.empty()) fail(Code::invalid_argument, complaint_);
  const Tensor result = rounds_->result().reshaped(result_shape_);
  const DeviceTensor* on_device = DeviceTensor::in(input_);
  return on_device ? DeviceTensor::boxed(DeviceTensor::upload(on_device->device(), result)) : result;
}

void Attempt::check_time() {
  if (Clock::now() - start_ < timeout_) return;
  if (membership_.is_complete()) return answer_roll_call();
  throw DeadlineExceeded("{} timed out after {:g} s: {}. timeout_seconds, or else {}, sets the limit.", title(),
                         timeout_.count(), membership_.report_missing(), timeout_variable);
}

/// The member that this one waits for may itself be waiting. So all say that they are here, to find who is not.
void Attempt::answer_roll_call() {
  if (roll_call_start_) return;
  roll_call_start_ = last_news_ = Clock::now();
  has_ended_ = true;
  present_.insert(membership_.index());
  tell_all({.kind = Letter::Kind::roll_call});
}

void Attempt::check_roll_call() {
  const auto limit = std::min<std::chrono::duration<double>>(timeout_, max_roll_call);
  if (std::ssize(present_) < ticket_.size && Clock::now() - *roll_call_start_ < limit) return;
  std::vector<std::string> absent;
  for (int member = 0; member < ticket_.size; ++member) {
    if (present_.contains(member)) continue;
    absent.push_back(membership_.name_of(member));
    membership_.suspect(member);
  }
  const char* delay =
      turn_ && is_past_last_round() ? "the devices' link has not carried it" : "its last member came too late";
  throw DeadlineExceeded("{} timed out: {}. timeout_seconds, or else {}, sets the limit.", title(),
                         absent.empty() ? delay : "no answer from " + comma_list(absent), timeout_variable);
}

void Attempt::tell_all(const Letter& letter) {
  for (int member = 0; member < ticket_.size; ++member) {
    if (member != membership_.index()) membership_.send(member, letter);
  }
}

std::string Attempt::title() const { return fmt::format("instance {} of {}", ticket_.instance, ticket_.group); }

void Attempt::fail(Code code, const std::string& reason) {
  if (!std::exchange(has_ended_, true)) tell_all({.kind = Letter::Kind::withdrawal, .complaint = reason, .code = code});
  throw_error(code, fmt::format("{}: {}", title(), reason));
}

}  // namespace runnel::exchange
