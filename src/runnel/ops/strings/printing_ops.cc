// Ops that turn tensors into text.

#include <algorithm>
#include <array>
#include <charconv>
#include <clocale>
#include <cmath>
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

/// Writes numbers as `c_format` says. `to_chars` gives the same digits as the C library, several times as fast.
class NumberPrinter {
 public:
  explicit NumberPrinter(const Attrs& attrs)
      : format_(c_format(attrs)),
        width_(std::max<int64_t>(attrs.get<int64_t>("width"), 0)),
        flag_(attrs.get<std::string>("fill")[0]) {
    if (attrs.get<int64_t>("precision") >= 0) precision_ = static_cast<int>(attrs.get<int64_t>("precision"));
    if (attrs.get<bool>("scientific")) notation_ = std::chars_format::scientific;
    if (attrs.get<bool>("shortest")) notation_ = std::chars_format::general;
  }

  const std::string& format() const { return format_; }

  template <class T>
  void print(T value, std::string& text) const {
    std::array<char, 64> buffer;
    char* start = buffer.data();
    if (std::is_signed_v<T> && (flag_ == '+' || flag_ == ' ') && !std::signbit(value)) *start++ = flag_;
    std::to_chars_result digits{nullptr, std::errc::not_supported};
    if constexpr (std::is_integral_v<T>) {
      digits = std::to_chars(start, buffer.data() + buffer.size(), value);
    } else if (std::isfinite(value) && flag_ != '#') {
      digits = std::to_chars(start, buffer.data() + buffer.size(), value, notation_, precision_);
    }
    if (digits.ec == std::errc()) return pad({buffer.data(), digits.ptr}, text);
    text = print_with(format_, value);
  }

 private:
  void pad(std::string_view number, std::string& text) const {
    if (number.size() >= width_) return assign_text(text, number);
    char* const start = resize_to_overwrite(text, width_);
    std::fill_n(start, width_, flag_ == '0' ? '0' : ' ');
    if (flag_ == '0' && number.starts_with('-')) {
      *start = '-';
      number.remove_prefix(1);
    }
    put_text(flag_ == '-' ? start : start + width_ - number.size(), number);
  }

  std::string format_;
  size_t width_;
  char flag_;
  int precision_ = 6;
  std::chars_format notation_ = std::chars_format::fixed;
};

template <class T>
void as_string(const NumberPrinter& printer, const T& value, std::string& text) {
  if constexpr (std::is_same_v<T, bool>) {
    text = value ? "true" : "false";
  } else if constexpr (std::is_same_v<T, Variant>) {
    text = describe(value.object);
  } else if constexpr (std::is_same_v<T, std::string>) {
    text = printer.format().empty() ? value : print_with(printer.format(), value.c_str());
  } else if constexpr (std::is_integral_v<T>) {
    printer.print<std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>>(value, text);
  } else if constexpr (complexes.contains(dtype_of<T>)) {
    std::string imaginary;
    printer.print<double>(value.real(), text);
    printer.print<double>(value.imag(), imaginary);
    text = '(' + text + ',' + imaginary + ')';
  } else {
    printer.print<double>(value, text);
  }
}

using Printable = Join<Numbers, Types<bool, std::string, Variant>>;

Kernel as_string_kernel(const Attrs& attrs) {
  return [printer = NumberPrinter(attrs)](KernelContext& c) {
    const Tensor& input = c.input(0);
    const std::span<std::string> texts = c.output(0).values<std::string>();
    c.pool().for_ranges(input.size(), integers.contains(input.dtype()) ? 50 : 200, [&](int64_t first, int64_t last) {
      dispatch<Printable>(input.dtype(), [&]<class T>() {
        for (int64_t i = first; i < last; ++i) as_string(printer, input.values<T>()[i], texts[i]);
      });
    });
  };
}

/// With the digits that the type always keeps if they give the value back, and otherwise with all that it can need.
template <class T>
std::string round_trip_text(T value) {
  std::array<char, 32> buffer;
  const auto print = [&](int digits) {
    return std::to_chars(buffer.data(), buffer.data() + buffer.size(), value, std::chars_format::general, digits).ptr;
  };
  char* end = print(std::numeric_limits<T>::digits10);
  T parsed{};
  std::from_chars(buffer.data(), end, parsed);
  if (parsed != value) end = print(std::numeric_limits<T>::max_digits10);
  return {buffer.data(), end};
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
