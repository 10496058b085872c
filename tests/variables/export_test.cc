#include "runnel/train/export.h"

#include <gmock/gmock.h>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/operators.h"
#include "runnel/train/optimizers.h"
#include "runnel/train/pretrained.h"
#include "runnel/train/saver.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

/// A graph and its store, and a folder to export to.
class Exporting : public testing::Test {
 public:
  /// Reads its variables in a loop, in a branch within that, and in a call.
  Operand<float> tangled() {
    const Variable<float> scale(graph, {2, 3}, "scale"), rows(graph, {{1, 2}, {3, 4}}, "my_rows");
    const auto pass = [&](auto i, auto y) {
      return std::tuple{i + 1, cond(i < 1, [&] { return y * scale; }, [&] { return y + rows.gather(i - 1); })};
    };
    const auto [count, y] = while_loop(std::tuple{constant(graph, 0), x}, [](auto i, auto) { return i < 3; }, pass);
    return call_function(graph, "last", [&](auto z) { return z - scale; }, y);
  }

  AnyOperand table(std::string_view op) {
    const Attrs attrs{{"key_dtype", DType::string}, {"value_dtype", DType::int64}, {"use_node_name_sharing", true}};
    return apply_op(graph, op, {}, attrs).outputs[0];
  }

  /// The number of each word in a vocabulary file, plus what a mutable table has for it.
  AnyOperand looked_up(const AnyOperand& words) {
    write_file(folder / "words.txt", {"a\nb\nc\n"});
    const AnyOperand vocabulary = table("HashTableV2"), counts = table("MutableHashTableV2");
    const Results fill = apply_op("InitializeTableFromTextFileV2", {vocabulary, constant(graph, folder / "words.txt")},
                                  {{"key_index", -2}, {"value_index", -1}});
    store.collect(collections::table_initializers, fill.operation);
    session.run({}, store.initializer());
    session.run(
        {},
        apply_op("LookupTableInsertV2", {counts, constant(graph, {"c"}), constant<int64_t>(graph, {10})}).operation);
    const auto find = [&](const AnyOperand& in) {
      return apply_op("LookupTableFindV2", {in, words, constant<int64_t>(graph, 0)}).outputs[0];
    };
    return find(vocabulary) + find(counts);
  }

  TempFolder folder;
  std::string path = folder / "model";
  Graph graph;
  VariableStore store{graph, {.seed = 1}};
  Session session{graph};
  Operand<float> x = placeholder<float>(graph, "x", {-1, 2});
  Tensor ones = tensor<float>({{1, 1}});
};

TEST_F(Exporting, WritesOnlyWhatTheSignaturesNeed) {
  const auto y = tangled();
  train::Adam().minimize(math::reduce_sum(y), store.trainable());
  const Variable<float> extra(graph, 1, "extra");
  session.run({}, store.initializer());
  export_saved_model(path, session, {{.inputs = {{"x", x}}, .outputs = {{"y", y}}}});
  EXPECT_THAT(SavedModel(path).run({{"x", ones}})["y"].values<float>(), ElementsAre(4, 6));
  EXPECT_THAT(CheckpointReader(path + "/variables/variables").names(), ElementsAre("my_rows", "scale"));
  EXPECT_THAT(read_file(path + "/saved_model.pb"), AllOf(Not(HasSubstr("extended")), Not(HasSubstr("Adam"))));

  export_saved_model(path + "/", session, {{.inputs = {{"x", x}}, .outputs = {{"y", x}}}},
                     {.tags = {"a"}, .variables = {extra}});
  EXPECT_EQ(SavedModel(path, {.tags = {"a"}}).read_variable("extra").item<float>(), 1);
  EXPECT_THAT(list_folder(folder.path()), ElementsAre("model"));
}

