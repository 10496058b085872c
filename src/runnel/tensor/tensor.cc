#include "runnel/tensor/tensor.h"

#include <fmt/format.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <ostream>

#include "runnel/base/block_cache.h"
#include "runnel/base/memory.h"
#include "runnel/base/string_writing.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

/// The count of references and the elements share one block.
struct Tensor::Allocation : Owner {
  static constexpr size_t header_bytes = cache_line_bytes;
  static constexpr size_t small_bytes = 256;  // So few elements gain nothing from alignment.

  int64_t size = 0;
  DType dtype = DType::invalid;

  std::byte* elements() { return reinterpret_cast<std::byte*>(this) + header_bytes; }

  static Allocation* create(DType dtype, int64_t size, size_t bytes) {
    void* block = bytes <= small_bytes ? std::malloc(header_bytes + bytes) : take_block(header_bytes + bytes);
    if (!block) throw std::bad_alloc();
    auto* self = new (block) Allocation{{.destroy = destroy_allocation}, size, dtype};
    if (!is_plain(dtype)) {
      dispatch<Owners>(dtype, [&]<class T>() {
        std::uninitialized_value_construct_n(reinterpret_cast<T*>(self->elements()), size);
      });
    }
    return self;
  }

  static void destroy_allocation(Owner* owner) {
    auto* self = static_cast<Allocation*>(owner);
    if (!is_plain(self->dtype)) {
      dispatch<Owners>(self->dtype,
                       [&]<class T>() { std::destroy_n(reinterpret_cast<T*>(self->elements()), self->size); });
    }
    const size_t bytes = self->size * size_of(self->dtype);
    bytes <= small_bytes ? std::free(self) : return_block(self, header_bytes + bytes);
  }
};

struct Tensor::ForeignMemory : Owner {
  std::function<void()> on_release;

  static void destroy_foreign(Owner* owner) {
    const std::unique_ptr<ForeignMemory> self(static_cast<ForeignMemory*>(owner));
    self->on_release();
  }
};

size_t checked_byte_size(DType dtype, const Shape& shape) {
  constexpr size_t max_bytes = size_t{1} << 46;  // Half of the address space.
  if (dtype == DType::invalid) throw InvalidArgument("a tensor needs an element type");
  if (!shape.is_known()) throw InvalidArgument("a tensor needs a fully known shape, and {} is not", shape);
  size_t bytes = 0;
  if (__builtin_mul_overflow(shape.size(), size_of(dtype), &bytes) || bytes > max_bytes) {
    throw ResourceExhausted("a {} tensor of shape {} does not fit in memory", dtype, shape);
  }
  return bytes;
}

Tensor::Tensor(DType dtype, Shape shape) : shape_(std::move(shape)) {
  const size_t bytes = checked_byte_size(dtype, shape_);
  Allocation* allocation = Allocation::create(dtype, shape_.size(), bytes);
  header_ = {.data = allocation->elements(), .owner = allocation, .size = allocation->size, .dtype = dtype};
}

Tensor Tensor::wrap(DType dtype, Shape shape, void* data, std::function<void()> release) {
  if (checked_byte_size(dtype, shape) > 0 && !data) throw InvalidArgument("a tensor of shape {} has null data", shape);
  Tensor tensor;
  tensor.header_ = {.data = static_cast<std::byte*>(data), .size = shape.size(), .dtype = dtype, .borrowed = true};
  tensor.shape_ = std::move(shape);
  if (release)
    tensor.header_.owner = new ForeignMemory{{.destroy = ForeignMemory::destroy_foreign}, std::move(release)};
  return tensor;
}

