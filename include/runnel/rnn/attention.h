#pragma once

// Attention over an encoder's outputs, and the cell that uses it. See docs/sequences.md.

#include "runnel/rnn/cell.h"

namespace runnel::rnn {

/// What is attended to.
struct Memory {
  /// [batch, positions, depth], where the depth must be known.
  AnyOperand values;
  /// Optional: an integer for each of the batch. Later positions get no attention.
  AnyOperand lengths;
};

/// What a query finds in a memory.
struct Attended {
  /// [queries, depth]: the values, weighted by the alignments.
  AnyOperand context;
  /// [queries, positions].
  AnyOperand alignments;
};

/// A way to weigh the positions of a memory. It makes its variables when it is first used, and copies share them.
struct Attention {
  /// From values [batch, positions, depth] to keys, once for each memory. Without it they are the values.
  Transform keys;
  /// From queries [batch, count, size] and the keys to scores [batch, count, positions].
  std::function<AnyOperand(const AnyOperand& queries, const AnyOperand& keys)> score;
  /// From scores [queries, positions] to alignments. Without it, softmax.
  Transform probability;
  Weights weights{"attention"};

  /// Gives the function that looks up queries [queries, size] in `memory`. There may be several in a row for each of
  /// the memory's batch, as there are in a beam search, so the memory need not be tiled.
  std::function<Attended(const AnyOperand& queries)> operator()(const Memory& memory) const;
};

/// Options of `luong_attention`.
struct LuongOptions {
  /// Multiplies the scores by the variable "scale", which starts at one.
  bool scale = false;
  /// Softmax.
  Transform probability;
  std::string name = "luong_attention";
};

/// score = query · (value memory_kernel). The queries must have `units` elements.
Attention luong_attention(int64_t units, LuongOptions options = {});

/// Options of `bahdanau_attention`.
struct BahdanauOptions {
  /// Gives v the length of the variable "scale", and adds the variable "bias" inside the tanh.
  bool normalize = false;
  /// Softmax.
  Transform probability;
  std::string name = "bahdanau_attention";
};

/// score = v · tanh(value memory_kernel + query query_kernel), where v has `units` elements.
Attention bahdanau_attention(int64_t units, BahdanauOptions options = {});

/// Options of `AttentionWrapper`.
struct AttentionOptions {
  /// A size for each mechanism, whose attention is then a linear layer over the cell's output and the context. With
  /// none, it is the context.
  std::vector<int64_t> layer_sizes;
  /// What the cell gets, from the input and the last step's attention. Without it, the two joined.
  std::function<AnyOperand(const AnyOperand& input, const AnyOperand& attention)> cell_input;
  /// Whether the output is the attention, as Luong has it, or the cell's own, as Bahdanau has it.
  bool output_attention = true;
  /// Adds each mechanism's alignments to the step's records.
  bool record_alignments = false;
  std::string name = "attention_wrapper";
};

/// A cell whose output queries one or more memories at each step. Give it those to get a `Cell`, whose state is the
/// wrapped cell's and then the attention of all mechanisms, joined. The cells for all memories share their variables.
class AttentionWrapper {
 public:
  AttentionWrapper(Cell cell, Attention mechanism, AttentionOptions options = {});
  AttentionWrapper(Cell cell, std::vector<Attention> mechanisms, AttentionOptions options = {});

  /// Every mechanism attends to the same memory.
  Cell operator()(const AnyOperand& values, const AnyOperand& lengths = {}) const;
  /// Each mechanism has its own.
  Cell operator()(const std::vector<Memory>& memories) const;

 private:
  Cell cell_;
  std::vector<Attention> mechanisms_;
  AttentionOptions options_;
  Weights layers_;
};

}  // namespace runnel::rnn
