// Laying each window of an image or a volume out as the channels of one pixel.

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "runnel/compute/step.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

/// An attribute with a number for each axis of the input. All ones if the op lacks it.
std::vector<int64_t> per_axis(const Attrs& attrs, std::string_view name, size_t rank) {
  constexpr int64_t limit = std::numeric_limits<int32_t>::max();
  auto values = attrs.get_or(name, std::vector<int64_t>(rank, 1));
  if (values.size() != rank || std::ranges::min(values) < 1 || std::ranges::max(values) > limit) {
    throw InvalidArgument("{} is {}, but needs {} numbers from 1 to {}", name, Dims(values), rank, limit);
  }
  if (values.front() != 1 || values.back() != 1) {
    throw Unimplemented("{} is {}, but must be 1 for the batch and the channels", name, Dims(values));
  }
  return values;
}

constexpr int image_rank = 4;

/// The rank of the input: only images have rates.
int input_rank(const Attrs& attrs) { return attrs.find("rates") ? image_rank : image_rank + 1; }

int64_t reach(const WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

/// One for each axis between the batch and the channels. An `output` is unknown if its `input` is.
std::vector<WindowAxis> patch_axes(const Attrs& attrs, const Shape& input) {
  const int rank = input_rank(attrs);
  const auto sizes = per_axis(attrs, "ksizes", rank);
  const auto strides = per_axis(attrs, "strides", rank);
  const auto rates = per_axis(attrs, "rates", rank);
  std::vector<WindowAxis> axes;
  for (int i = 1; i < rank - 1; ++i) {
    WindowAxis& axis = axes.emplace_back(WindowAxis{input[i], unknown, sizes[i], strides[i], rates[i]});
    if (axis.input == unknown) continue;
    const int64_t rounded_up = add_sizes(axis.input, axis.stride);
    if (attrs.get<std::string>("padding") == "SAME") {
      axis.output = (rounded_up - 1) / axis.stride;
      axis.pad_before = ((axis.output - 1) * axis.stride - axis.input + reach(axis)) / 2;
      // Where patches leave part of the input over, TensorFlow centres those of a volume, but not those of an image.
      if (rank == image_rank) axis.pad_before = std::max<int64_t>(axis.pad_before, 0);
    } else {
      axis.output = (rounded_up - reach(axis)) / axis.stride;
    }
    if (axis.output < 0) {
      throw InvalidArgument(R"(a patch that spans {} does not fit axis {} of shape {}. Use the padding "SAME")",
                            reach(axis), i, input);
    }
  }
  return axes;
}

void patches_rule(ShapeContext& c) {
  const Shape input = c.with_rank(0, input_rank(c.attrs()), "the input");
  Dims dims{input[0]};
  int64_t depth = input[-1];
  for (const WindowAxis& axis : patch_axes(c.attrs(), input)) {
    dims.push_back(axis.output);
    depth = multiply_sizes(depth, axis.size);
  }
  dims.push_back(depth);
  c.set_output(0, dims);
}

/// `input` with as many zeros around it as the patches reach.
Tensor padded(const Tensor& input, std::span<const WindowAxis> axes, ThreadPool& pool) {
  ZeroPad padding{input.dtype(), input.shape(), Dims(input.rank(), 0), Dims(input.rank(), 0)};
  Dims dims = input.shape().dims();
  for (size_t i = 1; const WindowAxis& axis : axes) {
    padding.before[i] = std::max<int64_t>(axis.pad_before, 0);
    dims[i] = std::max(padding.before[i] + axis.input, (axis.output - 1) * axis.stride + reach(axis));
    padding.after[i] = dims[i] - padding.before[i] - axis.input;
    ++i;
  }
  if (dims == input.shape().dims()) return input;
  Tensor result(input.dtype(), dims);
  run_primitive(padding, {input.data()}, {result.data()}, pool);
  return result;
}

// The output's axes are the batch, the place of a patch, a place within it, and the channel.
Kernel patches_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const std::vector<WindowAxis> axes = patch_axes(attrs, c.input(0).shape());
    const Tensor source = padded(c.input(0), axes, c.pool());
    const Dims dense = dense_strides(source.shape());
    Dims sizes{source.shape()[0]};
    Strided from{.strides = {dense[0]}};
    for (const bool within_patch : {false, true}) {
      for (size_t i = 0; i < axes.size(); ++i) {
        sizes.push_back(within_patch ? axes[i].size : axes[i].output);
        from.strides.push_back(dense[i + 1] * (within_patch ? axes[i].dilation : axes[i].stride));
      }
    }
    for (size_t i = 0; i < axes.size(); ++i) from.offset -= std::min<int64_t>(axes[i].pad_before, 0) * dense[i + 1];
    sizes.push_back(source.shape()[-1]);
    from.strides.push_back(1);
    run_primitive(Copy{source.dtype(), sizes, from}, {source.data()}, {output.data()}, c.pool());
  };
}

// Numbers the pixels from 1. The patches of those numbers say which pixel each part of the output came from, and give
// 0 for padding.
void patches_gradient(GradientContext& g, std::string_view name) {
  Attrs window;
  for (const char* attribute : {"ksizes", "strides", "rates", "padding"}) {
    if (const AttrValue* value = g.attrs().find(attribute)) window.set(attribute, *value);
  }
  const AnyOperand sizes = shape<int64_t>(g.input(0));
  const AnyOperand pixel_sizes = sizes[{Slice{.stop = -1}}];
  const AnyOperand count = math::reduce_prod(pixel_sizes);
  const AnyOperand numbers = expand_dims(reshape(math::range(int64_t{1}, count + 1, int64_t{1}), pixel_sizes), -1);
  const AnyOperand origins = reshape(apply_op(name, {numbers}, window).outputs[0], {-1}) - 1;
  const AnyOperand pixels = reshape(g.upstream(), pack({size<int64_t>(origins), sizes[{-1}]}));
  g.set(0, reshape(math::unsorted_segment_sum(pixels, origins, count), sizes));
}

}  // namespace

OpTable patch_ops() {
  OpTable table;
  for (const std::string_view name : {"ExtractImagePatches", "ExtractVolumePatches"}) {
    table.push_back(
        {.name = name, .shape = patches_rule, .kernel = patches_kernel, .gradient = [name](GradientContext& g) {
           patches_gradient(g, name);
         }});
  }
  return table;
}

}  // namespace runnel
