#pragma once

// Where datasets start. See docs/datasets.md.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runnel/data/dataset.h"
#include "runnel/formats/compression.h"
#include "runnel/functions/sparse_operand.h"

namespace runnel::data {

/// One path, or a vector of them.
using Paths = Argument<std::string>;

/// One element, of these components.
AnyDataset from_tensors(std::vector<AnyArgument> components);
/// An element for each index of the components' first axis.
AnyDataset from_slices(std::vector<AnyArgument> components);

/// The same with static types: `from_tensors<float, int32_t>(x, 7)`.
template <class First, class... Rest>
Dataset<First, Rest...> from_tensors(const std::type_identity_t<Argument<First>>& first,
                                     const std::type_identity_t<Argument<Rest>>&... rest) {
  return from_tensors({first, rest...}).template as<First, Rest...>();
}
/// `from_slices<uint8_t, int64_t>(images, labels)`.
template <class First, class... Rest>
Dataset<First, Rest...> from_slices(const std::type_identity_t<Argument<First>>& first,
                                    const std::type_identity_t<Argument<Rest>>&... rest) {
  return from_slices({first, rest...}).template as<First, Rest...>();
}
/// Operands give their own types.
template <class First, class... Rest>
Dataset<First, Rest...> from_tensors(const Operand<First>& first, const Operand<Rest>&... rest) {
  return Dataset<First, Rest...>(from_tensors(std::vector<AnyArgument>{first, rest...}).pipeline());
}
template <class First, class... Rest>
Dataset<First, Rest...> from_slices(const Operand<First>& first, const Operand<Rest>&... rest) {
  return Dataset<First, Rest...>(from_slices(std::vector<AnyArgument>{first, rest...}).pipeline());
}

/// The rows of a sparse tensor, each as its indices, values and dense shape.
AnyDataset from_sparse_slices(AnyArgument indices, AnyArgument values, AnyArgument dense_shape);
template <class T>
Dataset<int64_t, T, int64_t> from_slices(const SparseOperand<T>& x) {
  return Dataset<int64_t, T, int64_t>(from_sparse_slices(x.indices, x.values, x.dense_shape).pipeline());
}

/// The numbers from `start` up to but not including `stop`.
Dataset<int64_t> range(Argument<int64_t> start, Argument<int64_t> stop, Argument<int64_t> step = 1);
inline Dataset<int64_t> range(Argument<int64_t> stop) { return range(0, std::move(stop)); }
/// Random numbers of 32 bits, without end.
Dataset<int64_t> random_numbers(ShuffleOptions options = {});

/// Gives the next element, or nothing at the end. One thread calls it at a time.
using Generator = std::function<std::optional<std::vector<Tensor>>()>;
/// The elements that host code makes. `start` gives a new generator for each pass. Its place cannot be saved.
AnyDataset from_generator(std::vector<TensorSpec> specs, std::function<Generator()> start);

/// The paths of the files that match some patterns with the shell's wildcards, sorted within each pattern.
Dataset<std::string> list_files(Paths patterns);
/// The records of TFRecord files. A damaged one throws `DataLoss`, after the good ones before it.
Dataset<std::string> tfrecords(Paths paths, Compression compression = Compression::none);
/// The lines of UTF-8 files, without their endings or a byte-order mark.
Dataset<std::string> text_lines(Paths paths, Compression compression = Compression::none);

/// Options of `fixed_length_records`.
struct FixedLengthOptions {
  int64_t header_bytes = 0;
  int64_t footer_bytes = 0;
  Compression compression = Compression::none;
};

/// The records of files that hold only records of one size, between a header and a footer.
Dataset<std::string> fixed_length_records(Paths paths, int64_t record_bytes, FixedLengthOptions options = {});

/// Options of `csv_rows`.
struct CsvRowOptions {
  /// Whether each file starts with a row of names.
  bool header = true;
  char delimiter = ',';
  /// The numbers of the columns to read, rising. By default they all are.
  std::vector<int64_t> columns;
  /// For each of those, the scalar that an empty field stands for. Without one, an empty number is an error.
  std::vector<Tensor> defaults;
  /// A field that counts as empty, such as "NA".
  std::string missing;
  Compression compression = Compression::none;
};

/// The rows of UTF-8 CSV files, with a scalar for each column. A byte-order mark and blank rows are passed over.
AnyDataset csv_rows(Paths paths, std::vector<DType> types, CsvRowOptions options = {});
/// `csv_rows<float, float, std::string>("iris.csv")`.
template <class... T>
  requires(sizeof...(T) > 0)
Dataset<T...> csv_rows(Paths paths, CsvRowOptions options = {}) {
  return Dataset<T...>(csv_rows(std::move(paths), {dtype_of<T>...}, std::move(options)).pipeline());
}

/// The rows that a query gives on an SQLite database, which is only read. NULL is zero or an empty string.
AnyDataset sql_rows(Argument<std::string> path, Argument<std::string> query, std::vector<DType> types);
/// `sql_rows<std::string, int64_t>("shop.db", "SELECT name, stock FROM items")`.
template <class... T>
  requires(sizeof...(T) > 0)
Dataset<T...> sql_rows(Argument<std::string> path, Argument<std::string> query) {
  return Dataset<T...>(sql_rows(std::move(path), std::move(query), {dtype_of<T>...}).pipeline());
}

/// The keys and values of LMDB databases, in the order of the keys. A path is that of a database's folder or data file.
Dataset<std::string, std::string> lmdb_entries(Paths paths);

}  // namespace runnel::data
