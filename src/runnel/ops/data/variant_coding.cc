// The values that variants hold, to and from the form in which TensorFlow's files have them.

#include <algorithm>
#include <array>

#include "runnel/formats/definitions.h"
#include "runnel/formats/encoded_variant.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/ops/data/optional.h"
#include "runnel/ops/ragged/ragged.h"
#include "runnel/ops/sparse/boxed_tensor.h"

namespace runnel {
namespace {

using ObjectPtr = std::shared_ptr<Object>;

void encode_boxed(const BoxedTensor& boxed, EncodedVariant& encoded) { encoded.tensors = {boxed.tensor}; }

ObjectPtr decode_boxed(EncodedVariant& encoded) {
  if (encoded.tensors.size() != 1) throw InvalidArgument("it has {} tensors", encoded.tensors.size());
  return std::make_shared<BoxedTensor>(std::move(encoded.tensors[0]));
}

void encode_optional(const Optional& optional, EncodedVariant& encoded) {
  encoded.metadata = {optional.elements.empty() ? '\0' : '\1'};
  encoded.tensors = optional.elements;
}

ObjectPtr decode_optional(EncodedVariant& encoded) {
  if (ByteReader(encoded.metadata).little_endian<uint8_t>() == 0) encoded.tensors.clear();
  return std::make_shared<Optional>(std::move(encoded.tensors));
}

/// The splits come first, and then the values.
void encode_ragged(const Ragged& ragged, EncodedVariant& encoded) {
  for (const Dims& splits : ragged.levels) {
    encoded.tensors.push_back(Tensor::from_indices(ragged.splits_dtype, splits, {std::ssize(splits)}));
  }
  encoded.tensors.push_back(ragged.values);
}

ObjectPtr decode_ragged(EncodedVariant& encoded) {
  if (encoded.tensors.empty()) throw InvalidArgument("it has no values");
  auto ragged = std::make_shared<Ragged>(std::vector<Dims>(), std::move(encoded.tensors.back()));
  encoded.tensors.pop_back();
  for (const Tensor& splits : encoded.tensors) {
    const bool has_index_type = splits.dtype() == DType::int32 || splits.dtype() == DType::int64;
    if (!has_index_type || splits.rank() != 1 || splits.size() == 0 || ragged->values.rank() == 0) {
      throw InvalidArgument("{} are not row splits for values of shape {}", splits, ragged->values.shape());
    }
    ragged->levels.push_back(splits.as_indices());
    ragged->splits_dtype = splits.dtype();
  }
  check_levels(ragged->levels, ragged->values.shape());
  return ragged;
}

/// The metadata has the number and places of the unset elements, the type, the greatest size, and the elements' shape.
void encode_list(const TensorList& list, EncodedVariant& encoded) {
  std::string unset_places;
  for (size_t i = 0; i < list.elements.size(); ++i) {
    if (list.elements[i].valid()) {
      encoded.tensors.push_back(list.elements[i]);
    } else {
      append_varint(unset_places, i);
    }
  }
  append_varint(encoded.metadata, list.elements.size() - encoded.tensors.size());
  encoded.metadata += unset_places;
  append_varint(encoded.metadata, static_cast<uint64_t>(list.dtype));
  append_varint(encoded.metadata, static_cast<uint64_t>(list.max_size));
  encoded.metadata += serialize_shape(list.element_shape);
}

ObjectPtr decode_list(EncodedVariant& encoded) {
  ByteReader metadata(encoded.metadata);
  std::vector<uint64_t> unset_places;
  for (uint64_t left = metadata.varint(); left > 0; --left) unset_places.push_back(metadata.varint());
  const auto type_number = static_cast<int>(metadata.varint());
  const auto max_size = static_cast<int64_t>(metadata.varint());
  const DType dtype = type_number == 0 ? DType::invalid : dtype_from_number(type_number);
  auto list = std::make_shared<TensorList>(dtype, parse_shape(metadata.rest()));
  list->max_size = std::max(max_size, unknown);

  auto next_unset = unset_places.begin();
  const auto add_unset = [&] {
    for (; next_unset != unset_places.end() && *next_unset == list->elements.size(); ++next_unset) {
      list->elements.emplace_back();
    }
  };
  for (Tensor& element : encoded.tensors) {
    if (element.dtype() != dtype) throw InvalidArgument("it is a list of {}, and has the element {}", dtype, element);
    add_unset();
    list->elements.push_back(std::move(element));
  }
  add_unset();
  if (next_unset != unset_places.end()) throw InvalidArgument("it has no element {} to leave unset", *next_unset);
  return list;
}

struct Coding {
  std::string_view type_name;
  /// False if the object is of another class.
  bool (*encode)(const Object&, EncodedVariant&);
  ObjectPtr (*decode)(EncodedVariant&);
};

template <class T, void (*Encode)(const T&, EncodedVariant&)>
bool encode_if(const Object& object, EncodedVariant& encoded) {
  const auto* value = dynamic_cast<const T*>(&object);
  if (value) Encode(*value, encoded);
  return value != nullptr;
}

constexpr std::array codings{
    Coding{"tensorflow::Tensor", encode_if<BoxedTensor, encode_boxed>, decode_boxed},
    Coding{"RaggedTensorVariant", encode_if<Ragged, encode_ragged>, decode_ragged},
    Coding{"tensorflow::data::Optional", encode_if<Optional, encode_optional>, decode_optional},
    Coding{"tensorflow::TensorList", encode_if<TensorList, encode_list>, decode_list}};

}  // namespace

EncodedVariant encode_variant(const Variant& variant) {
  EncodedVariant encoded;
  if (!variant.object) return encoded;
  if (const auto* as_is = dynamic_cast<const EncodedVariant*>(variant.object.get())) return *as_is;
  for (const Coding& coding : codings) {
    encoded.type_name = coding.type_name;
    if (coding.encode(*variant.object, encoded)) return encoded;
  }
  throw Unimplemented("Runnel cannot write a variant that holds a {}", variant.object->kind());
}

Variant decode_variant(EncodedVariant encoded) {
  const std::string_view type = encoded.type_name;
  if (type.empty()) return {};
  if (type == EncodedVariant::iterator_type || type == EncodedVariant::compressed_type) {
    return {std::make_shared<EncodedVariant>(std::move(encoded))};
  }
  const auto* coding = std::ranges::find(codings, type, &Coding::type_name);
  if (coding == codings.end()) throw Unimplemented("Runnel cannot read a variant that holds a {}", type);
  try {
    if (!std::ranges::all_of(encoded.tensors, &Tensor::valid)) throw InvalidArgument("one of its tensors is missing");
    return {coding->decode(encoded)};
  } catch (const Error& error) {
    throw InvalidArgument("a variant is not the {} that it says it is: {}", type, error.message());
  }
}

}  // namespace runnel
