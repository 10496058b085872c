#include "runnel/formats/checkpoint_v1.h"

#include <algorithm>

#include "runnel/formats/messages.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/formats/tensor_slice.h"
#include "runnel/proto/model.pb.h"

namespace runnel {

V1CheckpointReader::V1CheckpointReader(const std::string& pattern, std::span<const std::string> paths)
    : pattern_(pattern) {
  if (paths.empty()) throw NotFound("no checkpoint file matches '{}'", pattern);
  for (const std::string& path : paths) add_file(path);
}

void V1CheckpointReader::add_file(const std::string& path) {
  SortedTable table = read_sorted_table(path);
  proto::SavedTensorSlices listing;
  if (!parse_message(table[""], listing) || !listing.has_meta()) {
    throw DataLoss("'{}' is not a V1 checkpoint. Name a V2 one by what comes before '.index'.", path);
  }
  for (const auto& listed : listing.meta().tensor()) {
    const TensorSpec spec{dtype_from_proto(listed.type()), shape_from_proto(listed.shape())};
    try {
      checked_byte_size(spec.dtype, spec.shape);
    } catch (const Error& error) {
      throw DataLoss("'{}' is damaged at tensor '{}' ({})", path, listed.name(), error.message());
    }
    Saved& saved = tensors_.try_emplace(listed.name(), Saved{spec}).first->second;
    if (saved.spec != spec) throw DataLoss("'{}' gives '{}' a second type or shape", path, listed.name());
    for (const proto::TensorSliceProto& message : listed.slice()) {
      const Extents extents = extents_from_proto(message);
      const TensorSlice slice = slice_of(spec.shape, extents);
      const auto stored = table.find(slice_key(listed.name(), extents));
      if (stored == table.end()) throw DataLoss("a slice of '{}' in '{}' is missing", listed.name(), path);
      saved.pieces.push_back({slice, std::move(stored->second)});
    }
  }
}

std::vector<std::string> V1CheckpointReader::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& entry : tensors_) names.push_back(entry.first);
  return names;
}

const V1CheckpointReader::Saved& V1CheckpointReader::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw NotFound("checkpoint '{}' has no tensor {:?}", pattern_, name);
  return found->second;
}

Tensor V1CheckpointReader::read(const std::string& name) const {
  const Shape& shape = find(name).spec.shape;
  return read(name, slice_of(shape, Extents(shape.rank())));
}

Tensor V1CheckpointReader::read(const std::string& name, const TensorSlice& wanted) const {
  const auto& [spec, pieces] = find(name);
  if (wanted.whole != spec.shape) throw InvalidArgument("'{}' has shape {}, not {}", name, spec.shape, wanted.whole);
  const auto damaged = [&] { return DataLoss("checkpoint '{}' is damaged at tensor '{}'", pattern_, name); };
  // No memory is taken on the word of the listing alone. Every element takes at least a byte of the file.
  std::vector<TensorSlice> parts;
  for (const Piece& piece : pieces) {
    const std::optional<TensorSlice> part = overlap(piece.slice, wanted);
    if (!part) continue;
    if (std::ssize(piece.message) < piece.slice.shape.size()) throw damaged();
    parts.push_back(*part);
  }
  check_tiling(parts, wanted, name, pattern_);
  Tensor tensor(spec.dtype, wanted.shape);
  for (const Piece& piece : pieces) {
    const std::optional<TensorSlice> part = overlap(piece.slice, wanted);
    if (!part) continue;
    proto::SavedTensorSlices stored;
    if (!parse_message(piece.message, stored)) throw damaged();
    proto::TensorProto& elements = *stored.mutable_data()->mutable_data();
    elements.set_dtype(dtype_to_proto(spec.dtype));
    elements.clear_tensor_shape();
    shape_to_proto(piece.slice.shape, *elements.mutable_tensor_shape());
    copy_part(*part, piece.slice, tensor_from_proto(elements), wanted, tensor);
  }
  return tensor;
}

}  // namespace runnel
