#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

class Attrs;

/// A function of a graph's library, with values for its own attributes if it has any.
struct FunctionName {
  std::string name;
  std::shared_ptr<const Attrs> attrs;
};

/// The value of an attribute: one of eight kinds, or a list of one kind.
class AttrValue {
 public:
  using Storage = std::variant<int64_t, float, bool, std::string, DType, Shape, Tensor, FunctionName,
                               std::vector<int64_t>, std::vector<float>, std::vector<bool>, std::vector<std::string>,
                               std::vector<DType>, std::vector<Shape>, std::vector<Tensor>, std::vector<FunctionName>>;

  // Out of line, since a variant this wide is slow to compile.
  AttrValue(int64_t value);
  AttrValue(int value);
  AttrValue(float value);
  AttrValue(bool value);
  AttrValue(std::string value);
  AttrValue(const char* value);
  AttrValue(DType value);
  AttrValue(Shape value);
  AttrValue(Tensor value);
  AttrValue(FunctionName value);
  AttrValue(std::vector<int64_t> values);
  AttrValue(std::vector<float> values);
  AttrValue(std::vector<bool> values);
  AttrValue(std::vector<std::string> values);
  AttrValue(std::vector<DType> values);
  AttrValue(std::vector<Shape> values);
  AttrValue(std::vector<Tensor> values);
  AttrValue(std::vector<FunctionName> values);
  AttrValue(const AttrValue& other);
  AttrValue(AttrValue&& other) noexcept;
  AttrValue& operator=(const AttrValue& other);
  AttrValue& operator=(AttrValue&& other) noexcept;
  ~AttrValue();

  const Storage& storage() const { return storage_; }
  /// Null unless the value is a `T`.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&storage_);
  }
  /// "int", "list(shape)" and so on, as signatures write it.
  std::string kind() const;
  size_t hash() const;

  /// Floats and tensors are compared bit for bit.
  friend bool operator==(const AttrValue& a, const AttrValue& b);

 private:
  Storage storage_;
};

/// The value as a message shows it.
std::string to_string(const AttrValue& value);

/// Attributes by name, in the order of their names.
class Attrs {
 public:
  using Entry = std::pair<std::string, AttrValue>;

  Attrs() = default;
  Attrs(std::initializer_list<Entry> entries);

  void set(std::string_view name, AttrValue value);
  void erase(std::string_view name);
  const AttrValue* find(std::string_view name) const;
  /// Throws `InvalidArgument` if there is no such attribute.
  const AttrValue& at(std::string_view name) const;

  /// `T` is one of `AttrValue::Storage`'s types. Throws `InvalidArgument` if the attribute is missing or of another.
  template <class T>
  const T& get(std::string_view name) const {
    const T* value = at(name).as<T>();
    if (!value) throw_wrong_kind(name);
    return *value;
  }
  /// For an attribute that only some versions of an op have.
  template <class T>
  T get_or(std::string_view name, T absent) const {
    return find(name) ? get<T>(name) : std::move(absent);
  }

  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  size_t hash() const;

  friend bool operator==(const Attrs& a, const Attrs& b);

 private:
  [[noreturn]] void throw_wrong_kind(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace runnel

template <>
struct fmt::formatter<runnel::AttrValue> : runnel::ToStringFormatter {};
