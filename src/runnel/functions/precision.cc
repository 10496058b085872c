#include "runnel/functions/precision.h"

#include <algorithm>
#include <array>

namespace runnel {
namespace {

using enum DType;

constexpr std::array by_precision{boolean, uint4,   int4,    uint8,     int8,        uint16,        int16,
                                  uint32,  int32,   uint64,  int64,     float8_e5m2, float8_e4m3fn, bfloat16,
                                  float16, float32, float64, complex64, complex128};

/// `dtypes`, in that order.
std::vector<DType> sorted(std::vector<DType> dtypes) {
  if (dtypes.empty()) throw InvalidArgument("there are no types to choose from");
  const auto place = [](DType dtype) { return std::ranges::find(by_precision, dtype); };
  for (const DType dtype : dtypes) {
    if (place(dtype) == by_precision.end()) throw InvalidArgument("{} has no precision to compare", dtype);
  }
  std::ranges::sort(dtypes, {}, place);
  return dtypes;
}

}  // namespace

DType most_precise_dtype(const std::vector<DType>& dtypes) { return sorted(dtypes).back(); }

DType least_precise_dtype(const std::vector<DType>& dtypes) { return sorted(dtypes).front(); }

}  // namespace runnel
