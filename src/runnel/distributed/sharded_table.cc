#include "runnel/distributed/sharded_table.h"

#include <algorithm>

#include "runnel/autodiff/with_gradient.h"
#include "runnel/distributed/equal_parts.h"
#include "runnel/distributed/shares.h"
#include "runnel/functions/assertions.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/variables/store_state.h"

namespace runnel::distributed {
namespace {

/// The first ranks have one row more where the rows do not divide evenly.
int64_t first_row_of(int64_t owner, int64_t rows) {
  return owner * (rows / rank_count()) + std::min(owner, rows % rank_count());
}

Shape with_rows(const Shape& shape, int64_t rows) { return concatenate({rows}, shape.slice(1, shape.rank())); }

/// Rows `begin` up to `end` of a table that is never whole anywhere. Each block has random keys of its own.
Initializer rows_of(const Initializer& initializer, const Shape& whole, int64_t begin, int64_t end) {
  constexpr int64_t block_elements = int64_t{1} << 24;
  const int64_t block_rows = std::max<int64_t>(block_elements / std::max<int64_t>(whole.size() / whole[0], 1), 1);
  return [=](Scope scope, const Shape& /*shape*/, DType dtype) {
    Operands parts;
    for (int64_t first = begin - begin % block_rows; first < end; first += block_rows) {
      const KeysOfVariable keys(/*block=*/first / block_rows);
      const int64_t last = std::min(first + block_rows, whole[0]);
      const AnyOperand block = initializer(scope, with_rows(whole, last - first), dtype);
      parts.push_back(block[Slice{std::max(begin, first) - first, std::min(end, last) - first}]);
    }
    return parts.size() == 1 ? parts[0] : AnyOperand(concat(parts, 0));
  };
}

VariableOptions with_defaults(Scope scope, std::string_view name, VariableOptions options) {
  return request_in_scope(scope, name, {}, std::move(options)).options;
}

AnyVariable own_shard(const Shape& whole, VariableOptions options,
                      const std::function<AnyVariable(const Shape&, VariableOptions)>& get) {
  if (!whole.is_known() || whole.is_scalar() || whole[0] < rank_count()) {
    throw InvalidArgument("a sharded table needs a known shape with a row for each of the {} ranks, not {}",
                          rank_count(), whole);
  }
  if (!options.initializer) throw InvalidArgument("a sharded table of shape {} needs an initializer", whole);
  const int64_t begin = first_row_of(rank(), whole[0]);
  const int64_t end = first_row_of(rank() + 1, whole[0]);
  options.initializer = rows_of(options.initializer, whole, begin, end);
  if (rank_count() == 1) return get(whole, std::move(options));
  Dims start(whole.rank(), 0);
  start[0] = begin;
  options.part = {.whole_shape = whole, .start = start, .is_shard = true};
  if (options.regularizer) {
    // Each rank's loss has the whole table's penalty, and so the gradient of that goes to each shard once.
    options.regularizer = [penalty = options.regularizer](const AnyOperand& shard) {
      return with_gradient([](const AnyOperand& own) { return all_reduce(own); },
                           [](const AnyOperand& /*x*/, const AnyOperand& /*y*/, const AnyOperand& dy) { return dy; },
                           penalty(shard));
    };
  }
  return get(with_rows(whole, end - begin), std::move(options));
}

/// How rows travel between ranks that each have some for every other.
class Route {
 public:
  /// `counts` says how many of this rank's rows, which are in order of their destinations, go to each.
  explicit Route(const AnyOperand& counts) {
    const AnyOperand all = gather_alike(expand_dims(counts, 0));
    const AnyOperand width = math::reduce_max(all);
    padded_rows_ = width * rank_count();
    sent_ = places_of_rows(counts, width);
    received_ = places_of_rows(all[{Slice{}, rank()}], width);
  }

  AnyOperand send(const AnyOperand& rows) const { return move(rows, sent_, received_); }
  /// Takes a row for each that `send` gave, and gives one for each that it took.
  AnyOperand answer(const AnyOperand& rows) const { return move(rows, received_, sent_); }

 private:
  AnyOperand move(const AnyOperand& rows, const AnyOperand& from, const AnyOperand& to) const {
    return gather(all_to_all(math::unsorted_segment_sum(rows, from, padded_rows_)), to);
  }

  AnyOperand padded_rows_;
  AnyOperand sent_;
  AnyOperand received_;
};

/// The inverse of `first_row_of`.
AnyOperand owners_of(const AnyOperand& ids, int64_t rows) {
  const int64_t short_run = rows / rank_count();
  const int64_t long_runs = rows % rank_count();
  return cast_to(math::maximum(ids / (short_run + 1), (ids - long_runs) / short_run), DType::int32);
}

/// `x`, with its gradient multiplied by `share`.
AnyOperand with_weighted_gradient(const AnyOperand& x, const AnyOperand& share) {
  return with_gradient([](const AnyOperand& given) { return given; },
                       [share](const AnyOperand& /*x*/, const AnyOperand& /*y*/, const AnyOperand& dy) {
                         return cast_to(weighted(dy, share), dy.dtype());
                       },
                       x);
}

/// `ids` is a vector with no repeats. A rank that has no examples asks for nothing, and gets zeros.
AnyOperand fetch_rows(const AnyVariable& shard, int64_t rows, const AnyOperand& ids) {
  const AnyOperand share = BatchShare::current(ids.scope());
  const AnyOperand owners = owners_of(unless_idle(ids, share), rows);
  const AnyOperand places = math::range(0, size(owners), 1);
  const AnyOperand order = concat(dynamic_partition(places, owners, {.num_partitions = rank_count()}), 0);
  const Route route(math::unsorted_segment_sum(ones_like(owners), owners, rank_count()));
  const AnyOperand asked = route.send(gather(ids, order)) - first_row_of(rank(), rows);
  const AnyOperand answers = with_weighted_gradient(route.answer(shard.gather(asked)), share);
  return math::unsorted_segment_sum(answers, order, size(ids));
}

}  // namespace

ShardedTable::ShardedTable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options)
    : ShardedTable(shape, with_defaults(scope, name, std::move(options)), [&](const Shape& own, VariableOptions how) {
        return get_variable(scope, name, own, std::move(how));
      }) {}

ShardedTable::ShardedTable(const Shape& shape, VariableOptions options,
                           const std::function<AnyVariable(const Shape&, VariableOptions)>& get)
    : shape_(shape), shard_(own_shard(shape, std::move(options), get)) {}

AnyOperand ShardedTable::lookup(const AnyOperand& ids) const {
  if (!integers.contains(ids.dtype())) throw InvalidArgument("a table's ids must be integers, not {}", ids.dtype());
  const AnyOperand wide = cast_to(ids, DType::int64);
  if (!is_shard(shard_)) return shard_.gather(wide);
  return composite(ids.scope(), "sharded_lookup", [&] {
    const Operands distinct = apply_op("Unique", {reshape(wide, {-1})}).outputs;
    const std::string message = fmt::format("table '{}' has ids from 0 to {}", shard_.name(), shape_[0] - 1);
    const ControlDependencies checked(ids.scope(), {assert_non_negative(distinct[0], {.message = message}),
                                                    assert_less(distinct[0], shape_[0], {.message = message})});
    const AnyOperand rows = fetch_rows(shard_, shape_[0], distinct[0]);
    const AnyOperand found = gather(rows, reshape(distinct[1], runnel::shape(ids)));
    return ids.shape().has_rank() ? with_shape(found, concatenate(ids.shape(), shape_.slice(1, shape_.rank()))) : found;
  });
}

}  // namespace runnel::distributed
