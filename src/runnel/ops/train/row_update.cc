#include "runnel/ops/train/row_update.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/array/scatter.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// Narrow rows are copied side by side into batches of this many elements, which stay in the first-level cache.
constexpr int64_t batch_elements = 1024;
/// From this width on, a call of the recipe for each row costs less than those copies.
constexpr int64_t wide_row = 256;
/// Up to this width, plain arithmetic on each element costs less than they do, above all where a row comes many times.
constexpr int64_t tiny_row = 2;

using SharedStep = std::shared_ptr<const Step>;

/// The update's recipe, prepared for runs of each length that has been asked for. Concurrent runs share it.
class StepCache {
 public:
  StepCache(const VariableUpdate& update, Attrs attrs) : update_(update), attrs_(std::move(attrs)) {}

  /// `dtypes` are those of the recipe's inputs, which never change.
  SharedStep get(std::span<const DType> dtypes, int64_t length, double constant) {
    constexpr size_t most_kept = 64;
    const std::scoped_lock lock(mutex_);
    if (steps_.size() > most_kept) steps_.clear();
    SharedStep& step = steps_[{length, std::bit_cast<uint64_t>(constant)}];
    if (!step) step = std::make_shared<const Step>(prepare(describe(dtypes, length, constant), {}));
    return step;
  }

 private:
  Map describe(std::span<const DType> dtypes, int64_t length, double constant) const {
    Map map{.shape = {length}};
    std::vector<Expr> inputs;
    for (int input = 0; input < std::ssize(dtypes); ++input) {
      inputs.push_back(Expr::input(input, dtypes[input]));
      map.inputs.push_back({dtypes[input], {.strides = {update_.is_scalar(input) ? 0 : 1}}});
    }
    map.outputs = update_.recipes(inputs, attrs_, constant);
    return map;
  }

  VariableUpdate update_;
  Attrs attrs_;
  std::mutex mutex_;
  std::map<std::pair<int64_t, uint64_t>, SharedStep> steps_;
};

/// One run of a sparse op. An *entry* is a row of the gradient, which goes with one of the `rows`.
struct Job {
  StepCache& steps;
  const ElementLoop& element_loop;
  int gradient_input = 0;
  SmallVector<DType, 12> dtypes;  // These three follow the recipe's inputs.
  SmallVector<double, 12> numbers;
  SmallVector<const void*, 12> inputs;
  SmallVector<std::byte*, 4> variables;
  Dims rows;
  int64_t width = 0;
  int64_t row_bytes = 0;
  double constant = 0;

  SharedStep step_for(int64_t length) const { return steps.get(dtypes, length, constant); }
  const std::byte* gradient_of(int64_t entry) const {
    return static_cast<const std::byte*>(inputs[gradient_input]) + entry * row_bytes;
  }
  /// Rows lie anywhere, so the processor cannot foresee them. It does follow a long one once that has begun.
  void prefetch(int64_t entry) const {
    constexpr int64_t longest_bytes = 8 * cache_line_bytes;
    for (const std::byte* variable : variables) {
      const std::byte* row = variable + rows[entry] * row_bytes;
      for (int64_t at = 0; at < std::min(row_bytes, longest_bytes); at += cache_line_bytes)
        __builtin_prefetch(row + at);
    }
  }
};

/// The recipe's arguments, of which only the arrays move from call to call.
class Call {
 public:
  explicit Call(const Job& job) : inputs_(job.inputs), outputs_(job.variables.size()), gradient_(job.gradient_input) {}

  void set_variable(size_t number, void* elements) { inputs_[number] = outputs_[number] = elements; }
  void set_gradient(const void* elements) { inputs_[gradient_] = elements; }
  void run(const Step& step, ThreadPool& pool) {
    step.run({.inputs = inputs_, .outputs = outputs_, .scratch = scratch_.reserve(step.scratch_bytes), .pool = pool});
  }

 private:
  SmallVector<const void*, 12> inputs_;
  SmallVector<void*, 4> outputs_;
  int gradient_;
  ScratchBuffer scratch_;
};

void update_in_place(const Job& job, std::span<const int64_t> entries, ThreadPool& pool) {
  const SharedStep step = job.step_for(job.width);
  Call call(job);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + 1 < entries.size()) job.prefetch(entries[i + 1]);
    const int64_t offset = job.rows[entries[i]] * job.row_bytes;
    for (size_t v = 0; v < job.variables.size(); ++v) call.set_variable(v, job.variables[v] + offset);
    call.set_gradient(job.gradient_of(entries[i]));
    call.run(*step, pool);
  }
}

