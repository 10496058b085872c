// Finding the best way to split each node, from the sums of its examples' statistics.

#include <cmath>
#include <limits>
#include <map>

#include "runnel/ops/boosted_trees/leaf_solver.h"
#include "runnel/ops/boosted_trees/tree_arguments.h"
#include "runnel/ops/boosted_trees/tree_ensemble.h"

namespace runnel {
namespace trees {
namespace {

using Sums = std::span<const float>;

/// One node's sums over one dimension of one feature.
struct Histogram {
  /// Its type is `equality`, or else the default direction that wins a tie.
  Question question;
  /// A row of statistics for each bucket.
  Sums rows;
  /// The row of the missing values, or nothing.
  Sums missing;
  /// Each row's bucket. Empty if they are 0, 1, 2 and so on.
  std::span<const int32_t> buckets;
};

struct NodeHistograms {
  int32_t id;
  std::vector<Histogram> histograms;
};

constexpr float no_gain = std::numeric_limits<float>::lowest();

struct Split {
  int32_t node = 0;
  Question question;
  float gain = no_gain;
  std::array<SmallVector<float, 2>, 2> weights;
};

/// The last four inputs of each of these ops.
struct Penalties {
  explicit Penalties(const KernelContext& c)
      : l1(from_end(c, 4)), l2(from_end(c, 3)), tree_complexity(from_end(c, 2)), min_node_weight(from_end(c, 1)) {}

  static float from_end(const KernelContext& c, int place) { return c.input(c.input_count() - place).item<float>(); }

  float l1;
  float l2;
  float tree_complexity;
  float min_node_weight;
};

bool is_zero(Sums sums) {
  return std::ranges::all_of(sums, [](float sum) { return sum == 0; });
}

void add_to(std::span<float> sums, Sums more) {
  for (size_t i = 0; i < more.size(); ++i) sums[i] += more[i];
}

std::vector<float> total_of(const Histogram& histogram, size_t width) {
  std::vector<float> total(width);
  for (size_t at = 0; at < histogram.rows.size(); at += width) add_to(total, histogram.rows.subspan(at, width));
  add_to(total, histogram.missing);
  return total;
}

/// Tries the splits of one histogram after another. The first of equally good ones wins.
class Search {
 public:
  explicit Search(LeafSolver solver) : solver_(std::move(solver)), width_(solver_.width()), right_(width_) {}

  /// Its gain is that of the two children alone.
  Split best_split(const Histogram& histogram) {
    total_ = total_of(histogram, width_);
    best_ = {.question = histogram.question};
    if (histogram.question.type == SplitType::equality) {
      try_each_bucket(histogram);
    } else {
      try_thresholds(histogram);
    }
    if (best_.gain == no_gain) return best_;
    const auto weights = [&](Sums sums) {
      solver_.solve(sums);
      return SmallVector<float, 2>(solver_.weights());
    };
    best_.weights = {weights(best_left_), weights(rest_of(best_left_))};
    return best_;
  }

 private:
  void try_each_bucket(const Histogram& histogram) {
    for (size_t row = 0; row < histogram.rows.size() / width_; ++row) {
      consider(histogram.rows.subspan(row * width_, width_), static_cast<int32_t>(row), SplitType::equality);
    }
  }

  void try_thresholds(const Histogram& histogram) {
    const SplitType preferred = histogram.question.type;
    const SplitType other = preferred == SplitType::default_left ? SplitType::default_right : SplitType::default_left;
    const bool has_missing = !is_zero(histogram.missing);
    below_.assign(width_, 0);
    for (size_t row = 0; row < histogram.rows.size() / width_; ++row) {
      const Sums sums = histogram.rows.subspan(row * width_, width_);
      if (row > 0 && is_zero(sums)) continue;  // It would tie with the one before.
      add_to(below_, sums);
      const int32_t threshold = histogram.buckets.empty() ? static_cast<int32_t>(row) : histogram.buckets[row];
      if (!has_missing) {
        consider(below_, threshold, preferred);
        continue;
      }
      with_missing_ = below_;
      add_to(with_missing_, histogram.missing);
      for (const SplitType type : {preferred, other}) {
        consider(type == SplitType::default_left ? with_missing_ : below_, threshold, type);
      }
    }
  }

  Sums rest_of(Sums left) {
    for (size_t i = 0; i < width_; ++i) right_[i] = total_[i] - left[i];
    return right_;
  }

