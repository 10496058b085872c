// The likeliest labels under the logits of connectionist temporal classification.

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>

#include "runnel/compute/step.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Labels = std::vector<int64_t>;

/// The outputs are the indices of each path, then their values, then their shapes, and last the scores.
int path_count(int output_count) { return output_count / 3; }

void decoder_shape(ShapeContext& c) {
  const Shape inputs = c.with_rank(0, 3, "inputs");
  const Shape lengths = c.with_rank(1, 1, "sequence_length");
  if (c.running() && inputs.size() == 0) throw InvalidArgument("inputs {} must not be empty.", inputs);
  if (!lengths.compatible_with({inputs[1]})) {
    throw_error(c.running() ? Code::failed_precondition : Code::invalid_argument,
                fmt::format("there are {} lengths, but inputs {} need one for each sequence.", lengths[0], inputs));
  }
  const int paths = path_count(c.output_count());
  for (int path = 0; path < paths; ++path) {
    c.set_output(path, {unknown, 2});
    c.set_output(paths + path, {unknown});
    c.set_output(2 * paths + path, {2});
  }
  c.set_output(3 * paths, {merge(lengths, {inputs[1]})[0], paths});
}

Dims checked_lengths(const KernelContext& c) {
  const int64_t steps = c.input(0).shape()[0];
  Dims lengths = c.input(1).as_indices();
  for (const int64_t length : lengths) {
    if (length > steps)
      throw FailedPrecondition("sequence_length has {}, but inputs has only {} steps.", length, steps);
  }
  return lengths;
}

/// Gives the labels of each sequence as the sparse matrix for one path.
void set_path(KernelContext& c, int path, std::span<const Labels> rows) {
  Dims indices;
  Dims values;
  int64_t longest = 0;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    longest = std::max(longest, std::ssize(rows[row]));
    for (int64_t column = 0; column < std::ssize(rows[row]); ++column) {
      indices.push_back(row);
      indices.push_back(column);
      values.push_back(rows[row][column]);
    }
  }
  const int paths = path_count(c.output_count());
  c.set_output(path, Tensor::from<int64_t>(indices, {std::ssize(values), 2}));
  c.set_output(paths + path, Tensor::from<int64_t>(values, {std::ssize(values)}));
  c.set_output(2 * paths + path, Tensor::from<int64_t>(Dims{std::ssize(rows), longest}, {2}));
}

template <class T>
int64_t first_maximum(std::span<const T> row) {
  // Few blocks hold a new maximum, and a loop of fixed length that looks for one is vectorized.
  constexpr size_t block = 32;
  size_t best = 0;
  for (size_t first = 0; first < row.size(); first += block) {
    T highest = row[best];
    if (first + block <= row.size()) {
      int32_t higher = 0;
      for (size_t i = 0; i < block; ++i) higher += row[first + i] > highest ? 1 : 0;
      if (higher == 0) continue;
    }
    for (size_t i = first; i < std::min(first + block, row.size()); ++i) {
      best = row[i] > highest ? i : best;
      highest = std::max(highest, row[i]);
    }
  }
  return static_cast<int64_t>(best);
}

template <class T>
void decode_greedily(KernelContext& c, int64_t blank, bool merges_repeats) {
  const Dims lengths = checked_lengths(c);
  const Shape& shape = c.input(0).shape();
  const int64_t classes = shape[2];
  const auto logits = c.input(0).values<T>();
  const auto scores = c.output(3).values<T>();
  std::vector<Labels> decoded(lengths.size());
  c.pool().for_ranges(shape[1], shape[0] * classes, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t previous = blank;
      T score = 0;
      for (int64_t step = 0; step < lengths[i]; ++step) {
        const std::span<const T> row = logits.subspan((step * shape[1] + i) * classes, classes);
        const int64_t best = first_maximum(row);
        score -= row[best];
        if (best != blank && !(merges_repeats && best == previous)) decoded[i].push_back(best);
        previous = best;
      }
      scores[i] = score;
    }
  });
  set_path(c, 0, decoded);
}

Kernel greedy_kernel(const Attrs& attrs) {
  return [blank = attrs.get<int64_t>("blank_index"), merges = attrs.get<bool>("merge_repeated")](KernelContext& c) {
    const int64_t classes = c.input(0).shape()[2];
    if (blank < -classes || blank >= classes) {
      throw InvalidArgument("blank_index is {}, but there are {} classes.", blank, classes);
    }
    dispatch<Types<float, double>>(
        c.input(0).dtype(), [&]<class T>() { decode_greedily<T>(c, blank < 0 ? blank + classes : blank, merges); });
  };
}

