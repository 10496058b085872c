#include <cstdlib>

#include "ops/data/stage_testing.h"
#include "ops/data/storage_testing.h"

namespace runnel::data {
namespace {

using testing::ElementsAre;
using testing::SizeIs;
using testing::UnorderedElementsAreArray;

/// Has the process take itself for one rank of a job.
class AsRank {
 public:
  AsRank(int rank, int count) {
    setenv("OMPI_COMM_WORLD_RANK", std::to_string(rank).c_str(), 1);
    setenv("OMPI_COMM_WORLD_SIZE", std::to_string(count).c_str(), 1);
  }
  ~AsRank() {
    unsetenv("OMPI_COMM_WORLD_RANK");
    unsetenv("OMPI_COMM_WORLD_SIZE");
  }
  AsRank(const AsRank&) = delete;
  AsRank& operator=(const AsRank&) = delete;
};

const Shape any_shape = Shape::unknown_rank();

Operands with_service(Scope scope, const AnyOperand& first) {
  return {first, constant(scope, text("somewhere")), constant(scope, text("grpc"))};
}

/// The registration outlasts the environment that made it.
std::string registered(const AnyDataset& dataset, Attrs attrs = {}) {
  Eager eager;
  attrs.set("external_state_policy", 0);
  const Operands inputs = with_service(eager, dataset.handle(eager));
  return apply_op("RegisterDatasetV2", inputs, attrs).outputs[0].tensor().item<std::string>();
}

struct Reading {
  std::string mode = "parallel_epochs";
  std::string job;
  int64_t consumer = -1;
  int64_t consumers = -1;
};

AnyDataset served(const std::string& id, const Reading& reading = {}) {
  return AnyDataset(Pipeline([=](Scope scope) {
    const Attrs numbers{{"output_types", std::vector{DType::int64}}, {"output_shapes", std::vector{any_shape}}};
    const auto uncompress = [&](std::span<const AnyOperand> x) {
      return apply_op("UncompressElement", {x[0]}, numbers).outputs;
    };
    OpFunctions functions(scope);
    Attrs attrs = functions.attrs();
    attrs.set("uncompress_fn", functions.trace("uncompress", {{DType::variant, {}}}, uncompress).name);
    attrs.set("uncompress", true);
    Operands inputs;
    for (const Tensor& value : {text(id), text(reading.mode), text("somewhere"), text("grpc"), text(reading.job),
                                count(reading.consumer), count(reading.consumers), count(-1)}) {
      inputs.push_back(constant(scope, value));
    }
    inputs.push_back(apply_op(scope, "DummyIterationCounter", {}).outputs[0]);
    return apply_dataset_op(scope, "DataServiceDatasetV4", inputs, {{DType::int64, any_shape}}, attrs);
  }));
}

std::vector<Numbers> on_each_rank(int ranks, const std::string& id, const std::string& mode) {
  std::vector<Numbers> shares;
  for (int rank = 0; rank < ranks; ++rank) {
    const AsRank as_rank(rank, ranks);
    shares.push_back(eager_pass(served(id, {mode})));
  }
  return shares;
}

TEST(DataService, EachRankReadsTheWholeOrItsShare) {
  const std::string id = registered(range(5));
  expect_numbers(served(id), numbers_from(0, 5));
  for (const char* mode : {"parallel_epochs", ""}) {
    EXPECT_EQ(on_each_rank(2, id, mode), std::vector(2, numbers_from(0, 5)));
  }
  for (const std::string& mode : {std::string("distributed_epoch"), number_field(1, 1), number_field(1, 3)}) {
    EXPECT_THAT(on_each_rank(2, id, mode), ElementsAre(Numbers{0, 2, 4}, Numbers{1, 3}));
  }
  const std::string hinted = registered(staged(range(4), "ShardDataset", {count(-1), count(-1)}).take(1));
  EXPECT_THAT(on_each_rank(2, hinted, number_field(1, 5)), ElementsAre(Numbers{0}, Numbers{1}));
  expect_throws<NotFound>([&] { on_each_rank(2, id, number_field(1, 2)); }, "sharded by file");
}

TEST(DataService, ADistributedEpochHasEachRecordOnceWhateverThePipeline) {
  const auto unseeded = [](const AnyDataset& input) {
    return staged(input, "ShuffleDataset", {count(30), count(0), count(0)});
  };
  const auto thirty = [](const Operand<int64_t>&) { return range(30); };
  for (const AnyDataset& dataset : {unseeded(range(30)).batch(4), unseeded(range(30)).take(40),
                                    AnyDataset(range(99).take(30)), AnyDataset(range(1).flat_map(thirty))}) {
    Numbers all;
    for (const Numbers& share : on_each_rank(3, registered(dataset), "distributed_epoch")) {
      EXPECT_THAT(share, SizeIs(10));
      all.insert(all.end(), share.begin(), share.end());
    }
    EXPECT_THAT(all, UnorderedElementsAreArray(numbers_from(0, 30)));
  }
}

TEST(DataService, ElementsAreUncompressedIfTheMetadataSaysSo) {
  const auto compress = [](const Operand<int64_t>& x) {
    return apply_op("CompressElement", {x}).outputs[0].as<Variant>();
  };
  const std::string id = registered(range(4).map(compress), {{"metadata", number_field(2, 2)}});
  expect_numbers(served(id), numbers_from(0, 4));
  expect_throws([&] { eager_pass(served(registered(range(4).map(compress)))); }, "int64");
}

TEST(DataService, ARequestedIdKeepsItsFirstDataset) {
  const Attrs mine{{"requested_dataset_id", std::string("mine")}};
  EXPECT_EQ(registered(range(2), mine), "mine");
  EXPECT_EQ(registered(range(9), mine), "mine");
  EXPECT_EQ(eager_pass(served("mine")), numbers_from(0, 2));
  expect_throws([&] { registered(range(9).batch(2), mine); }, "other elements");
  expect_throws<NotFound>([] { eager_pass(served("yours")); }, "each process must register");
  expect_throws([] { eager_pass(served("mine", {"sometimes"})); }, "ProcessingModeDef");
  expect_throws([] { eager_pass(served("mine", {number_field(1, 6)})); }, "no sharding policy");
}

TEST(DataService, TheFirstVersionsHaveNumbersForIds) {
  const AnyDataset dataset(Pipeline([](Scope scope) {
    const Operands registering = with_service(scope, range(3).handle(scope));
    Operands inputs = with_service(scope, constant(scope, text("distributed_epoch")));
    inputs.insert(inputs.begin(), apply_op("RegisterDataset", registering, {{"external_state_policy", 2}}).outputs[0]);
    inputs.insert(inputs.end(), {constant(scope, text("")), constant(scope, count(1)),
                                 apply_op(scope, "DummyIterationCounter", {}).outputs[0]});
    return apply_dataset_op(scope, "DataServiceDataset", inputs, {{DType::int64, {}}});
  }));
  expect_numbers(dataset, numbers_from(0, 3));
}

TEST(DataService, TheConsumersOfAJobShareEachPass) {
  const std::string id = registered(range(4));
  Eager eager;
  const AnyDataset first = numbers_behind(served(id, {.job = "job"}).handle(eager));
  const AnyDataset second = numbers_behind(served(id, {.job = "job"}).handle(eager));
  const AnyIterator reader = first.iterator(eager);
  EXPECT_EQ(numbers_in(reader.next()), Numbers{0});
  EXPECT_EQ(rest_of(second.iterator(eager)), numbers_from(1, 4));
  EXPECT_EQ(rest_of(reader), Numbers{});
  EXPECT_EQ(rest_of(second.iterator(eager)), numbers_from(0, 4));
  EXPECT_EQ(rest_of(first.iterator(eager)), Numbers{});
  EXPECT_EQ(rest_of(served(id, {.job = "another"}).iterator(eager)), numbers_from(0, 4));
  expect_throws([&] { rest_of(served(id, {"distributed_epoch", "job"}).iterator(eager)); }, "sharding policy");
}

TEST(DataService, ConsumersInStepTakeTurns) {
  const std::string id = registered(range(5).repeat());
  const AsRank as_rank(1, 2);
  EXPECT_EQ(eager_pass(served(id, {"distributed_epoch", "job", 1, 3}).take(3)), (Numbers{1, 4, 2}));
  expect_throws([&] { eager_pass(served(id, {"", "job", 3, 3})); }, "index 3");
  expect_throws([&] { eager_pass(served(id, {"", "", 0, 3})); }, "job_name");
  expect_throws<FailedPrecondition>([] { eager_pass(served(registered(range(5)), {"", "job", 0, 2})); }, "has ended");
}

TEST(DataService, AnIteratorResumesInAnotherEnvironment) {
  const AsRank as_rank(1, 2);
  for (const char* job : {"", "job"}) {
    const auto made_anew = [&] {
      return served(registered(range(12).shuffle(9, {.seed = 3})), {"distributed_epoch", job}).repeat(3);
    };
    const Numbers all = eager_pass(made_anew());
    ASSERT_THAT(all, SizeIs(18));
    EXPECT_EQ(rest_after(made_anew(), state_after(made_anew(), 8)), Numbers(all.begin() + 8, all.end()));
  }
}

TEST(DataService, AConfinedSessionSeesOnlyWhatItRegistersOrIsOpenedTo) {
  const TempFolder folder;
  Graph graph;
  const Operation start = served(registered(range(2))).iterator(graph).initializer();
  Session session(graph);
  session.confine_files(folder.path());
  expect_throws<NotFound>([&] { session.run({}, start); }, "no dataset is registered");
  session.open_address("somewhere");
  session.run({}, start);
}

class DistributedSave : public testing::Test {
 protected:
  void save(const AnyDataset& dataset, int rank, int ranks) const {
    const AsRank as_rank(rank, ranks);
    Eager eager;
    apply_op("DistributedSave", {dataset.handle(eager), constant(eager, text(path)), constant(eager, text("anywhere"))},
             {{"metadata", bytes_field(1, "\"\n") + bytes_field(2, "AUTO")}});
  }
  Numbers numbers_in_chunk(const std::string& name) const {
    return eager_pass(scalars_of_op("SnapshotChunkDataset", {}, {text(path + "/chunks/" + name)},
                                    {{"compression", std::string("SNAPPY")}}));
  }

