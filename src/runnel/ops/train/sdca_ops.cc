// Linear models trained by stochastic dual coordinate ascent. Each example has a dual variable, and the weights are the
// sum of the examples' features times their duals, over the L2 penalty, and then shrunk by the L1 penalty.

#include <farmhash.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runnel/compute/dense/rows.h"
#include "runnel/compute/step.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/array/equal_values.h"
#include "runnel/ops/random/alias_table.h"
#include "runnel/ops/train/losses.h"
#include "runnel/ops/train/shrinkage.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

/// The columns of an example's state. The losses are those from before the run.
enum StateColumn : uint8_t { dual_column, primal_loss_column, dual_loss_column, weight_column, state_columns };

float shrinkage_of(const Attrs& attrs) { return attrs.get<float>("l1") / attrs.get<float>("l2"); }

/// Where each argument starts among the inputs. Features come in groups, and the first few sparse ones have values.
struct Layout {
  explicit Layout(const Attrs& attrs)
      : sparse_groups(static_cast<int>(attrs.get<int64_t>("num_sparse_features"))),
        valued_groups(static_cast<int>(attrs.get<int64_t>("num_sparse_features_with_values"))),
        dense_groups(static_cast<int>(attrs.get<int64_t>("num_dense_features"))) {}

  int sparse_groups;
  int valued_groups;
  int dense_groups;
  int sparse_examples = 0;
  int sparse_features = sparse_examples + sparse_groups;
  int sparse_values = sparse_features + sparse_groups;
  int dense_features = sparse_values + valued_groups;
  int example_weights = dense_features + dense_groups;
  int labels = example_weights + 1;
  int weight_ids = labels + 1;
  int weights = weight_ids + sparse_groups;  // The sparse groups' and then the dense ones', like the outputs.
  int state = weights + sparse_groups + dense_groups;
};

void check_count(const ShapeContext& c, int input, std::string_view what, int64_t count, std::string_view each) {
  const int64_t size = c.shape(input).size();
  if (size != unknown && count != unknown && size != count) {
    throw InvalidArgument("{} has {} elements, but needs {}: one for each {}", what, size, count, each);
  }
}

void optimizer_rule(ShapeContext& c) {
  const Layout at(c.attrs());
  const int groups = at.sparse_groups + at.dense_groups;
  if (groups == 0) throw InvalidArgument("there must be at least one group of features, sparse or dense");
  const Shape state = c.with_rank(at.state, 2, "example_state_data");
  if (!state.compatible_with({unknown, state_columns})) {
    throw InvalidArgument("example_state_data must have 4 columns, but its shape is {}", state);
  }
  const int64_t examples = state[0];
  check_count(c, at.example_weights, "example_weights", examples, "row of example_state_data");
  check_count(c, at.labels, "example_labels", examples, "row of example_state_data");
  for (int group = 0; group < at.sparse_groups; ++group) {
    const int64_t entries = c.shape(at.sparse_examples + group).size();
    check_count(c, at.sparse_features + group, "sparse_feature_indices", entries, "example index");
    if (group < at.valued_groups) check_count(c, at.sparse_values + group, "sparse_feature_values", entries, "index");
    check_count(c, at.weights + group, "sparse_weights", c.shape(at.weight_ids + group).size(), "of sparse_indices");
  }
  for (int group = 0; group < at.dense_groups; ++group) {
    const Shape features = c.with_rank(at.dense_features + group, 2, "dense_features");
    if (!features.compatible_with({examples, unknown})) {
      throw InvalidArgument("dense_features has shape {}, but needs a row for each of {} examples", features, examples);
    }
    check_count(c, at.weights + at.sparse_groups + group, "dense_weights", features[1], "column of dense_features");
  }
  c.set_output(0, {examples, state_columns});
  for (int group = 0; group < groups; ++group) c.set_output(1 + group, c.shape(at.weights + group));
}

struct Options {
  explicit Options(const Attrs& attrs)
      : layout(attrs),
        loss(loss_named(attrs.get<std::string>("loss_type"))),
        l2(attrs.get<float>("l2")),
        shrinkage(shrinkage_of(attrs)),
        partitions(static_cast<float>(attrs.get<int64_t>("num_loss_partitions"))),
        is_adaptive(attrs.get_or("adaptive", false) || attrs.get_or("adaptative", false)) {}

