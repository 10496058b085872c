#include <cstdlib>
#include <locale>

#include "guest/guest_testing.h"
#include "runnel/base/file.h"

namespace runnel {
namespace {

/// Makes the locale of both C and C++ one with a decimal comma.
class DecimalComma : public testing::Test {
 protected:
  void SetUp() override {
    setenv("LOCPATH", LOCALE_FOLDER, 1);
    std::locale::global(std::locale("tr_TR"));
    ASSERT_EQ(std::to_string(1.5), "1,500000");
  }
  void TearDown() override {
    EXPECT_EQ(std::to_string(1.5), "1,500000");
    std::locale::global(std::locale::classic());
    unsetenv("LOCPATH");
  }

  Eager eager;
  const TempFolder folder;
};

TEST_F(DecimalComma, NumbersAreReadWithAPoint) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::vector<std::string> texts{"1.5", " +2.5e1\n", "0x1.8p1", "1.5e99", "-INFINITY"};
  expect_near(op("StringToNumber", {constant(eager, texts)}), tensor<float>({1.5F, 25.0F, 3.0F, infinity, -infinity}));
  expect_throws([&] { op("StringToNumber", {constant(eager, "1,5")}); }, "\"1,5\" is not a float32");
}

TEST_F(DecimalComma, NumbersAreWrittenWithAPoint) {
  const AnyOperand number = constant(eager, 1234.5);
  expect_near(op("AsString", {number}, {{"precision", 2}}), text("1234.50"));
  expect_near(op("StringFormat", {number}), text("1234.5"));
  EXPECT_THAT(to_string(number.tensor()), testing::HasSubstr("1234.5"));
}

TEST_F(DecimalComma, CaseIsNotTheLocales) {
  expect_near(op("StringLower", {constant(eager, "I")}), text("i"));
  expect_near(op("StringUpper", {constant(eager, "i")}), text("I"));
}

TEST_F(DecimalComma, TextGraphsAreReadWithAPoint) {
  SavedModel model = SavedModel::from_graph_def(R"(
    node { name: "c" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "value" value { tensor { dtype: DT_FLOAT float_val: -1.5 } } } }
    node { name: "y" op: "LeakyRelu" input: "c" attr { key: "alpha" value { f: 0.25 } } })");
  expect_near(model.fetch({}, {"y"})[0], scalar(-0.375F));
}

TEST_F(DecimalComma, VocabulariesAreReadWithAPoint) {
  write_file(folder / "weights", {"word\t0.75\n"});
  const AnyOperand table =
      apply_op(eager, "HashTableV2", {}, {{"key_dtype", DType::string}, {"value_dtype", DType::float32}}).outputs[0];
  apply_op("InitializeTableFromTextFileV2", {table, constant(eager, folder / "weights")},
           {{"key_index", 0}, {"value_index", 1}});
  expect_near(op("LookupTableFindV2", {table, constant(eager, "word"), constant(eager, 0.0F)}), scalar(0.75F));
}

TEST_F(DecimalComma, TheCommandReadsAndWritesAPoint) {
  write_sample_model(folder.path());
  const std::string report =
      output_of("LC_ALL=tr_TR $RUNNEL_EMULATOR '" RUNNEL_COMMAND "' bench --seconds 0.01 '" + folder.path() + "'");
  EXPECT_THAT(report, testing::ContainsRegex("[0-9]\\.[0-9]"));
  EXPECT_THAT(report, testing::Not(testing::ContainsRegex("[0-9],[0-9]")));
}

}  // namespace
}  // namespace runnel

// The C library's `newlocale` never frees its copy of LOCPATH, by which these tests find their locales.
extern "C" const char* __lsan_default_suppressions() { return "leak:argz_add_sep\n"; }
