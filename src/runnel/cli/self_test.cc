#include <cstdio>

#include "runnel/cli/commands.h"
#include "runnel/runtime/device_context.h"
#include "runnel/self_test/checks.h"

namespace runnel::cli {
namespace {

struct Tally {
  int passed = 0;
  int declined = 0;
  int failed = 0;
};

void run_check(const DeviceCheck& check, const std::shared_ptr<Device>& device, Tally& tally) {
  try {
    ++(check.run(device) ? tally.passed : tally.declined);
  } catch (const Error& error) {
    ++tally.failed;
    fmt::print("FAILED {}: {}\n", check.name, error.what());
  }
}

/// Prints a line for each group, and gives the number of checks that failed.
int run_checks(const std::vector<DeviceCheck>& checks, const std::shared_ptr<Device>& device) {
  int failed = 0;
  for (size_t next = 0; next < checks.size();) {
    const std::string& group = checks[next].group;
    Tally tally;
    for (; next < checks.size() && checks[next].group == group; ++next) run_check(checks[next], device, tally);
    fmt::print("{:<20}{:>3} passed{}{}\n", group, tally.passed,
               tally.declined > 0 ? fmt::format(", {} left to the CPU", tally.declined) : "",
               tally.failed > 0 ? fmt::format(", {} failed", tally.failed) : "");
    std::fflush(stdout);
    failed += tally.failed;
  }
  return failed;
}

}  // namespace

void check_device(const std::string& name) {
  const std::shared_ptr<Device> device = open_device(name, /*allow_tf32=*/false);
  if (!device) throw InvalidArgument("the self-test compares a GPU with the CPU. Use --device gpu or gpu:N.");
  fmt::print("{}: {}, {:.1f} GiB\n", device->name(), device->info().model,
             static_cast<double>(device->info().memory_bytes) / (1 << 30));
  int failed = run_checks(primitive_checks(), device);
  failed += run_checks(tf32_checks(), open_device(name, /*allow_tf32=*/true));
  failed += run_checks(program_checks(), device);
  if (failed > 0)
    throw Internal("{} checks failed on {}. Do not rely on its answers: use the CPU.", failed, device->name());
}

}  // namespace runnel::cli
