#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/formats/raw_bytes.h"
#include "runnel/ops/data/source.h"

namespace runnel::datasets {

/// Writes an iterator's state, or reads it back, so that a cursor names its members once for both:
/// `archive(input_, count_, buffer_)`. Reading throws `DataLoss` if the bytes are damaged.
class Archive {
 public:
  /// For saving.
  explicit Archive(Context& context) : context_(context) {}
  /// For restoring. The bytes must outlive it.
  Archive(Context& context, std::string_view bytes) : context_(context), reader_(bytes) {}

  bool is_restoring() const { return reader_.has_value(); }
  Context& context() const { return context_; }
  /// What was saved.
  std::string take_bytes() { return std::move(bytes_); }
  void check_all_read() const;

  template <class... Members>
  void operator()(Members&... members) {
    (transfer(members), ...);
  }
  /// For a number from 0 to `limit`, or with a negative limit any that is not negative.
  void bounded(int64_t& number, int64_t limit = endless);
  /// For the size of a container, each of whose items takes at least a byte.
  size_t length(size_t size);
  /// Throws `InvalidArgument` if what was saved is not `text`, which describes the pipeline.
  void expect(std::string_view text);

 private:
  void transfer(bool& flag);
  void transfer(uint64_t& number);
  void transfer(int64_t& number);
  void transfer(std::string& text);
  void transfer(Shape& shape);
  void transfer(DType& dtype);
  void transfer(Tensor& tensor);
  void transfer(Variant& variant);
  void transfer(std::exception_ptr& error);
  template <class T>
    requires requires(T& part, Archive& archive) { part.transfer(archive); }
  void transfer(T& part) {
    part.transfer(*this);
  }
  template <class Items>
    requires requires(Items& items) { items.resize(0); }
  void transfer(Items& items) {
    items.resize(length(items.size()));
    for (auto& item : items) transfer(item);
  }

  Context& context_;
  std::string bytes_;
  std::optional<ByteReader> reader_;
  int depth_ = 0;
};

}  // namespace runnel::datasets
