// Feature crosses: in each row, every way to take one value from each of several sparse, dense or ragged matrices.

#include <farmhash.h>
#include <highwayhash/sip_hash.h>

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/strings/murmur.h"

namespace runnel {
namespace {

int count_of(const Attrs& attrs, std::string_view types) {
  return static_cast<int>(attrs.get<std::vector<DType>>(types).size());
}

/// The inputs are the sparse matrices' indices, values and shapes, and then the dense matrices.
struct InputCounts {
  explicit InputCounts(const Attrs& attrs, std::string_view count = "N", std::string_view types = "sparse_types")
      : sparse(count_of(attrs, types)), dense(count_of(attrs, "dense_types")) {
    if (attrs.get<int64_t>(count) != sparse) {
      throw InvalidArgument("{} sparse inputs have {} vectors of values", attrs.get<int64_t>(count), sparse);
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

Splits dense_splits(const Shape& shape) { return even_splits(shape[0], shape[1]); }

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

/// The indices, values and shapes of `count` sparse matrices start at input `first`, and `dense` matrices follow.
void check_matrices(const ShapeContext& c, int first, int count, int dense) {
  for (int i = first; i < first + count; ++i) {
    const Shape indices{c.with_rank(count + i, 1, "values")[0], 2};
    if (!c.shape(i).compatible_with(indices) || !c.shape(2 * count + i).compatible_with({2})) {
      throw InvalidArgument(
          "sparse input {} must be a matrix, but its indices, values and shape have shapes {}, {} and {}", i - first,
          c.shape(i), c.shape(count + i), c.shape(2 * count + i));
    }
  }
  for (int i = 0; i < dense; ++i) c.with_rank(first + 3 * count + i, 2, "a dense input");
}

void cross_rule(ShapeContext& c) {
  const auto [sparse, dense] = InputCounts(c.attrs());
  check_matrices(c, 0, sparse, dense);
  set_sparse_matrix_shapes(c);
  if (!c.running()) infer_layout(c, sparse, dense);
}

void cross_v2_rule(ShapeContext& c) {
  c.with_rank(c.input_count() - 1, 0, "sep");
  cross_rule(c);
}

void salted_cross_rule(ShapeContext& c) {
  c.with_rank(c.input_count() - 3, 0, "num_buckets");
  c.with_rank(c.input_count() - 2, 0, "strong_hash");
  if (const Shape& salt = c.shape(c.input_count() - 1); !salt.compatible_with({2})) {
    throw InvalidArgument("salt must be two numbers, not of shape {}", salt);
  }
  cross_rule(c);
}

std::vector<Column> read_columns(const KernelContext& c, const InputCounts& counts, int first = 0) {
  std::vector<Column> columns;
  for (int i = first; i < first + counts.sparse; ++i) {
    columns.push_back({&c.input(counts.sparse + i), sparse_splits(c.input(i), c.input(2 * counts.sparse + i))});
  }
  for (int i = first; i < first + counts.dense; ++i) {
    const Tensor& values = c.input(3 * counts.sparse + i);
    columns.push_back({&values, dense_splits(values.shape())});
  }
  return columns;
}

struct Crosses {
  Splits splits;
  Tensor values;
};

void set_sparse_outputs(KernelContext& c, const Crosses& crosses) {
  c.set_output(0, sparse_indices_of(crosses.splits));
  c.set_output(1, crosses.values);
  c.set_output(2, sparse_shape_of(crosses.splits));
}

/// `combine` makes one cross from the place of each column's value.
template <class T, class Combine>
Crosses crosses_of(std::span<const Column> columns, ThreadPool& pool, const Combine& combine) {
  Splits splits = crossed_splits(columns);
  Tensor values(dtype_of<T>, {splits.back()});
  const std::span<T> crosses = values.values<T>();
  const int64_t row_cycles = 20 * std::ssize(columns) * mean_row_length(splits);
  pool.for_ranges(std::ssize(splits) - 1, row_cycles, [&](int64_t first, int64_t last) {
    Dims places(columns.size(), 0);
    for (int64_t row = first; row < last; ++row) {
      for (size_t i = 0; i < columns.size(); ++i) places[i] = columns[i].splits[row];
      for (int64_t cross = splits[row]; cross < splits[row + 1]; ++cross) {
        crosses[cross] = combine(places);
        // The last column changes fastest.
        for (size_t i = columns.size(); i-- > 0 && ++places[i] == columns[i].splits[row + 1];) {
          places[i] = columns[i].splits[row];
        }
      }
    }
  });
  return {std::move(splits), std::move(values)};
}

Crosses cross_as_text(std::span<const Column> columns, std::string_view separator, ThreadPool& pool) {
  return crosses_of<std::string>(columns, pool, [&](const Dims& places) {
    std::string text;
    for (size_t i = 0; i < columns.size(); ++i) {
      const Tensor& values = *columns[i].values;
      if (i > 0) text += separator;
      if (values.dtype() == DType::string) {
        text += values.values<std::string>()[places[i]];
      } else {
        text += std::to_string(values.values<int64_t>()[places[i]]);
      }
    }
    return text;
  });
}

/// The hash of two fingerprints that models were trained with: Murmur's mixing, over the one word `next`.
uint64_t chain_fingerprints(uint64_t earlier, uint64_t next) {
  const uint64_t hash = ((earlier ^ murmur_multiplier) ^ murmur_scramble(next)) * murmur_multiplier;
  return murmur_finish(hash);
}

struct Hashing {
  uint64_t hash_of(std::string_view bytes) const {
    if (!salt) return util::Fingerprint64(bytes.data(), bytes.size());
    return highwayhash::SipHash({(*salt)[0], (*salt)[1]}, bytes.data(), bytes.size());
  }

  /// An integer stands for itself unless it is hashed, and then TensorFlow reads only its low four bytes.
  std::vector<uint64_t> fingerprints_of(const Tensor& values) const {
    std::vector<uint64_t> fingerprints;
    fingerprints.reserve(values.size());
    if (values.dtype() == DType::string) {
      for (const std::string& text : values.values<std::string>()) fingerprints.push_back(hash_of(text));
      return fingerprints;
    }
    const bool is_hashed = salt || (hashes_sparse_integers && values.rank() == 1);
    for (const int64_t& number : values.values<int64_t>()) {
      fingerprints.push_back(is_hashed ? hash_of({reinterpret_cast<const char*>(&number), sizeof(int32_t)}) : number);
    }
    return fingerprints;
  }

  int64_t buckets = 0;
  /// Without one, a chain starts from the first column's fingerprint.
  std::optional<uint64_t> seed;
  bool hashes_sparse_integers = false;
  /// The key of SipHash, which then takes the place of FarmHash.
  std::optional<std::array<highwayhash::HH_U64, 2>> salt;
};

Crosses cross_as_hashes(std::span<const Column> columns, const Hashing& hashing, ThreadPool& pool) {
  std::vector<std::vector<uint64_t>> fingerprints;
  for (const Column& column : columns) fingerprints.push_back(hashing.fingerprints_of(*column.values));
  const uint64_t buckets = hashing.buckets > 0 ? hashing.buckets : INT64_MAX;
  return crosses_of<int64_t>(columns, pool, [&](const Dims& places) {
    uint64_t hash = fingerprints[0][places[0]];
    if (hashing.seed) hash = chain_fingerprints(*hashing.seed, hash);
    for (size_t i = 1; i < columns.size(); ++i) hash = chain_fingerprints(hash, fingerprints[i][places[i]]);
    return static_cast<int64_t>(hash % buckets);
  });
}

Hashing keyed_hashing(const Attrs& attrs) {
  return {.buckets = attrs.get<int64_t>("num_buckets"), .seed = attrs.get<int64_t>("hash_key")};
}

Crosses cross_as(DType dtype, std::span<const Column> columns, const Hashing& hashing, ThreadPool& pool) {
  return dtype == DType::string ? cross_as_text(columns, "_X_", pool) : cross_as_hashes(columns, hashing, pool);
}

Kernel cross_kernel(const Attrs& attrs) {
  return [counts = InputCounts(attrs), hashing = keyed_hashing(attrs)](KernelContext& c) {
    set_sparse_outputs(c, cross_as(c.output_dtype(1), read_columns(c, counts), hashing, c.pool()));
  };
}

Kernel cross_v2_kernel(const Attrs& attrs) {
  return [counts = InputCounts(attrs)](KernelContext& c) {
    const auto& separator = c.input(c.input_count() - 1).item<std::string>();
    set_sparse_outputs(c, cross_as_text(read_columns(c, counts), separator, c.pool()));
  };
}

Kernel salted_cross_kernel(const Attrs& attrs) {
  return [counts = InputCounts(attrs)](KernelContext& c) {
    Hashing hashing{.buckets = c.input(c.input_count() - 3).as_index(), .hashes_sparse_integers = true};
    if (c.input(c.input_count() - 2).item<bool>()) {
      std::ranges::copy(c.input(c.input_count() - 1).values<int64_t>(), hashing.salt.emplace().begin());
    }
    set_sparse_outputs(c, cross_as_hashes(read_columns(c, counts), hashing, c.pool()));
  };
}

/// The ragged matrices' values and then their splits come before the other inputs. `order` spells the kind of each
/// column: R for ragged, S for sparse and D for dense.
struct RaggedInputs {
  explicit RaggedInputs(const Attrs& attrs)
      : ragged(count_of(attrs, "ragged_values_types")),
        others(attrs, "Nsparse", "sparse_values_types"),
        order(attrs.get<std::string>("input_order")) {
    if (const int splits = count_of(attrs, "ragged_splits_types"); splits != ragged) {
      throw InvalidArgument("{} ragged inputs have {} vectors of splits", ragged, splits);
    }
    const std::string kinds =
        std::string(ragged, 'R') + std::string(others.sparse, 'S') + std::string(others.dense, 'D');
    if (!std::ranges::is_permutation(order, kinds)) {
      throw InvalidArgument("input_order {:?} must have the letters of {:?}, one for each input", order, kinds);
    }
  }

  int ragged;
  InputCounts others;
  std::string order;
};

void ragged_cross_rule(ShapeContext& c) {
  const RaggedInputs inputs(c.attrs());
  check_matrices(c, 2 * inputs.ragged, inputs.others.sparse, inputs.others.dense);
  Shape splits{unknown};
  for (int i = 0; i < inputs.ragged; ++i) {
    c.with_rank(i, 1, "ragged values");
    splits = merge(splits, c.with_rank(inputs.ragged + i, 1, "row splits"));
  }
  for (int i = c.input_count() - inputs.others.dense; i < c.input_count(); ++i) {
    splits = merge(splits, {add_sizes(c.shape(i)[0], 1)});
  }
  c.set_output(0, {unknown});
  c.set_output(1, splits);
}

std::vector<Column> read_ordered_columns(const KernelContext& c, const RaggedInputs& inputs) {
  std::vector<Column> others = read_columns(c, inputs.others, 2 * inputs.ragged);
  std::vector<Column> columns;
  int ragged = 0;
  int sparse = 0;
  int dense = inputs.others.sparse;
  for (const char kind : inputs.order) {
    if (kind != 'R') {
      columns.push_back(std::move(others[kind == 'S' ? sparse++ : dense++]));
      continue;
    }
    const Dims splits = c.input(inputs.ragged + ragged).as_indices();
    check_row_splits(splits, c.input(ragged).size());
    columns.push_back({&c.input(ragged++), {splits.begin(), splits.end()}});
  }
  return columns;
}

Kernel ragged_cross_kernel(const Attrs& attrs) {
  return [inputs = RaggedInputs(attrs), hashing = keyed_hashing(attrs)](KernelContext& c) {
    const Crosses crosses = cross_as(c.output_dtype(0), read_ordered_columns(c, inputs), hashing, c.pool());
    c.set_output(0, crosses.values);
    c.set_output(1, Tensor::from_indices(c.output_dtype(1), crosses.splits, {std::ssize(crosses.splits)}));
  };
}

}  // namespace

OpTable cross_ops() {
  return {{.name = "SparseCross", .shape = cross_rule, .kernel = cross_kernel},
          {.name = "SparseCrossV2", .shape = cross_v2_rule, .kernel = cross_v2_kernel},
          {.name = "SparseCrossHashed", .shape = salted_cross_rule, .kernel = salted_cross_kernel},
          {.name = "RaggedCross", .shape = ragged_cross_rule, .kernel = ragged_cross_kernel}};
}

}  // namespace runnel
