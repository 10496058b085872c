#include "runnel/functions/sparse_operand.h"

#include "runnel/api/sparse.h"
#include "runnel/graph/operators.h"

namespace runnel {

SparseOperand<> sparse_placeholder(Scope scope, std::string_view name, DType dtype, int rank) {
  const std::string prefix(name);
  return {placeholder<int64_t>(scope, prefix + "/indices", {unknown, rank}),
          placeholder(scope, prefix + "/values", dtype, {unknown}),
          placeholder<int64_t>(scope, prefix + "/dense_shape", {rank})};
}

AnyOperand detail::to_dense(const SparseOperand<>& x, const Literal* absent) {
  Environment& environment = x.values.environment();
  const AnyOperand filler =
      absent ? to_operand(*absent, x.dtype(), &environment) : environment.constant(Tensor::zeros(x.dtype(), {}));
  return sparse::sparse_to_dense(x.indices, x.dense_shape, x.values, filler, {.validate_indices = false});
}

SparseOperand<> detail::to_sparse(const AnyOperand& x) {
  const Operand<int64_t> indices = where(x != Tensor::zeros(x.dtype(), {}));
  return {indices, gather_nd(x, indices), shape<int64_t>(x)};
}

}  // namespace runnel
