// The program that libFuzzer drives. scripts/fuzz runs it.
//
//     fuzzer                              lists the targets
//     fuzzer --target=NAME CORPUS         puts the seeds in that folder, and fuzzes
//     fuzzer --target=NAME FILE           reads one input again
//
// libFuzzer's own flags, which have one dash, go before the folder or file.

#include <malloc.h>

#include <cerrno>
#include <cstdlib>

#include "fuzz/targets.h"
#include "runnel/base/file.h"

namespace {

const runnel::FuzzTarget* chosen = nullptr;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter,concurrency-mt-unsafe): libFuzzer's.

/// Tensors get their memory here. A large one is refused, as on a machine that is short of memory, since a graph may
/// rightly ask for it and filling it would slow the search.
extern "C" int posix_memalign(void** block, size_t alignment, size_t bytes) noexcept {
  constexpr size_t max_bytes = size_t{16} << 20;
  *block = bytes <= max_bytes ? memalign(alignment, bytes) : nullptr;
  return *block ? 0 : ENOMEM;
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  for (const runnel::FuzzTarget& target : runnel::fuzz_targets()) {
    if (*count > 1 && (*arguments)[1] == fmt::format("--target={}", target.name)) chosen = &target;
  }
  if (!chosen) {
    for (const runnel::FuzzTarget& target : runnel::fuzz_targets()) fmt::print("{}\n", target.name);
    std::exit(*count > 1 ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  if (const std::string corpus = (*arguments)[*count - 1]; runnel::folder_exists(corpus)) {
    for (int number = 0; const runnel::Seed& seed : chosen->seeds()) {
      runnel::write_file(fmt::format("{}/seed-{}", corpus, number++), {seed.bytes});
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t count) {
  runnel::read_or_refuse(*chosen, {reinterpret_cast<const char*>(bytes), count});
  return 0;
}

// NOLINTEND(readability-identifier-naming,readability-non-const-parameter,concurrency-mt-unsafe)
