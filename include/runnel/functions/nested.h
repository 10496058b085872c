#pragma once

// Lets `cond`, `while_loop` and the like take and give nested structures: tuples, pairs, arrays, vectors and structs of
// operands, to any depth, with at most one vector among them. A struct is an aggregate that lists its members in order:
//
//     struct Cursor {
//       Operand<int32_t> step;
//       std::vector<Operand<float>> layers;
//       auto members() const { return std::tie(step, layers); }
//     };

#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "runnel/graph/structured.h"

namespace runnel::detail {

template <class Value>
concept ListsMembers = requires(const Value& value) { value.members(); };
template <class Value>
concept HasMembers = ListsMembers<Value> || requires { std::tuple_size<Value>::value; };
template <class Value>
concept IsVector = std::is_same_v<Value, std::vector<typename Value::value_type>>;

template <HasMembers Value>
auto members_of(const Value& value) {
  if constexpr (ListsMembers<Value>) {
    return value.members();
  } else {
    return std::apply([](const auto&... members) { return std::tie(members...); }, value);
  }
}

/// How many operands a structure has.
struct NestSize {
  size_t fixed = 0;
  size_t for_each_item = 0;  // Of its vector.
  size_t vectors = 0;
};

/// Reads the operands of a structure in order.
struct NestReader {
  std::vector<AnyOperand>::const_iterator next;
  size_t items;
};

/// Anything but a structure is one operand, which its own `Parts` converts.
template <class Value>
struct Nest {
  static constexpr NestSize size{.fixed = 1};
  static void write(const Value& value, Operands& flat) { flat.push_back(Parts<Value>::flatten(value)[0]); }
  static Value read(NestReader& reader) { return Parts<Value>::rebuild({.outputs = {*reader.next++}}); }
};

template <class Value, class Members>
struct MemberNest;

template <class Value, class... Member>
struct MemberNest<Value, std::tuple<const Member&...>> {
  static constexpr NestSize size{(0 + ... + Nest<Member>::size.fixed), (0 + ... + Nest<Member>::size.for_each_item),
                                 (0 + ... + Nest<Member>::size.vectors)};
  static void write(const Value& value, Operands& flat) {
    std::apply([&](const Member&... members) { (Nest<Member>::write(members, flat), ...); }, members_of(value));
  }
  static Value read(NestReader& reader) { return Value{Nest<Member>::read(reader)...}; }
};

template <HasMembers Value>
struct Nest<Value> : MemberNest<Value, decltype(members_of(std::declval<const Value&>()))> {};

template <class Item>
struct Nest<std::vector<Item>> {
  static constexpr NestSize size{.for_each_item = Nest<Item>::size.fixed, .vectors = 1 + Nest<Item>::size.vectors};
  static void write(const std::vector<Item>& items, Operands& flat) {
    for (const Item& item : items) Nest<Item>::write(item, flat);
  }
  static std::vector<Item> read(NestReader& reader) {
    std::vector<Item> items;
    items.reserve(reader.items);
    while (items.size() < reader.items) items.push_back(Nest<Item>::read(reader));
    return items;
  }
};

template <class Value>
  requires(HasMembers<Value> || IsVector<Value>)
struct Parts<Value> {
  static constexpr NestSize size = Nest<Value>::size;
  static_assert(size.vectors <= 1, "the lengths of two vectors cannot be told apart. Use arrays, or join the vectors.");

  static Operands flatten(const Value& value) {
    Operands flat;
    Nest<Value>::write(value, flat);
    return flat;
  }
  static Value rebuild(const Results& flat) {
    const size_t items = size.for_each_item == 0 ? 0 : (flat.outputs.size() - size.fixed) / size.for_each_item;
    NestReader reader{flat.outputs.begin(), items};
    return Nest<Value>::read(reader);
  }
};

}  // namespace runnel::detail
