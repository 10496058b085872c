// Summing gradients and Hessians by node and bucket. The sums are kept in double, and in the examples' order.

#include <array>
#include <map>
#include <tuple>

#include "runnel/ops/boosted_trees/tree_arguments.h"

namespace runnel {
namespace trees {
namespace {

/// The bucket of a missing value. Its sums come after those of the other buckets.
constexpr int32_t missing = -1;

int64_t size_attr(const Attrs& attrs, std::string_view name) {
  check_id(attrs.get<int64_t>(name), 1, INT32_MAX, name);
  return attrs.get<int64_t>(name);
}

struct BatchShape {
  int64_t examples;
  /// The number of statistics that each has.
  int64_t width;
};

/// Checks the first three inputs, which all these ops have.
BatchShape batch_shape(const ShapeContext& c) {
  const Shape gradients = fitted_shape(c, 1, {c.with_rank(0, 1, "node_ids")[0], unknown}, "gradients");
  const Shape hessians = fitted_shape(c, 2, {gradients[0], unknown}, "hessians");
  if (gradients[1] == unknown || hessians[1] == unknown) return {hessians[0], unknown};
  check_id(gradients[1], 1, INT32_MAX / 2, "the number of gradients");
  check_id(hessians[1], 1, INT32_MAX / 2, "the number of hessians");
  return {hessians[0], gradients[1] + hessians[1]};
}

/// The first three inputs.
class Batch {
 public:
  Batch(const KernelContext& c, int64_t max_splits)
      : nodes_(c.input(0).values<int32_t>()),
        gradients_(c.input(1).values<float>().data()),
        hessians_(c.input(2).values<float>().data()),
        logits_(c.input(1).shape()[1]),
        width_(logits_ + c.input(2).shape()[1]) {
    if (nodes_.empty()) return;
    first_node_ = last_node_ = nodes_[0];
    for (const int32_t node : nodes_)
      first_node_ = std::min(first_node_, node), last_node_ = std::max(last_node_, node);
    for (const int32_t node : {first_node_, last_node_}) check_id(node, 0, max_splits, "node");
  }

  int64_t size() const { return std::ssize(nodes_); }
  int64_t width() const { return width_; }
  int64_t logits() const { return logits_; }
  int32_t node(int64_t example) const { return nodes_[example]; }
  /// The examples lie in `node_count` nodes from this one on.
  int32_t first_node() const { return first_node_; }
  int64_t node_count() const { return last_node_ + 1 - first_node_; }

  /// Adds an example's statistics to `sums`. `Width` is their number, or 0 for any.
  template <int Width = 0>
  void add(int64_t example, double* sums) const {
    const int64_t logits = Width > 0 ? Width / 2 : logits_, hessians = Width > 0 ? Width / 2 : width_ - logits_;
#pragma GCC unroll 8
    for (int64_t i = 0; i < logits; ++i) sums[i] += gradients_[example * logits + i];
#pragma GCC unroll 8
    for (int64_t i = 0; i < hessians; ++i) sums[logits + i] += hessians_[example * hessians + i];
  }

