#include "runnel/ops/data/fingerprint.h"

#include <farmhash.h>

#include <map>

#include "runnel/formats/messages.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/graph/named_functions.h"
#include "runnel/ops/data/dataset_graph.h"
#include "runnel/ops/data/lineage.h"

namespace runnel::datasets {
namespace {

/// Snapshots are filed under these numbers, so they must not change from one build or machine to another.
class Digest {
 public:
  Digest& number(uint64_t value) {
    append_little_endian(bytes_, value);
    return *this;
  }
  Digest& text(std::string_view value) { return number(util::Fingerprint64(value.data(), value.size())); }
  uint64_t result() const { return util::Fingerprint64(bytes_.data(), bytes_.size()); }

 private:
  std::string bytes_;
};

bool is_label(std::string_view attr) {
  return is_private_attr(attr) || attr == "metadata" || attr == "debug_name" || attr == "frame_name";
}

bool is_shuffle_seed(const Op& op, size_t input) {
  return is_one_of(op, {"Shuffle", "ShuffleAndRepeat"}) && op.signature.inputs[input].name.starts_with("seed");
}

void add_plain_attr(const AttrValue& value, Digest& digest) {
  if (const auto* tensor = value.as<Tensor>(); tensor && is_plain(tensor->dtype())) {
    digest.number(static_cast<uint64_t>(tensor->dtype())).number(tensor->rank());
    for (const int64_t size : tensor->shape()) digest.number(size);
    digest.text(as_text(tensor->bytes()));
    return;
  }
  proto::NameAttrList message;
  attrs_to_proto({{"", value}}, *message.mutable_attr());
  digest.text(serialize_message(message));
}

class Fingerprinter {
 public:
  /// A node counts by what it computes from what, so neither its name nor its place among the others matters.
  uint64_t of_body(const Function& function, const Graph* library) {
    const Graph& body = function.body;
    std::vector<uint64_t> nodes(body.node_count());
    for (size_t i = 0; i < function.arguments.size(); ++i) nodes[function.arguments[i]->id] = i + 1;
    for (int id = 0; id < body.node_count(); ++id) {
      if (nodes[id] == 0) nodes[id] = of_node(body.node(id), nodes, library);
    }
    Digest digest;
    for (const Endpoint& result : function.results) digest.number(nodes[result.node->id]).number(result.index);
    return digest.number(unordered(function.control_results, nodes)).number(of_back_edges(body, nodes)).result();
  }

 private:
  static bool closes_loop(const Node& node, const Endpoint& input) { return !input.node || input.node->id >= node.id; }

  static uint64_t unordered(std::span<const Node* const> some, std::span<const uint64_t> nodes) {
    uint64_t sum = 0;
    for (const Node* node : some) sum += nodes[node->id];
    return sum;
  }

  static uint64_t of_back_edges(const Graph& body, std::span<const uint64_t> nodes) {
    uint64_t sum = 0;
    for (int id = 0; id < body.node_count(); ++id) {
      for (const Endpoint& input : body.node(id).inputs) {
        if (!input.node || !closes_loop(body.node(id), input)) continue;
        sum += Digest().number(nodes[id]).number(nodes[input.node->id]).result();
      }
    }
    return sum;
  }

  uint64_t of_node(const Node& node, std::span<const uint64_t> nodes, const Graph* library) {
    if (node.attrs.find(FunctionLibrary::attr_name)) library = FunctionLibrary::in(node.attrs).get();
    Digest digest;
    digest.text(node.op->name()).number(unordered(node.control_inputs, nodes));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Endpoint& input = node.inputs[i];
      if (closes_loop(node, input) || is_shuffle_seed(*node.op, i)) continue;
      digest.number(nodes[input.node->id]).number(input.index);
    }
    for (const auto& [name, value] : node.attrs) {
      if (is_label(name)) continue;
      digest.text(name);
      const std::span<const FunctionName> functions = functions_in(value);
      if (functions.empty() || !library) {
        add_plain_attr(value, digest);
      } else {
        for (const FunctionName& function : functions) digest.number(of_function(*library, function));
      }
    }
    return digest.result();
  }

  uint64_t of_function(const Graph& library, const FunctionName& name) {
    const std::shared_ptr<const Function> function = reached_function(library, name, depth_);
    if (!function) return Digest().text(name.name).result();
    // Until it is done, a function that calls itself counts by how deep it is.
    const auto [entry, is_new] = functions_.emplace(function, depth_);
    if (is_new) {
      ++depth_;
      entry->second = of_body(*function, &library);
      --depth_;
    }
    return entry->second;
  }

  std::map<std::shared_ptr<const Function>, uint64_t> functions_;
  int depth_ = 0;
};

}  // namespace

uint64_t fingerprint_of(const Dataset& dataset) {
  Function pipeline;
  pipeline.results = {add_pipeline(pipeline.body, dataset)};
  return Fingerprinter().of_body(pipeline, nullptr);
}

}  // namespace runnel::datasets
