#include <gmock/gmock.h>
#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/events.h"
#include "runnel/formats/example.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/npy.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/graph/literal.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/saved_model.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// 0, `step`, 2 * `step` and so on.
template <class T>
Tensor ramp(const Shape& shape, int step = 1) {
  Tensor tensor(dtype_of<T>, shape);
  for (int i = 0; i < tensor.size(); ++i) tensor.values<T>()[i] = static_cast<T>(i * step);
  return tensor;
}

/// A model that squares a matrix of two by two three times, and takes the tanh.
void write_chain_model(const std::string& folder) {
  Graph graph;
  const AnyOperand x = placeholder<float>(graph, "x", {2, 2});
  Endpoint last = x.endpoint();
  for (const char* name : {"first", "second", "third"}) {
    last = {&graph.add({.name = name, .op = &op_named("MatMul"), .inputs = {last, last}})};
  }
  graph.add({.name = "y", .op = &op_named("Tanh"), .inputs = {last}});
  const auto entry = [](std::string_view key, const std::string& value) {
    return bytes_field(1, key) + bytes_field(2, value);
  };
  const std::string side = bytes_field(2, number_field(1, 2));
  const auto tensor = [&](const std::string& name) {
    return entry(name, bytes_field(1, name + ":0") + number_field(2, 1) + bytes_field(3, side + side));
  };
  const std::string signature = entry("serving_default", bytes_field(1, tensor("x")) + bytes_field(2, tensor("y")));
  create_folders(folder);
  write_file(join_path(folder, "saved_model.pb"),
             {bytes_field(2, bytes_field(1, bytes_field(4, "serve")) + bytes_field(2, export_graph_def(graph)) +
                                 bytes_field(5, signature))});
}

/// Runs the command in a folder that holds the sample model as "model".
class Command : public testing::Test {
 public:
  Command() { write_sample_model(folder / "model"); }

  int runnel(const std::string& arguments) {
    const std::string line =
        fmt::format("cd '{}' && $RUNNEL_EMULATOR '{}' {} >out 2>err", folder.path(), RUNNEL_COMMAND, arguments);
    const int status = std::system(line.c_str());
    out = read_file(folder / "out");
    err = read_file(folder / "err");
    return WEXITSTATUS(status);
  }
  int run_on(const Tensor& image, const std::string& more = "") {
    write_npy(folder / "x.npy", image);
    return runnel("run --input x.npy model --output-dir results " + more);
  }
  int run_pair(const Tensor& a, const Tensor& b, const std::string& more = "") {
    write_npy(folder / "a.npy", a);
    write_npy(folder / "b.npy", b);
    return runnel("run model --signature pair --input b=b.npy --input a=a.npy --output-dir results " + more);
  }
  Tensor result(const std::string& name) const { return read_npy(folder / ("results/" + name + ".npy")); }
  void expect_failure(int status, const std::string& text) const {
    EXPECT_EQ(status, 1);
    EXPECT_THAT(err, AllOf(StartsWith("runnel: "), HasSubstr(text)));
    EXPECT_EQ(std::ranges::count(err, '\n'), 1) << err;
    EXPECT_FALSE(file_exists(folder / "results/scaled.npy"));
  }

  const TempFolder folder;
  std::string out;
  std::string err;
};

TEST_F(Command, FreezeWritesAGraphThatNeedsNoCheckpoint) {
  ASSERT_EQ(runnel("freeze model frozen.pb"), 0) << err;
  SavedModel model(folder / "model"), frozen = SavedModel::from_graph_def(read_file(folder / "frozen.pb"));
  const std::string input = model.signature().inputs[0].tensor_name, output = model.signature().outputs[0].tensor_name;
  EXPECT_THAT(out, AllOf(HasSubstr(input), HasSubstr(output)));
  const Tensor image = ramp<float>({1, 2, 2, 1});
  EXPECT_TRUE(identical(frozen.fetch({{input, image}}, {output})[0], model.run({{"image", image}})["scaled"]));
  expect_failure(runnel("freeze model frozen.pb --signature python"), "PyFunc");
}

