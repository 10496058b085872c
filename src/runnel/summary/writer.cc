#include "runnel/summary/writer.h"

#include <filesystem>
#include <map>
#include <mutex>

#include "runnel/base/file.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/sources.h"
#include "runnel/summary/summaries.h"

namespace runnel::summary {
namespace {

std::shared_ptr<EventWriter> file_of(const std::string& folder, const EventWriterOptions& options) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<EventWriter>> open_files;

  create_folders(folder);
  std::error_code problem;
  const std::string real_folder = std::filesystem::canonical(folder, problem);
  if (problem) throw NotFound("cannot find folder '{}': {}", folder, problem.message());

  const std::scoped_lock lock(mutex);
  std::erase_if(open_files, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<EventWriter> file = open_files[real_folder].lock();
  // A file that has been deleted, as when logs are cleared between runs, would swallow the new run.
  if (!file || !file_exists(file->path())) {
    file = std::make_shared<EventWriter>(real_folder, options);
    open_files[real_folder] = file;
  }
  return file;
}

/// The value as an eager operand, in its own environment if it has one.
AnyOperand known(const Literal& value) {
  AnyOperand operand = detail::to_operand(value, DType::invalid, nullptr);
  if (!operand.is_eager()) {
    throw InvalidArgument("{} is in a graph and has no value to log. Fetch it, or a summary of it, and log that.",
                          operand);
  }
  return operand;
}

Options uncollected(int64_t max_outputs = 1) { return {.collection = "", .max_outputs = max_outputs}; }

}  // namespace

Writer::Writer(const std::string& folder, const EventWriterOptions& options) : file_(file_of(folder, options)) {}

void Writer::scalar(std::string_view tag, const Literal& value, int64_t step) const {
  add(summary::scalar(tag, known(value), uncollected()), step);
}

void Writer::histogram(std::string_view tag, const Literal& values, int64_t step) const {
  add(summary::histogram(tag, known(values), uncollected()), step);
}

void Writer::image(std::string_view tag, const Literal& images, int64_t step, int64_t max_outputs) const {
  add(summary::image(tag, known(images), uncollected(max_outputs)), step);
}

void Writer::audio(std::string_view tag, const Literal& clips, float sample_rate, int64_t step,
                   int64_t max_outputs) const {
  add(summary::audio(tag, known(clips), sample_rate, uncollected(max_outputs)), step);
}

void Writer::text(std::string_view tag, const Literal& strings, int64_t step) const {
  add(summary::text(tag, known(strings), uncollected()), step);
}

void Writer::tensor(std::string_view tag, const Literal& value, int64_t step, const SummaryMetadata& metadata) const {
  add(summary::tensor(tag, known(value), metadata, uncollected()), step);
}

void Writer::add(const Literal& summaries, int64_t step) const {
  const Operand<std::string> messages(known(summaries));
  Event event{.step = step, .kind = Event::Kind::summary};
  for (const std::string& message : messages.values()) {
    if (!summary_tags(message).empty()) event.content += message;
  }
  if (!event.content.empty()) write(event);
}

void Writer::graph(const Graph& graph, int64_t step) const {
  write({.step = step, .kind = Event::Kind::graph, .content = export_graph_def(graph)});
}

void Writer::session_log(const SessionLog& log, int64_t step) const {
  write({.step = step, .kind = Event::Kind::session_log, .content = serialize_session_log(log)});
}

}  // namespace runnel::summary