  TempFolder folder;
  std::string path = folder / "snapshot";
};

TEST_F(DistributedSave, IsDoneOnceEachRankHasWrittenItsPart) {
  save(range(5), 1, 2);
  EXPECT_FALSE(file_exists(path + "/DONE"));
  expect_throws<AlreadyExists>([&] { save(range(5), 1, 2); }, "Remove it");
  expect_throws<AlreadyExists>([&] { save(range(5), 0, 3); }, "Remove it");
  save(range(5), 0, 2);
  EXPECT_TRUE(file_exists(path + "/DONE"));
  EXPECT_EQ(numbers_in_chunk("chunk_0_0_3"), (Numbers{0, 2, 4}));
  EXPECT_EQ(numbers_in_chunk("chunk_1_0_2"), (Numbers{1, 3}));
  EXPECT_THAT(read_file(path + "/snapshot.metadata"),
              testing::EndsWith("element_spec: \"\\042\\012\"\ncompression: \"SNAPPY\"\n"));
}

TEST_F(DistributedSave, AFailureLeavesNoPartAndTellsTheOthers) {
  const Scalars failing = range(5).map([](const Operand<int64_t>& x) { return 6 / (3 - x); });
  expect_throws([&] { save(failing, 1, 2); }, "zero");
  EXPECT_THAT(paths_like(path + "/chunk[_s]*"), ElementsAre(path + "/chunks"));
  EXPECT_THAT(list_folder(path + "/chunks"), SizeIs(0));
  expect_throws<Aborted>([&] { save(failing, 0, 2); }, "zero");
}

}  // namespace
}  // namespace runnel::data
