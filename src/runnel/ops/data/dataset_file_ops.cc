// Datasets of the records in files, and of the files' names.

#include <algorithm>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/csv.h"
#include "runnel/formats/line_ends.h"
#include "runnel/formats/lmdb.h"
#include "runnel/formats/record_readers.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/dataset.h"
#include "runnel/ops/data/stacker.h"
#include "runnel/ops/io/csv_columns.h"

namespace runnel {
namespace datasets {
namespace {

/// An open file. After an `InvalidArgument` it goes on with the next record, and after any other error it is closed.
class RecordFile {
 public:
  virtual ~RecordFile() = default;
  virtual bool next(Element& element) = 0;
  virtual bool add_next(Stacker& batch) {
    return batch.add_if([&](Element& element) { return next(element); });
  }
  virtual uint64_t offset() const = 0;
  virtual void seek(uint64_t offset) = 0;
};

using RecordFilePtr = std::unique_ptr<RecordFile>;

struct FileList {
  Tensor paths;
  std::function<RecordFilePtr(const std::string& path, int64_t index)> open;
};

class ReadingFiles final : public Cursor {
 public:
  ReadingFiles(Context& /*context*/, FileList files) : files_(std::move(files)) {}

  bool next(Context& /*context*/, Element& element) override {
    return advance([&] { return file_->next(element); });
  }
  bool add_next(Context& /*context*/, Stacker& batch) override {
    return advance([&] { return file_->add_next(batch); });
  }

  void transfer(Archive& archive) override {
    archive.bounded(opened_, files_.paths.size());
    bool is_open = file_ != nullptr;
    uint64_t offset = is_open ? file_->offset() : 0;
    archive(is_open, offset);
    if (!archive.is_restoring() || !is_open || opened_ == 0) return;
    open(opened_ - 1);
    file_->seek(offset);
  }

 private:
  bool advance(FunctionRef<bool()> read) {
    while (file_ || opened_ < files_.paths.size()) {
      if (!file_) open(opened_++);
      try {
        if (read()) return true;
      } catch (const Error& error) {
        if (error.code() != Code::invalid_argument) file_.reset();
        throw;
      }
      file_.reset();
    }
    return false;
  }

  void open(int64_t index) { file_ = files_.open(files_.paths.values<std::string>()[index], index); }

  FileList files_;
  int64_t opened_ = 0;
  RecordFilePtr file_;
};

Source files_source(Arguments& a, decltype(FileList::open) open) {
  const Tensor& paths = a.tensor("filenames");
  if (paths.rank() > 1) throw InvalidArgument("filenames must be a scalar or a vector, not {}", paths.shape());
  if (a.has("buffer_size") && a.index("buffer_size") < automatic) {
    throw InvalidArgument("buffer_size must not be negative, but it is {}", a.index("buffer_size"));
  }
  const PathGuard guard(a.kernel(), a.position("filenames"));
  for (const std::string& path : paths.values<std::string>()) guard.check_read(path);
  if (a.specs.empty()) a.specs = {{DType::string, {}}};
  return {{.open = opener<ReadingFiles>(FileList{paths, std::move(open)}), .is_prompt = true}};
}

Compression compression_of(const Arguments& a) {
  return a.has("compression_type") ? compression_named(a.text("compression_type")) : Compression::none;
}

/// The library asks for this, so that text files read as their users saved them. TensorFlow's rules are stricter.
bool reads_as_saved(const Arguments& a) { return a.attrs().get_or("_reads_as_saved", false); }

/// Where the text of a file starts.
uint64_t text_start(const std::string& path, Compression compression) {
  constexpr std::string_view utf8_mark = "\xef\xbb\xbf";
  ByteStream stream(path, compression);
  const std::string_view start = stream.peek(utf8_mark.size());
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) {
    throw InvalidArgument("'{}' is UTF-16. Save it as UTF-8.", path);
  }
  return start.starts_with(utf8_mark) ? utf8_mark.size() : 0;
}

Tensor text_scalar(std::string_view text) {
  Tensor tensor(DType::string, {});
  *static_cast<std::string*>(tensor.data()) = text;
  return tensor;
}

/// Each record is one string.
template <class Reader>
class StringRecords : public RecordFile {
 public:
  template <class... Args>
  explicit StringRecords(const Args&... args) : reader_(args...) {}

  bool next(Element& element) override {
    std::string_view record;
    if (!reader_.next(record)) return false;
    element.push_back(text_scalar(record));
    return true;
  }
  uint64_t offset() const override { return reader_.offset(); }
  void seek(uint64_t offset) override { reader_.seek(offset); }

 protected:
  const Reader& reader() const { return reader_; }

