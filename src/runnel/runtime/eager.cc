#include "runnel/runtime/eager.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "runnel/base/denormals.h"
#include "runnel/base/hash.h"
#include "runnel/graph/bound_op.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/variable_state.h"
#include "runnel/runtime/eager_plan.h"
#include "runnel/tensor/spare_strings.h"

namespace runnel {
namespace {

// Calls whose attributes keep changing would otherwise leave an entry each.
constexpr size_t max_entries = 4096;

using InputTypes = SmallVector<DType, 16>;

/// An op as it was called.
struct Entry {
  Entry(const Op& op, Attrs given, InputTypes input_types, Attrs resolved)
      : given(std::move(given)), input_types(std::move(input_types)), bound(op, std::move(resolved)) {}

  Attrs given;
  InputTypes input_types;
  BoundOp bound;
  OpState* state = nullptr;
  /// Null unless there is a device that the op may use.
  std::unique_ptr<OpPlan> on_device;
};

std::shared_ptr<Host> make_host(const EagerOptions& options) {
  auto host = std::make_shared<Host>(options.threads);
  host->device = DeviceContext::open({.device = options.device,
                                      .allow_tf32 = options.allow_tf32,
                                      .precision = options.precision,
                                      .log_placement = options.log_placement,
                                      .custom_device = options.custom_device});
  return host;
}

/// Whether the op is made of primitives, or has no need of the elements that it is given.
bool may_use_device(const Op& op) {
  const OpSpec& spec = op.spec;
  return !spec.traits.blocks && (spec.work || spec.stages || spec.device_stages || spec.traits.views_input ||
                                 spec.traits.reads_only_shapes || op.name() == "ReadVariableOp");
}

}  // namespace

struct Eager::State {
  explicit State(const EagerOptions& options) : host(make_host(options)) {}

  std::shared_ptr<const Entry> entry_for(const Op& op, std::span<const AnyOperand> inputs, Attrs& attrs) {
    InputTypes types;
    size_t hash = hash_combine(reinterpret_cast<uintptr_t>(&op), attrs.empty() ? 0 : attrs.hash());
    for (const AnyOperand& input : inputs) {
      types.push_back(input.dtype());
      hash = hash_combine(hash, static_cast<size_t>(types.back()));
    }
    const std::scoped_lock lock(mutex);
    for (auto [found, end] = entries.equal_range(hash); found != end; ++found) {
      const Entry& entry = *found->second;
      if (&entry.bound.op() == &op && entry.input_types == types && entry.given == attrs) return found->second;
    }
    if (entries.size() == max_entries) entries.clear();
    return entries.emplace(hash, make_entry(op, std::move(types), std::move(attrs)))->second;
  }

  std::shared_ptr<const Entry> make_entry(const Op& op, InputTypes types, Attrs attrs) {
    // A ref that is always to strings only names a table or a queue, and `apply` gives those strings.
    const auto is_variable = [](const ArgDef& arg) { return arg.is_ref && arg.dtype != DType::string; };
    if (std::ranges::any_of(op.signature.inputs, &ArgDef::is_ref) ||
        std::ranges::any_of(op.signature.outputs, is_variable)) {
      throw Unimplemented("an op on ref variables runs only in a graph. Use its resource form.");
    }
    std::vector<ArgType> args;
    for (const DType type : types) args.push_back({type});
    Attrs resolved = resolve_attrs(op.signature, args, attrs);
    auto entry = std::make_shared<Entry>(op, std::move(attrs), std::move(types), std::move(resolved));
    if (!entry->bound.is_pure()) {
      std::string key = op.name();
      for (const auto& [name, value] : entry->bound.attrs()) key += fmt::format(" {}={}", name, value);
      entry->state = &resources.op_state(key);
    }
    if (host->device && may_use_device(op)) {
      entry->on_device = std::make_unique<OpPlan>(host, entry->bound, entry->state);
    }
    return entry;
  }

  void run(const Entry& entry, std::span<const AnyOperand> operands, std::span<Tensor> outputs) {
    SmallVector<KernelContext::Input, 8> inputs;
    // A kernel changes an input only if it is told that it is the last to use it.
    for (const AnyOperand& operand : operands) inputs.push_back({const_cast<Tensor*>(&operand.tensor()), false});
    std::shared_ptr<void> pending;
    const KernelContext::Site site{pool, resources, "", entry.state, &pending};
    const FlushDenormals flush;
    while (true) {
      const uint64_t epoch = entry.bound.traits().blocks ? resources.epoch() : 0;
      if (entry.bound.run(site, inputs, outputs)) return;
      std::ranges::fill(outputs, Tensor());
      resources.wait(epoch, std::nullopt);
    }
  }

  void run_on_cpu(const Entry& entry, std::span<const AnyOperand> inputs, Eager& eager,
                  std::vector<AnyOperand>& results) {
    const size_t count = entry.bound.output_types().size();
    results.reserve(count);
    Tensor only;
    std::vector<Tensor> several(count == 1 ? 0 : count);
    const std::span<Tensor> outputs = count == 1 ? std::span(&only, 1) : several;
    run(entry, inputs, outputs);
    if (count == 1 && entry.bound.output_types()[0].is_ref) only = object_of<VariableState>(only).read();
    for (Tensor& output : outputs) {
      results.emplace_back(eager, std::make_shared<const Tensor>(std::move(output).retained()));
    }
  }

  const std::shared_ptr<Host> host;
  ThreadPool& pool = host->pool;
  Resources& resources = host->resources;
  std::mutex mutex;
  std::unordered_multimap<size_t, std::shared_ptr<const Entry>> entries;
};

Eager::Eager(const EagerOptions& options) : state_(std::make_unique<State>(options)) {}

Eager::~Eager() {
  state_.reset();
  free_spare_strings();
}

Results Eager::apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) {
  if (FunctionBuilder* builder = FunctionBuilder::tracing(*this)) return builder->apply(op, inputs, std::move(attrs));
  Results results;
  std::shared_ptr<const Entry> entry;
  bool is_for_device = false;
  try {
    entry = state_->entry_for(op, inputs, attrs);
    is_for_device = entry->on_device && uses_device(*this);
    if (!is_for_device) state_->run_on_cpu(*entry, inputs, *this, results.outputs);
  } catch (...) {
    rethrow_with_context(op.name());
  }
  if (is_for_device) results.outputs = entry->on_device->run(*this, inputs);  // A plan names the op itself.
  OpRecorder::record_in_all(op, entry->bound.attrs(), inputs, results.outputs);
  return results;
}

AnyOperand Eager::constant(Tensor value) {
  if (!value.valid()) throw InvalidArgument("a constant needs a tensor");
  // The caller may go on to change a tensor that it still holds, so a variable must not adopt it.
  return {*this, std::make_shared<const Tensor>(value.is_unique() ? std::move(value) : value.borrowed())};
}

const std::shared_ptr<Host>& host_of(const Eager& eager) { return eager.state_->host; }

Environment& default_environment() {
  static auto* const eager = new Eager();  // Never destroyed, so that other static objects may hold its operands.
  return *eager;
}

}  // namespace runnel
