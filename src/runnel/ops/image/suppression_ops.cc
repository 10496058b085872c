// Non-max suppression: picking the best boxes greedily, and dropping or marking down those that overlap them.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "runnel/compute/map/loops.h"
#include "runnel/ops/array/key_sort.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// Each box is two opposite corners, as y, x, y, x, or else its overlap with every box.
struct Boxes {
  const float* data;
  int64_t stride = 4;
  bool are_overlaps = false;

  const float* operator[](int64_t box) const { return data + box * stride; }
};

constexpr size_t lanes = sizeof(Four) / sizeof(float);

/// The edges of four boxes.
struct Edges {
  std::array<Four, 2> low{};
  std::array<Four, 2> high{};
  Four area{};

  Edges() = default;
  /// All four are this one.
  explicit Edges(const float* corners) {
    for (const int axis : {0, 1}) {
      low[axis] += std::min(corners[axis], corners[axis + 2]);
      high[axis] += std::max(corners[axis + 2], corners[axis]);
    }
    area = (high[0] - low[0]) * (high[1] - low[1]);
  }

  void set_lane(size_t lane, const Edges& box) {
    for (const int axis : {0, 1}) {
      low[axis][lane] = box.low[axis][0];
      high[axis][lane] = box.high[axis][0];
    }
    area[lane] = box.area[0];
  }
};

/// Intersection over union.
Four overlap_of(const Edges& a, const Edges& b) {
  const auto shared_side = [&](int axis) {
    const Four side = (b.high[axis] < a.high[axis] ? b.high[axis] : a.high[axis]) -
                      (a.low[axis] < b.low[axis] ? b.low[axis] : a.low[axis]);
    return side < 0 ? 0 : side;
  };
  const Four shared = shared_side(0) * shared_side(1);
  return ((a.area <= 0) | (b.area <= 0)) ? 0 : shared / (a.area + b.area - shared);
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
  int64_t label = 0;
};

/// The boxes picked so far, and what they do to the score of another.
class Picks {
 public:
  Picks(const Boxes& boxes, const Limits& limits)
      : boxes_(boxes), limits_(limits), exp_(map::find_loop(ScalarOp::exp, DType::float32)) {}

  std::vector<Candidate>& list() { return list_; }

  void add(const Candidate& candidate) {
    if (list_.size() % lanes == 0) edges_.emplace_back();
    if (!boxes_.are_overlaps) edges_.back().set_lane(list_.size() % lanes, Edges(boxes_[candidate.box]));
    list_.push_back(candidate);
  }

  /// Meets the picks from the latest back to number `first`, since a box most likely overlaps one of a like score.
  float lowered_score(Candidate candidate, size_t first) const {
    constexpr size_t batch = 32;
    std::array<float, batch> overlaps;
    for (size_t end = list_.size(); end > first && candidate.score > limits_.score;) {
      const size_t begin = std::max((end - 1) / batch * batch, first / lanes * lanes);
      find_overlaps(candidate.box, begin, end, overlaps.data());
      const auto met = std::span(overlaps).first(end - begin).subspan(std::max(begin, first) - begin);
      if (limits_.sigma > 0) {
        for (float& overlap : met) overlap = -0.5F / limits_.sigma * overlap * overlap;
        exp_(met.data(), met.data(), nullptr, nullptr, std::ssize(met), 0);
        candidate.score = std::accumulate(met.rbegin(), met.rend(), candidate.score, std::multiplies());
      } else if (std::ranges::any_of(met, [&](float overlap) { return overlap > limits_.overlap; })) {
        return limits_.score;
      }
      end = begin;
    }
    return candidate.score;
  }

 private:
  void find_overlaps(int64_t box, size_t begin, size_t end, float* overlaps) const {
    if (boxes_.are_overlaps) {
      for (size_t i = begin; i < end; ++i) overlaps[i - begin] = boxes_[box][list_[i].box];
      return;
    }
    const Edges edges(boxes_[box]);
    for (size_t i = begin; i < end; i += lanes) {
      const Four values = overlap_of(edges, edges_[i / lanes]);
      std::memcpy(overlaps + (i - begin), &values, sizeof(values));
    }
  }

  Boxes boxes_;
  Limits limits_;
  map::Loop exp_;
  std::vector<Candidate> list_;
  std::vector<Edges> edges_;
};

/// Finds the first of the highest scores, as a knockout whose matches, unlike a heap's, have no branch to mispredict.
class Tournament {
 public:
  explicit Tournament(std::span<const float> scores) : count_(scores.size()), keys_(2 * count_ + 2) {
    for (size_t i = 0; i < count_; ++i) keys_[count_ + i] = key_of(scores[i], i);
    for (size_t node = count_; node-- > 1;) keys_[node] = std::max(keys_[2 * node], keys_[2 * node + 1]);
  }

