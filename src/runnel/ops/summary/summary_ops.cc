// Both generations of summary ops. The first gives a serialized `Summary`, which the program fetches and writes. The
// second hands its values to a writer resource.

#include <set>

#include "runnel/base/file.h"
#include "runnel/formats/wire_fields.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/summary/summary_database.h"
#include "runnel/ops/summary/summary_values.h"
#include "runnel/ops/summary/summary_writer.h"

namespace runnel {
namespace {

using Values = std::vector<SummaryValue>;
using MakeValues = std::function<Values(const KernelContext&)>;

const std::string& text_at(const KernelContext& c, int input) { return c.input(input).item<std::string>(); }

/// A rule that wants each named input to be a scalar, and gives scalars. An empty name is an input of any shape.
auto scalars_rule(std::vector<std::string_view> names) {
  return [names = std::move(names)](ShapeContext& c) {
    for (int i = 0; i < std::ssize(names); ++i) {
      if (!names[i].empty()) c.with_rank(i, 0, names[i]);
    }
    for (int i = 0; i < c.output_count(); ++i) c.set_output(i, {});
  };
}

Values scalar_values(std::span<const std::string> tags, const Tensor& numbers) {
  Values values;
  for_blocks_of_doubles(numbers, [&](std::span<const double> block) {
    for (const double number : block) {
      values.push_back({.tag = tags[values.size()], .content = static_cast<float>(number)});
    }
  });
  return values;
}

// The first generation.

Kernel giving(MakeValues make) {
  return [make = std::move(make)](KernelContext& c) { c.set_output(0, scalar(serialize_summary(make(c)))); };
}

void scalar_rule(ShapeContext& c) {
  if (!c.shape(0).compatible_with(c.shape(1))) {
    throw InvalidArgument("there must be a tag for each value, but the tags' shape is {} and the values' is {}",
                          c.shape(0), c.shape(1));
  }
  c.set_output(0, {});
}

Kernel scalar_kernel(const Attrs& /*attrs*/) {
  return giving([](const KernelContext& c) { return scalar_values(c.input(0).values<std::string>(), c.input(1)); });
}

Kernel histogram_kernel(const Attrs& /*attrs*/) {
  return giving([](const KernelContext& c) { return Values{histogram_value(text_at(c, 0), c.input(1))}; });
}

Kernel image_kernel(const Attrs& attrs) {
  return giving(
      [count = attrs.get<int64_t>("max_images"), color = attrs.get<Tensor>("bad_color")](const KernelContext& c) {
        return image_values(text_at(c, 0), c.input(1), count, color, c.pool());
      });
}

Kernel audio_kernel(const Attrs& attrs) {
  return giving([count = attrs.get<int64_t>("max_outputs"),
                 fixed_rate = attrs.get_or("sample_rate", 0.0F)](const KernelContext& c) {
    const float rate = c.input_count() > 2 ? c.input(2).item<float>() : fixed_rate;
    return audio_values(text_at(c, 0), c.input(1), count, rate, c.pool());
  });
}

Kernel tensor_kernel(const Attrs& /*attrs*/) {
  return giving([](const KernelContext& c) {
    if (c.input_count() == 1) return Values{{.content = c.input(0), .node_name = std::string(c.node_name())}};
    return Values{tensor_value(text_at(c, 0), c.input(1), text_at(c, 2))};
  });
}

void merge_kernel(KernelContext& c) {
  std::string merged;
  std::set<std::string> tags;
  for (int i = 0; i < c.input_count(); ++i) {
    for (const std::string& summary : c.input(i).values<std::string>()) {
      for (const std::string& tag : summary_tags(summary)) {
        if (!tag.empty() && !tags.insert(tag).second) {
          throw InvalidArgument("two of the summaries have the tag {:?}. Give each its own.", tag);
        }
      }
      merged += summary;
    }
  }
  c.set_output(0, scalar(std::move(merged)));
}

// The second.

SummaryWriterResource& writer_of(const KernelContext& c) { return c.object<SummaryWriterResource>(0); }

Kernel writer_handle_kernel(const Attrs& attrs) {
  return [container = attrs.get<std::string>("container"),
          name = attrs.get<std::string>("shared_name")](KernelContext& c) {
    const auto make = [&]() -> std::shared_ptr<Object> { return std::make_shared<SummaryWriterResource>(name); };
    const bool is_shared = name != anonymous_name;
    Resource handle{is_shared ? c.resources().find_or_create("summary writer", container, name, make) : make()};
    c.set_output(0, scalar(std::move(handle)));
  };
}

class FileSink final : public EventSink {
 public:
  FileSink(const std::string& folder, const EventWriterOptions& options) : file_(folder, options) {}

