#include "runnel/rnn/scan.h"

#include <algorithm>

#include "runnel/graph/control_flow.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/operators.h"
#include "runnel/rnn/axes.h"
#include "runnel/variables/random_key.h"

namespace runnel::rnn {
namespace {

Pass run_body(const Scan& scan, const AnyOperand& time, const Operands& rows, const Operands& carried) {
  const RandomKeyFold fold(time.scope(), time);
  return scan.body(time, rows, carried);
}

/// With no pass to show the shapes of what is recorded, one is run on zeros.
Pass scan_nothing(const Scan& scan) {
  const Scope scope = scan.steps.scope();
  Operands rows;
  for (const AnyOperand& input : scan.inputs) {
    rows.push_back(constant(scope, Tensor::zeros(input.dtype(), row_shape(input))));
  }
  Operands recorded = run_body(scan, constant(scope, 0), rows, scan.carried).recorded;
  for (AnyOperand& x : recorded) x = constant(scope, Tensor::zeros(x.dtype(), concatenate({0}, x.shape())));
  return {scan.carried, recorded};
}

/// Uses no tensor lists, since a tape would keep a copy of each for every pass.
Pass scan_eagerly(const Scan& scan) {
  const auto steps = scan.steps.tensor().item<int32_t>();
  const auto goes_on = [&](const Operands& carried) {
    return !scan.goes_on || scan.goes_on(carried).tensor().item<bool>();
  };
  if (steps <= 0 || !goes_on(scan.carried)) return scan_nothing(scan);

  std::vector<Operands> inputs;
  for (const AnyOperand& input : scan.inputs) inputs.push_back(unpack(input, {.num = steps}));
  Pass last{scan.carried};
  std::vector<Operands> columns;
  for (int32_t done = 0; done < steps && goes_on(last.carried); ++done) {
    const int32_t time = scan.backwards ? steps - 1 - done : done;
    Operands rows;
    for (const Operands& input : inputs) rows.push_back(input[time]);
    last = run_body(scan, constant(scan.steps.scope(), time), rows, last.carried);
    if (done == 0) columns.resize(last.recorded.size());
    if (columns.size() != last.recorded.size()) throw InvalidArgument("a cell must give as many records at each step");
    for (size_t i = 0; i < columns.size(); ++i) columns[i].push_back(last.recorded[i]);
  }
  for (size_t i = 0; i < columns.size(); ++i) {
    if (scan.backwards) std::ranges::reverse(columns[i]);
    last.recorded[i] = pack(columns[i]);
  }
  return last;
}

/// A `While` over tensor lists, which the compiler unrolls if the shapes count its passes.
class GraphScan {
 public:
  GraphScan(const Scan& scan, Graph& graph) : scan_(scan), graph_(graph) {
    for (const AnyOperand& input : scan.inputs)
      input_lists_.push_back(tensor_list_from_tensor(input, row_shape(input)));
  }

  Pass run(const AnyOperand& batch_size) const {
    const std::vector<TensorSpec> specs = recorded_specs();
    // The loop's state is what is carried, the count of passes, and a list for each thing recorded.
    Operands state = joined(scan_.carried, {constant(graph_, 0)});
    for (const TensorSpec& spec : specs) {
      check_has_batch(spec);
      state.push_back(empty_tensor_list(constant<int32_t>(graph_, spec.shape), -1, {.element_dtype = spec.dtype}));
    }
    state = while_loop(
        state, [&](const Operands& now) { return test(now); }, [&](const Operands& now) { return advance(now); });

    Operands recorded = take_last(state, specs.size());
    state.pop_back();
    for (size_t i = 0; i < specs.size(); ++i) recorded[i] = stack_list(recorded[i], specs[i], batch_size);
    return {state, recorded};
  }

 private:
  static void check_has_batch(const TensorSpec& spec) {
    if (spec.shape.rank() < 1) {
      throw InvalidArgument("a cell's output and records must be [batch, ...] with a known rank, not {}", spec.shape);
    }
  }

  Pass pass(const AnyOperand& done, const Operands& carried) const {
    const AnyOperand time = scan_.backwards ? scan_.steps - 1 - done : done;
    Operands rows;
    for (size_t i = 0; i < input_lists_.size(); ++i) {
      const AnyOperand& input = scan_.inputs[i];
      rows.push_back(
          tensor_list_get_item<Any>(input_lists_[i], time, row_shape(input), {.element_dtype = input.dtype()}));
    }
    return run_body(scan_, time, rows, carried);
  }

  /// The lists need their types before the loop exists, so the body is traced once into a function that is dropped.
  std::vector<TensorSpec> recorded_specs() const {
    std::vector<TensorSpec> specs;
    FunctionBuilder(graph_, library_of(graph_)).trace({}, [&](std::span<const AnyOperand>) {
      for (const AnyOperand& x : pass(constant(graph_, 0), scan_.carried).recorded) {
        specs.push_back({x.dtype(), x.shape()});
      }
      return Operands();
    });
    return specs;
  }

  AnyOperand test(Operands state) const {
    const AnyOperand has_steps = state[scan_.carried.size()] < scan_.steps;
    state.resize(scan_.carried.size());
    return scan_.goes_on ? has_steps && scan_.goes_on(state) : has_steps;
  }

  Operands advance(Operands state) const {
    const Operands lists = take_last(state, state.size() - scan_.carried.size() - 1);
    const AnyOperand done = take_last(state, 1)[0];
    Pass next = pass(done, state);
    next.carried.push_back(done + 1);
    for (size_t i = 0; i < lists.size(); ++i)
      next.carried.push_back(tensor_list_push_back(lists[i], next.recorded.at(i)));
    return next.carried;
  }

  AnyOperand stack_list(const AnyOperand& list, const TensorSpec& spec, const AnyOperand& batch_size) const {
    Operands sizes;
    for (const int64_t size : spec.shape) sizes.push_back(constant<int32_t>(graph_, size));
    if (spec.shape[0] == unknown) sizes[0] = batch_size;
    const bool is_counted = !scan_.inputs.empty() && !scan_.goes_on;
    const AnyOperand stacked = with_shape(tensor_list_stack<Any>(list, pack(sizes), {.element_dtype = spec.dtype}),
                                          concatenate({is_counted ? scan_.inputs[0].shape()[0] : unknown}, spec.shape));
    return scan_.backwards ? reverse(stacked, {0}) : stacked;
  }

  const Scan& scan_;
  Graph& graph_;
  Operands input_lists_;
};

}  // namespace

Pass run_scan(const Scan& scan, const AnyOperand& batch_size) {
  auto* graph = dynamic_cast<Graph*>(&current_environment(scan.steps.environment()));
  return graph ? GraphScan(scan, *graph).run(batch_size) : scan_eagerly(scan);
}

}  // namespace runnel::rnn
