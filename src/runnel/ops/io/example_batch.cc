// An Example holds a map from keys to Features, and a Feature holds one of three kinds of list. A SequenceExample
// holds such a map too, and then a second one from keys to lists of Features.

#include "runnel/ops/io/example_batch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "runnel/base/hash.h"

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

/// A list of numbers may be in pieces, each either packed or one number. Gives a piece's bytes.
std::string_view take_numbers(pbf_reader& list, DType dtype) {
  if (list.wire_type() != (dtype == DType::float32 ? pbf_wire_type::fixed32 : pbf_wire_type::varint)) {
    return take_bytes(list);
  }
  const char* start = list.data().data();
  list.skip();
  return {start, list.data().data()};
}

size_t count_varints(std::string_view bytes) {
  size_t count = 0;
  size_t unfinished = 0;
  for (const char byte : bytes) {
    const bool is_last = (byte & 0x80) == 0;
    count += is_last;
    unfinished = is_last ? 0 : unfinished + 1;
    if (unfinished == protozero::max_varint_length) throw InvalidArgument("an integer is too long");
  }
  if (unfinished > 0) throw InvalidArgument("an integer is cut off");
  return count;
}

size_t count_piece(pbf_reader& list, DType dtype) {
  if (dtype == DType::string) {
    take_bytes(list);
    return 1;
  }
  const std::string_view bytes = take_numbers(list, dtype);
  if (dtype == DType::int64) return count_varints(bytes);
  if (bytes.size() % sizeof(float) != 0) throw InvalidArgument("a float is cut off");
  return bytes.size() / sizeof(float);
}

/// Finds a key's place among those that are wanted.
class KeyIndex {
 public:
  static constexpr size_t absent = SIZE_MAX;

  explicit KeyIndex(std::span<const std::string_view> keys)
      : keys_(keys), slots_(std::bit_ceil(4 * keys.size() + 1), absent) {
    for (size_t place = keys.size(); place-- > 0;) slots_[slot_of(keys[place])] = place;
  }

  size_t find(std::string_view key) const { return slots_[slot_of(key)]; }

 private:
  // Keys are short, and often differ only at one end.
  static size_t hash(std::string_view key) {
    uint64_t ends[2] = {0, 0};
    if (key.size() >= sizeof(uint64_t)) {
      std::memcpy(&ends[0], key.data(), sizeof(uint64_t));
      std::memcpy(&ends[1], key.data() + key.size() - sizeof(uint64_t), sizeof(uint64_t));
    } else {
      for (const unsigned char byte : key) ends[1] = ends[1] << 8 | byte;
    }
    return hash_combine(hash_combine(ends[0], ends[1] >> 32), ends[1] + key.size());
  }

  size_t slot_of(std::string_view key) const {
    for (size_t probe = hash(key);; ++probe) {
      const size_t slot = probe & (slots_.size() - 1);
      if (slots_[slot] == absent || keys_[slots_[slot]] == key) return slot;
    }
  }

  std::span<const std::string_view> keys_;
  std::vector<size_t> slots_;
};

constexpr uint32_t features_field = 1;
constexpr uint32_t feature_lists_field = 2;

/// Calls `found(k, value)` for each entry of one of a message's maps whose key is number `k` of those wanted.
template <class Found>
void find_entries(std::string_view serialized, uint32_t map_field, const KeyIndex& index, const Found& found) {
  for (pbf_reader example = reader_of(serialized); example.next(map_field, pbf_wire_type::length_delimited);) {
    for (pbf_reader map = example.get_message(); map.next(1);) {
      std::string_view key;
      std::string_view value;
      for (pbf_reader entry = reader_of(take_bytes(map)); entry.next();) {
        if (entry.tag() > 2) {
          entry.skip();
        } else {
          std::string_view& field = entry.tag() == 1 ? key : value;  // First, since reading may clear the tag.
          field = take_bytes(entry);
        }
      }
      if (const size_t place = index.find(key); place != KeyIndex::absent) found(place, value);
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
      for (pbf_reader list = reader_of(lists[example].value_or("")); list.next(1);)
        result.steps.emplace_back(take_bytes(list));
    });
    result.splits.push_back(std::ssize(result.steps));
  }
  return result;
}

}  // namespace

Feature::Feature(std::string_view message) {
  constexpr DType dtype_of_field[] = {DType::invalid, DType::string, DType::float32, DType::int64};
  pbf_reader feature = reader_of(message);
  if (!feature.next()) return;
  if (feature.tag() >= std::size(dtype_of_field)) throw InvalidArgument("a feature has an unknown kind of list");
  dtype_ = dtype_of_field[feature.tag()];
  list_ = take_bytes(feature);
  for (pbf_reader list = reader_of(list_); list.next(1);) size_ += count_piece(list, dtype_);
}

void Feature::read(void* values) const {
  for (pbf_reader list = reader_of(list_); list.next(1);) {
    if (dtype_ == DType::string) {
      auto* text = static_cast<std::string*>(values);
      *text = take_bytes(list);
      values = text + 1;
    } else if (const std::string_view bytes = take_numbers(list, dtype_); dtype_ == DType::float32) {
      values = std::ranges::copy(bytes, static_cast<char*>(values)).out;
    } else {
      auto* number = static_cast<int64_t*>(values);
      for (const char *at = bytes.data(), *end = at + bytes.size(); at < end;) {
        *number++ = static_cast<int64_t>(protozero::decode_varint(&at, end));
      }
      values = number;
    }
  }
}

ExampleBatch::ExampleBatch(std::span<const std::string> serialized, std::span<const std::string_view> keys,
                           ThreadPool& pool)
    : example_count_(serialized.size()), features_(serialized.size() * keys.size()) {
  const KeyIndex index(keys);
  for (const std::string_view key : keys) first_uses_.push_back(index.find(key));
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
      result[key] = split_into_steps(std::span(lists).subspan(index.find(keys[key]) * count, count));
    }
  });
  return result;
}

}  // namespace runnel
