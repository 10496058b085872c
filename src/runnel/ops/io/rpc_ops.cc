// Calls to the methods of gRPC servers.

#include <algorithm>

#include "runnel/base/module.h"
#include "runnel/base/time_limit.h"
#include "runnel/graph/network_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/io/rpc_client.h"

namespace runnel {
namespace {

constexpr Module grpc_module{"librunnel_grpc.so", "runnel_grpc_client_v1", "gRPC (Debian's libgrpc++-dev)"};

constexpr std::array<std::string_view, 3> input_names{"address", "method", "request"};

/// A scalar serves every call. Unlike in arithmetic, a vector of one element does not.
void rpc_rule(ShapeContext& c) {
  Shape calls;
  bool has_unknown_rank = false;
  for (int i = 0; i < c.input_count(); ++i) {
    const Shape& shape = c.shape(i);
    has_unknown_rank |= !shape.has_rank();
    if (!shape.has_rank() || shape.is_scalar()) continue;
    if (shape.rank() > 1) {
      throw InvalidArgument("{} must be a scalar or a vector, but its shape is {}", input_names[i], shape);
    }
    if (!calls.is_scalar() && !calls.compatible_with(shape)) {
      throw InvalidArgument("the vectors among address {}, method {} and request {} must have one length", c.shape(0),
                            c.shape(1), c.shape(2));
    }
    if (calls.is_scalar() || shape.is_known()) calls = shape;
  }
  if (calls.is_scalar() && has_unknown_rank) return;
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, calls);
}

RpcRequest request_at(const KernelContext& c, int64_t call) {
  const auto text = [&](int input) -> std::string_view {
    return c.input(input).values<std::string>()[c.input(input).rank() == 0 ? 0 : call];
  };
  return {text(0), text(1), text(2)};
}

std::unique_ptr<RpcCalls> start_calls(const KernelContext& c, const RpcOptions& options) {
  const std::shared_ptr<NetworkAccess> network = NetworkAccess::of(c.resources());
  for (const std::string& address : c.input(0).values<std::string>()) network->check(address);
  std::vector<RpcRequest> requests(c.output_shape(0).size());
  for (int64_t call = 0; call < std::ssize(requests); ++call) requests[call] = request_at(c, call);
  const auto client = c.state<RpcClient>([] {
    return std::shared_ptr<RpcClient>(load_module<decltype(runnel_grpc_client_v1)>(grpc_module, "a remote call")());
  });
  return client->start(requests, options, [&resources = c.resources()] { resources.notify(); });
}

void give_replies(KernelContext& c, std::vector<RpcReply> replies) {
  const bool gives_statuses = c.output_count() > 1;
  for (int64_t call = 0; call < std::ssize(replies); ++call) {
    RpcReply& reply = replies[call];
    c.output(0).values<std::string>()[call] = std::move(reply.message);
    if (gives_statuses) {
      c.output(1).values<int32_t>()[call] = static_cast<int32_t>(reply.code);
      c.output(2).values<std::string>()[call] = std::move(reply.problem);
    } else if (reply.code != Code::ok) {
      const RpcRequest request = request_at(c, call);
      throw_error(reply.code,
                  fmt::format("call {}, of {:?} at {:?}: {}", call, request.method, request.address, reply.problem));
    }
  }
}

Kernel rpc_kernel(const Attrs& attrs) {
  const auto& protocol = attrs.get<std::string>("protocol");
  if (protocol != "grpc") throw InvalidArgument(R"(protocol must be "grpc", not {:?})", protocol);
  RpcOptions options{.fails_fast = attrs.get<bool>("fail_fast")};
  if (const std::chrono::milliseconds timeout(attrs.get<int64_t>("timeout_in_ms")); is_time_limit(timeout)) {
    options.timeout = timeout;
  }
  return [options](KernelContext& c) {
    if (c.output_shape(0).size() == 0) {
      for (int i = 0; i < c.output_count(); ++i) c.output(i);
      return;
    }
    auto& calls = c.pending<RpcCalls>([&] { return std::shared_ptr<RpcCalls>(start_calls(c, options)); });
    if (!calls.have_ended()) return c.suspend();
    give_replies(c, calls.take_replies());
  };
}

}  // namespace

OpTable rpc_ops() {
  OpTable table;
  for (const std::string_view name : {"Rpc", "TryRpc"}) {
    table.push_back(
        {.name = name, .shape = rpc_rule, .kernel = rpc_kernel, .gradient = no_gradient, .traits = {.blocks = true}});
  }
  return table;
}

}  // namespace runnel
