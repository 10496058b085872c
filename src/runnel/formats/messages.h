#pragma once

// Conversions between protobuf messages and Runnel's own values.

#include <google/protobuf/message_lite.h>

#include <string>
#include <string_view>

#include "runnel/graph/attrs.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

/// These check protobuf's limit of 2 GB themselves, since protobuf would log about it.
[[nodiscard]] bool parse_message(std::string_view bytes, google::protobuf::MessageLite& message);
std::string serialize_message(const google::protobuf::MessageLite& message);
void append_message(const google::protobuf::MessageLite& message, std::string& bytes);

/// A ref type gives the type of its elements.
DType dtype_from_proto(int number);
proto::DataType dtype_to_proto(DType dtype);

Shape shape_from_proto(const proto::TensorShapeProto& message);
void shape_to_proto(const Shape& shape, proto::TensorShapeProto& message);

Tensor tensor_from_proto(const proto::TensorProto& message);
void tensor_to_proto(const Tensor& tensor, proto::TensorProto& message);

/// Placeholders take their values from `bindings`, the attributes of the function whose body this is.
AttrValue attr_from_proto(const proto::AttrValue& message, const Attrs& bindings);
void attrs_to_proto(const Attrs& attrs, Repeated<proto::AttrEntry>& entries);

}  // namespace runnel
