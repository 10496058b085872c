// The kernel of a `running_op`, which prepares its formulas' script once for each shape.

#include <memory>
#include <mutex>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/graph/tensor_guard.h"
#include "runnel/ops/quantization/formulas.h"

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

OpSpec running_op(std::string_view name, ShapeRule rule, const Definition& definition) {
  const auto kernel = [definition](const Attrs& attrs) -> Kernel {
    return
        [scripts = std::make_shared<RecentScripts>(attrs, definition)](KernelContext& c) { scripts->find(c)->run(c); };
  };
  return {.name = name, .shape = std::move(rule), .kernel = kernel};
}

}  // namespace runnel
