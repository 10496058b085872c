// Ops that find, pick or place slices by lists of indices.

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/index_cast.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/array/top_k.h"
#include "runnel/ops/array/unravel.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

Shape axes_from(const Shape& shape, int64_t first) { return shape.slice(static_cast<int>(first), shape.rank()); }

constexpr int64_t flags_per_word = 64;

/// One bit for each of up to 64 flags.
uint64_t as_bits(std::span<const bool> flags) {
  uint64_t bits = 0;
  if (flags.size() < flags_per_word) {
    for (size_t i = 0; i < flags.size(); ++i) bits |= uint64_t{flags[i]} << i;
    return bits;
  }
#pragma GCC unroll 8
  for (int i = 0; i < flags_per_word; i += 8) {
    uint64_t bytes = 0;
    std::memcpy(&bytes, &flags[i], sizeof(bytes));
    // The product moves the low bit of each byte to a place of its own in the top byte.
    bits |= (bytes & 0x0101010101010101) * 0x0102040810204080 >> 56 << i;
  }
  return bits;
}

/// `std::popcount` is a call where the instruction set is not known to have it.
int64_t count_bits(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555;
  bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333);
  return static_cast<int64_t>(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56);
}

/// The flags that are set, as bits, with the number that come before each word.
class SetFlags {
 public:
  SetFlags(std::span<const bool> flags, ThreadPool& pool) : words_(ceil_div(flags.size(), flags_per_word)) {
    pool.for_ranges(std::ssize(words_), 16, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const std::span<const bool> rest = flags.subspan(i * flags_per_word);
        const uint64_t bits = as_bits(rest.first(std::min<size_t>(rest.size(), flags_per_word)));
        words_[i] = {bits, count_bits(bits)};
      }
    });
    for (Word& word : words_) count_ += std::exchange(word.before, count_);
  }

  int64_t count() const { return count_; }

  /// Fills a row of `positions` for each. `write(number, row)` gives the end of the row.
  template <class Write>
  void list(Tensor& positions, const Write& write, ThreadPool& pool) const {
    const int64_t rank = positions.shape()[1];
    pool.for_ranges(std::ssize(words_), 20 + 2 * positions.size() / std::ssize(words_),
                    [&](int64_t first, int64_t last) {
                      int64_t* next = positions.values<int64_t>().data() + words_[first].before * rank;
                      for (int64_t i = first; i < last; ++i) {
                        for (uint64_t bits = words_[i].bits; bits != 0; bits &= bits - 1) {
                          next = write(i * flags_per_word + std::countr_zero(bits), next);
                        }
                      }
                    });
  }

 private:
  struct Word {
    uint64_t bits;
    int64_t before;
  };

  std::vector<Word> words_;
  int64_t count_ = 0;
};

void where_kernel(KernelContext& c) {
  const Tensor& input = c.input(0);
  const Shape& shape = input.shape();
  const Tensor plain = input.reinterpreted(unquantized(input.dtype()), shape);
  const SetFlags flags(converted(plain, DType::boolean, shape, c.pool()).values<bool>(), c.pool());
  Tensor& positions = c.allocate_output(0, {flags.count(), shape.rank()});
  if (positions.size() == 0) return;
  if (shape.rank() > 1) return flags.list(positions, Unravel(shape), c.pool());
  flags.list(positions, [](int64_t number, int64_t* row) { return std::fill_n(row, 1, number); }, c.pool());
}

/// The shape of the slice of `data` that each element of `indices` stands for.
Shape slice_shape(const Shape& data, const Shape& indices) {
  if (!data.has_rank() || !indices.has_rank()) return Shape::unknown_rank();
  if (data.rank() < indices.rank() || !data.slice(0, indices.rank()).compatible_with(indices)) {
    throw InvalidArgument("the shape {} of the data must start with the shape {} of its indices", data, indices);
  }
  return axes_from(data, indices.rank());
}

int64_t rows_to_hold(const Tensor& indices) {
  if (const int64_t low = lowest_index(indices); low < 0) throw InvalidArgument("index {} must not be negative", low);
  return indices.size() == 0 ? 0 : highest_index(indices) + 1;
}

void stitch_rule(ShapeContext& c) {
  const int count = c.input_count() / 2;
  Shape slice = Shape::unknown_rank();
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) {
    slice = merge(slice, slice_shape(c.shape(count + i), c.shape(i)));
    const Tensor* indices = rows == unknown || c.running() ? nullptr : c.value(i);
    rows = indices ? std::max(rows, rows_to_hold(*indices)) : unknown;
  }
  c.set_output(0, concatenate({rows}, slice));
}

void stitch_kernel(KernelContext& c) {
  const int count = c.input_count() / 2;
  int64_t rows = 0;
  for (int i = 0; i < count; ++i) rows = std::max(rows, rows_to_hold(c.input(i)));
  Tensor& output = c.allocate_output(0, with_size(c.output_shape(0), 0, rows));
  if (output.size() == 0) return;
  const int64_t width = output.size() / rows;
  share_rows(rows, width, output.size(), c.pool(), [&](int64_t first, int64_t last) {
    Tensor owned = output.rows(first, last);
    fill_with(owned, Tensor::zeros(output.dtype(), {}), ThreadPool::serial());
    for (int input = 0; input < count; ++input) {
      with_row_copier(c.input(count + input), output, width, [=, places = c.input(input).values<int32_t>()](auto copy) {
        for (int64_t i = 0; i < std::ssize(places); ++i) {
          if (places[i] >= first && places[i] < last) copy(i, places[i]);
        }
      });
    }
  });
}

