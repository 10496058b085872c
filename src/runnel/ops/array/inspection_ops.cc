// Ops that check, hash or compare the contents of tensors.

#include <farmhash.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "runnel/compute/step.h"
#include "runnel/graph/call.h"
#include "runnel/ops/array/equal_values.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// `x - x` is zero for a finite number and NaN for any other, so one sum tells.
bool is_all_finite(const Tensor& tensor, ThreadPool& pool) {
  const Expr x = Expr::input(0, tensor.dtype());
  const Map sum{.shape = {tensor.size()},
                .inputs = {{tensor.dtype(), {.strides = {1}}}},
                .outputs = {cast(x - x, DType::float32)},
                .reduction = Map::Reduction{ReduceOp::sum, {true}}};
  float total = 0;
  run_primitive(sum, {tensor.data()}, {&total}, pool);
  return total == 0;
}

/// In TensorFlow's words, which programs search its message for.
std::string non_finite_kinds(const Tensor& tensor, bool tells_signs, ThreadPool& pool) {
  const Tensor wide = converted(tensor, DType::float64, tensor.shape(), pool);
  const auto values = wide.values<double>();
  const bool has_lowest = std::ranges::find(values, -HUGE_VAL) != values.end();
  const bool has_highest = std::ranges::find(values, HUGE_VAL) != values.end();
  std::vector<std::string> kinds;
  if (tells_signs && has_lowest) kinds.emplace_back("-Inf");
  if (tells_signs && has_highest) kinds.emplace_back("+Inf");
  if (!tells_signs && (has_lowest || has_highest)) kinds.emplace_back("Inf");
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) kinds.emplace_back("NaN");
  if (kinds.size() == 3) return "-Inf, +Inf, and NaN";
  return kinds.size() == 2 ? kinds[0] + " and " + kinds[1] : kinds.at(0);
}

OpSpec check_numerics_op(std::string_view name, bool tells_signs) {
  const auto kernel = [tells_signs](const Attrs& attrs) -> Kernel {
    return [tells_signs, message = attrs.get<std::string>("message")](KernelContext& c) {
      const Tensor& input = c.input(0);
      if (!is_all_finite(input, c.pool())) {
        throw InvalidArgument("{} : Tensor had {} values", message, non_finite_kinds(input, tells_signs, c.pool()));
      }
      c.set_output(0, input);
    };
  };
  const auto gradient = [name](GradientContext& g) {
    const std::string message = "in the gradient of: " + g.attr<std::string>("message");
    g.set(0, apply_op(name, {g.upstream()}, {{"message", message}}).outputs[0]);
  };
  return {.name = name, .shape = same_shape_as_input, .kernel = kernel, .gradient = gradient};
}

void fingerprint_rule(ShapeContext& c) {
  c.with_rank(1, 0, "method");
  c.set_output(0, {c.with_min_rank(0, 1, "data")[0], sizeof(uint64_t)});
}

/// A row of several strings is hashed by way of their own hashes.
uint64_t fingerprint_of(std::span<const std::string> row) {
  const auto hash = [](const std::string& text) { return util::Fingerprint64(text.data(), text.size()); };
  if (row.size() == 1) return hash(row[0]);
  std::vector<uint64_t> hashes(row.size());
  std::ranges::transform(row, hashes.begin(), hash);
  return util::Fingerprint64(reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(uint64_t));
}

void fingerprint_kernel(KernelContext& c) {
  const Tensor& data = c.input(0);
  if (const auto& method = c.input(1).item<std::string>(); method != "farmhash64") {
    throw InvalidArgument(R"(there is no method "{}". Use "farmhash64")", method);
  }
  const bool has_strings = data.dtype() == DType::string;
  if (!has_strings && !is_plain(data.dtype())) throw InvalidArgument("a {} has no bytes to hash", data.dtype());
  uint8_t* const output = c.output(0).values<uint8_t>().data();
  const int64_t width = without_axis(data.shape(), 0).size();
  const auto row_bytes = static_cast<int64_t>(width * size_of(data.dtype()));
  c.pool().for_ranges(data.shape()[0], 20 + row_bytes / 4, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) {
      const uint64_t hash =
          has_strings ? fingerprint_of(data.values<std::string>().subspan(row * width, width))
                      : util::Fingerprint64(static_cast<const char*>(data.data()) + row * row_bytes, row_bytes);
      std::memcpy(output + row * sizeof(hash), &hash, sizeof(hash));
    }
  });
}

// EditDistance has two sparse tensors, each as three inputs: indices, values and shape.
constexpr int hypothesis_inputs = 0;
constexpr int truth_inputs = 3;

/// The rank of the sparse tensor whose inputs start at `first`, as a vector's shape.
Shape checked_sparse_rank(const ShapeContext& c, int first) {
  const Shape indices = c.with_rank(first, 2, "indices");
  const Shape values = c.with_rank(first + 1, 1, "values");
  const Shape rank = c.with_rank(first + 2, 1, "a sparse tensor's shape");
  if (!indices.compatible_with({values[0], rank[0]})) {
    throw InvalidArgument("indices has shape {}, but there are {} values and {} axes", indices, values[0], rank[0]);
  }
  return merge(rank, {indices[1]});
}

