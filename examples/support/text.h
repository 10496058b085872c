#pragma once

// What the two language models share: a text as batches of characters, and writing more of it.

#include <filesystem>
#include <random>
#include <set>

#include "runnel/base/file.h"
#include "runnel/runnel.h"

namespace example {

/// A folder of texts that every Debian system has.
inline constexpr const char* licences = "/usr/share/common-licenses";

/// A file's contents, or those of a folder's files in the order of their names. Links there would repeat some.
inline std::string read_texts(const std::string& path) {
  if (!runnel::folder_exists(path)) return runnel::read_file(path);
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    if (entry.is_regular_file() && !entry.is_symlink()) files.insert(entry.path());
  }
  std::string text;
  for (const std::string& file : files) text += runnel::read_file(file);
  return text;
}

/// A text whose characters, which are bytes, are numbered by their places in its alphabet.
class Text {
 public:
  /// How many characters a model sees at a time.
  static constexpr int length = 64;

  explicit Text(const std::string& path) {
    const std::string text = read_texts(path);
    const std::set<unsigned char> distinct(text.begin(), text.end());
    alphabet_.assign(distinct.begin(), distinct.end());
    for (const char character : text) codes_.push_back(static_cast<int32_t>(alphabet_.find(character)));
  }

  int64_t alphabet_size() const { return std::ssize(alphabet_); }

  /// Shuffled pieces, each with the characters that come next as its targets.
  runnel::data::Dataset<int32_t, int32_t> batches(int batch_size) const {
    const int64_t count = (std::ssize(codes_) - 1) / length;
    if (count < batch_size) {
      throw runnel::InvalidArgument("the text has {} bytes, and needs over {}", codes_.size(), batch_size * length);
    }
    return runnel::data::from_slices<int32_t, int32_t>(pieces(codes_, 0, count), pieces(codes_, 1, count))
        .shuffle(count)
        .batch(batch_size, {.drop_remainder = true})
        .prefetch();
  }

  /// Has a model go on from the text's end, by drawing one character at a time. A lower temperature is less daring.
  std::string sample(runnel::learn::Estimator& model, int size = 400, double temperature = 0.8) const {
    std::mt19937 random(1);
    std::vector<int32_t> context(codes_.end() - length, codes_.end());
    std::string written;
    for (int i = 0; i < size; ++i) {
      const auto logits = runnel::constant<float>(model.infer(pieces(context, i, 1)));
      const auto odds = runnel::nn::softmax(logits[{0, -1}] / temperature);
      context.push_back(std::discrete_distribution<int32_t>(odds.values().begin(), odds.values().end())(random));
      written += alphabet_[context.back()];
    }
    return written;
  }

 private:
  static runnel::Tensor pieces(std::span<const int32_t> codes, int64_t start, int64_t count) {
    return runnel::tensor<int32_t>(codes.subspan(start, count * length), {count, length});
  }

  std::string alphabet_;
  std::vector<int32_t> codes_;
};

}  // namespace example
