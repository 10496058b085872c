#include "runnel/graph/inference.h"

#include <algorithm>

#include "runnel/graph/bound_op.h"
#include "runnel/graph/signature_lookup.h"

namespace runnel {
namespace {

// Values are followed only for the sake of shapes, which are short.
constexpr int64_t max_followed_elements = 2 * int64_t{max_rank};

bool is_small(const ValueInfo& info) {
  return info.shape.is_known() && info.shape.size() <= max_followed_elements && is_plain(info.dtype) && !info.is_ref;
}

bool is_exact(const ValueInfo& info) { return info.value.valid() && !info.value_is_partial; }

bool could_be_sizes(const ValueInfo& info) {
  return is_small(info) && (DType::int32 | DType::int64).contains(info.dtype);
}

/// The inputs' values, with -1 for what is unknown where the op only moves it. Nothing if that is not enough.
std::optional<std::vector<Tensor>> known_inputs(const Op& op, const Attrs& attrs,
                                                std::span<const ValueInfo* const> inputs) {
  const size_t moved = op.spec.traits.rearranges ? static_cast<size_t>(length_of(op.signature.inputs[0], attrs)) : 0;
  std::vector<Tensor> values;
  bool knows_something = inputs.empty();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueInfo& input = *inputs[i];
    if (!is_small(input) || !(is_exact(input) || (i < moved && could_be_sizes(input)))) return std::nullopt;
    knows_something |= input.value.valid();
    values.push_back(input.value.valid()
                         ? input.value
                         : Tensor::from_indices(input.dtype, Dims(input.shape.size(), unknown), input.shape));
  }
  return knows_something ? std::optional(std::move(values)) : std::nullopt;
}

void follow_values(const Op& op, const Attrs& attrs, std::span<const ValueInfo* const> inputs,
                   std::span<ValueInfo> outputs) {
  // An identity's rule passes on what may be relied on, which a placeholder's default may not.
  if (op.spec.traits.is_identity) return;
  if (outputs.empty() || outputs[0].value.valid() || !std::ranges::all_of(outputs, is_small)) return;
  std::optional<std::vector<Tensor>> values = known_inputs(op, attrs, inputs);
  if (!values) return;
  const bool partial = !std::ranges::all_of(inputs, [](const ValueInfo* input) { return is_exact(*input); });
  if (partial && !std::ranges::all_of(outputs, could_be_sizes)) return;
  const BoundOp bound(op, attrs);
  if (!bound.is_pure()) return;
  Resources none;
  values = bound.fold(*std::move(values), SIZE_MAX, {.pool = ThreadPool::serial(), .resources = none});
  for (size_t i = 0; values && i < outputs.size(); ++i) {
    outputs[i].value = (*values)[i];
    outputs[i].value_is_partial = partial && std::ranges::count(outputs[i].value.as_indices(), unknown) > 0;
  }
}

class Inference {
 public:
  explicit Inference(const Graph& library) : library_(library) {}

  std::vector<ValueInfo> outputs_of(const Op& op, const Attrs& attrs, std::span<const ValueInfo* const> inputs) {
    std::vector<ValueInfo> outputs = unknown_values(expand_args(op.signature.outputs, attrs));
    if (op.name().ends_with("PartitionedCall")) {
      follow_call(attrs, inputs, outputs);
    } else if (op.spec.shape) {
      ShapeContext context(attrs, inputs, outputs, /*running=*/false);
      op.spec.shape(context);
      follow_values(op, attrs, inputs, outputs);
    }
    return outputs;
  }

 private:
  /// A call that cannot be followed has unknown shapes, and reports what is wrong with it if it runs.
  void follow_call(const Attrs& attrs, std::span<const ValueInfo* const> inputs, std::span<ValueInfo> outputs) {
    if (depth_ == max_depth || nodes_left_ <= 0) return;
    ++depth_;
    try {
      const std::vector<ValueInfo> results = results_of(*library_.function(attrs.get<FunctionName>("f")), inputs);
      if (std::ranges::equal(results, outputs, {}, &ValueInfo::dtype, &ValueInfo::dtype)) {
        for (size_t i = 0; i < outputs.size(); ++i) {
          outputs[i].shape = results[i].shape;
          outputs[i].contents = results[i].contents;
        }
      }
    } catch (const Error&) {
      nodes_left_ = 0;
    }
    --depth_;
  }

  std::vector<ValueInfo> results_of(const Function& function, std::span<const ValueInfo* const> arguments) {
    const auto same_type = [](const Node* node, const ValueInfo* info) {
      return node->outputs[0].dtype == info->dtype;
    };
    if (!std::ranges::equal(function.arguments, arguments, same_type)) return {};
    std::vector<std::vector<ValueInfo>> known(function.body.node_count());
    nodes_left_ -= std::ssize(known);
    for (size_t i = 0; i < arguments.size(); ++i) {
      (known[function.arguments[i]->id] = {*arguments[i]})[0].is_ref = false;
    }
    const ValueInfo not_yet_known;
    for (int id = 0; id < std::ssize(known); ++id) {
      if (!known[id].empty()) continue;
      const Node& node = function.body.node(id);
      std::vector<const ValueInfo*> inputs;
      for (const Endpoint input : node.inputs) {
        inputs.push_back(input.node && input.node->id < id ? &known[input.node->id][input.index] : &not_yet_known);
      }
      known[id] = outputs_of(*node.op, node.attrs, inputs);
    }
    std::vector<ValueInfo> results;
    results.reserve(function.results.size());
    for (const Endpoint result : function.results) results.push_back(known[result.node->id][result.index]);
    return results;
  }

  // Functions may call themselves, or each call the next twice.
  static constexpr int max_depth = 32;
  int64_t nodes_left_ = 20'000;

  const Graph& library_;
  int depth_ = 0;
};

}  // namespace

std::vector<ValueInfo> infer_outputs(const Op& op, const Attrs& attrs, std::span<const ValueInfo* const> inputs,
                                     const Graph& library) {
  return Inference(library).outputs_of(op, attrs, inputs);
}

}  // namespace runnel
