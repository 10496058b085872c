#include "runnel/data/parsing.h"

#include <gmock/gmock.h>

#include "runnel/base/file.h"
#include "runnel/data/readers.h"
#include "runnel/data/text.h"
#include "runnel/formats/example.h"
#include "runnel/formats/tfrecord.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using Tensors = std::vector<Tensor>;
using Operands = std::vector<AnyOperand>;

template <class T>
Operands parts(const SparseOperand<T>& x) {
  return {x.indices, x.values, x.dense_shape};
}

Tensor two_examples() {
  return texts({Example{{"label", 3}, {"pair", {1, 2.5}}, {"tags", {"a", "b"}}, {"at", {4, 1}}}.serialize(),
                Example{{"label", 7}}.serialize()});
}

TEST(Example, HasTensorFlowsBytesAndComesBack) {
  EXPECT_EQ((Example{{"x", 300}}.serialize()), "\x0a\x0d\x0a\x0b\x0a\x01x\x12\x06\x1a\x04\x0a\x02\xac\x02");
  Example example{{"ints", tensor<int32_t>({{1, -2}})}, {"none", std::vector<float>()}, {"text", ""}};
  example.add_step("steps", {1, 0.5}).add_step("steps", std::vector{2.0});
  EXPECT_EQ(example.features().at("ints"), FeatureValues(std::vector<int64_t>{1, -2}));
  EXPECT_EQ(example.features().at("none"), FeatureValues(std::vector<float>()));
  EXPECT_EQ(example.sequences().at("steps")[0], FeatureValues(std::vector{1.0F, 0.5F}));
  EXPECT_TRUE(Example::parse(example.serialize()) == example);
  expect_throws([&] { example.set("mixed", {1, "a"}); }, "both strings and numbers");
  expect_throws([&] { Example::parse(example.serialize().substr(0, 9)); }, "tf.Example");
}

TEST(ParseExample, GivesFeaturesByName) {
  const auto parse = [](const AnyOperand& records) {
    const ParsedFeatures parsed =
        parse_example(records.as<std::string>(), {{"label", FixedLength<int64_t>{}},
                                                  {"tags", VariableLength<std::string>{}},
                                                  {"pair", FixedLength<float>{.shape = {2}, .default_value = {-1}}},
                                                  {"at", RaggedLength<int64_t>{}}});
    const RaggedValues<int64_t> at = parsed.ragged<int64_t>("at");
    return Operands{parsed.dense("label"), parsed.dense<float>("pair"), to_dense(parsed.sparse("tags")), at.values,
                    at.row_splits[0]};
  };
  expect_op(parse, two_examples(),
            Tensors{longs({3, 7}), tensor<float>({{1, 2.5}, {-1, -1}}), tensor<std::string>({{"a", "b"}, {"", ""}}),
                    longs({4, 1}), longs({0, 2, 2})});
  expect_error<InvalidArgument>(parse, texts({""}), "lacks it");
  expect_error<InvalidArgument>(parse, text(""), "shape");
}

TEST(ParseExample, PadsAndJoinsCoordinates) {
  const auto parse = [](const AnyOperand& records) {
    const ParsedFeatures parsed =
        parse_example(records.as<std::string>(),
                      {{"x", SparseFeature<float>{.index_keys = {"at"}, .value_key = "pair", .shape = {5}}},
                       {"at", FixedLength<int64_t>{.shape = {unknown}, .default_value = {9}}}});
    Operands results = parts(parsed.sparse("x"));
    results.push_back(parsed.dense("at"));
    return results;
  };
  expect_op(parse, two_examples(),
            Tensors{longs({{0, 1}, {0, 4}}), tensor<float>({2.5, 1}), longs({2, 5}), longs({{4, 1}, {9, 9}})});
}