 private:
  std::span<const int32_t> nodes_;
  const float* gradients_;
  const float* hessians_;
  int64_t logits_;
  int64_t width_;
  int32_t first_node_ = 0;
  int32_t last_node_ = -1;
};

/// One dimension of a feature, and where its sums for node 0 go.
struct Column {
  Buckets feature;
  int64_t dimension;
  float* sums;
};

struct HistogramLayout {
  int64_t nodes;
  /// Counting the one for missing values, if there is one.
  int64_t buckets;
  bool has_missing;
  /// From one node's sums to the next's, in the output.
  int64_t node_stride;
};

/// For a bucket that is not plainly in range.
int64_t missing_bucket(int32_t bucket, const HistogramLayout& layout) {
  check_id(bucket, layout.has_missing ? missing : 0, layout.buckets, "bucket");
  return layout.buckets - 1;
}

/// Two at a time, which any processor does in one instruction.
template <int Width>
void add_pairs(const double* terms, int64_t width, double* sums) {
#pragma GCC unroll 8
  for (int64_t i = 0; i + 1 < width; i += 2) {
    const std::array pair{sums[i] + terms[i], sums[i + 1] + terms[i + 1]};
    sums[i] = pair[0];
    sums[i + 1] = pair[1];
  }
  if (Width == 0 && width % 2 == 1) sums[width - 1] += terms[width - 1];
}

/// `sums` is [columns, the batch's nodes, buckets, statistics].
template <int Width>
void accumulate(const Batch& batch, std::span<const Column> columns, const HistogramLayout& layout, double* sums) {
  const int64_t width = Width > 0 ? Width : batch.width(), buckets = layout.buckets;
  const int64_t column_size = batch.node_count() * buckets * width;
  std::vector<double> flexible(Width > 0 ? 0 : width);
  for (int64_t example = 0; example < batch.size(); ++example) {
    std::array<double, Width> fixed{};
    std::ranges::fill(flexible, 0);
    double* const statistics = Width > 0 ? fixed.data() : flexible.data();
    batch.add<Width>(example, statistics);
    int64_t histogram = (batch.node(example) - batch.first_node()) * buckets * width;
    for (const Column& column : columns) {
      const int32_t bucket = column.feature.at(example, column.dimension);
      const bool is_plain = static_cast<uint64_t>(bucket) < static_cast<uint64_t>(buckets);
      double* const cell = sums + histogram + (is_plain ? bucket : missing_bucket(bucket, layout)) * width;
      add_pairs<Width>(statistics, width, cell);
      histogram += column_size;
    }
  }
}

/// A few logits with a diagonal Hessian keep their statistics in registers.
template <int Width = 16>
auto accumulator_for(const Batch& batch) {
  if constexpr (Width == 0) {
    return accumulate<0>;
  } else {
    return batch.width() == Width && batch.logits() == Width / 2 ? accumulate<Width>
                                                                 : accumulator_for<Width - 2>(batch);
  }
}

void write_histograms(const Batch& batch, const Column& column, const HistogramLayout& layout, const double* sums) {
  const int64_t size = layout.buckets * batch.width();
  for (int64_t node = 0; node < layout.nodes; ++node) {
    float* const to = column.sums + node * layout.node_stride;
    const int64_t place = node - batch.first_node();
    if (place < 0 || place >= batch.node_count()) {
      std::fill_n(to, size, 0.0F);
    } else {
      std::transform(sums + place * size, sums + (place + 1) * size, to,
                     [](double x) { return static_cast<float>(x); });
    }
  }
}

/// Threads take whole columns. A few go together, to share the reading of each example, while their sums fit in cache.
void fill_histograms(const KernelContext& c, std::span<const Column> columns, const HistogramLayout& layout) {
  constexpr int64_t cached_sums = (1 << 19) / sizeof(double), widest_group = 32;
  const Batch batch(c, layout.nodes);
  const int64_t count = std::ssize(columns), column_size = batch.node_count() * layout.buckets * batch.width();
  const int64_t wanted = std::min(cached_sums / (column_size + 1), (count - 1) / c.pool().threads() + 1);
  const int64_t group_size = std::clamp<int64_t>(wanted, 1, widest_group);
  const int64_t cycles = group_size * (2 * batch.size() + layout.nodes * layout.buckets) * batch.width();
  c.pool().for_ranges((count + group_size - 1) / group_size, cycles, [&](int64_t begin, int64_t end) {
    std::vector<double> sums;
    for (int64_t first = begin * group_size; first < end * group_size; first += group_size) {
      const std::span<const Column> group = columns.subspan(first, std::min(group_size, count - first));
      sums.assign(group.size() * column_size, 0);
      accumulator_for(batch)(batch, group, layout, sums.data());
      for (size_t i = 0; i < group.size(); ++i)
        write_histograms(batch, group[i], layout, sums.data() + i * column_size);
    }
  });
}

void summary_rule(ShapeContext& c) {
  const int64_t examples = batch_shape(c).examples;
  fitted_shape(c, 1, {examples, 1}, "gradients");
  fitted_shape(c, 2, {examples, 1}, "hessians");
  for (int input = 3; input < c.input_count(); ++input) fitted_shape(c, input, {examples}, "each bucketized feature");
  c.set_output(0, {c.input_count() - 3, size_attr(c.attrs(), "max_splits"), size_attr(c.attrs(), "num_buckets"), 2});
}

void summary_kernel(KernelContext& c) {
  const Shape& shape = c.output_shape(0);
  const Dims strides = dense_strides(shape);
  float* const sums = c.output(0).values<float>().data();
  std::vector<Column> columns;
  for (const Buckets& feature : bucket_inputs(c, 3))
    columns.push_back({feature, 0, sums + columns.size() * strides[0]});
  fill_histograms(c, columns,
                  {.nodes = shape[1], .buckets = shape[2], .has_missing = false, .node_stride = strides[1]});
}

void aggregate_rule(ShapeContext& c) {
  const auto [examples, width] = batch_shape(c);
  const int64_t dimensions = fitted_shape(c, 3, {examples, unknown}, "feature")[1];
  c.set_output(0, {size_attr(c.attrs(), "max_splits"), dimensions, size_attr(c.attrs(), "num_buckets") + 1, width});
}

void aggregate_kernel(KernelContext& c) {
  const Shape& shape = c.output_shape(0);
  const std::span<float> sums = c.output(0).values<float>();
  if (sums.empty()) return;
  const Dims strides = dense_strides(shape);
  std::vector<Column> columns;
  columns.reserve(shape[1]);
  for (int64_t i = 0; i < shape[1]; ++i) columns.push_back({Buckets(c.input(3)), i, &sums[i * strides[1]]});
  fill_histograms(c, columns, {.nodes = shape[0], .buckets = shape[2], .has_missing = true, .node_stride = strides[0]});
}

void sparse_rule(ShapeContext& c) {
  batch_shape(c);
  const int64_t entries = fitted_shape(c, 3, {unknown, 2}, "feature_indices")[0];
  fitted_shape(c, 4, {entries}, "feature_values");
  fitted_shape(c, 5, {2}, "feature_shape");
  c.set_output(0, {unknown, 4});
  c.set_output(1, {unknown});
  c.set_output(2, {4});
}

/// A value that a sparse feature has.
struct Entry {
  int32_t dimension;
  int32_t bucket;
  int32_t example;

