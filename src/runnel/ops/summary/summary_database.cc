#include "runnel/ops/summary/summary_database.h"

#include <limits>
#include <map>

#include "runnel/base/text.h"
#include "runnel/formats/messages.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/sqlite.h"

namespace runnel {
namespace {

struct Table {
  std::string_view name;
  std::string_view columns;
};

constexpr Table tables_by_id[] = {{"Ids", ""}, {"Descriptions", ", description TEXT"}};

constexpr Table tables_by_row[] = {
    {"Users", "user_id INTEGER NOT NULL, inserted_time REAL, user_name TEXT, email TEXT"},
    {"Experiments",
     "user_id INTEGER, experiment_id INTEGER NOT NULL, inserted_time REAL, started_time REAL, is_watching INTEGER, "
     "experiment_name TEXT"},
    {"Runs",
     "experiment_id INTEGER, run_id INTEGER NOT NULL, inserted_time REAL, started_time REAL, finished_time REAL, "
     "run_name TEXT"},
    {"Tags",
     "run_id INTEGER, tag_id INTEGER NOT NULL, inserted_time DOUBLE, tag_name TEXT, display_name TEXT, "
     "plugin_name TEXT, plugin_data BLOB"},
    {"Tensors", "series INTEGER, step INTEGER, dtype INTEGER, computed_time REAL, shape TEXT, data BLOB"},
    {"TensorStrings", "tensor_rowid INTEGER NOT NULL, idx INTEGER NOT NULL, data BLOB"},
    {"Graphs", "run_id INTEGER, graph_id INTEGER NOT NULL, inserted_time REAL, graph_def BLOB"},
    {"Nodes",
     "graph_id INTEGER NOT NULL, node_id INTEGER NOT NULL, node_name TEXT, op TEXT, device TEXT, node_def BLOB"},
    {"NodeInputs",
     "graph_id INTEGER NOT NULL, node_id INTEGER NOT NULL, idx INTEGER NOT NULL, input_node_id INTEGER NOT NULL, "
     "input_node_idx INTEGER, is_control INTEGER"},
};

constexpr Table unique_indices[] = {
    {"UserIdIndex", "Users (user_id)"},
    {"UserNameIndex", "Users (user_name)"},
    {"UserEmailIndex", "Users (email)"},
    {"ExperimentIdIndex", "Experiments (experiment_id)"},
    {"ExperimentNameIndex", "Experiments (user_id, experiment_name)"},
    {"RunIdIndex", "Runs (run_id)"},
    {"RunNameIndex", "Runs (experiment_id, run_name)"},
    {"TagIdIndex", "Tags (tag_id)"},
    {"TagRunNameIndex", "Tags (run_id, tag_name)"},
    {"TensorSeriesStepIndex", "Tensors (series, step)"},
    {"TensorStringIndex", "TensorStrings (tensor_rowid, idx)"},
    {"GraphIdIndex", "Graphs (graph_id)"},
    {"GraphRunIndex", "Graphs (run_id)"},
    {"NodeIdIndex", "Nodes (graph_id, node_id)"},
    {"NodeNameIndex", "Nodes (graph_id, node_name)"},
    {"NodeInputsIndex", "NodeInputs (graph_id, node_id, idx)"},
};

std::string schema() {
  std::string script;
  for (const auto& [name, columns] : tables_by_id) {
    script += fmt::format("CREATE TABLE IF NOT EXISTS {} (id INTEGER PRIMARY KEY{});", name, columns);
  }
  for (const auto& [name, columns] : tables_by_row) {
    script += fmt::format("CREATE TABLE IF NOT EXISTS {} (rowid INTEGER PRIMARY KEY, {});", name, columns);
  }
  for (const auto& [name, columns] : unique_indices) {
    script += fmt::format("CREATE UNIQUE INDEX IF NOT EXISTS {} ON {};", name, columns);
  }
  return script;
}

/// The database keeps every value as a tensor, in the layout that the plugin for its kind expects.
struct PluginTensor {
  std::string_view plugin;
  Tensor tensor;
};

/// A row for each bucket: its start, its end and its count.
Tensor bucket_rows(const Histogram& histogram) {
  if (histogram.limits.size() != histogram.counts.size()) {
    throw InvalidArgument("a histogram has {} limits for {} counts", histogram.limits.size(), histogram.counts.size());
  }
  std::vector<double> rows;
  for (size_t i = 0; i < histogram.limits.size(); ++i) {
    rows.push_back(i == 0 ? std::numeric_limits<double>::lowest() : histogram.limits[i - 1]);
    rows.push_back(histogram.limits[i]);
    rows.push_back(histogram.counts[i]);
  }
  return Tensor::from<double>(rows, {std::ssize(histogram.limits), 3});
}

PluginTensor as_plugin_tensor(const SummaryValue& value) {
  if (const auto* number = std::get_if<float>(&value.content)) return {"scalars", scalar(*number)};
  if (const auto* histogram = std::get_if<Histogram>(&value.content)) return {"histograms", bucket_rows(*histogram)};
  if (const auto* image = std::get_if<EncodedImage>(&value.content)) {
    const std::string parts[] = {std::to_string(image->width), std::to_string(image->height), image->bytes};
    return {"images", Tensor::from<std::string>(parts, {3})};
  }
  if (const auto* audio = std::get_if<EncodedAudio>(&value.content)) {
    const std::string clip_and_label[] = {audio->bytes, ""};
    return {"audio", Tensor::from<std::string>(clip_and_label, {1, 2})};
  }
  const auto* tensor = std::get_if<Tensor>(&value.content);
  return {"", tensor ? *tensor : Tensor()};
}

std::string shape_text(const Shape& shape) {
  std::string text;
  for (int axis = 0; axis < shape.rank(); ++axis) text += fmt::format("{}{}", axis > 0 ? "," : "", shape[axis]);
  return text;
}

class SummaryDatabase final : public EventSink {
 public:
  SummaryDatabase(const std::string& uri, const RunNames& names) : database_(uri, SqliteDatabase::Mode::create) {
    // Like an event file, it is handed to the system and not forced to the disk.
    database_.run("PRAGMA synchronous = OFF");
    database_.in_transaction([&] {
      database_.run(schema());
      if (!names.run.empty()) add_run(names);
    });
  }

