#pragma once

// What the `Rpc` ops ask of librunnel_grpc.so.

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/error.h"

namespace runnel {

struct RpcRequest {
  std::string_view address;
  std::string_view method;
  std::string_view message;
};

struct RpcReply {
  Code code = Code::ok;
  /// What went wrong, unless the code is `ok`.
  std::string problem;
  std::string message;
};

struct RpcOptions {
  /// Whether a call fails at once if it cannot connect. Otherwise it waits for the server.
  bool fails_fast = true;
  /// For each call. Zero means none.
  std::chrono::milliseconds timeout{0};
};

/// Calls that are in flight together. Destroying it cancels those that have not ended, and waits until they have.
class RpcCalls {
 public:
  virtual ~RpcCalls() = default;
  virtual bool have_ended() const = 0;
  /// In the order of the requests. They must have ended.
  virtual std::vector<RpcReply> take_replies() = 0;
};

/// It keeps its connections from call to call. Any thread may use it.
class RpcClient {
 public:
  virtual ~RpcClient() = default;
  /// It copies the requests. Any thread may call `on_end`, once the last call has ended and before the result is gone.
  virtual std::unique_ptr<RpcCalls> start(const std::vector<RpcRequest>& requests, const RpcOptions& options,
                                          std::function<void()> on_end) = 0;
};

}  // namespace runnel

/// The module's entry. The caller owns the client.
extern "C" __attribute__((visibility("default"))) runnel::RpcClient* runnel_grpc_client_v1();
