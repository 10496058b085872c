// CSV, compressed data, JSON and protobuf messages.

#include <gmock/gmock.h>

#include <random>

#include "runnel/base/file.h"
#include "runnel/data/parsing.h"
#include "runnel/formats/deflate.h"
#include "runnel/formats/example.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;
using Strings = std::vector<std::string>;
using namespace std::string_literals;

TEST(DecodeCSV, ReadsQuotesDefaultsAndNumbers) {
  const auto f = [](const AnyOperand& lines) {
    return io::decode_csv(lines, {constant(lines.scope(), 7), constant(lines.scope(), "none")});
  };
  expect_op(
      f, texts({"1,plain text of some length", " +2 ,\"a \"\"b\"\",\nc\"", ",", "\r\n\"4\",\"\""}),
      Tensors{tensor<int32_t>({1, 2, 7, 4}), texts({"plain text of some length", "a \"b\",\nc", "none", "none"})});
  expect_error<InvalidArgument>(f, texts({"1,a", "3000000000,b"}), "record 1: field 0: \"3000000000\" is not");
  expect_error<InvalidArgument>(f, texts({"1,a,b"}), "3 fields where 2");
  expect_error<InvalidArgument>(f, texts({""}), "0 fields");
  expect_error<InvalidArgument>(f, texts({"1,a\"b"}), "has a quote in it");
  expect_error<InvalidArgument>(f, texts({"1,\"a"}), "no closing quote");
  expect_error<InvalidArgument>(f, texts({"1,\"a\"b\""}), "must be doubled");
  expect_error<InvalidArgument>(f, texts({"1,a\n"}), "line end");
}

TEST(DecodeCSV, RoundsDecimalsCorrectly) {
  std::mt19937 random(1);
  Strings fields{"-0", ".5", "5.", "16777217", "1e3"};
  for (int i = 0; i < 2000; ++i) {
    std::string digits = std::to_string(random() >> random() % 32);
    fields.push_back(digits.insert(random() % digits.size(), ".").insert(0, i % 2, '-'));
  }
  const Operand<std::string> lines = constant(fields);
  const auto [floats] = data::decode_csv<float>(lines);
  const auto [doubles] = data::decode_csv<double>(lines);
  for (size_t i = 0; i < fields.size(); ++i) {
    EXPECT_EQ(floats.values()[i], std::stof(fields[i])) << fields[i];
    EXPECT_EQ(doubles.values()[i], std::stod(fields[i])) << fields[i];
  }
  for (const char* bad : {".", "-", "1.2.3", "1..", "--1"}) {
    expect_throws([&] { data::decode_csv<float>(constant(bad)); }, "is not a float32");
  }
}

std::string deflated(std::string_view plain, Compression format) {
  std::string bytes;
  Deflater(format).deflate(plain, Deflater::Then::finish, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

TEST(DecodeCompressed, InflatesWholeStrings) {
  const std::string large(1 << 16, 'x');
  for (const Compression format : {Compression::zlib, Compression::gzip}) {
    const auto f = named_op("DecodeCompressed", {{"compression_type", to_string(format)}});
    const std::string bytes = deflated(large, format);
    expect_op(f, texts({bytes, deflated("", format), bytes + bytes}),
              texts({large, "", format == Compression::gzip ? large + large : large}));
    expect_error<DataLoss>(f, text(bytes.substr(0, bytes.size() - 1)), "cut off");
    expect_error<DataLoss>(f, text("plain text"), "not to be compressed");
  }
}

TEST(DecodeJSONExample, GivesTheBinaryMessage) {
  const std::string json = R"({"features": {"feature": {"a": {"int64List": {"value": ["1", 2]}},
      "b": {"bytes_list": {"value": ["aGk="]}}, "c": {"floatList": {"value": [0.5]}}}}})";
  EXPECT_TRUE(
      (Example::parse(io::decode_json_example(json).item()) == Example{{"a", {1, 2}}, {"b", "hi"}, {"c", 0.5}}));
  expect_error<InvalidArgument>(named_op("DecodeJSONExample"), text(R"({"other": 1})"), "tensorflow.Example in JSON");
}

/// Of `message M { repeated sint32 a = 1 [packed = true]; optional float b = 2 [default = 1.5]; repeated string c = 3;
/// optional group G = 4 {}; repeated int32 e = 300; }`.
std::string descriptor_set() {
  constexpr int optional = 1;
  constexpr int repeated = 3;
  const auto field = [](std::string_view name, int number, int label, int type, const std::string& more = "") {
    return bytes_field(
        2, bytes_field(1, name) + number_field(3, number) + number_field(4, label) + number_field(5, type) + more);
  };
  const std::string message = bytes_field(1, "M") + field("a", 1, repeated, 17, bytes_field(8, number_field(2, 1))) +
                              field("b", 2, optional, 2, bytes_field(7, "1.5")) + field("c", 3, repeated, 9) +
                              field("g", 4, optional, 10, bytes_field(6, "G")) + field("e", 300, repeated, 5) +
                              bytes_field(3, bytes_field(1, "G"));
  return bytes_field(1, bytes_field(1, "m.proto") + bytes_field(4, message));
}

