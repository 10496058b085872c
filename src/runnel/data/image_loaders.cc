// MNIST, Fashion-MNIST, CIFAR and STL-10.

#include "runnel/base/file.h"
#include "runnel/data/data_files.h"
#include "runnel/data/loaders.h"
#include "runnel/formats/idx.h"

namespace runnel::data {
namespace {

constexpr Origin mnist{.name = "MNIST",
                       .advice = "Get them from https://storage.googleapis.com/cvdf-datasets/mnist/.",
                       .optional_suffix = ".gz"};
constexpr Origin fashion_mnist{.name = "Fashion-MNIST",
                               .advice =
                                   "Debian's package dataset-fashion-mnist installs them, and "
                                   "https://github.com/zalandoresearch/fashion-mnist has them.",
                               .optional_suffix = ".gz"};
constexpr Origin cifar10{"CIFAR-10", "cifar-10-batches-bin",
                         "Unpack https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz there."};
constexpr Origin cifar100{"CIFAR-100", "cifar-100-binary",
                          "Unpack https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz there."};
constexpr Origin stl10{"STL-10", "stl10_binary",
                       "Unpack https://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz there."};

std::vector<std::string> numbered_classes(int count) {
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) names.push_back(std::to_string(i));
  return names;
}

std::vector<std::string> read_classes(const std::string& path, int count) {
  if (path.empty()) return numbered_classes(count);
  std::vector<std::string> names;
  for_each_line_of_words(path, [&](std::span<const std::string_view> words) {
    names.emplace_back(words.front().begin(), words.back().end());
  });
  if (std::ssize(names) != count) throw DataLoss("'{}' names {} classes, and not {}", path, names.size(), count);
  return names;
}

/// The bytes that stand for classes.
struct LabelRange {
  int first;
  int count;

  int64_t label(uint8_t byte, const std::string& path) const {
    if (byte < first || byte >= first + count) {
      throw DataLoss("'{}' has the label {}, but classes go from {} to {}", path, byte, first, first + count - 1);
    }
    return byte - first;
  }
};

/// Pairs images with the bytes of a file of labels.
Samples labelled(Tensor images, std::span<const uint8_t> bytes, LabelRange range, std::span<const std::string> paths) {
  if (images.shape()[0] != std::ssize(bytes)) {
    throw DataLoss("'{}' has {} images, but '{}' has {} labels. One of them may be cut off", paths[0],
                   images.shape()[0], paths[1], bytes.size());
  }
  Tensor labels(DType::int64, {std::ssize(bytes)});
  std::ranges::transform(bytes, labels.values<int64_t>().begin(),
                         [&](uint8_t byte) { return range.label(byte, paths[1]); });
  return {std::move(images), std::move(labels)};
}

Tensor read_idx_bytes(const Origin& origin, const std::string& path, int rank) {
  Tensor bytes = read_idx(path, origin.advice);
  if (bytes.dtype() != DType::uint8 || bytes.rank() != rank) {
    throw DataLoss("'{}' holds {}{}, and not uint8 of rank {}. {}", path, bytes.dtype(), bytes.shape(), rank,
                   origin.advice);
  }
  return bytes;
}

ImageSet load_idx_set(const Origin& origin, const std::string& folder, std::vector<std::string> classes) {
  const std::vector<std::string> paths = find_files(
      origin, folder,
      {"train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"});
  const auto read = [&](std::span<const std::string> pair) {
    const Tensor images = read_idx_bytes(origin, pair[0], 3);
    const Tensor labels = read_idx_bytes(origin, pair[1], 1);
    return labelled(images.reshaped(concatenate(images.shape(), {1})), labels.values<uint8_t>(), {0, 10}, pair);
  };
  return {read(std::span(paths).first(2)), read(std::span(paths).last(2)), std::move(classes)};
}

/// A file of records, each some bytes of labels and then a square picture's red, green and blue planes.
struct PlanarFormat {
  static constexpr int64_t channels = 3;

  int64_t side;
  int64_t label_bytes = 0;
  bool is_column_major = false;

  int64_t image_bytes() const { return side * side * channels; }
  int64_t record_bytes() const { return label_bytes + image_bytes(); }
  Tensor allocate(int64_t count) const { return {DType::uint8, {count, side, side, channels}}; }

  int64_t count_records(const Origin& origin, const std::string& path) const {
    const auto size = static_cast<int64_t>(InputFile(path).size());
    if (size == 0 || size % record_bytes() != 0) {
      throw DataLoss(
          "'{}' is cut off, or is not of {}'s binary version: it has {} bytes, and each picture takes {}. {}", path,
          origin.name, size, record_bytes(), origin.advice);
    }
    return size / record_bytes();
  }

