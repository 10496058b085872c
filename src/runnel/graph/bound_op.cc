#include "runnel/graph/bound_op.h"

#include <algorithm>

#include "runnel/base/denormals.h"
#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/graph/build_only.h"
#include "runnel/graph/tensor_guard.h"
#include "runnel/graph/variable_state.h"
#include "runnel/tensor/shape_hash.h"

namespace runnel {
namespace {

using Inputs = std::span<const KernelContext::Input>;

// An eager training step calls one op with as many shapes as the model has layers.
constexpr size_t remembered_shapes = 32;
// Where more shapes than that take turns, forgetting one at each miss would forget each just before it is needed.
constexpr int misses_to_forget = 8;

size_t hash_of_shapes(Inputs inputs) {
  size_t hash = 0;
  for (const KernelContext::Input& input : inputs) hash = hash_with_shape(hash, *input.tensor);
  return hash;
}

/// The type and shape of a value, or an invalid type if there is none.
TensorSpec spec_of(const Tensor& value) {
  return value.valid() ? TensorSpec{value.dtype(), value.shape()} : TensorSpec{};
}

void run_step(const Step& step, std::span<const void* const> from, std::span<void* const> to, ThreadPool& pool) {
  thread_local ScratchBuffer scratch;
  step.run({from, to, step.scratch_bytes > 0 ? scratch.reserve(step.scratch_bytes) : nullptr, pool});
}

/// Whether each value, or the variable that it is a handle to, has plain elements.
bool has_only_plain_arrays(std::span<const ValueInfo* const> inputs, std::span<const ValueInfo> outputs) {
  const auto is_plain_array = [](const ValueInfo& value) {
    const bool is_variable = value.dtype == DType::resource && !value.contents.empty();
    return !value.is_ref && is_plain(is_variable ? value.contents[0].dtype : value.dtype);
  };
  return std::ranges::all_of(inputs, [&](const ValueInfo* input) { return is_plain_array(*input); }) &&
         std::ranges::all_of(outputs, is_plain_array);
}

[[noreturn]] void throw_no_kernel(const Op& op) {
  if (op.signature.build_only) throw Unimplemented("the op cannot run: it {}", why_build_only(op));
  if (op.spec.traits.is_structure) throw Unimplemented("the op runs only in a graph");
  throw Unimplemented("the op has no kernel");
}

}  // namespace

bool is_pure(const Op& op, std::span<const ArgType> inputs, std::span<const ArgType> outputs) {
  const auto names_state = [](ArgType type) { return type.is_ref || type.dtype == DType::resource; };
  const OpTraits& traits = op.spec.traits;
  return !op.signature.is_stateful && !traits.impure && !traits.blocks && !traits.is_structure &&
         std::ranges::none_of(inputs, names_state) && std::ranges::none_of(outputs, names_state);
}

std::vector<ValueInfo> unknown_values(std::span<const ArgType> types) {
  std::vector<ValueInfo> values;
  values.reserve(types.size());
  for (const ArgType type : types) values.push_back({.dtype = type.dtype, .is_ref = type.is_ref});
  return values;
}

VariableState* variable_behind(const Tensor& tensor) {
  if (tensor.dtype() != DType::resource || tensor.size() != 1) return nullptr;
  return dynamic_cast<VariableState*>(tensor.values<Resource>()[0].object.get());
}

ValueInfo describe_tensor(const Tensor& tensor, ArgType type) {
  ValueInfo info{.dtype = type.dtype, .is_ref = type.is_ref, .shape = tensor.shape(), .value = tensor};
  if (VariableState* variable = variable_behind(tensor)) {
    TensorSpec contents = variable->spec();
    if (type.is_ref) info.shape = contents.shape;
    if (contents.dtype != DType::invalid) info.contents.push_back(std::move(contents));
  }
  return info;
}

bool call_kernel(const Kernel& kernel, const KernelContext::Site& site, Inputs inputs, std::span<Tensor> outputs,
                 std::span<const ValueInfo> output_infos) {
  if (!kernel) throw Unimplemented("the op has no kernel for these types and attributes");
  KernelContext context(site, inputs, outputs, output_infos);
  kernel(context);
  if (context.suspended()) return false;
  for (int i = 0; i < context.output_count(); ++i) {
    const ValueInfo& info = output_infos[i];
    if (!outputs[i].valid() && info.shape.size() == 0) context.output(i);
    // Later steps trust the type, so it is checked even where it came out of a list or a queue.
    if (outputs[i].dtype() != (info.is_ref ? DType::resource : info.dtype)) {
      throw InvalidArgument("output {} should be {}, but it is {}", i, info.dtype, outputs[i]);
    }
  }
  return true;
}

bool BoundOp::Analysis::knows_shapes() const {
  return std::ranges::all_of(outputs, [](const ValueInfo& output) { return output.is_ref || output.shape.is_known(); });
}

bool BoundOp::Analysis::knows_values() const {
  return !outputs.empty() && std::ranges::all_of(outputs, [](const ValueInfo& output) {
    return output.value.valid() && !output.value_is_partial;
  });
}

struct BoundOp::Prepared {
  enum class Method { known_values, views, step, stages, kernel };

