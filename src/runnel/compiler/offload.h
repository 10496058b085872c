#pragma once

// Moves a segment's steps to a device, and puts in the copies that this takes.

#include <optional>
#include <vector>

#include "runnel/compiler/segment.h"

namespace runnel {

/// For each task, its step on the device, or nothing if it stays on the host. `options` has an entry for each task.
/// A variable is written either only on the device or only on the host.
std::vector<std::optional<Step>> prepare_on_device(const Trace& trace, std::span<const StepOptions> options,
                                                   Device& device, ThreadPool& pool);

/// Makes each float32 product and convolution work in `precision`, between casts.
void narrow_products(Trace& trace, DType precision);

/// Chooses where each output goes. The program's own results come to the host unless they are `for_eager`.
void choose_sides_of_outputs(Trace& trace, const Program& program, const Device& device, bool for_eager);

/// Whether the op takes a `DeviceTensor` of floats as its first input. It then gives one.
bool takes_device_tensor(const Instruction& instruction, const Device& device);

/// Leaves each step with only the arrays of its own side, and the device's steps in as few stages as it can.
void add_transfers(Segment& segment);

/// Copies the contents of a variable on the device that are needed after it may have changed.
void add_snapshots(Segment& segment);

/// One line for each step of a run: where it runs, what it does, and for which node.
std::string describe_placement(const Segment& segment);

}  // namespace runnel
