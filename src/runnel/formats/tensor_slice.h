#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runnel/formats/checkpoint.h"

namespace runnel {

/// A slice's place on one axis, as checkpoints record it.
struct Extent {
  int64_t start = 0;
  int64_t length = unknown;  // Unknown for the whole axis.
};
using Extents = SmallVector<Extent, 5>;

namespace proto {
class TensorSliceProto;
}
Extents extents_from_proto(const proto::TensorSliceProto& message);
void extents_to_proto(const Extents& extents, proto::TensorSliceProto& message);
Extents extents_of(const TensorSlice& slice);

/// Throws `InvalidArgument` unless there is an extent for each axis, and it lies within that axis.
TensorSlice slice_of(const Shape& whole, const Extents& extents);

/// The key under which a checkpoint keeps one slice of a tensor.
std::string slice_key(std::string_view name, const Extents& extents);

/// The elements that two slices of one tensor share, if there are any.
std::optional<TensorSlice> overlap(const TensorSlice& a, const TensorSlice& b);

/// Throws unless `parts`, which lie within `wanted`, hold each of its elements once. It takes a byte for each element.
void check_tiling(std::span<const TensorSlice> parts, const TensorSlice& wanted, std::string_view tensor,
                  std::string_view checkpoint);

/// Copies `part` from the elements of one slice to those of another. Both must contain it.
void copy_part(const TensorSlice& part, const TensorSlice& from_slice, const Tensor& from, const TensorSlice& to_slice,
               Tensor& to);

}  // namespace runnel
