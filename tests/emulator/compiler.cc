// NVRTC has to accept each kernel, but the machine code is a shared library for the host, after its own length.

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "emulator/emulator.h"
#include "runnel/base/error.h"
#include "runnel/base/file.h"
#include "support/temp_folder.h"

struct _nvrtcProgram {  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming): NVRTC's name.
  std::string source;
  std::string log;
  std::string code;
};

struct CUlib_st {  // NOLINT(readability-identifier-naming): CUDA's name.
  runnel::emulator::Kernel kernel;
};

namespace runnel::emulator {
namespace {

constexpr std::string_view built_ins = R"(
#define __global__
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx emulated_thread
#define blockIdx emulated_block
#define __syncthreads emulated_barrier
#define __popcll __builtin_popcountll
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define fmaf __builtin_fmaf
struct Position { unsigned x, y, z; };
extern "C" {
extern Position emulated_thread, emulated_block;
void emulated_barrier();
unsigned long emulated_barrier_exchange(unsigned long value, unsigned distance);
}
template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
  unsigned long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = emulated_barrier_exchange(bits, distance);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
#define MATH(name) template <class T, class... More> T name(T x, More... more) { \
  if constexpr (sizeof(T) == 4) return __builtin_##name##f(x, more...); else return __builtin_##name(x, more...); }
MATH(fabs) MATH(fmod) MATH(floor) MATH(sqrt) MATH(exp) MATH(log) MATH(tanh) MATH(pow) MATH(rint) MATH(fma) MATH(erfc)
MATH(erf) MATH(log1p) MATH(asin) MATH(acos) MATH(atan) MATH(expm1) MATH(sin) MATH(cos) MATH(tan) MATH(atan2)
MATH(copysign) MATH(nextafter)
)";

constexpr std::string_view entry = R"(
template <class T> constexpr char kind_of = 'n';
template <class T> constexpr char kind_of<T*> = 'p';
template <class Function> struct Entry;
template <class... Parameter> struct Entry<void(Parameter...)> {
  static constexpr char parameters[] = {kind_of<Parameter>..., 0};
  Entry(Parameter... given) { run(given...); }
  static void call(const void* const* next) { Entry{__builtin_bit_cast(Parameter, *next++)...}; }
};
extern "C" const char* parameters() { return Entry<decltype(run)>::parameters; }
extern "C" void run_thread(const void* const* arguments) { Entry<decltype(run)>::call(arguments); }
)";

constexpr std::string_view command =
    "env -u LD_PRELOAD " HOST_COMPILER
    " -std=c++17 -O1 -w -Wno-narrowing -pipe -shared -fPIC -nostdlib -Wl,-Bsymbolic -fno-strict-aliasing "
    "-ffp-contract=off"
    " -fsanitize=alignment -fsanitize-undefined-trap-on-error kernel.cc -lgcc -o kernel.so 2>log";

void replace_statement(std::string& source, std::string_view start, std::string_view replacement) {
  const size_t at = source.find(start);
  if (at != std::string::npos) source.replace(at, source.find('\n', at) - at, replacement);
}

std::string for_host(std::string source) {
  replace_statement(source, "asm(\"cvt.f32.f16", "wide = __builtin_bit_cast(_Float16, x.bits);");
  replace_statement(source, "asm(\"cvt.rn.f16.f32", "narrow.bits = __builtin_bit_cast(u16, _Float16(float(x)));");
  return std::string(built_ins) + source + std::string(entry);
}

/// Whether NVIDIA's own compiler takes the source. If not, its message is left in the log.
bool passes_real_compiler(_nvrtcProgram& emulated, int option_count, const char* const* options) {
  static void* const library = dlopen(NVRTC_LIBRARY, RTLD_NOW);
  if (!library) fail("it cannot load " NVRTC_LIBRARY);
  const auto real = []<class Function>(Function* /*own*/, const char* name) {
    return reinterpret_cast<Function*>(dlsym(library, name));
  };
  nvrtcProgram program = nullptr;
  real(nvrtcCreateProgram, "nvrtcCreateProgram")(&program, emulated.source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const nvrtcResult result = real(nvrtcCompileProgram, "nvrtcCompileProgram")(program, option_count, options);
  size_t size = 0;
  real(nvrtcGetProgramLogSize, "nvrtcGetProgramLogSize")(program, &size);
  emulated.log.resize(size);
  real(nvrtcGetProgramLog, "nvrtcGetProgramLog")(program, emulated.log.data());
  real(nvrtcDestroyProgram, "nvrtcDestroyProgram")(&program);
  return result == NVRTC_SUCCESS;
}

nvrtcResult copy_out(const std::string& text, char* to) {
  std::ranges::copy(text, to);
  return NVRTC_SUCCESS;
}

}  // namespace
}  // namespace runnel::emulator

using namespace runnel;
using namespace runnel::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

// The version is part of the key of Runnel's cache, which real kernels may share.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 0;
  *minor = static_cast<int>(std::hash<std::string>()(for_host(std::string(command))) % INT32_MAX);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/, int /*header_count*/,
                               const char* const* /*headers*/, const char* const* /*header_names*/) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char* const* options) {
  if (!passes_real_compiler(*program, option_count, options)) return NVRTC_ERROR_COMPILATION;
  const TempFolder folder;
  write_file(folder / "kernel.cc", {for_host(program->source)});
  const int status = std::system(
      fmt::format("cd '{}' && {}", folder / "", command).c_str());  // NOLINT(concurrency-mt-unsafe, cert-env33-c)
  program->log = read_file(folder / "log") + '\0';
  if (status != 0) return NVRTC_ERROR_COMPILATION;
  const std::string library = read_file(folder / "kernel.so");
  program->code = fmt::format("{}\n{}", library.size(), library);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  *size = program->log.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  *size = program->code.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return copy_out(program->log, log); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) { return copy_out(program->code, code); }

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*options*/, void** /*values*/,
                                unsigned /*count*/, cudaLibraryOption* /*library_options*/, void** /*library_values*/,
                                unsigned /*library_count*/) {
  char* end = nullptr;
  const size_t size = std::strtoul(static_cast<const char*>(code), &end, 10);
  const std::string_view bytes(end + 1, size);
  const TempFolder folder;
  write_file(folder / "kernel.so", {bytes});
  void* handle = dlopen((folder / "kernel.so").c_str(), RTLD_NOW);
  if (!handle) fail(dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps the text for each thread.
  *library = new CUlib_st{{.parameters = reinterpret_cast<const char* (*)()>(dlsym(handle, "parameters"))(),
                           .run_thread = reinterpret_cast<void (*)(const void* const*)>(dlsym(handle, "run_thread")),
                           .has_barriers = bytes.find("emulated_barrier") != std::string_view::npos,
                           .library = std::shared_ptr<void>(handle, dlclose)}};
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  delete library;
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* /*name*/) {
  *kernel = reinterpret_cast<cudaKernel_t>(&library->kernel);
  return cudaSuccess;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
