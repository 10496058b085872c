#pragma once

// What caches in files, snapshots and saved datasets all are: a pass that writes its elements as it gives them, unless
// an earlier one's can be read.

#include <functional>
#include <optional>
#include <string>

#include "runnel/ops/data/snapshot_folder.h"

namespace runnel::datasets {

/// The elements of an earlier pass.
struct Replay {
  /// It differs for files that were written at another time.
  std::string run;
  Source source;
};

struct StoragePlan {
  Source input;
  /// Without this, nothing is ever read.
  std::function<std::optional<Replay>(Context&)> find;
  WriterOptions writing;
  /// Asked when a pass starts and nothing was found. Without this, it writes.
  std::function<bool()> should_write;
  /// Gives each element's shard. Without this there is only one.
  std::optional<Callable> choose_shard;
};

/// The input's elements, and its cardinality.
Source storing(StoragePlan plan);

/// Whether an error only broke off a wait for an element, so that a pass which goes on may lack it through no fault of
/// the data. Such a pass must not be kept.
inline bool is_interruption(const Error& error) {
  return error.code() == Code::cancelled || error.code() == Code::deadline_exceeded;
}

}  // namespace runnel::datasets
