// Statistics of a pipeline's elements, gathered as histograms.

#include <algorithm>
#include <chrono>
#include <limits>
#include <map>

#include "runnel/formats/wire_fields.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/dataset.h"
#include "runnel/ops/data/settings.h"
#include "runnel/ops/summary/summary_values.h"
#include "runnel/ops/summary/summary_writer.h"

namespace runnel {
namespace datasets {
namespace {

/// Any thread may use it.
class StatsAggregator final : public Object {
 public:
  std::string kind() const override { return "stats aggregator"; }

  /// With a writer, it also writes the histogram so far, as that of `step`.
  void add(const std::string& tag, double value, int64_t step) {
    const std::scoped_lock lock(mutex_);
    HistogramBuilder& builder = histograms_[tag];
    builder.add(value);
    if (!writer_.valid()) return;
    const SummaryValue summary{.tag = tag, .content = builder.histogram()};
    object_of<SummaryWriterResource>(writer_).write(step, {&summary, 1});
  }
  std::string summary() const {
    const std::scoped_lock lock(mutex_);
    std::vector<SummaryValue> values;
    for (const auto& [tag, builder] : histograms_) values.push_back({.tag = tag, .content = builder.histogram()});
    return serialize_summary(values);
  }
  void set_writer(Tensor writer) {
    if (!object_of<SummaryWriterResource>(writer).is_open()) throw NotFound("the summary writer is not open");
    const std::scoped_lock lock(mutex_);
    writer_ = std::move(writer);
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, HistogramBuilder> histograms_;
  Tensor writer_;
};

}  // namespace

/// An aggregator, and what goes before the tags of one pipeline.
class StatsSink {
 public:
  StatsSink(Tensor handle, const std::string& prefix)
      : handle_(std::move(handle)), prefix_(prefix.empty() ? "" : prefix + "::") {}

  void add(const std::string& tag, double value, int64_t step) const { aggregator_.add(prefix_ + tag, value, step); }

 private:
  Tensor handle_;
  StatsAggregator& aggregator_ = object_of<StatsAggregator>(handle_);
  std::string prefix_;
};

namespace {

/// Takes a value for the histogram whose tag has this ending.
using Record = FunctionRef<void(const char*, double)>;
using Microseconds = std::chrono::duration<double, std::micro>;
/// Records what it finds of an element, and of the time that it took to come.
using Measure = void (*)(const Element&, Microseconds, Record);

class Measuring final : public Cursor {
 public:
  Measuring(Context& context, const Source& input, std::string tag, Measure measure)
      : input_(input, context), tag_(std::move(tag)), measure_(measure) {}

  bool next(Context& context, Element& element) override {
    if (!context.stats) return input_.next(context, element);
    const auto start = std::chrono::steady_clock::now();
    if (!input_.next(context, element)) return false;
    const int64_t step = step_++;
    measure_(element, std::chrono::steady_clock::now() - start,
             [&](const char* ending, double value) { context.stats->add(tag_ + ending, value, step); });
    return true;
  }
  void transfer(Archive& archive) override {
    archive(input_);
    archive.bounded(step_, std::numeric_limits<int64_t>::max() / 2);
  }