  void consider(Sums left, int32_t threshold, SplitType type) {
    const float gain = solver_.solve(left) + solver_.solve(rest_of(left));
    if (!is_better(gain, best_.gain)) return;
    best_.gain = gain;
    best_.question.threshold = threshold;
    best_.question.type = type;
    best_left_.assign(left.begin(), left.end());
  }

  LeafSolver solver_;
  size_t width_;
  Split best_;
  std::vector<float> right_, total_, below_, with_missing_, best_left_;
};

/// The length of the Hessians' sum.
float node_weight(Sums hessians) {
  float square = 0;
  for (const float hessian : hessians) square += hessian * hessian;
  return hessians.size() == 1 ? std::abs(hessians[0]) : std::sqrt(square);
}

/// The best split of each node that is heavy enough and has one. Each histogram has `width` statistics in a row.
std::vector<Split> best_splits(const KernelContext& c, std::span<const NodeHistograms> nodes, int64_t logits,
                               int64_t width) {
  const Penalties penalties(c);
  LeafSolver solver(logits, width, penalties.l1, penalties.l2);
  std::vector<const Histogram*> histograms;
  int64_t rows = 0;
  for (const NodeHistograms& node : nodes) {
    for (const Histogram& histogram : node.histograms) {
      histograms.push_back(&histogram);
      rows += std::ssize(histogram.rows) / width;
    }
  }
  std::vector<Split> found(histograms.size());
  const int64_t cycles = (rows / (std::ssize(found) + 1) + 1) * 2 * solver.cycles();
  c.pool().for_ranges(std::ssize(found), cycles, [&](int64_t begin, int64_t end) {
    Search search(solver);
    for (int64_t i = begin; i < end; ++i) found[i] = search.best_split(*histograms[i]);
  });

  std::vector<Split> splits;
  auto next = found.begin();
  for (const NodeHistograms& node : nodes) {
    Split best;
    for (size_t i = 0; i < node.histograms.size(); ++i, ++next) {
      if (is_better(next->gain, best.gain)) best = *next;
    }
    if (best.gain == no_gain) continue;
    const std::vector<float> total = total_of(node.histograms[0], width);
    if (node_weight(Sums(total).subspan(logits)) < penalties.min_node_weight) continue;
    best.node = node.id;
    best.gain = best.gain - solver.solve(total) - penalties.tree_complexity;
    splits.push_back(std::move(best));
  }
  return splits;
}

/// The outputs that these ops choose from. Each has a row for each split.
enum class Result { node, gain, feature, dimension, threshold, left, right, type };

constexpr std::array gains_results{Result::node, Result::gain, Result::threshold, Result::left, Result::right};
constexpr std::array one_feature_results{Result::node, Result::gain,  Result::dimension, Result::threshold,
                                         Result::left, Result::right, Result::type};
constexpr std::array all_results{Result::node,      Result::gain, Result::feature, Result::dimension,
                                 Result::threshold, Result::left, Result::right,   Result::type};

Shape result_shape(Result result, int64_t splits, int64_t logits) {
  return result == Result::left || result == Result::right ? Shape{splits, logits} : Shape{splits};
}

void write_result(Result result, const Split& split, Tensor& output, int64_t row) {
  const auto set = [&]<class T>(const T& value) { output.values<T>()[row] = value; };
  const auto set_row = [&](Sums weights) { std::ranges::copy(weights, &output.values<float>()[row * weights.size()]); };
  switch (result) {
    case Result::node:
      return set(split.node);
    case Result::gain:
      return set(split.gain);
    case Result::feature:
      return set(split.question.feature);
    case Result::dimension:
      return set(split.question.dimension);
    case Result::threshold:
      return set(split.question.threshold);
    case Result::left:
      return set_row(split.weights[0]);
    case Result::right:
      return set_row(split.weights[1]);
    case Result::type:
      return set(std::string(split_type_name(split.question.type)));
  }
}

/// If the op's outputs are lists, this fills place `member` of each.
void set_results(KernelContext& c, std::span<const Result> results, std::span<const Split> splits, int64_t logits,
                 int member = 0) {
  const int list_size = c.output_count() / static_cast<int>(results.size());
  for (int i = 0; i < std::ssize(results); ++i) {
    Tensor& output = c.allocate_output(i * list_size + member, result_shape(results[i], std::ssize(splits), logits));
    for (int64_t row = 0; row < std::ssize(splits); ++row) write_result(results[i], splits[row], output, row);
  }
}

/// What the rules have in common.
void split_rule(ShapeContext& c, std::span<const Result> results) {
  fitted_shape(c, 0, {2}, "node_id_range");
  check_scalars(c, c.input_count() - 4, {"l1", "l2", "tree_complexity", "min_node_weight"});
  const auto logits = c.attrs().get_or<int64_t>("logits_dimension", 1);
  const size_t list_size = c.output_count() / results.size();
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, result_shape(results[i / list_size], unknown, logits));
}

/// The nodes of `node_id_range`, which must be among the first `count`.
std::vector<NodeHistograms> nodes_in_range(const KernelContext& c, int64_t count) {
  const std::span<const int32_t> range = c.input(0).values<int32_t>();
  std::vector<NodeHistograms> nodes;
  if (range[0] >= range[1]) return nodes;
  for (const int32_t id : {range[0], range[1] - 1}) check_id(id, 0, count, "node_id_range's node");
  for (int32_t id = range[0]; id < range[1]; ++id) nodes.push_back({id, {}});
  return nodes;
}

/// The nodes that a summary has sums for. An empty one may claim any number.
int64_t summary_nodes(const Tensor& summary) {
  if (summary.size() == 0) throw InvalidArgument("the summary of shape {} is empty", summary.shape());
  return summary.shape()[0];
}

void gains_rule(ShapeContext& c) {
  Shape summary{c.attr<int64_t>("max_splits"), unknown, 2};
  for (int input = 1; input < c.input_count() - 4; ++input) summary = fitted_shape(c, input, summary, "each summary");
  split_rule(c, gains_results);
}

void gains_kernel(KernelContext& c) {
  const std::vector<NodeHistograms> range = nodes_in_range(c, summary_nodes(c.input(1)));
  const int features = c.input_count() - 5;
  const int64_t size = 2 * c.input(1).shape()[1];
  std::vector<std::vector<Split>> splits(features);
  constexpr int64_t sum_cycles = 20;
  c.pool().for_ranges(features, (std::ssize(range) + 1) * size * sum_cycles, [&](int64_t begin, int64_t end) {
    std::vector<NodeHistograms> nodes = range;
    for (auto feature = static_cast<int>(begin); feature < end; ++feature) {
      const Sums sums = c.input(1 + feature).values<float>();
      for (NodeHistograms& node : nodes) node.histograms = {{.rows = sums.subspan(node.id * size, size)}};
      splits[feature] = best_splits(c, nodes, 1, 2);
    }
  });
  for (int feature = 0; feature < features; ++feature) set_results(c, gains_results, splits[feature], 1, feature);
}

/// `summary` is [nodes, dimensions, buckets, statistics], and its last bucket is the missing values'.
void add_histograms(const Tensor& summary, int32_t feature, std::string_view split_type,
                    std::span<NodeHistograms> nodes) {
  if (split_type != "inequality" && split_type != "equality") {
    throw Aborted(R"(the split type is '{}', and must be "inequality" or "equality")", split_type);
  }
  const SplitType type = split_type == "equality" ? SplitType::equality : SplitType::default_left;
  const int64_t dimensions = summary.shape()[1], width = summary.shape()[3], size = summary.shape()[2] * width;
  for (NodeHistograms& node : nodes) {
    for (int32_t dimension = 0; dimension < dimensions; ++dimension) {
      const Sums sums = summary.values<float>().subspan((node.id * dimensions + dimension) * size, size);
      node.histograms.push_back({.question = {.feature = feature, .dimension = dimension, .type = type},
                                 .rows = sums.first(size - width),
                                 .missing = sums.last(width)});
    }
  }
}

void one_feature_rule(ShapeContext& c) {
  c.with_rank(1, 4, "stats_summary");
  split_rule(c, one_feature_results);
}

Kernel one_feature_kernel(const Attrs& attrs) {
  return [logits = attrs.get<int64_t>("logits_dimension"),
          split_type = attrs.get<std::string>("split_type")](KernelContext& c) {
    const Tensor& summary = c.input(1);
    std::vector<NodeHistograms> nodes = nodes_in_range(c, summary_nodes(summary));
    add_histograms(summary, 0, split_type, nodes);
    set_results(c, one_feature_results, best_splits(c, nodes, logits, summary.shape()[3]), logits);
  };
}

void features_rule(ShapeContext& c) {
  const int features = c.input_count() - 7;
  Shape common = Shape::of_rank(4);
  for (int feature = 0; feature < features; ++feature) {
    const Shape summary = fitted_shape(c, 1 + feature, common, "each summary");
    common = {summary[0], unknown, unknown, summary[3]};
  }
  fitted_shape(c, 1 + features, {features}, "split_types");
  fitted_shape(c, 2 + features, {features}, "candidate_feature_ids");
  split_rule(c, all_results);
}

Kernel features_kernel(const Attrs& attrs) {
  return [logits = attrs.get<int64_t>("logits_dimension")](KernelContext& c) {
    const int features = c.input_count() - 7;
    const auto split_types = c.input(1 + features).values<std::string>();
    const auto ids = c.input(2 + features).values<int32_t>();
    std::vector<NodeHistograms> nodes = nodes_in_range(c, summary_nodes(c.input(1)));
    for (int feature = 0; feature < features; ++feature) {
      const Tensor& summary = c.input(1 + feature);
      if (summary.size() > 0) add_histograms(summary, ids[feature], split_types[feature], nodes);
    }
    set_results(c, all_results, best_splits(c, nodes, logits, c.input(1).shape()[3]), logits);
  };
}

void sparse_rule(ShapeContext& c) {
  const int64_t entries = fitted_shape(c, 1, {unknown, 4}, "stats_summary_indices")[0];
  fitted_shape(c, 2, {entries}, "stats_summary_values");
  fitted_shape(c, 3, {4}, "stats_summary_shape");
  split_rule(c, one_feature_results);
}

/// The buckets that a sparse summary has for one node and dimension.
struct SparseHistogram {
  std::vector<int32_t> buckets;
  std::vector<float> rows;
};

/// By node and dimension, for the nodes of `node_id_range`.
std::map<std::pair<int32_t, int32_t>, SparseHistogram> gather_histograms(const KernelContext& c) {
  const auto range = c.input(0).values<int32_t>(), shape = c.input(3).values<int32_t>();
  const auto* indices = static_cast<const std::array<int32_t, 4>*>(c.input(1).data());
  const Sums values = c.input(2).values<float>();
  std::vector<int64_t> order;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    constexpr std::array axes{"node", "feature dimension", "bucket", "statistic"};
    for (size_t axis = 0; axis < axes.size(); ++axis) check_id(indices[i][axis], 0, shape[axis], axes[axis]);
    if (indices[i][0] >= range[0] && indices[i][0] < range[1]) order.push_back(i);
  }
  const auto precedes = [&](int64_t a, int64_t b) { return std::tie(indices[a], a) < std::tie(indices[b], b); };
  if (!std::ranges::is_sorted(order, precedes)) std::ranges::sort(order, precedes);

