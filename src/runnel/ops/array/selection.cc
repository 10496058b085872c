#include "runnel/ops/array/selection.h"

#include <algorithm>
#include <bit>

namespace runnel {
namespace {

constexpr int64_t max_entries = 32;  // TensorFlow's masks have this many bits.

uint64_t read_mask(const Attrs& attrs, std::string_view name) {
  return static_cast<uint32_t>(attrs.get<int64_t>(name));
}

uint64_t low_bits(int64_t count) { return (uint64_t{1} << std::min(count, max_entries)) - 1; }
bool has_bit(uint64_t mask, int64_t bit) { return (mask >> bit & 1) != 0; }

/// Walks the entries of a strided slice and the axes of its input together.
class StridedSelector {
 public:
  StridedSelector(const Shape& input, const SliceEntries& entries, const SliceMasks& masks)
      : input_(input), entries_(entries), masks_(masks) {}

  StridedSelection select() && {
    const int indexed = std::popcount(~(masks_.ellipsis | masks_.new_axis) & low_bits(entries_.count));
    if (indexed > input_.rank()) throw InvalidArgument("{} indices are too many for shape {}", indexed, input_);
    for (int64_t entry = 0; entry < entries_.count; ++entry) {
      if (has_bit(masks_.ellipsis, entry)) {
        take_whole_axes(input_.rank() - indexed);
      } else if (has_bit(masks_.new_axis, entry)) {
        done_.result.push_back(1);
      } else if (has_bit(masks_.shrink, entry)) {
        take_index(entry);
      } else {
        take_range(entry);
      }
    }
    take_whole_axes(input_.rank() - axis_);
    return std::move(done_);
  }

 private:
  void keep_axis(int64_t start, int64_t step, int64_t size) {
    done_.selection.add_axis(start, step, size);
    done_.result.push_back(size);
    ++axis_;
  }

  void take_whole_axes(int count) {
    for (int i = 0; i < count; ++i) keep_axis(0, 1, input_[axis_]);
  }

  void take_index(int64_t entry) {
    if (entries_.strides && (*entries_.strides)[entry] <= 0) {
      throw InvalidArgument("entry {} is a single index, so its stride must be 1, not {}", entry,
                            (*entries_.strides)[entry]);
    }
    const int64_t length = input_[axis_];
    const int64_t index = entries_.begin ? (*entries_.begin)[entry] : 0;
    if (entries_.begin && length != unknown && (index < -length || index >= length)) {
      throw InvalidArgument("index {} is out of range for axis {} of shape {}", index, axis_, input_);
    }
    done_.selection.add_axis(index < 0 && length != unknown ? index + length : index, 1, 1);
    ++axis_;
  }

  void take_range(int64_t entry) {
    const int64_t length = input_[axis_];
    const int64_t step = entries_.strides ? (*entries_.strides)[entry] : 1;
    if (step == 0) throw InvalidArgument("the strides {} must not hold a zero", *entries_.strides);
    const bool open_begin = has_bit(masks_.begin, entry);
    const bool open_end = has_bit(masks_.end, entry);
    if (length == unknown || !entries_.strides || (!open_begin && !entries_.begin) || (!open_end && !entries_.end)) {
      keep_axis(0, 1, length == 0 ? 0 : unknown);
      return;
    }
    // Going backwards, a range runs from the last element to just before the first.
    const int64_t first = step > 0 ? 0 : length - 1;
    const int64_t last = step > 0 ? length : -1;
    const auto clamped = [&](int64_t index) {
      return std::clamp(index < 0 ? index + length : index, std::min(first, last), std::max(first, last));
    };
    const int64_t start = open_begin ? first : clamped((*entries_.begin)[entry]);
    const int64_t distance = (open_end ? last : clamped((*entries_.end)[entry])) - start;
    const int64_t direction = step > 0 ? 1 : -1;
    keep_axis(start, step, distance * direction > 0 ? (distance - direction) / step + 1 : 0);
  }

  const Shape& input_;
  const SliceEntries& entries_;
  const SliceMasks& masks_;
  int axis_ = 0;
  StridedSelection done_;
};

}  // namespace

void Selection::add_axis(int64_t start, int64_t step, int64_t size) {
  // What is never used may be large enough to overflow.
  starts_.push_back(size == 0 ? 0 : start);
  steps_.push_back(size <= 1 ? 1 : step);
  sizes_.push_back(size);
}

Strided Selection::layout(const Shape& array) const {
  Strided layout{.strides = dense_strides(array)};
  for (int axis = 0; axis < array.rank(); ++axis) {
    layout.offset += starts_[axis] * layout.strides[axis];
    layout.strides[axis] *= steps_[axis];
  }
  return layout;
}

Selection select_block(const Shape& input, const Dims& begin, const Dims& size) {
  Selection block;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const int64_t length = input[axis];
    if (begin[axis] < 0 || size[axis] < unknown ||
        (length != unknown && std::max<int64_t>(size[axis], 0) > length - begin[axis])) {
      throw InvalidArgument("a slice of size {} that begins at {} does not fit in shape {}", size, begin, input);
    }
    block.add_axis(begin[axis], 1, size[axis] == unknown && length != unknown ? length - begin[axis] : size[axis]);
  }
  return block;
}

SliceMasks::SliceMasks(const Attrs& attrs)
    : begin(read_mask(attrs, "begin_mask")),
      end(read_mask(attrs, "end_mask")),
      ellipsis(read_mask(attrs, "ellipsis_mask")),
      new_axis(read_mask(attrs, "new_axis_mask")),
      shrink(read_mask(attrs, "shrink_axis_mask")) {}

bool SliceMasks::shape_needs_bounds(int64_t count) const {
  return (~(ellipsis | new_axis | shrink | (begin & end)) & low_bits(count)) != 0;
}

StridedSelection select_strided(const Shape& input, const SliceEntries& entries, const SliceMasks& masks) {
  if (entries.count >= max_entries) {
    throw InvalidArgument("a slice has {} entries, and the limit is {}", entries.count, max_entries - 1);
  }
  if (std::popcount(masks.ellipsis) > 1) {
    throw InvalidArgument("a slice may have one ellipsis, but ellipsis_mask is {:#b}", masks.ellipsis);
  }
  return StridedSelector(input, entries, masks).select();
}

}  // namespace runnel
