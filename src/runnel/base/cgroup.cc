#include "runnel/base/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "runnel/base/function_ref.h"
#include "runnel/base/memory.h"
#include "runnel/base/text.h"

namespace runnel {
namespace {

/// This process's group, from the root of the hierarchy. Version 2 has one for all controllers, and gives it no name.
std::string own_group(std::string_view controller) {
  std::ifstream groups("/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    if (controllers == controller || std::ranges::count(split_text(controllers, ','), controller) > 0) return path;
  }
  return "";
}

/// The least that `read` finds in the folders of the process's group and of those above it. It gives 0 for none.
std::optional<int64_t> least_limit(std::string_view controller, FunctionRef<int64_t(const std::string&)> read) {
  std::optional<int64_t> least;
  for (const std::string_view hierarchy : {std::string_view(), controller}) {
    const std::string root = "/sys/fs/cgroup/" + std::string(hierarchy);
    for (std::string group = own_group(hierarchy) + "/"; !group.empty();) {
      if (const int64_t limit = read(root + group); limit > 0) least = std::min(limit, least.value_or(limit));
      group.pop_back();
      group.resize(group.rfind('/') + 1);
    }
  }
  return least;
}

int64_t number_in(const std::string& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

}  // namespace

std::optional<int64_t> cgroup_cpus() {
  return least_limit("cpu", [](const std::string& folder) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder + "cpu.max") >> quota >> period)) {
      quota = number_in(folder + "cpu.cfs_quota_us");
      if (quota > 0) period = number_in(folder + "cpu.cfs_period_us");
    }
    return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
  });
}

std::optional<int64_t> cgroup_memory_bytes() {
  return least_limit("memory", [](const std::string& folder) {
    return std::max(number_in(folder + "memory.max"), number_in(folder + "memory.limit_in_bytes"));
  });
}

}  // namespace runnel
