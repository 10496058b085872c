// Adds an op of one's own, and uses it eagerly, in a graph, and in a GraphDef that is read back.

#include "runnel/graph/custom_op.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "runnel/runnel.h"

namespace {

using namespace runnel;

void shrink_rule(ShapeContext& c) {
  if (const float by = c.attr<float>("by"); by < 0) throw InvalidArgument("by must not be negative, but is {}", by);
  c.set_output(0, c.shape(0));
}

Kernel shrink_kernel(const Attrs& attrs) {
  return [by = attrs.get<float>("by")](KernelContext& c) {
    dispatch<Types<float, double>>(c.input(0).dtype(), [&]<class T>() {
      const auto shrunk = [&](T x) { return std::copysign(std::max<T>(std::abs(x) - by, 0), x); };
      std::ranges::transform(c.input(0).values<T>(), c.output(0).values<T>().begin(), shrunk);
    });
  };
}

void shrink_gradient(GradientContext& g) { g.set(0, g.upstream() * math::abs(math::sign(g.output()))); }

/// Moves each element towards zero, and stops it there.
Operand<float> shrink(const Operand<float>& x, float by) {
  return apply_op("Shrink", {x}, {{"by", by}}).outputs[0].as<float>();
}

void run() {
  register_op("Shrink(x: T) -> (y: T) [by: float = 0.5; T: type in {float32, float64}]",
              {.shape = shrink_rule, .kernel = shrink_kernel, .gradient = shrink_gradient});
  const Tensor values = tensor<float>({-3, 0.5, 2});

  const auto now = constant<float>(values);
  Tape tape;
  tape.watch(now);
  const auto shrunk = shrink(now, 1);
  std::cout << "eagerly:     " << shrunk << "\nits slope:   " << std::get<0>(tape.gradient(shrunk, now)) << '\n';

  Graph graph;
  const auto x = placeholder<float>(graph, "x", {-1});
  const auto y = shrink(x, 1);
  std::cout << "in a graph:  " << Session(graph).run({{x, values}}, y) << '\n';

  Graph imported;
  import_graph_def(imported, export_graph_def(graph));
  std::cout << "imported:    " << Session(imported).run({{imported.operand("x"), values}}, imported.operand("Shrink"))
            << '\n';
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