constexpr double impossible = -std::numeric_limits<double>::infinity();

double log_sum(double a, double b) {
  const auto [low, high] = std::minmax(a, b);
  return low == impossible ? high : high + std::log1p(std::exp(low - high));
}

/// Prefix beam search over one sequence, whose last class is the blank. Probabilities are logarithms.
class BeamSearch {
 public:
  BeamSearch(int64_t width, int64_t classes) : width_(width), blank_(classes - 1), child_with_(blank_, none) {}

  void advance(std::span<const double> scores) {
    link_beam();
    next_.clear();
    for (int64_t i = 0; i < std::ssize(beam_); ++i) offer(unextended(i, scores));
    for (int64_t i = 0; i < std::ssize(beam_); ++i) extend(i, scores);
    for (const Prefix& prefix : beam_) nodes_[prefix.node].place = none;
    // Unlike `std::sort`, this stays in bounds if a score is NaN.
    std::sort_heap(next_.begin(), next_.end(), is_likelier);
    for (Prefix& prefix : next_) {
      if (prefix.added_label != none) prefix.node = child_of(prefix.node, std::exchange(prefix.added_label, none));
    }
    std::swap(beam_, next_);
  }

  int64_t size() const { return std::ssize(beam_); }
  /// These are for the prefix of a rank, from 0 for the likeliest.
  double score(int64_t rank) const { return beam_[rank].total; }
  Labels labels(int64_t rank) const {
    Labels labels;
    for (int64_t node = beam_[rank].node; node != root; node = nodes_[node].parent)
      labels.push_back(nodes_[node].label);
    std::ranges::reverse(labels);
    return labels;
  }

 private:
  static constexpr int64_t none = -1;
  static constexpr int64_t root = 0;

  /// Of the tree of the prefixes that have ever been in the beam.
  struct Node {
    int64_t parent = none;
    int64_t label = none;
    int64_t place = none;  // In the beam, during a step.
  };
  struct Prefix {
    double total = 0;
    double ending_in_blank = 0;
    double ending_in_label = impossible;
    int64_t node = root;
    /// Most extensions are pushed out again within their step, so they get a node only when it ends.
    int64_t added_label = none;
  };
  /// What a step knows about a prefix of the beam.
  struct Links {
    int64_t first_child = none;
    int64_t next_sibling = none;
    bool is_pushed_out = false;
    bool is_abandoned = false;
  };

  static bool is_likelier(const Prefix& a, const Prefix& b) { return a.total > b.total; }

  int64_t label_of(int64_t place) const { return nodes_[beam_[place].node].label; }
  int64_t parent_of(int64_t place) const {
    const int64_t parent = nodes_[beam_[place].node].parent;
    return parent == none ? none : nodes_[parent].place;
  }

  int64_t child_of(int64_t parent, int64_t label) {
    const auto [found, is_new] = children_.try_emplace(parent * blank_ + label, std::ssize(nodes_));
    if (is_new) nodes_.push_back({.parent = parent, .label = label});
    return found->second;
  }

  void link_beam() {
    links_.assign(beam_.size(), {});
    for (int64_t i = 0; i < size(); ++i) nodes_[beam_[i].node].place = i;
    for (int64_t i = 0; i < size(); ++i) {
      const int64_t parent = parent_of(i);
      if (parent != none) links_[i].next_sibling = std::exchange(links_[parent].first_child, i);
    }
  }

  /// The probability of the paths of a prefix after which `label` is a new one. A repeat needs a blank between.
  double before_label(int64_t place, int64_t label) const {
    return label == label_of(place) ? beam_[place].ending_in_blank : beam_[place].total;
  }

  Prefix unextended(int64_t place, std::span<const double> scores) const {
    Prefix prefix = beam_[place];
    prefix.ending_in_blank = prefix.total + scores[blank_];
    if (const int64_t label = label_of(place); label != none) {
      const int64_t parent = parent_of(place);
      const double arriving = parent == none ? impossible : before_label(parent, label);
      prefix.ending_in_label = log_sum(prefix.ending_in_label, arriving) + scores[label];
    }
    prefix.total = log_sum(prefix.ending_in_blank, prefix.ending_in_label);
    return prefix;
  }

