#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "runnel/formats/events.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/literal.h"

namespace runnel::summary {

/// Logs one run for TensorBoard: `writer.scalar("loss", 0.3, step)`. Any thread may use it.
///
/// A value is a number, a string, a list, a `Tensor`, or an eager operand or variable, in the form that summaries.h
/// gives for its kind. TensorBoard follows one file of a run at a time, so the writers of a folder share one for as
/// long as any of them lives, with the options of the first.
class Writer {
 public:
  explicit Writer(const std::string& folder, const EventWriterOptions& options = {});

  /// The event file.
  const std::string& path() const { return file_->path(); }

  /// Each of these logs one value at `step`.
  void scalar(std::string_view tag, const Literal& value, int64_t step) const;
  void histogram(std::string_view tag, const Literal& values, int64_t step) const;
  void image(std::string_view tag, const Literal& images, int64_t step, int64_t max_outputs = 3) const;
  void audio(std::string_view tag, const Literal& clips, float sample_rate, int64_t step,
             int64_t max_outputs = 3) const;
  void text(std::string_view tag, const Literal& strings, int64_t step) const;
  void tensor(std::string_view tag, const Literal& value, int64_t step, const SummaryMetadata& metadata = {}) const;

  /// Logs serialized summaries, such as what a session fetched for `merge_all`. An empty one is left out.
  void add(const Literal& summaries, int64_t step) const;
  /// Logs a graph, for the Graphs tab.
  void graph(const Graph& graph, int64_t step = 0) const;
  /// Logs a start, a stop or a checkpoint. Give a start the first step that a resumed run will log again.
  void session_log(const SessionLog& log, int64_t step) const;
  /// Logs an event of any kind.
  void write(const Event& event) const { file_->write(event); }
  /// Needed only if the options let events wait.
  void flush() const { file_->flush(); }

 private:
  std::shared_ptr<EventWriter> file_;
};

}  // namespace runnel::summary
