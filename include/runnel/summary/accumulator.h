#pragma once

// Reads runs back from their event files.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runnel/formats/events.h"

namespace runnel::summary {

/// A value, and when it was logged.
template <class T>
struct Point {
  double wall_time = 0;
  int64_t step = 0;
  T value;
};

/// For each tag, its points in the order in which they were logged.
template <class T>
using Series = std::map<std::string, std::vector<Point<T>>>;

/// All that has been read of one run.
struct Run {
  /// Those of both generations of ops.
  Series<double> scalars;
  Series<Histogram> histograms;
  Series<EncodedImage> images;
  Series<EncodedAudio> audio;
  /// Text too, and all but the scalars of Python's TensorFlow 2.
  Series<Tensor> tensors;
  /// The first that each tag came with.
  std::map<std::string, SummaryMetadata> metadata;
  /// The latest binary `GraphDef` and `MetaGraphDef`, or empty.
  std::string graph;
  std::string meta_graph;
  /// Binary `RunMetadata` messages by tag.
  std::map<std::string, std::string> run_metadata;
  /// The wall time of the first event.
  std::optional<double> start_time;
  /// What is wrong with each file that has a corrupt record. The events before that record have been read.
  std::map<std::string, std::string> damage;
};

/// What an `Accumulator` keeps.
struct AccumulatorOptions {
  /// The most points for each tag, or 0 for all. Past that it keeps the latest, and an even sample of the others.
  size_t max_scalars = 0;
  size_t max_histograms = 0;
  size_t max_images = 0;
  size_t max_audio = 0;
  size_t max_tensors = 0;
  /// Whether the start of a session drops the points from its step on, which a run that crashed has left behind.
  bool drop_restarted_steps = true;
};

/// Gathers one run: `Accumulator(folder).run().scalars.at("loss")`.
class Accumulator {
 public:
  /// Reads an event file, or those in a folder, which need not exist yet.
  explicit Accumulator(std::string path, const AccumulatorOptions& options = {});

  /// Reads what has been written since, in new files too.
  void reload();

  const Run& run() const& { return run_; }
  Run run() && { return std::move(run_); }

 private:
  void add(const Event& event);
  void add(const Event& event, SummaryValue value);
  void drop_from(int64_t step);

  std::string path_;
  AccumulatorOptions options_;
  std::map<std::string, EventReader> readers_;
  std::map<std::string, uint64_t> points_seen_;
  Run run_;
};

/// Gathers many runs by name, as TensorBoard does.
class Multiplexer {
 public:
  explicit Multiplexer(const AccumulatorOptions& options = {}) : options_(options) {}

  /// Reads one run, in place of any of that name.
  void add_run(const std::string& name, const std::string& path);
  /// Reads each folder under `folder` that has event files, now and at each `reload`. A run's name is its path from
  /// there, or "." for the folder itself, after "prefix/" if there is a prefix.
  void add_runs_under(const std::string& folder, const std::string& prefix = {});
  /// Reads what has been written since, in new runs too.
  void reload();

  /// In sorted order.
  std::vector<std::string> names() const;
  /// Throws `NotFound`.
  const Run& run(const std::string& name) const;

 private:
  void find_runs(const std::string& folder, const std::string& prefix);

  AccumulatorOptions options_;
  std::map<std::string, std::string> prefixes_by_folder_;
  std::map<std::string, Accumulator> runs_;
};

}  // namespace runnel::summary
