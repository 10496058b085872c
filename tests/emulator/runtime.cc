// The card, its memory, streams and graphs.

#include <cublasLt.h>
#include <cudnn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "emulator/emulator.h"
#include "runnel/base/denormals.h"
#include "runnel/base/error.h"
#include "runnel/base/memory.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): CUDA's names.

struct CUgraphNode_st {
  std::function<void()> work;
  std::vector<cudaGraphNode_t> after;
};

struct CUgraph_st {
  std::vector<std::unique_ptr<CUgraphNode_st>> nodes;
};

struct CUgraphExec_st {
  std::vector<std::function<void()>> work;
};

struct CUstream_st {
  std::vector<std::function<void()>> queued;
  /// While it records: the graph, and what the next node will wait for.
  std::unique_ptr<CUgraph_st> graph;
  std::vector<cudaGraphNode_t> frontier;
};

namespace runnel::emulator {
namespace {

constexpr size_t card_bytes = size_t{8} << 30;
/// Set in the card's addresses, which makes them fault on the host.
constexpr uintptr_t card_bit = uintptr_t{1} << 52;

struct Block {
  std::span<std::byte> mapping;
  size_t bytes;
};

struct Card {
  static Card& get() {
    static auto* const card = new Card();  // Memory may be freed while the program ends.
    return *card;
  }

