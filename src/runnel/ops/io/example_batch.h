#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// The list of floats, integers or strings that one example has under one key, still serialized.
class Feature {
 public:
  /// One that is missing.
  Feature() = default;
  /// Throws `InvalidArgument` if the message is damaged.
  explicit Feature(std::string_view message);

  /// `invalid` if the feature is missing or has no list.
  DType dtype() const { return dtype_; }
  int64_t size() const { return size_; }
  /// Writes `size()` elements of type `dtype()`.
  void read(void* values) const;

 private:
  void find_pieces(std::string_view message);

  std::string_view list_;
  uint32_t size_ = 0;
  DType dtype_ = DType::invalid;
  /// Whether `list_` is the bytes of one string or one run of numbers, with no header.
  bool is_one_piece_ = false;
};

/// Some features of each of several serialized `tf.Example` messages, which must outlive it.
class ExampleBatch {
 public:
  /// Throws `InvalidArgument` if a message is damaged.
  ExampleBatch(std::span<const std::string> serialized, std::span<const std::string_view> keys, ThreadPool& pool);

  /// What each example has under one of the keys.
  std::span<const Feature> column(size_t key) const {
    return std::span(features_).subspan(first_uses_[key] * example_count_, example_count_);
  }

 private:
  size_t example_count_;
  SmallVector<size_t, 16> first_uses_;  // A key may be asked for twice.
  std::vector<Feature> features_;
};

/// What the messages of a batch of `tf.SequenceExample`s have under one key of their feature lists.
struct FeatureLists {
  /// Those of all the messages, one after another.
  std::vector<Feature> steps;
  /// Where each message's steps start, and then where the last end.
  std::vector<int64_t> splits{0};
  /// The first message that has no list under the key, if there is one.
  std::optional<int64_t> first_lacking;
};

/// One for each key. The messages must outlive them. Throws `InvalidArgument` if one is damaged.
std::vector<FeatureLists> find_feature_lists(std::span<const std::string> serialized,
                                             std::span<const std::string_view> keys, ThreadPool& pool);

}  // namespace runnel