 private:
  Stream input_;
  std::string tag_;
  Measure measure_;
  int64_t step_ = 0;
};

Source measured(const Arguments& a, Measure measure) {
  return {{opener<Measuring>(a.input(), a.text("tag"), measure), count_from(a.input())}};
}

Source latency(Arguments& a) {
  return measured(a, [](const Element&, Microseconds wait, Record record) { record("", wait.count()); });
}

void measure_bytes(const Element& element, Microseconds /*wait*/, Record record) {
  size_t bytes = 0;
  for (const Tensor& component : element) {
    if (component.dtype() != DType::string) {
      bytes += component.byte_size();
      continue;
    }
    constexpr size_t string_header = 24;  // What TensorFlow counts for each.
    for (const std::string& text : component.values<std::string>()) bytes += string_header + text.size();
  }
  record("", static_cast<double>(bytes));
}

Source bytes_produced(Arguments& a) { return measured(a, measure_bytes); }

void for_each_message(std::string_view bytes, uint32_t number, FunctionRef<void(std::string_view)> use) {
  FieldReader::for_each(bytes, "Example", [&](FieldReader& field) { return field.message(number, use); });
}

/// The length of a `Feature`'s list, whose numbers may be packed or not.
int64_t values_in_feature(std::string_view feature) {
  enum Kind : uint8_t { bytes_list = 1, float_list, int64_list };
  const auto ends_varint = [](char byte) { return (byte & 0x80) == 0; };
  int64_t count = 0;
  for (const Kind kind : {bytes_list, float_list, int64_list}) {
    const auto add = [&](FieldReader& field) {
      std::string_view packed;
      const bool is_packed = kind != bytes_list && field.text(1, packed);
      if (!is_packed) count += field.number() == 1 ? 1 : 0;
      count += kind == float_list ? std::ssize(packed) / 4 : std::ranges::count_if(packed, ends_varint);
      return is_packed;
    };
    for_each_message(feature, kind, [&](std::string_view list) { FieldReader::for_each(list, "Example", add); });
  }
  return count;
}

void measure_example(std::string_view example, Record record) {
  constexpr uint32_t features_field = 1, entry_field = 1, value_field = 2;
  int64_t features = 0;
  int64_t values = 0;
  for_each_message(example, features_field, [&](std::string_view entries) {
    for_each_message(entries, entry_field, [&](std::string_view entry) {
      ++features;
      for_each_message(entry, value_field, [&](std::string_view feature) { values += values_in_feature(feature); });
    });
  });
  record(":features", static_cast<double>(features));
  record(":feature-values", static_cast<double>(values));
}

void measure_features(const Element& element, Microseconds /*wait*/, Record record) {
  for (const Tensor& component : element) {
    for (const std::string& example : component.values<std::string>()) {
      try {
        measure_example(example, record);
      } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch): a damaged record is its parser's to report.
      }
    }
  }
}

Source feature_stats(Arguments& a) {
  for (const TensorSpec& spec : a.dataset()->specs) {
    if (spec.dtype != DType::string)
      throw InvalidArgument("the elements must be serialized Examples, not {}", spec.dtype);
  }
  return measured(a, measure_features);
}

Source set_aggregator(Arguments& a) {
  a.text("counter_prefix");
  return with_settings(a.input(), {.stats = std::make_shared<StatsSink>(a.tensor("stats_aggregator"), a.text("tag"))});
}

void make_aggregator(Arguments& a) {
  ObjectName("stats aggregator", a.attrs(), /*handle_is_ref=*/false)
      .give_handle(a.kernel(), [] { return std::make_shared<StatsAggregator>(); }, [](const Object&) {});
}

void summarize(Arguments& a) { a.kernel().set_output(0, scalar(a.kernel().object<StatsAggregator>(0).summary())); }

void set_summary_writer(Arguments& a) { a.kernel().object<StatsAggregator>(0).set_writer(a.tensor("summary")); }

}  // namespace
}  // namespace datasets

OpTable dataset_stats_ops() {
  using namespace datasets;
  OpTable table{data_op("StatsAggregatorHandle", gives_scalars, make_aggregator),
                data_op("StatsAggregatorHandleV2", gives_scalars, make_aggregator),
                data_op("ExperimentalStatsAggregatorHandle", gives_scalars, make_aggregator),
                data_op("StatsAggregatorSummary", gives_scalars, summarize),
                data_op("ExperimentalStatsAggregatorSummary", gives_scalars, summarize),
                data_op("StatsAggregatorSetSummaryWriter", gives_scalars, set_summary_writer),
                dataset_op("FeatureStatsDataset", feature_stats)};
  add_dataset_ops(table, {"SetStatsAggregatorDataset", "ExperimentalSetStatsAggregatorDataset"}, set_aggregator);
  add_dataset_ops(table, {"LatencyStatsDataset", "ExperimentalLatencyStatsDataset"}, latency);
  add_dataset_ops(table, {"BytesProducedStatsDataset", "ExperimentalBytesProducedStatsDataset"}, bytes_produced);
  return table;
}

}  // namespace runnel