  ~SummaryDatabase() override {
    try {
      database_.run("UPDATE Runs SET finished_time = ? WHERE run_id = ?", {wall_time_now(), run_});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell, and the values are all there.
    }
  }

  void write(const Event& event) override {
    // A transaction that fails takes its new tags with it.
    Tags new_tags;
    database_.in_transaction([&] {
      if (event.kind == Event::Kind::graph) add_graph(event.content);
      for (const SummaryValue& value : event.values()) add_value(event, value, new_tags);
      if (event.wall_time < started_) move_start(event.wall_time);
    });
    started_ = std::min(started_, event.wall_time);
    tags_.merge(new_tags);
  }

  void flush() override {}

 private:
  using Tags = std::map<std::string, int64_t>;

  int64_t new_id() {
    database_.run("INSERT INTO Ids DEFAULT VALUES", {});
    return database_.last_row_id();
  }

  int64_t find_or_add_user(std::string_view name) {
    SqliteStatement found(database_, "SELECT user_id FROM Users WHERE user_name = ?", {name});
    if (found.step()) return found.integer(0);
    const int64_t id = new_id();
    database_.run("INSERT INTO Users (user_id, user_name, inserted_time) VALUES (?, ?, ?)", {id, name, started_});
    return id;
  }

  int64_t find_or_add_experiment(const RunNames& names) {
    const SqlValue user = names.user.empty() ? SqlValue() : find_or_add_user(names.user);
    SqliteStatement found(database_, "SELECT experiment_id FROM Experiments WHERE user_id IS ? AND experiment_name = ?",
                          {user, names.experiment});
    if (found.step()) return found.integer(0);
    const int64_t id = new_id();
    database_.run("INSERT INTO Experiments VALUES (NULL, ?1, ?2, ?3, ?3, 0, ?4)",
                  {user, id, started_, names.experiment});
    return id;
  }

  void add_run(const RunNames& names) {
    if (!names.experiment.empty()) experiment_ = find_or_add_experiment(names);
    run_ = new_id();
    database_.run("INSERT OR REPLACE INTO Runs VALUES (NULL, ?1, ?2, ?3, ?3, NULL, ?4)",
                  {experiment_, run_, started_, names.run});
  }

  /// Imported events can be older than the writer.
  void move_start(double time) {
    database_.run("UPDATE Runs SET started_time = ? WHERE run_id = ?", {time, run_});
    database_.run("UPDATE Experiments SET started_time = min(started_time, ?) WHERE experiment_id = ?",
                  {time, experiment_});
  }

