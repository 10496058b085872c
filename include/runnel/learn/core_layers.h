#pragma once

// Dense layers, embeddings, attention, normalization and dropout. Defaults and weight layouts are Keras's.
// An initializer or a regularizer of a kernel that is left out is the `VariableScope`'s, or else Glorot uniform and
// none.

#include <optional>
#include <string>

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// Options of `dense`.
struct DenseOptions {
  Layer activation;
  bool use_bias = true;
  Initializer kernel_initializer;
  Initializer bias_initializer = init::zeros();
  Regularizer kernel_regularizer;
  Regularizer bias_regularizer;
  std::string name = "dense";
};

/// `activation(x kernel + bias)` along the last axis. The kernel is [inputs, units].
Layer dense(int64_t units, DenseOptions options = {});

/// Adds a learned "bias" along the last axis.
Layer add_bias(Initializer initializer = init::zeros());

/// Options of `embedding` and `positional_embedding`.
struct EmbeddingOptions {
  Initializer initializer = init::uniform();
  Regularizer regularizer;
  /// The table's type, where the input does not give one. Otherwise the `VariableScope`'s, or float32.
  DType dtype = DType::invalid;
  /// Has each rank of a job hold only some of `embedding`'s rows, as a `distributed::ShardedTable`.
  bool sharded = false;
  /// Otherwise that of the function.
  std::string name;
};

/// The row of the table "embeddings", [vocabulary, width], for each integer. Its gradient is sparse.
Layer embedding(int64_t vocabulary, int64_t width, EmbeddingOptions options = {});

/// Adds a learned vector for each position to [batch, time, width]. The table is [max_length, width].
Layer positional_embedding(int64_t max_length, EmbeddingOptions options = {});

/// Options of `multi_head_attention`.
struct AttentionOptions {
  /// Position `i` sees only the positions up to `i`.
  bool causal = false;
  /// The rate at which attention weights are dropped in training.
  double dropout = 0;
  /// Each head's share of the values. Otherwise as of the keys.
  std::optional<int64_t> value_size;
  /// Otherwise the width of the queries.
  std::optional<int64_t> output_size;
  bool use_bias = true;
  /// It is asked for matrices, with all heads along one axis.
  Initializer kernel_initializer = init::glorot_uniform();
  Initializer bias_initializer = init::zeros();
  Regularizer kernel_regularizer;
  Regularizer bias_regularizer;
  std::string name = "multi_head_attention";
};

/// Attention over [batch, time, width], with `heads` heads whose keys have `key_size` elements.
///
/// It takes `(x)` for self-attention, `(queries, values)` or `(queries, values, keys)`. A boolean mask may follow any
/// of those, [batch, keys] or [batch, queries, keys], which is true where a key may be seen.
Layer multi_head_attention(int64_t heads, int64_t key_size, AttentionOptions options = {});

/// Options of `batch_norm`.
struct BatchNormOptions {
  /// That of the channels.
  int64_t axis = -1;
  /// The share of the moving statistics that a training step keeps.
  double momentum = 0.99;
  double epsilon = 1e-3;
  /// Whether it has "beta" and "gamma".
  bool center = true;
  bool scale = true;
  Initializer beta_initializer = init::zeros();
  Initializer gamma_initializer = init::ones();
  std::string name = "batch_norm";
};

/// Normalizes each channel: by the batch's statistics in training, and otherwise by moving averages of those.
/// Eager code updates the averages at once. In a graph an optimizer's step does, through the store's `update_ops()`.
Layer batch_norm(BatchNormOptions options = {});

/// Options of `layer_norm`.
struct LayerNormOptions {
  double epsilon = 1e-3;
  /// Whether it has "beta" and "gamma".
  bool center = true;
  bool scale = true;
  Initializer beta_initializer = init::zeros();
  Initializer gamma_initializer = init::ones();
  std::string name = "layer_norm";
};

/// Normalizes along the last axis.
Layer layer_norm(LayerNormOptions options = {});

/// Options of `local_response_norm`.
struct LocalResponseOptions {
  int64_t radius = 5;
  double bias = 1;
  double alpha = 1;
  double beta = 0.5;
};

/// Divides images by `pow(bias + alpha * sum, beta)`, where the sum is of the squares within `radius` channels.
Layer local_response_norm(LocalResponseOptions options = {});

/// Options of `dropout`.
struct DropoutOptions {
  /// That of the mask, with -1 for the input's size: `{-1, 1, 1, -1}` drops whole channels of images.
  Shape noise_shape = Shape::unknown_rank();
};

/// In training, zeroes each element with probability `rate` and scales up the rest.
Layer dropout(double rate, DropoutOptions options = {});

}  // namespace runnel::learn
