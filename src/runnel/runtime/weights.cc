#include "runnel/runtime/weights.h"

#include <farmhash.h>

#include <algorithm>

#include "runnel/base/memory.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

using Arrays = std::vector<std::shared_ptr<const Tensor>>;
using Key = std::pair<uint64_t, uint64_t>;

// The first half of a source's key. Fingerprints take these values with negligible probability.
enum SourceKind : uint8_t { unshared, variable_version, constant_address };

/// A large constant is known by its address, which cannot be reused while a segment that holds it can ask for it.
Key key_of_constant(const Tensor& constant) {
  constexpr size_t max_hashed_bytes = 1024;
  if (!is_plain(constant.dtype())) return {unshared, 0};
  if (constant.byte_size() > max_hashed_bytes) return {constant_address, reinterpret_cast<uintptr_t>(constant.data())};
  return util::Fingerprint128(static_cast<const char*>(constant.data()), constant.byte_size());
}

/// The result's address is the device's, so only that device's steps may read it.
Tensor upload(const Tensor& tensor, Device& device) {
  const Device::Memory memory = device.allocate(tensor.byte_size());
  device.copy_now(memory.get(), tensor.data(), tensor.byte_size());
  return Tensor::wrap(tensor.dtype(), tensor.shape(), memory.get(), [memory] {});
}

void run_steady_step(const Segment& segment, const PlannedStep& planned, Arrays& arrays, ThreadPool& pool,
                     Resources& resources) {
  const Trace& trace = segment.trace;
  const Task& task = planned.task;
  if (planned.on_device) {
    arrays[task.outputs[0]] = std::make_shared<Tensor>(upload(*arrays[task.inputs[0]], *segment.device));
    return;
  }
  std::vector<Tensor> outputs(task.outputs.size());
  if (planned.step.run) {
    SmallVector<const void*, 8> from;
    SmallVector<void*, 4> to;
    for (const ArrayId input : task.inputs) from.push_back(arrays[input]->data());
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i] = Tensor(trace.arrays[task.outputs[i]].dtype, trace.arrays[task.outputs[i]].shape);
      to.push_back(outputs[i].data());
    }
    ScratchBuffer scratch;
    planned.step.run({from, to, scratch.reserve(planned.step.scratch_bytes), pool});
  } else {
    std::vector<Tensor> operands;
    operands.reserve(task.operands.size());
    SmallVector<KernelContext::Input, 8> inputs;
    for (const View& operand : task.operands) {
      inputs.push_back({&operands.emplace_back(arrays[operand.array]->reshaped(operand.shape)), false});
    }
    call_kernel(task.kernel(), {pool, resources, task.origin->name}, inputs, outputs, task.output_infos);
  }
  for (size_t i = 0; i < outputs.size(); ++i)
    arrays[task.outputs[i]] = std::make_shared<Tensor>(std::move(outputs[i]).retained());
}

}  // namespace

bool SteadyArrays::are_current() const {
  return std::ranges::all_of(versions, [](const auto& entry) { return entry.first->version() == entry.second; });
}

std::vector<Key> WeightCache::keys_of(const Segment& segment, std::vector<Key> keys) {
  for (const PlannedStep& planned : segment.steady_steps) {
    const Task& task = planned.task;
    // A primitive has inputs only for the operands that it reads, and the others' values are part of the recipe too.
    std::vector<ArrayId> sources = task.inputs;
    for (const View& operand : task.operands) sources.push_back(operand.array);
    std::string text = task.recipe;
    bool is_shared = !text.empty();
    for (const ArrayId source : sources) {
      text += fmt::format(" {:x}.{:x}", keys[source].first, keys[source].second);
      is_shared &= keys[source].first != unshared;
    }
    for (const ArrayId output : task.outputs) {
      text += '+';
      if (is_shared) keys[output] = util::Fingerprint128(text.data(), text.size());
    }
  }
  return keys;
}

std::shared_ptr<const SteadyArrays> WeightCache::derive(const Segment& segment, ThreadPool& pool,
                                                        Resources& resources) {
  const Trace& trace = segment.trace;
  auto weights = std::make_shared<SteadyArrays>();
  weights->arrays.resize(trace.arrays.size());
  std::vector<Key> sources(trace.arrays.size());
  for (size_t id = 0; id < trace.arrays.size() && !segment.steady_steps.empty(); ++id) {
    if (trace.arrays[id].source != Array::Source::constant) continue;
    weights->arrays[id] = std::make_shared<Tensor>(trace.arrays[id].constant);
    sources[id] = key_of_constant(trace.arrays[id].constant);
  }
  for (const Trace::Variable& variable : trace.variables) {
    const Array& array = trace.arrays[variable.initial];
    if (!array.is_steady) continue;
    if (segment.device && variable.state->was_written_on_device()) return nullptr;
    auto [value, version] = variable.state->snapshot();
    if (!array.fits(value)) return nullptr;
    weights->versions.emplace_back(variable.state, version);
    weights->arrays[variable.initial] = std::make_shared<Tensor>(std::move(value));
    sources[variable.initial] = {variable_version, version};
  }
  try {
    fill(segment, keys_of(segment, std::move(sources)), *weights, pool, resources);
  } catch (const Error& error) {
    // Going on without the device would hide that it is full.
    if (segment.device && error.code() == Code::resource_exhausted) throw;
    return nullptr;
  }
  for (size_t id = 0; id < trace.arrays.size(); ++id) {
    if (segment.places[id].kind != Place::Kind::steady) weights->arrays[id] = nullptr;
  }
  return weights;
}

void WeightCache::fill(const Segment& segment, const std::vector<Key>& keys, SteadyArrays& weights, ThreadPool& pool,
                       Resources& resources) {
  if (segment.steady_steps.empty()) return;
  // Held throughout, so that runs that start together pack each weight once.
  const std::scoped_lock lock(mutex_);
  const auto find_shared = [&](const Task& task) {
    return !task.outputs.empty() && std::ranges::all_of(task.outputs, [&](ArrayId output) {
      const auto found = shared_.find(keys[output]);
      return found != shared_.end() && (weights.arrays[output] = found->second.lock()) != nullptr;
    });
  };

  std::vector<int> readers(weights.arrays.size());
  const auto is_wanted = [&](ArrayId id) { return readers[id] > 0 || segment.places[id].kind == Place::Kind::steady; };
  std::vector<const PlannedStep*> to_run;
  for (size_t i = segment.steady_steps.size(); i-- > 0;) {
    const Task& task = segment.steady_steps[i].task;
    if ((!task.is_pinned && std::ranges::none_of(task.outputs, is_wanted)) || find_shared(task)) continue;
    to_run.push_back(&segment.steady_steps[i]);
    for (const ArrayId input : task.inputs) ++readers[input];
  }
  for (; !to_run.empty(); to_run.pop_back()) {
    const Task& task = to_run.back()->task;
    if (!find_shared(task)) run_steady_step(segment, *to_run.back(), weights.arrays, pool, resources);
    for (const ArrayId output : task.outputs) {
      if (keys[output].first != unshared) shared_[keys[output]] = weights.arrays[output];
    }
    for (const ArrayId input : task.inputs) {
      --readers[input];
      if (!is_wanted(input)) weights.arrays[input] = nullptr;
    }
  }
  if (shared_.size() > next_sweep_) {
    std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * shared_.size();
  }
}

}  // namespace runnel
