// The module's one entry point, and the device behind it.

#include <algorithm>
#include <mutex>
#include <shared_mutex>

#include "runnel/base/ranks.h"
#include "runnel/compute/device.h"
#include "runnel/compute/window/geometry.h"
#include "runnel/cuda/blas.h"
#include "runnel/cuda/depthwise.h"
#include "runnel/cuda/dnn.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/nccl_link.h"
#include "runnel/cuda/tiled_product.h"
#include "runnel/cuda/winograd.h"

namespace runnel::cuda {
namespace {

/// Makes it the calling thread's card.
cudaDeviceProp open_card(int index) {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Unavailable("there is no NVIDIA driver, or it is too old for CUDA 13. Install version 580 or later.");
  }
  if (status != cudaSuccess) throw Unavailable("there is no GPU to use: {}", cudaGetErrorString(status));
  if (index >= count) throw Unavailable("there is no device 'gpu:{}': the last is 'gpu:{}'", index, count - 1);
  check(cudaSetDevice(index), "start");
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "describe itself");
  return card;
}

Queue open_queue(const cudaDeviceProp& card) {
  Queue queue{.architecture = 10 * card.major + card.minor, .multiprocessors = card.multiProcessorCount};
  check(cudaStreamCreateWithFlags(&queue.stream, cudaStreamNonBlocking), "make a stream");
  return queue;
}

/// A convolution that only mixes the channels of each pixel.
std::optional<MatMul> as_matrix_product(const Conv& conv) {
  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.size == 1 && axis.input == axis.output && axis.pad_before == 0 && (axis.stride == 1 || axis.input == 1);
  };
  if (conv.groups != 1 || !std::ranges::all_of(conv.window, is_pointwise)) return std::nullopt;
  const int64_t pixels = conv.batch * input_pixels(conv.window);
  const auto [from, to] = std::pair(conv.input_channels, conv.output_channels);
  if (conv.pass == Conv::Pass::filter_gradient) return MatMul{conv.dtype, from, to, pixels, true};
  if (conv.pass == Conv::Pass::forward)
    return MatMul{.dtype = conv.dtype, .m = pixels, .n = to, .k = from, .epilogue = conv.epilogue};
  return MatMul{.dtype = conv.dtype, .m = pixels, .n = from, .k = to, .transpose_b = true, .epilogue = conv.epilogue};
}

/// Without tensor cores, cuBLASLt gains on one kernel with its epilogue only in long sums that fill the card.
bool suits_library(const TiledProduct& product) {
  constexpr double min_multiplications = 1e9;
  constexpr int64_t max_short_sum = 1024;
  return product.k > max_short_sum &&
         static_cast<double>(product.batch * product.m * product.n) * static_cast<double>(product.k) >=
             min_multiplications;
}

/// What memory needs in order to wait for the work that may use it, even after the device is gone.
struct Stream {
  explicit Stream(cudaStream_t stream) : handle(share(stream, cudaStreamDestroy)) {}

  cudaError_t wait() {
    const std::scoped_lock lock(not_recording);
    return cudaStreamSynchronize(handle.get());
  }

  std::shared_ptr<std::remove_pointer_t<cudaStream_t>> handle;
  /// Waiting on a stream that is recording would spoil the recording, and a copy would become part of it.
  std::mutex not_recording;
};

/// Recordings share it, since waiting for a whole card is an error while any of its streams records.
std::shared_mutex& recordings_mutex() {
  static auto* const mutex = new std::shared_mutex;  // Never destroyed, since static objects may use devices.
  return *mutex;
}

class Gpu final : public Device {
 public:
  Gpu(const DeviceOptions& options, const cudaDeviceProp& card)
      : Device({options.index, std::data(card.name), card.totalGlobalMem}),
        options_(options),
        queue_(open_queue(card)),
        stream_(std::make_shared<Stream>(queue_.stream)),
        blas_(queue_, options.allow_tf32),
        dnn_(queue_, options.allow_tf32) {}

  Memory allocate_staging(size_t bytes) override {
    select();
    void* memory = nullptr;
    check(cudaMallocHost(&memory, bytes), fmt::format("pin {} bytes of the host's", bytes));
    return owned(memory, cudaFreeHost);
  }

