// Non-max suppression: picking the best boxes greedily, and dropping or marking down those that overlap them.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// Intersection over union. A box is two opposite corners, as y, x, y, x.
float overlap_of(const float* a, const float* b) {
  float area_a = 1;
  float area_b = 1;
  float shared = 1;
  for (const int axis : {0, 1}) {
    const auto [low_a, high_a] = std::minmax(a[axis], a[axis + 2]);
    const auto [low_b, high_b] = std::minmax(b[axis], b[axis + 2]);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
    shared *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0F);
  }
  return area_a <= 0 || area_b <= 0 ? 0 : shared / (area_a + area_b - shared);
}

struct Limits {
  int64_t count = 0;
  float overlap = 0;
  float score = -std::numeric_limits<float>::infinity();
  float sigma = 0;  // Above zero, an overlap lowers a score instead of dropping its box.
};

struct Candidate {
  float score;
  int64_t box;
  size_t compared = 0;  // With this many of the boxes picked so far.
  int64_t label = 0;
};

/// Picks among `count` boxes, whose scores are `stride` apart.
std::vector<Candidate> pick(const float* scores, int64_t count, int64_t stride, const Limits& limits,
                            FunctionRef<float(int64_t, int64_t)> overlap) {
  const auto is_worse = [](const Candidate& a, const Candidate& b) {
    return a.score < b.score || (a.score == b.score && a.box > b.box);
  };
  std::vector<Candidate> waiting;
  for (int64_t box = 0; box < count; ++box) {
    if (scores[box * stride] > limits.score) waiting.push_back({scores[box * stride], box});
  }
  std::ranges::make_heap(waiting, is_worse);
  std::vector<Candidate> picked;
  while (std::ssize(picked) < limits.count && !waiting.empty()) {
    std::ranges::pop_heap(waiting, is_worse);
    Candidate best = waiting.back();
    waiting.pop_back();
    const float before = best.score;
    for (size_t i = picked.size(); i > best.compared && best.score > limits.score; --i) {
      const float shared = overlap(best.box, picked[i - 1].box);
      if (limits.sigma > 0) {
        best.score *= std::exp(-0.5F / limits.sigma * shared * shared);
      } else if (shared > limits.overlap) {
        best.score = limits.score;
      }
    }
    best.compared = picked.size();
    if (best.score == before) {
      picked.push_back(best);
    } else if (best.score > limits.score) {
      waiting.push_back(best);
      std::ranges::push_heap(waiting, is_worse);
    }
  }
  return picked;
}

float checked_overlap(float threshold) {
  if (threshold >= 0 && threshold <= 1) return threshold;
  throw InvalidArgument("iou_threshold is {}, but must be from 0 to 1", threshold);
}

void check_scalars_from(const ShapeContext& c, int first) {
  for (int input = first; input < c.input_count(); ++input) c.with_rank(input, 0, "each size and threshold");
}

template <bool TakesOverlaps>
void suppression_rule(ShapeContext& c) {
  const int64_t count = c.with_rank(1, 1, "scores")[0];
  const Shape expected{count, TakesOverlaps ? count : 4};
  if (!c.shape(0).compatible_with(expected)) {
    throw InvalidArgument("the first input has shape {}, but scores {} need {}", c.shape(0), c.shape(1), expected);
  }
  check_scalars_from(c, 2);
  const bool pads = c.attrs().get_or("pad_to_max_output_size", false);
  const std::optional<int64_t> most = pads || c.running() ? c.index(2) : std::nullopt;
  if (most && *most < 0) throw InvalidArgument("max_output_size is {}, but must not be negative", *most);
  for (int output = 0; output < c.output_count(); ++output)
    c.set_output(output, {pads ? most.value_or(unknown) : unknown});
  if (c.output_count() > 1) c.set_output(c.output_count() - 1, {});
}

/// Each version adds inputs and outputs to the one before.
template <bool TakesOverlaps>
Kernel suppression_kernel(const Attrs& attrs) {
  return [pads = attrs.get_or("pad_to_max_output_size", false),
          fixed_overlap = attrs.get_or("iou_threshold", 0.0F)](KernelContext& c) {
    const auto as_floats = [&](int input) {
      return converted(c.input(input), DType::float32, c.input(input).shape(), c.pool());
    };
    const auto number = [&](int input, float absent) {
      return input < c.input_count() ? as_floats(input).template item<float>() : absent;
    };
    const Limits limits{c.input(2).as_index(), number(3, fixed_overlap), number(4, Limits().score), number(5, 0)};
    if (!TakesOverlaps) checked_overlap(limits.overlap);
    if (!(limits.sigma >= 0)) throw InvalidArgument("soft_nms_sigma is {}, but must not be negative", limits.sigma);
    const Tensor boxes = as_floats(0);
    const Tensor scores = as_floats(1);
    const float* const data = boxes.values<float>().data();
    const auto picked = pick(scores.values<float>().data(), scores.size(), 1, limits, [&](int64_t a, int64_t b) {
      return TakesOverlaps ? data[a * scores.size() + b] : overlap_of(data + 4 * a, data + 4 * b);
    });
    const Shape shape{pads ? limits.count : std::ssize(picked)};
    Tensor indices = zeros<int32_t>(shape);
    Tensor kept = zeros<float>(shape);
    for (size_t i = 0; i < picked.size(); ++i) {
      indices.values<int32_t>()[i] = static_cast<int32_t>(picked[i].box);
      kept.values<float>()[i] = picked[i].score;
    }
    c.set_output(0, indices);
    if (c.output_count() > 2) c.set_output(1, converted(kept, c.output_dtype(1), shape, c.pool()));
    if (c.output_count() > 1) c.set_output(c.output_count() - 1, scalar(static_cast<int32_t>(picked.size())));
  };
}

