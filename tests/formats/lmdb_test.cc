#include "runnel/formats/lmdb.h"

#include <gmock/gmock.h>

#include "support/errors.h"
#include "support/lmdb_files.h"
#include "support/test_files.h"

namespace runnel {
namespace {

LmdbEntries read_all(const std::string& path) {
  LmdbReader reader(path);
  LmdbEntries entries;
  for (std::string_view key, value; reader.next(key, value);) entries.emplace_back(key, value);
  return entries;
}

/// In order. Long keys make a tree of three levels out of a few hundred.
LmdbEntries long_keyed(int count) {
  LmdbEntries entries;
  for (int i = 0; i < count; ++i)
    entries.emplace_back(fmt::format("{:0400}", i), std::string(i % 50 == 7 ? 9000 : i, 'v'));
  return entries;
}

/// In order, with keys that have one value, a few, and pages of them.
LmdbEntries with_several_values() {
  LmdbEntries entries;
  for (const int count : {1, 3, 3000}) {
    for (int i = 0; i < count; ++i) entries.emplace_back(fmt::format("key {:04}", count), fmt::format("{:04}", i));
  }
  return entries;
}

TEST(Lmdb, EntriesComeInOrderAsTheLastTransactionLeftThem) {
  const TempFolder folder;
  write_lmdb(folder.path(), {});
  EXPECT_TRUE(read_all(folder.path()).empty());
  LmdbEntries entries = long_keyed(300);
  for (const char* first_value : {"old", "new"}) {
    entries[0].second = first_value;
    write_lmdb(folder.path(), {entries.rbegin(), entries.rend()});
    EXPECT_TRUE(read_all(folder / "data.mdb") == entries);
  }
}

TEST(Lmdb, AKeyMayHaveSeveralValues) {
  for (const unsigned flags : {MDB_DUPSORT, MDB_DUPSORT | MDB_DUPFIXED}) {
    const TempFolder folder;
    write_lmdb(folder.path(), with_several_values(), flags);
    EXPECT_TRUE(read_all(folder.path()) == with_several_values());
  }
}

TEST(Lmdb, SeeksBothWays) {
  const TempFolder folder;
  write_lmdb(folder.path(), {{"b", "2"}, {"a", "1"}, {"c", "3"}});
  LmdbReader reader(folder.path());
  reader.seek(3);
  std::string_view key;
  std::string_view value;
  EXPECT_FALSE(reader.next(key, value));
  reader.seek(1);
  ASSERT_TRUE(reader.next(key, value));
  EXPECT_EQ(key, "b");
  EXPECT_EQ(value, "2");
  expect_throws<DataLoss>([&] { reader.seek(4); }, "which has 3");
}

TEST(Lmdb, ACutFileOrOneOfAnotherKindIsRefused) {
  const TempFolder folder;
  write_lmdb(folder.path(), long_keyed(300));
  cut_in_half(folder / "data.mdb");
  expect_throws<DataLoss>([&] { read_all(folder.path()); }, "cut off");
  write_file(folder / "text", {"text"});
  expect_throws([&] { read_all(folder / "text"); }, "as an LMDB database");
}

// A page starts with its header and the offsets of its nodes, and ends with its first node.
TEST(Lmdb, ADamagedPageGivesAnErrorOrAsManyEntries) {
  const TempFolder folder;
  LmdbEntries entries = with_several_values();
  entries.resize(700);
  write_lmdb(folder.path(), entries, MDB_DUPSORT);
  const std::string sound = read_file(folder / "data.mdb");
  int refusals = 0;
  for (size_t at = 0; at < sound.size(); ++at) {
    if ((at + 24) % 4096 >= 48) continue;
    std::string damaged = sound;
    damaged[at] ^= at % 3 == 0 ? '\x01' : '\xff';
    write_file(folder / "damaged", {damaged});
    try {
      EXPECT_EQ(read_all(folder / "damaged").size(), entries.size()) << at;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr(folder / "damaged"));
      ++refusals;
    }
  }
  EXPECT_GT(refusals, 50);
}

}  // namespace
}  // namespace runnel
