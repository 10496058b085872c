#include <thread>

#include "ops/data/storage_testing.h"
#include "runnel/formats/element_files.h"

namespace runnel::data {
namespace {

using Specs = std::vector<TensorSpec>;
using testing::SizeIs;

/// Element `x` goes in shard `x % shards`.
Attrs saving_attrs(Scope scope, const std::string& compression, int64_t shards) {
  OpFunctions functions(scope);
  Attrs attrs = functions.attrs();
  const auto shard = [&](std::span<const AnyOperand> x) { return Operands{Operand<int64_t>(x[0]) % shards}; };
  attrs.set("shard_func", functions.trace("shard", {{DType::int64, {}}}, shard).name);
  attrs.set("compression", compression);
  return attrs;
}

void save(const Scalars& input, const std::string& path, const std::string& compression, int64_t shards = 1) {
  Eager eager;
  apply_op("SaveDataset", {input.handle(eager), constant(eager, text(path))}, saving_attrs(eager, compression, shards));
}

Scalars saving(const Scalars& input, const std::string& path) {
  return Scalars(Pipeline([=](Scope scope) {
    return apply_dataset_op(scope, "SaveDatasetV2", {input.handle(scope), constant(scope, text(path))},
                            {{DType::int64, {}}}, saving_attrs(scope, "GZIP", 3));
  }));
}

/// Takes an element from each in turn, of the datasets that are the elements of `datasets`.
Scalars in_turns(const Dataset<Variant>& datasets) {
  return datasets.interleave([](const Operand<Variant>& handle) {
    return Scalars(Pipeline([handle](Scope) { return BuiltDataset{handle, {{DType::int64, {}}}}; }));
  });
}

Scalars load(const std::string& path, const std::string& compression) {
  return Scalars(Pipeline([=](Scope scope) {
    const Specs one_dataset{{DType::variant, {}}};
    const auto combine = [&](std::span<const AnyOperand> x) {
      const Dataset<Variant> shards(Pipeline([&](Scope) { return BuiltDataset{x[0], one_dataset}; }));
      return Operands{in_turns(shards).handle(scope)};
    };
    OpFunctions functions(scope);
    Attrs attrs = functions.attrs();
    attrs.set("reader_func", functions.trace("combine", one_dataset, combine).name);
    attrs.set("compression", compression);
    return apply_dataset_op(scope, "LoadDataset", {constant(scope, text(path))}, {{DType::int64, {}}}, attrs);
  }));
}

void write_numbers(const std::string& path, const Numbers& numbers, ElementFormat format = {}) {
  create_folder_of(path);
  ElementWriter writer(path, format);
  for (const int64_t number : numbers) writer.write(std::vector{scalar(number)});
  writer.close();
}

class Snapshots : public testing::Test {
 protected:
  Scalars early_snapshot(const Scalars& input, Attrs attrs) const {
    attrs.set("snapshot_name", std::string("mine"));
    return scalars_of_op("SnapshotDataset", {input}, {text(path)}, attrs);
  }

