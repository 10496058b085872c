#include <gmock/gmock.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include <condition_variable>
#include <cstdlib>
#include <thread>

#include "runnel/formats/graph_def.h"
#include "runnel/graph/call.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/saved_model.h"
#include "support/errors.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using Outputs = decltype(Results::outputs);

/// Its methods:
///
///     /Test/Echo    gives the request back
///     /Test/Fail    fails, with the request as the status's code
///     /Test/Meet    echoes once three such calls are in flight
///     /Test/Hang    never answers
class Server final : public grpc::CallbackGenericService {
 public:
  /// By default it listens at a port that the system picks.
  explicit Server(const std::string& socket = "") {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(socket.empty() ? "127.0.0.1:0" : socket, grpc::InsecureServerCredentials(), &port);
    builder.SetMaxReceiveMessageSize(-1).RegisterCallbackGenericService(this);
    server_ = builder.BuildAndStart();
    if (!server_) throw Unavailable("cannot start the test's server");
    address = socket.empty() ? fmt::format("127.0.0.1:{}", port) : socket;
  }
  ~Server() override { server_->Shutdown(std::chrono::system_clock::now()); }

  /// Waits until that many requests have come, and that many calls have been cancelled.
  void wait_for(int requests, int cancellations = 0) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return requests_ >= requests && cancellations_ >= cancellations; });
  }
  int requests() {
    const std::scoped_lock lock(mutex_);
    return requests_;
  }

  std::string address;

 private:
  struct Call final : grpc::ServerGenericBidiReactor {
    Call(Server& server, std::string method) : server(server), method(std::move(method)) { StartRead(&request); }

    void OnReadDone(bool is_read) override { is_read ? server.answer(*this) : finish(grpc::Status::CANCELLED); }
    void OnCancel() override {
      server.count(server.cancellations_);
      finish(grpc::Status::CANCELLED);
    }
    void OnDone() override { delete this; }
    void finish(const grpc::Status& status) {
      if (is_finished.exchange(true)) return;
      status.ok() ? StartWriteAndFinish(&request, {}, status) : Finish(status);
    }

    Server& server;
    std::string method;
    grpc::ByteBuffer request;
    std::atomic<bool> is_finished = false;
  };

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    return new Call(*this, context->method());
  }

  void count(int& events) {
    const std::scoped_lock lock(mutex_);
    ++events;
    changed_.notify_all();
  }

  void answer(Call& call) {
    count(requests_);
    if (call.method == "/Test/Echo") return call.finish(grpc::Status::OK);
    if (call.method == "/Test/Meet") return meet(call);
    if (call.method == "/Test/Hang") return;
    if (call.method != "/Test/Fail") return call.finish({grpc::UNIMPLEMENTED, "no such method"});
    grpc::Slice bytes;
    EXPECT_TRUE(call.request.DumpToSingleSlice(&bytes).ok());
    call.finish({static_cast<grpc::StatusCode>(std::stoi(std::string(bytes.begin(), bytes.end()))), "as asked"});
  }

  void meet(Call& call) {
    std::unique_lock lock(mutex_);
    meeting_.push_back(&call);
    if (meeting_.size() < 3) return;
    const std::vector<Call*> met = std::exchange(meeting_, {});
    lock.unlock();
    for (Call* each : met) each->finish(grpc::Status::OK);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  int requests_ = 0;
  int cancellations_ = 0;
  std::vector<Call*> meeting_;
  std::unique_ptr<grpc::Server> server_;
};

Attrs over_grpc(Attrs attrs = {}) {
  attrs.set("protocol", std::string("grpc"));
  return attrs;
}

class Rpc : public testing::Test {
 protected:
  // A proxy that the environment names must not be asked for the test's own server.
  static void SetUpTestSuite() { setenv("no_grpc_proxy", "127.0.0.1", 1); }

  static Outputs call_in(Scope scope, const char* op, const Tensor& at, const Tensor& method, const Tensor& request,
                         const Attrs& attrs = {}) {
    return apply_op(op, {constant(scope, at), constant(scope, method), constant(scope, request)}, over_grpc(attrs))
        .outputs;
  }

  Server server;
  Tensor address = text(server.address);
  Tensor echo = text("/Test/Echo");
  Tensor hang = text("/Test/Hang");
  Eager eager;
};

TEST_F(Rpc, ScalarsServeEveryCall) {
  const auto rpc = named_op("Rpc", over_grpc());
  const Tensor requests = texts({"a", "", std::string("\0\xff", 2)});
  expect_op(rpc, address, echo, text("hello"), text("hello"));
  expect_op(rpc, address, echo, requests, requests);
  expect_op(rpc, texts({server.address, server.address}), echo, text("x"), texts({"x", "x"}));
  expect_op(rpc, texts({}), echo, text("x"), texts({}));
  const Tensor large = text(std::string(5 << 20, 'x'));  // Over gRPC's usual limit.
  EXPECT_TRUE(call_in(eager, "Rpc", address, echo, large)[0].tensor().item<std::string>() == large.item<std::string>());
}

