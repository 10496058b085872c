#include "runnel/compiler/rewriting.h"

#include "runnel/compiler/describe.h"
#include "runnel/compute/expr_math.h"

namespace runnel {

std::vector<int> find_producers(const Trace& trace) {
  std::vector<int> producers(trace.arrays.size(), no_task);
  for (int position = 0; position < std::ssize(trace.tasks); ++position) {
    for (const ArrayId output : trace.tasks[position].outputs) producers[output] = position;
  }
  return producers;
}

bool has_effect(const Trace& trace, const Task& task) { return task.is_pinned || trace.writes_variable(task); }

bool may_pack_weights(const Task& task) {
  const Conv* conv = task.as<Conv>();
  return !task.is_steady && (task.as<MatMul>() || (conv && conv->pass != Conv::Pass::filter_gradient));
}

std::vector<int> count_uses_as_weights(const Trace& trace) {
  std::vector<int> uses(trace.arrays.size());
  for (const Task& task : trace.tasks) {
    if (may_pack_weights(task)) ++uses[task.inputs[1]];
  }
  return uses;
}

bool is_contiguous(const Copy& copy) { return is_dense({0, copy.from.strides}, copy.shape); }

double estimate_cycles(const Trace& trace, const Task& task) {
  constexpr double call_cycles = 100;
  constexpr double flops_per_cycle = 32;
  constexpr double bytes_per_cycle = 16;
  constexpr double weight_bytes_per_cycle = 32;
  if (const Copy* copy = task.as<Copy>(); copy && is_contiguous(*copy)) return 0;
  if (const Concat* concat = task.as<Concat>(); concat && concat->rows == 1) return 0;
  if (const double flops = count_flops(task); flops > 0) {
    return call_cycles + std::max(flops / flops_per_cycle, count_bytes(trace, task) / weight_bytes_per_cycle);
  }
  // A kernel or a copy may read only a little of a large input.
  double bytes = task.as<Map>() || task.as<Pool>() ? count_bytes(trace, task) : 0;
  for (const ArrayId output : task.outputs) bytes = std::max(bytes, 2.0 * trace.arrays[output].bytes());
  return call_cycles + bytes / bytes_per_cycle;
}

ArrayId TaskWriter::add(Primitive primitive, std::vector<ArrayId> inputs, DType dtype, int64_t size, ArrayId into) {
  if (into == no_array) into = trace_.add_array({Array::Source::computed, dtype, {size}});
  tasks_.push_back(
      {.origin = origin_, .primitive = std::move(primitive), .inputs = std::move(inputs), .outputs = {into}});
  return into;
}

ArrayId TaskWriter::slice(ArrayId array, Range elements, ArrayId into) {
  if (into == no_array && elements.size() == trace_.arrays[array].shape.size()) return array;
  const DType dtype = trace_.arrays[array].dtype;
  return add(Copy{dtype, {elements.size()}, {elements.begin, {1}}}, {array}, dtype, elements.size(), into);
}

ArrayId TaskWriter::concat(std::vector<ArrayId> pieces, ArrayId into) {
  Concat concat{trace_.arrays[pieces[0]].dtype, 1};
  int64_t size = 0;
  for (const ArrayId piece : pieces) {
    concat.widths.push_back(trace_.arrays[piece].shape.size());
    size += concat.widths.back();
  }
  return add(concat, std::move(pieces), concat.dtype, size, into);
}

ArrayId TaskWriter::sum(std::vector<ArrayId> terms, ArrayId into) {
  const DType dtype = trace_.arrays[terms[0]].dtype;
  const int64_t size = trace_.arrays[terms[0]].shape.size();
  Map map{.shape = {size}, .inputs = std::vector(terms.size(), Map::Input{dtype, {0, {1}}})};
  Expr total = Expr::input(0, dtype);
  for (int i = 1; i < std::ssize(terms); ++i) total = total + Expr::input(i, dtype);
  map.outputs = {total};
  return add(std::move(map), std::move(terms), dtype, size, into);
}

ArrayId TaskWriter::sum_rows(ArrayId matrix, int64_t columns, double divisor, ArrayId into) {
  const DType dtype = trace_.arrays[matrix].dtype;
  const Expr term = Expr::input(0, dtype);
  return add(Map{.shape = {trace_.arrays[matrix].shape.size() / columns, columns},
                 .inputs = {{dtype, {0, {columns, 1}}}},
                 .outputs = {divisor == 1 ? term : term / divisor},
                 .reduction = Map::Reduction{ReduceOp::sum, {true, false}}},
             {matrix}, dtype, columns, into);
}

}  // namespace runnel
