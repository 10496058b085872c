#include "runnel/learn/core_layers.h"

#include <algorithm>

#include "runnel/api/nn.h"
#include "runnel/distributed/sharded_table.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/layer_parts.h"
#include "runnel/nn/attention.h"
#include "runnel/nn/dropout.h"
#include "runnel/nn/embedding.h"
#include "runnel/nn/linear.h"
#include "runnel/nn/normalization.h"

namespace runnel::learn {
namespace {

constexpr std::string_view sequence_layout = "[batch, time, width]";

bool is_training() { return current_mode() == Mode::training; }

struct MultiHeadAttention {
  int64_t heads;
  int64_t key_size;
  AttentionOptions options;

  AnyOperand operator()(Operands inputs) const {
    AnyOperand mask;
    if (inputs.size() > 1 && inputs.back().dtype() == DType::boolean) {
      mask = over_heads(inputs.back());
      inputs.pop_back();
    }
    detail::check_input_count(inputs, 1, 3);
    const int64_t value_size = options.value_size.value_or(key_size);
    const AnyOperand queries = into_heads(inputs.front(), "query", key_size);
    const AnyOperand keys = into_heads(inputs.back(), "key", key_size);
    const AnyOperand values = into_heads(inputs[inputs.size() > 1 ? 1 : 0], "value", value_size);
    const AnyOperand seen = nn::scaled_dot_product_attention(
        queries, keys, values,
        {.mask = mask, .causal = options.causal, .dropout = is_training() ? options.dropout : 0});
    const Shape from{heads, value_size};
    return project(with_tail(swap_time_and_heads(seen), 2, {from.size()}), "attention_output", from,
                   {options.output_size.value_or(inputs.front().shape()[-1])});
  }

  static AnyOperand over_heads(const AnyOperand& mask) {
    if (mask.shape().rank() == 2) return expand_dims(expand_dims(mask, 1), 1);
    if (mask.shape().rank() == 3) return expand_dims(mask, 1);
    throw InvalidArgument("its mask must be [batch, keys] or [batch, queries, keys], not {}", mask.shape());
  }

  /// A plan makes this into the strides of the products on either side.
  static AnyOperand swap_time_and_heads(const AnyOperand& x) { return transpose(x, {0, 2, 1, 3}); }

  AnyOperand into_heads(const AnyOperand& x, std::string_view name, int64_t size) const {
    check_rank(x, 3, sequence_layout);
    return swap_time_and_heads(with_tail(project(x, name, {channels_of(x)}, {heads, size}), 2, {heads, size}));
  }

  /// The variables have an axis for the heads, as Keras's do, but start and act as a matrix and a vector.
  AnyOperand project(const AnyOperand& x, std::string_view name, const Shape& from, const Shape& to) const {
    const Shape matrix{from.size(), to.size()};
    const Initializer as_matrix = [matrix, given = options.kernel_initializer](Scope scope, const Shape& shape,
                                                                               DType dtype) {
      return reshape((given ? given : init::glorot_uniform())(scope, matrix, dtype), shape);
    };
    const AnyOperand kernel = parameter(x, fmt::format("{}/kernel", name), concatenate(from, to),
                                        {.initializer = as_matrix, .regularizer = options.kernel_regularizer});
    const AnyOperand bias = bias_of(x, fmt::format("{}/bias", name), to, options);
    return nn::linear(x, reshape(kernel, matrix), bias.valid() ? reshape(bias, {-1}) : bias);
  }
};

/// Either is empty if the options leave it out.
struct ScaleAndOffset {
  template <class Options>
  ScaleAndOffset(const AnyOperand& x, const Shape& shape, const Options& options) {
    const DType dtype = working_type(x.dtype());
    if (options.scale) gamma = parameter(x, "gamma", shape, {.dtype = dtype, .initializer = options.gamma_initializer});
    if (options.center) beta = parameter(x, "beta", shape, {.dtype = dtype, .initializer = options.beta_initializer});
  }

