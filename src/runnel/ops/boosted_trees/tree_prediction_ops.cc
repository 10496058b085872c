// Walking examples through an ensemble of trees.

#include "runnel/ops/boosted_trees/created_resource.h"
#include "runnel/ops/boosted_trees/tree_arguments.h"
#include "runnel/ops/boosted_trees/tree_ensemble.h"

namespace runnel {
namespace trees {
namespace {

/// About how long one example takes in one tree.
constexpr int64_t tree_cycles = 30;

/// Checks the features, which are the inputs from `first` on, and gives the number of examples.
int64_t count_examples(const ShapeContext& c, int first, int64_t examples) {
  for (int input = first; input < c.input_count(); ++input) {
    const Shape& shape = c.shape(input);
    if (!shape.has_rank()) continue;
    const Shape wanted = shape.rank() < 2 ? Shape{examples} : Shape{examples, unknown};
    examples = fitted_shape(c, input, wanted, "each of bucketized_features")[0];
    if (shape.rank() == 2 && shape[1] == 0) throw InvalidArgument("feature {} has no dimensions", input - first);
  }
  return examples;
}

int64_t count_logits(const ShapeContext& c) {
  const int64_t logits = c.attr<int64_t>("logits_dimension");
  check_id(logits, 1, INT32_MAX, "logits_dimension");
  return logits;
}

/// Examples and the trees that they walk through, which are known to fit each other.
class Walk {
 public:
  Walk(const TreeEnsemble& ensemble, std::vector<Buckets> features, int64_t logits)
      : trees_(ensemble.trees()), features_(std::move(features)), logits_(logits) {
    ensemble.check_logits(logits);
    for (const auto& [feature, dimension] : ensemble.features()) {
      check_id(feature, 0, std::ssize(features_), "the ensemble's feature");
      check_id(dimension, 0, features_[feature].dimensions, "the ensemble's feature dimension");
    }
  }

  int32_t tree_count() const { return static_cast<int32_t>(trees_.size()); }

  /// Sets these examples' rows of `all_logits`.
  void predict(int64_t begin, int64_t end, std::span<float> all_logits) const {
    std::fill_n(all_logits.begin() + begin * logits_, (end - begin) * logits_, 0.0F);
    for (int64_t first = begin; first < end; first += block) {
      std::array<int32_t, block> buffer;
      const auto places = std::span(buffer).first(std::min(block, end - first));
      for (const Tree& tree : trees_) {
        find_leaves(tree, first, places);
        float* sum = &all_logits[first * logits_];
        for (const int32_t place : places) {
          const std::span<const float> leaf = tree[tree.nodes[place].logits];
          if (leaf.size() == 1) {
            *sum += tree.weight * leaf[0];
          } else {
            for (size_t i = 0; i < leaf.size(); ++i) sum[i] += tree.weight * leaf[i];
          }
          sum += logits_;
        }
      }
    }
  }

  /// Goes on from a cached place, or from the tree's root if `place` is negative. Adds what the logits have gained
  /// since to `gained`, and gives the leaf of the last tree.
  int32_t resume(int64_t example, int32_t first_tree, int32_t place, float* gained) const {
    check_id(first_tree, 0, tree_count(), "cached tree");
    const Tree& cached = trees_[first_tree];
    const Relocation start = place < 0 ? Relocation{} : after_pruning(cached, place);
    const Logits counted = place < 0 ? Logits{} : cached.nodes[start.node].logits;
    place = find_leaf(cached, example, start.node);
    const Logits reached = cached.nodes[place].logits;
    for (int64_t i = 0; i < logits_; ++i) {
      gained[i] +=
          cached.weight * (cached.logit(start.change, i) - cached.logit(counted, i) + cached.logit(reached, i));
    }
    for (const Tree& tree : trees_.subspan(first_tree + 1)) {
      place = find_leaf(tree, example, 0);
      const std::span<const float> leaf = tree[tree.nodes[place].logits];
      for (size_t i = 0; i < leaf.size(); ++i) gained[i] += tree.weight * leaf[i];
    }
    return place;
  }

  Path trace(int64_t example) const {
    const auto logit = [](const Tree& tree, int32_t place) {
      return tree.weight * tree.logit(tree.nodes[place].logits, 0);
    };
    Path path{.logits = {trees_.empty() ? 0 : logit(trees_[0], 0)}};
    for (const Tree& tree : trees_) {
      const float earlier_trees = path.leaves.empty() ? 0 : path.logits.back();
      int32_t place = 0;
      while (tree.nodes[place].is_split) {
        path.features.push_back(tree.nodes[place].question.feature);
        place = child(tree.nodes[place], example);
        path.logits.push_back(earlier_trees + logit(tree, place));
      }
      path.leaves.push_back(place);
    }
    return path;
  }

