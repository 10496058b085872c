// An Example holds a map from keys to Features, and a Feature holds one of three kinds of list. A SequenceExample
// holds such a map too, and then a second one from keys to lists of Features.

#include "runnel/ops/io/example_batch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "runnel/base/hash.h"
#include "runnel/base/string_writing.h"
#include "runnel/ops/array/row_copier.h"

namespace runnel {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

pbf_reader reader_of(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

std::string_view take_bytes(pbf_reader& reader) {
  if (reader.wire_type() != pbf_wire_type::length_delimited) throw InvalidArgument("a field has the wrong encoding");
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

/// Takes the first field of a message if it has this number and holds under 16 KB, as nearly all in an Example do.
/// Its header is then two or three bytes, and reading them here is several times as fast as the general way.
inline bool take_short_field(std::string_view& message, uint32_t field, std::string_view& contents) {
  size_t header = 2;
  const uint32_t key = field << 3 | static_cast<uint32_t>(pbf_wire_type::length_delimited);
  if (message.size() < header || static_cast<uint8_t>(message[0]) != key) return false;
  size_t size = static_cast<uint8_t>(message[1]);
  if (size >= 0x80) [[unlikely]] {
    if (message.size() == header || static_cast<uint8_t>(message[header]) >= 0x80) return false;
    size = (size & 0x7f) | size_t{static_cast<uint8_t>(message[header++])} << 7;
  }
  if (header + size > message.size()) return false;
  contents = {message.data() + header, size};
  message.remove_prefix(header + size);
  return true;
}

/// A list of numbers may be in pieces, each either packed or one number. Gives a piece's bytes.
std::string_view take_numbers(pbf_reader& list, DType dtype) {
  if (list.wire_type() != (dtype == DType::float32 ? pbf_wire_type::fixed32 : pbf_wire_type::varint)) {
    return take_bytes(list);
  }
  const char* start = list.data().data();
  list.skip();
  return {start, list.data().data()};
}

/// Each ends in its only byte whose top bit is clear.
inline size_t count_varints(std::string_view bytes) {
  constexpr uint64_t ones = 0x0101010101010101;
  if (!bytes.empty() && (bytes.back() & 0x80) != 0) throw InvalidArgument("an integer is cut off");
  size_t count = 0;
  for (uint64_t word = 0; bytes.size() >= sizeof(word); bytes.remove_prefix(sizeof(word))) {
    std::memcpy(&word, bytes.data(), sizeof(word));
    count += (~word >> 7 & ones) * ones >> 56;  // The product's top byte is the sum of all eight.
  }
  for (const char byte : bytes) count += (byte & 0x80) == 0;
  return count;
}

/// The bytes have been counted, so they end with a whole number. Gives the end of what it wrote.
inline int64_t* read_varints(std::string_view bytes, int64_t* numbers) {
  uint64_t value = 0;
  unsigned shift = 0;
  // There is no branch on a number's length, which is hard to predict.
  for (const unsigned char byte : bytes) {
    if (shift >= 64) throw InvalidArgument("an integer is too long");
    value |= uint64_t{byte & 0x7fU} << shift;
    *numbers = static_cast<int64_t>(value);
    const uint64_t goes_on = byte >> 7;
    numbers += 1 - goes_on;
    value &= -goes_on;
    shift = (shift + 7) & -goes_on;
  }
  return numbers;
}

std::string_view take_piece(pbf_reader& list, DType dtype) {
  return dtype == DType::string ? take_bytes(list) : take_numbers(list, dtype);
}

inline size_t count_piece(std::string_view bytes, DType dtype) {
  if (dtype == DType::string) return 1;
  if (dtype == DType::int64) return count_varints(bytes);
  if (bytes.size() % sizeof(float) != 0) throw InvalidArgument("a float is cut off");
  return bytes.size() / sizeof(float);
}

/// Gives the end of what it wrote.
inline void* read_piece(std::string_view bytes, DType dtype, void* values) {
  if (dtype == DType::string) {
    assign_text(*static_cast<std::string*>(values), bytes);
    return static_cast<std::string*>(values) + 1;
  }
  if (dtype == DType::float32) {
    copy_row_bytes(reinterpret_cast<const std::byte*>(bytes.data()), static_cast<std::byte*>(values), bytes.size());
    return static_cast<std::byte*>(values) + bytes.size();
  }
  return read_varints(bytes, static_cast<int64_t*>(values));
}

/// Finds a key's place among those that are wanted.
class KeyIndex {
 public:
  static constexpr size_t absent = SIZE_MAX;

  explicit KeyIndex(std::span<const std::string_view> keys) : keys_(keys), slots_(std::bit_ceil(4 * keys.size() + 1)) {
    ends_.reserve(keys.size());
    for (size_t place = 0; place < keys.size(); ++place) {
      uint32_t& slot = slots_[slot_of(keys[place], ends_.emplace_back(keys[place]))];
      if (slot == 0) slot = static_cast<uint32_t>(place + 1);
      first_uses_.push_back(slot - 1);
    }
  }

  /// For each key, the first place that has it.
  const SmallVector<size_t, 16>& first_uses() const { return first_uses_; }
  size_t find(std::string_view key) const { return size_t{slots_[slot_of(key, Ends(key))]} - 1; }

 private:
  /// Keys are short, and often differ only at one end. These are the whole of one that has up to 16 bytes.
  struct Ends {
    explicit Ends(std::string_view key) : size(key.size()) {
      if (size >= sizeof(uint64_t)) {
        take<uint64_t>(key);
      } else if (size >= sizeof(uint32_t)) {
        take<uint32_t>(key);
      } else {
        for (const unsigned char byte : key) last = last << 8 | byte;
      }
    }
    template <class Word>
    void take(std::string_view key) {
      Word words[2];
      std::memcpy(&words[0], key.data(), sizeof(Word));
      std::memcpy(&words[1], key.data() + size - sizeof(Word), sizeof(Word));
      first = words[0];
      last = words[1];
    }
    bool is_whole_key() const { return size <= sizeof(first) + sizeof(last); }
    bool operator==(const Ends&) const = default;

    uint64_t first = 0;
    uint64_t last = 0;
    size_t size;
  };

  size_t slot_of(std::string_view key, const Ends& ends) const {
    for (size_t probe = hash_combine(hash_combine(ends.first, ends.last >> 32), ends.last + ends.size);; ++probe) {
      const size_t at = probe & (slots_.size() - 1);
      const size_t place = size_t{slots_[at]} - 1;
      if (place == absent || (ends_[place] == ends && (ends.is_whole_key() || keys_[place] == key))) return at;
    }
  }

  std::span<const std::string_view> keys_;
  std::vector<Ends> ends_;
  SmallVector<size_t, 16> first_uses_;
  SmallVector<uint32_t, 64> slots_;  // One more than a key's place, or 0. It is made for each call, so it is small.
};

constexpr DType dtype_of_field[] = {DType::invalid, DType::string, DType::float32, DType::int64};
constexpr uint32_t features_field = 1;
constexpr uint32_t feature_lists_field = 2;

struct Entry {
  std::string_view key;
  std::string_view value;
};

/// Takes a map's next entry, however it is encoded.
std::optional<Entry> take_any_entry(std::string_view& map) {
  pbf_reader entries = reader_of(map);
  if (!entries.next(1)) return std::nullopt;
  Entry entry;
  for (pbf_reader fields = reader_of(take_bytes(entries)); fields.next();) {
    if (fields.tag() > 2) {
      fields.skip();
    } else {
      std::string_view& field = fields.tag() == 1 ? entry.key : entry.value;  // First, since reading may clear the tag.
      field = take_bytes(fields);
    }
  }
  map.remove_prefix(map.size() - entries.length());
  return entry;
}

inline std::optional<Entry> take_entry(std::string_view& map) {
  std::string_view rest = map;
  std::string_view fields;
  Entry entry;
  const bool is_short = take_short_field(rest, 1, fields) && take_short_field(fields, 1, entry.key) &&
                        take_short_field(fields, 2, entry.value) && fields.empty();
  if (!is_short) return take_any_entry(map);
  map = rest;
  return entry;
}

/// Calls `found(k, value)` for each entry of one of a message's maps whose key is number `k` of those wanted.
template <class Found>
void find_entries(std::string_view serialized, uint32_t map_field, const KeyIndex& index, const Found& found) {
  for (pbf_reader example = reader_of(serialized); example.next(map_field, pbf_wire_type::length_delimited);) {
    for (std::string_view map = take_bytes(example); const std::optional<Entry> entry = take_entry(map);) {
      if (const size_t place = index.find(entry->key); place != KeyIndex::absent) found(place, entry->value);
    }
  }
}

/// Runs `read`, which reads from message number `example`, and says so if that is damaged.
template <class Read>
void reading(int64_t example, std::string_view type, const Read& read) {
  const auto damaged = [&](std::string_view problem) {
    return InvalidArgument("example {} is not a serialized {}: {}", example, type, problem);
  };
  try {
    read();
  } catch (const protozero::exception& problem) {
    throw damaged(problem.what());
  } catch (const InvalidArgument& problem) {
    throw damaged(problem.message());
  }
}

int64_t cycles_to_read(std::span<const std::string> serialized) {
  return serialized.empty() ? 0 : 50 + 4 * std::ssize(serialized[0]);
}

/// `lists` has each message's serialized list, if it has one.
FeatureLists split_into_steps(std::span<const std::optional<std::string_view>> lists) {
  FeatureLists result;
  for (int64_t example = 0; example < std::ssize(lists); ++example) {
    if (!lists[example] && !result.first_lacking) result.first_lacking = example;
    reading(example, "tf.SequenceExample", [&] {
      std::string_view rest = lists[example].value_or("");
      for (std::string_view step; take_short_field(rest, 1, step);) result.steps.emplace_back(step);
      for (pbf_reader list = reader_of(rest); list.next(1);) result.steps.emplace_back(take_bytes(list));
    });
    result.splits.push_back(std::ssize(result.steps));
  }
  return result;
}

}  // namespace

Feature::Feature(std::string_view message) {
  const uint32_t kind = message.empty() ? 0 : static_cast<uint8_t>(message[0]) >> 3;
  std::string_view rest = message;
  std::string_view list;
  is_one_piece_ = kind > 0 && kind < std::size(dtype_of_field) && take_short_field(rest, kind, list) &&
                  take_short_field(list, 1, list_) && list.empty();
  if (!is_one_piece_) {
    find_pieces(message);
    return;
  }
  dtype_ = dtype_of_field[kind];
  size_ = count_piece(list_, dtype_);
}

void Feature::find_pieces(std::string_view message) {
  pbf_reader feature = reader_of(message);
  if (!feature.next()) return;
  if (feature.tag() >= std::size(dtype_of_field)) throw InvalidArgument("a feature has an unknown kind of list");
  dtype_ = dtype_of_field[feature.tag()];
  list_ = take_bytes(feature);
  for (pbf_reader list = reader_of(list_); list.next(1);) size_ += count_piece(take_piece(list, dtype_), dtype_);
}

void Feature::read(void* values) const {
  if (is_one_piece_) {
    read_piece(list_, dtype_, values);
    return;
  }
  for (pbf_reader list = reader_of(list_); list.next(1);) values = read_piece(take_piece(list, dtype_), dtype_, values);
}

ExampleBatch::ExampleBatch(std::span<const std::string> serialized, std::span<const std::string_view> keys,
                           ThreadPool& pool)
    : example_count_(serialized.size()), features_(serialized.size() * keys.size()) {
  const KeyIndex index(keys);
  first_uses_ = index.first_uses();
  pool.for_ranges(std::ssize(serialized), cycles_to_read(serialized), [&](int64_t first, int64_t last) {
    for (int64_t example = first; example < last; ++example) {
      // Of two entries with one key, the later counts.
      const auto keep = [&](size_t key, std::string_view value) {
        features_[key * example_count_ + example] = Feature(value);
      };
      reading(example, "tf.Example", [&] { find_entries(serialized[example], features_field, index, keep); });
    }
  });
}

std::vector<FeatureLists> find_feature_lists(std::span<const std::string> serialized,
                                             std::span<const std::string_view> keys, ThreadPool& pool) {
  const KeyIndex index(keys);
  const size_t count = serialized.size();
  std::vector<std::optional<std::string_view>> lists(keys.size() * count);
  for (int64_t example = 0; example < std::ssize(serialized); ++example) {
    const auto keep = [&](size_t key, std::string_view value) { lists[key * count + example] = value; };
    reading(example, "tf.SequenceExample",
            [&] { find_entries(serialized[example], feature_lists_field, index, keep); });
  }
  std::vector<FeatureLists> result(keys.size());
  const int64_t cycles = cycles_to_read(serialized) * std::ssize(serialized) / std::max<int64_t>(std::ssize(keys), 1);
  pool.for_ranges(std::ssize(keys), cycles, [&](int64_t first, int64_t last) {
    for (int64_t key = first; key < last; ++key) {
      result[key] = split_into_steps(std::span(lists).subspan(index.first_uses()[key] * count, count));
    }
  });
  return result;
}

}  // namespace runnel
