// Functions, and the loops that are built out of them.

#include <algorithm>

#include "runnel/c_api/handles.h"
#include "runnel/c_api/node_copier.h"
#include "runnel/graph/node_rules.h"

namespace runnel {
namespace {

/// A new name for an argument or a result, of lower-case letters, digits and underscores.
std::string argument_name(std::string name, NameSet& taken) {
  for (char& c : name) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if ((c < 'a' || c > 'z') && (c < '0' || c > '9')) c = '_';
  }
  name.erase(0, name.find_first_not_of("_0123456789"));
  return *taken.insert(free_name(name.empty() ? "unknown" : name, taken)).first;
}

/// Every node but those that give the inputs.
std::vector<const Node*> nodes_besides(const Graph& graph, std::span<const Endpoint> inputs) {
  std::vector<const Node*> nodes = nodes_of(graph);
  for (const Endpoint& input : inputs) {
    if (input.node->outputs.size() != 1) {
      throw InvalidArgument("input '{}' is one of several outputs, so the body's operations must be listed", input);
    }
    std::erase(nodes, input.node);
  }
  return nodes;
}

/// Fills `function` with copies of `nodes`. `taken` receives the names of those and of the arguments.
void extract(std::vector<const Node*> nodes, std::span<const Endpoint> inputs, std::span<const Endpoint> outputs,
             NameSet& taken, Function& function) {
  std::ranges::sort(nodes, {}, &Node::id);
  for (const Node* node : nodes) taken.insert(node->name);
  NodeCopier copier(function.body);
  for (const Endpoint& input : inputs) {
    if (std::ranges::count(inputs, input) > 1) throw InvalidArgument("'{}' is among the inputs twice", input);
    const Node& argument = add_placeholder(function.body, argument_name(input.node->name, taken), input.info().dtype);
    function.arguments.push_back(&argument);
    copier.replace(input, {&argument, 0});
    // An argument has always been computed, so there is nothing to wait for.
    if (std::ranges::count(nodes, input.node) == 0) copier.replace_control(*input.node, nullptr);
  }
  for (const Node* node : nodes) copier.add(*node, copier.translate(*node));
  copier.close_loops();
  for (const Endpoint& output : outputs) function.results.push_back(copier.copy_of(output));
}

std::vector<std::string> result_names(std::span<const Endpoint> outputs, const char* const* given, NameSet& taken) {
  std::vector<std::string> names;
  for (const Endpoint& output : outputs) {
    std::string name = given ? text_at(*given++, "an output's name") : argument_name(output.node->name, taken);
    if (std::ranges::count(names, name) > 0) throw InvalidArgument("two outputs are called '{}'", name);
    names.push_back(std::move(name));
  }
  return names;
}

/// What `TF_WhileParams` points into. Clients copy that struct, and it is found again through its first graph.
struct LoopDraft : TF_Graph {
  TF_Graph body;
  std::shared_ptr<Graph> outer;
  std::vector<Endpoint> inputs;
  std::vector<TF_Output> cond_inputs;
  std::vector<TF_Output> body_inputs;
  std::vector<TF_Output> body_outputs;
};

std::unique_ptr<LoopDraft> take_draft(const TF_WhileParams* params) {
  return std::unique_ptr<LoopDraft>(params ? static_cast<LoopDraft*>(params->cond_graph) : nullptr);
}

/// The graph of a loop's condition or body as a function, under a name that the outer graph does not use.
SerializedFunction loop_function(const LoopDraft& loop, const std::string& name, const Graph& graph,
                                 std::span<const TF_Output> arguments, std::span<const Endpoint> outputs) {
  check_functions_fit(graph, *loop.outer);
  NameSet functions;
  for (const Graph* library : {loop.outer.get(), loop.graph.get(), loop.body.graph.get()}) {
    for (const std::string& function : library->function_names()) functions.insert(function);
  }
  Function function{.name = argument_name(name, functions)};
  const std::vector<Endpoint> inputs = checked_endpoints(graph, arguments.data(), static_cast<int>(arguments.size()));
  NameSet taken;
  extract(nodes_besides(graph, inputs), inputs, outputs, taken, function);
  return serialize_function(function, result_names(outputs, nullptr, taken));
}

const Node& finish_loop(const LoopDraft& loop, const TF_WhileParams& params) {
  const std::string name = text_at(params.name, "the loop's name");
  check_node_name(name);
  const Endpoint condition = checked_endpoint(*loop.graph, params.cond_output);
  if (condition.info().dtype != DType::boolean || !condition.info().shape.compatible_with({})) {
    throw InvalidArgument("the loop's condition '{}' must be a boolean scalar", condition);
  }
  const std::vector<Endpoint> next = checked_endpoints(*loop.body.graph, params.body_outputs, params.ninputs);
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i].info().dtype == loop.inputs[i].info().dtype) continue;
    throw InvalidArgument("loop variable {} starts as {}, and the body makes it {}", i, loop.inputs[i].info().dtype,
                          next[i].info().dtype);
  }
  const SerializedFunction cond = loop_function(loop, name + "_cond", *loop.graph, loop.cond_inputs, {&condition, 1});
  const SerializedFunction body = loop_function(loop, name + "_body", *loop.body.graph, loop.body_inputs, next);
  copy_functions(*loop.graph, *loop.outer);
  copy_functions(*loop.body.graph, *loop.outer);
  add_function(*loop.outer, cond);
  add_function(*loop.outer, body);
  return loop.outer->add({.name = loop.outer->unique_name(name),
                          .op = &op_named("While"),
                          .inputs = loop.inputs,
                          .attrs = {{"cond", FunctionName{cond.name}}, {"body", FunctionName{body.name}}}});
}

}  // namespace