 private:
  Reader reader_;
};

Source tfrecords(Arguments& a) {
  const Dims starts = a.has("byte_offsets") ? a.tensor("byte_offsets").as_indices() : Dims();
  if (!starts.empty() && (std::ssize(starts) != a.tensor("filenames").size() || std::ranges::min(starts) < 0)) {
    throw InvalidArgument("byte_offsets must have an offset for each file, but it is {}", a.tensor("byte_offsets"));
  }
  return files_source(a, [compression = compression_of(a), starts](const std::string& path, int64_t index) {
    auto file = std::make_unique<StringRecords<TFRecordReader>>(path, compression);
    if (!starts.empty()) file->seek(starts[index]);
    return file;
  });
}

Source text_lines(Arguments& a) {
  return files_source(
      a, [compression = compression_of(a), as_saved = reads_as_saved(a)](const std::string& path, int64_t) {
        const auto returns = as_saved ? LineReader::Returns::end_lines : LineReader::Returns::all;
        auto file = std::make_unique<StringRecords<LineReader>>(path, compression, returns);
        if (as_saved) file->seek(text_start(path, compression));
        return file;
      });
}

class FixedLengthRecords final : public StringRecords<FixedLengthReader> {
 public:
  FixedLengthRecords(const std::string& path, Compression compression, FixedLengthLayout layout)
      : StringRecords(path, compression, layout), path_(path) {
    const __int128 body = __int128{reader().file_size()} - layout.header - layout.footer;
    if (compression != Compression::none || (body >= 0 && body % layout.record == 0)) return;
    throw InvalidArgument("'{}' has {} bytes, which is not a header of {}, records of {} and a footer of {}", path,
                          reader().file_size(), layout.header, layout.record, layout.footer);
  }

  bool next(Element& element) override {
    if (StringRecords::next(element)) return true;
    if (reader().leftover() > 0) throw DataLoss("the record at offset {} of '{}' is cut off", offset(), path_);
    return false;
  }

 private:
  std::string path_;
};

Source fixed_length_records(Arguments& a) {
  const FixedLengthLayout layout{a.index("header_bytes"), a.positive("record_bytes"), a.index("footer_bytes")};
  layout.check();
  return files_source(a, [compression = compression_of(a), layout](const std::string& path, int64_t) {
    return std::make_unique<FixedLengthRecords>(path, compression, layout);
  });
}

class LmdbRecords final : public RecordFile {
 public:
  explicit LmdbRecords(const std::string& path) : reader_(path) {}

  bool next(Element& element) override {
    std::string_view key;
    std::string_view value;
    if (!reader_.next(key, value)) return false;
    element = {text_scalar(key), text_scalar(value)};
    return true;
  }
  uint64_t offset() const override { return reader_.offset(); }
  void seek(uint64_t offset) override { reader_.seek(offset); }

 private:
  LmdbReader reader_;
};

Source lmdb(Arguments& a) {
  const PathGuard guard(a.kernel(), a.position("filenames"));
  for (const std::string& path : a.tensor("filenames").values<std::string>()) {
    if (!guard.trusts(path)) guard.check_read(lmdb_data_file(path));
  }
  return files_source(a, [](const std::string& path, int64_t) { return std::make_unique<LmdbRecords>(path); });
}

struct CsvLayout {
  CsvFormat format;
  CsvColumns columns;
  Compression compression;
  bool has_header;
  bool reads_as_saved;
};

class CsvRecords final : public RecordFile {
 public:
  CsvRecords(const std::string& path, std::shared_ptr<const CsvLayout> layout)
      : layout_(std::move(layout)), stream_(path, layout_->compression), scanner_(layout_->format) {
    for (size_t i = 0; i < layout_->columns.size(); ++i) sample_.emplace_back(layout_->columns.dtype(i), Shape());
    if (layout_->reads_as_saved) stream_.seek(text_start(path, layout_->compression));
    if (layout_->has_header && !scan()) throw InvalidArgument("'{}' is empty, with no header", path);
  }

  bool next(Element& element) override {
    return read([&] {
      element.reserve(sample_.size());
      for (const Tensor& column : sample_) element.emplace_back(column.dtype(), Shape());
      store(element, 0);
    });
  }
  bool add_next(Stacker& batch) override {
    return read(
        [&] { batch.add_in_place(sample_, [&](std::span<Tensor> columns, int64_t row) { store(columns, row); }); });
  }
  uint64_t offset() const override { return stream_.offset(); }
  void seek(uint64_t offset) override { stream_.seek(offset); }

 private:
  bool read(FunctionRef<void()> take_fields) {
    if (!scan()) return false;
    try {
      take_fields();
      return true;
    } catch (const InvalidArgument&) {
      const uint64_t start = offset() - scanner_.record().size();
      rethrow_with_context(
          fmt::format("the record at offset {} of '{}'{}", start, stream_.file().path(), other_delimiter()));
    }
  }

  void store(std::span<Tensor> columns, int64_t row) const { layout_->columns.store(scanner_.fields(), columns, row); }

  bool scan() {
    while (scanner_.next(stream_)) {
      if (!layout_->reads_as_saved || !is_blank()) return true;
    }
    return false;
  }

  /// A spreadsheet writes a blank row as its delimiters alone. Empty fields in quotes are meant, and so are values.
  bool is_blank() const {
    const auto is_filler = [&](char letter) {
      return letter == layout_->format.delimiter || letter == ' ' || letter == '\t' || is_line_end(letter);
    };
    return std::ranges::all_of(scanner_.record(), is_filler);
  }

