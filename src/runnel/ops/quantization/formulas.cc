#include "runnel/ops/quantization/formulas.h"

#include <cmath>
#include <memory>
#include <mutex>

#include "runnel/base/memory.h"
#include "runnel/compute/scalar_op.h"
#include "runnel/compute/step.h"
#include "runnel/graph/tensor_guard.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

/// A script with its primitives prepared, and what it assumes.
class PreparedScript {
 public:
  PreparedScript(Formulas::Script script, const KernelContext& c)
      : script_(std::move(script)), output_shape_(c.output_shape(0)), threads_(c.pool().threads()) {
    for (int i = 0; i < c.input_count(); ++i) guards_.emplace_back(c.input(i));
    for (const int input : script_.pinned_inputs) guards_[input].pin(c.input(input));
    for (const Formulas::Action& action : script_.actions) {
      steps_.push_back(action.primitive ? prepare_primitive(*action.primitive, {.threads = threads_}) : Step());
    }
  }

  bool matches(const KernelContext& c) const {
    for (int i = 0; i < c.input_count(); ++i) {
      if (!guards_[i].matches(c.input(i))) return false;
    }
    return c.output_shape(0) == output_shape_ && c.pool().threads() == threads_;
  }

  void run(KernelContext& c) const {
    for (const Formulas::Check& check : script_.checks) check(c);
    Arrays arrays{c, std::vector<Tensor>(steps_.size()), SmallVector<const void*, 32>()};
    for (int i = 0; i < c.input_count(); ++i) arrays.data.push_back(c.input(i).data());
    SmallVector<bool, 4> is_set(c.output_count(), false);
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Formulas::Action& action = script_.actions[i];
      const auto output = std::ranges::find(script_.outputs, std::ssize(arrays.data)) - script_.outputs.begin();
      if (!action.primitive) {
        arrays.data.push_back((arrays.results[i] = compute(action, arrays)).data());
      } else if (output < c.output_count()) {
        is_set[output] = true;
        run_step(i, arrays.results[i] = c.output(static_cast<int>(output)), arrays);
      } else {
        run_step(i, arrays.results[i] = Tensor(action.result.dtype, action.result.shape), arrays);
      }
    }
    for (int i = 0; i < c.output_count(); ++i) {
      if (!is_set[i]) c.set_output(i, arrays[script_.outputs[i]].reshaped(c.output_shape(i)));
    }
  }

 private:
  struct Arrays {
    KernelContext& context;
    std::vector<Tensor> results;
    SmallVector<const void*, 32> data;  // Of the arrays that exist so far.

    const Tensor& operator[](int array) const {
      return array < context.input_count() ? context.input(array) : results[array - context.input_count()];
    }
  };

  static Tensor compute(const Formulas::Action& action, const Arrays& arrays) {
    std::vector<Tensor> inputs;
    inputs.reserve(action.inputs.size());
    for (const Formulas::View& view : action.inputs) inputs.push_back(arrays[view.array].reshaped(view.spec.shape));
    return action.computation(inputs, arrays.context.pool());
  }

  void run_step(size_t index, Tensor& result, Arrays& arrays) const {
    thread_local ScratchBuffer scratch;
    SmallVector<const void*, 16> inputs;
    for (const Formulas::View& view : script_.actions[index].inputs) inputs.push_back(arrays.data[view.array]);
    void* const outputs[] = {result.data()};
    steps_[index].run({inputs, outputs, scratch.reserve(steps_[index].scratch_bytes), arrays.context.pool()});
    arrays.data.push_back(result.data());
  }

  Formulas::Script script_;
  std::vector<Step> steps_;
  std::vector<TensorGuard> guards_;
  Shape output_shape_;
  int threads_;
};

/// Writing and preparing a script takes tens of microseconds, which is far longer than it takes to run on small arrays.
class RecentScripts {
 public:
  RecentScripts(Attrs attrs, Definition definition) : attrs_(std::move(attrs)), definition_(std::move(definition)) {}

  std::shared_ptr<const PreparedScript> find(const KernelContext& c) {
    constexpr size_t capacity = 32;
    const std::scoped_lock lock(mutex_);
    for (const auto& script : scripts_) {
      if (script->matches(c)) return script;
    }
    Formulas formulas(attrs_, c);
    definition_(formulas);
    if (scripts_.size() == capacity) scripts_.pop_back();
    return *scripts_.insert(scripts_.begin(), std::make_shared<const PreparedScript>(formulas.take_script(), c));
  }

