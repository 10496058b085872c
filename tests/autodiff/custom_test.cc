// Gradients and ops that a program supplies.

#include <atomic>
#include <thread>

#include "runnel/formats/definitions.h"
#include "runnel/graph/custom_op.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

void double_kernel(KernelContext& c) {
  std::ranges::transform(c.input(0).values<float>(), c.output(0).values<float>().begin(),
                         [](float x) { return 2 * x; });
}

OpSpec doubling_op() {
  return {.shape = [](ShapeContext& c) { c.set_output(0, c.shape(0)); }, .kernel = plain_kernel(double_kernel)};
}

std::string signature_of(const std::string& name) { return name + "(x: float32) -> (y: float32)"; }

void doubling_gradient(GradientContext& g) { g.set(0, g.upstream() * 2); }

TEST(CustomOp, WorksWhereverABuiltInOneDoes) {
  OpSpec spec = doubling_op();
  spec.gradient = doubling_gradient;
  const Op& op = register_op(signature_of("Twice"), spec);
  EXPECT_EQ(&op_at(op_count() - 1), &op);
  EXPECT_NE(serialize_all_ops().find("Twice"), std::string::npos);

  const auto f = [](const AnyOperand& x) { return apply_op("Twice", {x * x}).outputs[0]; };
  expect_op(f, tensor<float>({1, 2}), tensor<float>({2, 8}));
  expect_gradient_matches_differences(f, tensor<float>({1, 2}));
  expect_error<InvalidArgument>(f, scalar(1), "float32");

  Graph graph;
  import_graph_def(graph, R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
      node { name: "y" op: "Twice" input: "x" })");
  expect_near(Session(graph).run({{graph.operand("x"), scalar(4.0F)}}, graph.operand("y")), scalar(8.0F));
}

TEST(CustomOp, MistakesAreErrors) {
  expect_throws<AlreadyExists>([] { register_op(signature_of("Relu"), doubling_op()); }, "'Relu'");
  expect_throws<InvalidArgument>([] { register_op("Broken(x: T) -> (y: T)", doubling_op()); }, "called T");
  expect_throws<InvalidArgument>([] { register_op(signature_of("lower"), doubling_op()); }, "capital");
  expect_throws<InvalidArgument>([] { register_op(signature_of("Idle"), {}); }, "needs a kernel");
  EXPECT_EQ(find_op("Idle"), nullptr);
}

TEST(CustomOp, OneOfTheThreadsThatRaceForANameGetsIt) {
  std::atomic<int> winners = 0;
  const auto race = [&](int number) {
    const std::string own = "Racer" + std::to_string(number);
    EXPECT_EQ(find_op(register_op(signature_of(own), doubling_op()).name())->spec.name, own);
    try {
      register_op(signature_of("Prize"), doubling_op());
      ++winners;
    } catch (const AlreadyExists&) {
      EXPECT_NE(find_op("Prize"), nullptr);
    }
  };
  std::vector<std::jthread> threads(4);
  for (int i = 0; i < std::ssize(threads); ++i) threads[i] = std::jthread(race, i);
  threads.clear();
  EXPECT_EQ(winners, 1);
}

TEST(OpGradient, CanBeRegisteredOnceAndOverriddenForAWhile) {
  register_op(signature_of("Plain"), doubling_op());
  const auto x = constant(1.0F);
  Tape tape;
  tape.watch(x);
  const AnyOperand y = apply_op("Plain", {x}).outputs[0];
  const auto slope = [&] { return std::get<0>(tape.gradient(y, x)).item(); };
  expect_throws<NotFound>([&] { slope(); }, "op Plain has no gradient");
  register_gradient("Plain", doubling_gradient);
  {
    const GradientOverride reversed("Plain", [](GradientContext& g) { g.set(0, -g.upstream()); });
    EXPECT_EQ(slope(), -1);
  }
  EXPECT_EQ(slope(), 2);
  EXPECT_THROW(register_gradient("Plain", doubling_gradient), AlreadyExists);
  EXPECT_THROW(register_gradient("Unheard", doubling_gradient), NotFound);
}

/// Floor(x) * w, as if the rounding were not there.
Operand<float> straight_through(const Operand<float>& x, const Operand<float>& w) {
  return with_gradient([&](auto a) { return math::floor(a) * w; }, [w](auto a, auto, auto dy) { return dy * w * a; },
                       x);
}

TEST(WithGradient, ServesTheArgumentsAndLeavesCapturesAlone) {
  const auto x = constant(2.5F);
  const auto w = constant(3.0F);
  Tape outer;
  outer.watch(x);
  Tape tape;
  tape.watch(x);
  tape.watch(w);
  const auto y = straight_through(x, w);
  const auto [dx, dw] = tape.gradient(y, x, w);
  EXPECT_EQ(y.item(), 6);
  EXPECT_EQ(dx.item(), 7.5);
  EXPECT_EQ(dw.item(), 2);
  EXPECT_EQ(std::get<0>(outer.gradient(dx, x)).item(), 3);
}

TEST(WithGradient, LastsThroughACallAndAGraphDef) {
  Graph graph;
  const auto y =
      call_function(graph, "f", straight_through, placeholder<float>(graph, "x"), placeholder<float>(graph, "w"));
  Graph imported;
  import_graph_def(imported, export_graph_def(graph));
  const AnyOperand x = imported.operand("x");
  const AnyOperand w = imported.operand("w");
  const auto [dx, dw] = gradients(imported.operand(y.endpoint().node->name), x, w);
  const auto [at_x, at_w] = Session(imported).run({{x, scalar(2.5F)}, {w, scalar(3.0F)}}, dx, dw);
  expect_near(at_x, scalar(7.5F));
  expect_near(at_w, scalar(2.0F));
  const auto too_many = [](auto, auto, auto dy) { return std::tuple{dy, dy}; };
  expect_throws<InvalidArgument>([&] { with_gradient([](auto a) { return a; }, too_many, x); }, "gives 2 operands");
}

}  // namespace
}  // namespace runnel
