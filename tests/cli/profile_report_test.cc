#include "runnel/cli/profile_report.h"

#include <gmock/gmock.h>

#include "runnel/summary/chrome_trace.h"

namespace runnel::cli {
namespace {

using testing::HasSubstr;

// The C API takes nearly any bytes as a node's name.
constexpr const char* odd_name = "a\"];b\\N&lt;\n\xff";

TEST(ProfileReport, ANameStaysTextInAGraph) {
  EXPECT_THAT(plan_graph({{{.work = "Where", .nodes = {odd_name}}}}), HasSubstr(R"(\la\"];b\\N&amp;lt;\\x0a\\xff\l")"));
}

TEST(ProfileReport, ANameStaysTextInATrace) {
  const Profile profile{.steps = {{.work = "Where", .nodes = {odd_name}}}, .calls = {{.thread = 1}}};
  EXPECT_THAT(summary::chrome_trace(profile), HasSubstr(R"(["a\"];b\\N&lt;\n)"
                                                        "\uFFFD\"]"));
  EXPECT_THAT(summary::chrome_trace(profile), HasSubstr("worker 1"));
}

TEST(ProfileReport, ALongNameKeepsItsEnd) { EXPECT_EQ(printable_name("model/dense/MatMul", 10), ".../MatMul"); }

}  // namespace
}  // namespace runnel::cli
