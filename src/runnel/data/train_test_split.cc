#include <cmath>
#include <numeric>
#include <random>

#include "runnel/data/loaders.h"
#include "runnel/data/sparse_rows.h"

namespace runnel::data {
namespace {

using Rows = std::vector<int64_t>;

/// `classes` has one for each row. Going through the rows class by class, and taking one whenever the test set has
/// fallen behind its share, gives the whole and each class their shares at once.
TrainTest<Rows> deal(const Rows& classes, const SplitOptions& options) {
  if (!(options.test_share >= 0 && options.test_share <= 1)) {
    throw InvalidArgument("test_share is {}, but must be from 0 to 1", options.test_share);
  }
  std::mt19937_64 random(options.seed);
  Rows order(classes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, random);
  std::ranges::stable_sort(order, {}, [&](int64_t row) { return classes[row]; });
  TrainTest<Rows> rows;
  double seen = 0;
  for (const int64_t row : order) {
    const bool is_behind = std::ssize(rows.test) < std::llround(++seen * options.test_share);
    (is_behind ? rows.test : rows.train).push_back(row);
  }
  std::ranges::shuffle(rows.train, random);
  std::ranges::shuffle(rows.test, random);
  return rows;
}

Tensor take(const Tensor& from, const Rows& rows) {
  if (!from.valid()) return {};
  const Shape row_shape = from.shape().slice(1, from.rank());
  Tensor taken(from.dtype(), concatenate({std::ssize(rows)}, row_shape));
  const size_t row_bytes = checked_byte_size(from.dtype(), row_shape);
  for (size_t i = 0; i < rows.size(); ++i) {
    copy_elements(from.dtype(), from.bytes().data() + rows[i] * row_bytes, taken.bytes().data() + i * row_bytes,
                  row_shape.size());
  }
  return taken;
}

SparseRows take(const SparseRows& from, const Rows& rows) {
  const auto indices = from.indices.values<int64_t>();
  const auto values = from.values.values<float>();
  if (from.indices.shape() != Shape{std::ssize(values), 2} || from.dense_shape.size() != 2) {
    throw InvalidArgument("indices {}, values {} and dense_shape {} do not make a sparse matrix", from.indices.shape(),
                          from.values.shape(), from.dense_shape.shape());
  }
  Rows row_of_entry;
  for (size_t entry = 0; entry < values.size(); ++entry) row_of_entry.push_back(indices[2 * entry]);
  if (!std::ranges::is_sorted(row_of_entry)) throw InvalidArgument("a sparse matrix's rows must be in order");
  SparseRowsBuilder taken;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    for (const int64_t& row : std::ranges::equal_range(row_of_entry, rows[i])) {
      const int64_t entry = &row - row_of_entry.data();
      taken.add(i, indices[2 * entry + 1], values[entry]);
    }
  }
  return taken.finish(std::ssize(rows), from.dense_shape.values<int64_t>()[1]);
}

template <class Set>
TrainTest<Set> split(const Set& samples, const Rows& classes, const SplitOptions& options) {
  const auto [train, test] = deal(classes, options);
  return {{take(samples.inputs, train), take(samples.labels, train)},
          {take(samples.inputs, test), take(samples.labels, test)}};
}

}  // namespace

TrainTest<Samples> train_test_split(const Samples& samples, const SplitOptions& options) {
  const auto& [inputs, labels] = samples;
  if (inputs.rank() == 0 || (labels.valid() && (labels.rank() == 0 || labels.shape()[0] != samples.size()))) {
    throw InvalidArgument("inputs {} and labels {} need a first axis of the same size", inputs.shape(), labels.shape());
  }
  if (!options.stratified) return split(samples, Rows(samples.size()), options);
  if (!integers.contains(labels.dtype()) || labels.size() != samples.size()) {
    throw InvalidArgument("a stratified split needs an integer label for each of the {} examples, and not {}{}",
                          samples.size(), labels.dtype(), labels.shape());
  }
  const Dims classes = labels.as_indices();
  return split(samples, Rows(classes.begin(), classes.end()), options);
}

TrainTest<SparseSamples> sparse_train_test_split(const SparseSamples& samples, const SplitOptions& options) {
  if (options.stratified) throw InvalidArgument("examples that may have several labels cannot be stratified");
  return split(samples, Rows(samples.size()), options);
}

}  // namespace runnel::data
