#include "runnel/data/queue.h"

#include "runnel/data/known_shape.h"
#include "runnel/graph/call.h"
#include "runnel/graph/resources.h"

namespace runnel::detail {
namespace {

Results dequeued(const UntypedQueue& queue, std::string_view op, std::initializer_list<AnyOperand> inputs,
                 const Shape& leading) {
  std::vector<DType> dtypes;
  for (const TensorSpec& component : queue.components) dtypes.push_back(component.dtype);
  Results results = apply_op(op, inputs, {{"component_types", std::move(dtypes)}});
  for (size_t i = 0; i < queue.components.size(); ++i) {
    data::with_known_shape(results.outputs[i], concatenate(leading, queue.components[i].shape));
  }
  return results;
}

}  // namespace

UntypedQueue UntypedQueue::make(Scope scope, std::string_view op, const std::vector<DType>& dtypes,
                                const data::QueueOptions& options, const data::QueueShuffling* shuffling) {
  // Without a name of its own, an eager queue would be shared by every call with the same options.
  const bool is_anonymous = options.shared_name.empty() && scope.environment().is_eager();
  Attrs attrs{{"component_types", dtypes},
              {"shapes", options.shapes},
              {"capacity", options.capacity},
              {"shared_name", is_anonymous ? std::string(anonymous_name) : options.shared_name}};
  if (shuffling) attrs.set("min_after_dequeue", shuffling->min_after_dequeue);
  if (shuffling && shuffling->seed) {
    constexpr int64_t default_graph_seed = 87654321;  // Python's, so that a seed gives the same order as there.
    attrs.set("seed", default_graph_seed);
    attrs.set("seed2", *shuffling->seed);
  }
  UntypedQueue queue{.handle = apply_op(scope, op, {}, std::move(attrs)).outputs[0].as<Resource>()};
  if (op == "PriorityQueueV2") queue.components.push_back({DType::int64, {}});
  for (size_t i = 0; i < dtypes.size(); ++i) {
    queue.components.push_back({dtypes[i], options.shapes.empty() ? Shape::unknown_rank() : options.shapes.at(i)});
  }
  return queue;
}

Operation UntypedQueue::put(std::string_view op, std::initializer_list<Literal> values) const {
  std::vector<AnyOperand> inputs{handle};
  auto component = components.begin();
  for (const Literal& value : values) inputs.push_back(to_operand(value, component++->dtype, &handle.environment()));
  return apply_op(op, inputs).operation;
}

Results UntypedQueue::take() const { return dequeued(*this, "QueueDequeueV2", {handle}, {}); }

Results UntypedQueue::take_batch(const Literal& count, bool may_be_short) const {
  const bool is_known = !may_be_short && count.kind() == Literal::Kind::integer && count.integer() >= 0;
  return dequeued(*this, may_be_short ? "QueueDequeueUpToV2" : "QueueDequeueManyV2",
                  {handle, to_operand(count, DType::int32, &handle.environment())},
                  {is_known ? count.integer() : unknown});
}

AnyOperand UntypedQueue::query(std::string_view op) const { return apply_op(op, {handle}).outputs[0]; }

Operation UntypedQueue::close(bool cancel_pending_enqueues) const {
  return apply_op("QueueCloseV2", {handle}, {{"cancel_pending_enqueues", cancel_pending_enqueues}}).operation;
}

}  // namespace runnel::detail
