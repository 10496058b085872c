#pragma once

// Looking up rows of a table by number. A table is a variable, an operand, or a vector of either, which are its shards.
// Only the rows that are asked for are read, and their gradient is sparse.

#include <functional>
#include <optional>
#include <vector>

#include "runnel/functions/sparse_operand.h"
#include "runnel/variables/partitioned_variable.h"

namespace runnel {
namespace nn {

/// Which of `n` shards holds a row.
enum class PartitionStrategy : uint8_t {
  /// Row `i` is in shard `i % n`.
  mod,
  /// The table is its shards one after another.
  div,
};

/// How the rows of one example become one.
enum class Combiner : uint8_t {
  /// Their weighted sum.
  sum,
  /// That over the sum of the weights.
  mean,
  /// That over the Euclidean norm of the weights.
  sqrt_n,
};

/// Options of `embedding_lookup`.
struct EmbeddingLookupOptions {
  PartitionStrategy strategy = PartitionStrategy::mod;
  /// A row with a greater Euclidean norm is scaled down to it. The table does not change.
  std::optional<double> max_norm;
  /// Applied last, to the rows from each shard, [rows, ...]. It must treat each row alone and keep their type.
  std::function<AnyOperand(const AnyOperand&)> transform;
};

/// Options of `sparse_embedding_lookup`.
struct SparseEmbeddingLookupOptions {
  /// A vector with one for each id. Empty means ones.
  AnyOperand weights;
  Combiner combiner = Combiner::mean;
  PartitionStrategy strategy = PartitionStrategy::mod;
  /// As in `EmbeddingLookupOptions`. It applies before the rows are combined.
  std::optional<double> max_norm;
};

}  // namespace nn

namespace detail {

struct Shard {
  Shard(const AnyOperand& rows) : source(rows), dtype(rows.dtype()), shape(rows.shape()) {}
  Shard(const AnyVariable& rows) : source(rows.handle()), dtype(rows.dtype()), shape(rows.shape()) {}

  AnyOperand source;
  DType dtype;
  Shape shape;
};

template <class Table>
struct ShardsOf {
  using Result = Operand<typename Table::element_type>;
  static std::vector<Shard> list(const Table& table) { return {Shard(table)}; }
};

template <class Part>
struct ShardsOf<std::vector<Part>> {
  using Result = Operand<typename Part::element_type>;
  static std::vector<Shard> list(const std::vector<Part>& parts) { return {parts.begin(), parts.end()}; }
};

const std::vector<AnyVariable>& row_parts(const PartitionedVariable& table);

AnyOperand embedding_lookup(const std::vector<Shard>& shards, const Literal& ids,
                            const nn::EmbeddingLookupOptions& options);
AnyOperand sparse_embedding_lookup(const std::vector<Shard>& shards, const SparseOperand<>& ids,
                                   const nn::SparseEmbeddingLookupOptions& options);

}  // namespace detail

namespace nn {

/// The table's row for each of `ids`, which are integers of any shape. An id that has no row is an error.
template <class Table>
auto embedding_lookup(const Table& table, const Literal& ids, const EmbeddingLookupOptions& options = {}) {
  using Shards = detail::ShardsOf<Table>;
  return typename Shards::Result(detail::embedding_lookup(Shards::list(table), ids, options));
}

/// For each row of the sparse matrix `ids`, the table's rows for its values, combined. One with no values gives zeros.
template <class Table, class Id>
auto sparse_embedding_lookup(const Table& table, const SparseOperand<Id>& ids,
                             const SparseEmbeddingLookupOptions& options = {}) {
  using Shards = detail::ShardsOf<Table>;
  return typename Shards::Result(detail::sparse_embedding_lookup(Shards::list(table), ids.template as<Any>(), options));
}

/// These take a variable that is partitioned along its first axis. Its strategy is `div`, whatever the options say.
AnyOperand embedding_lookup(const PartitionedVariable& table, const Literal& ids, EmbeddingLookupOptions options = {});
template <class Id>
AnyOperand sparse_embedding_lookup(const PartitionedVariable& table, const SparseOperand<Id>& ids,
                                   SparseEmbeddingLookupOptions options = {}) {
  options.strategy = PartitionStrategy::div;
  return sparse_embedding_lookup(detail::row_parts(table), ids, options);
}

}  // namespace nn
}  // namespace runnel