  void write(const Event& event) override { file_.write(event); }
  void flush() override { file_.flush(); }

 private:
  EventWriter file_;
};

void open_file_kernel(KernelContext& c) {
  writer_of(c).open([&]() -> std::unique_ptr<EventSink> {
    const PathGuard guard(c, 1);
    // An open folder's files may be written, though the folder itself may not.
    if (!guard.trusts(text_at(c, 1))) guard.check_write(join_path(text_at(c, 1), "events.out.tfevents"));
    const EventWriterOptions options{.max_queue = c.input(2).as_index(),
                                     .flush_period = std::chrono::milliseconds(c.input(3).as_index()),
                                     .filename_suffix = text_at(c, 4)};
    return std::make_unique<FileSink>(text_at(c, 1), options);
  });
}

void open_database_kernel(KernelContext& c) {
  writer_of(c).open([&] {
    return open_summary_database(PathGuard(c, 1), text_at(c, 1),
                                 {.experiment = text_at(c, 2), .run = text_at(c, 3), .user = text_at(c, 4)});
  });
}

Kernel writing(MakeValues make) {
  return [make = std::move(make)](KernelContext& c) { writer_of(c).write(c.input(1).as_index(), make(c)); };
}

Kernel write_scalar_kernel(const Attrs& /*attrs*/) {
  return writing([](const KernelContext& c) {
    // TensorFlow takes the first element of any shape.
    if (c.input(3).size() == 0) throw InvalidArgument("the value must be a number, but it is {}", c.input(3));
    return scalar_values(c.input(2).values<std::string>(), c.input(3).view(0, {}));
  });
}

Kernel write_histogram_kernel(const Attrs& /*attrs*/) {
  return writing([](const KernelContext& c) { return Values{histogram_value(text_at(c, 2), c.input(3))}; });
}

Kernel write_image_kernel(const Attrs& attrs) {
  return writing([count = attrs.get<int64_t>("max_images")](const KernelContext& c) {
    return image_values(text_at(c, 2), c.input(3), count, c.input(4), c.pool());
  });
}

Kernel write_audio_kernel(const Attrs& attrs) {
  return writing([count = attrs.get<int64_t>("max_outputs")](const KernelContext& c) {
    return audio_values(text_at(c, 2), c.input(3), count, c.input(4).item<float>(), c.pool());
  });
}

Kernel write_tensor_kernel(const Attrs& /*attrs*/) {
  return writing([](const KernelContext& c) {
    SummaryValue value = tensor_value(text_at(c, 3), c.input(2), text_at(c, 4));
    if (text_at(c, 4).empty()) value.metadata.reset();
    return Values{std::move(value)};
  });
}

/// The ops that take serialized messages report a damaged one as `DataLoss`.
void parse_input(FunctionRef<void()> parse) {
  try {
    parse();
  } catch (const InvalidArgument& error) {
    throw_error(Code::data_loss, error.message());
  }
}

void write_raw_kernel(KernelContext& c) {
  Event event{.step = c.input(1).as_index(), .kind = Event::Kind::summary};
  for (const std::string& summary : c.input(2).values<std::string>()) {
    parse_input([&] { summary_tags(summary); });
    event.content += summary;
  }
  writer_of(c).write(event);
}

void write_graph_kernel(KernelContext& c) {
  parse_input([&] { FieldReader::for_each(text_at(c, 2), "GraphDef", [](FieldReader&) { return false; }); });
  writer_of(c).write({.step = c.input(1).as_index(), .kind = Event::Kind::graph, .content = text_at(c, 2)});
}

void import_kernel(KernelContext& c) {
  Event event;
  parse_input([&] { event = parse_event(text_at(c, 1)); });
  writer_of(c).write(event);
}

}  // namespace

OpTable summary_ops() {
  OpTable table{
      {.name = "ScalarSummary", .shape = scalar_rule, .kernel = scalar_kernel},
      {.name = "HistogramSummary", .shape = scalars_rule({"tag"}), .kernel = histogram_kernel},
      {.name = "ImageSummary", .shape = scalars_rule({"tag"}), .kernel = image_kernel},
      {.name = "AudioSummary", .shape = scalars_rule({"tag"}), .kernel = audio_kernel},
      {.name = "AudioSummaryV2", .shape = scalars_rule({"tag", "", "sample_rate"}), .kernel = audio_kernel},
      // Its result holds its node's name, so two of them must not be merged.
      {.name = "TensorSummary", .shape = scalars_rule({}), .kernel = tensor_kernel, .traits = {.impure = true}},
      {.name = "TensorSummaryV2", .shape = scalars_rule({"tag", "", "the metadata"}), .kernel = tensor_kernel},
      {.name = "MergeSummary", .shape = scalars_rule({}), .kernel = plain_kernel(merge_kernel)},

      {.name = "SummaryWriter", .shape = scalars_rule({}), .kernel = writer_handle_kernel},
      {.name = "CreateSummaryFileWriter",
       .shape = scalars_rule({"", "logdir", "max_queue", "flush_millis", "filename_suffix"}),
       .kernel = plain_kernel(open_file_kernel)},
      {.name = "CreateSummaryDbWriter",
       .shape = scalars_rule({"", "db_uri", "experiment_name", "run_name", "user_name"}),
       .kernel = plain_kernel(open_database_kernel)},
      {.name = "FlushSummaryWriter", .shape = scalars_rule({}), .kernel = plain_kernel([](KernelContext& c) {
                                                                  writer_of(c).flush();
                                                                })},
      {.name = "CloseSummaryWriter", .shape = scalars_rule({}), .kernel = plain_kernel([](KernelContext& c) {
                                                                  writer_of(c).close();
                                                                })},
      {.name = "WriteScalarSummary", .shape = scalars_rule({"", "step", "tag"}), .kernel = write_scalar_kernel},
      {.name = "WriteHistogramSummary", .shape = scalars_rule({"", "step", "tag"}), .kernel = write_histogram_kernel},
      {.name = "WriteImageSummary", .shape = scalars_rule({"", "step", "tag"}), .kernel = write_image_kernel},
      {.name = "WriteAudioSummary",
       .shape = scalars_rule({"", "step", "tag", "", "sample_rate"}),
       .kernel = write_audio_kernel},
      {.name = "WriteSummary",
       .shape = scalars_rule({"", "step", "", "tag", "summary_metadata"}),
       .kernel = write_tensor_kernel},
      {.name = "WriteRawProtoSummary", .shape = scalars_rule({"", "step"}), .kernel = plain_kernel(write_raw_kernel)},
      {.name = "WriteGraphSummary",
       .shape = scalars_rule({"", "step", "the graph"}),
       .kernel = plain_kernel(write_graph_kernel)},
      {.name = "ImportEvent", .shape = scalars_rule({"", "event"}), .kernel = plain_kernel(import_kernel)},

      {.name = "Timestamp", .shape = scalars_rule({}), .kernel = plain_kernel([](KernelContext& c) {
                                                         c.set_output(0, scalar(wall_time_now()));
                                                       })},
  };
  for (OpSpec& op : table) op.gradient = no_gradient;
  return table;
}

}  // namespace runnel
