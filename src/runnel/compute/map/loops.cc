#include "runnel/compute/map/loops.h"

#include "runnel/compute/map/folds.h"

namespace runnel::map {
namespace {

[[noreturn]] void throw_missing(DType dtype) { throw Unimplemented("this operation is not defined for {}", dtype); }

}  // namespace

Loop find_loop(ScalarOp op, DType dtype) {
  for (const auto find : {vector_loops().loop, run_loop, complex_loop, series_loop, scalar_loop}) {
    if (const Loop loop = find(op, dtype)) return loop;
  }
  throw_missing(dtype);
}

Loop find_cast(DType from, DType to) {
  if (from == to) return find_copy(size_of(to));
  for (const auto find : {run_cast, vector_loops().cast, scalar_cast}) {
    if (const Loop loop = find(from, to)) return loop;
  }
  throw Unimplemented("there is no cast from {} to {}", from, to);
}

Folds find_folds(ScalarOp op, DType dtype) {
  if (const Folds folds = vector_folds(op, dtype).dense; folds.each_row) return folds;
  if (const Folds folds = scalar_folds(op, dtype); folds.each_row) return folds;
  throw_missing(dtype);
}

Loop find_copy(size_t width) {
  const Loop loop = vector_loops().copy(width);
  return loop ? loop : scalar_copy(width);
}

}  // namespace runnel::map
