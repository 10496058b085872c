// One rank of the jobs that ranks_test.cc launches. Its argument names what to do.

#include <fmt/core.h>

#include <chrono>
#include <csignal>
#include <map>
#include <thread>

#include "ops/collective/members.h"
#include "runnel/base/ranks.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"

namespace runnel {
namespace {

AnyOperand own_values(Environment& environment, int64_t count) {
  return environment.constant(member_values(rank(), count));
}

void require_equal(const Tensor& actual, const Tensor& expected) {
  if (!identical(actual, expected)) throw Internal("got {} in place of {}", actual, expected);
}

GroupKeys everyone(int instance = 1) { return {.size = rank_count(), .instance = instance}; }

bool is_last() { return rank() == rank_count() - 1; }

void run_each_kind(Eager& eager) {
  for (const int64_t count : {0, 6, 300'000}) {
    const AnyOperand x = own_values(eager, count);
    const Expected expected(rank(), rank_count(), count);
    require_equal(sum_over(x, everyone()).tensor(), expected.sum);
    require_equal(keyed_op("CollectiveGatherV2", x, everyone()).tensor(), expected.gathered);
    require_equal(keyed_op("CollectiveAllToAllV2", x, everyone()).tensor(), expected.exchanged);
    require_equal(keyed_op("CollectiveReduceScatterV2", x, everyone(), reduction()).tensor(), expected.sum_share);
    require_equal(broadcast_in(x, rank() == 1, everyone()).tensor(), member_values(1, count));
  }
}

void run_in_opposite_orders() {
  Graph graph;
  std::map<int, AnyOperand> sums;
  for (const int i : {0, 1}) {
    const int instance = (i + rank()) % 2;
    sums[instance] = sum_over(own_values(graph, 10 + instance), everyone(instance));
  }
  const auto [first, second] = Session(graph, {.threads = 1}).run({}, sums[0], sums[1]);
  require_equal(first, Expected(rank(), rank_count(), 10).sum);
  require_equal(second, Expected(rank(), rank_count(), 11).sum);
}

void run_two_devices_a_rank() {
  Graph graph;
  std::vector<AnyOperand> gathered;
  const int size = 2 * rank_count();
  for (const int index : {1, 0}) {
    const DeviceScope device(graph, fmt::format("/device:CPU:{}", index));
    const AnyOperand x = graph.constant(member_values(2 * rank() + index, 3));
    gathered.push_back(keyed_op("CollectiveGatherV2", x, {.size = size, .group = 2}));
  }
  for (const Tensor& result : Session(graph, {.threads = 1}).run({}, gathered[0], gathered[1])) {
    require_equal(result, Expected(0, size, 3).gathered);
  }
}

void run_all_well(Eager& eager) {
  run_each_kind(eager);
  run_in_opposite_orders();
  run_two_devices_a_rank();
  // A group of some ranks, while the others exit.
  if (rank() < 2)
    require_equal(sum_over(own_values(eager, 4), {.size = 2, .group = 3}).tensor(), Expected(0, 2, 4).sum);
}

/// The first use of an instance fails for both ranks, and the second finds them in step again.
void run_after_late_arrival(Eager& eager) {
  const AnyOperand x = own_values(eager, 3);
  const auto meet = [&] { sum_over(x, {.group = 2}); };
  const auto use = [&](float timeout_seconds) {
    try {
      sum_over(x, everyone(), timeout_seconds);
    } catch (const Error& error) {
      fmt::print("{}\n", error.what());
    }
  };
  if (rank() == 0) use(0.01F);
  meet();
  if (rank() == 1) use(0);
  require_equal(sum_over(x, everyone()).tensor(), Expected(rank(), 2, 3).sum);
}

void time_sums(Eager& eager) {
  for (const int64_t count : {1, 1 << 12, 1 << 18, 1 << 22}) {
    const AnyOperand x = own_values(eager, count);
    std::vector<double> times(count > (1 << 20) ? 31 : 501);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      sum_over(x, everyone());
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(times);
    if (rank() == 0) fmt::print("{} bytes: {:.1f} us\n", count * sizeof(float), times[times.size() / 2]);
  }
}

/// In all but the first three, the last rank spoils the second collective.
void run(std::string_view scenario) {
  Eager eager({.threads = 1});
  if (scenario == "well") return run_all_well(eager);
  if (scenario == "time") return time_sums(eager);
  if (scenario == "late") return run_after_late_arrival(eager);
  if (scenario == "absent") {
    if (is_last()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
  }
  sum_over(own_values(eager, 3), everyone());
  if (is_last()) {
    if (scenario == "exit") return;
    if (scenario == "kill") std::raise(SIGKILL);
    if (scenario == "stop") std::raise(SIGSTOP);
  }
  sum_over(own_values(eager, is_last() ? 100'000 : 3), everyone(), scenario == "stop" ? 1 : 0);
}

}  // namespace
}  // namespace runnel

int main(int count, char** arguments) {
  try {
    runnel::run(count > 1 ? arguments[1] : "well");
    fmt::print("rank {} of {} is done\n", runnel::rank(), runnel::rank_count());
    return 0;
  } catch (const runnel::Error& error) {
    fmt::print(stderr, "rank {} failed: {}\n", runnel::rank(), error.what());
    return 1;
  }
}
