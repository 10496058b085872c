// What Runnel leaves alone in its host: threads, forks, the standard streams and the choice of CPU.

#include <sys/resource.h>

#include "guest/guest_testing.h"
#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/log.h"
#include "runnel/formats/graph_def.h"
#include "tensorflow/c/c_api.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::Pair;

/// A convolution, a product and a softmax that are large enough to be split between threads.
class Network {
 public:
  explicit Network(int threads) : session_(graph_, {.threads = threads}) {}

  void expect_works() {
    expect_near(session_.run({{image_, filled({1, 34, 34, 16}, 1)}}, result_), filled({1024, 64}, 1.0F / 64));
  }

 private:
  static Tensor filled(const Shape& shape, float value) {
    Tensor tensor(DType::float32, shape);
    std::ranges::fill(tensor.values<float>(), value);
    return tensor;
  }

  AnyOperand build() {
    const AnyOperand features = op("Conv2D", {image_, constant(graph_, filled({3, 3, 16, 32}, 0.01F))},
                                   {{"strides", std::vector<int64_t>{1, 1, 1, 1}}, {"padding", "VALID"}});
    const AnyOperand rows = op("Reshape", {op("Tanh", {features}), constant(graph_, {-1, 32})});
    return op("Softmax", {op("MatMul", {rows, constant(graph_, filled({32, 64}, 0.5F))})});
  }

  Graph graph_;
  AnyOperand image_ = placeholder<float>(graph_, "image");
  AnyOperand result_ = build();
  Session session_;
};

size_t thread_count() { return list_folder("/proc/self/task").size(); }

void expect_sample_works(SavedModel& model) {
  const Tensor image = tensor<float>({0, 1, 2, 3}).reshaped({1, 2, 2, 1});
  expect_near(model.run({{"image", image}})["scaled"], tensor<float>({0, 3, 6, 9}).reshaped(image.shape()));
}

// A child starts with one thread, whatever earlier tests have left in the parent.
TEST(OneThread, MeansThatTheProcessHasOne) {
  const TempFolder folder;
  write_sample_model(folder.path());
  expect_passes_in_child([&] {
    SavedModel model(folder.path(), {.session = {.threads = 1}});
    expect_sample_works(model);
    Network alone(1);
    alone.expect_works();
    Eager eager({.threads = 1});
    const AnyOperand square = constant(eager, zeros<float>({256, 256}));
    op("MatMul", {square, square});
    EXPECT_EQ(thread_count(), 1);

    Network shared(3);
    shared.expect_works();
    EXPECT_EQ(thread_count(), 3);
  });
}

TEST(Fork, SessionsMadeBeforeAndAfterWorkOnBothSides) {
  auto used = std::make_unique<Network>(3);
  auto only_destroyed = std::make_unique<Network>(3);
  Network unused(3);
  used->expect_works();
  only_destroyed->expect_works();
  expect_passes_in_child([&] {
    only_destroyed.reset();
    used->expect_works();
    EXPECT_EQ(thread_count(), 3);
    expect_passes_in_child([&] { used->expect_works(); });
    used.reset();
    unused.expect_works();
    Network(2).expect_works();
  });
  used->expect_works();
  unused.expect_works();
}

// The build also runs this on an emulation of the architecture's first CPU.
TEST(AnyCpu, RunsANetworkAndLoadsAModel) {
  Network(2).expect_works();
  const TempFolder folder;
  write_sample_model(folder.path());
  SavedModel model(folder.path());
  expect_sample_works(model);
  Eager eager;
  const AnyOperand halves = op("Cast", {constant(eager, {1.5F, -2.0F})}, {{"DstT", DType::float16}});
  expect_near(op("Cast", {op("Square", {halves})}, {{"DstT", DType::float32}}), tensor<float>({2.25, 4.0}));
  const AnyOperand bucket = op("StringToHashBucketFast", {constant(eager, "Hello")}, {{"num_buckets", 10}});
  expect_near(op("Less", {bucket, constant<int64_t>(eager, 10)}), scalar(true));
}

TEST(Bytes, AModelLoadsWhereNoFileCanBeOpened) {
  const TempFolder folder;
  write_sample_model(folder.path());
  std::map<std::string, std::string> contents;
  for (const char* name : {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"}) {
    contents[name] = read_file(folder / name);
  }
  expect_passes_in_child([&] {
    const rlimit none{0, 0};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
    SavedModel model = SavedModel::from_bytes({contents.begin(), contents.end()});
    contents.clear();
    expect_sample_works(model);
    EXPECT_THROW(SavedModel(folder.path()), ResourceExhausted);
  });
}

struct Printed {
  std::string out;
  std::string error;
};

Printed printed_by(FunctionRef<void()> body) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const std::string problem = error_of(body);
  Printed printed{testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
  EXPECT_EQ(problem, "no error");
  return printed;
}

TEST(Silence, HoldsThroughLoadingRunningAndFailing) {
  const TempFolder folder;
  write_sample_model(folder.path());
  const Printed printed = printed_by([&] {
    SavedModel model(folder.path());
    expect_sample_works(model);
    Network(2).expect_works();
    // Each of these reaches a library that would log.
    Graph graph;
    EXPECT_THROW(import_graph_def(graph, "node { name: 3 "), InvalidArgument);
    EXPECT_THROW(import_graph_def(graph, bytes_field(1, bytes_field(2, "\xff\xfe"))), Error);
    Eager eager;
    EXPECT_THROW(op("RegexFullMatch", {constant(eager, "a"), constant(eager, "(")}), InvalidArgument);
    EXPECT_THROW(op("DecodeJpeg", {constant(eager, text("\xff\xd8\xff\xe1xx"))}), InvalidArgument);
  });
  EXPECT_EQ(printed.out + printed.error, "");
}

void print_three_ways() {
  Eager eager;
  apply_op("PrintV2", {constant(eager, "out")}, {{"output_stream", "stdout"}, {"end", "."}});
  apply_op("PrintV2", {constant(eager, "careful")}, {{"output_stream", "log(warning)"}});
  for (int i = 0; i < 2; ++i) {
    apply_op("Print", {constant(eager, 0), constant(eager, {{1, 2}, {3, 4}, {5, 6}}), constant(eager, "a")},
             {{"message", "m:"}, {"first_n", 1}});
  }
}

TEST(Log, PrintOpsUseTheStandardStreamsUnlessThereIsACallback) {
  std::vector<std::pair<LogLevel, std::string>> logged;
  set_log_callback([&](LogLevel level, std::string_view line) { logged.emplace_back(level, line); });
  const Printed with_callback = printed_by(&print_three_ways);
  set_log_callback(nullptr);
  EXPECT_EQ(with_callback.out + with_callback.error, "");
  EXPECT_THAT(logged, ElementsAre(Pair(LogLevel::info, "out."), Pair(LogLevel::warning, "careful\n"),
                                  Pair(LogLevel::info, "m:[[1 2][3...]...][a]\n")));

  const Printed without = printed_by(&print_three_ways);
  EXPECT_EQ(without.out, "out.");
  EXPECT_EQ(without.error, "careful\nm:[[1 2][3...]...][a]\n");
}

TEST(Log, ACProgramCanListen) {
  static std::string heard;
  TF_RegisterLogListener([](const char* line) { heard += line; });
  const Printed printed = printed_by(&print_three_ways);
  TF_RegisterLogListener(nullptr);
  EXPECT_EQ(printed.out + printed.error, "");
  EXPECT_THAT(std::exchange(heard, ""), testing::StartsWith("out.careful\n"));
}

}  // namespace
}  // namespace runnel
