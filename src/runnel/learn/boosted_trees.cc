#include "runnel/learn/boosted_trees.h"

#include <cmath>

#include "runnel/api/boosted_trees.h"
#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/api/nn.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/reductions.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"

namespace runnel::learn {
namespace {

using namespace boosted_trees;

using Operands = std::vector<AnyOperand>;

void check_options(const BoostingOptions& options) {
  constexpr int deepest = 16;  // The sums for a layer's nodes are dense.
  if (!std::isfinite(options.learning_rate) || !(options.l2 >= 0)) {
    throw InvalidArgument("learning_rate must be finite and l2 at least 0, not {} and {}", options.learning_rate,
                          options.l2);
  }
  if (options.trees >= 0 && options.depth >= 1 && options.depth <= deepest && options.buckets >= 2) return;
  throw InvalidArgument(
      "{} trees of depth {} over {} buckets cannot be grown. Give a depth from 1 to {} and at least "
      "two buckets.",
      options.trees, options.depth, options.buckets, deepest);
}

Operands columns_of(Eager& eager, const Tensor& inputs) {
  if (inputs.dtype() != DType::float32 || inputs.rank() != 2 || inputs.shape()[1] == 0) {
    throw InvalidArgument("the inputs must be a float32 matrix with at least one column, not {}", inputs);
  }
  return apply_op("Unpack", {eager.constant(inputs)}, {{"num", inputs.shape()[1]}, {"axis", 1}}).outputs;
}

Operand<int64_t> class_numbers(const AnyOperand& labels) {
  Operand<int64_t> numbers = cast<int64_t>(labels);
  if (!std::ranges::equal(cast<double>(numbers).values(), cast<double>(labels).values())) {
    throw InvalidArgument("the labels must be whole numbers, but they are {}", labels.tensor());
  }
  return numbers;
}

int64_t count_classes(const Operand<int64_t>& labels, int64_t rows) {
  if (labels.shape() != Shape{rows} || rows == 0) {
    throw InvalidArgument("there must be rows, and a label for each, but there are {} and the labels' shape is {}",
                          rows, labels.shape());
  }
  const auto [lowest, highest] = std::ranges::minmax(labels.values());
  if (lowest < 0 || highest >= INT32_MAX) {
    throw InvalidArgument("the labels must number the classes from 0, but go from {} to {}", lowest, highest);
  }
  return std::max<int64_t>(highest + 1, 2);
}

int64_t logit_count(int64_t classes) { return classes == 2 ? 1 : classes; }

std::vector<Tensor> find_boundaries(Eager& eager, const Operands& columns, int64_t buckets) {
  const float epsilon = 0.1F / static_cast<float>(buckets);  // A tenth of a bucket.
  const AnyOperand streams = apply_op(eager, "BoostedTreesQuantileStreamResourceHandleOp").outputs[0];
  boosted_trees_create_quantile_stream_resource(streams, epsilon, std::ssize(columns));
  boosted_trees_quantile_stream_resource_add_summaries(streams,
                                                       boosted_trees_make_quantile_summaries(columns, 1.0F, epsilon));
  boosted_trees_quantile_stream_resource_flush(streams, buckets);
  std::vector<Tensor> boundaries;
  for (const auto& column :
       boosted_trees_quantile_stream_resource_get_bucket_boundaries(streams, {std::ssize(columns)})) {
    boundaries.push_back(column.tensor());
  }
  return boundaries;
}

/// int32 `[rows, columns]`.
AnyOperand bucketize(Eager& eager, const Operands& columns, const std::vector<Tensor>& boundaries) {
  if (columns.size() != boundaries.size()) {
    throw InvalidArgument("the inputs have {} columns, but the trees know {}", columns.size(), boundaries.size());
  }
  Operands limits;
  for (const Tensor& column : boundaries) limits.push_back(eager.constant(column));
  return pack(boosted_trees_bucketize(columns, limits), {.axis = 1});
}

AnyOperand load_ensemble(Eager& eager, const std::string& bytes) {
  AnyOperand handle = apply_op(eager, "BoostedTreesEnsembleResourceHandleOp").outputs[0];
  boosted_trees_create_ensemble(handle, int64_t{0}, eager.constant(scalar(bytes)));
  return handle;
}

/// An ensemble in training, and where each row has got to in it.
class Training {
 public:
  /// `targets` are the probabilities that each logit should give.
  Training(Eager& eager, AnyOperand buckets, Operand<float> targets, const BoostingOptions& options)
      : options_(options),
        width_(targets.shape()[1]),
        ensemble_(load_ensemble(eager, "")),
        buckets_(std::move(buckets)),
        targets_(std::move(targets)),
        logits_(zeros_like(targets_)),
        trees_(eager.constant(zeros<int32_t>({targets_.shape()[0]}))),
        nodes_(trees_) {}

