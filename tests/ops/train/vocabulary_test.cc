#include <cmath>
#include <string>
#include <vector>

#include "runnel/base/file.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

class WordFiles : public testing::Test {
 protected:
  std::string file_of(const std::string& name, const std::string& contents) const {
    write_file(folder / name, {contents});
    return folder / name;
  }

  /// A hundred words: 36 of "e", 28 of "d", 20 of "c", 12 of "b" and 4 of "a".
  std::string corpus() const {
    std::string words;
    for (int i = 0; i < 100; ++i) words += {"abcde"[static_cast<int>(std::sqrt(i * 7 % 25))], i % 9 ? ' ' : '\n'};
    return file_of("corpus", words);
  }

  std::string checkpoint() const {
    CheckpointBuilder builder;
    builder.add("m", tensor<float>({{1, 2}, {3, 4}, {5, 6}}));
    builder.add("row", tensor<float>({1, 2}));
    builder.write(folder / "old");
    return folder / "old";
  }

  TempFolder folder;
};

TEST_F(WordFiles, GenerateVocabRemappingFindsTheOldLines) {
  const auto remap = [](int offset, int count, int old_count) {
    return named_op("GenerateVocabRemapping",
                    {{"new_vocab_offset", offset}, {"num_new_vocab", count}, {"old_vocab_size", old_count}});
  };
  const Tensor fresh = text(file_of("new", "ash\nelm\noak\nyew\n"));
  const Tensor old = text(file_of("old", "yew\nash\nelm\n"));
  expect_op(remap(1, 3, -1), fresh, old, std::vector{longs({2, -1, 0}), scalar(2)});
  expect_op(remap(0, 2, 2), fresh, old, std::vector{longs({1, -1}), scalar(1)});
  expect_op(remap(4, 0, -1), fresh, old, std::vector{zeros<int64_t>({0}), scalar(0)});
  expect_error<InvalidArgument>(remap(2, 3, -1), fresh, old, "has 4 words");
  expect_error<FailedPrecondition>(remap(0, 1, -1), fresh, text(file_of("twice", "a\nb\na\n")), "lines 1 and 3");
}

TEST_F(WordFiles, LoadAndRemapMatrixFillsTheGapsInOrder) {
  const auto load = [](int columns) {
    return named_op("LoadAndRemapMatrix", {{"num_rows", 3}, {"num_cols", columns}});
  };
  const Tensor path = text(checkpoint());
  const Tensor rows = longs({2, -1, 1});
  const Tensor same = zeros<int64_t>({0});
  const Tensor two = tensor<float>({7, 8});
  expect_op(load(2), path, text("m"), rows, same, two, tensor<float>({{5, 6}, {7, 8}, {3, 4}}));
  expect_op(load(3), path, text("m"), rows, longs({1, -1, 0}), tensor<float>({10, 20, 30, 40, 50}),
            tensor<float>({{6, 10, 5}, {20, 30, 40}, {4, 50, 3}}));
  expect_error<InvalidArgument>(load(2), path, text("m"), rows, same, tensor<float>({7}), "leaves 2 to be filled");
  expect_error<InvalidArgument>(load(2), path, text("m"), longs({3, -1, 1}), same, two, "has 3 rows");
  expect_error<InvalidArgument>(load(2), path, text("m"), rows, longs({0, 2}), two, "has 2 columns");
  expect_error<InvalidArgument>(load(2), path, text("row"), rows, same, two, "float32 matrix");
  expect_error<Unimplemented>(load(2), path, text("m"), longs({1, -1, 1}), same, two, "old row 1");
  expect_error<NotFound>(load(2), path, text("other"), rows, same, two, "other");
}

TEST_F(WordFiles, SkipgramGivesTensorFlowsPairs) {
  Graph graph;
  const Attrs attrs{{"filename", corpus()}, {"batch_size", 8}, {"window_size", 2}, {"subsample", 0.05F}};
  const std::vector<AnyOperand> outputs = apply_op(graph, "Skipgram", {}, attrs).outputs;
  Session session(graph);
  const std::vector<Tensor> first =
      std::apply([](const auto&... values) { return std::vector{values...}; },
                 session.run({}, outputs[0], outputs[1], outputs[2], outputs[3], outputs[4], outputs[5], outputs[6]));
  const std::vector<Tensor> expected{texts({"UNK", "e", "d", "c", "b"}),
                                     tensor<int32_t>({4, 36, 28, 20, 12}),
                                     scalar<int64_t>(100),
                                     scalar(30),
                                     scalar<int64_t>(1025),
                                     tensor<int32_t>({0, 0, 1, 1, 1, 4, 4, 2}),
                                     tensor<int32_t>({1, 4, 0, 4, 2, 1, 2, 1})};
  for (size_t i = 0; i < expected.size(); ++i) expect_near(first[i], expected[i]);
  expect_near(session.run({}, outputs[6]), tensor<int32_t>({4, 1, 2, 2, 2, 2, 1, 1}));
}