void combined_rule(ShapeContext& c) {
  const Shape boxes = c.with_rank(0, 4, "boxes");
  const Shape scores = c.with_rank(1, 3, "scores");
  if (!boxes.compatible_with({scores[0], scores[1], boxes[2] == 1 ? 1 : scores[2], 4})) {
    throw InvalidArgument("boxes {} must be [batch, boxes, 1 or classes, 4] for scores {}", boxes, scores);
  }
  check_scalars_from(c, 2);
  const std::optional<int64_t> per_class = c.index(2);
  const std::optional<int64_t> total = c.index(3);
  if (per_class.value_or(1) <= 0 || total.value_or(1) <= 0) {
    throw InvalidArgument("max_output_size_per_class and max_total_size must be positive, not {}",
                          std::min(per_class.value_or(1), total.value_or(1)));
  }
  int64_t count = total.value_or(unknown);
  if (c.attr<bool>("pad_per_class")) {
    count = per_class && scores[2] != unknown ? std::min(count, Shape{*per_class, scores[2]}.size()) : unknown;
  }
  const int64_t batch = std::max(boxes[0], scores[0]);
  c.set_output(0, {batch, count, 4});
  c.set_output(1, {batch, count});
  c.set_output(2, {batch, count});
  c.set_output(3, {batch});
}

void suppress_in_image(KernelContext& c, int64_t image, const Limits& limits, bool clips, std::span<Tensor> results) {
  const Shape& shape = c.input(0).shape();
  const int64_t classes = c.input(1).shape()[2];
  const auto corners = [&](int64_t box, int64_t label) {
    return c.input(0).values<float>().data() + 4 * ((image * shape[1] + box) * shape[2] + (shape[2] > 1 ? label : 0));
  };
  std::vector<Candidate> all;
  for (int64_t label = 0; label < classes && shape[1] > 0; ++label) {
    const float* const scores = c.input(1).values<float>().data() + image * shape[1] * classes + label;
    const auto overlap = [&](int64_t a, int64_t b) { return overlap_of(corners(a, label), corners(b, label)); };
    for (const Candidate& found : pick(scores, shape[1], classes, limits, overlap))
      all.push_back({.score = found.score, .box = found.box, .label = label});
  }
  std::ranges::stable_sort(all, std::greater(), &Candidate::score);
  const int64_t room = results[1].shape()[1];
  const int64_t count = std::min(room, std::ssize(all));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = image * room + i;
    const float* const box = corners(all[i].box, all[i].label);
    std::transform(box, box + 4, &results[0].values<float>()[4 * at],
                   [&](float edge) { return clips ? std::clamp(edge, 0.0F, 1.0F) : edge; });
    results[1].values<float>()[at] = all[i].score;
    results[2].values<float>()[at] = static_cast<float>(all[i].label);
  }
  results[3].values<int32_t>()[image] = static_cast<int32_t>(count);
}

Kernel combined_kernel(const Attrs& attrs) {
  return [clips = attrs.get<bool>("clip_boxes")](KernelContext& c) {
    const Limits limits{c.input(2).as_index(), checked_overlap(c.input(4).item<float>()), c.input(5).item<float>()};
    std::array<Tensor, 4> results;
    for (int i = 0; i < 4; ++i) results[i] = Tensor::zeros(c.output_dtype(i), c.output_shape(i));
    const int64_t batch = results[3].size();
    c.pool().for_ranges(batch, 16 * c.input(1).size() / std::max<int64_t>(batch, 1), [&](int64_t first, int64_t last) {
      for (int64_t image = first; image < last; ++image) suppress_in_image(c, image, limits, clips, results);
    });
    for (int i = 0; i < 4; ++i) c.set_output(i, std::move(results[i]));
  };
}

