#pragma once

// The rules that give an element type to an op's inputs. The compiler applies them to what it can see, and the same
// functions settle the rest at run time.

#include <initializer_list>
#include <iterator>
#include <optional>
#include <string_view>
#include <type_traits>

#include "runnel/graph/operand.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

class Literal;

namespace detail {

template <class A>
concept OperandType = std::is_base_of_v<AnyOperand, A>;
/// Something that stands for its present value, as a variable does.
template <class A>
concept Readable = requires(const A& a) {
  { a.read() } -> OperandType;
  a.dtype();
};
template <class A>
concept Text = std::is_convertible_v<const A&, std::string_view>;
template <class A>
concept Sequence = !Text<A> && !std::is_same_v<A, Shape> && requires(const A& a) { std::begin(a)[std::size(a)]; };
template <class A>
concept Number = std::is_arithmetic_v<A> || (Element<A> && is_plain(dtype_of<A>));

/// `dtype_of`, extended to `long long`, `char` and `long double`.
template <Number A>
consteval DType number_dtype() {
  if (Element<A>) return dtype_of<A>;
  if (std::is_floating_point_v<A>) return DType::float64;
  if (sizeof(A) <= sizeof(int32_t)) return DType::int32;
  return std::is_signed_v<A> ? DType::int64 : DType::uint64;
}

/// Whether a C++ value of type `literal` may be written where `dtype` is wanted. Integers may stand for any number, and
/// reals for complex numbers.
constexpr bool converts(DType literal, DType dtype) {
  if (integers.contains(literal)) return (integers | floats | complexes | quantized).contains(dtype);
  if (floats.contains(literal)) return (floats | complexes).contains(dtype);
  return complexes.contains(literal) ? complexes.contains(dtype) : literal == dtype;
}

/// The type for two literals together. `invalid` stands for no literal.
constexpr DType promote(DType a, DType b) {
  if (a == DType::invalid || b == DType::invalid) return a == DType::invalid ? b : a;
  if (a == b || !converts(b, a)) return b;
  if (!converts(a, b)) return a;
  if (integers.contains(a)) return DType::int64;
  return floats.contains(a) ? DType::float64 : DType::complex128;
}

/// The type for literals with no operand beside them: their own if the op allows it, or else the plainest that it
/// does. `invalid` if there is none. An empty `allowed` allows every type.
constexpr DType literal_dtype(DType own, DTypeSet allowed) {
  if (own != DType::invalid && (allowed.empty() || allowed.contains(own))) return own;
  for (const DType dtype : {DType::int32, DType::int64, DType::float32, DType::float64, DType::complex64,
                            DType::complex128, DType::string, DType::boolean, DType::uint64, DType::uint32,
                            DType::int16, DType::uint16, DType::uint8, DType::int8, DType::float16, DType::bfloat16}) {
    if ((allowed.empty() || allowed.contains(dtype)) && (own == DType::invalid || converts(own, dtype))) return dtype;
  }
  return DType::invalid;
}

/// What the compiler can tell about an argument.
struct InputType {
  enum Role { unusable, fixed, literal } role = unusable;
  DType dtype = DType::invalid;  // If it is known before run time.
};

template <class A>
consteval InputType input_type() {
  if constexpr (OperandType<A>) {
    return {InputType::fixed, dtype_of<typename A::element_type>};
  } else if constexpr (std::is_same_v<A, Tensor> || std::is_same_v<A, Literal>) {
    return {InputType::fixed};
  } else if constexpr (Number<A>) {
    return {InputType::literal, number_dtype<A>()};
  } else if constexpr (Text<A>) {
    return {InputType::literal, DType::string};
  } else if constexpr (std::is_same_v<A, Shape>) {
    return {InputType::literal, DType::int32};
  } else if constexpr (Sequence<A>) {
    return input_type<std::remove_cvref_t<decltype(*std::begin(std::declval<const A&>()))>>();
  } else if constexpr (Readable<A>) {
    return input_type<decltype(std::declval<const A&>().read())>();
  } else {
    return {};
  }
}

/// A `DTypeSet` as a template argument: bit n stands for the type numbered n, and 0 for every type.
using TypeMask = uint32_t;

consteval DTypeSet mask_types(TypeMask mask) {
  DTypeSet dtypes;
  for (; mask != 0; mask &= mask - 1) dtypes = dtypes | static_cast<DType>(std::countr_zero(mask));
  return dtypes;
}

/// The type that these inputs share: `invalid` if only run time can tell, and nothing if they cannot share one.
consteval std::optional<DType> shared_dtype(DTypeSet allowed, std::initializer_list<InputType> inputs) {
  DType shared = DType::invalid;
  DType literals = DType::invalid;
  bool is_open = false;
  for (const InputType& input : inputs) {
    if (input.role == InputType::unusable) return std::nullopt;
    if (input.role == InputType::literal) {
      literals = promote(literals, input.dtype);
    } else if (input.dtype == DType::invalid) {
      is_open = true;
    } else if (shared == DType::invalid) {
      shared = input.dtype;
    } else if (shared != input.dtype) {
      return std::nullopt;
    }
  }
  if (shared == DType::invalid) {
    if (is_open) return DType::invalid;
    shared = literal_dtype(literals, allowed);
  }
  if (!allowed.empty() && !allowed.contains(shared)) return std::nullopt;
  for (const InputType& input : inputs) {
    if (input.role == InputType::literal && !converts(input.dtype, shared)) return std::nullopt;
  }
  return shared;
}

template <class T>
struct ElementEntry {
  static T of(std::integral_constant<DType, dtype_of<T>>);
};
template <class List>
struct ElementTable;
template <class... T>
struct ElementTable<Types<T...>> : ElementEntry<T>... {
  using ElementEntry<T>::of...;
};
using Elements = ElementTable<Join<Numbers, Owners, Types<bool, QInt8, QUInt8, QInt16, QUInt16, QInt32, Any>>>;

/// The inverse of `dtype_of`.
template <DType Type>
using ElementOf = decltype(Elements::of(std::integral_constant<DType, Type>()));

template <TypeMask Allowed, class... A>
inline constexpr std::optional<DType> shared_dtype_of = shared_dtype(mask_types(Allowed), {input_type<A>()...});

template <TypeMask Allowed, class... A>
concept OfOneAllowedType = shared_dtype_of<Allowed, A...>.has_value();

/// The element type of inputs that a signature gives one type. Naming it is an error if they cannot have one.
template <TypeMask Allowed, class... A>
  requires OfOneAllowedType<Allowed, A...>
using Shared = ElementOf<*shared_dtype_of<Allowed, A...>>;

/// An element type that may be asked of an op.
template <class T, TypeMask Allowed>
concept AllowedType = std::is_same_v<T, Any> || (Element<T> && OfOneAllowedType<Allowed, Operand<T>>);

/// What may be passed for a list of tensors.
template <class A>
concept InputList = Sequence<A> || std::is_same_v<A, Literal>;

}  // namespace detail
}  // namespace runnel
