#include "runnel/formats/sqlite.h"

#include <sqlite3.h>

#include "runnel/base/error.h"
#include "runnel/graph/file_access.h"

namespace runnel {
namespace {

/// How long a statement waits for another process's lock.
constexpr int busy_milliseconds = 10'000;

Code code_of_status(int status) {
  switch (status) {
    case SQLITE_ABORT:
      return Code::aborted;
    case SQLITE_READONLY:
    case SQLITE_MISMATCH:
      return Code::failed_precondition;
    case SQLITE_MISUSE:
    case SQLITE_INTERNAL:
      return Code::internal;
    case SQLITE_RANGE:
      return Code::out_of_range;
    case SQLITE_CANTOPEN:
    case SQLITE_CONSTRAINT:
    case SQLITE_NOTFOUND:
    case SQLITE_NOTADB:
      return Code::invalid_argument;
    case SQLITE_CORRUPT:
      return Code::data_loss;
    case SQLITE_AUTH:
    case SQLITE_PERM:
      return Code::permission_denied;
    case SQLITE_FULL:
    case SQLITE_TOOBIG:
    case SQLITE_NOLFS:
    case SQLITE_NOMEM:
      return Code::resource_exhausted;
    case SQLITE_BUSY:
    case SQLITE_LOCKED:
    case SQLITE_PROTOCOL:
      return Code::unavailable;
    case SQLITE_INTERRUPT:
      return Code::cancelled;
    default:
      return Code::unknown;
  }
}

/// SQLite takes a null pointer for NULL, whatever the length.
const char* start_of(std::string_view text) { return text.empty() ? "" : text.data(); }

int bind_value(sqlite3_stmt* statement, int place, const SqlValue& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return sqlite3_bind_int64(statement, place, *integer);
  if (const auto* real = std::get_if<double>(&value)) return sqlite3_bind_double(statement, place, *real);
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, place, start_of(*text), text->size(), SQLITE_TRANSIENT, SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<SqlBlob>(&value)) {
    return sqlite3_bind_blob64(statement, place, start_of(blob->bytes), blob->bytes.size(), SQLITE_TRANSIENT);
  }
  return sqlite3_bind_null(statement, place);
}

}  // namespace

void SqliteDatabase::Close::operator()(sqlite3* handle) const { sqlite3_close_v2(handle); }

SqliteDatabase::SqliteDatabase(std::string uri, Mode mode) : uri_(std::move(uri)) {
  if (uri_.find('\0') != std::string::npos) throw InvalidArgument("the database name {:?} holds a zero byte", uri_);
  const int access = mode == Mode::read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE;
  sqlite3* handle = nullptr;
  const int status = sqlite3_open_v2(uri_.c_str(), &handle, access | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(handle);
  check(status);
  sqlite3_busy_timeout(handle, busy_milliseconds);
  // ATTACH and VACUUM INTO would let a query open files that no guard has seen.
  sqlite3_limit(handle, SQLITE_LIMIT_ATTACHED, 0);
}

void SqliteDatabase::check_access(const PathGuard& guard, const std::string& uri, Mode mode) {
  if (uri.starts_with("file:") && !guard.trusts(uri)) {
    throw PermissionDenied("a loaded model may not open the database URI {:?}. Give a plain path, or feed it.", uri);
  }
  mode == Mode::read ? guard.check_read(uri) : guard.check_write(uri);
}

void SqliteDatabase::check(int status) const {
  if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE) return;
  throw_error(code_of_status(status), fmt::format("SQLite database '{}': {}", uri_, sqlite3_errmsg(handle_.get())));
}

void SqliteDatabase::run(const std::string& script) {
  check(sqlite3_exec(handle_.get(), script.c_str(), nullptr, nullptr, nullptr));
}

void SqliteDatabase::run(std::string_view sql, std::initializer_list<SqlValue> values) {
  SqliteStatement(*this, sql, values).step();
}

void SqliteDatabase::in_transaction(FunctionRef<void()> body) {
  run("BEGIN IMMEDIATE");
  try {
    body();
    run("COMMIT");
  } catch (...) {
    // This fails only where the error has already undone the transaction.
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

int64_t SqliteDatabase::last_row_id() const { return sqlite3_last_insert_rowid(handle_.get()); }

void SqliteStatement::Finalize::operator()(sqlite3_stmt* handle) const { sqlite3_finalize(handle); }

SqliteStatement::SqliteStatement(SqliteDatabase& database, std::string_view sql, std::initializer_list<SqlValue> values)
    : database_(&database) {
  sqlite3_stmt* handle = nullptr;
  database.check(sqlite3_prepare_v2(database.handle_.get(), std::string(sql).c_str(), -1, &handle, nullptr));
  if (!handle) throw InvalidArgument("the query {:?} holds no statement", sql);
  handle_.reset(handle);
  int place = 0;
  for (const SqlValue& value : values) database.check(bind_value(handle, ++place, value));
}

bool SqliteStatement::step() {
  const int status = sqlite3_step(handle_.get());
  database_->check(status);
  return status == SQLITE_ROW;
}

int SqliteStatement::column_count() const { return sqlite3_column_count(handle_.get()); }

int64_t SqliteStatement::integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

double SqliteStatement::real(int column) const { return sqlite3_column_double(handle_.get(), column); }

std::string SqliteStatement::text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return bytes ? std::string(bytes, sqlite3_column_bytes(handle_.get(), column)) : std::string();
}

}  // namespace runnel