  bool is_empty() const { return keys_[1] == 0; }
  size_t winner() const { return static_cast<uint32_t>(~keys_[1]); }
  void remove(size_t entrant) { replay(entrant, 0); }
  void rescore(size_t entrant, float score) { replay(entrant, key_of(score, entrant)); }

 private:
  /// Never zero, since no entrant's score is NaN.
  static uint64_t key_of(float score, size_t entrant) { return ~(descending_key(score) << 32 | entrant); }

  void replay(size_t entrant, uint64_t key) {
    for (size_t node = count_ + entrant; node > 0; node /= 2) {
      keys_[node] = key;
      key = std::max(key, keys_[node ^ 1]);
    }
  }

  size_t count_;
  std::vector<uint64_t> keys_;  // The root is number 1, and the entrants start at `count_`.
};

/// Picks among `count` boxes, whose scores are `stride` apart.
std::vector<Candidate> pick(const float* all_scores, int64_t count, int64_t stride, const Limits& limits,
                            const Boxes& boxes) {
  std::vector<float> scores(count);
  std::vector<uint32_t> numbers(count);
  size_t entrants = 0;
  for (int64_t box = 0; box < count; ++box) {
    numbers[entrants] = static_cast<uint32_t>(box);
    scores[entrants] = all_scores[box * stride];
    entrants += all_scores[box * stride] > limits.score ? 1 : 0;
  }
  scores.resize(entrants);
  Tournament waiting(scores);
  std::vector<uint32_t> picks_met(entrants);
  Picks picks(boxes, limits);
  while (std::ssize(picks.list()) < limits.count && !waiting.is_empty()) {
    const size_t best = waiting.winner();
    const Candidate candidate{scores[best], numbers[best]};
    scores[best] = picks.lowered_score(candidate, std::exchange(picks_met[best], picks.list().size()));
    if (scores[best] == candidate.score) picks.add(candidate);
    if (scores[best] != candidate.score && scores[best] > limits.score) {
      waiting.rescore(best, scores[best]);
    } else {
      waiting.remove(best);
    }
  }
  return std::move(picks.list());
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
    const auto picked = pick(scores.values<float>().data(), scores.size(), 1, limits,
                             {boxes.values<float>().data(), boxes.shape()[1], TakesOverlaps});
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

Boxes boxes_of_class(const KernelContext& c, int64_t image, int64_t label) {
  const Shape& shape = c.input(0).shape();
  return {c.input(0).values<float>().data() + 4 * (image * shape[1] * shape[2] + (shape[2] > 1 ? label : 0)),
          4 * shape[2]};
}

/// For each class of each image.
std::vector<std::vector<Candidate>> pick_by_class(const KernelContext& c, const Limits& limits) {
  const Shape& shape = c.input(1).shape();
  if (shape.size() == 0) return {};
  const int64_t count = shape[1];
  const int64_t classes = shape[2];
  std::vector<std::vector<Candidate>> picked(shape[0] * classes);
  c.pool().for_ranges(std::ssize(picked), 16 * count, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const int64_t image = i / classes;
      const int64_t label = i % classes;
      const float* const scores = c.input(1).values<float>().data() + image * count * classes + label;
      picked[i] = pick(scores, count, classes, limits, boxes_of_class(c, image, label));
      for (Candidate& found : picked[i]) found.label = label;
    }
  });
  return picked;
}

void keep_best(const KernelContext& c, int64_t image, std::span<const std::vector<Candidate>> by_class, bool clips,
               std::span<Tensor> results) {
  std::vector<Candidate> all;
  for (const std::vector<Candidate>& found : by_class) all.insert(all.end(), found.begin(), found.end());
  std::ranges::stable_sort(all, std::greater(), &Candidate::score);
  const int64_t room = results[1].shape()[1];
  const int64_t count = std::min(room, std::ssize(all));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t at = image * room + i;
    const float* const box = boxes_of_class(c, image, all[i].label)[all[i].box];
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
    const auto picked = pick_by_class(c, limits);
    const int64_t classes = c.input(1).shape()[2];
    c.pool().run(picked.empty() ? 0 : results[3].size(), [&](int64_t image) {
      keep_best(c, image, std::span(picked).subspan(image * classes, classes), clips, results);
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
  std::vector<float> corners(4 * count);
  const Boxes boxes{corners.data()};
  std::vector<float> eligible(count, limits.score);
  for (const int64_t i : best_places(scores, c.input(5).as_index())) {
    const Box box = adjusted_box(&c.input(3).values<float>()[4 * i], deltas + 4 * i, info);
    std::ranges::copy(box, &corners[4 * i]);
    if (std::min(box[2] - box[0], box[3] - box[1]) >= least_side) eligible[i] = scores[i];
  }
  for (size_t i = 0; const Candidate& found : pick(eligible.data(), count, 1, limits, boxes)) {
    std::copy_n(boxes[found.box], 4, &regions[4 * i]);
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
