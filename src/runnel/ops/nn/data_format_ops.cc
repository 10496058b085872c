// Axis numbers and per-axis values, from one layout of images to another.

#include <algorithm>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

struct Formats {
  std::string source;
  std::string target;

  explicit Formats(const Attrs& attrs)
      : source(attrs.get<std::string>("src_format")), target(attrs.get<std::string>("dst_format")) {
    const bool has_repeats =
        std::ranges::any_of(source, [&](char axis) { return source.find(axis) != source.rfind(axis); });
    if (source.size() < 4 || source.size() > 5 || has_repeats || !std::ranges::is_permutation(source, target)) {
      throw InvalidArgument(R"(src_format "{}" and dst_format "{}" must be orders of the same 4 or 5 letters.)", source,
                            target);
    }
  }
};

/// Where each letter of `letters` is in `format`.
Dims positions(std::string_view letters, std::string_view format) {
  Dims result;
  for (const char letter : letters) result.push_back(static_cast<int64_t>(format.find(letter)));
  return result;
}

Kernel dim_map_kernel(const Attrs& attrs) {
  const Formats formats(attrs);
  return [moved = positions(formats.source, formats.target)](KernelContext& c) {
    Dims axes = c.input(0).as_indices();
    for (int64_t& axis : axes) axis = moved[normalize_axis(axis, static_cast<int>(moved.size()))];
    c.set_output(0, Tensor::from_indices(c.output_dtype(0), axes, c.output_shape(0)));
  };
}

/// For each of the output's `count` rows, the input's. Two fewer than there are axes are the spatial ones alone.
Dims source_rows(Formats formats, int64_t count) {
  if (count == std::ssize(formats.source) - 2) {
    const std::string_view spatial = count == 2 ? "HW" : "DHW";
    for (std::string* format : {&formats.source, &formats.target}) {
      std::erase_if(*format, [&](char axis) { return spatial.find(axis) == std::string_view::npos; });
    }
  }
  if (count != std::ssize(formats.source)) {
    throw InvalidArgument("x has {} rows, but needs one for each axis of the format, or for each of its D, H and W.",
                          count);
  }
  return positions(formats.target, formats.source);
}

void vec_permute_shape(ShapeContext& c) {
  const Shape& x = c.shape(0);
  if (!x.compatible_with({unknown}) && !x.compatible_with({unknown, 2})) {
    throw InvalidArgument("x has shape {}, but must be a vector or have two columns.", x);
  }
  c.set_output(0, x);
}

Kernel vec_permute_kernel(const Attrs& attrs) {
  return [formats = Formats(attrs)](KernelContext& c) {
    const Tensor& x = c.input(0);
    gather_rows(x, AroundAxis(x.shape(), 0), source_rows(formats, x.shape()[0]), c.output(0), c.pool());
  };
}

}  // namespace

OpTable data_format_ops() {
  return {
      {.name = "DataFormatDimMap",
       .shape = [](ShapeContext& c) { c.set_output(0, c.shape(0)); },
       .kernel = dim_map_kernel,
       .gradient = no_gradient},
      {.name = "DataFormatVecPermute",
       .shape = vec_permute_shape,
       .kernel = vec_permute_kernel,
       .gradient = no_gradient},
  };
}

}  // namespace runnel
