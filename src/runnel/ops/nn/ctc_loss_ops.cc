// The loss of connectionist temporal classification (Graves et al., 2006): minus the logarithm of the summed
// probabilities of all the ways to spell a sequence of labels with blanks and repeats between them.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "runnel/compute/step.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/operators.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// A probability with a wide exponent. Those of long sequences are far below the range of a double, and differ too much
/// within one step to share a scale. Logarithms would do, but each sum would then cost an `exp` and a `log`.
class Probability {
 public:
  Probability() = default;
  explicit Probability(double value, int64_t scale = 0) : fraction_(value), scale_(scale) {
    if (fraction_ >= smallest && fraction_ < largest) return;
    if (!(fraction_ > 0)) scale_ = scale_of_zero;
    for (; fraction_ > 0 && fraction_ < smallest; --scale_) fraction_ *= unit;
    if (fraction_ >= largest) {
      fraction_ /= unit;
      ++scale_;
    }
  }

  bool is_zero() const { return fraction_ == 0; }
  double log() const { return std::log(fraction_) + static_cast<double>(scale_) * unit_bits * std::numbers::ln2; }
  /// Its ratio to a probability that is no smaller. A ratio too small to matter beside 1 is zero.
  double share_of(Probability whole) const { return at_scale(whole.scale_) / whole.fraction_; }

  friend Probability operator*(Probability a, Probability b) {
    return Probability(a.fraction_ * b.fraction_, a.scale_ + b.scale_);
  }
  friend Probability operator+(Probability a, Probability b) {
    const int64_t scale = std::max(a.scale_, b.scale_);
    return Probability(a.at_scale(scale) + b.at_scale(scale), scale);
  }

 private:
  static constexpr int unit_bits = 256;
  static constexpr double unit = 0x1p256;
  static constexpr double smallest = 0x1p-128;
  static constexpr double largest = 0x1p128;
  /// Below any other, but far from overflow.
  static constexpr int64_t scale_of_zero = -(int64_t{1} << 48);

  double at_scale(int64_t scale) const {
    if (scale == scale_) return fraction_;
    return fraction_ * (scale == scale_ + 1 ? 1 / unit : scale < scale_ ? unit : 0);
  }

  // The value is `fraction_ * unit^scale_`, with the fraction from `smallest` up to `largest`.
  double fraction_ = 0;
  int64_t scale_ = scale_of_zero;
};

struct LossOptions {
  LossOptions(const Attrs& attrs, bool first_class_is_blank)
      : blank_is_first(first_class_is_blank),
        collapses_labels(attrs.get<bool>("preprocess_collapse_repeated")),
        merges_repeats(attrs.get<bool>("ctc_merge_repeated")),
        skips_long_labels(attrs.get<bool>("ignore_longer_outputs_than_inputs")) {}

  bool blank_is_first;
  bool collapses_labels;
  bool merges_repeats;
  bool skips_long_labels;
};

/// A place in a sequence of labels with a blank around each. A path moves from one to the next, or in the ways below.
struct State {
  int64_t label;
  bool may_stay;
  bool may_skip_here;  // From two places before.
};

struct Example {
  int64_t steps = 0;  // Zero if it has no loss.
  std::vector<State> states;
};

/// The values of the sparse matrix of labels, for each of its rows.
std::vector<std::span<const int32_t>> label_rows(const Tensor& indices, const Tensor& values, int64_t batch) {
  const auto places = indices.values<int64_t>();
  std::vector<std::span<const int32_t>> rows(batch);
  std::pair<int64_t, int64_t> previous{-1, 0};
  for (int64_t i = 0; i < values.size(); ++i) {
    const std::pair place{places[2 * i], places[2 * i + 1]};
    if (place.first < 0 || place.first >= batch || place.second < 0 || place <= previous) {
      throw InvalidArgument("labels_indices[{}] is [{}, {}], but indices must be in order and within the batch of {}.",
                            i, place.first, place.second, batch);
    }
    const size_t earlier = rows[place.first].size();
    rows[place.first] = values.values<int32_t>().subspan(i - earlier, earlier + 1);
    previous = place;
  }
  return rows;
}

