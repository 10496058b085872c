// Making, saving and growing an ensemble of trees.

#include <cmath>

#include "runnel/ops/boosted_trees/created_resource.h"
#include "runnel/ops/boosted_trees/leaf_solver.h"
#include "runnel/ops/boosted_trees/tree_arguments.h"
#include "runnel/ops/boosted_trees/tree_ensemble.h"

namespace runnel {
namespace trees {
namespace {

using EnsembleResource = ResourceOf<TreeEnsemble>;

void load_rule(ShapeContext& c) { check_scalars(c, 1, {"stamp_token", "tree_ensemble_serialized"}); }

TreeEnsemble given_ensemble(const KernelContext& c) {
  return parse_ensemble(c.input(2).item<std::string>(), c.input(1).item<int64_t>());
}

void create_kernel(KernelContext& c) { c.object<EnsembleResource>(0).create(given_ensemble(c)); }

void deserialize_kernel(KernelContext& c) {
  c.object<EnsembleResource>(0).change([&](TreeEnsemble& ensemble) { ensemble = given_ensemble(c); });
}

void scalar_outputs_rule(ShapeContext& c) {
  for (int output = 0; output < c.output_count(); ++output) c.set_output(output, {});
}

void serialize_kernel(KernelContext& c) {
  c.object<EnsembleResource>(0).read([&](const TreeEnsemble& ensemble) {
    c.set_output(0, scalar(ensemble.stamp()));
    c.set_output(1, scalar(serialize(ensemble)));
  });
}

void states_rule(ShapeContext& c) {
  scalar_outputs_rule(c);
  c.set_output(4, {2});
}

void states_kernel(KernelContext& c) {
  c.object<EnsembleResource>(0).read([&](const TreeEnsemble& ensemble) {
    const auto trees = static_cast<int32_t>(ensemble.trees().size());
    const Progress& progress = ensemble.progress();
    c.set_output(0, scalar(ensemble.stamp()));
    c.set_output(1, scalar(trees));
    c.set_output(2, scalar(trees == 0 || ensemble.trees().back().is_finalized ? trees : trees - 1));
    c.set_output(3, scalar(static_cast<int32_t>(progress.layers_attempted)));
    // An empty ensemble's layer is the root to come.
    c.set_output(4, vector_tensor<int32_t>({progress.layer_start, std::max(progress.layer_end, 1)}));
  });
}

void center_rule(ShapeContext& c) {
  fitted_shape(c, 1, {1, unknown}, "mean_gradients");
  fitted_shape(c, 2, {1, unknown}, "mean_hessians");
  check_scalars(c, 3, {"l1", "l2"});
  c.set_output(0, {});
}

void center_kernel(KernelContext& c) {
  const auto gradients = c.input(1).values<float>(), hessians = c.input(2).values<float>();
  std::vector<float> statistics(gradients.begin(), gradients.end());
  statistics.insert(statistics.end(), hessians.begin(), hessians.end());
  LeafSolver solver(std::ssize(gradients), std::ssize(statistics), c.input(3).item<float>(), c.input(4).item<float>());
  solver.solve(statistics);
  c.object<EnsembleResource>(0).change(
      [&](TreeEnsemble& ensemble) { c.set_output(0, scalar(ensemble.center(solver.weights()))); });
}

/// Where the two versions of the update have their inputs. Each list has a tensor for each group of candidates.
struct UpdateInputs {
  explicit UpdateInputs(const Attrs& attrs)
      : is_v2(attrs.find("num_groups") != nullptr),
        groups(static_cast<int>(attrs.get<int64_t>("num_features"))),
        logits(attrs.get_or<int64_t>("logits_dimension", 1)) {
    if (const auto id_lists = attrs.get_or<int64_t>("num_groups", groups); id_lists != groups) {
      throw InvalidArgument("feature_ids has {} tensors, but the other lists have {}", id_lists, groups);
    }
    check_id(logits, 1, INT32_MAX, "logits_dimension");
  }

  int features(int group) const { return is_v2 ? 1 + group : 1; }
  int dimensions(int group) const { return 1 + groups + group; }
  int nodes(int group) const { return (is_v2 ? 1 + 2 * groups : 2) + group; }
  int gains(int group) const { return nodes(group) + groups; }
  int thresholds(int group) const { return nodes(group) + 2 * groups; }
  int steps(int group, int side) const { return nodes(group) + (3 + side) * groups; }
  int types(int group) const { return nodes(group) + 5 * groups; }
  /// The learning rate follows, and in V2 the pruning mode.
  int max_depth() const { return types(is_v2 ? groups : 0); }

