#include "runnel/compute/map/tiling.h"

#include <numeric>

#include "runnel/base/memory.h"

namespace runnel::map {
namespace {

/// Under this many elements, a block costs more to set up than to gather into a larger one.
constexpr int64_t small_block_size = 64;

bool is_reduced(const Map& map, int axis) { return map.reduction && map.reduction->axes[axis]; }

/// Rounds `steps` down, where that leaves any, so that a block is whole groups of vectors, or else whole vectors.
int64_t fit_to_vectors(int64_t steps, int64_t inner_size) {
  for (const int64_t lanes : {256, 128, 16}) {
    const int64_t multiple = lanes / std::gcd(lanes, inner_size);
    if (steps >= multiple) return steps - steps % multiple;
  }
  return steps;
}

}  // namespace

Tiling::Tiling(const Map& map, int64_t max_block_size) : input_strides_(map.inputs.size()) {
  collapse(map, false);
  // With no dense output the axes may come in any order.
  const int first = first_block_axis();
  if (map.outputs.size() == 1 && first > 0 && size_from(first) < small_block_size) collapse(map, true);
  split(has_long_scattered_rows() ? std::min(max_block_size, sizes_.back()) : max_block_size);

  output_strides_.resize(rank());
  for (int axis = 0; axis < rank(); ++axis) output_strides_[axis] = size_from(axis + 1);
  last_run_size_ = size_from(run_start(rank() - 1));
  for (const bool reduced : {true, false}) {
    for (int axis = split_axis_; axis >= 0; --axis) {
      if (reduced_[axis] != reduced || blocks_along(axis) == 1) continue;
      loop_axes_.push_back(axis);
      block_count_ *= blocks_along(axis);
    }
    if (reduced) blocks_per_tile_ = block_count_;
  }
}

void Tiling::collapse(const Map& map, bool reduced_first) {
  sizes_.clear();
  reduced_.clear();
  for (Dims& strides : input_strides_) strides.clear();
  for (const bool early : {true, false}) {
    for (int axis = 0; axis < map.shape.rank(); ++axis) {
      if (map.shape[axis] != 1 && early == (reduced_first && is_reduced(map, axis))) append_axis(map, axis);
    }
  }
  if (!sizes_.empty()) return;
  sizes_.push_back(1);
  reduced_.push_back(false);
  for (Dims& strides : input_strides_) strides.push_back(1);
}

void Tiling::append_axis(const Map& map, int axis) {
  const int64_t size = map.shape[axis];
  bool merges = !sizes_.empty() && reduced_.back() == is_reduced(map, axis);
  for (size_t i = 0; merges && i < map.inputs.size(); ++i) {
    merges = input_strides_[i].back() == map.inputs[i].layout.strides[axis] * size;
  }
  if (!merges) {
    sizes_.push_back(1);
    reduced_.push_back(is_reduced(map, axis));
    for (Dims& strides : input_strides_) strides.push_back(0);
  }
  sizes_.back() *= size;
  for (size_t i = 0; i < map.inputs.size(); ++i) input_strides_[i].back() = map.inputs[i].layout.strides[axis];
}

int Tiling::run_start(int axis) const {
  while (axis > 0 && reduced_[axis - 1] == reduced_[axis]) --axis;
  return axis;
}

int Tiling::first_block_axis() const {
  const int last_run = run_start(rank() - 1);
  return last_run == 0 ? 0 : run_start(last_run - 1);
}

int64_t Tiling::size_from(int axis) const {
  return std::accumulate(sizes_.begin() + axis, sizes_.end(), int64_t{1}, std::multiplies());
}

/// A block of several rows has to gather an input whose rows are not consecutive, and a block of one row does not.
bool Tiling::has_long_scattered_rows() const {
  constexpr int64_t long_row = 256;
  if (rank() < 2 || sizes_.back() < long_row) return false;
  return std::ranges::any_of(input_strides_, [&](const Dims& strides) {
    const int64_t between_rows = strides[rank() - 2];
    return between_rows != 0 && (strides.back() == 0 || (strides.back() == 1 && between_rows != sizes_.back()));
  });
}

void Tiling::split(int64_t max_block_size) {
  const int first = first_block_axis();
  split_axis_ = rank() - 1;
  while (split_axis_ > first && sizes_[split_axis_] <= max_block_size / inner_size_)
    inner_size_ *= sizes_[split_axis_--];
  const int64_t size = sizes_[split_axis_];
  const int64_t room = max_block_size / inner_size_;
  steps_ = size <= room ? size : fit_to_vectors(room, inner_size_);
  blocks_along_split_ = ceil_div(size, steps_);
}

Block Tiling::later_block(int64_t number) const {
  Block block{.start = Dims(split_axis_ + 1)};
  for (const int axis : std::span(loop_axes_.data(), loop_axes_.size() - 1)) {
    block.start[axis] = number % blocks_along(axis);
    number /= blocks_along(axis);
  }
  block.start[loop_axes_.back()] = number;
  block.start.back() *= steps_;
  block.steps = std::min(steps_, sizes_[split_axis_] - block.start.back());
  block.count = block.steps * inner_size_;
  return block;
}

bool Tiling::is_uniform(const Dims& strides) const {
  for (int axis = split_axis_; axis < rank(); ++axis) {
    if (block_size_along(axis) > 1 && strides[axis] != 0) return false;
  }
  return true;
}

bool Tiling::is_dense(const Dims& strides) const {
  for (int axis = split_axis_; axis < rank(); ++axis) {
    if (block_size_along(axis) > 1 && strides[axis] != output_strides_[axis]) return false;
  }
  return true;
}

bool Tiling::is_steady(const Dims& strides) const {
  return std::ranges::all_of(loop_axes_, [&](int axis) { return strides[axis] == 0; });
}

Dims Tiling::total_strides() const {
  Dims strides(rank());
  int64_t stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (reduced_[axis]) continue;
    strides[axis] = stride;
    stride *= sizes_[axis];
  }
  return strides;
}

}  // namespace runnel::map