TEST_F(Rpc, BadArgumentsAreRefusedBeforeAnyCall) {
  expect_throws([&] { call_in(eager, "Rpc", texts({server.address}), echo, texts({"a", "b"})); }, "one length");
  expect_throws([&] { call_in(eager, "Rpc", address, echo, Tensor(DType::string, {1, 1})); }, "scalar or a vector");
  expect_throws([&] { named_op("Rpc")(constant(eager, address), constant(eager, echo), constant(eager, echo)); },
                "protocol must be");
  EXPECT_EQ(server.requests(), 0);
}

TEST_F(Rpc, TheCallsOfOneOpAreInFlightTogether) {
  const Outputs replies = call_in(eager, "Rpc", address, text("/Test/Meet"), texts({"a", "b", "c"}));
  EXPECT_THAT(replies[0].tensor().values<std::string>(), ElementsAre("a", "b", "c"));
}

TEST_F(Rpc, SoAreThoseOfSeveralOpsInARunOnOneThread) {
  Graph graph;
  std::vector<Endpoint> replies;
  for (const char* request : {"a", "b", "c"}) {
    replies.push_back(call_in(graph, "Rpc", address, text("/Test/Meet"), text(request))[0].endpoint());
  }
  EXPECT_EQ(Session(graph, {.threads = 1}).run({}, replies)[2].item<std::string>(), "c");
}

TEST_F(Rpc, TheFirstFailureIsThrownOrAllAreReported) {
  const Tensor methods = texts({"/Test/Echo", "/Test/Fail", "/Test/Other"});
  expect_throws<NotFound>([&] { call_in(eager, "Rpc", address, methods, text("5")); }, "call 1, of \"/Test/Fail\"");
  const Outputs results = call_in(eager, "TryRpc", address, methods, text("5"));
  EXPECT_THAT(results[0].tensor().values<std::string>(), ElementsAre("5", "", ""));
  EXPECT_THAT(results[1].tensor().values<int32_t>(), ElementsAre(0, 5, 12));
  EXPECT_THAT(results[2].tensor().values<std::string>(), ElementsAre("", "as asked", "no such method"));
}

TEST_F(Rpc, AMissingServerIsWaitedForUnlessTheCallFailsFast) {
  const TempFolder folder;
  const std::string socket = "unix:" + folder / "socket";
  expect_throws<Unavailable>([&] { call_in(eager, "Rpc", text(socket), echo, echo); }, socket);
  const Outputs late = call_in(eager, "TryRpc", text(socket), echo, echo, {{"fail_fast", false}, {"timeout_in_ms", 5}});
  EXPECT_EQ(late[1].tensor().item<int32_t>(), static_cast<int>(Code::deadline_exceeded));
  const Server started(socket);
  const Outputs replies = call_in(eager, "Rpc", text(socket), echo, text("there"), {{"fail_fast", false}});
  EXPECT_EQ(replies[0].tensor().item<std::string>(), "there");
}

TEST_F(Rpc, ACallOrItsRunMayTimeOut) {
  expect_throws<DeadlineExceeded>([&] { call_in(eager, "Rpc", address, hang, hang, {{"timeout_in_ms", 10}}); }, "Hang");
  Graph graph;
  const std::array reply{call_in(graph, "TryRpc", address, hang, hang)[0].endpoint()};
  Session session(graph);
  expect_throws<DeadlineExceeded>([&] { session.run({}, reply, {}, {.timeout = 10ms}); }, "");
}

TEST_F(Rpc, ClosingTheSessionCancelsItsCallsAtTheServer) {
  Graph graph;
  const std::array reply{call_in(graph, "Rpc", address, hang, texts({"a", "b"}))[0].endpoint()};
  Session session(graph);
  const std::jthread closer([&] {
    server.wait_for(2);
    session.close();
  });
  expect_throws<Cancelled>([&] { session.run({}, reply); }, "closed");
  server.wait_for(2, 2);
}

TEST_F(Rpc, ALoadedModelCallsOnlyWhatIsOpenedToIt) {
  Graph graph;
  const AnyOperand at = placeholder<std::string>(graph, "at", {});
  const AnyOperand reply = apply_op("TryRpc", {at, constant(graph, echo), at}, over_grpc()).outputs[0];
  const auto ask = [&, bytes = export_graph_def(graph)](const ModelOptions& options) {
    SavedModel model = SavedModel::from_graph_def(bytes, options);
    return model.fetch({{"at:0", address}}, {reply.endpoint().node->name})[0].item<std::string>();
  };
  expect_throws<PermissionDenied>([&] { ask({}); }, "RUNNEL_MODEL_ADDRESSES");
  expect_throws<PermissionDenied>([&] { ask({.open_addresses = {"127.0.0.1"}}); }, server.address);
  EXPECT_EQ(server.requests(), 0);
  EXPECT_EQ(ask({.open_addresses = {server.address}}), server.address);
  setenv("RUNNEL_MODEL_ADDRESSES", ("," + server.address).c_str(), 1);
  EXPECT_EQ(ask({}), server.address);
  unsetenv("RUNNEL_MODEL_ADDRESSES");
}

}  // namespace
}  // namespace runnel
