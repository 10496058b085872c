#include <map>

#include "ops/data/stage_testing.h"
#include "runnel/base/folders.h"
#include "runnel/formats/events.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

AnyDataset with_options(const AnyDataset& input, const std::string& options) {
  return staged(input, "OptionsDataset", {}, {{"serialized_options", options}});
}

Tensor texts(const std::vector<std::string>& values) { return Tensor::from<std::string>(values, {std::ssize(values)}); }

Dataset<int64_t> doubled(const Dataset<int64_t>& input) {
  return input.map([](Operand<int64_t> x) { return x * 2; }, {.parallel = 0});
}

TEST(Hints, LeaveTheElementsAlone) {
  const AnyDataset input = doubled(range(3));
  for (const AnyDataset& hinted : {staged(input, "SinkDataset"), staged(input, "ModelDataset"),
                                   staged(input, "MaxIntraOpParallelismDataset", {count(1)})}) {
    expect_numbers(hinted, {0, 2, 4});
    expect_resumes(hinted);
  }
}

TEST(Hints, CheckTheirArguments) {
  expect_throws([] { eager_pass(staged(range(1), "MaxIntraOpParallelismDataset", {count(-1)})); }, "negative");
  expect_throws([] { eager_pass(staged(range(1), "PrivateThreadPoolDataset", {count(1 << 16)})); }, "0 to 65535");
  expect_throws([] { eager_pass(staged(range(1), "ModelDataset", {}, {{"cpu_budget", -1}})); }, "cpu_budget");
  expect_throws([] { eager_pass(with_options(range(1), "\x12\x05")); }, "not a serialized Options");
}

TEST(GetOptions, PutsLaterOptionsLast) {
  const std::string first = number_field(1, 1), second = number_field(4, 1), third = number_field(1, 0);
  const AnyDataset zipped = zip({with_options(range(1), first).take(1), with_options(range(1), second)});
  EXPECT_EQ(asked(with_options(zipped, third), "GetOptions").item<std::string>(), first + second + third);
  EXPECT_EQ(asked(range(1), "GetOptions").item<std::string>(), "");
}

TEST(GetOptions, VisitsASharedInputOnce) {
  AnyDataset dataset = with_options(range(1), number_field(1, 1));
  for (int i = 0; i < 8; ++i) dataset = dataset.concatenate(dataset);
  EXPECT_EQ(asked(dataset, "GetOptions").item<std::string>(), number_field(1, 1));
}

TEST(CheckPinned, FindsNothingPinned) {
  Eager eager;
  expect_throws<FailedPrecondition>([&] { apply_op("CheckPinned", {constant(eager, 1.0F)}); }, "not in pinned memory");
}

TEST(AssertNext, JudgesWhatFollows) {
  const AnyDataset asserted = staged(range(4), "AssertNextDataset", {texts({"FiniteSkip", "BatchV2"})});
  expect_numbers(with_options(asserted.skip(1), "").batch(2), {1, 2, 3});
  expect_throws([&] { eager_pass(asserted.take(1).batch(2)); },
                "FiniteSkip was asserted to come next, but it is a Take");
  expect_throws([&] { eager_pass(asserted.skip(1)); }, "BatchV2 was asserted to come next, but nothing does");
}

TEST(AssertPrev, JudgesWhatComesBefore) {
  const auto pass = [](const std::vector<std::string>& assertions) {
    return eager_pass(staged(range(4).shard(2, 1), "AssertPrevDataset", {texts(assertions)}));
  };
  const std::string shard = "name: 'ShardDataset' attr { key: 'require_non_empty' value { b: ";
  EXPECT_EQ(pass({shard + "false } }", "name: 'RangeDataset'"}), Numbers({1, 3}));
  expect_throws([&] { pass({shard + "true } }"}); }, "'require_non_empty' of the ShardDataset");
  expect_throws([&] { pass({"name: 'MapDataset'"}); }, "but it is a ShardDataset");
  expect_throws([&] { pass({"name: 'Shard'", "name: 'Range'", "name: 'Range'"}); }, "but nothing does");
  expect_throws([&] { pass({"{"}); }, "not a NameAttrList");
}

