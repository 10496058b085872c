// The rows of a query on an SQLite database.

#include "runnel/formats/sqlite.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/dataset.h"

namespace runnel {
namespace datasets {
namespace {

using ColumnReader = Tensor (*)(const SqliteStatement& row, int column);

/// An integer that does not fit wraps around, and any but zero is true.
template <class T>
Tensor integer_column(const SqliteStatement& row, int column) {
  return scalar(static_cast<T>(row.integer(column)));
}

template <class T>
Tensor real_column(const SqliteStatement& row, int column) {
  return scalar(static_cast<T>(row.real(column)));
}

Tensor text_column(const SqliteStatement& row, int column) { return scalar(row.text(column)); }

ColumnReader column_reader(const TensorSpec& spec) {
  constexpr std::pair<DType, ColumnReader> readers[] = {{DType::string, text_column},
                                                        {DType::boolean, integer_column<bool>},
                                                        {DType::float32, real_column<float>},
                                                        {DType::float64, real_column<double>},
                                                        {DType::int8, integer_column<int8_t>},
                                                        {DType::uint8, integer_column<uint8_t>},
                                                        {DType::int16, integer_column<int16_t>},
                                                        {DType::uint16, integer_column<uint16_t>},
                                                        {DType::int32, integer_column<int32_t>},
                                                        {DType::uint32, integer_column<uint32_t>},
                                                        {DType::int64, integer_column<int64_t>},
                                                        {DType::uint64, integer_column<uint64_t>}};
  for (const auto& [dtype, reader] : readers) {
    if (dtype == spec.dtype && spec.shape.compatible_with({})) return reader;
  }
  throw InvalidArgument("a column is a scalar string, bool, integer, float32 or float64, not {}{}", spec.dtype,
                        spec.shape);
}

struct Query {
  std::string database;
  std::string text;
  std::vector<ColumnReader> columns;
};

/// It ends after an error, since SQLite would start the query again.
class Querying final : public Cursor {
 public:
  Querying(Context& /*context*/, std::shared_ptr<const Query> query) : query_(std::move(query)) {}

  bool next(Context& /*context*/, Element& element) override {
    if (!step()) return false;
    element.reserve(query_->columns.size());
    for (int i = 0; i < std::ssize(query_->columns); ++i) element.push_back(query_->columns[i](rows_->statement, i));
    return true;
  }

  void transfer(Archive& archive) override {
    bool has_stopped = has_stopped_;
    int64_t count = count_;
    archive(has_stopped);
    archive.bounded(count);
    if (!archive.is_restoring()) return;
    has_stopped_ = has_stopped;
    while (count_ < count && step()) archive.context().caller.check_still_wanted();
  }

 private:
  struct Rows {
    explicit Rows(const Query& query)
        : database(query.database, SqliteDatabase::Mode::read), statement(database, query.text) {
      if (statement.column_count() == std::ssize(query.columns)) return;
      throw InvalidArgument("the query gives {} columns, but {} types were declared", statement.column_count(),
                            query.columns.size());
    }

    SqliteDatabase database;
    SqliteStatement statement;
  };

  bool step() {
    if (std::exchange(has_stopped_, true)) return false;
    if (!rows_) rows_ = std::make_unique<Rows>(*query_);
    if (!rows_->statement.step()) return false;
    has_stopped_ = false;
    ++count_;
    return true;
  }

  std::shared_ptr<const Query> query_;
  std::unique_ptr<Rows> rows_;
  int64_t count_ = 0;
  bool has_stopped_ = false;
};

Source sql_rows(Arguments& a) {
  if (a.text("driver_name") != "sqlite") {
    throw InvalidArgument("the only driver_name is \"sqlite\", not {:?}", a.text("driver_name"));
  }
  Query query{.database = a.text("data_source_name"), .text = a.text("query")};
  SqliteDatabase::check_access(PathGuard(a.kernel(), a.position("data_source_name")), query.database,
                               SqliteDatabase::Mode::read);
  for (const TensorSpec& spec : a.specs) query.columns.push_back(column_reader(spec));
  return {{opener<Querying>(std::make_shared<const Query>(std::move(query)))}};
}

}  // namespace
}  // namespace datasets

OpTable dataset_sql_ops() {
  OpTable table;
  datasets::add_dataset_ops(table, {"SqlDataset", "ExperimentalSqlDataset"}, datasets::sql_rows);
  return table;
}

}  // namespace runnel
