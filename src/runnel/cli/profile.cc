#include <algorithm>
#include <limits>
#include <map>
#include <span>
#include <tuple>

#include "runnel/base/file.h"
#include "runnel/cli/commands.h"
#include "runnel/cli/measuring.h"
#include "runnel/cli/profile_report.h"
#include "runnel/compute/peak.h"
#include "runnel/summary/chrome_trace.h"

namespace runnel::cli {
namespace {

/// What a step is known by from one run to the next, since lanes end in any order. The passes of a loop share it.
using StepKey = std::tuple<std::string, std::vector<std::string>, std::string, int>;

StepKey key_of(const Profile::Step& step) { return {step.work, step.nodes, step.device, step.threads}; }

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// One row for each key, in the order in which they first ran.
std::vector<ProfileRow> rows_of(const Profile& profile) {
  std::vector<ProfileRow> rows;
  std::map<StepKey, int> numbers;
  std::vector<int> row_of_step;
  for (const Profile::Step& step : profile.steps) {
    const auto [entry, is_new] = numbers.try_emplace(key_of(step), rows.size());
    if (is_new) rows.push_back({{step.work, step.nodes, step.device, step.threads}});
    row_of_step.push_back(entry->second);
  }
  for (size_t step = 0; step < profile.steps.size(); ++step) {
    std::vector<int>& after = rows[row_of_step[step]].after;
    for (const int earlier : profile.steps[step].after) {
      if (std::ranges::count(after, row_of_step[earlier]) == 0) after.push_back(row_of_step[earlier]);
    }
  }
  for (const Profile::Call& call : profile.calls) {
    ProfileRow& row = rows[row_of_step[call.step]];
    ++row.calls;
    row.seconds += call.duration;
    row.flops += profile.steps[call.step].flops;
    row.bytes += profile.steps[call.step].bytes;
  }
  return rows;
}

/// Gathers the profiles of many runs.
class Runs {
 public:
  void add(Profile profile, double seconds) {
    for (const ProfileRow& row : rows_of(profile)) times_[key_of(row)].push_back(row.seconds);
    if (seconds > fastest_seconds_) return;
    fastest_seconds_ = seconds;
    fastest_ = std::move(profile);
  }

  const Profile& fastest() const { return fastest_; }

  /// Those of the fastest run, each with its median time.
  std::vector<ProfileRow> rows() const {
    std::vector<ProfileRow> rows = rows_of(fastest_);
    for (ProfileRow& row : rows) row.seconds = median(times_.at(key_of(row)));
    return rows;
  }

 private:
  std::map<StepKey, std::vector<double>> times_;
  Profile fastest_;
  double fastest_seconds_ = std::numeric_limits<double>::infinity();
};

/// Rows that do the same work on other nodes become one.
std::vector<ProfileRow> group_equal(const std::vector<ProfileRow>& rows) {
  std::vector<ProfileRow> groups;
  std::map<StepKey, size_t> numbers;
  for (const ProfileRow& row : rows) {
    const auto [entry, is_new] = numbers.try_emplace({row.work, {}, row.device, row.threads}, groups.size());
    if (is_new) groups.push_back({{row.work, {}, row.device, row.threads}});
    ProfileRow& group = groups[entry->second];
    group.nodes.insert(group.nodes.end(), row.nodes.begin(), row.nodes.end());
    group.calls += row.calls;
    group.seconds += row.seconds;
    group.flops += row.flops;
    group.bytes += row.bytes;
  }
  return groups;
}

struct Machine {
  explicit Machine(ThreadPool&& pool)
      : threads(pool.threads()), flops(measure_peak_flops(pool)), bandwidth(measure_bandwidth(pool)) {}

  /// How much of the machine a row holds while it runs: a lane has one thread of it.
  double part_for(const ProfileRow& row) const { return row.device == "cpu" ? 1.0 * row.threads / threads : 1; }
  double cost_of(const ProfileRow& row) const { return row.seconds * part_for(row); }
  double cost_of(std::span<const ProfileRow> rows) const {
    double cost = 0;
    for (const ProfileRow& row : rows) cost += cost_of(row);
    return cost;
  }

