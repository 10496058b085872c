#include "runnel/graph/literal.h"

#include <cmath>
#include <utility>

namespace runnel {
namespace {

using Kind = Literal::Kind;

std::string describe(const Literal& value) {
  if (value.kind() == Kind::text) return fmt::format("the string {:?}", value.text());
  if (value.kind() == Kind::real) {
    const std::complex<double> z = value.real();
    return floats.contains(value.dtype()) ? fmt::format("the floating-point number {}", z.real())
                                          : fmt::format("the complex number {}{:+}i", z.real(), z.imag());
  }
  if (value.kind() != Kind::integer) return "a tensor or operand in a list";
  if (value.dtype() == DType::boolean) return value.integer() != 0 ? "true" : "false";
  return value.dtype() == DType::uint64 ? fmt::format("{}", static_cast<uint64_t>(value.integer()))
                                        : fmt::format("{}", value.integer());
}

/// Whether an integer's bits stand for a value above int64's range.
bool is_huge(const Literal& value) { return value.dtype() == DType::uint64 && value.integer() < 0; }

std::complex<double> as_complex(const Literal& value) {
  if (value.kind() == Kind::real) return value.real();
  return is_huge(value) ? static_cast<double>(static_cast<uint64_t>(value.integer()))
                        : static_cast<double>(value.integer());
}

template <class T>
bool narrow(double wide, T& element) {
  element = T(static_cast<Widened<T>>(wide));
  return std::isfinite(static_cast<Widened<T>>(element)) || !std::isfinite(wide);
}

/// Gives false if the value is out of `T`'s range.
template <class T>
bool store(const Literal& value, T& element) {
  if constexpr (std::is_same_v<T, std::string>) {
    element = value.text();
    return true;
  } else if constexpr (std::is_same_v<T, bool>) {
    element = value.integer() == 1;
    return element || value.integer() == 0;
  } else if constexpr (std::is_integral_v<T>) {
    element = static_cast<T>(value.integer());
    return is_huge(value) ? std::is_same_v<T, uint64_t> : std::in_range<T>(value.integer());
  } else if constexpr (complexes.contains(dtype_of<T>)) {
    typename T::value_type real{};
    typename T::value_type imag{};
    const bool fits = narrow(as_complex(value).real(), real) && narrow(as_complex(value).imag(), imag);
    element = {real, imag};
    return fits;
  } else {
    return narrow(as_complex(value).real(), element);
  }
}

using Writable = Join<Numbers, Types<bool, std::string>>;

/// Writes a nested list into a tensor of its shape, in row-major order.
class Writer {
 public:
  explicit Writer(Tensor& tensor) : tensor_(tensor) {}

  void write(const Literal& value, int axis) {
    const bool is_list = value.kind() == Kind::list;
    if (is_list != (axis < tensor_.rank()) || (is_list && std::cmp_not_equal(value.length(), tensor_.shape()[axis]))) {
      throw InvalidArgument("the nested list is ragged at depth {}: its first entries make shape {}. Pad the rest.",
                            axis, tensor_.shape());
    }
    if (!is_list) {
      write_element(value);
      return;
    }
    for (size_t i = 0; i < value.length(); ++i) write(value.item(i), axis + 1);
  }

 private:
  void write_element(const Literal& value) {
    const DType dtype = tensor_.dtype();
    const bool is_bit = dtype == DType::boolean && integers.contains(value.dtype());
    if (!(is_bit || detail::converts(value.dtype(), dtype))) {
      throw InvalidArgument("{} cannot be an element of {}. Write it in that type, or cast the other operand.",
                            describe(value), dtype);
    }
    dispatch<Writable>(unquantized(dtype), [&]<class T>() {
      if (!store(value, tensor_.values<T>()[next_++])) {
        throw InvalidArgument("{} is out of the range of {}. Use a wider type.", describe(value), dtype);
      }
    });
  }

  Tensor& tensor_;
  size_t next_ = 0;
};

}  // namespace

Literal::Literal(std::initializer_list<Literal> items)
    : kind_(Kind::list),
      object_(items.begin()),
      size_(items.size()),
      item_([](const void* self, size_t i) { return static_cast<const Literal*>(self)[i]; }) {}

Literal::Literal(const Shape& shape)
    : kind_(Kind::list),
      dtype_(DType::int32),
      object_(shape.begin()),
      size_(shape.dims().size()),
      item_([](const void* self, size_t i) {
        const int64_t size = static_cast<const int64_t*>(self)[i];
        return std::in_range<int32_t>(size) ? Literal(static_cast<int32_t>(size)) : Literal(size);
      }) {
  if (!shape.has_rank()) throw InvalidArgument("a shape of unknown rank cannot be an input. Use shape(operand).");
}

Tensor to_tensor(const Literal& values, DType dtype) {
  if (values.kind() == Kind::tensor) {
    const Tensor& given = values.tensor();
    if (given.dtype() != dtype) throw InvalidArgument("{} is not a tensor of {}. Convert it with cast.", given, dtype);
    return given;
  }
  Dims dims;
  for (Literal first = values; first.kind() == Kind::list; first = first.item(0)) {
    dims.push_back(static_cast<int64_t>(first.length()));
    if (first.length() == 0) break;
  }
  Tensor result(dtype, dims);
  Writer(result).write(values, 0);
  return result;
}

}  // namespace runnel