  int64_t find_or_add_tag(const SummaryValue& value, std::string_view usual_plugin, Tags& new_tags) {
    for (const Tags* known : {&tags_, &new_tags}) {
      if (const auto found = known->find(value.tag); found != known->end()) return found->second;
    }
    const SummaryMetadata metadata = value.metadata.value_or(SummaryMetadata());
    const std::string_view plugin = metadata.plugin.empty() ? usual_plugin : metadata.plugin;
    const int64_t id = new_id();
    database_.run("INSERT INTO Descriptions VALUES (?, ?)", {id, metadata.description});
    database_.run(
        "INSERT INTO Tags VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        {run_, id, wall_time_now(), value.tag, metadata.display_name, plugin, SqlBlob{metadata.plugin_content}});
    return new_tags[value.tag] = id;
  }

  void add_value(const Event& event, const SummaryValue& value, Tags& new_tags) {
    const auto [plugin, tensor] = as_plugin_tensor(value);
    if (!tensor.valid()) return;
    const bool is_text = tensor.dtype() == DType::string;
    if (!is_text && !is_plain(tensor.dtype())) throw Unimplemented("a summary database cannot hold {}", tensor.dtype());
    SqlValue data;
    if (!is_text) data = SqlBlob{as_text(tensor.bytes())};
    if (is_text && tensor.rank() == 0) data = SqlBlob{tensor.item<std::string>()};

    // A step that is written again loses its earlier value.
    const int64_t series = find_or_add_tag(value, plugin, new_tags);
    database_.run(
        "DELETE FROM TensorStrings WHERE tensor_rowid IN (SELECT rowid FROM Tensors WHERE series = ? AND step = ?)",
        {series, event.step});
    database_.run(
        "INSERT OR REPLACE INTO Tensors VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        {series, event.step, static_cast<int64_t>(tensor.dtype()), event.wall_time, shape_text(tensor.shape()), data});
    if (!is_text || tensor.rank() == 0) return;
    const int64_t row = database_.last_row_id();
    for (int64_t index = 0; const std::string& text : tensor.values<std::string>()) {
      database_.run("INSERT INTO TensorStrings VALUES (NULL, ?, ?, ?)", {row, index++, SqlBlob{text}});
    }
  }

  using NodeNumbers = std::map<std::string, int64_t, std::less<>>;

  void add_inputs(int64_t graph, int64_t number, const proto::NodeDef& node, const NodeNumbers& numbers) {
    for (int64_t index = 0; std::string_view input : node.input()) {
      const bool is_control = input.starts_with('^');
      const std::vector<std::string_view> parts = split_text(input.substr(is_control), ':');
      const auto source = numbers.find(parts[0]);
      const std::optional<int64_t> output = parts.size() == 1 ? 0 : parse_integer<int64_t>(parts.back());
      if (source == numbers.end() || !output) {
        throw DataLoss("node '{}' has the input '{}', which is not in the graph", node.name(), input);
      }
      database_.run("INSERT INTO NodeInputs VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    {graph, number, index++, source->second, *output, int64_t{is_control}});
    }
  }

  /// What has a column of its own is taken out of the messages that are kept beside it.
  void add_graph(std::string_view bytes) {
    proto::GraphDef graph;
    if (!parse_message(bytes, graph)) throw InvalidArgument("the {} bytes are not a serialized GraphDef", bytes.size());
    const int64_t id = new_id();
    NodeNumbers numbers;
    for (int64_t number = 0; const proto::NodeDef& node : graph.node()) numbers.emplace(node.name(), number++);
    for (int64_t number = 0; const proto::NodeDef& node : graph.node()) {
      add_inputs(id, number, node, numbers);
      proto::NodeDef rest;
      *rest.mutable_attr() = node.attr();
      database_.run("INSERT INTO Nodes VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    {id, number++, node.name(), node.op(), node.device(), SqlBlob{serialize_message(rest)}});
    }
    graph.clear_node();
    database_.run("INSERT OR REPLACE INTO Graphs VALUES (NULL, ?, ?, ?, ?)",
                  {run_, id, wall_time_now(), SqlBlob{serialize_message(graph)}});
  }

  SqliteDatabase database_;
  double started_ = wall_time_now();
  SqlValue experiment_;
  SqlValue run_;
  Tags tags_;
};

}  // namespace

std::unique_ptr<EventSink> open_summary_database(const PathGuard& guard, const std::string& uri,
                                                 const RunNames& names) {
  SqliteDatabase::check_access(guard, uri, SqliteDatabase::Mode::create);
  return std::make_unique<SummaryDatabase>(uri, names);
}

}  // namespace runnel
