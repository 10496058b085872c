#pragma once

#include <string_view>

namespace runnel {

/// The number that `text` spells as TensorFlow reads it, whatever the locale: it may have spaces around it and a plus
/// sign. A float may be in hexadecimal, "inf" or "nan", and one that is out of range becomes infinite or zero.
/// `T` is a float, a double, or an integer of 32 or 64 bits. Throws `InvalidArgument`.
template <class T>
T parse_number(std::string_view text);

}  // namespace runnel
