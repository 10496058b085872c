// Readers, which give the records of files whose names they take from a queue. Input 0 of the ops that use one is its
// handle.

#include <charconv>

#include "runnel/formats/deflate.h"
#include "runnel/formats/lmdb.h"
#include "runnel/formats/record_readers.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/containers/queue.h"
#include "runnel/ops/io/reader.h"

namespace runnel {
namespace {

constexpr std::string_view reader_kind = "reader";

/// One record, whose key is the name of the work.
class SingleRecord final : public RecordSource {
 public:
  SingleRecord(std::string key, std::string value) : key_(std::move(key)), value_(std::move(value)) {}

  bool next(std::string& key, std::string& value) override {
    key.swap(key_);
    value.swap(value_);
    return true;
  }
  bool is_spent() const override { return true; }

 private:
  std::string key_;
  std::string value_;
};

/// A record's key is the path, a colon and a number: its offset in a TFRecord file, its line, or else its index.
template <class File>
class FileRecords final : public RecordSource {
 public:
  template <class... Options>
  explicit FileRecords(const std::string& path, const Options&... options)
      : file_(path, options...), prefix_(path + ":") {}

  bool next(std::string& key, std::string& value) override {
    const uint64_t number =
        std::is_same_v<File, TFRecordReader> ? file_.offset() : count_ + std::is_same_v<File, LineReader>;
    std::string_view record;
    if (!file_.next(record)) return false;
    ++count_;
    std::array<char, std::numeric_limits<uint64_t>::digits10 + 1> digits{};
    const std::string_view suffix(digits.begin(), std::to_chars(digits.begin(), digits.end(), number).ptr);
    key.reserve(prefix_.size() + suffix.size());
    key.assign(prefix_).append(suffix);
    value = record;
    return true;
  }
  Position position() const override { return {file_.offset(), count_}; }
  void seek(Position position) override {
    file_.seek(position.offset);
    count_ = position.count;
  }

 private:
  File file_;
  std::string prefix_;
  uint64_t count_ = 0;
};

class LmdbRecords final : public RecordSource {
 public:
  explicit LmdbRecords(const std::string& path) : database_(path) {}

  bool next(std::string& key, std::string& value) override {
    std::string_view stored_key;
    std::string_view stored_value;
    if (!database_.next(stored_key, stored_value)) return false;
    key = stored_key;
    value = stored_value;
    return true;
  }
  Position position() const override { return {.offset = database_.offset()}; }
  void seek(Position position) override { database_.seek(position.offset); }

 private:
  LmdbReader database_;
};

const std::string& readable(const std::string& path, Resources& resources) {
  PathGuard(resources).check_read(path);
  return path;
}

Reader::Open identity_opener(const Attrs& /*attrs*/) {
  return [](const std::string& work, Resources&) { return std::make_unique<SingleRecord>(work, work); };
}

Reader::Open whole_file_opener(const Attrs& /*attrs*/) {
  return [](const std::string& path, Resources& resources) {
    return std::make_unique<SingleRecord>(path, read_file(readable(path, resources)));
  };
}

Reader::Open text_line_opener(const Attrs& attrs) {
  const int64_t header_lines = attrs.get<int64_t>("skip_header_lines");
  if (header_lines < 0) throw InvalidArgument("skip_header_lines must not be negative, but it is {}", header_lines);
  return [header_lines](const std::string& path, Resources& resources) {
    auto lines = std::make_unique<FileRecords<LineReader>>(readable(path, resources), Compression::none,
                                                           LineReader::Returns::last);
    std::string key;
    std::string line;
    for (int64_t left = header_lines; left > 0 && lines->next(key, line);) --left;
    return lines;
  };
}

Reader::Open fixed_length_opener(const Attrs& attrs) {
  const FixedLengthLayout layout{.header = attrs.get<int64_t>("header_bytes"),
                                 .record = attrs.get<int64_t>("record_bytes"),
                                 .footer = attrs.get<int64_t>("footer_bytes"),
                                 .hop = attrs.get<int64_t>("hop_bytes")};
  layout.check();
  const Compression compression = compression_named_or_none(attrs.get_or<std::string>("encoding", ""));
  return [=](const std::string& path, Resources& resources) {
    return std::make_unique<FileRecords<FixedLengthReader>>(readable(path, resources), compression, layout);
  };
}

Reader::Open tfrecord_opener(const Attrs& attrs) {
  const Compression compression = compression_named_or_none(attrs.get<std::string>("compression_type"));
  return [=](const std::string& path, Resources& resources) {
    return std::make_unique<FileRecords<TFRecordReader>>(readable(path, resources), compression);
  };
}

Reader::Open lmdb_opener(const Attrs& /*attrs*/) {
  return [](const std::string& path, Resources& resources) {
    return std::make_unique<LmdbRecords>(readable(lmdb_data_file(path), resources));
  };
}

OpSpec maker_op(std::string_view name, Reader::Open (*opener)(const Attrs&)) {
  const bool handle_is_ref = !name.ends_with("V2");
  return {.name = name,
          .shape = [=](ShapeContext& c) { c.set_output(0, handle_is_ref ? Shape{2} : Shape{}); },
          .kernel = [=](const Attrs& attrs) -> Kernel {
            return [open = opener(attrs), object = ObjectName(reader_kind, attrs, handle_is_ref)](KernelContext& c) {
              object.give_handle(c, [&] { return std::make_shared<Reader>(open); }, [](const Object&) {});
            };
          },
          .gradient = no_gradient,
          .traits = {.names_resource = true}};
}

std::shared_ptr<Reader> reader_of(const KernelContext& c) { return named_object<Reader>(c, reader_kind); }

/// Takes a name from the queue in input 1, or else keeps this op's place in its line.
std::optional<std::string> dequeue_work(KernelContext& c) {
  using Turn = std::optional<Queue::Attempt>;
  Turn& turn = c.pending<Turn>([] { return std::make_shared<Turn>(); });
  if (!turn) {
    const std::shared_ptr<Queue> queue = named_object<Queue>(c, "queue", 1);
    const std::vector<TensorSpec>& components = queue->options().components;
    if (components.size() != 1 || components[0].dtype != DType::string) {
      throw InvalidArgument("a reader's queue must have one component, of strings, but this has {} and the first is {}",
                            components.size(), components[0].dtype);
    }
    turn.emplace(queue, Queue::Attempt::End::front, c.resources());
  }
  if (!turn->dequeue(1, 1)) return std::nullopt;
  const Tensor name = std::move(turn->held().front()[0]);
  turn->held().clear();
  turn.reset();
  if (name.size() != 1) throw InvalidArgument("each element of a reader's queue must be one string, not {}", name);
  return name.item<std::string>();
}

void read_records(KernelContext& c, int64_t count, bool as_scalars) {
  if (count < 0) throw InvalidArgument("num_records must not be negative, but it is {}", count);
  Reader::Records records = reader_of(c)->read(count, [&] { return dequeue_work(c); }, c.resources());
  if (records.keys.empty() && count > 0) return c.suspend();
  for (const int i : {0, 1}) {
    Tensor strings(DType::string, as_scalars ? Shape{} : Shape{std::ssize(records.keys)});
    std::ranges::move(i == 0 ? records.keys : records.values, strings.values<std::string>().begin());
    c.set_output(i, std::move(strings));
  }
}

void check_scalar_inputs(ShapeContext& c) {
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.is_ref(i)) c.with_rank(i, 0, "each input");
  }
}

