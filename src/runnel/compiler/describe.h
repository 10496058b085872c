#pragma once

// What a profile says about a task.

#include <string>

#include "runnel/compiler/trace.h"

namespace runnel {

/// The primitive with its sizes, or else the op's name.
std::string describe_work(const Task& task);

/// The arithmetic of a product by its plain definition, and zero for anything else.
double count_flops(const Task& task);

/// The size of the task's inputs and outputs.
double count_bytes(const Trace& trace, const Task& task);

}  // namespace runnel
