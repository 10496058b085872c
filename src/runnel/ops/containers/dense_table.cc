// TensorFlow restores a dense table by adopting the saved buckets as they are. So that it can read Runnel's
// checkpoints, the hashes and the order of probing here are the same as there.

#include "runnel/ops/containers/dense_table.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/containers/found_values.h"
#include "runnel/ops/strings/murmur.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

constexpr int64_t min_buckets = 4;
constexpr int64_t no_bucket = FoundValues::not_found;

bool same_part(int64_t a, int64_t b) { return a == b; }
/// Keys that collide seldom have the same last byte, which saves a call.
bool same_part(const std::string& a, const std::string& b) {
  return a.size() == b.size() && (a.empty() || (a.back() == b.back() && a == b));
}

uint64_t hash_of(int64_t number) { return number; }
uint64_t hash_of(const std::string& text) { return murmur_hash(text); }

/// `Width` is that of a key, if it is 1. Most are, and the loops over a key's parts then vanish.
template <class K, size_t Width>
class DenseTable final : public Table {
 public:
  DenseTable(Options options, const Tensor& empty_key, const Tensor& deleted_key, DenseLayout layout)
      : Table(std::move(options)),
        empty_(empty_key.values<K>().begin(), empty_key.values<K>().end()),
        max_load_(layout.max_load) {
    if (deleted_key.valid()) deleted_.assign(deleted_key.values<K>().begin(), deleted_key.values<K>().end());
    clear(layout.initial_buckets);
  }

  int64_t size() const override {
    const std::shared_lock lock(mutex_);
    return size_;
  }

  void find(const Tensor& keys, const Tensor& fallback, Tensor& values, ThreadPool& pool) const override {
    check_fallback(keys, fallback);
    const int64_t count = count_keys(keys);
    const K* wanted = keys.values<K>().data();
    const std::shared_lock lock(mutex_);
    const auto begin_search = [&](int64_t at) {
      const int64_t bucket = first_bucket(usable_key(wanted, at));
      __builtin_prefetch(held_key(bucket).data());
      return bucket;
    };
    const auto end_search = [&](int64_t at, int64_t bucket) { return probe(key_at(wanted, at), bucket).match; };
    FoundValues(values_, fallback, values, value_width()).fill(count, pool, begin_search, end_search);
  }

  void insert(const Tensor& keys, const Tensor& values) override {
    check_entries(keys, values);
    const int64_t count = count_keys(keys);
    const K* added = keys.values<K>().data();
    for (int64_t at = 0; at < count; ++at) usable_key(added, at);
    const std::scoped_lock lock(mutex_);
    const int64_t buckets = buckets_for(size_ + count, bucket_count());
    // Marks of deleted keys lengthen searches, so they may fill only half of what should be empty.
    const bool is_cluttered = static_cast<double>(marks_) > static_cast<double>(buckets) * (1 - max_load_) / 2;
    if (buckets != bucket_count() || (is_cluttered && marks_ >= min_buckets)) rehash(buckets);
    add(keys, values);
  }

  void remove(const Tensor& keys) override {
    check_types(keys.dtype(), options_.value.dtype);
    if (deleted_.empty()) throw Unimplemented("a dense table with no deleted_key cannot remove keys");
    const int64_t count = count_keys(keys);
    const std::scoped_lock lock(mutex_);
    for (int64_t at = 0; at < count; ++at) {
      prefetch_after(keys.values<K>().data(), at, count);
      const int64_t bucket = probe(usable_key(keys.values<K>().data(), at)).match;
      if (bucket == no_bucket) continue;
      set_key(bucket, deleted_key());
      --size_;
      ++marks_;
    }
  }

