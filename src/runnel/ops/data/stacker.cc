#include "runnel/ops/data/stacker.h"

#include <algorithm>

namespace runnel::datasets {
namespace {

// A batch's size is often only an upper limit, such as the largest integer.
constexpr size_t max_first_bytes = size_t{64} << 20;
constexpr int64_t max_first_rows = 1 << 16;

/// Puts all the elements of `from` into `to`, after as many as `offset` times that.
void place(Tensor& from, Tensor& to, int64_t offset) {
  if (from.dtype() == DType::string && from.is_unique()) {
    std::ranges::move(from.values<std::string>(), to.values<std::string>().begin() + offset * from.size());
  } else {
    copy_elements(from.dtype(), from.data(), to.bytes().data() + offset * from.byte_size(), from.size());
  }
}

}  // namespace

void take_row(const Element& batch, int64_t row, Element& element) {
  for (const Tensor& whole : batch) {
    element.push_back(whole.view(row * (whole.size() / whole.shape()[0]), whole.shape().slice(1, whole.rank())));
  }
}

Tensor empty_batch(DType dtype, const Shape& shape) {
  Dims dims(std::max(shape.rank(), 1), 0);
  for (int axis = 1; axis < shape.rank(); ++axis) dims[axis] = std::max<int64_t>(shape[axis], 0);
  return {dtype, dims};
}

void Stacker::add(Element& element) {
  if (count_ == 0 || (mismatch_.empty() && fits(element))) {
    if (count_ == capacity_) grow(element);
    for (size_t i = 0; i < element.size(); ++i) place(element[i], batch_[i], count_);
  }
  ++count_;
}

void Stacker::add_in_place(const Element& sample, FunctionRef<void(std::span<Tensor>, int64_t)> write) {
  if (count_ == capacity_) grow(sample);
  write(batch_, count_);
  ++count_;
}

void Stacker::grow(const Element& first) {
  for (size_t i = shapes_.size(); i < first.size(); ++i) shapes_.push_back(first[i].shape());
  size_t bytes = 1;
  for (const Tensor& component : first) bytes += component.byte_size();
  const int64_t at_first = std::clamp<int64_t>(static_cast<int64_t>(max_first_bytes / bytes), 1, max_first_rows);
  capacity_ = std::min(limit_, count_ == 0 ? at_first : 4 * count_);
  batch_.resize(first.size());
  for (size_t i = 0; i < first.size(); ++i) {
    Tensor larger(first[i].dtype(), concatenate({capacity_}, shapes_[i]));
    if (count_ > 0) place(batch_[i], larger, 0);
    batch_[i] = std::move(larger);
  }
}

bool Stacker::fits(const Element& element) {
  if (element.size() != batch_.size()) {
    mismatch_ = fmt::format("element {} has {} components and the first has {}", count_, element.size(), batch_.size());
    return false;
  }
  for (size_t i = 0; i < element.size(); ++i) {
    if (element[i].dtype() == batch_[i].dtype() && element[i].shape() == shapes_[i]) continue;
    mismatch_ = fmt::format("component {} is {}{} in the first and {}{} in element {}. A padded batch takes any sizes",
                            i, batch_[i].dtype(), shapes_[i], element[i].dtype(), element[i].shape(), count_);
    return false;
  }
  return true;
}

Element Stacker::finish() {
  if (!mismatch_.empty()) throw InvalidArgument("cannot make a batch of these elements: {}.", mismatch_);
  if (count_ < capacity_) {
    for (Tensor& component : batch_) component = component.rows(0, count_).copy();
  }
  return std::move(batch_);
}

}  // namespace runnel::datasets
