#include <gmock/gmock.h>

#include <thread>

#include "runnel/base/file.h"
#include "runnel/formats/tfrecord.h"
#include "support/lmdb_files.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using Strings = std::vector<std::string>;
using testing::ElementsAre;

class ReaderOps : public testing::Test {
 protected:
  /// A V1 op that reads up to `count` records of the files, and so needs a session.
  AnyOperand batch_of(std::string_view op, const Attrs& attrs, const Strings& paths, int64_t count) {
    const AnyOperand queue =
        apply_op(graph, "FIFOQueue", {}, {{"component_types", std::vector{DType::string}}}).outputs[0];
    const Operation fill = apply_op("QueueEnqueueMany", {queue, constant<std::string>(graph, paths)}).operation;
    session.run({}, fill);
    session.run({}, apply_op("QueueClose", {queue}).operation);
    const AnyOperand reader = apply_op(graph, op, {}, attrs).outputs[0];
    return apply_op("ReaderReadUpTo", {reader, queue, constant(graph, count)}).outputs[1];
  }

  Strings run(const AnyOperand& records) {
    const Tensor result = session.run({}, records);
    return {result.values<std::string>().begin(), result.values<std::string>().end()};
  }

  std::string write_records(const std::string& name, const Strings& records) const {
    TFRecordWriter writer(folder / name);
    for (const std::string& record : records) writer.write(record);
    writer.close();
    return folder / name;
  }

  TempFolder folder;
  Graph graph;
  Session session{graph};
};

TEST_F(ReaderOps, FixedLengthRecordsComeAFileAtATime) {
  write_file(folder / "a", {"#aabb"});
  write_file(folder / "empty", {});
  const AnyOperand batch = batch_of("FixedLengthRecordReader", {{"record_bytes", 2}, {"header_bytes", 1}},
                                    {folder / "a", folder / "empty", folder / "absent", folder / "a"}, 3);
  EXPECT_THAT(run(batch), ElementsAre("aa", "bb"));
  expect_throws<NotFound>([&] { run(batch); }, "absent");
  EXPECT_THAT(run(batch), ElementsAre("aa", "bb"));
  expect_throws<OutOfRange>([&] { run(batch); }, "closed");
}

TEST_F(ReaderOps, LmdbGivesValuesInOrderOfKey) {
  write_lmdb(folder.path(), {{"b", "2"}, {"a", "1"}});
  const AnyOperand batch = batch_of("LMDBReader", {}, {folder.path(), folder / "data.mdb"}, 5);
  EXPECT_THAT(run(batch), ElementsAre("1", "2"));
  EXPECT_THAT(run(batch), ElementsAre("1", "2"));
}

TEST_F(ReaderOps, GoodRecordsComeBeforeTheError) {
  const std::string path = write_records("a", {"good", std::string(100, 'x')});
  cut_in_half(path);
  const AnyOperand batch = batch_of("TFRecordReader", {}, {path}, 5);
  EXPECT_THAT(run(batch), ElementsAre("good"));
  expect_throws<DataLoss>([&] { run(batch); }, "offset 20");
}

TEST_F(ReaderOps, ThreadsShareTheRecords) {
  const AnyOperand batch = batch_of("TFRecordReader", {}, Strings(10, write_records("a", {"1", "2", "3", "4"})), 1);
  Strings other;
  std::thread thread([&] {
    for (int i = 0; i < 20; ++i) other.push_back(run(batch)[0]);
  });
  Strings all;
  for (int i = 0; i < 20; ++i) all.push_back(run(batch)[0]);
  thread.join();
  all.insert(all.end(), other.begin(), other.end());
  for (const char* record : {"1", "2", "3", "4"}) EXPECT_EQ(std::ranges::count(all, record), 10);
}

TEST_F(ReaderOps, AConfinedSessionOpensNothingElsewhere) {
  const std::string path = write_records("a", {"secret"});
  create_folders(folder / "model");
  session.confine_files(folder / "model", false);
  for (const char* op : {"WholeFileReader", "TextLineReader", "TFRecordReader", "LMDBReader"}) {
    expect_throws<PermissionDenied>([&] { run(batch_of(op, {}, {path}, 1)); }, path);
  }
  const AnyOperand records = apply_op(graph, "RecordInput", {}, {{"file_pattern", path}}).outputs[0];
  expect_throws<PermissionDenied>([&] { run(records); }, path);
  const Attrs schema{{"message_type", "M"},
                     {"descriptor_source", path},
                     {"field_names", Strings{}},
                     {"output_types", std::vector<DType>{}}};
  expect_throws<PermissionDenied>([&] { run(apply_op("DecodeProtoV2", {constant(graph, "")}, schema).outputs[0]); },
                                  path);
}

TEST_F(ReaderOps, RecordInputGivesEachRecordOnceAnEpoch) {
  write_records("part-0", {"a", "b", "c", "d"});
  write_records("part-1", {});
  write_records("more", {"e", "f", "g"});
  const auto input = [&](const std::string& pattern) {
    return apply_op(graph, "RecordInput", {},
                    {{"file_pattern", pattern}, {"batch_size", 7}, {"file_buffer_size", 3}, {"file_parallelism", 2}})
        .outputs[0];
  };
  const AnyOperand batch = input(folder / "part-*," + folder / "more");
  const Strings first = run(batch);
  const Strings second = run(batch);
  EXPECT_NE(first, second);
  EXPECT_THAT(first, testing::UnorderedElementsAre("a", "b", "c", "d", "e", "f", "g"));
  EXPECT_THAT(second, testing::UnorderedElementsAreArray(first));
  expect_throws<OutOfRange>([&] { run(input(folder / "part-1")); }, "no records");
  expect_throws<NotFound>([&] { run(input(folder / "absent")); }, "no file fits");
}

}  // namespace
}  // namespace runnel
