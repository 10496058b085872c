#include "runnel/nn/attention.h"

#include "runnel/api/nn.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/nn/dropout.h"

namespace runnel {
namespace {

/// Empty if every query sees every key.
AnyOperand visible_keys(const AnyOperand& query, const AnyOperand& key, const nn::DotProductAttentionOptions& options) {
  const AnyOperand given = options.mask.valid() && options.mask.dtype() == DType::boolean ? options.mask : AnyOperand();
  if (!options.causal) return given;
  const auto positions = [](const AnyOperand& x) { return math::range(0, size_along(x, -2), 1); };
  const AnyOperand earlier = positions(key) <= expand_dims(positions(query), -1);
  return given.valid() ? given && earlier : earlier;
}

/// A term to add, unlike a `select` of the scores, is as small as the mask and costs the gradient nothing.
AnyOperand hiding_term(const AnyOperand& visible, const AnyOperand& scores) {
  return math::select(visible, 0, operand_like(hidden_score(scores.dtype()), scores));
}

}  // namespace

AnyOperand detail::attention_weights(const AnyOperand& query, const AnyOperand& key,
                                     const nn::DotProductAttentionOptions& options) {
  return composite(query.scope(), "attention_weights", [&] {
    const AnyOperand scale = options.scale ? operand_like(*options.scale, query)
                                           : cast_to(math::rsqrt(cast<double>(size_along(query, -1))), query.dtype());
    AnyOperand scores = linalg::batch_matmul_v2(query, key, {.adj_y = true}) * scale;
    if (options.mask.valid() && options.mask.dtype() != DType::boolean) scores += options.mask;
    if (const AnyOperand visible = visible_keys(query, key, options); visible.valid()) {
      scores += hiding_term(visible, scores);
    }
    return nn::dropout(nn::softmax(scores), options.dropout);
  });
}

AnyOperand detail::scaled_dot_product_attention(const AnyOperand& query, const AnyOperand& key, const AnyOperand& value,
                                                const nn::DotProductAttentionOptions& options) {
  return composite(query.scope(), "attention",
                   [&] { return linalg::batch_matmul_v2(attention_weights(query, key, options), value); });
}

}  // namespace runnel
