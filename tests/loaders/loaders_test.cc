#include "runnel/data/loaders.h"

#include <gmock/gmock.h>

#include <numeric>

#include "runnel/base/file.h"
#include "support/errors.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::UnorderedElementsAreArray;

class Loaders : public testing::Test {
 protected:
  std::string write(std::string_view name, std::string_view contents) const {
    write_file(folder / name, {contents});
    return folder / name;
  }

  const TempFolder folder;
};

/// Three planes of zeros, but for a 7 at one place in the green one.
std::string planes(size_t side, size_t place) {
  std::string bytes(3 * side * side, '\0');
  bytes[side * side + place] = 7;
  return bytes;
}

int green_at(const Tensor& images, int64_t image, int64_t row, int64_t column) {
  const int64_t side = images.shape()[1];
  return images.values<uint8_t>()[((image * side + row) * side + column) * 3 + 1];
}

TEST_F(Loaders, MnistGainsAChannelAndMayEndInGz) {
  const std::string images = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2\1\2\3\4"s;
  write("train-images-idx3-ubyte", images);
  write("train-labels-idx1-ubyte.gz", "\0\0\x08\1\0\0\0\2\5\x09"s);
  write("t10k-images-idx3-ubyte.gz", images);
  write("t10k-labels-idx1-ubyte", "\0\0\x08\1\0\0\0\2\0\1"s);
  const ImageSet mnist = load_mnist(folder.path());
  expect_near(mnist.train.inputs, tensor<uint8_t>({1, 2, 3, 4}, {2, 1, 2, 1}));
  expect_near(mnist.train.labels, tensor<int64_t>({5, 9}));
  expect_near(mnist.test.labels, tensor<int64_t>({0, 1}));
  EXPECT_EQ(load_fashion_mnist(folder.path()).classes[9], "Ankle boot");

  write("t10k-labels-idx1-ubyte", "\0\0\x08\1\0\0\0\1\0"s);
  expect_throws<DataLoss>([&] { load_mnist(folder.path()); }, "has 1 labels");
  write("t10k-labels-idx1-ubyte", images);
  expect_throws<DataLoss>([&] { load_mnist(folder.path()); }, "not uint8 of rank 1");
}

TEST_F(Loaders, NameEveryMissingFileAndItsSource) {
  write("train_X.bin", "");
  EXPECT_THAT(error_of([&] { load_stl10(folder.path()); }),
              AllOf(HasSubstr("train_y.bin, test_X.bin, test_y.bin"), HasSubstr("stl10_binary.tar.gz"),
                    Not(HasSubstr("train_X.bin"))));
  expect_throws<NotFound>([&] { load_fashion_mnist(folder.path()); }, "dataset-fashion-mnist");
  expect_throws<NotFound>([&] { load_ptb(folder / "absent"); }, "does not exist");
  expect_throws<NotFound>([&] { load_extreme_classification(folder / "absent"); }, "XMLRepository");
}

TEST_F(Loaders, Cifar10JoinsItsBatchesInTheArchivesFolder) {
  create_folders(folder / "cifar-10-batches-bin");
  for (char i = 1; i <= 5; ++i)
    write(fmt::format("cifar-10-batches-bin/data_batch_{}.bin", +i), i + planes(32, 32 + i));
  const std::string test = write("cifar-10-batches-bin/test_batch.bin", '\x09' + planes(32, 0));
  const ImageSet cifar = load_cifar10(folder.path());
  EXPECT_EQ(cifar.train.inputs.shape(), Shape({5, 32, 32, 3}));
  EXPECT_EQ(green_at(cifar.train.inputs, 4, 1, 5), 7);
  expect_near(cifar.train.labels, tensor<int64_t>({1, 2, 3, 4, 5}));
  EXPECT_EQ(cifar.classes[9], "9");

  write_file(test, {'\x0a' + planes(32, 0)});
  expect_throws<DataLoss>([&] { load_cifar10(folder.path()); }, "has the label 10");
  cut_in_half(test);
  expect_throws<DataLoss>([&] { load_cifar10(folder.path()); }, "test_batch.bin' is cut off");
}