TEST_F(Exporting, AgainAddsNothingToTheGraph) {
  const std::vector<ExportedSignature> signatures{{.inputs = {{"x", x}}, .outputs = {{"y", tangled()}}}};
  session.run({}, store.initializer());
  export_saved_model(path, session, signatures);
  const int nodes = graph.node_count();
  export_saved_model(path, session, signatures);
  EXPECT_EQ(graph.node_count(), nodes);
}

TEST_F(Exporting, AnInputMayBeAnyOperand) {
  const auto middle = x + 1, y = middle * 2;
  const ExportedSignature late{"late", {{"middle", middle}}, {{"y", y}}};
  export_saved_model(path, session, {late});
  EXPECT_EQ(SavedModel(path).graph().find("x"), nullptr);
  export_saved_model(path, session, {late, {"whole", {{"x", x}}, {{"y", y}}}});
  SavedModel model(path);
  EXPECT_THAT(model.run("late", {{"middle", ones}})["y"].values<float>(), ElementsAre(2, 2));
  EXPECT_THAT(model.run("whole", {{"x", ones}})["y"].values<float>(), ElementsAre(4, 4));
}

TEST_F(Exporting, TakesTablesAndTheirFilesAlong) {
  const AnyOperand words = placeholder<std::string>(graph, "words"), ids = looked_up(words);
  write_file(folder / "notes.txt", {"notes"});
  export_saved_model(path, session, {{.inputs = {{"words", words}}, .outputs = {{"ids", ids}}}},
                     {.assets = {folder / "notes.txt"}});
  SavedModel frozen = SavedModel::from_graph_def(freeze(session, {ids}));
  std::remove((folder / "words.txt").c_str());
  const Tensor some = tensor<std::string>({"b", "c"});
  EXPECT_THAT(SavedModel(path).run({{"words", some}})["ids"].values<int64_t>(), ElementsAre(1, 12));
  EXPECT_THAT(list_folder(path + "/assets"), testing::UnorderedElementsAre("notes.txt", "words.txt"));
  frozen.fetch({}, {}, {frozen_table_initializer});
  EXPECT_THAT(frozen.fetch({{"words", some}}, {to_string(ids.endpoint())})[0].values<int64_t>(), ElementsAre(1, 12));
}

TEST_F(Exporting, AFailureLeavesTheOldModel) {
  export_saved_model(path, session, {{.inputs = {{"x", x}}, .outputs = {{"y", x + 1}}}});
  const auto y = tangled();
  const auto error_for = [&](const std::string& to, const NamedOperands& inputs) {
    return error_of([&] { export_saved_model(to, session, {{.inputs = inputs, .outputs = {{"y", y}}}}); });
  };
  EXPECT_THAT(error_for(path, {}), HasSubstr("placeholder 'x'"));
  EXPECT_THAT(error_for(path, {{"x", constant(1.0F)}}), HasSubstr("eager"));
  EXPECT_THAT(error_for(path, {{"x", x}}), HasSubstr("initialized or restored"));
  EXPECT_THAT(error_for(folder.path(), {{"x", x}}), HasSubstr("no part of a model"));
  EXPECT_THAT(list_folder(folder.path()), ElementsAre("model"));
  EXPECT_THAT(SavedModel(path).run({{"x", ones}})["y"].values<float>(), ElementsAre(2, 2));
}

TEST_F(Exporting, FreezingReachesIntoLoopsBranchesAndCalls) {
  const auto y = tangled();
  session.run({}, store.initializer());
  const std::string bytes = freeze(session, {y});
  EXPECT_THAT(bytes, Not(HasSubstr("resource")));
  EXPECT_THAT(SavedModel::from_graph_def(bytes).fetch({{"x", ones}}, {to_string(y.endpoint())})[0].values<float>(),
              ElementsAre(4, 6));
  const ControlDependencies after(graph, {store.global_step().assign_add(1)});
  session.run({}, store.initializer());
  EXPECT_THAT(error_of([&] { freeze(session, {x + 1}); }), HasSubstr("changes a variable"));
}

