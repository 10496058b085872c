#include "runnel/cli/inspect_files.h"

#include <algorithm>
#include <map>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/events.h"
#include "runnel/formats/example.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/train/saver.h"

namespace runnel::cli {
namespace {

using Row = std::vector<std::string>;

/// Names come from files, so one that would upset a terminal is escaped.
std::string printable(const std::string& name) {
  const bool is_plain = std::ranges::none_of(name, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; });
  return is_plain && !name.empty() ? name : fmt::format("{:?}", name);
}

void print_rows(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.empty() ? 0 : rows[0].size() - 1);
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) fmt::print("  {:<{}}", row[i], widths[i]);
    fmt::print("  {}\n", row.back());
  }
}

struct Range {
  void add(int64_t value) {
    least = std::min(least, value);
    most = std::max(most, value);
    ++count;
  }
  std::string text() const { return least == most ? fmt::format("{}", least) : fmt::format("{} to {}", least, most); }

  int64_t count = 0;
  int64_t least = INT64_MAX;
  int64_t most = INT64_MIN;
};

void read_then_print(FunctionRef<void()> read, FunctionRef<void()> print) {
  try {
    read();
  } catch (const DataLoss&) {
    print();
    throw;
  }
  print();
}

template <class Reader>
void print_checkpoint(const Reader& reader, const std::string& name, int version) {
  std::vector<ModelVariable> tensors;
  for (const std::string& key : reader.names()) {
    const TensorSpec spec = reader.spec(key);
    tensors.push_back({.name = key, .dtype = spec.dtype, .shape = spec.shape});
  }
  fmt::print("V{} checkpoint: {}\n", version, name);
  print_tensors("tensors", tensors);
  // This finds a damaged one.
  for (const ModelVariable& tensor : tensors) {
    if (tensor.dtype != DType::variant) reader.read(tensor.name);
  }
}

/// `path` without an ending such as "-00001-of-00002" that comes after `lead`, or nothing if it has none.
std::optional<std::string> without_shard(const std::string& path, std::string_view lead) {
  const std::string pattern = fmt::format("{}-00000-of-00000", lead);
  const auto fits = [](char wanted, char letter) {
    return wanted == '0' ? letter >= '0' && letter <= '9' : letter == wanted;
  };
  if (path.size() < pattern.size()) return std::nullopt;
  const size_t start = path.size() - pattern.size();
  return std::ranges::equal(pattern, path.substr(start), fits) ? std::optional(path.substr(0, start)) : std::nullopt;
}

std::string checkpoint_prefix(const std::string& path) {
  if (path.ends_with(".index") || path.ends_with(".meta")) return path.substr(0, path.rfind('.'));
  return without_shard(path, ".data").value_or(without_shard(path, "").value_or(path));
}

bool inspect_checkpoint(const std::string& path) {
  const std::string prefix = checkpoint_prefix(path);
  if (file_exists(prefix + ".index")) {
    print_checkpoint(CheckpointReader(prefix), prefix, 2);
    return true;
  }
  const bool is_whole_name = file_exists(prefix) || has_wildcards(prefix);
  const std::string pattern = is_whole_name ? prefix : prefix + "-????\?-of-?????";
  const std::vector<std::string> paths = paths_matching(pattern, [](const std::string&) {});
  if (paths.empty() || !file_exists(paths[0]) || !is_sorted_table(paths[0])) return false;
  print_checkpoint(V1CheckpointReader(pattern, paths), pattern, 1);
  return true;
}

void inspect_latest_checkpoint(const std::string& folder) {
  const std::optional<std::string> latest = train::latest_checkpoint(folder);
  if (latest && inspect_checkpoint(*latest)) return;
  throw NotFound("'{}' is empty, or the checkpoints that it names are missing", join_path(folder, "checkpoint"));
}

/// What the records that are `Example`s or `SequenceExample`s hold.
class FeatureTally {
 public:
  void add(std::string_view record) {
    Example example;
    try {
      example = Example::parse(record);
    } catch (const InvalidArgument&) {
      return;
    }
    examples_ += !example.features().empty() || !example.sequences().empty();
    for (const auto& [name, values] : example.features()) features_[{name, type_of(values)}].add(size_of(values));
    for (const auto& [name, steps] : example.sequences()) {
      sequences_[{name, type_of(steps.empty() ? FeatureValues() : steps[0])}].add(std::ssize(steps));
    }
  }

  void print(int64_t records) const {
    fmt::print("examples: {} of the first {} records\n", examples_, records);
    print_table(features_, "feature", "values");
    print_table(sequences_, "sequence", "steps");
  }

 private:
  using Table = std::map<std::pair<std::string, std::string>, Range>;

  static std::string type_of(const FeatureValues& values) {
    return std::array{"none", "string", "float32", "int64"}[values.index()];
  }
  static int64_t size_of(const FeatureValues& values) {
    const auto size = []<class List>(const List& list) -> int64_t {
      if constexpr (std::ranges::range<List>) return std::ssize(list);
      return 0;
    };
    return std::visit(size, values);
  }
  static void print_table(const Table& table, const std::string& item, const std::string& unit) {
    if (table.empty()) return;
    std::vector<Row> rows{{item, "type", "examples", unit}};
    for (const auto& [key, sizes] : table) {
      rows.push_back({printable(key.first), key.second, fmt::format("{}", sizes.count), sizes.text()});
    }
    fmt::print("\n");
    print_rows(rows);
  }

