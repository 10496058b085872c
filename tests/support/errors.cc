#include "support/errors.h"

#include <gtest/gtest.h>

namespace runnel {

void expect_throws(FunctionRef<void()> action, Code code, std::string_view text, std::source_location caller) {
  std::string outcome = "nothing";
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code && error.message().find(text) != std::string_view::npos) return;
    outcome = error.what();
  }
  ADD_FAILURE_AT(caller.file_name(), static_cast<int>(caller.line()))
      << fmt::format("expected {} with \"{}\", but it threw {}", code, text, outcome);
}

}  // namespace runnel