TEST_F(Exporting, AWeightThatIsSavedTwiceKeepsItsNameAndRole) {
  const Variable<float> mean(graph, 1, "norm/mean", {.trainable = false}), twin(graph, 1, "norm/mean_1");
  session.run({}, store.initializer());
  export_saved_model(path, session, {{.inputs = {{"x", x}}, .outputs = {{"y", x - twin}}}}, {.variables = {mean}});
  train::Pretrained base(path);
  EXPECT_FALSE(base.variable("mean").role().trainable);
  EXPECT_THROW(base.trainable(), NotFound);
}

TEST_F(Exporting, AModelIsFineTunedUnderANewHead) {
  const auto network = [&](const Operand<float>& input) {
    const NameScope name(graph, "net");
    const auto mean = get_variable<float>(graph, "norm/mean", {}, {.initializer = init::zeros(), .trainable = false});
    const auto hidden = math::tanh(matmul(input - mean, Weights("dense").get<float>(graph, "kernel", {2, 8})));
    return matmul(hidden, Weights("dense").get<float>(graph, "kernel", {8, 3}));
  };
  const auto y = call_function(graph, "network", network, x);
  session.run({}, store.initializer());
  export_saved_model(path, session, {{.inputs = {{"x", x}}, .outputs = {{"y", y}}}});

  train::Pretrained base(path);
  const auto points = placeholder<float>(base.graph(), "points", {-1, 2});
  const AnyOperand whole = base.call({{"x", points * 1}}).at("y");
  EXPECT_TRUE(identical(base.session().run({{points, ones}}, whole), session.run({{x, ones}}, y)));
  EXPECT_EQ(base.trainable().size(), 2);
  EXPECT_THAT(base.tensor_names(), Contains("net/Tanh"));
  EXPECT_THAT(error_of([&] { base.variable("kernel"); }), HasSubstr("dense/kernel, dense_1/kernel"));
  EXPECT_THAT(error_of([&] { base.call({{"image", points}}); }), HasSubstr("x: float32[?, 2]"));
  EXPECT_THROW(base.call_until("Relu", {{"x", points}}), NotFound);

  const auto features = base.call_until("Tanh", {{"x", points}}).as<float>();
  const auto head =
      Weights("dense").get<float>(base.graph(), "kernel", {features.shape()[1], 1}, {.initializer = init::zeros()});
  const auto trains = base.new_variables_and("dense");
  EXPECT_TRUE(trains(head) && trains(base.variable("dense/kernel")));
  EXPECT_FALSE(trains(base.variable("dense_1/kernel")));
  const auto answer = matmul(features, head);
  const auto loss = math::reduce_mean(math::square(answer - tensor<float>({{1}, {-2}})));
  const Operation step = train::Adam(0.05).minimize(loss, {head, base.trainable("dense").at(0)});
  base.session().run({}, base.store().initializer());
  const Tensor before = base.model().read_variable("dense/kernel"), batch = tensor<float>({{1, 0}, {0, 1}});
  for (int i = 0; i < 150; ++i) base.session().run({{points, batch}}, step);
  EXPECT_FALSE(identical(base.session().run({}, base.variable("dense/kernel").read()), before));
  train::Saver(base.store(), {.shards = 2}).save(base.session(), folder / "tuning");

  export_saved_model(folder / "tuned", base.session(),
                     {{.inputs = {{"points", points}}, .outputs = {{"answer", answer}}}});
  SavedModel tuned(folder / "tuned");
  EXPECT_THAT(tuned.run({{"points", batch}})["answer"].values<float>(),
              ElementsAre(testing::FloatNear(1, 0.02), testing::FloatNear(-2, 0.02)));
  EXPECT_THAT(CheckpointReader(folder / "tuned/variables/variables").names(),
              ElementsAre("dense/kernel", "dense_2/kernel", "norm/mean"));
}

}  // namespace
}  // namespace runnel
