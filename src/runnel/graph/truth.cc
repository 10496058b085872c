#include "runnel/graph/truth.h"

#include "runnel/tensor/dispatch.h"

namespace runnel {

bool is_true(const Tensor& condition) {
  if (!condition.shape().is_scalar()) return condition.size() > 0;
  if (condition.dtype() == DType::boolean) return condition.item<bool>();
  if (condition.dtype() == DType::string) return !condition.item<std::string>().empty();
  if (!Reals::dtypes.contains(condition.dtype())) throw InvalidArgument("{} cannot be a condition", condition);
  bool result = false;
  dispatch<Reals>(condition.dtype(), [&]<class T>() { result = Widened<T>(condition.item<T>()) != 0; });
  return result;
}

}  // namespace runnel
