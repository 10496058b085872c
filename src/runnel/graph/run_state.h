#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/attrs.h"
#include "runnel/graph/resources.h"

namespace runnel {

class VariableState;
struct Caller;

/// The tensors that have been sent and not yet received. Those with one key arrive in order.
class Mailbox final : public Object {
 public:
  /// The key under which a `Send` and a `Recv` with these attributes meet.
  static std::string key_of(const Attrs& attrs);

  std::string kind() const override { return "mailbox"; }
  void put(const std::string& key, Tensor value);
  /// Invalid if there is none.
  Tensor take(const std::string& key);

 private:
  std::mutex mutex_;
  std::map<std::string, std::deque<Tensor>> waiting_;
};

/// Strings that the caller fed, and an input of a node that they reach as a path or a part of one.
struct FedPaths {
  std::string_view node_name;
  int input = 0;
  std::span<const std::string> paths;
};

/// What belongs to one run of a session, and that no other run may see. Ops find it on their thread. Only the thread
/// of the call runs those that change it.
struct RunState {
  /// Makes a state the calling thread's, while it lasts.
  class Current {
   public:
    explicit Current(RunState& state);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

   private:
    RunState* outer_;
  };

  /// Null outside a session's run.
  static RunState* current();

  Resources::Deadline deadline;
  /// Null unless a kernel has called the function that this is a run of.
  const Caller* caller = nullptr;
  /// The number of such calls that lead here.
  int depth = 0;
  Mailbox mailbox;
  /// The objects that handles name by strings, and that last no longer than the run.
  OpState named_objects;
  std::vector<FedPaths> fed_paths;
  struct Temporary {
    std::string node_name;
    std::weak_ptr<VariableState> variable;
  };
  std::map<std::string, Temporary> temporaries;
};

}  // namespace runnel
