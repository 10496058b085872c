#pragma once

#include <array>
#include <chrono>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "runnel/graph/graph.h"

namespace runnel {

class Device;
class ThreadPool;
struct Profile;

/// Options of a `Session`.
struct SessionOptions {
  /// The caller counts as one. 0 means one for each CPU that the process may use.
  int threads = 0;
  /// Turn it off to run the graph as it is written, with nothing simplified or fused.
  bool optimize = true;
  /// Refuse a feed that does not have its placeholder's shape. TensorFlow's C API does not.
  bool check_feed_shapes = true;
  /// "cpu", "gpu" or "gpu:N". What a GPU cannot run still runs on the CPU: see docs/gpu.md.
  std::string device = "cpu";
  /// Lets a GPU round the factors of float32 products to ten bits of mantissa, which is several times as fast.
  bool allow_tf32 = false;
  /// float16 or bfloat16 has a GPU do float32 products and convolutions in that type: mixed precision.
  DType precision = DType::float32;
  /// With a GPU: tells the log callback, or else the standard error, where each step will run, whenever it plans.
  bool log_placement = false;
  /// Takes the place of `device`.
  std::shared_ptr<Device> custom_device;
};

/// Options of one run.
struct RunOptions {
  /// A run that takes longer throws `DeadlineExceeded`. Zero means no limit.
  std::chrono::milliseconds timeout{0};
  /// If not null, it is set to the times of the run's steps: see "runnel/runtime/profile.h".
  Profile* profile = nullptr;
};

/// A value that stands in for a tensor of the graph during one run. The run neither changes nor keeps its memory.
struct Feed {
  Feed(Endpoint target, Tensor value) : target(target), value(std::move(value)) {}
  Feed(const AnyOperand& target, Tensor value) : Feed(target.endpoint(), std::move(value)) {}

  Endpoint target;
  Tensor value;
};

/// One run of a graph that gets its feeds and gives its fetches over several calls. Each op runs once, in the first
/// call by which it has its inputs. Once the session or its graph is gone, calls throw `FailedPrecondition`.
class PartialRun {
 public:
  PartialRun(PartialRun&& other) noexcept;
  PartialRun& operator=(PartialRun&& other) noexcept;
  ~PartialRun();

  /// Takes some of the feeds, and waits for some of the fetches and targets. Each can be used once. Throws
  /// `InvalidArgument`, and changes nothing, if they need a feed that is yet to come. Any other error ends the run.
  std::vector<Tensor> run(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                          std::span<const Node* const> targets = {}, const RunOptions& options = {});
  /// Whether every feed, fetch and target has been used, or the run has failed.
  bool is_finished() const;

  struct State;
  explicit PartialRun(std::unique_ptr<State> state);

 private:
  std::unique_ptr<State> state_;
};

/// Runs parts of a graph, and holds its variables and other state. Many threads may run it at a time.
/// The graph may grow meanwhile. Once it has been destroyed, runs throw `FailedPrecondition`.
class Session {
 public:
  explicit Session(const Graph& graph, SessionOptions options = {});
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  /// Runs what `fetches` and `targets` need, and gives the fetches' values, which share memory with nothing else.
  std::vector<Tensor> run(std::span<const Feed> feeds, std::span<const Endpoint> fetches,
                          std::span<const Node* const> targets = {}, const RunOptions& options = {});

  /// Fetches each operand and runs each `Operation`. Gives nothing, a tensor, or an array for a structured binding.
  template <class... Wanted>
    requires((std::is_base_of_v<AnyOperand, Wanted> || std::is_same_v<Operation, Wanted>) && ...)
  auto run(std::initializer_list<Feed> feeds, const Wanted&... wanted) {
    constexpr size_t count = (0 + ... + std::is_base_of_v<AnyOperand, Wanted>);
    Request request;
    (request.add(wanted), ...);
    std::vector<Tensor> values = run(std::span(feeds.begin(), feeds.size()), request.fetches, request.targets);
    if constexpr (count == 1) {
      return std::move(values[0]);
    } else if constexpr (count > 1) {
      std::array<Tensor, count> results;
      std::move(values.begin(), values.end(), results.begin());
      return results;
    }
  }

  /// Takes all that the calls of a partial run will feed, fetch and run.
  PartialRun start_partial_run(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                               std::span<const Node* const> targets = {});

  /// The names of the ops that such a run reaches and that have no kernel, sorted.
  std::vector<std::string> missing_ops(std::span<const Endpoint> feeds, std::span<const Endpoint> fetches,
                                       std::span<const Node* const> targets = {}) const;

  /// From now on ops may only read under `folder` and, if `allow_fed_paths`, use a path that is fed to them. They may
  /// call only the addresses that are opened.
  void confine_files(const std::string& folder, bool allow_fed_paths = true);
  /// Lets the ops of a confined session read and write under `folder`.
  void open_folder(const std::string& folder);
  /// Lets the `Rpc` ops of a confined session call the address that is spelled exactly so.
  void open_address(const std::string& address);

  /// The threads for work that goes with a run, such as filling its feeds. It is only the caller while other runs
  /// have them all.
  ThreadPool& pool() const;

  /// Makes the runs in progress throw `Cancelled`, and later ones `FailedPrecondition`.
  void close();

 private:
  struct Request {
    void add(const AnyOperand& operand) { fetches.push_back(operand.endpoint()); }
    void add(const Operation& operation) { targets.push_back(operation.node()); }

    SmallVector<Endpoint, 4> fetches;
    SmallVector<const Node*, 4> targets;
  };
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runnel
