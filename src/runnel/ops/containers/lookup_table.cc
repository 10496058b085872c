#include "runnel/ops/containers/lookup_table.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <mutex>

#include "runnel/base/hash.h"
#include "runnel/base/short_text.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/containers/found_values.h"
#include "runnel/ops/strings/murmur.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

[[gnu::always_inline]] inline uint64_t hash_of(const std::string& text) {
  if (text.size() > short_string_bytes) return murmur_hash(text);
  const ShortText words(text);
  return murmur_finish(murmur_scramble(words.low) ^ words.high);
}

}  // namespace

Table::Table(Options options) : options_(std::move(options)) {
  if (!(DType::string | DType::int32 | DType::int64).contains(options_.key_dtype)) {
    throw InvalidArgument("a table's keys must be string, int32 or int64, not {}", options_.key_dtype);
  }
}

void Table::check_types(DType key_dtype, DType value_dtype) const {
  if (key_dtype != options_.key_dtype || value_dtype != options_.value.dtype) {
    throw InvalidArgument("the table maps {} to {}, not {} to {}", options_.key_dtype, options_.value.dtype, key_dtype,
                          value_dtype);
  }
}

Shape Table::values_shape(const Shape& keys) const {
  const int leading = keys.rank() - options_.key_shape.rank();
  if (leading < 0 || keys.slice(leading, keys.rank()) != options_.key_shape) {
    throw InvalidArgument("the keys' shape {} must end with that of one key, {}", keys, options_.key_shape);
  }
  return concatenate(keys.slice(0, leading), options_.value.shape);
}

void Table::check_entries(const Tensor& keys, const Tensor& values) const {
  check_types(keys.dtype(), values.dtype());
  if (const Shape expected = values_shape(keys.shape()); values.shape() != expected) {
    throw InvalidArgument("keys of shape {} need values of shape {}, not {}", keys.shape(), expected, values.shape());
  }
}

void Table::check_fallback(const Tensor& keys, const Tensor& fallback) const {
  check_types(keys.dtype(), fallback.dtype());
  if (fallback.shape() != options_.value.shape) check_entries(keys, fallback);
}

/// A tensor of keys, of whichever type.
class LookupTable::Keys {
 public:
  Keys(DType dtype, const void* data) : dtype_(dtype), data_(data) {}
  explicit Keys(const Tensor& keys) : Keys(keys.dtype(), keys.data()) {}

  /// No two integers have the same hash.
  [[gnu::always_inline]] uint64_t hash(int64_t at) const {
    if (dtype_ == DType::string) return hash_of(text(at));
    const bool is_wide = dtype_ == DType::int64;
    return hash_combine(0, is_wide ? static_cast<const int64_t*>(data_)[at] : static_cast<const int32_t*>(data_)[at]);
  }
  bool are_strings() const { return dtype_ == DType::string; }
  const std::string& text(int64_t at) const { return static_cast<const std::string*>(data_)[at]; }

 private:
  DType dtype_;
  const void* data_;
};

LookupTable::LookupTable(Options options) : Table(std::move(options)) { clear(); }

bool LookupTable::is_filled() const { return options_.is_mutable || size() > 0; }

int64_t LookupTable::size() const {
  const std::shared_lock lock(mutex_);
  return size_;
}

void LookupTable::check_mutable() const {
  if (!options_.is_mutable) throw Unimplemented("a HashTable cannot be changed. Use a MutableHashTable.");
}

[[gnu::always_inline]] inline size_t LookupTable::slot_of(const Keys& keys, int64_t at, uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  const auto is_another_keys = [&](size_t slot) {
    return std::min(slots_[slot].hash ^ hash, static_cast<uint64_t>(slots_[slot].row - no_row)) != 0;
  };
  // Nothing can predict how long a search is, so the first steps, which end nearly all, take no branch.
  size_t slot = hash & mask;
  const size_t passes_first = is_another_keys(slot) ? 1 : 0;
  const size_t passes_second = is_another_keys((slot + 1) & mask) ? 1 : 0;
  slot = (slot + passes_first + (passes_first & passes_second)) & mask;
  for (;; slot = (slot + 1) & mask) {
    if (is_another_keys(slot)) continue;
    const Slot& held = slots_[slot];
    if (!keys.are_strings() || held.row == no_row || same_text(keys.text(at), Keys(keys_).text(held.row))) return slot;
  }
}

