#include "runnel/rnn/attention.h"

#include <cmath>

#include "runnel/api/nn.h"
#include "runnel/functions/masks.h"
#include "runnel/graph/operators.h"
#include "runnel/nn/linear.h"
#include "runnel/rnn/axes.h"
#include "runnel/variables/initializers.h"

namespace runnel::rnn {
namespace {

using Lookup = std::function<Attended(const AnyOperand&)>;

AnyOperand weight(const Weights& weights, const AnyOperand& like, std::string_view name, const Shape& shape,
                  Initializer initializer = {}) {
  return weights.get(like.scope(), name, shape, {.dtype = like.dtype(), .initializer = std::move(initializer)}).read();
}

/// A layer with no bias.
AnyOperand linear(const Weights& weights, std::string_view name, const AnyOperand& x, int64_t units) {
  return nn::linear(x, weight(weights, x, name, {depth_for(weights, x, "an attention layer's input"), units}));
}

/// What both published mechanisms have: all but the score.
Attention with_projected_keys(int64_t units, const std::string& name, Transform probability) {
  check_at_least(units, 1, "an attention's number of units");
  const Weights weights(name);
  return {.keys = [=](const AnyOperand& values) { return linear(weights, "memory_kernel", values, units); },
          .probability = std::move(probability),
          .weights = weights};
}

void check_memory(const AnyOperand& values) {
  if (values.shape().rank() != 3) {
    throw InvalidArgument("an attention's memory must be [batch, positions, depth], not {}", values.shape());
  }
}

void check_queries(const AnyOperand& queries, const AnyOperand& values) {
  const int64_t batch = values.shape()[0];
  if (queries.shape().rank() != 2 || (batch > 0 && queries.shape()[0] > 0 && queries.shape()[0] % batch != 0)) {
    throw InvalidArgument("queries must be a matrix with equally many rows for each of the batch of memory {}, not {}",
                          values.shape(), queries.shape());
  }
}

AnyOperand side_by_side(const std::vector<AnyOperand>& matrices) {
  return matrices.size() == 1 ? matrices[0] : concat(matrices, -1);
}

struct AttentionStep {
  Cell cell;
  std::vector<Lookup> lookups;
  AttentionOptions options;
  Weights layers;

