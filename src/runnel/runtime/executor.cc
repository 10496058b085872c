#include "runnel/runtime/executor.h"

#include <algorithm>

#include "runnel/compiler/offload.h"
#include "runnel/compiler/overlap.h"
#include "runnel/graph/truth.h"
#include "runnel/graph/variable_state.h"
#include "runnel/runtime/profiler.h"
#include "runnel/runtime/wave.h"

namespace runnel {
namespace {

using Kind = Instruction::Kind;

// Each level takes about a kilobyte of the caller's stack.
constexpr int max_call_depth = 1000;

const Tensor& checked_scalar(const Tensor& tensor, std::string_view what) {
  if (!tensor.shape().is_scalar())
    throw InvalidArgument("{} must be a scalar, but its shape is {}", what, tensor.shape());
  return tensor;
}

class WorkingRun {
 public:
  explicit WorkingRun(Engine& engine) : count_(engine.working_runs) { count_.fetch_add(1, std::memory_order_relaxed); }
  ~WorkingRun() { count_.fetch_sub(1, std::memory_order_relaxed); }
  WorkingRun(const WorkingRun&) = delete;
  WorkingRun& operator=(const WorkingRun&) = delete;

 private:
  std::atomic<int>& count_;
};

/// Runs `body`, and names the instruction's node in whatever it throws.
template <class Body>
auto blaming(const Instruction& instruction, const Body& body) {
  try {
    return body();
  } catch (...) {
    rethrow_with_context(instruction.describe());
  }
}

/// The shape rule would see only the variant, so the kernel checks for itself.
bool run_on_device_tensor(const BoundOp& op, const KernelContext::Site& site,
                          std::span<const KernelContext::Input> inputs, std::span<Tensor> outputs) {
  const ValueInfo output{.dtype = DType::variant, .shape = {}};
  return call_kernel(op.kernel(), site, inputs, outputs, {&output, 1});
}

}  // namespace

/// How far an instruction has got.
struct Executor::Progress {
  bool has_started = false;
  bool has_hoisted = false;
  size_t region = 0;
  RegionProgress in_region;
  std::shared_ptr<void> pending;
  std::unique_ptr<Executor> callee;
};

struct Executor::StrandProgress {
  bool is_done = false;
  Progress blocker;
};

Executor::Executor(Plan& plan, const Run& run, int call_depth)
    : plan_(plan), run_(run), call_depth_(call_depth), frame_(plan.borrow_frame()), slots_(frame_->slots) {}

Executor::~Executor() {
  if (is_clean_) return;
  progress_.clear();
  for (ValueId id = 0; id < std::ssize(slots_); ++id) {
    if (!plan_.program().is_constant(id)) slots_[id].reset();
  }
}

bool Executor::advance() { return run_region(plan_.program().main, progress_); }

void Executor::finish() try {
  const Resources& resources = run_.engine.resources;
  while (true) {
    const uint64_t epoch = plan_.program().blocks ? resources.epoch() : 0;
    if (const WorkingRun working(run_.engine); advance()) return;
    run_.check_still_wanted();
    resources.wait(epoch, run_.deadline);
  }
} catch (const Error& error) {
  // Setting up the missing state would be in vain if the graph itself is wrong, which TensorFlow too reports first.
  if (error.code() == Code::failed_precondition || error.code() == Code::not_found) {
    throw_certain_error(plan_.program(), run_.engine.graph);
  }
  throw;
}

std::vector<Tensor> Executor::take_results() {
  if (!run_.engine.is_eager()) {
    for (const ValueId id : plan_.program().main.results) bring_home(id);
  }
  gather_results(plan_.program().main);
  is_clean_ = true;
  return std::move(results_);
}

std::span<Tensor> Executor::gather_results(const Region& region) {
  results_.clear();
  results_.reserve(region.results.size());
  for (const ValueId id : region.results) results_.push_back(id == no_value ? Tensor() : slots_[id]);
  release(region.leftovers);
  return results_;
}

void Executor::bring_home(ValueId id) {
  if (!has_device_tensors_ || id == no_value) return;
  if (const DeviceTensor* tensor = DeviceTensor::in(slots_[id])) slots_[id] = Tensor(tensor->on_host());
}

void Executor::bring_inputs_home(const Instruction& instruction) {
  if (instruction.kind == Kind::branch) bring_home(instruction.inputs[0]);
  if (instruction.kind == Kind::split) bring_home(instruction.inputs[1]);
  if (instruction.kind != Kind::op) return;
  Device& device = *run_.engine.device->device();
  const bool keeps_first = takes_device_tensor(instruction, device);
  if (keeps_first) device.synchronize();  // A link does not wait for the work of eager ops.
  for (const ValueId id : std::span(instruction.inputs).subspan(keeps_first ? 1 : 0)) bring_home(id);
}

void Executor::release(std::span<const ValueId> values) {
  for (const ValueId id : values) slots_[id].reset();
}

void Executor::store(std::span<const ValueId> values, std::span<Tensor> tensors) {
  for (size_t i = 0; i < values.size(); ++i) slots_[values[i]] = std::move(tensors[i]);
}

Tensor Executor::take_input(const Instruction& instruction, size_t index) {
  const ValueId id = instruction.inputs[index];
  if (id == no_value) return {};
  return instruction.is_last_use[index] ? std::move(slots_[id]) : Tensor(slots_[id]);
}

bool Executor::run_region(const Region& region, RegionProgress& progress) {
  if (region.strands.empty()) {
    run_range(region, 0, static_cast<int>(region.instructions.size()));
    return true;
  }
  progress.resize(region.strands.size());
  const auto is_done = [&](int strand) { return progress[strand].is_done; };
  const auto try_blocker = [&](int strand) {
    if (!run_instruction(region.instructions[region.strands[strand].begin], progress[strand].blocker)) return false;
    progress[strand] = {.is_done = true};
    return true;
  };
  // A collective moves on only when it is called, so those under way get a turn after each stretch of work.
  std::vector<int> under_way;
  for (int i = 0; i < std::ssize(region.strands); ++i) {
    const Strand& strand = region.strands[i];
    if (is_done(i) || !std::ranges::all_of(strand.waits_for, is_done)) continue;
    if (const Instruction& first = region.instructions[strand.begin]; !first.blocks) {
      run_range(region, strand.begin, strand.end);
      progress[i].is_done = true;
      std::erase_if(under_way, try_blocker);
    } else if (!try_blocker(i) && is_collective(first)) {
      under_way.push_back(i);
    }
  }
  if (!std::ranges::all_of(progress, &StrandProgress::is_done)) return false;
  progress.clear();
  return true;
}

void Executor::run_range(const Region& region, int begin, int end) {
  int unspecialised_until = begin;
  for (int position = begin; position < end;) {
    const Instruction& instruction = region.instructions[position];
    if (instruction.site >= 0 && position >= unspecialised_until) {
      const Stretch stretch{plan_.program(), region, position, end};
      const auto outcome =
          plan_.segments_at(instruction.site).run(stretch, slots_, frame_->sites[instruction.site], run_);
      (outcome.ran ? position : unspecialised_until) = outcome.end;
    } else {
      Progress progress;
      run_instruction(instruction, progress);
      ++position;
    }
  }
}

bool Executor::is_dead(const Instruction& instruction) const {
  const auto is_invalid = [&](ValueId id) { return !slots_[id].valid(); };
  if (instruction.kind == Kind::merge) return std::ranges::all_of(instruction.inputs, is_invalid);
  return instruction.checks_deadness &&
         (std::ranges::any_of(instruction.inputs, is_invalid) || std::ranges::any_of(instruction.after, is_invalid));
}

bool Executor::run_instruction(const Instruction& instruction, Progress& progress) {
  if (progress.has_started || !is_dead(instruction)) {
    if (has_device_tensors_ && !progress.has_started) bring_inputs_home(instruction);
    bool is_done = true;
    switch (instruction.kind) {
      case Kind::op:
        is_done = blaming(instruction, [&] { return run_op(instruction, progress); });
        break;
      case Kind::loop:
        is_done = run_loop(instruction, progress);
        break;
      case Kind::branch:
        is_done = run_branch(instruction, progress);
        break;
      case Kind::call:
        is_done = run_call(instruction, progress);
        break;
      default:
        blaming(instruction, [&] { run_plumbing(instruction); });
    }
    if (!is_done) return false;
    if (instruction.token != no_value) slots_[instruction.token] = live_token();
  }
  release(instruction.releases);
  return true;
}

bool Executor::run_op(const Instruction& instruction, Progress& progress) {
  SmallVector<KernelContext::Input, 8> inputs;
  for (size_t i = 0; i < instruction.inputs.size(); ++i)
    inputs.push_back({&slots_[instruction.inputs[i]], instruction.is_last_use[i]});
  // Lowering numbers an op's outputs in a row.
  const std::span<Tensor> outputs = instruction.outputs.empty()
                                        ? std::span<Tensor>()
                                        : slots_.subspan(instruction.outputs[0], instruction.outputs.size());
  Engine& engine = run_.engine;
  std::optional<Profiler::OpStart> start;
  if (run_.profiler) start.emplace(inputs);
  const KernelContext::Site site{run_.pool_for_step(), engine.resources, instruction.name, instruction.state,
                                 &progress.pending};
  const bool is_on_device = has_device_tensors_ && !inputs.empty() && DeviceTensor::in(*inputs[0].tensor);
  const bool is_done = is_on_device ? run_on_device_tensor(*instruction.op, site, inputs, outputs)
                                    : instruction.op->run(site, inputs, outputs);
  if (start) run_.profiler->record(instruction, *start, engine.pool.threads(), outputs);
  if (!is_done) release(instruction.outputs);
  return is_done;
}

void Executor::run_plumbing(const Instruction& instruction) {
  const std::vector<ValueId>& inputs = instruction.inputs;
  const std::vector<ValueId>& outputs = instruction.outputs;
  if (instruction.kind == Kind::forward) {
    for (size_t i = 0; i < outputs.size(); ++i) slots_[outputs[i]] = take_input(instruction, i);
  } else if (instruction.kind == Kind::split) {
    const bool taken = checked_scalar(slots_[inputs[1]], "the predicate").item<bool>();
    slots_[outputs[taken ? 1 : 0]] = take_input(instruction, 0);
  } else if (instruction.kind == Kind::merge) {
    const auto live = std::ranges::find_if(inputs, [&](ValueId id) { return slots_[id].valid(); }) - inputs.begin();
    slots_[outputs[0]] = take_input(instruction, live);
    if (std::ranges::find(instruction.releases, outputs[1]) == instruction.releases.end()) {
      slots_[outputs[1]] = scalar(static_cast<int32_t>(live));
    }
  } else {
    const VariableState& variable = object_of<VariableState>(slots_[inputs[0]]);
    const DType read = (slots_[outputs[0]] = variable.read()).dtype();
    if (const DType wanted = plan_.program().values[outputs[0]].type.dtype; read != wanted) {
      throw InvalidArgument("variable '{}' holds {}, not {}", variable.name(), read, wanted);
    }
  }
}

bool Executor::run_loop(const Instruction& loop, Progress& progress) {
  if (!std::exchange(progress.has_started, true)) {
    for (size_t i = 0; i < loop.inputs.size(); ++i) slots_[loop.parameters[i]] = take_input(loop, i);
    progress.region = loop.has_test() ? Instruction::test : Instruction::body;
  }
  while (true) {
    check_still_wanted();
    if (progress.region == Instruction::test) {
      if (!run_region(loop.regions[Instruction::test], progress.in_region)) return false;
      if (!take_verdict(loop)) break;
      progress.region = Instruction::body;
    }
    if (!std::exchange(progress.has_hoisted, true)) run_region(loop.regions[Instruction::hoisted], progress.in_region);
    if (!loop.split && !run_region(loop.regions[Instruction::body], progress.in_region)) return false;
    if (!(loop.split ? Wave::run(*this, loop) : start_next_pass(loop))) break;
    if (loop.has_test()) progress.region = Instruction::test;
  }
  for (size_t i = 0; i < loop.outputs.size() && loop.has_test(); ++i)
    slots_[loop.outputs[i]] = std::move(slots_[loop.parameters[i]]);
  release(loop.regions[Instruction::hoisted].leftovers);
  return true;
}

void Executor::check_still_wanted() const {
  run_.check_still_wanted();
  if (is_unwanted_ && *is_unwanted_) throw Cancelled("an earlier pass of the loop has failed");
}

/// Whether the test, which has just run, holds.
bool Executor::take_verdict(const Instruction& loop) {
  const Region& test = loop.regions[Instruction::test];
  bring_home(test.results[0]);
  const bool holds = blaming(loop, [&] { return is_true(slots_[test.results[0]]); });
  release(test.leftovers);
  return holds;
}

/// For a test that cannot block.
bool Executor::test_holds(const Instruction& loop) {
  const Region& test = loop.regions[Instruction::test];
  run_range(test, 0, static_cast<int>(test.instructions.size()));
  return take_verdict(loop);
}

/// Hands the body's results on. Returns false if a loop without a test has ended.
bool Executor::start_next_pass(const Instruction& loop) {
  const std::span<Tensor> results = gather_results(loop.regions[Instruction::body]);
  const std::span<Tensor> carried = results.first(loop.parameters.size());
  if (loop.has_test() && !std::ranges::all_of(carried, &Tensor::valid)) {
    throw InvalidArgument("{}: the body gave a value from a branch that was not taken", loop.describe());
  }
  const bool goes_on = loop.has_test() || std::ranges::any_of(carried, &Tensor::valid);
  store(loop.parameters, carried);
  for (size_t i = carried.size(); i < results.size(); ++i) {
    if (results[i].valid()) slots_[loop.outputs[i - carried.size()]] = std::move(results[i]);
  }
  return goes_on;
}

bool Executor::run_branch(const Instruction& branch, Progress& progress) {
  if (!std::exchange(progress.has_started, true)) {
    progress.region = blaming(
        branch, [&] { return pick_branch(slots_[branch.inputs[0]], branch.picks_by_index, branch.regions.size()); });
    for (size_t i = 0; i < branch.parameters.size(); ++i) slots_[branch.parameters[i]] = take_input(branch, i + 1);
  }
  const Region& region = branch.regions[progress.region];
  if (!run_region(region, progress.in_region)) return false;
  store(branch.outputs, gather_results(region));
  return true;
}

bool Executor::run_call(const Instruction& call, Progress& progress) {
  if (!std::exchange(progress.has_started, true)) {
    run_.check_still_wanted();
    if (call_depth_ == max_call_depth) {
      throw ResourceExhausted("{}: function '{}' recurses more than {} deep", call.describe(), call.callee.name,
                              max_call_depth);
    }
    progress.callee = std::make_unique<Executor>(run_.engine.plan_of(call.callee), run_, call_depth_ + 1);
    for (size_t i = 0; i < call.inputs.size(); ++i) progress.callee->set_argument(i, take_input(call, i));
  }
  if (!progress.callee->advance()) return false;
  std::vector<Tensor> results = progress.callee->take_results();
  if (!std::ranges::all_of(results, &Tensor::valid)) {
    throw InvalidArgument("{}: function '{}' gave a value from a branch that was not taken", call.describe(),
                          call.callee.name);
  }
  store(call.outputs, results);
  return true;
}

}  // namespace runnel