  size_t shapes_hash = 0;
  /// Those that have come while it was the least recently used. The op's mutex guards it.
  mutable int misses = 0;
  std::vector<TensorGuard> guards;
  std::vector<std::pair<int, TensorSpec>> variables;  // By input.
  /// Other resources that the rule looked at, such as a table for the shape of its values. They are not kept alive.
  std::vector<std::pair<int, std::weak_ptr<Object>>> objects;
  int threads = 0;
  bool is_reusable = true;
  Analysis analysis;
  Method method = Method::kernel;
  Step step;
  std::vector<Step> stage_steps;

  bool matches(Inputs inputs, int pool_threads) const {
    for (size_t i = 0; i < guards.size(); ++i) {
      if (!guards[i].matches(*inputs[i].tensor)) return false;
    }
    for (const auto& [input, spec] : variables) {
      VariableState* variable = variable_behind(*inputs[input].tensor);
      if (variable ? variable->spec() != spec : spec.dtype != DType::invalid) return false;
    }
    for (const auto& [input, object] : objects) {
      const std::shared_ptr<Object>& given = inputs[input].tensor->item<Resource>().object;
      if (object.owner_before(given) || given.owner_before(object)) return false;
    }
    return threads == pool_threads;
  }

  bool is_obsolete() const {
    return std::ranges::any_of(objects, [](const auto& seen) { return seen.second.expired(); });
  }
};

BoundOp::BoundOp(const Op& op, Attrs attrs)
    : op_(op),
      attrs_(std::move(attrs)),
      input_types_(expand_args(op.signature.inputs, attrs_)),
      output_types_(expand_args(op.signature.outputs, attrs_)),
      is_pure_(runnel::is_pure(op, input_types_, output_types_)) {
  try {
    if (!has_kernel(op) || traits().is_structure) throw_no_kernel(op);
    if (op.spec.kernel) kernel_ = op.spec.kernel(attrs_);
  } catch (const Error&) {
    attrs_error_ = std::current_exception();
  }
}

BoundOp::~BoundOp() = default;

BoundOp::Analysis BoundOp::analyse(std::span<const ValueInfo* const> inputs, bool for_device) const {
  if (attrs_error_) std::rethrow_exception(attrs_error_);
  Analysis analysis{.outputs = unknown_values(output_types_)};
  ShapeContext context(attrs_, inputs, analysis.outputs, /*running=*/true);
  if (op_.spec.shape) op_.spec.shape(context);
  if (analysis.knows_shapes()) {
    for (const ValueInfo& output : analysis.outputs) {
      if (!output.is_ref) checked_byte_size(output.dtype, output.shape);
    }
    if (op_.spec.work && !analysis.knows_values()) analysis.work = op_.spec.work(context);
    if (op_.spec.stages) analysis.stages = op_.spec.stages(context);
    if (for_device && op_.spec.device_stages && !analysis.work && has_only_plain_arrays(inputs, analysis.outputs)) {
      analysis.stages = op_.spec.device_stages(context);
    }
  }
  for (int i = 0; i < context.input_count(); ++i) {
    if (context.consulted(i)) analysis.consulted.push_back(i);
  }
  return analysis;
}

std::shared_ptr<const BoundOp::Prepared> BoundOp::prepare(Inputs inputs, int threads) const {
  auto prepared = std::make_shared<Prepared>();
  prepared->shapes_hash = hash_of_shapes(inputs);
  prepared->threads = threads;
  prepared->guards.reserve(inputs.size());
  std::vector<ValueInfo> infos;
  infos.reserve(inputs.size());
  SmallVector<const ValueInfo*, 8> pointers;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Tensor& tensor = *inputs[i].tensor;
    const ValueInfo& info = infos.emplace_back(describe_tensor(tensor, input_types_[i]));
    pointers.push_back(&info);
    prepared->guards.emplace_back(tensor);
    if (tensor.dtype() == DType::resource) {
      prepared->variables.emplace_back(i, info.contents.empty() ? TensorSpec{} : info.contents[0]);
    }
  }
  Analysis& analysis = prepared->analysis = analyse(pointers);
  for (const int input : analysis.consulted) {
    const Tensor& tensor = *inputs[input].tensor;
    if (tensor.dtype() == DType::resource && tensor.size() == 1 && !variable_behind(tensor)) {
      prepared->objects.emplace_back(input, tensor.item<Resource>().object);
      continue;
    }
    prepared->is_reusable &= TensorGuard::can_pin(tensor);
    if (prepared->is_reusable) prepared->guards[input].pin(tensor);
  }
  if (analysis.knows_values()) {
    prepared->method = Prepared::Method::known_values;
    for (ValueInfo& output : analysis.outputs) output.value = output.value.retained();
  } else if (traits().views_input) {
    prepared->method = Prepared::Method::views;
  } else if (analysis.work) {
    prepared->method = Prepared::Method::step;
    prepared->step = prepare_primitive(analysis.work->primitive, {.threads = threads});
  } else if (analysis.stages && !kernel_) {
    prepared->method = Prepared::Method::stages;
    for (const Stages::Stage& stage : analysis.stages->list) {
      prepared->stage_steps.push_back(prepare_primitive(stage.primitive, {.threads = threads}));
    }
  }
  return prepared;
}

