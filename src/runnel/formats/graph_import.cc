#include "runnel/formats/graph_import.h"

#include <algorithm>

#include "runnel/formats/graph_def.h"
#include "runnel/formats/text_format.h"

namespace runnel {
namespace {

bool same_function(const proto::FunctionDef& a, const proto::FunctionDef& b) {
  return serialize_message(a) == serialize_message(b);
}

std::shared_ptr<const FunctionDefs> take_functions(proto::GraphDef& message) {
  auto functions = std::make_shared<FunctionDefs>();
  for (proto::FunctionDef& function : *message.mutable_library()->mutable_function()) {
    const auto [entry, is_new] = functions->try_emplace(function.signature().name());
    if (is_new) {
      entry->second = std::move(function);
    } else if (!same_function(entry->second, function)) {
      throw InvalidArgument("two different functions are called '{}'", entry->first);
    }
  }
  return functions;
}

std::string gradient_name(const proto::GraphDef& message, const std::string& function) {
  const auto& gradients = message.library().gradient();
  const auto found = std::ranges::find(gradients, function, &proto::GradientDef::function_name);
  return found == gradients.end() ? "" : std::string(found->gradient_func());
}

void check_no_clash(const Graph& graph, const std::string& name, const proto::FunctionDef& def) {
  const std::shared_ptr<const FunctionSource> existing = graph.find_function(name);
  const auto* imported = dynamic_cast<const ImportedFunction*>(existing.get());
  if (existing && !(imported && same_function(imported->def(), def))) {
    throw InvalidArgument("the graph already has a different function called '{}'", name);
  }
}

/// A call's attributes need not say what kind of list an empty one is, nor repeat the defaults.
Attrs bind_attrs(const Signature& signature, const Attrs& given) {
  return resolve_attrs({.name = signature.name, .attrs = signature.attrs}, {}, given);
}

void add_results(Function& function, const ArgDef& output, const Attrs& attrs, const proto::FunctionDef& def,
                 const NodeImporter& importer) {
  const auto entry = std::ranges::find(def.ret(), output.name, &proto::FunctionDef::NameEntry::key);
  if (entry == def.ret().end()) throw InvalidArgument("nothing is given for result '{}'", output.name);
  const std::vector<Endpoint> results = importer.endpoints(entry->value());
  const auto dtype_of_result = [](const Endpoint& result) { return result.info().dtype; };
  if (!std::ranges::equal(results, expand_args(std::span(&output, 1), attrs), {}, dtype_of_result, &ArgType::dtype)) {
    throw InvalidArgument("'{}' does not have the type that result '{}' is declared with", entry->value(), output.name);
  }
  function.results.insert(function.results.end(), results.begin(), results.end());
}

}  // namespace

std::shared_ptr<const Function> ImportedFunction::instantiate(const Attrs& attrs) const try {
  const Signature signature = function_signature(def_);
  const Attrs bindings = bind_attrs(signature, attrs);
  NodeImporter importer(def_, *library_, signature, bindings);
  auto function = std::make_shared<Function>();
  function->name = signature.name;
  importer.add_to(function->body);
  function->arguments = importer.arguments();
  for (const ArgDef& output : signature.outputs) add_results(*function, output, bindings, def_, importer);
  for (const auto& entry : def_.control_ret()) function->control_results.push_back(importer.node(entry.value()));
  return function;
} catch (...) {
  rethrow_with_context(fmt::format("function '{}'", def_.signature().name()));
}

void import_graph_def(Graph& graph, proto::GraphDef& message) {
  if (message.versions().min_consumer() > graph_def_version) {
    throw InvalidArgument("the graph needs a reader of version {}, and Runnel reads up to {}",
                          message.versions().min_consumer(), graph_def_version);
  }
  const std::shared_ptr<const FunctionDefs> functions = take_functions(message);
  for (const auto& [name, def] : *functions) check_no_clash(graph, name, def);
  NodeImporter importer(message.node(), *functions, message.versions().producer());
  importer.check_names_are_free(graph);
  for (const auto& [name, def] : *functions) {
    if (graph.find_function(name)) continue;
    graph.add_function(name, std::make_shared<ImportedFunction>(functions, def, gradient_name(message, name)));
  }
  importer.add_to(graph);
}

void import_graph_def(Graph& graph, std::string_view bytes) {
  // A node is half a dozen small objects, which an arena frees all at once.
  google::protobuf::ArenaOptions options;
  options.max_block_size = size_t{1} << 20;
  google::protobuf::Arena arena(options);
  proto::GraphDef& message = *google::protobuf::Arena::CreateMessage<proto::GraphDef>(&arena);
  const TextResult parsed = parse_message(bytes, message) ? TextResult{true} : parse_text_graph(bytes, message);
  if (!parsed) {
    throw InvalidArgument("the {} bytes are not a binary GraphDef or a text one, or are cut off{}", bytes.size(),
                          parsed.mistake);
  }
  import_graph_def(graph, message);
}

}  // namespace runnel
