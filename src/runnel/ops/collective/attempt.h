#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "runnel/ops/collective/link_turn.h"
#include "runnel/ops/collective/membership.h"
#include "runnel/ops/collective/rounds.h"

namespace runnel::exchange {

/// One member's way through one collective. Whatever goes wrong, every member that has joined learns of it.
class Attempt {
 public:
  /// `input` must not be borrowed. If it holds a `DeviceTensor`, so will the result.
  /// A `timeout_seconds` of zero is the default one.
  Attempt(const Ticket& ticket, Task task, Tensor input, double timeout_seconds);
  /// Tells the others if it has not ended.
  ~Attempt();
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  /// Does what can be done without waiting. The result is invalid until the collective has ended.
  Tensor advance(ThreadPool& pool);
  /// How long it may be until the next call of `advance`.
  std::chrono::nanoseconds patience() const;

 private:
  using Clock = std::chrono::steady_clock;

  void read_letters();
  void start_rounds(bool may_link);
  void run_rounds(ThreadPool& pool);
  void start_round();
  bool finish_round(ThreadPool& pool);
  void compare(const Letter& letter);
  void check_agreed_task();
  bool is_past_last_round() const;
  bool has_sent_all() const;
  Tensor take_turn();
  Tensor conclude();

  void check_time();
  void answer_roll_call();
  void check_roll_call();
  void tell_all(const Letter& letter);
  std::string title() const;
  [[noreturn]] void fail(Code code, const std::string& reason);

  Ticket ticket_;
  Task task_;
  std::string task_text_;
  Tensor input_;
  std::chrono::duration<double> timeout_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_news_ = start_;
  Membership membership_;

  std::optional<Rounds> rounds_;
  int round_ = 0;
  /// Members that find that their routes differ start again through the host. This counts the rounds before that.
  int earlier_rounds_ = 0;
  Letter::Route route_ = Letter::Route::host;
  /// While the route is the link, the rounds carry no tensors.
  std::optional<LinkTurn> turn_;
  LinkTurn::Call call_;
  std::vector<int> awaited_;
  /// By round and sender.
  std::map<std::pair<int, int>, Letter> letters_;
  /// Each letter that is under way holds a copy.
  std::shared_ptr<void> receipt_ = std::make_shared<bool>();
  int source_ = -1;
  Shape result_shape_;
  /// How the members disagree. The opening rounds go on, to spread it.
  std::string complaint_;

  std::optional<Clock::time_point> roll_call_start_;
  std::set<int> present_;
  /// Whether the others need no more word from this member.
  bool has_ended_ = false;
};

}  // namespace runnel::exchange