std::shared_ptr<const BoundOp::Prepared> BoundOp::prepared_for(Inputs inputs, int threads) const {
  const size_t hash = hash_of_shapes(inputs);
  {
    const std::scoped_lock lock(mutex_);
    for (auto entry = recent_.begin(); entry != recent_.end(); ++entry) {
      if ((*entry)->shapes_hash != hash || !(*entry)->matches(inputs, threads)) continue;
      (*entry)->misses = 0;
      std::rotate(recent_.begin(), entry, entry + 1);
      return recent_.front();
    }
  }
  std::shared_ptr<const Prepared> prepared = prepare(inputs, threads);
  if (prepared->is_reusable) {
    const std::scoped_lock lock(mutex_);
    if (!prepared->objects.empty()) std::erase_if(recent_, [](const auto& entry) { return entry->is_obsolete(); });
    if (recent_.size() == remembered_shapes && ++recent_.back()->misses == misses_to_forget) recent_.pop_back();
    if (recent_.size() < remembered_shapes) recent_.insert(recent_.begin(), prepared);
  }
  return prepared;
}

bool BoundOp::run(const KernelContext::Site& site, Inputs inputs, std::span<Tensor> outputs) const {
  while (true) {
    const std::shared_ptr<const Prepared> prepared = prepared_for(inputs, site.pool.threads());
    const std::vector<ValueInfo>& infos = prepared->analysis.outputs;
    switch (prepared->method) {
      case Prepared::Method::known_values:
        for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = infos[i].value.borrowed();
        return true;
      case Prepared::Method::views:
        for (size_t i = 0; i < outputs.size(); ++i) {
          outputs[i] = infos[i].is_ref ? *inputs[i].tensor : inputs[i].tensor->reshaped(infos[i].shape);
        }
        return true;
      case Prepared::Method::stages:
        run_stages(*prepared, site.pool, inputs, outputs);
        return true;
      case Prepared::Method::kernel:
        return call_kernel(kernel_, site, inputs, outputs, infos);
      case Prepared::Method::step:
        if (run_work(*prepared, site.pool, inputs, outputs)) return true;
    }
  }
}

