#include "runnel/formats/graph_def.h"
#include "support/function_testing.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using Operands = std::vector<AnyOperand>;

TEST(ToBool, TestsAScalarsValueAndAnythingElsesSize) {
  const auto f = [](auto x) { return to_bool(x); };
  expect_op(f, scalar(0.0F), scalar(false));
  expect_op(f, tensor<std::string>("a"), scalar(true));
  expect_op(f, zeros<float>({1}), scalar(true));
  expect_op(f, zeros<float>({0}), scalar(false));
}

TEST(ControlOps, StandInsGiveFixedValues) {
  Eager eager;
  expect_near(device_index(eager, {.device_names = {"GPU", "CPU"}}), scalar(1));
  expect_near(device_index(eager, {.device_names = {"GPU", "TPU"}}), scalar(2));
  expect_near(fake_param<float>(eager, {.shape = {-1, 2}}), zeros<float>({0, 2}));
}

TEST(Abort, IsAnErrorAndNotAnExit) {
  Eager eager;
  EXPECT_THROW(apply_op(eager, "Abort", {}, {{"exit_without_error", true}}), Aborted);
}

TEST(RefSelect, PassesOnARefThatCanBeWritten) {
  Graph graph;
  const auto a = variable<int32_t>(graph, {.shape = {}});
  const auto b = variable<int32_t>(graph, {.shape = {}});
  const auto index = placeholder<int32_t>(graph, "index", {});
  const auto written = assign(apply_op("RefSelect", {index, a, b}).outputs[0], 7);
  Session session(graph);
  session.run({{index, scalar(1)}}, written);
  expect_near(session.run({}, b), scalar(7));
  EXPECT_THROW(session.run({{index, scalar(2)}}, written), InvalidArgument);
}

TEST(For, CountsUpOrDownWithoutOverflow) {
  Graph graph;
  const FunctionName body = define_function(
      graph, "append", {DType::int32, DType::int32},
      [](Graph&, const Operands& in) { return FunctionOutputs{{concat({in[1], expand_dims(in[0], 0)}, 0)}}; });
  Session session(graph);
  const auto indices = [&](int32_t start, int32_t limit, int32_t delta) {
    const Operands inputs{constant(graph, start), constant(graph, limit), constant(graph, delta),
                          constant(graph, zeros<int32_t>({0}))};
    return session.run({}, apply_op("For", inputs, {{"body", body}}).outputs[0]);
  };
  expect_near(indices(1, 6, 2), tensor<int32_t>({1, 3, 5}));
  expect_near(indices(2, -1, -2), tensor<int32_t>({2, 0}));
  expect_near(indices(3, 3, 0), zeros<int32_t>({0}));
  expect_near(indices(INT32_MAX - 1, INT32_MAX, 9), tensor<int32_t>({INT32_MAX - 1}));
  EXPECT_THROW(indices(0, 3, -1), InvalidArgument);
  EXPECT_THROW(indices(0, 3, 0), InvalidArgument);
}

TEST(SymbolicGradient, DifferentiatesAFunctionOrAnOp) {
  Graph graph;
  const FunctionName square =
      define_function(graph, "square", {DType::float32, DType::float32},
                      [](Graph&, const Operands& in) { return FunctionOutputs{{in[0] * in[0]}}; });
  const Operands inputs{constant(graph, 3.0F), constant(graph, 5.0F), constant(graph, 10.0F)};
  Session session(graph);
  const auto check = [&](const FunctionName& f, float first, float second) {
    const Operands slopes =
        apply_op("SymbolicGradient", inputs, {{"Tout", std::vector(2, DType::float32)}, {"f", f}}).outputs;
    expect_near(session.run({}, pack(slopes)), tensor<float>({first, second}));
  };
  check(square, 60, 0);
  check({"Mul"}, 50, 30);
  EXPECT_EQ(graph.function_names().size(), 1);
}

TEST(SymbolicGradient, TheLibrarysOwnGradientIsUsedAndExported) {
  Graph imported;
  import_graph_def(imported, R"(
    node { name: "x" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: 3 } } } }
    node { name: "y" op: "same" input: "x" }
    library {
      function { signature { name: "same" input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
                 ret { key: "y" value: "x" } }
      function { signature { name: "own" input_arg { name: "x" type: DT_FLOAT } input_arg { name: "dy" type: DT_FLOAT }
                             output_arg { name: "dx" type: DT_FLOAT } }
                 ret { key: "dx" value: "x" } }
      gradient { function_name: "same" gradient_func: "own" }
    })");
  Graph graph;
  import_graph_def(graph, export_graph_def(imported));
  const AnyOperand x = graph.operand("x");
  const auto [dx] = gradients(graph.operand("y"), x);
  const Attrs attrs{{"Tout", std::vector{DType::float32}}, {"f", FunctionName{"same"}}};
  const AnyOperand symbolic = apply_op("SymbolicGradient", {x, ones_like(x)}, attrs).outputs[0];
  expect_near(Session(graph).run({}, pack({dx, symbolic})), tensor<float>({3, 3}));
}

TEST(Batch, PadsARequestAndUnbatchCutsThePaddingOff) {
  const auto f = [](auto x) {
    Operands batch = apply_op("Batch", {x},
                              {{"num_batch_threads", 1},
                               {"max_batch_size", 4},
                               {"batch_timeout_micros", 0},
                               {"grad_timeout_micros", 0},
                               {"allowed_batch_sizes", std::vector<int64_t>{1, 4}}})
                         .outputs;
    return Operands{batch[0], apply_op("Unbatch", batch, {{"timeout_micros", 0}}).outputs[0]};
  };
  expect_op(f, tensor<int32_t>({7, 8}), std::vector{tensor<int32_t>({7, 8, 7, 7}), tensor<int32_t>({7, 8})});
  expect_error<InvalidArgument>(f, zeros<float>({5}), "max_batch_size");
}

}  // namespace
}  // namespace runnel