  void copy_now(void* to, const void* from, size_t bytes) override {
    select();
    const std::scoped_lock lock(stream_->not_recording);
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream), "copy");
    check(cudaStreamSynchronize(queue_.stream), "copy");
  }

  std::optional<Step> prepare(const Primitive& primitive, const StepOptions& options) override {
    select();
    try {
      return selecting(std::visit([&](const auto& work) { return step_for(work, options); }, primitive));
    } catch (const Unimplemented&) {
      return std::nullopt;
    }
  }

  Step prepare_transfer(size_t bytes) override { return selecting(generate_transfer(bytes, queue_)); }

  std::function<void()> record(std::span<const Command> commands) override {
    select();
    const std::shared_lock recording(recordings_mutex());
    const std::scoped_lock lock(stream_->not_recording);
    check(cudaStreamBeginCapture(queue_.stream, cudaStreamCaptureModeRelaxed), "start recording");
    cudaGraph_t graph = nullptr;
    try {
      capture(commands);
    } catch (...) {
      if (cudaStreamEndCapture(queue_.stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    check(cudaStreamEndCapture(queue_.stream, &graph), "finish recording");
    const auto owner = share(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph), "prepare a recording");
    return [this, replay = share(executable, cudaGraphExecDestroy)] {
      select();
      check(cudaGraphLaunch(replay.get(), queue_.stream), "replay a recording");
    };
  }

  void synchronize() override {
    select();
    check(stream_->wait(), "finish its work");
  }

  void synchronize_card() override {
    select();
    const std::scoped_lock lock(recordings_mutex());
    check(cudaDeviceSynchronize(), "finish all its work");
  }

  bool can_link() const override { return rank_count() > 1 && uses_nccl(); }
  std::unique_ptr<DeviceLink> open_link() override { return open_nccl_link(options_.index); }

 private:
  Memory allocate_new(size_t bytes) override {
    select();
    void* memory = nullptr;
    check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return owned(memory, cudaFree);
  }

  Memory owned(void* memory, cudaError_t (*release)(void*)) const {
    return {static_cast<std::byte*>(memory), [stream = stream_, release](std::byte* done) {
              stream->wait();
              release(done);
            }};
  }

  /// CUDA keeps a current device for each thread.
  void select() const { check(cudaSetDevice(options_.index), "start"); }

  Step selecting(Step step) const {
    step.run = [this, run = std::move(step.run)](const StepArgs& args) {
      select();
      run(args);
    };
    return step;
  }

  template <class Work>
  Step step_for(const Work& work, const StepOptions& /*options*/) {
    return generate(work, queue_);
  }

  Step step_for(const MatMul& product, const StepOptions& /*options*/) {
    const std::optional<TiledProduct> own = as_tiled(product);
    if (!own || options_.allow_tf32 || suits_library(*own)) return blas_.prepare(product);
    return generate(*own, choose_tiling(*own, queue_), queue_);
  }

  Step step_for(const Conv& conv, const StepOptions& options) {
    if (const std::optional<MatMul> product = as_matrix_product(conv)) return step_for(*product, options);
    if (std::optional<Step> step = generate_depthwise(conv, queue_)) return *std::move(step);
    const std::optional<TiledProduct> own = as_tiled(conv);
    if (!own || options_.allow_tf32) return dnn_.prepare(conv, options);
    const Tiling tiling = choose_tiling(*own, queue_);
    if (std::optional<Step> step = generate_winograd(conv, tiling.microseconds, queue_)) return *std::move(step);
    return generate(*own, tiling, queue_);
  }

  /// Queues the commands on a stream that is recording, each after only those that it names.
  void capture(std::span<const Command> commands) const {
    const auto follow = [&](std::vector<cudaGraphNode_t> nodes) {
      std::ranges::sort(nodes);
      nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
      check(cudaStreamUpdateCaptureDependencies(queue_.stream, nodes.data(), nullptr, nodes.size(),
                                                cudaStreamSetCaptureDependencies),
            "record");
    };
    std::vector<std::vector<cudaGraphNode_t>> last_nodes;
    std::vector<cudaGraphNode_t> all;
    for (const Command& command : commands) {
      std::vector<cudaGraphNode_t> awaited;
      for (const int earlier : command.after) std::ranges::copy(last_nodes[earlier], std::back_inserter(awaited));
      follow(std::move(awaited));
      command.queue();
      cudaStreamCaptureStatus status{};
      const cudaGraphNode_t* nodes = nullptr;
      const cudaGraphEdgeData* edges = nullptr;
      size_t count = 0;
      check(cudaStreamGetCaptureInfo(queue_.stream, &status, nullptr, nullptr, &nodes, &edges, &count), "record");
      std::ranges::copy(last_nodes.emplace_back(nodes, nodes + count), std::back_inserter(all));
    }
    follow(std::move(all));  // A recording may end only once every branch has joined the stream.
  }

  DeviceOptions options_;
  Queue queue_;
  std::shared_ptr<Stream> stream_;
  Blas blas_;
  Dnn dnn_;
};

}  // namespace
}  // namespace runnel::cuda

extern "C" runnel::OpenDevice runnel_open_device_5;

void runnel_open_device_5(const runnel::DeviceOptions& options, std::shared_ptr<runnel::Device>& device) {
  device = std::make_shared<runnel::cuda::Gpu>(options, runnel::cuda::open_card(options.index));
}