std::vector<State> states_of(std::span<const int32_t> labels, int64_t classes, const LossOptions& options) {
  const int64_t blank = options.blank_is_first ? 0 : classes - 1;
  const State blank_state{.label = blank, .may_stay = true, .may_skip_here = false};
  std::vector<State> states{blank_state};
  bool has_ended = false;
  int64_t previous = blank;
  for (const int64_t label : labels) {
    // Where the blank is last, labels from it upwards pad the end of a sequence.
    if (!options.blank_is_first && label >= blank) {
      has_ended = true;
      continue;
    }
    if (label < 0 || label == blank || label >= classes || has_ended) {
      throw InvalidArgument("label {} must be one of the {} classes, and neither be nor follow the blank, {}.", label,
                            classes, blank);
    }
    const bool repeats = label == std::exchange(previous, label);
    if (repeats && options.collapses_labels) continue;
    states.push_back({label, options.merges_repeats, states.size() > 1 && !(repeats && options.merges_repeats)});
    states.push_back(blank_state);
  }
  return states;
}

std::vector<Example> read_examples(const KernelContext& c, const LossOptions& options) {
  const Shape& shape = c.input(0).shape();
  std::vector<Example> examples;
  for (const std::span<const int32_t> labels : label_rows(c.input(1), c.input(2), shape[1])) {
    const size_t index = examples.size();
    const int64_t steps = c.input(3).values<int32_t>()[index];
    if (steps < 0 || steps > shape[0]) {
      throw InvalidArgument("sequence_length[{}] is {}, but must be from 0 to {}.", index, steps, shape[0]);
    }
    if (labels.empty() && !options.blank_is_first) throw InvalidArgument("sequence {} has no labels.", index);
    const bool fits = std::ssize(labels) <= steps;
    if (!fits && !options.skips_long_labels) {
      throw InvalidArgument(
          "sequence {} has {} labels but only {} steps. Set ignore_longer_outputs_than_inputs to skip it.", index,
          labels.size(), steps);
    }
    examples.push_back({fits ? steps : 0, states_of(labels, shape[2], options)});
  }
  return examples;
}

/// The forward-backward algorithm for one example. Row `t` of its softmax is at `softmax + t * stride`.
template <class T>
class Alignments {
 public:
  Alignments(const Example& example, T* softmax, int64_t stride)
      : states_(example.states),
        count_(std::ssize(states_)),
        steps_(example.steps),
        softmax_(softmax),
        stride_(stride) {}

  /// Gives the loss, and turns the softmax into its gradient.
  double evaluate(std::vector<Probability>& prefixes) {
    prefixes.assign(steps_ * count_, Probability());
    for (int64_t step = 0; step < steps_; ++step) advance(step, &prefixes[step * count_]);
    const Probability total = count_ > 1 ? prefixes.back() + prefixes.end()[-2] : prefixes.back();
    if (total.is_zero()) return std::numeric_limits<double>::infinity();

    // The probability of the rest of a path from each state, not counting the current step.
    std::vector<Probability> suffixes(count_);
    std::fill(suffixes.end() - std::min<int64_t>(count_, 2), suffixes.end(), Probability(1));
    std::vector<Probability> entering(count_);
    for (int64_t step = steps_ - 1; step >= 0; --step) {
      const auto [first, last] = reachable(step);
      T* row = softmax_ + step * stride_;
      for (int64_t i = first; i < last; ++i) entering[i] = suffixes[i] * Probability(row[states_[i].label]);
      for (int64_t i = first; i < last; ++i) {
        row[states_[i].label] -= static_cast<T>((prefixes[step * count_ + i] * suffixes[i]).share_of(total));
      }
      if (step > 0) retreat(step - 1, entering, suffixes);
    }
    return -total.log();
  }

 private:
  /// The states that a path can be in at a step, if it starts and ends in time.
  std::pair<int64_t, int64_t> reachable(int64_t step) const {
    return {std::max<int64_t>(count_ - 2 * (steps_ - step), 0), std::min(count_, 2 * (step + 1))};
  }

