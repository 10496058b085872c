#include "runnel/nn/dropout.h"

#include <optional>

#include "runnel/api/bitwise.h"
#include "runnel/api/random.h"
#include "runnel/functions/checks.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/variables/random_key.h"

namespace runnel {
namespace {

// Making random bits is most of dropout's work, so each word serves two elements.
constexpr int draw_bits = 16;
constexpr int draw_count = 1 << draw_bits;

std::optional<double> number_in(const Literal& value) {
  if (value.kind() == Literal::Kind::real) return value.real().real();
  if (value.kind() == Literal::Kind::integer) return static_cast<double>(value.integer());
  return std::nullopt;
}

Operand<int32_t> mask_shape(const AnyOperand& x, const Shape& noise_shape) {
  if (!noise_shape.has_rank()) return shape(x);
  const int rank = noise_shape.rank();
  if (x.shape().has_rank() && rank > x.shape().rank()) {
    throw InvalidArgument("dropout's noise shape {} has more axes than its input, {}", noise_shape, x.shape());
  }
  if (rank == 0) return constant(x.scope(), noise_shape);
  std::vector<Operand<int32_t>> sizes;
  for (int axis = -rank; axis < 0; ++axis) {
    const int64_t wanted = noise_shape[axis];
    if (wanted != 1 && !Shape{wanted}.compatible_with({x.shape()[axis]})) {
      throw InvalidArgument("dropout's noise shape {} does not broadcast to its input, {}", noise_shape, x.shape());
    }
    sizes.push_back(wanted == 1 ? constant(x.scope(), 1) : size_along(x, axis));
  }
  return pack(sizes);
}

/// Each element is false with probability `rate`.
Operand<bool> random_mask(const Operand<int32_t>& sizes, const AnyOperand& rate, const AnyOperand& key) {
  const Operand<int64_t> count = math::prod(cast<int64_t>(sizes), 0);
  const auto words = random::stateless_random_uniform_full_int<int32_t>({(count + 1) / 2}, key);
  const auto draws = bitwise::bitwise_and(bitwise::right_shift(words, {{0}, {draw_bits}}), draw_count - 1);
  const Operand<bool> kept = draws >= cast<int32_t>(math::round(rate * draw_count));
  return reshape(slice(reshape(kept, {-1}), {int64_t{0}}, {count}), sizes);
}

}  // namespace

AnyOperand detail::dropout(const AnyOperand& x, const Literal& rate, const nn::DropoutOptions& options) {
  const std::optional<double> number = number_in(rate);
  if (number) check_share(*number, "a dropout rate");
  if (!floats.contains(x.dtype())) throw InvalidArgument("dropout needs floating-point elements, not {}", x);
  return composite(x.scope(), "dropout", [&] {
    if (number == 0) return x;
    const AnyOperand share = with_shape(converted_beside(rate, DType::float64, x), {});
    const AnyOperand key = options.key.valid() ? options.key : random_key(x.scope());
    const Operand<bool> kept = random_mask(mask_shape(x, options.noise_shape), share, key);
    return with_shape(math::select(kept, x * cast_to(math::div_no_nan(1, 1 - share), x.dtype()), 0), x.shape());
  });
}

}  // namespace runnel