  int64_t examples_ = 0;
  Table features_;
  Table sequences_;
};

bool inspect_records(const std::string& path) {
  constexpr int64_t most_parsed = 10'000;
  const Compression compression = tfrecord_compression(path);
  TFRecordReader reader(path, compression);
  try {
    reader.skip(1);
    reader.seek(0);
  } catch (const DataLoss&) {
    if (path.find("record", folder_of(path).size()) == std::string::npos) return false;
    throw;
  }
  Range sizes;
  FeatureTally features;
  const auto read = [&] {
    for (const std::string_view record : reader) {
      if (sizes.count < most_parsed) features.add(record);
      sizes.add(std::ssize(record));
    }
  };
  read_then_print(read, [&] {
    fmt::print("TFRecord file: {}\ncompression: {}\n", path,
               compression == Compression::none ? "none" : to_string(compression));
    if (sizes.count == 0) return fmt::print("records: 0\n");
    fmt::print("records: {}, of {} bytes each\n", sizes.count, sizes.text());
    features.print(std::min(sizes.count, most_parsed));
  });
  return true;
}

std::string describe(std::monostate /*nothing*/) { return "nothing"; }
std::string describe(float number) { return fmt::format("{}", number); }
std::string describe(const Histogram& histogram) {
  return fmt::format("histogram of {} values from {:g} to {:g}", histogram.count, histogram.min, histogram.max);
}
std::string describe(const EncodedImage& image) { return fmt::format("image of {} by {}", image.height, image.width); }
std::string describe(const EncodedAudio& audio) {
  return fmt::format("audio of {} frames at {} Hz", audio.frames, audio.sample_rate);
}
std::string describe(const Tensor& tensor) {
  constexpr size_t longest = 80;
  if (tensor.rank() == 0 && tensor.dtype() == DType::float32) return describe(tensor.item<float>());
  const std::string text = to_string(tensor);
  return text.size() <= longest ? text : fmt::format("{}{}", tensor.dtype(), tensor.shape());
}

void inspect_events(const std::string& path) {
  struct Series {
    Range steps;
    SummaryValue last;
  };
  std::map<std::string, Series> tags;
  int64_t events = 0;
  const auto read = [&] {
    for (EventReader reader(path); const std::optional<Event> event = reader.next(); ++events) {
      for (SummaryValue& value : event->values()) {
        Series& series = tags[value.tag.empty() ? value.node_name : value.tag];
        series.steps.add(event->step);
        series.last = std::move(value);
      }
    }
  };
  read_then_print(read, [&] {
    fmt::print("event file: {}\nevents: {}\ntags: {}\n", path, events, tags.size());
    std::vector<Row> rows{{"tag", "values", "steps", "last"}};
    for (const auto& [tag, series] : tags) {
      rows.push_back({printable(tag), fmt::format("{}", series.steps.count), series.steps.text(),
                      std::visit([](const auto& content) { return describe(content); }, series.last.content)});
    }
    if (!tags.empty()) print_rows(rows);
  });
}

bool inspect_folder(const std::string& folder) {
  std::vector<std::string> names = list_folder(folder);
  if (std::ranges::any_of(names, [](const std::string& name) { return name.starts_with("saved_model.pb"); }))
    return false;
  const bool has_checkpoint = file_exists(join_path(folder, "checkpoint"));
  if (has_checkpoint) inspect_latest_checkpoint(folder);
  std::erase_if(names, [](const std::string& name) { return !is_event_file(name); });
  std::ranges::sort(names);
  for (const std::string& name : names) {
    if (has_checkpoint || name != names[0]) fmt::print("\n");
    inspect_events(join_path(folder, name));
  }
  return has_checkpoint || !names.empty();
}

}  // namespace

bool inspect_files(const std::string& path) {
  if (folder_exists(path)) return inspect_folder(path);
  if (inspect_checkpoint(path)) return true;
  // The loader of models has advice for Keras's files.
  if (!file_exists(path) || path.ends_with(".keras") || path.ends_with(".h5")) return false;
  if (const std::string folder = folder_of(path); path.substr(folder.size()) == "checkpoint") {
    inspect_latest_checkpoint(folder.empty() ? "." : folder);
  } else if (is_event_file(path)) {
    inspect_events(path);
  } else if (!inspect_records(path)) {
    throw InvalidArgument(
        "'{}' is not a checkpoint, a TFRecord file or an event file, or else it is damaged. For a "
        "model, give the folder that holds saved_model.pb.",
        path);
  }
  return true;
}

void print_tensors(std::string_view heading, const std::vector<ModelVariable>& tensors) {
  double values = 0;
  std::vector<Row> rows;
  for (const ModelVariable& tensor : tensors) {
    values += static_cast<double>(std::max<int64_t>(tensor.shape.size(), 0));
    rows.push_back({printable(tensor.name), fmt::format("{}{}", tensor.dtype, tensor.shape)});
  }
  fmt::print("\n{}: {}, holding {:.0f} values\n", heading, tensors.size(), values);
  print_rows(rows);
}

}  // namespace runnel::cli
