#include "ops/data/storage_testing.h"
#include "runnel/formats/sqlite.h"
#include "support/lmdb_files.h"

namespace runnel::data {
namespace {

using testing::ElementsAre;

class SqlRows : public testing::Test {
 protected:
  SqlRows() {
    SqliteDatabase(path, SqliteDatabase::Mode::create)
        .run(
            "CREATE TABLE items(name, stock, price);"
            "INSERT INTO items VALUES ('nut', 3, 0.5), (NULL, NULL, NULL), ('bolt', 5000000000, 2);");
  }

  TempFolder folder;
  std::string path = folder / "shop.db";
};

TEST_F(SqlRows, ComeAsTypedScalarsWithNullAsZero) {
  std::vector<std::string> rows;
  for (const auto& [name, stock, price] : sql_rows<std::string, int64_t, float>(path, "SELECT * FROM items")) {
    rows.push_back(fmt::format("{}|{}|{}", name.item(), stock.item(), price.item()));
  }
  EXPECT_THAT(rows, ElementsAre("nut|3|0.5", "|0|0", "bolt|5000000000|2"));
}

TEST_F(SqlRows, Resume) {
  const Scalars stock = sql_rows<int64_t>(path, "SELECT stock FROM items ORDER BY stock");
  EXPECT_EQ(rest_after(stock, state_after(stock, 1)), (Numbers{3, 5'000'000'000}));
}

TEST_F(SqlRows, RefuseBadQueriesAndNeverWrite) {
  const auto run = [&](const char* query) { eager_pass(sql_rows<int64_t>(path, query)); };
  expect_throws([&] { run("SELECT * FROM items"); }, "3 columns");
  expect_throws([&] { run(""); }, "no statement");
  expect_throws<Unknown>([&] { run("SELECT x FROM nowhere"); }, "no such table");
  expect_throws<FailedPrecondition>([&] { run("DELETE FROM items RETURNING stock"); }, "readonly");
  expect_numbers(sql_rows<int64_t>(path, "SELECT x FROM nowhere").ignore_errors(), {});
  expect_throws([&] { eager_pass(sql_rows<int64_t>(folder / "missing.db", "SELECT 1")); }, "missing.db");
  EXPECT_FALSE(file_exists(folder / "missing.db"));
}

TEST_F(SqlRows, AreOutOfAConfinedSessionsReach) {
  create_folders(folder / "model");
  Graph graph;
  const AnyIterator iterator = sql_rows<int64_t>(path, "SELECT 1").iterator(graph);
  Session session(graph);
  session.confine_files(folder / "model");
  expect_throws<PermissionDenied>([&] { session.run({}, iterator.initializer()); }, path);
}

TEST(LmdbEntries, ComeInOrderUnderEitherNameAndResume) {
  const TempFolder folder;
  write_lmdb(folder.path(), {{"b", "2"}, {"a", "1"}});
  const Dataset<std::string, std::string> early(Pipeline([&](Scope scope) {
    return apply_dataset_op(scope, "ExperimentalLMDBDataset", {constant(scope, text(folder / "data.mdb"))},
                            {{DType::string, {}}, {DType::string, {}}});
  }));
  const auto all = lmdb_entries(folder.path()).concatenate(early);
  std::string seen;
  for (const auto& [key, value] : all) seen += key.item() + value.item();
  EXPECT_EQ(seen, "a1b2a1b2");
  const auto iterator = all.iterator();
  iterator.restore(constant(default_environment(), state_after(all, 3)));
  EXPECT_EQ(std::get<0>(iterator.next()).item(), "b");
}

}  // namespace
}  // namespace runnel::data
