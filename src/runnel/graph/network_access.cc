#include "runnel/graph/network_access.h"

#include <cstdlib>

#include "runnel/base/text.h"

namespace runnel {
namespace {

constexpr const char* open_addresses_variable = "RUNNEL_MODEL_ADDRESSES";

}  // namespace

std::shared_ptr<NetworkAccess> NetworkAccess::of(Resources& resources) {
  return std::static_pointer_cast<NetworkAccess>(
      resources.find_or_create("network access", "", "", [] { return std::make_shared<NetworkAccess>(); }));
}

void NetworkAccess::confine() {
  const char* listed = std::getenv(open_addresses_variable);
  for (const std::string_view address : split_text(listed ? listed : "", ',')) open(std::string(address));
  const std::scoped_lock lock(mutex_);
  is_confined_ = true;
}

void NetworkAccess::open(const std::string& address) {
  const std::scoped_lock lock(mutex_);
  if (!address.empty()) open_.insert(address);
}

bool NetworkAccess::allows(const std::string& address) const {
  const std::scoped_lock lock(mutex_);
  return !is_confined_ || open_.contains(address);
}

void NetworkAccess::check(const std::string& address) const {
  if (allows(address)) return;
  throw PermissionDenied(
      "a loaded model may not call {:?}. To allow it, list it in ModelOptions::open_addresses or {}.", address,
      open_addresses_variable);
}

}  // namespace runnel
