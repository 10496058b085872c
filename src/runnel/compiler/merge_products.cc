// An unrolled loop is full of thin products that are one large product in disguise. These rewrites find them.

#include <algorithm>
#include <map>
#include <numeric>

#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"
#include "runnel/compute/product/matmul.h"
#include "runnel/compute/scalar_op.h"

namespace runnel {
namespace {

bool only_adds_inputs(const Expr& recipe, std::vector<int>& reads) {
  if (recipe.op() == ScalarOp::input) return ++reads[recipe.input_index()] == 1;
  return recipe.op() == ScalarOp::add &&
         std::ranges::all_of(recipe.args(), [&](const Expr& arg) { return only_adds_inputs(arg, reads); });
}

/// The map, if it adds up whole arrays, each of them once, and then perhaps reduces by adding.
const Map* as_addition(const Trace& trace, const Task& task) {
  const Map* map = task.as<Map>();
  if (!map || task.is_steady || task.outputs.size() != 1 || has_effect(trace, task) || map->shape.size() == 0)
    return nullptr;
  const DType dtype = map->outputs[0].dtype();
  if (dtype != DType::float32 && dtype != DType::float64) return nullptr;
  if (map->reduction && map->reduction->op != ReduceOp::sum) return nullptr;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const Array& input = trace.arrays[task.inputs[i]];
    if (!is_dense(map->inputs[i].layout, map->shape) || input.shape.size() != map->shape.size()) return nullptr;
  }
  std::vector<int> reads(task.inputs.size());
  return only_adds_inputs(map->outputs[0], reads) && std::ranges::count(reads, 0) == 0 ? map : nullptr;
}

bool is_constant_zeros(const Array& array) {
  return array.source == Array::Source::constant && is_plain(array.dtype) &&
         std::ranges::all_of(array.constant.bytes(), [](std::byte byte) { return byte == std::byte{0}; });
}

/// The gradient of reading a list's item is added to the item so far, which is nearly always unset, and so zeros.
/// Whatever reads such a sum reads its other term instead.
void skip_sums_with_zeros(Trace& trace) {
  std::vector<bool> is_zeros(trace.arrays.size());
  std::transform(trace.arrays.begin(), trace.arrays.end(), is_zeros.begin(), is_constant_zeros);
  std::vector<ArrayId> same(trace.arrays.size());
  std::iota(same.begin(), same.end(), 0);
  for (Task& task : trace.tasks) {
    if (!task.primitive) continue;
    for (ArrayId& input : task.inputs) input = same[input];
    if (task.as<Copy>()) is_zeros[task.outputs[0]] = is_zeros[task.inputs[0]];
    const Map* sum = task.inputs.size() == 2 ? as_addition(trace, task) : nullptr;
    if (!sum || sum->reduction) continue;
    const bool is_first = is_zeros[task.inputs[0]];
    const ArrayId term = task.inputs[is_first ? 1 : 0];
    // A variable's contents last only until it is written.
    if ((is_first || is_zeros[task.inputs[1]]) && trace.arrays[term].source == Array::Source::computed) {
      same[task.outputs[0]] = term;
    }
  }
}

/// Whether the task sums the rows of one matrix: every reduced axis comes before every kept one.
bool sums_rows(const Trace& trace, const Task& task) {
  const Map* map = as_addition(trace, task);
  return map && map->reduction && task.inputs.size() == 1 &&
         std::ranges::is_sorted(map->reduction->axes, std::greater());
}

/// A product of the form aᵀb, which is a sum over the rows of both: a weight's gradient.
const MatMul* as_sum_over_rows(const Task& task) {
  const MatMul* product = task.as<MatMul>();
  return product && product->transpose_a && !product->transpose_b && !task.is_steady ? product : nullptr;
}

bool has_dense_batches(const MatMul& product) {
  const Dims dense = dense_strides(product.batch);
  for (int axis = 0; axis < product.batch.rank(); ++axis) {
    if (product.batch[axis] > 1 && (product.a_batch_strides[axis] != dense[axis] * product.m * product.k ||
                                    product.b_batch_strides[axis] != dense[axis] * product.n * product.k)) {
      return false;
    }
  }
  return true;
}

/// Turns a sum of products aᵀb into one product of the stacked sides, and likewise a sum of sums of rows.
class SumMerger {
 public:
  explicit SumMerger(Trace& trace)
      : trace_(trace), uses_(trace.count_uses()), producers_(find_producers(trace)), is_inner_(trace.tasks.size()) {}