  std::recursive_mutex mutex;
  std::map<uintptr_t, Block> blocks;  // By the address that the program has.
  size_t used_bytes = 0;
  CUstream_st default_stream;
  std::set<cudaStream_t> streams{&default_stream};
};

CUstream_st& stream_of(cudaStream_t stream) { return stream ? *stream : Card::get().default_stream; }

/// A block ends where a page that faults begins, as nearly as its alignment allows, and starts full of NaN.
cudaError_t allocate(void** address, size_t bytes, uintptr_t tag) {
  const std::scoped_lock lock(Card::get().mutex);
  if (bytes > card_bytes - Card::get().used_bytes) return cudaErrorMemoryAllocation;
  const auto page = static_cast<size_t>(getpagesize());
  const size_t used = round_up(bytes, 256);
  const size_t mapped = round_up(used, page) + page;
  auto* start =
      static_cast<std::byte*>(mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
  mprotect(start + mapped - page, page, PROT_NONE);
  const uintptr_t given = reinterpret_cast<uintptr_t>(std::memset(start + mapped - page - used, 0xff, used)) | tag;
  *address = reinterpret_cast<void*>(given);  // NOLINT(performance-no-int-to-ptr)
  Card::get().used_bytes += bytes;
  Card::get().blocks[given] = {{start, mapped}, bytes};
  return cudaSuccess;
}

/// Unlike CUDA it never waits, which CUDA does not promise to.
cudaError_t release(void* address) {
  const std::scoped_lock lock(Card::get().mutex);
  const auto block = Card::get().blocks.extract(reinterpret_cast<uintptr_t>(address));
  if (block.empty()) fail("memory was freed that was never allocated");
  Card::get().used_bytes -= block.mapped().bytes;
  munmap(block.mapped().mapping.data(), block.mapped().mapping.size());
  return cudaSuccess;
}

cudaError_t queue(cudaStream_t handle, std::function<void()> work) {
  const std::scoped_lock lock(Card::get().mutex);
  CUstream_st& stream = stream_of(handle);
  if (stream.graph) {
    stream.graph->nodes.push_back(std::make_unique<CUgraphNode_st>(CUgraphNode_st{std::move(work), stream.frontier}));
    stream.frontier = {stream.graph->nodes.back().get()};
  } else {
    stream.queued.push_back(std::move(work));
  }
  return cudaSuccess;
}

/// Each node comes as late as it can.
void add_in_order(cudaGraphNode_t node, std::set<cudaGraphNode_t>& added, CUgraphExec_st& executable) {
  if (!added.insert(node).second) return;
  for (size_t i = node->after.size(); i-- > 0;) add_in_order(node->after[i], added, executable);
  executable.work.push_back(node->work);
}

}  // namespace

void fail(std::string_view what) {
  fmt::print(stderr, "The CUDA emulator stops, since {}\n", what);
  std::abort();
}

void* reachable(const void* address, bool allows_pageable) {
  const auto given = reinterpret_cast<uintptr_t>(address);
  const std::map<uintptr_t, Block>& blocks = Card::get().blocks;
  const auto next = blocks.upper_bound(given);
  const bool is_known = next != blocks.begin() && given < std::prev(next)->first + std::prev(next)->second.bytes;
  if (!is_known && (!allows_pageable || (given & card_bit) != 0)) fail("the GPU was given memory that it cannot reach");
  return reinterpret_cast<void*>(given & ~card_bit);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace runnel::emulator

using namespace runnel;
using namespace runnel::emulator;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* /*handle*/) { return CUBLAS_STATUS_NOT_SUPPORTED; }
cudnnStatus_t cudnnCreate(cudnnHandle_t* /*handle*/) { return CUDNN_STATUS_NOT_SUPPORTED; }

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaSetDevice(int index) { return index == 0 ? cudaSuccess : cudaErrorInvalidDevice; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

// It is shaped like an H100, so that the module makes the choices that it would there.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*index*/) {
  *properties = {.name = "Emulated GPU", .totalGlobalMem = card_bytes, .major = 9, .multiProcessorCount = 132};
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) { return allocate(address, bytes, card_bit); }
cudaError_t cudaMallocHost(void** address, size_t bytes) { return allocate(address, bytes, 0); }
cudaError_t cudaFree(void* address) { return release(address); }
cudaError_t cudaFreeHost(void* address) { return release(address); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(Card::get().mutex);
  Card::get().streams.insert(*stream = new CUstream_st());
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(Card::get().mutex);
  cudaStreamSynchronize(stream);
  Card::get().streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::scoped_lock lock(Card::get().mutex);
  if (stream_of(stream).graph) fail("a stream was waited for while it was recording");
  const FlushDenormals flush;
  for (const std::function<void()>& work : std::exchange(stream_of(stream).queued, {})) work();
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const std::scoped_lock lock(Card::get().mutex);
  std::ranges::for_each(Card::get().streams, cudaStreamSynchronize);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  return queue(stream, [=] { std::memcpy(reachable(to, true), reachable(from, true), bytes); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* function, void** given) {
  const Kernel& kernel = *static_cast<const Kernel*>(function);
  std::vector<const void*> arguments(std::strlen(kernel.parameters));
  for (size_t i = 0; i < arguments.size(); ++i) std::memcpy(static_cast<void*>(&arguments[i]), given[i], sizeof(void*));
  return queue(launch->stream, [&kernel, arguments, loaded = std::weak_ptr(kernel.library), launch = *launch] {
    if (loaded.expired()) fail("a kernel was unloaded before it had run");
    std::vector<const void*> reached = arguments;
    for (size_t i = 0; i < reached.size(); ++i)
      reached[i] = kernel.parameters[i] == 'p' ? reachable(reached[i]) : reached[i];
    run_grid(kernel, reached.data(), launch.gridDim, launch.blockDim.x);
  });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const std::scoped_lock lock(Card::get().mutex);
  stream->graph = std::make_unique<CUgraph_st>();
  stream->frontier.clear();
  return cudaSuccess;
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes,
                                                const cudaGraphEdgeData* /*edges*/, size_t count, unsigned /*flags*/) {
  stream->frontier.assign(nodes, nodes + count);
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* /*id*/,
                                     cudaGraph_t* /*graph*/, const cudaGraphNode_t** nodes,
                                     const cudaGraphEdgeData** /*edges*/, size_t* count) {
  *status = cudaStreamCaptureStatusActive;
  *nodes = stream->frontier.data();
  *count = stream->frontier.size();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::scoped_lock lock(Card::get().mutex);
  *graph = stream->graph.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  *executable = new CUgraphExec_st();
  std::set<cudaGraphNode_t> added;
  for (size_t i = graph->nodes.size(); i-- > 0;) add_in_order(graph->nodes[i].get(), added, **executable);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (const std::function<void()>& work : executable->work) queue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