 private:
  Attrs attrs_;
  Definition definition_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<const PreparedScript>> scripts_;
};

}  // namespace

struct Formulas::MapBuilder {
  Map map;
  std::vector<View> arrays;
  std::unordered_map<const void*, Expr> done;

  Expr read(int array, DType dtype, const Shape& shape) {
    map.inputs.push_back({dtype, broadcast_strides(shape, map.shape)});
    arrays.push_back({array, {dtype, shape}});
    return Expr::input(static_cast<int>(arrays.size()) - 1, dtype);
  }
};

Formulas::Formulas(const ShapeContext& context)
    : attrs_(context.attrs()), shape_context_(&context), input_count_(context.input_count()) {
  for (int i = 0; i < context.input_count(); ++i) views_.push_back({i, {context.dtype(i), context.shape(i)}});
  for (int i = 0; i < context.output_count(); ++i) outputs_.push_back({context.output_dtype(i), context.output(i)});
}

Formulas::Formulas(const Attrs& attrs, const KernelContext& context)
    : attrs_(attrs), kernel_(&context), input_count_(context.input_count()) {
  for (int i = 0; i < input_count_; ++i) views_.push_back({i, {context.input(i).dtype(), context.input(i).shape()}});
  for (int i = 0; i < context.output_count(); ++i) {
    outputs_.push_back({context.output_dtype(i), context.output_shape(i)});
  }
}

Expr Formulas::input_along(int input, int64_t axis, int rank) {
  if (shape(input).is_scalar()) return this->input(input);
  return reshaped(this->input(input), with_size(Dims(rank, 1), static_cast<int>(axis), shape(input).size()));
}

Expr Formulas::reshaped(const Expr& value, const Shape& shape) {
  return add_view(array_of(value), {value.dtype(), shape});
}

Expr Formulas::reduced(ReduceOp op, const Expr& value, const Shape& kept) {
  const Shape shape = facts_of(value).shape;
  Map::Reduction reduction{op};
  for (int axis = -shape.rank(); axis < 0; ++axis) reduction.axes.push_back(axis < -kept.rank() || kept[axis] == 1);
  return add_view(add_map(value, shape, reduction, kept), {value.dtype(), kept});
}

Expr Formulas::applied(Primitive primitive, std::span<const Expr> inputs, const TensorSpec& result) {
  return add_view(add({.primitive = std::move(primitive), .inputs = views_of(inputs), .result = result}), result);
}

Expr Formulas::computed(std::span<const Expr> inputs, const TensorSpec& result, Computation computation) {
  return add_view(add({.computation = std::move(computation), .inputs = views_of(inputs), .result = result}), result);
}

Expr Formulas::constant(const Tensor& tensor) {
  return computed({}, {tensor.dtype(), tensor.shape()},
                  [tensor](std::span<const Tensor>, ThreadPool&) { return tensor; });
}

int64_t Formulas::pinned_index(int input) {
  script_.pinned_inputs.push_back(input);
  return kernel_->input(input).as_index();
}

void Formulas::set_outputs(const std::vector<Expr>& values) {
  for (int output = 0; output < std::ssize(values); ++output) {
    const DType dtype = output_dtype(output);
    // Only the casts to and from int32 are vectorized.
    const bool goes_through_int = quantized.contains(dtype) && floats.contains(values[output].dtype());
    const Expr value = cast(goes_through_int ? as_int(values[output]) : values[output], dtype);
    const Shape& wanted = output_shape(output);
    const bool is_full = facts_of(value).shape.size() == wanted.size();
    script_.outputs.push_back(is_full ? array_of(value) : add_map(value, wanted, std::nullopt, wanted));
  }
}

std::vector<Formulas::View> Formulas::views_of(std::span<const Expr> values) {
  std::vector<View> views;
  for (const Expr& value : values) views.push_back({array_of(value), {value.dtype(), facts_of(value).shape}});
  return views;
}