TEST_F(Command, HelpSucceedsAndWrongUsageExitsWith2) {
  EXPECT_EQ(runnel("run --help"), 0);
  EXPECT_THAT(out, HasSubstr("--output-dir DIR"));
  for (const char* arguments : {"", "frobnicate", "run model", "run model -o results --batch 0",
                                "bench model --seconds nan", "profile model --top 0"}) {
    EXPECT_EQ(runnel(arguments), 2) << arguments;
    EXPECT_THAT(err, HasSubstr("--help"));
  }
}

TEST_F(Command, InspectFindsACheckpointByAnyOfItsNames) {
  const std::vector<SavedTensor> tensors{{"weights", ramp<float>({2, 3})}};
  write_checkpoint(folder / "run/step-5", tensors);
  write_file(folder / "run/checkpoint", {"model_checkpoint_path: \"step-5\"\n"});
  write_v1_checkpoint(folder / "old-00000-of-00001", tensors);
  for (const std::string name : {"run", "run/checkpoint", "run/step-5", "run/step-5.index",
                                 "run/step-5.data-00000-of-00001", "old", "old-00000-of-00001"}) {
    EXPECT_EQ(runnel("inspect " + name), 0) << name;
    EXPECT_THAT(out, AllOf(StartsWith(name[0] == 'o' ? "V1" : "V2"), HasSubstr("weights  float32[2, 3]")));
  }
  cut_in_half(folder / "run/step-5.data-00000-of-00001");
  EXPECT_EQ(runnel("inspect run"), 1);
  EXPECT_THAT(err, HasSubstr("cut off"));
}

TEST_F(Command, InspectCountsRecordsAndTheirFeatures) {
  for (const Compression compression : {Compression::gzip, Compression::none}) {
    TFRecordWriter writer(folder / "data", {.compression = compression});
    writer.write(Example{{"ids", {1}}}.serialize());
    writer.write(Example{{"ids", {1, 2, 3}}}.add_step("words", "a").serialize());
    writer.close();
    EXPECT_EQ(runnel("inspect data"), 0);
    EXPECT_THAT(out, AllOf(HasSubstr(compression == Compression::gzip ? "GZIP" : "none"), HasSubstr("records: 2,"),
                           ContainsRegex("ids +int64 +2 +1 to 3"), ContainsRegex("words +string +1 +1")));
  }
  cut_in_half(folder / "data");
  EXPECT_EQ(runnel("inspect data"), 1);
  EXPECT_THAT(out, HasSubstr("records: 1,"));
  EXPECT_THAT(err, HasSubstr("of 'data' is cut off"));
  write_file(folder / "notes", {"neither of them"});
  EXPECT_EQ(runnel("inspect notes"), 1);
  EXPECT_THAT(err, HasSubstr("is not a checkpoint"));
}

TEST_F(Command, InspectShowsTheLastValueOfEachTag) {
  {
    EventWriter writer(folder / "logs");
    for (const int step : {10, 20}) {
      const SummaryValue loss{.tag = "loss", .content = 10.0F / static_cast<float>(step)};
      writer.write({.step = step, .kind = Event::Kind::summary, .content = serialize_summary({&loss, 1})});
    }
  }
  EXPECT_EQ(runnel("inspect logs"), 0);
  EXPECT_THAT(out, ContainsRegex("loss +2 +10 to 20 +0.5"));
}

TEST_F(Command, InspectShowsSignaturesVariablesAndMissingOps) {
  EXPECT_EQ(runnel("inspect model"), 0);
  EXPECT_THAT(out, AllOf(HasSubstr("signature serving_default\n  input   image: float32[?, 2, 2, 1]\n"),
                         HasSubstr("missing ops: PyFunc, PyFuncStateless"), HasSubstr("scale  float32[]")));
  EXPECT_EQ(runnel("inspect --tags serve model --signature pair"), 0);
  EXPECT_THAT(out, Not(HasSubstr("image")));
}

