#include "runnel/train/saver.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/log.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/train/optimizers.h"
#include "runnel/variables/partitioned_variable.h"
#include "runnel/variables/random_key.h"
#include "support/test_files.h"

namespace runnel::train {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::UnorderedElementsAre;

/// An eager store with one variable, and a folder for its checkpoints.
class Saving : public testing::Test {
 public:
  std::string save_as(Saver& saver, int step) {
    w.assign({step, step});
    return saver.save(folder / "model", step);
  }

  TempFolder folder;
  Eager eager{{.threads = 1}};
  VariableStore store{eager};
  Variable<float> w{eager, {1, 2}, "w"};
};

TEST(Saver, RestoresInEitherFormatAndWithShards) {
  for (const SaverOptions options : std::vector<SaverOptions>{
           {}, {.shards = 2}, {.format = CheckpointFormat::v1}, {.shards = 2, .format = CheckpointFormat::v1}}) {
    const TempFolder folder;
    Graph graph;
    VariableStore store(graph);
    Saver saver(store, options);
    const Variable<float> w(graph, {1, 2}, "w");
    const Variable<std::string> name(graph, "first", "name");
    Session session(graph), other(graph);
    EXPECT_EQ(saver.restore_latest(session, folder.path()), std::nullopt);
    session.run({}, store.initializer());
    session.run({}, w.assign({3, 4}));
    const std::string path = saver.save(session, folder / "model", 7);
    EXPECT_EQ(list_folder(folder.path()).size(), 1 + options.shards + (options.format == CheckpointFormat::v2));
    EXPECT_EQ(saver.restore_latest(other, folder.path()), path);
    EXPECT_THAT(other.run({}, w.read()).values<float>(), ElementsAre(3, 4));
    EXPECT_EQ(other.run({}, name.read()).item<std::string>(), "first");
    EXPECT_THROW(saver.save(folder / "model"), InvalidArgument);
  }
}

TEST_F(Saving, KeepsTheNewestOfEachPrefixAcrossSavers) {
  Saver(store).save(folder / "best");
  for (int step = 1; step <= 4; ++step) {
    Saver saver(store, {.max_to_keep = 2});
    save_as(saver, step);
  }
  EXPECT_THAT(list_checkpoints(folder.path()), ElementsAre(folder / "best", folder / "model-3", folder / "model-4"));
  EXPECT_EQ(list_folder(folder.path()).size(), 7);
  EXPECT_THAT(read_file(folder / "checkpoint"),
              StartsWith("model_checkpoint_path: \"model-4\"\nall_model_checkpoint_paths: \"best\"\n"));
}

TEST_F(Saving, KeepsOneForEachPeriod) {
  Saver saver(store, {.max_to_keep = 1, .keep_every = std::chrono::hours(1)});
  Saver keeping_all(store, {.max_to_keep = 0});
  std::string list = "last_preserved_timestamp: 1";
  for (const int step : {3000, 4000, 5000, 8000}) {
    save_as(keeping_all, step);
    list += fmt::format(" all_model_checkpoint_paths: 'model-{0}' all_model_checkpoint_timestamps: {0}", step);
  }
  write_file(folder / "checkpoint", {list});
  save_as(saver, 9000);
  EXPECT_THAT(paths_matching(folder / "*.index", [](const std::string&) {}),
              ElementsAre(folder / "model-4000.index", folder / "model-8000.index", folder / "model-9000.index"));
  EXPECT_THAT(list_checkpoints(folder.path()), ElementsAre(folder / "model-9000"));
}

TEST_F(Saving, PadsStepsAndWritesWholePaths) {
  Saver saver(store, {.max_to_keep = 1, .relative_paths = false, .pad_step = true});
  save_as(saver, 1);
  EXPECT_EQ(save_as(saver, 2), folder / "model-00000002");
  EXPECT_THAT(read_file(folder / "checkpoint"), StartsWith("model_checkpoint_path: \"/"));
  EXPECT_EQ(list_folder(folder.path()).size(), 3);
}

TEST_F(Saving, PassesOverDamagedCheckpoints) {
  Saver saver(store);
  for (int step = 1; step <= 4; ++step) save_as(saver, step);
  cut_in_half(folder / "model-4.index");
  cut_in_half(folder / "model-3.data-00000-of-00001");
  std::remove((folder / "model-2.data-00000-of-00001").c_str());
  std::string log;
  set_log_callback([&](LogLevel, std::string_view text) { log += text; });
  EXPECT_EQ(saver.restore_latest(folder.path()), folder / "model-1");
  EXPECT_THAT(w.read().values(), ElementsAre(1, 1));
  EXPECT_THAT(log, AllOf(HasSubstr("model-4"), HasSubstr("model-3"), HasSubstr("model-2")));
  save_as(saver, 2);
  EXPECT_THAT(list_checkpoints(folder.path()), ElementsAre(folder / "model-1", folder / "model-2"));
  for (const char* name : {"model-1.index", "model-2.index"}) cut_in_half(folder / name);
  EXPECT_THROW(saver.restore_latest(folder.path()), DataLoss);
  set_log_callback(nullptr);
}

TEST_F(Saving, SurvivesBeingKilledAtAnyMoment) {
  const Variable<int32_t> other(eager, 0, "other");
  for (int round = 0; round < 24; ++round) {
    const TempFolder run;
    Saver saver(store, {.max_to_keep = 1, .shards = 1 + round % 2});
    const auto save = [&](int value) {
      w.assign({value, value});
      other.assign(value);
      saver.save(run / "model", value / 2);  // Every other one replaces a checkpoint.
    };
    save(1);
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      for (int value = 2; value < 10000; ++value) save(value);
      _exit(0);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(500 * round));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const std::optional<std::string> latest = saver.restore_latest(run.path());
    const int value = other.read().item();
    EXPECT_THAT(w.read().values(), ElementsAre(value, value));
    EXPECT_EQ(latest, run / fmt::format("model-{}", value / 2));
    EXPECT_FALSE(file_exists(run / fmt::format("model-{}.index", value / 2 + 1)));
    save(100000);
    EXPECT_THAT(list_folder(run.path()), testing::SizeIs(3 + round % 2));
  }
}