void check_functions_fit(const Graph& from, const Graph& to) {
  for (const std::string& name : from.function_names()) {
    if (to.find_function(name) && serialize_function(from, name).bytes != serialize_function(to, name).bytes) {
      throw InvalidArgument("the graph already has a different function called '{}'", name);
    }
  }
}

void copy_functions(const Graph& from, Graph& to) {
  check_functions_fit(from, to);
  for (const std::string& name : from.function_names()) {
    if (!to.find_function(name)) to.add_function(name, from.find_function(name));
  }
}

}  // namespace runnel

using namespace runnel;

TF_Function* TF_GraphToFunction(const TF_Graph* graph, const char* name, unsigned char append_hash, int operation_count,
                                const TF_Operation* const* operations, int input_count, const TF_Output* inputs,
                                int output_count, const TF_Output* outputs, const char* const* output_names,
                                const TF_FunctionOptions*, const char* description, TF_Status* status) {
  return with_status(status, [&] {
    const Graph& source = graph_of(graph);
    const std::vector<Endpoint> arguments = checked_endpoints(source, inputs, input_count);
    const std::vector<Endpoint> results = checked_endpoints(source, outputs, output_count);
    std::vector<const Node*> nodes =
        operation_count == -1 ? nodes_besides(source, arguments) : checked_nodes(source, operations, operation_count);
    Function function{.name = text_at(name, "the function's name")};
    NameSet taken;
    extract(std::move(nodes), arguments, results, taken, function);
    for (const Node* node : nodes_of(function.body)) {
      if (node->op->signature.is_stateful) function.control_results.push_back(node);
    }
    const std::vector<std::string> names = result_names(results, output_names, taken);
    if (append_hash) {
      function.name += fmt::format("_{:x}", std::hash<std::string>()(serialize_function(function, names).bytes));
    }
    return new TF_Function{serialize_function(function, names, description ? description : "")};
  });
}

TF_Function* TF_FunctionImportFunctionDef(const void* message, size_t length, TF_Status* status) {
  return with_status(status, [&] { return new TF_Function{parse_function(bytes_of(message, length))}; });
}

void TF_DeleteFunction(TF_Function* function) { delete function; }
const char* TF_FunctionName(TF_Function* function) { return function->name.c_str(); }

void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* function_def, TF_Status* status) {
  give_bytes(function_def, status, [&] { return not_null(function, "the function").bytes; });
}

void TF_FunctionSetAttrValueProto(TF_Function* function, const char* name, const void* message, size_t length,
                                  TF_Status* status) {
  with_status(status, [&] {
    set_function_attr(not_null(function, "the function"), text_at(name, "the name"), bytes_of(message, length));
  });
}

void TF_FunctionGetAttrValueProto(TF_Function* function, const char* name, TF_Buffer* value, TF_Status* status) {
  give_bytes(value, status,
             [&] { return function_attr(not_null(function, "the function"), text_at(name, "the name")); });
}

void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient,
                          TF_Status* status) {
  with_status(status, [&] { add_function(graph_of(graph), not_null(function, "the function"), gradient); });
}

int TF_GraphNumFunctions(TF_Graph* graph) {
  return with_status(nullptr, [&] { return static_cast<int>(graph_of(graph).function_names().size()); });
}

int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status) {
  int count = 0;
  with_status(status, [&] {
    const std::span<TF_Function*> results = checked_span(functions, room, "functions");
    for (const std::string& name : graph_of(graph).function_names()) {
      if (count == room) break;
      results[count] = new TF_Function{serialize_function(graph_of(graph), name)};
      ++count;
    }
  });
  return count;
}

TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs, int count, TF_Status* status) {
  std::unique_ptr<LoopDraft> made = with_status(status, [&] {
    if (count == 0) throw InvalidArgument("a loop needs at least one input");
    auto loop = std::make_unique<LoopDraft>();
    loop->inputs = checked_endpoints(graph_of(graph), inputs, count);
    loop->outer = graph->graph;
    copy_functions(*loop->outer, *loop->graph);
    copy_functions(*loop->outer, *loop->body.graph);
    for (int i = 0; i < count; ++i) {
      const DType dtype = loop->inputs[i].info().dtype;
      const auto input_of = [&](Graph& inner, std::string_view name) {
        return to_output({&add_placeholder(inner, fmt::format("{}{}", name, i), dtype), 0});
      };
      loop->cond_inputs.push_back(input_of(*loop->graph, "cond_input"));
      loop->body_inputs.push_back(input_of(*loop->body.graph, "body_input"));
    }
    loop->body_outputs.resize(count, {nullptr, -1});
    return loop;
  });
  LoopDraft* loop = made.release();
  if (!loop) return {};
  return {.ninputs = count,
          .cond_graph = loop,
          .cond_inputs = loop->cond_inputs.data(),
          .cond_output = {nullptr, -1},
          .body_graph = &loop->body,
          .body_inputs = loop->body_inputs.data(),
          .body_outputs = loop->body_outputs.data()};
}

void TF_FinishWhile(const TF_WhileParams* params, TF_Status* status, TF_Output* outputs) {
  const std::unique_ptr<LoopDraft> loop = take_draft(params);
  with_status(status, [&] {
    const LoopDraft& draft = not_null(loop.get(), "the loop");
    const std::span<TF_Output> results = checked_span(outputs, params->ninputs, "outputs");
    const Node& node = finish_loop(draft, *params);
    for (int i = 0; i < params->ninputs; ++i) results[i] = to_output({&node, i});
  });
}

void TF_AbortWhile(const TF_WhileParams* params) { take_draft(params).reset(); }
