#include <map>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/messages.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/formats/tensor_slice.h"
#include "runnel/proto/model.pb.h"

namespace runnel {
namespace {

/// Adds the elements, as one or two values of type `T` each.
template <class T, class List>
void add_as(const Tensor& tensor, List* list) {
  const auto* values = static_cast<const T*>(tensor.data());
  list->Add(values, values + tensor.byte_size() / sizeof(T));
}

/// V1 readers look only in the list for the element type, and not in `tensor_content`.
void list_elements(const Tensor& tensor, proto::TensorProto& message) {
  switch (unquantized(tensor.dtype())) {
    case DType::float32:
      return add_as<float>(tensor, message.mutable_float_val());
    case DType::float64:
      return add_as<double>(tensor, message.mutable_double_val());
    case DType::complex64:
      return add_as<float>(tensor, message.mutable_scomplex_val());
    case DType::complex128:
      return add_as<double>(tensor, message.mutable_dcomplex_val());
    case DType::float16:
    case DType::bfloat16:
      return add_as<uint16_t>(tensor, message.mutable_half_val());
    case DType::int8:
      return add_as<int8_t>(tensor, message.mutable_int_val());
    case DType::uint8:
      return add_as<uint8_t>(tensor, message.mutable_int_val());
    case DType::int16:
      return add_as<int16_t>(tensor, message.mutable_int_val());
    case DType::uint16:
      return add_as<uint16_t>(tensor, message.mutable_int_val());
    case DType::int32:
      return add_as<int32_t>(tensor, message.mutable_int_val());
    case DType::int64:
      return add_as<int64_t>(tensor, message.mutable_int64_val());
    case DType::boolean:
      return add_as<bool>(tensor, message.mutable_bool_val());
    case DType::string:
      for (const std::string& text : tensor.values<std::string>()) message.add_string_val(text);
      return;
    default:
      throw InvalidArgument("a V1 checkpoint cannot hold {}. Use SaveV2.", tensor.dtype());
  }
}

using SliceMeta = proto::SavedTensorSlices::SliceMeta;

void describe_or_check(const SavedTensor& tensor, const Shape& whole, SliceMeta& listed) {
  const proto::DataType type = dtype_to_proto(tensor.value.dtype());
  if (listed.slice().empty()) {
    listed.set_name(tensor.name);
    listed.set_type(type);
    shape_to_proto(whole, *listed.mutable_shape());
  } else if (listed.type() != type || shape_from_proto(listed.shape()) != whole) {
    throw InvalidArgument("the slices of {:?} disagree about its type or shape", tensor.name);
  }
}

}  // namespace

void write_v1_checkpoint(const std::string& path, std::span<const SavedTensor> tensors) {
  std::map<std::string, SliceMeta> metas;
  SortedTable table;
  for (const SavedTensor& tensor : tensors) {
    check_slice_fits(tensor);
    const Extents extents = tensor.slice ? extents_of(*tensor.slice) : Extents(tensor.value.rank());
    proto::SavedTensorSlices stored;
    stored.mutable_data()->set_name(tensor.name);
    extents_to_proto(extents, *stored.mutable_data()->mutable_slice());
    list_elements(tensor.value, *stored.mutable_data()->mutable_data());
    SliceMeta& listed = metas[tensor.name];
    describe_or_check(tensor, tensor.slice ? tensor.slice->whole : tensor.value.shape(), listed);
    // Of a slice that is given twice, the first counts.
    if (table.emplace(slice_key(tensor.name, extents), serialize_message(stored)).second) {
      *listed.add_slice() = stored.data().slice();
    }
  }
  proto::SavedTensorSlices listing;
  for (auto& [name, listed] : metas) *listing.mutable_meta()->add_tensor() = std::move(listed);
  table[""] = serialize_message(listing);
  write_sorted_table(path, table);
}

}  // namespace runnel
