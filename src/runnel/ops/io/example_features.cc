#include "runnel/ops/io/example_features.h"

#include <algorithm>
#include <numeric>
#include <string>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/ragged/row_splits.h"

namespace runnel {
namespace {

int list_length(const Attrs& attrs, std::string_view name) {
  return attrs.find(name) ? static_cast<int>(attrs.get<std::vector<DType>>(name).size()) : 0;
}

void read_fixed(FeatureColumn column, const Shape& shape, const Tensor& fallback, Tensor& values) {
  if (fallback.size() > 0 && fallback.shape() != shape) {
    throw InvalidArgument("its default has shape {}, not {}", fallback.shape(), shape);
  }
  const int64_t width = shape.size();
  const size_t row_bytes = width * size_of(values.dtype());
  for (int64_t i = 0; i < std::ssize(column); ++i) {
    if (column[i].dtype() == DType::invalid) {
      if (fallback.size() == 0) throw InvalidArgument("example {} lacks it, and it has no default", i);
      RowCopier(fallback, values, width)(0, i);
    } else if (column[i].size() == width) {
      column[i].read(values.bytes().data() + i * row_bytes);
    } else {
      throw InvalidArgument("example {} has {} values, but shape {} takes {}", i, column[i].size(), shape, width);
    }
  }
}

/// For a shape whose first size is unknown, which becomes the largest that any example needs.
Tensor read_padded(FeatureColumn column, const Shape& batch, const Shape& shape, const Tensor& padding) {
  if (padding.size() != 1) throw InvalidArgument("its padding must be one element, not {}", padding);
  const int64_t step = shape.slice(1, shape.rank()).size();
  int64_t longest = 0;
  for (size_t i = 0; i < column.size(); ++i) {
    const int64_t count = column[i].size();
    if (step == 0 ? count != 0 : count % step != 0) {
      throw InvalidArgument("example {} has {} values, but shape {} takes a multiple of {}", i, count, shape, step);
    }
    longest = std::max(longest, count);
  }
  Tensor values(padding.dtype(), concatenate(batch, with_size(shape, 0, step == 0 ? 0 : longest / step)));
  fill_with(values, padding.reshaped({}), ThreadPool::serial());
  const size_t row_bytes = longest * size_of(values.dtype());
  for (size_t i = 0; i < column.size(); ++i) column[i].read(values.bytes().data() + i * row_bytes);
  return values;
}

/// One call of a kernel. Its features are numbered as its keys are: the sparse ones, the dense, and then the ragged.
class Parse {
 public:
  Parse(KernelContext& c, const FeatureLayout& layout, int first_default)
      : c_(c), layout_(layout), first_default_(first_default) {}

  void run(const FeatureKeys& keys) {
    if (const int count = layout_.count(); std::ssize(keys) != count) {
      throw InvalidArgument("there are {} keys for {} features", keys.size(), count);
    }
    const ExampleBatch batch(c_.input(0).values<std::string>(), keys, c_.pool());
    // Here and not in the threads, since an output may have a place in the run's arena.
    for (int i = 0; i < layout_.dense; ++i) {
      fixed_.push_back(layout_.dense_shapes[i].is_known() ? &c_.output(layout_.dense_output(i)) : nullptr);
    }
    if (layout_.count() > layout_.dense || std::ranges::count(fixed_, nullptr) > 0)
      results_.resize(layout_.output_count());
    c_.pool().for_ranges(std::ssize(keys), 100 + 40 * c_.input(0).size(), [&](int64_t first, int64_t last) {
      for (auto feature = static_cast<int>(first); feature < last; ++feature) {
        try {
          read(feature, batch.column(feature));
        } catch (...) {
          rethrow_with_context(fmt::format("feature {:?}", keys[feature]));
        }
      }
    });
    for (int i = 0; i < std::ssize(results_); ++i) {
      if (results_[i].valid()) c_.set_output(i, std::move(results_[i]));
    }
  }

 private:
  bool is_dense_output(int output) const {
    return output >= layout_.dense_output(0) && output < layout_.ragged_output(0);
  }

  void read(int feature, FeatureColumn column) {
    const int output = (feature < layout_.sparse ? 1 : 2) * layout_.sparse + feature;
    const DType dtype = c_.output_dtype(output);
    check_feature_types(column, dtype, "example");
    if (is_dense_output(output)) return read_dense(feature - layout_.sparse, column);
    const std::vector<int64_t> splits = splits_of(column);
    results_[output] = joined_values(column, splits, dtype);
    if (feature < layout_.sparse) return set_sparse_layout(feature, splits);
    const int splits_output = output + layout_.ragged;
    const int64_t count = c_.input(0).rank() == 0 ? 0 : std::ssize(splits);  // A lone example has no rows.
    results_[splits_output] =
        Tensor::from_indices(c_.output_dtype(splits_output), std::span(splits).first(count), {count});
  }

