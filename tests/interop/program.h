#pragma once

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

namespace runnel {

using Arguments = std::vector<std::string>;

/// A `main` that calls `body` with the arguments after the program's name, and prints what it throws.
inline int run_program(int argc, char** argv, void (*body)(const Arguments&)) {
  try {
    body(Arguments(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
    return 1;
  }
}

}  // namespace runnel
