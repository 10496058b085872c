#include "runnel/ops/summary/summary_writer.h"

namespace runnel {

EventSink& SummaryWriterResource::sink() const {
  if (!sink_) throw NotFound("summary writer '{}' is not open. Run CreateSummaryFileWriter on it first.", name_);
  return *sink_;
}

void SummaryWriterResource::open(FunctionRef<std::unique_ptr<EventSink>()> make) {
  const std::scoped_lock lock(mutex_);
  if (!sink_) sink_ = make();
}

bool SummaryWriterResource::is_open() const {
  const std::scoped_lock lock(mutex_);
  return sink_ != nullptr;
}

void SummaryWriterResource::close() {
  const std::scoped_lock lock(mutex_);
  EventSink& closing = sink();
  const std::unique_ptr<EventSink> owner = std::move(sink_);  // It is closed even if flushing fails.
  closing.flush();
}

void SummaryWriterResource::write(const Event& event) {
  const std::scoped_lock lock(mutex_);
  sink().write(event);
}

void SummaryWriterResource::write(int64_t step, std::span<const SummaryValue> values) {
  write({.step = step, .kind = Event::Kind::summary, .content = serialize_summary(values)});
}

void SummaryWriterResource::flush() {
  const std::scoped_lock lock(mutex_);
  sink().flush();
}

}  // namespace runnel
