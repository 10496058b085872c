#include "runnel/data/lookup.h"

#include "runnel/base/file.h"
#include "runnel/variables/store.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using std::string;
using namespace std::string_view_literals;

class Lookup : public testing::Test {
 protected:
  string file(std::string_view text) {
    write_file(folder / "words.txt", {text});
    return folder / "words.txt";
  }
  Tensor ids(std::string_view text, const TextFileFormat& format = {}) {
    return index_table_from_file(eager, file(text), {.format = format}).lookup({"a", "b", "c"}).tensor();
  }

  TempFolder folder;
  Eager eager;
};

TEST_F(Lookup, AnEagerTableIsReadyAtOnceAndServesATracedFunction) {
  const Table<string, float> table(eager, {"a", "b"}, {1, 2}, -1);
  expect_near(table.lookup({{"b"}, {"z"}}).tensor(), tensor<float>({{2}, {-1}}));
  EXPECT_EQ(table.lookup("z", 9).item(), 9);
  EXPECT_EQ(table.size().item(), 2);
  const TracedFunction traced([&](const Operand<string>& keys) {
    const Operand<float> values = table.lookup(keys);
    EXPECT_EQ(values.shape(), keys.shape());
    return values;
  });
  expect_near(traced(constant<string>(eager, {"a", "c"})).tensor(), tensor<float>({1, -1}));
}

TEST_F(Lookup, AStoreFillsAGraphsTablesFromTheirAssets) {
  Graph graph;
  const VariableStore store(graph);
  const auto words =
      Table<int64_t, string>::from_file(graph, file("a\nb\n"), "?", {.key = line_number, .value = whole_line});
  const Table<int32_t, int32_t> doubles(graph, {1, 2}, {2, 4}, 0);
  Session session(graph);
  EXPECT_THROW(session.run({}, words.lookup(0)), FailedPrecondition);

  const AnyOperand asset = store.operands(collections::asset_paths).at(0);
  write_file(folder / "moved.txt", {"c\nd\n"});
  session.run({{asset, scalar(folder / "moved.txt")}}, store.initializer());
  expect_near(session.run({}, words.lookup({1, 2})), tensor<string>({"d", "?"}));
  expect_near(session.run({}, doubles.lookup(2)), scalar(4));
}

TEST_F(Lookup, AMutableTableChangesAndIsSaved) {
  const VariableStore store(eager);
  const MutableTable<string, float> table(eager, {0, 0});
  const MutableTable<string, float> other(eager, {0, 0});
  table.insert({"a", "b"}, {{1, 2}, {3, 4}});
  table.remove({"a"});
  const std::vector<Saveable> saved = store.saveables();
  const auto named = [&](const string& name) { return *std::ranges::find(saved, name, &Saveable::name); };
  ASSERT_EQ(std::ranges::count(saved, "table_1", &Saveable::name), 1);
  named("table_1").restore(named("table").save());
  expect_near(other.lookup({"a", "b"}).tensor(), tensor<float>({{0, 0}, {3, 4}}));
  expect_near(std::get<0>(other.contents()).tensor(), tensor<string>({"b"}));
}

TEST_F(Lookup, UnknownKeysGoToTheBucketsThatTensorFlowPicks) {
  using enum OovBuckets::Hash;
  const auto lookup = [&](OovBuckets::Hash hash) {
    const auto table = index_table_from_file(eager, file("a\nb\n"), {.oov_buckets = {100, hash, {1, 2}}});
    EXPECT_EQ(table.size().item(), 102);
    return table.lookup({"b", "unseen"}).tensor();
  };
  expect_near(lookup(fast), longs({1, 52}));
  expect_near(lookup(legacy), longs({1, 53}));
  expect_near(lookup(strong), longs({1, 4}));
  EXPECT_EQ(IndexTable<int64_t>(eager, {.count = 100}).lookup(12).item(), 88);
  EXPECT_EQ(index_table_from_file<int32_t>(eager, file("7\n12\n"), {.default_value = 5}).lookup(1).item(), 5);
}

TEST_F(Lookup, AFileReadsAlikeHoweverItWasSaved) {
  for (const auto text : {"a\nb", "a\r\nb\r\n", "a\rb\r", "\uFEFFa\nb\n", "a\nb\n\n\r\n"}) {
    expect_near(ids(text), longs({0, 1, -1}));
  }
  expect_near(ids("\n5,a\r\n,\n 6,b\n", {.key = 1, .value = 0, .delimiter = ','}), longs({5, 6, -1}));
  expect_near(ids("a\nb\n\"c\""), longs({0, 1, -1}));
  expect_near(ids("a\nb\n\nc", {.vocabulary_size = 2}), longs({0, 1, -1}));
}

TEST_F(Lookup, BlanksThatMayBeTokensNeedAnOption) {
  expect_throws([&] { ids("a\n\nb\n"); }, "has blank lines");
  expect_throws([&] { ids("a\nb \n"); }, "has spaces around a field");
  expect_near(ids("a\n\nb \nc", {.blanks = Blanks::drop}), longs({0, 1, 2}));
  expect_near(ids("a\n\nb \nc", {.blanks = Blanks::keep}), longs({0, -1, 3}));
}

TEST_F(Lookup, ABadFileGetsAMessageThatNamesTheCause) {
  expect_throws([&] { ids("\xFF\xFE\x61\0\n\0"sv); }, "is not UTF-8");
  expect_throws([&] { ids("caf\xE9\n"); }, "is not UTF-8");
  expect_throws([&] { ids("\n"); }, "has no lines");
  expect_throws([&] { ids(" \n", {.blanks = Blanks::drop}); }, "has no lines");
  expect_throws([&] { ids("a\t1\nb;2\n", {.key = 0, .value = 1}); }, "lacks column 1");
  expect_throws([&] { ids("word\tid\na\t1\n", {.key = 0, .value = 1}); }, "Remove any header or quotes. See line] [1]");
  expect_throws([&] { ids("\"a\"\t0\n\"b\"\t1\n", {.key = 0, .value = 1}); }, "quotes around every field");
  expect_throws([&] { ids("a\n", {.vocabulary_size = 2}); }, "vocabulary_size of 2");
  expect_throws<FailedPrecondition>([&] { ids("a\nb\na\n"); }, "two values");
  expect_throws<NotFound>([&] { index_table_from_file(eager, folder / "none.txt"); }, "none.txt");
}

}  // namespace
}  // namespace runnel::data
