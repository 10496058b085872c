#include "runnel/base/ranks.h"

#include <gmock/gmock.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "support/errors.h"

namespace runnel {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

// NOLINTBEGIN(concurrency-mt-unsafe): the test has one thread.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name_); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

 private:
  const char* name_;
};
// NOLINTEND(concurrency-mt-unsafe)

TEST(Rank, ABatchScriptsOwnProcessIsAlone) {
  const Variable id("SLURM_PROCID", "0");
  const Variable tasks("SLURM_NTASKS", "8");
  EXPECT_EQ(rank(), 0);
  EXPECT_EQ(rank_count(), 1);
}

TEST(Rank, ComesFromTheInnermostLauncher) {
  const Variable id("SLURM_PROCID", "1");
  const Variable tasks("SLURM_STEP_NUM_TASKS", "2");
  EXPECT_EQ(std::pair(rank(), rank_count()), std::pair(1, 2));
  const Variable mpi_rank("OMPI_COMM_WORLD_RANK", "5");
  const Variable mpi_count("OMPI_COMM_WORLD_SIZE", "8");
  EXPECT_EQ(std::pair(rank(), rank_count()), std::pair(5, 8));
}

TEST(Rank, MustBeInTheJob) {
  const Variable mpi_rank("OMPI_COMM_WORLD_RANK", "2");
  const Variable mpi_count("OMPI_COMM_WORLD_SIZE", "2");
  expect_throws<InvalidArgument>([] { rank(); }, "name no rank of a job");
}

class Job : public testing::Test {
 protected:
  void SetUp() override {
    if (std::string_view(MPIRUN).empty()) GTEST_SKIP() << "Open MPI is not installed";
  }

  static std::string launch(int ranks, std::string_view scenario, bool succeeds, std::string_view route = "vader") {
    return launch_program(ranks, fmt::format("rank_program {}", scenario), succeeds, route);
  }

  /// Runs a job on this machine, and gives all that is printed. Open MPI frees little of its memory.
  static std::string launch_program(int ranks, std::string_view program, bool succeeds, std::string_view route) {
    const std::string command = fmt::format(
        "ASAN_OPTIONS=detect_leaks=0 '{}' -n {} --host localhost --allow-run-as-root --oversubscribe --bind-to none "
        "--timeout 200 --mca pml ob1 --mca btl self,{} --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo "
        "--mca odls_base_sigkill_timeout 0 $RUNNEL_EMULATOR '{}'/{} 2>&1 </dev/null",
        MPIRUN, ranks, route, PROGRAM_FOLDER, program);
    FILE* pipe = popen(command.c_str(), "r");  // NOLINT(cert-env33-c): the command is the test's own.
    std::string output;
    for (std::array<char, 1024> line{}; fgets(line.data(), line.size(), pipe) != nullptr;) output += line.data();
    EXPECT_EQ(pclose(pipe) == 0, succeeds) << output;
    EXPECT_THAT(output, Not(HasSubstr("time limit for job execution")));
    return output;
  }
};

TEST_F(Job, TwoRanksRunEveryCollective) { EXPECT_THAT(launch(2, "well", true), HasSubstr("rank 1 of 2 is done")); }

TEST_F(Job, ThreeRanksDoSoOverTcp) { EXPECT_THAT(launch(3, "well", true, "tcp"), HasSubstr("rank 2 of 3 is done")); }

TEST_F(Job, EveryRankShowsBothShapesOfAMismatch) {
  const std::string output = launch(3, "mismatch", false);
  for (const int rank : {0, 1}) {
    EXPECT_THAT(
        output,
        HasSubstr(fmt::format(
            "rank {} has a reduce (Add) of float32[3], but rank 2 has a reduce (Add) of float32[100000]", rank)));
  }
  EXPECT_THAT(output, HasSubstr("rank 2 has a reduce (Add) of float32[100000], but rank 0 has"));
}

TEST_F(Job, ARankThatExitsEarlyIsNamed) {
  const std::string output = launch(3, "exit", false);
  EXPECT_THAT(output, ContainsRegex("rank 0 failed: Unavailable[^\n]*rank 2 has exited"));
  EXPECT_THAT(output, ContainsRegex("rank 1 failed: Unavailable[^\n]*rank 2 has exited"));
}

TEST_F(Job, ARankThatNeverStartsMpiIsNamed) {
  // If it exits after the other has started MPI, `mpirun` notices.
  EXPECT_THAT(launch(2, "absent", false), ContainsRegex("rank 1 has exited before its first|process rank 1"));
}

TEST_F(Job, ARankThatGaveUpOnAnIncompleteGroupTellsThoseWhoComeLater) {
  EXPECT_THAT(launch(2, "late", true), HasSubstr("rank 0 has left, since its run failed, timed out"));
}

TEST_F(Job, DevicesExchangeThroughTheirLink) {
  EXPECT_THAT(launch_program(3, "linked_rank", true, "vader"), HasSubstr("[  PASSED  ]"));
}

TEST_F(Job, AKilledRankIsNamed) { EXPECT_THAT(launch(3, "kill", false), ContainsRegex("rank 2 .*signal 9")); }

TEST_F(Job, AStoppedRankIsNamedOnceTheTimeIsUp) {
  EXPECT_THAT(launch(3, "stop", false), ContainsRegex("DeadlineExceeded[^\n]*no answer from (rank [01], )?rank 2"));
}

}  // namespace
}  // namespace runnel
