#pragma once

// Lookup tables. See docs/tables-and-queues.md.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "runnel/graph/literal.h"
#include "runnel/variables/saveable.h"

namespace runnel {
namespace data {

/// In place of a column: all of a line, or its number counting from 0.
inline constexpr int whole_line = -2;
inline constexpr int line_number = -1;

/// What to make of an empty line that takes up a line number, and of spaces around a text field. Either may be a slip
/// or a token.
enum class Blanks : uint8_t {
  refuse,  // Throws `InvalidArgument`, which names the line.
  drop,    // Skips such lines, so that they have no number, and trims the spaces.
  keep,    // Reads them as they stand.
};

/// How a UTF-8 file gives one key and one value on each line.
struct TextFileFormat {
  /// Each is a column counting from 0, `whole_line` or `line_number`.
  int key = whole_line;
  int value = line_number;
  char delimiter = '\t';
  /// Later lines are left out, and fewer are an error. By default there is no limit.
  int64_t vocabulary_size = unknown;
  Blanks blanks = Blanks::refuse;
};

/// How an `IndexTable` numbers the keys that are not in its vocabulary: by a hash, after those that are.
struct OovBuckets {
  enum class Hash : uint8_t { fast, legacy, strong };

  /// With none, such keys get the table's default value.
  int64_t count = 0;
  Hash hash = Hash::fast;
  /// The secret of the strong hash.
  std::array<int64_t, 2> key{};
};

}  // namespace data

namespace detail {

/// `Table` with its types as values.
struct UntypedTable {
  static UntypedTable from_tensors(Scope scope, DType key, DType value, const Literal& keys, const Literal& values,
                                   const Literal& default_value);
  static UntypedTable from_file(Scope scope, DType key, DType value, const std::string& path,
                                const Literal& default_value, const data::TextFileFormat& format);
  static UntypedTable make_mutable(Scope scope, DType key, DType value, const Literal& default_value,
                                   std::string_view name);

  AnyOperand lookup(const Literal& keys, const Literal& fallback) const;
  AnyOperand size() const;
  std::tuple<AnyOperand, AnyOperand> contents() const;
  /// Applies an op that takes the handle, keys and values.
  Operation put(std::string_view op, const Literal& keys, const Literal& values) const;
  Operation remove(const Literal& keys) const;
  Saveable saveable() const;

  Operand<Resource> handle;
  DType key_dtype = DType::invalid;
  AnyOperand default_value;
  Operation initializer;
  std::string name;
};

/// `vocabulary` may be null.
AnyOperand lookup_index(Scope scope, const UntypedTable* vocabulary, const data::OovBuckets& buckets,
                        const Literal& keys, DType key_dtype);
AnyOperand index_size(Scope scope, const UntypedTable* vocabulary, const data::OovBuckets& buckets);

}  // namespace detail

namespace data {

template <Element K>
class IndexTable;

/// A map from `std::string`, `int32_t` or `int64_t` to `V` that is filled once. Copies name the same table.
///
/// An eager table is ready at once. In a graph each session fills its own when it runs `initializer()`, or the
/// initializer of the `VariableStore` that was current when the table was made.
template <Element K, Element V>
class Table {
 public:
  /// From a vector of keys and one of values.
  Table(Scope scope, const Literal& keys, const Literal& values, const Literal& default_value)
      : table_(Untyped::from_tensors(scope, dtype_of<K>, dtype_of<V>, keys, values, default_value)) {}
  /// From a text file, which becomes an asset of the current store.
  static Table from_file(Scope scope, const std::string& path, const Literal& default_value,
                         const TextFileFormat& format = {}) {
    return Table(Untyped::from_file(scope, dtype_of<K>, dtype_of<V>, path, default_value, format));
  }

  /// The resource that the `lookup_table_*` ops take.
  const Operand<Resource>& handle() const { return table_.handle; }
  /// Fills the table. It is empty in eager code, and for a `MutableTable`.
  Operation initializer() const { return table_.initializer; }

