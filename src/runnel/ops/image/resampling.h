#pragma once

// What the ops that resample a batch of images share. Their arithmetic is in float, whatever the images hold.

#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>

#include "runnel/graph/op_spec.h"

namespace runnel {

Tensor as_floats(const Tensor& tensor, ThreadPool& pool);
inline float real(int64_t value) { return static_cast<float>(value); }
/// Without SSE4, `std::floor` is slow.
inline int64_t round_down(float x) {
  const auto whole = static_cast<int64_t>(x);
  return whole - (x < real(whole) ? 1 : 0);
}

/// Image number `index` of a batch of floats.
const float* image_at(const Tensor& images, int64_t index);
float* image_at(Tensor& images, int64_t index);

/// Most images have three or four channels, so that is the widest vector that a pixel fills.
using Four = float __attribute__((vector_size(16)));

template <class Lanes>
Lanes load(const float* from) {
  Lanes values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

/// Stores as many of `values` as come before `end`. Pixels are written in order, so the next one overwrites any spare.
inline void store_channels(Four values, float* to, const float* end) {
  if (end - to >= 4) {
    std::memcpy(to, &values, sizeof(values));
  } else {
    for (int i = 0; i < end - to; ++i) to[i] = values[i];
  }
}

/// The input's shape, which is that of a batch of images that each have some pixels.
Shape images_shape(const ShapeContext& c, int input);
/// The height and width that an input holds, as far as they are known.
Shape spelled_size(const ShapeContext& c, int input);
/// `count` images with the channels of input 0, and the positive height and width that `size_input` holds.
Shape resized_shape(const ShapeContext& c, int64_t count, int size_input);

/// For an op whose first inputs are images and a size.
void resize_rule(ShapeContext& c);
/// For an op whose first inputs are the gradient of resized images, and the original ones.
void resize_grad_rule(ShapeContext& c);
/// The gradient op takes the upstream gradient, the images, any inputs after the size, and the same attributes.
std::function<void(GradientContext&)> resize_gradient_by(std::string_view name);

/// How the pixels of a resized image lie over those of its source, along an axis that goes `from` one size `to`
/// another.
struct PixelAlignment {
  explicit PixelAlignment(const Attrs& attrs);

  /// The distance in the source between two pixels of the result.
  float step(int64_t from, int64_t to) const {
    return corners && to > 1 ? real(from - 1) / real(to - 1) : real(from) / real(to);
  }
  float shift() const { return centers ? 0.5F : 0.0F; }
  /// Where pixel `index` of the result lies in the source, whose pixels are at whole numbers.
  float position(int64_t index, int64_t from, int64_t to) const {
    return (real(index) + shift()) * step(from, to) - shift();
  }

  bool corners;
  bool centers;
};

}  // namespace runnel