  bool is_v2;
  int groups;
  int64_t logits;
};

void update_rule(ShapeContext& c) {
  const UpdateInputs in(c.attrs());
  for (int group = 0; group < in.groups; ++group) {
    const Shape candidates = c.with_rank(in.nodes(group), 1, "node_ids");
    fitted_shape(c, in.features(group), in.is_v2 ? candidates : Shape{in.groups}, "feature_ids");
    fitted_shape(c, in.gains(group), candidates, "gains");
    fitted_shape(c, in.thresholds(group), candidates, "thresholds");
    fitted_shape(c, in.steps(group, 0), {candidates[0], in.logits}, "left_node_contribs");
    fitted_shape(c, in.steps(group, 1), {candidates[0], in.logits}, "right_node_contribs");
    if (!in.is_v2) continue;
    fitted_shape(c, in.dimensions(group), candidates, "dimension_ids");
    fitted_shape(c, in.types(group), candidates, "split_types");
  }
  check_scalars(c, in.max_depth(), {"max_depth", "learning_rate"});
  if (in.is_v2) check_scalars(c, in.max_depth() + 2, {"pruning_mode"});
}

Candidate candidate_at(const KernelContext& c, const UpdateInputs& in, int group, int64_t i) {
  Question question{.feature = c.input(in.features(group)).values<int32_t>()[in.is_v2 ? i : group],
                    .threshold = c.input(in.thresholds(group)).values<int32_t>()[i]};
  if (in.is_v2) {
    question.dimension = c.input(in.dimensions(group)).values<int32_t>()[i];
    question.type = split_type_named(c.input(in.types(group)).values<std::string>()[i]);
  }
  const auto step = [&](int side) {
    return c.input(in.steps(group, side)).values<float>().subspan(i * in.logits, in.logits);
  };
  return {question, c.input(in.gains(group)).values<float>()[i], {step(0), step(1)}};
}

bool beats(const Candidate& a, const Candidate& b) {
  const bool is_tie = std::abs(a.gain - b.gain) < negligible;
  return is_tie ? a.question.feature < b.question.feature : is_better(a.gain, b.gain);
}

std::map<int32_t, Candidate> best_for_each_node(const KernelContext& c, const UpdateInputs& in) {
  std::map<int32_t, Candidate> best;
  for (int group = 0; group < in.groups; ++group) {
    const auto nodes = c.input(in.nodes(group)).values<int32_t>();
    for (int64_t i = 0; i < std::ssize(nodes); ++i) {
      const Candidate candidate = candidate_at(c, in, group, i);
      Candidate& holder = best.try_emplace(nodes[i], candidate).first->second;
      if (beats(candidate, holder)) holder = candidate;
    }
  }
  return best;
}

Kernel update_kernel(const Attrs& attrs) {
  return [in = UpdateInputs(attrs), v1_pruning = attrs.get_or<int64_t>("pruning_mode", 0)](KernelContext& c) {
    const int64_t pruning = in.is_v2 ? c.input(in.max_depth() + 2).as_index() : v1_pruning;
    check_id(pruning, 0, static_cast<int>(Pruning::after) + 1, "pruning_mode");
    const GrowthOptions options{.logits = in.logits,
                                .max_depth = c.input(in.max_depth()).item<int32_t>(),
                                .learning_rate = c.input(in.max_depth() + 1).item<float>(),
                                .pruning = static_cast<Pruning>(pruning)};
    const std::map<int32_t, Candidate> splits = best_for_each_node(c, in);
    c.object<EnsembleResource>(0).change([&](TreeEnsemble& ensemble) { ensemble.grow(splits, options); });
  };
}

}  // namespace
}  // namespace trees

OpTable ensemble_ops() {
  using namespace trees;
  return {
      EnsembleResource::handle_op("BoostedTreesEnsembleResourceHandleOp"),
      EnsembleResource::is_initialized_op("IsBoostedTreesEnsembleInitialized"),
      tree_op("BoostedTreesCreateEnsemble", load_rule, create_kernel),
      tree_op("BoostedTreesDeserializeEnsemble", load_rule, deserialize_kernel),
      tree_op("BoostedTreesSerializeEnsemble", scalar_outputs_rule, serialize_kernel),
      tree_op("BoostedTreesGetEnsembleStates", states_rule, states_kernel),
      tree_op("BoostedTreesCenterBias", center_rule, center_kernel),
      tree_op("BoostedTreesUpdateEnsemble", update_rule, update_kernel),
      tree_op("BoostedTreesUpdateEnsembleV2", update_rule, update_kernel),
  };
}

}  // namespace runnel
