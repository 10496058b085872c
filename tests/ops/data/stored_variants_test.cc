#include "ops/data/storage_testing.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/formats/element_files.h"
#include "runnel/formats/encoded_variant.h"
#include "runnel/formats/tensor_bytes.h"

namespace runnel::data {
namespace {

using namespace std::string_view_literals;

// These are what TensorFlow 2.19 serializes. The list is [unset, [7, 8], unset], and the ragged tensor [[1, 2], [3]].
constexpr std::string_view their_list =
    "\x08\x15\x12\x00\"DC\n\x16tensorflow::TensorList\x12\x1b\x02\x00\x02\x03\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"
    "\x12\x0b\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x1a\x0c\x08\x03\x12\x04\x12\x02\x08\x02:\x02\x07\x08"sv;
constexpr std::string_view their_ragged =
    "\x08\x15\x12\x00\"43\n\x13RaggedTensorVariant\x1a\r\x08\t\x12\x04\x12\x02\x08\x03R\x03\x00\x02\x03\x1a\r\x08\x03"
    "\x12\x04\x12\x02\x08\x03:\x03\x01\x02\x03"sv;
constexpr std::string_view their_none = "\x08\x15\x12\x00\" \x1f\n\x1atensorflow::data::Optional\x12\x01\x00"sv;
// Of [1, 2], ["ab", "c"] and an optional with no value.
constexpr std::string_view their_compressed =
    "\n31\xc0\x01\x00\x00\x00\x02\x00\x00\x00"
    "abc\x08\x15\x12\x00\" "
    "\x1f\n\x1atensorflow::data::Optional\x12\x01\x00\x12\x0b\x08\x03\x12\x04\x12\x02\x08\x02\"\x01"
    "\x08\x12\x0c\x08\x07\x12\x04\x12\x02\x08\x02\"\x02\x02\x01\x12\x07\x08\x15\x12\x00\"\x01&"sv;

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }

Tensor result_of(const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs = {}, int output = 0) {
  Operands operands;
  for (const Tensor& input : inputs) operands.push_back(constant(default_environment(), input));
  return apply_op(default_environment(), op, operands, attrs).outputs[output].tensor();
}

/// The rows of a ragged tensor with int32 splits, a sparse tensor, a list, and an optional that holds those three.
std::vector<Tensor> variants() {
  std::vector<Tensor> all{
      result_of("RaggedTensorToVariant", {ints({0, 2}), ints({0, 1, 2}), texts({"a", "b"})}, {{"batched_input", true}}),
      result_of("SerializeSparse", {longs({{1}}), ints({5}), longs({3})}, {{"out_type", DType::variant}}),
      parse_tensor(their_list)};
  all.push_back(result_of("OptionalFromValue", all));
  return all;
}

TEST(StoredVariants, HaveTensorFlowsLayouts) {
  const Tensor list = parse_tensor(serialize_tensor(parse_tensor(their_list)));
  expect_near(result_of("TensorListStack", {list, ints({2})}, {{"element_dtype", DType::int32}}),
              ints({{0, 0}, {7, 8}, {0, 0}}));
  EXPECT_THAT(their_list, testing::HasSubstr(encode_variant(list.item<Variant>()).metadata));

  const Attrs attrs{{"input_ragged_rank", 1}, {"output_ragged_rank", 1}, {"Tvalues", DType::int32}};
  expect_near(result_of("RaggedTensorFromVariant", {parse_tensor(their_ragged)}, attrs), longs({0, 2, 3}));
  EXPECT_EQ(encode_variant(variants()[0].item<Variant>()).tensors[0].dtype(), DType::int32);
  EXPECT_EQ(serialize_tensor(result_of("OptionalNone", {})), their_none);
}

TEST(StoredVariants, ACheckpointHasTensorFlowsLayoutAndIsChecked) {
  const TempFolder folder;
  const SavedTensor none[] = {{"x", parse_tensor(their_none)}};
  write_checkpoint(folder / "c", none);
  const std::string path = folder / "c.data-00000-of-00001";
  std::string data = read_file(path);
  EXPECT_EQ(data, "\x1f\n\x1atensorflow::data::Optional\x12\x01\x00\xba\x0b%\xc0"sv);
  data[5] ^= 1;
  write_file(path, {data});
  expect_throws<DataLoss>([&] { CheckpointReader(folder / "c").read("x"); }, "checksum");
}

TEST(StoredVariants, ComeBackFromEveryKindOfStore) {
  const TempFolder folder;
  int count = 0;
  for (const Tensor& variant : variants()) {
    const std::string bytes = serialize_tensor(variant);
    EXPECT_EQ(serialize_tensor(parse_tensor(bytes)), bytes);
    EXPECT_EQ(serialize_tensor(uncompress_tensors(compress_tensors({&variant, 1}))[0]), bytes);

    const SavedTensor saved[] = {{"x", variant}};
    write_checkpoint(folder / "c", saved);
    EXPECT_EQ(serialize_tensor(CheckpointReader(folder / "c").read("x")), bytes);

    const AnyDataset dataset = from_tensors(std::vector<AnyArgument>{variant})
                                   .repeat(3)
                                   .cache(folder / std::to_string(++count))
                                   .repeat(2)
                                   .shuffle(6);
    const AnyIterator iterator = dataset.iterator();
    iterator.restore(constant(default_environment(), state_after(dataset, 1)));
    for (int left = 5; left > 0; --left) EXPECT_EQ(serialize_tensor(iterator.next()[0].tensor()), bytes);
  }
}

TEST(StoredVariants, ThatAreDamagedUnknownOrTooDeepAreRefused) {
  std::string ragged(their_ragged);
  ragged[ragged.find("\x00\x02\x03"sv) + 2] = 9;
  expect_throws([&] { parse_tensor(ragged); }, "is not the RaggedTensorVariant");
  std::string list(their_list);
  list[list.find("\x02\x00\x02"sv) + 2] = 9;
  expect_throws([&] { parse_tensor(list); }, "no element 9");
  expect_throws<Unimplemented>([&] { parse_variant(bytes_field(1, "Mystery")); }, "Mystery");
  expect_throws<Unimplemented>([&] { serialize_tensor(range(1).handle().tensor()); }, "dataset");

  std::string nested(their_none);
  for (int depth = 0; depth < 100; ++depth) {
    const std::string boxed = bytes_field(1, "tensorflow::Tensor") + bytes_field(3, nested);
    nested = number_field(1, static_cast<int>(DType::variant)) + bytes_field(4, bytes_field(1, boxed).substr(1));
  }
  expect_throws([&] { parse_tensor(nested); }, "nested");
}

TEST(CompressedElements, HaveTensorFlowsLayout) {
  const std::vector<Tensor> element = uncompress_tensors(their_compressed);
  ASSERT_EQ(element.size(), 3);
  expect_near(element[0], ints({1, 2}));
  expect_near(element[1], texts({"ab", "c"}));
  EXPECT_EQ(compress_tensors(element), their_compressed);
}

TEST(CompressedElements, ThatAreDamagedAnywhereThrowOrGiveTensors) {
  int refused = 0;
  for (size_t i = 0; i < their_compressed.size(); ++i) {
    std::string damaged(their_compressed);
    damaged[i] ^= 0x55;
    if (error_of([&] { uncompress_tensors(damaged); }) != "no error") ++refused;
  }
  EXPECT_GT(refused, std::ssize(their_compressed) / 2);
}

}  // namespace
}  // namespace runnel::data
