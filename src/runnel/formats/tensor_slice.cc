#include "runnel/formats/tensor_slice.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runnel/base/text.h"
#include "runnel/compute/strided_copy.h"

namespace runnel {
namespace {

// Keys are written in a code whose bytes sort as the values do.

void append_big_endian(std::string& key, int64_t value, int bytes) {
  for (int byte = bytes - 1; byte >= 0; --byte) key += static_cast<char>(value >> std::min(8 * byte, 63));
}

/// The number of bytes, and then the bytes.
void append_unsigned(std::string& key, int64_t value) {
  const int bytes = (static_cast<int>(std::bit_width(static_cast<uint64_t>(value))) + 7) / 8;
  key += static_cast<char>(bytes);
  append_big_endian(key, value, bytes);
}

/// Two's complement with seven bits in each of n bytes, and the first n bits inverted.
void append_signed(std::string& key, int64_t value) {
  const int bytes = static_cast<int>(std::bit_width(static_cast<uint64_t>(value < 0 ? ~value : value))) / 7 + 1;
  const size_t first = key.size();
  append_big_endian(key, value, bytes);
  for (int bit = 0; bit < bytes; ++bit) key[first + bit / 8] ^= static_cast<char>(0x80 >> bit % 8);
}

/// The bytes 0 and 255 are each followed by the other, and 0, 1 is the end.
void append_text(std::string& key, std::string_view text) {
  for (const char c : text) {
    key += c;
    if (c == '\0' || c == '\xff') key += static_cast<char>(~c);
  }
  key += {'\0', '\1'};
}

int64_t number_in(std::string_view text) {
  const std::optional<int64_t> number = parse_integer<int64_t>(text);
  if (!number || *number < 0) throw InvalidArgument("'{}' is not a size or an index", text);
  return *number;
}

Extent parse_extent(std::string_view text) {
  if (text == "-") return {};
  const std::vector<std::string_view> numbers = split_text(text, ',');
  if (numbers.size() != 2) throw InvalidArgument("'{}' is neither '-' nor 'start,length'", text);
  const Extent extent{number_in(numbers[0]), number_in(numbers[1])};
  if (extent.length == 0) throw InvalidArgument("'{}' has no elements", text);
  return extent;
}

Strided layout_within(const TensorSlice& part, const TensorSlice& outer) {
  Strided layout = dense_layout(outer.shape);
  for (int axis = 0; axis < part.shape.rank(); ++axis) {
    layout.offset += (part.start[axis] - outer.start[axis]) * layout.strides[axis];
  }
  return layout;
}

}  // namespace

TensorSlice parse_tensor_slice(std::string_view text) try {
  const std::vector<std::string_view> words = split_text(text, ' ');
  if (words.size() < 2) throw InvalidArgument("it needs the tensor's sizes and then the extents, as in '4 5 0,2:-'");
  Dims sizes;
  for (size_t i = 0; i + 1 < words.size(); ++i) sizes.push_back(number_in(words[i]));
  Extents extents;
  for (const std::string_view extent : split_text(words.back(), ':')) extents.push_back(parse_extent(extent));
  return slice_of(sizes, extents);
} catch (...) {
  rethrow_with_context(fmt::format("slice '{}'", text));
}

Extents extents_of(const TensorSlice& slice) {
  Extents extents;
  for (int axis = 0; axis < slice.shape.rank(); ++axis) {
    const bool is_open = std::ranges::count(slice.open_axes, axis) > 0;
    extents.push_back(is_open ? Extent() : Extent{slice.start[axis], slice.shape[axis]});
  }
  return extents;
}

TensorSlice slice_of(const Shape& whole, const Extents& extents) {
  if (std::ssize(extents) != whole.rank()) {
    throw InvalidArgument("{} extents do not suit shape {}", extents.size(), whole);
  }
  Dims starts;
  Dims sizes;
  Dims open_axes;
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (extents[axis].length == unknown) open_axes.push_back(axis);
    const int64_t start = extents[axis].start;
    const int64_t size = extents[axis].length == unknown ? whole[axis] : extents[axis].length;
    if (start < 0 || size < 0 || size > whole[axis] - start) {
      throw InvalidArgument("{} elements from index {} leave axis {} of shape {}", size, start, axis, whole);
    }
    starts.push_back(start);
    sizes.push_back(size);
  }
  return {.whole = whole, .start = starts, .shape = sizes, .open_axes = open_axes};
}

std::string slice_key(std::string_view name, const Extents& extents) {
  std::string key;
  append_unsigned(key, 0);
  append_text(key, name);
  append_unsigned(key, std::ssize(extents));
  for (const Extent& extent : extents) {
    append_signed(key, extent.start);
    append_signed(key, extent.length);
  }
  return key;
}

std::optional<TensorSlice> overlap(const TensorSlice& a, const TensorSlice& b) {
  Dims starts;
  Dims sizes;
  for (int axis = 0; axis < a.whole.rank(); ++axis) {
    starts.push_back(std::max(a.start[axis], b.start[axis]));
    sizes.push_back(std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]) - starts.back());
    if (sizes.back() <= 0) return std::nullopt;
  }
  return TensorSlice{.whole = a.whole, .start = starts, .shape = sizes};
}

void check_tiling(std::span<const TensorSlice> parts, const TensorSlice& wanted, std::string_view tensor,
                  std::string_view checkpoint) {
  const auto overlapping = [&] {
    return DataLoss("checkpoint '{}' is damaged (slices of '{}' overlap). Copy or save it again.", checkpoint, tensor);
  };
  const int64_t size = wanted.shape.size();
  int64_t covered = 0;
  for (const TensorSlice& part : parts) {
    if (part.shape.size() > size - covered) throw overlapping();
    covered += part.shape.size();
  }
  if (covered < size) {
    throw InvalidArgument("checkpoint '{}' has only {} of the {} elements of '{}' that are asked for", checkpoint,
                          covered, size, tensor);
  }
  if (parts.size() < 2) return;
  // Since the sizes add up, any overlap leaves a gap. Comparing each pair instead could take hours.
  Tensor is_held = zeros<bool>(wanted.shape);
  const bool held = true;
  const Strided repeated{.strides = Dims(wanted.shape.rank(), 0)};
  for (const TensorSlice& part : parts) {
    const StridedCopy mark(DType::boolean, part.shape, repeated, layout_within(part, wanted));
    mark(&held, is_held.data(), ThreadPool::serial());
  }
  if (std::memchr(is_held.data(), 0, size) != nullptr) throw overlapping();
}

void copy_part(const TensorSlice& part, const TensorSlice& from_slice, const Tensor& from, const TensorSlice& to_slice,
               Tensor& to) {
  const StridedCopy copy(to.dtype(), part.shape, layout_within(part, from_slice), layout_within(part, to_slice));
  copy(from.data(), to.data(), ThreadPool::serial());
}

}  // namespace runnel