TEST_F(WordFiles, SkipgramRefusesWhatItCouldNotFinish) {
  const auto with = [](const std::string& path, int window, float subsample) {
    const Attrs attrs{{"filename", path}, {"batch_size", 1}, {"window_size", window}, {"subsample", subsample}};
    return [=](Scope scope) { return apply_op(scope, "Skipgram", {}, attrs).outputs; };
  };
  expect_error<InvalidArgument>(with(corpus(), 11, 0), "has 100 words");
  expect_error<InvalidArgument>(with(file_of("blank", " \n"), 0, 0), "has 0 words");
  expect_error<InvalidArgument>(with(corpus(), -1, 0), "window_size must be");
  expect_error<InvalidArgument>(with(corpus(), 2, 1e-30F), "drop nearly every word");
}

TEST_F(WordFiles, AConfinedSessionReadsNoneOutsideItsFolder) {
  Graph graph;
  const auto given = [&](const Tensor& value) -> AnyOperand { return constant(graph, value); };
  create_folders(folder / "model");
  const AnyOperand inside = given(text(file_of("model/words", "a\n")));
  const AnyOperand outside = given(text(file_of("words", "a\n")));
  const auto remap = named_op("GenerateVocabRemapping", {{"new_vocab_offset", 0}, {"num_new_vocab", 1}});
  const auto load = named_op("LoadAndRemapMatrix", {{"num_rows", 1}, {"num_cols", 2}});
  Session session(graph);
  session.confine_files(folder / "model");
  expect_near(session.run({}, remap(inside, inside)[0]), longs({0}));
  for (const AnyOperand& denied :
       {remap(inside, outside)[0], remap(outside, inside)[0],
        load(given(text(checkpoint())), given(text("m")), given(longs({0})), given(zeros<int64_t>({0})),
             given(zeros<float>({0})))[0],
        apply_op(graph, "Skipgram", {}, {{"filename", corpus()}, {"batch_size", 1}}).outputs[0]}) {
    EXPECT_THROW(session.run({}, denied), PermissionDenied);
  }
}

TEST(NegTrain, PullsTheLabelInAndPushesNoiseAway) {
  Graph graph;
  const auto words = variable<float>(graph, {.shape = {3, 2}});
  const auto contexts = variable<float>(graph, {.shape = {3, 2}});
  // Only word 2 can be drawn as noise.
  const auto step = [&](int example, int label) {
    const AnyOperand rate = constant(graph, 0.5F);
    return apply_op("NegTrain", {words, contexts, constant(graph, {example}), constant(graph, {label}), rate},
                    {{"vocab_count", std::vector<int64_t>{0, 0, 9}}, {"num_negative_samples", 1}})
        .operation;
  };
  Session session(graph);
  const auto reset = [&] {
    session.run({}, assign(words, {{4, 0}, {0, 0}, {0, 0}}), assign(contexts, {{0, 0}, {0, 8}, {0, 4}}));
  };
  // Every score is zero, so each step is half the rate.
  reset();
  session.run({}, step(0, 1));
  expect_near(session.run({}, words), tensor<float>({{4, 1}, {0, 0}, {0, 0}}));
  expect_near(session.run({}, contexts), tensor<float>({{0, 0}, {1, 8}, {-1, 4}}));
  // Noise that is the label is passed over.
  reset();
  session.run({}, step(0, 2));
  expect_near(session.run({}, contexts), tensor<float>({{0, 0}, {0, 8}, {1, 4}}));
  EXPECT_THROW(session.run({}, step(3, 0)), InvalidArgument);
  EXPECT_THROW(session.run({}, step(0, -1)), InvalidArgument);
}

}  // namespace
}  // namespace runnel