/// Returns false, having done nothing, if another run has changed a variable's shape since `prepared` was chosen.
bool BoundOp::run_work(const Prepared& prepared, ThreadPool& pool, Inputs inputs, std::span<Tensor> outputs) const {
  const Work& work = *prepared.analysis.work;
  const auto variable_at = [&](int input) -> VariableState& { return object_of<VariableState>(*inputs[input].tensor); };
  std::optional<VariableLock> lock;
  if (!prepared.variables.empty()) {
    SmallVector<VariableState*, 4> variables;
    for (const auto& [input, spec] : prepared.variables) variables.push_back(&variable_at(input));
    lock.emplace(variables);
    for (const auto& [input, spec] : prepared.variables) {
      if (spec_of(lock->value(variable_at(input))) != spec) return false;
    }
  }

  SmallVector<void*, 4> to;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ValueInfo& info = prepared.analysis.outputs[i];
    outputs[i] = info.is_ref ? *inputs[0].tensor : Tensor(info.dtype, info.shape);
    if (!info.is_ref) to.push_back(outputs[i].data());
  }
  for (const int input : work.updates) to.push_back(lock->writable(variable_at(input)).data());
  SmallVector<const void*, 8> from;
  for (const int input : work.inputs) {
    const Tensor& tensor = *inputs[input].tensor;
    const bool is_variable = tensor.dtype() == DType::resource;
    from.push_back(is_variable ? lock->value(variable_at(input)).data() : tensor.data());
  }

  run_step(prepared.step, from, to, pool);
  return true;
}

void BoundOp::run_stages(const Prepared& prepared, ThreadPool& pool, Inputs inputs, std::span<Tensor> outputs) {
  const Stages& stages = *prepared.analysis.stages;
  std::vector<Tensor> arrays;
  arrays.reserve(inputs.size() + stages.list.size());
  for (const KernelContext::Input& input : inputs) arrays.push_back(*input.tensor);
  for (size_t i = 0; i < stages.list.size(); ++i) {
    const Stages::Stage& stage = stages.list[i];
    SmallVector<const void*, 8> from;
    for (const int input : stage.inputs) from.push_back(arrays[input].data());
    void* const to[] = {arrays.emplace_back(stage.result.dtype, stage.result.shape).data()};
    run_step(prepared.stage_steps[i], from, to, pool);
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = arrays[stages.outputs[i]].reshaped(prepared.analysis.outputs[i].shape);
  }
}

std::optional<std::vector<Tensor>> BoundOp::fold(std::vector<Tensor> inputs, size_t max_bytes,
                                                 const KernelContext::Site& site) const {
  SmallVector<KernelContext::Input, 8> slots;
  for (Tensor& input : inputs) slots.push_back({&input, false});
  const FlushDenormals flush;
  try {
    size_t bytes = 0;
    const std::shared_ptr<const Prepared> prepared = prepared_for(slots, site.pool.threads());
    if (!prepared->analysis.knows_shapes()) return std::nullopt;
    for (const ValueInfo& output : prepared->analysis.outputs) {
      if (!output.is_ref && !traits().views_input) bytes += checked_byte_size(output.dtype, output.shape);
    }
    if (bytes > max_bytes) return std::nullopt;
    std::vector<Tensor> outputs(output_types_.size());
    run(site, slots, outputs);
    for (Tensor& output : outputs) output = std::move(output).retained();
    return outputs;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace runnel