void edit_distance_rule(ShapeContext& c) {
  const int64_t rank = merge(checked_sparse_rank(c, hypothesis_inputs), checked_sparse_rank(c, truth_inputs))[0];
  if (rank == unknown) return;
  if (rank < 2) throw InvalidArgument("the sparse tensors have rank {}, but need a batch axis and a sequence", rank);
  const Shape hypothesis = c.new_shape(hypothesis_inputs + 2);
  const Shape truth = c.new_shape(truth_inputs + 2);
  Dims dims = Shape::of_rank(rank - 1).dims();
  for (int axis = 0; axis < rank - 1; ++axis) {
    if (hypothesis[axis] != unknown && truth[axis] != unknown) dims[axis] = std::max(hypothesis[axis], truth[axis]);
  }
  c.set_output(0, dims);
}

using Sequence = std::span<const int64_t>;

/// The sequence at each place of `batch`. The entries of one sequence are next to each other.
std::vector<Sequence> sequences_by_place(const Tensor& indices, Sequence symbols, const Shape& batch) {
  std::vector<Sequence> sequences(batch.size());
  const int64_t* index = indices.values<int64_t>().data();
  int64_t previous = unknown;
  for (size_t entry = 0; entry < symbols.size(); ++entry, index += batch.rank() + 1) {
    int64_t place = 0;
    for (int axis = 0; axis < batch.rank(); ++axis) {
      if (index[axis] < 0 || index[axis] >= batch[axis]) {
        throw InvalidArgument("index {}, in row {}, is out of range for axis {} of {}", index[axis], entry, axis,
                              batch);
      }
      place = place * batch[axis] + index[axis];
    }
    const size_t earlier = place == std::exchange(previous, place) ? sequences[place].size() : 0;
    sequences[place] = symbols.subspan(entry - earlier, earlier + 1);
  }
  return sequences;
}

/// Levenshtein's distance by the bit vectors of Myers (1999), for 64 symbols of `a` at a time.
class EditCounter {
 public:
  explicit EditCounter(size_t symbol_count) : places_(symbol_count) {}

  int64_t operator()(Sequence a, Sequence b) {
    constexpr size_t word_bits = 64;
    steps_.assign(b.size(), 1);
    for (size_t start = 0; start < a.size(); start += word_bits) {
      advance(a.subspan(start, std::min(word_bits, a.size() - start)), b);
    }
    return std::accumulate(steps_.begin(), steps_.end(), std::ssize(a));
  }

 private:
  /// Moves `steps_` down the table of distances by one row for each symbol of `block`. The bits of `rises` and `falls`
  /// say where the distance changes down the current column, and those of `gains` and `losses` from the last column.
  void advance(Sequence block, Sequence b) {
    for (size_t i = 0; i < block.size(); ++i) places_[block[i]] |= uint64_t{1} << i;
    const size_t bottom = block.size() - 1;
    uint64_t rises = ~uint64_t{0};
    uint64_t falls = 0;
    for (size_t column = 0; column < b.size(); ++column) {
      const uint64_t top_gain = steps_[column] > 0;
      const uint64_t top_loss = steps_[column] < 0;
      const uint64_t matches = places_[b[column]] | top_loss;
      const uint64_t level = (((matches & rises) + rises) ^ rises) | matches | falls;  // Equal to the cell up and left.
      const uint64_t gains = falls | ~(level | rises);
      const uint64_t losses = rises & level;
      steps_[column] = static_cast<int8_t>((gains >> bottom & 1) - (losses >> bottom & 1));
      falls = (gains << 1 | top_gain) & level;
      rises = (losses << 1 | top_loss) | ~(gains << 1 | top_gain | level);
    }
    for (const int64_t symbol : block) places_[symbol] = 0;
  }

  std::vector<uint64_t> places_;  // For each symbol, where the block has it.
  std::vector<int8_t> steps_;     // How the distance changes from each column to the next.
};

Kernel edit_distance_kernel(const Attrs& attrs) {
  return [normalizes = attrs.get<bool>("normalize")](KernelContext& c) {
    const std::span<float> distances = c.output(0).values<float>();
    const Tensor& guessed = c.input(hypothesis_inputs + 1);
    const std::vector<int64_t> symbols = number_values(guessed, c.input(truth_inputs + 1), c.pool());
    const auto hypotheses =
        sequences_by_place(c.input(hypothesis_inputs), std::span(symbols).first(guessed.size()), c.output_shape(0));
    const auto truths =
        sequences_by_place(c.input(truth_inputs), std::span(symbols).subspan(guessed.size()), c.output_shape(0));
    if (distances.empty()) return;
    const size_t symbol_count = symbols.empty() ? 0 : std::ranges::max(symbols) + 1;
    const auto cycles = static_cast<int64_t>(10 * symbols.size() / distances.size());
    c.pool().for_ranges(std::ssize(distances), cycles, [&](int64_t first, int64_t last) {
      EditCounter count_edits(symbol_count);
      for (int64_t i = first; i < last; ++i) {
        const auto edits = static_cast<float>(count_edits(hypotheses[i], truths[i]));
        distances[i] = normalizes && edits > 0 ? edits / static_cast<float>(truths[i].size()) : edits;
      }
    });
  };
}

}  // namespace

OpTable inspection_ops() {
  return {
      check_numerics_op("CheckNumerics", /*tells_signs=*/false),
      check_numerics_op("CheckNumericsV2", /*tells_signs=*/true),
      {.name = "Fingerprint",
       .shape = fingerprint_rule,
       .kernel = plain_kernel(fingerprint_kernel),
       .gradient = no_gradient},
      {.name = "EditDistance", .shape = edit_distance_rule, .kernel = edit_distance_kernel, .gradient = no_gradient},
  };
}

}  // namespace runnel
