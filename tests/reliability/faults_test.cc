// What was stored stays whole when the next write fails or is killed, and a loaded model needs none of its files.

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "reliability/dice.h"
#include "runnel/graph/operators.h"
#include "runnel/train/export.h"
#include "runnel/train/saver.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

namespace fs = std::filesystem;

/// While it lives, writing fails past this many bytes of any file, as it does on a full disk.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FullDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;

 private:
  sighandler_t handler_;
  rlimit before_{};
};

/// A model whose weights are all one number, its version, so that a mixture of two shows.
class Faults : public testing::Test {
 protected:
  static constexpr int64_t side = 256;

  Faults() { set_version(1); }

  void set_version(float version) { session.run({{new_version, scalar(version)}}, assign); }
  void export_model() {
    export_saved_model(folder / "model", session, {{.inputs = {{"x", x}}, .outputs = {{"y", y}}}});
  }

  static float version_of(SavedModel& model, int64_t rows = 1) {
    Tensor ones(DType::float32, {rows, side});
    std::ranges::fill(ones.values<float>(), 1.0F / side);
    const Tensor result = model.run({{"x", ones}})["y"];
    EXPECT_EQ(std::ranges::min(result.values<float>()), std::ranges::max(result.values<float>()));
    return result.values<float>()[0];
  }

  float exported_version() const {
    SavedModel model(folder / "model");
    return version_of(model);
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> paths;
    for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
      if (entry.is_regular_file()) paths.push_back(entry.path());
    }
    std::ranges::sort(paths);
    return paths;
  }

  TempFolder folder;
  Graph graph;
  Variable<float> w{graph, {side, side}, init::zeros(), "w"};
  Operand<float> x = placeholder<float>(graph, "x", {-1, side});
  Operand<float> y = matmul(x, w);
  Operand<float> new_version = placeholder<float>(graph, "version", {});
  Operation assign = w.assign(fill({side, side}, new_version));
  Session session{graph, {.threads = 1}};
};

TEST_F(Faults, AFullDiskLeavesTheLastExport) {
  export_model();
  const std::vector<fs::path> before = files();
  set_version(2);
  for (const rlim_t bytes : {0, 100, 100'000}) {
    const FullDisk full(bytes);
    EXPECT_THROW(export_model(), ResourceExhausted);
    EXPECT_EQ(exported_version(), 1);
    EXPECT_EQ(files(), before);
  }
  export_model();
  EXPECT_EQ(exported_version(), 2);
}

TEST_F(Faults, AFullDiskLeavesTheLastCheckpointEvenOfTheSameName) {
  for (const auto format : {train::CheckpointFormat::v1, train::CheckpointFormat::v2}) {
    train::Saver saver(graph, std::vector<AnyVariable>{w}, {.max_to_keep = 1, .format = format});
    const std::string run = folder / (format == train::CheckpointFormat::v1 ? "v1" : "v2");
    set_version(1);
    const std::string path = saver.save(session, run + "/model", 1);
    for (const int64_t step : {1, 2}) {
      set_version(2);
      const FullDisk full(100'000);
      EXPECT_THROW(saver.save(session, run + "/model", step), ResourceExhausted);
      EXPECT_EQ(saver.restore_latest(session, run), path);
      EXPECT_EQ(session.run({}, math::reduce_max(w.read())).item<float>(), 1);
    }
  }
}

TEST_F(Faults, AKillLeavesOneExportOrTheNext) {
  export_model();
  Dice dice(1);
  for (int kills = 0; kills < 12; ++kills) {
    const pid_t child = fork();
    ASSERT_GE(child, 0);
    if (child == 0) {
      for (int version = 2;; ++version) {
        set_version(static_cast<float>(version));
        export_model();
      }
    }
    std::this_thread::sleep_for(std::chrono::microseconds(dice.below(30'000)));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    EXPECT_GE(exported_version(), 1);
  }
  set_version(-1);
  export_model();
  EXPECT_EQ(exported_version(), -1);
  EXPECT_EQ(files().size(), 3) << "what the killed exports left should be gone";
}

TEST_F(Faults, ALoadedModelOutlastsChangesToItsFiles) {
  export_model();
  SavedModel model(folder / "model");
  // Each size has a plan of its own, which is made only now.
  int64_t rows = 0;
  for (const fs::path& path : files()) {
    fs::resize_file(path, 0);
    EXPECT_EQ(version_of(model, ++rows), 1);
  }
  fs::remove_all(folder / "model");
  set_version(2);
  export_model();
  EXPECT_EQ(version_of(model, ++rows), 1);
}

}  // namespace
}  // namespace runnel
