#include "reliability/example_calls.h"

#include "runnel/base/file.h"
#include "runnel/formats/graph_def.h"
#include "runnel/runtime/session.h"

namespace runnel {
namespace {

/// Changed calls may write files, so none may start from a path that leaves the current folder.
void check_stays_here(const std::string& text) {
  if (text.starts_with('/') || text.starts_with("file:") || text.find("../") != std::string::npos) {
    throw PermissionDenied("'{}' may be a path", text);
  }
}

class ExampleReader {
 public:
  explicit ExampleReader(const std::string& path) { import_graph_def(*graph_, read_file(path)); }

  const Graph& graph() const { return *graph_; }

  Call call_of(const Node& node) {
    Call call{node.op, {}, node.attrs, {}, graph_};
    for (const auto& [name, value] : node.attrs) {
      if (const auto* text = value.as<std::string>()) check_stays_here(*text);
    }
    auto next = node.inputs.begin();
    for (const ArgDef& def : node.op->signature.inputs) {
      std::vector<Argument>& input = call.inputs.emplace_back();
      while (input.size() < expand_args({&def, 1}, node.attrs).size()) input.push_back(argument_at(*next++, def));
      if (call.theme.is_scalar() && !input.empty() && input[0].value.valid()) call.theme = input[0].value.shape();
    }
    return call;
  }

 private:
  Argument argument_at(Endpoint source, const ArgDef& def) {
    if (!source.node) throw Unimplemented("a loop has no one call");
    const std::string& op = source.node->op->name();
    if (op == "VarHandleOp" || op == "VariableV2") return {value_at(first_assigned(*source.node))};
    if (!def.is_ref && !is_handle(source.info().dtype)) return {value_at(source)};
    if (++handles_ > max_handles) throw Unimplemented("too many calls lead to this one");
    return {.handle = {std::make_shared<const Call>(call_of(*source.node)), source.index}};
  }

  Endpoint first_assigned(const Node& variable) const {
    for (int id = 0; id < graph_->node_count(); ++id) {
      const Node& node = graph_->node(id);
      const bool assigns = node.op->name() == "Assign" || node.op->name() == "AssignVariableOp";
      if (assigns && node.inputs[0].node == &variable) return node.inputs[1];
    }
    throw NotFound("'{}' is never assigned", variable.name);
  }

  Tensor value_at(Endpoint source) {
    constexpr int64_t max_elements = 5'000;
    Tensor value = session_.run({}, {&source, 1}, {}, {.timeout = std::chrono::milliseconds(200)})[0];
    if (value.size() > max_elements) throw ResourceExhausted("{} is too large to change often", source);
    if (value.dtype() == DType::string) std::ranges::for_each(value.values<std::string>(), check_stays_here);
    return value;
  }

  static constexpr int max_handles = 100;

  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  Session session_{*graph_, {.threads = 1}};
  int handles_ = 0;
};

}  // namespace

std::vector<Call> example_calls(const std::string& folder, const Op& op) {
  std::vector<Call> calls;
  for (int number = 0;; ++number) {
    const std::string path = fmt::format("{}/{}.{}.pb", folder, op.name(), number);
    if (!file_exists(path)) return calls;
    try {
      ExampleReader reader(path);
      int id = reader.graph().node_count();
      while (--id >= 0 && reader.graph().node(id).op != &op) {
      }
      if (id >= 0) calls.push_back(reader.call_of(reader.graph().node(id)));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it needs feeds or files, so the others have to do.
    }
  }
}

}  // namespace runnel
