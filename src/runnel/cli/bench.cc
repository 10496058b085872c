#include <fstream>

#include "runnel/cli/commands.h"
#include "runnel/cli/measuring.h"

namespace runnel::cli {
namespace {

/// getrusage would count what the parent process had before it started this one.
std::string peak_memory_text() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kibibytes = 0; word == "VmHWM:" && status >> kibibytes)
      return fmt::format("{:.1f} MiB", kibibytes / 1024);
  }
  return "unknown";
}

}  // namespace

void bench(const ModelArguments& model_arguments, const BenchArguments& arguments) {
  const Clock::time_point load_start = Clock::now();
  SavedModel model(model_arguments.folder, model_arguments.options);
  const double load_seconds = seconds_since(load_start);

  const ModelSignature& signature = model.signature(model_arguments.signature);
  const std::vector<ModelInput> inputs = sample_inputs(signature, arguments);
  const auto call = [&] { model.run(signature.key, inputs); };

  const Clock::time_point first_start = Clock::now();
  call();
  const double first_seconds = seconds_since(first_start);
  print_row("first answer", fmt::format("{} (load {}, first call {})", duration_text(load_seconds + first_seconds),
                                        duration_text(load_seconds), duration_text(first_seconds)));
  // Read before the list of times adds to it. One more call covers what a model allocates only when it repeats.
  call();
  const std::string peak_memory = peak_memory_text();

  const std::vector<double> times = time_calls(call, arguments.seconds);
  const auto percentile = [&](size_t percent) { return duration_text(times[(times.size() - 1) * percent / 100]); };
  print_row("latency", fmt::format("p50 {}, p90 {}, p99 {}, max {} ({} calls)", percentile(50), percentile(90),
                                   percentile(99), percentile(100), times.size()));
  print_row("peak memory", peak_memory);
}

}  // namespace runnel::cli
