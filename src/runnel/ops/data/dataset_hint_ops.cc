// Options and hints on how to run a pipeline. None changes the elements, and Runnel needs few of them.

#include <algorithm>
#include <set>

#include "runnel/formats/wire_fields.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/settings.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

constexpr int64_t max_threads = 65535;  // TensorFlow's limit.

Source pass_through(Arguments& a) { return unchanged(a.input()); }

Source options(Arguments& a) {
  FieldReader::for_each(a.attrs().get<std::string>("serialized_options"), "Options",
                        [](FieldReader&) { return false; });
  return pass_through(a);
}

/// Lists the options that win first: a dataset's own, and then those of its inputs from the last to the first.
void collect_options(const Dataset& dataset, std::set<const Dataset*>& seen, std::vector<std::string_view>& messages) {
  if (!seen.insert(&dataset).second) return;
  if (is_one_of(*dataset.op, {"Options"})) messages.emplace_back(dataset.attrs->get<std::string>("serialized_options"));
  const std::vector<DatasetPtr> inputs = upstream_of(dataset);
  for (auto input = inputs.rbegin(); input != inputs.rend(); ++input) collect_options(**input, seen, messages);
}

/// Whoever parses messages that are joined merges them, and the last value of each field wins.
void get_options(Arguments& a) {
  std::set<const Dataset*> seen;
  std::vector<std::string_view> messages;
  collect_options(*a.dataset(), seen, messages);
  std::string merged;
  for (auto message = messages.rbegin(); message != messages.rend(); ++message) merged += *message;
  a.kernel().set_output(0, scalar(std::move(merged)));
}

Source model(Arguments& a) {
  for (const std::string_view name : {"cpu_budget", "ram_budget"}) {
    const int64_t budget = a.attrs().get<int64_t>(name);
    if (budget < 0) throw InvalidArgument("{} must not be negative, but it is {}", name, budget);
  }
  return pass_through(a);
}

Source optimize(Arguments& a) {
  for (const std::string_view name :
       {"optimizations", "optimizations_enabled", "optimizations_disabled", "optimizations_default"}) {
    if (a.has(name) && a.tensor(name).rank() != 1) {
      throw InvalidArgument("{} must be a vector, but its shape is {}", name, a.tensor(name).shape());
    }
  }
  return pass_through(a);
}

Source rewrite(Arguments& a) {
  a.text("rewrite_name");
  return pass_through(a);
}

/// A loop within an op has either one thread or the session's pool.
Source with_intra_op_limit(const Arguments& a, int64_t limit) {
  return limit == 1 ? with_settings(a.input(), {.works_alone = true}) : unchanged(a.input());
}

Source max_intra_op_parallelism(Arguments& a) {
  const int64_t limit = a.index("max_intra_op_parallelism");
  if (limit < 0) throw InvalidArgument("max_intra_op_parallelism must not be negative, but it is {}", limit);
  return with_intra_op_limit(a, limit);
}

void check_thread_count(int64_t count) {
  if (count < 0 || count > max_threads)
    throw InvalidArgument("num_threads must be 0 to {}, not {}", max_threads, count);
}

Source private_thread_pool(Arguments& a) {
  check_thread_count(a.index("num_threads"));
  return pass_through(a);
}

/// It has no threads: pipelines share the session's.
struct NamedThreadPool final : Object {
  explicit NamedThreadPool(int64_t intra_op_limit) : intra_op_limit(intra_op_limit) {}
  std::string kind() const override { return "thread pool"; }

  const int64_t intra_op_limit;
};

void make_thread_pool(Arguments& a) {
  check_thread_count(a.attrs().get<int64_t>("num_threads"));
  const auto make = [&] {
    return std::make_shared<NamedThreadPool>(a.attrs().get<int64_t>("max_intra_op_parallelism"));
  };
  ObjectName("thread pool", a.attrs(), /*handle_is_ref=*/false).give_handle(a.kernel(), make, [](const Object&) {});
}