  /// What a prefix has to beat to enter the next beam.
  double threshold() const { return std::ssize(next_) < width_ ? impossible : next_.front().total; }

  void offer(const Prefix& prefix) {
    if (std::ssize(next_) == width_) {
      std::pop_heap(next_.begin(), next_.end(), is_likelier);
      if (next_.back().added_label == none) links_[nodes_[next_.back().node].place].is_pushed_out = true;
      next_.pop_back();
    }
    next_.push_back(prefix);
    std::push_heap(next_.begin(), next_.end(), is_likelier);
  }

  void extend(int64_t place, std::span<const double> scores) {
    double least = threshold();
    if (links_[place].is_abandoned || !(beam_[place].total > least)) return;
    const auto mark_children = [&](bool is_marked) {
      for (int64_t i = links_[place].first_child; i != none; i = links_[i].next_sibling) {
        child_with_[label_of(i)] = is_marked ? i : none;
      }
    };
    mark_children(true);
    const double total = beam_[place].total;
    for (int64_t label = 0; label < blank_; ++label) {
      if (const int64_t child = child_with_[label]; child != none) {
        // TensorFlow does not extend a prefix that has been pushed out by the time its parent comes to it.
        links_[child].is_abandoned = links_[child].is_pushed_out;
      } else if (total + scores[label] > least) {
        const double score = before_label(place, label) + scores[label];
        if (score > least) offer({score, impossible, score, beam_[place].node, label});
        least = threshold();
      }
    }
    mark_children(false);
  }

  int64_t width_;
  int64_t blank_;
  std::vector<Node> nodes_{Node{}};
  std::unordered_map<int64_t, int64_t> children_;
  /// The likeliest first.
  std::vector<Prefix> beam_{Prefix{}};
  std::vector<Links> links_;
  /// A heap with the least likely on top.
  std::vector<Prefix> next_;
  /// The places of the children of the prefix that is being extended, by label.
  std::vector<int64_t> child_with_;
};

void search_beams(KernelContext& c, int64_t width, bool merges_repeats) {
  const Dims lengths = checked_lengths(c);
  const Shape& shape = c.input(0).shape();
  const int64_t batch = shape[1];
  const int64_t classes = shape[2];
  const int paths = path_count(c.output_count());
  const Tensor logits = converted(c.input(0), DType::float64, shape, c.pool());
  Tensor scores(DType::float64, shape);
  run_primitive(Softmax{DType::float64, shape[0] * batch, classes, true}, {logits.data()}, {scores.data()}, c.pool());

  std::vector<std::vector<Labels>> decoded(paths, std::vector<Labels>(batch));
  Tensor totals(DType::float64, {batch, paths});
  constexpr int64_t prefix_cycles = 200;
  const int64_t cycles = shape[0] * (classes + prefix_cycles) * std::min<int64_t>(width, 1024);
  c.pool().for_ranges(batch, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      BeamSearch search(width, classes);
      for (int64_t step = 0; step < lengths[i]; ++step) {
        search.advance(scores.values<double>().subspan((step * batch + i) * classes, classes));
      }
      if (search.size() < paths) {
        throw InvalidArgument("top_paths is {}, but the beam of sequence {} ends with only {}.", paths, i,
                              search.size());
      }
      for (int path = 0; path < paths; ++path) {
        Labels& labels = decoded[path][i] = search.labels(path);
        if (merges_repeats) labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
        totals.values<double>()[i * paths + path] = search.score(path);
      }
    }
  });
  for (int path = 0; path < paths; ++path) set_path(c, path, decoded[path]);
  c.set_output(3 * paths, converted(totals, c.input(0).dtype(), totals.shape(), c.pool()));
}

Kernel beam_search_kernel(const Attrs& attrs) {
  return [width = attrs.get<int64_t>("beam_width"), merges = attrs.get<bool>("merge_repeated")](KernelContext& c) {
    search_beams(c, width, merges);
  };
}

}  // namespace

OpTable ctc_decoder_ops() {
  return {
      {.name = "CTCGreedyDecoder", .shape = decoder_shape, .kernel = greedy_kernel, .gradient = no_gradient},
      {.name = "CTCBeamSearchDecoder", .shape = decoder_shape, .kernel = beam_search_kernel, .gradient = no_gradient},
  };
}

}  // namespace runnel
