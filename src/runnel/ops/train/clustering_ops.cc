// The pieces of k-means. Half of the squared distance from p to q is |p|²/2 - p·q + |q|²/2, so the work is in products.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "runnel/compute/dense/rows.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

using Points = dense::Matrix<const float>;

constexpr float infinity = std::numeric_limits<float>::infinity();

Points points_of(const Tensor& matrix) { return {matrix.values<float>().data(), matrix.shape()[0], matrix.shape()[1]}; }

std::vector<float> half_squared_norms(const Points& points) {
  std::vector<float> norms(points.rows);
  for (int64_t i = 0; i < points.rows; ++i) {
    dense::dot_rows(points.some_rows(i, 1), points[i], &norms[i]);
    norms[i] /= 2;
  }
  return norms;
}

RandomNumbers seeded_by(const Tensor& seed) {
  return RandomNumbers(Philox{.key = static_cast<uint64_t>(seed.item<int64_t>())});
}

Shape checked_points(const ShapeContext& c) {
  Shape points = c.with_rank(0, 2, "points");
  if (points[0] == 0) throw InvalidArgument("there must be at least one point, but points has shape {}", points);
  return points;
}

/// k-means++ (Arthur and Vassilvitskii, 2007): each centre is drawn by its squared distance from the earlier ones.
class CenterPicker {
 public:
  CenterPicker(const Points& points, const Tensor& seed, ThreadPool& pool)
      : points_(points),
        norms_(half_squared_norms(points)),
        random_(seeded_by(seed)),
        pool_(pool),
        is_picked_(points.rows),
        distances_(points.rows, infinity),
        totals_(points.rows) {}

  /// Draws `1 + retries` points, and keeps the one that leaves the least sum of distances.
  int64_t pick(int64_t retries) {
    constexpr uint64_t tried_at_once = 16;
    std::partial_sum(distances_.begin(), distances_.end(), totals_.begin());
    best_.point = unknown;
    for (uint64_t left = static_cast<uint64_t>(retries) + 1; left > 0;) {
      trials_.resize(std::min(left, tried_at_once));
      left -= trials_.size();
      for (Trial& trial : trials_) trial.point = draw();
      measure_trials();
      for (Trial& trial : trials_) {
        if (best_.point == unknown || trial.total < best_.total) std::swap(best_, trial);
      }
    }
    distances_.swap(best_.distances);
    distances_[best_.point] = 0;  // Whatever the rounding.
    is_picked_[best_.point] = true;
    return best_.point;
  }

 private:
  /// A point, and how things would stand if it were picked.
  struct Trial {
    int64_t point = unknown;
    std::vector<float> distances;
    double total = 0;
  };

  int64_t draw() {
    if (std::isnormal(totals_.back())) {
      return std::ranges::upper_bound(totals_, random_.uniform_float() * totals_.back()) - totals_.begin();
    }
    // Before the first centre, or once every point coincides with one, any that is left will do.
    while (true) {
      const auto point = static_cast<int64_t>(random_.below64(points_.rows));
      if (!is_picked_[point]) return point;
    }
  }

  /// All the trials visit a block of points while it is in the cache.
  void measure_trials() {
    const int64_t block_rows = std::max<int64_t>(16, 4096 / std::max<int64_t>(points_.columns, 1));
    const int64_t blocks = ceil_div(points_.rows, block_rows);
    const int64_t count = std::ssize(trials_);
    for (Trial& trial : trials_) trial.distances.resize(points_.rows);
    std::vector<double> sums(count * blocks);
    pool_.for_ranges(blocks, count * block_rows * (8 + points_.columns / 4), [&](int64_t first, int64_t last) {
      for (int64_t block = first; block < last; ++block) {
        const int64_t begin = block * block_rows;
        const int64_t end = std::min(begin + block_rows, points_.rows);
        for (int64_t i = 0; i < count; ++i) sums[i * blocks + block] = measure(trials_[i], begin, end);
      }
    });
    for (int64_t i = 0; i < count; ++i) {
      trials_[i].total = std::accumulate(sums.begin() + i * blocks, sums.begin() + (i + 1) * blocks, 0.0);
    }
  }

