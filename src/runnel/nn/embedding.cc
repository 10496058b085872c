#include "runnel/nn/embedding.h"

#include "runnel/functions/clipping.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

using detail::Shard;

bool is_variable(const Shard& shard) { return shard.source.dtype() == DType::resource; }

const AnyOperand& first_source(const std::vector<Shard>& shards) {
  if (shards.empty()) throw InvalidArgument("an embedding table needs at least one shard");
  return shards[0].source;
}

Operand<int64_t> row_count(const Shard& shard) {
  if (shard.shape[0] != unknown) return constant<int64_t>(shard.source.scope(), shard.shape[0]);
  return (is_variable(shard) ? variable_shape<int64_t>(shard.source) : shape<int64_t>(shard.source))[0];
}

AnyOperand gathered(const Shard& shard, const AnyOperand& ids) {
  return is_variable(shard) ? resource_gather<Any>(shard.source, ids, {.dtype = shard.dtype})
                            : gather(shard.source, ids, 0);
}

/// `ids` is a vector.
AnyOperand finished_rows(const Shard& shard, const AnyOperand& ids, const nn::EmbeddingLookupOptions& options) {
  AnyOperand rows = gathered(shard, ids);
  if (options.max_norm) rows = math::clip_by_norm(rows, *options.max_norm, detail::all_axes(rows)[Slice{1}]);
  return options.transform ? options.transform(rows) : rows;
}

struct Addresses {
  Operand<int32_t> shards;
  AnyOperand rows;
};

Addresses addresses_of(const AnyOperand& ids, const std::vector<Shard>& shards, nn::PartitionStrategy strategy) {
  if (strategy == nn::PartitionStrategy::mod) {
    return {cast<int32_t>(math::floor_mod(ids, std::ssize(shards))), math::floor_div(ids, std::ssize(shards))};
  }
  std::vector<Operand<int64_t>> counts;
  counts.reserve(shards.size());
  for (const Shard& shard : shards) counts.push_back(row_count(shard));
  const AnyOperand starts = cast_to(math::cumsum(pack(counts), 0, {.exclusive = true}), ids.dtype());
  const Operand<int32_t> owners = math::sum(cast<int32_t>(expand_dims(ids, -1) >= starts[Slice{1}]), -1);
  return {owners, ids - gather(starts, owners)};
}

/// `ids` is a vector.
AnyOperand rows_for(const std::vector<Shard>& shards, const AnyOperand& ids,
                    const nn::EmbeddingLookupOptions& options) {
  if (shards.size() == 1) return finished_rows(shards[0], ids, options);
  const auto [owners, rows] = addresses_of(ids, shards, options.strategy);
  const DynamicPartitionAttrs dealing{.num_partitions = std::ssize(shards)};
  std::vector<AnyOperand> parts = dynamic_partition(rows, owners, dealing);
  for (size_t i = 0; i < shards.size(); ++i) parts[i] = finished_rows(shards[i], parts[i], options);
  return dynamic_stitch(dynamic_partition(math::range(0, size(ids), 1), owners, dealing), parts);
}

AnyOperand as_ids(const AnyOperand& ids) {
  if (!integers.contains(ids.dtype())) throw InvalidArgument("embedding ids must be integers, not {}", ids);
  return ids.dtype() == DType::int32 ? ids : cast_to(ids, DType::int64);
}

}  // namespace

const std::vector<AnyVariable>& detail::row_parts(const PartitionedVariable& table) {
  if (table.axis() != 0) {
    throw InvalidArgument("embedding table '{}' is partitioned along axis {}, not 0", table.name(), table.axis());
  }
  return table.parts();
}

AnyOperand nn::embedding_lookup(const PartitionedVariable& table, const Literal& ids, EmbeddingLookupOptions options) {
  options.strategy = PartitionStrategy::div;
  return embedding_lookup(detail::row_parts(table), ids, options);
}

AnyOperand detail::embedding_lookup(const std::vector<Shard>& shards, const Literal& ids,
                                    const nn::EmbeddingLookupOptions& options) {
  const AnyOperand& source = first_source(shards);
  return composite(source.scope(), "embedding_lookup", [&] {
    const AnyOperand wanted = as_ids(operand_beside(ids, source));
    if (shards.size() == 1 && !options.max_norm && !options.transform) return gathered(shards[0], wanted);
    const AnyOperand rows = rows_for(shards, reshape(wanted, {-1}), options);
    const AnyOperand result = reshape(rows, concat({shape(wanted), shape(rows)[Slice{1}]}, 0));
    if (!rows.shape().has_rank()) return result;
    return with_shape(result, concatenate(wanted.shape(), row_shape(rows)));
  });
}

AnyOperand detail::sparse_embedding_lookup(const std::vector<Shard>& shards, const SparseOperand<>& ids,
                                           const nn::SparseEmbeddingLookupOptions& options) {
  if (!ids.dense_shape.shape().compatible_with({2})) {
    throw InvalidArgument("sparse ids must be a matrix, [examples, ids], but have {} axes", ids.dense_shape.shape()[0]);
  }
  return composite(first_source(shards).scope(), "sparse_embedding_lookup", [&] {
    const AnyOperand rows =
        widened(rows_for(shards, as_ids(ids.values), {.strategy = options.strategy, .max_norm = options.max_norm}));
    const Operand<int64_t> examples = ids.indices[{Slice{}, 0}];
    const Operand<int64_t> count = ids.dense_shape[0];
    const auto total = [&](const AnyOperand& terms) { return math::unsorted_segment_sum(terms, examples, count); };
    const bool is_weighted = options.weights.valid();
    const AnyOperand weights =
        is_weighted ? cast_to(options.weights, rows.dtype()) : fill(shape(examples), operand_like(1, rows));
    AnyOperand result = total(is_weighted ? rows * along_leading_axes(weights, rows) : rows);
    if (options.combiner != nn::Combiner::sum) {
      const AnyOperand divisor =
          options.combiner == nn::Combiner::mean ? total(weights) : math::sqrt(total(math::square(weights)));
      result = math::div_no_nan(result, along_leading_axes(divisor, result));
    }
    return cast_to(result, shards[0].dtype);
  });
}

}  // namespace runnel