  /// Fills in the probability of being in each state at a step, from that for the step before, which precedes it.
  void advance(int64_t step, Probability* current) const {
    const auto [first, last] = reachable(step);
    for (int64_t i = first; i < last; ++i) {
      const State& state = states_[i];
      Probability sum(1);
      if (step > 0) {
        const Probability* before = current - count_;
        sum = i > 0 ? before[i - 1] : Probability();
        if (state.may_stay) sum = sum + before[i];
        if (state.may_skip_here) sum = sum + before[i - 2];
      }
      current[i] = sum * Probability(softmax_[step * stride_ + state.label]);
    }
  }

  void retreat(int64_t step, std::span<const Probability> entering, std::span<Probability> suffixes) const {
    const auto [first, last] = reachable(step);
    for (int64_t i = first; i < last; ++i) {
      Probability sum = i + 1 < count_ ? entering[i + 1] : Probability();
      if (states_[i].may_stay) sum = sum + entering[i];
      if (i + 2 < count_ && states_[i + 2].may_skip_here) sum = sum + entering[i + 2];
      suffixes[i] = sum;
    }
  }

  std::span<const State> states_;
  int64_t count_;
  int64_t steps_;
  T* softmax_;
  int64_t stride_;
};

void loss_shape(ShapeContext& c) {
  const Shape inputs = c.with_rank(0, 3, "inputs");
  const Shape values = c.with_rank(2, 1, "labels_values");
  if (!c.shape(1).compatible_with({values[0], 2})) {
    throw InvalidArgument("labels_indices has shape {}, but needs two numbers for each of {}.", c.shape(1), values);
  }
  if (!c.shape(3).compatible_with({inputs[1]})) {
    throw InvalidArgument("sequence_length has shape {}, but inputs {} need one for each sequence.", c.shape(3),
                          inputs);
  }
  if (c.running() && inputs.size() == 0) throw InvalidArgument("inputs {} must not be empty.", inputs);
  const Shape batch = merge(c.shape(3), {inputs[1]});
  c.set_output(0, batch);
  c.set_output(1, {inputs[0], batch[0], inputs[2]});
}

void compute_losses(const LossOptions& options, KernelContext& c) {
  const std::vector<Example> examples = read_examples(c, options);
  const Tensor& logits = c.input(0);
  const int64_t steps = logits.shape()[0];
  const int64_t batch = logits.shape()[1];
  const int64_t classes = logits.shape()[2];
  run_primitive(Softmax{logits.dtype(), steps * batch, classes}, {logits.data()}, {c.output(1).data()}, c.pool());
  constexpr int64_t state_cycles = 40;
  const int64_t cycles = steps * (2 * c.input(2).size() / batch + 1) * state_cycles;
  dispatch<Types<float, double>>(logits.dtype(), [&]<class T>() {
    T* losses = c.output(0).values<T>().data();
    T* gradients = c.output(1).values<T>().data();
    c.pool().for_ranges(batch, cycles, [&](int64_t begin, int64_t end) {
      std::vector<Probability> prefixes;
      for (int64_t i = begin; i < end; ++i) {
        const Example& example = examples[i];
        T* rows = gradients + i * classes;
        losses[i] =
            example.steps == 0 ? 0 : static_cast<T>(Alignments(example, rows, batch * classes).evaluate(prefixes));
        for (int64_t step = example.steps; step < steps; ++step)
          std::fill_n(rows + step * batch * classes, classes, T{0});
      }
    });
  });
}

void loss_gradient(GradientContext& g) {
  const Attrs refusal{{"message", "the CTC loss has no second derivative"}};
  g.set(0, expand_dims(g.upstream(0), -1) * apply_op("PreventGradient", {g.output(1)}, refusal).outputs[0]);
}

OpSpec loss_op(std::string_view name, bool blank_is_first) {
  const auto kernel = [blank_is_first](const Attrs& attrs) -> Kernel {
    return [options = LossOptions(attrs, blank_is_first)](KernelContext& c) { compute_losses(options, c); };
  };
  return {.name = name, .shape = loss_shape, .kernel = kernel, .gradient = loss_gradient};
}

}  // namespace

OpTable ctc_loss_ops() { return {loss_op("CTCLoss", false), loss_op("CTCLossV2", true)}; }

}  // namespace runnel
