#include "runnel/ops/random/seeding.h"

#include <algorithm>
#include <numeric>

#include "runnel/ops/array/stages.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

using Source = Seeding::Source;

constexpr int64_t threefry_algorithm = 2;
constexpr int64_t automatic_algorithm = 3;

void check_algorithm(int64_t algorithm, Code if_threefry) {
  if (algorithm == philox_algorithm || algorithm == automatic_algorithm) return;
  throw_error(
      algorithm == threefry_algorithm ? if_threefry : Code::invalid_argument,
      fmt::format("random algorithm {} is not supported. Use {}, which is Philox.", algorithm, philox_algorithm));
}

void check_source(const ShapeContext& c, const Seeding& seeding) {
  const int first = seeding.source_input;
  if (seeding.source == Source::seed) check_length(c, first, 2, "seed");
  if (seeding.source == Source::variable || seeding.source == Source::tagged_variable) {
    if (c.running()) variable_contents(c, first, Code::not_found);
  }
  if (seeding.source == Source::variable) c.with_rank(first + 1, 0, "algorithm");
  if (seeding.source == Source::key_and_counter) {
    check_length(c, first, 1, "key");
    c.with_rank(first + 1, 1, "counter");
    c.with_rank(first + 2, 0, "alg");
  }
}

Philox stream_of_key(const Tensor& key, const Tensor& counter, const Tensor& algorithm) {
  check_algorithm(algorithm.as_index(), Code::invalid_argument);
  if (counter.size() < 2) throw InvalidArgument("Philox needs a counter of 2 elements, but it has {}", counter.size());
  const std::span<const uint64_t> halves = counter.values<uint64_t>();
  return {.key = key.item<uint64_t>(), .stream = halves[1], .position = halves[0]};
}

/// Gives the stream in a generator's variable, and leaves it `blocks` further on.
Philox advance_variable(const KernelContext& c, bool is_tagged, uint64_t blocks) {
  LockedVariable variable(c, DType::int64);
  const int64_t needed = is_tagged ? 4 : 3;
  if (variable.value().rank() != 1 || variable.value().size() < needed) {
    throw InvalidArgument(
        "the state of a Philox generator must be a vector of at least {} elements, but its shape is {}", needed,
        variable.value().shape());
  }
  check_algorithm(is_tagged ? variable.value().values<int64_t>()[0] : c.input(1).as_index(), Code::unimplemented);
  const std::span<int64_t> state = variable.writable().values<int64_t>().subspan(is_tagged ? 1 : 0);
  const Philox start{.key = static_cast<uint64_t>(state[2]),
                     .stream = static_cast<uint64_t>(state[1]),
                     .position = static_cast<uint64_t>(state[0])};
  const Philox next = start.skipped(blocks);
  state[0] = static_cast<int64_t>(next.position);
  state[1] = static_cast<int64_t>(next.stream);
  return start;
}

NodeSeeds seeds_of(const Attrs& attrs, const Seeding& seeding) {
  return seeding.source == Source::attributes ? NodeSeeds(attrs) : NodeSeeds();
}

/// The host finds where the stream starts, and moves it on, as the kernel would.
Stages random_stages(const ShapeContext& c, const Distribution& distribution, const Seeding& seeding) {
  const auto reserve = [seeding, seeds = seeds_of(c.attrs(), seeding), count = c.output(0).size()](KernelContext& k) {
    const Philox start = Draw(k, seeding, seeds).reserve(blocks_per_sample * count);
    std::ranges::copy(std::array{start.key, start.stream, start.position}, k.output(0).values<uint64_t>().begin());
  };
  std::vector<int> inputs(c.input_count());
  std::iota(inputs.begin(), inputs.end(), 0);
  Stages stages(c);
  distribution.add_stages(c, stages.add_on_host(reserve, std::move(inputs), {DType::uint64, {3}}), stages);
  return stages;
}

}  // namespace

Philox Draw::reserve(uint64_t blocks) const {
  const int first = seeding_.source_input;
  switch (seeding_.source) {
    case Source::attributes:
      return seeds_.reserve(c_, blocks);
    case Source::seed:
      return stream_of_seed(c_.input(first));
    case Source::key_and_counter:
      return stream_of_key(c_.input(first), c_.input(first + 1), c_.input(first + 2));
    case Source::variable:
    case Source::tagged_variable:
      return advance_variable(c_, seeding_.source == Source::tagged_variable, blocks);
    case Source::entropy:
      break;
  }
  return unpredictable_stream();
}

OpSpec random_op(std::string_view name, const Distribution& distribution, const Seeding& seeding) {
  OpSpec spec{.name = name,
              .shape =
                  [distribution, seeding](ShapeContext& c) {
                    check_source(c, seeding);
                    distribution.shape(c, seeding);
                  },
              .kernel = [distribution, seeding](const Attrs& attrs) -> Kernel {
                const NodeSeeds seeds = seeds_of(attrs, seeding);
                return [draw = distribution.draw, seeding, seeds](KernelContext& c) { draw(Draw(c, seeding, seeds)); };
              },
              .gradient = no_gradient};
  if (distribution.gradient) spec.gradient = [=](GradientContext& g) { distribution.gradient(g, seeding); };
  if (distribution.add_stages && seeding.source != Source::variable && seeding.source != Source::tagged_variable) {
    spec.device_stages = unless_empty([=](const ShapeContext& c) {
      return distribution.staged_types.contains(c.output_dtype(0))
                 ? std::optional(random_stages(c, distribution, seeding))
                 : std::nullopt;
    });
  }
  return spec;
}

void broadcast_parameters_rule(ShapeContext& c, const Seeding& seeding) {
  const Shape shape = c.new_shape(seeding.subject_input);
  c.set_output(0, shape);
  if (!c.running()) return;
  Shape parameters;
  for (int i = seeding.parameter_input; i < c.input_count(); ++i) parameters = broadcast(parameters, c.shape(i));
  const int extra = shape.rank() - parameters.rank();
  if (!shape.has_rank() || (extra >= 0 && shape.slice(extra, shape.rank()).compatible_with(parameters))) return;
  throw InvalidArgument("shape {} must end with the shape of the parameters, {}", shape, parameters);
}

void check_length(const ShapeContext& c, int input, int64_t length, std::string_view what) {
  if (!c.shape(input).compatible_with({length})) {
    throw InvalidArgument("{} must have shape [{}], but its shape is {}", what, length, c.shape(input));
  }
}

}  // namespace runnel
