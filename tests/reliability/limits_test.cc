// Past each limit of docs/reliability.md comes an error that names it, under a cap on memory and time.

#include <gmock/gmock.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <deque>
#include <filesystem>
#include <fstream>

#include "reliability/isolation.h"
#include "runnel/api/image.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/session.h"
#include "support/function_testing.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using Operands = std::vector<AnyOperand>;

/// `body` is given a graph and a session on it, which must still work afterwards.
void expect_refusal(const std::string& pattern, const std::function<void(Graph&, Session&)>& body) {
  const std::optional<Failure> failure = run_isolated([&](Watch& watch) {
    watch.starting(pattern);
    Graph graph;
    Session session(graph, {.threads = 1});
    const std::string error = error_of([&] { body(graph, session); });
    if (!testing::Value(error, testing::ContainsRegex(pattern))) throw std::logic_error(error.substr(0, 1'000));
    if (session.run({}, constant(graph, 2) + 3).item<int32_t>() != 5) throw std::logic_error("the session broke");
  });
  if (failure) ADD_FAILURE() << "for " << pattern << ", " << failure->cause;
}

AnyOperand call(const std::string& name, const AnyOperand& x) {
  return apply_op("PartitionedCall", {x}, {{"f", FunctionName{name}}, {"Tout", std::vector{x.dtype()}}}).outputs[0];
}

/// Runs the first of `depth` functions, each of which calls the next `width` times.
void run_nested_calls(Graph& graph, Session& session, int depth, int width) {
  for (int level = 0; level < depth; ++level) {
    define_function(graph, fmt::format("f{}", level), {DType::float32}, [&](Graph&, Operands x) {
      for (int i = 0; i < width; ++i) x[0] = level + 1 < depth ? call(fmt::format("f{}", level + 1), x[0]) : -x[0];
      return FunctionOutputs{x};
    });
  }
  session.run({}, call("f0", constant(graph, 1.0F)));
}

TEST(Limits, OfATensorsSize) {
  for (const int64_t side : {100'000, 100'000'000}) {
    expect_refusal("^ResourceExhausted.*Fill", [&](Graph& graph, Session& session) {
      const auto sizes = placeholder<int64_t>(graph, "sizes", {2});
      session.run({{sizes, Tensor::from_indices(DType::int64, std::array{side, side}, {2})}}, fill(sizes, 1.0F));
    });
  }
  expect_refusal("^InvalidArgument.*too many elements", [](Graph& graph, Session& session) {
    session.run({}, fill({int64_t{1} << 40, int64_t{1} << 40}, constant(graph, 1.0F)));
  });
}

/// Gives this process an empty folder of its own in place of the cgroups, if the system allows it.
bool mock_cgroups() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << fmt::format("0 {} 1", user);
  std::ofstream("/proc/self/gid_map") << fmt::format("0 {} 1", group);
  return mount("none", "/sys/fs/cgroup", "tmpfs", 0, nullptr) == 0;
}

bool can_mock_cgroups() {
  bool& is_mocked = shared_with_children<bool>();
  run_isolated([&](Watch&) { is_mocked = mock_cgroups(); });
  return is_mocked;
}

void mock_limit(const std::string& file, const std::string& limit) {
  if (!mock_cgroups()) throw std::logic_error("the cgroups could not be mocked");
  std::filesystem::create_directory("/sys/fs/cgroup/memory");
  std::ofstream("/sys/fs/cgroup/" + file) << limit;
}

TEST(Limits, OfAContainersMemory) {
  if (!can_mock_cgroups()) GTEST_SKIP() << "this system has no user namespaces";
  const auto expect_with = [](const char* file, const char* limit, const char* pattern) {
    expect_refusal(pattern, [&](Graph& graph, Session& session) {
      mock_limit(file, limit);
      session.run({}, fill({10'000'000}, constant(graph, 1.0F)));
    });
  };
  for (const char* file : {"memory.max", "memory/memory.limit_in_bytes"}) {
    expect_with(file, "40000001", "^ResourceExhausted.*container's limit is 40000001");
    expect_with(file, "9000000000", "^no error");
  }
  expect_with("memory.max", "max", "^no error");
}

TEST(Limits, OfAContainersMemoryCountWhatIsKeptAndNotWhatIsSpare) {
  if (!can_mock_cgroups()) GTEST_SKIP() << "this system has no user namespaces";
  const auto expect_keeping = [](size_t kept_count, const char* pattern) {
    expect_refusal(pattern, [&](Graph& graph, Session& session) {
      const auto size = placeholder<int32_t>(graph, "size", {1});
      const auto filled = fill(size, 1.0F);
      session.run({{size, tensor<int32_t>({1})}}, filled);
      size_t pages = 0;
      std::ifstream("/proc/self/statm") >> pages >> pages;
      mock_limit("memory.max", std::to_string(pages * sysconf(_SC_PAGESIZE) + 100'000'000));
      std::deque<Tensor> kept;
      for (int step = 0; step < 10; ++step) {
        kept.push_back(session.run({{size, tensor<int32_t>({(4 + step % 3) * 1'000'000})}}, filled));
        if (kept.size() > kept_count) kept.pop_front();
      }
      kept.clear();
      session.run({{size, tensor<int32_t>({20'000'000})}}, filled);
    });
  };
#ifndef __SANITIZE_ADDRESS__  // It holds on to what is freed.
  expect_keeping(1, "^no error");
#endif
  expect_keeping(10, "^ResourceExhausted.*container's limit");
}

TEST(Limits, OfKMeansRetries) {
  expect_refusal("^InvalidArgument.*100000", [](Graph& graph, Session& session) {
    const auto one = constant(graph, int64_t{1});
    const Operands inputs{constant(graph, zeros<float>({2, 2})), one, one, constant(graph, int64_t{100'001})};
    session.run({}, apply_op("KmeansPlusPlusInitialization", inputs).outputs[0]);
  });
}

TEST(Limits, OfRank) {
  expect_refusal("^InvalidArgument.*254", [](Graph& graph, Session& session) {
    session.run({}, expand_dims(constant(graph, Tensor::zeros(DType::float32, Dims(max_rank, 1))), 0));
  });
}

TEST(Limits, OfNesting) {
  expect_refusal("200", [](Graph& graph, Session& session) { run_nested_calls(graph, session, 20'000, 1); });
  expect_refusal("^no error", [](Graph& graph, Session& session) { run_nested_calls(graph, session, 190, 1); });
}

TEST(Limits, OfRecursion) {
  expect_refusal("1,?000", [](Graph& graph, Session& session) {
    define_function(graph, "again", {DType::float32},
                    [](Graph&, const Operands& x) { return FunctionOutputs{{call("again", x[0]) + 1}}; });
    session.run({}, call("again", constant(graph, 1.0F)));
  });
}

TEST(Limits, OfAProgramOnceCallsAreInlined) {
  expect_refusal("^ResourceExhausted.*10,?000,?000",
                 [](Graph& graph, Session& session) { run_nested_calls(graph, session, 40, 3); });
}

TEST(Limits, OfNestingInAFile) {
  expect_refusal("^InvalidArgument", [](Graph& graph, Session&) {
    std::string text = R"(node { name: "x" op: "NoOp" )";
    for (int level = 0; level < 100'000; ++level) text += R"(attr { key: "_f" value { func { name: "f" )";
    import_graph_def(graph, text);
  });
}

TEST(Limits, OfADecodedImage) {
  expect_refusal("^InvalidArgument.*(2 GiB|bytes)", [](Graph& graph, Session& session) {
    using namespace std::string_literals;
    // A frame that says it has 65,535 by 65,535 pixels.
    const std::string gif = "GIF89a\xff\xff\xff\xff\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\xff\xff\xff\xff\0\2\2\x44\1\0;"s;
    session.run({}, image::decode_gif(constant(graph, scalar(gif))));
  });
}

}  // namespace
}  // namespace runnel