void proposals_rule(ShapeContext& c) {
  const Shape scores = c.with_rank(0, 4, "scores");
  const int64_t coordinates = Shape{scores[3], 4}.size();
  const auto check = [&](int input, const Shape& expected, std::string_view what) {
    if (c.shape(input).compatible_with(expected)) return;
    throw InvalidArgument("{} has shape {}, but scores {} need {}", what, c.shape(input), scores, expected);
  };
  check(1, {scores[0], scores[1], scores[2], coordinates}, "bbox_deltas");
  check(2, {scores[0], 5}, "image_info");
  check(3, {scores[1], scores[2], coordinates}, "anchors");
  check_scalars_from(c, 4);
  const int64_t count = c.attr<int64_t>("post_nms_topn");
  if (count <= 0) throw InvalidArgument("post_nms_topn is {}, but must be positive", count);
  c.set_output(0, {scores[0], count, 4});
  c.set_output(1, {scores[0], count});
}

using Box = std::array<float, 4>;

/// `deltas` moves the anchor's centre by shares of its sides, and then holds the logarithms of their growth.
Box adjusted_box(const float* anchor, const float* deltas, const float* image_size) {
  const float most_growth = std::log(1000.0F / 16);  // Faster R-CNN's limit: from one cell to a whole image.
  Box box;
  for (const int axis : {0, 1}) {
    const float side = anchor[axis + 2] - anchor[axis];
    const float center = anchor[axis] + side / 2 + side * deltas[axis];
    const float reach = side * std::exp(std::fmin(deltas[axis + 2], most_growth)) / 2;
    box[axis] = std::fmax(std::fmin(center - reach, image_size[axis]), 0.0F);
    box[axis + 2] = std::fmax(std::fmin(center + reach, image_size[axis]), 0.0F);
  }
  return box;
}

/// The places of the `count` highest scores, in no order.
std::vector<int64_t> best_places(std::span<const float> scores, int64_t count) {
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (!std::isnan(scores[i])) places.push_back(i);
  }
  if (count < std::ssize(places)) {
    std::nth_element(places.begin(), places.begin() + count, places.end(),
                     [&](int64_t a, int64_t b) { return std::pair(scores[b], a) < std::pair(scores[a], b); });
    places.resize(count);
  }
  return places;
}

void propose_in_image(const KernelContext& c, int64_t image, const Limits& limits, std::span<float> regions,
                      std::span<float> region_scores) {
  const int64_t count = c.input(3).size() / 4;
  const auto scores = c.input(0).values<float>().subspan(image * count, count);
  const float* const deltas = c.input(1).values<float>().data() + image * count * 4;
  const float* const info = c.input(2).values<float>().data() + image * 5;  // Height, width and scale come first.
  const float least_side = c.input(6).item<float>() * info[2];
  std::vector<Box> boxes(count);
  std::vector<float> eligible(count, limits.score);
  for (const int64_t i : best_places(scores, c.input(5).as_index())) {
    const Box& box = boxes[i] = adjusted_box(&c.input(3).values<float>()[4 * i], deltas + 4 * i, info);
    if (std::min(box[2] - box[0], box[3] - box[1]) >= least_side) eligible[i] = scores[i];
  }
  const auto overlap = [&](int64_t a, int64_t b) { return overlap_of(boxes[a].data(), boxes[b].data()); };
  for (size_t i = 0; const Candidate& found : pick(eligible.data(), count, 1, limits, overlap)) {
    std::ranges::copy(boxes[found.box], &regions[4 * i]);
    region_scores[i++] = found.score;
  }
}

void proposals_kernel(KernelContext& c) {
  if (const int64_t count = c.input(5).as_index(); count <= 0) {
    throw InvalidArgument("pre_nms_topn is {}, but must be positive", count);
  }
  const Limits limits{c.output_shape(1)[1], checked_overlap(c.input(4).item<float>())};
  const std::span<float> regions = c.output(0).values<float>();
  const std::span<float> scores = c.output(1).values<float>();
  std::ranges::fill(regions, 0.0F);
  std::ranges::fill(scores, 0.0F);
  c.pool().for_ranges(c.output_shape(1)[0], 16 * c.input(3).size(), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      propose_in_image(c, i, limits, regions.subspan(4 * i * limits.count), scores.subspan(i * limits.count));
    }
  });
}

template <bool TakesOverlaps>
OpSpec suppression_op(std::string_view name) {
  return {.name = name,
          .shape = suppression_rule<TakesOverlaps>,
          .kernel = suppression_kernel<TakesOverlaps>,
          .gradient = no_gradient};
}

}  // namespace

OpTable suppression_ops() {
  return {
      suppression_op<false>("NonMaxSuppression"),
      suppression_op<false>("NonMaxSuppressionV2"),
      suppression_op<false>("NonMaxSuppressionV3"),
      suppression_op<false>("NonMaxSuppressionV4"),
      suppression_op<false>("NonMaxSuppressionV5"),
      suppression_op<true>("NonMaxSuppressionWithOverlaps"),
      {.name = "CombinedNonMaxSuppression", .shape = combined_rule, .kernel = combined_kernel},
      {.name = "GenerateBoundingBoxProposals",
       .shape = proposals_rule,
       .kernel = plain_kernel(proposals_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