TEST_F(Loaders, Cifar100HasFineAndCoarseLabels) {
  write("train.bin", "\x13\x63" + planes(32, 0) + "\1\2" + planes(32, 3));
  write("test.bin", "\3\4" + planes(32, 0));
  const ImageSet fine = load_cifar100(folder.path());
  expect_near(fine.train.labels, tensor<int64_t>({99, 2}));
  EXPECT_EQ(green_at(fine.train.inputs, 1, 0, 3), 7);
  expect_near(load_cifar100(folder.path(), CifarLabels::coarse).train.labels, tensor<int64_t>({19, 1}));
}

TEST_F(Loaders, Stl10IsColumnMajorAndCountsClassesFromOne) {
  for (const char* name : {"train_X.bin", "test_X.bin", "unlabeled_X.bin"}) {
    write(name, planes(96, 0) + planes(96, 2 * 96 + 5));
  }
  write("train_y.bin", "\1\x0a");
  write("test_y.bin", "\2\3");
  write("class_names.txt", "a\r\nb\r\nc\r\nd\r\ne\r\nf\r\ng\r\nh\r\ni\r\nfire truck\r\n\r\n");
  const ImageSet stl = load_stl10(folder.path());
  EXPECT_EQ(green_at(stl.train.inputs, 1, 5, 2), 7);
  expect_near(stl.train.labels, tensor<int64_t>({0, 9}));
  EXPECT_EQ(stl.classes[9], "fire truck");
  expect_near(load_stl10_unlabelled(folder.path()), stl.train.inputs);
  expect_near(load_stl10_unlabelled(folder.path(), 1), stl.train.inputs.rows(0, 1));
}

TEST_F(Loaders, PtbNumbersWordsByFrequency) {
  write("ptb.valid.txt", " the dog \n");
  write("ptb.test.txt", "cat");
  for (const char* text : {" the cat \n the <unk> the \n", "\xEF\xBB\xBFthe\tcat\r\n\r\nthe  <unk>\u00A0the"}) {
    write("ptb.train.txt", text);
    const Corpus corpus = load_ptb(folder.path());
    EXPECT_THAT(corpus.vocabulary, ElementsAre("the", "<eos>", "<unk>", "cat"));
    expect_near(corpus.train, tensor<int32_t>({0, 3, 1, 0, 2, 0, 1}));
    expect_near(corpus.validation, tensor<int32_t>({0, 2, 1}));
    expect_near(corpus.test, tensor<int32_t>({3, 1}));
  }
  write("ptb.train.txt", "the cat\n");
  expect_throws<DataLoss>([&] { load_ptb(folder.path()); }, "line 1: the training text has neither 'dog'");
  write("ptb.train.txt", "\xFF\xFEt\0h\0e\0"s);
  expect_throws<DataLoss>([&] { load_ptb(folder.path()); }, "save it as UTF-8");
  write("ptb.train.txt", "the\ncaf\xE9\n");
  expect_throws<DataLoss>([&] { load_ptb(folder.path()); }, "line 2: its text is not UTF-8");
}

TEST_F(Loaders, LinesAreCountedRightAcrossBuffers) {
  constexpr int rows = 100'000;  // Lines of 3 bytes put the end of a buffer between a CR and its LF.
  for (const char* padding : {"", " ", "  "}) {
    std::string text = fmt::format("{} 9 5{}\r\n", rows, padding);
    for (int row = 0; row < rows; ++row) text += "1\r\n";
    EXPECT_EQ(load_extreme_classification(write("train.txt", text)).labels.values.size(), rows);
    expect_throws<DataLoss>([&] { load_extreme_classification(write("train.txt", text + "1")); }, "line 100002:");
  }
}

