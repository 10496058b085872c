// The rows of interfaces.py that go through the C++ API. They do what those of interface_client.cc do.

#include "interface_rows.h"
#include "runnel/api/nn.h"
#include "runnel/autodiff/tape.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/variables/variable.h"

namespace bench {
namespace {

using namespace runnel;
using Floats = Operand<float>;

Floats pattern(Scope scope, const Shape& shape, int64_t seed = 0) {
  Tensor tensor(DType::float32, shape);
  fill_pattern(tensor.values<float>(), seed);
  return Floats(scope.environment().constant(std::move(tensor)));
}

Floats pattern(const Shape& shape) { return pattern(default_environment(), shape); }

Floats chain(Floats x, const Floats& w, int64_t nodes) {
  for (int64_t i = 0; i < nodes / 2; ++i) x = math::tanh(x + w);
  return x;
}

template <class Body>
void time_eager(const std::string& name, const Body& body) {
  const double answer = sum_of(body().values());
  print_row(name, seconds_per_call(body), answer);
}

void eager(const Job& /*job*/) {
  for (const int64_t side : {2, 128}) {
    const Floats x = pattern({side, side});
    time_eager("add " + std::to_string(side), [&] { return x + x; });
    time_eager("matmul " + std::to_string(side), [&] { return matmul(x, x); });
  }
  const Floats image = pattern({1, 8, 8, 8});
  const Floats filter = pattern({3, 3, 8, 8});
  time_eager("conv", [&] { return nn::conv2d(image, filter, {.strides = {1, 2, 2, 1}, .padding = "SAME"}); });
  std::vector<Floats> sizes;
  for (int size = changing_sizes; size > 0; --size) sizes.push_back(pattern({size}));
  size_t next = 0;
  time_eager("changing", [&] {
    const Floats& x = sizes[next++ % sizes.size()];
    return x + x;
  });
  const Floats step = pattern({chain_width});
  const Variable<float> variable(step);
  time_eager("variable", [&] {
    variable.assign_add(step);
    return variable.read();
  });
  const TracedFunction function([&](const Floats& x) { return chain(x, step, 10); });
  time_eager("function", [&] { return function(step); });
}

void tape(const Job& job) {
  constexpr float rate = 1e-6F;
  const Floats batch = pattern({32, 64});
  const Variable<float> hidden(pattern({64, 64}));
  const Variable<float> bias(pattern({64}));
  const Variable<float> last(pattern({64, 10}));
  time_eager("mlp", [&] {
    Tape tape;
    const Floats loss = math::reduce_mean(math::square(matmul(math::tanh(matmul(batch, hidden) + bias), last)));
    const auto [d_hidden, d_bias, d_last] = tape.gradient(loss, hidden, bias, last);
    hidden.assign_sub(rate * d_hidden);
    bias.assign_sub(rate * d_bias);
    last.assign_sub(rate * d_last);
    return loss;
  });
  const Floats w = pattern(default_environment(), {chain_width}, 1 << 19);
  double answer = 0;
  const double seconds = seconds_of([&] {
    Tape tape;
    tape.watch(w);
    answer = sum_of(std::get<0>(tape.gradient(chain(w, w, job.size), w)).values());
  });
  print_row("chain", seconds, answer);
}

struct Model {
  double run(const Floats& y) {
    const Tensor input = pattern({chain_width}).tensor();
    return sum_of(Session(graph).run({{x, input}}, y).values<float>());
  }

  Graph graph;
  Floats x = placeholder<float>(graph, "x", {chain_width});
  Floats w = pattern(graph, {chain_width});
};

void build(const Job& job) {
  Model chained;
  Model wide;
  Model scoped;
  Floats chain_end = chained.x;
  Floats wide_end = wide.x;
  Floats scopes_end = scoped.x;
  const Cost chain_cost = seconds_of([&] { chain_end = chain(chained.x, chained.w, job.size); });
  const Cost wide_cost = seconds_of([&] {
    std::vector<Floats> terms;
    for (int64_t i = 0; i < job.size / 2; ++i) terms.push_back(wide.x * pattern(wide.graph, {chain_width}, i));
    wide_end = math::add_n(terms);
  });
  const Cost scopes_cost = seconds_of([&] {
    for (int64_t i = 0; i < job.size / 2; ++i) {
      const NameScope scope(scoped.graph, "layer");
      scopes_end = chain(scopes_end, scoped.w, 2);
    }
  });
  print_row("chain", chain_cost, chained.run(chain_end));
  print_row("wide", wide_cost, wide.run(wide_end));
  print_row("scopes", scopes_cost, scoped.run(scopes_end));
}

void differentiate(const Job& job) {
  Model model;
  const Floats y = chain(model.x, model.w, job.size);
  const Cost cost = seconds_of([&] { gradients(y, model.x, model.w); });
  Model shorter;
  const auto [dx, dw] = gradients(chain(shorter.x, shorter.w, checked_gradient_nodes), shorter.x, shorter.w);
  print_row("chain", cost, shorter.run(dx + dw));
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return bench::run_group(
      {argv, argv + argc},
      {{"eager", bench::eager}, {"tape", bench::tape}, {"build", bench::build}, {"gradients", bench::differentiate}});
}
