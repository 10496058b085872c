#include <gmock/gmock.h>

#include <limits>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/events.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/formats/tfrecord.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::SizeIs;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

Tensor mixed() { return array_of({2, 4}, {-infinity, -3, 0, 0, 1, 7, not_a_number, not_a_number}); }

std::vector<std::string> urls(const std::string& folder) { return {"file://" + folder}; }

std::vector<std::string> matching(const std::string& pattern) {
  return paths_matching(pattern, [](const std::string&) {});
}

TEST(DebugOps, CountAndDescribeATensor) {
  const Attrs named{{"tensor_name", "x:0"}};
  expect_op(named_op("Copy"), texts({"a", "b"}), texts({"a", "b"}));
  expect_op(named_op("DebugNanCount", named), mixed(), longs({2}));
  expect_op(named_op("DebugNumericSummary", named), mixed(),
            tensor<double>({1, 8, 2, 1, 1, 2, 2, 0, -3, 7, 1, 10.8, 1, 2, 2, 4}));
  expect_op(named_op("DebugNumericSummary", {{"tensor_name", "x"}, {"lower_bound", -3.0F}, {"upper_bound", 5.0F}}),
            mixed(), tensor<double>({1, 8, 2, 2, 0, 2, 1, 1, -3, 7, 1, 10.8, 1, 2, 2, 4}));
  expect_op(named_op("DebugIdentity", {{"tensor_name", "x"}, {"gated_grpc", true}}), mixed(), zeros<float>({0}));
  expect_error<InvalidArgument>(named_op("DebugIdentity", {{"tensor_name", "a:b"}}), mixed(), "NODE:OUTPUT");
}

TEST(DebugOps, CountThroughWholeBlocksAndATail) {
  Tensor values = zeros<float>({1000});
  for (const int place : {0, 255, 256, 999}) values.values<float>()[place] = not_a_number;
  const auto count = named_op("DebugNanCount", {{"tensor_name", "x"}});
  expect_op(count, values, longs({4}));
  expect_op([&](auto x) { return count(cast<double>(x)); }, values, longs({4}));
}

TEST(DebugOps, EachModeGivesItsOwnReport) {
  const auto in_mode = [](int mode) {
    return named_op("DebugNumericSummaryV2", {{"tensor_debug_mode", mode}, {"tensor_id", 9}});
  };
  expect_op(in_mode(2), mixed(), tensor<float>({9, 1}));
  expect_op(in_mode(2), tensor<float>({3e38F, 3e38F, -1.0F}), tensor<float>({9, 0}));
  expect_op(in_mode(2), tensor<double>({1.0, -double{infinity}}), tensor<float>({9, 1}));
  expect_op(in_mode(2), zeros<Half>({0}), tensor<float>({9, 0}));
  expect_op(in_mode(2), tensor<int32_t>({7}), tensor<float>({9, 0}));
  expect_op(in_mode(3), mixed(), tensor<float>({9, 8, 1, 0, 2}));
  expect_op(in_mode(4), mixed(), tensor<float>({9, -1, 1, 2, 8, 1, 0, 2, 1, 2, 2}));
  expect_op(in_mode(5), zeros<bool>({2, 1, 1, 1, 1, 1, 3}), tensor<float>({9, 10, 7, 6, 1, 1, 1, 1, 1, 3}));
  expect_op(in_mode(8), mixed(), tensor<float>({-infinity, 0.0F, not_a_number}));
  expect_error<Unimplemented>(in_mode(6), mixed(), "must be 2, 3, 4, 5 or 8");
}

TEST(DebugOps, DumpEachValueToAFileOfItsOwn) {
  const TempFolder folder;
  const Attrs attrs{
      {"device_name", "/job:a/device:CPU:0"}, {"tensor_name", "x/y:1"}, {"debug_urls", urls(folder.path())}};
  for (int i = 0; i < 2; ++i) apply_op("DebugIdentity", {constant(i)}, attrs);
  const std::vector<std::string> dumps = matching(folder / "_tfdbg_device_,job_a,device_CPU_0/x/y_1_DebugIdentity_*");
  ASSERT_THAT(dumps, SizeIs(2));
  const SummaryValue value = parse_event(read_file(dumps[1])).values().at(0);
  EXPECT_EQ(value.node_name, "x/y:1:DebugIdentity");
  expect_near(std::get<Tensor>(value.content), scalar(1));

  Attrs muted = attrs;
  muted.set("mute_if_healthy", true);
  apply_op("DebugNumericSummary", {constant(1.0F)}, muted);
  apply_op("DebugNumericSummary", {constant(mixed())}, muted);
  EXPECT_THAT(matching(folder / "*/x/*NumericSummary*"), SizeIs(1));

  Attrs placed = attrs;
  placed.set("io_of_node", "p/q");
  apply_op("DebugIdentityV3", {constant(1)}, placed);
  EXPECT_THAT(matching(folder / "node-io-dump/step-*/p-q:out:-1_*"), SizeIs(1));
}

TEST(DebugOps, ATraceKeepsTheLatestValues) {
  const TempFolder folder;
  {
    Eager eager;
    const Attrs attrs{{"debug_urls", urls(folder.path())}, {"circular_buffer_size", 2}};
    for (int i = 0; i < 5; ++i) apply_op("DebugIdentityV2", {constant(eager, i)}, attrs);
  }
  EXPECT_THAT(matching(folder / "tfdbg_events.*"), SizeIs(6));
  std::vector<std::string> traces;
  for (const std::string_view record : TFRecordReader(matching(folder / "*.graph_execution_traces").at(0))) {
    traces.emplace_back(record);
  }
  EXPECT_THAT(traces, ElementsAre(HasSubstr(serialize_tensor(scalar(3))), HasSubstr(serialize_tensor(scalar(4)))));
}

TEST(DebugOps, SayThatTheyCannotReachAServer) {
  const Attrs attrs{{"tensor_name", "x"}, {"debug_urls", std::vector<std::string>{"grpc://debugger.invalid:1"}}};
  expect_error<Unimplemented>(named_op("DebugIdentity", attrs), mixed(), "Dump them to file://FOLDER");
}

}  // namespace
}  // namespace runnel
