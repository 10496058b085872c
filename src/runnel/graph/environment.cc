#include "runnel/graph/environment.h"

#include "runnel/graph/recording.h"

namespace runnel {
namespace {

thread_local OpRecorder* innermost_recorder = nullptr;

}  // namespace

bool is_recording() { return innermost_recorder != nullptr; }

OpRecorder::OpRecorder() : outer_(std::exchange(innermost_recorder, this)) {}

OpRecorder::~OpRecorder() {
  // Recorders on the heap may end in any order.
  OpRecorder** link = &innermost_recorder;
  while (*link && *link != this) link = &(*link)->outer_;
  if (*link) *link = outer_;
}

void OpRecorder::record_in_all(const Op& op, const Attrs& attrs, std::span<const AnyOperand> inputs,
                               std::span<const AnyOperand> outputs) {
  for (OpRecorder* recorder = innermost_recorder; recorder; recorder = recorder->outer_) {
    recorder->record(op, attrs, inputs, outputs);
  }
}

}  // namespace runnel
