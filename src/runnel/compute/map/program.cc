#include "runnel/compute/map/program.h"

#include <optional>
#include <utility>

#include "runnel/base/memory.h"
#include "runnel/compute/map/branches.h"
#include "runnel/compute/map/narrow_links.h"

namespace runnel::map {
namespace {

/// Adds each output's value to `values`.
SmallVector<int, 4> lower_outputs(const Map& map, DType total_type, ValueList& values) {
  SmallVector<int, 4> results;
  for (const Expr& recipe : map.outputs) {
    const bool is_reduced = map.reduction && &recipe == &map.outputs.back();
    const int result = values.cast(values.add(recipe), is_reduced ? total_type : unquantized(recipe.dtype()));
    // Another output may overwrite the input that this one passes on.
    const bool at_risk = map.outputs.size() > 1 && values.values()[result].op == ScalarOp::input;
    results.push_back(at_risk ? values.copy(result) : result);
  }
  return results;
}

/// Roughly, for 16 elements.
int64_t cycles_of(const Value& value) {
  using enum ScalarOp;
  const int64_t base = std::max<int64_t>(size_of(value.dtype) / 2, 2);
  if (value.op == input) return 2 * base;
  constexpr std::array series{gamma_fraction, gamma_fraction_slope, beta_fraction, zeta};
  if (std::ranges::find(series, value.op) != series.end()) return 400;
  if (value.op == pow) return 100;
  constexpr std::array slow{exp, log, log1p, tanh, sigmoid, expm1, erf,        erfc,      sin,
                            cos, tan, asin,  acos, atan,    atan2, next_after, floor_mod, floor_div};
  const bool is_slow = std::ranges::find(slow, value.op) != slow.end();
  const int64_t factor = is_slow ? 10 : value.op == div || value.op == sqrt ? 4 : 1;
  return base * factor * (complexes.contains(value.dtype) ? 2 : 1);
}

/// Whether an input is dense or one number, and so needs no register whatever the blocks are.
bool is_read_in_place(const Shape& shape, const Strided& layout) {
  bool is_dense = true;
  bool is_uniform = true;
  int64_t dense_stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; dense_stride *= shape[axis--]) {
    is_dense &= shape[axis] == 1 || layout.strides[axis] == dense_stride;
    is_uniform &= shape[axis] == 1 || layout.strides[axis] == 0;
  }
  return is_dense || is_uniform;
}

/// About how many are in use at once. The last value goes straight to an output, unless it is reduced.
int count_registers(const Map& map, std::span<const Value> values) {
  SmallVector<bool, 16> is_live(values.size());
  int gathered = 0;
  int live = 0;
  int most = map.reduction ? 1 : 0;
  for (size_t i = values.size(); i-- > 0;) {
    const Value& value = values[i];
    if (value.op == ScalarOp::input && !is_read_in_place(map.shape, map.inputs[value.input].layout)) ++gathered;
    for (const int arg : value.used_args()) {
      if (values[arg].loop && !std::exchange(is_live[arg], true)) ++live;
    }
    most = std::max(most, live);
    if (is_live[i]) --live;
  }
  return most + gathered;
}

/// Large enough to spread the cost of a block, and small enough that the registers stay in a 32 KB cache and that
/// threads can share the blocks evenly.
int64_t max_block_size(const Map& map, const ValueList& list) {
  constexpr int64_t enough_cycles = 4000;
  const std::span<const Value> values = list.values();
  if (values.size() == 1 && map.reduction) return std::max<int64_t>(16384 / size_of(values[0].dtype), 4096);
  int64_t widest = map.reduction ? sizeof(float) : 1;
  int64_t cycles = 0;
  for (const Value& value : values) {
    widest = std::max<int64_t>(widest, size_of(value.dtype));
    cycles += cycles_of(value);
  }
  const int registers = count_registers(map, values);
  const int64_t max_bytes = registers == 0 ? 32768 : registers <= 3 ? 8192 : 0;
  int64_t size = (values.size() <= 24 ? 1024 : 512) * std::max<int64_t>(4 / widest, 1);
  while (2 * size * widest <= max_bytes && size / 16 * cycles < enough_cycles) size *= 2;
  return size;
}

/// The link that does `value` when the accumulator holds its argument number `held`.
std::optional<Link::Op> link_for(const Value& value, int held) {
  using Op = Link::Op;
  // clang-format off
  switch (value.op) {
    case ScalarOp::add: return Op::add;
    case ScalarOp::mul: return Op::mul;
    case ScalarOp::sub: return held == 0 ? Op::sub : Op::sub_from;
    case ScalarOp::div: return held == 0 ? Op::div : Op::div_into;
    case ScalarOp::max: return held == 0 ? std::optional(Op::max) : std::nullopt;
    case ScalarOp::min: return held == 0 ? std::optional(Op::min) : std::nullopt;
    case ScalarOp::copy_sign: return held == 0 ? Op::take_sign : Op::give_sign;
    case ScalarOp::multiply_add: return held == 0 ? std::optional(Op::fused_mul_add) : std::nullopt;
    case ScalarOp::sqrt: return Op::sqrt;
    case ScalarOp::neg: return Op::neg;
    case ScalarOp::abs: return Op::abs;
    case ScalarOp::floor: return Op::floor;
    case ScalarOp::round: return Op::round;
    default: return std::nullopt;
  }
  // clang-format on
}

class Compiler {
 public:
  Compiler(const Map& map, Program& program) : map_(map), program_(program), tiling_(program.tiling) {}

