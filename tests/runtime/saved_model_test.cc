#include "runnel/runtime/saved_model.h"

#include <gmock/gmock.h>

#include <cstdio>
#include <thread>

#include "runnel/base/file.h"
#include "runnel/graph/literal.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

class SampleModel : public testing::Test {
 public:
  SampleModel() { write_sample_model(folder.path()); }

  std::string load_error(const ModelOptions& options = {}) const {
    return error_of([&] { const SavedModel model(folder.path(), options); });
  }
  static void expect_scales(SavedModel& model, float value) {
    const Tensor image = tensor<float>({value, 0.0F, 1.0F, 2.0F}).reshaped({1, 2, 2, 1});
    expect_near(model.run({{"image", image}})["scaled"],
                tensor<float>({3 * value, 0.0F, 3.0F, 6.0F}).reshaped(image.shape()));
  }

  const TempFolder folder;
};

TEST_F(SampleModel, DescribesItsSignaturesAndVariables) {
  SavedModel model(folder.path());
  ASSERT_EQ(model.signatures().size(), 6);
  EXPECT_EQ(model.signatures()[0].key, "pair");
  EXPECT_EQ(to_string(model.signature().inputs[0]), "image: float32[?, 2, 2, 1]");
  ASSERT_EQ(model.variables().size(), 2);
  EXPECT_EQ(model.variables()[1].dtype, DType::string);
  expect_near(model.read_variable("scale"), scalar(3.0F));
  EXPECT_THAT(error_of([&] { model.read_variable("image"); }), HasSubstr("It has: scale, words."));
}

TEST_F(SampleModel, InputsAreMatchedByKeyInAnyOrder) {
  SavedModel model(folder.path());
  const ModelOutputs outputs = model.run("pair", {{"b", tensor<int32_t>({10, 20})}, {"a", tensor<int32_t>({1, 2})}});
  expect_near(outputs["../sum"], tensor<int32_t>({11, 22}));
  expect_near(outputs["a/b"], tensor<int32_t>({1, 2}));
  EXPECT_THAT(error_of([&] { outputs["total"]; }), AllOf(StartsWith("NotFound"), HasSubstr("../sum, a/b, a_b")));
}

TEST_F(SampleModel, EachSpellingOfTheInitializerRunsWithThePathsOfTheAssets) {
  for (const auto spelling : {InitSpelling::signature, InitSpelling::main_op, InitSpelling::legacy_init_op}) {
    write_sample_model(folder.path(), spelling);
    SavedModel model(folder.path());
    EXPECT_EQ(model.run("settings", {})["words"].item<std::string>(), folder / "assets/words.txt");
  }
}

TEST_F(SampleModel, ABadCallSaysWhatIsExpectedAndLeavesTheModelWorking) {
  SavedModel model(folder.path());
  const Tensor image = zeros<float>({1, 2, 2, 1});
  const auto expect_refused = [&](std::initializer_list<ModelInput> inputs, const char* text) {
    EXPECT_THAT(error_of([&] { model.run(inputs); }),
                AllOf(StartsWith("InvalidArgument"), HasSubstr(text), HasSubstr("image: float32[?, 2, 2, 1]")));
    expect_scales(model, 5);
  };
  expect_refused({{"picture", image}}, "no input 'picture'");
  expect_refused({}, "no value is given for image");
  expect_refused({{"image", image}, {"image", image}}, "twice");
  expect_refused({{"image", zeros<double>({1, 2, 2, 1})}}, "is float64, not float32");
  expect_refused({{"image", zeros<float>({1, 2, 2})}}, "has shape [1, 2, 2]");
  expect_refused({{"image", Tensor()}}, "is invalid");
  EXPECT_THAT(error_of([&] { model.run("predict", {}); }), HasSubstr("pair, python, serving_default"));
}

TEST_F(SampleModel, OneErrorListsEveryMissingKernel) {
  SavedModel model(folder.path());
  EXPECT_THAT(model.missing_ops("python"), ElementsAre("PyFunc", "PyFuncStateless"));
  EXPECT_THAT(model.missing_ops(), ElementsAre());
  EXPECT_THAT(error_of([&] { model.run("python", {{"image", zeros<float>({1, 2, 2, 1})}}); }),
              AllOf(StartsWith("Unimplemented"), HasSubstr("PyFuncStateless"), testing::ContainsRegex("PyFunc[^S]")));
  expect_scales(model, 5);
}

TEST_F(SampleModel, RunsFromManyThreadsAndNeedsNoFileAfterLoading) {
  SavedModel model(folder.path());
  cut_in_half(folder / "variables/variables.data-00000-of-00001");
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&model, thread] {
      for (int i = 0; i < 50; ++i) expect_scales(model, static_cast<float>(thread * 50 + i));
    });
  }
}

TEST_F(SampleModel, AFileThatIsCutOffOrMissingIsNamed) {
  for (const char* name : {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"}) {
    write_sample_model(folder.path());
    cut_in_half(folder / name);
    EXPECT_THAT(load_error(), AllOf(StartsWith("DataLoss"), HasSubstr(name)));
    std::remove((folder / name).c_str());
    EXPECT_THAT(load_error(), AllOf(StartsWith("NotFound"), HasSubstr(name)));
  }
  EXPECT_EQ(load_error({.initialize = false}), "no error");
}

TEST_F(SampleModel, NoPrefixOfTheGraphFileLoads) {
  const std::string whole = read_file(folder / "saved_model.pb");
  for (size_t size = 0; size < whole.size(); size += 1 + size / 4) {
    write_file(folder / "saved_model.pb", {whole.substr(0, size)});
    EXPECT_THAT(load_error(), StartsWith("DataLoss")) << size;
  }
}

TEST_F(SampleModel, AWrongPathOrTagNamesTheFix) {
  EXPECT_THAT(load_error({.tags = {"serve", "gpu"}}), HasSubstr("tags {serve, gpu}. Ask for one of: {serve}."));
  const auto error_at = [&](const char* name) { return error_of([&] { const SavedModel model(folder / name); }); };
  EXPECT_THAT(error_at("absent"), HasSubstr("there is no folder"));
  EXPECT_THAT(error_at("saved_model.pb"), HasSubstr("Give the folder"));
  EXPECT_THAT(error_at("model.keras"), HasSubstr("model.export"));
}

}  // namespace
}  // namespace runnel
