// An Example holds a map from keys to Features, and a Feature holds one of three kinds of list.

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

/// Sets `features[k * stride]` for each key `k` that the example has. Of two entries with one key, the later counts.
void find_features(std::string_view serialized, const KeyIndex& index, Feature* features, size_t stride) {
  for (pbf_reader example = reader_of(serialized); example.next(1, pbf_wire_type::length_delimited);) {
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
      if (const size_t place = index.find(key); place != KeyIndex::absent) features[place * stride] = Feature(value);
    }
  }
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
  if (serialized.empty()) return;
  pool.for_ranges(std::ssize(serialized), 50 + 4 * std::ssize(serialized[0]), [&](int64_t first, int64_t last) {
    for (int64_t example = first; example < last; ++example) {
      const auto damaged = [&](std::string_view problem) {
        return InvalidArgument("example {} is not a serialized tf.Example: {}", example, problem);
      };
      try {
        find_features(serialized[example], index, keys.empty() ? nullptr : &features_[example], example_count_);
      } catch (const protozero::exception& problem) {
        throw damaged(problem.what());
      } catch (const InvalidArgument& problem) {
        throw damaged(problem.message());
      }
    }
  });
}

}  // namespace runnel
