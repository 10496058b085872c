// Runs the snippets of docs/tutorial.md and docs/operands.md, which settings.cmake extracts.

#include <gtest/gtest.h>

#include <iostream>
#include <sstream>

#include "runnel/runnel.h"
#include "support/test_files.h"

// As in the tutorial, so that a name that clashes with the C library's is found here.
using namespace runnel;

namespace {

class Tutorial : public testing::Test {
 public:
  Tutorial() : console_(std::cout.rdbuf(printed.rdbuf())) {}
  ~Tutorial() override { std::cout.rdbuf(console_); }

  const TempFolder temporary;
  const std::string folder = temporary.path();
  std::ostringstream printed;

 private:
  std::streambuf* console_;
};

#include "tutorial_snippets.inc"

}  // namespace
