// Sobol's quasi-random points, in Gray code order, with Joe and Kuo's direction numbers.

#include <array>
#include <bit>
#include <boost/random/detail/sobol_table.hpp>
#include <limits>
#include <vector>

#include "runnel/graph/op_spec.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Table = boost::random::detail::qrng_tables::sobol;

/// Points are numbered by an int32, and their coordinates are binary fractions of as many bits.
constexpr int bits = std::numeric_limits<int32_t>::digits;
constexpr int64_t max_points = std::numeric_limits<int32_t>::max() - 1;

/// What each bit of a point's Gray code flips in one coordinate.
std::array<int32_t, bits> direction_numbers(int64_t axis) {
  const unsigned polynomial = axis == 0 ? 0 : Table::polynomial(axis - 1);
  const int degree = axis == 0 ? bits : static_cast<int>(std::bit_width(polynomial)) - 1;
  std::array<int32_t, bits> numbers{};
  for (int bit = 0; bit < degree; ++bit)
    numbers[bit] = (axis == 0 ? 1 : Table::minit(axis - 1, bit)) << (bits - 1 - bit);
  for (int bit = degree; bit < bits; ++bit) {
    numbers[bit] = numbers[bit - degree] >> degree;
    for (int back = 1; back <= degree; ++back) {
      if ((polynomial >> (degree - back) & 1) != 0) numbers[bit] ^= numbers[bit - back];
    }
  }
  return numbers;
}

int64_t checked_count(const ShapeContext& c, int input, std::string_view what, int64_t least, int64_t most) {
  c.with_rank(input, 0, what);
  const std::optional<int64_t> count = c.index(input);
  if (count && (*count < least || *count > most)) {
    throw InvalidArgument("{} must be from {} to {}, not {}", what, least, most, *count);
  }
  return count.value_or(unknown);
}

void sobol_shape(ShapeContext& c) {
  const int64_t axes = checked_count(c, 0, "dim", 1, Table::max_dimension);
  const int64_t points = checked_count(c, 1, "num_results", 1, max_points);
  checked_count(c, 2, "skip", 0, max_points - std::max<int64_t>(points, 0));
  c.set_output(0, {points, axes});
}

void sobol_kernel(KernelContext& c) {
  Tensor& samples = c.output(0);
  const int64_t axes = samples.shape()[1];
  // The origin, which is point 0, is always left out.
  const int64_t skipped = c.input(2).as_index() + 1;
  std::vector<int32_t> directions(bits * axes);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const std::array<int32_t, bits> numbers = direction_numbers(axis);
    for (int bit = 0; bit < bits; ++bit) directions[bit * axes + axis] = numbers[bit];
  }
  c.pool().for_ranges(samples.shape()[0], 2 * axes, [&](int64_t first, int64_t last) {
    std::vector<int32_t> point(axes);
    uint64_t code = 0;
    for (int64_t row = first; row < last; ++row) {
      const auto number = static_cast<uint64_t>(skipped + row);
      const uint64_t previous = std::exchange(code, number ^ number >> 1);
      for (uint64_t changed = previous ^ code; changed != 0; changed &= changed - 1) {
        const int32_t* const flips = &directions[std::countr_zero(changed) * axes];
        for (int64_t axis = 0; axis < axes; ++axis) point[axis] ^= flips[axis];
      }
      dispatch<Types<float, double>>(samples.dtype(), [&]<class T>() {
        std::ranges::transform(point, &samples.values<T>()[row * axes],
                               [](int32_t fraction) { return static_cast<T>(fraction) / (int64_t{1} << bits); });
      });
    }
  });
}

}  // namespace

OpTable sobol_ops() {
  return {{.name = "SobolSample", .shape = sobol_shape, .kernel = plain_kernel(sobol_kernel), .gradient = no_gradient}};
}

}  // namespace runnel
