#include <gtest/gtest.h>

#include <limits>

#include "compute/product_testing.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

using enum Pool::Pass;

Pool pool_of(DType dtype, int64_t batch, int64_t channels, WindowAxis height, WindowAxis width) {
  return {.dtype = dtype, .batch = batch, .channels = channels, .window = {WindowAxis{}, height, width}};
}

Pool with_pass(Pool pool, Pool::Pass pass) {
  pool.pass = pass;
  return pool;
}

/// Calls `body(at_x, at_y)` for each element of each window.
void for_each_pair(const Pool& pool, FunctionRef<void(int64_t, int64_t)> body) {
  for (const Meeting& m : meetings(pool.batch, pool.window)) {
    for (int64_t c = 0; c < pool.channels; ++c) body(m.input * pool.channels + c, m.output * pool.channels + c);
  }
}

Values input_of(const Pool& p) { return coarse_values(p.batch * input_pixels(p.window) * p.channels, 1, p.dtype); }
Values upstream_of(const Pool& p) { return coarse_values(p.batch * output_pixels(p.window) * p.channels, 2, p.dtype); }

/// The values are coarse, so many windows hold a tie.
void expect_maxima(const Pool& pool) {
  const Values x = input_of(pool);
  const Values dy = upstream_of(pool);
  std::vector<int64_t> best(dy.size(), -1);
  for_each_pair(pool, [&](int64_t at_x, int64_t at_y) {
    if (best[at_y] < 0 || x[at_x] > x[best[at_y]]) best[at_y] = at_x;
  });
  Values y(dy.size());
  Values dx(x.size());
  for (size_t i = 0; i < y.size(); ++i) {
    y[i] = x[best[i]];
    if (!pool.gate_by_input || y[i] > 0) dx[best[i]] += dy[i];
  }
  expect_step(with_pass(pool, max), pool.dtype, {x}, y);
  expect_step(with_pass(pool, max_gradient), pool.dtype, {x, dy}, dx);
}

void expect_averages(const Pool& pool, double tolerance) {
  const Values x = input_of(pool);
  const Values dy = upstream_of(pool);
  Values counts(dy.size());
  for_each_pair(pool, [&](int64_t, int64_t at_y) { ++counts[at_y]; });
  Values y(dy.size());
  Values dx(x.size());
  for_each_pair(pool, [&](int64_t at_x, int64_t at_y) {
    y[at_y] += x[at_x] / counts[at_y];
    dx[at_x] += dy[at_y] / counts[at_y];
  });
  expect_step(with_pass(pool, average), pool.dtype, {x}, y, tolerance);
  expect_step(with_pass(pool, average_gradient), pool.dtype, {dy}, dx, tolerance);
}

TEST(PoolStep, WindowsMayTouchOverlapOrLeaveGaps) {
  for (const WindowAxis& axis : {sliding(6, 2, 2), sliding(7, 2, 2), sliding(7, 2, 2, 0, 1), sliding(7, 3, 2, 1, 1),
                                 sliding(8, 2, 3), sliding(3, 9, 1, 4, 4), sliding(5, 5), sliding(2, 3)}) {
    for (const int64_t channels : {1, 16, 19}) {
      const Pool pool = pool_of(DType::float32, 2, channels, axis, axis);
      expect_maxima(pool);
      expect_averages(pool, 1e-6);
    }
  }
}

TEST(PoolStep, WindowsOfFewChannelsShareAVector) {
  for (const WindowAxis& axis :
       {sliding(37, 3, 1, 1, 1), sliding(38, 2, 2), sliding(41, 3, 2, 1, 0), sliding(39, 2, 3)}) {
    for (const int64_t channels : {1, 2, 3, 8}) {
      const Pool pool = pool_of(DType::float32, 1, channels, sliding(4, 2, 2), axis);
      expect_maxima(pool);
      expect_averages(pool, 1e-6);
    }
  }
}

TEST(PoolStep, SharesVolumesBetweenThreads) {
  for (const int64_t size : {2, 3}) {
    Pool pool = pool_of(DType::float32, 5, 20, sliding(10, size, 2), sliding(12, 2, 2));
    pool.window[0] = sliding(6, size, 2);
    expect_maxima(pool);
    expect_averages(pool, 1e-6);
  }
}

TEST(PoolStep, GateDropsGradientsOfMaximaThatAreNotPositive) {
  Pool pool = pool_of(DType::float32, 2, 19, sliding(5, 2), sliding(4, 1));
  pool.gate_by_input = true;
  expect_maxima(pool);
}

TEST(PoolStep, TakesEveryRealType) {
  const auto pool = [](DType dtype) { return pool_of(dtype, 1, 9, sliding(5, 3, 2, 1, 1), sliding(4, 2)); };
  for (const DType dtype : {DType::float64, DType::float16, DType::bfloat16, DType::int8, DType::uint16, DType::int32,
                            DType::uint32, DType::int64, DType::uint64}) {
    expect_maxima(pool(dtype));
  }
  for (const DType dtype : {DType::int8, DType::uint8}) {
    expect_maxima(pool_of(dtype, 1, 70, sliding(5, 3, 2, 1, 1), sliding(4, 2)));
  }
  expect_averages(pool(DType::float64), 1e-14);
  expect_averages(pool(DType::float16), 1e-3);
  EXPECT_THROW(prepare(with_pass(pool(DType::int32), average), {}), Unimplemented);
}

TEST(PoolStep, MaximaPassOverNaNButItsGradientMayLandOnOne) {
  const double nan = std::numeric_limits<double>::quiet_NaN();
  const double inf = std::numeric_limits<double>::infinity();
  const double lowest = std::numeric_limits<float>::lowest();
  const Pool pool = pool_of(DType::float32, 1, 1, {}, sliding(8, 2, 2));
  const Values x{nan, 1, 1, nan, nan, nan, -inf, -inf};
  expect_step(with_pass(pool, max), pool.dtype, {x}, {1, 1, lowest, lowest});
  expect_step(with_pass(pool, max_gradient), pool.dtype, {x, {1, 2, 3, 4}}, {1, 0, 2, 0, 3, 0, 4, 0});
}

TEST(PoolStep, RejectsAWindowThatIsAllPadding) {
  EXPECT_THROW(prepare(pool_of(DType::float32, 1, 1, {}, sliding(4, 2, 1, 2, 0)), {}), InvalidArgument);
}

}  // namespace
}  // namespace runnel
