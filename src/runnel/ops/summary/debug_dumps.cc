#include "runnel/ops/summary/debug_dumps.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/formats/event_files.h"
#include "runnel/formats/events.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/formats/wire_fields.h"
#include "runnel/graph/file_access.h"

namespace runnel {
namespace {

std::vector<std::string> dump_folders(const Attrs& attrs) {
  constexpr std::string_view file_scheme = "file://";
  std::vector<std::string> folders;
  for (const std::string& url : attrs.get<std::vector<std::string>>("debug_urls")) {
    if (url.starts_with("grpc://")) {
      throw Unimplemented("Runnel cannot send tensors to the debug server {:?}. Dump them to file://FOLDER.", url);
    }
    if (!url.starts_with(file_scheme)) throw InvalidArgument("the debug URL {:?} is not file://FOLDER", url);
    folders.push_back(url.substr(file_scheme.size()));
  }
  return folders;
}

std::string replaced(std::string text, char from, char to) {
  std::ranges::replace(text, from, to);
  return text;
}

/// The time in microseconds, which is part of a dump's name and so is never the same twice.
int64_t unique_microseconds() {
  static std::atomic<int64_t> latest = 0;
  const auto now = static_cast<int64_t>(wall_time_now() * 1e6);
  int64_t before = latest.load();
  while (!latest.compare_exchange_weak(before, std::max(now, before + 1))) {
  }
  return std::max(now, before + 1);
}

/// A `DebugEvent` message.
std::string debug_event(uint32_t field, std::string_view content) {
  return FieldWriter().real(1, wall_time_now()).message(field, content).take();
}

class TraceFiles final : public Object {
 public:
  TraceFiles(const std::string& prefix, std::string_view run_id, int64_t capacity)
      : capacity_(capacity), traces_(prefix + "graph_execution_traces", {.append = true}) {
    // The debugger's reader wants the whole set, though only Python has anything to put in these.
    for (const char* name : {"source_files", "stack_frames", "graphs", "execution"}) write_file(prefix + name, {});
    constexpr uint32_t metadata_field = 3;
    TFRecordWriter metadata(prefix + "metadata");
    metadata.write(debug_event(metadata_field, FieldWriter().text(2, "debug.Event:1").text(3, run_id).take()));
    metadata.close();
  }

  ~TraceFiles() override {
    try {
      for (const std::string& event : latest_) traces_.write(event);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the session is gone, so nobody is left to tell.
    }
  }

  std::string kind() const override { return "debug trace"; }

  void add(std::string event) {
    const std::scoped_lock lock(mutex_);
    if (capacity_ > 0) {
      if (std::ssize(latest_) == capacity_) latest_.pop_front();
      latest_.push_back(std::move(event));
    } else {
      traces_.write(event);
      traces_.flush();
    }
  }

 private:
  int64_t capacity_;
  std::mutex mutex_;
  TFRecordWriter traces_;
  std::deque<std::string> latest_;
};

}  // namespace

TensorDumper::TensorDumper(std::string_view op_name, const Attrs& attrs)
    : op_name_(op_name), folders_(dump_folders(attrs)), device_(attrs.get<std::string>("device_name")) {
  const std::string& name = attrs.get<std::string>("tensor_name");
  const std::vector<std::string_view> parts = split_text(name, ':');
  const std::optional<int> output = parts.size() == 2 ? parse_integer<int>(parts[1]) : 0;
  if (name.empty() || parts.size() > 2 || !output) {
    throw InvalidArgument("tensor_name must be NODE or NODE:OUTPUT, but it is {:?}", name);
  }
  node_ = parts[0];
  output_ = *output;
  if (const auto node = attrs.get_or<std::string>("io_of_node", ""); !node.empty()) {
    node_io_ = fmt::format("{}:{}:{}", replaced(node, '/', '-'), attrs.get<bool>("is_input") ? "in" : "out",
                           attrs.get<int64_t>("io_index"));
  }
}

std::string TensorDumper::relative_path(const KernelContext& c) const {
  if (node_io_.empty()) {
    const std::string device = replaced(replaced(device_, '/', ','), ':', '_');
    return fmt::format("_tfdbg_device_{}/{}_{}_{}", device, node_, output_, op_name_);
  }
  // A run has no number here, so the step counts this op's dumps.
  const auto dumps = c.state<std::atomic<int64_t>>([] { return std::make_shared<std::atomic<int64_t>>(0); });
  return fmt::format("node-io-dump/step-{}/{}", (*dumps)++, node_io_);
}

void TensorDumper::dump(const KernelContext& c, const Tensor& tensor) const {
  if (folders_.empty()) return;
  const std::string origin =
      fmt::format(R"({{"device":{:?},"outputSlot":{},"numChunks":1,"chunkIndex":0}})", device_, output_);
  const SummaryValue value{.tag = node_,
                           .content = tensor,
                           .metadata = SummaryMetadata{.plugin = "debugger", .plugin_content = origin},
                           .node_name = fmt::format("{}:{}:{}", node_, output_, op_name_)};
  const int64_t microseconds = unique_microseconds();  // Unlike other events, a dump has these for its time.
  const std::string event = serialize_event({.wall_time = static_cast<double>(microseconds),
                                             .kind = Event::Kind::summary,
                                             .content = serialize_summary({&value, 1})});
  const std::string name = fmt::format("{}_{}", relative_path(c), microseconds);
  for (const std::string& folder : folders_) {
    const std::string path = join_path(folder, name);
    PathGuard(c.resources()).check_write(path);
    create_folder_of(path);
    write_file(path, {event});
  }
}

TraceDumper::TraceDumper(const Attrs& attrs)
    : folders_(dump_folders(attrs)),
      run_id_(attrs.get<std::string>("tfdbg_run_id")),
      capacity_(attrs.get<int64_t>("circular_buffer_size")) {
  FieldWriter trace;
  trace.text(1, attrs.get<std::string>("tfdbg_context_id")).text(2, attrs.get<std::string>("op_name"));
  trace.integer(3, std::max<int64_t>(attrs.get<int64_t>("output_slot"), 0));
  trace_start_ = trace.integer(4, std::max<int64_t>(attrs.get<int64_t>("tensor_debug_mode"), 0)).take();
}

void TraceDumper::dump(const KernelContext& c, const Tensor& tensor) const {
  if (folders_.empty()) return;
  constexpr uint32_t trace_field = 10;
  constexpr std::string_view device = "/job:localhost/replica:0/task:0/device:CPU:0";
  const std::string event = debug_event(
      trace_field, trace_start_ + FieldWriter().message(5, serialize_tensor(tensor)).text(6, device).take());
  const PathGuard guard(c.resources());
  for (const std::string& folder : folders_) {
    const auto make = [&]() -> std::shared_ptr<Object> {
      const std::string prefix = join_path(folder, fmt::format("tfdbg_events.{}.", file_stamp()));
      guard.check_write(prefix);
      create_folder_of(prefix);
      return std::make_shared<TraceFiles>(prefix, run_id_, capacity_);
    };
    static_cast<TraceFiles&>(*c.resources().find_or_create("debug trace", "", folder, make)).add(event);
  }
}

}  // namespace runnel
