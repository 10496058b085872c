#include "reliability/trial.h"

#include <cctype>
#include <stdexcept>

#include "runnel/autodiff/gradients.h"
#include "runnel/graph/call.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/function_testing.h"

namespace runnel {
namespace {

using Operands = std::vector<AnyOperand>;

Attrs of_int64_elements() {
  return {{"output_types", std::vector{DType::int64}}, {"output_shapes", std::vector{Shape()}}};
}

void define_odd_function(Graph& graph, const std::string& name) {
  constexpr DType int64 = DType::int64;
  const auto define = [&](const char* candidate, const std::vector<DType>& types, const auto& body) {
    if (name != candidate || graph.find_function(name)) return;
    define_function(graph, name, types, [&](Graph& g, const Operands& x) { return FunctionOutputs{body(g, x)}; });
  };
  const auto same = [](Graph&, const Operands& x) { return x; };
  define("same", {int64}, same);
  define("same_float", {DType::float32}, same);
  define("same_dataset", {DType::variant}, same);
  define("is_small", {int64}, [](Graph&, const Operands& x) { return Operands{x[0] < 2}; });
  define("sum", {int64, int64}, [](Graph&, const Operands& x) { return Operands{x[0] + x[1]}; });
  define("swap", {int64, int64}, [](Graph&, const Operands& x) { return Operands{x[1], x[0]}; });
  define("window", {int64, DType::variant}, [](Graph&, const Operands& x) { return Operands{x[1]}; });
  define("seven", {}, [](Graph& g, const Operands&) { return Operands{constant(g, int64_t{7})}; });
  define("fails", {int64}, [](Graph&, const Operands& x) { return apply_op("FloorDiv", {x[0], x[0] - x[0]}).outputs; });
  define("range_to", {int64}, [](Graph&, const Operands& x) {
    return apply_op("RangeDataset", {x[0] * 0, x[0], x[0] * 0 + 1}, of_int64_elements()).outputs;
  });
}

/// Adds calls to a graph, each after those that it needs.
class Builder {
 public:
  /// With dice, values are fed to placeholders that hide some of their sizes.
  explicit Builder(Dice* dice = nullptr) : dice_(dice) {}

  const Results& add(const Call& call) {
    if (const auto found = added_.find(&call); found != added_.end()) return found->second;
    Operands inputs;
    std::vector<NodeRef> before;
    for (size_t input = 0; input < call.inputs.size(); ++input) {
      const ArgDef& def = call.op->signature.inputs[input];
      for (const Argument& argument : call.inputs[input]) inputs.push_back(operand_for(argument, def, before));
    }
    for (const std::string& name : call.library ? call.library->function_names() : std::vector<std::string>()) {
      if (!graph_.find_function(name)) graph_.add_function(name, call.library->find_function(name));
    }
    for (const auto& [name, value] : call.attrs) {
      if (const auto* function = value.as<FunctionName>()) define_odd_function(graph_, function->name);
      if (const auto* functions = value.as<std::vector<FunctionName>>()) {
        for (const FunctionName& function : *functions) define_odd_function(graph_, function.name);
      }
    }
    const ControlDependencies order(graph_, before);
    return added_[&call] = graph_.apply(*call.op, inputs, call.attrs);
  }

  /// A dataset does its work only when it is read.
  Operation read_some(const AnyOperand& dataset, const Attrs& attrs) {
    Attrs elements = of_int64_elements();
    for (const char* name : {"output_types", "output_shapes"}) {
      if (attrs.find(name)) elements.set(name, attrs.at(name));
    }
    const AnyOperand iterator = apply_op(graph_, "AnonymousIteratorV3", {}, elements).outputs[0];
    Operation last = apply_op("MakeIterator", {dataset, iterator}).operation;
    for (const std::string_view step :
         {"IteratorGetNextAsOptional", "SerializeIterator", "IteratorGetNextAsOptional"}) {
      const ControlDependencies order(graph_, {last});
      last = apply_op(step, {iterator}, step == "SerializeIterator" ? Attrs() : elements).operation;
    }
    return last;
  }

  std::vector<Tensor> run(const Operands& outputs, Operation target, std::chrono::milliseconds timeout) {
    std::vector<Endpoint> fetches;
    for (const AnyOperand& output : outputs) {
      if (output.valid()) fetches.push_back(output.endpoint());
    }
    return Session(graph_, {.threads = 1}).run(feeds_, fetches, std::array{target.node()}, {.timeout = timeout});
  }

  const Operands& fed() const { return fed_; }

 private:
  AnyOperand operand_for(const Argument& argument, const ArgDef& def, std::vector<NodeRef>& before) {
    const auto& [value, handle] = argument;
    if (handle.last_use) before.emplace_back(add(*handle.last_use).operation);
    if (handle.maker) return add(*handle.maker).outputs.at(handle.output);
    const AnyOperand operand = dice_ && dice_->percent(70) ? feed(value) : graph_.constant(value);
    if (!def.is_ref && def.dtype != DType::resource) return operand;
    const Attrs attrs{{"dtype", value.dtype()}, {"shape", value.shape()}};
    const AnyOperand variable = apply_op(graph_, def.is_ref ? "VariableV2" : "VarHandleOp", {}, attrs).outputs[0];
    before.emplace_back(apply_op(def.is_ref ? "Assign" : "AssignVariableOp", {variable, operand}).operation);
    return variable;
  }

