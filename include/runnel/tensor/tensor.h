#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <functional>
#include <iosfwd>
#include <span>
#include <string>
#include <utility>

#include "runnel/tensor/dtype.h"
#include "runnel/tensor/shape.h"

namespace runnel {

/// A dense, row-major array. Copies of a `Tensor` share its elements; `copy()` makes new ones.
///
/// A *borrowed* tensor's memory belongs to someone who may change or free it: the caller, or a run's arena. Whatever
/// keeps a tensor past the current call stores `retained()`.
class Tensor {
 public:
  /// No tensor at all: `valid()` is false.
  Tensor() = default;
  /// Plain elements are left uninitialised. Throws unless `shape` is known and fits in memory.
  Tensor(DType dtype, Shape shape);

  /// Borrows the caller's memory, with no copy. `release` is called when the last tensor that uses it is gone.
  static Tensor wrap(DType dtype, Shape shape, void* data, std::function<void()> release = nullptr);
  template <class T, size_t Extent>
  static Tensor wrap(std::span<T, Extent> values, Shape shape) {
    check_count(values.size(), shape);
    using Mutable = std::remove_const_t<T>;
    return wrap(dtype_of<Mutable>, std::move(shape), const_cast<Mutable*>(values.data()));
  }
  /// Owns memory that nothing else uses until `release` is called. If this throws, the caller still owns it.
  static Tensor adopt(DType dtype, Shape shape, void* data, std::function<void()> release);
  /// Copies `values`.
  template <Element T>
  static Tensor from(std::span<const T> values, Shape shape) {
    return wrap(values, std::move(shape)).copy();
  }
  static Tensor zeros(DType dtype, Shape shape);
  /// Converts `values` to `dtype`, which is int32 or int64. Throws `InvalidArgument` if one does not fit.
  static Tensor from_indices(DType dtype, std::span<const int64_t> values, Shape shape);

  Tensor(const Tensor& other) : header_(other.header_), shape_(other.shape_) {
    if (header_.owner) header_.owner->references.fetch_add(1, std::memory_order_relaxed);
  }
  Tensor(Tensor&& other) noexcept : header_(std::exchange(other.header_, {})), shape_(std::move(other.shape_)) {}
  Tensor& operator=(const Tensor& other) { return *this = Tensor(other); }
  Tensor& operator=(Tensor&& other) noexcept {
    Owner* const previous = std::exchange(header_, std::exchange(other.header_, {})).owner;
    shape_ = std::move(other.shape_);
    if (previous) release(previous);
    return *this;
  }
  ~Tensor() {
    if (header_.owner) release(header_.owner);
  }
  /// Lets go of the elements and becomes invalid.
  void reset() {
    if (Owner* const previous = std::exchange(header_, {}).owner) release(previous);
  }

  bool valid() const { return header_.dtype != DType::invalid; }
  DType dtype() const { return header_.dtype; }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  /// The number of elements.
  int64_t size() const { return header_.size; }
  size_t byte_size() const { return header_.size * size_of(header_.dtype); }

  const void* data() const { return header_.data; }
  void* data() { return header_.data; }
  std::span<const std::byte> bytes() const { return {header_.data, byte_size()}; }
  std::span<std::byte> bytes() { return {header_.data, byte_size()}; }

  /// The elements. Throws `InvalidArgument` unless `T` is their type, or the integer under their quantized type.
  template <Element T>
  std::span<const T> values() const {
    if (header_.dtype != dtype_of<T>) check_readable_as(dtype_of<T>);
    return {static_cast<const T*>(data()), static_cast<size_t>(size())};
  }
  template <Element T>
  std::span<T> values() {
    return {const_cast<T*>(std::as_const(*this).values<T>().data()), static_cast<size_t>(size())};
  }
  /// The only element.
  template <Element T>
  const T& item() const {
    check_single();
    return values<T>()[0];
  }
  /// The only element, or all of them, of a tensor of any integer type.
  int64_t as_index() const;
  Dims as_indices() const;

  /// The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;
  /// Shares the `shape.size()` elements that start at element `offset`.
  Tensor view(int64_t offset, Shape shape) const;
  /// Shares the rows from `first` up to but not including `last` of the first axis.
  Tensor rows(int64_t first, int64_t last) const;
  /// Shares the same bytes as elements of another plain type.
  Tensor reinterpreted(DType dtype, Shape shape) const;
  Tensor copy() const;

  bool is_borrowed() const { return header_.borrowed; }
  /// The same elements, marked as borrowed.
  Tensor borrowed() const;
  /// A tensor that is safe to keep: this one, or a copy if it is borrowed.
  Tensor retained() const& { return is_borrowed() ? copy() : *this; }
  Tensor retained() && { return is_borrowed() ? copy() : std::move(*this); }
  /// Whether nothing else can see these elements, so that they may be changed in place.
  bool is_unique() const {
    return !is_borrowed() && header_.owner && header_.owner->references.load(std::memory_order_acquire) == 1;
  }

 private:
  struct Owner {
    std::atomic<int64_t> references = 1;
    void (*destroy)(Owner*) = nullptr;
  };
  struct Allocation;
  struct ForeignMemory;
  struct Header {
    std::byte* data = nullptr;
    Owner* owner = nullptr;
    int64_t size = 0;
    DType dtype = DType::invalid;
    bool borrowed = false;
  };

  static void release(Owner* owner) {
    if (owner->references.fetch_sub(1, std::memory_order_acq_rel) == 1) owner->destroy(owner);
  }
  static void check_count(size_t count, const Shape& shape);
  void check_readable_as(DType dtype) const;
  void check_single() const;

  Header header_;
  Shape shape_;
};

/// A tensor of rank 0.
template <Element T>
Tensor scalar(T value) {
  Tensor tensor(dtype_of<T>, {});
  tensor.values<T>()[0] = std::move(value);
  return tensor;
}

/// A tensor filled with zeros, or with empty strings.
template <Element T>
Tensor zeros(Shape shape) {
  return Tensor::zeros(dtype_of<T>, std::move(shape));
}

/// The bytes that a tensor of this type and shape takes. Throws unless the shape is known and the size is possible.
size_t checked_byte_size(DType dtype, const Shape& shape);

/// Copies `count` elements between arrays that do not overlap. Those of `to` must have been constructed.
void copy_elements(DType dtype, const void* from, void* to, int64_t count);

/// Whether type, shape and every bit agree. Resources and variants are the same if they point to the same object.
bool identical(const Tensor& a, const Tensor& b);

/// Type, shape and the first elements: "float32[2, 2] {1, 2, 3, 4}".
std::string to_string(const Tensor& tensor);
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace runnel

template <>
struct fmt::formatter<runnel::Tensor> : runnel::ToStringFormatter {};
