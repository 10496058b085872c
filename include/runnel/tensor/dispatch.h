#pragma once

#include <type_traits>

#include "runnel/tensor/dtype.h"

namespace runnel {

/// A list of element types, for `dispatch`.
template <class... T>
struct Types {
  static constexpr DTypeSet dtypes = (DTypeSet() | ... | dtype_of<T>);
};

/// One list after the other. It is only for `decltype`.
template <class... A, class... B>
Types<A..., B...> operator+(Types<A...>, Types<B...>);

/// All the types of several lists.
template <class... Lists>
using Join = decltype((Lists() + ...));

/// The lists that kernels commonly dispatch on. `Owners` are the types whose elements own memory.
using Floats = Types<float, double, Half, BFloat16>;
using Complexes = Types<std::complex<float>, std::complex<double>>;
using Indices = Types<int32_t, int64_t>;
using Integers = Types<int32_t, int64_t, int8_t, int16_t, uint8_t, uint16_t, uint32_t, uint64_t>;
using Reals = Join<Floats, Integers>;
using Numbers = Join<Reals, Complexes>;
using Owners = Types<std::string, Resource, Variant>;

/// The type to do arithmetic in: float for the 16-bit floats.
template <class T>
using Widened = std::conditional_t<std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>, float, T>;

/// What `dispatch` does with a type that is not in its list.
[[noreturn]] void throw_unsupported(DType dtype, DTypeSet supported);

/// Calls `body.operator()<T>()` for the type in `List` that `dtype` names, or throws `Unimplemented`.
template <class List, class Body>
void dispatch(DType dtype, Body&& body) {
  [&]<class... T>(Types<T...>) {
    const bool found = ((dtype == dtype_of<T> && (body.template operator()<T>(), true)) || ...);
    if (!found) throw_unsupported(dtype, List::dtypes);
  }(List());
}

}  // namespace runnel