  void compile(bool allow_hazards) {
    for (int value = 0; value < count(); ++value) classify(value);
    place_results(allow_hazards);
    program_.slot_count = count();
    // Inputs are gathered before any instruction runs, so they cannot take over a register.
    for (int value = 0; value < count(); ++value) {
      if (!at(value).loop) place_leaf(value);
    }
    const auto is_always_needed = [&](int value) {
      return facts_[value].is_output || facts_[value].steady || value == program_.reduced_slot;
    };
    const Branches branches(program_.values.values(), is_always_needed, cycles_of);
    for (const bool steady : {true, false}) {
      SmallVector<int, 16> order;
      for (int value = 0; value < count(); ++value) {
        if (at(value).loop && facts_[value].steady == steady) order.push_back(value);
      }
      for (const int value : order) place_operation(value);
      emit_branches(order, branches, steady ? program_.setup : program_.body);
    }
    estimate_cost();
  }

 private:
  struct Facts {
    bool uniform = false;  // One element stands for the block.
    bool steady = false;   // The same for every block.
    bool is_view = false;
    bool is_output = false;
    bool pinned = false;  // It must outlive its phase.
    int uses = 0;
    int last_use = Value::none;
    size_t offset = 0;  // Its register.
  };
  struct FreeRegister {
    size_t offset;
    size_t width;
  };

  int count() const { return static_cast<int>(program_.values.values().size()); }
  const Value& at(int value) const { return program_.values.values()[value]; }
  int64_t width(int value) const { return static_cast<int64_t>(size_of(at(value).dtype)); }
  Program::Phase& phase_of(int value) { return facts_[value].steady ? program_.setup : program_.body; }

  void classify(int value) {
    Facts facts{.uniform = tiling_.block_size() > 1, .steady = tiling_.block_count() > 1};
    if (at(value).op == ScalarOp::input) {
      const Dims& strides = tiling_.input_strides(at(value).input);
      facts.uniform &= tiling_.is_uniform(strides);
      facts.steady &= tiling_.is_steady(strides);
      facts.is_view = facts.uniform || tiling_.is_dense(strides);
    }
    for (const int arg : at(value).used_args()) {
      facts.uniform &= facts_[arg].uniform;
      facts.steady &= facts_[arg].steady;
    }
    add_facts(value, facts);
  }

  void add_facts(int value, const Facts& facts) {
    facts_.push_back(facts);
    for (const int arg : at(value).used_args()) {
      ++facts_[arg].uses;
      facts_[arg].last_use = value;
      facts_[arg].pinned |= facts_[arg].steady && !facts.steady;
    }
  }

  /// A copy that has every element of the current block.
  int full_copy(int value) {
    const int copy = program_.values.copy(value);
    add_facts(copy, {});
    return copy;
  }

  /// Whether `value` may be written straight to `output`, which could be the memory of any dense input.
  bool accept_hazards(int value, int output, bool allow_hazards) {
    for (int input = 0; input < count(); ++input) {
      const Facts& facts = facts_[input];
      if (!facts.is_view || facts.uniform || facts.last_use <= value) continue;
      if (!allow_hazards) return false;
      const int index = at(input).input;
      program_.hazards.push_back({output, index, map_.inputs[index].layout.offset * width(input)});
    }
    return true;
  }