  std::map<std::pair<int32_t, int32_t>, SparseHistogram> histograms;
  for (const int64_t i : order) {
    const auto [node, dimension, bucket, statistic] = indices[i];
    auto& [buckets, rows] = histograms.try_emplace(histograms.end(), {node, dimension})->second;
    if (buckets.empty() || buckets.back() != bucket) buckets.push_back(bucket);
    rows.resize(buckets.size() * shape[3]);
    rows[rows.size() - shape[3] + statistic] = values[i];
  }
  return histograms;
}

Kernel sparse_kernel(const Attrs& attrs) {
  return [logits = attrs.get<int64_t>("logits_dimension")](KernelContext& c) {
    const std::span<const int32_t> shape = c.input(3).values<int32_t>();
    const int64_t width = LeafSolver(logits, shape[3], 0, 0).width();  // Checked before rows are made so wide.
    const auto histograms = gather_histograms(c);
    std::vector<NodeHistograms> nodes;
    for (const auto& [key, histogram] : histograms) {
      if (nodes.empty() || nodes.back().id != key.first) nodes.push_back({key.first, {}});
      const Sums rows = histogram.rows, missing = rows.last(histogram.buckets.back() == shape[2] - 1 ? width : 0);
      nodes.back().histograms.push_back({.question = {.dimension = key.second, .type = SplitType::default_right},
                                         .rows = rows.first(rows.size() - missing.size()),
                                         .missing = missing,
                                         .buckets = histogram.buckets});
    }
    set_results(c, one_feature_results, best_splits(c, nodes, logits, width), logits);
  };
}

}  // namespace
}  // namespace trees

OpTable tree_split_ops() {
  using namespace trees;
  return {
      tree_op("BoostedTreesCalculateBestGainsPerFeature", gains_rule, gains_kernel),
      tree_op("BoostedTreesCalculateBestFeatureSplit", one_feature_rule, one_feature_kernel),
      tree_op("BoostedTreesCalculateBestFeatureSplitV2", features_rule, features_kernel),
      tree_op("BoostedTreesSparseCalculateBestFeatureSplit", sparse_rule, sparse_kernel),
  };
}

}  // namespace runnel