TEST(ParseExample, OneAloneHasNoBatchAxisAndMistakesAreNamed) {
  const Operand<std::string> record = constant(two_examples().values<std::string>()[0]);
  const ParsedFeatures parsed = parse_single_example(
      record, {{"label", FixedLength<int64_t>{}},
               {"tags", RaggedLength<std::string>{}},
               {"x", SparseFeature<float>{.index_keys = {"at"}, .value_key = "pair", .shape = {5}}}});
  EXPECT_TRUE(identical(parsed.dense("label").tensor(), longs(3)));
  EXPECT_TRUE(parsed.ragged("tags").row_splits.empty());
  EXPECT_TRUE(identical(to_dense(parsed.sparse("x")).tensor(), tensor<float>({0, 2.5, 0, 0, 1})));
  expect_throws<NotFound>([&] { parsed.dense("lable"); }, "label, tags, x");
  expect_throws([&] { parsed.sparse("label"); }, "is dense, not sparse");
  expect_throws([&] { parse_example(record, {}); }, "parse_single_example");
}

TEST(ParseSequenceExample, PadsStepsAndCountsThem) {
  const auto parse = [](const AnyOperand& records) {
    const auto [context, sequences] = parse_sequence_example(
        ensure_shape(records, {.shape = {unknown}}).as<std::string>(), {{"id", FixedLength<int64_t>{}}},
        {{"x", FixedLength<float>{.allow_missing = true}}, {"words", RaggedLength<std::string>{}}});
    const RaggedValues<Any> words = sequences.ragged("words");
    return Operands{context.dense("id"), sequences.dense("x"), sequences.lengths("x"),
                    words.values,        words.row_splits[0],  words.row_splits[1]};
  };
  expect_op(parse,
            texts({Example{{"id", 1}}.add_step("x", 0.5).add_step("x", 1.5).serialize(),
                   Example{{"id", 2}}.add_step("words", {"a", "b"}).serialize()}),
            Tensors{longs({1, 2}), tensor<float>({{0.5, 1.5}, {0, 0}}), longs({2, 0}), texts({"a", "b"}),
                    longs({0, 0, 1}), longs({0, 2})});
}

TEST(DecodeCsv, GivesTypedColumns) {
  const auto decode = [](const AnyOperand& lines) {
    const auto [name, age] = decode_csv<std::string, float>(
        lines.as<std::string>(), {std::nullopt, -1.0F}, {.delimiter = ';', .na_value = "NA", .select_columns = {0, 2}});
    return Operands{name, age};
  };
  expect_op(decode, texts({"Ann;x;31.5", "\"B;b\";;NA"}), Tensors{texts({"Ann", "B;b"}), tensor<float>({31.5, -1})});
  expect_error<InvalidArgument>(decode, texts({";;1"}), "field 0 is missing");
}

TEST(Text, SplitsIntoSparseRows) {
  expect_op([](const AnyOperand& x) { return parts(split_words(x.as<std::string>(), " ,")); }, texts({"a, b", "c"}),
            Tensors{longs({{0, 0}, {0, 1}, {1, 0}}), texts({"a", "b", "c"}), longs({2, 2})});
  expect_op([](const AnyOperand& x) { return split_at(x.as<std::string>(), "::", 1).values; }, texts({"a::b::c"}),
            texts({"a", "b::c"}));
}

TEST(Text, OpsHaveTheirTypedNames) {
  const Operand<std::string> joined = strings::string_join({constant("1"), constant("5")}, {.separator = "."});
  EXPECT_EQ(strings::string_to_number<float>(joined).item(), 1.5F);
  EXPECT_EQ(io::encode_base64(joined).item(), "MS41");
  EXPECT_EQ(io::decode_base64("MS41").item(), "1.5");
  EXPECT_EQ(io::parse_tensor<std::string>(io::serialize_tensor(joined)).item(), "1.5");
  EXPECT_THAT(io::decode_raw<uint8_t>(joined).values(), testing::ElementsAre('1', '.', '5'));
  // The buckets are those in TensorFlow's documentation.
  EXPECT_EQ(strings::string_to_hash_bucket("Hello", {.num_buckets = 3}).item(), 2);
  EXPECT_EQ(strings::string_to_hash_bucket_fast("Hello", {.num_buckets = 3}).item(), 0);
  EXPECT_EQ(strings::string_to_hash_bucket_strong("Hello", {.num_buckets = 3, .key = {1, 2}}).item(), 2);
}