  AnyOperand feed(const Tensor& value) {
    Dims dims = value.shape().dims();
    for (int64_t& size : dims) size = dice_->percent(30) ? unknown : size;
    const Shape shape = dice_->percent(20) ? Shape::unknown_rank() : dims;
    feeds_.emplace_back(fed_.emplace_back(placeholder(graph_, graph_.unique_name("x"), value.dtype(), shape)), value);
    return fed_.back();
  }

  Dice* dice_;
  Graph graph_;
  std::map<const Call*, Results> added_;
  std::vector<Feed> feeds_;
  Operands fed_;
};

/// Some ops wait or loop for ever, as they are asked to.
std::chrono::milliseconds patience_for(const Op& op) {
  const bool may_never_end = op.spec.traits.blocks || op.spec.traits.is_structure || op.signature.group == "data";
  return std::chrono::milliseconds(may_never_end ? 10 : 60'000);
}

std::vector<Tensor> run_eagerly(const Call& call) {
  static Eager eager({.threads = 2});
  Operands inputs;
  for (const auto& input : call.inputs) {
    for (const Argument& argument : input) inputs.push_back(eager.constant(argument.value));
  }
  std::vector<Tensor> values;
  for (const AnyOperand& output : eager.apply(*call.op, inputs, call.attrs).outputs) values.push_back(output.tensor());
  return values;
}

std::vector<Tensor> run_in_graph(const Call& call) {
  Builder builder;
  const auto& [outputs, operation] = builder.add(call);
  const bool makes_dataset = call.op->name().find("Dataset") != std::string::npos && outputs.size() == 1 &&
                             outputs[0].dtype() == DType::variant;
  return builder.run(outputs, makes_dataset ? builder.read_some(outputs[0], call.attrs) : operation,
                     patience_for(*call.op));
}

/// The words of a message, without its numbers and what it has in brackets and quotes.
std::string without_values(std::string_view message) {
  std::string words;
  int depth = 0;
  bool is_quoted = false;
  for (const char letter : message) {
    depth += (letter == '[' || letter == '{' ? 1 : 0) - (letter == ']' || letter == '}' ? 1 : 0);
    is_quoted ^= letter == '"';
    if (depth == 0 && !is_quoted && std::isalpha(static_cast<unsigned char>(letter))) words += letter;
  }
  return words;
}

Outcome attempt(const std::function<std::string()>& body) {
  try {
    return {.kind = body()};
  } catch (const Error& error) {
    // TensorFlow gives this code for an image that no JPEG can hold.
    const bool is_tensorflows_code = error.message().find("cannot be encoded as a JPEG") != std::string_view::npos;
    if (error.code() == Code::internal && !is_tensorflows_code) throw std::logic_error(error.what());
    return {std::string(error.message()), without_values(error.what()), error.code() == Code::deadline_exceeded};
  }
}

}  // namespace

bool needs_a_graph(const Op& op) {
  const Signature& signature = op.signature;
  const auto is_state = [](const ArgDef& def) { return def.is_ref || is_handle(def.dtype); };
  return op.spec.traits.blocks || op.spec.traits.is_structure || op.name().starts_with("TensorArray") ||
         std::ranges::any_of(signature.inputs, is_state) || std::ranges::any_of(signature.outputs, is_state) ||
         std::ranges::any_of(signature.attrs,
                             [](const AttrDef& def) { return def.kind.find("func") != std::string::npos; });
}

Outcome try_call(const Call& call) {
  const auto has_maker = [](const std::vector<Argument>& input) {
    return std::ranges::any_of(input, [](const Argument& argument) { return argument.handle.maker != nullptr; });
  };
  const bool is_eager = !needs_a_graph(*call.op) && std::ranges::none_of(call.inputs, has_maker);
  return attempt([&] {
    const std::vector<Tensor> values = is_eager ? run_eagerly(call) : run_in_graph(call);
    std::string kind;
    for (const Tensor& value : values) {
      if (value.valid() && kind.empty()) kind = fmt::format("{} {} {}", value.dtype(), value.rank(), value.size() > 0);
    }
    for (const auto& input : call.inputs) {
      if (!input.empty() && input[0].handle.maker) return kind + input[0].handle.maker->op->name();
    }
    return kind;
  });
}

void try_with_unknown_sizes(const Call& call, Dice& dice) {
  attempt([&] {
    Builder builder(&dice);
    const auto& [outputs, operation] = builder.add(call);
    const std::vector<Tensor> values = builder.run(outputs, operation, patience_for(*call.op));
    // Other ops declare shapes that they do not check.
    if (needs_a_graph(*call.op) || call.op->signature.is_stateful || call.op->name() == "PlaceholderWithDefault")
      return "";
    Operands reals;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].shape().compatible_with(values[i].shape())) {
        throw std::logic_error(
            fmt::format("output {} was inferred as {}, but is {}", i, outputs[i].shape(), values[i].shape()));
      }
      if ((floats | complexes).contains(outputs[i].dtype())) reals.push_back(outputs[i]);
    }
    if (!reals.empty()) builder.run(gradients(reals, builder.fed()), operation, patience_for(*call.op));
    return "";
  });
}

}  // namespace runnel
