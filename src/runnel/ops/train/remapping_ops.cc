// Starting a model from a checkpoint that was trained with other vocabularies.

#include <algorithm>

#include "runnel/formats/checkpoint.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/array/equal_values.h"
#include "runnel/ops/containers/vocabulary_file.h"
#include "runnel/ops/io/checkpoint_access.h"

namespace runnel {
namespace {

/// In a remapping, a word that the old vocabulary lacks.
constexpr int64_t absent = -1;
constexpr int64_t all_lines = -1;

Tensor read_words(const KernelContext& c, int input, int64_t count) {
  const std::string& path = c.input(input).item<std::string>();
  if (path.empty()) throw InvalidArgument("the name of the {} vocabulary file is empty", input == 0 ? "new" : "old");
  PathGuard(c, input).check_read(path);
  const VocabularyFormat format{
      .key_column = VocabularyFormat::whole_line, .value_column = VocabularyFormat::line_number, .line_count = count};
  return read_vocabulary(path, format, DType::string, DType::int64).first;
}

void vocabulary_rule(ShapeContext& c) {
  c.with_rank(0, 0, "new_vocab_file");
  c.with_rank(1, 0, "old_vocab_file");
  c.set_output(0, {c.attr<int64_t>("num_new_vocab")});
  c.set_output(1, {});
}

void remap_vocabulary(KernelContext& c, int64_t offset, int64_t old_count) {
  const int64_t count = c.output_shape(0)[0];
  const Tensor new_words = read_words(c, 0, all_lines);
  if (count > new_words.size() - offset) {
    throw InvalidArgument("the new vocabulary has {} words, too few for num_new_vocab {} from new_vocab_offset {}",
                          new_words.size(), count, offset);
  }
  const Tensor old_words = read_words(c, 1, old_count);
  // If the old words all differ, their numbers are their lines.
  const std::vector<int64_t> numbers = number_values(old_words, new_words.rows(offset, offset + count), c.pool());
  const int64_t lines = old_words.size();
  for (int64_t line = 0; line < lines; ++line) {
    if (numbers[line] == line) continue;
    throw FailedPrecondition("the old vocabulary has '{}' twice, on lines {} and {}",
                             old_words.values<std::string>()[line], numbers[line] + 1, line + 1);
  }
  const std::span<int64_t> remapping = c.output(0).values<int64_t>();
  std::ranges::transform(std::span(numbers).subspan(lines), remapping.begin(),
                         [&](int64_t number) { return number < lines ? number : absent; });
  c.output(1).values<int32_t>()[0] = static_cast<int32_t>(count - std::ranges::count(remapping, absent));
}

Kernel vocabulary_kernel(const Attrs& attrs) {
  return [offset = attrs.get<int64_t>("new_vocab_offset"), old_count = attrs.get<int64_t>("old_vocab_size")](
             KernelContext& c) { remap_vocabulary(c, offset, old_count); };
}

void matrix_rule(ShapeContext& c) {
  const Shape shape{c.attr<int64_t>("num_rows"), c.attr<int64_t>("num_cols")};
  for (const Shape& name : {c.shape(0), c.shape(1)}) {
    if (name.is_known() && name.size() != 1) {
      throw InvalidArgument("ckpt_path and old_tensor_name must each be one string, not a tensor of shape {}", name);
    }
  }
  const int64_t rows = c.with_rank(2, 1, "row_remapping")[0];
  const int64_t columns = c.with_rank(3, 1, "col_remapping")[0];
  if (rows != unknown && rows != shape[0]) {
    throw InvalidArgument("row_remapping has {} entries, but num_rows is {}", rows, shape[0]);
  }
  if (columns > 0 && columns != shape[1]) {
    throw InvalidArgument("col_remapping has {} entries, but must be empty or have num_cols, {}", columns, shape[1]);
  }
  c.set_output(0, shape);
}

/// Where each new row, or column, was in the old matrix. A negative entry is for one that was not there.
struct Remapping {
  Remapping(const Tensor& tensor, std::string_view axis) : sources(tensor.values<int64_t>()), axis(axis) {
    std::vector<int64_t> used;
    std::ranges::copy_if(sources, std::back_inserter(used), [](int64_t source) { return source >= 0; });
    std::ranges::sort(used);
    if (const auto twice = std::ranges::adjacent_find(used); twice != used.end()) {
      throw Unimplemented("old {} {} is mapped to two new ones, but may go to only one", axis, *twice);
    }
    missing = std::ssize(sources) - std::ssize(used);
    if (used.empty()) return;
    lowest = used.front();
    highest = used.back();
  }

  void check_within(int64_t size) const {
    if (highest >= size)
      throw InvalidArgument("old {0} {1} is asked for, but the matrix has {2} {0}s", axis, highest, size);
  }

  std::span<const int64_t> sources;
  std::string_view axis;
  int64_t missing = 0;
  int64_t lowest = 0;
  int64_t highest = -1;
};

/// The saved matrix, from the lowest row that is used to the highest.
Tensor read_old_rows(const KernelContext& c, const Remapping& rows, const Remapping& columns) {
  const std::string& prefix = c.input(0).item<std::string>();
  const std::string& name = c.input(1).item<std::string>();
  check_v2_files(c, prefix);
  const CheckpointReader checkpoint(prefix);
  const auto [dtype, shape] = checkpoint.spec(name);
  if (dtype != DType::float32 || shape.rank() != 2) {
    throw InvalidArgument("'{}' must be a float32 matrix, but it was saved as {}{}", name, dtype, shape);
  }
  if (columns.sources.empty() && shape[1] != c.output_shape(0)[1]) {
    throw InvalidArgument("'{}' has shape {}, but num_cols is {}. Give a col_remapping to change the columns.", name,
                          shape, c.output_shape(0)[1]);
  }
  rows.check_within(shape[0]);
  columns.check_within(shape[1]);
  const Shape wanted{rows.highest + 1 - rows.lowest, shape[1]};
  if (wanted.size() == 0) return {dtype, wanted};
  return checkpoint.read(name, {.whole = shape, .start = {rows.lowest, 0}, .shape = wanted});
}

void matrix_kernel(KernelContext& c) {
  const Remapping rows(c.input(2), "row");
  const Remapping columns(c.input(3), "column");
  const Tensor old = read_old_rows(c, rows, columns);
  const int64_t width = c.output_shape(0)[1];
  const int64_t missing = rows.missing * width + (std::ssize(rows.sources) - rows.missing) * columns.missing;
  if (c.input(4).size() != missing) {
    throw InvalidArgument("initializing_values has {} elements, but the remapping leaves {} to be filled",
                          c.input(4).size(), missing);
  }
  const float* filler = c.input(4).values<float>().data();
  float* next = c.output(0).values<float>().data();
  for (const int64_t row : rows.sources) {
    if (row < 0) {
      next = std::copy_n(filler, width, next);
      filler += width;
      continue;
    }
    const float* source = old.values<float>().data() + (row - rows.lowest) * old.shape()[1];
    if (columns.sources.empty()) next = std::copy_n(source, width, next);
    for (const int64_t column : columns.sources) *next++ = column < 0 ? *filler++ : source[column];
  }
}

}  // namespace

OpTable remapping_ops() {
  return {
      {.name = "GenerateVocabRemapping",
       .shape = vocabulary_rule,
       .kernel = vocabulary_kernel,
       .gradient = no_gradient,
       .traits = {.impure = true}},
      {.name = "LoadAndRemapMatrix",
       .shape = matrix_rule,
       .kernel = plain_kernel(matrix_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
