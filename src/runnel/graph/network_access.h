#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "runnel/graph/resources.h"

namespace runnel {

/// The addresses that a session's ops may call. Until `confine`, all are allowed.
///
/// Unlike a path, an address is not allowed by being fed: ordinary input, such as a list of sites to classify, can look
/// like one, and whatever is sent there has left the machine.
class NetworkAccess final : public Object {
 public:
  static std::shared_ptr<NetworkAccess> of(Resources& resources);

  std::string kind() const override { return "network access"; }

  /// Leaves only the open addresses. It opens those in RUNNEL_MODEL_ADDRESSES.
  void confine();
  /// Allows the address that is spelled exactly so.
  void open(const std::string& address);

  bool allows(const std::string& address) const;
  /// Throws `PermissionDenied`. Every op that connects to an address asks here first.
  void check(const std::string& address) const;

 private:
  mutable std::mutex mutex_;
  bool is_confined_ = false;
  std::set<std::string> open_;
};

}  // namespace runnel
