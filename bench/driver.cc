// Times workloads on any library that exports the TensorFlow C API, and prints a line of JSON for each.
// usage: driver LIBRARY WORKLOAD_DIR[:WORKLOAD_DIR...] [NAME=VALUE...]
//   seconds   how long to call for
//   config    a ConfigProto, in hexadecimal
//   answer    the first four results of workload N go to a file of this name followed by N
//   callers   how many threads call at a time, shared out between `sessions` sessions
//   sizes     if not 0, `axis` of every input takes each size from 1 to this, in a shuffled order
//   scale     how many times longer to make `axis` of every input, by repeating it
//   idle      for how many seconds after the last call to count the processor time
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <deque>
#include <fstream>
#include <iterator>
#include <map>
#include <random>
#include <span>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "measuring.h"

namespace {

using namespace bench;
using Handle = void*;
struct Output {
  Handle operation;
  int index;
};
constexpr int string_type = 7;
constexpr size_t string_cell_bytes = 24;
constexpr int variants = 4;  // Inputs rotate, so that no run can reuse the answer of the last.

Handle library;

void* symbol(const char* name) {
  void* found = dlsym(library, name);
  if (!found) fail(std::string("missing symbol ") + name);
  return found;
}

template <class Result = void, class... Args>
Result call(const char* name, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(symbol(name))(args...);
}

void check(Handle status) {
  if (call<int>("TF_GetCode", status) != 0) fail(call<const char*>("TF_Message", status));
}

Output find_output(Handle graph, const std::string& name) {
  const size_t colon = name.rfind(':');
  Handle operation = call<Handle>("TF_GraphOperationByName", graph, name.substr(0, colon).c_str());
  if (!operation) fail("no operation for " + name);
  return {operation, std::stoi(name.substr(colon + 1))};
}

// A file holds raw elements, or for strings a 32-bit length before each. They repeat if `dims` holds more.
Handle read_tensor(const std::string& path, int dtype, const std::vector<int64_t>& dims) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  if (bytes.empty()) fail("cannot read " + path);
  size_t count = 1;
  for (int64_t dim : dims) count *= dim;
  const size_t size = count * (dtype == string_type ? string_cell_bytes : call<size_t>("TF_DataTypeSize", dtype));
  Handle tensor = call<Handle>("TF_AllocateTensor", dtype, dims.data(), int(dims.size()), size);
  char* data = call<char*>("TF_TensorData", tensor);
  if (dtype != string_type) {
    for (size_t at = 0; at < size; at += bytes.size()) bytes.copy(data + at, size - at);
    return tensor;
  }
  for (size_t i = 0, at = 0; i < count; ++i) {
    uint32_t length;
    std::memcpy(&length, &bytes[at], sizeof length);
    call("TF_StringInit", data + i * string_cell_bytes);
    call("TF_StringCopy", data + i * string_cell_bytes, &bytes[at + sizeof length], size_t{length});
    at = (at + sizeof length + length) % bytes.size();
  }
  return tensor;
}

/// In the form that `read_tensor` reads.
void write_tensor(Handle tensor, std::ofstream& file) {
  const char* data = call<char*>("TF_TensorData", tensor);
  if (call<int>("TF_TensorType", tensor) != string_type) {
    file.write(data, call<size_t>("TF_TensorByteSize", tensor));
    return;
  }
  const auto text_of = reinterpret_cast<const char* (*)(const void*)>(symbol("TF_StringGetDataPointer"));
  const auto size_of = reinterpret_cast<size_t (*)(const void*)>(symbol("TF_StringGetSize"));
  for (int64_t left = call<int64_t>("TF_TensorElementCount", tensor); left > 0; --left, data += string_cell_bytes) {
    const auto length = uint32_t(size_of(data));
    file.write(reinterpret_cast<const char*>(&length), sizeof length).write(text_of(data), length);
  }
}

