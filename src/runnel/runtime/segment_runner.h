#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runnel/runtime/device_stage.h"
#include "runnel/runtime/engine.h"

namespace runnel {

/// A segment, and the latest weights that were derived for it.
class SharedSegment {
 public:
  explicit SharedSegment(Segment segment) : segment_(std::move(segment)), stages_(find_stages(segment_)) {}
  ~SharedSegment();
  SharedSegment(const SharedSegment&) = delete;
  SharedSegment& operator=(const SharedSegment&) = delete;

  const Segment& segment() const { return segment_; }
  bool accepts(std::span<const Tensor> slots) const;
  /// Null if the variables no longer fit the segment.
  std::shared_ptr<const SteadyArrays> current_weights(Engine& engine);
  /// For whoever has the device's turn.
  std::span<DeviceStage> stages() { return stages_; }

 private:
  const Segment segment_;
  std::vector<DeviceStage> stages_;
  std::mutex mutex_;
  std::shared_ptr<const SteadyArrays> weights_;
};

/// Runs one segment, for one run at a time. It keeps the address of each array, so that a steady run takes no lock
/// and only walks the steps.
class SegmentRunner {
 public:
  explicit SegmentRunner(std::shared_ptr<SharedSegment> shared);

  const SharedSegment* shared() const { return shared_.get(); }
  int end() const { return trace_.end; }

  /// Returns false, having done nothing, if the slots or the variables are not what the segment was made for.
  bool try_run(std::span<Tensor> slots, const Run& run);

 private:
  bool bind_weights(Engine& engine);
  bool snapshot_variables();
  void bind_arena(std::byte* arena);
  void bind(ArrayId root, void* address);
  void hold(ArrayId array, Tensor tensor);
  Tensor tensor_of(const View& view) const;
  void bind_device_tensors();
  void run_with_device(const Run& run);
  void run_steps(std::span<const PlannedStep> steps, const Run& run);
  void allocate_for(const PlannedStep& planned);
  const PlannedStep* run_fork(const PlannedStep* first, const Run& run);
  void run_one(const PlannedStep& planned, const Run& run, ThreadPool& pool);
  void run_step(const PlannedStep& planned, ThreadPool& pool);
  void run_update(const PlannedStep& planned, ThreadPool& pool);
  void run_kernel(const PlannedStep& planned, const Run& run);
  void release_held();

  std::shared_ptr<SharedSegment> shared_;
  const Segment& segment_;
  const Trace& trace_;
  std::shared_ptr<const SteadyArrays> weights_;
  std::byte* arena_ = nullptr;
  std::vector<void*> addresses_;        // By array.
  std::vector<const Tensor*> tensors_;  // By array. Null for those in the arena.
  std::vector<Tensor> held_;            // By array.
  std::vector<ArrayId> held_arrays_;
  std::vector<Tensor> kernel_tensors_;
  std::vector<Trace::Variable> changing_variables_;
};

}  // namespace runnel