Attrs proto_attrs(const Strings& fields, const std::vector<DType>& outputs = {}) {
  Attrs attrs{{"message_type", "M"}, {"descriptor_source", "bytes://" + descriptor_set()}, {"field_names", fields}};
  if (!outputs.empty()) attrs.set("output_types", outputs);
  return attrs;
}

TEST(Proto, FieldsAreEncodedInOrderAndComeBackPadded) {
  const Strings fields{"e", "a", "b", "c", "g"};
  const Tensors parts{tensor<int32_t>({{1, 2, 1, 2, 1}, {0, 1, 0, 0, 0}}),
                      longs({{-1}, {0}}),
                      tensor<int32_t>({{-1, 64}, {1, 0}}),
                      tensor<double>({{2}, {1.5}}),
                      tensor<std::string>({{"x", ""}, {"", ""}}),
                      tensor<std::string>({{"\x08\x01"}, {""}})};
  const Tensor messages =
      texts({"\x0a\x03\x01\x80\x01\x15\0\0\0\x40\x1a\x01x\x1a\0\x23\x08\x01\x24"s + number_field(300, ~uint64_t{0}),
             "\x0a\x01\x02"});
  expect_op(named_op("EncodeProto", proto_attrs(fields)), parts[0], parts[1], parts[2], parts[3], parts[4], parts[5],
            messages);
  const std::vector dtypes{DType::int64, DType::int32, DType::float64, DType::string, DType::string};
  expect_op(named_op("DecodeProtoV2", proto_attrs(fields, dtypes)), messages, parts);
}

TEST(Proto, DecodingTakesAnyValidEncodingAndRefusesOthers) {
  const auto f = named_op("DecodeProtoV2", proto_attrs({"a", "b"}, {DType::int32, DType::float32}));
  const std::string message =
      number_field(1, 1) + number_field(9, 5) + bytes_field(1, "\x04") + "\x15\0\0\0\0\x15\0\0\0\x40"s;
  expect_op(f, text(message), Tensors{tensor<int32_t>({2, 1}), tensor<int32_t>({-1, 2}), tensor<float>({2})});
  for (const std::string& bad : {message.substr(0, message.size() - 1), bytes_field(1, "\x80"), bytes_field(2, "abc"),
                                 "\x08\x80"s, "\x24"s, std::string(200, '\x23')}) {
    expect_error<DataLoss>(f, text(bad), "message 0");
  }
  expect_error<InvalidArgument>(named_op("DecodeProtoV2", proto_attrs({"z"}, {DType::int32})), text(""),
                                "no field \"z\"");
  expect_error<InvalidArgument>(named_op("DecodeProtoV2", proto_attrs({"b"}, {DType::int32})), text(""),
                                "holds float32");
  expect_error<InvalidArgument>(named_op("EncodeProto", proto_attrs({"b"})), tensor<int32_t>({{2}}),
                                tensor<float>({{1}}), "1 wide");
}

TEST(Proto, SchemasComeFromFilesOrAreBuiltIn) {
  const TempFolder folder;
  write_file(folder / "m.pb", {descriptor_set()});
  Attrs attrs = proto_attrs({"a"}, {DType::int32});
  attrs.set("descriptor_source", folder / "m.pb");
  attrs.set("message_format", "text");
  expect_op(named_op("DecodeProtoV2", attrs), text("a: [3, -4]"),
            Tensors{tensor<int32_t>({2}), tensor<int32_t>({3, -4})});
  expect_error<DataLoss>(named_op("DecodeProtoV2", attrs), text("z: 1"), "in text format");

  const auto built_in = [](const char* type, const char* field) {
    return named_op("DecodeProtoV2", {{"message_type", type},
                                      {"field_names", Strings{field}},
                                      {"output_types", std::vector{DType::string}},
                                      {"sanitize", true}});
  };
  const std::string example = Example{{"x", 1}}.serialize();
  expect_op(built_in("tensorflow.Example", "features"), text(example),
            Tensors{tensor<int32_t>({1}), texts({example.substr(2)})});
  expect_op(built_in("tensorflow.NodeDef", "op"), text(bytes_field(2, "Add")),
            Tensors{tensor<int32_t>({1}), texts({"Add"})});
  expect_error<InvalidArgument>(built_in("other.Type", "x"), text(""), "not built in");
}

TEST(FileSystemSetConfiguration, HasNothingToSet) {
  expect_throws<Unimplemented>([] { io::file_system_set_configuration("file", "key", "value"); }, "option \"key\"");
}

}  // namespace
}  // namespace runnel
