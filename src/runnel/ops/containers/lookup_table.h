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
class Table : public Object {
 public:
  struct Options {
    DType key_dtype;
    TensorSpec value;
    /// A table that is not mutable is filled once, and cannot be read before that.
    bool is_mutable;
    Shape key_shape;
  };

  explicit Table(Options options);

  std::string kind() const override { return "lookup table"; }
  const Options& options() const { return options_; }
  virtual int64_t size() const = 0;

  /// `fallback` is one value, or one for each key. `values` has one for each key.
  virtual void find(const Tensor& keys, const Tensor& fallback, Tensor& values, ThreadPool& pool) const = 0;
  virtual void insert(const Tensor& keys, const Tensor& values) = 0;
  virtual void remove(const Tensor& keys) = 0;
  /// Replaces all that a mutable table holds, or fills any other.
  virtual void assign(const Tensor& keys, const Tensor& values) = 0;
  /// The keys and the values.
  virtual std::pair<Tensor, Tensor> contents() const = 0;

  void check_types(DType key_dtype, DType value_dtype) const;
  /// The shape of the values of keys of this shape.
  Shape values_shape(const Shape& keys) const;

 protected:
  void check_entries(const Tensor& keys, const Tensor& values) const;
  void check_fallback(const Tensor& keys, const Tensor& fallback) const;

  const Options options_;
};

/// The table of all ops but the dense ones. Its keys are scalars.
class LookupTable final : public Table {
 public:
  explicit LookupTable(Options options);

  bool is_filled() const;
  int64_t size() const override;
  void find(const Tensor& keys, const Tensor& fallback, Tensor& values, ThreadPool& pool) const override;
  void insert(const Tensor& keys, const Tensor& values) override;
  void remove(const Tensor& keys) override;
  void assign(const Tensor& keys, const Tensor& values) override;
  std::pair<Tensor, Tensor> contents() const override;

 private:
  class Keys;
  static constexpr int64_t no_row = -1;
  struct Slot {
    uint64_t hash = 0;
    int64_t row = no_row;
  };

  void check_mutable() const;
  /// The slot that holds the key, or the empty one that would.
  size_t slot_of(const Keys& keys, int64_t at, uint64_t hash) const;
  void clear();
  void reserve(int64_t rows);
  void add(const Tensor& keys, const Tensor& values);
  void vacate(size_t slot);

  mutable std::shared_mutex mutex_;
  // Linear probing, at most half full. Each slot names a row of the two tensors, whose first `size_` rows are in use.
  std::vector<Slot> slots_;
  Tensor keys_;
  Tensor values_;
  int64_t size_ = 0;
};

}  // namespace runnel
