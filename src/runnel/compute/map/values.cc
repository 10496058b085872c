#include "runnel/compute/map/values.h"

#include <bit>

namespace runnel::map {
namespace {

/// Whether a result can change by more than a rounding error if an argument is not rounded to its own type first.
bool observes_rounding(ScalarOp op) {
  using enum ScalarOp;
  return op == equal || op == less || op == less_equal || op == floor || op == floor_mod || op == round;
}

bool same(const Value& a, const Value& b) {
  return a.op == b.op && a.dtype == b.dtype && a.args == b.args && a.input == b.input && a.loop == b.loop &&
         std::bit_cast<uint64_t>(a.constant) == std::bit_cast<uint64_t>(b.constant);
}

}  // namespace

DType computed_type(DType dtype) {
  constexpr DTypeSet narrow_floats = DType::float16 | DType::bfloat16 | DType::float8_e5m2 | DType::float8_e4m3fn;
  if (narrow_floats.contains(dtype)) return DType::float32;
  if (dtype == DType::int4) return DType::int8;
  return dtype == DType::uint4 ? DType::uint8 : unquantized(dtype);
}

Cell Cell::of(double number, DType dtype) {
  Cell computed;
  find_cast(DType::float64, computed_type(dtype))(&computed, &number, nullptr, nullptr, 1, 0);
  if (computed_type(dtype) == dtype) return computed;
  Cell stored;
  find_cast(computed_type(dtype), dtype)(&stored, &computed, nullptr, nullptr, 1, 0);
  return stored;
}

int ValueList::add(const Expr& recipe) {
  const DType dtype = unquantized(recipe.dtype());
  if (!is_plain(dtype)) throw Unimplemented("there is no elementwise arithmetic on {}", dtype);
  if (recipe.args().empty()) {
    return intern(
        {.op = recipe.op(), .dtype = dtype, .input = recipe.input_index(), .constant = recipe.constant_value()});
  }
  const auto* found = std::ranges::find(seen_, recipe.identity(), &Seen::recipe);
  if (found != seen_.end()) return found->value;
  const int value = add_operation(recipe);
  seen_.push_back({recipe.identity(), value});
  return value;
}

int ValueList::add_operation(const Expr& recipe) {
  const ScalarOp op = recipe.op();
  const DType dtype = unquantized(recipe.dtype());
  const std::span<const Expr> args = recipe.args();
  if (op == ScalarOp::cast) return cast(add_rounded(args[0]), dtype);
  if (op == ScalarOp::truncating_cast) {
    const DType from = args[0].dtype();
    const std::array<int, 3> source{add(args[0]), Value::none, Value::none};
    return cast(intern({.op = op, .dtype = from, .args = source, .loop = truncation(from, dtype)}), dtype);
  }

  Value value{.op = op, .dtype = computed_type(dtype)};
  for (size_t i = 0; i < args.size(); ++i) {
    value.args[i] = cast(observes_rounding(op) ? add_rounded(args[i]) : add(args[i]), computed_type(args[i].dtype()));
  }
  value.loop = find_loop(op, computed_type(args.back().dtype()));
  return intern(value);
}

int ValueList::cast(int value, DType dtype) {
  const DType from = values_[value].dtype;
  if (from == dtype) return value;
  for (const DType via : {computed_type(from), computed_type(dtype)}) {
    if (via != from && via != dtype) return cast(cast(value, via), dtype);
  }
  return intern({.op = ScalarOp::cast,
                 .dtype = dtype,
                 .args = {value, Value::none, Value::none},
                 .loop = find_cast(from, dtype)});
}

int ValueList::copy(int value) {
  const DType dtype = values_[value].dtype;
  values_.push_back({.op = ScalarOp::cast,
                     .dtype = dtype,
                     .args = {value, Value::none, Value::none},
                     .loop = find_cast(dtype, dtype)});
  return static_cast<int>(values_.size()) - 1;
}

int ValueList::intern(const Value& value) {
  const int count = static_cast<int>(values_.size());
  for (int i = std::ranges::max(value.args) + 1; i < count; ++i) {
    if (same(values_[i], value)) return i;
  }
  values_.push_back(value);
  return count;
}

}  // namespace runnel::map
