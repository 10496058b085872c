#pragma once

// TensorBoard's event files, and the `Event` and `Summary` messages in them.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A distribution. Bucket `i` holds `counts[i]` values, from `limits[i - 1]` up to but not including `limits[i]`.
struct Histogram {
  double min = 0;
  double max = 0;
  double count = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::vector<double> limits;
  std::vector<double> counts;
};

/// An image file, usually a PNG.
struct EncodedImage {
  int32_t height = 0;
  int32_t width = 0;
  int32_t channels = 0;
  std::string bytes;
};

/// A sound file, usually a WAV.
struct EncodedAudio {
  float sample_rate = 0;
  int64_t channels = 0;
  int64_t frames = 0;
  std::string bytes;
  std::string content_type;
};

/// Tells TensorBoard how to show a value.
struct SummaryMetadata {
  /// "scalars", "text", "histograms" and so on.
  std::string plugin;
  std::string plugin_content;
  std::string display_name;
  /// In Markdown.
  std::string description;
  /// 0 if unknown, or 1 for scalars, 2 for tensors and 3 for blobs.
  int32_t data_class = 0;
};

/// One named thing in a summary. TensorFlow 2 writes every kind as a `Tensor`, and names the kind in the metadata.
struct SummaryValue {
  std::string tag;
  std::variant<std::monostate, float, Histogram, EncodedImage, EncodedAudio, Tensor> content;
  std::optional<SummaryMetadata> metadata;
  /// What the oldest tensor summaries have in place of a tag.
  std::string node_name;
};

/// A binary `Summary` message. Two of them, joined, are one that holds the values of both.
std::string serialize_summary(std::span<const SummaryValue> values);
/// A binary `SummaryMetadata` message, as the ops for tensors take it.
std::string serialize_summary_metadata(const SummaryMetadata& metadata);
/// The inverses. Like the other parsers here, they throw `InvalidArgument` if the message is damaged.
std::vector<SummaryValue> parse_summary(std::string_view bytes);
SummaryMetadata parse_summary_metadata(std::string_view bytes);
/// The tags of a `Summary` message, whose tensors are left unread.
std::vector<std::string> summary_tags(std::string_view bytes);

/// A note on the course of training. After a `start`, TensorBoard drops what it has for that step and later ones.
struct SessionLog {
  enum class Status : uint8_t { unspecified, start, stop, checkpoint };

  Status status = Status::unspecified;
  std::string checkpoint_path;
  std::string message;
};

/// A binary `SessionLog` message, and its inverse.
std::string serialize_session_log(const SessionLog& log);
SessionLog parse_session_log(std::string_view bytes);

/// The seconds since the start of 1970 in UTC.
double wall_time_now();

/// One record of an event file.
struct Event {
  /// The numbers are those of the message's fields.
  enum class Kind : uint8_t {
    none = 0,
    file_version = 3,
    graph = 4,
    summary = 5,
    log_message = 6,
    session_log = 7,
    run_metadata = 8,
    meta_graph = 9,
  };

  double wall_time = wall_time_now();
  int64_t step = 0;
  Kind kind = Kind::none;
  /// A binary message of that kind, or the text of a file version.
  std::string content;
  /// The program that wrote the file, in its first event.
  std::string source;

  /// The values of a summary. An event of another kind has none.
  std::vector<SummaryValue> values() const;
};

/// A binary `Event` message, and its inverse.
std::string serialize_event(const Event& event);
Event parse_event(std::string_view bytes);

/// Whether TensorBoard takes the file for an event file: its name holds "tfevents".
bool is_event_file(std::string_view path);

/// How an event file is named, and how long events may wait in memory.
struct EventWriterOptions {
  /// Events are written out when more than this many wait.
  int64_t max_queue = 0;
  /// Or when one comes this long after the last writing. There is no thread that would do it sooner.
  std::chrono::milliseconds flush_period = std::chrono::minutes(2);
  std::string filename_suffix;
};

/// Starts a new event file in a folder, which it makes if need be. Any thread may write.
class EventWriter {
 public:
  explicit EventWriter(const std::string& folder, const EventWriterOptions& options = {});
  /// Flushes, but cannot report an error as `flush` does.
  ~EventWriter();
  EventWriter(const EventWriter&) = delete;
  EventWriter& operator=(const EventWriter&) = delete;

  const std::string& path() const;
  void write(const Event& event);
  /// Hands the waiting events to the system, so that readers see them.
  void flush();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Reads an event file, which may still be growing or may have been cut off.
class EventReader {
 public:
  explicit EventReader(std::string path);
  EventReader(EventReader&& other) noexcept;
  EventReader& operator=(EventReader&& other) noexcept;
  ~EventReader();

  /// Nothing if no further event is whole yet. A later call sees what has been written since.
  /// Throws `DataLoss` at a corrupt record.
  std::optional<Event> next();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// All the whole events of a file.
std::vector<Event> read_events(const std::string& path);

}  // namespace runnel
