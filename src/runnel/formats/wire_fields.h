#pragma once

// Small protobuf messages, field by field, where a schema would cost more to compile than it saves.

#include <bit>
#include <cstdint>
#include <protozero/exception.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/error.h"
#include "runnel/base/function_ref.h"

namespace runnel {

/// Gives the bytes that protobuf would, if fields are added in the order of their numbers. Most of its functions leave
/// out a zero or empty value, as proto3 does.
class FieldWriter {
 public:
  FieldWriter& integer(uint32_t field, int64_t value) {
    if (value != 0) protozero::pbf_writer(bytes_).add_int64(field, value);
    return *this;
  }
  FieldWriter& real(uint32_t field, double value) {
    if (std::bit_cast<uint64_t>(value) != 0) protozero::pbf_writer(bytes_).add_double(field, value);
    return *this;
  }
  FieldWriter& reals(uint32_t field, std::span<const double> values) {
    return text(field, {reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }
  FieldWriter& text(uint32_t field, std::string_view value) { return value.empty() ? *this : message(field, value); }

  /// These two always write their field.
  FieldWriter& single(uint32_t field, float value) {
    protozero::pbf_writer(bytes_).add_float(field, value);
    return *this;
  }
  FieldWriter& message(uint32_t field, std::string_view value) {
    if (value.size() > max_bytes) throw InvalidArgument("a message of {} bytes is over the 2 GB limit", value.size());
    protozero::pbf_writer(bytes_).add_bytes(field, value.empty() ? "" : value.data(), value.size());
    return *this;
  }

  std::string take() { return std::move(bytes_); }

 private:
  static constexpr size_t max_bytes = INT32_MAX;

  std::string bytes_;
};

/// The field that a reader has come to. Each function takes its value, if it has that number and type.
class FieldReader {
 public:
  /// Calls `visit` for each field, and skips those for which it returns false. Throws `InvalidArgument`, with the name
  /// of the message's `type`, if it is damaged.
  static void for_each(std::string_view bytes, std::string_view type, FunctionRef<bool(FieldReader&)> visit) {
    try {
      for (FieldReader field(bytes); field.reader_.next();) {
        field.number_ = field.reader_.tag();
        if (!visit(field)) field.reader_.skip();
      }
    } catch (const protozero::exception&) {
      throw InvalidArgument("the {} bytes are not a serialized {}", bytes.size(), type);
    }
  }

  uint32_t number() const { return number_; }

  template <class T>
  bool integer(uint32_t field, T& value) {
    if (!is(field, protozero::pbf_wire_type::varint)) return false;
    value = static_cast<T>(reader_.get_int64());
    return true;
  }
  bool real(uint32_t field, double& value) {
    if (!is(field, protozero::pbf_wire_type::fixed64)) return false;
    value = reader_.get_double();
    return true;
  }
  bool single(uint32_t field, float& value) {
    if (!is(field, protozero::pbf_wire_type::fixed32)) return false;
    value = reader_.get_float();
    return true;
  }
  /// Appends one value, or a packed run of them.
  bool reals(uint32_t field, std::vector<double>& values) {
    if (is(field, protozero::pbf_wire_type::fixed64)) return real(field, values.emplace_back());
    if (!is(field, protozero::pbf_wire_type::length_delimited)) return false;
    for (const double value : reader_.get_packed_double()) values.push_back(value);
    return true;
  }
  /// `Text` is a string or a view.
  template <class Text>
  bool text(uint32_t field, Text& value) {
    if (!is(field, protozero::pbf_wire_type::length_delimited)) return false;
    const protozero::data_view view = reader_.get_view();
    value = Text(view.data(), view.size());
    return true;
  }
  /// Calls `use` with the bytes of an inner message.
  bool message(uint32_t field, FunctionRef<void(std::string_view)> use) {
    std::string_view bytes;
    if (!text(field, bytes)) return false;
    use(bytes);
    return true;
  }

 private:
  explicit FieldReader(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool is(uint32_t field, protozero::pbf_wire_type type) const {
    return reader_.tag() == field && reader_.wire_type() == type;
  }

  protozero::pbf_reader reader_;
  uint32_t number_ = 0;  // Unless NDEBUG is set, protozero forgets it once the value is taken.
};

}  // namespace runnel