/// The arguments after the first two, each of which is NAME=VALUE.
class Options {
 public:
  explicit Options(std::span<char*> arguments) {
    for (const std::string argument : arguments) {
      const size_t equals = argument.find('=');
      const auto option = values_.find(argument.substr(0, equals));
      if (option == values_.end() || equals == std::string::npos) fail("unknown option " + argument);
      option->second = argument.substr(equals + 1);
    }
  }

  const std::string& text(const char* name) const { return values_.at(name); }
  int count(const char* name) const { return std::stoi(text(name)); }
  double number(const char* name) const { return std::stod(text(name)); }

 private:
  std::map<std::string, std::string> values_{{"seconds", "1"}, {"config", ""},    {"answer", ""},
                                             {"callers", "1"}, {"sessions", "1"}, {"sizes", "0"},
                                             {"axis", "0"},    {"idle", "0"},     {"scale", "1"}};
};

/// What a workload's folder says to feed and fetch. The calls take turns between the sets of inputs.
struct Workload {
  Workload(const std::string& folder, const Options& options) {
    const int sizes = options.count("sizes");
    inputs.resize(sizes > 0 ? sizes : variants);
    std::ifstream manifest(folder + "/workload.txt");
    for (std::string line; std::getline(manifest, line);) {
      std::istringstream words(line);
      std::string kind, name, key;
      int dtype = 0;
      words >> kind >> name >> key >> dtype;
      (kind == "feed" ? feeds : fetches).push_back(name);
      if (kind != "feed") continue;
      const std::vector<int64_t> dims{std::istream_iterator<int64_t>(words), {}};
      for (size_t i = 0; i < inputs.size(); ++i) {
        std::vector<int64_t> wanted = dims;
        if (sizes > 0) wanted.at(options.count("axis")) = int64_t(i) + 1;
        if (!dims.empty()) wanted.at(options.count("axis")) *= options.count("scale");
        inputs[i].push_back(read_tensor(folder + "/" + key + "." + std::to_string(i % variants), dtype, wanted));
      }
    }
    if (sizes > 0) std::ranges::shuffle(inputs, std::minstd_rand());
  }

  std::vector<std::string> feeds, fetches;
  std::vector<std::vector<Handle>> inputs;
};

struct Model {
  Model(const std::string& folder, const std::string& config_hex, const Workload& workload) {
    Handle status = call<Handle>("TF_NewStatus"), graph = call<Handle>("TF_NewGraph");
    Handle options = call<Handle>("TF_NewSessionOptions");
    const std::string config = from_hex(config_hex);
    call("TF_SetConfig", options, config.data(), config.size(), status);
    check(status);
    const char* tag = "serve";
    session = call<Handle>("TF_LoadSessionFromSavedModel", options, Handle{}, (folder + "/saved_model").c_str(), &tag,
                           1, graph, Handle{}, status);
    check(status);
    for (const std::string& name : workload.feeds) feeds.push_back(find_output(graph, name));
    for (const std::string& name : workload.fetches) fetches.push_back(find_output(graph, name));
  }

  Handle session;
  std::vector<Output> feeds, fetches;
};

/// One thread's calls of a model.
class Caller {
 public:
  Caller(const Model& model, const Workload& workload) : model_(model), workload_(workload) {}

  /// Gives how long the call took.
  double run(std::ofstream* record = nullptr) {
    const std::vector<Handle>& inputs = workload_.inputs[calls_++ % workload_.inputs.size()];
    const double begin = now();
    session_run_(model_.session, nullptr, model_.feeds.data(), inputs.data(), int(inputs.size()), model_.fetches.data(),
                 results_.data(), int(results_.size()), nullptr, 0, nullptr, status_);
    const double seconds = now() - begin;
    if (get_code_(status_) != 0) check(status_);
    for (Handle result : results_) {
      if (record) {
        write_tensor(result, *record);
        result_dtype = call<int>("TF_TensorType", result);
      }
      delete_tensor_(result);
    }
    return seconds;
  }