 private:
  /// So many examples go through a tree together: their steps overlap, and nothing branches on a bucket.
  static constexpr int64_t block = 64;

  static Relocation after_pruning(const Tree& tree, int32_t place) {
    const bool is_pruned = tree.is_finalized && !tree.relocations.empty();
    check_id(place, 0, is_pruned ? std::ssize(tree.relocations) : std::ssize(tree.nodes), "cached node");
    return is_pruned ? tree.relocations[place] : Relocation{.node = place};
  }

  int32_t child(const TreeNode& node, int64_t example) const {
    const Question& question = node.question;
    return node.children[question.goes_right(features_[question.feature].at(example, question.dimension)) ? 1 : 0];
  }

  int32_t find_leaf(const Tree& tree, int64_t example, int32_t place) const {
    while (tree.nodes[place].is_split) place = child(tree.nodes[place], example);
    return place;
  }

  void find_leaves(const Tree& tree, int64_t first, std::span<int32_t> places) const {
    std::ranges::fill(places, 0);
    for (bool is_moving = tree.nodes[0].is_split; is_moving;) {
      is_moving = false;
      int64_t example = first;
      for (int32_t& place : places) {
        place = child(tree.nodes[place], example++);
        is_moving |= tree.nodes[place].is_split;
      }
    }
  }

  std::span<const Tree> trees_;
  std::vector<Buckets> features_;
  int64_t logits_;
};

void with_walk(const KernelContext& c, int first_feature, int64_t logits, FunctionRef<void(const Walk&)> use) {
  c.object<ResourceOf<TreeEnsemble>>(0).read(
      [&](const TreeEnsemble& ensemble) { use(Walk(ensemble, bucket_inputs(c, first_feature), logits)); });
}

void predict_rule(ShapeContext& c) { c.set_output(0, {count_examples(c, 1, unknown), count_logits(c)}); }

void predict_kernel(KernelContext& c) {
  const int64_t examples = c.output_shape(0)[0], logits = c.output_shape(0)[1];
  const std::span<float> sums = c.output(0).values<float>();
  with_walk(c, 1, logits, [&](const Walk& walk) {
    c.pool().for_ranges(examples, (walk.tree_count() + 1) * (tree_cycles + logits),
                        [&](int64_t begin, int64_t end) { walk.predict(begin, end, sums); });
  });
}

void resume_rule(ShapeContext& c) {
  const Shape cached = fitted_shape(c, 2, c.with_rank(1, 1, "cached_tree_ids"), "cached_node_ids");
  const int64_t examples = count_examples(c, 3, cached[0]);
  c.set_output(0, {examples, count_logits(c)});
  c.set_output(1, {examples});
  c.set_output(2, {examples});
}

void resume_kernel(KernelContext& c) {
  const int64_t examples = c.output_shape(0)[0], logits = c.output_shape(0)[1];
  const auto cached_trees = c.input(1).values<int32_t>(), cached_nodes = c.input(2).values<int32_t>();
  const auto gained = c.output(0).values<float>();
  const auto trees = c.output(1).values<int32_t>(), nodes = c.output(2).values<int32_t>();
  with_walk(c, 3, logits, [&](const Walk& walk) {
    const bool is_empty = walk.tree_count() == 0;
    c.pool().for_ranges(examples, tree_cycles + logits, [&](int64_t begin, int64_t end) {
      std::fill_n(gained.begin() + begin * logits, (end - begin) * logits, 0.0F);
      for (int64_t i = begin; i < end; ++i) {
        nodes[i] = is_empty ? 0 : walk.resume(i, cached_trees[i], cached_nodes[i], &gained[i * logits]);
        trees[i] = is_empty ? cached_trees[i] : walk.tree_count() - 1;
      }
    });
  });
}

void trace_rule(ShapeContext& c) {
  if (count_logits(c) != 1) throw InvalidArgument("logits_dimension is {}, and must be 1", count_logits(c));
  c.set_output(0, {count_examples(c, 1, unknown)});
}

void trace_kernel(KernelContext& c) {
  const std::span<std::string> traces = c.output(0).values<std::string>();
  with_walk(c, 1, 1, [&](const Walk& walk) {
    c.pool().for_ranges(std::ssize(traces), (walk.tree_count() + 1) * 4 * tree_cycles, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) traces[i] = serialize(walk.trace(i));
    });
  });
}

}  // namespace
}  // namespace trees

OpTable tree_prediction_ops() {
  using namespace trees;
  return {
      tree_op("BoostedTreesPredict", predict_rule, predict_kernel),
      tree_op("BoostedTreesTrainingPredict", resume_rule, resume_kernel),
      tree_op("BoostedTreesExampleDebugOutputs", trace_rule, trace_kernel),
  };
}

}  // namespace runnel