  double measure(Trial& trial, int64_t begin, int64_t end) const {
    float* distances = trial.distances.data();
    dense::dot_rows(points_.some_rows(begin, end - begin), points_[trial.point], distances + begin);
    const float norm = norms_[trial.point];
    double sum = 0;
    for (int64_t i = begin; i < end; ++i) {
      // In this order of arguments, a NaN counts as no distance.
      distances[i] = std::min(distances_[i], std::max(0.0F, norms_[i] - distances[i] + norm));
      sum += distances[i];
    }
    return sum;
  }

  Points points_;
  std::vector<float> norms_;
  RandomNumbers random_;
  ThreadPool& pool_;
  std::vector<bool> is_picked_;
  std::vector<float> distances_;  // Half the square of that from each point to its nearest centre.
  std::vector<float> totals_;     // Their running sums.
  std::vector<Trial> trials_;
  Trial best_;
};

void plus_plus_rule(ShapeContext& c) {
  const Shape points = checked_points(c);
  c.with_rank(1, 0, "num_to_sample");
  c.with_rank(2, 0, "seed");
  c.with_rank(3, 0, "num_retries_per_sample");
  const std::optional<int64_t> count = c.index(1);
  if (count && (*count < 1 || (points[0] != unknown && *count > points[0]))) {
    throw InvalidArgument("num_to_sample is {}, but must be from 1 to the number of points, whose shape is {}", *count,
                          points);
  }
  c.set_output(0, {count.value_or(unknown), points[1]});
}

void plus_plus_kernel(KernelContext& c) {
  std::vector<int64_t> centers(c.output_shape(0)[0]);
  int64_t retries = c.input(3).item<int64_t>();
  constexpr int64_t max_retries = 100'000;
  if (retries > max_retries)
    throw InvalidArgument("num_retries_per_sample is {}, but at most {} are allowed", retries, max_retries);
  if (retries < 0) retries = 2 + static_cast<int64_t>(std::log(centers.size()));
  CenterPicker picker(points_of(c.input(0)), c.input(2), c.pool());
  for (int64_t& center : centers) center = picker.pick(retries);
  gather_rows(c.input(0), AroundAxis(c.input(0).shape(), 0), centers, c.output(0), c.pool());
}

void chain_rule(ShapeContext& c) {
  if (c.with_rank(0, 1, "distances")[0] == 0) throw InvalidArgument("distances must have at least one element");
  c.with_rank(1, 0, "seed");
  c.set_output(0, {});
}

/// The Metropolis rule: the chain moves to each candidate with the ratio of its distance to the present one's.
void chain_kernel(KernelContext& c) {
  const std::span<const float> distances = c.input(0).values<float>();
  RandomNumbers random = seeded_by(c.input(1));
  int64_t present = 0;
  for (int64_t candidate = 1; candidate < std::ssize(distances); ++candidate) {
    if (distances[candidate] > random.uniform_float() * distances[present]) present = candidate;
  }
  c.output(0).values<int64_t>()[0] = present;
}

struct Neighbor {
  float score;  // Half the squared distance, less the part that depends on the point alone.
  int64_t center;

  /// The nearer comes first, NaN last, and the earlier of two that are equal.
  friend bool operator<(const Neighbor& a, const Neighbor& b) {
    if (std::islessgreater(a.score, b.score)) return a.score < b.score;
    return std::pair(std::isnan(a.score), a.center) < std::pair(std::isnan(b.score), b.center);
  }
};

/// Drops the top of a heap for `newcomer`, in half the steps of a pop and a push.
void replace_farthest(std::span<Neighbor> heap, const Neighbor& newcomer) {
  size_t hole = 0;
  for (size_t child = 1; child < heap.size(); child = 2 * hole + 1) {
    if (child + 1 < heap.size()) child += heap[child] < heap[child + 1] ? 1 : 0;
    if (heap[child] < newcomer) break;
    heap[hole] = heap[child];
    hole = child;
  }
  heap[hole] = newcomer;
}

constexpr int64_t group_size = 16;

/// Has a fixed length and no branch, so that the compiler vectorizes it.
bool is_group_beyond(float score, const float* norms, const float* products) {
  int beyond = 0;
  for (int64_t i = 0; i < group_size; ++i) beyond += norms[i] - products[i] >= score ? 1 : 0;
  return beyond == group_size;
}

