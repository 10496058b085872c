// Choosing bucket boundaries from streams of weighted values, and putting values into buckets.

#include "runnel/ops/boosted_trees/created_resource.h"
#include "runnel/ops/boosted_trees/quantile_sketch.h"
#include "runnel/ops/boosted_trees/tree_arguments.h"

namespace runnel {
namespace trees {
namespace {

constexpr int64_t summary_columns = sizeof(RankedValue) / sizeof(float);
/// About how long a sketch takes over a value or a row.
constexpr int64_t value_cycles = 50;

struct QuantileStreams {
  static constexpr std::string_view kind = "quantile stream resource";

  void check_count(int features) const {
    if (features == std::ssize(sketches)) return;
    throw InvalidArgument("the op has {} features, but the resource has {} streams", features, sketches.size());
  }

  Precision precision;
  std::vector<QuantileSketch> sketches;
  std::vector<std::vector<float>> boundaries;
};

using QuantileResource = ResourceOf<QuantileStreams>;

/// Calls `body` for each of `count` jobs, which go over about so many `values` each.
void in_parallel(const KernelContext& c, int64_t count, int64_t values, FunctionRef<void(int)> body) {
  c.pool().for_ranges(count, (std::min<int64_t>(values, INT32_MAX) + 1) * value_cycles,
                      [&](int64_t begin, int64_t end) {
                        for (auto job = static_cast<int>(begin); job < end; ++job) body(job);
                      });
}

void set_summaries(KernelContext& c, FunctionRef<Summary(int)> summarize, int64_t values) {
  std::vector<Summary> summaries(c.output_count());
  in_parallel(c, c.output_count(), values, [&](int feature) { summaries[feature] = summarize(feature); });
  for (int feature = 0; feature < c.output_count(); ++feature) {
    const Summary& summary = summaries[feature];
    Tensor& output = c.allocate_output(feature, {std::ssize(summary), summary_columns});
    std::copy_n(std::as_bytes(std::span(summary)).data(), output.bytes().size(), output.bytes().data());
  }
}

Summary summary_of(const Tensor& rows) {
  Summary summary(rows.shape()[0]);
  std::copy_n(rows.bytes().data(), rows.bytes().size(), std::as_writable_bytes(std::span(summary)).data());
  return summary;
}

void summaries_rule(ShapeContext& c) {
  for (int output = 0; output < c.output_count(); ++output) c.set_output(output, {unknown, summary_columns});
}

void summarize_rule(ShapeContext& c) {
  const int features = c.output_count();
  check_scalars(c, features + 1, {"epsilon"});
  const int64_t weights = c.shape(features).size();
  for (int feature = 0; feature < features; ++feature) {
    const int64_t values = c.shape(feature).size();
    if (values == unknown || weights == unknown || weights == 1 || weights == values) continue;
    throw InvalidArgument("feature {} has {} values, but there are {} example_weights. Give one, or one for each.",
                          feature, values, weights);
  }
  summaries_rule(c);
}

void summarize_kernel(KernelContext& c) {
  const int features = c.output_count();
  const auto summarize = [&](int feature) {
    const Tensor& values = c.input(feature);
    QuantileSketch sketch;
    sketch.add(values.values<float>(), c.input(features).values<float>(),
               Precision(c.input(features + 1).item<float>(), values.size() + 1));
    return sketch.finish();
  };
  set_summaries(c, summarize, c.input(0).size());
}

void create_rule(ShapeContext& c) { check_scalars(c, 1, {"epsilon", "num_streams"}); }

Kernel create_kernel(const Attrs& attrs) {
  return [max_elements = attrs.get<int64_t>("max_elements")](KernelContext& c) {
    constexpr int64_t too_many = 1 << 24;  // Each stream is an input of the op that feeds them.
    const int64_t streams = c.input(2).as_index();
    check_id(streams, 0, too_many, "num_streams");
    c.object<QuantileResource>(0).create({Precision(c.input(1).item<float>(), max_elements),
                                          std::vector<QuantileSketch>(streams),
                                          std::vector<std::vector<float>>(streams)});
  };
}

void add_rule(ShapeContext& c) {
  for (int input = 1; input < c.input_count(); ++input) fitted_shape(c, input, {unknown, summary_columns}, "a summary");
}

void add_kernel(KernelContext& c) {
  c.object<QuantileResource>(0).change([&](QuantileStreams& streams) {
    const int features = c.input_count() - 1;
    streams.check_count(features);
    in_parallel(c, features, streams.precision.block(), [&](int feature) {
      streams.sketches[feature].add(summary_of(c.input(1 + feature)), streams.precision);
    });
  });
}

void flush_summaries_kernel(KernelContext& c) {
  c.object<QuantileResource>(0).change([&](QuantileStreams& streams) {
    streams.check_count(c.output_count());
    set_summaries(c, [&](int feature) { return streams.sketches[feature].finish(); }, streams.precision.block());
  });
}

void flush_rule(ShapeContext& c) { check_scalars(c, 1, {"num_buckets"}); }

Kernel flush_kernel(const Attrs& attrs) {
  return [wants_quantiles = attrs.get<bool>("generate_quantiles")](KernelContext& c) {
    const int64_t buckets = c.input(1).as_index();
    check_id(buckets, 1, INT32_MAX, "num_buckets");
    c.object<QuantileResource>(0).change([&](QuantileStreams& streams) {
      in_parallel(c, std::ssize(streams.sketches), streams.precision.block(), [&](int feature) {
        Summary summary = streams.sketches[feature].finish();
        streams.boundaries[feature] =
            wants_quantiles ? pick_quantiles(summary, buckets) : pick_boundaries(std::move(summary), buckets);
      });
    });
  };
}

void boundaries_rule(ShapeContext& c) {
  for (int output = 0; output < c.output_count(); ++output) c.set_output(output, {unknown});
}

void boundaries_kernel(KernelContext& c) {
  c.object<QuantileResource>(0).read([&](const QuantileStreams& streams) {
    streams.check_count(c.output_count());
    for (int i = 0; i < c.output_count(); ++i) c.set_output(i, vector_tensor(streams.boundaries[i]));
  });
}

void restore_rule(ShapeContext& c) {
  for (int input = 1; input < c.input_count(); ++input) c.with_rank(input, 1, "bucket_boundaries");
}

void restore_kernel(KernelContext& c) {
  c.object<QuantileResource>(0).change([&](QuantileStreams& streams) {
    streams.check_count(c.input_count() - 1);
    for (int input = 1; input < c.input_count(); ++input) {
      const std::span<const float> boundaries = c.input(input).values<float>();
      streams.boundaries[input - 1].assign(boundaries.begin(), boundaries.end());
    }
  });
}

void bucketize_rule(ShapeContext& c) {
  const int features = c.output_count();
  for (int feature = 0; feature < features; ++feature) {
    c.with_rank(features + feature, 1, "bucket_boundaries");
    if (!c.shape(feature).has_rank()) {
      c.set_output(feature, {unknown});
      continue;
    }
    const Shape wanted = c.shape(feature).rank() == 2 ? Shape{unknown, 1} : Shape{unknown};
    c.set_output(feature, {fitted_shape(c, feature, wanted, "float_values")[0]});
  }
}

/// Gives each value the number of the first boundary that is not below it, or else of the last.
/// A few binary searches go in step and without branches, so that their loads overlap.
void find_buckets(std::span<const float> values, std::span<const float> boundaries, std::span<int32_t> buckets) {
  constexpr size_t together = 256;
  std::ranges::fill(buckets, 0);
  for (size_t first = 0; first < values.size(); first += together) {
    const size_t last = std::min(first + together, values.size());
    for (auto left = static_cast<int32_t>(boundaries.size()); left > 1; left -= left / 2) {
      const int32_t half = left / 2;
      for (size_t i = first; i < last; ++i) buckets[i] += half * int{boundaries[buckets[i] + half - 1] < values[i]};
    }
  }
}

void bucketize_kernel(KernelContext& c) {
  constexpr int64_t piece = 1 << 12;
  struct Piece {
    std::span<const float> values, boundaries;
    std::span<int32_t> buckets;
  };
  std::vector<Piece> pieces;
  int64_t total = 0;
  for (int feature = 0; feature < c.output_count(); ++feature) {
    const auto values = c.input(feature).values<float>(),
               boundaries = c.input(c.output_count() + feature).values<float>();
    const auto buckets = c.output(feature).values<int32_t>();
    for (int64_t first = 0; first < std::ssize(values); first += piece) {
      const int64_t size = std::min(piece, std::ssize(values) - first);
      pieces.push_back({values.subspan(first, size), boundaries, buckets.subspan(first, size)});
    }
    total += std::ssize(values);
  }
  in_parallel(c, std::ssize(pieces), total / (std::ssize(pieces) + 1),
              [&](int i) { find_buckets(pieces[i].values, pieces[i].boundaries, pieces[i].buckets); });
}

}  // namespace
}  // namespace trees

OpTable quantile_ops() {
  using namespace trees;
  return {
      QuantileResource::handle_op("BoostedTreesQuantileStreamResourceHandleOp"),
      QuantileResource::is_initialized_op("IsBoostedTreesQuantileStreamResourceInitialized"),
      tree_op("BoostedTreesCreateQuantileStreamResource", create_rule, create_kernel),
      tree_op("BoostedTreesMakeQuantileSummaries", summarize_rule, summarize_kernel),
      tree_op("BoostedTreesQuantileStreamResourceAddSummaries", add_rule, add_kernel),
      tree_op("BoostedTreesFlushQuantileSummaries", summaries_rule, flush_summaries_kernel),
      tree_op("BoostedTreesQuantileStreamResourceFlush", flush_rule, flush_kernel),
      tree_op("BoostedTreesQuantileStreamResourceGetBucketBoundaries", boundaries_rule, boundaries_kernel),
      tree_op("BoostedTreesQuantileStreamResourceDeserialize", restore_rule, restore_kernel),
      tree_op("BoostedTreesBucketize", bucketize_rule, bucketize_kernel),
  };
}

}  // namespace runnel