TEST_F(Command, RunGivesTheSameResultInBatchesOfAnySize) {
  for (const char* batch : {"", "--batch 1", "--batch 2 --threads 1", "--batch 9"}) {
    EXPECT_EQ(run_on(ramp<float>({5, 2, 2, 1}), batch), 0);
    EXPECT_EQ(out, "scaled: float32[5, 2, 2, 1] in results/scaled.npy\n");
    EXPECT_EQ(err, "");
    expect_near(result("scaled"), ramp<float>({5, 2, 2, 1}, 3));
  }
  EXPECT_EQ(run_on(zeros<float>({0, 2, 2, 1}), "--batch 2"), 0);
  EXPECT_EQ(result("scaled").shape(), (Shape{0, 2, 2, 1}));
}

TEST_F(Command, RunConvertsWhatHasOneMeaningAndSaysSo) {
  for (const Tensor& image : {ramp<uint8_t>({2, 2, 2}), ramp<double>({2, 2, 2, 1}), ramp<float>({2, 2})}) {
    EXPECT_EQ(run_on(image), 0);
    EXPECT_THAT(err, StartsWith("note: 'x.npy' is " + to_string(image.dtype())));
    expect_near(result("scaled"), ramp<float>({image.size() / 4, 2, 2, 1}, 3));
  }
}

TEST_F(Command, RunTakesATableForSeveralInputs) {
  write_file(folder / "pairs.csv", {"id,b,a\nfirst,10,1\nsecond,20,2\nthird,30,3\n"});
  EXPECT_EQ(runnel("run model --signature pair -i pairs.csv -o results --batch 2"), 0);
  EXPECT_EQ(err, "note: these columns of 'pairs.csv' feed no input: id\n");
  expect_near(result("_._sum"), tensor<int32_t>({11, 22, 33}));
  write_file(folder / "pairs.json", {R"({"a": [1]})"});
  expect_failure(runnel("run model --signature pair -i pairs.json -o results"), "no value is given for b");
}

TEST_F(Command, RunRefusesAConversionThatWouldChangeAValue) {
  const Tensor one = tensor<int32_t>({1});
  expect_failure(run_pair(tensor<double>({1.5}), one), "int32 cannot hold its value 1.5");
  expect_failure(run_pair(tensor<int64_t>({int64_t{1} << 31}), one), "Save the array as int32");
  expect_failure(run_pair(tensor<std::string>({"1"}), one), "string does not convert to int32");
  expect_failure(run_on(tensor<double>({1e300, 0.0, 0.0, 0.0}).reshaped({1, 2, 2, 1})), "1e+300");
  expect_failure(run_on(ramp<int32_t>({1, 2, 2, 1}, (1 << 24) + 1)), "16777217");
}

TEST_F(Command, RunNamesTheFixForAWrongShape) {
  expect_failure(run_on(zeros<float>({3, 4})), "x.reshape(-1, 2, 2, 1)");
  expect_failure(run_on(zeros<float>({3, 1, 2, 2})), "x.transpose(0, 2, 3, 1)");
  expect_failure(run_on(zeros<float>({3, 2, 2, 3})), "has shape [3, 2, 2, 3], and input 'image' takes [?, 2, 2, 1]");
}

TEST_F(Command, OutputKeysBecomeDistinctFilesInsideTheFolder) {
  EXPECT_EQ(run_pair(tensor<int32_t>({1, 2}), tensor<int32_t>({10, 20})), 0);
  expect_near(result("_._sum"), tensor<int32_t>({11, 22}));
  expect_near(result("a_b_2"), tensor<int32_t>({1, 2}));
  expect_near(result("a_b"), tensor<int32_t>({10, 20}));
}

TEST_F(Command, BatchesNeedRowsThatLineUp) {
  expect_failure(run_pair(tensor<int32_t>({1, 2}), tensor<int32_t>({1}), "--batch 1"), "as many rows");
  expect_failure(run_on(zeros<float>({4, 2, 2, 1}), "--signature summary --batch 2"), "Leave out --batch");
  expect_failure(run_on(zeros<float>({4, 2, 2, 1}), "--signature totals --batch 2"), "for any number of rows");
}