  /// Calls until `stop`, and then until the count is a multiple of `round`. Gives the times of the first calls.
  std::vector<double> run_until(double stop, size_t round) {
    constexpr size_t min_calls = 5, max_times = 100000;
    std::vector<double> times;
    const double begin = now();
    size_t count = 0;
    for (; count < min_calls || count % round != 0 || now() < stop; ++count) {
      const double seconds = run();
      if (count < max_times) times.push_back(seconds);
    }
    calls_per_second = double(count) / (now() - begin);
    return times;
  }

  int result_dtype = 0;
  double calls_per_second = 0;

 private:
  using SessionRun = void(Handle, Handle, const Output*, const Handle*, int, const Output*, Handle*, int, Handle, int,
                          Handle, Handle);

  const Model& model_;
  const Workload& workload_;
  SessionRun* session_run_ = reinterpret_cast<SessionRun*>(symbol("TF_SessionRun"));
  int (*get_code_)(Handle) = reinterpret_cast<int (*)(Handle)>(symbol("TF_GetCode"));
  void (*delete_tensor_)(Handle) = reinterpret_cast<void (*)(Handle)>(symbol("TF_DeleteTensor"));
  Handle status_ = call<Handle>("TF_NewStatus");
  std::vector<Handle> results_{model_.fetches.size()};
  size_t calls_ = 0;
};

/// The processor time that all threads use while this one sleeps.
double idle_cpu_seconds(double seconds) {
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return double(std::clock() - before) / CLOCKS_PER_SEC;
}

void time_workload(const std::string& folder, const Options& options, const std::string& answer_path,
                   double open_seconds) {
  const Workload workload(folder, options);
  const double load_start = now();
  std::deque<Model> models;
  for (int i = 0; i < options.count("sessions"); ++i) models.emplace_back(folder, options.text("config"), workload);
  double first_answer_seconds = open_seconds + now() - load_start;

  std::deque<Caller> callers;
  for (int i = 0; i < options.count("callers"); ++i) callers.emplace_back(models[i % models.size()], workload);
  std::ofstream record(answer_path, std::ios::binary);
  first_answer_seconds += callers[0].run(&record);
  for (int i = 1; i < variants; ++i) callers[0].run(&record);
  record.close();
  for (size_t i = 1; i < callers.size(); ++i) callers[i].run();

  // With changing sizes, the first round is timed apart: in it, nearly every size is one that the library has not seen.
  const size_t round = std::max(options.count("sizes"), 1);
  if (round > 1) callers[0].run_until(0, round);
  const double first_round_rate = callers[0].calls_per_second, first_round_mb = peak_memory_mb();

  const double stop = now() + options.number("seconds");
  std::vector<std::jthread> threads;
  for (size_t i = 1; i < callers.size(); ++i) threads.emplace_back([&, i] { callers[i].run_until(stop, round); });
  std::vector<double> times = callers[0].run_until(stop, round);
  threads.clear();
  const double idle_seconds = idle_cpu_seconds(options.number("idle"));

  std::ranges::sort(times);
  double rate = 0;
  for (const Caller& caller : callers) rate += caller.calls_per_second;
  std::printf(
      R"({"seconds": %.9f, "calls_per_second": %.3f, "first_answer_seconds": %.6f, "peak_mb": %.1f, "dtype": %d, )"
      R"("first_round_calls_per_second": %.3f, "first_round_peak_mb": %.1f, "idle_cpu_seconds": %.6f})"
      "\n",
      times[times.size() / 2], rate, first_answer_seconds, peak_memory_mb(), callers[0].result_dtype, first_round_rate,
      first_round_mb, idle_seconds);
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) fail("usage: driver LIBRARY WORKLOAD_DIR[:WORKLOAD_DIR...] [NAME=VALUE...]");
  const Options options({argv + 3, argv + argc});
  const double open_start = now();
  library = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
  if (!library) fail(dlerror());
  const double open_seconds = now() - open_start;

  const std::string& answer = options.text("answer");
  std::istringstream folders(argv[2]);
  int count = 0;
  for (std::string folder; std::getline(folders, folder, ':'); ++count) {
    time_workload(folder, options, answer.empty() ? "/dev/null" : answer + std::to_string(count), open_seconds);
  }
  std::_Exit(0);
}
