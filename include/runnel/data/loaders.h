#pragma once

// Reads well-known data sets from a folder into tensors. See docs/loaders.md.
//
// Nothing is downloaded. A loader throws `NotFound` with the names of all the files that it misses and where they come
// from, and `DataLoss` for a file that is cut off or is not what its name says.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel::data {

/// Examples along the first axis of both tensors.
struct Samples {
  Tensor inputs;
  Tensor labels;

  int64_t size() const { return inputs.shape()[0]; }
};

/// Inputs are uint8 `[examples, height, width, channels]`. Labels are int64 `[examples]`, and index `classes`.
struct ImageSet {
  Samples train;
  Samples test;
  /// Their numbers, where a data set has its names in a file and that is absent.
  std::vector<std::string> classes;
};

/// 28 × 28 grey digits, from the four IDX files, gzipped or not.
ImageSet load_mnist(const std::string& folder);
/// 28 × 28 grey pictures of clothing, in the same files.
ImageSet load_fashion_mnist(const std::string& folder = "/usr/share/datasets/fashion-mnist");

/// 32 × 32 colour pictures, from the binary version.
ImageSet load_cifar10(const std::string& folder);

/// Whether CIFAR-100 is labelled with its 100 classes or with their 20 groups.
enum class CifarLabels { fine, coarse };
/// 32 × 32 colour pictures, from the binary version.
ImageSet load_cifar100(const std::string& folder, CifarLabels labels = CifarLabels::fine);

/// 96 × 96 colour pictures, from the binary version. The files count classes from 1, and the labels from 0.
ImageSet load_stl10(const std::string& folder);
/// STL-10's pictures that have no label. All of them take 2.8 GB, so `limit` can ask for only the first.
Tensor load_stl10_unlabelled(const std::string& folder, int64_t limit = INT64_MAX);

/// Texts as int32 vectors of indices into `vocabulary`.
struct Corpus {
  /// The training text's words, the most frequent first and otherwise sorted.
  std::vector<std::string> vocabulary;
  Tensor train;
  Tensor validation;
  Tensor test;
};

/// The Penn Treebank's words, with "<eos>" after each line that has any. Words that the training text lacks are
/// "<unk>".
Corpus load_ptb(const std::string& folder);

/// A matrix as the sparse ops take it, with its entries in row-major order.
struct SparseRows {
  /// int64 `[entries, 2]`: a row and a column.
  Tensor indices;
  /// float32 `[entries]`.
  Tensor values;
  /// int64 `[2]`.
  Tensor dense_shape;
};

/// Examples with a few of very many features and labels, one in each row. Each label's value is 1.
struct SparseSamples {
  SparseRows inputs;
  SparseRows labels;

  int64_t size() const { return inputs.dense_shape.values<int64_t>()[0]; }
};

/// A text file of the Extreme Classification Repository. Its first line counts the examples, features and labels, and
/// each other is an example such as "3,17 0:1.5 42:0.25".
SparseSamples load_extreme_classification(const std::string& path);

/// Options of `load_csv`.
struct TableOptions {
  /// The column that gives the labels, if any.
  std::string label;
  /// The columns that give the inputs. Otherwise they are all the others that have a name.
  std::vector<std::string> columns;
  /// Used if the first line has one. Otherwise the separator is found.
  std::optional<char> delimiter;
  /// What an empty field stands for. Otherwise it is an error.
  std::optional<float> missing;
};

/// Inputs are float32 `[rows, columns]`, and labels float32 `[rows]`.
struct CsvTable {
  Samples samples;
  /// The names of the inputs' columns.
  std::vector<std::string> columns;
};

/// A table of numbers whose first line names the columns: `load_csv("houses.csv", {.label = "price"})`.
CsvTable load_csv(const std::string& path, const TableOptions& options = {});

/// How `train_test_split` deals out the examples.
struct SplitOptions {
  /// The test set's size is this share of the whole, rounded to the nearest.
  double test_share = 0.2;
  uint64_t seed = 0;
  /// Gives each class that share of its own examples, to within one. It needs one integer label for each example.
  bool stratified = false;
};

/// The two sides of a split.
template <class Part>
struct TrainTest {
  Part train;
  Part test;
};

/// Shuffles the examples and deals them into two sets: `auto [train, test] = train_test_split(samples, {.seed = 1})`.
TrainTest<Samples> train_test_split(const Samples& samples, const SplitOptions& options = {});
/// The same for sparse examples, which cannot be stratified.
TrainTest<SparseSamples> sparse_train_test_split(const SparseSamples& samples, const SplitOptions& options = {});

}  // namespace runnel::data
