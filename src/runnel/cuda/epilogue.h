#pragma once

#include "runnel/cuda/kernel.h"

namespace runnel::cuda {

/// The epilogue over a matrix of sums, as a map. Its inputs are `parts` matrices that follow one another in one array
/// and add up to the sums, and then the epilogue's own.
Map epilogue_map(const Epilogue& epilogue, int64_t rows, int64_t columns, int64_t parts = 1);

/// Runs `product`, which takes only its two factors and may keep its packing, and then the epilogue over its output.
Step with_epilogue(Step product, const Epilogue& epilogue, int64_t rows, int64_t columns, const Queue& queue);

/// Source for a kernel that applies the epilogue itself. `EPILOGUE_PARAMETERS` goes among its parameters, and
/// `EPILOGUE(sums, row, column)` gives the results for a `Pack` of `lanes` sums.
std::string epilogue_macros(const Epilogue& epilogue, int64_t columns, int lanes);

bool is_empty(const Epilogue& epilogue);

}  // namespace runnel::cuda
