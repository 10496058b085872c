#pragma once

// Protobuf messages whose types are known only at run time.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

struct SchemaField {
  enum class Encoding : uint8_t { varint, zigzag, fixed, bytes, group };

  uint32_t number = 0;
  Encoding encoding = Encoding::varint;
  bool is_repeated = false;
  bool is_packed = false;
  /// A scalar of the type that holds the field's values. An enum is an int32, and a message is a string.
  Tensor default_value;
};

/// One type of message. Any thread may use it.
class MessageSchema {
 public:
  /// A type that the program has linked, or one of those of TensorFlow that Runnel knows. Like the others here, it
  /// throws `InvalidArgument` for a name that is unknown.
  explicit MessageSchema(const std::string& type);
  /// A type in a binary `FileDescriptorSet`.
  MessageSchema(const std::string& type, std::string_view descriptor_set);
  ~MessageSchema();

  /// An extension goes by its full name.
  SchemaField field(const std::string& name) const;

  /// These give a binary message. The first two throw `DataLoss`, and the last `InvalidArgument`.
  std::string from_text(const std::string& text) const;
  std::string sanitized(std::string_view bytes) const;
  std::string from_json(std::string_view json) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runnel