void scalars_rule(ShapeContext& c) {
  check_scalar_inputs(c);
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, {});
}

void read_up_to_rule(ShapeContext& c) {
  check_scalar_inputs(c);
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, {unknown});
}

OpSpec user_op(std::string_view name, void (*kernel)(KernelContext&), void (*rule)(ShapeContext&)) {
  return {.name = name,
          .shape = rule,
          .kernel = plain_kernel(kernel),
          .gradient = no_gradient,
          .traits = {.blocks = name.starts_with("ReaderRead")}};
}

}  // namespace

OpTable reader_ops() {
  OpTable ops{maker_op("LMDBReader", lmdb_opener)};
  // Each V1 op is its V2 op under a shorter name, with the other form of handle.
  const auto add_both = [&](std::string_view name, const auto& make, auto... details) {
    ops.push_back(make(name, details...));
    ops.push_back(make(name.substr(0, name.rfind("V2")), details...));
  };
  add_both("IdentityReaderV2", maker_op, identity_opener);
  add_both("WholeFileReaderV2", maker_op, whole_file_opener);
  add_both("TextLineReaderV2", maker_op, text_line_opener);
  add_both("FixedLengthRecordReaderV2", maker_op, fixed_length_opener);
  add_both("TFRecordReaderV2", maker_op, tfrecord_opener);

  const auto add_user = [&](std::string_view name, void (*kernel)(KernelContext&),
                            void (*rule)(ShapeContext&) = scalars_rule) { add_both(name, user_op, kernel, rule); };
  add_user("ReaderReadV2", [](KernelContext& c) { read_records(c, 1, true); });
  add_user(
      "ReaderReadUpToV2", [](KernelContext& c) { read_records(c, c.input(2).as_index(), false); }, read_up_to_rule);
  add_user("ReaderNumRecordsProducedV2",
           [](KernelContext& c) { c.set_output(0, scalar(reader_of(c)->records_produced())); });
  add_user("ReaderNumWorkUnitsCompletedV2",
           [](KernelContext& c) { c.set_output(0, scalar(reader_of(c)->units_completed())); });
  add_user("ReaderResetV2", [](KernelContext& c) { reader_of(c)->reset(); });
  add_user("ReaderSerializeStateV2", [](KernelContext& c) { c.set_output(0, scalar(reader_of(c)->serialize())); });
  add_user("ReaderRestoreStateV2",
           [](KernelContext& c) { reader_of(c)->restore(c.input(1).item<std::string>(), c.resources()); });
  return ops;
}

}  // namespace runnel
