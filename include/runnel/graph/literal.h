#pragma once

#include <complex>
#include <initializer_list>
#include <string_view>

#include "runnel/graph/input_types.h"

namespace runnel {

/// A view of whatever is written for an op's input: an operand, a tensor, a number, a string, a shape, or a list of
/// these, nested to any depth. It points into its argument, so it is for parameters and must not be stored.
class Literal {
 public:
  enum class Kind : uint8_t { operand, readable, tensor, list, integer, real, text };

  Literal(const AnyOperand& operand) : kind_(Kind::operand), object_(&operand) {}
  Literal(const Tensor& tensor) : kind_(Kind::tensor), object_(&tensor) {}
  Literal(std::initializer_list<Literal> items);
  /// Throws `InvalidArgument` if the rank is unknown.
  Literal(const Shape& shape);

  template <detail::Number A>
  Literal(const A& number) : kind_(Kind::integer), dtype_(detail::number_dtype<A>()) {
    if constexpr (std::is_integral_v<A>) {
      integer_ = static_cast<int64_t>(+number);
    } else if constexpr (quantized.contains(dtype_of<A>)) {
      integer_ = +number.value;
    } else {
      kind_ = Kind::real;
      std::construct_at(&real_, number);
    }
  }
  template <detail::Text A>
  Literal(const A& text)
      : kind_(Kind::text),
        dtype_(DType::string),
        object_(std::string_view(text).data()),
        size_(std::string_view(text).size()) {}
  template <detail::Sequence A>
  Literal(const A& items)
      : kind_(Kind::list),
        dtype_(detail::input_type<A>().dtype),
        object_(&items),
        size_(std::size(items)),
        item_([](const void* self, size_t i) { return Literal(std::begin(*static_cast<const A*>(self))[i]); }) {}
  template <detail::Readable A>
  Literal(const A& source)
      : kind_(Kind::readable),
        object_(&source),
        read_([](const void* self) -> AnyOperand { return static_cast<const A*>(self)->read(); }) {}

  Kind kind() const { return kind_; }
  /// The type of a number or a string, or of a list's elements where C++ fixes it.
  DType dtype() const { return dtype_; }

  // Each of these is for its own kind.
  const AnyOperand& operand() const { return *static_cast<const AnyOperand*>(object_); }
  AnyOperand read() const { return read_(object_); }
  const Tensor& tensor() const { return *static_cast<const Tensor*>(object_); }
  size_t length() const { return size_; }
  Literal item(size_t index) const { return item_(object_, index); }
  /// The bits of the value, for a uint64.
  int64_t integer() const { return integer_; }
  std::complex<double> real() const { return real_; }
  std::string_view text() const { return {static_cast<const char*>(object_), size_}; }

 private:
  Kind kind_;
  DType dtype_ = DType::invalid;
  const void* object_ = nullptr;
  union {
    int64_t integer_ = 0;
    size_t size_;
  };
  union {
    Literal (*item_)(const void*, size_t) = nullptr;
    AnyOperand (*read_)(const void*);
    std::complex<double> real_;
  };
};

/// Numbers or strings, in lists of even depth, as a tensor of `dtype`. A tensor passes through if it has that type.
/// Throws `InvalidArgument` for a ragged list, and for a value that `dtype` cannot hold.
Tensor to_tensor(const Literal& values, DType dtype);

/// `tensor<float>({{1, 2}, {3, 4}})`.
template <Element T>
Tensor tensor(const Literal& values) {
  return to_tensor(values, dtype_of<T>);
}

/// `tensor<float>({1, 2, 3, 4}, {2, 2})`.
template <Element T>
Tensor tensor(const Literal& values, Shape shape) {
  return tensor<T>(values).reshaped(std::move(shape));
}

}  // namespace runnel