/// Calls `work` with the bytes of a row. For one word they are a constant, which makes each copy a single move.
template <class Work>
void with_row_bytes(int64_t bytes, const Work& work) {
  if (bytes == 4) return work(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return work(std::integral_constant<int64_t, 8>());
  work(bytes);
}

/// Updates copies of narrow rows, many with each call of the recipe.
class Batcher {
 public:
  explicit Batcher(const Job& job)
      : job_(job),
        call_(job),
        batch_rows_(batch_elements / job.width),
        buffer_bytes_(batch_elements * job.row_bytes / job.width),
        buffers_(Tensor::zeros(DType::uint8, {(std::ssize(job.variables) + 1) * buffer_bytes_})),
        first_buffer_(buffers_.bytes().data()) {
    for (size_t v = 0; v < job.variables.size(); ++v) call_.set_variable(v, buffer(v));
    call_.set_gradient(buffer(job.variables.size()));
  }

  /// No two of the entries may have the same row.
  void update(std::span<const int64_t> entries) {
    while (!entries.empty()) {
      const std::span<const int64_t> batch = entries.first(std::min(batch_rows_, entries.size()));
      entries = entries.subspan(batch.size());
      with_row_bytes(job_.row_bytes, [&](auto bytes) {
        gather(batch, entries, bytes);
        call_.run(step_covering(batch.size() * job_.width), ThreadPool::serial());
        scatter(batch, bytes);
      });
    }
  }

 private:
  std::byte* buffer(size_t number) { return first_buffer_ + number * buffer_bytes_; }

  /// Lengths are rounded up to a power of two, so that few steps are needed. What lies past the batch is never stored.
  const Step& step_covering(uint64_t elements) {
    const uint64_t length = std::bit_ceil(std::max<uint64_t>(elements, 16));
    SharedStep& step = steps_[std::countr_zero(length)];
    if (!step) step = job_.step_for(static_cast<int64_t>(length));
    return *step;
  }

  void gather(std::span<const int64_t> batch, std::span<const int64_t> later, auto bytes) {
    // The copies of short rows are so few instructions that the processor overlaps their misses by itself.
    const size_t fetched = std::cmp_less(int64_t{bytes}, cache_line_bytes) ? 0 : std::min(batch.size(), later.size());
    const int64_t* rows = job_.rows.data();
    for (size_t v = 0; v < job_.variables.size(); ++v) {
      const std::byte* variable = job_.variables[v];
      std::byte* to = buffer(v);
      for (size_t i = 0; i < batch.size(); ++i)
        copy_row_bytes(variable + rows[batch[i]] * bytes, to + i * bytes, bytes);
    }
    const std::byte* gradient = job_.gradient_of(0);
    std::byte* to = buffer(job_.variables.size());
    for (size_t i = 0; i < batch.size(); ++i) {
      if (i < fetched) job_.prefetch(later[i]);
      copy_row_bytes(gradient + batch[i] * bytes, to + i * bytes, bytes);
    }
  }

  void scatter(std::span<const int64_t> batch, auto bytes) {
    const int64_t* rows = job_.rows.data();
    for (size_t v = 0; v < job_.variables.size(); ++v) {
      std::byte* variable = job_.variables[v];
      const std::byte* from = buffer(v);
      for (size_t i = 0; i < batch.size(); ++i) {
        copy_row_bytes(from + i * bytes, variable + rows[batch[i]] * bytes, bytes);
      }
    }
  }

  const Job& job_;
  Call call_;
  size_t batch_rows_;
  int64_t buffer_bytes_;
  Tensor buffers_;  // One for each variable, and then the gradient's.
  std::byte* first_buffer_;
  std::array<SharedStep, std::bit_width(uint64_t{batch_elements})> steps_;
};

/// Well mixed in its high bits.
uint64_t hash_of(int64_t row) { return static_cast<uint64_t>(row) * 0x9e3779b97f4a7c15; }

/// Entries are dealt into rounds this many at a time, so that counts fit 16 bits and the tables stay in the cache.
constexpr size_t dealt_at_once = 2048;

/// Makes the first update of each row, then the second, and so on, so that no round has a row twice. Rows whose hashes
/// collide count as one, which only puts off an update.
void update_in_rounds(const Dims& rows, std::span<const int64_t> entries, Batcher& batcher) {
  const int bits = std::bit_width(entries.size() * 4 - 1);
  std::vector<uint16_t> times_seen(size_t{1} << bits);
  std::array<int64_t, dealt_at_once> dealt;
  struct Repeat {
    int64_t entry;
    uint16_t round;
  };
  std::array<Repeat, dealt_at_once> repeats;
  size_t first_count = 0;
  size_t repeat_count = 0;
  for (const int64_t entry : entries) {
    // Each goes to both lists and stays in one, which needs no branch.
    const uint16_t round = times_seen[hash_of(rows[entry]) >> (64 - bits)]++;
    dealt[first_count] = entry;
    repeats[repeat_count] = {entry, round};
    first_count += round == 0 ? 1 : 0;
    repeat_count += round == 0 ? 0 : 1;
  }
  batcher.update(std::span(dealt).first(first_count));

  // A counting sort, which moves each of `ends` from the start of its round to the end.
  std::vector<size_t> ends(repeat_count + 2);
  for (const Repeat& repeat : std::span(repeats).first(repeat_count)) ++ends[repeat.round + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  for (const Repeat& repeat : std::span(repeats).first(repeat_count)) dealt[ends[repeat.round]++] = repeat.entry;
  for (size_t round = 1; ends[round - 1] < repeat_count; ++round) {
    batcher.update(std::span(dealt).subspan(ends[round - 1], ends[round] - ends[round - 1]));
  }
}

/// Gives `update` the entries of the rows that one thread owns, in order and at most `dealt_at_once` at a time. Rows
/// that share a cache line mostly share an owner.
template <class Update>
void for_entries_of_share(const Job& job, int64_t share, int64_t shares, const Update& update) {
  const int shift = std::bit_width(cache_line_bytes / job.row_bytes);
  const std::span<const int64_t> rows = job.rows;
  std::array<int64_t, dealt_at_once> entries;
  for (int64_t entry = 0; entry < std::ssize(rows);) {
    size_t count = 0;
    for (; entry < std::ssize(rows) && count < entries.size(); ++entry) {
      entries[count] = entry;
      count += std::cmp_equal((hash_of(rows[entry] >> shift) >> 32) * shares >> 32, share) ? 1 : 0;
    }
    if (count > 0) update(std::span(entries).first(count));
  }
}

void update_share(const Job& job, int64_t share, int64_t shares, ThreadPool& pool) {
  if (job.width >= wide_row) {
    return for_entries_of_share(job, share, shares, [&](auto entries) { update_in_place(job, entries, pool); });
  }
  const DType dtype = job.dtypes[job.gradient_input];
  if (job.width <= tiny_row && (dtype == DType::float32 || dtype == DType::float64)) {
    return for_entries_of_share(job, share, shares, [&](auto entries) {
      job.element_loop(
          {dtype, job.numbers, job.variables, job.gradient_input, job.gradient_of(0), job.width, job.rows, entries});
    });
  }
  Batcher batcher(job);
  for_entries_of_share(job, share, shares, [&](auto entries) { update_in_rounds(job.rows, entries, batcher); });
}

void run(const Job& job, ThreadPool& pool) {
  // Measured in elements, with each row counting for a cache line more.
  constexpr int64_t worth_a_thread = 1 << 14;
  const int64_t count = std::ssize(job.rows);
  // A row that long is better split than owned.
  const int64_t wanted = job.width >= 4 * worth_a_thread ? 1 : count * (job.width + 16) / worth_a_thread;
  const int64_t shares = std::clamp<int64_t>(wanted, 1, pool.threads());
  if (shares == 1) return update_share(job, 0, 1, pool);
  pool.run(shares, [&](int64_t share) { update_share(job, share, shares, ThreadPool::serial()); });
}

/// Zero for a complex number, which only the recipe reads.
double number_in(const Tensor& scalar) {
  if (scalar.dtype() == DType::int64) return static_cast<double>(scalar.item<int64_t>());
  return floats.contains(scalar.dtype()) ? real_scalar(scalar) : 0;
}

/// One of the sparse ops.
struct RowOp {
  VariableUpdate update;
  std::string_view name;
  EmptyRows empty_rows;

  int indices_input() const { return update.delta_input + 1; }
  const std::string& input_name(int input) const { return op_named(name).signature.inputs[input].name; }

  /// Gives what is known of the variables' shape.
  Shape check_variables(std::span<const TensorSpec> variables, DType dtype, const Shape& gradient) const {
    Shape shape = Shape::unknown_rank();
    for (int input = 0; input < update.variable_count; ++input) {
      check_variable_type(variables[input].dtype, dtype);
      if (!variables[input].shape.compatible_with(shape)) {
        throw InvalidArgument("variable input '{}' has shape {}, but those before it have {}. They must be the same.",
                              input_name(input), variables[input].shape, shape);
      }
      shape = merge(shape, variables[input].shape);
    }
    if (shape.is_scalar()) throw InvalidArgument("the variable is a scalar, and so has no rows to update");
    if (!gradient.has_rank()) return shape;
    const Shape rows = with_size(gradient, 0, unknown);
    if (!rows.compatible_with(shape)) {
      throw InvalidArgument("the gradient, of shape {}, must be rows of the variable, of shape {}", gradient, shape);
    }
    return merge(shape, rows);
  }

  void rule(ShapeContext& c) const {
    const Code if_unset = c.is_ref(0) ? Code::failed_precondition : update.if_unset;
    std::vector<TensorSpec> variables(update.variable_count);
    for (int input = 0; input < update.variable_count; ++input)
      variables[input] = variable_contents(c, input, if_unset);
    const Shape& gradient = c.with_min_rank(update.delta_input, 1, "grad");
    if (!c.with_rank(indices_input(), 1, "indices").compatible_with({gradient[0]})) {
      throw InvalidArgument("the gradient has {} rows, but there are {} indices. Give one for each row.", gradient[0],
                            c.shape(indices_input())[0]);
    }
    for (int input = update.variable_count; input < c.input_count(); ++input) {
      if (input == update.delta_input || input == indices_input() || c.shape(input).rank() <= 0) continue;
      c.with_rank(input, 0, input_name(input));
    }
    const Shape shape = check_variables(variables, c.dtype(update.delta_input), gradient);
    if (c.is_ref(0)) c.set_output(0, shape);
  }

  /// Fills in all that does not depend on the variables.
  Job start_job(const KernelContext& c, const Attrs& attrs, StepCache& steps, const ElementLoop& element_loop) const {
    const Tensor& gradient = c.input(update.delta_input);
    if (!(floats | complexes).contains(gradient.dtype())) throw_unsupported(gradient.dtype(), floats | complexes);
    Job job{.steps = steps,
            .element_loop = element_loop,
            .gradient_input = update.delta_input,
            .rows = c.input(indices_input()).as_indices()};
    job.width = without_axis(gradient.shape(), 0).size();
    job.row_bytes = multiply_sizes(job.width, static_cast<int64_t>(size_of(gradient.dtype())));
    if (job.width == 0 && empty_rows == EmptyRows::refused) {
      throw InvalidArgument("the gradient has shape {}, but its rows must not be empty", gradient.shape());
    }
    for (int input = 0; input < c.input_count(); ++input) {
      if (input == indices_input()) continue;
      const int number = static_cast<int>(job.inputs.size());
      job.numbers.push_back(update.is_scalar(number) ? number_in(c.input(input)) : 0);
      job.dtypes.push_back(input < update.variable_count ? gradient.dtype() : c.input(input).dtype());
      job.inputs.push_back(c.input(input).data());
    }
    if (update.check_scalars && !floats.contains(gradient.dtype())) throw_unsupported(gradient.dtype(), floats);
    if (update.check_scalars) update.check_scalars(job.numbers, attrs);
    if (update.constant_input) job.constant = job.numbers[*update.constant_input];
    return job;
  }

  void kernel(KernelContext& c, const Attrs& attrs, StepCache& steps, const ElementLoop& element_loop) const {
    Job job = start_job(c, attrs, steps, element_loop);
    SmallVector<VariableState*, 4> variables;
    for (int input = 0; input < update.variable_count; ++input) variables.push_back(&c.variable(input));
    VariableLock lock(variables);
    // Another run may have replaced a value since the rule ran.
    std::vector<TensorSpec> held;
    held.reserve(variables.size());
    for (const VariableState* variable : variables) {
      const Tensor& value = lock.value(*variable);
      if (!value.valid()) variable->throw_unset();
      held.push_back({value.dtype(), value.shape()});
    }
    Tensor gradient = c.input(update.delta_input);
    check_rows(job.rows, check_variables(held, gradient.dtype(), gradient.shape())[0]);
    if (c.output_count() > 0) c.set_output(0, c.input(0));
    if (gradient.size() == 0) return;

    for (VariableState* variable : variables) {
      Tensor& value = lock.writable(*variable);
      gradient = apart_from(value, gradient);
      job.variables.push_back(value.bytes().data());
    }
    job.inputs[update.delta_input] = gradient.data();
    run(job, c.pool());
  }
};

}  // namespace

void add_row_update_ops(OpTable& table, const VariableUpdate& update, const RowForms& forms,
                        ElementLoop (*element_loop)(const Attrs&)) {
  for (const std::string_view name : {forms.ref_op, forms.resource_op}) {
    if (name.empty()) continue;
    const RowOp op{update, name, forms.empty_rows};
    const auto kernel = [op, element_loop](const Attrs& attrs) -> Kernel {
      return [op, attrs, steps = std::make_shared<StepCache>(op.update, attrs),
              loop = element_loop(attrs)](KernelContext& c) { op.kernel(c, attrs, *steps, loop); };
    };
    table.push_back(
        {.name = name, .shape = [op](ShapeContext& c) { op.rule(c); }, .kernel = kernel, .gradient = no_gradient});
  }
}

}  // namespace runnel