TEST_F(Loaders, ExtremeClassificationGivesSortedSparseRows) {
  for (const char* text : {"3 9 5\n4,1 8:0.5 2:-1\n 0:3\n2\n",
                           "\xEF\xBB\xBF"
                           "3 9 5\r\n\r\n4, 1\t8:5e-1 2:-1 \r\n0:3\r\n2"}) {
    const auto [inputs, labels] = load_extreme_classification(write("train.txt", text));
    expect_near(inputs.indices, tensor<int64_t>({{0, 2}, {0, 8}, {1, 0}}));
    expect_near(inputs.values, tensor<float>({-1, 0.5, 3}));
    expect_near(inputs.dense_shape, tensor<int64_t>({3, 9}));
    expect_near(labels.indices, tensor<int64_t>({{0, 1}, {0, 4}, {2, 2}}));
    expect_near(labels.dense_shape, tensor<int64_t>({3, 5}));
  }
}

TEST_F(Loaders, ExtremeClassificationNamesWhatIsWrong) {
  for (const auto& [text, message] : {std::pair{"2 9 5\n1 0:1\n", "cut off after 1 of its 2"},
                                      {"1 9 5\n1 0:", "line 2: '0:' is not a feature"},
                                      {"1 9 5\n5 0:1", "label '5' is not a whole number from 0 to 4"},
                                      {"1 9 5\n1 3:1 3:2", "feature 3 has two values"},
                                      {"1 9 5\n1\n2", "line 3: it is one more"},
                                      {"1 0:1", "the first line should be"},
                                      {"", "is empty"}}) {
    const std::string path = write("train.txt", text);
    expect_throws<DataLoss>([&] { load_extreme_classification(path); }, message);
  }
}

TEST_F(Loaders, CsvGivesNamedColumns) {
  for (const char* text : {"rooms,price,age\n3,1.5,20\n4,2e3,-1\n",
                           "\xEF\xBB\xBF,rooms, price,\"age\"\r\n\r\n0,3, 1.5 ,\"20\"\r\n1,+4,2e3,-1\r\n,,,\r\n"}) {
    const auto [samples, columns] = load_csv(write("houses.csv", text), {.label = "price"});
    EXPECT_THAT(columns, ElementsAre("rooms", "age"));
    expect_near(samples.inputs, tensor<float>({{3, 20}, {4, -1}}));
    expect_near(samples.labels, tensor<float>({1.5, 2000}));
  }
  const std::string path = write("towns.csv", "town;a;b\nOslo;1;\n");
  const CsvTable table = load_csv(path, {.columns = {"b", "a"}, .delimiter = ';', .missing = -1});
  expect_near(table.samples.inputs, tensor<float>({{-1, 1}}));
  EXPECT_FALSE(table.samples.labels.valid());
  EXPECT_THAT(load_csv(write("prices.csv", "price, usd;rooms\n1;2\n")).columns, ElementsAre("price, usd", "rooms"));
}

TEST_F(Loaders, CsvReadsAlikeHoweverItWasSaved) {
  for (const char* text :
       {"a;y\n1;2.5\n3;4\n", "\na\ty\r1\t2.5\r \r3\t4", "sep=|\na|y\n1|2.5\n3|4\n", "Y,A\n2.5,1\n4,3\n",
        "a, \"y\",\n1, \"2.5\"\n3, 4,,\n", "note; long,y,a\n\"two\nlines\",2.5,1\n5\" disk,4,3\n",
        "a, y, P(a|y)\n1, 2.5, 0\n3, 4, 0\n", "a,y,c (min;max)\n1,2.5,0\n3,4,0\n", "a,\ty\n1,\t2.5\n3,\t4\n",
        "w 5\";a;y\n0;1;2.5\n0;3;4\n", "sep=\t\na\ty\n1\t2.5\n3\t4\n"}) {
    const Samples samples = load_csv(write("table.csv", text), {.label = "y", .columns = {"a"}}).samples;
    expect_near(samples.inputs, tensor<float>({1, 3}).reshaped({2, 1}));
    expect_near(samples.labels, tensor<float>({2.5, 4}));
  }
}

