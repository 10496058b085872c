#pragma once

// A thin owner of SQLite's handles. Errors are thrown with the database's name and the code that TensorFlow gives them.

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "runnel/base/function_ref.h"

struct sqlite3;
struct sqlite3_stmt;

namespace runnel {

class PathGuard;

struct SqlBlob {
  std::string_view bytes;
};

/// What stands for a `?` in a statement. The first kind is NULL.
using SqlValue = std::variant<std::monostate, int64_t, double, std::string_view, SqlBlob>;

/// One thread at a time may use a database and its statements. A statement cannot reach any other file.
class SqliteDatabase {
 public:
  enum class Mode : uint8_t { read, create };

  /// `uri` is a path or a "file:" URI.
  SqliteDatabase(std::string uri, Mode mode);

  /// Throws `PermissionDenied` unless an op may open the database. A URI must be the program's own choice.
  static void check_access(const PathGuard& guard, const std::string& uri, Mode mode);

  /// Runs any number of statements, and drops their rows.
  void run(const std::string& script);
  /// Runs one statement.
  void run(std::string_view sql, std::initializer_list<SqlValue> values);
  /// Keeps all that `body` changes, or none of it if it throws.
  void in_transaction(FunctionRef<void()> body);
  int64_t last_row_id() const;

 private:
  friend class SqliteStatement;

  struct Close {
    void operator()(sqlite3* handle) const;
  };

  void check(int status) const;

  std::string uri_;
  std::unique_ptr<sqlite3, Close> handle_;
};

/// A statement and its place among its rows. It must not outlive its database.
class SqliteStatement {
 public:
  SqliteStatement(SqliteDatabase& database, std::string_view sql, std::initializer_list<SqlValue> values = {});

  /// Moves to the next row, if there is one. After the last, it would start again.
  bool step();

  int column_count() const;
  /// A column of the current row, converted as SQLite does: NULL is zero or empty.
  int64_t integer(int column) const;
  double real(int column) const;
  /// The bytes of a text or a blob.
  std::string text(int column) const;

 private:
  struct Finalize {
    void operator()(sqlite3_stmt* handle) const;
  };

  SqliteDatabase* database_;
  std::unique_ptr<sqlite3_stmt, Finalize> handle_;
};

}  // namespace runnel