TEST(FilesPage, SamplesRun) {
  const TempFolder folder;
  const std::string path = folder / "records";
  TFRecordWriter writer(path, {.compression = Compression::gzip});
  writer.write(Example{{"label", 3}, {"size", {0.5, 2.0}}, {"tags", {"red", "round"}}}.serialize());
  writer.write(Example{{"label", 7}}.serialize());
  writer.close();

  std::vector<std::string> records;
  for (std::string_view record : TFRecordReader(path, Compression::gzip)) records.emplace_back(record);

  data::ParsedFeatures parsed =
      data::parse_example(constant(records), {{"label", data::FixedLength<int64_t>{}},
                                              {"size", data::FixedLength<float>{.shape = {2}, .default_value = {0}}},
                                              {"tags", data::VariableLength<std::string>{}}});
  Operand<int64_t> labels = parsed.dense<int64_t>("label");              // [3, 7]
  SparseOperand<std::string> tags = parsed.sparse<std::string>("tags");  // Of shape [2, 2].

  auto [name, age] =
      data::decode_csv<std::string, float>(constant({"Ann;31", "Bob;"}), {std::nullopt, -1.0F}, {.delimiter = ';'});

  Eager eager;
  data::Queue<std::string> files = data::fifo_queue<std::string>(eager);
  files.enqueue(path);
  auto [key, value] = data::tf_record_reader(eager, Compression::gzip).read(files);

  EXPECT_THAT(labels.values(), testing::ElementsAre(3, 7));
  EXPECT_THAT(tags.dense_shape.values(), testing::ElementsAre(2, 2));
  EXPECT_THAT(age.values(), testing::ElementsAre(31, -1));
  EXPECT_EQ(value.item(), records[0]);
}

class Readers : public testing::Test {
 protected:
  Readers() {
    write_file(path, {"head\r\nabcd\n"});
    files.enqueue(path);
    files.close();
  }

  std::string first_of(const Reader& reader) const { return reader.read(files).value.item(); }

  TempFolder folder;
  std::string path = folder / "file";
  Eager eager;
  Queue<std::string> files = fifo_queue<std::string>(eager);
};

TEST_F(Readers, Identity) { EXPECT_EQ(first_of(identity_reader(eager)), path); }

TEST_F(Readers, WholeFile) { EXPECT_EQ(first_of(whole_file_reader(eager)), "head\r\nabcd\n"); }

TEST_F(Readers, FixedLength) {
  const Reader reader = fixed_length_record_reader(eager, 2, {.header_bytes = 6, .footer_bytes = 1, .hop_bytes = 1});
  EXPECT_THAT(reader.read_up_to(files, 9).value.values(), testing::ElementsAre("ab", "bc", "cd"));
  EXPECT_EQ(reader.files_completed().item(), 1);
  expect_throws<OutOfRange>([&] { reader.read(files); }, "closed");
}

TEST_F(Readers, TextLinesResumeInAnotherReader) {
  const Reader reader = text_line_reader(eager);
  EXPECT_EQ(first_of(reader), "head");
  const Reader other = text_line_reader(eager);
  EXPECT_EQ(other.records_produced().item(), 0);
  other.restore_state(reader.serialize_state());
  const Reader::Records line = other.read(files);
  EXPECT_EQ(line.key.item(), path + ":2");
  EXPECT_EQ(line.value.item(), "abcd");
  other.reset();
  EXPECT_EQ(other.records_produced().item(), 0);
}

TEST_F(Readers, ARunWaitsForTheNameThatItEnqueues) {
  TFRecordWriter writer(path, {.compression = Compression::gzip});
  writer.write("record");
  writer.close();
  Graph graph;
  const Queue<std::string> names = fifo_queue<std::string>(graph);
  const Operand<std::string> record = tf_record_reader(graph, Compression::gzip).read(names).value;
  const Operation enqueue = names.enqueue(path);
  const Tensor result = Session(graph).run({}, record, enqueue);
  EXPECT_EQ(result.item<std::string>(), "record");
}

}  // namespace
}  // namespace runnel::data