class Stats : public testing::Test {
 protected:
  void run(const AnyDataset& measured, const std::string& prefix = "") {
    const std::vector<Tensor> arguments{aggregator.tensor(), scalar(prefix), scalar<std::string>("")};
    const AnyIterator iterator = staged(measured, "SetStatsAggregatorDataset", arguments).iterator(eager);
    while (iterator.try_next()) {
    }
  }
  std::map<std::string, Histogram> histograms() const {
    std::map<std::string, Histogram> found;
    const Tensor summary = apply_op("StatsAggregatorSummary", {aggregator}).outputs[0].tensor();
    for (const SummaryValue& value : parse_summary(summary.item<std::string>())) {
      found[value.tag] = std::get<Histogram>(value.content);
    }
    return found;
  }

  Eager eager{{.threads = 2}};
  AnyOperand aggregator = apply_op(eager, "StatsAggregatorHandle").outputs[0];
};

TEST_F(Stats, CountBytesAndWaitsThroughBackgroundStages) {
  const AnyDataset sized = staged(range(5).batch(2), "BytesProducedStatsDataset", {scalar<std::string>("bytes")});
  run(staged(sized.prefetch(2).repeat(2), "LatencyStatsDataset", {scalar<std::string>("wait")}), "train");
  const auto found = histograms();
  EXPECT_EQ(found.at("train::bytes").sum, 2 * 5 * sizeof(int64_t));
  EXPECT_EQ(found.at("train::bytes").count, 6);
  EXPECT_EQ(found.at("train::wait").count, 6);
}

TEST_F(Stats, GoToASummaryWriterAtEachElement) {
  const TempFolder folder;
  const AnyOperand writer = apply_op(eager, "SummaryWriter").outputs[0];
  const auto attach = [&] { apply_op("StatsAggregatorSetSummaryWriter", {aggregator, writer}); };
  expect_throws<NotFound>(attach, "not open");
  const AnyOperand one = constant(eager, 1);
  apply_op("CreateSummaryFileWriter", {writer, constant(eager, folder.path()), one, one, constant(eager, "")});
  attach();
  run(staged(range(3).batch(2), "BytesProducedStatsDataset", {scalar<std::string>("bytes")}), "train");
  apply_op("CloseSummaryWriter", {writer});

  std::map<int64_t, double> sums;
  for (const Event& event : read_events(folder / list_folder(folder.path()).at(0))) {
    if (event.kind != Event::Kind::summary) continue;
    const SummaryValue value = parse_summary(event.content).at(0);
    EXPECT_EQ(value.tag, "train::bytes");
    sums[event.step] = std::get<Histogram>(value.content).sum;
  }
  EXPECT_EQ(sums, (std::map<int64_t, double>{{0, 2 * sizeof(int64_t)}, {1, 3 * sizeof(int64_t)}}));
}

TEST_F(Stats, CountFeaturesAndTheirValues) {
  const auto entry = [](int kind, const std::string& list) {
    return bytes_field(1, bytes_field(1, std::to_string(kind)) + bytes_field(2, bytes_field(kind, list)));
  };
  const std::string example = bytes_field(1, entry(1, bytes_field(1, "a") + bytes_field(1, "b")) +
                                                 entry(2, bytes_field(1, std::string(3 * sizeof(float), 0))) +
                                                 entry(3, bytes_field(1, "\x81\x01\x02") + number_field(1, 7)));
  run(staged(from_slices({texts({example, "", "\x0a\x09"})}), "FeatureStatsDataset", {scalar<std::string>("x")}));
  const auto found = histograms();
  EXPECT_EQ(found.at("x:features").count, 2);
  EXPECT_EQ(found.at("x:features").sum, 3);
  EXPECT_EQ(found.at("x:feature-values").sum, 2 + 3 + 3);
}

}  // namespace
}  // namespace runnel::data
