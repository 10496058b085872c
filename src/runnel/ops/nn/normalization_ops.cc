// Local response normalization, and the retired form of batch normalization.

#include <algorithm>
#include <limits>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/arrays.h"

namespace runnel {
namespace {

struct LrnAttrs {
  int64_t radius;
  float bias;
  float alpha;
  float beta;

  explicit LrnAttrs(const Attrs& attrs)
      : radius(attrs.get<int64_t>("depth_radius")),
        bias(attrs.get<float>("bias")),
        alpha(attrs.get<float>("alpha")),
        beta(attrs.get<float>("beta")) {}

  Expr norm(const Expr& sum_of_squares) const { return sum_of_squares * alpha + bias; }

  /// `norm` to the power of `-beta`. The usual exponents need no logarithm.
  Expr scale(const Expr& norm) const {
    if (beta == 1) return 1 / norm;
    const Expr root = rsqrt(norm);
    if (beta == 0.5F) return root;
    return beta == 0.75F ? root * sqrt(root) : exp(log(norm) * -beta);
  }
};

void lrn_shape(ShapeContext& c) {
  const int64_t radius = c.attr<int64_t>("depth_radius");
  constexpr int64_t max_radius = std::numeric_limits<int32_t>::max();
  if (radius < 0 || radius > max_radius) {
    throw InvalidArgument("depth_radius is {}, but must be from 0 to {}.", radius, max_radius);
  }
  common_shape_of_inputs(c);
  c.set_output(0, merge(c.output(0), c.with_rank(0, 4, "input")));
}

/// Replaces each element of a float matrix with the sum of those in its row that are within `radius` of it. A running
/// sum would be quicker for a wide window, but would lose the small values after a large one.
Tensor window_sums(Tensor matrix, int64_t radius, ThreadPool& pool) {
  if (matrix.size() == 0) return matrix;
  const int64_t columns = matrix.shape()[1];
  const int64_t reach = std::min(radius, columns - 1);
  float* const data = matrix.values<float>().data();
  pool.for_ranges(matrix.shape()[0], columns * (reach + 1), [&](int64_t begin, int64_t end) {
    std::vector<float> padded(columns + 2 * reach);
    const float* const middle = padded.data() + reach;
    for (float* row = data + begin * columns; row < data + end * columns; row += columns) {
      std::copy_n(row, columns, padded.begin() + reach);
      for (int64_t distance = 1; distance <= reach; ++distance) {
        for (int64_t i = 0; i < columns; ++i) row[i] += middle[i - distance] + middle[i + distance];
      }
    }
  });
  return matrix;
}

Kernel lrn_kernel(const Attrs& op_attrs) {
  return widened_kernel([attrs = LrnAttrs(op_attrs)](const Tensors& inputs, KernelContext& c) -> Tensors {
    MatrixMap map(inputs[0].shape(), c.pool());
    const Expr x = map.read(inputs[0]);
    const Tensor sums = window_sums(map.evaluate(square(x)), attrs.radius, c.pool());
    map.write(sums, x * attrs.scale(attrs.norm(map.read(sums))));
    map.run();
    return {sums};
  });
}

Kernel lrn_grad_kernel(const Attrs& op_attrs) {
  return widened_kernel([attrs = LrnAttrs(op_attrs)](const Tensors& inputs, KernelContext& c) -> Tensors {
    MatrixMap map(inputs[0].shape(), c.pool());
    const Expr dy = map.read(inputs[0]);
    const Expr x = map.read(inputs[1]);
    const Expr y = map.read(inputs[2]);
    const Expr norm = attrs.norm(map.read(window_sums(map.evaluate(square(x)), attrs.radius, c.pool())));
    // An element's square is in the norm of each of its neighbours.
    const Tensor pulls = window_sums(map.evaluate(dy * y / norm), attrs.radius, c.pool());
    map.write(pulls, dy * attrs.scale(norm) - x * map.read(pulls) * (2.0 * attrs.alpha * attrs.beta));
    map.run();
    return {pulls};
  });
}

void lrn_gradient(GradientContext& g) {
  g.set(0, apply_op("LRNGrad", {g.upstream(), g.input(0), g.output()}, g.attrs()).outputs[0]);
}

/// The shape of input 0, given that the next `count` inputs have an element for each of its channels.
Shape images_with_channel_vectors(const ShapeContext& c, int count) {
  Shape images = c.with_rank(0, 4, "t");
  for (int input = 1; input <= count; ++input) {
    const Shape wanted{unknown, unknown, unknown, c.with_rank(input, 1, "a statistic, offset or scale")[0]};
    if (!images.compatible_with(wanted)) {
      throw InvalidArgument("input {} has shape {}, but needs an element for each channel of {}.", input,
                            c.shape(input), images);
    }
    images = merge(images, wanted);
  }
  return images;
}

Work global_norm_work(const ShapeContext& c) {
  return elementwise(c, c.output(0), {0, 1, 2, 3, 4}, [&](std::span<const Expr> inputs) -> std::vector<Expr> {
    Expr scale = rsqrt(inputs[2] + c.attr<float>("variance_epsilon"));
    if (c.attr<bool>("scale_after_normalization")) scale = scale * inputs[4];
    return {(inputs[0] - inputs[1]) * scale + inputs[3]};
  });
}

void global_norm_gradient(GradientContext& g) {
  const Results gradients = apply_op("BatchNormWithGlobalNormalizationGrad",
                                     {g.input(0), g.input(1), g.input(2), g.input(4), g.upstream()}, g.attrs());
  for (int input = 0; input < g.input_count(); ++input) g.set(input, gradients.outputs[input]);
}

void global_norm_grad_shape(ShapeContext& c) {
  const Shape images = merge(images_with_channel_vectors(c, 3), c.with_rank(4, 4, "backprop"));
  c.set_output(0, images);
  for (int output = 1; output < c.output_count(); ++output) c.set_output(output, {images[-1]});
}

Kernel global_norm_grad_kernel(const Attrs& attrs) {
  const float epsilon = attrs.get<float>("variance_epsilon");
  const bool scales = attrs.get<bool>("scale_after_normalization");
  return widened_kernel([epsilon, scales](const Tensors& inputs, KernelContext& c) -> Tensors {
    MatrixMap pixels(inputs[0].shape(), c.pool());
    const Expr dy = pixels.read(inputs[4]);
    const Expr x = pixels.read(inputs[0]);
    const Tensor sums = pixels.column_sums(dy);
    const Tensor moments = pixels.column_sums(dy * (x - pixels.read(inputs[1])));

    MatrixMap channels(1, sums.size(), c.pool());
    const Expr root = rsqrt(channels.read(inputs[2]) + epsilon);
    const Expr scale = scales ? root * channels.read(inputs[3]) : root;
    const Expr moment = channels.read(moments);
    return {pixels.evaluate(dy * pixels.read(channels.evaluate(scale).reshaped(sums.shape()))),
            channels.evaluate(-channels.read(sums) * scale), channels.evaluate(moment * scale * square(root) * -0.5),
            sums, scales ? channels.evaluate(moment * root) : Tensor::zeros(sums.dtype(), sums.shape())};
  });
}

}  // namespace

OpTable normalization_ops() {
  return {
      {.name = "LRN", .shape = lrn_shape, .kernel = lrn_kernel, .gradient = lrn_gradient},
      {.name = "LRNGrad", .shape = lrn_shape, .kernel = lrn_grad_kernel},
      {.name = "BatchNormWithGlobalNormalization",
       .shape = [](ShapeContext& c) { c.set_output(0, images_with_channel_vectors(c, 4)); },
       .work = global_norm_work,
       .gradient = global_norm_gradient},
      {.name = "BatchNormWithGlobalNormalizationGrad",
       .shape = global_norm_grad_shape,
       .kernel = global_norm_grad_kernel},
  };
}

}  // namespace runnel
