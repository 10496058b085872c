#include "runnel/functions/composing.h"

#include "runnel/graph/operators.h"
#include "runnel/graph/scope_settings.h"

namespace runnel {
namespace {

bool is_absent(const Literal& value) { return value.kind() == Literal::Kind::operand && !value.operand().valid(); }

}  // namespace

AnyOperand composite(Scope scope, std::string_view name, FunctionRef<AnyOperand()> build) {
  AnyOperand result;
  {
    const HoldExactName hold(scope);
    const NameScope prefix(scope, name);
    result = build();
  }
  const ScopeSettings* settings = scope_settings(scope.environment());
  return settings && settings->exact_name && !settings->exact_name->empty() ? identity(result) : result;
}

AnyOperand operand_like(const Literal& value, const AnyOperand& x) {
  return is_absent(value) ? AnyOperand() : detail::to_operand(value, x.dtype(), &x.environment());
}

AnyOperand operand_beside(const Literal& value, const AnyOperand& x) {
  return is_absent(value) ? AnyOperand() : detail::to_operand(value, DType::invalid, &x.environment());
}

AnyOperand converted_beside(const Literal& value, DType dtype, const AnyOperand& x) {
  return is_absent(value) ? AnyOperand() : cast_to(operand_beside(value, x), dtype);
}

AnyOperand cast_to(const AnyOperand& x, DType dtype) { return x.dtype() == dtype ? x : cast<Any>(x, {.dst_t = dtype}); }

DType working_type(DType dtype) { return (DType::float16 | DType::bfloat16).contains(dtype) ? DType::float32 : dtype; }

AnyOperand widened(const AnyOperand& x) { return cast_to(x, working_type(x.dtype())); }

double hidden_score(DType dtype) { return dtype == DType::float16 ? -3e4 : -1e30; }

Shape row_shape(const AnyOperand& x) { return x.shape().has_rank() ? x.shape().slice(1, x.shape().rank()) : x.shape(); }

Operand<int32_t> size_along(const AnyOperand& x, int64_t axis) {
  const int64_t size = x.shape()[axis];
  return size == unknown ? shape(x)[axis] : constant<int32_t>(x.scope(), size);
}

int known_rank(const AnyOperand& x, std::string_view function) {
  if (!x.shape().has_rank()) {
    throw InvalidArgument("{} needs to know the rank of {}. Give it one with ensure_shape.", function, x);
  }
  return x.shape().rank();
}

AnyOperand along_leading_axes(const AnyOperand& part, const AnyOperand& whole) {
  if (part.shape().is_scalar()) return part;
  if (part.shape().has_rank() && whole.shape().has_rank()) {
    AnyOperand result = part;
    while (result.shape().rank() < whole.shape().rank()) result = expand_dims(result, -1);
    return result;
  }
  return reshape(part, concat({shape(part), fill({rank(whole) - rank(part)}, 1)}, 0));
}

AnyOperand with_shape(const AnyOperand& x, const Shape& known) {
  return merge(x.shape(), known) == x.shape() ? x : ensure_shape(x, {.shape = known});
}

Operation run_after(Scope scope, std::span<const NodeRef> nodes) {
  const ControlDependencies waiting(scope, nodes);
  return apply_op(scope, "NoOp").operation;
}

}  // namespace runnel
