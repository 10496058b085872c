#pragma once

#include <memory>
#include <string>

#include "runnel/graph/file_access.h"
#include "runnel/ops/summary/summary_writer.h"

namespace runnel {

/// Where a run is filed. Any of the names may be empty, which leaves that level out.
struct RunNames {
  std::string experiment;
  std::string run;
  std::string user;
};

/// Writes summaries and graphs into an SQLite database with TensorBoard's tables, each event as one transaction.
/// The run takes the place of an earlier one of the same name.
std::unique_ptr<EventSink> open_summary_database(const PathGuard& guard, const std::string& uri, const RunNames& names);

}  // namespace runnel
