#pragma once

// A distribution is written once, and each of its ops says only where the stream comes from.

#include <cstdint>
#include <string_view>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {

/// The number that names Philox in an `alg` input.
inline constexpr int32_t philox_algorithm = 1;

/// Most ops move a stream on by this many blocks for each sample, used or not.
inline constexpr uint64_t blocks_per_sample = 256;

/// Where an op's stream comes from, and where that leaves its other inputs.
struct Seeding {
  enum class Source {
    attributes,       // `seed` and `seed2`, with the position kept by the node.
    seed,             // A pair of integers.
    key_and_counter,  // A key, a counter and an algorithm.
    variable,         // A variable that holds the counter and key, and an algorithm.
    tagged_variable,  // A variable that holds the algorithm, counter and key.
    entropy,
  };

  Source source;
  int source_input = 0;     // The first of the source's inputs.
  int subject_input = 0;    // The result's shape, or the tensor to draw from.
  int parameter_input = 1;  // The first of the distribution's parameters.
};

inline constexpr Seeding by_attributes{.source = Seeding::Source::attributes};
inline constexpr Seeding by_seed{.source = Seeding::Source::seed, .source_input = 1, .parameter_input = 2};
inline constexpr Seeding by_key{.source = Seeding::Source::key_and_counter, .source_input = 1, .parameter_input = 4};
inline constexpr Seeding by_variable{.source = Seeding::Source::variable, .subject_input = 2, .parameter_input = 3};

/// One run of a random op.
class Draw {
 public:
  Draw(KernelContext& c, const Seeding& seeding, const NodeSeeds& seeds) : c_(c), seeding_(seeding), seeds_(seeds) {}

  KernelContext& context() const { return c_; }
  Seeding::Source source() const { return seeding_.source; }
  const Tensor& subject() const { return c_.input(seeding_.subject_input); }
  const Tensor& parameter(int index) const { return c_.input(seeding_.parameter_input + index); }
  Tensor& output() const { return c_.output(0); }

  /// The stream to draw from. A source that has state moves on by `blocks`.
  Philox reserve(uint64_t blocks) const;
  /// The same, for `blocks_per_sample` and each element of the output.
  Philox reserve_for_output() const { return reserve(blocks_per_sample * c_.output_shape(0).size()); }

 private:
  KernelContext& c_;
  const Seeding& seeding_;
  const NodeSeeds& seeds_;
};

/// Calls `fill.operator()<Real>(tensor)` to make an output of floats. The 16-bit ones are drawn as `float` and rounded.
template <class Fill>
void fill_widened(const Draw& draw, const Fill& fill) {
  KernelContext& c = draw.context();
  const DType dtype = c.output_dtype(0);
  if (!Floats::dtypes.contains(dtype)) throw_unsupported(dtype, Floats::dtypes);
  if (dtype == DType::float64) return fill.template operator()<double>(c.output(0));
  if (dtype == DType::float32) return fill.template operator()<float>(c.output(0));
  Tensor wide(DType::float32, c.output_shape(0));
  fill.template operator()<float>(wide);
  c.set_output(0, converted(wide, dtype, wide.shape(), c.pool()));
}

struct Distribution {
  /// The shape rule, less the checks of the source's inputs.
  void (*shape)(ShapeContext&, const Seeding&);
  void (*draw)(const Draw&);
  void (*gradient)(GradientContext&, const Seeding&) = nullptr;
  /// For a device: what `draw` does, given the array that holds the start of the stream.
  void (*add_stages)(const ShapeContext&, int stream, Stages&) = nullptr;
  DTypeSet staged_types = floats;
};

OpSpec random_op(std::string_view name, const Distribution& distribution, const Seeding& seeding);

/// The rule of an op that is given its result's shape, which must end with the shape that its parameters broadcast to.
void broadcast_parameters_rule(ShapeContext& c, const Seeding& seeding);

/// Throws `InvalidArgument` unless the input may be a vector of `length` elements.
void check_length(const ShapeContext& c, int input, int64_t length, std::string_view what);

}  // namespace runnel
