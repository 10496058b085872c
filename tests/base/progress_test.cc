#include "runnel/base/progress.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

namespace runnel {
namespace {

using testing::ContainsRegex;
using testing::MatchesRegex;

/// What a job of three items shows when it writes to `writer`, which is closed.
std::string shown_by_job(int reader, int writer) {
  std::FILE* stream = fdopen(writer, "w");
  {
    ProgressBar bar("copy", 3, stream);
    for (int done = 1; done <= 4; ++done) bar.update(done, "fine");
  }
  std::fclose(stream);
  std::string shown;
  for (char next = 0; read(reader, &next, 1) == 1;) shown += next;
  close(reader);
  return shown;
}

TEST(ProgressBar, PrintsPlainLinesToAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  EXPECT_THAT(shown_by_job(ends[0], ends[1]), MatchesRegex("(copy  [12]/3[^\r\n]*\n)*copy  3/3  [0-9.]+ s  fine\n"));
}

TEST(ProgressBar, RedrawsOneLineOnATerminal) {
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  if (terminal < 0) GTEST_SKIP() << "there are no pseudo-terminals";
  std::array<char, 64> name{};
  ASSERT_EQ(unlockpt(terminal), 0);
  ASSERT_EQ(ptsname_r(terminal, name.data(), name.size()), 0);
  EXPECT_THAT(shown_by_job(terminal, open(name.data(), O_WRONLY | O_NOCTTY)),
              ContainsRegex("^\rcopy .={8} {16}. 1/3[^\n]*\rcopy .={24}. 3/3[^\n]*\n$"));
}

}  // namespace
}  // namespace runnel
