#include "runnel/cuda/source.h"

#include <array>
#include <cstring>

namespace runnel::cuda {
namespace {

// Sums of two such numbers still fit a signed 32-bit integer.
constexpr int64_t max_narrow_index = int64_t{1} << 30;

std::string_view function_of(const map::Value& value) {
  using enum ScalarOp;
  // clang-format off
  switch (value.op) {
    case add: return "op_add";
    case sub: return "op_sub";
    case mul: return "op_mul";
    case max: return "op_max";
    case min: return "op_min";
    case neg: return "op_neg";
    case abs: return "op_abs";
    case equal: return "op_equal";
    case less: return "op_less";
    case less_equal: return "op_less_equal";
    case logical_and: return "op_and";
    case logical_or: return "op_or";
    case logical_not: return "!";
    case select: return "op_select";
    case bit_and: return "op_bit_and";
    case bit_or: return "op_bit_or";
    case bit_xor: return "op_bit_xor";
    case shift_left: return "op_shift_left";
    case shift_right: return "op_shift_right";
    case count_ones: return "op_count_ones";
    default: break;
  }
  if (floats.contains(value.dtype)) {
    switch (value.op) {
      case div: return "op_div";
      case floor_mod: return "op_floor_mod";
      case floor: return "floor";
      case sqrt: return "sqrt";
      case rsqrt: return "op_rsqrt";
      case exp: return "exp";
      case log: return "log";
      case tanh: return "op_tanh";
      case sigmoid: return "op_sigmoid";
      case pow: return "pow";
      case round: return "rint";
      case multiply_add: return "fma";
      case erfc: return "erfc";
      case erf: return "erf";
      case log1p: return "log1p";
      case asin: return "asin";
      case acos: return "acos";
      case atan: return "atan";
      case expm1: return "expm1";
      case sin: return "sin";
      case cos: return "cos";
      case tan: return "tan";
      case atan2: return "atan2";
      case copy_sign: return "copysign";
      case next_after: return "nextafter";
      default: break;
    }
  }
  // clang-format on
  throw Unimplemented("a GPU lacks this operation on {}", value.dtype);
}

std::string expression_of(const map::Value& value, std::span<const std::string> inputs) {
  if (value.op == ScalarOp::input) return inputs[value.input];
  const std::string_view type = type_name(value.dtype);
  if (value.op == ScalarOp::constant) return print_cell(map::Cell::of(value.constant, value.dtype), value.dtype);
  std::string arguments;
  for (const int arg : value.used_args()) arguments += fmt::format("{}v{}", arguments.empty() ? "" : ", ", arg);
  if (value.op == ScalarOp::cast) return fmt::format("convert<{}>({})", type, arguments);
  return fmt::format("{}({})", function_of(value), arguments);
}

}  // namespace

std::string_view type_name(DType dtype) {
  // clang-format off
  switch (unquantized(dtype)) {
    case DType::float32: return "float";
    case DType::float64: return "double";
    case DType::float16: return "f16";
    case DType::bfloat16: return "bf16";
    case DType::boolean: return "bool";
    case DType::int8: return "i8";
    case DType::int16: return "i16";
    case DType::int32: return "i32";
    case DType::int64: return "i64";
    case DType::uint8: return "u8";
    case DType::uint16: return "u16";
    case DType::uint32: return "u32";
    case DType::uint64: return "u64";
    default: throw Unimplemented("a GPU has no arithmetic on {}", dtype);
  }
  // clang-format on
}

DType bits_of(DType dtype) {
  for (const DType bits : {DType::uint8, DType::uint16, DType::uint32, DType::uint64}) {
    if (is_plain(dtype) && size_of(bits) == size_of(dtype)) return bits;
  }
  throw Unimplemented("a GPU cannot move {}", dtype);
}

std::string index_types(int64_t size) {
  return size <= max_narrow_index ? "using Index = u32; using Offset = i32;\n"
                                  : "using Index = u64; using Offset = i64;\n";
}

std::string constants(std::initializer_list<std::pair<std::string_view, int64_t>> values) {
  std::string text;
  for (const auto& [name, value] : values) text += fmt::format("constexpr Offset {} = {};\n", name, value);
  return text;
}

std::string window_axes(const Window& window) {
  constexpr std::array names{"Depth", "Height", "Width"};
  std::string text;
  for (size_t i = 0; i < window.size(); ++i) {
    const WindowAxis& axis = window[i];
    const auto reach = [](int64_t count, int64_t step) {
      return static_cast<double>(count) * static_cast<double>(step);
    };
    if (reach(axis.output, axis.stride) + reach(axis.size, axis.dilation) + reach(axis.input, 1) +
            reach(std::abs(axis.pad_before), 1) >
        max_narrow_index) {
      throw Unimplemented("the window is too large for a GPU");
    }
    text += fmt::format("using {} = Axis<{}, {}, {}, {}, {}, {}>;\n", names[i], axis.input, axis.output, axis.size,
                        axis.stride, axis.dilation, axis.pad_before);
  }
  return text;
}

std::string print_cell(const map::Cell& cell, DType dtype) {
  const std::string_view type = type_name(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, cell.bytes.data(), size_of(dtype));
  return fmt::format("from_bits<{}>({:#x}ull)", type, bits);
}

PrintedRecipes print_recipes(std::span<const Expr> recipes, std::span<const DType> result_types,
                             std::span<const std::string> inputs) {
  PrintedRecipes printed;
  map::ValueList list;
  for (size_t i = 0; i < recipes.size(); ++i) {
    printed.results.push_back(fmt::format("v{}", list.cast(list.add(recipes[i]), unquantized(result_types[i]))));
  }
  int number = 0;
  for (const map::Value& value : list.values()) {
    printed.statements += fmt::format("const auto v{} = {};\n", number++, expression_of(value, inputs));
  }
  return printed;
}

}  // namespace runnel::cuda
