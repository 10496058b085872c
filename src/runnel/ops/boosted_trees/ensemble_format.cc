// The `TreeEnsemble` message, with TensorFlow's field names and numbers.

#include <cstring>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "runnel/formats/wire_fields.h"
#include "runnel/ops/boosted_trees/tree_ensemble.h"

namespace runnel::trees {
namespace {

// clang-format off
struct EnsembleField { enum : uint32_t { trees = 1, tree_weights, tree_metadata, growing_metadata }; };
struct TreeField { enum : uint32_t { nodes = 1 }; };
struct NodeField { enum : uint32_t { leaf = 1, bucketized_split, categorical_split, dense_split, metadata = 777 }; };
struct NodeMetadataField { enum : uint32_t { gain = 1, original_leaf }; };
struct LeafField { enum : uint32_t { vector = 1, sparse_vector, scalar }; };
struct VectorField { enum : uint32_t { value = 1 }; };
// A categorical split calls its threshold `value`, and has no default direction.
struct SplitField { enum : uint32_t { feature_id = 1, threshold, left_id, right_id, dimension_id, default_direction }; };
struct TreeMetadataField { enum : uint32_t { num_layers_grown = 2, is_finalized, post_pruned_nodes_meta }; };
struct PruneField { enum : uint32_t { new_node_id = 1, logit_change }; };
struct GrowingField {
  enum : uint32_t { num_trees_attempted = 1, num_layers_attempted, last_layer_node_start, last_layer_node_end };
};
struct DebugField { enum : uint32_t { feature_ids = 1, logits_path, leaf_node_ids }; };
// clang-format on

void read_fields(std::string_view bytes, FunctionRef<bool(FieldReader&)> visit) {
  FieldReader::for_each(bytes, "part of a TreeEnsemble", visit);
}

/// Appends one value, or a packed run of them.
bool read_floats(FieldReader& field, uint32_t number, std::vector<float>& values) {
  if (float value = 0; field.single(number, value)) {
    values.push_back(value);
    return true;
  }
  return field.message(number, [&](std::string_view bytes) {
    if (bytes.size() % sizeof(float) != 0) throw InvalidArgument("a list of floats in the TreeEnsemble is cut off");
    for (size_t at = 0; at < bytes.size(); at += sizeof(float)) {
      std::memcpy(&values.emplace_back(), &bytes[at], sizeof(float));
    }
  });
}

Logits read_leaf(std::string_view bytes, Tree& tree) {
  std::vector<float> values;
  float single = 0;
  bool is_vector = false;
  read_fields(bytes, [&](FieldReader& field) {
    if (field.number() == LeafField::sparse_vector) throw InvalidArgument("no op can use a leaf with a sparse_vector");
    return field.single(LeafField::scalar, single) || field.message(LeafField::vector, [&](std::string_view list) {
      is_vector = true;
      read_fields(list, [&](FieldReader& inner) { return read_floats(inner, VectorField::value, values); });
    });
  });
  return is_vector ? tree.store(values, Logits::Form::vector) : tree.store({&single, 1}, Logits::Form::scalar);
}

void read_split(std::string_view bytes, bool is_categorical, TreeNode& node) {
  Question& question = node.question;
  bool defaults_right = false;
  node.children = {};
  read_fields(bytes, [&](FieldReader& field) {
    return field.integer(SplitField::feature_id, question.feature) ||
           field.integer(SplitField::threshold, question.threshold) ||
           field.integer(SplitField::left_id, node.children[0]) ||
           field.integer(SplitField::right_id, node.children[1]) ||
           field.integer(SplitField::dimension_id, question.dimension) ||
           field.integer(SplitField::default_direction, defaults_right);
  });
  if (defaults_right) question.type = SplitType::default_right;
  if (is_categorical) question.type = SplitType::equality;
}

void read_node(std::string_view bytes, Tree& tree) {
  const auto id = static_cast<int32_t>(tree.nodes.size());
  TreeNode node{.children = {id, id}};
  uint32_t kind = 0;
  std::string_view body;
  const auto read_metadata = [&](FieldReader& field) {
    return field.single(NodeMetadataField::gain, node.gain) ||
           field.message(NodeMetadataField::original_leaf,
                         [&](std::string_view leaf) { node.logits = read_leaf(leaf, tree); });
  };
  read_fields(bytes, [&](FieldReader& field) {
    if (field.number() <= NodeField::dense_split && field.text(field.number(), body)) {
      kind = field.number();
      return true;
    }
    return field.message(NodeField::metadata, [&](std::string_view metadata) {
      node.has_metadata = true;
      read_fields(metadata, read_metadata);
    });
  });
  node.is_split = kind == NodeField::bucketized_split || kind == NodeField::categorical_split;
  if (node.is_split) {
    read_split(body, kind == NodeField::categorical_split, node);
  } else if (kind == NodeField::leaf) {
    node.logits = read_leaf(body, tree);
  } else {
    throw InvalidArgument("node {} of a tree is not a leaf, a bucketized_split or a categorical_split", id);
  }
  tree.nodes.push_back(node);
}

void read_tree(std::string_view bytes, Tree& tree) {
  read_fields(bytes, [&](FieldReader& field) {
    return field.message(TreeField::nodes, [&](std::string_view node) { read_node(node, tree); });
  });
}

void read_tree_metadata(std::string_view bytes, Tree& tree) {
  const auto read_relocation = [&](std::string_view update) {
    int32_t node = 0;
    std::vector<float> change;
    read_fields(update, [&](FieldReader& field) {
      return field.integer(PruneField::new_node_id, node) || read_floats(field, PruneField::logit_change, change);
    });
    tree.relocations.push_back({node, tree.store(change, Logits::Form::vector)});
  };
  read_fields(bytes, [&](FieldReader& field) {
    return field.integer(TreeMetadataField::num_layers_grown, tree.layers) ||
           field.integer(TreeMetadataField::is_finalized, tree.is_finalized) ||
           field.message(TreeMetadataField::post_pruned_nodes_meta, read_relocation);
  });
}

void read_progress(std::string_view bytes, Progress& progress) {
  read_fields(bytes, [&](FieldReader& field) {
    return field.integer(GrowingField::num_trees_attempted, progress.trees_attempted) ||
           field.integer(GrowingField::num_layers_attempted, progress.layers_attempted) ||
           field.integer(GrowingField::last_layer_node_start, progress.layer_start) ||
           field.integer(GrowingField::last_layer_node_end, progress.layer_end);
  });
}

std::string_view packed(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::string packed(std::span<const int32_t> values) {
  std::string bytes;
  for (const int32_t value : values) protozero::add_varint_to_buffer(&bytes, value);
  return bytes;
}

std::string leaf_bytes(const Tree& tree, Logits logits) {
  FieldWriter leaf;
  if (logits.form == Logits::Form::vector) {
    leaf.message(LeafField::vector, FieldWriter().text(VectorField::value, packed(tree[logits])).take());
  } else if (logits.size > 0) {
    leaf.single(LeafField::scalar, tree.logit(logits, 0));
  }
  return leaf.take();
}

std::string split_bytes(const TreeNode& node) {
  return FieldWriter()
      .integer(SplitField::feature_id, node.question.feature)
      .integer(SplitField::threshold, node.question.threshold)
      .integer(SplitField::left_id, node.children[0])
      .integer(SplitField::right_id, node.children[1])
      .integer(SplitField::dimension_id, node.question.dimension)
      .integer(SplitField::default_direction, node.question.type == SplitType::default_right ? 1 : 0)
      .take();
}

std::string node_bytes(const Tree& tree, const TreeNode& node) {
  FieldWriter writer, metadata;
  if (node.gain != 0) metadata.single(NodeMetadataField::gain, node.gain);
  if (node.is_split) {
    const bool is_categorical = node.question.type == SplitType::equality;
    writer.message(is_categorical ? NodeField::categorical_split : NodeField::bucketized_split, split_bytes(node));
    if (node.logits.form != Logits::Form::absent) {
      metadata.message(NodeMetadataField::original_leaf, leaf_bytes(tree, node.logits));
    }
  } else {
    writer.message(NodeField::leaf, leaf_bytes(tree, node.logits));
  }
  if (node.has_metadata) writer.message(NodeField::metadata, metadata.take());
  return writer.take();
}

std::string tree_bytes(const Tree& tree) {
  FieldWriter writer;
  for (const TreeNode& node : tree.nodes) writer.message(TreeField::nodes, node_bytes(tree, node));
  return writer.take();
}

std::string tree_metadata_bytes(const Tree& tree) {
  FieldWriter writer;
  writer.integer(TreeMetadataField::num_layers_grown, tree.layers);
  writer.integer(TreeMetadataField::is_finalized, tree.is_finalized ? 1 : 0);
  for (const auto& [node, change] : tree.relocations) {
    FieldWriter update;
    update.integer(PruneField::new_node_id, node).text(PruneField::logit_change, packed(tree[change]));
    writer.message(TreeMetadataField::post_pruned_nodes_meta, update.take());
  }
  return writer.take();
}

std::string progress_bytes(const Progress& progress) {
  return FieldWriter()
      .integer(GrowingField::num_trees_attempted, progress.trees_attempted)
      .integer(GrowingField::num_layers_attempted, progress.layers_attempted)
      .integer(GrowingField::last_layer_node_start, progress.layer_start)
      .integer(GrowingField::last_layer_node_end, progress.layer_end)
      .take();
}

}  // namespace

TreeEnsemble parse_ensemble(std::string_view bytes, int64_t stamp) {
  std::vector<Tree> trees;
  std::vector<float> weights;
  std::vector<std::string_view> metadata;
  Progress progress;
  FieldReader::for_each(bytes, "TreeEnsemble", [&](FieldReader& field) {
    return field.message(EnsembleField::trees, [&](std::string_view tree) { read_tree(tree, trees.emplace_back()); }) ||
           read_floats(field, EnsembleField::tree_weights, weights) ||
           field.message(EnsembleField::tree_metadata, [&](std::string_view part) { metadata.push_back(part); }) ||
           field.message(EnsembleField::growing_metadata,
                         [&](std::string_view part) { read_progress(part, progress); });
  });
  if (weights.size() < trees.size()) {
    throw InvalidArgument("the TreeEnsemble has {} trees but only {} tree_weights", trees.size(), weights.size());
  }
  metadata.resize(trees.size());  // Prediction needs none.
  for (size_t i = 0; i < trees.size(); ++i) {
    trees[i].weight = weights[i];
    if (!metadata[i].empty()) read_tree_metadata(metadata[i], trees[i]);
  }
  return {std::move(trees), progress, stamp};
}

std::string serialize(const TreeEnsemble& ensemble) {
  FieldWriter writer;
  std::vector<float> weights;
  for (const Tree& tree : ensemble.trees()) {
    writer.message(EnsembleField::trees, tree_bytes(tree));
    weights.push_back(tree.weight);
  }
  writer.text(EnsembleField::tree_weights, packed(weights));
  for (const Tree& tree : ensemble.trees()) writer.message(EnsembleField::tree_metadata, tree_metadata_bytes(tree));
  return writer.text(EnsembleField::growing_metadata, progress_bytes(ensemble.progress())).take();
}

std::string serialize(const Path& path) {
  return FieldWriter()
      .text(DebugField::feature_ids, packed(path.features))
      .text(DebugField::logits_path, packed(path.logits))
      .text(DebugField::leaf_node_ids, packed(path.leaves))
      .take();
}

}  // namespace runnel::trees
