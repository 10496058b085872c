// Packing ragged and other composite tensors into variants, so that loops, lists and datasets can carry them.

#include <protozero/pbf_reader.hpp>
#include <string>
#include <vector>

#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/ops/ragged/ragged.h"
#include "runnel/ops/sparse/entries.h"

namespace runnel {
namespace {

void to_variant_rule(ShapeContext& c) {
  const int ragged_rank = c.input_count() - 1;
  ragged_values_shape(c, ragged_rank);
  if (!c.attr<bool>("batched_input")) return c.set_output(0, {});
  const int64_t length = c.with_min_rank(0, 1, "a batch")[0];
  c.set_output(0, {ragged_rank == 0 || length == unknown ? length : length - 1});
}

void to_variant_kernel(KernelContext& c) {
  Ragged whole(c, c.input_count() - 1);
  whole.values = whole.values.retained();
  const std::span<Variant> packed = c.output(0).values<Variant>();
  if (c.output_shape(0).is_scalar()) {
    packed[0] = {std::make_shared<Ragged>(std::move(whole))};
    return;
  }
  for (int64_t row = 0; row < std::ssize(packed); ++row) packed[row] = {std::make_shared<Ragged>(whole.row(row))};
}

void to_variant_gradient(GradientContext& g) {
  const int ragged_rank = g.input_count() - 1;
  const AnyOperand& values = g.input(ragged_rank);
  const AnyOperand splits = ragged_rank == 0 ? AnyOperand(constant(values.scope(), 0)) : value_splits(g, ragged_rank);
  const Results flat =
      apply_op("RaggedTensorToVariantGradient", {g.upstream(), splits, shape(values)}, {{"Tvalues", values.dtype()}});
  g.set(ragged_rank, flat.outputs[0]);
}

const Ragged& ragged_at(const Tensor& packed, int64_t index, DType dtype) {
  const auto& ragged = object_of<Ragged>(packed.view(index, {}));
  if (ragged.values.dtype() != dtype) {
    throw InvalidArgument("element {} holds {} values, but Tvalues is {}", index, ragged.values.dtype(), dtype);
  }
  return ragged;
}

/// How many rows of the flat values went into each of `count` variants. A dense tensor has no vector of splits.
int64_t rows_of_element(const Tensor& splits, int64_t index, int64_t count) {
  if (splits.rank() == 0) return 1;
  if (splits.size() != count + 1) throw InvalidArgument("{} rows cannot have {} splits", count, splits.size());
  const Dims bounds = splits.view(index, {2}).as_indices();
  if (bounds[0] < 0 || bounds[1] < bounds[0]) throw InvalidArgument("the row splits {} must rise from 0", splits);
  return bounds[1] - bounds[0];
}

// A variant that holds nothing stands for zeros.
void flat_gradient_kernel(KernelContext& c) {
  const Tensor& packed = c.input(0);
  const DType dtype = c.output_dtype(0);
  const Shape& shape = c.output_shape(0);
  if (packed.rank() == 0 && !packed.item<Variant>().object) return c.set_output(0, Tensor::zeros(dtype, shape));
  Tensors parts;
  int64_t count = 0;
  for (int64_t i = 0; i < packed.size(); ++i) {
    if (packed.values<Variant>()[i].object) {
      parts.push_back(ragged_at(packed, i, dtype).values);
    } else {
      const int64_t rows = rows_of_element(c.input(1), i, packed.size());
      parts.push_back(Tensor::zeros(dtype, shape.is_scalar() ? shape : with_size(shape, 0, rows)));
    }
    count += parts.back().size();
  }
  if (count != shape.size()) throw InvalidArgument("{} values cannot make a gradient of shape {}", count, shape);
  give_joined(c, parts, shape);
}

/// Whether the elements of a batch are dense tensors of one shape, which are stacked as such.
bool stacks_densely(int64_t input_rank, int64_t output_rank) { return input_rank <= 0 && output_rank == 0; }

void from_variant_rule(ShapeContext& c) {
  const int64_t input_rank = c.attr<int64_t>("input_ragged_rank");
  const int output_rank = c.output_count() - 1;
  const int outer_rank = c.shape(0).rank();
  const bool fits = input_rank == unknown ? outer_rank <= output_rank : outer_rank == output_rank - input_rank;
  if (c.shape(0).has_rank() && !fits && !stacks_densely(input_rank, output_rank)) {
    throw InvalidArgument("variants of shape {} and ragged rank {} cannot make a tensor of ragged rank {}", c.shape(0),
                          input_rank, output_rank);
  }
  for (int level = 0; level < output_rank; ++level) c.set_output(level, {unknown});
}

using Parts = std::vector<const Ragged*>;

/// The parts' values, stacked if they `are_rows` and otherwise joined along the first axis.
Tensor joined_values(const Parts& parts, bool are_rows, DType dtype) {
  if (parts.empty()) return {dtype, {0}};
  Tensors blocks;
  for (const Ragged* part : parts) {
    blocks.push_back(are_rows ? part->values.reshaped(with_axis(part->values.shape(), 0, 1)) : part->values);
    if (blocks.back().rank() == 0) throw InvalidArgument("a scalar, {}, cannot be a ragged row", blocks.back());
  }
  // An empty row may have been made without knowing the inner sizes.
  const auto filled = std::ranges::find_if(blocks, [](const Tensor& block) { return block.shape()[0] > 0; });
  const Shape any_rows = with_size((filled == blocks.end() ? blocks[0] : *filled).shape(), 0, unknown);
  int64_t rows = 0;
  for (const Tensor& block : blocks) {
    if (block.shape()[0] > 0 && !block.shape().compatible_with(any_rows)) {
      throw InvalidArgument("values of shape {} cannot be joined to those of shape {}", block.shape(), any_rows);
    }
    rows = add_sizes(rows, block.shape()[0]);
  }
  return joined(blocks, with_size(any_rows, 0, rows));
}

std::vector<Dims> stacked_levels(const Parts& parts, const Shape& outer, int inner_rank) {
  std::vector<Dims> levels = uniform_levels(outer);
  levels.resize(levels.size() + 1 + inner_rank, Dims{0});
  const std::span<Dims> own = std::span(levels).last(1 + inner_rank);
  for (const Ragged* part : parts) {
    own[0].push_back(own[0].back() + part->row_count());
    for (int level = 0; level < inner_rank; ++level) {
      const int64_t start = own[level + 1].back();
      for (const int64_t end : std::span(part->levels[level]).subspan(1)) own[level + 1].push_back(start + end);
    }
  }
  return levels;
}

void from_variant_kernel(KernelContext& c) {
  const Tensor& packed = c.input(0);
  const int output_rank = c.output_count() - 1;
  const int inner_rank = std::max(output_rank - packed.rank(), 0);
  const DType dtype = c.output_dtype(output_rank);
  Parts parts;
  for (int64_t i = 0; i < packed.size(); ++i) {
    parts.push_back(&ragged_at(packed, i, dtype));
    if (parts[i]->ragged_rank() == inner_rank) continue;
    throw InvalidArgument("element {} has ragged rank {}, not {}", i, parts[i]->ragged_rank(), inner_rank);
  }
  if (packed.rank() == 0) return parts[0]->set_outputs(c);
  const Tensor values = joined_values(parts, output_rank == 0, dtype);
  if (output_rank == 0) return c.set_output(0, values);
  Ragged(stacked_levels(parts, packed.shape(), inner_rank), values).set_outputs(c);
}

void from_variant_gradient(GradientContext& g) {
  const int output_rank = g.output_count() - 1;
  int64_t outer_rank = g.input(0).shape().rank();
  if (outer_rank == unknown) {
    const int64_t input_rank = g.attr<int64_t>("input_ragged_rank");
    outer_rank = input_rank == unknown ? std::min(output_rank, 1) : output_rank - input_rank;
  }
  // The splits of all the outer axes but the last say only what the variants' shape does.
  std::vector<AnyOperand> inputs;
  for (auto level = static_cast<int>(std::max<int64_t>(outer_rank - 1, 0)); level < output_rank; ++level) {
    inputs.push_back(g.output(level));
  }
  inputs.push_back(g.upstream(output_rank));
  const AnyOperand packed = apply_op("RaggedTensorToVariant", inputs, {{"batched_input", outer_rank > 0}}).outputs[0];
  g.set(0, outer_rank > 1 ? reshape(packed, shape(g.input(0))) : packed);
}

bool is_differentiable(DType dtype) { return (floats | complexes).contains(dtype); }

/// The parts of a sparse, ragged or user-defined tensor. In a gradient, those that are not differentiable give its
/// layout.
struct Composite final : Summable {
  Composite(int32_t spec_class, Tensors components) : spec_class(spec_class), components(std::move(components)) {}

