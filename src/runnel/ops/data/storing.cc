#include "runnel/ops/data/storing.h"

#include "runnel/ops/data/archive.h"

namespace runnel::datasets {
namespace {

/// After an error in writing, or in finding out what to do, it goes on with the input's elements and keeps none.
class Storing final : public Cursor {
 public:
  Storing(Context& context, std::shared_ptr<const StoragePlan> plan) : plan_(std::move(plan)) {
    if (plan_->choose_shard) choose_shard_.emplace(context, *plan_->choose_shard);
  }

  bool next(Context& context, Element& element) override {
    if (!std::exchange(has_started_, true)) start(context);
    if (!writer_) return stream(context).next(context, element);
    const bool has_element = next_to_write(context, element);
    std::unique_ptr<SnapshotWriter> writer = std::move(writer_);
    if (!has_element) {
      writer->finish();
      return false;
    }
    writer->write(shard_of(context, element), element);
    writer_ = std::move(writer);
    return true;
  }

  void transfer(Archive& archive) override {
    bool is_writing = writer_ != nullptr;
    archive(has_started_, is_writing, replayed_run_);
    if (!has_started_) return;
    if (archive.is_restoring() && !replayed_run_.empty()) reopen(archive.context());
    archive(stream(archive.context()));
    if (!is_writing) return;
    std::unique_ptr<SnapshotWriter> writer = std::move(writer_);
    WriterPlace place = writer ? writer->pause() : WriterPlace();
    archive(place);
    writer_ = writer ? std::move(writer) : resume(place);
  }

 private:
  std::optional<Replay> find(Context& context) const { return plan_->find ? plan_->find(context) : std::nullopt; }

  void start(Context& context) {
    if (std::optional<Replay> replay = find(context)) {
      stream_.emplace(std::move(replay->source), context);
      replayed_run_ = std::move(replay->run);
    } else if (!plan_->should_write || plan_->should_write()) {
      writer_ = std::make_unique<SnapshotWriter>(plan_->writing);
    }
  }

  Stream& stream(Context& context) { return stream_ ? *stream_ : stream_.emplace(plan_->input, context); }

  bool next_to_write(Context& context, Element& element) {
    try {
      return stream(context).next(context, element);
    } catch (const Error& error) {
      if (is_interruption(error)) writer_.reset();
      throw;
    }
  }

  int64_t shard_of(Context& context, const Element& element) const {
    if (!choose_shard_) return 0;
    const Element results = (*choose_shard_)(context, element);
    const bool is_index = results.size() == 1 && results[0].size() == 1 &&
                          (results[0].dtype() == DType::int64 || results[0].dtype() == DType::int32);
    if (!is_index) throw InvalidArgument("shard_func must give one scalar of int64");
    return results[0].as_index();
  }

  void reopen(Context& context) {
    std::optional<Replay> replay = find(context);
    if (!replay || replay->run != replayed_run_) {
      throw FailedPrecondition("the iterator was saved while it read '{}', which has since been removed or rewritten",
                               plan_->writing.folder.path());
    }
    stream_.emplace(std::move(replay->source), context);
  }

  /// Null if the pass need not or cannot be kept. A cache can do without, but a dataset that is being saved cannot.
  std::unique_ptr<SnapshotWriter> resume(const WriterPlace& place) const {
    const WriterOptions& options = plan_->writing;
    const bool is_finished = options.folder.finished().has_value();
    if (is_finished && !options.replaces) return nullptr;
    auto writer = std::make_unique<SnapshotWriter>(options);
    if (writer->resume(place)) return writer;
    if (is_finished || plan_->find) return nullptr;
    throw NotFound("what was written to '{}' before the iterator was saved is gone",
                   options.folder.run_path(place.run));
  }

  std::shared_ptr<const StoragePlan> plan_;
  std::optional<BoundFunction> choose_shard_;
  bool has_started_ = false;
  std::string replayed_run_;  // Empty unless the stream is of an earlier pass.
  std::optional<Stream> stream_;
  std::unique_ptr<SnapshotWriter> writer_;
};

}  // namespace

Source storing(StoragePlan plan) {
  const auto shared = std::make_shared<const StoragePlan>(std::move(plan));
  return {{opener<Storing>(shared), count_from(shared->input)}};
}

}  // namespace runnel::datasets
