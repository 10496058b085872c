#include "runnel/ops/io/checkpoint_access.h"

#include "runnel/base/folders.h"
#include "runnel/graph/file_access.h"

namespace runnel {

// Any of a V2 checkpoint's files may be a link to somewhere else.
void check_v2_files(const KernelContext& c, const std::string& prefix) {
  const PathGuard guard(c, 0, PathGuard::Kind::checkpoint);
  if (guard.trusts(prefix)) return;
  guard.check_read(prefix);
  guard.check_read(prefix + ".index");
  const std::string folder = folder_of(prefix);
  const std::string shards = prefix + ".data-";
  for (const std::string& name : list_folder(folder)) {
    if (const std::string path = folder + name; path.starts_with(shards)) guard.check_read(path);
  }
}

}  // namespace runnel