  void run() {
    std::vector<std::vector<Task>> replacements(trace_.tasks.size());
    for (size_t i = trace_.tasks.size(); i-- > 0;) {
      const Task& task = trace_.tasks[i];
      const Map* addition = is_inner_[i] ? nullptr : as_addition(trace_, task);
      if (!addition) continue;
      TaskWriter writer(trace_, replacements[i], task.origin);
      addition->reduction ? merge_batch(task, writer) : merge_terms(task, writer);
    }
    if (std::ranges::all_of(replacements, &std::vector<Task>::empty)) return;
    std::vector<Task> tasks;
    for (size_t i = 0; i < replacements.size(); ++i) {
      if (replacements[i].empty()) tasks.push_back(std::move(trace_.tasks[i]));
      std::ranges::move(replacements[i], std::back_inserter(tasks));
    }
    trace_.tasks = std::move(tasks);
  }

 private:
  /// The task that makes `array`, if nothing else needs that.
  const Task* sole_source(ArrayId array) const {
    return uses_[array] == 1 && producers_[array] != no_task ? &trace_.tasks[producers_[array]] : nullptr;
  }

  void merge_batch(const Task& reduction, TaskWriter& writer) {
    const Task* source = sums_rows(trace_, reduction) ? sole_source(reduction.inputs[0]) : nullptr;
    const MatMul* batched = source ? as_sum_over_rows(*source) : nullptr;
    if (!batched || !has_dense_batches(*batched) ||
        trace_.arrays[reduction.outputs[0]].shape.size() != batched->m * batched->n) {
      return;
    }
    const MatMul product{batched->dtype, batched->m, batched->n, batched->k * batched->batch.size(), true};
    writer.add(product, source->inputs, product.dtype, 0, reduction.outputs[0]);
    writer.last().absorb(*source);
  }

  std::vector<ArrayId> find_terms(const Task& sum) {
    std::vector<ArrayId> terms;
    std::vector<ArrayId> pending(sum.inputs.rbegin(), sum.inputs.rend());
    while (!pending.empty()) {
      const ArrayId array = pending.back();
      pending.pop_back();
      const Task* source = sole_source(array);
      const Map* addition = source ? as_addition(trace_, *source) : nullptr;
      if (!addition || addition->reduction) {
        terms.push_back(array);
        continue;
      }
      is_inner_[producers_[array]] = true;
      pending.insert(pending.end(), source->inputs.rbegin(), source->inputs.rend());
    }
    return terms;
  }

  /// Whether stacking its sides costs less than writing and adding its result.
  static bool is_thin(const MatMul& p) { return p.batch.size() == 1 && p.k * (p.m + p.n) < 2 * p.m * p.n; }

  /// A long sum gains nothing from being stacked, and is better left to join the map that makes its terms.
  bool sums_few_rows(const Task& task) const {
    constexpr int64_t max_rows = 512;
    const auto size_of = [&](ArrayId array) { return trace_.arrays[array].shape.size(); };
    return sums_rows(trace_, task) && size_of(task.inputs[0]) / size_of(task.outputs[0]) <= max_rows;
  }

  size_t input_bytes(std::span<const Task* const> tasks) const {
    size_t bytes = 0;
    for (const Task* task : tasks) {
      for (const ArrayId input : task->inputs) bytes += trace_.arrays[input].bytes();
    }
    return bytes;
  }

  void merge_terms(const Task& sum, TaskWriter& writer) {
    constexpr size_t min_row_sums = 4;
    constexpr size_t max_other_terms = 8;
    std::vector<const Task*> products;
    std::vector<const Task*> row_sums;
    std::vector<ArrayId> others;
    for (const ArrayId term : find_terms(sum)) {
      const Task* source = sole_source(term);
      const MatMul* product = source ? as_sum_over_rows(*source) : nullptr;
      if (product && is_thin(*product) && (products.empty() || products[0]->as<MatMul>()->m == product->m)) {
        products.push_back(source);
      } else if (source && sums_few_rows(*source)) {
        row_sums.push_back(source);
      } else {
        others.push_back(term);
      }
    }
    if ((products.size() < 2 && row_sums.size() < min_row_sums) || others.size() > max_other_terms) return;
    if (std::max(input_bytes(products), input_bytes(row_sums)) > max_piled_bytes) return;

    const int64_t size = trace_.arrays[sum.outputs[0]].shape.size();
    if (!products.empty()) {
      MatMul product = *products[0]->as<MatMul>();
      product.k = 0;
      for (const Task* part : products) product.k += part->as<MatMul>()->k;
      others.push_back(
          writer.add(product, {stack(products, 0, writer), stack(products, 1, writer)}, product.dtype, size));
      writer.last().absorb(*products[0]);
    }
    if (!row_sums.empty()) {
      others.push_back(writer.sum_rows(stack(row_sums, 0, writer), size));
      writer.last().absorb(*row_sums[0]);
    }
    writer.sum(std::move(others), sum.outputs[0]);
  }

