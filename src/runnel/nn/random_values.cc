#include "runnel/nn/random_values.h"

#include "runnel/api/random.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/variables/random_key.h"

namespace runnel::detail {

AnyOperand uniform_values(Scope scope, const Literal& shape, DType dtype, const Literal& low, const Literal& high) {
  return composite(scope, "uniform", [&]() -> AnyOperand {
    const AnyOperand key = random_key(scope);
    const AnyOperand from = to_operand(low, dtype, &key.environment());
    const AnyOperand to = to_operand(high, dtype, &key.environment());
    if (integers.contains(dtype)) return random::stateless_random_uniform_int(shape, key, from, to);
    return random::stateless_random_uniform<Any>(shape, key, {.dtype = dtype}) * (to - from) + from;
  });
}

AnyOperand normal_values(Scope scope, const Literal& shape, DType dtype, const Literal& mean, const Literal& stddev,
                         Bell bell) {
  return composite(scope, bell == Bell::whole ? "normal" : "truncated_normal", [&] {
    const AnyOperand key = random_key(scope);
    const AnyOperand unit = bell == Bell::whole ? random::stateless_random_normal<Any>(shape, key, {.dtype = dtype})
                                                : random::stateless_truncated_normal<Any>(shape, key, {.dtype = dtype});
    return unit * operand_like(stddev, unit) + operand_like(mean, unit);
  });
}

}  // namespace runnel::detail