TEST_F(Loaders, CsvNamesWhatIsWrong) {
  for (const auto& [text, message] : {std::pair{"a,y\n1,2\n3\n", "line 3: it has 1 fields, but the header has 2"},
                                      {"a,y\nx,2\n", "'x' in the column 'a' is not a number"},
                                      {"a,y\n,2\n", "set `missing`"},
                                      {"a;y\n1,5;2\n", "'1,5' in the column 'a' is not a number such as -1234.5"},
                                      {"a,y\n1e300,2\n", "too large for float32"},
                                      {"a,y\n+-1,2\n", "'+-1'"},
                                      {"a,y\nkg,m\n1,2\n", "Remove any title, notes or units"},
                                      {"a,y,\n1,2,\"x\ny\"\n1,\"2", "line 4: a quoted field has no closing quote"},
                                      {"y,a,y\n1,2,3\n", "more than one column 'y'"},
                                      {" \n,\n", "is empty"},
                                      {"a,b\n1,2\n", "no column 'y'. The header has a, b"},
                                      {"1,2\n3,4\n", "should name the columns"},
                                      {"a,y\n", "has no rows"}}) {
    const std::string path = write("table.csv", text);
    EXPECT_THAT(error_of([&] { load_csv(path, {.label = "y"}); }), HasSubstr(message));
  }
}

/// Each input is its row's number, and every tenth row has the label 1.
Samples numbered(int64_t count) {
  Samples samples{Tensor(DType::int64, {count, 1}), Tensor(DType::int64, {count})};
  std::iota(samples.inputs.values<int64_t>().begin(), samples.inputs.values<int64_t>().end(), 0);
  for (int64_t row = 0; row < count; ++row) samples.labels.values<int64_t>()[row] = row % 10 == 0 ? 1 : 0;
  return samples;
}

TEST(TrainTestSplit, DealsEachExampleOnceWithItsLabel) {
  const Samples all = numbered(50);
  const auto [train, test] = train_test_split(all, {.test_share = 0.3, .seed = 1});
  EXPECT_EQ(test.size(), 15);
  std::vector<int64_t> seen;
  for (const Samples& part : {train, test}) {
    for (int64_t i = 0; i < part.size(); ++i) {
      seen.push_back(part.inputs.values<int64_t>()[i]);
      EXPECT_EQ(part.labels.values<int64_t>()[i], all.labels.values<int64_t>()[seen.back()]);
    }
  }
  EXPECT_THAT(seen, UnorderedElementsAreArray(all.inputs.values<int64_t>()));
  EXPECT_TRUE(identical(test.inputs, train_test_split(all, {.test_share = 0.3, .seed = 1}).test.inputs));
  EXPECT_FALSE(identical(test.inputs, train_test_split(all, {.test_share = 0.3, .seed = 2}).test.inputs));
  EXPECT_EQ(train_test_split(Samples{.inputs = all.inputs}).train.size(), 40);
}

TEST(TrainTestSplit, StratifiedKeepsEachClassesShare) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const Samples test = train_test_split(numbered(100), {.seed = seed, .stratified = true}).test;
    EXPECT_EQ(test.size(), 20);
    EXPECT_EQ(std::ranges::count(test.labels.values<int64_t>(), 1), 2);
  }
}

TEST(TrainTestSplit, RefusesWhatItCannotSplit) {
  const Tensor four = zeros<float>({4});
  expect_throws([&] { train_test_split(numbered(4), {.test_share = 20}); }, "test_share is 20");
  expect_throws([&] { train_test_split({four, zeros<float>({3})}); }, "inputs [4] and labels [3]");
  expect_throws([&] { train_test_split({four, four}, {.stratified = true}); }, "an integer label");
}

TEST_F(Loaders, SparseSamplesSplitByRows) {
  const SparseSamples all = load_extreme_classification(write("all.txt", "3 9 3\n0 0:1 5:1\n1 1:2 5:2\n2 2:3 5:3\n"));
  const auto [train, test] = sparse_train_test_split(all, {.test_share = 0.3});
  EXPECT_EQ(train.size(), 2);
  const int64_t row = test.labels.indices.values<int64_t>()[1];
  expect_near(test.inputs.indices, tensor<int64_t>({{0, row}, {0, 5}}));
  expect_near(test.inputs.values, tensor<float>({row + 1, row + 1}));
}

}  // namespace
}  // namespace runnel::data
