#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <type_traits>

namespace runnel {

/// A vector of plain values that allocates only when it holds more than `Inline` of them.
template <class T, size_t Inline>
class SmallVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;

  SmallVector() = default;
  explicit SmallVector(size_t size, T value = {}) { resize(size, value); }
  SmallVector(std::span<const T> values) { assign(values); }
  SmallVector(std::initializer_list<T> values) { assign({values.begin(), values.size()}); }
  SmallVector(const SmallVector& other) { *this = other; }
  SmallVector(SmallVector&& other) noexcept { *this = std::move(other); }
  ~SmallVector() { delete[] heap_; }

  SmallVector& operator=(const SmallVector& other) {
    if (this == &other) return *this;
    if (heap_ || other.heap_) {
      assign(other);
    } else {
      inline_ = other.inline_;
      size_ = other.size_;
    }
    return *this;
  }
  SmallVector& operator=(SmallVector&& other) noexcept {
    inline_ = other.inline_;
    std::swap(heap_, other.heap_);
    std::swap(capacity_, other.capacity_);
    size_ = other.size_;
    other.size_ = 0;
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return heap_ ? heap_ : inline_.data(); }
  const T* data() const { return heap_ ? heap_ : inline_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](size_t i) { return data()[i]; }
  const T& operator[](size_t i) const { return data()[i]; }
  T& back() { return data()[size_ - 1]; }
  const T& back() const { return data()[size_ - 1]; }

  void push_back(T value) {
    reserve(size() + 1);
    data()[size_++] = value;
  }
  void pop_back() { --size_; }
  void clear() { size_ = 0; }
  void resize(size_t size, T value = {}) {
    reserve(size);
    if (size > size_) std::fill(end(), begin() + size, value);
    size_ = static_cast<unsigned>(size);
  }
  void insert(size_t at, T value) {
    push_back(value);
    std::rotate(begin() + at, end() - 1, end());
  }
  void erase(size_t at) {
    std::copy(begin() + at + 1, end(), begin() + at);
    --size_;
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    if (a.size_ != b.size_) return false;
    for (size_t i = 0; i < a.size_; ++i) {
      if (!(a[i] == b[i])) return false;
    }
    return true;
  }

 private:
  void assign(std::span<const T> values) {
    size_ = 0;
    reserve(values.size());
    std::copy(values.begin(), values.end(), data());
    size_ = static_cast<unsigned>(values.size());
  }
  void reserve(size_t size) {
    if (size > capacity_) grow(std::max(size, 2 * size_t{capacity_}));
  }
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = new T[capacity];
    std::copy(begin(), end(), larger);
    delete[] heap_;
    heap_ = larger;
    capacity_ = static_cast<unsigned>(capacity);
  }

  std::array<T, Inline> inline_{};
  T* heap_ = nullptr;
  unsigned size_ = 0;
  unsigned capacity_ = Inline;
};

}  // namespace runnel
