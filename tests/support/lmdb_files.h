#pragma once

#include <gtest/gtest.h>
#include <lmdb.h>

#include <map>
#include <string>

namespace runnel {

/// Writes `data.mdb` in a folder. A test that calls this links `PkgConfig::lmdb`.
inline void write_lmdb(const std::string& folder, const std::map<std::string, std::string>& entries) {
  MDB_env* environment = nullptr;
  MDB_txn* transaction = nullptr;
  MDB_dbi database = 0;
  mdb_env_create(&environment);
  ASSERT_EQ(mdb_env_open(environment, folder.c_str(), MDB_NOLOCK | MDB_NOSYNC, 0600), 0);
  mdb_txn_begin(environment, nullptr, 0, &transaction);
  mdb_dbi_open(transaction, nullptr, 0, &database);
  for (const auto& [key, value] : entries) {
    MDB_val stored_key{key.size(), const_cast<char*>(key.data())};
    MDB_val stored_value{value.size(), const_cast<char*>(value.data())};
    mdb_put(transaction, database, &stored_key, &stored_value, 0);
  }
  mdb_txn_commit(transaction);
  mdb_env_close(environment);
}

}  // namespace runnel
