#include "runnel/cuda/nccl_link.h"

#if __has_include(<nccl.h>)

#include <dlfcn.h>
#include <nccl.h>

#include <cstdlib>

#include "runnel/base/error.h"
#include "runnel/cuda/queue.h"

namespace runnel::cuda {
namespace {

/// The library has 200 MB, and only jobs of many ranks need it, so nothing links to it.
struct Library {
  template <class Function>
  Function* find(const char* name) {
    void* address = handle ? dlsym(handle, name) : nullptr;
    is_whole = is_whole && address != nullptr;
    return reinterpret_cast<Function*>(address);
  }

  void* handle = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
  bool is_whole = true;
#define RUNNEL_NCCL_FUNCTION(member, name) decltype(name)* member = find<decltype(name)>(#name)
  RUNNEL_NCCL_FUNCTION(error_string, ncclGetErrorString);
  RUNNEL_NCCL_FUNCTION(unique_id, ncclGetUniqueId);
  RUNNEL_NCCL_FUNCTION(init_rank, ncclCommInitRankConfig);
  RUNNEL_NCCL_FUNCTION(async_error, ncclCommGetAsyncError);
  RUNNEL_NCCL_FUNCTION(abort, ncclCommAbort);
  RUNNEL_NCCL_FUNCTION(all_reduce, ncclAllReduce);
  RUNNEL_NCCL_FUNCTION(reduce_scatter, ncclReduceScatter);
  RUNNEL_NCCL_FUNCTION(all_gather, ncclAllGather);
#undef RUNNEL_NCCL_FUNCTION
};

const Library& nccl() {
  static const Library library;
  return library;
}

void check_nccl(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  throw Unavailable("NCCL failed: {}. Each rank needs a GPU of its own, and NCCL_DEBUG=WARN tells more.",
                    nccl().error_string(status));
}

ncclDataType_t nccl_type(DType dtype) {
  if (dtype == DType::float16) return ncclFloat16;
  if (dtype == DType::bfloat16) return ncclBfloat16;
  return dtype == DType::float32 ? ncclFloat32 : ncclFloat64;
}

/// Its communicator does not block, since a blocking one could wait for ever for a rank that has given up.
class NcclLink final : public DeviceLink {
 public:
  explicit NcclLink(int gpu_index) : gpu_index_(gpu_index) {
    select();
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "make a stream");
  }

  ~NcclLink() override {
    cudaSetDevice(gpu_index_);
    if (communicator_) nccl().abort(communicator_);
    cudaStreamSynchronize(stream_);
    cudaStreamDestroy(stream_);
  }
  NcclLink(const NcclLink&) = delete;
  NcclLink& operator=(const NcclLink&) = delete;

  std::string make_key() override {
    ncclUniqueId id{};
    check_nccl(nccl().unique_id(&id));
    return {id.internal, sizeof id.internal};
  }

  void connect(const std::string& key, int rank, int rank_count) override {
    ncclUniqueId id{};
    key.copy(id.internal, sizeof id.internal);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    select();
    check_nccl(nccl().init_rank(&communicator_, rank_count, id, rank, &config));
  }

  void start(const Exchange& exchange) override {
    const auto& [kind, averages, dtype, count, from, to] = exchange;
    select();
    if (kind == Exchange::Kind::all_gather) {
      return check_nccl(nccl().all_gather(from, to, count, nccl_type(dtype), communicator_, stream_));
    }
    auto* const reduce = kind == Exchange::Kind::all_reduce ? nccl().all_reduce : nccl().reduce_scatter;
    check_nccl(reduce(from, to, count, nccl_type(dtype), averages ? ncclAvg : ncclSum, communicator_, stream_));
  }

  bool is_idle() override {
    select();
    ncclResult_t state = ncclSuccess;
    check_nccl(nccl().async_error(communicator_, &state));
    check_nccl(state);
    if (state == ncclInProgress) return false;  // The work may not be on the stream yet.
    const cudaError_t status = cudaStreamQuery(stream_);
    if (status == cudaErrorNotReady) return false;
    check(status, "finish a collective");
    return true;
  }

 private:
  void select() const { check(cudaSetDevice(gpu_index_), "start"); }

  int gpu_index_;
  cudaStream_t stream_ = nullptr;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

bool uses_nccl() {
  const char* wish = std::getenv("RUNNEL_NCCL");  // NOLINT(concurrency-mt-unsafe): Runnel never changes it.
  return wish && std::string_view(wish) == "1" && nccl().is_whole;
}

std::unique_ptr<DeviceLink> open_nccl_link(int gpu_index) { return std::make_unique<NcclLink>(gpu_index); }

}  // namespace runnel::cuda

#else

namespace runnel::cuda {

bool uses_nccl() { return false; }

std::unique_ptr<DeviceLink> open_nccl_link(int /*gpu_index*/) { return nullptr; }

}  // namespace runnel::cuda

#endif