  /// Starts from the classes' frequencies. Undamped steps on a diagonal Hessian can overshoot, so `damping` is added.
  void center() {
    constexpr int most_steps = 20;
    constexpr float damping = 0.25F;  // The most that p (1 - p) can be.
    const auto mean = [](const Operand<float>& x) { return math::reduce_mean(x, 0, {.keep_dims = true}); };
    bool is_moving = true;
    for (int step = 0; step < most_steps && is_moving; ++step) {
      const auto [gradients, hessians] = derivatives();
      is_moving = boosted_trees_center_bias(ensemble_, mean(gradients), mean(hessians), 0.0F, damping).values()[0];
      logits_ = boosted_trees_predict(ensemble_, Operands{buckets_}, {.logits_dimension = width_});
    }
  }

  void grow_layer() {
    const auto range = boosted_trees_get_ensemble_states(ensemble_).last_layer_nodes_range;
    // Counting nodes from the layer's first keeps the sums small. Trees are full, so no row is left in an earlier one.
    const int32_t first = range.values()[0], count = range.values()[1] - first;
    const auto [gradients, hessians] = derivatives();
    const auto sums = boosted_trees_aggregate_stats(nodes_ - first, gradients, hessians, buckets_,
                                                    {.max_splits = count, .num_buckets = options_.buckets});
    const auto best = boosted_trees_calculate_best_feature_split_v1(range - first, sums, 0.0F, options_.l2, 0.0F, 0.0F,
                                                                    {.logits_dimension = width_});
    constexpr int32_t no_pruning = 0;
    boosted_trees_update_ensemble_v2(ensemble_, Operands{zeros_like(best.node_ids)}, Operands{best.feature_dimensions},
                                     Operands{best.node_ids + first}, Operands{best.gains}, Operands{best.thresholds},
                                     Operands{best.left_node_contribs}, Operands{best.right_node_contribs},
                                     Operands{best.split_with_default_directions}, options_.depth,
                                     options_.learning_rate, no_pruning, {.logits_dimension = width_});
    catch_up();
  }

  std::string serialized() const {
    return boosted_trees_serialize_ensemble(ensemble_).tree_ensemble_serialized.values()[0];
  }

 private:
  /// The loss's gradient, and its Hessian's diagonal.
  std::pair<Operand<float>, Operand<float>> derivatives() const {
    const Operand<float> p = width_ == 1 ? math::sigmoid(logits_) : nn::softmax(logits_);
    return {p - targets_, p * (1.0F - p)};
  }

  void catch_up() {
    const auto [gained, trees, nodes] =
        boosted_trees_training_predict(ensemble_, trees_, nodes_, Operands{buckets_}, {.logits_dimension = width_});
    logits_ = logits_ + gained;
    trees_ = trees;
    nodes_ = nodes;
  }

  BoostingOptions options_;
  int64_t width_;
  AnyOperand ensemble_;
  AnyOperand buckets_;
  Operand<float> targets_;
  Operand<float> logits_;
  Operand<int32_t> trees_;
  Operand<int32_t> nodes_;
};

}  // namespace

BoostedTrees BoostedTrees::fit(const Tensor& inputs, const Tensor& labels, const BoostingOptions& options) {
  check_options(options);
  Eager eager({.threads = options.threads});
  const Operands columns = columns_of(eager, inputs);
  const Operand<int64_t> numbers = class_numbers(eager.constant(labels));
  BoostedTrees model{.classes = count_classes(numbers, inputs.shape()[0]),
                     .boundaries = find_boundaries(eager, columns, options.buckets)};
  const Operand<float> targets = model.classes == 2 ? expand_dims(cast<float>(numbers), 1)
                                                    : one_hot(numbers, static_cast<int32_t>(model.classes), 1.0F, 0.0F);
  BoostingOptions fitted = options;
  fitted.buckets = 1;  // A table of few different values needs fewer than were asked for.
  for (const Tensor& column : model.boundaries) {
    fitted.buckets = std::max(fitted.buckets, static_cast<int>(column.size()));
  }
  Training training(eager, bucketize(eager, columns, model.boundaries), targets, fitted);
  training.center();
  for (int64_t layer = 0; layer < int64_t{options.trees} * options.depth; ++layer) training.grow_layer();
  model.ensemble = training.serialized();
  return model;
}

Tensor BoostedTrees::logits(const Tensor& inputs) const {
  Eager eager;
  const Operands features{bucketize(eager, columns_of(eager, inputs), boundaries)};
  const auto sums =
      boosted_trees_predict(load_ensemble(eager, ensemble), features, {.logits_dimension = logit_count(classes)});
  return classes == 2 ? concat({zeros_like(sums), sums}, 1).tensor() : sums.tensor();
}

Tensor BoostedTrees::predict(const Tensor& inputs) const {
  Eager eager;
  return math::arg_max(eager.constant(logits(inputs)), 1).tensor();
}

}  // namespace runnel::learn
