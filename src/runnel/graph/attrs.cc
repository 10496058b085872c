#include "runnel/graph/attrs.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runnel/base/hash.h"

namespace runnel {
namespace {

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }
bool same(const Tensor& a, const Tensor& b) { return identical(a, b); }
bool same(const FunctionName& a, const FunctionName& b) {
  const Attrs none;
  return a.name == b.name && (a.attrs ? *a.attrs : none) == (b.attrs ? *b.attrs : none);
}
template <class T>
bool same(const std::vector<T>& a, const std::vector<T>& b) {
  return std::ranges::equal(a, b, [](const T& x, const T& y) { return same(x, y); });
}

template <class T>
size_t hash_of(const T& value) {
  return std::hash<T>()(value);
}
size_t hash_of(const Shape& shape) {
  size_t hash = shape.rank();
  for (const int64_t size : shape) hash = hash_combine(hash, size);
  return hash;
}
size_t hash_of(const Tensor& tensor) {
  constexpr size_t hashed_bytes = 256;  // Enough to tell weights apart without reading them all.
  std::string_view head;
  if (is_plain(tensor.dtype())) {
    head = {static_cast<const char*>(tensor.data()), std::min(tensor.byte_size(), hashed_bytes)};
  } else if (tensor.dtype() == DType::string && tensor.size() > 0) {
    head = tensor.values<std::string>()[0];
  }
  return hash_combine(hash_of(tensor.shape()), hash_of(head));
}
size_t hash_of(const FunctionName& function) { return hash_of(function.name); }
template <class T>
size_t hash_of(const std::vector<T>& values) {
  size_t hash = values.size();
  for (const T& value : values) hash = hash_combine(hash, hash_of(value));
  return hash;
}

template <class T>
std::string text_of(const T& value) {
  return fmt::format("{}", value);
}
std::string text_of(const std::string& value) { return fmt::format("{:?}", value); }
std::string text_of(const FunctionName& function) { return "@" + function.name; }
template <class T>
std::string text_of(const std::vector<T>& values) {
  std::string text;
  for (const T& value : values) text.append(text.empty() ? "" : ", ").append(text_of(value));
  return "[" + text + "]";
}

std::string_view name_of(const Attrs::Entry& entry) { return entry.first; }

}  // namespace

AttrValue::AttrValue(int64_t value) : storage_(value) {}
AttrValue::AttrValue(int value) : storage_(int64_t{value}) {}
AttrValue::AttrValue(float value) : storage_(value) {}
AttrValue::AttrValue(bool value) : storage_(value) {}
AttrValue::AttrValue(std::string value) : storage_(std::move(value)) {}
AttrValue::AttrValue(const char* value) : storage_(std::string(value)) {}
AttrValue::AttrValue(DType value) : storage_(value) {}
AttrValue::AttrValue(Shape value) : storage_(std::move(value)) {}
AttrValue::AttrValue(Tensor value) : storage_(std::move(value).retained()) {}
AttrValue::AttrValue(FunctionName value) : storage_(std::move(value)) {}
AttrValue::AttrValue(std::vector<int64_t> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<float> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<bool> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<std::string> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<DType> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<Shape> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<Tensor> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(std::vector<FunctionName> values) : storage_(std::move(values)) {}
AttrValue::AttrValue(const AttrValue& other) = default;
AttrValue::AttrValue(AttrValue&& other) noexcept = default;
AttrValue& AttrValue::operator=(const AttrValue& other) = default;
AttrValue& AttrValue::operator=(AttrValue&& other) noexcept = default;
AttrValue::~AttrValue() = default;

std::string AttrValue::kind() const {
  constexpr std::array kinds{"int", "float", "bool", "string", "type", "shape", "tensor", "func"};
  const char* element = kinds[storage_.index() % kinds.size()];
  return storage_.index() < kinds.size() ? element : std::string("list(").append(element).append(")");
}

size_t AttrValue::hash() const {
  return std::visit([](const auto& value) { return hash_of(value); }, storage_);
}

bool operator==(const AttrValue& a, const AttrValue& b) {
  return std::visit([&]<class T>(const T& value) { return b.as<T>() && same(value, *b.as<T>()); }, a.storage_);
}

std::string to_string(const AttrValue& value) {
  return std::visit([](const auto& held) { return text_of(held); }, value.storage());
}

Attrs::Attrs(std::initializer_list<Entry> entries) {
  entries_.reserve(entries.size());
  for (const auto& [name, value] : entries) set(name, value);
}

void Attrs::set(std::string_view name, AttrValue value) {
  const auto at = std::ranges::lower_bound(entries_, name, {}, name_of);
  if (at != entries_.end() && at->first == name) {
    at->second = std::move(value);
  } else {
    entries_.emplace(at, name, std::move(value));
  }
}

void Attrs::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

const AttrValue* Attrs::find(std::string_view name) const {
  const auto at = std::ranges::find(entries_, name, name_of);
  return at == entries_.end() ? nullptr : &at->second;
}

const AttrValue& Attrs::at(std::string_view name) const {
  const AttrValue* value = find(name);
  if (!value) throw InvalidArgument("attribute '{}' is missing", name);
  return *value;
}

size_t Attrs::hash() const {
  size_t hash = entries_.size();
  for (const Entry& entry : entries_) hash = hash_combine(hash, entry.second.hash());
  return hash;
}

bool operator==(const Attrs& a, const Attrs& b) { return a.entries_ == b.entries_; }

void Attrs::throw_wrong_kind(std::string_view name) const {
  throw InvalidArgument("attribute '{}' is the {} {}, which is the wrong kind", name, at(name).kind(), at(name));
}

}  // namespace runnel
