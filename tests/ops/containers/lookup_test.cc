#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <random>

#include "runnel/base/file.h"
#include "runnel/ops/containers/dense_table.h"
#include "runnel/ops/containers/lookup_table.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::HasSubstr;

TEST(LookupTable, AgreesWithAMapThroughInsertionsAndRemovals) {
  LookupTable table({DType::int64, {DType::string, {}}, true});
  std::map<int64_t, std::string> model;
  std::mt19937 random(1);
  for (int step = 0; step < 2000; ++step) {
    const int64_t key = random() % 64;
    Tensor found(DType::string, {});
    table.find(scalar(key), text("none"), found, ThreadPool::serial());
    ASSERT_EQ(found.item<std::string>(), model.contains(key) ? model[key] : "none");
    if (random() % 2 == 0) {
      table.insert(scalar(key), text(model[key] = std::to_string(step)));
    } else {
      table.remove(scalar(key));
      model.erase(key);
    }
    ASSERT_EQ(table.contents().first.size(), std::ssize(model));
  }
}

TEST(LookupTable, TellsStringsApartByEveryByteAndNothingBeyondThem) {
  std::vector<std::string> keys;
  for (size_t size = 0; size < 20; ++size) {
    keys.emplace_back(size, '\0');
    for (size_t at = 0; at < size; ++at) keys.emplace_back(size, '\0')[at] = 'x';
  }
  Tensor places(DType::int64, {std::ssize(keys)});
  std::iota(places.values<int64_t>().begin(), places.values<int64_t>().end(), 0);
  Tensor wanted = Tensor::from<std::string>(keys, places.shape());
  LookupTable table({DType::string, {DType::int64, {}}, true});
  table.insert(wanted, places);
  for (std::string& key : wanted.values<std::string>()) {
    key += "old";
    key.resize(key.size() - 3);
  }
  Tensor found(DType::int64, places.shape());
  table.find(wanted, scalar<int64_t>(-1), found, ThreadPool::serial());
  EXPECT_TRUE(identical(found, places));
}

TEST(Tables, GiveEachOfManyKeysItsValueOrItsOwnFallback) {
  constexpr int64_t count = 3001;
  Tensor keys(DType::int64, {count});
  Tensor fallbacks(DType::int32, {count, 3});
  std::iota(keys.values<int64_t>().begin(), keys.values<int64_t>().end(), 0);
  std::iota(fallbacks.values<int32_t>().begin(), fallbacks.values<int32_t>().end(), 1);
  const TensorSpec value{DType::int32, {3}};
  const std::shared_ptr<Table> tables[] = {
      std::make_shared<LookupTable>(Table::Options{DType::int64, value, true}),
      make_dense_table(scalar<int64_t>(-1), scalar<int64_t>(-2), value, {.initial_buckets = 4, .max_load = 0.8F})};
  Tensor expected = fallbacks.copy();
  std::ranges::fill(expected.rows(100, 2000).values<int32_t>(), 0);
  ThreadPool pool(2);
  for (const std::shared_ptr<Table>& table : tables) {
    table->insert(keys.rows(0, 2000), Tensor::zeros(DType::int32, {2000, 3}));
    table->remove(keys.rows(0, 100));
    Tensor found(DType::int32, {count, 3});
    table->find(keys, fallbacks, found, pool);
    EXPECT_TRUE(identical(found, expected));
  }
}

TEST(LookupTable, RefusesTwoValuesForAKeyUnlessMutable) {
  LookupTable table({DType::string, {DType::int64, {}}, false});
  EXPECT_THROW(table.assign(texts({"a", "a"}), longs({1, 2})), FailedPrecondition);
  EXPECT_FALSE(table.is_filled());
  EXPECT_THROW(table.assign(texts({"a"}), texts({"b"})), InvalidArgument);
  EXPECT_THROW(table.insert(texts({"a"}), longs({1})), Unimplemented);
}

TEST(HashTable, IsFilledFromATextFileInBothVersions) {
  const TempFolder folder;
  write_file(folder / "words", {"cat\t7\r\ndog\t8\n"});
  for (const std::string version : {"", "V2"}) {
    Graph graph;
    const AnyOperand table =
        apply_op(graph, "HashTable" + version, {}, {{"key_dtype", DType::string}, {"value_dtype", DType::int64}})
            .outputs[0];
    const AnyOperand found = apply_op("LookupTableFind" + version, {table, constant(graph, texts({"dog", "owl"})),
                                                                    constant(graph, scalar<int64_t>(-1))})
                                 .outputs[0];
    Session session(graph);
    const auto fill = [&](int value_column) {
      session.run({},
                  apply_op("InitializeTableFromTextFile" + version, {table, constant(graph, text(folder / "words"))},
                           {{"key_index", 0}, {"value_index", value_column}})
                      .operation);
    };
    EXPECT_THAT(error_of([&] { session.run({}, found); }), HasSubstr("not initialized"));
    EXPECT_THAT(error_of([&] { fill(2); }), HasSubstr("line 1: it has no column 2"));
    fill(1);
    expect_near(session.run({}, found), longs({8, -1}));
  }
}

}  // namespace
}  // namespace runnel
