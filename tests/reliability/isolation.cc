#include "reliability/isolation.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <new>

#include "runnel/base/log.h"
#include "support/test_files.h"

#ifdef __SANITIZE_ADDRESS__
// The sanitizer needs all the address space, so it sets the cap itself. Its own `new` cannot throw.
extern "C" const char* __asan_default_options() { return "allocator_may_return_null=1:max_allocation_size_mb=128"; }

void* operator new(size_t bytes) {
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory, size_t) noexcept { std::free(memory); }
#endif

namespace runnel {
namespace {

// A busy machine takes longer on the clock, but no more of the processor's time.
constexpr int max_cpu_seconds = 5;
constexpr int max_clock_seconds = 200;

void cap_memory() {
#ifndef __SANITIZE_ADDRESS__
  constexpr rlim_t headroom = rlim_t{384} << 20;
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * sysconf(_SC_PAGESIZE) + headroom;
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_AS, &limit);
#endif
}

std::string cause_of(int status) {
  if (!WIFSIGNALED(status)) return "it failed as shown above";
  const int signal = WTERMSIG(status);
  return signal == SIGPROF || signal == SIGALRM ? "it hung" : fmt::format("it crashed with signal {}", signal);
}

}  // namespace

void Watch::starting(std::string_view step) {
  length_ = step.copy(text_.data(), text_.size());
  const itimerval cpu_time{.it_value = {.tv_sec = max_cpu_seconds}};
  setitimer(ITIMER_PROF, &cpu_time, nullptr);
  alarm(max_clock_seconds);
}

void* map_shared(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return memory;
}

std::optional<Failure> run_isolated(FunctionRef<void(Watch&)> work) {
  static auto& watch = shared_with_children<Watch>();
  const TempFolder folder;
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) return Failure{"no process could be started"};
  if (child == 0) {
    try {
      if (chdir(folder.path().c_str()) != 0) std::abort();
      set_log_callback([](LogLevel, std::string_view) {});
      cap_memory();
      work(watch);
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
      std::_Exit(1);
    }
    std::fflush(nullptr);
    std::_Exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return std::nullopt;
  return Failure{cause_of(status), std::string(watch.step())};
}

}  // namespace runnel