  friend auto operator<=>(const Entry&, const Entry&) = default;
};

/// One node's examples, and then their sums in sparse form.
struct SparseNode {
  /// The missing values' sums are what the entries leave of the total, so the time does not grow with their number.
  void summarize(const Batch& batch, int32_t dimensions, int32_t last_bucket) {
    std::ranges::sort(entries);
    std::vector<double> sums(batch.width()), rest;
    auto entry = entries.begin();
    for (int32_t dimension = 0; dimension < dimensions; ++dimension) {
      const auto first = entry;
      const auto is_in_dimension = [&] { return entry != entries.end() && entry->dimension == dimension; };
      rest = total;
      while (is_in_dimension()) {
        const int32_t bucket = entry->bucket;
        std::ranges::fill(sums, 0);
        for (; is_in_dimension() && entry->bucket == bucket; ++entry) batch.add(entry->example, sums.data());
        std::ranges::transform(rest, sums, rest.begin(), std::minus());
        append(dimension, bucket, sums);
      }
      if (entry - first < examples) append(dimension, last_bucket, rest);
    }
  }

  void append(int32_t dimension, int32_t bucket, std::span<const double> sums) {
    for (int32_t i = 0; i < std::ssize(sums); ++i) {
      indices.insert(indices.end(), {id, dimension, bucket, i});
      values.push_back(static_cast<float>(sums[i]));
    }
  }

