#pragma once

// What the dispatcher of a data service would keep. There is no server: an address only names a set of these.

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

struct Registration {
  DatasetPtr dataset;
  /// Each element is one variant, which the reader has to uncompress.
  bool is_compressed = false;
};

/// The datasets that are registered at one address. Any thread may use it.
class DatasetRegistry final : public Object {
 public:
  /// It belongs to the process, and so outlasts sessions as a server would. But a loaded model that may not call the
  /// address has one of its own.
  static std::shared_ptr<DatasetRegistry> at(const std::string& address, Resources& resources);

  explicit DatasetRegistry(std::string address) : address_(std::move(address)) {}
  std::string kind() const override { return "data service"; }

  /// Gives the dataset's id, which is a new number if `id` is empty. An id that is taken keeps its dataset, which must
  /// have the same kind of elements.
  std::string add(Registration registration, std::string id);
  /// Throws `NotFound`.
  Registration find(const std::string& id) const;

 private:
  static constexpr int64_t first_id = 1000;  // As in TensorFlow.

  const std::string address_;
  mutable std::mutex mutex_;
  std::map<std::string, Registration> registered_;
  int64_t next_id_ = first_id;
};

/// The elements of `dataset`, each of which goes to only one of the session's consumers of the job. A consumer's nth
/// pass shares with the others' nth. They must all have the same `sharding_policy`.
Source shared_by_job(const Arguments& a, DatasetPtr dataset, int64_t sharding_policy);

}  // namespace runnel::datasets