TEST_F(Saving, FindsAWholeCheckpointThatIsNotYetListed) {
  Saver saver(store, {.max_to_keep = 1});
  save_as(saver, 1);
  const std::string list = read_file(folder / "checkpoint");
  Saver keeping(store);
  save_as(keeping, 2);
  write_file(folder / "checkpoint", {list});
  write_file(folder / "checkpoint.pending", {"model-2"});
  write_file(folder / "model-2.12-0.new", {});
  EXPECT_EQ(latest_checkpoint(folder.path()), folder / "model-2");
  save_as(saver, 3);
  EXPECT_THAT(list_folder(folder.path()),
              UnorderedElementsAre("checkpoint", "model-3.index", "model-3.data-00000-of-00001"));
}

TEST_F(Saving, SaysWhatIsMissingOrOfAnotherShape) {
  const std::string path = Saver(store).save(folder / "model");
  EXPECT_THROW(Saver(store).restore(folder / "other"), CheckpointNotFound);
  const Variable<float> a(eager, 0, "a"), b(eager, 0, "b");
  w.assign({0, 0});
  EXPECT_THAT(error_of([&] { Saver(store).restore(path); }), AllOf(StartsWith("NotFound"), HasSubstr("lacks a, b")));
  Saver(store, {.allow_missing = true}).restore(path);
  EXPECT_THAT(w.read().values(), ElementsAre(1, 2));

  VariableStore second(eager);
  const Variable<float> column(eager, {{0}, {0}}, "w");
  EXPECT_THAT(error_of([&] { Saver(second).restore(path); }), HasSubstr("shape [2, 1], but shape [2]"));
  Saver(eager, {column}, {.reshape = true}).restore(path);
  EXPECT_THAT(column.read().values(), ElementsAre(1, 2));
  EXPECT_THAT(error_of([&] { Saver(eager, {w, column}).save(path); }), HasSubstr("called 'w'"));
}