// As in TensorFlow, a slice that a later one overwrote still gets its place's gradient.
void stitch_gradient(GradientContext& g) {
  const int count = g.input_count() / 2;
  for (int i = 0; i < count; ++i) {
    if (g.needs(count + i)) g.set(count + i, gather(g.upstream(), g.input(i), 0));
  }
}

void partition_rule(ShapeContext& c) {
  const Shape slice = slice_shape(c.shape(0), c.shape(1));
  const Tensor* parts = c.running() ? nullptr : c.value(1);
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_output(i, concatenate({parts ? std::ranges::count(parts->values<int32_t>(), i) : unknown}, slice));
  }
}

/// Where each of `count` partitions would start if they were laid end to end, and then where the last would end.
std::vector<int64_t> partition_starts(std::span<const int32_t> parts, int count) {
  std::vector<int64_t> starts(count + 1);
  for (const int32_t& part : parts) {
    if (part < 0 || part >= count) {
      throw InvalidArgument("partition {}, at position {}, is out of range for {} partitions", part,
                            &part - parts.data(), count);
    }
    ++starts[part + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

void partition_kernel(KernelContext& c) {
  const auto parts = c.input(1).values<int32_t>();
  const std::vector<int64_t> starts = partition_starts(parts, c.output_count());
  Tensor order(DType::int64, {std::ssize(parts)});
  const std::span<int64_t> rows = order.values<int64_t>();
  std::vector<int64_t> next = starts;
  for (int64_t i = 0; i < std::ssize(parts); ++i) rows[next[parts[i]]++] = i;
  for (int i = 0; i < c.output_count(); ++i) {
    const int64_t size = starts[i + 1] - starts[i];
    Tensor& output = c.allocate_output(i, with_size(c.output_shape(i), 0, size));
    if (output.size() == 0) continue;
    gather_rows(c.input(0), AroundAxis(with_size(output.shape(), 0, std::ssize(parts)), 0),
                rows.subspan(starts[i], size), output, c.pool());
  }
}

void partition_gradient(GradientContext& g) {
  const AnyOperand& parts = g.input(1);
  const AnyOperand positions = reshape(math::range(0, size(parts), 1), shape(parts));
  const auto places = dynamic_partition(positions, parts, {.num_partitions = g.output_count()});
  std::vector<AnyOperand> upstream;
  upstream.reserve(g.output_count());
  for (int i = 0; i < g.output_count(); ++i) upstream.push_back(g.upstream(i));
  g.set(0, reshape(dynamic_stitch(places, upstream), shape(g.input(0))));
}

void top_k_rule(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 1, "input");
  if (c.input_count() > 1) c.with_rank(1, 0, "k");
  const std::optional<int64_t> k = c.input_count() > 1 ? c.index(1) : c.attr<int64_t>("k");
  if (k && (*k < 0 || (input[-1] != unknown && *k > input[-1]))) {
    throw InvalidArgument("k is {}, but must be from 0 to the last size of shape {}", *k, input);
  }
  if (!input.has_rank()) return;
  for (const int output : {0, 1}) c.set_output(output, with_size(input, input.rank() - 1, k.value_or(unknown)));
}

void top_k_kernel(KernelContext& c) {
  const Tensor places = take_top_k(c.input(0), c.output(0), c.pool());
  c.set_output(1, cast_indices(places, c.output_dtype(1), c.pool()));
}

void top_k_gradient(GradientContext& g) {
  const AnyOperand sizes = shape<int64_t>(g.input(0));
  const AnyOperand count = size<int64_t>(g.input(0));
  const AnyOperand starts = math::range(int64_t{0}, count, math::maximum(sizes[{-1}], 1));
  const AnyOperand places =
      reshape(cast<int64_t>(g.output(1)), pack({size<int64_t>(starts), shape<int64_t>(g.output(1))[{-1}]})) +
      expand_dims(starts, 1);
  g.set(0, reshape(math::unsorted_segment_sum(reshape(g.upstream(), {-1}), reshape(places, {-1}), count), sizes));
}

}  // namespace

OpTable index_ops() {
  OpTable table{
      {.name = "Where",
       .shape = [](ShapeContext& c) { c.set_output(0, {unknown, c.shape(0).rank()}); },
       .kernel = plain_kernel(where_kernel),
       .gradient = no_gradient},
      {.name = "DynamicPartition",
       .shape = partition_rule,
       .kernel = plain_kernel(partition_kernel),
       .gradient = partition_gradient},
  };
  for (const char* name : {"DynamicStitch", "ParallelDynamicStitch"}) {
    table.push_back(
        {.name = name, .shape = stitch_rule, .kernel = plain_kernel(stitch_kernel), .gradient = stitch_gradient});
  }
  for (const char* name : {"TopK", "TopKV2"}) {
    table.push_back(
        {.name = name, .shape = top_k_rule, .kernel = plain_kernel(top_k_kernel), .gradient = top_k_gradient});
  }
  return table;
}

}  // namespace runnel
