#include "runnel/cuda/kernel.h"

#include <farmhash.h>
#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <map>
#include <mutex>

#include "runnel/base/file.h"
#include "runnel/base/memory.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

// As on the CPU, denormals are flushed and a product is rounded before it is added, unless the source says fma.
constexpr std::array compiler_options{"--std=c++17", "--ftz=true", "--fmad=false", "--minimal",
                                      "--device-as-default-execution-space"};

std::string fingerprint(std::string_view text) {
  const auto [low, high] = util::Fingerprint128(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", high, low);
}

/// Empty if there is none.
std::string cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("RUNNEL_CACHE_DIR", "cuda"), std::pair("XDG_CACHE_HOME", "runnel/cuda"),
        std::pair("HOME", ".cache/runnel/cuda")}) {
    const char* folder = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): Runnel never changes the environment.
    if (folder && *folder != '\0') return join_path(folder, below);
  }
  return "";
}

// The cache only saves time, so a file that cannot be read or written is no error. Each starts with its own checksum.
std::optional<std::string> read_cached(const std::string& path) {
  constexpr size_t checksum_size = 32;
  try {
    if (!file_exists(path)) return std::nullopt;
    const std::string file = read_file(path);
    std::string code = file.substr(std::min(checksum_size, file.size()));
    if (file.starts_with(fingerprint(code))) return code;
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void write_cached(const std::string& path, const std::string& code) {
  try {
    create_folders(cache_folder());
    write_file(path, {fingerprint(code), code});
  } catch (const Error&) {
    return;
  }
}

std::string run_compiler(const std::string& source, int architecture) {
  const std::string target = fmt::format("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> options(compiler_options.begin(), compiler_options.end());
  options.push_back(target.c_str());
  nvrtcProgram program = nullptr;
  nvrtcResult result = nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const auto owner = share(program, [](nvrtcProgram done) { nvrtcDestroyProgram(&done); });
  if (result == NVRTC_SUCCESS) result = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const auto text_of = [&](auto get_size, auto get_text) {
    size_t size = 0;
    get_size(program, &size);
    std::string text(size, '\0');
    get_text(program, text.data());
    return text;
  };
  if (result != NVRTC_SUCCESS) {
    throw Internal("NVRTC could not compile a kernel ({}): {}", nvrtcGetErrorString(result),
                   text_of(nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return text_of(nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

/// One kernel, which all the steps with the same source share.
class Program {
 public:
  static std::shared_ptr<Program> of(const std::string& source, int architecture) {
    const std::shared_ptr<Program> program = find_or_add(fmt::format("{} {}", architecture, fingerprint(source)));
    const std::scoped_lock lock(program->mutex_);
    if (program->code_.empty()) program->code_ = compile(std::string(prelude) + source, architecture);
    return program;
  }

  cudaKernel_t kernel() {
    const std::scoped_lock lock(mutex_);
    if (kernel_) return kernel_;
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load a kernel");
    library_ = share(library, cudaLibraryUnload);
    check(cudaLibraryGetKernel(&kernel_, library, "run"), "find a kernel");
    return kernel_;
  }

 private:
  static std::shared_ptr<Program> find_or_add(const std::string& key) {
    static std::mutex mutex;
    static std::map<std::string, std::weak_ptr<Program>> programs;
    static size_t next_sweep = 0;
    const std::scoped_lock lock(mutex);
    if (programs.size() > next_sweep) {
      std::erase_if(programs, [](const auto& entry) { return entry.second.expired(); });
      next_sweep = 2 * programs.size();
    }
    std::shared_ptr<Program> program = programs[key].lock();
    if (!program) programs[key] = program = std::make_shared<Program>();
    return program;
  }

  std::mutex mutex_;
  std::string code_;
  std::shared_ptr<std::remove_pointer_t<cudaLibrary_t>> library_;
  cudaKernel_t kernel_ = nullptr;
};

}  // namespace

std::string cache_path(const std::string& source, int architecture) {
  const std::string folder = cache_folder();
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  std::string identity = fmt::format("{}.{} {}", major, minor, architecture);
  for (const char* option : compiler_options) identity += option;
  return folder.empty() ? "" : join_path(folder, fingerprint(identity + source));
}

std::string compile(const std::string& source, int architecture) {
  const std::string path = cache_path(source, architecture);
  if (std::optional<std::string> cached = read_cached(path)) return *std::move(cached);
  std::string code = run_compiler(source, architecture);
  if (!path.empty()) write_cached(path, code);
  return code;
}

Step kernel_step(const Queue& queue, const std::string& source, const Launch& launch) {
  return {.run = [program = Program::of(source, queue.architecture), queue, launch](const StepArgs& args) {
    SmallVector<const void*, 8> pointers(args.inputs);
    for (const void* output : args.outputs) pointers.push_back(output);
    SmallVector<void*, 8> arguments;
    for (const void*& pointer : pointers) arguments.push_back(static_cast<void*>(&pointer));
    Dims numbers = launch.numbers;
    for (int64_t& number : numbers) arguments.push_back(&number);
    cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    const unsigned attributes = queue.architecture >= hopper && launch.starts_early ? 1 : 0;
    const cudaLaunchConfig_t config{launch.grid, dim3(launch.threads), 0, queue.stream, &early, attributes};
    check(cudaLaunchKernelExC(&config, program->kernel(), arguments.data()), "launch a kernel");
  }};
}

dim3 grid_for(int64_t count) {
  const int64_t blocks = ceil_div<int64_t>(count, block_threads);
  if (blocks > INT32_MAX) throw ResourceExhausted("{} elements are too many for the GPU", count);
  return {static_cast<unsigned>(blocks)};
}

void run_with(const Step& step, const StepArgs& args, std::span<const void* const> inputs,
              std::span<void* const> outputs, size_t scratch_offset) {
  step.run({inputs, outputs, args.scratch + scratch_offset, args.pool});
}

}  // namespace runnel::cuda