  void place_results(bool allow_hazards) {
    const int dense_outputs = static_cast<int>(program_.results.size()) - (map_.reduction ? 1 : 0);
    for (int output = 0; output < dense_outputs; ++output) {
      int value = program_.results[output];
      const Facts facts = facts_[value];
      const bool is_full = at(value).loop && !facts.uniform && !facts.steady;
      if (!is_full || facts.is_output || !accept_hazards(value, output, allow_hazards)) value = full_copy(value);
      facts_[value].is_output = true;
      program_.outputs.push_back({.slot = value, .index = output, .width = width(value)});
    }
    if (!map_.reduction) return;
    const int reduced = program_.results.back();
    program_.reduced_slot = facts_[reduced].uniform ? full_copy(reduced) : reduced;
    facts_[program_.reduced_slot].pinned = true;
  }

  void place_leaf(int value) {
    const Value& leaf = at(value);
    if (leaf.op == ScalarOp::constant)
      return program_.constants.push_back({value, Cell::of(leaf.constant, leaf.dtype)});
    Program::Array array{value, leaf.input, width(value), map_.inputs[leaf.input].layout.offset};
    if (facts_[value].is_view) return phase_of(value).views.push_back(array);
    array.copy = find_copy(array.width);
    if (auto shuffle = facts_[value].steady ? std::nullopt : Shuffle::plan(tiling_, leaf.input, array.width)) {
      program_.shuffles.push_back(std::move(*shuffle));
      array.shuffle = static_cast<int>(program_.shuffles.size());
    }
    phase_of(value).gathers.push_back(array);
    allocate_register(value);
  }

  void place_operation(int value) {
    if (!facts_[value].is_output) allocate_register(value);
    for (const int arg : at(value).used_args()) {
      Facts& facts = facts_[arg];
      const bool has_register = at(arg).op != ScalarOp::constant && !facts.is_view && !facts.is_output;
      if (!has_register || facts.uniform || facts.pinned || facts.last_use != value) continue;
      free_.push_back({facts.offset, size_of(at(arg).dtype)});
      facts.last_use = Value::none;
    }
  }

  void allocate_register(int value) {
    Facts& facts = facts_[value];
    const size_t bytes = size_of(at(value).dtype);
    const auto* reused = facts.uniform ? free_.end() : std::ranges::find(free_, bytes, &FreeRegister::width);
    if (reused != free_.end()) {
      facts.offset = reused->offset;
      free_.erase(reused - free_.begin());
    } else {
      facts.offset = program_.register_bytes;
      program_.register_bytes += round_up(bytes * (facts.uniform ? 1 : tiling_.block_size()), cache_line_bytes);
    }
    program_.registers.push_back({value, facts.offset});
  }

  /// The code of the link that does a cast to or from a 16-bit float.
  std::optional<int> narrow_link(int value) const {
    const DType from = at(at(value).args[0]).dtype;
    const DType to = at(value).dtype;
    if (at(value).op != ScalarOp::cast || !vector_loops().cast(from, to)) return std::nullopt;
    if (to == DType::float32) return from == DType::float16 ? NarrowLink::load_half : NarrowLink::load_bfloat;
    return to == DType::float16 ? NarrowLink::store_half : NarrowLink::store_bfloat;
  }

  bool can_link(int value) const {
    if (narrow_link(value)) return !facts_[value].uniform;
    const Value& operation = at(value);
    const bool is_real = operation.dtype == DType::float32 || operation.dtype == DType::float64;
    if (!is_real || facts_[value].uniform || at(operation.args[0]).dtype != operation.dtype) return false;
    return operation.op == ScalarOp::cast || link_for(operation, 0);
  }

  /// Puts each run of values of one branch behind the tests that lead to it, outermost first.
  void emit_branches(std::span<const int> order, const Branches& branches, Program::Phase& phase) {
    while (!order.empty()) {
      const int branch = branches.of(order[0]);
      size_t length = 1;
      while (length < order.size() && branches.of(order[length]) == branch) ++length;
      const size_t start = phase.instructions.size();
      emit(order.first(length), phase);
      for (int outer = branch; outer != Branches::trunk; outer = branches[outer].parent) {
        const int condition = branches[outer].condition;
        phase.instructions.insert(start, {.args = {condition},
                                          .guarded = static_cast<int>(phase.instructions.size() - start),
                                          .wanted = branches[outer].wanted,
                                          .uniform = facts_[condition].uniform});
      }
      order = order.subspan(length);
    }
  }

