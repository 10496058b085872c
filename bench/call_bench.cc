// What a call costs when the arithmetic is next to nothing.

#include <benchmark/benchmark.h>

#include "runnel/runnel.h"

namespace runnel {
namespace {

void eager_scalar_add(benchmark::State& state) {
  const auto x = constant(1.0F);
  const auto y = constant(2.0F);
  while (state.KeepRunning()) benchmark::DoNotOptimize(x + y);
}
BENCHMARK(eager_scalar_add);

void eager_add_of_a_literal(benchmark::State& state) {
  const auto x = constant(1.0F);
  while (state.KeepRunning()) benchmark::DoNotOptimize(x + 2);
}
BENCHMARK(eager_add_of_a_literal);

void eager_small_matmul(benchmark::State& state) {
  const auto x = fill({8, 8}, 1.0F);
  while (state.KeepRunning()) benchmark::DoNotOptimize(matmul(x, x));
}
BENCHMARK(eager_small_matmul);

void session_scalar_add(benchmark::State& state) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {});
  const auto y = x + 2;
  Session session(graph);
  const Tensor one = scalar(1.0F);
  while (state.KeepRunning()) benchmark::DoNotOptimize(session.run({{x, one}}, y));
}
BENCHMARK(session_scalar_add);

}  // namespace
}  // namespace runnel

BENCHMARK_MAIN();
