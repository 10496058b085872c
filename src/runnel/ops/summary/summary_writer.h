#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "runnel/base/function_ref.h"
#include "runnel/formats/events.h"

namespace runnel {

/// Where a summary writer's events go. One thread calls it at a time.
class EventSink {
 public:
  virtual ~EventSink() = default;
  virtual void write(const Event& event) = 0;
  virtual void flush() = 0;
};

/// What the handle of `SummaryWriter` names: `c.object<SummaryWriterResource>(i)`. While it is not open, all but `open`
/// and `is_open` throw `NotFound`.
class SummaryWriterResource final : public Object {
 public:
  explicit SummaryWriterResource(std::string name) : name_(std::move(name)) {}

  std::string kind() const override { return "summary writer"; }

  /// Does nothing if it is open already.
  void open(FunctionRef<std::unique_ptr<EventSink>()> make);
  bool is_open() const;
  void close();

  void write(const Event& event);
  /// One event with these values, such as `{.tag = "loss", .content = 0.5F}` or those of summary_values.h.
  void write(int64_t step, std::span<const SummaryValue> values);
  void flush();

 private:
  EventSink& sink() const;

  std::string name_;
  mutable std::mutex mutex_;
  std::unique_ptr<EventSink> sink_;
};

}  // namespace runnel
