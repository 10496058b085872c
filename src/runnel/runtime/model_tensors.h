#pragma once

#include <span>
#include <vector>

#include "runnel/formats/meta_graph.h"

namespace runnel {

/// Where a signature's inputs or outputs are in the model's graph. Throws `NotFound`.
inline std::vector<Endpoint> endpoints_of(Graph& graph, std::span<const ModelTensor> tensors) {
  std::vector<Endpoint> endpoints;
  for (const ModelTensor& tensor : tensors) endpoints.push_back(graph.operand(tensor.tensor_name).endpoint());
  return endpoints;
}

}  // namespace runnel
