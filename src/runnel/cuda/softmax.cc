#include <algorithm>
#include <bit>

#include "runnel/base/memory.h"
#include "runnel/compute/map/values.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

constexpr std::string_view row_source = R"cuda(
// A team of threads shares each row. Those past the last row repeat it, so that all of them reach the barriers.
struct Row {
  Index number = Index(blockIdx.x) * (256 / team) + threadIdx.x / team;
  bool exists = number < rows;
  Index start = (exists ? number : rows - 1) * columns;
  const T* x;
  Wide largest = -infinity<Wide>();
  Wide sum = 0;

  Row(const T* logits) : x(logits + start) {
    each_column([&](Index i) { largest = op_max(largest, convert<Wide>(x[i])); });
    largest = across_threads<team, 1>(largest, [](Wide a, Wide b) { return op_max(a, b); });
    each_column([&](Index i) { sum += exp(shifted(i)); });
    sum = across_threads<team, 1>(sum, [](Wide a, Wide b) { return a + b; });
  }
  template <class Body> void each_column(Body body) const {
    for (Index i = threadIdx.x % team; i < columns; i += team) body(i);
  }
  Wide shifted(Index i) const { return convert<Wide>(x[i]) - largest; }
  Wide softmax(Index i) const { return exp(shifted(i)) / sum; }
  Wide log_softmax(Index i) const { return shifted(i) - log(sum); }
};
)cuda";

constexpr std::string_view softmax_source = R"cuda(
extern "C" __global__ void run(const T* x, T* __restrict__ y) {
  start_kernel();
  const Row row(x);
  if (!row.exists) return;
  row.each_column([&](Index i) { y[row.start + i] = convert<T>(is_log ? row.log_softmax(i) : row.softmax(i)); });
}
)cuda";

constexpr std::string_view cross_entropy_source = R"cuda(
extern "C" __global__ void run(const T* x, const Label* labels, T* __restrict__ loss,
                               T* __restrict__ gradient) {
  start_kernel();
  const Row row(x);
  if (!row.exists) return;
  const Index label = labels[row.number];
  row.each_column([&](Index i) {
    gradient[row.start + i] = convert<T>(row.softmax(i) - Wide(i == label));
    if (i == label) loss[row.number] = convert<T>(0 - row.log_softmax(i));
  });
}
)cuda";

Step row_kernel(DType dtype, int64_t rows, int64_t columns, const std::string& kernel, const Queue& queue) {
  if (!floats.contains(dtype)) throw Unimplemented("a GPU has no softmax of {}", dtype);
  const auto team =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(columns, block_threads))));
  const std::string source =
      index_types(rows * columns) + constants({{"rows", rows}, {"columns", columns}, {"team", team}}) +
      fmt::format("using T = {};\nusing Wide = {};", type_name(dtype), type_name(map::computed_type(dtype))) +
      std::string(row_source) + kernel;
  return kernel_step(queue, source, {grid_for(rows * team)});
}

}  // namespace

Step generate(const Softmax& softmax, const Queue& queue) {
  return row_kernel(softmax.dtype, softmax.rows, softmax.columns,
                    constants({{"is_log", softmax.log}}) + std::string(softmax_source), queue);
}

Step generate(const CrossEntropy& loss, const Queue& queue) {
  return row_kernel(loss.dtype, loss.rows, loss.classes,
                    fmt::format("using Label = {};{}", type_name(loss.label_dtype), cross_entropy_source), queue);
}

}  // namespace runnel::cuda
