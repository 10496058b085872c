// Ops that parse tf.SequenceExample messages. The context's outputs come first, as those of an Example. Then come the
// feature lists' sparse indices, values and shapes, their dense values and lengths, and their ragged values and splits.

#include <algorithm>
#include <string>
#include <vector>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/io/example_features.h"
#include "runnel/ops/ragged/row_splits.h"

namespace runnel {
namespace {

using Texts = std::vector<std::string>;

struct SequenceLayout {
  /// `has_lengths` is false for the one op that gives no lengths of the dense lists.
  SequenceLayout(const Attrs& attrs, bool has_lengths)
      : context(attrs, {"Ncontext_sparse", "context_sparse_types", "Tcontext_dense", "context_dense_shapes",
                        "context_ragged_value_types", "context_ragged_split_types"}),
        lists(attrs,
              {"Nfeature_list_sparse", "feature_list_sparse_types", "feature_list_dense_types",
               "feature_list_dense_shapes", "feature_list_ragged_value_types", "feature_list_ragged_split_types"}),
        has_lengths(has_lengths) {
    if (attrs.get_or<int64_t>("Ncontext_dense", context.dense) != context.dense ||
        attrs.get<int64_t>("Nfeature_list_dense") != lists.dense) {
      throw InvalidArgument("the attributes disagree about the {} dense features and {} dense lists", context.dense,
                            lists.dense);
    }
    for (const FeatureLayout* layout : {&context, &lists}) {
      for (const Shape& shape : layout->dense_shapes) {
        if (!shape.is_known()) throw InvalidArgument("a dense shape must be fully known, but one is {}", shape);
      }
    }
  }

  // `part` picks among a kind's outputs: indices, values and shapes; values and lengths; values and both splits.
  int sparse_output(int list, int part) const { return context.output_count() + part * lists.sparse + list; }
  int dense_output(int list, int part) const { return sparse_output(0, 3) + part * lists.dense + list; }
  int ragged_output(int list, int part) const { return dense_output(0, 2) + part * lists.ragged + list; }

  FeatureLayout context;
  FeatureLayout lists;
  bool has_lengths;
};

/// `batch` is a scalar's shape or a vector's.
void set_shapes(ShapeContext& c, const Shape& batch, bool has_lengths) {
  const SequenceLayout layout(c.attrs(), has_lengths);
  set_feature_shapes(c, layout.context, batch);
  const int64_t rank = batch.has_rank() ? batch.rank() + 2 : unknown;
  for (int i = 0; i < layout.lists.sparse; ++i) {
    c.set_output(layout.sparse_output(i, 0), {unknown, rank});
    c.set_output(layout.sparse_output(i, 1), {unknown});
    c.set_output(layout.sparse_output(i, 2), {rank});
  }
  for (int i = 0; i < layout.lists.dense; ++i) {
    c.set_output(layout.dense_output(i, 0), concatenate(batch, with_axis(layout.lists.dense_shapes[i], 0, unknown)));
    if (has_lengths) c.set_output(layout.dense_output(i, 1), batch);
  }
  for (int i = 0; i < layout.lists.ragged; ++i) {
    c.set_output(layout.ragged_output(i, 0), {unknown});
    c.set_output(layout.ragged_output(i, 1), {batch.is_scalar() ? 0 : add_sizes(batch.size(), 1)});
    c.set_output(layout.ragged_output(i, 2), {unknown});
  }
}

/// The keys that one call asks for, wherever its op keeps them.
struct Request {
  FeatureKeys context_keys;
  FeatureKeys list_keys;
  std::vector<bool> may_be_missing;  // For each dense list.
  int first_default = 0;
};

/// Sets the outputs for the feature lists of one call.
class ListWriter {
 public:
  ListWriter(KernelContext& c, const SequenceLayout& layout) : c_(c), layout_(layout), batch_(c.input(0).shape()) {}