void LookupTable::find(const Tensor& keys, const Tensor& fallback, Tensor& values, ThreadPool& pool) const {
  check_fallback(keys, fallback);
  const std::shared_lock lock(mutex_);
  if (!options_.is_mutable && size_ == 0)
    throw FailedPrecondition("the table is not initialized. Run its initializer.");
  static_assert(no_row == FoundValues::not_found);
  const FoundValues found(values_, fallback, values, options_.value.shape.size());
  // With the type a constant, the loops lose their tests of it.
  dispatch<Join<Indices, Types<std::string>>>(keys.dtype(), [&]<class K>() {
    const void* const wanted = keys.data();
    const auto begin_search = [wanted, slots = slots_.data(), mask = slots_.size() - 1](int64_t at) {
      const uint64_t hash = Keys(dtype_of<K>, wanted).hash(at);
      __builtin_prefetch(slots + (hash & mask));
      return hash;
    };
    const auto end_search = [this, wanted](int64_t at, uint64_t hash) {
      return slots_[slot_of(Keys(dtype_of<K>, wanted), at, hash)].row;
    };
    found.fill(keys.size(), pool, begin_search, end_search);
  });
}

void LookupTable::clear() {
  slots_.assign(1, Slot());
  keys_ = Tensor(options_.key_dtype, {0});
  values_ = Tensor(options_.value.dtype, concatenate({0}, options_.value.shape));
  size_ = 0;
}

void LookupTable::reserve(int64_t rows) {
  if (rows <= keys_.size()) return;
  rows = std::max(rows, 2 * keys_.size());
  Tensor keys(keys_.dtype(), {rows});
  Tensor values(values_.dtype(), concatenate({rows}, options_.value.shape));
  std::vector<Slot> slots(std::bit_ceil<size_t>(2 * rows));
  RowCopier(keys_, keys, size_)(0, 0);
  RowCopier(values_, values, size_ * options_.value.shape.size())(0, 0);
  for (const Slot& held : slots_) {
    if (held.row == no_row) continue;
    size_t slot = held.hash & (slots.size() - 1);
    while (slots[slot].row != no_row) slot = (slot + 1) & (slots.size() - 1);
    slots[slot] = held;
  }
  keys_ = std::move(keys);
  values_ = std::move(values);
  slots_ = std::move(slots);
}

void LookupTable::add(const Tensor& keys, const Tensor& values) {
  reserve(size_ + keys.size());
  const RowCopier copy_key(keys, keys_, 1);
  const RowCopier copy_value(values, values_, options_.value.shape.size());
  const Keys added(keys);
  for (int64_t at = 0; at < keys.size(); ++at) {
    const uint64_t hash = added.hash(at);
    Slot& slot = slots_[slot_of(added, at, hash)];
    if (slot.row == no_row) {
      copy_key(at, size_);
      slot = {hash, size_++};
    } else if (!options_.is_mutable && !identical(values.view(at, {}), values_.view(slot.row, {}))) {
      const Tensor earlier = values_.view(slot.row, {});
      clear();
      throw FailedPrecondition("key {} has two values, {} and {}", keys.view(at, {}), earlier, values.view(at, {}));
    }
    copy_value(at, slot.row);
  }
}

void LookupTable::insert(const Tensor& keys, const Tensor& values) {
  check_entries(keys, values);
  check_mutable();
  const std::scoped_lock lock(mutex_);
  add(keys, values);
}

void LookupTable::assign(const Tensor& keys, const Tensor& values) {
  check_entries(keys, values);
  if (!options_.is_mutable && keys.size() == 0) throw InvalidArgument("a HashTable needs at least one key");
  const std::scoped_lock lock(mutex_);
  if (options_.is_mutable || size_ == 0) {
    clear();
    add(keys, values);
  } else if (keys.size() != size_) {  // Running an initializer again is harmless. TensorFlow too compares only sizes.
    throw FailedPrecondition("the table is already initialized, with {} keys and not these {}", size_, keys.size());
  }
}

/// Moves back each later key of the cluster that the gap would hide.
void LookupTable::vacate(size_t slot) {
  const size_t mask = slots_.size() - 1;
  for (size_t next = (slot + 1) & mask; slots_[next].row != no_row; next = (next + 1) & mask) {
    if (((next - slots_[next].hash) & mask) < ((next - slot) & mask)) continue;
    slots_[slot] = slots_[next];
    slot = next;
  }
  slots_[slot] = Slot();
}

void LookupTable::remove(const Tensor& keys) {
  check_types(keys.dtype(), options_.value.dtype);
  check_mutable();
  const std::scoped_lock lock(mutex_);
  const Keys removed(keys);
  const Keys held(keys_);
  for (int64_t at = 0; at < keys.size(); ++at) {
    const size_t slot = slot_of(removed, at, removed.hash(at));
    const int64_t row = slots_[slot].row;
    if (row == no_row) continue;
    vacate(slot);
    if (row == --size_) continue;
    // The last row takes the place of the one that goes.
    slots_[slot_of(held, size_, held.hash(size_))].row = row;
    RowCopier(keys_, keys_, 1)(size_, row);
    RowCopier(values_, values_, options_.value.shape.size())(size_, row);
  }
}

std::pair<Tensor, Tensor> LookupTable::contents() const {
  if (!is_filled()) throw Aborted("the table is not initialized. Run its initializer.");
  const std::shared_lock lock(mutex_);
  return {keys_.rows(0, size_).copy(), values_.rows(0, size_).copy()};
}

}  // namespace runnel