  /// Runs of two or more float operations become chains.
  void emit(std::span<const int> order, Program::Phase& phase) {
    while (!order.empty()) {
      size_t length = 0;
      while (tiling_.block_size() > 1 && length < order.size() && can_link(order[length]) &&
             computed_type(at(order[length]).dtype) == computed_type(at(order[0]).dtype)) {
        ++length;
      }
      const bool is_chain = length > 1 || (length == 1 && at(order[0]).op == ScalarOp::multiply_add);
      phase.instructions.push_back(is_chain ? chain(order.first(length)) : instruction(order[0]));
      order = order.subspan(std::max<size_t>(length, 1));
    }
  }

  Program::Instruction instruction(int value) const {
    // An argument that is not used still names a slot.
    Program::Instruction instruction{
        .loop = at(value).loop, .result = value, .args = {value, value, value}, .uniform = facts_[value].uniform};
    for (size_t i = 0; i < at(value).used_args().size(); ++i) {
      instruction.args[i] = at(value).args[i];
      if (facts_[instruction.args[i]].uniform) instruction.uniform_args |= 1 << i;
    }
    return instruction;
  }

  /// Which argument of `value` can come from an accumulator that holds `held`.
  std::optional<int> held_argument(int value, int held) const {
    if (at(value).args[0] == held) return 0;
    return at(value).args[1] == held && link_for(at(value), 1) ? std::optional(1) : std::nullopt;
  }

  Program::Instruction chain(std::span<const int> order) {
    const auto link = [&](Link::Op op, int slot) {
      if (op == Link::Op::add) {
        Link& last = program_.links.back();
        const bool is_uniform = facts_[last.slot].uniform;
        if (last.code == Link::code_of(Link::Op::mul, is_uniform))
          last.code = Link::code_of(Link::Op::mul_add, is_uniform);
      }
      program_.links.push_back({Link::code_of(op, facts_[slot].uniform), slot});
    };
    const int first_link = static_cast<int>(program_.links.size());
    for (size_t i = 0; i < order.size(); ++i) {
      const Value& value = at(order[i]);
      const int held = i == 0 ? Value::none : held_argument(order[i], order[i - 1]).value_or(Value::none);
      const std::optional<int> narrow = narrow_link(order[i]);
      const bool widens = narrow && value.dtype == DType::float32;
      if (held == Value::none && !widens) link(Link::Op::load, value.args[0]);
      if (narrow) {
        program_.links.push_back({*narrow, widens ? value.args[0] : order[i]});
        if (!widens) continue;
      } else if (value.op == ScalarOp::multiply_add) {
        link(Link::Op::fused_mul_add, value.args[1]);
        link(Link::Op::add, value.args[2]);
      } else if (const auto op = link_for(value, std::max(held, 0))) {
        link(*op, held == 1 ? value.args[0] : value.used_args().back());
      }

      const Facts& facts = facts_[order[i]];
      const bool only_passed_on = facts.uses == 1 && i + 1 < order.size() && held_argument(order[i + 1], order[i]);
      if (facts.is_output || facts.pinned || !only_passed_on) link(Link::Op::store, order[i]);
    }
    link(Link::Op::stop, order.back());
    return {.chain = find_chain(computed_type(at(order[0]).dtype)), .first_link = first_link};
  }

  void estimate_cost() {
    int64_t cycles = 2 * static_cast<int64_t>(program_.outputs.size()) + 8 * std::ssize(program_.body.gathers);
    for (int value = 0; value < count(); ++value) {
      if (!facts_[value].uniform && !facts_[value].steady) cycles += cycles_of(at(value));
    }
    program_.block_cycles = 50 + cycles * tiling_.block_size() / 16;
  }

  const Map& map_;
  Program& program_;
  const Tiling& tiling_;
  SmallVector<Facts, 16> facts_;
  SmallVector<FreeRegister, 8> free_;
};

}  // namespace

Program::Program(const Map& map, Options options)
    : results(lower_outputs(map, options.total_type, values)), tiling(map, max_block_size(map, values)) {
  Compiler(map, *this).compile(options.allow_hazards);
}

bool Program::is_safe_for(std::span<const void* const> input_arrays, std::span<void* const> output_arrays) const {
  return std::ranges::none_of(hazards, [&](Hazard hazard) {
    return output_arrays[hazard.output] ==
           static_cast<const std::byte*>(input_arrays[hazard.input]) + hazard.input_offset;
  });
}

}  // namespace runnel::map