  void write_sparse(int list, const FeatureLists& found) const {
    const std::vector<int64_t> starts = write_values(layout_.sparse_output(list, 1), found);
    const int rank = batch_.rank() + 2;
    int64_t* indices =
        c_.allocate_output(layout_.sparse_output(list, 0), {starts.back(), rank}).values<int64_t>().data();
    for_each_example(found, [&](int64_t example, FeatureColumn steps) {
      int64_t* index = indices + starts[found.splits[example]] * rank;
      for (int64_t step = 0; step < std::ssize(steps); ++step) {
        for (int64_t place = 0; place < steps[step].size(); ++place) {
          if (!batch_.is_scalar()) *index++ = example;
          *index++ = step;
          *index++ = place;
        }
      }
    });
    const int64_t sizes[] = {batch_.size(), longest_row(found.splits), longest_row(starts)};
    write_indices(layout_.sparse_output(list, 2), std::span(sizes).last(rank), {rank});
  }

  void write_dense(int list, const FeatureLists& found, bool may_be_missing) const {
    if (found.first_lacking && !may_be_missing) {
      throw InvalidArgument("example {} lacks it. Put it in feature_list_dense_missing_assumed_empty to allow that.",
                            *found.first_lacking);
    }
    const int output = layout_.dense_output(list, 0);
    const DType dtype = c_.output_dtype(output);
    const Shape& shape = layout_.lists.dense_shapes[list];
    check_steps(found, dtype, shape);
    const int64_t longest = longest_row(found.splits);
    Tensor values = Tensor::zeros(dtype, concatenate(batch_, with_axis(shape, 0, longest)));
    const size_t step_bytes = shape.size() * size_of(dtype);
    std::vector<int64_t> lengths(batch_.size());
    for_each_example(found, [&, rows = values.bytes().data()](int64_t example, FeatureColumn steps) {
      int64_t row = example * longest;
      for (const Feature& step : steps) step.read(rows + row++ * step_bytes);
      lengths[example] = std::ssize(steps);
    });
    c_.set_output(output, std::move(values));
    if (layout_.has_lengths) write_indices(layout_.dense_output(list, 1), lengths, batch_);
  }

  void write_ragged(int list, const FeatureLists& found) const {
    const std::vector<int64_t> starts = write_values(layout_.ragged_output(list, 0), found);
    const int64_t outer = batch_.is_scalar() ? 0 : std::ssize(found.splits);  // A lone example has no rows.
    write_indices(layout_.ragged_output(list, 1), std::span(found.splits).first(outer), {outer});
    write_indices(layout_.ragged_output(list, 2), starts, {std::ssize(starts)});
  }

 private:
  static FeatureColumn steps_of(const FeatureLists& found, int64_t example) {
    return std::span(found.steps).subspan(found.splits[example], found.splits[example + 1] - found.splits[example]);
  }

  void for_each_example(const FeatureLists& found, FunctionRef<void(int64_t, FeatureColumn)> visit) const {
    c_.pool().for_ranges(batch_.size(), 30 * mean_row_length(found.splits), [&](int64_t first, int64_t last) {
      for (int64_t example = first; example < last; ++example) visit(example, steps_of(found, example));
    });
  }

  void check_steps(const FeatureLists& found, DType dtype, const Shape& shape) const {
    check_feature_types(found.steps, dtype, "step");
    for (int64_t example = 0; example < batch_.size(); ++example) {
      for (const Feature& step : steps_of(found, example)) {
        if (step.size() == shape.size()) continue;
        throw InvalidArgument("a step of example {} has {} values, but shape {} takes {}", example, step.size(), shape,
                              shape.size());
      }
    }
  }

  /// Gives where each step's values start.
  std::vector<int64_t> write_values(int output, const FeatureLists& found) const {
    check_feature_types(found.steps, c_.output_dtype(output), "step");
    std::vector<int64_t> starts = splits_of(found.steps);
    c_.set_output(output, joined_values(found.steps, starts, c_.output_dtype(output)));
    return starts;
  }

  void write_indices(int output, std::span<const int64_t> values, Shape shape) const {
    c_.set_output(output, Tensor::from_indices(c_.output_dtype(output), values, std::move(shape)));
  }