/// Offers a point some centres, from number `first` on. `nearest` is a heap, with the farthest on top once it is full.
void offer(std::span<Neighbor> nearest, int64_t first, std::span<const float> norms, const float* products) {
  const int64_t count = std::ssize(norms);
  int64_t start = 0;
  for (; start < count && first + start < std::ssize(nearest); ++start) {
    nearest[first + start] = {norms[start] - products[start], first + start};
    std::push_heap(nearest.begin(), nearest.begin() + first + start + 1);
  }
  for (; start < count; start += group_size) {
    const int64_t end = std::min(start + group_size, count);
    if (end - start == group_size && is_group_beyond(nearest[0].score, &norms[start], products + start)) continue;
    for (int64_t i = start; i < end; ++i) {
      const Neighbor candidate{norms[i] - products[i], first + i};
      if (candidate < nearest[0]) replace_farthest(nearest, candidate);
    }
  }
}

class NeighborSearch {
 public:
  /// The products of this many points and centres stay in the second-level cache until they have been searched.
  static constexpr int64_t block_points = 192;
  static constexpr int64_t block_centers = 256;

  explicit NeighborSearch(KernelContext& c)
      : points_(points_of(c.input(0))),
        centers_(points_of(c.input(1))),
        center_norms_(half_squared_norms(centers_)),
        k_(c.output_shape(0)[1]),
        indices_(c.output(0).values<int64_t>()),
        distances_(c.output(1).values<float>()) {}

  void run(ThreadPool& pool) const {
    if (k_ == 0) return;
    const int64_t cycles = block_points * centers_.rows * (2 + centers_.columns / 16);
    pool.for_ranges(ceil_div(points_.rows, block_points), cycles, [&](int64_t first, int64_t last) {
      const dense::Temporary<float> products(block_points, block_centers);
      for (int64_t block = first; block < last; ++block) search(block * block_points, products);
    });
  }

 private:
  void search(int64_t first_point, const dense::Matrix<float>& products) const {
    const Points points = points_.some_rows(first_point, std::min(block_points, points_.rows - first_point));
    std::vector<Neighbor> neighbors(points.rows * k_);
    const auto nearest_to = [&](int64_t point) { return std::span(neighbors).subspan(point * k_, k_); };
    for (int64_t first = 0; first < centers_.rows; first += block_centers) {
      const int64_t count = std::min(block_centers, centers_.rows - first);
      dense::multiply(products.block(0, 0, points.rows, count), points,
                      dense::adjoint(centers_.some_rows(first, count)), ThreadPool::serial());
      for (int64_t point = 0; point < points.rows; ++point) {
        offer(nearest_to(point), first, std::span(center_norms_).subspan(first, count), products[point]);
      }
    }
    const std::vector<float> norms = half_squared_norms(points);
    int64_t next = first_point * k_;
    for (int64_t point = 0; point < points.rows; ++point) {
      const std::span<Neighbor> nearest = nearest_to(point);
      std::sort_heap(nearest.begin(), nearest.end());
      for (const Neighbor& neighbor : nearest) {
        indices_[next] = neighbor.center;
        distances_[next++] = 2 * (norms[point] + neighbor.score);
      }
    }
  }

  Points points_;
  Points centers_;
  std::vector<float> center_norms_;
  int64_t k_;
  std::span<int64_t> indices_;
  std::span<float> distances_;
};

void neighbors_rule(ShapeContext& c) {
  const Shape points = checked_points(c);
  const Shape centers = c.with_rank(1, 2, "centers");
  if (!centers.compatible_with({unknown, points[1]})) {
    throw InvalidArgument("points {} and centers {} must have the same number of columns", points, centers);
  }
  c.with_rank(2, 0, "k");
  const std::optional<int64_t> k = c.index(2);
  if (k && *k < 0) throw InvalidArgument("k must not be negative, but it is {}", *k);
  const Shape shape{points[0], k && centers[0] != unknown ? std::min(*k, centers[0]) : unknown};
  c.set_output(0, shape);
  c.set_output(1, shape);
}

}  // namespace

OpTable clustering_ops() {
  const auto op = [](std::string_view name, void (*rule)(ShapeContext&), void (*kernel)(KernelContext&)) {
    return OpSpec{.name = name, .shape = rule, .kernel = plain_kernel(kernel), .gradient = no_gradient};
  };
  return {
      op("KmeansPlusPlusInitialization", plus_plus_rule, plus_plus_kernel),
      op("KMC2ChainInitialization", chain_rule, chain_kernel),
      op("NearestNeighbors", neighbors_rule, [](KernelContext& c) { NeighborSearch(c).run(c.pool()); }),
  };
}

}  // namespace runnel
