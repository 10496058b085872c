#pragma once

// What the ops that pick or place slices by index share, whether in a tensor or in a variable.

#include <cstdint>

#include "runnel/graph/op_spec.h"
#include "runnel/graph/operand.h"

namespace runnel {

/// How an update meets the element that is already there.
enum class Combine : uint8_t { replace, add, subtract, multiply, divide, min, max };

/// Whether the op's `bad_indices_policy`, if it has one, is to skip indices that are out of range.
bool ignores_bad_indices(const Attrs& attrs);

/// The shape of the slices of `array` that the last axis of `indices` points to.
Shape picked_shape(const Shape& array, const Shape& indices);

/// The threads to write `bytes` that a `Scatter` will use. Each thread of a scatter reads all its places, and often
/// there is one, so what fits in a core's cache costs more to fetch from another core than to write.
ThreadPool& pool_for_preparing(size_t bytes, ThreadPool& pool);

/// The number of the slice of `array` that each of `count` tuples of `indices` points to, as int64. One that is out of
/// range is an error, or with `ignores_bad` gives -1.
Tensor flat_places(const Tensor& indices, int64_t count, const Shape& array, bool ignores_bad, ThreadPool& pool);

/// Fills `output`, which has the `picked_shape`. A slice whose index is ignored is zeros.
void gather_slices(const Tensor& array, const Tensor& indices, bool ignores_bad, Tensor& output, ThreadPool& pool);

/// The gradient of such a gather, whose indices are input 1, for an array of these int64 `sizes`.
AnyOperand gather_nd_gradient(GradientContext& g, const AnyOperand& sizes);

/// Throws unless `updates` has one slice of `array` for each tuple of `indices`. Any of them may be partly unknown.
void check_tuple_updates(const Shape& array, const Shape& indices, const Shape& updates);

/// Throws unless `updates` is a scalar, or has one row of `array` for each element of `indices`.
void check_row_updates(const Shape& array, const Shape& indices, const Shape& updates);

/// Throws if an update is zero. A `Scatter` that divides integers checks this itself.
void check_divisors(const Tensor& updates);

/// Changes to some slices of an array. All that can be wrong with them is found when they are made, so that an array is
/// never left half changed.
class Scatter {
 public:
  /// The last axis of `indices` spells places along the first axes of `array`. A vector points along the first alone.
  static Scatter at_tuples(Combine combine, const Shape& array, const Tensor& indices, const Tensor& updates,
                           bool ignores_bad, ThreadPool& pool);
  /// Each element of `indices` is a row of `array`. A scalar update is for every element of those rows.
  static Scatter at_rows(Combine combine, const Shape& array, const Tensor& indices, const Tensor& updates,
                         ThreadPool& pool = ThreadPool::serial());

  /// Updates to one place are applied in their order.
  void apply(Tensor& array, ThreadPool& pool) const;

  struct Slices {
    std::span<const int64_t> places;  // Negative for an update that is skipped.
    int64_t width = 0;
    int64_t update_stride = 0;
  };
  /// Applies the updates whose places are from `first` up to but not including `last`.
  using Loop = void (*)(const Slices& slices, const Tensor& updates, Tensor& array, int64_t first, int64_t last);

 private:
  Scatter(Combine combine, Tensor places, int64_t width, const Tensor& updates);

  Tensor places_;
  Slices slices_;
  Tensor updates_;
  Loop loop_;
};

/// How the indices of a `Scatter` are read.
enum class Indexing : uint8_t { rows, tuples };

/// `gather_slices` for a device, from input 0, which has this shape, at input 1.
Stages gather_slices_stages(const ShapeContext& c, const Shape& array);

/// A `Scatter` for a device, whose updates are the input after `indices`. `array` is a stage's result, an input or a
/// variable. Nothing where it has to stay on the CPU.
std::optional<Stages> scatter_stages(const ShapeContext& c, Stages stages, Combine combine, Indexing indexing,
                                     int array, int indices);

/// Gives the first input as the first output, to be changed. It is copied only if something else can see it.
Tensor& output_from_input(KernelContext& c);

/// `source`, or a copy if it shares memory with `target`, as a read of a ref variable does with that variable.
Tensor apart_from(const Tensor& target, const Tensor& source);

}  // namespace runnel
