#include "example.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <limits>

namespace example {
namespace {

void add_flag(CLI::App& app, const Flag& flag) {
  if (bool* const* is_on = std::get_if<bool*>(&flag.variable)) {
    app.add_flag(flag.name, **is_on, flag.help);
    return;
  }
  CLI::Option* option =
      std::visit([&](auto* variable) { return app.add_option(flag.name, *variable, flag.help); }, flag.variable);
  option->capture_default_str();
  if (std::holds_alternative<int*>(flag.variable)) {
    option->check(CLI::Range(1, std::numeric_limits<int>::max()).description(""));
  }
}

}  // namespace

int run(int argc, char** argv, const std::string& purpose, const std::vector<Flag>& flags,
        const std::function<void()>& body) {
  CLI::App app(purpose);
  try {
    for (const Flag& flag : flags) add_flag(app, flag);
    app.parse(argc, argv);
    body();
    return 0;
  } catch (const CLI::Error& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", argv[0], error.what());
    return 1;
  }
}

void print_loss(int step, int steps, float loss, const std::string& more) {
  if (step != 1 && step != steps && step % 50 != 0) return;
  fmt::print("step {}: loss {:.4f}{}\n", step, loss, more);
  std::fflush(stdout);
}

}  // namespace example
