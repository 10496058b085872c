#include <gmock/gmock.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <random>
#include <thread>

#include "estimator/line_fitting.h"
#include "runnel/base/file.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/summary/accumulator.h"
#include "support/errors.h"
#include "support/test_files.h"

namespace runnel::learn {
namespace {

using testing::HasSubstr;

/// A process of killed_training.cc, which takes each step only when it is let.
class Child {
 public:
  explicit Child(std::string folder) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw Unavailable("there is no socket");
    socket_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    std::string program = KILLED_TRAINING;
    std::array<std::string, 3> shell{"/bin/sh", "-c", R"(exec $RUNNEL_EMULATOR "$0" "$1")"};
    const std::array<char*, 6> arguments{shell[0].data(), shell[1].data(), shell[2].data(),
                                         program.data(),  folder.data(),   nullptr};
    const int problem = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (problem != 0) throw Unavailable("cannot start '{}'", program);
  }
  ~Child() { close(socket_); }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// False if it has ended.
  bool allow_step() const {
    char byte = 0;
    return read(socket_, &byte, 1) == 1 && send(socket_, &byte, 1, MSG_NOSIGNAL) == 1;
  }
  bool is_busy() const {
    pollfd waiting{.fd = socket_, .events = POLLIN};
    return poll(&waiting, 1, 0) == 0;
  }
  /// Gives how many steps it asked for.
  int run_to_end() {
    int steps = 0;
    while (allow_step()) ++steps;
    EXPECT_EQ(wait(), 0);
    return steps;
  }
  /// False if it had ended by itself.
  bool kill() {
    ::kill(id_, SIGKILL);
    const int status = wait();
    EXPECT_TRUE(status == 0 || status == SIGKILL) << status;
    return status == SIGKILL;
  }

 private:
  int wait() const {
    int status = -1;
    waitpid(id_, &status, 0);
    return status;
  }

  pid_t id_ = 0;
  int socket_ = -1;
};

bool is_saving(const TempFolder& folder) { return file_exists(folder / "checkpoint.pending"); }

/// Runs the program and kills it, again and again until it ends by itself. Gives how many saves were cut short.
int kill_until_done(const TempFolder& folder, std::mt19937& random) {
  int saves_cut_short = 0;
  for (bool was_killed = true; was_killed;) {
    Child child(folder.path());
    bool is_running = true;
    for (auto steps = 1 + random() % 9; steps > 0 && is_running; --steps) is_running = child.allow_step();
    if (!is_running) return child.run_to_end(), saves_cut_short;
    const bool aims_at_save = random() % 2 == 0;
    while (aims_at_save && !is_saving(folder) && (child.is_busy() || child.allow_step())) std::this_thread::yield();
    if (random() % 3 != 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 1000));
    was_killed = child.kill();
    saves_cut_short += is_saving(folder) ? 1 : 0;
  }
  return saves_cut_short;
}

std::vector<std::pair<int64_t, double>> curve(const TempFolder& folder, const std::string& tag) {
  const summary::Run run = summary::Accumulator(folder.path()).run();
  std::vector<std::pair<int64_t, double>> points;
  for (const auto& point : run.scalars.at(tag)) points.emplace_back(point.step, point.value);
  return points;
}

TEST(Recovery, AKilledRunEndsWithTheBitsOfAnUnbrokenOne) {
  const TempFolder unbroken;
  Child(unbroken.path()).run_to_end();
  const CheckpointReader expected(unbroken / "result/weights");
  ASSERT_EQ(expected.read("global_step").item<int64_t>(), 3 * 7 + 12 + 2 * 7);
  EXPECT_EQ(Child(unbroken.path()).run_to_end(), 0) << "a run that had finished trained again";

  std::mt19937 random(1 + GTEST_FLAG_GET(random_seed));
  int saves_cut_short = 0;
  for (int round = 0; round < 2 || (saves_cut_short == 0 && round < 20); ++round) {
    const TempFolder killed;
    saves_cut_short += kill_until_done(killed, random);
    const CheckpointReader found(killed / "result/weights");
    for (const std::string& name : expected.names()) {
      if (name == "estimator/record") continue;  // It holds times.
      EXPECT_TRUE(identical(found.read(name), expected.read(name))) << name;
    }
    EXPECT_EQ(read_file(killed / "result/histories"), read_file(unbroken / "result/histories"));
    for (const char* tag : {"loss", "accuracy"}) EXPECT_EQ(curve(killed, tag), curve(unbroken, tag));
  }
  EXPECT_GT(saves_cut_short, 0);
}

