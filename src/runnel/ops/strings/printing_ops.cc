// Ops that turn tensors into text.

#include <algorithm>
#include <charconv>
#include <clocale>
#include <cstdio>
#include <limits>
#include <type_traits>

#include "runnel/ops/strings/printing.h"
#include "runnel/ops/strings/string_maps.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// `snprintf` with a decimal point, whatever the host's locale.
template <class T>
std::string print_with(const std::string& format, T value) {
  static const locale_t plain_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const auto print = [&](std::string& text) {
    const locale_t host_locale = uselocale(plain_locale);
    const int length = std::snprintf(text.data(), text.size() + 1, format.c_str(), value);
    uselocale(host_locale);
    const bool fitted = length <= std::ssize(text);
    text.resize(std::max(length, 0));
    return fitted;
  };
  std::string text(15, '\0');  // As much as needs no allocation.
  if (!print(text)) print(text);
  return text;
}

/// The C format that AsString's attributes spell.
std::string c_format(const Attrs& attrs) {
  constexpr int64_t longest = 1 << 24;
  const DType dtype = attrs.get<DType>("T");
  const int64_t width = attrs.get<int64_t>("width");
  const int64_t precision = attrs.get<int64_t>("precision");
  const bool scientific = attrs.get<bool>("scientific");
  const bool shortest = attrs.get<bool>("shortest");
  const std::string& fill = attrs.get<std::string>("fill");
  if (!(floats | complexes | DType::string).contains(dtype) && (scientific || shortest || precision >= 0)) {
    throw InvalidArgument("precision, scientific and shortest do not apply to {}", dtype);
  }
  if (scientific && shortest) throw InvalidArgument("choose scientific or shortest, not both");
  if (fill.size() > 1 || fill.find_first_not_of(" +-0#") != std::string::npos) {
    throw InvalidArgument("fill {:?} must be empty, a space, or one of + - 0 #", fill);
  }
  if (std::max(width, precision) > longest) {
    throw InvalidArgument("width {} and precision {} must be at most {}", width, precision, longest);
  }
  if (dtype == DType::string && width <= 0) return "";
  std::string format = "%" + fill;
  if (width >= 0) format += std::to_string(width);
  if (precision >= 0) format += "." + std::to_string(precision);
  if (dtype == DType::string) return format + "s";
  if (integers.contains(dtype)) return format + (signed_integers.contains(dtype) ? "lld" : "llu");
  return format + (shortest ? "g" : scientific ? "e" : "f");
}

std::string describe(const std::shared_ptr<Object>& object) { return "<" + (object ? object->kind() : "empty") + ">"; }

template <class T>
std::string as_string(const std::string& format, const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, Variant>) {
    return describe(value.object);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return format.empty() ? value : print_with(format, value.c_str());
  } else if constexpr (std::is_integral_v<T>) {
    using Wide = std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>;
    return format.starts_with("%ll") ? std::to_string(Wide{value}) : print_with(format, Wide{value});
  } else if constexpr (complexes.contains(dtype_of<T>)) {
    return fmt::format("({},{})", as_string(format, value.real()), as_string(format, value.imag()));
  } else {
    return print_with<double>(format, value);
  }
}

using Printable = Join<Numbers, Types<bool, std::string, Variant>>;

Kernel as_string_kernel(const Attrs& attrs) {
  return [format = c_format(attrs)](KernelContext& c) {
    std::string* text = c.output(0).values<std::string>().data();
    dispatch<Printable>(c.input(0).dtype(), [&]<class T>() {
      for (const T& value : c.input(0).values<T>()) *text++ = as_string(format, value);
    });
  };
}

/// With the digits that the type always keeps if they give the value back, and otherwise with all that it can need.
template <class T>
std::string round_trip_text(T value) {
  const std::string brief = fmt::format("{:.{}g}", value, std::numeric_limits<T>::digits10);
  T parsed{};
  std::from_chars(brief.data(), brief.data() + brief.size(), parsed);
  return parsed == value ? brief : fmt::format("{:.{}g}", value, std::numeric_limits<T>::max_digits10);
}

