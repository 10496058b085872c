#include "runnel/summary/accumulator.h"

#include <algorithm>
#include <filesystem>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/hash.h"
#include "runnel/base/text.h"
#include "runnel/formats/wire_fields.h"
#include "runnel/graph/sources.h"

namespace runnel::summary {
namespace {

/// Oldest first, since their names hold their times.
std::vector<std::string> event_files_at(const std::string& path) {
  if (!folder_exists(path)) return file_exists(path) ? std::vector{path} : std::vector<std::string>();
  std::vector<std::string> files;
  for (const std::string& name : list_folder(path)) {
    std::string file = join_path(path, name);
    if (is_event_file(name) && !folder_exists(file)) files.push_back(std::move(file));
  }
  std::ranges::sort(files);
  return files;
}

/// Reservoir sampling, but the newest point always stays until the next comes. The choice depends only on `seen`, so
/// series that were logged together keep the same steps.
template <class T>
void add_point(std::vector<Point<T>>& points, Point<T> point, size_t limit, uint64_t& seen) {
  if (limit > 0 && points.size() >= limit) {
    const uint64_t place = hash_combine(0, seen) % (seen + 1);
    points.erase(points.begin() + static_cast<ptrdiff_t>(std::min<uint64_t>(place, points.size() - 1)));
  }
  ++seen;
  points.push_back(std::move(point));
}

std::optional<double> as_number(const Tensor& tensor) {
  if (tensor.size() != 1 || !(floats | integers).contains(tensor.dtype())) return std::nullopt;
  return apply_op("Cast", {constant(tensor)}, {{"DstT", DType::float64}}).outputs[0].tensor().item<double>();
}

}  // namespace

Accumulator::Accumulator(std::string path, const AccumulatorOptions& options)
    : path_(std::move(path)), options_(options) {
  reload();
}

void Accumulator::reload() {
  for (const std::string& file : event_files_at(path_)) {
    if (run_.damage.contains(file)) continue;
    try {
      EventReader& reader = readers_.try_emplace(file, file).first->second;
      while (const std::optional<Event> event = reader.next()) add(*event);
    } catch (const Error& error) {
      if (error.code() != Code::data_loss && error.code() != Code::invalid_argument) throw;
      run_.damage[file] = error.message();
      readers_.erase(file);
    }
  }
}

void Accumulator::add(const Event& event) {
  if (!run_.start_time) run_.start_time = event.wall_time;
  for (SummaryValue& value : event.values()) add(event, std::move(value));
  if (event.kind == Event::Kind::graph) run_.graph = event.content;
  if (event.kind == Event::Kind::meta_graph) run_.meta_graph = event.content;
  if (event.kind == Event::Kind::run_metadata) {
    std::string tag;
    std::string message;
    FieldReader::for_each(event.content, "TaggedRunMetadata",
                          [&](FieldReader& field) { return field.text(1, tag) || field.text(2, message); });
    run_.run_metadata[tag] = std::move(message);
  }
  if (event.kind == Event::Kind::session_log && options_.drop_restarted_steps &&
      parse_session_log(event.content).status == SessionLog::Status::start) {
    drop_from(event.step);
  }
}

void Accumulator::add(const Event& event, SummaryValue value) {
  const std::string& tag = value.tag.empty() ? value.node_name : value.tag;
  if (value.metadata) run_.metadata.emplace(tag, *value.metadata);
  const auto keep = [&]<class T>(Series<T>& series, T content, size_t limit) {
    add_point(series[tag], {event.wall_time, event.step, std::move(content)}, limit, points_seen_[tag]);
  };
  if (const auto* number = std::get_if<float>(&value.content))
    keep(run_.scalars, double{*number}, options_.max_scalars);
  if (auto* histogram = std::get_if<Histogram>(&value.content)) {
    keep(run_.histograms, std::move(*histogram), options_.max_histograms);
  }
  if (auto* image = std::get_if<EncodedImage>(&value.content))
    keep(run_.images, std::move(*image), options_.max_images);
  if (auto* audio = std::get_if<EncodedAudio>(&value.content)) keep(run_.audio, std::move(*audio), options_.max_audio);
  if (const auto* tensor = std::get_if<Tensor>(&value.content)) {
    // Python writes a tag's metadata only with its first value.
    const auto metadata = run_.metadata.find(tag);
    const bool is_scalar = metadata != run_.metadata.end() && metadata->second.plugin == "scalars";
    const std::optional<double> number = is_scalar ? as_number(*tensor) : std::nullopt;
    number ? keep(run_.scalars, *number, options_.max_scalars) : keep(run_.tensors, *tensor, options_.max_tensors);
  }
}

void Accumulator::drop_from(int64_t step) {
  const auto drop = [&](auto& series) {
    for (auto& [tag, points] : series) {
      const size_t before = points.size();
      std::erase_if(points, [&](const auto& point) { return point.step >= step; });
      // What is left of a sample stands for as large a share of what was seen.
      if (before > 0) points_seen_[tag] = points_seen_[tag] * points.size() / before;
    }
  };
  drop(run_.scalars);
  drop(run_.histograms);
  drop(run_.images);
  drop(run_.audio);
  drop(run_.tensors);
}

void Multiplexer::add_run(const std::string& name, const std::string& path) {
  runs_.insert_or_assign(name, Accumulator(path, options_));
}

void Multiplexer::add_runs_under(const std::string& folder, const std::string& prefix) {
  prefixes_by_folder_[folder] = prefix;
  find_runs(folder, prefix);
}

void Multiplexer::find_runs(const std::string& folder, const std::string& prefix) {
  namespace fs = std::filesystem;
  std::vector<fs::path> folders{folder};
  std::error_code problem;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, problem);
  for (; entry != fs::recursive_directory_iterator(); entry.increment(problem)) {
    if (entry->is_directory(problem)) folders.push_back(entry->path());
  }
  for (const fs::path& path : folders) {
    const std::string name = prefix / path.lexically_relative(folder);
    if (!runs_.contains(name) && !event_files_at(path).empty()) add_run(name, path);
  }
}

void Multiplexer::reload() {
  for (auto& [name, run] : runs_) run.reload();
  for (const auto& [folder, prefix] : prefixes_by_folder_) find_runs(folder, prefix);
}

std::vector<std::string> Multiplexer::names() const {
  std::vector<std::string> names;
  names.reserve(runs_.size());
  for (const auto& [name, run] : runs_) names.push_back(name);
  return names;
}

const Run& Multiplexer::run(const std::string& name) const {
  const auto found = runs_.find(name);
  if (found == runs_.end()) throw NotFound("there is no run {:?}. The runs are: {}", name, comma_list(names()));
  return found->second.run();
}

}  // namespace runnel::summary