  Step<> operator()(const AnyOperand& input, State state) const {
    const AnyOperand last = take_last(state, 1)[0];
    Step<> next = cell(options.cell_input ? options.cell_input(input, last) : side_by_side({input, last}), state);
    std::vector<AnyOperand> attentions;
    for (size_t i = 0; i < lookups.size(); ++i) {
      const auto [context, alignments] = lookups[i](next.output);
      attentions.push_back(options.layer_sizes.empty()
                               ? context
                               : linear(layers, "kernel_" + std::to_string(i), side_by_side({next.output, context}),
                                        options.layer_sizes[i]));
      if (options.record_alignments) next.records.push_back(alignments);
    }
    next.state.push_back(side_by_side(attentions));
    if (options.output_attention) next.output = next.state.back();
    return next;
  }
};

}  // namespace

Lookup Attention::operator()(const Memory& memory) const {
  if (!score) throw InvalidArgument("an attention needs a score function");
  check_memory(memory.values);
  AnyOperand values = memory.values;
  AnyOperand is_present;
  if (memory.lengths.valid()) {
    const AnyOperand lengths = as_indices(memory.lengths, {values.shape()[0]}, "the memory's lengths");
    is_present = sequence_mask(lengths, size_along(values, 1));
    values = keep_rows(is_present, values);
    is_present = expand_dims(is_present, 1);
  }
  return [*this, values, is_present, memory_keys = keys ? keys(values) : values](const AnyOperand& queries) {
    check_queries(queries, values);
    const AnyOperand rows = size_along(queries, 0);
    const AnyOperand batch = size_along(values, 0);
    const std::vector<AnyOperand> groups{batch, rows / math::maximum(batch, 1)};
    AnyOperand scores = score(with_leading_axes(queries, 1, groups), memory_keys);
    if (is_present.valid()) scores = math::select(is_present, scores, hidden_score(scores.dtype()));
    scores = with_leading_axes(scores, 2, {rows});
    const AnyOperand alignments = probability ? probability(scores) : nn::softmax(scores);
    const AnyOperand context = linalg::batch_matmul_v2(with_leading_axes(alignments, 1, groups), values);
    return Attended{with_leading_axes(context, 2, {rows}), alignments};
  };
}

Attention luong_attention(int64_t units, LuongOptions options) {
  Attention luong = with_projected_keys(units, options.name, std::move(options.probability));
  luong.score = [weights = luong.weights, units, scale = options.scale](const AnyOperand& queries,
                                                                        const AnyOperand& keys) {
    if (!Shape{queries.shape()[-1]}.compatible_with({units})) {
      throw InvalidArgument(
          "Luong attention has {} units, but its queries have {}. Give it as many as the cell's output.", units,
          queries.shape()[-1]);
    }
    const AnyOperand scores = linalg::batch_matmul_v2(queries, keys, {.adj_y = true});
    return scale ? scores * weight(weights, scores, "scale", {}, init::ones()) : scores;
  };
  return luong;
}

Attention bahdanau_attention(int64_t units, BahdanauOptions options) {
  Attention bahdanau = with_projected_keys(units, options.name, std::move(options.probability));
  bahdanau.score = [weights = bahdanau.weights, units, normalize = options.normalize](const AnyOperand& queries,
                                                                                      const AnyOperand& keys) {
    AnyOperand projected = linear(weights, "query_kernel", queries, units);
    AnyOperand v = weight(weights, keys, "v", {units});
    if (normalize) {
      const AnyOperand length = weight(weights, keys, "scale", {}, init::constant(1 / std::sqrt(units)));
      v = v * (length * math::rsqrt(math::reduce_sum(v * v)));
      projected = projected + weight(weights, keys, "bias", {units}, init::zeros());
    }
    return AnyOperand(math::reduce_sum(v * math::tanh(expand_dims(keys, 1) + expand_dims(projected, 2)), -1));
  };
  return bahdanau;
}

AttentionWrapper::AttentionWrapper(Cell cell, Attention mechanism, AttentionOptions options)
    : AttentionWrapper(std::move(cell), std::vector{std::move(mechanism)}, std::move(options)) {}

AttentionWrapper::AttentionWrapper(Cell cell, std::vector<Attention> mechanisms, AttentionOptions options)
    : cell_(std::move(cell)), mechanisms_(std::move(mechanisms)), options_(std::move(options)), layers_(options_.name) {
  check_at_least(std::ssize(mechanisms_), 1, "the number of attention mechanisms");
  if (!options_.layer_sizes.empty() && options_.layer_sizes.size() != mechanisms_.size()) {
    throw InvalidArgument("there are {} attention layers for {} mechanisms. Give one for each, or none.",
                          options_.layer_sizes.size(), mechanisms_.size());
  }
  for (const int64_t size : options_.layer_sizes) check_at_least(size, 1, "the size of an attention layer");
}

Cell AttentionWrapper::operator()(const AnyOperand& values, const AnyOperand& lengths) const {
  return (*this)(std::vector(mechanisms_.size(), Memory{values, lengths}));
}

Cell AttentionWrapper::operator()(const std::vector<Memory>& memories) const {
  if (memories.size() != mechanisms_.size()) {
    throw InvalidArgument("there are {} memories for {} attention mechanisms", memories.size(), mechanisms_.size());
  }
  CellDefinition wrapper{.state = cell_.definition().state, .weights = cell_.definition().weights};
  AttentionStep step{cell_, {}, options_, layers_};
  int64_t size = 0;
  for (size_t i = 0; i < memories.size(); ++i) {
    step.lookups.push_back(mechanisms_[i](memories[i]));
    size += options_.layer_sizes.empty() ? known_depth(memories[i].values, "a memory") : options_.layer_sizes[i];
    wrapper.weights.push_back(mechanisms_[i].weights);
  }
  wrapper.weights.push_back(layers_);
  wrapper.state.push_back({.shape = {size}, .dtype = memories[0].values.dtype()});
  wrapper.step = std::move(step);
  return Cell(std::move(wrapper));
}

}  // namespace runnel::rnn