  std::string other_delimiter() const {
    const std::string_view record = scanner_.record();
    if (scanner_.fields().size() >= layout_->columns.size()) return "";
    const std::string_view field = record.substr(0, record.find(layout_->format.delimiter));
    const size_t found = field.find_first_of(",;\t|");
    return found == std::string_view::npos ? "" : fmt::format(", whose delimiter seems to be {:?}", field[found]);
  }

  std::shared_ptr<const CsvLayout> layout_;
  ByteStream stream_;
  CsvScanner scanner_;
  Element sample_;
};

std::vector<int64_t> column_list(const Arguments& a, std::string_view name) {
  if (!a.has(name)) return {};
  const Tensor& columns = a.tensor(name);
  if (columns.rank() != 1) throw InvalidArgument("{} must be a vector, not {}", name, columns.shape());
  return {columns.values<int64_t>().begin(), columns.values<int64_t>().end()};
}

Source csv(Arguments& a) {
  const CsvFormat format{csv_delimiter(a.text("field_delim")), a.flag("use_quote_delim"), column_list(a, "select_cols"),
                         column_list(a, "exclude_cols")};
  format.check();
  if (!format.selected.empty() && format.selected.size() != a.specs.size()) {
    throw InvalidArgument("{} columns are selected, but there are {} defaults", format.selected.size(), a.specs.size());
  }
  const auto layout = std::make_shared<const CsvLayout>(CsvLayout{format,
                                                                  {a.element("record_defaults"), a.text("na_value")},
                                                                  compression_of(a),
                                                                  a.flag("header"),
                                                                  reads_as_saved(a)});
  return files_source(
      a, [layout](const std::string& path, int64_t) { return std::make_unique<CsvRecords>(path, layout); });
}

struct Pattern {
  std::string text;
  bool is_trusted;
};

class Listing final : public Cursor {
 public:
  Listing(Context& /*context*/, std::vector<Pattern> patterns) : patterns_(std::move(patterns)) {}

  bool next(Context& context, Element& element) override {
    if (!std::exchange(has_listed_, true)) list(context);
    if (given_ == std::ssize(paths_)) return false;
    element.push_back(text_scalar(paths_[given_++]));
    return true;
  }
  void transfer(Archive& archive) override {
    archive(has_listed_, paths_);
    archive.bounded(given_, std::ssize(paths_));
  }

 private:
  void list(Context& context) {
    const PathGuard guard(context.runner->resources);
    for (const Pattern& pattern : patterns_) {
      const auto check = [&](const std::string& path) {
        if (!pattern.is_trusted) guard.check_read(path);
      };
      for (std::string& path : paths_matching(pattern.text, check)) {
        if (!folder_exists(path)) paths_.push_back(std::move(path));
      }
    }
    if (paths_.empty() && !patterns_.empty()) throw NotFound("no file matches '{}'", patterns_[0].text);
  }

  std::vector<Pattern> patterns_;
  bool has_listed_ = false;
  std::vector<std::string> paths_;
  int64_t given_ = 0;
};

Source matching_files(Arguments& a) {
  const PathGuard guard(a.kernel(), a.position("patterns"));
  std::vector<Pattern> patterns;
  for (const std::string& text : a.tensor("patterns").values<std::string>())
    patterns.push_back({text, guard.trusts(text)});
  a.specs = {{DType::string, {}}};
  return {{opener<Listing>(std::move(patterns))}};
}

void write_tfrecords(Arguments& a) {
  const std::string& path = a.text("filename");
  PathGuard(a.kernel(), a.position("filename")).check_write(path);
  const TensorSpec record[] = {{DType::string, {}}};
  Context context = a.context();
  Stream stream(a.input(), context);
  TFRecordWriter writer(path, {.compression = compression_of(a)});
  for (Element element; stream.next(context, element);) {
    check_fits(element, record);
    writer.write(element[0].item<std::string>());
  }
  writer.close();
}

}  // namespace
}  // namespace datasets

OpTable dataset_file_ops() {
  using namespace datasets;
  OpTable table{data_op("DatasetToTFRecord", gives_scalars, write_tfrecords),
                data_op("ExperimentalDatasetToTFRecord", gives_scalars, write_tfrecords),
                dataset_op("TextLineDataset", text_lines)};
  add_dataset_ops(table, {"TFRecordDataset", "TFRecordDatasetV2"}, tfrecords);
  add_dataset_ops(table, {"FixedLengthRecordDataset", "FixedLengthRecordDatasetV2"}, fixed_length_records);
  add_dataset_ops(table, {"LMDBDataset", "ExperimentalLMDBDataset"}, lmdb);
  add_dataset_ops(table, {"CSVDataset", "CSVDatasetV2", "ExperimentalCSVDataset"}, csv);
  add_dataset_ops(table, {"MatchingFilesDataset", "ExperimentalMatchingFilesDataset"}, matching_files);
  return table;
}

}  // namespace runnel
