#include "runnel/ops/boosted_trees/tree_ensemble.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "runnel/ops/boosted_trees/tree_arguments.h"

namespace runnel::trees {
namespace {

constexpr std::array<std::string_view, 3> split_type_names{"INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_RIGHT",
                                                           "EQUALITY_DEFAULT_RIGHT"};

/// A loaded counter may have any value.
template <class T>
void count_one(T& counter) {
  if (counter < std::numeric_limits<T>::max()) ++counter;
}

Logits store_leaf(Tree& tree, std::span<const float> logits) {
  return tree.store(logits, logits.size() == 1 ? Logits::Form::scalar : Logits::Form::vector);
}

int32_t add_leaf(Tree& tree, std::span<const float> logits) {
  const auto id = static_cast<int32_t>(tree.nodes.size());
  tree.nodes.push_back({.children = {id, id}, .logits = store_leaf(tree, logits)});
  return id;
}

void check_question(const Question& question) {
  check_id(question.feature, 0, INT32_MAX, "a split's feature");
  check_id(question.dimension, 0, INT32_MAX, "a split's dimension");
}

void check_links(const Tree& tree) {
  if (tree.nodes.empty()) throw InvalidArgument("it has no nodes");
  std::vector<bool> has_parent(tree.nodes.size());
  for (const TreeNode& node : tree.nodes) {
    if (!node.is_split) continue;
    for (const int32_t child : node.children) {
      check_id(child, 1, std::ssize(tree.nodes), "child");
      if (has_parent[child]) throw InvalidArgument("node {} has two parents", child);
      has_parent[child] = true;
    }
  }
  if (tree.top_down().size() != tree.nodes.size()) throw InvalidArgument("its nodes form a cycle");
  for (const Relocation& relocation : tree.relocations) {
    check_id(relocation.node, 0, std::ssize(tree.nodes), "a pruned node's new id");
  }
}

constexpr int32_t kept = -1;

/// Turns each split of negative gain over two leaves back into a leaf, from the bottom up. Gives the parent of each
/// node that this cuts off, and `kept` for the others.
std::vector<int32_t> undo_bad_splits(Tree& tree) {
  std::vector<int32_t> cut_from(tree.nodes.size(), kept);
  const std::vector<int32_t> order = tree.top_down();
  for (const int32_t id : std::views::reverse(order)) {
    TreeNode& node = tree.nodes[id];
    const auto [left, right] = node.children;
    if (!node.is_split || !(node.gain < 0) || tree.nodes[left].is_split || tree.nodes[right].is_split) continue;
    cut_from[left] = cut_from[right] = id;
    node = {.children = {id, id}, .logits = node.logits};
  }
  return cut_from;
}

void prune(Tree& tree, int64_t logits) {
  const std::vector<int32_t> cut_from = undo_bad_splits(tree);
  std::vector<TreeNode> survivors;
  std::vector<int32_t> new_ids;
  for (size_t id = 0; id < tree.nodes.size(); ++id) {
    new_ids.push_back(static_cast<int32_t>(survivors.size()));
    if (cut_from[id] == kept) survivors.push_back(tree.nodes[id]);
  }
  if (survivors.size() == tree.nodes.size()) return;

  tree.relocations.clear();
  for (size_t id = 0; id < tree.nodes.size(); ++id) {
    std::vector<float> change(logits);
    size_t place = id;
    for (; cut_from[place] != kept; place = cut_from[place]) {
      const Logits child = tree.nodes[place].logits, parent = tree.nodes[cut_from[place]].logits;
      for (int64_t i = 0; i < logits; ++i) change[i] += tree.logit(parent, i) - tree.logit(child, i);
    }
    tree.relocations.push_back({new_ids[place], tree.store(change, Logits::Form::vector)});
  }
  for (TreeNode& node : survivors) node.children = {new_ids[node.children[0]], new_ids[node.children[1]]};
  tree.nodes = std::move(survivors);
}

}  // namespace

std::string_view split_type_name(SplitType type) { return split_type_names[static_cast<int>(type)]; }

SplitType split_type_named(std::string_view name) {
  const auto* found = std::ranges::find(split_type_names, name);
  if (found != split_type_names.end()) return static_cast<SplitType>(found - split_type_names.begin());
  throw InvalidArgument("the split type is '{}', and must be {}, {} or {}", name, split_type_names[0],
                        split_type_names[1], split_type_names[2]);
}

Logits Tree::store(std::span<const float> logits, Logits::Form form) {
  if (form == Logits::Form::scalar && logits[0] == 0) return {.form = form};
  if (values.size() + logits.size() > INT32_MAX) throw ResourceExhausted("a tree has over 2^31 logits");
  const Logits stored{static_cast<uint32_t>(values.size()), static_cast<uint32_t>(logits.size()), form};
  values.insert(values.end(), logits.begin(), logits.end());
  return stored;
}

std::vector<int32_t> Tree::top_down() const {
  std::vector<bool> has_parent(nodes.size());
  for (const TreeNode& node : nodes) {
    if (node.is_split) has_parent[node.children[0]] = has_parent[node.children[1]] = true;
  }
  std::vector<int32_t> order;
  for (int32_t id = 0; id < std::ssize(nodes); ++id) {
    if (!has_parent[id]) order.push_back(id);
  }
  for (size_t next = 0; next < order.size(); ++next) {
    const TreeNode& node = nodes[order[next]];
    if (node.is_split) order.insert(order.end(), node.children.begin(), node.children.end());
  }
  return order;
}

TreeEnsemble::TreeEnsemble(std::vector<Tree> trees, Progress progress, int64_t stamp)
    : trees_(std::move(trees)), progress_(progress), stamp_(stamp) {
  for (const Tree& tree : trees_) {
    try {
      adopt(tree);
    } catch (...) {
      rethrow_with_context(fmt::format("tree {} of the ensemble is damaged", &tree - trees_.data()));
    }
  }
}

void TreeEnsemble::adopt(const Tree& tree) {
  check_links(tree);
  const auto note_size = [&](Logits logits) {
    if (logits.size == 0) return;
    check_logits(logits.size);
    logits_ = logits.size;
  };
  for (const Relocation& relocation : tree.relocations) note_size(relocation.change);
  for (const TreeNode& node : tree.nodes) {
    note_size(node.logits);
    check_question(node.question);
    if (node.is_split) note(node.question);
  }
}

void TreeEnsemble::note(const Question& question) {
  int32_t& highest = features_[question.feature];
  highest = std::max(highest, question.dimension);
}

void TreeEnsemble::check_logits(int64_t logits) const {
  if (logits_ == 0 || logits == logits_) return;
  throw InvalidArgument("the ensemble's leaves have {} logits, not {}", logits_, logits);
}

void TreeEnsemble::start_tree(std::span<const float> logits) { add_leaf(trees_.emplace_back(), logits); }

bool TreeEnsemble::center(std::span<const float> step) {
  constexpr float settled_share = 0.01F;  // Of the bias. The value is TensorFlow's.
  check_logits(std::ssize(step));
  if (!trees_.empty() && trees_[0].nodes[0].is_split) {
    throw FailedPrecondition("the first tree has been split already. Center the bias before growing the ensemble.");
  }
  count_one(stamp_);
  logits_ = std::ssize(step);
  if (trees_.empty()) {
    start_tree(step);
    return true;
  }
  Tree& tree = trees_[0];
  std::vector<float> bias(step.size());
  bool is_moving = false;
  for (int64_t i = 0; i < logits_; ++i) {
    const float before = tree.logit(tree.nodes[0].logits, i);
    is_moving = is_moving || std::abs(step[i] / before) > settled_share;
    bias[i] = before + step[i];
  }
  tree.nodes[0].logits = store_leaf(tree, bias);
  return is_moving;
}

void TreeEnsemble::check_splits(const std::map<int32_t, Candidate>& splits) const {
  for (const auto& [id, candidate] : splits) {
    check_id(id, 0, trees_.empty() ? 1 : std::ssize(trees_.back().nodes), "node");
    if (!trees_.empty() && trees_.back().nodes[id].is_split) {
      throw InvalidArgument("node {} of tree {} has been split already", id, trees_.size() - 1);
    }
    check_question(candidate.question);
  }
}

void TreeEnsemble::split(int32_t id, const Candidate& candidate, const GrowthOptions& options) {
  Tree& tree = trees_.back();
  TreeNode node{.question = candidate.question,
                .logits = tree.nodes[id].logits,
                .gain = candidate.gain,
                .is_split = true,
                .has_metadata = true};
  std::vector<float> logits(options.logits);
  for (const int side : {0, 1}) {
    for (int64_t i = 0; i < options.logits; ++i) {
      logits[i] = tree.logit(node.logits, i) + options.learning_rate * candidate.steps[side][i];
    }
    node.children[side] = add_leaf(tree, logits);
  }
  // The format leaves out the zero with which a tree starts.
  if (id == 0 && node.logits.size == 0) node.logits = {};
  tree.nodes[id] = node;
  note(node.question);
}

void TreeEnsemble::grow(const std::map<int32_t, Candidate>& splits, const GrowthOptions& options) {
  check_logits(options.logits);
  check_splits(splits);
  const std::vector<float> zeros(options.logits);
  logits_ = options.logits;
  if (trees_.empty()) start_tree(zeros);
  Tree& tree = trees_.back();
  count_one(stamp_);
  count_one(progress_.layers_attempted);
  const bool follows_finished_tree = trees_.size() == 1 || trees_[trees_.size() - 2].is_finalized;
  if (tree.nodes.size() == 1 && follows_finished_tree) count_one(progress_.trees_attempted);

  const auto old_size = static_cast<int32_t>(tree.nodes.size());
  for (const auto& [id, candidate] : splits) {
    if (options.pruning != Pruning::before || !(candidate.gain < 0)) split(id, candidate, options);
  }
  if (std::ssize(tree.nodes) == old_size) return;  // The same layer is tried again.
  count_one(tree.layers);
  tree.is_finalized = tree.is_finalized || tree.layers >= options.max_depth;
  progress_.layer_start = old_size;
  progress_.layer_end = static_cast<int32_t>(tree.nodes.size());
  if (tree.layers < options.max_depth) return;

  if (options.pruning == Pruning::after) prune(tree, options.logits);
  start_tree(zeros);
  progress_.layer_start = 0;
  progress_.layer_end = 1;
}

}  // namespace runnel::trees