  std::string kind() const override { return "composite tensor"; }

  Variant zeros_like() const override {
    Tensors zeros = components;
    for (Tensor& part : zeros) {
      if (is_differentiable(part.dtype())) part = make_zeros_like(part);
    }
    return {std::make_shared<Composite>(spec_class, std::move(zeros))};
  }

  Variant plus(const Tensor& other, ThreadPool& pool) const override {
    const Tensors& terms = object_of<Composite>(other).components;
    const auto are_alike = [](const Tensor& a, const Tensor& b) {
      return a.dtype() == b.dtype() && a.shape() == b.shape();
    };
    if (!std::ranges::equal(components, terms, are_alike)) {
      throw InvalidArgument("cannot add composite tensors whose components differ in number, type or shape");
    }
    Tensors sums = components;
    for (size_t i = 0; i < sums.size(); ++i) {
      if (is_differentiable(sums[i].dtype())) sums[i] = combined(sums[i], terms[i], sum_recipe, pool);
    }
    return {std::make_shared<Composite>(spec_class, std::move(sums))};
  }

  int32_t spec_class;
  Tensors components;
};

/// The class of the type spec in the serialized metadata, which is all of it that TensorFlow compares.
int32_t spec_class_of(const Attrs& attrs) {
  constexpr protozero::pbf_tag_type spec_field = 1;
  constexpr protozero::pbf_tag_type class_field = 1;
  int32_t spec_class = 0;
  try {
    protozero::pbf_reader metadata(attrs.get<std::string>("metadata"));
    while (metadata.next(spec_field, protozero::pbf_wire_type::length_delimited)) {
      protozero::pbf_reader spec = metadata.get_message();
      while (spec.next(class_field, protozero::pbf_wire_type::varint)) spec_class = spec.get_enum();
    }
  } catch (const protozero::exception& error) {
    throw InvalidArgument("metadata is not a serialized CompositeTensorVariantMetadata: {}", error.what());
  }
  return spec_class;
}

Kernel from_components_kernel(const Attrs& attrs) {
  return [spec_class = spec_class_of(attrs)](KernelContext& c) {
    Tensors components;
    for (int i = 0; i < c.input_count(); ++i) components.push_back(c.take_input(i));
    c.set_output(0, scalar(Variant{std::make_shared<Composite>(spec_class, std::move(components))}));
  };
}

void from_components_gradient(GradientContext& g) {
  const Attrs attrs{{"metadata", g.attrs().at("metadata")}, {"Tcomponents", g.attrs().at("Tcomponents")}};
  const Results parts = apply_op("CompositeTensorVariantToComponents", {g.upstream()}, attrs);
  for (int i = 0; i < g.input_count(); ++i) {
    if (g.needs(i)) g.set(i, parts.outputs[i]);
  }
}

Kernel to_components_kernel(const Attrs& attrs) {
  return [spec_class = spec_class_of(attrs)](KernelContext& c) {
    const auto& composite = c.object<Composite>(0);
    if (composite.spec_class != spec_class || std::ssize(composite.components) != c.output_count()) {
      throw InvalidArgument("expected {} components of type spec class {}, but the variant has {} of class {}",
                            c.output_count(), spec_class, composite.components.size(), composite.spec_class);
    }
    for (int i = 0; i < c.output_count(); ++i) {
      const Tensor& part = composite.components[i];
      if (part.dtype() != c.output_dtype(i)) {
        throw InvalidArgument("component {} is of {}, not {}", i, part.dtype(), c.output_dtype(i));
      }
      c.set_output(i, part);
    }
  };
}

void to_components_gradient(GradientContext& g) {
  std::vector<AnyOperand> parts;
  for (int i = 0; i < g.output_count(); ++i) {
    const DType dtype = g.output(i).dtype();
    parts.push_back(is_differentiable(dtype) || dtype == DType::variant ? g.upstream(i) : g.output(i));
  }
  g.set(0,
        apply_op("CompositeTensorVariantFromComponents", parts, {{"metadata", g.attrs().at("metadata")}}).outputs[0]);
}

}  // namespace

OpTable ragged_variant_ops() {
  return {{.name = "RaggedTensorToVariant",
           .shape = to_variant_rule,
           .kernel = plain_kernel(to_variant_kernel),
           .gradient = to_variant_gradient},
          {.name = "RaggedTensorToVariantGradient",
           .shape = [](ShapeContext& c) { c.set_output(0, c.new_shape(2)); },
           .kernel = plain_kernel(flat_gradient_kernel)},
          {.name = "RaggedTensorFromVariant",
           .shape = from_variant_rule,
           .kernel = plain_kernel(from_variant_kernel),
           .gradient = from_variant_gradient},
          {.name = "CompositeTensorVariantFromComponents",
           .shape = [](ShapeContext& c) { c.set_output(0, {}); },
           .kernel = from_components_kernel,
           .gradient = from_components_gradient},
          {.name = "CompositeTensorVariantToComponents",
           .shape = [](ShapeContext&) {},
           .kernel = to_components_kernel,
           .gradient = to_components_gradient}};
}

}  // namespace runnel
