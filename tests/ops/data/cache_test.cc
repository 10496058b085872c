#include <filesystem>

#include "ops/data/storage_testing.h"
#include "runnel/formats/checkpoint_writer.h"

namespace runnel::data {
namespace {

using testing::IsEmpty;
using testing::SizeIs;

TEST(MemoryCache, ReplaysTheFirstWholePass) {
  const Scalars cached = ever_new(3).cache();
  EXPECT_EQ(eager_pass(cached.take(2)), (Numbers{0, 1}));
  expect_numbers(range(0).cache().repeat(2), {});
  EXPECT_EQ(eager_pass(cached.repeat(2)), (Numbers{2, 3, 4, 2, 3, 4}));
  EXPECT_EQ(eager_pass(cached), (Numbers{2, 3, 4}));
}

TEST(MemoryCache, IsWholeOnceAKnownLengthIsReached) {
  const Scalars cached = zip(range(2), ever_new(9)).map([](auto, auto x) { return x; }, {.parallel = 0});
  const Scalars counted = scalars_of_op("AssertCardinalityDataset", {cached}, {longs(2)}).cache();
  EXPECT_EQ(eager_pass(counted.take(2).repeat(2)), (Numbers{0, 1, 0, 1}));
}

TEST(MemoryCache, LastsWhenAGraphsIteratorIsRestarted) {
  Graph graph;
  const AnyIterator iterator = ever_new(2).cache().iterator(graph);
  const std::vector<AnyOperand> element = iterator.next();
  Session session(graph);
  for (int epoch = 0; epoch < 2; ++epoch) {
    session.run({}, iterator.initializer());
    EXPECT_EQ(rest_in(session, element), (Numbers{0, 1}));
  }
}

TEST(MemoryCache, IsRestoredWithItsIteratorInAnyPass) {
  const auto make = [] { return range(5).shuffle(5, {.seed = 1}).cache().repeat(3); };
  const Numbers all = eager_pass(make());
  for (int64_t taken = 0; taken <= std::ssize(all); ++taken) {
    EXPECT_EQ(rest_after(make(), state_after(make(), taken)), Numbers(all.begin() + taken, all.end())) << taken;
  }
}

TEST(MemoryCache, AResourceIsSharedByItsDatasetsAndOutlastsItsDeleter) {
  Eager eager;
  const Operands made = apply_op(eager, "AnonymousMemoryCache").outputs;
  const auto through_cache = [&](const AnyDataset& input) {
    return scalars_of_op("CacheDatasetV2", {input}, {text(""), made[0].tensor()});
  };
  EXPECT_EQ(eager_pass(through_cache(range(2))), (Numbers{0, 1}));
  const Scalars other = through_cache(range(7, 9));
  apply_op("DeleteMemoryCache", {made[0], made[1]});
  EXPECT_EQ(eager_pass(other), (Numbers{0, 1}));
}

class FileCache : public testing::Test {
 protected:
  std::vector<std::string> runs() const { return paths_like(prefix + ".cache/[0-9]*"); }

