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

size_t pick_branch(const Tensor& choice, bool is_index, size_t count) {
  if (!is_index) return is_true(choice) ? 0 : 1;
  if (!choice.shape().is_scalar())
    throw InvalidArgument("the branch index must be a scalar, but its shape is {}", choice.shape());
  return std::min(static_cast<size_t>(choice.as_index()), count - 1);
}

}  // namespace runnel
