#pragma once

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>

#include "runnel/graph/call.h"
#include "runnel/graph/literal.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/saved_model.h"
#include "support/errors.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {

inline Tensor text(std::string value) { return scalar(std::move(value)); }

/// An op's first output.
inline AnyOperand op(std::string_view name, std::initializer_list<AnyOperand> inputs, const Attrs& attrs = {}) {
  return apply_op(name, inputs, attrs).outputs[0];
}

/// Runs `body` in a forked child, which must pass its checks without crashing or hanging.
inline void expect_passes_in_child(FunctionRef<void()> body) {
  constexpr unsigned patience_seconds = 120;
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(patience_seconds);
    EXPECT_EQ(error_of(body), "no error");
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

/// What a shell command prints. It must succeed.
inline std::string output_of(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "r");
  std::string output;
  for (int byte = 0; pipe && (byte = std::fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
  EXPECT_TRUE(pipe && pclose(pipe) == 0) << command;
  return output;
}

}  // namespace runnel
