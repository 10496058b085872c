#include "runnel/train/gradient_clipping.h"

#include "runnel/functions/clipping.h"
#include "runnel/train/numbers.h"

namespace runnel::train {
namespace {

GradientTransform one_by_one(std::function<Gradient(const Gradient&)> clip) {
  return [clip = std::move(clip)](std::vector<Gradient> gradients) {
    for (Gradient& gradient : gradients) gradient = clip(gradient);
    return gradients;
  };
}

}  // namespace

GradientTransform clip_by_value(double low, double high) {
  if (!(low <= high)) throw InvalidArgument("gradients cannot be clipped to the range from {} to {}", low, high);
  return one_by_one([=](const Gradient& gradient) { return math::clip_by_value(gradient, low, high); });
}

GradientTransform clip_by_norm(double max_norm) {
  check_positive(max_norm, "max_norm");
  return one_by_one([=](const Gradient& gradient) { return math::clip_by_norm(gradient, max_norm); });
}

GradientTransform clip_by_average_norm(double max_norm) {
  check_positive(max_norm, "max_norm");
  return one_by_one([=](const Gradient& gradient) { return math::clip_by_average_norm(gradient, max_norm); });
}

GradientTransform clip_by_global_norm(double max_norm) {
  check_positive(max_norm, "max_norm");
  return [=](const std::vector<Gradient>& gradients) { return math::clip_by_global_norm(gradients, max_norm).values; };
}

}  // namespace runnel::train
