#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace runnel::trees {

/// Which examples go left: those up to the threshold or those equal to it. And where missing values were counted.
enum class SplitType : uint8_t { default_left, default_right, equality };

/// The name that the ops give it, such as "INEQUALITY_DEFAULT_LEFT".
std::string_view split_type_name(SplitType type);
/// Throws `InvalidArgument` for any other name.
SplitType split_type_named(std::string_view name);

/// What a node asks of an example.
struct Question {
  /// TensorFlow's prediction ignores the default direction, so a missing value, -1, is just a low bucket.
  bool goes_right(int32_t bucket) const {
    const int32_t lowest = type == SplitType::equality ? threshold : INT32_MIN;
    return static_cast<uint32_t>(bucket) - lowest > static_cast<uint32_t>(threshold) - lowest;
  }

  int32_t feature = 0;
  int32_t dimension = 0;
  int32_t threshold = 0;
  SplitType type = SplitType::default_left;
};

/// A run of a tree's `values`. An empty one stands for zeros, however many logits there are.
struct Logits {
  /// How the format holds them.
  enum class Form : uint8_t { absent, scalar, vector };

  uint32_t start = 0;
  uint32_t size = 0;
  Form form = Form::absent;
};

struct TreeNode {
  Question question;
  /// Left and right. A leaf's are itself, so a walk may take more steps than it needs.
  std::array<int32_t, 2> children{};
  /// A split keeps those that it had as a leaf.
  Logits logits;
  float gain = 0;
  bool is_split = false;
  bool has_metadata = false;
};

/// What pruning did to a node, for predictions that were cached before it.
struct Relocation {
  int32_t node = 0;
  Logits change;
};

struct Tree {
  std::span<const float> operator[](Logits logits) const {
    return std::span(values).subspan(logits.start, logits.size);
  }
  /// Logit number `i`, also where they are all left out as zeros.
  float logit(Logits logits, int64_t i) const { return logits.size == 0 ? 0 : values[logits.start + i]; }
  Logits store(std::span<const float> logits, Logits::Form form);
  /// Parents come before their children. Nodes that lie on a cycle, or under one, are left out.
  std::vector<int32_t> top_down() const;

  std::vector<TreeNode> nodes;
  std::vector<float> values;
  float weight = 1;
  int32_t layers = 0;
  bool is_finalized = false;
  /// By the nodes' old numbers. Empty unless the tree was pruned.
  std::vector<Relocation> relocations;
};

/// A way to split a leaf.
struct Candidate {
  Question question;
  float gain = 0;
  /// What the left and the right child add to the leaf's logits, before the learning rate.
  std::array<std::span<const float>, 2> steps;
};

/// The numbers are those of the ops' `pruning_mode`.
enum class Pruning { none, before, after };

struct GrowthOptions {
  int64_t logits = 1;
  int32_t max_depth = 0;
  float learning_rate = 1;
  Pruning pruning = Pruning::none;
};

/// How far training has come.
struct Progress {
  int64_t trees_attempted = 0;
  int64_t layers_attempted = 0;
  /// The nodes of the newest layer.
  int32_t layer_start = 0;
  int32_t layer_end = 0;
};

/// Trees whose nodes are known to be sound. A function that throws leaves them as they were.
class TreeEnsemble {
 public:
  static constexpr std::string_view kind = "tree ensemble";

  /// Throws `InvalidArgument` for a child that is not there, a cycle, or logits of different lengths.
  TreeEnsemble(std::vector<Tree> trees, Progress progress, int64_t stamp);

  const std::vector<Tree>& trees() const { return trees_; }
  const Progress& progress() const { return progress_; }
  /// Counts the changes.
  int64_t stamp() const { return stamp_; }
  /// The highest dimension that a split reads of each feature that it reads.
  const std::map<int32_t, int32_t>& features() const { return features_; }
  /// Throws `InvalidArgument` if the leaves have another number of logits.
  void check_logits(int64_t logits) const;

  /// Adds `step` to the first tree, which is a single leaf. Says whether it was large enough to try another.
  bool center(std::span<const float> step);
  /// Splits these leaves of the newest tree. If that makes it deep enough, starts another.
  void grow(const std::map<int32_t, Candidate>& splits, const GrowthOptions& options);

 private:
  void adopt(const Tree& tree);
  void note(const Question& question);
  void start_tree(std::span<const float> logits);
  void split(int32_t id, const Candidate& candidate, const GrowthOptions& options);
  void check_splits(const std::map<int32_t, Candidate>& splits) const;

  std::vector<Tree> trees_;
  Progress progress_;
  int64_t stamp_;
  int64_t logits_ = 0;  // Until some are stored.
  std::map<int32_t, int32_t> features_;
};

/// Reads a `TreeEnsemble` message. Throws `InvalidArgument` if it is damaged.
TreeEnsemble parse_ensemble(std::string_view bytes, int64_t stamp);
std::string serialize(const TreeEnsemble& ensemble);

/// An example's way through the trees.
struct Path {
  /// The features that it is asked about.
  std::vector<int32_t> features;
  /// Its logit at the start, and after each question.
  std::vector<float> logits;
  /// Where it ends in each tree.
  std::vector<int32_t> leaves;
};

/// A `DebugOutput` message.
std::string serialize(const Path& path);

}  // namespace runnel::trees