  static ArrayId stack(std::span<const Task* const> tasks, size_t input, TaskWriter& writer) {
    std::vector<ArrayId> pieces;
    for (const Task* task : tasks) pieces.push_back(task->inputs[input]);
    return writer.concat(std::move(pieces));
  }

  Trace& trace_;
  std::vector<int> uses_;
  std::vector<int> producers_;
  std::vector<bool> is_inner_;  // By task: it is part of a later sum.
};

/// What products must agree on to be stacked: the right side, and how it is read.
using RightSide = std::tuple<ArrayId, int64_t, int64_t, bool>;

std::optional<RightSide> right_side_of_thin_product(const Task& task) {
  constexpr int64_t max_rows = 64;
  const MatMul* p = task.as<MatMul>();
  if (!p || task.is_steady || p->batch.size() != 1 || p->transpose_a || p->m > max_rows) return std::nullopt;
  return RightSide{task.inputs[1], p->n, p->k, p->transpose_b};
}

/// Stacks the products with one right side that do not depend on each other, as a recurrent layer's products with its
/// inputs do not. What needs their results moves behind the last of them.
void stack_products(Trace& trace, const RightSide& side) {
  std::vector<bool> waits(trace.arrays.size());
  std::vector<bool> is_later(trace.tasks.size());
  std::vector<size_t> members;
  size_t stack_bytes = 0;
  bool effect_waits = false;
  for (size_t i = 0; i < trace.tasks.size() && stack_bytes < max_piled_bytes; ++i) {
    const Task& task = trace.tasks[i];
    is_later[i] = std::ranges::any_of(task.inputs, [&](ArrayId input) { return waits[input]; });
    if (has_effect(trace, task)) is_later[i] = effect_waits = effect_waits || is_later[i];
    const bool is_member = !is_later[i] && right_side_of_thin_product(task) == side;
    if (is_member) {
      members.push_back(i);
      stack_bytes += trace.arrays[task.inputs[0]].bytes() + trace.arrays[task.outputs[0]].bytes();
    }
    for (const ArrayId output : task.outputs) waits[output] = is_member || is_later[i];
  }
  if (members.size() < 2) return;

  std::vector<Task> tasks;
  std::vector<Task> later;
  std::vector<Task> products;
  for (size_t i = 0; i <= members.back(); ++i) {
    (i == members[products.size()] ? products : is_later[i] ? later : tasks).push_back(std::move(trace.tasks[i]));
  }
  TaskWriter writer(trace, tasks, products[0].origin);
  MatMul product = *products[0].as<MatMul>();
  product.m = 0;
  std::vector<ArrayId> lefts;
  for (const Task& part : products) {
    product.m += part.as<MatMul>()->m;
    lefts.push_back(part.inputs[0]);
  }
  const ArrayId result =
      writer.add(product, {writer.concat(std::move(lefts)), std::get<0>(side)}, product.dtype, product.m * product.n);
  Range part;
  for (const Task& member : products) {
    part = {part.end, part.end + member.as<MatMul>()->m * product.n};
    writer.slice(result, part, member.outputs[0]);
  }
  std::ranges::move(later, std::back_inserter(tasks));
  std::ranges::move(std::span(trace.tasks).subspan(members.back() + 1), std::back_inserter(tasks));
  trace.tasks = std::move(tasks);
}

void stack_all_products(Trace& trace) {
  constexpr int min_products = 3;
  constexpr int max_attempts = 64;  // Each takes a pass over the tasks.
  std::map<RightSide, int> counts;
  for (const Task& task : trace.tasks) {
    if (const std::optional<RightSide> side = right_side_of_thin_product(task)) ++counts[*side];
  }
  int attempts = 0;
  for (const auto& [side, count] : counts) {
    if (count >= min_products && ++attempts <= max_attempts) stack_products(trace, side);
  }
}

/// Several merged products often stack the same arrays.
void share_stacks(Trace& trace) {
  std::map<std::vector<ArrayId>, ArrayId> stacks;
  std::map<ArrayId, ArrayId> twins;
  for (Task& task : trace.tasks) {
    if (!task.primitive || task.is_steady) continue;
    for (ArrayId& input : task.inputs) {
      if (const auto twin = twins.find(input); twin != twins.end()) input = twin->second;
    }
    if (const Concat* concat = task.as<Concat>(); concat && concat->rows == 1) {
      twins[task.outputs[0]] = stacks.try_emplace(task.inputs, task.outputs[0]).first->second;
    }
  }
}

}  // namespace

void merge_products(Trace& trace) {
  SumMerger(trace).run();
  skip_sums_with_zeros(trace);
  stack_all_products(trace);
  share_stacks(trace);
}

}  // namespace runnel
