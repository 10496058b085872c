// The ops that make keys and counters, and move a generator's variable on.

#include "runnel/ops/random/seeding.h"

namespace runnel {
namespace {

void key_counter_rule(ShapeContext& c) {
  check_length(c, 0, 2, "seed");
  c.set_output(0, {1});
  c.set_output(1, {2});
  if (c.output_count() > 2) c.set_output(2, {});
}

void key_counter_kernel(KernelContext& c) {
  const Philox start = stream_of_seed(c.input(0));
  c.output(0).values<uint64_t>()[0] = start.key;
  std::ranges::copy(std::array{start.position, start.stream}, c.output(1).values<uint64_t>().begin());
  if (c.output_count() > 2) c.set_output(2, scalar(philox_algorithm));
}

void skip_rule(ShapeContext& c, const Seeding& seeding) {
  c.with_rank(seeding.subject_input, 0, "delta");
  if (c.output_count() > 0) c.set_output(0, {3});
}

void skip_samples(const Draw& draw) {
  const Tensor& delta = draw.subject();
  const Philox start = draw.reserve(blocks_per_sample * delta.reinterpreted(DType::uint64, {}).item<uint64_t>());
  if (draw.context().output_count() == 0) return;
  std::ranges::transform(std::array{start.position, start.stream, start.key}, draw.output().values<int64_t>().begin(),
                         [](uint64_t part) { return static_cast<int64_t>(part); });
}

OpSpec key_counter_op(std::string_view name) {
  return {.name = name, .shape = key_counter_rule, .kernel = plain_kernel(key_counter_kernel), .gradient = no_gradient};
}

}  // namespace

OpTable generator_ops() {
  return {
      key_counter_op("StatelessRandomGetKeyCounter"),
      key_counter_op("StatelessRandomGetKeyCounterAlg"),
      {.name = "StatelessRandomGetAlg",
       .shape = [](ShapeContext& c) { c.set_output(0, {}); },
       .kernel = plain_kernel([](KernelContext& c) { c.set_output(0, scalar(philox_algorithm)); }),
       .gradient = no_gradient},
      random_op("RngSkip", {skip_rule, skip_samples}, by_variable),
      random_op("RngReadAndSkip", {skip_rule, skip_samples}, by_variable),
  };
}

}  // namespace runnel