  TempFolder folder;
  std::string prefix = folder / "numbers";
};

TEST_F(FileCache, ALaterPipelineReadsWhatTheFirstWrote) {
  EXPECT_EQ(eager_pass(range(4).cache(prefix)), numbers_from(0, 4));
  expect_numbers(range(10, 14).cache(prefix), numbers_from(0, 4));
  expect_throws([&] { eager_pass(from_slices<int32_t>({1}).cache(prefix)); }, "holds elements of (int64)");
  expect_numbers(range(0).cache(folder / "empty"), {});
}

TEST_F(FileCache, APassThatIsDroppedLeavesNothing) {
  EXPECT_EQ(eager_pass(range(4).cache(prefix).take(3)), numbers_from(0, 3));
  EXPECT_THAT(list_folder(prefix + ".cache"), IsEmpty());
  EXPECT_EQ(eager_pass(range(10, 14).cache(prefix)), numbers_from(10, 14));
}

TEST_F(FileCache, OnlyAWriterThatIsAliveKeepsOthersOut) {
  Eager eager;
  const AnyIterator first = range(4).cache(prefix).iterator(eager);
  first.next();
  expect_throws<AlreadyExists>([&] { eager_pass(range(4).cache(prefix)); }, "another iterator is writing");

  // A copy has the files and not the lock, as what a killed process leaves does.
  std::filesystem::copy(prefix + ".cache", folder / "killed.cache", std::filesystem::copy_options::recursive);
  EXPECT_EQ(eager_pass(range(10, 14).cache(folder / "killed")), numbers_from(10, 14));
  EXPECT_THAT(paths_like(folder / "killed.cache/[0-9]*"), SizeIs(1));
}

TEST_F(FileCache, AFirstPassGoesOnFromAnySavedPlace) {
  const Scalars dataset = range(6).cache(prefix);
  Tensor early;
  {
    Eager eager;
    const AnyIterator iterator = dataset.iterator(eager);
    iterator.next();
    early = iterator.save().tensor();
    iterator.next();
    iterator.save();
    iterator.next();
  }
  EXPECT_EQ(rest_after(dataset, early), numbers_from(1, 6));
  EXPECT_THAT(runs(), SizeIs(1));
  EXPECT_EQ(eager_pass(range(10, 16).cache(prefix)), numbers_from(0, 6));
  EXPECT_EQ(rest_after(dataset, early), numbers_from(1, 6));
  EXPECT_EQ(rest_after(dataset, state_after(dataset, 4)), numbers_from(4, 6));
}

TEST_F(FileCache, AFirstPassWhoseFilesAreGoneGoesOnAndKeepsNothing) {
  const Scalars dataset = range(6).cache(prefix);
  const Tensor state = state_after(dataset, 2);
  std::filesystem::remove_all(prefix + ".cache");
  EXPECT_EQ(rest_after(dataset, state), numbers_from(2, 6));
  EXPECT_EQ(eager_pass(range(10, 12).cache(prefix)), numbers_from(10, 12));
}

TEST_F(FileCache, OneThatIsCutOffEvenBetweenElementsIsDataLoss) {
  for (const int64_t count : {4, 5}) {
    const Scalars dataset = range(count).cache(prefix);
    eager_pass(dataset);
    cut_in_half(runs()[0] + "/00000000.shard/00000000.snapshot");
    expect_throws<DataLoss>([&] { eager_pass(dataset); }, count == 4 ? "holds 2 elements, but 4" : "cut off");
    EXPECT_EQ(eager_pass(dataset.ignore_errors()), numbers_from(0, 2));
    std::filesystem::remove_all(prefix + ".cache");
  }
}

TEST_F(FileCache, ReadsTensorFlows) {
  const SavedTensor tensors[] = {
      {"      9_0", longs(1)}, {"      9_1", longs(2)}, {"     10_0", longs(3)}, {"     10_1", longs(4)}};
  write_checkpoint(prefix, tensors);
  expect_numbers(zip(range(2), range(2)).cache(prefix), {1, 2, 3, 4});
}

TEST_F(FileCache, AConfinedSessionWritesOnlyWhereItIsToldTo) {
  create_folders(folder / "model");
  Graph graph;
  const auto fed = placeholder<std::string>(graph, "path", {});
  const AnyIterator own = range(2).cache(prefix).iterator(graph);
  const AnyIterator told = range(2).cache(fed).iterator(graph);
  const Operands elements[] = {own.next(), told.next()};
  Session session(graph);
  session.confine_files(folder / "model");
  session.run({{fed, text(prefix)}}, own.initializer(), told.initializer());
  expect_throws<PermissionDenied>([&] { rest_in(session, elements[0]); }, prefix);
  EXPECT_FALSE(folder_exists(prefix + ".cache"));
  EXPECT_EQ(rest_in(session, elements[1]), numbers_from(0, 2));
  EXPECT_THAT(runs(), SizeIs(1));
}

}  // namespace
}  // namespace runnel::data
