#pragma once

#include <cstdint>
#include <shared_mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/graph/value_info.h"

namespace runnel {

/// A hash table from strings or integers to tensors of one shape. Many threads may use it at a time.
/// Each method throws `InvalidArgument` for a tensor whose type or shape does not suit the table.
class LookupTable final : public Object {
 public:
  struct Options {
    DType key_dtype;
    TensorSpec value;
    /// A table that is not mutable is filled once, and cannot be read before that.
    bool is_mutable;

    friend bool operator==(const Options&, const Options&) = default;
  };

  explicit LookupTable(Options options);

  std::string kind() const override { return "lookup table"; }
  const Options& options() const { return options_; }
  bool is_filled() const;
  int64_t size() const;

  /// `fallback` is one value, or one for each key. `values` has one for each key.
  void find(const Tensor& keys, const Tensor& fallback, Tensor& values, ThreadPool& pool) const;
  void insert(const Tensor& keys, const Tensor& values);
  void remove(const Tensor& keys);
  /// Replaces all that a mutable table holds, or fills any other.
  void assign(const Tensor& keys, const Tensor& values);
  /// The keys and the values.
  std::pair<Tensor, Tensor> contents() const;

  void check_types(DType key_dtype, DType value_dtype) const;

 private:
  class Keys;
  static constexpr int64_t no_row = -1;
  struct Slot {
    uint64_t hash = 0;
    int64_t row = no_row;
  };

  void check_entries(const Tensor& keys, const Tensor& values) const;
  void check_mutable() const;
  /// The slot that holds the key, or the empty one that would.
  size_t slot_of(const Keys& keys, int64_t at, uint64_t hash) const;
  void clear();
  void reserve(int64_t rows);
  void add(const Tensor& keys, const Tensor& values);
  void vacate(size_t slot);

  const Options options_;
  mutable std::shared_mutex mutex_;
  // Linear probing, at most half full. Each slot names a row of the two tensors, whose first `size_` rows are in use.
  std::vector<Slot> slots_;
  Tensor keys_;
  Tensor values_;
  int64_t size_ = 0;
};

}  // namespace runnel