  Layout layout;
  Loss loss;
  float l2;
  float shrinkage;
  /// The number of workers. Each expects the others to move the weights as it does.
  float partitions;
  bool is_adaptive;
};

/// The weights of one group of features. Their changes are gathered in an output.
struct Weights {
  Weights(KernelContext& c, const Options& options, int group)
      : given(c.input(options.layout.weights + group).values<float>()),
        changes(c.output(1 + group).values<float>()),
        shrinkage(options.shrinkage),
        partitions(options.partitions) {
    std::ranges::fill(changes, 0.0F);
  }

  float at(size_t i) const { return shrunk(given[i] + changes[i] * partitions, shrinkage); }

  std::span<const float> given;
  std::span<float> changes;
  float shrinkage;
  float partitions;
};

class SparseGroup {
 public:
  SparseGroup(KernelContext& c, const Options& options, int group, int64_t examples)
      : weights_(c, options, group), starts_(examples + 1) {
    const Layout& at = options.layout;
    if (group < at.valued_groups) values_ = c.input(at.sparse_values + group).values<float>();
    find_starts(c.input(at.sparse_examples + group).values<int64_t>());
    find_slots(c.input(at.weight_ids + group), c.input(at.sparse_features + group), c.pool());
  }

  double squared_norm(int64_t example) const {
    return weighted_sum(example, [&](int64_t entry) { return value(entry); });
  }
  double predict(int64_t example) const {
    return weighted_sum(example, [&](int64_t entry) { return weights_.at(slots_[entry]); });
  }
  void add(int64_t example, float amount) {
    for (int64_t entry = starts_[example]; entry < starts_[example + 1]; ++entry) {
      weights_.changes[slots_[entry]] += value(entry) * amount;
    }
  }

 private:
  float value(int64_t entry) const { return values_.empty() ? 1 : values_[entry]; }

  template <class Factor>
  double weighted_sum(int64_t example, const Factor& factor) const {
    double sum = 0;
    for (int64_t entry = starts_[example]; entry < starts_[example + 1]; ++entry) {
      sum += double{value(entry)} * factor(entry);
    }
    return sum;
  }

  void find_starts(std::span<const int64_t> examples) {
    const int64_t count = std::ssize(starts_) - 1;
    int64_t previous = 0;
    for (const int64_t example : examples) {
      if (example < previous || example >= count) {
        throw InvalidArgument("sparse_example_indices must be sorted and in [0, {}), but {} comes after {}", count,
                              example, previous);
      }
      ++starts_[example + 1];
      previous = example;
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  }

  void find_slots(const Tensor& ids, const Tensor& features, ThreadPool& pool) {
    slots_ = number_values(ids, features, pool);
    std::vector<int64_t> slot_of_number(ids.size(), unknown);
    for (int64_t slot = 0; slot < ids.size(); ++slot) slot_of_number[slots_[slot]] = slot;
    slots_.erase(slots_.begin(), slots_.begin() + ids.size());

    std::vector<int64_t> last_example(ids.size(), unknown);
    for (int64_t example = 0; example + 1 < std::ssize(starts_); ++example) {
      for (int64_t entry = starts_[example]; entry < starts_[example + 1]; ++entry) {
        const auto fault = [&](std::string_view problem) {
          return InvalidArgument("example {} has sparse feature {}{}", example, features.values<int64_t>()[entry],
                                 problem);
        };
        int64_t& slot = slots_[entry];
        slot = slot < ids.size() ? slot_of_number[slot] : unknown;
        if (slot == unknown) throw fault(", which has no weight. Add it to sparse_indices.");
        if (std::exchange(last_example[slot], example) == example) throw fault(" twice");
      }
    }
  }

  Weights weights_;
  std::span<const float> values_;  // Empty if all are 1.
  std::vector<int64_t> starts_;    // Of each example's entries.
  std::vector<int64_t> slots_;     // The place of each entry's weight.
};

class DenseGroup {
 public:
  DenseGroup(KernelContext& c, const Options& options, int group, int64_t examples)
      : weights_(c, options, options.layout.sparse_groups + group),
        features_{c.input(options.layout.dense_features + group).values<float>().data(), examples,
                  std::ssize(weights_.given)},
        current_(features_.columns) {
    refresh();
  }