class Restart : public testing::Test {
 protected:
  Estimator start() const { return Estimator(line(), {.folder = folder.path(), .checkpoints = {.epochs = 1}}); }
  static float slope_after(int64_t steps) {
    Estimator model(line(), {.quiet = true});
    model.train(doubling(), {.steps = steps});
    return slope_of(model);
  }

  TempFolder folder;
  CapturedLog log;
};

TEST_F(Restart, GoesOnOnlyIfTheLimitIsRaised) {
  start().train(doubling(), {.steps = 4});
  Estimator same = start();
  EXPECT_EQ(same.train(doubling(), {.steps = 4}).epochs.size(), 2);
  EXPECT_THAT(log.text, HasSubstr("model-4' has this training done already"));
  EXPECT_EQ(slope_of(same), slope_after(4));
  Estimator longer = start();
  EXPECT_EQ(longer.train(doubling(), {.steps = 8}).epochs.size(), 3);
  EXPECT_EQ(slope_of(longer), slope_after(8));
}

TEST_F(Restart, KeepsAStopThatWasRequested) {
  start().train(doubling(), {.epochs = 9}, {every({.steps = 2}, &Training::request_stop)});
  EXPECT_EQ(start().train(doubling(), {.epochs = 9}).steps, 2);
}

TEST_F(Restart, PassesOverADamagedCheckpoint) {
  start().train(doubling(), {.epochs = 2});
  cut_in_half(folder / "model-6.data-00000-of-00001");
  Estimator model = start();
  EXPECT_EQ(model.infer(tensor<float>({{1}})).item<float>(), slope_after(3));
  model.train(doubling(), {.epochs = 2});
  EXPECT_EQ(slope_of(model), slope_after(6));
}

TEST_F(Restart, BeginsTheEpochAgainIfItsPlaceCannotBeSaved) {
  const auto ones =
      data::from_generator({{DType::float32, {1, 1}}}, [] { return [] { return std::vector{tensor<float>({{1}})}; }; });
  start().train(ones, {.steps = 2});
  EXPECT_THAT(log.text, HasSubstr("the place in the data cannot be saved"));
  EXPECT_EQ(start().train(ones, {.steps = 3}).steps, 3);
}

TEST_F(Restart, IsNotUndoneByWeightsThatAreSetBetweenCalls) {
  const auto program = [&](int64_t last_steps) {
    Estimator model = start();
    const data::AnyDataset batches = doubling();
    model.train(batches);
    model.set_weight("dense/kernel", tensor<float>({{0}}));
    model.train(batches, {.steps = last_steps});
    return slope_of(model);
  };
  EXPECT_EQ(program(4), slope_after(4));
  EXPECT_EQ(program(4), slope_after(4));
  EXPECT_EQ(program(8), slope_after(8));
}

TEST_F(Restart, NeverStartsFromWhatAHookSaved) {
  const auto saving = [](const std::string& prefix) {
    return every({.steps = 1}, [prefix](Training& training) { training.estimator().save(prefix); });
  };
  expect_throws([&] { start().train(doubling(), {}, {saving(folder / "best")}); }, "training resumes from");
  start().train(doubling(), {}, {saving(folder / "best/model")});
  EXPECT_TRUE(file_exists(folder / "best/model.index"));
}

TEST_F(Restart, RefusesAnotherModel) {
  Model larger = line();
  larger.network = dense(1);
  Estimator(larger, {.folder = folder.path()}).train(doubling());
  expect_throws<FailedPrecondition>([&] { start().train(doubling()); }, "another model, which has dense/bias");
  larger.optimizer = train::Adam();
  expect_throws<NotFound>([&] { Estimator(larger, {.folder = folder.path()}).train(doubling()); },
                          "another model or optimizer");
  EXPECT_THAT(error_of([&] { Estimator(larger, {.folder = folder.path()}).train(doubling()); }),
              testing::Not(HasSubstr("allow_missing")));
}

TEST_F(Restart, RefusesOtherData) {
  start().train(doubling(), {.steps = 1});
  EXPECT_THAT(error_of([&] { start().train(doubling().shuffle(3).repeat(2), {.steps = 2}); }),
              HasSubstr("does not fit this dataset"));
}

}  // namespace
}  // namespace runnel::learn
