#include "runnel/ops/collective/attempt.h"

#include <algorithm>
#include <cstdlib>

#include "runnel/base/text.h"

namespace runnel::exchange {
namespace {

using namespace std::chrono_literals;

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
    if (!membership_.is_complete()) return;
    tell_all({.kind = Letter::Kind::withdrawal,
              .complaint = fmt::format("{} has left, since its run failed or was cancelled",
                                       membership_.name_of(membership_.index())),
              .code = Code::aborted});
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
    if (!rounds_) start_rounds();
    while (!is_past_last_round() && finish_round(pool)) {
      ++round_;
      if (!is_past_last_round()) start_round();
      last_news_ = Clock::now();
    }
    // A send that was left unfinished would stall its receiver until this rank's next collective.
    if (is_past_last_round() && receipt_.use_count() == 1) return conclude();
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
    present_.insert(letter.from);
    if (letter.kind == Letter::Kind::roll_call) {
      answer_roll_call();
    } else if (!withdrawal) {
      withdrawal = std::move(letter);
    }
  }
  if (withdrawal && !roll_call_start_) {
    has_ended_ = true;
    fail(withdrawal->code, withdrawal->complaint);
  }
}

void Attempt::start_rounds() {
  if (task_.kind == Kind::broadcast && input_.valid()) source_ = membership_.index();
  rounds_.emplace(task_, std::move(input_), membership_.index(), ticket_.size);
  membership_.receive_into(rounds_->result());
  start_round();
  last_news_ = Clock::now();
}

void Attempt::start_round() {
  Rounds::Round round = rounds_->start(round_, source_);
  awaited_ = std::move(round.senders);
  for (Rounds::Send& send : round.sends) {
    membership_.send(send.to, {.round = round_,
                               .task = task_text_,
                               .complaint = complaint_,
                               .source = source_,
                               .data = std::move(send.data),
                               .offset = send.offset,
                               .receipt = receipt_});
  }
}

bool Attempt::finish_round(ThreadPool& pool) {
  bool has_all = true;
  for (const int sender : awaited_) {
    if (letters_.contains({round_, sender})) continue;
    if (membership_.has_exited(sender)) fail(Code::unavailable, membership_.name_of(sender) + " has exited");
    has_all = false;
  }
  if (!has_all) return false;
  std::vector<Tensor> received;
  for (const int sender : awaited_) {
    const Letter& letter = letters_.at({round_, sender});
    if (round_ < rounds_->opening_count()) compare(letter);
    received.push_back(letter.data);
  }
  if (round_ + 1 == rounds_->opening_count() && complaint_.empty()) check_agreed_task();
  if (complaint_.empty()) {
    rounds_->finish(round_, received, pool);
  } else {
    rounds_->abandon();
  }
  received.clear();
  for (const int sender : awaited_) letters_.erase({round_, sender});
  return true;
}

void Attempt::compare(const Letter& letter) {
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

Tensor Attempt::conclude() {
  has_ended_ = true;
  if (!complaint_.empty()) fail(Code::invalid_argument, complaint_);
  return rounds_->result().reshaped(result_shape_);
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
  throw DeadlineExceeded("{} timed out: {}. timeout_seconds, or else {}, sets the limit.", title(),
                         absent.empty() ? "its last member came too late" : "no answer from " + comma_list(absent),
                         timeout_variable);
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
