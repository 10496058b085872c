#include "runnel/compute/product/words.h"

#include <algorithm>
#include <cstring>

#include "runnel/base/memory.h"
#include "runnel/compute/product/adapters.h"
#include "runnel/compute/product/matmul.h"

namespace runnel {
namespace {

/// Gives [outer, words of the depth, inner], with zeros after the last elements.
Step prepare_joining(Word word, AroundDepth shape) {
  return {.run = [shape, group = elements_in(word), join = find_join_rows(word)](const StepArgs& args) {
    const int64_t width = int64_t{sizeof(uint32_t)} / group;
    const int64_t word_depth = ceil_div(shape.depth, group);
    const auto* const from = static_cast<const std::byte*>(args.inputs[0]);
    auto* const words = static_cast<uint32_t*>(args.outputs[0]);
    if (shape.inner == 1) {
      return args.pool.for_ranges(shape.outer, 10 + word_depth / 8, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          words[(row + 1) * word_depth - 1] = 0;
          std::memcpy(words + row * word_depth, from + row * shape.depth * width, shape.depth * width);
        }
      });
    }
    args.pool.for_ranges(shape.outer * word_depth, 20 + shape.inner / 4, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t first = row % word_depth * group;
        join(from + (row / word_depth * shape.depth + first) * shape.inner * width,
             std::min(group, shape.depth - first), shape.inner, words + row * shape.inner);
      }
    });
  }};
}

Step with_joined_input(Step step, int input, Word word, AroundDepth shape) {
  const int64_t group = elements_in(word);
  if (group == 1 || shape.depth == 0 || (shape.depth % group == 0 && shape.inner == 1)) return step;
  const size_t bytes = shape.outer * ceil_div(shape.depth, group) * shape.inner * sizeof(uint32_t);
  return with_converted_input(std::move(step), input, {prepare_joining(word, shape), bytes},
                              fmt::format("words of {} from {}", group, shape.depth));
}

}  // namespace

Step from_elements(Step of_words, Word word, AroundDepth left, AroundDepth right) {
  return with_joined_input(with_joined_input(std::move(of_words), 0, word, left), 1, word, right);
}

Step prepare_word_matmul(const MatMul& product, Word word, const StepOptions& options) {
  const int64_t depth = std::max<int64_t>(product.k, 1);
  MatMul of_words = product;
  // Dot products would take the sides of a quad the wrong way round. A product that has a spacing is always tiled.
  const bool is_lopsided = word == Word::byte_quad && product.m == 1 && product.n > 1 && product.transpose_b;
  of_words.k = ceil_div(product.k, elements_in(word));
  for (Dims* strides : {&of_words.a_batch_strides, &of_words.b_batch_strides}) {
    for (int64_t& stride : *strides) stride = stride / depth * of_words.k;
  }
  const auto around = [&](int64_t size, int64_t inner) { return AroundDepth{size / depth / inner, product.k, inner}; };
  if (is_lopsided) of_words.spacing = spacing_of(of_words);
  return from_elements(prepare_real_matmul(of_words, options, *word_kernels(word)), word,
                       around(left_size(product), product.transpose_a ? product.m : 1),
                       around(right_size(product), product.transpose_b ? 1 : product.n));
}

}  // namespace runnel