TEST_F(Saving, NothingIsAnErrorUnlessAllowed) {
  VariableStore empty(eager);
  EXPECT_THROW(Saver(empty).save(folder / "model"), FailedPrecondition);
  Saver saver(empty, {.allow_empty = true});
  saver.save(folder / "model");
  EXPECT_EQ(saver.restore_latest(folder.path()), folder / "model");
}

TEST_F(Saving, SavesAnySaveable) {
  std::vector<AnyOperand> restored;
  store.add_saveable({.name = "table",
                      .save = [&] { return std::vector<AnyOperand>{constant(eager, "key"), constant(eager, 5)}; },
                      .restore = [&](const std::vector<AnyOperand>& values) { return restored = values, Operation(); },
                      .suffixes = {"-keys", "-values"}});
  Saver saver(store);
  const std::string path = saver.save(folder / "model");
  EXPECT_THAT(CheckpointReader(path).names(), ElementsAre("random_seed", "table-keys", "table-values", "w"));
  saver.restore(path);
  EXPECT_EQ(restored.at(1).as<int32_t>().item(), 5);
}

AnyOperand noisy_loss(Scope scope, const Weights& weights) {
  const AnyOperand noise = apply_op("StatelessRandomNormal", {constant(scope, {3}), random_key(scope)}).outputs[0];
  return math::reduce_sum(math::square(weights.get(scope, "w", {3}, {.initializer = init::ones()}) - noise));
}

Tensor train_eagerly(const std::string& prefix, int64_t end, int64_t seed) {
  Eager eager;
  VariableStore store(eager, {.seed = seed});
  const Weights weights("layer");
  Adam adam(0.1);
  Saver(store).loop(prefix, {.end = end, .every = 2}, [&](int64_t) {
    Tape tape;
    const AnyOperand loss = noisy_loss(eager, weights);
    adam.minimize(tape, loss, store.trainable());
  });
  return weights.variables().at(0).read().tensor();
}

Tensor train_graph(const std::string& prefix, int64_t end, int64_t seed) {
  Graph graph;
  VariableStore store(graph, {.seed = seed});
  const AnyOperand loss = noisy_loss(graph, Weights("layer"));
  const Operation step = Adam(0.1).minimize(loss, store.trainable());
  const Operation count = store.global_step().assign_add(1);
  Session session(graph);
  session.run({}, store.initializer());
  Saver(store).loop(session, prefix, {.end = end, .every = 2}, [&](int64_t) { session.run({}, step, count); });
  return session.run({}, store.trainable()[0].read());
}

TEST(Saver, AResumedLoopEndsAsAnUnbrokenOneDoes) {
  for (const auto train : {train_eagerly, train_graph}) {
    const TempFolder folder;
    const Tensor unbroken = train(folder / "a/model", 6, 1);
    EXPECT_FALSE(identical(train(folder / "b/model", 3, 1), unbroken));
    EXPECT_TRUE(identical(train(folder / "b/model", 6, 2), unbroken));
  }
}

TEST_F(Saving, WhatHasNotYetJoinedAnEagerStoreIsSavedAgain) {
  Saver(store).save(folder / "first");
  VariableStore later(eager);
  Saver saver(later);
  saver.restore(folder / "first");
  EXPECT_TRUE(identical(CheckpointReader(saver.save(folder / "second")).read("w"), w.read().tensor()));
  EXPECT_THAT(get_partitioned_variable(eager, "w", {2}, partitioners::fixed(2)).read().as<float>().values(),
              ElementsAre(1, 2));
}

