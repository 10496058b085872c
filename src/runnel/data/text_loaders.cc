// The Penn Treebank and extreme classification.

#include <unordered_map>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/data/data_files.h"
#include "runnel/data/loaders.h"
#include "runnel/data/sparse_rows.h"

namespace runnel::data {
namespace {

using Words = std::span<const std::string_view>;

constexpr Origin ptb{"the Penn Treebank", "simple-examples/data",
                     "Unpack http://www.fit.vutbr.cz/~imikolov/rnnlm/simple-examples.tgz there."};

void for_each_word(const std::string& path, FunctionRef<void(const std::string&)> visit) {
  bool is_empty = true;
  for_each_line_of_words(path, [&](Words words) {
    for (const std::string_view word : words) visit(std::string(word));
    visit("<eos>");
    is_empty = false;
  });
  if (is_empty) throw DataLoss("'{}' has no words. {}", path, ptb.advice);
}

std::vector<std::string> words_by_frequency(const std::string& path) {
  std::unordered_map<std::string, int64_t> counts;
  for_each_word(path, [&](const std::string& word) { ++counts[word]; });
  std::vector<std::pair<int64_t, std::string>> ranked;
  for (const auto& [word, count] : counts) ranked.emplace_back(-count, word);
  std::ranges::sort(ranked);
  std::vector<std::string> words;
  for (auto& [count, word] : ranked) words.push_back(std::move(word));
  return words;
}

Tensor read_ids(const std::string& path, const std::unordered_map<std::string, int32_t>& ids) {
  std::vector<int32_t> text;
  for_each_word(path, [&](const std::string& word) {
    auto found = ids.find(word);
    if (found == ids.end()) found = ids.find("<unk>");
    if (found == ids.end()) throw DataLoss("the training text has neither '{}' nor '<unk>' to stand for it", word);
    text.push_back(found->second);
  });
  return Tensor::from<int32_t>(text, {std::ssize(text)});
}

/// Takes an extreme-classification file a line at a time.
class ExtremeParser {
 public:
  void add_line(Words words) {
    if (counts_.empty()) return read_header(words);
    if (rows_ == counts_[examples]) throw DataLoss("it is one more than the {} examples of the first line", rows_);
    // An example may have no labels, and then starts with a feature.
    const auto features_start = std::ranges::find_if(words, [](auto word) { return word.find(':') != word.npos; });
    for (const std::string_view list : Words(words.begin(), features_start)) read_labels(list);
    end_row(labels_, true);
    for (const std::string_view pair : Words(features_start, words.end())) read_feature(pair);
    end_row(features_, false);
    ++rows_;
  }

  SparseSamples finish(const std::string& path) const {
    if (counts_.empty()) throw DataLoss("'{}' is empty", path);
    if (rows_ < counts_[examples]) {
      throw DataLoss("'{}' is cut off after {} of its {} examples", path, rows_, counts_[examples]);
    }
    return {features_.finish(rows_, counts_[features]), labels_.finish(rows_, counts_[labels])};
  }

 private:
  enum Count : uint8_t { examples, features, labels };

  void read_header(Words words) {
    for (const std::string_view word : words) counts_.push_back(parse_integer<int64_t>(word).value_or(-1));
    if (counts_.size() != 3 || std::ranges::min(counts_) < 0) {
      throw DataLoss("the first line should be the numbers of examples, features and labels, with spaces between");
    }
  }

  int64_t read_index(std::string_view text, Count count) const {
    const int64_t index = parse_integer<int64_t>(text).value_or(-1);
    if (index < 0 || index >= counts_[count]) {
      throw DataLoss("the {} '{}' is not a whole number from 0 to {}", count == labels ? "label" : "feature", text,
                     counts_[count] - 1);
    }
    return index;
  }

  void read_labels(std::string_view list) {
    for (const std::string_view label : split_text(list, ',')) {
      if (!label.empty()) row_.emplace_back(read_index(label, labels), 1);
    }
  }

  void read_feature(std::string_view pair) {
    const size_t colon = pair.find(':');
    const std::optional<float> value = colon == pair.npos ? std::nullopt : parse_float(pair.substr(colon + 1));
    if (!value) throw DataLoss("'{}' is not a feature and its value, such as 42:0.25", pair);
    row_.emplace_back(read_index(pair.substr(0, colon), features), *value);
  }

  void end_row(SparseRowsBuilder& matrix, bool may_repeat) {
    std::ranges::sort(row_, {}, &Entry::first);
    for (size_t i = 0; i < row_.size(); ++i) {
      if (i == 0 || row_[i].first != row_[i - 1].first) {
        matrix.add(rows_, row_[i].first, row_[i].second);
      } else if (!may_repeat) {
        throw DataLoss("the feature {} has two values", row_[i].first);
      }
    }
    row_.clear();
  }

  using Entry = std::pair<int64_t, float>;

  std::vector<int64_t> counts_;
  int64_t rows_ = 0;
  std::vector<Entry> row_;
  SparseRowsBuilder features_;
  SparseRowsBuilder labels_;
};

}  // namespace

Corpus load_ptb(const std::string& folder) {
  const std::vector<std::string> paths = find_files(ptb, folder, {"ptb.train.txt", "ptb.valid.txt", "ptb.test.txt"});
  std::vector<std::string> vocabulary = words_by_frequency(paths[0]);
  std::unordered_map<std::string, int32_t> ids;
  for (const std::string& word : vocabulary) ids.emplace(word, static_cast<int32_t>(ids.size()));
  return {std::move(vocabulary), read_ids(paths[0], ids), read_ids(paths[1], ids), read_ids(paths[2], ids)};
}

SparseSamples load_extreme_classification(const std::string& path) {
  if (!file_exists(path)) {
    throw NotFound("there is no file '{}'. Such files come from http://manikvarma.org/downloads/XC/XMLRepository.html.",
                   path);
  }
  ExtremeParser parser;
  for_each_line_of_words(path, [&](Words words) { parser.add_line(words); });
  return parser.finish(path);
}

}  // namespace runnel::data
