#include "gradients/table.h"
#include "runnel/autodiff/gradients.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/graph.h"
#include "support/frame_testing.h"

namespace runnel::gradient_table {
namespace {

/// The op is given a ref to a variable that holds `value`.
Input ref_variable(Tensor value) { return {std::move(value), Input::Kind::ref}; }

using Body = std::function<Operands(const Operands& state, const Operands& constants)>;
/// Either kind of loop, in the form of `frame_loop`.
using Loop = Operands (*)(int passes, Operands state, const Operands& constants, const Body& body);

Operands while_op(int passes, Operands state, const Operands& constants, const Body& body) {
  state.push_back(state[0].environment().constant(scalar(0)));
  const auto counted = [&](const Operands& now) {
    Operands next = body(now, constants);
    next.push_back(now.back() + 1);
    return next;
  };
  state = while_loop(state, [&](const Operands& now) { return now.back() < passes; }, counted);
  state.pop_back();
  return state;
}

AnyOperand squash(const AnyOperand& x) { return op("Tanh", {x}); }
AnyOperand slope(const AnyOperand& y, const AnyOperand& x) { return std::get<0>(gradients(y, x)); }
AnyOperand read(const AnyOperand& handle) { return op("ReadVariableOp", {handle}, {{"dtype", DType::float64}}); }

/// Other numbers on each pass, and the same ones in each session.
AnyOperand noise_like(const AnyOperand& x) {
  return op("RandomUniform", {op("Shape", {x})}, {{"dtype", DType::float64}, {"seed", 3}, {"seed2", 4}});
}

void add_call_rows() {
  row("PartitionedCall", {normal({2, 3}), normal({3, 3})}, [](const Operands& x) {
    const auto layer = [&](const AnyOperand& a, const AnyOperand& b) {
      return Operands{squash(op("MatMul", {a, x[1]})) * b, a};
    };
    return call_function(x[0].scope(), "layer", layer, x[0], x[0]);
  });
  row("StatefulPartitionedCall", {normal({3}), variable(normal({4, 3}))}, [](const Operands& x) {
    const auto inner = [&] {
      return squash(x[0] * noise_like(x[0])) * op("ResourceGather", {x[1], ints({2, 2})}, {{"dtype", DType::float64}});
    };
    return call_function(x[0].scope(), "outer", [&] { return squash(call_function(x[0].scope(), "inner", inner)); });
  });
}

void add_branch_rows() {
  for (const bool truth : {true, false}) {
    row("StatelessIf", {bools(truth), normal({3}), normal({2, 2})}, [](const Operands& x) {
      return cond(x[0], [&] { return squash(x[1]) * x[1]; }, [&] { return op("Exp", {x[2]}); });
    });
    row("If", {bools(truth), normal({3}), variable(normal({3}))}, [](const Operands& x) {
      return cond(x[0], [&] { return squash(x[1] * noise_like(x[1])); }, [&] { return x[1] * read(x[2]); });
    });
    const auto nested = [](const Operands& x) {
      const auto inner = [](const Operands& in) {
        return switch_and_merge(
            op("Sum", {in[0], 0}) > 0, in, [](const Operands& y) { return squash(y[0] * y[1]); },
            [](const Operands& y) { return squash(y[0] + y[1]); });
      };
      return switch_and_merge(x[0], {x[1], x[2]}, inner, [](const Operands& in) { return op("Exp", {in[0] * 2}); });
    };
    row("Switch", {bools(truth), normal({3}), normal({3})}, nested).also({"Merge"}).graph_only();
    row("Switch", {bools(truth), normal({3}), normal({3})}, [=](const Operands& x) {
      return call_function(x[0].scope(), "f", [&] { return nested(x); });
    }).graph_only();
  }
  for (const int index : {0, 1, 5}) {
    row("StatelessCase", {ints(index), normal({3}), normal({3})}, [](const Operands& x) {
      return switch_case(
          x[0], [&] { return squash(x[1] * x[2]); }, [&] { return x[1]; }, [&] { return squash(x[2]) * x[2]; });
    });
    row("Case", {ints(index), normal({3})}, [](const Operands& x) {
      return switch_case(x[0], [&] { return x[1] * noise_like(x[1]); }, [&] { return squash(x[1]); });
    });
  }
}

/// A recurrent layer with dropout, which copies its state through once the sequence has ended.
Operands recurrent_layer(Loop loop, const Operands& x) {
  const Attrs of_doubles{{"element_dtype", DType::float64}};
  const auto cell = [&](const Operands& s, const Operands& c) {
    const auto step = [&](const Operands& in) {
      return squash(in[0] * in[2] * noise_like(in[0]) + op("TensorListGetItem", {in[1], in[3], -1}, of_doubles));
    };
    const AnyOperand h =
        switch_and_merge(s.back() < 2, {s[0], c[0], c[1], s.back()}, step, [](const Operands& in) { return in[0]; });
    return Operands{h, op("TensorListSetItem", {s[1], s.back(), h})};
  };
  const AnyOperand outputs = op("TensorListReserve", {op("Shape", {x[1]}), 3}, of_doubles);
  const Operands last = loop(3, {x[1], outputs}, {op("TensorListFromTensor", {x[0], -1}), x[1]}, cell);
  return {op("TensorListStack", {last[1], -1}, of_doubles)};
}

/// As `tf.scan` is built in TensorFlow 1.
Operands scan_of_arrays(Loop loop, const Operands& x) {
  const Attrs of_doubles{{"dtype", DType::float64}};
  const AnyOperand size = x[0].environment().constant(scalar(3));
  const Operands in = ops("TensorArrayV3", {size}, of_doubles);
  const Operands out = ops("TensorArrayV3", {size}, of_doubles);
  const AnyOperand filled = op("TensorArrayScatterV3", {in[0], ints({0, 1, 2}), x[0], in[1]});
  const auto step = [&](const Operands& s, const Operands& c) {
    const AnyOperand h = squash(s[0] * op("TensorArrayReadV3", {c[0], s.back(), c[1]}, of_doubles));
    return Operands{h, op("TensorArrayWriteV3", {c[2], s.back(), h, s[1]})};
  };
  const AnyOperand flow = loop(3, {x[1], out[1]}, {in[0], filled, out[0]}, step)[1];
  return {op("TensorArrayGatherV3", {out[0], ints({0, 1, 2}), flow}, of_doubles)};
}

void add_loop_rows(const char* pure, const char* stateful, Loop loop) {
  const auto layer = [](const Operands& s, const Operands& c) { return Operands{squash(s[0] * c[0])}; };
  for (const int passes : {0, 1, 4}) {
    row(pure, {normal({2}), normal({2})}, [=](const Operands& x) {
      return loop(passes, {x[0]}, {x[1]}, layer);
    }).graph_only();
  }
  row(pure, {normal({2}), normal({2})},
      [=](const Operands& x) {
        const auto shift = [](const Operands& s, const Operands&) { return Operands{s[1], s[0] * s[1], s[0], s[3]}; };
        return loop(4, {x[0], x[1], op("ZerosLike", {x[0]}), x[1]}, {}, shift);
      })
      .outputs({2, 3})
      .graph_only();
  row(pure, {normal({2})}, [=](const Operands& x) {
    return loop(3, {x[0]}, {x[0]},
                [](const Operands& s, const Operands& c) { return Operands{op("ConcatV2", {s[0] * s[0], c[0], 0})}; });
  }).graph_only();
  row(pure, {normal({2}), normal({2})}, [=](const Operands& x) {
    return loop(2, {x[0]}, {x[1]}, [](const Operands& s, const Operands&) { return Operands{op("Neg", {s[0]})}; });
  }).graph_only();
  row(pure, {normal({2}), normal({2})}, [=](const Operands& x) {
    const AnyOperand y = loop(
        2, {x[0]}, {x[1]}, [&](const Operands& s, const Operands& c) { return loop(3, {s[0] + c[0]}, c, layer); })[0];
    return Operands{y, slope(y, x[0]), slope(y, x[1])};
  }).graph_only();
  row(stateful, {normal({2}), variable(normal({3, 2}))}, [=](const Operands& x) {
    return loop(3, {x[0]}, {x[1]}, [](const Operands& s, const Operands& c) {
      return Operands{squash(s[0] * op("ResourceGather", {c[0], s.back()}, {{"dtype", DType::float64}})) *
                      noise_like(s[0])};
    });
  }).graph_only();
  row(stateful, {normal({3, 2}), normal({2})}, [=](const Operands& x) {
    return recurrent_layer(loop, x);
  }).graph_only();
  row(stateful, {normal({3, 2}), normal({2})}, [=](const Operands& x) { return scan_of_arrays(loop, x); }).graph_only();
}

void add_mixed_rows() {
  const auto inner = [](const Operands& s, const Operands& c) {
    return Operands{cond(s.back() < 1, [&] { return s[0] * c[0]; }, [&] { return squash(s[0] + c[0]); })};
  };
  row("Enter", {normal({2}), normal({2})},
      [=](const Operands& x) {
        return frame_loop(2, {x[0]}, {x[1]},
                          [&](const Operands& s, const Operands& c) { return while_op(3, {s[0]}, c, inner); });
      })
      .also({"Exit", "NextIteration", "StatelessWhile", "StatelessIf"})
      .graph_only();
  row("Enter", {normal({2}), normal({2})}, [=](const Operands& x) {
    return while_op(2, {x[0]}, {x[1]}, [&](const Operands& s, const Operands& c) {
      return frame_loop(3, {op("Identity", {s[0]})}, c, inner);
    });
  }).graph_only();
  for (const bool truth : {true, false}) {
    row("Enter", {bools(truth), normal({2}), normal({2})}, [=](const Operands& x) {
      const auto looped = [&](const Operands& in) { return frame_loop(2, {in[0]}, {in[1]}, inner)[0]; };
      return switch_and_merge(x[0], {x[1], x[2]}, looped, [](const Operands& in) { return in[0] * in[1]; });
    }).graph_only();
  }
}

/// A loop of one pass that carries a ref, which its next pass finds as it was.
AnyOperand through_ref_frame(const AnyOperand& ref) {
  Graph& graph = *ref.endpoint().node->graph;
  const Attrs frame{{"frame_name", "refs"}};
  const auto variable = [&](const char* merge, const AnyOperand& entered) -> const Node& {
    return graph.add({.name = merge, .op = &op_named(merge), .inputs = {entered.endpoint(), {}}});
  };
  const Node& carried = variable("RefMerge", op("RefEnter", {ref}, frame));
  const Node& is_first = variable("Merge", op("Enter", {graph.constant(scalar(true))}, frame));
  const AnyOperand goes_on = op("LoopCond", {AnyOperand(Endpoint{&is_first, 0})});
  const Operands ways = ops("RefSwitch", {AnyOperand(Endpoint{&carried, 0}), goes_on});
  const AnyOperand stop = op("LogicalNot", {ops("Switch", {AnyOperand(Endpoint{&is_first, 0}), goes_on})[1]});
  graph.close_loop(is_first, 1, op("NextIteration", {stop}).endpoint());
  graph.close_loop(carried, 1, op("RefNextIteration", {op("RefIdentity", {ways[1]})}).endpoint());
  return op("RefExit", {ways[0]});
}

void add_ref_rows() {
  row("DebugGradientRefIdentity", {ref_variable(normal({2}))}).graph_only();
  row("RefEnter", {ref_variable(normal({2}))}, [](const Operands& x) { return squash(through_ref_frame(x[0])); })
      .also({"RefNextIteration", "RefIdentity", "RefExit"})
      .graph_only();
  for (const bool truth : {true, false}) {
    row("RefSwitch", {ref_variable(normal({2})), ref_variable(normal({2})), bools(truth)},
        [](const Operands& x) {
          return squash(op("RefMerge", {ops("RefSwitch", {x[0], x[2]})[0], ops("RefSwitch", {x[1], x[2]})[1]}));
        })
        .also({"RefMerge"})
        .graph_only();
  }
}

}  // namespace

GRADIENT_ROWS(control) {
  add_call_rows();
  add_branch_rows();
  add_loop_rows("StatelessWhile", "While", while_op);
  add_loop_rows("Enter", "Enter", frame_loop);
  add_mixed_rows();
  add_ref_rows();
}

}  // namespace runnel::gradient_table
