// Feature crosses: in each row, every way to take one value from each of several sparse and dense matrices.

#include <farmhash.h>

#include <string>
#include <vector>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/strings/murmur.h"

namespace runnel {
namespace {

/// The inputs are the sparse matrices' indices, values and shapes, and then the dense matrices.
struct InputCounts {
  explicit InputCounts(const Attrs& attrs)
      : sparse(static_cast<int>(attrs.get<int64_t>("N"))),
        dense(static_cast<int>(attrs.get<std::vector<DType>>("dense_types").size())) {
    if (const auto& types = attrs.get<std::vector<DType>>("sparse_types"); std::ssize(types) != sparse) {
      throw InvalidArgument("{} sparse inputs have {} vectors of values", sparse, types.size());
    }
  }

  int sparse;
  int dense;
};

using Splits = std::vector<int64_t>;

struct Column {
  const Tensor* values;  // Null in a shape rule.
  Splits splits;
};

/// Entries after the first that is out of order are left out, as in TensorFlow.
Splits sparse_splits(const Tensor& indices, const Tensor& shape) {
  const int64_t rows = shape.values<int64_t>()[0];
  if (rows < 0) throw InvalidArgument("a sparse input has {} rows", rows);
  checked_byte_size(DType::int64, {rows});
  Splits splits(rows + 1);
  const std::span<const int64_t> places = indices.values<int64_t>();
  for (int64_t row = 0, entry = 0; row < rows; ++row) {
    while (2 * entry < indices.size() && places[2 * entry] == row) ++entry;
    splits[row + 1] = entry;
  }
  return splits;
}

Splits dense_splits(const Shape& shape) {
  checked_byte_size(DType::int64, {shape[0]});
  Splits splits(shape[0] + 1);
  for (int64_t row = 0; row <= shape[0]; ++row) splits[row] = multiply_sizes(row, shape[1]);
  return splits;
}

Splits crossed_splits(std::span<const Column> columns) {
  Splits splits(columns.empty() ? 1 : columns[0].splits.size());
  for (const Column& column : columns) {
    if (column.splits.size() != splits.size()) {
      throw InvalidArgument("one input has {} rows and another {}", splits.size() - 1, column.splits.size() - 1);
    }
  }
  for (size_t row = 1; row < splits.size(); ++row) {
    int64_t count = 1;
    for (const Column& column : columns) count = multiply_sizes(count, column.splits[row] - column.splits[row - 1]);
    splits[row] = add_sizes(splits[row - 1], count);
  }
  return splits;
}

void infer_layout(ShapeContext& c, int sparse, int dense) {
  std::vector<Column> columns;
  for (int i = 0; i < sparse; ++i) {
    const Tensor* shape = c.value(2 * sparse + i);
    if (!c.value(i) || !shape || shape->values<int64_t>()[0] > max_inferred_entries) return;
    columns.push_back({nullptr, sparse_splits(*c.value(i), *shape)});
  }
  for (int i = 0; i < dense; ++i) {
    const Shape& shape = c.shape(3 * sparse + i);
    if (!shape.is_known() || shape[0] > max_inferred_entries) return;
    columns.push_back({nullptr, dense_splits(shape)});
  }
  set_sparse_matrix_layout(c, crossed_splits(columns));
}

void cross_rule(ShapeContext& c) {
  const auto [sparse, dense] = InputCounts(c.attrs());
  for (int i = 0; i < sparse; ++i) {
    const Shape indices{c.with_rank(sparse + i, 1, "values")[0], 2};
    if (!c.shape(i).compatible_with(indices) || !c.shape(2 * sparse + i).compatible_with({2})) {
      throw InvalidArgument(
          "sparse input {} must be a matrix, but its indices, values and shape have shapes {}, {} and {}", i,
          c.shape(i), c.shape(sparse + i), c.shape(2 * sparse + i));
    }
  }
  for (int i = 0; i < dense; ++i) c.with_rank(3 * sparse + i, 2, "a dense input");
  if (c.input_count() > 3 * sparse + dense) c.with_rank(c.input_count() - 1, 0, "sep");
  set_sparse_matrix_shapes(c);
  if (!c.running()) infer_layout(c, sparse, dense);
}

std::vector<Column> read_columns(const KernelContext& c, const InputCounts& counts) {
  std::vector<Column> columns;
  for (int i = 0; i < counts.sparse; ++i) {
    columns.push_back({&c.input(counts.sparse + i), sparse_splits(c.input(i), c.input(2 * counts.sparse + i))});
  }
  for (int i = 0; i < counts.dense; ++i) {
    const Tensor& values = c.input(3 * counts.sparse + i);
    columns.push_back({&values, dense_splits(values.shape())});
  }
  return columns;
}

/// Sets the outputs. `combine` makes one cross from the place of each column's value.
template <class T>
void set_crosses(KernelContext& c, std::span<const Column> columns, FunctionRef<T(const Dims&)> combine) {
  const Splits splits = crossed_splits(columns);
  c.set_output(0, sparse_indices_of(splits));
  c.set_output(2, sparse_shape_of(splits));
  const std::span<T> crosses = c.allocate_output(1, {splits.back()}).values<T>();
  Dims places(columns.size(), 0);
  for (size_t row = 0; row + 1 < splits.size(); ++row) {
    for (size_t i = 0; i < columns.size(); ++i) places[i] = columns[i].splits[row];
    for (int64_t cross = splits[row]; cross < splits[row + 1]; ++cross) {
      crosses[cross] = combine(places);
      // The last column changes fastest.
      for (size_t i = columns.size(); i-- > 0 && ++places[i] == columns[i].splits[row + 1];) {
        places[i] = columns[i].splits[row];
      }
    }
  }
}

void cross_as_text(KernelContext& c, std::span<const Column> columns, std::string_view separator) {
  set_crosses<std::string>(c, columns, [&](const Dims& places) {
    std::string text;
    for (size_t i = 0; i < columns.size(); ++i) {
      const Tensor& values = *columns[i].values;
      if (i > 0) text += separator;
      text += values.dtype() == DType::string ? values.values<std::string>()[places[i]]
                                              : std::to_string(values.values<int64_t>()[places[i]]);
    }
    return text;
  });
}

/// The hash of two fingerprints that models were trained with: Murmur's mixing, over the one word `next`.
uint64_t chain_fingerprints(uint64_t earlier, uint64_t next) {
  const uint64_t hash = ((earlier ^ murmur_multiplier) ^ murmur_scramble(next)) * murmur_multiplier;
  return murmur_finish(hash);
}

void cross_as_hashes(KernelContext& c, std::span<const Column> columns, uint64_t seed, uint64_t buckets) {
  std::vector<std::vector<uint64_t>> fingerprints;
  for (const Column& column : columns) {
    std::vector<uint64_t>& own = fingerprints.emplace_back();
    if (column.values->dtype() == DType::int64) {
      own.assign(column.values->values<int64_t>().begin(), column.values->values<int64_t>().end());
      continue;
    }
    for (const std::string& text : column.values->values<std::string>()) {
      own.push_back(util::Fingerprint64(text.data(), text.size()));
    }
  }
  set_crosses<int64_t>(c, columns, [&](const Dims& places) {
    uint64_t hash = seed;
    for (size_t i = 0; i < columns.size(); ++i) hash = chain_fingerprints(hash, fingerprints[i][places[i]]);
    return static_cast<int64_t>(hash % (buckets > 0 ? buckets : INT64_MAX));
  });
}

Kernel cross_kernel(const Attrs& attrs) {
  return [counts = InputCounts(attrs), seed = attrs.get<int64_t>("hash_key"),
          buckets = attrs.get<int64_t>("num_buckets")](KernelContext& c) {
    const std::vector<Column> columns = read_columns(c, counts);
    c.output_dtype(1) == DType::string ? cross_as_text(c, columns, "_X_") : cross_as_hashes(c, columns, seed, buckets);
  };
}

Kernel cross_v2_kernel(const Attrs& attrs) {
  return [counts = InputCounts(attrs)](KernelContext& c) {
    cross_as_text(c, read_columns(c, counts), c.input(c.input_count() - 1).item<std::string>());
  };
}

}  // namespace

OpTable cross_ops() {
  return {{.name = "SparseCross", .shape = cross_rule, .kernel = cross_kernel},
          {.name = "SparseCrossV2", .shape = cross_rule, .kernel = cross_v2_kernel}};
}

}  // namespace runnel