  void assign(const Tensor& keys, const Tensor& values) override {
    check_types(keys.dtype(), values.dtype());
    const int64_t rows = count_keys(keys);
    if (values.rank() == 0 || values.shape()[0] != rows || values.size() != rows * value_width()) {
      throw InvalidArgument("{} buckets need as many values of shape {}, not {}", rows, options_.value.shape,
                            values.shape());
    }
    const std::scoped_lock lock(mutex_);
    keys_ = keys.copy().reshaped({rows, key_width()});
    values_ = values.copy().reshaped({rows, value_width()});
    // Saved buckets stay as they are. Any other list of entries is hashed afresh.
    bool is_hashed = rows >= min_buckets && std::has_single_bit<uint64_t>(rows);
    size_ = marks_ = 0;
    for (int64_t bucket = 0; bucket < rows; ++bucket) {
      const Key key = held_key(bucket);
      if (is_mark(key)) {
        marks_ += !same(key, empty_key());
      } else {
        ++size_;
        is_hashed = is_hashed && probe(key).match == bucket;
      }
    }
    if (!is_hashed) rehash(buckets_for(size_, min_buckets));
  }

  std::pair<Tensor, Tensor> contents() const override {
    const std::shared_lock lock(mutex_);
    return {keys_.copy(), values_.copy()};
  }

 private:
  using Key = std::span<const K, Width>;
  struct Probe {
    int64_t match = no_bucket;
    int64_t first_free = no_bucket;
  };

  int64_t key_width() const { return Width == 1 ? 1 : std::ssize(empty_); }
  int64_t value_width() const { return value_width_; }
  int64_t bucket_count() const { return Width == 1 ? keys_.size() : keys_.shape()[0]; }
  Key key_at(const K* keys, int64_t at) const { return Key(keys + at * key_width(), key_width()); }
  Key empty_key() const { return key_at(empty_.data(), 0); }
  Key deleted_key() const { return key_at(deleted_.data(), 0); }
  Key held_key(int64_t bucket) const { return key_at(static_cast<const K*>(keys_.data()), bucket); }
  void set_key(int64_t bucket, Key key) {
    K* next = static_cast<K*>(keys_.data()) + bucket * key_width();
    for (const K& part : key) *next++ = part;
  }

  static bool same(Key a, Key b) { return same_part(a[0], b[0]) && (a.size() == 1 || std::ranges::equal(a, b)); }
  bool is_mark(Key key) const { return same(key, empty_key()) || (!deleted_.empty() && same(key, deleted_key())); }

  Key usable_key(const K* keys, int64_t at) const {
    if (is_mark(key_at(keys, at))) throw InvalidArgument("key {} is the table's empty_key or deleted_key", at);
    return key_at(keys, at);
  }

  int64_t count_keys(const Tensor& keys) const {
    values_shape(keys.shape());
    const int64_t count = keys.rank() == 0 ? 1 : keys.shape()[0];
    if (keys.size() == count * key_width()) return count;
    throw InvalidArgument("the keys must have shape {}, not {}", concatenate({count}, options_.key_shape),
                          keys.shape());
  }

  static uint64_t hash(Key key) {
    if (key.size() == 1) return hash_of(key[0]);
    uint64_t mixed = 0;
    for (const K& part : key) mixed ^= hash_of(part) + 0x9e3779b97f4a7800 + (mixed << 10) + (mixed >> 4);
    return mixed;
  }

  /// A large table's time goes on cache misses, so this starts to load the bucket of a later key. Hashing a string
  /// twice would cost more than it saves.
  [[gnu::always_inline]] void prefetch_after(const K* keys, int64_t at, int64_t end) const {
    constexpr int64_t distance = 16;
    if (!std::is_integral_v<K> || at + distance >= end) return;
    const int64_t bucket = first_bucket(key_at(keys, at + distance));
    __builtin_prefetch(held_key(bucket).data());
    __builtin_prefetch(static_cast<const std::byte*>(values_.data()) + bucket * value_bytes_);
  }

  int64_t first_bucket(Key key) const { return static_cast<int64_t>(hash(key) & (bucket_count() - 1)); }

  /// Steps of 1, 2, 3 and so on visit every bucket once, since their number is a power of two.
  Probe probe(Key key) const { return probe(key, first_bucket(key)); }
  [[gnu::always_inline]] Probe probe(Key key, int64_t bucket) const {
    const int64_t buckets = bucket_count();
    Probe found;
    for (int64_t step = 1; step <= buckets; bucket = (bucket + step++) & (buckets - 1)) {
      const Key held = held_key(bucket);
      if (same(held, key)) return {.match = bucket};
      const bool is_empty = same(held, empty_key());
      if (found.first_free == no_bucket && (is_empty || (marks_ > 0 && is_mark(held)))) found.first_free = bucket;
      if (is_empty) break;
    }
    return found;
  }