  /// Fills `images` from the file's first records, and gives those records' label bytes.
  std::vector<uint8_t> read(const std::string& path, Tensor images) const {
    const InputFile file(path);
    std::vector<uint8_t> labels;
    std::vector<uint8_t> record(record_bytes());
    for (int64_t i = 0; i < images.shape()[0]; ++i) {
      file.read(i * record_bytes(), std::as_writable_bytes(std::span(record)));
      labels.insert(labels.end(), record.begin(), record.begin() + label_bytes);
      interleave(&record[label_bytes], &images.values<uint8_t>()[i * image_bytes()]);
    }
    return labels;
  }

  void interleave(const uint8_t* planes, uint8_t* pixels) const {
    const int64_t size = side;  // A member would be read again after each store.
    const auto [row_step, column_step] =
        is_column_major ? std::array<int64_t, 2>{1, size} : std::array{size, int64_t{1}};
    for (int64_t row = 0; row < size; ++row) {
      for (int64_t column = 0; column < size; ++column) {
        const uint8_t* red = planes + row * row_step + column * column_step;
        for (int64_t channel = 0; channel < channels; ++channel) *pixels++ = red[channel * size * size];
      }
    }
  }
};

struct CifarFormat {
  const Origin& origin;
  int label_bytes;
  int wanted_byte;
  int classes;

  Samples read(std::span<const std::string> paths) const {
    const PlanarFormat format{.side = 32, .label_bytes = label_bytes};
    std::vector<int64_t> starts{0};
    for (const std::string& path : paths) starts.push_back(starts.back() + format.count_records(origin, path));
    Samples samples{format.allocate(starts.back()), Tensor(DType::int64, {starts.back()})};
    auto label = samples.labels.values<int64_t>().begin();
    for (size_t i = 0; i < paths.size(); ++i) {
      const std::vector<uint8_t> bytes = format.read(paths[i], samples.inputs.rows(starts[i], starts[i + 1]));
      for (size_t at = wanted_byte; at < bytes.size(); at += label_bytes) {
        *label++ = LabelRange{0, classes}.label(bytes[at], paths[i]);
      }
    }
    return samples;
  }

  /// The last of `names` is the test set.
  ImageSet load(const std::string& folder, const std::vector<std::string>& names, std::string_view class_file) const {
    const std::vector<std::string> paths = find_files(origin, folder, names);
    return {read(std::span(paths).first(paths.size() - 1)), read(std::span(paths).last(1)),
            read_classes(find_file(origin, folder, class_file), classes)};
  }
};

Tensor read_stl10_images(const std::string& path, int64_t limit = INT64_MAX) {
  constexpr PlanarFormat format{.side = 96, .is_column_major = true};
  Tensor images = format.allocate(std::min(limit, format.count_records(stl10, path)));
  format.read(path, images);
  return images;
}

}  // namespace

ImageSet load_mnist(const std::string& folder) { return load_idx_set(mnist, folder, numbered_classes(10)); }

ImageSet load_fashion_mnist(const std::string& folder) {
  return load_idx_set(
      fashion_mnist, folder,
      {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"});
}

ImageSet load_cifar10(const std::string& folder) {
  const CifarFormat format{.origin = cifar10, .label_bytes = 1, .wanted_byte = 0, .classes = 10};
  return format.load(folder,
                     {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                      "data_batch_5.bin", "test_batch.bin"},
                     "batches.meta.txt");
}

ImageSet load_cifar100(const std::string& folder, CifarLabels labels) {
  const bool fine = labels == CifarLabels::fine;
  const CifarFormat format{
      .origin = cifar100, .label_bytes = 2, .wanted_byte = fine ? 1 : 0, .classes = fine ? 100 : 20};
  return format.load(folder, {"train.bin", "test.bin"}, fine ? "fine_label_names.txt" : "coarse_label_names.txt");
}

ImageSet load_stl10(const std::string& folder) {
  const std::vector<std::string> paths =
      find_files(stl10, folder, {"train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin"});
  const auto read = [](std::span<const std::string> pair) {
    const std::string labels = read_file(pair[1]);
    return labelled(read_stl10_images(pair[0]), std::vector<uint8_t>(labels.begin(), labels.end()), {1, 10}, pair);
  };
  return {read(std::span(paths).first(2)), read(std::span(paths).last(2)),
          read_classes(find_file(stl10, folder, "class_names.txt"), 10)};
}

Tensor load_stl10_unlabelled(const std::string& folder, int64_t limit) {
  if (limit < 0) throw InvalidArgument("the limit on the number of pictures is {}, and cannot be negative", limit);
  return read_stl10_images(find_files(stl10, folder, {"unlabeled_X.bin"})[0], limit);
}

}  // namespace runnel::data