/// In C's notation, but leaving UTF-8 as it is.
std::string in_quotes(std::string_view text) {
  constexpr std::string_view special = "\n\r\t\"'\\";
  constexpr std::string_view escapes = "nrt\"'\\";
  std::string result = "\"";
  for (const char byte : text) {
    if (const size_t place = special.find(byte); place != std::string_view::npos) {
      result += {'\\', escapes[place]};
    } else if (static_cast<unsigned char>(byte) < ' ' || byte == '\x7f') {
      result += fmt::format("\\{:03o}", int{byte});
    } else {
      result += byte;
    }
  }
  return result + '"';
}

std::string element_text(const Tensor& tensor, int64_t at) {
  using Shown = Join<Reals, Types<bool, std::string>>;
  std::string text = "?";  // TensorFlow shows no more of the other types.
  if (!Shown::dtypes.contains(unquantized(tensor.dtype()))) return text;
  dispatch<Shown>(unquantized(tensor.dtype()), [&]<class T>() {
    const T& value = tensor.values<T>()[at];
    if constexpr (std::is_same_v<T, std::string>) {
      text = in_quotes(value);
    } else if constexpr (std::is_integral_v<T>) {
      text = std::to_string(value);
    } else {
      text = round_trip_text<Widened<T>>(value);
    }
  });
  return text;
}

/// Appends part number `part` of those that the axes before `axis` divide the tensor into.
void append_part(std::string& text, const Tensor& tensor, int axis, int64_t part, int64_t ends) {
  if (axis == tensor.rank()) {
    text += element_text(tensor, part);
    return;
  }
  const int inner_axes = tensor.rank() - axis - 1;
  const std::string gap = inner_axes == 0 ? " " : std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
  const int64_t length = tensor.shape()[axis];
  text += '[';
  for (int64_t i = 0; i < length; ++i) {
    const bool skips = i == ends && length > 2 * ends;
    if (i > 0 || skips) text += gap;
    if (skips) {
      text += "...";
      i = length - ends - 1;
    } else {
      append_part(text, tensor, axis + 1, part * length + i, ends);
    }
  }
  text += ']';
}

/// The text before, between and after the placeholders.
std::vector<std::string> template_pieces(const Attrs& attrs) {
  std::string_view rest = attrs.get<std::string>("template");
  const std::string& placeholder = attrs.get<std::string>("placeholder");
  if (placeholder.empty()) throw InvalidArgument("the placeholder must not be empty");
  std::vector<std::string> pieces;
  for (size_t end = rest.find(placeholder); end != std::string_view::npos; end = rest.find(placeholder)) {
    pieces.emplace_back(rest.substr(0, end));
    rest.remove_prefix(end + placeholder.size());
  }
  pieces.emplace_back(rest);
  return pieces;
}

void format_rule(ShapeContext& c) {
  if (const int64_t count = std::ssize(template_pieces(c.attrs())) - 1; count != c.input_count()) {
    throw InvalidArgument("the template has {} placeholders for {} inputs", count, c.input_count());
  }
  c.set_output(0, {});
}

Kernel format_kernel(const Attrs& attrs) {
  return [pieces = template_pieces(attrs), ends = attrs.get<int64_t>("summarize")](KernelContext& c) {
    std::string text = pieces[0];
    for (int i = 0; i < c.input_count(); ++i) text += summarize(c.input(i), ends) + pieces[i + 1];
    c.set_output(0, scalar(std::move(text)));
  };
}

}  // namespace

std::string summarize(const Tensor& tensor, int64_t ends) {
  if (tensor.rank() == 0 && ends == 0) return "...";
  std::string text;
  append_part(text, tensor, 0, 0, ends < 0 ? tensor.size() : std::min(ends, tensor.size()));
  return text;
}

OpTable printing_ops() {
  return {string_op("AsString", keep_first_shape, as_string_kernel),
          string_op("StringFormat", format_rule, format_kernel)};
}

}  // namespace runnel
