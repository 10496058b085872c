#pragma once

#include <gtest/gtest.h>
#include <lmdb.h>

#include <string>
#include <utility>
#include <vector>

namespace runnel {

using LmdbEntries = std::vector<std::pair<std::string, std::string>>;

/// Adds to `data.mdb` in a folder. A test that calls this links `PkgConfig::lmdb`.
inline void write_lmdb(const std::string& folder, const LmdbEntries& entries, unsigned flags = 0) {
  MDB_env* environment = nullptr;
  MDB_txn* transaction = nullptr;
  MDB_dbi database = 0;
  mdb_env_create(&environment);
  mdb_env_set_mapsize(environment, size_t{1} << 24);
  ASSERT_EQ(mdb_env_open(environment, folder.c_str(), MDB_NOLOCK | MDB_NOSYNC, 0600), 0);
  mdb_txn_begin(environment, nullptr, 0, &transaction);
  mdb_dbi_open(transaction, nullptr, flags, &database);
  for (const auto& [key, value] : entries) {
    MDB_val stored_key{key.size(), const_cast<char*>(key.data())};
    MDB_val stored_value{value.size(), const_cast<char*>(value.data())};
    mdb_put(transaction, database, &stored_key, &stored_value, 0);
  }
  EXPECT_EQ(mdb_txn_commit(transaction), 0);
  mdb_env_close(environment);
}

}  // namespace runnel
