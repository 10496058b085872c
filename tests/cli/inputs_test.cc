#include "runnel/cli/inputs.h"

#include <gmock/gmock.h>
#include <zip.h>

#include <random>

#include "runnel/api/audio.h"
#include "runnel/api/image.h"
#include "runnel/base/file.h"
#include "runnel/formats/npy.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/graph/literal.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel::cli {
namespace {

using namespace std::string_literals;
using std::string;
using testing::HasSubstr;

constexpr DType f32 = DType::float32;
constexpr int64_t large_id = (int64_t{1} << 60) + 1;

class Inputs : public testing::Test {
 public:
  void takes(DType dtype, const Shape& shape) { signature.inputs = {{"x", "", dtype, shape}}; }
  void takes_people() {
    signature.inputs = {{"age", "", f32, {-1, 1}}, {"id", "", DType::int64, {-1}}, {"town", "", DType::string, {-1}}};
  }

  string write(const string& name, std::string_view contents) const {
    write_file(folder / name, {contents});
    return folder / name;
  }

  /// The values in the order of the keys.
  std::vector<Tensor> read(const std::vector<string>& arguments) {
    std::vector<ModelInput> inputs;
    testing::internal::CaptureStderr();
    error = error_of([&] { inputs = read_inputs(signature, arguments, false); });
    notes = testing::internal::GetCapturedStderr();
    std::ranges::sort(inputs, {}, &ModelInput::key);
    std::vector<Tensor> values;
    for (const ModelInput& input : inputs) values.push_back(input.value);
    return values;
  }
  void expect_values(const std::vector<string>& arguments, const std::vector<Tensor>& expected) {
    const std::vector<Tensor> values = read(arguments);
    ASSERT_EQ(values.size(), expected.size()) << error;
    for (size_t i = 0; i < values.size(); ++i) EXPECT_TRUE(identical(values[i], expected[i])) << values[i];
  }
  void expect_people(const std::vector<string>& arguments) {
    expect_values(arguments, {tensor<float>({31, 4.5}).reshaped({2, 1}), tensor<int64_t>({large_id, -7}),
                              tensor<string>({"Troms\u00f8", "Rome, Italy"})});
  }
  void expect_refusal(const std::vector<string>& arguments, const string& cause) {
    read(arguments);
    EXPECT_THAT(error, HasSubstr(cause));
  }

  string write_archive(const std::vector<std::pair<string, Tensor>>& arrays, int32_t method = ZIP_CM_STORE) const {
    zip_t* zip = zip_open((folder / "x.npz").c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [name, array] : arrays) {
      write_npy(folder / name, array);
      zip_source_t* source = zip_source_file(zip, (folder / name).c_str(), 0, -1);
      zip_set_file_compression(zip, zip_file_add(zip, (name + ".npy").c_str(), source, 0), method, 1);
    }
    EXPECT_EQ(zip_close(zip), 0);
    return folder / "x.npz";
  }
  template <class T>
  string write_png(const string& name, const Tensor& pixels) {
    return write(name, image::encode_png(Operand<T>(eager.constant(pixels))).item());
  }
  string write_wav(const string& name, const Tensor& samples, int rate) {
    return write(name, audio::encode_wav(Operand<float>(eager.constant(samples)), rate).item());
  }

