// The `Rpc` ops' client, on gRPC's generic stub. Replies arrive on gRPC's own threads.

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>

#include "runnel/ops/io/rpc_client.h"

namespace runnel {
namespace {

// gRPC's own limit is two minutes, for which a server that has come back would be thought to be down.
constexpr int max_reconnect_wait_ms = 1000;
// Addresses may be data, and each connection holds a socket.
constexpr size_t max_kept_channels = 256;

using Channel = std::shared_ptr<grpc::Channel>;

struct Call {
  /// gRPC's codes have TensorFlow's numbers, but a server may send any other.
  RpcReply reply() const {
    const int code = status.error_code();
    const bool is_known = code >= 0 && code <= static_cast<int>(Code::unauthenticated);
    RpcReply reply{is_known ? static_cast<Code>(code) : Code::unknown, status.error_message()};
    std::vector<grpc::Slice> slices;
    if (!status.ok() || !response.Dump(&slices).ok()) return reply;
    reply.message.reserve(response.Length());
    for (const grpc::Slice& slice : slices) {
      reply.message.append(reinterpret_cast<const char*>(slice.begin()), slice.size());
    }
    return reply;
  }

  std::string method;  // gRPC refers to it until the call ends.
  grpc::ClientContext context;
  grpc::ByteBuffer request;
  grpc::ByteBuffer response;
  grpc::Status status;
};

class GrpcCalls final : public RpcCalls {
 public:
  GrpcCalls(size_t count, std::function<void()> on_end) : calls_(count), on_end_(std::move(on_end)) {}

  ~GrpcCalls() override {
    if (!GrpcCalls::have_ended()) {
      for (Call& call : calls_) call.context.TryCancel();
    }
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ == started_; });
  }

  void start_next(const Channel& channel, const RpcRequest& request, const RpcOptions& options) {
    Call& call = calls_[started_];
    call.method = request.method;
    const grpc::Slice bytes(request.message.data(), request.message.size());
    call.request = grpc::ByteBuffer(&bytes, 1);
    call.context.set_wait_for_ready(!options.fails_fast);
    if (options.timeout.count() > 0) call.context.set_deadline(std::chrono::system_clock::now() + options.timeout);
    grpc::GenericStub(channel).UnaryCall(&call.context, call.method, {}, &call.request, &call.response,
                                         [this, &call](grpc::Status status) { end(call, std::move(status)); });
    ++started_;
  }

  bool have_ended() const override {
    const std::scoped_lock lock(mutex_);
    return ended_ == calls_.size();
  }

  std::vector<RpcReply> take_replies() override {
    std::vector<RpcReply> replies(calls_.size());
    std::ranges::transform(calls_, replies.begin(), &Call::reply);
    return replies;
  }

 private:
  /// The lock keeps the destructor waiting until this is done with the object.
  void end(Call& call, grpc::Status status) {
    const std::scoped_lock lock(mutex_);
    call.status = std::move(status);
    if (++ended_ == calls_.size()) on_end_();
    changed_.notify_all();
  }

  std::vector<Call> calls_;
  std::function<void()> on_end_;
  size_t started_ = 0;  // Only its owner uses this.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  size_t ended_ = 0;
};

class GrpcClient final : public RpcClient {
 public:
  std::unique_ptr<RpcCalls> start(const std::vector<RpcRequest>& requests, const RpcOptions& options,
                                  std::function<void()> on_end) override {
    auto calls = std::make_unique<GrpcCalls>(requests.size(), std::move(on_end));
    for (const RpcRequest& request : requests) {
      calls->start_next(channel_to(std::string(request.address)), request, options);
    }
    return calls;
  }

 private:
  Channel channel_to(const std::string& address) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = channels_.find(address); found != channels_.end()) return found->second;
    if (channels_.size() == max_kept_channels) channels_.clear();
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(-1);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, max_reconnect_wait_ms);
    return channels_[address] = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  std::mutex mutex_;
  std::map<std::string, Channel> channels_;
};

}  // namespace
}  // namespace runnel

runnel::RpcClient* runnel_grpc_client_v1() { return new runnel::GrpcClient(); }
