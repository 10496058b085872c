// Ops that move elements along axes by amounts that their inputs give.

#include <algorithm>

#include "runnel/api/math.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

void roll_rule(ShapeContext& c) {
  if (c.shape(1).rank() > 1 || c.shape(2).rank() > 1 || !c.shape(1).compatible_with(c.shape(2))) {
    throw InvalidArgument("shift {} and axis {} must be two scalars, or two vectors of one length", c.shape(1),
                          c.shape(2));
  }
  c.set_output(0, c.with_min_rank(0, 1, "input"));
}

/// The sum of the shifts along each axis, brought into the range of its indices.
Dims net_shifts(const Shape& shape, const Dims& shifts, const Dims& axes) {
  Dims net(shape.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], shape.rank());
    if (shape.size() > 0) net[axis] = wrap_index(net[axis] + shifts[i] % shape[axis], shape[axis]);
  }
  return net;
}

/// Each shifted axis from `axis` on cuts the block in two: what moves along, and what comes round to the front.
void roll_block(KernelContext& c, const Dims& shifts, size_t axis, Dims block, Strided from, Strided to) {
  for (; axis < block.size(); ++axis) {
    if (shifts[axis] == 0) continue;
    const int64_t staying = block[axis] - shifts[axis];
    block[axis] = shifts[axis];
    roll_block(c, shifts, axis + 1, block, {from.offset + staying * from.strides[axis], from.strides}, to);
    block[axis] = staying;
    to.offset += shifts[axis] * to.strides[axis];
  }
  StridedCopy(c.output_dtype(0), block, from, to)(c.input(0).data(), c.output(0).data(), c.pool());
}

void roll_kernel(KernelContext& c) {
  const Shape& shape = c.input(0).shape();
  const Dims shifts = net_shifts(shape, c.input(1).as_indices(), c.input(2).as_indices());
  roll_block(c, shifts, 0, shape.dims(), dense_layout(shape), dense_layout(shape));
}

void roll_gradient(GradientContext& g) {
  g.set(0, apply_op("Roll", {g.upstream(), math::neg(g.input(1)), g.input(2)}).outputs[0]);
}

void reverse_sequence_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const int64_t count = c.with_rank(1, 1, "seq_lengths")[0];
  const int64_t batch_axis = c.attr<int64_t>("batch_dim");
  const int64_t step_axis = c.attr<int64_t>("seq_dim");
  if (batch_axis == step_axis || std::min(batch_axis, step_axis) < 0 ||
      (input.has_rank() && std::max(batch_axis, step_axis) >= input.rank())) {
    throw InvalidArgument("batch_dim {} and seq_dim {} must be different axes of shape {}, counted from the front",
                          batch_axis, step_axis, input);
  }
  if (!input.has_rank()) return;
  if (!Shape{count}.compatible_with({input[batch_axis]})) {
    throw InvalidArgument("seq_lengths has {} entries, but axis {} of shape {} needs one each", count, batch_axis,
                          input);
  }
  c.set_output(0, with_size(input, static_cast<int>(batch_axis), std::max(count, input[batch_axis])));
}

/// The axes from one of the two special ones to the other, taken together, number rows. This gives each row's source.
Tensor reversed_rows(const Shape& axes, bool batch_is_first, const Dims& lengths, ThreadPool& pool) {
  Tensor rows(DType::int64, {axes.size()});
  const int64_t last_size = axes[-1];
  const int64_t first_stride = rows.size() / axes[0];
  const int64_t step_stride = batch_is_first ? 1 : first_stride;
  pool.for_ranges(rows.size() / last_size, 2 * last_size,
                  [=, sources = rows.values<int64_t>(), &lengths](int64_t begin, int64_t end) {
                    for (int64_t start = begin * last_size; start < end * last_size; start += last_size) {
                      const int64_t first = start / first_stride;
                      for (int64_t last = 0; last < last_size; ++last) {
                        const int64_t length = lengths[batch_is_first ? first : last];
                        const int64_t step = batch_is_first ? last : first;
                        sources[start + last] =
                            start + last + (step < length ? (length - 1 - 2 * step) * step_stride : 0);
                      }
                    }
                  });
  return rows;
}

Kernel reverse_sequence_kernel(const Attrs& attrs) {
  return [batch_axis = static_cast<int>(attrs.get<int64_t>("batch_dim")),
          step_axis = static_cast<int>(attrs.get<int64_t>("seq_dim"))](KernelContext& c) {
    const Shape& shape = c.input(0).shape();
    const Dims lengths = c.input(1).as_indices();
    for (const int64_t length : lengths) {
      if (length < 0 || length > shape[step_axis]) {
        throw InvalidArgument("a sequence length is {}, but must be from 0 to {}", length, shape[step_axis]);
      }
    }
    Tensor& output = c.output(0);
    if (output.size() == 0) return;
    const auto [first, last] = std::minmax(batch_axis, step_axis);
    const Tensor rows = reversed_rows(shape.slice(first, last + 1), first == batch_axis, lengths, c.pool());
    const Shape folded{AroundAxis(shape, first).outer, rows.size(), AroundAxis(shape, last).inner};
    gather_rows(c.input(0), AroundAxis(folded, 1), rows.values<int64_t>(), output, c.pool());
  };
}

void reverse_sequence_gradient(GradientContext& g) {
  const Attrs axes{{"batch_dim", g.attr<int64_t>("batch_dim")}, {"seq_dim", g.attr<int64_t>("seq_dim")}};
  g.set(0, apply_op("ReverseSequence", {g.upstream(), g.input(1)}, axes).outputs[0]);
}

}  // namespace

OpTable reorder_ops() {
  return {
      {.name = "Roll", .shape = roll_rule, .kernel = plain_kernel(roll_kernel), .gradient = roll_gradient},
      {.name = "ReverseSequence",
       .shape = reverse_sequence_rule,
       .kernel = reverse_sequence_kernel,
       .gradient = reverse_sequence_gradient},
  };
}

}  // namespace runnel
