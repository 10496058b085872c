// Times one workload on any library that exports the TensorFlow C API, and prints one JSON line.
// usage: driver LIBRARY WORKLOAD_DIR SECONDS CONFIG_PROTO_HEX ANSWER_FILE
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace {

using Handle = void*;
struct Output {
  Handle operation;
  int index;
};
constexpr int string_type = 7;
constexpr size_t string_cell_bytes = 24;
constexpr int variants = 4;  // Inputs rotate, so that no run can reuse the answer of the last.

Handle library;

[[noreturn]] void fail(const std::string& message) {
  std::fprintf(stderr, "%s\n", message.c_str());
  std::_Exit(1);
}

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

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

long peak_memory_kb() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);)
    if (line.starts_with("VmHWM:")) return std::stol(line.substr(6));
  return 0;
}

Output find_output(Handle graph, const std::string& name) {
  const size_t colon = name.rfind(':');
  Handle operation = call<Handle>("TF_GraphOperationByName", graph, name.substr(0, colon).c_str());
  if (!operation) fail("no operation for " + name);
  return {operation, std::stoi(name.substr(colon + 1))};
}

// A file holds raw elements, or for strings a 32-bit length before each.
Handle read_tensor(const std::string& path, int dtype, const std::vector<int64_t>& dims) {
  std::ifstream file(path, std::ios::binary);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  size_t count = 1;
  for (int64_t dim : dims) count *= dim;
  const size_t size = dtype == string_type ? count * string_cell_bytes : bytes.size();
  Handle tensor = call<Handle>("TF_AllocateTensor", dtype, dims.data(), int(dims.size()), size);
  char* data = call<char*>("TF_TensorData", tensor);
  if (dtype != string_type) return std::memcpy(data, bytes.data(), size), tensor;
  for (size_t i = 0, at = 0; i < count; ++i) {
    uint32_t length;
    std::memcpy(&length, &bytes[at], sizeof length);
    call("TF_StringInit", data + i * string_cell_bytes);
    call("TF_StringCopy", data + i * string_cell_bytes, &bytes[at + sizeof length], size_t{length});
    at += sizeof length + length;
  }
  return tensor;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 6) fail("usage: driver LIBRARY WORKLOAD_DIR SECONDS CONFIG_PROTO_HEX ANSWER_FILE");
  const std::string dir = argv[2], hex = argv[4], answer_file = argv[5];
  const double start = now();
  library = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
  if (!library) fail(dlerror());

  Handle status = call<Handle>("TF_NewStatus"), graph = call<Handle>("TF_NewGraph");
  Handle options = call<Handle>("TF_NewSessionOptions");
  std::string config;
  for (size_t i = 0; i < hex.size(); i += 2) config += char(std::stoi(hex.substr(i, 2), nullptr, 16));
  call("TF_SetConfig", options, config.data(), config.size(), status);
  check(status);
  const char* tag = "serve";
  Handle session = call<Handle>("TF_LoadSessionFromSavedModel", options, Handle{}, (dir + "/saved_model").c_str(), &tag,
                                1, graph, Handle{}, status);
  check(status);
  const double load_seconds = now() - start;

  std::vector<Output> feeds, fetches;
  std::vector<Handle> inputs[variants];
  std::ifstream manifest(dir + "/workload.txt");
  for (std::string line; std::getline(manifest, line);) {
    std::istringstream words(line);
    std::string kind, name, key;
    words >> kind >> name >> key;
    if (kind == "fetch") fetches.push_back(find_output(graph, name));
    if (kind != "feed") continue;
    int dtype;
    words >> dtype;
    std::vector<int64_t> dims;
    for (int64_t dim; words >> dim;) dims.push_back(dim);
    feeds.push_back(find_output(graph, name));
    for (int v = 0; v < variants; ++v)
      inputs[v].push_back(read_tensor(dir + "/" + key + "." + std::to_string(v), dtype, dims));
  }

  const auto session_run =
      reinterpret_cast<void (*)(Handle, Handle, const Output*, const Handle*, int, const Output*, Handle*, int, Handle,
                                int, Handle, Handle)>(symbol("TF_SessionRun"));
  const auto delete_tensor = reinterpret_cast<void (*)(Handle)>(symbol("TF_DeleteTensor"));
  std::vector<Handle> results(fetches.size());
  int result_dtype = 0;
  const auto timed_run = [&](int step, std::ofstream* record) {
    const double begin = now();
    session_run(session, nullptr, feeds.data(), inputs[step % variants].data(), int(feeds.size()), fetches.data(),
                results.data(), int(fetches.size()), nullptr, 0, nullptr, status);
    const double seconds = now() - begin;
    check(status);
    for (Handle result : results) {
      if (record) {
        record->write(call<char*>("TF_TensorData", result), call<size_t>("TF_TensorByteSize", result));
        result_dtype = call<int>("TF_TensorType", result);
      }
      delete_tensor(result);
    }
    return seconds;
  };

  std::ofstream record(answer_file, std::ios::binary);
  const double first_seconds = timed_run(0, &record);
  for (int step = 1; step < variants; ++step) timed_run(step, &record);
  record.close();

  std::vector<double> times;
  for (const double stop = now() + std::atof(argv[3]); times.size() < 5 || (now() < stop && times.size() < 100000);)
    times.push_back(timed_run(int(times.size()), nullptr));
  std::sort(times.begin(), times.end());
  std::printf("{\"seconds\": %.9f, \"first_answer_seconds\": %.6f, \"peak_mb\": %.1f, \"dtype\": %d}\n",
              times[times.size() / 2], load_seconds + first_seconds, peak_memory_kb() / 1024.0, result_dtype);
  std::fflush(stdout);
  std::_Exit(0);
}
