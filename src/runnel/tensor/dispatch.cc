#include "runnel/tensor/dispatch.h"

namespace runnel {

void throw_unsupported(DType dtype, DTypeSet supported) {
  throw Unimplemented("there is no kernel for {}. Cast to one of {}.", dtype, supported);
}

}  // namespace runnel