  double squared_norm(int64_t example) const { return dot(example, features_[example]); }
  double predict(int64_t example) const { return dot(example, current_.data()); }
  void add(int64_t example, float amount) {
    dense::subtract_multiple(weights_.changes.data(), -amount, features_[example], features_.columns);
    if (weights_.shrinkage != 0) return refresh();
    dense::subtract_multiple(current_.data(), -amount * weights_.partitions, features_[example], features_.columns);
  }

 private:
  void refresh() {
    for (size_t i = 0; i < current_.size(); ++i) current_[i] = weights_.at(i);
  }
  float dot(int64_t example, const float* vector) const {
    float sum = 0;
    dense::dot_rows(features_.some_rows(example, 1), vector, &sum);
    return sum;
  }

  Weights weights_;
  dense::Matrix<const float> features_;
  std::vector<float> current_;
};

class Model {
 public:
  Model(KernelContext& c, const Options& options, int64_t examples) {
    for (int group = 0; group < options.layout.sparse_groups; ++group)
      sparse_.emplace_back(c, options, group, examples);
    for (int group = 0; group < options.layout.dense_groups; ++group) dense_.emplace_back(c, options, group, examples);
  }

  double squared_norm(int64_t example) const {
    return sum_of([&](const auto& group) { return group.squared_norm(example); });
  }
  double predict(int64_t example) const {
    return sum_of([&](const auto& group) { return group.predict(example); });
  }
  /// Adds a multiple of an example's features to the weights.
  void add(int64_t example, float amount) {
    for (SparseGroup& group : sparse_) group.add(example, amount);
    for (DenseGroup& group : dense_) group.add(example, amount);
  }

 private:
  template <class Term>
  double sum_of(const Term& term) const {
    double sum = 0;
    for (const SparseGroup& group : sparse_) sum += term(group);
    for (const DenseGroup& group : dense_) sum += term(group);
    return sum;
  }

  std::vector<SparseGroup> sparse_;
  std::vector<DenseGroup> dense_;
};

std::vector<int64_t> shuffled_order(int64_t count, RandomNumbers& random) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[random.below64(i + 1)]);
  return order;
}

/// Draws examples by their importance, which each visit divides by ten (Csiba, Qu and Richtarik, 2015). When draws have
/// been turned away too often, the turns that are left go to the most important of the examples not yet visited.
std::vector<int64_t> adaptive_order(std::span<const float> importance, RandomNumbers& random) {
  const AliasTable table(importance, "examples' importances");
  std::vector<float> acceptance(importance.size(), 1);
  std::vector<int64_t> order;
  for (size_t refusals = 0; order.size() < importance.size() && refusals < importance.size();) {
    const uint32_t example = table.sample(random);
    if (random.uniform_float() < acceptance[example]) {
      order.push_back(example);
      acceptance[example] /= 10;
    } else {
      ++refusals;
    }
  }
  const int64_t drawn = std::ssize(order);
  for (int64_t example = 0; example < std::ssize(importance); ++example) {
    if (acceptance[example] == 1) order.push_back(example);
  }
  std::sort(order.begin() + drawn, order.end(),
            [&](int64_t a, int64_t b) { return std::pair(importance[b], a) < std::pair(importance[a], b); });
  order.resize(importance.size());
  return order;
}