  void read_dense(int dense, FeatureColumn column) {
    const Shape& shape = layout_.dense_shapes[dense];
    const Tensor& fallback = c_.input(first_default_ + dense);
    if (fixed_[dense]) return read_fixed(column, shape, fallback, *fixed_[dense]);
    results_[layout_.dense_output(dense)] = read_padded(column, c_.input(0).shape(), shape, fallback);
  }

  void set_sparse_layout(int sparse, std::span<const int64_t> splits) {
    Tensor& indices = results_[sparse];
    Tensor& shape = results_[2 * layout_.sparse + sparse];
    if (c_.input(0).rank() == 1) {
      indices = sparse_indices_of(splits);
      shape = sparse_shape_of(splits);
    } else {
      indices = Tensor(DType::int64, {splits.back(), 1});
      std::iota(indices.values<int64_t>().begin(), indices.values<int64_t>().end(), 0);
      shape = scalar(splits.back()).reshaped({1});
    }
  }

  KernelContext& c_;
  const FeatureLayout& layout_;
  int first_default_;
  SmallVector<Tensor*, 16> fixed_;  // The output of each dense feature whose shape is known, or else null.
  std::vector<Tensor> results_;     // The other outputs.
};

}  // namespace

FeatureLayout::FeatureLayout(const Attrs& attrs, const Names& names)
    : dense_shapes(attrs.get<std::vector<Shape>>(names.dense_shapes)),
      sparse(list_length(attrs, names.sparse_types)),
      dense(list_length(attrs, names.dense_types)),
      ragged(list_length(attrs, names.ragged_types)) {
  if (attrs.get<int64_t>(names.sparse_count) != sparse || std::ssize(dense_shapes) != dense ||
      list_length(attrs, names.split_types) != ragged) {
    throw InvalidArgument("the attributes disagree about the {} sparse, {} dense and {} ragged features", sparse, dense,
                          ragged);
  }
  for (const Shape& shape : dense_shapes) {
    if (!shape.has_rank() || (shape.rank() > 0 && !shape.slice(1, shape.rank()).is_known())) {
      throw InvalidArgument("only the first size of a dense shape may be unknown, but one is {}", shape);
    }
  }
}

void add_keys(const KernelContext& c, int input, int count, FeatureKeys& keys) {
  const std::span<const std::string> given = c.input(input).values<std::string>();
  if (std::ssize(given) != count)
    throw InvalidArgument("input {} must hold {} keys, not {}", input, count, given.size());
  keys.insert(keys.end(), given.begin(), given.end());
}

void check_example_names(const ShapeContext& c) {
  const int64_t names = c.shape(1).size();
  if (c.shape(1).rank() > 1 || (names > 0 && !c.shape(1).compatible_with(c.shape(0)))) {
    throw InvalidArgument("names must be empty or have the examples' shape {}, not {}", c.shape(0), c.shape(1));
  }
}

void set_feature_shapes(ShapeContext& c, const FeatureLayout& layout, const Shape& batch) {
  const int64_t rank = batch.has_rank() ? batch.rank() + 1 : unknown;
  for (int i = 0; i < layout.sparse; ++i) {
    c.set_output(i, {unknown, rank});
    c.set_output(layout.sparse + i, {unknown});
    c.set_output(2 * layout.sparse + i, {rank});
  }
  for (int i = 0; i < layout.dense; ++i)
    c.set_output(layout.dense_output(i), concatenate(batch, layout.dense_shapes[i]));
  for (int i = 0; i < layout.ragged; ++i) {
    c.set_output(layout.ragged_output(i), {unknown});
    c.set_output(layout.ragged_output(layout.ragged + i), {batch.is_scalar() ? 0 : add_sizes(batch.size(), 1)});
  }
}

void parse_features(KernelContext& c, const FeatureLayout& layout, const FeatureKeys& keys, int first_default) {
  Parse(c, layout, first_default).run(keys);
}

void check_feature_types(FeatureColumn column, DType dtype, std::string_view item) {
  for (size_t i = 0; i < column.size(); ++i) {
    if (const DType found = column[i].dtype(); found != dtype && found != DType::invalid) {
      throw InvalidArgument("{} {} has it as {}, not {}", item, i, found, dtype);
    }
  }
}

std::vector<int64_t> splits_of(FeatureColumn column) {
  std::vector<int64_t> splits(column.size() + 1);
  for (size_t i = 0; i < column.size(); ++i) splits[i + 1] = splits[i] + column[i].size();
  return splits;
}

Tensor joined_values(FeatureColumn column, std::span<const int64_t> splits, DType dtype) {
  Tensor values(dtype, {splits.back()});
  const size_t width = size_of(dtype);
  for (size_t i = 0; i < column.size(); ++i) column[i].read(values.bytes().data() + splits[i] * width);
  return values;
}

}  // namespace runnel