  int threads;
  double flops;
  double bandwidth;
};

std::string percent_text(double part, double whole) {
  return whole > 0 ? fmt::format("{:.0f}%", 100 * part / whole) : "-";
}

/// Billions a second, and that as a share of `limit` unless it is zero.
std::string rate_columns(double amount, double seconds, double limit) {
  if (amount == 0 || seconds == 0) return fmt::format("{:>7} {:>5}", "-", "-");
  return fmt::format("{:>7.1f} {:>5}", amount / seconds / 1e9, percent_text(amount / seconds, limit));
}

std::string nodes_text(const ProfileRow& row, bool is_whole) {
  constexpr size_t width = 48;
  if (!is_whole) {
    return printable_name(row.nodes[0], width) +
           (row.nodes.size() > 1 ? fmt::format(" +{}", row.nodes.size() - 1) : "");
  }
  std::string text;
  for (const std::string& name : row.nodes) text += (text.empty() ? "" : " ") + printable_name(name);
  return text;
}

void print_table(std::span<const ProfileRow> rows, const Machine& machine, double total_cost, bool all_nodes) {
  constexpr std::string_view columns = "{:>5} {:>9} {:>5}  {:<5}{} {}  {:<{}}  {}\n";
  size_t width = 0;
  for (const ProfileRow& row : rows) width = std::max(width, row.work.size());
  fmt::print(columns, "share", "time", "calls", "on", " GFLOPS  peak", "   GB/s  peak", "work", width, "nodes");
  for (const ProfileRow& row : rows) {
    const bool on_cpu = row.device == "cpu";
    const double part = on_cpu ? machine.part_for(row) : 0;
    fmt::print(columns, percent_text(machine.cost_of(row), total_cost), duration_text(row.seconds), row.calls,
               on_cpu && row.threads < machine.threads ? "lane" : row.device,
               rate_columns(row.flops, row.seconds, machine.flops * part),
               rate_columns(row.bytes, row.seconds, machine.bandwidth * part), printable_name(row.work), width,
               nodes_text(row, all_nodes));
  }
}

void print_costliest(const std::vector<ProfileRow>& rows, const Machine& machine, size_t count) {
  std::vector<ProfileRow> groups = group_equal(rows);
  std::ranges::stable_sort(groups, std::greater(), [&](const ProfileRow& row) { return machine.cost_of(row); });
  count = std::min(count, groups.size());
  const double total_cost = machine.cost_of(groups);
  print_table(std::span(groups).first(count), machine, total_cost, false);
  if (const std::span rest = std::span(groups).subspan(count); !rest.empty()) {
    fmt::print("{:>5} in {} more, which --all shows\n", percent_text(machine.cost_of(rest), total_cost), rest.size());
  }
}

std::string summary_text(const std::vector<ProfileRow>& rows, const Machine& machine, double seconds) {
  int64_t calls = 0;
  double flops = 0;
  for (const ProfileRow& row : rows) {
    calls += row.calls;
    flops += row.flops;
  }
  const bool on_cpu = std::ranges::count(rows, "cpu", &ProfileRow::device) == std::ssize(rows);
  return fmt::format("{} a run, {:.1f} GFLOPS{}; {} in {} {}", duration_text(seconds), flops / seconds / 1e9,
                     on_cpu ? fmt::format(" ({} of the peak)", percent_text(flops / seconds, machine.flops)) : "",
                     duration_text(machine.cost_of(rows)), calls, calls == 1 ? "step" : "steps");
}

}  // namespace

void profile(const ModelArguments& model_arguments, const ProfileArguments& arguments) {
  SavedModel model(model_arguments.folder, model_arguments.options);
  const ModelSignature& signature = model.signature(model_arguments.signature);
  const std::vector<ModelInput> inputs = sample_inputs(signature, arguments);

  // Timing each step slows a small model down, so the total is from runs of its own. They also settle the plan.
  const double run_seconds = median(time_calls([&] { model.run(signature.key, inputs); }, arguments.seconds / 2));
  Runs runs;
  const auto add_run = [&] {
    Profile profile;
    const Clock::time_point start = Clock::now();
    model.run(signature.key, inputs, {.profile = &profile});
    const double seconds = seconds_since(start);
    runs.add(std::move(profile), seconds);
  };
  const size_t run_count = time_calls(add_run, arguments.seconds / 2).size();
  const std::vector<ProfileRow> rows = runs.rows();

  const Machine machine{ThreadPool(model_arguments.options.session.threads)};
  print_row("peak", fmt::format("{:.1f} GFLOPS and {:.1f} GB/s, on {} {}", machine.flops / 1e9, machine.bandwidth / 1e9,
                                machine.threads, machine.threads == 1 ? "thread" : "threads"));
  print_row("times", fmt::format("medians of {} runs\n", run_count));
  if (arguments.all) {
    print_table(rows, machine, machine.cost_of(rows), true);
  } else {
    print_costliest(rows, machine, arguments.top);
  }
  fmt::print("\n");
  print_row("total", summary_text(rows, machine, run_seconds));

  if (!arguments.trace_file.empty()) write_file(arguments.trace_file, {summary::chrome_trace(runs.fastest())});
  if (!arguments.graph_file.empty()) write_file(arguments.graph_file, {plan_graph(rows)});
}

}  // namespace runnel::cli