  int32_t id = 0;
  int64_t examples = 0;
  std::vector<double> total;
  std::vector<Entry> entries;
  std::vector<int32_t> indices;
  std::vector<float> values;
};

/// The nodes that have examples, in order, each with its entries.
std::vector<SparseNode> sort_into_nodes(const KernelContext& c, const Batch& batch, int32_t dimensions,
                                        int32_t last_bucket) {
  std::map<int32_t, SparseNode> nodes;
  std::vector<SparseNode*> node_of(batch.size());
  for (int64_t example = 0; example < batch.size(); ++example) {
    SparseNode& node = *(node_of[example] = &nodes[batch.node(example)]);
    node.id = batch.node(example);
    node.total.resize(batch.width());
    batch.add(example, node.total.data());
    ++node.examples;
  }
  const auto indices = c.input(3).values<int32_t>(), buckets = c.input(4).values<int32_t>();
  for (size_t i = 0; i < buckets.size(); ++i) {
    const int32_t example = indices[2 * i], dimension = indices[2 * i + 1];
    check_id(example, 0, batch.size(), "example");
    check_id(dimension, 0, dimensions, "feature dimension");
    check_id(buckets[i], missing, last_bucket + 1, "bucket");
    if (i > 0 && std::tie(example, dimension) <= std::tie(indices[2 * i - 2], indices[2 * i - 1])) {
      throw InvalidArgument("feature_indices must increase, but row {} is [{}, {}]", i, example, dimension);
    }
    if (buckets[i] == missing || buckets[i] == last_bucket) continue;
    node_of[example]->entries.push_back({dimension, buckets[i], example});
  }
  std::vector<SparseNode> ordered;
  ordered.reserve(nodes.size());
  for (auto& [id, node] : nodes) ordered.push_back(std::move(node));
  return ordered;
}

void set_sparse_outputs(KernelContext& c, std::span<const SparseNode> nodes) {
  int64_t count = 0;
  for (const SparseNode& node : nodes) count += std::ssize(node.values);
  auto index = c.allocate_output(0, {count, 4}).values<int32_t>().begin();
  auto value = c.allocate_output(1, {count}).values<float>().begin();
  for (const SparseNode& node : nodes) {
    index = std::ranges::copy(node.indices, index).out;
    value = std::ranges::copy(node.values, value).out;
  }
}

Kernel sparse_kernel(const Attrs& attrs) {
  const auto max_splits = static_cast<int32_t>(size_attr(attrs, "max_splits"));
  const auto buckets = static_cast<int32_t>(size_attr(attrs, "num_buckets"));
  return [=](KernelContext& c) {
    constexpr int64_t entry_cycles = 100;
    const Batch batch(c, max_splits);
    const int32_t dimensions = c.input(5).values<int32_t>()[1];
    check_id(dimensions, 0, INT32_MAX, "the number of feature dimensions");
    std::vector<SparseNode> nodes = sort_into_nodes(c, batch, dimensions, buckets);
    const int64_t count = std::ssize(nodes);
    if (count * dimensions > INT32_MAX / batch.width()) {
      throw ResourceExhausted("{} nodes and {} feature dimensions make over 2^31 sums", count, dimensions);
    }
    const int64_t cycles = entry_cycles * (c.input(4).size() / (count + 1) + dimensions + 1);
    c.pool().for_ranges(count, cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) nodes[i].summarize(batch, dimensions, buckets);
    });
    set_sparse_outputs(c, nodes);
    c.set_output(2, vector_tensor<int32_t>({max_splits, dimensions, buckets + 1, static_cast<int32_t>(batch.width())}));
  };
}

}  // namespace
}  // namespace trees

OpTable tree_statistics_ops() {
  using namespace trees;
  return {
      tree_op("BoostedTreesMakeStatsSummary", summary_rule, summary_kernel),
      tree_op("BoostedTreesAggregateStats", aggregate_rule, aggregate_kernel),
      tree_op("BoostedTreesSparseAggregateStats", sparse_rule, sparse_kernel),
  };
}

}  // namespace runnel