Tensor Tensor::adopt(DType dtype, Shape shape, void* data, std::function<void()> release) {
  Tensor tensor = wrap(dtype, std::move(shape), data, std::move(release));
  tensor.header_.borrowed = false;
  return tensor;
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  if (is_plain(dtype)) std::memset(tensor.data(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::from_indices(DType dtype, std::span<const int64_t> values, Shape shape) {
  check_count(values.size(), shape);
  Tensor tensor(dtype, std::move(shape));
  dispatch<Indices>(dtype, [&]<class T>() {
    std::ranges::transform(values, tensor.values<T>().begin(), [&](int64_t value) {
      if (!std::in_range<T>(value)) throw InvalidArgument("{} does not fit in {}. Ask for int64.", value, dtype);
      return static_cast<T>(value);
    });
  });
  return tensor;
}

int64_t Tensor::as_index() const {
  check_single();
  return as_indices()[0];
}

Dims Tensor::as_indices() const {
  if (!integers.contains(dtype())) throw InvalidArgument("expected integers, not {}", *this);
  if (!std::in_range<int32_t>(size())) throw ResourceExhausted("{} indices are too many for one list", size());
  Dims indices(size());
  dispatch<Integers>(dtype(), [&]<class T>() { std::ranges::copy(values<T>(), indices.begin()); });
  return indices;
}

Tensor Tensor::reshaped(Shape shape) const {
  check_count(size(), shape);
  Tensor tensor = *this;
  tensor.shape_ = std::move(shape);
  return tensor;
}

Tensor Tensor::view(int64_t offset, Shape shape) const {
  if (!shape.is_known() || offset < 0 || shape.size() > size() - offset) {
    throw InvalidArgument("a view of shape {} at element {} leaves a tensor of shape {}", shape, offset, shape_);
  }
  Tensor tensor = *this;
  tensor.header_.data += offset * size_of(dtype());
  tensor.header_.size = shape.size();
  tensor.shape_ = std::move(shape);
  return tensor;
}

Tensor Tensor::rows(int64_t first, int64_t last) const {
  if (first < 0 || first > last || last > shape_[0]) {
    throw InvalidArgument("rows {} up to {} are not all in a tensor of shape {}", first, last, shape_);
  }
  Dims dims = shape_.dims();
  dims[0] = last - first;
  return view(first * shape_.slice(1, rank()).size(), dims);
}

Tensor Tensor::reinterpreted(DType dtype, Shape shape) const {
  if (!is_plain(dtype) || !is_plain(this->dtype()) || checked_byte_size(dtype, shape) != byte_size()) {
    throw InvalidArgument("cannot read the bytes of {}{} as {}{}", this->dtype(), shape_, dtype, shape);
  }
  const bool aligned = reinterpret_cast<uintptr_t>(data()) % size_of(dtype) == 0;
  Tensor tensor = aligned ? *this : copy();
  tensor.header_.dtype = dtype;
  tensor.header_.size = shape.size();
  tensor.shape_ = std::move(shape);
  return tensor;
}

Tensor Tensor::copy() const {
  if (!valid()) return {};
  Tensor tensor(dtype(), shape_);
  copy_elements(dtype(), data(), tensor.data(), size());
  return tensor;
}

Tensor Tensor::borrowed() const {
  Tensor tensor = *this;
  tensor.header_.borrowed = true;
  return tensor;
}

void Tensor::check_count(size_t count, const Shape& shape) {
  if (!shape.is_known() || std::cmp_not_equal(count, shape.size())) {
    throw InvalidArgument("{} elements do not make shape {}", count, shape);
  }
}

void Tensor::check_readable_as(DType dtype) const {
  if (unquantized(this->dtype()) != dtype) throw InvalidArgument("the tensor holds {}, not {}", this->dtype(), dtype);
}

void Tensor::check_single() const {
  if (size() != 1) throw InvalidArgument("expected one element, not a tensor of shape {}", shape_);
}

void copy_elements(DType dtype, const void* from, void* to, int64_t count) {
  if (count == 0) return;
  if (is_plain(dtype)) {
    std::memcpy(to, from, count * size_of(dtype));
  } else if (dtype == DType::string) {
    if (from == to) return;
    for (int64_t i = 0; i < count; ++i) {
      assign_text(static_cast<std::string*>(to)[i], static_cast<const std::string*>(from)[i]);
    }
  } else {
    dispatch<Owners>(dtype, [&]<class T>() { std::copy_n(static_cast<const T*>(from), count, static_cast<T*>(to)); });
  }
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) return false;
  if (!a.valid()) return true;
  if (a.shape() != b.shape()) return false;
  if (a.size() == 0 || a.data() == b.data()) return true;
  if (is_plain(a.dtype())) return std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
  if (a.dtype() == DType::string) return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  bool same = false;
  dispatch<Types<Resource, Variant>>(a.dtype(), [&]<class T>() {
    same = std::ranges::equal(a.values<T>(), b.values<T>(), {}, &T::object, &T::object);
  });
  return same;
}

namespace {

template <class T>
std::string element_text(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    constexpr size_t shown_bytes = 40;
    return fmt::format("{:?}{}", value.substr(0, shown_bytes), value.size() > shown_bytes ? "..." : "");
  } else if constexpr (requires { value.object; }) {
    return value.object ? value.object->kind() : "empty";
  } else if constexpr (requires { value.imag(); }) {
    return fmt::format("{}{:+}i", value.real(), value.imag());
  } else {
    return fmt::format("{}", static_cast<Widened<T>>(value));
  }
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  using Printable = Join<Numbers, Owners, Types<bool>>;
  constexpr int64_t shown = 12;
  if (!tensor.valid()) return "no tensor";
  std::string text = fmt::format("{}{}", tensor.dtype(), tensor.shape());
  if (!Printable::dtypes.contains(unquantized(tensor.dtype()))) return text;
  text += " {";
  dispatch<Printable>(unquantized(tensor.dtype()), [&]<class T>() {
    for (int64_t i = 0; i < std::min(tensor.size(), shown); ++i) {
      text.append(i == 0 ? "" : ", ").append(element_text(tensor.values<T>()[i]));
    }
  });
  return text + (tensor.size() > shown ? ", ...}" : "}");
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { return stream << to_string(tensor); }

}  // namespace runnel
