#pragma once

#include <memory>

#include "runnel/formats/node_import.h"
#include "runnel/graph/custom_gradient.h"

namespace runnel {

/// Takes the functions out of `message`, so that the graph does not keep the rest of it alive.
void import_graph_def(Graph& graph, proto::GraphDef& message);

/// A function that was read from a file.
class ImportedFunction final : public FunctionWithGradient {
 public:
  ImportedFunction(std::shared_ptr<const FunctionDefs> library, const proto::FunctionDef& def, std::string gradient)
      : FunctionWithGradient(std::move(gradient)), library_(std::move(library)), def_(def) {}

  const proto::FunctionDef& def() const { return def_; }
  std::shared_ptr<const Function> instantiate(const Attrs& attrs) const override;

 private:
  std::shared_ptr<const FunctionDefs> library_;  // It holds `def_`.
  const proto::FunctionDef& def_;
};

}  // namespace runnel
