#pragma once

// A reader for each kind of file that `--input` takes.

#include <span>
#include <string>
#include <vector>

#include "runnel/formats/meta_graph.h"

namespace runnel::cli {

/// One file, and the inputs that it may feed.
struct InputRequest {
  const ModelSignature& signature;
  std::string path;
  /// The input that the argument names, or the signature's only one. Otherwise it is null.
  const ModelTensor* sole = nullptr;
  /// That input, or else all that no other argument names.
  std::vector<const ModelTensor*> candidates;

  /// The input for values that have no name. Throws if there is no `sole` one.
  const ModelTensor& sole_input() const;
  /// The candidate with this key, or null.
  const ModelTensor* find(std::string_view key) const;
  /// Throws unless the file `feeds_any` input. `unused` are the names of its `parts`, such as "columns", that feed
  /// none.
  void report_unused(bool feeds_any, std::string_view parts, std::span<const std::string> unused,
                     std::string_view advice = "") const;
};

/// What a file has for an input. It may lack axes of size 1, and have another type.
struct FileValue {
  const ModelTensor* input;
  Tensor value;
  /// Where it is from, for messages.
  std::string source;
};

std::vector<FileValue> read_archive(const InputRequest& request);
std::vector<FileValue> read_table(const InputRequest& request);
std::vector<FileValue> read_json(const InputRequest& request);

// Each of these files is one row of a batch.
Tensor read_images(std::span<const std::string> paths, const ModelTensor& input);
Tensor read_sounds(std::span<const std::string> paths, const ModelTensor& input);
Tensor read_as_strings(std::span<const std::string> paths, const ModelTensor& input);

/// What one row of a batch looks like.
inline Shape row_shape(const Shape& shape) { return shape.slice(1, shape.rank()); }

/// Throws `ResourceExhausted` if what a small file decodes to could not fit in the machine's memory.
void check_decoded_size(std::string_view what, double bytes);

template <class... Args>
void print_note(fmt::format_string<Args...> format, Args&&... args) {
  fmt::print(stderr, "note: {}\n", fmt::vformat(format, fmt::make_format_args(args...)));
}

/// "a, b, c and 781 more".
std::string short_list(std::span<const std::string> names);

}  // namespace runnel::cli
