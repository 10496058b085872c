#include "runnel/graph/structure_nodes.h"

#include <algorithm>
#include <deque>
#include <optional>

namespace runnel {
namespace {

thread_local int loop_depth = 0;

struct InsideLoop {
  InsideLoop() { ++loop_depth; }
  ~InsideLoop() { --loop_depth; }
  InsideLoop(const InsideLoop&) = delete;
  InsideLoop& operator=(const InsideLoop&) = delete;
};

std::vector<DType> dtypes_of(const Operands& operands) {
  std::vector<DType> dtypes;
  for (const AnyOperand& operand : operands) dtypes.push_back(operand.dtype());
  return dtypes;
}

std::vector<Shape> shapes_of(const Operands& operands) {
  std::vector<Shape> shapes;
  for (const AnyOperand& operand : operands) shapes.push_back(operand.shape());
  return shapes;
}

std::vector<ValueInfo> describe_all(const Operands& operands) {
  std::vector<ValueInfo> infos;
  for (const AnyOperand& operand : operands) infos.push_back(describe_operand(operand));
  return infos;
}

Operands joined(Operands first, const Operands& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void gather_captures(const FunctionBuilder& builder, Operands& captures) {
  for (const AnyOperand& operand : builder.captured()) {
    const auto is_it = [&](const AnyOperand& other) { return same_operand(operand, other); };
    if (std::ranges::none_of(captures, is_it)) captures.push_back(operand);
  }
}

/// Widens `state` to admit the shapes of `next`. Returns whether that changed anything.
bool widen(std::vector<ValueInfo>& state, const Operands& next) {
  bool changed = false;
  for (size_t i = 0; i < state.size(); ++i) {
    Shape wider = relax(state[i].shape, next[i].shape());
    changed |= wider != state[i].shape;
    state[i].shape = std::move(wider);
  }
  return changed;
}

}  // namespace

Results add_branches(Graph& graph, Selector kind, const AnyOperand& selector, std::span<const FlatFunction> branches) {
  std::deque<FunctionBuilder> builders;
  for (const FlatFunction& branch : branches) builders.emplace_back(graph, library_of(graph)).trace({}, branch);

  const std::vector<DType> dtypes = dtypes_of(builders[0].results());
  std::vector<Shape> shapes = shapes_of(builders[0].results());
  Operands captures;
  for (size_t branch = 0; branch < builders.size(); ++branch) {
    const Operands& results = builders[branch].results();
    if (dtypes_of(results) != dtypes) {
      throw InvalidArgument("branch {} gives {}, but branch 0 gives {}. All must give the same types.", branch,
                            AttrValue(dtypes_of(results)), AttrValue(dtypes));
    }
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = relax(shapes[i], results[i].shape());
    gather_captures(builders[branch], captures);
  }

  std::vector<FunctionName> functions;
  functions.reserve(builders.size());
  for (FunctionBuilder& builder : builders) functions.push_back(builder.finish("branch", captures));
  Attrs attrs{{"Tin", dtypes_of(captures)}, {"Tout", dtypes}, {"output_shapes", std::move(shapes)}};
  if (kind == Selector::truth) {
    attrs.set("then_branch", functions[0]);
    attrs.set("else_branch", functions[1]);
  } else {
    attrs.set("branches", std::move(functions));
  }
  std::string op = std::ranges::any_of(builders, &FunctionBuilder::is_stateful) ? "" : "Stateless";
  op += kind == Selector::truth ? "If" : "Case";
  return graph.apply(op_named(op), joined({selector}, captures), std::move(attrs));
}

int loops_being_traced() { return loop_depth; }

Results add_loop(Graph& graph, const Operands& state, const FlatFunction& test, const FlatFunction& body) {
  const InsideLoop inside;
  std::vector<ValueInfo> parameters = describe_all(state);
  std::optional<FunctionBuilder> pass;
  do {
    pass.emplace(graph, library_of(graph)).trace(parameters, body);
    check_next_state(state, pass->results());
  } while (widen(parameters, pass->results()));
  FunctionBuilder check(graph, library_of(graph));
  check.trace(parameters, test);

  // What is captured rides along as state that never changes.
  Operands captures = pass->captured();
  gather_captures(check, captures);
  for (const AnyOperand& operand : captures) pass->add_result(operand);
  const Operands inputs = joined(state, captures);
  std::vector<Shape> shapes = shapes_of(inputs);
  std::ranges::transform(parameters, shapes.begin(), &ValueInfo::shape);

  Results results =
      graph.apply(op_named(pass->is_stateful() || check.is_stateful() ? "While" : "StatelessWhile"), inputs,
                  {{"T", dtypes_of(inputs)},
                   {"cond", check.finish("loop_test", captures)},
                   {"body", pass->finish("loop_body", captures)},
                   {"output_shapes", std::move(shapes)}});
  results.outputs.resize(state.size());
  return results;
}

Results add_call(Graph& graph, std::string_view name, const FlatFunction& function, const Operands& arguments) {
  FunctionBuilder builder(graph, library_of(graph));
  builder.trace(describe_all(arguments), function);
  const Operands captures = builder.captured();
  const FunctionName finished = builder.finish(name, captures);
  return add_call_of(graph, finished, builder.is_stateful(), joined(arguments, captures), builder.results());
}

Results add_call_of(Environment& environment, const FunctionName& function, bool is_stateful, const Operands& inputs,
                    const Operands& results) {
  Results call = environment.apply(op_named(is_stateful ? "StatefulPartitionedCall" : "PartitionedCall"), inputs,
                                   {{"Tin", dtypes_of(inputs)}, {"Tout", dtypes_of(results)}, {"f", function}});
  for (size_t i = 0; i < results.size(); ++i) {
    const Endpoint output = call.outputs[i].endpoint();
    if (results[i].shape().compatible_with(output.info().shape))
      output.node->graph->refine_shape(output, results[i].shape());
  }
  return call;
}

void check_next_state(const Operands& state, const Operands& next) {
  if (dtypes_of(next) != dtypes_of(state)) {
    throw InvalidArgument(
        "the loop's body gives {}, but its state is {}. It must give the same types in the same order.",
        AttrValue(dtypes_of(next)), AttrValue(dtypes_of(state)));
  }
}

}  // namespace runnel
