#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "runnel/graph/attrs.h"
#include "runnel/graph/value_info.h"

namespace runnel {

/// `attrs`, with the types and shapes of a dataset's components as its ops declare them.
inline Attrs spec_attrs(const std::vector<TensorSpec>& specs, Attrs attrs = {},
                        std::string_view types_name = "output_types") {
  std::vector<DType> types;
  std::vector<Shape> shapes;
  for (const TensorSpec& spec : specs) {
    types.push_back(spec.dtype);
    shapes.push_back(spec.shape);
  }
  attrs.set(types_name, std::move(types));
  attrs.set("output_shapes", std::move(shapes));
  return attrs;
}

}  // namespace runnel