  /// The value of each key, which may have any shape, or else the default value.
  Operand<V> lookup(const Literal& keys) const { return lookup(keys, table_.default_value); }
  /// The same with another default: one value, or one for each key.
  Operand<V> lookup(const Literal& keys, const Literal& fallback) const {
    return Operand<V>(table_.lookup(keys, fallback));
  }
  /// The number of keys.
  Operand<int64_t> size() const { return Operand<int64_t>(table_.size()); }
  /// All keys and their values, in no particular order.
  std::tuple<Operand<K>, Operand<V>> contents() const {
    const auto [keys, values] = table_.contents();
    return {Operand<K>(keys), Operand<V>(values)};
  }

 protected:
  using Untyped = runnel::detail::UntypedTable;
  friend class IndexTable<K>;

  explicit Table(Untyped table) : table_(std::move(table)) {}

  Untyped table_;
};

/// A table that starts empty and can change. The current store's checkpoints hold it.
template <Element K, Element V>
class MutableTable : public Table<K, V> {
 public:
  /// Each value has the shape of `default_value`, a scalar or a vector.
  MutableTable(Scope scope, const Literal& default_value, std::string_view name = "table")
      : Table<K, V>(runnel::detail::UntypedTable::make_mutable(scope, dtype_of<K>, dtype_of<V>, default_value, name)) {}

  /// Adds keys, or replaces their values.
  Operation insert(const Literal& keys, const Literal& values) const {
    return this->table_.put("LookupTableInsertV2", keys, values);
  }
  /// Drops those of the keys that it has.
  Operation remove(const Literal& keys) const { return this->table_.remove(keys); }
  /// How a checkpoint saves and restores it.
  Saveable saveable() const { return this->table_.saveable(); }
};

/// Gives every key a number: its own if the vocabulary has it, and otherwise that of a hash bucket.
template <Element K = std::string>
class IndexTable {
 public:
  /// The vocabulary's default value must not be among its numbers.
  explicit IndexTable(const Table<K, int64_t>& vocabulary, const OovBuckets& buckets = {})
      : scope_(vocabulary.handle().scope()), vocabulary_(vocabulary.table_), buckets_(buckets) {}
  /// Hashes every key.
  IndexTable(Scope scope, const OovBuckets& buckets) : scope_(scope), buckets_(buckets) {}

  /// That of the vocabulary.
  Operation initializer() const { return vocabulary_ ? vocabulary_->initializer : Operation(); }
  /// The number of each key, which may have any shape.
  Operand<int64_t> lookup(const Literal& keys) const {
    return Operand<int64_t>(runnel::detail::lookup_index(scope_, vocabulary(), buckets_, keys, dtype_of<K>));
  }
  /// The number of keys in the vocabulary, plus that of the buckets.
  Operand<int64_t> size() const { return Operand<int64_t>(runnel::detail::index_size(scope_, vocabulary(), buckets_)); }

 private:
  const runnel::detail::UntypedTable* vocabulary() const { return vocabulary_ ? &*vocabulary_ : nullptr; }

  Scope scope_;
  std::optional<runnel::detail::UntypedTable> vocabulary_;
  OovBuckets buckets_;
};

/// Options of `index_table_from_file`.
struct IndexFileOptions {
  OovBuckets oov_buckets;
  /// For unknown keys, if there are no buckets.
  int64_t default_value = -1;
  TextFileFormat format;
};

/// Numbers the lines of a vocabulary file from 0.
template <Element K = std::string>
IndexTable<K> index_table_from_file(Scope scope, const std::string& path, const IndexFileOptions& options = {}) {
  const int64_t missing = options.oov_buckets.count > 0 ? -1 : options.default_value;
  return IndexTable<K>(Table<K, int64_t>::from_file(scope, path, missing, options.format), options.oov_buckets);
}

}  // namespace data
}  // namespace runnel
