#pragma once

// The attention of Vaswani et al., "Attention Is All You Need", without its projections.

#include <optional>

#include "runnel/graph/operand.h"

namespace runnel {
namespace nn {

/// Options of `scaled_dot_product_attention`.
struct DotProductAttentionOptions {
  /// It broadcasts against the scores, [..., queries, keys]. Booleans say which keys a query may see, and numbers are
  /// added to the scores. A query that may see no key gets finite values that mean nothing.
  AnyOperand mask;
  /// Query `i` sees only the keys up to `i`.
  bool causal = false;
  /// The rate at which weights are dropped. Leave it at zero outside training.
  double dropout = 0;
  /// The factor of the dot products. By default it is one over the square root of the queries' depth.
  std::optional<double> scale;
};

}  // namespace nn

namespace detail {

AnyOperand attention_weights(const AnyOperand& query, const AnyOperand& key,
                             const nn::DotProductAttentionOptions& options);
AnyOperand scaled_dot_product_attention(const AnyOperand& query, const AnyOperand& key, const AnyOperand& value,
                                        const nn::DotProductAttentionOptions& options);

}  // namespace detail

namespace nn {

/// The softmax of the scaled dot products of `query` [..., queries, depth] with `key` [..., keys, depth].
template <class T>
Operand<T> attention_weights(const Operand<T>& query, const Operand<T>& key,
                             const DotProductAttentionOptions& options = {}) {
  return Operand<T>(detail::attention_weights(query, key, options));
}

/// `attention_weights` times `value` [..., keys, width]. The leading axes, such as batch and heads, broadcast.
template <class T>
Operand<T> scaled_dot_product_attention(const Operand<T>& query, const Operand<T>& key, const Operand<T>& value,
                                        const DotProductAttentionOptions& options = {}) {
  return Operand<T>(detail::scaled_dot_product_attention(query, key, value, options));
}

}  // namespace nn
}  // namespace runnel
