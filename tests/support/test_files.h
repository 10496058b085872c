#pragma once

// Makes the files that tests read. Messages are written field by field, so they also check the library's schemas.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/tensor/tensor.h"
#include "support/temp_folder.h"

namespace runnel {

/// The `what()` of the `Error` that `body` throws, or "no error".
std::string error_of(FunctionRef<void()> body);

/// Shortens a file to half its length.
void cut_in_half(const std::string& path);

/// One field of a binary protobuf message.
std::string number_field(int field, uint64_t value);
std::string bytes_field(int field, std::string_view bytes);

/// Collects tensors, and writes them as a V2 checkpoint.
class CheckpointBuilder {
 public:
  explicit CheckpointBuilder(int shards = 1) : shards_(shards) {}

  void add(const std::string& key, const Tensor& tensor, int shard = 0);
  /// Lists a matrix as saved in pieces that have these numbers of rows. Each piece is added under its own key.
  void add_split_by_rows(const std::string& name, DType dtype, const Shape& shape, const std::vector<int64_t>& rows);
  void write(const std::string& prefix, bool compress_index = false) const;

 private:
  std::vector<std::string> shards_;
  std::map<std::string, std::string> entries_;
};

/// The three ways in which a SavedModel can name its initializer.
enum class InitSpelling { signature, main_op, legacy_init_op };

/// Writes a SavedModel with the tag "serve". Its variable "scale" is restored as 3, and its initializer puts the path
/// of the asset "words.txt" in the variable "words". Its signatures are:
///
///     serving_default   image: float32[?, 2, 2, 1]     scaled = image * scale
///     pair              a, b: int32[?]                 "../sum" = a + b, "a/b" = a, "a_b" = b
///     settings                                         scale, words
///     summary           image                          scale
///     python            image                          result, through two ops that never have a kernel
void write_sample_model(const std::string& folder, InitSpelling spelling = InitSpelling::signature);

}  // namespace runnel