  /// `buckets`, doubled until `entries` are not too many for it.
  int64_t buckets_for(int64_t entries, int64_t buckets) const {
    while (static_cast<float>(entries) > static_cast<float>(buckets) * max_load_ || entries > buckets) {
      if (__builtin_mul_overflow(buckets, 2, &buckets)) {
        throw ResourceExhausted("{} keys need too many buckets at a max_load_factor of {}", entries, max_load_);
      }
    }
    return buckets;
  }

  void clear(int64_t buckets) {
    Tensor keys(options_.key_dtype, {buckets, key_width()});
    values_ = Tensor::zeros(options_.value.dtype, {buckets, value_width()});
    keys_ = std::move(keys);
    if (key_width() > 1) {
      for (int64_t bucket = 0; bucket < buckets; ++bucket) set_key(bucket, empty_key());
    } else if (std::is_integral_v<K> || empty_[0] != K()) {  // New strings are empty already.
      std::ranges::fill(keys_.values<K>(), K(empty_[0]));
    }
    size_ = marks_ = 0;
  }

  void rehash(int64_t buckets) {
    const Tensor keys = keys_;
    const Tensor values = values_;
    clear(buckets);
    add(keys, values);
  }

  /// Passes over the rows that mark unused buckets. There must be room for the others.
  [[gnu::flatten]] void add(const Tensor& keys, const Tensor& values) {
    const RowCopier copy_value(values, values_, value_width());
    const K* added = keys.values<K>().data();
    for (int64_t at = 0, count = keys.size() / key_width(); at < count; ++at) {
      prefetch_after(added, at, count);
      const Key key = key_at(added, at);
      if (is_mark(key)) continue;
      const auto [match, first_free] = probe(key);
      if (match == no_bucket) {
        marks_ -= !same(held_key(first_free), empty_key());
        set_key(first_free, key);
        ++size_;
      }
      copy_value(at, match == no_bucket ? first_free : match);
    }
  }

  const std::vector<K> empty_;
  std::vector<K> deleted_;
  const float max_load_;
  const int64_t value_width_ = options_.value.shape.size();
  const size_t value_bytes_ = checked_byte_size(options_.value.dtype, options_.value.shape);
  mutable std::shared_mutex mutex_;
  Tensor keys_;
  Tensor values_;
  int64_t size_ = 0;
  int64_t marks_ = 0;  // The buckets that hold the deleted key.
};

}  // namespace

std::shared_ptr<Table> make_dense_table(const Tensor& empty_key, const Tensor& deleted_key, const TensorSpec& value,
                                        DenseLayout layout) {
  if (!(layout.max_load > 0 && layout.max_load < 1)) {
    throw InvalidArgument("max_load_factor must be between 0 and 1, not {}", layout.max_load);
  }
  if (layout.initial_buckets < min_buckets || !std::has_single_bit<uint64_t>(layout.initial_buckets)) {
    throw InvalidArgument("initial_num_buckets must be a power of two from 4 up, not {}", layout.initial_buckets);
  }
  if (empty_key.rank() > 1 || empty_key.size() == 0 || value.shape.rank() > 1 || !value.shape.is_known()) {
    throw InvalidArgument("a key and a value must each be a scalar or a vector of known length, not {} and {}",
                          empty_key.shape(), value.shape);
  }
  if (deleted_key.valid() && (deleted_key.shape() != empty_key.shape() || identical(deleted_key, empty_key))) {
    throw InvalidArgument("empty_key {} and deleted_key {} must differ, and have one shape", empty_key, deleted_key);
  }
  std::shared_ptr<Table> table;
  dispatch<Join<Indices, Types<std::string>>>(empty_key.dtype(), [&]<class K>() {
    const Table::Options options{empty_key.dtype(), value, true, empty_key.shape()};
    if (empty_key.size() == 1) {
      table = std::make_shared<DenseTable<K, 1>>(options, empty_key, deleted_key, layout);
    } else {
      table = std::make_shared<DenseTable<K, std::dynamic_extent>>(options, empty_key, deleted_key, layout);
    }
  });
  return table;
}

}  // namespace runnel