Source in_thread_pool(Arguments& a) {
  return with_intra_op_limit(a, object_of<NamedThreadPool>(a.tensor("thread_pool")).intra_op_limit);
}

// The candidates of these two promise the same elements, so the first serves as well as any.

Source choose_fastest(Arguments& a) {
  int64_t count = uncounted;
  for (const Tensor& handle : a.list("input_datasets")) {
    const DatasetPtr input = dataset_in(handle);
    check_fits(input->specs, a.specs);
    const int64_t own = input->source.cardinality();
    if (own != uncounted && count != uncounted && own != count) {
      throw InvalidArgument("the inputs must be equal, but their cardinalities are {} and {}", count, own);
    }
    if (own != uncounted) count = own;
  }
  Source::Parts parts = unchanged(a.input("input_datasets")).parts();
  parts.count = fixed_count(count);
  return parts;
}

/// How many of `other_arguments` are the first branch's.
int64_t first_branch_captures(const Arguments& a, size_t branches) {
  const auto& lengths = a.attrs().get<std::vector<int64_t>>("other_arguments_lengths");
  const int64_t given = std::ssize(a.list("other_arguments"));
  int64_t total = 0;
  for (const int64_t length : lengths) total += length < 0 || length > given ? given + 1 : length;
  if (lengths.size() != branches || total != given) {
    throw InvalidArgument("other_arguments_lengths must share out {} arguments among {} branches, but it is {}", given,
                          branches, AttrValue(lengths));
  }
  return lengths[0];
}

Source choose_fastest_branch(Arguments& a) {
  a.positive("ratio_numerator");
  const int64_t denominator = a.positive("ratio_denominator");
  if (const int64_t each = a.attrs().get<int64_t>("num_elements_per_branch"); each % denominator != 0) {
    throw InvalidArgument("num_elements_per_branch, {}, is no multiple of ratio_denominator, {}", each, denominator);
  }
  const auto& branches = a.attrs().get<std::vector<FunctionName>>("branches");
  Element captured = a.element("other_arguments");
  captured.resize(first_branch_captures(a, branches.size()));
  Context context = a.context();
  const BoundFunction branch(context, {FunctionLibrary::in(a.attrs()), branches[0], std::move(captured)});
  return unchanged(dataset_from(context, branch, {handle_to(a.dataset())})->source);
}

void check_pinned(Arguments& a) {
  throw FailedPrecondition("{} is not in pinned memory, where Runnel never puts a dataset's elements",
                           a.tensor("tensor"));
}

}  // namespace
}  // namespace datasets

OpTable dataset_hint_ops() {
  using namespace datasets;
  OpTable table{dataset_op("OptionsDataset", options),
                data_op("GetOptions", gives_scalars, get_options),
                dataset_op("ModelDataset", model),
                dataset_op("RewriteDataset", rewrite),
                data_op("ThreadPoolHandle", gives_scalars, make_thread_pool),
                data_op("ExperimentalThreadPoolHandle", gives_scalars, make_thread_pool),
                dataset_op("ChooseFastestBranchDataset", choose_fastest_branch),
                data_op("CheckPinned", [](ShapeContext& c) { c.set_output(0, c.shape(0)); }, check_pinned)};
  add_dataset_ops(table,
                  {"FinalizeDataset", "SinkDataset", "NonSerializableDataset", "ExperimentalNonSerializableDataset"},
                  pass_through);
  add_dataset_ops(table, {"OptimizeDataset", "OptimizeDatasetV2"}, optimize);
  add_dataset_ops(table, {"MaxIntraOpParallelismDataset", "ExperimentalMaxIntraOpParallelismDataset"},
                  max_intra_op_parallelism);
  add_dataset_ops(table, {"PrivateThreadPoolDataset", "ExperimentalPrivateThreadPoolDataset"}, private_thread_pool);
  add_dataset_ops(table, {"ThreadPoolDataset", "ExperimentalThreadPoolDataset"}, in_thread_pool);
  add_dataset_ops(table, {"ChooseFastestDataset", "ExperimentalChooseFastestDataset"}, choose_fastest);
  return table;
}

}  // namespace runnel