/// One pass over a batch.
class Trainer {
 public:
  Trainer(KernelContext& c, const Options& options)
      : options_(options),
        given_state_(c.input(options.layout.state)),
        state_{c.output(0).values<float>().data(), given_state_.shape()[0], state_columns},
        model_(c, options, state_.rows),
        examples_(state_.rows) {
    std::ranges::copy(given_state_.values<float>(), state_.data);
    const std::span<const float> labels = c.input(options.layout.labels).values<float>();
    const std::span<const float> weights = c.input(options.layout.example_weights).values<float>();
    c.pool().for_ranges(state_.rows, /*item_cycles=*/256, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        examples_[i] = {options.loss.read_label(labels[i]), weights[i], model_.squared_norm(i), model_.predict(i)};
        report(i);
      }
    });
  }

  void run() {
    for (const int64_t example : choose_order()) visit(example);
  }

 private:
  struct Example {
    double label;
    double weight;
    double squared_norm;
    double first_prediction;
  };

  void report(int64_t i) {
    const Example& example = examples_[i];
    const Loss& loss = options_.loss;
    float* state = state_[i];
    const double conjugate = loss.conjugate(state[dual_column], example.label);
    state[primal_loss_column] =
        static_cast<float>(loss.primal(example.first_prediction, example.label) * example.weight);
    state[dual_loss_column] = static_cast<float>(std::isinf(conjugate) ? conjugate : conjugate * example.weight);
    state[weight_column] = static_cast<float>(example.weight);
  }

  /// The state seeds the order, so it changes from pass to pass and yet a run can be repeated.
  std::vector<int64_t> choose_order() const {
    const auto* bytes = static_cast<const char*>(given_state_.data());
    RandomNumbers random(Philox{.key = util::Fingerprint64(bytes, given_state_.byte_size())});
    if (options_.is_adaptive) {
      std::vector<float> importance(examples_.size());
      for (int64_t i = 0; i < state_.rows; ++i) importance[i] = static_cast<float>(importance_of(i));
      if (AliasTable::accepts(importance)) return adaptive_order(importance, random);
    }
    return shuffled_order(state_.rows, random);
  }

  /// At the optimum, each dual is minus the slope of its example's loss.
  double importance_of(int64_t i) const {
    const Example& example = examples_[i];
    const double residue = state_[i][dual_column] + options_.loss.slope(example.first_prediction, example.label);
    return example.weight * std::sqrt(example.squared_norm + options_.l2 * options_.loss.smoothness) *
           std::abs(residue);
  }

  void visit(int64_t i) {
    const Example& example = examples_[i];
    float& dual = state_[i][dual_column];
    const double reach = example.weight / options_.l2;
    const double best = options_.loss.best_dual({.label = example.label,
                                                 .dual = dual,
                                                 .prediction = model_.predict(i),
                                                 .coupling = options_.partitions * example.squared_norm * reach});
    if (best != dual) model_.add(i, static_cast<float>((best - dual) * reach));
    dual = static_cast<float>(best);
  }

  const Options& options_;
  const Tensor& given_state_;
  dense::Matrix<float> state_;
  Model model_;
  std::vector<Example> examples_;
};

Kernel optimizer_kernel(const Attrs& attrs) {
  return [options = Options(attrs)](KernelContext& c) { Trainer(c, options).run(); };
}

Kernel shrink_kernel(const Attrs& attrs) {
  const Expr recipe = shrunk(Expr::input(0, DType::float32), Expr::constant(shrinkage_of(attrs), DType::float32));
  return [recipe](KernelContext& c) {
    for (int input = 0; input < c.input_count(); ++input) {
      VariableLock lock(c.variable(input));
      Tensor& weights = lock.writable(c.variable(input));
      check_variable_type(weights.dtype(), DType::float32);
      const Map map{.shape = {weights.size()}, .inputs = {{DType::float32, {.strides = {1}}}}, .outputs = {recipe}};
      run_primitive(map, {weights.data()}, {weights.data()}, c.pool());
    }
  };
}

void fingerprint_kernel(KernelContext& c) {
  const std::span<const std::string> ids = c.input(0).values<std::string>();
  const std::span<int64_t> halves = c.output(0).values<int64_t>();
  c.pool().for_ranges(std::ssize(ids), /*item_cycles=*/64, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      const auto [low, high] = util::Fingerprint128(ids[i].data(), ids[i].size());
      // A key never starts with 0 or 1, which tables use to mark empty and deleted entries.
      halves[2 * i] = static_cast<int64_t>(low < 2 ? low - 2 : low);
      halves[2 * i + 1] = static_cast<int64_t>(high);
    }
  });
}

}  // namespace

OpTable sdca_ops() {
  return {
      {.name = "SdcaOptimizer", .shape = optimizer_rule, .kernel = optimizer_kernel, .gradient = no_gradient},
      {.name = "SdcaOptimizerV2", .shape = optimizer_rule, .kernel = optimizer_kernel, .gradient = no_gradient},
      {.name = "SdcaShrinkL1", .shape = [](ShapeContext&) {}, .kernel = shrink_kernel, .gradient = no_gradient},
      {.name = "SdcaFprint",
       .shape = [](ShapeContext& c) { c.set_output(0, {c.with_rank(0, 1, "input")[0], 2}); },
       .kernel = plain_kernel(fingerprint_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
