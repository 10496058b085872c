#pragma once

// The inner loops of matrix products, which are compiled for each instruction set. `T` is float or double.

#include <cstdint>
#include <span>

#include "runnel/compute/primitive.h"

namespace runnel {

/// The rows of a register tile. Six rows of four vectors fill 24 of 32 registers, and six of two fill 12 of 16.
inline constexpr int64_t tile_rows = 6;

/// Where rows start, in elements: from a table, or else evenly spaced.
struct RowOffsets {
  const int64_t* table = nullptr;
  int64_t stride = 0;

  int64_t operator[](int64_t row) const { return table ? table[row] : row * stride; }
};

inline constexpr int64_t single_run[] = {0};

/// The left side of a product. Each row is the same pattern of runs, laid over `data` from the row's own offset.
/// That describes a matrix, its transpose, and the patches of an image without copying them out.
template <class T>
struct LeftRows {
  const T* data = nullptr;
  RowOffsets rows;
  std::span<const int64_t> runs = single_run;
  int64_t run_length = 0;
  int64_t step = 1;  // Between the elements of a run.

  int64_t depth() const { return std::ssize(runs) * run_length; }
};

/// Where sums go, and what is done to them on the way. The arrays are those of `Epilogue`, or null.
template <class T>
struct Target {
  T* data = nullptr;
  RowOffsets rows;
  bool accumulate = false;  // Adds what `data` holds, before anything else.
  Epilogue::Activation activation = Epilogue::Activation::none;
  const T* scale = nullptr;
  const T* bias = nullptr;
  const T* residual = nullptr;
  const T* gate = nullptr;

  /// The part that starts `columns` into the row at `row_offset`.
  Target at(int64_t row_offset, int64_t columns) const {
    Target part = *this;
    part.data += row_offset + columns;
    if (scale) part.scale += columns;
    if (bias) part.bias += columns;
    if (residual) part.residual += row_offset + columns;
    if (gate) part.gate += row_offset + columns;
    return part;
  }
};

/// A matrix with at least one stride that is 1.
template <class T>
struct MatrixView {
  const T* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  MatrixView at(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

/// Memory that will be needed next, which a product fetches little by little as it works. It need not all exist.
struct Upcoming {
  uintptr_t address = 0;
  int64_t bytes = 0;
  /// If not zero, there are `bytes` for each row of the panel, and these are this many bytes apart.
  int64_t stride = 0;
};

/// `count` elements, starting `offset` after `array`.
template <class T>
Upcoming upcoming_elements(const T* array, int64_t offset, int64_t count) {
  return {reinterpret_cast<uintptr_t>(array) + offset * sizeof(T), count * int64_t{sizeof(T)}};
}

/// Any number of rows times one panel: at most `panel_columns` columns, whose rows can be read as whole vectors.
template <class T>
struct PanelProduct {
  LeftRows<T> left;
  const T* panel = nullptr;
  int64_t panel_stride = 0;
  /// If not null, where in the panel each run of the left side starts. Otherwise each follows the one before.
  const int64_t* panel_runs = nullptr;
  Target<T> target;
  int64_t rows = 0;
  int64_t columns = 0;
  Upcoming upcoming;
  /// Fetches each tile of the target while its sums are formed.
  bool prefetch_target = false;
};

template <class T>
struct ProductKernels {
  int64_t lanes;
  int64_t panel_columns;
  void (*multiply)(const PanelProduct<T>& product);
  /// Copies a matrix, and fills each row of the copy with zeros up to a whole vector.
  void (*pack)(const MatrixView<T>& from, int64_t rows, int64_t columns, T* to, int64_t to_stride);
  /// Stores the sum of `count` arrays, which are `stride` apart, as one row.
  void (*sum)(const T* parts, int64_t count, int64_t stride, int64_t columns, const Target<T>& target);
  /// Stores the product of each dense row of a matrix with a vector.
  void (*dot_rows)(const T* matrix, int64_t rows, int64_t depth, const T* vector, T* to);
};

/// Those of the instruction set that is in force.
template <class T>
const ProductKernels<T>& product_kernels();

}  // namespace runnel