  AnyOperand gamma;
  AnyOperand beta;
};

/// `y`, once it is arranged that a training step runs `updates`.
AnyOperand with_updates(const AnyOperand& y, std::initializer_list<Operation> updates) {
  if (VariableStore* store = VariableStore::current(y.scope())) {
    for (const Operation update : updates) store->collect(collections::update_ops, update);
    return y;
  }
  const ControlDependencies after(y.scope(), std::vector<NodeRef>(updates.begin(), updates.end()));
  return identity(y);
}

/// Only those that are updated, since averaging the others could change their last bits.
void count_as_statistic(const AnyVariable& variable) {
  VariableStore* store = VariableStore::current(variable.scope());
  if (!store ||
      std::ranges::count(store->variables(collections::batch_statistics), variable.name(), &AnyVariable::name) > 0)
    return;
  store->collect(collections::batch_statistics, variable);
}

AnyOperand normalize_batch(const AnyOperand& x, const BatchNormOptions& options) {
  const Shape channels{channels_of(x, options.axis)};
  const auto [gamma, beta] = ScaleAndOffset(x, channels, options);
  const auto moving = [&](std::string_view name, Initializer initializer) {
    return layer_variable(
        x.scope(), name, channels,
        {.dtype = working_type(x.dtype()), .initializer = std::move(initializer), .trainable = false});
  };
  const AnyVariable mean = moving("moving_mean", init::zeros());
  const AnyVariable variance = moving("moving_variance", init::ones());
  const nn::BatchNormOptions how{.axis = options.axis, .epsilon = options.epsilon};
  if (!is_training() || layer_context().is_frozen) return nn::batch_norm(x, mean, variance, gamma, beta, how);
  const nn::NormalizedBatch<> batch = nn::batch_norm_training(x, gamma, beta, how);
  const auto follow = [&](const AnyVariable& average, const AnyOperand& value) {
    count_as_statistic(average);
    return average.assign_sub((average - value) * (1 - options.momentum));
  };
  return with_updates(batch.y, {follow(mean, batch.mean), follow(variance, batch.variance)});
}

}  // namespace

Layer dense(int64_t units, DenseOptions options) {
  check_at_least(units, 1, "a dense layer's number of units");
  return named_or(options.name, "dense", [=](const AnyOperand& x) {
    const AnyOperand kernel = kernel_of(x, "kernel", {channels_of(x), units}, options);
    return options.activation(nn::linear(x, kernel, bias_of(x, "bias", {units}, options)));
  });
}

Layer add_bias(Initializer initializer) {
  return named("add_bias", [=](const AnyOperand& x) {
    return nn::bias_add(x, parameter(x, "bias", {channels_of(x)}, {.initializer = initializer}));
  });
}

Layer embedding(int64_t vocabulary, int64_t width, EmbeddingOptions options) {
  check_at_least(vocabulary, 1, "an embedding's vocabulary");
  check_at_least(width, 1, "an embedding's width");
  return named_or(options.name, "embedding", [=](const AnyOperand& ids) {
    if (!integers.contains(ids.dtype())) throw InvalidArgument("its input must be integers");
    const auto get = [&](const Shape& shape, VariableOptions how) {
      return layer_variable(ids.scope(), "embeddings", shape, std::move(how));
    };
    const VariableOptions how{
        .dtype = options.dtype, .initializer = options.initializer, .regularizer = options.regularizer};
    if (options.sharded) return held_if_frozen(distributed::ShardedTable({vocabulary, width}, how, get).lookup(ids));
    const AnyVariable table = get({vocabulary, width}, how);
    return held_if_frozen(nn::embedding_lookup(table, ids.dtype() == DType::int32 ? ids : cast_to(ids, DType::int64)));
  });
}

Layer positional_embedding(int64_t max_length, EmbeddingOptions options) {
  check_at_least(max_length, 1, "a positional embedding's length");
  return named_or(options.name, "positional_embedding", [=](const AnyOperand& x) {
    check_rank(x, 3, sequence_layout);
    if (x.shape()[1] > max_length) throw InvalidArgument("it has only {} positions", max_length);
    const int64_t width = channels_of(x);
    const AnyOperand table = parameter(x, "embeddings", {max_length, width},
                                       {.initializer = options.initializer, .regularizer = options.regularizer});
    return x + (x.shape()[1] == max_length ? table : slice(table, {0, 0}, {size_along(x, 1), width}));
  });
}

Layer multi_head_attention(int64_t heads, int64_t key_size, AttentionOptions options) {
  check_at_least(heads, 1, "attention's number of heads");
  check_at_least(key_size, 1, "attention's key size");
  check_at_least(options.value_size.value_or(1), 1, "attention's value size");
  check_at_least(options.output_size.value_or(1), 1, "attention's output size");
  check_share(options.dropout, "attention's dropout");
  return named_or(options.name, "multi_head_attention", MultiHeadAttention{heads, key_size, options});
}

Layer batch_norm(BatchNormOptions options) {
  check_share(options.momentum, "batch_norm's momentum");
  return named_or(options.name, "batch_norm", [=](const AnyOperand& x) { return normalize_batch(x, options); });
}

Layer layer_norm(LayerNormOptions options) {
  return named_or(options.name, "layer_norm", [=](const AnyOperand& x) {
    const auto [gamma, beta] = ScaleAndOffset(x, {channels_of(x)}, options);
    return nn::layer_norm(x, gamma, beta, {.epsilon = options.epsilon});
  });
}

Layer local_response_norm(LocalResponseOptions options) {
  return named("local_response_norm", [=](const AnyOperand& x) {
    return nn::lrn(x, {.depth_radius = options.radius,
                       .bias = static_cast<float>(options.bias),
                       .alpha = static_cast<float>(options.alpha),
                       .beta = static_cast<float>(options.beta)});
  });
}

Layer dropout(double rate, DropoutOptions options) {
  check_share(rate, "a dropout rate");
  return named("dropout", [=](const AnyOperand& x) {
    return is_training() ? nn::dropout(x, rate, {.noise_shape = options.noise_shape}) : x;
  });
}

}  // namespace runnel::learn
