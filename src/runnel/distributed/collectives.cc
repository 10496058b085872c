#include "runnel/distributed/collectives.h"

#include "runnel/autodiff/with_gradient.h"
#include "runnel/base/text.h"
#include "runnel/distributed/equal_parts.h"
#include "runnel/distributed/host_values.h"
#include "runnel/functions/composing.h"
#include "runnel/functions/masks.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/operators.h"

namespace runnel::distributed {
namespace {

using Exchange = std::function<AnyOperand(const AnyOperand&)>;

/// "RNNL", which a program that numbers its own groups is unlikely to come upon.
constexpr int32_t group_key = 0x524e4e4c;

/// Eager calls end before the next begins, so they share a key, and ranks that are out of step get an error. A graph
/// numbers its own, so that one which only some ranks build puts no other's numbers out.
int32_t new_instance_key(Scope scope) {
  auto* graph = dynamic_cast<Graph*>(&current_environment(scope.environment()));
  if (!graph) return 0;
  constexpr std::string_view stem = "_collective_key";
  const std::string name = library_of(*graph).unique_name(stem);
  return name == stem ? 1 : 1 + parse_integer<int32_t>(name.substr(stem.size() + 1)).value_or(0);
}

Operands group_and_keys(Scope scope) {
  return {constant(scope, rank_count()), constant(scope, group_key), constant(scope, new_instance_key(scope))};
}

AnyOperand apply_collective(std::string_view op, const AnyOperand& x, Attrs attrs = {}) {
  Operands inputs = group_and_keys(x.scope());
  inputs.insert(inputs.begin(), x);
  return apply_op(op, inputs, std::move(attrs)).outputs[0];
}

AnyOperand bits_as(const AnyOperand& x, DType dtype) { return apply_op("Bitcast", {x}, {{"type", dtype}}).outputs[0]; }

/// Calls `exchange` with `x` in a type that all the ops take.
AnyOperand in_wire_type(const AnyOperand& x, const Exchange& exchange) {
  const DType dtype = x.dtype();
  const auto with_same_bits = [&](DType wire) { return bits_as(exchange(bits_as(x, wire)), dtype); };
  if (dtype == DType::complex64) return with_same_bits(DType::float32);
  if (dtype == DType::complex128) return with_same_bits(DType::float64);
  if (floats.contains(dtype)) return cast_to(exchange(widened(x)), dtype);
  if (!integers.contains(dtype) && dtype != DType::boolean) {
    throw InvalidArgument("ranks can exchange numbers and booleans, but not {}", dtype);
  }
  const bool is_wide = size_of(dtype) > sizeof(int32_t) || dtype == DType::uint32;
  return cast_to(exchange(cast_to(x, is_wide ? DType::int64 : DType::int32)), dtype);
}

/// `forward(x)`, whose gradient is `backward` of the result's, if there is one. Each takes keys of its own.
AnyOperand exchanged(std::string_view name, const AnyOperand& x, const Exchange& forward, const Exchange& backward) {
  return composite(x.scope(), name, [&] {
    if (!(floats | complexes).contains(x.dtype())) return in_wire_type(x, forward);
    if (!backward) return in_wire_type(stop_gradient(x), forward);
    return with_gradient([&](const AnyOperand& given) { return in_wire_type(given, forward); },
                         [backward](const AnyOperand& /*x*/, const AnyOperand& /*y*/, const AnyOperand& dy) {
                           return in_wire_type(dy, backward);
                         },
                         x);
  });
}

Exchange reduction(Combine how) {
  return [how](const AnyOperand& x) {
    const char* merge = how == Combine::min ? "Min" : how == Combine::max ? "Max" : "Add";
    return apply_collective("CollectiveReduceV2", x,
                            {{"merge_op", merge}, {"final_op", how == Combine::mean ? "Div" : "Id"}});
  };
}

AnyOperand joined(const AnyOperand& x) {
  const AnyOperand all = apply_collective("CollectiveGatherV2", x);
  const int64_t rows = x.shape()[0];
  return with_shape(all, concatenate({rows == unknown ? unknown : rows * rank_count()}, row_shape(x)));
}

AnyOperand own_part_of_sum(const AnyOperand& all) {
  const Operand<int32_t> rows = size_along(all, 0) / rank_count();
  return reduction(Combine::sum)(all)[Slice{rows * rank(), rows * (rank() + 1)}];
}

}  // namespace

AnyOperand gather_alike(const AnyOperand& x) { return exchanged("all_gather", x, joined, own_part_of_sum); }

AnyOperand places_of_rows(const AnyOperand& counts, const AnyOperand& width) {
  const AnyOperand is_real = reshape(sequence_mask(counts, width), {-1});
  return reshape(apply_op("Where", {is_real}).outputs[0], {-1});
}

AnyOperand all_reduce(const AnyOperand& x, Combine how) {
  const bool is_linear = how == Combine::sum || how == Combine::mean;
  if (!is_linear && (complexes.contains(x.dtype()) || x.dtype() == DType::uint64)) {
    throw InvalidArgument("ranks cannot find the least or the greatest of {} values", x.dtype());
  }
  return exchanged("all_reduce", x, reduction(how), is_linear ? reduction(how) : nullptr);
}

AnyOperand all_gather(const AnyOperand& x) {
  if (known_rank(x, "all_gather") == 0) return gather_alike(expand_dims(x, 0));
  return composite(x.scope(), "all_gather_rows", [&] {
    const AnyOperand counts = all_gather(size_along(x, 0));
    const AnyOperand width = math::reduce_max(counts);
    const AnyOperand missing = expand_dims(pack(Operands{constant(x.scope(), 0), width - size_along(x, 0)}), 0);
    const AnyOperand padded = pad(x, pad(missing, {{0, x.shape().rank() - 1}, {0, 0}}));
    return with_shape(gather(gather_alike(padded), places_of_rows(counts, width)),
                      concatenate({unknown}, row_shape(x)));
  });
}

AnyOperand broadcast(const AnyOperand& x, int root) {
  if (root < 0 || root >= rank_count()) {
    throw InvalidArgument("rank {} cannot broadcast, since the job's ranks are 0 to {}", root, rank_count() - 1);
  }
  const auto send_or_receive = [root](const AnyOperand& own) {
    if (rank() == root) return apply_collective("CollectiveBcastSendV2", own);
    // So that a run which only receives has done all that the sender's has, such as giving `own` its initial value.
    const ControlDependencies after(own.scope(), {own});
    Operands inputs = group_and_keys(own.scope());
    inputs.push_back(shape(own));
    return with_shape(apply_op("CollectiveBcastRecvV2", inputs, {{"T", own.dtype()}}).outputs[0], own.shape());
  };
  return exchanged("broadcast", x, send_or_receive, nullptr);
}

AnyOperand all_to_all(const AnyOperand& x) {
  const auto swap_parts = [](const AnyOperand& own) { return apply_collective("CollectiveAllToAllV2", own); };
  return exchanged("all_to_all", x, swap_parts, swap_parts);
}

void barrier() { combine_numbers({0}, Combine::sum); }

}  // namespace runnel::distributed