  TempFolder folder;
  std::string path = folder / "numbers";
};

TEST_F(Snapshots, FilesOfEveryFormatGiveBackLargeAndSmallElementsFromAnyPlace) {
  const std::vector<Tensor> small{longs({1, 2}), texts({"", "ab"})};
  const std::vector<Tensor> large{random_tensor<int64_t>({100'000}), text(std::string(300'000, 'x'))};
  for (const char* compression : {"", "GZIP", "ZLIB", "SNAPPY"}) {
    for (const int64_t version : {0, 1, 2}) {
      const ElementFormat format = ElementFormat::named(compression, version);
      ElementWriter writer(path, format);
      writer.write(large);
      const uint64_t second = writer.offset();
      for (const auto& element : {small, large}) writer.write(element);
      writer.close();

      ElementReader reader(path, format, {DType::int64, DType::string});
      reader.advance_to(second);
      for (const auto& expected : {small, large, {}}) {
        std::vector<Tensor> element;
        EXPECT_EQ(reader.next(element), !expected.empty());
        EXPECT_TRUE(std::ranges::equal(element, expected, identical)) << compression << version;
      }
      cut_in_half(path);
      expect_throws<DataLoss>(
          [&] {
            ElementReader cut(path, format, {DType::int64, DType::string});
            for (std::vector<Tensor> element; cut.next(element);) element.clear();
          },
          path);
    }
  }
}

TEST_F(Snapshots, LoadGivesWhatWasLastSaved) {
  int64_t count = 7;
  for (const char* compression : {"", "GZIP", "SNAPPY"}) {
    save(range(++count), path, compression, 3);
    expect_numbers(load(path, compression), numbers_from(0, count));
    EXPECT_EQ(load(path, compression).cardinality().item(), count);
  }
  expect_throws<DataLoss>([&] { eager_pass(load(path, "")); }, "Is its compression");
  expect_throws([&] { save(range(1), path, "LZ4"); }, "compression must be");
  save(range(0), path, "");
  expect_numbers(load(path, ""), {});
}

TEST_F(Snapshots, AFileThatEndsEarlyAtAnElementIsNoticed) {
  save(range(3), path, "");
  write_numbers(paths_like(path + "/*/*/*.snapshot").at(0), {0, 1});
  expect_throws<DataLoss>([&] { eager_pass(load(path, "")); }, "holds 2 elements, but 3 were written");
}

TEST_F(Snapshots, SeveralShardsAreCheckedAgainstTheirTotal) {
  save(range(7), path, "", 3);
  write_numbers(paths_like(path + "/*/*/*.snapshot").at(1), {1});
  expect_throws<DataLoss>([&] { eager_pass(load(path, "")); }, "holds 6 elements, but 7 were written");
}

TEST_F(Snapshots, ASaveThatFailsLeavesWhatWasThere) {
  const Scalars failing = range(5).map([](const Operand<int64_t>& x) { return 6 / (3 - x); });
  expect_throws([&] { save(failing, path, ""); }, "zero");
  expect_throws<NotFound>([&] { eager_pass(load(path, "")); }, "saved to its end");
  save(range(2), path, "");
  expect_throws([&] { save(failing, path, ""); }, "zero");
  EXPECT_EQ(eager_pass(load(path, "")), numbers_from(0, 2));
}

TEST_F(Snapshots, SavingAndLoadingBothResume) {
  const Scalars writing = saving(range(10), path);
  EXPECT_EQ(rest_after(writing, state_after(writing, 5)), numbers_from(5, 10));
  for (const int64_t taken : {0, 4, 10}) {
    EXPECT_EQ(rest_after(load(path, "GZIP"), state_after(load(path, "GZIP"), taken)), numbers_from(taken, 10));
  }
}

TEST_F(Snapshots, OnlyAnEqualPipelineReadsOne) {
  const auto make = [&](int64_t count) { return range(count).snapshot(path); };
  EXPECT_EQ(eager_pass(make(3)), numbers_from(0, 3));
  const std::vector<std::string> files = paths_like(path + "/*/*/*.shard/*.snapshot");
  ASSERT_THAT(files, SizeIs(1));
  write_numbers(files[0], {7, 8, 9}, ElementFormat::named("SNAPPY"));
  expect_numbers(make(3), {7, 8, 9});
  EXPECT_EQ(rest_after(make(3), state_after(make(3), 1)), (Numbers{8, 9}));
  expect_numbers(make(4), numbers_from(0, 4));
}

TEST_F(Snapshots, TheEarlyKindFollowsItsMode) {
  const auto in_mode = [&](int64_t first, const char* mode) {
    return eager_pass(early_snapshot(range(first, first + 3), {{"mode", mode}, {"compression", "SNAPPY"}}));
  };
  expect_throws<NotFound>([&] { in_mode(0, "read"); }, "no finished snapshot");
  EXPECT_EQ(in_mode(10, "auto"), numbers_from(10, 13));
  EXPECT_EQ(in_mode(20, "auto"), numbers_from(10, 13));
  EXPECT_EQ(in_mode(30, "write"), numbers_from(30, 33));
  EXPECT_EQ(in_mode(40, "passthrough"), numbers_from(40, 43));
  EXPECT_EQ(in_mode(50, "read"), numbers_from(30, 33));
  EXPECT_TRUE(file_exists(path + "/custom-mine/custom/00000000.snapshot"));
}

TEST_F(Snapshots, TheEarlyKindCanShuffleItsFiles) {
  const Scalars dataset = early_snapshot(range(30), {{"shard_size_bytes", 1}, {"shuffle_on_read", true}, {"seed", 4}});
  EXPECT_EQ(eager_pass(dataset), numbers_from(0, 30));
  const Numbers shuffled = eager_pass(dataset);
  EXPECT_NE(shuffled, numbers_from(0, 30));
  EXPECT_THAT(shuffled, testing::UnorderedElementsAreArray(numbers_from(0, 30)));
  EXPECT_EQ(rest_after(dataset, state_after(dataset, 7)), Numbers(shuffled.begin() + 7, shuffled.end()));
}

TEST_F(Snapshots, ReadersOfShardsStartAtAnIndexAndCanBeNested) {
  write_numbers(path + "/00000000.snapshot", {0, 1});
  write_numbers(path + "/00000001.snapshot", {2, 3});
  const auto from = [&](const std::string& shard, int64_t index) {
    return scalars_of_op("SnapshotDatasetReader", {}, {text(shard), scalar(index)}, {{"version", 2}});
  };
  expect_numbers(from(path, 1), {1, 2, 3});
  expect_throws<NotFound>([&] { eager_pass(from(folder / "missing", 0)); }, "missing");
  const Dataset<Variant> nested(Pipeline([&](Scope scope) {
    const Operands shards{from(path, 0).handle(scope), from(path, 3).handle(scope)};
    return apply_dataset_op(scope, "SnapshotNestedDatasetReader", shards, {{DType::variant, {}}});
  }));
  expect_numbers(in_turns(nested), {0, 3, 1, 2, 3});
}

class Chunks : public Snapshots {
 protected:
  void add(const std::string& name, const Numbers& numbers) const {
    write_numbers(path + "/chunks/" + name, numbers, ElementFormat::named("SNAPPY"));
  }
  Scalars elements() const {
    const Dataset<std::string> paths(Pipeline([this](Scope scope) {
      return apply_dataset_op(scope, "ListSnapshotChunksDataset", {constant(scope, text(path))}, {{DType::string, {}}});
    }));
    const auto read = [](const AnyOperand& chunk) {
      return Scalars(Pipeline([chunk](Scope scope) {
        return apply_dataset_op(scope, "SnapshotChunkDataset", {chunk}, {{DType::int64, {}}},
                                {{"compression", "SNAPPY"}});
      }));
    };
    return paths.flat_map(read);
  }
};

TEST_F(Chunks, ComeByIndexAndThenByStream) {
  add("chunk_0_10_1", {3});
  add("chunk_1_2_1", {2});
  add("chunk_0_2_2", {0, 1});
  add("chunk_0_11_1.tmp", {9});
  write_file(path + "/DONE", {});
  expect_numbers(elements(), {0, 1, 2, 3});
  EXPECT_EQ(rest_after(elements(), state_after(elements(), 1)), numbers_from(1, 4));
  write_file(path + "/ERROR", {"out of disk"});
  expect_throws<Aborted>([&] { eager_pass(elements()); }, "out of disk");
}

TEST_F(Chunks, AreWaitedForUntilTheEndOrATimeOut) {
  Graph graph;
  const AnyIterator iterator = elements().iterator(graph);
  const Operands element = iterator.next();
  const Endpoint fetches[] = {element[0].endpoint()};
  Session session(graph);
  session.run({}, iterator.initializer());
  expect_throws<DeadlineExceeded>([&] { session.run({}, fetches, {}, {.timeout = std::chrono::milliseconds(5)}); }, "");
  const std::jthread writer([this] {
    add("chunk_0_0_2", {0, 1});
    write_file(path + "/DONE", {});
  });
  EXPECT_EQ(rest_in(session, element), numbers_from(0, 2));
}

}  // namespace
}  // namespace runnel::data
