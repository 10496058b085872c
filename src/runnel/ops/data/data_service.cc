#include "runnel/ops/data/data_service.h"

#include <atomic>

#include "runnel/graph/network_access.h"
#include "runnel/graph/run_state.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/iterator.h"

namespace runnel::datasets {
namespace {

// Nothing says whether another consumer will still come for a pass that was left midway, and each holds buffers.
constexpr int64_t max_idle_passes = 8;

/// Never destroyed, since a dataset may hold what does not last until the program's very end.
Resources& process_resources() {
  static auto* const resources = new Resources();
  return *resources;
}

class Job final : public Object {
 public:
  explicit Job(int64_t sharding_policy) : sharding_policy(sharding_policy) {}
  std::string kind() const override { return "data service job"; }

  /// The first consumer to ask starts it. It is null if it has been given up, unless it `is_restored`.
  std::shared_ptr<Iterator> pass(int64_t number, const DatasetPtr& dataset, Resources& resources, bool is_restored) {
    const std::scoped_lock lock(mutex_);
    const auto found = passes_.find(number);
    if (found != passes_.end() && (found->second || !is_restored)) {
      if (found->second) check_fits(found->second->specs(), dataset->specs);
      return found->second;
    }
    const auto started = std::make_shared<Iterator>(dataset->specs);
    started->start(resources, dataset);
    if (const auto old = passes_.find(number - max_idle_passes); old != passes_.end()) old->second.reset();
    return passes_[number] = started;
  }

  const int64_t sharding_policy;

 private:
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Iterator>> passes_;
};

struct Consumer {
  std::string address;
  std::string job_name;
  int64_t sharding_policy;
  DatasetPtr dataset;
  std::shared_ptr<std::atomic<int64_t>> passes_begun;
};

class Consuming final : public Cursor {
 public:
  Consuming(Context& /*context*/, std::shared_ptr<const Consumer> consumer)
      : consumer_(std::move(consumer)), number_((*consumer_->passes_begun)++) {}

  bool next(Context& context, Element& element) override {
    if (!pass_ && !join(context, /*is_restored=*/false)) return false;
    // This may be a thread that reads ahead, and the iterator has to notice when that is no longer wanted.
    const RunState* outer = RunState::current();
    RunState run{.deadline = context.caller.deadline, .caller = &context.caller, .depth = outer ? outer->depth : 0};
    const RunState::Current current(run);
    return pass_->next(element);
  }

  void transfer(Archive& archive) override {
    archive.bounded(number_);
    bool is_live = !archive.is_restoring() && (pass_ || join(archive.context(), /*is_restored=*/false));
    std::string place = is_live ? pass_->save(/*refuses_effects=*/false) : "";
    archive(is_live, place);
    if (!archive.is_restoring()) return;
    is_given_up_ = !is_live;
    pass_.reset();
    if (is_live && join(archive.context(), /*is_restored=*/true)) pass_->restore(place);
  }

 private:
  bool join(Context& context, bool is_restored) {
    if (is_given_up_) return false;
    is_given_up_ = true;  // Also after an error, which would only come again.
    Resources& resources = context.runner->resources;
    const int64_t policy = consumer_->sharding_policy;
    const auto job = std::static_pointer_cast<Job>(resources.find_or_create(
        "data service job", consumer_->address, consumer_->job_name, [&] { return std::make_shared<Job>(policy); }));
    if (job->sharding_policy != policy) {
      throw InvalidArgument("job {:?} has sharding policy {}, but this consumer asks for {}", consumer_->job_name,
                            job->sharding_policy, policy);
    }
    pass_ = job->pass(number_, consumer_->dataset, resources, is_restored);
    is_given_up_ = !pass_;
    return pass_ != nullptr;
  }

  std::shared_ptr<const Consumer> consumer_;
  int64_t number_;
  bool is_given_up_ = false;
  std::shared_ptr<Iterator> pass_;
};

}  // namespace

std::shared_ptr<DatasetRegistry> DatasetRegistry::at(const std::string& address, Resources& resources) {
  Resources& owner = NetworkAccess::of(resources)->allows(address) ? process_resources() : resources;
  return std::static_pointer_cast<DatasetRegistry>(
      owner.find_or_create("data service", "", address, [&] { return std::make_shared<DatasetRegistry>(address); }));
}

std::string DatasetRegistry::add(Registration registration, std::string id) {
  const std::scoped_lock lock(mutex_);
  while (id.empty()) {
    if (std::string number = std::to_string(next_id_++); !registered_.contains(number)) id = std::move(number);
  }
  const auto [entry, is_new] = registered_.emplace(id, registration);
  if (is_new) return id;
  try {
    if (registration.is_compressed != entry->second.is_compressed) throw InvalidArgument("only one is compressed");
    check_fits(registration.dataset->specs, entry->second.dataset->specs);
  } catch (const Error&) {
    rethrow_with_context(fmt::format("id {:?} is that of a dataset with other elements", id));
  }
  return id;
}

Registration DatasetRegistry::find(const std::string& id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = registered_.find(id);
  if (found != registered_.end()) return found->second;
  throw NotFound(
      "no dataset is registered as {:?} at {:?}. Runnel contacts no data service, so each process must register the "
      "dataset itself.",
      id, address_);
}

Source shared_by_job(const Arguments& a, DatasetPtr dataset, int64_t sharding_policy) {
  using Counter = std::atomic<int64_t>;
  const auto passes = a.shared_state<Counter>([] { return std::make_shared<Counter>(0); });
  const auto consumer = std::make_shared<const Consumer>(
      Consumer{a.text("address"), a.text("job_name"), sharding_policy, std::move(dataset), passes});
  return {{.open = opener<Consuming>(consumer), .transfer_shared = [passes](Archive& archive) {
             int64_t count = *passes;
             archive.bounded(count, std::numeric_limits<int64_t>::max() / 2);
             *passes = count;
           }}};
}

}  // namespace runnel::datasets
