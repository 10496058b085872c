#pragma once

// Descriptions of work on dense arrays of known shapes. An op says which one it is, the compiler fuses them, and a
// device turns each into a step. A primitive has numbered inputs and outputs, in the order that its comment gives.

#include <array>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "runnel/compute/expr.h"
#include "runnel/tensor/shape.h"

namespace runnel {

/// Where each point of a shape lies in an array, in elements. A stride may be zero or negative.
struct Strided {
  int64_t offset = 0;
  Dims strides;

  friend bool operator==(const Strided&, const Strided&) = default;
};

/// Reads a dense array of shape `from` at each point of `to`, by NumPy's broadcasting.
Strided broadcast_strides(const Shape& from, const Shape& to);

/// How a reduction combines its elements.
enum class ReduceOp : uint8_t { sum, mean, product, max, min, all, any };

/// Evaluates recipes at each point of `shape`. Input `i` of the recipes is read through `inputs[i]`, and each recipe
/// gives one dense output. An output may be the same memory as a dense input of the same element width: at each point,
/// every input is read before any output is written.
struct Map {
  struct Input {
    DType dtype;
    Strided layout;
  };
  struct Reduction {
    ReduceOp op;
    SmallVector<bool, 8> axes;  // Whether each axis of `shape` is reduced.
  };

  Shape shape;
  std::vector<Input> inputs;
  std::vector<Expr> outputs;
  /// Applies to the last output alone, which then overlaps no input.
  std::optional<Reduction> reduction;
};

/// Gathers a dense output of `shape` from one input of any type: a slice, transposition, tiling or reversal.
struct Copy {
  DType dtype;
  Shape shape;
  Strided from;
};

/// Surrounds one input of any type with zeros.
struct ZeroPad {
  DType dtype;
  Shape input;
  Dims before;
  Dims after;
};

/// Puts matrices of any type side by side, each with `rows` rows.
struct Concat {
  DType dtype;
  int64_t rows = 0;
  Dims widths;  // One for each input.
};

/// What a float32 product does to each sum as it stores it, in the order of these fields. Each flag that is set adds
/// one input after the product's two, in the same order.
struct Epilogue {
  enum class Activation : uint8_t { none, relu, relu6 };

  bool scale = false;     // Times a vector along the last axis.
  bool bias = false;      // Plus a vector along the last axis.
  bool residual = false;  // Plus an array of the output's shape, which does not overlap it.
  Activation activation = Activation::none;
  bool gate = false;  // Zero where an array of the output's shape is not above zero: the gradient of Relu.
};

/// Inputs `a` ([m, k], or [k, m] if transposed) and `b` ([k, n], or [n, k]); the output is `batch` + [m, n].
struct MatMul {
  /// Where matrices lie that are not dense, in elements. Only the CPU's float and double products take this.
  struct Spacing {
    int64_t a_offset = 0;
    int64_t a_row_stride = 0;  // Between rows as they are stored, whether transposed or not.
    int64_t b_offset = 0;
    int64_t b_row_stride = 0;
    int64_t output_row_stride = 0;
    Dims output_batch_strides;
  };

  DType dtype;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  Shape batch;
  Dims a_batch_strides;  // In elements, and zero along an axis that is broadcast.
  Dims b_batch_strides;
  Epilogue epilogue;
  std::optional<Spacing> spacing;
};

/// One spatial axis of a sliding window. What lies outside the input, before or after it, is padding.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
};

/// Depth, height and width. A 2-D window leaves the first as it is.
using Window = std::array<WindowAxis, 3>;

/// Channels are last. The filter is the window's sizes + [input_channels / groups, output_channels].
struct Conv {
  enum class Pass : uint8_t {
    forward,          // (x, filter) -> y
    input_gradient,   // (dy, filter) -> dx
    filter_gradient,  // (x, dy) -> dfilter, with no epilogue
  };

  DType dtype;
  Pass pass = Pass::forward;
  int64_t batch = 0;
  int64_t input_channels = 0;
  int64_t output_channels = 0;
  int64_t groups = 1;
  Window window;
  Epilogue epilogue;
};

/// Channels are last. Padding counts towards neither a maximum nor an average.
struct Pool {
  enum class Pass : uint8_t {
    max,               // (x) -> y
    max_gradient,      // (x, dy) -> dx
    average,           // (x) -> y
    average_gradient,  // (dy) -> dx
  };

  DType dtype;
  Pass pass = Pass::max;
  int64_t batch = 0;
  int64_t channels = 0;
  Window window;
  /// For `max_gradient`: dx is zero where x is not above zero, which is the gradient of a Relu that made x.
  bool gate_by_input = false;
};

/// Over each row of one input.
struct Softmax {
  DType dtype;
  int64_t rows = 0;
  int64_t columns = 0;
  bool log = false;
};

/// (logits, the class of each row) -> (the loss of each row, its gradient). It fails on a class that is out of range.
struct CrossEntropy {
  DType dtype;
  DType label_dtype;
  int64_t rows = 0;
  int64_t classes = 0;
};

/// (tables, picks) -> rows. The tables, of any plain type, are [batches, tables, length, width]. The picks are int64
/// [batches, count], each a row of a table, or negative for a row of zeros. The result is [batches, tables, count,
/// width].
struct PickRows {
  DType dtype;
  int64_t batches = 1;
  int64_t tables = 1;
  int64_t length = 0;
  int64_t count = 0;
  int64_t width = 0;
};

/// (table, updates, moves) -> table, which may be the same memory as the first. The table is [length, width], the
/// updates are [count, width], and there is a `Move` for each of those. All that go to one row are next to each other,
/// so that no two threads meet and the order of the arithmetic is fixed.
struct PlaceRows {
  struct Move {
    int64_t to;
    int64_t from;
    /// How many moves go to the same row, if this is the first of them. Otherwise, or to leave them out, it is zero.
    int64_t run;
  };

  DType dtype;
  int64_t length = 0;
  int64_t count = 0;
  int64_t width = 0;
  /// An element's new value, from its old one and the update, which are inputs 0 and 1.
  Expr combine;
};

/// (the key, stream and position of Philox as uint64[3]) -> `count` floats, or uniform integers of 32 or 64 bits.
struct RandomFill {
  enum class Kind : uint8_t { uniform, normal, truncated_normal };

  DType dtype;
  Kind kind = Kind::uniform;
  int64_t count = 0;
  /// The random bits in a uniform float32.
  int bits = 23;
};

/// Work on raw buffers that the compiler can fuse and a device can run.
using Primitive = std::variant<Map, Copy, ZeroPad, Concat, MatMul, Conv, Pool, Softmax, CrossEntropy, PickRows,
                               PlaceRows, RandomFill>;

}  // namespace runnel
