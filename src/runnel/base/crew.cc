#include "runnel/base/crew.h"

#include <sched.h>

#include <utility>

#include "runnel/base/denormals.h"
#include "runnel/base/threads.h"

namespace runnel {
namespace {

constexpr size_t max_members = 256;

}  // namespace

bool Crew::try_start(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  forget_parents_threads();
  if (is_dismissed_) return false;
  caller_cpu_ = sched_getcpu();
  if (!idle_.empty()) {
    Member& member = *idle_.back();
    idle_.pop_back();
    member.job = std::move(job);
    member.wake.notify_one();
    return true;
  }
  if (members_.size() == max_members) return false;
  idle_.reserve(members_.size() + 1);
  Member& member = *members_.emplace_back(std::make_unique<Member>());
  member.crew = this;
  member.job = std::move(job);
  const auto entry = [](void* self) -> void* {
    static_cast<Member*>(self)->crew->serve(*static_cast<Member*>(self));
    return nullptr;
  };
  if (pthread_create(&member.thread, nullptr, entry, &member) == 0) return true;
  members_.pop_back();
  return false;
}

void Crew::serve(Member& member) {
  const FlushDenormals flush;
  std::unique_lock lock(mutex_);
  while (member.job) {
    std::function<void()> job = std::exchange(member.job, nullptr);
    const int caller_cpu = caller_cpu_;
    lock.unlock();
    leave_cpu(caller_cpu);
    std::exchange(job, nullptr)();
    lock.lock();
    idle_.push_back(&member);
    member.wake.wait(lock, [&] { return member.job || is_dismissed_; });
  }
}

void Crew::dismiss() {
  std::unique_lock lock(mutex_);
  forget_parents_threads();
  is_dismissed_ = true;
  const std::vector<std::unique_ptr<Member>> members = std::exchange(members_, {});
  for (const auto& member : members) member->wake.notify_one();
  lock.unlock();
  for (const auto& member : members) pthread_join(member->thread, nullptr);
}

/// A forked child has none of them. It must not even destroy what they wait on, which would wait for them.
void Crew::forget_parents_threads() {
  if (std::exchange(started_at_fork_, fork_count()) == fork_count()) return;
  for (std::unique_ptr<Member>& member : members_) [[maybe_unused]]
    const Member* const abandoned = member.release();
  members_.clear();
  idle_.clear();
}

}  // namespace runnel