  const TempFolder folder;
  Eager eager{{.threads = 1}};
  ModelSignature signature{.key = "serving_default"};
  string error;
  string notes;
};

TEST_F(Inputs, AnArchiveFeedsInputsByName) {
  takes_people();
  for (const int32_t method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    expect_people({write_archive({{"town", tensor<string>({"Troms\u00f8", "Rome, Italy"})},
                                  {"labels", tensor<int32_t>({0, 1})},
                                  {"age", tensor<double>({31, 4.5})},
                                  {"id", tensor<int64_t>({large_id, -7})}},
                                 method)});
    EXPECT_THAT(notes, HasSubstr("feed no input: labels"));
  }
  expect_values({"id=" + folder / "x.npz"}, {tensor<int64_t>({large_id, -7})});
  expect_refusal({write_archive({{"arr_0", tensor<float>({1})}})}, "It has: arr_0");
  takes(f32, {-1});
  expect_values({folder / "x.npz"}, {tensor<float>({1})});
}

TEST_F(Inputs, ADamagedArchiveIsRefused) {
  takes(f32, {-1});
  string bytes = read_file(write_archive({{"x", zeros<float>({100'000})}}));
  expect_values({folder / "x.npz"}, {zeros<float>({100'000})});
  expect_refusal({write("x.npz", bytes.substr(0, bytes.size() / 2))}, "cut off");
  bytes[bytes.size() / 2] = 1;
  expect_refusal({write("x.npz", bytes)}, "CRC");
}

TEST_F(Inputs, ATableReadsAlikeHoweverItWasSaved) {
  takes_people();
  for (const char* text :
       {"age,id,town\n31,1152921504606846977,Troms\u00f8\n4.5,-7,\"Rome, Italy\"\n",
        "\uFEFFTown;ID;Age;\r\n\r\nTroms\u00f8;1152921504606846977;3.1e1;\r\nRome, Italy;-7.0;4.5\r\n;;;",
        "\tage\tid\ttown\r0\t31\t1152921504606846977\tTroms\u00f8\r1\t4.5\t-7\tRome, Italy",
        "age, id, town \n31, 1152921504606846977, Troms\u00f8 \n  \n\"4.5\", -7, \"Rome, Italy\"\n"}) {
    SCOPED_TRACE(text);
    expect_people({write("people.CSV", text)});
  }
}

TEST_F(Inputs, AnArgumentWithAKeyComesBeforeAColumn) {
  takes_people();
  expect_people({write("people.csv", "age,id,town\n0,1152921504606846977,Troms\u00f8\n0,-7,\"Rome, Italy\""),
                 "age=" + write("age.json", "[31, 4.5]")});
}

TEST_F(Inputs, ATableOfNumbersFeedsOneInput) {
  takes(f32, {-1, 2});
  for (const char* text :
       {"1,2\n3,4\n", "x,y\n1,2\n3,4\n", ",0,1\n0,1,2\n1,3,4\n", "1.0e+00  2\n 3 4 \n", "1;2;\n3;4;\n"}) {
    SCOPED_TRACE(text);
    expect_values({write("x.csv", text)}, {tensor<float>({{1, 2}, {3, 4}})});
  }
  expect_values({write("x.txt", "0,1\nTRUE,false\n")}, {tensor<float>({{0, 1}, {1, 0}})});
  EXPECT_THAT(notes, HasSubstr("Remove it if it is a header"));
  takes(DType::uint8, {-1, 2, 2, 1});
  for (const char* text : {"1,2,3,4", "1,2\n3,4"}) {
    expect_values({write("x.csv", text)}, {tensor<uint8_t>({1, 2, 3, 4}).reshaped({1, 2, 2, 1})});
  }
  takes(DType::string, {-1});
  expect_values({write("x.csv", "x\n\"a\"\"\nb\"\n\n\"\"\n5\" disk\n")}, {tensor<string>({"a\"\nb", "", "5\" disk"})});
  expect_refusal({write("x.csv", "one\ntwo\n")}, "is named 'x'");
  expect_refusal({write("x.csv", "x\ncaf\xE9\n")}, "line 2: column 'x': its text is not UTF-8");
}

TEST_F(Inputs, ABadTableGetsItsLineAndItsCause) {
  takes(DType::int32, {-1, 2});
  for (const auto& [text, cause] : {std::pair{"a,b\n1,2\n\n3,n/a\n"s, R"(line 4: column 'b': "n/a" is not a number)"},
                                    {"n/a,2\n3,4\n", "line 1: column 1"},
                                    {",2\n3,4\n", "the value is missing"},
                                    {"1,\n3,4\n", "it has 2 fields, but the first row has 1"},
                                    {"a;b\n1,5;2\n", R"("1,5" is not a number)"},
                                    {"1.5,2\n", "int32 cannot hold its value 1.5"},
                                    {"Sales\n\na,b\n1,2\n", "Remove any title"},
                                    {"1,2,3\n4,5,6\n", "2 rows of 3 columns"},
                                    {"a,b\n", "no rows below its header"},
                                    {"", "is empty"},
                                    {"\xFF\xFE\x61\0"s, "is not UTF-8"}}) {
    expect_refusal({write("x.csv", text)}, cause);
  }
  expect_refusal({write("x.parquet", "PAR1")}, "must end in one of .npy, .npz");
  expect_refusal({folder / "x.csv", folder / "x.csv"}, "is given both");
}

TEST_F(Inputs, JsonHasSeveralForms) {
  takes_people();
  const string columns = R"({"id": [1152921504606846977, -7], "more": {"id": [{}]}, "age": [[31], ["4.5"]],
                             "town": ["Troms\u00f8", "Rome, Italy"]})";
  const string rows = R"([{"age": 31, "id": 1152921504606846977, "town": "Troms\u00f8", "more": [{"id": null}]},
                          {"town": "Rome, Italy", "id": -7.0, "age": 45e-1}])";
  for (const string& text : {columns, "\uFEFF// People\r\n" + rows, R"({"inputs": )" + columns + "}",
                             R"({"instances": )" + rows + R"(, "signature_name": "serving_default"})"}) {
    SCOPED_TRACE(text);
    expect_people({write("people.json", text)});
    EXPECT_THAT(notes, HasSubstr("feed no input: more\n"));
  }
  takes(f32, Shape::unknown_rank());
  for (const char* text :
       {"[[1, 0], [3, 4]]", R"({"instances": [[true, false], [3, 4]]})", R"([{"x": [1, 0]}, {"x": [3, 4]}])"}) {
    expect_values({write("x.json", text)}, {tensor<float>({{1, 0}, {3, 4}})});
  }
  expect_values({write("x.json", "2.5")}, {scalar(2.5F)});
  expect_values({write("x.json", "[[], []]")}, {zeros<float>({2, 0})});
}

TEST_F(Inputs, BadJsonGetsItsPlaceAndItsCause) {
  takes(DType::int64, Shape::unknown_rank());
  for (const auto& [text, cause] :
       {std::pair{"[[1, 2], [3]]"s, "at x[1]: the list has 1 items, and earlier ones have 2"},
        {"[[1], 2]", "a single value where"},
        {"[1, []]", "a list where"},
        {"[[1, null]]", "at x[0][1]: null"},
        {"[1, {}]", "an object is not a value"},
        {"[1, NaN]", "needs quotes"},
        {"[1,\n2,]", "line 2, column 3"},
        {"[9007199254740993.0]", "lost its last digits"},
        {"[9223372036854775808]", "cannot hold"},
        {R"({"x": 1, "x": 2})", "given twice"},
        {R"([{"x": 1, "x": 2}])", "given twice"},
        {R"([{"x": 1}, {}])", "item 2 of its list has no 'x'"},
        {R"([{}, {"x": 1}])", "item 1 of its list has no 'x'"},
        {R"([{"x": 1}, 2])", "item 2 of its list is not an object"},
        {R"({"data": [1]})", "It has: data"},
        {R"({"signature_name": "other"})", "--signature other"},
        {string(100'000, '['), "nested more than 200 deep"}}) {
    expect_refusal({write("x.json", text)}, cause);
  }
}

TEST_F(Inputs, LongTextsGiveEveryValue) {
  Tensor expected(f32, {20'000, 2});
  std::mt19937 engine(1);
  std::ranges::generate(expected.values<float>(), [&] { return std::normal_distribution<float>()(engine); });
  string table;
  string lists;
  for (int64_t row = 0; row < expected.shape()[0]; ++row) {
    const string pair = fmt::format("{},{}", expected.values<float>()[2 * row], expected.values<float>()[2 * row + 1]);
    table += pair + "\r\n";
    lists += (row == 0 ? "[[" : ",[") + pair + "]";
  }
  takes(f32, {-1, 2});
  expect_values({write("x.csv", table)}, {expected});
  expect_values({write("x.json", lists + "]")}, {expected});
}

TEST_F(Inputs, AnImageGetsTheChannelsThatItsInputTakes) {
  const string path = write_png<uint8_t>("x.png", tensor<uint8_t>({7, 255}).reshaped({1, 2, 1}));
  takes(f32, {-1, 1, 2, 3});
  expect_values({path}, {tensor<float>({7, 7, 7, 255, 255, 255}).reshaped({1, 1, 2, 3})});
  for (const auto& [wanted, shape] :
       {std::pair<Shape, Shape>{{-1, -1, -1, -1}, {1, 1, 2, 1}}, {{-1, -1, 1}, {1, 2, 1}}, {{-1, 1, 2}, {1, 1, 2}}}) {
    takes(DType::uint8, wanted);
    expect_values({path}, {tensor<uint8_t>({7, 255}).reshaped(shape)});
  }
  takes(f32, {-1, 8, 8, 3});
  expect_refusal({path}, "1 pixels high and 2 wide");
  takes(f32, {-1, 3, 8, 8});
  expect_refusal({path}, "channels last");
  takes(DType::string, {});
  expect_values({path}, {scalar(read_file(path))});
}

TEST_F(Inputs, NoImageFormatChangesValuesSilently) {
  takes(f32, {-1, 1});
  expect_values({write_png<uint16_t>("x.png", tensor<uint16_t>({1000}).reshaped({1, 1, 1}))},
                {tensor<float>({1000}).reshaped({1, 1})});
  const string screen = "GIF89a\1\0\1\0\x80\0\0\xff\xff\xff\0\0\0"s;
  const string frame = ",\0\0\0\0\1\0\1\0\0\2\2D\1\0"s;
  expect_values({write("x.gif", screen + frame + ";")}, {tensor<float>({255}).reshaped({1, 1})});
  expect_refusal({write("x.gif", screen + frame + frame + ";")}, "animation of 2 frames");
  const auto bitmap = [&](uint32_t palette_step) {
    string bytes = "BM";
    for (const uint32_t field : {1082, 0, 1078, 40, 1, 1, 1 | 8 << 16, 0, 0, 0, 0, 0, 0})
      append_little_endian(bytes, field);
    for (uint32_t index = 0; index < 256; ++index) append_little_endian(bytes, index * palette_step);
    return write("x.bmp", bytes + "\xff\0\0\0"s);
  };
  expect_values({bitmap(0x010101)}, {tensor<float>({255}).reshaped({1, 1})});
  expect_refusal({bitmap(1)}, "BMP with a palette");
}

TEST_F(Inputs, FilesAndFoldersMakeABatch) {
  takes(DType::uint8, {-1, -1, -1, 1});
  const string second = write_png<uint8_t>("b.png", tensor<uint8_t>({2}).reshaped({1, 1, 1}));
  const string first = write_png<uint8_t>("a.PNG", tensor<uint8_t>({1}).reshaped({1, 1, 1}));
  write("labels.csv", "");
  write("._a.png", "");
  expect_values({second, "x=" + folder.path()}, {tensor<uint8_t>({2, 1, 2}).reshaped({3, 1, 1, 1})});
  EXPECT_THAT(notes, HasSubstr("left out: labels.csv\n"));
  expect_refusal({first, write_png<uint8_t>("c.png", zeros<uint8_t>({2, 1, 1}))}, "make no batch");
  expect_refusal({write("d.png", "text")}, "d.png");
  takes(DType::string, {-1});
  expect_values({write("one.bin", "\xff"), write("two", "2")}, {tensor<string>({"\xff", "2"})});
}

TEST_F(Inputs, ASoundKeepsItsSamplesAndItsRate) {
  const Tensor samples = tensor<float>({0.5, -0.25, 0});
  const string path = write_wav("x.wav", samples.reshaped({3, 1}), 8000);
  for (const auto& [wanted, shape] :
       {std::pair<Shape, Shape>{{-1}, {3}}, {{-1, 3}, {1, 3}}, {{-1, 1}, {3, 1}}, {{-1, -1, 1}, {1, 3, 1}}}) {
    takes(f32, wanted);
    expect_values({path}, {samples.reshaped(shape)});
    EXPECT_THAT(notes, HasSubstr("8000 Hz"));
  }
  expect_refusal({path, write_wav("y.wav", samples.reshaped({3, 1}), 16000)}, "Resample it");
  expect_refusal({write_wav("y.wav", zeros<float>({3, 2}), 8000)}, "3 samples in each of 2 channels");
}

}  // namespace
}  // namespace runnel::cli
