#include "runnel/ops/image/resampling.h"

#include "runnel/graph/call.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {

Tensor as_floats(const Tensor& tensor, ThreadPool& pool) {
  return converted(tensor, DType::float32, tensor.shape(), pool);
}

const float* image_at(const Tensor& images, int64_t index) {
  return images.values<float>().data() + index * (images.size() / images.shape()[0]);
}
float* image_at(Tensor& images, int64_t index) { return const_cast<float*>(image_at(std::as_const(images), index)); }

Shape images_shape(const ShapeContext& c, int input) {
  Shape shape = c.with_rank(input, 4, "the images");
  if (c.running() && (shape[1] == 0 || shape[2] == 0)) throw InvalidArgument("the images {} have no pixels", shape);
  return shape;
}

Shape spelled_size(const ShapeContext& c, int input) {
  if (!c.shape(input).compatible_with({2})) {
    throw InvalidArgument("the size must hold a height and a width, but has shape {}", c.shape(input));
  }
  return merge(c.running() ? c.new_shape(input) : c.shape_value(input), Shape::of_rank(2));
}

Shape resized_shape(const ShapeContext& c, int64_t count, int size_input) {
  const Shape size = spelled_size(c, size_input);
  if (size[0] == 0 || size[1] == 0) throw InvalidArgument("the size {} must be positive", size);
  return {count, size[0], size[1], images_shape(c, 0)[3]};
}

void resize_rule(ShapeContext& c) {
  c.set_output(0, resized_shape(c, c.shape(0)[0], 1));
  if (c.running() && c.shape(0)[3] == 0) throw InvalidArgument("the images {} have no channels", c.shape(0));
}

void resize_grad_rule(ShapeContext& c) {
  const Shape gradient = c.with_rank(0, 4, "grads");
  const Shape original = images_shape(c, 1);
  if (!Shape{gradient[0], gradient[3]}.compatible_with({original[0], original[3]})) {
    throw InvalidArgument("grads {} must have the batch and channels of the original images {}", gradient, original);
  }
  c.set_output(0, original);
}

std::function<void(GradientContext&)> resize_gradient_by(std::string_view name) {
  return [name](GradientContext& g) {
    if (!floats.contains(g.input(0).dtype())) return;
    std::vector<AnyOperand> inputs{g.upstream(), g.input(0)};
    for (int i = 2; i < g.input_count(); ++i) inputs.push_back(g.input(i));
    g.set(0, apply_op(name, inputs, g.attrs()).outputs[0]);
  };
}

PixelAlignment::PixelAlignment(const Attrs& attrs)
    : corners(attrs.get<bool>("align_corners")), centers(attrs.get_or("half_pixel_centers", false)) {
  if (corners && centers) throw InvalidArgument("align_corners and half_pixel_centers cannot both be set");
}

}  // namespace runnel
