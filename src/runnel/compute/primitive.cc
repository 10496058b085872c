#include "runnel/compute/primitive.h"

namespace runnel {

Strided broadcast_strides(const Shape& from, const Shape& to) {
  const Dims dense = dense_strides(from);
  const int added = to.rank() - from.rank();
  Strided layout{.strides = Dims(to.rank())};
  for (int axis = 0; axis < from.rank(); ++axis) layout.strides[added + axis] = from[axis] == 1 ? 0 : dense[axis];
  return layout;
}

}  // namespace runnel
