// Checkpoints, the op that restores from them, and .npy files.

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <cstdio>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/formats/npy.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/tensor_slice.h"
#include "runnel/graph/sources.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

size_t any_position(size_t size) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, size)); }

/// Renaming over a file that exists makes some file systems wait for the disk.
void replace_file(const std::string& path, std::string_view bytes) {
  std::remove(path.c_str());
  write_file(path, {bytes});
}

TEST(Crc32c, MatchesTheStandardCheckValueInOnePieceOrTwo) {
  EXPECT_EQ(crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(crc32c("6789", crc32c("12345")), 0xe3069283);
}

TEST(SliceKey, WritesNumbersSoThatTheySort) {
  EXPECT_EQ(slice_key("w", {{0, 63}, {64, unknown}}), "\0w\0\1\1\2\x80\xbf\xc0\x40\x7f"s);
  EXPECT_EQ(slice_key("\xff", {{8191, 8192}}), "\0\xff\0\0\1\1\1\xdf\xff\xe0\x20\0"s);
}

TEST(LargeCheckpoint, ThreadsShareALargeTensorAndThousandsOfSmallOnes) {
  constexpr int64_t large_size = (8 << 20) + 3;
  Tensor large = zeros<int32_t>({large_size});
  for (int64_t i = 0; i < large_size; i += 1001) large.values<int32_t>()[i] = static_cast<int32_t>(i);
  std::vector<SavedTensor> saved{{"large", large}, {"word", scalar("text"s)}, {"empty", zeros<float>({0})}};
  for (int i = 0; i < 2500; ++i) saved.push_back({std::to_string(i), scalar(i)});
  std::vector<std::string> names(saved.size());
  std::ranges::transform(saved, names.begin(), &SavedTensor::name);
  const TempFolder folder;
  ThreadPool pool(2);
  write_checkpoint(folder / "c", saved, pool);
  const std::vector<Tensor> restored = CheckpointReader(folder / "c").read_all(names, pool);
  EXPECT_TRUE(std::ranges::equal(restored, saved, identical, {}, &SavedTensor::value));

  std::string shard = read_file(folder / "c.data-00000-of-00001");
  shard[large.byte_size() / 2] ^= 1;
  replace_file(folder / "c.data-00000-of-00001", shard);
  EXPECT_THROW(CheckpointReader(folder / "c").read_all(names, pool), DataLoss);
}

/// Two shards, with "matrix" split between them.
class Checkpoint : public testing::Test {
 public:
  explicit Checkpoint(bool compress_index = false) {
    CheckpointBuilder builder(2);
    builder.add("weights", weights);
    builder.add("words", words, 1);
    builder.add("nothing", zeros<int32_t>({0, 3}));
    builder.add_split_by_rows("matrix", DType::int32, {3, 2}, {1, 2});
    builder.add(slice_key("matrix", {{0, 1}, {}}), matrix.rows(0, 1), 0);
    builder.add(slice_key("matrix", {{1, 2}, {}}), matrix.rows(1, 3), 1);
    builder.add_split_by_rows("incomplete", DType::int32, {3, 2}, {1});
    builder.add(slice_key("incomplete", {{0, 1}, {}}), matrix.rows(0, 1));
    builder.write(prefix, compress_index);
  }
  void TestBody() override {}

  std::vector<AnyOperand> restore(const Tensor& names, const Tensor& slices, std::vector<DType> dtypes) const {
    Environment& eager = default_environment();
    const std::vector inputs{eager.constant(scalar(prefix)), eager.constant(names), eager.constant(slices)};
    return eager.apply(op_named("RestoreV2"), inputs, {{"dtypes", std::move(dtypes)}}).outputs;
  }

  const TempFolder folder;
  const std::string prefix = folder / "model";
  const Tensor weights = random_tensor<float>({5, 7});
  const Tensor words = tensor<std::string>({"", "runnel", std::string(200, 'x')});
  const Tensor matrix = tensor<int32_t>({{1, 2}, {3, 4}, {5, 6}});
};

TEST_F(Checkpoint, ReadsEachTensorWhetherOrNotTheIndexIsCompressed) {
  const Checkpoint compressed(true);
  for (const std::string& path : {prefix, compressed.prefix}) {
    const CheckpointReader reader(path);
    EXPECT_THAT(reader.names(), ElementsAre("incomplete", "matrix", "nothing", "weights", "words"));
    EXPECT_EQ(reader.spec("matrix"), (TensorSpec{DType::int32, {3, 2}}));
    expect_near(reader.read("weights"), weights, Tolerance{});
    expect_near(reader.read("words"), words);
    expect_near(reader.read("matrix"), matrix);
    EXPECT_EQ(reader.read("nothing").shape(), (Shape{0, 3}));
  }
}

TEST_F(Checkpoint, ATensorOfSeveralChunksIsReadWhole) {
  const Tensor large = random_tensor<double>({70'001});
  CheckpointBuilder builder;
  builder.add("large", large);
  builder.write(prefix);
  EXPECT_TRUE(identical(CheckpointReader(prefix).read("large"), large));
}

TEST_F(Checkpoint, ATensorThatIsSavedTwiceIsKeptOnceButCheckedTwice) {
  CheckpointBuilder builder(2);
  builder.add("first", weights, 0);
  builder.add("flat", weights.reshaped({35}), 0);
  builder.add("second", weights, 1);
  builder.write(prefix);
  const std::vector<std::string> names{"first", "flat", "second"};
  const std::vector<Tensor> tensors = CheckpointReader(prefix).read_all(names);
  EXPECT_EQ(tensors[2].data(), tensors[0].data());
  EXPECT_TRUE(identical(tensors[1], weights.reshaped({35})));
  write_file(prefix + ".data-00001-of-00002", {std::string(weights.byte_size(), 'x')});
  EXPECT_THAT(error_of([&] { CheckpointReader(prefix).read_all(names); }), HasSubstr("damaged at tensor 'second'"));
}

TEST_F(Checkpoint, ASliceMayCutAcrossThoseThatWereSaved) {
  const CheckpointReader reader(prefix);
  expect_near(reader.read("matrix", parse_tensor_slice("3 2 0,2:1,1")), tensor<int32_t>({{2}, {4}}).reshaped({2, 1}));
  expect_near(reader.read("matrix", parse_tensor_slice("3 2 1,2:-")), matrix.rows(1, 3));
  expect_near(reader.read("words", parse_tensor_slice("3 1,1")), words.rows(1, 2));
  expect_near(reader.read("incomplete", parse_tensor_slice("3 2 0,1:-")), matrix.rows(0, 1));
  EXPECT_THAT(error_of([&] { reader.read("incomplete"); }), HasSubstr("only 2 of the 6 elements"));
  EXPECT_THAT(error_of([&] { reader.read("matrix", parse_tensor_slice("4 2 0,1:-")); }), HasSubstr("shape [3, 2]"));
}

TEST(ParseTensorSlice, RefusesMalformedText) {
  for (const char* text : {"", "3", "3 2 -", "3 2,2", "3 1", "3 1,0", "x -", "-3 -", "3 9223372036854775807,2"}) {
    EXPECT_THAT(error_of([&] { parse_tensor_slice(text); }), StartsWith("InvalidArgument: slice")) << text;
  }
}

TEST_F(Checkpoint, WhatIsMissingIsNamed) {
  EXPECT_THAT(error_of([&] { CheckpointReader(prefix).read("bias"); }),
              AllOf(StartsWith("NotFound"), HasSubstr("bias")));
  EXPECT_THAT(error_of([&] { CheckpointReader(folder / "other"); }),
              AllOf(StartsWith("NotFound"), HasSubstr("other.index")));
}

RC_GTEST_FIXTURE_PROP(Checkpoint, DamageIsDataLossThatNamesTheFileAndNeverAWrongValue, (bool cut)) {
  const std::string path = prefix + *rc::gen::element(".index"s, ".data-00000-of-00002"s, ".data-00001-of-00002"s);
  std::string bytes = read_file(path);
  const size_t at = any_position(bytes.size());
  bytes[at] = static_cast<char>(bytes[at] ^ (1 << any_position(8)));
  replace_file(path, bytes.substr(0, cut ? at : bytes.size()));
  const std::string error = error_of([&] {
    const CheckpointReader reader(prefix);
    RC_ASSERT(identical(reader.read("weights"), weights) && identical(reader.read("words"), words));
    RC_ASSERT(identical(reader.read("matrix"), matrix));
  });
  RC_ASSERT(error == "no error" || (error.starts_with("DataLoss") && error.find(path) != std::string::npos));
}

TEST_F(Checkpoint, RestoreV2GivesWholeTensorsAndSlices) {
  const auto outputs = restore(tensor<std::string>({"words", "matrix"}), tensor<std::string>({"", "3 2 2,1:-"}),
                               {DType::string, DType::int32});
  expect_near(outputs[0], words);
  expect_near(outputs[1], matrix.rows(2, 3));
}

TEST_F(Checkpoint, RestoreV2ChecksTypesAndCounts) {
  const Tensor name = tensor<std::string>({"matrix"});
  const Tensor whole = tensor<std::string>({""});
  EXPECT_THAT(error_of([&] { restore(name, whole, {DType::float32}); }), HasSubstr("saved as int32, not float32"));
  EXPECT_THAT(error_of([&] { restore(name, whole, {DType::int32, DType::int32}); }), HasSubstr("1 tensor names and 2"));
  EXPECT_THAT(error_of([&] { restore(name, words, {DType::int32}); }), StartsWith("InvalidArgument"));
}

class Npy : public testing::Test {
 public:
  Tensor read(std::string_view type, std::string_view shape, std::string_view data, bool fortran = false,
              char version = 1) const {
    const std::string header =
        fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}\n", type, fortran ? "True" : "False", shape);
    std::string start = "\x93NUMPY"s + version + '\0' + static_cast<char>(header.size());
    start.append(version == 1 ? 1 : 3, '\0');
    write_file(path, {start, header, data});
    return read_npy(path);
  }

  const TempFolder folder;
  const std::string path = folder / "array.npy";
};

TEST_F(Npy, WhatIsWrittenReadsBack) {
  for (const DType dtype : {DType::boolean, DType::int8, DType::uint16, DType::int32, DType::uint64, DType::float16,
                            DType::float32, DType::float64, DType::complex128}) {
    for (const Shape& shape : {Shape(), Shape{3}, Shape{2, 0}, Shape{2, 3, 4}}) {
      const Tensor saved = random_tensor(dtype, shape, 1);
      write_npy(path, saved);
      EXPECT_TRUE(identical(read_npy(path), saved)) << saved;
      EXPECT_EQ((read_file(path).size() - saved.byte_size()) % 64, 0);
    }
  }
}

TEST_F(Npy, StringsArePaddedAndBfloat16IsWidened) {
  write_npy(path, tensor<std::string>({"a\0b"s, ""s}));
  expect_near(read_npy(path), tensor<std::string>({"a\0b"s, ""s}));
  write_npy(path, scalar(BFloat16(1.5F)));
  expect_near(read_npy(path), scalar(1.5F));
  EXPECT_THAT(error_of([&] { write_npy(path, Tensor(DType::variant, {})); }), HasSubstr("no type for variant"));
}

TEST_F(Npy, ReadsEveryVersionByteOrderAndAxisOrder) {
  for (const char version : {1, 2, 3}) {
    expect_near(read("'>i2'", "(2L,)", "\1\0\0\1"s, false, version), tensor<int16_t>({256, 1}));
  }
  expect_near(read("'|u1'", "(2, 3)", "\1\4\2\5\3\6", true), tensor<uint8_t>({{1, 2, 3}, {4, 5, 6}}));
  EXPECT_EQ(read("'>c8'", "()", "\x3f\x80\0\0\x40\0\0\0"s).item<std::complex<float>>(), std::complex<float>(1, 2));
  expect_near(read("'>U2'", "(2,)", "\0\0\0\xe9\0\1\xf6\0\0\0\x20\xac\0\0\0\0"s), tensor<std::string>({"é😀", "€"}));
}

TEST_F(Npy, WhatCannotBeReadNamesTheFix) {
  EXPECT_THAT(error_of([&] { read("'|O'", "(1,)", "pickle"); }), HasSubstr("astype(str)"));
  EXPECT_THAT(error_of([&] { read("[('a', '<i4')]", "(1,)", "abcd"); }), HasSubstr("records"));
  EXPECT_THAT(error_of([&] { read("'<M8[s]'", "(1,)", "abcdefgh"); }), HasSubstr("astype"));
  EXPECT_THAT(error_of([&] { read("'|u1'", "(1,)", "ab"); }), HasSubstr("1 bytes follow"));
  for (const char* shape : {"(1000000000000,)", "(1000000000000000,)", "(4611686018427387904,)"}) {
    EXPECT_THAT(error_of([&] { read("'<f4'", shape, "ab"); }), AllOf(StartsWith("DataLoss"), HasSubstr(path)));
  }
  write_file(path, {"PK\3\4 an archive"});
  EXPECT_THAT(error_of([&] { read_npy(path); }), HasSubstr(".npz"));
  EXPECT_THAT(error_of([&] { read_npy(folder.path()); }), HasSubstr("it is a folder"));
}

RC_GTEST_FIXTURE_PROP(Npy, AnyCutIsDataLoss, ()) {
  write_npy(path, random_tensor<float>({3, 5}));
  const std::string bytes = read_file(path);
  replace_file(path, bytes.substr(0, any_position(bytes.size())));
  RC_ASSERT(error_of([&] { read_npy(path); }).starts_with("DataLoss"));
}

RC_GTEST_FIXTURE_PROP(Npy, ADamagedHeaderIsAnErrorOrDescribesTheSameBytes, (char byte)) {
  const Tensor saved = random_tensor<float>({3, 5});
  write_npy(path, saved);
  std::string bytes = read_file(path);
  bytes[any_position(bytes.size() - saved.byte_size())] = byte;
  replace_file(path, bytes);
  const std::string error = error_of([&] { RC_ASSERT(read_npy(path).shape() == saved.shape()); });
  RC_ASSERT(error == "no error" || error.find(path) != std::string::npos);
}

TEST(WriteFile, AFailureLeavesNothingBehind) {
  const TempFolder folder;
  create_folders(folder / "inner/taken");
  EXPECT_THAT(error_of([&] { write_file(folder / "inner/taken", {"text"}); }), HasSubstr("inner/taken"));
  EXPECT_EQ(std::remove((folder / "inner/taken").c_str()), 0);
  EXPECT_EQ(std::remove((folder / "inner").c_str()), 0);  // Only an empty folder can be removed.
  EXPECT_THAT(error_of([&] { write_file(folder / "a\0b"s, {"text"}); }), HasSubstr("zero byte"));
}

}  // namespace
}  // namespace runnel