Formulas::Facts& Formulas::facts_of(const Expr& value) {
  if (const auto found = facts_.find(value.identity()); found != facts_.end()) return found->second;
  Facts facts{.node = value};
  if (value.op() == ScalarOp::input) {
    facts.view = value.input_index();
    facts.shape = views_[value.input_index()].spec.shape;
  }
  for (const Expr& arg : value.args()) facts.shape = broadcast(facts.shape, facts_of(arg).shape);
  return facts_.emplace(value.identity(), std::move(facts)).first->second;
}

Expr Formulas::add_view(int array, TensorSpec spec) {
  views_.push_back({array, std::move(spec)});
  return input(static_cast<int>(views_.size()) - 1);
}

int Formulas::array_of(const Expr& value) {
  Facts& facts = facts_of(value);
  if (!facts.view) {
    const int array = add_map(value, facts.shape, std::nullopt, facts.shape);
    facts.view = add_view(array, {value.dtype(), facts.shape}).input_index();
  }
  return views_[*facts.view].array;
}

int Formulas::add_map(const Expr& value, const Shape& shape, std::optional<Map::Reduction> reduction,
                      const Shape& result) {
  MapBuilder builder{.map = {.shape = shape, .reduction = std::move(reduction)}};
  builder.map.outputs = {lowered(value, builder)};
  return add(
      {.primitive = std::move(builder.map), .inputs = std::move(builder.arrays), .result = {value.dtype(), result}});
}

int Formulas::add(Action action) {
  script_.actions.push_back(std::move(action));
  return input_count_ + static_cast<int>(script_.actions.size()) - 1;
}

Expr Formulas::lowered(const Expr& value, MapBuilder& builder) {
  if (value.op() == ScalarOp::constant) return value;
  if (const auto found = builder.done.find(value.identity()); found != builder.done.end()) return found->second;
  const Facts& facts = facts_of(value);
  // A map computes its scalars only once for each run of blocks, so a step of their own pays only in a long one.
  constexpr int64_t long_map = 1 << 16;
  const int64_t whole = builder.map.shape.size();
  const bool is_repeated = facts.shape.size() < whole && (facts.shape.size() > 1 || whole >= long_map);
  const auto rebuilt = [&] {
    std::vector<Expr> args;
    for (const Expr& arg : value.args()) args.push_back(lowered(arg, builder));
    return Expr::apply(value.op(), value.dtype(), std::move(args));
  };
  const Expr result = facts.view || is_repeated ? builder.read(array_of(value), value.dtype(), facts.shape) : rebuilt();
  return builder.done.emplace(value.identity(), result).first->second;
}

OpSpec staged_op(std::string_view name, ShapeRule rule, const Definition& definition) {
  const auto write_stages = [definition](const ShapeContext& c) -> std::optional<Stages> {
    Formulas formulas(c);
    definition(formulas);
    Formulas::Script script = formulas.take_script();
    Stages stages(c);
    for (Formulas::Action& action : script.actions) {
      std::vector<int> inputs;
      inputs.reserve(action.inputs.size());
      for (const Formulas::View& view : action.inputs) inputs.push_back(view.array);
      stages.add(std::move(action.primitive).value(), std::move(inputs), action.result);
    }
    stages.outputs = std::move(script.outputs);
    return stages;
  };
  return {.name = name, .shape = std::move(rule), .stages = write_stages};
}

OpSpec running_op(std::string_view name, ShapeRule rule, const Definition& definition) {
  const auto kernel = [definition](const Attrs& attrs) -> Kernel {
    return
        [scripts = std::make_shared<RecentScripts>(attrs, definition)](KernelContext& c) { scripts->find(c)->run(c); };
  };
  return {.name = name, .shape = std::move(rule), .kernel = kernel};
}

Expr clamped(const Expr& x, const ExprOrNumber& low, const ExprOrNumber& high) {
  return max(min(x, high.beside(x)), low.beside(x));
}

Expr round_away(const Expr& x) {
  // Adding a whole half would round the number just below a half up to one.
  const double nearly_half = x.dtype() == DType::float64 ? std::nextafter(0.5, 0.0) : std::nextafter(0.5F, 0.0F);
  return copy_sign(floor(abs(x) + nearly_half), x);
}

Expr round_towards_zero(const Expr& x) { return copy_sign(floor(abs(x)), x); }

}  // namespace runnel