  KernelContext& c_;
  const SequenceLayout& layout_;
  Shape batch_;
};

void parse(KernelContext& c, const SequenceLayout& layout, const Request& request) {
  const FeatureLayout& lists = layout.lists;
  if (std::ssize(request.list_keys) != lists.count() || std::ssize(request.may_be_missing) != lists.dense) {
    throw InvalidArgument("there are {} keys for {} feature lists, and {} flags for the {} dense ones",
                          request.list_keys.size(), lists.count(), request.may_be_missing.size(), lists.dense);
  }
  parse_features(c, layout.context, request.context_keys, request.first_default);
  const std::vector<FeatureLists> found =
      find_feature_lists(c.input(0).values<std::string>(), request.list_keys, c.pool());
  const ListWriter writer(c, layout);
  for (int i = 0; i < lists.count(); ++i) {
    try {
      if (i < lists.sparse) {
        writer.write_sparse(i, found[i]);
      } else if (const int dense = i - lists.sparse; dense < lists.dense) {
        writer.write_dense(dense, found[i], request.may_be_missing[dense]);
      } else {
        writer.write_ragged(dense - lists.dense, found[i]);
      }
    } catch (...) {
      rethrow_with_context(fmt::format("feature list {:?}", request.list_keys[i]));
    }
  }
}

/// For the ops that name the dense lists that may be missing, and have no ragged ones.
void allow_missing(std::span<const std::string> allowed, const FeatureLayout& lists, Request& request) {
  for (size_t i = lists.sparse; i < request.list_keys.size(); ++i) {
    request.may_be_missing.push_back(std::ranges::find(allowed, request.list_keys[i]) != allowed.end());
  }
}

Texts sparse_then_dense_keys(const Attrs& attrs, const std::string& group) {
  Texts keys = attrs.get<Texts>(group + "_sparse_keys");
  for (const std::string& key : attrs.get<Texts>(group + "_dense_keys")) keys.push_back(key);
  return keys;
}

void batch_rule(ShapeContext& c) {
  check_example_names(c);
  set_shapes(c, c.with_rank(0, 1, "serialized"), true);
}

Kernel batch_kernel(const Attrs& attrs) {
  return [layout = SequenceLayout(attrs, true), context = sparse_then_dense_keys(attrs, "context"),
          lists = sparse_then_dense_keys(attrs, "feature_list"),
          allowed = attrs.get<Texts>("feature_list_dense_missing_assumed_empty")](KernelContext& c) {
    Request request{{context.begin(), context.end()}, {lists.begin(), lists.end()}, {}, 2};
    allow_missing(allowed, layout.lists, request);
    parse(c, layout, request);
  };
}

void v2_rule(ShapeContext& c) {
  if (c.shape(0).rank() > 1) throw InvalidArgument("serialized must be a scalar or a vector, not {}", c.shape(0));
  check_example_names(c);
  set_shapes(c, c.shape(0), true);
}

Kernel v2_kernel(const Attrs& attrs) {
  return [layout = SequenceLayout(attrs, true)](KernelContext& c) {
    Request request;
    int input = 2;
    const auto add_group = [&](const FeatureLayout& group, FeatureKeys& keys) {
      for (const int count : {group.sparse, group.dense, group.ragged}) add_keys(c, input++, count, keys);
    };
    add_group(layout.context, request.context_keys);
    add_group(layout.lists, request.list_keys);
    const std::span<const bool> flags = c.input(input++).values<bool>();
    request.may_be_missing.assign(flags.begin(), flags.end());
    request.first_default = input;
    parse(c, layout, request);
  };
}

void single_rule(ShapeContext& c) {
  c.with_rank(1, 1, "feature_list_dense_missing_assumed_empty");
  set_shapes(c, c.with_rank(0, 0, "serialized"), false);
}

Kernel single_kernel(const Attrs& attrs) {
  return [layout = SequenceLayout(attrs, false)](KernelContext& c) {
    Request request;
    int input = 2;
    for (int i = 0; i < layout.context.count(); ++i) add_keys(c, input++, 1, request.context_keys);
    for (int i = 0; i < layout.lists.count(); ++i) add_keys(c, input++, 1, request.list_keys);
    request.first_default = input;
    allow_missing(c.input(1).values<std::string>(), layout.lists, request);
    parse(c, layout, request);
  };
}

}  // namespace

OpTable sequence_example_ops() {
  return {{.name = "ParseSequenceExample", .shape = batch_rule, .kernel = batch_kernel},
          {.name = "ParseSequenceExampleV2", .shape = v2_rule, .kernel = v2_kernel},
          {.name = "ParseSingleSequenceExample", .shape = single_rule, .kernel = single_kernel}};
}

}  // namespace runnel
