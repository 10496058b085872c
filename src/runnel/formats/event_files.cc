#include "runnel/formats/event_files.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <mutex>

#include "runnel/base/file.h"
#include "runnel/formats/events.h"
#include "runnel/formats/tfrecord.h"

namespace runnel {
namespace {

using Clock = std::chrono::steady_clock;

std::string new_event_path(const std::string& folder, std::string_view suffix) {
  if (suffix.find('/') != std::string_view::npos) {
    throw InvalidArgument("the suffix {:?} of an event file's name must not hold a slash", suffix);
  }
  // The count is padded so that the files of one second sort in the order in which they were made.
  static std::atomic<uint64_t> files_started = 0;
  const std::string_view dot = suffix.empty() || suffix.starts_with('.') ? "" : ".";
  if (!folder.empty()) create_folders(folder);
  return join_path(
      folder, fmt::format("events.out.tfevents.{}.{}.{:04}{}{}", file_stamp(), getpid(), files_started++, dot, suffix));
}

}  // namespace

std::string file_stamp() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{:010}.{}", static_cast<int64_t>(wall_time_now()), host.data());
}

bool is_event_file(std::string_view path) {
  return path.substr(path.rfind('/') + 1).find("tfevents") != std::string_view::npos;
}

struct EventWriter::State {
  State(const std::string& folder, const EventWriterOptions& options)
      : options(options), path(new_event_path(folder, options.filename_suffix)), records(path, {.append = true}) {}

  void flush() {
    records.flush();
    waiting = 0;
    last_flush = Clock::now();
  }

  const EventWriterOptions options;
  const std::string path;
  std::mutex mutex;
  TFRecordWriter records;
  int64_t waiting = 0;
  Clock::time_point last_flush;
};

EventWriter::EventWriter(const std::string& folder, const EventWriterOptions& options)
    : state_(std::make_unique<State>(folder, options)) {
  // Version 2 says that a restart is marked by a session log, and not by a step that goes back.
  write({.kind = Event::Kind::file_version, .content = "brain.Event:2", .source = "runnel"});
  flush();
}

EventWriter::~EventWriter() = default;

const std::string& EventWriter::path() const { return state_->path; }

void EventWriter::write(const Event& event) {
  const std::string record = serialize_event(event);
  const std::scoped_lock lock(state_->mutex);
  state_->records.write(record);
  const auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(Clock::now() - state_->last_flush);
  if (++state_->waiting > state_->options.max_queue || waited >= state_->options.flush_period) state_->flush();
}

void EventWriter::flush() {
  const std::scoped_lock lock(state_->mutex);
  state_->flush();
}

struct EventReader::State {
  /// False at the end of the file as it was when it was opened, or at a record that was not whole then. The file is
  /// closed there, so that the readers of many finished runs hold no descriptors.
  bool next_record(std::string_view& record) {
    if (!records) {
      TFRecordReader fresh(path);
      fresh.seek(offset);
      records = std::move(fresh);
    }
    offset = records->offset();
    try {
      if (records->next(record)) return true;
    } catch (const CutOff&) {  // NOLINT(bugprone-empty-catch): the rest may yet be written.
    }
    records.reset();
    return false;
  }

  std::string path;
  std::optional<TFRecordReader> records{std::in_place, path};
  uint64_t offset = 0;  // Of the record that was last asked for.
};

EventReader::EventReader(std::string path) : state_(new State{.path = std::move(path)}) {}
EventReader::EventReader(EventReader&& other) noexcept = default;
EventReader& EventReader::operator=(EventReader&& other) noexcept = default;
EventReader::~EventReader() = default;

std::optional<Event> EventReader::next() {
  std::string_view record;
  // The second try sees the file at its present length.
  if (!state_->next_record(record) && !state_->next_record(record)) return std::nullopt;
  try {
    return parse_event(record);
  } catch (const InvalidArgument&) {
    throw DataLoss("the record at offset {} of '{}' is not an event", state_->offset, state_->path);
  }
}

std::vector<Event> read_events(const std::string& path) {
  std::vector<Event> events;
  EventReader reader(path);
  while (std::optional<Event> event = reader.next()) events.push_back(std::move(*event));
  return events;
}

}  // namespace runnel