TEST_F(Command, EachMistakeIsOneLineThatSaysWhatIsExpected) {
  const Tensor image = zeros<float>({1, 2, 2, 1});
  expect_failure(run_on(image, "--signature predict"), "It has: pair, python");
  expect_failure(run_on(image, "--signature pair"), "--input KEY=x.npy");
  expect_failure(run_on(image, "--signature python"), "PyFuncStateless");
  expect_failure(run_on(image, "--tags train"), "{serve}");
  expect_failure(runnel("run model -o results -i picture=x.npy"), "no input 'picture'");
  expect_failure(runnel("run model -o results"), "no value is given for image");
  expect_failure(runnel("run model -o results -i image=absent.npy"), "cannot open 'absent.npy'");
  expect_failure(runnel("run model -o x.npy -i x.npy"), "cannot make the folder 'x.npy'");
  expect_failure(runnel("inspect absent"), "there is no folder 'absent'");
  cut_in_half(folder / "model/variables/variables.data-00000-of-00001");
  expect_failure(runnel("inspect model"), "is cut off");
}

TEST_F(Command, BenchMakesUpInputs) {
  EXPECT_EQ(runnel("bench model --batch 3 --seconds 0"), 0);
  EXPECT_THAT(out, AllOf(HasSubstr("image: float32[3, 2, 2, 1]"), HasSubstr("first answer"), HasSubstr("p99"),
                         HasSubstr("(5 calls)"), HasSubstr("MiB")));
}

TEST_F(Command, ProfileGroupsEqualStepsUnlessAskedForAll) {
  write_chain_model(folder / "chain");
  EXPECT_EQ(runnel("profile chain --seconds 0 --threads 1"), 0) << err;
  EXPECT_THAT(out, AllOf(ContainsRegex(" 3  cpu .* matmul 2x2x2 +first \\+2\n"), HasSubstr("GB/s, on 1 thread\n"),
                         HasSubstr("medians of 5 runs"), HasSubstr("in 4 steps\n")));
  EXPECT_EQ(runnel("profile chain --seconds 0 --top 1"), 0);
  EXPECT_THAT(out, HasSubstr("in 1 more"));
  EXPECT_EQ(runnel("profile chain --seconds 0 --all"), 0);
  EXPECT_THAT(out, ContainsRegex(" first\n.* second\n.* third\n.* y\n"));
}

TEST_F(Command, ProfileWritesATraceAndAGraph) {
  write_chain_model(folder / "chain");
  ASSERT_EQ(runnel("profile chain --seconds 0 --trace run.json --graph plan.dot"), 0) << err;
  const nlohmann::json events = nlohmann::json::parse(read_file(folder / "run.json")).at("traceEvents");
  ASSERT_EQ(events.size(), 5);
  EXPECT_EQ(events[1].at("name"), "matmul 2x2x2");
  EXPECT_EQ(events[1].at("ph"), "X");
  EXPECT_EQ(events[1].at("args").at("nodes").at(0), "second");
  EXPECT_GE(events[1].at("ts"), events[0].at("ts"));
  EXPECT_EQ(events[4].at("args").at("name"), "caller");
  EXPECT_THAT(read_file(folder / "plan.dot"),
              AllOf(HasSubstr("s1 [label=\"matmul 2x2x2\\l"), HasSubstr("\\lsecond\\l\""), HasSubstr("s0 -> s1;"),
                    HasSubstr("s2 -> s3;"), Not(HasSubstr("s0 -> s2;"))));
  expect_failure(runnel("profile chain --seconds 0 --graph absent/plan.dot"), "absent/plan.dot");
}

TEST_F(Command, TheSelfTestNeedsAGpu) {
  expect_failure(runnel("self-test --device cpu"), "compares a GPU with the CPU");
  expect_failure(runnel("self-test --device gpu:999"), "Unavailable");
}

TEST_F(Command, OpsListsTheRegistry) {
  EXPECT_EQ(runnel("ops --tsv"), 0);
  EXPECT_THAT(out, AllOf(StartsWith("op\tkernel\tgradient\n"), HasSubstr("\nMul\tyes\tyes\n"),
                         HasSubstr("\nShape\tyes\tnone\n"), HasSubstr("\nPyFunc\tno\tno\n")));
  EXPECT_EQ(runnel("ops"), 0);
  EXPECT_THAT(out, AllOf(HasSubstr("  needs a TPU\n"), HasSubstr("  needs XLA\n"), HasSubstr("  calls Python\n")));
}

}  // namespace
}  // namespace runnel