TEST_F(Saving, ACounterThatTheCheckpointLacksStartsAfresh) {
  Saver(store).save(folder / "model");
  Graph graph;
  VariableStore of_graph(graph);
  const AnyOperand step = of_graph.global_step().read();
  Session session(graph);
  Saver(of_graph).restore(session, folder / "model");
  EXPECT_EQ(session.run({}, step).item<int64_t>(), 0);

  store.global_step().assign(5);
  Saver(store).restore(folder / "model");
  EXPECT_EQ(store.global_step().read().item(), 0);
}

TEST_F(Saving, WarnsOfAWeightThatJoinsLaterAndIsNotInTheCheckpoint) {
  Saver(store).save(folder / "model");
  for (const bool allow_missing : {false, true}) {
    VariableStore later(eager);
    Saver(later, {.allow_missing = allow_missing}).restore(folder / "model");
    std::string log;
    set_log_callback([&](LogLevel, std::string_view text) { log += text; });
    get_variable(eager, "w", {2});
    get_variable(eager, "slot", {2}, {.trainable = false});
    EXPECT_EQ(log, "");
    get_variable(eager, "head", {2});
    set_log_callback(nullptr);
    EXPECT_EQ(log.find("lacks 'head'") == std::string::npos, allow_missing);
  }
}

TEST(Saver, AndVariablesLastThroughTheirProtos) {
  const TempFolder folder;
  Graph original, graph;
  VariableStore store(original);
  const AnyVariable part =
      get_partitioned_variable(original, "w", {2}, partitioners::fixed(2), {.initializer = init::ones()}).parts()[1];
  const std::string saver_def = Saver(store, {.max_to_keep = 1}).to_saver_def();
  import_graph_def(graph, export_graph_def(original));
  const AnyVariable w = AnyVariable::from_proto(graph, part.to_proto());
  EXPECT_EQ(w.name(), "w/part_1");
  EXPECT_EQ(w.saveable().slice, "2 1,1");
  Saver saver = Saver::from_meta_graph_def(graph, bytes_field(3, saver_def));
  Session session(graph), other(graph);
  session.run({}, initialize_variables(graph));
  saver.save(session, folder / "model", 1);
  session.run({}, w.assign({5}));
  saver.restore(other, saver.save(session, folder / "model", 2));
  EXPECT_EQ(other.run({}, w.read()).item<float>(), 5);
  EXPECT_EQ(list_checkpoints(folder.path()).size(), 1);
  EXPECT_THROW(Saver::from_saver_def(graph, "nonsense"), InvalidArgument);
}

TEST(PartitionedVariable, StartsAndRestoresAsTheWholeDoes) {
  const TempFolder folder;
  Eager eager;
  const VariableStore plain(eager, {.seed = 1});
  const Tensor whole = get_variable(eager, "table", {5, 4}).read().tensor();
  VariableStore by_rows(eager, {.seed = 1});
  const PartitionedVariable rows = get_partitioned_variable(eager, "table", {5, 4}, partitioners::max_bytes(40));
  EXPECT_THAT(rows.parts(), testing::SizeIs(3));
  EXPECT_EQ(rows.parts()[2].shape(), Shape({1, 4}));
  EXPECT_TRUE(identical((rows * 1).tensor(), whole));
  Saver(by_rows, {.shards = 2}).save(folder / "model");

  VariableStore by_columns(eager, {.seed = 2});
  EXPECT_THROW(get_partitioned_variable(eager, "table", {5, 4}), InvalidArgument);
  const VariableScope scope(eager, "", {.partitioner = partitioners::fixed(3, -1)});
  const PartitionedVariable columns = get_partitioned_variable(eager, "table", {5, 4});
  Saver(by_columns).restore(folder / "model");
  EXPECT_TRUE(identical(columns.read().tensor(), whole));
  const auto both_axes = [](const Shape&, DType) { return Dims{2, 2}; };
  EXPECT_THROW(get_partitioned_variable(eager, "other", {5, 4}, both_axes), InvalidArgument);
}

}  // namespace
}  // namespace runnel::train
