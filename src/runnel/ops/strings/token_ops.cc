// Ops that break strings into tokens, and that join strings.

#include <algorithm>
#include <bitset>
#include <numeric>
#include <vector>

#include "runnel/ops/math/segments.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

/// To join one more string to another.
constexpr int64_t part_cycles = 30;

using Tokens = std::vector<std::string_view>;

void split_at_bytes(std::string_view text, const std::bitset<256>& delimiters, bool keep_empty, Tokens& tokens) {
  if (delimiters.none() || text.empty()) {
    tokens.resize(tokens.size() + text.size());
    std::ranges::transform(text, tokens.end() - std::ssize(text),
                           [](const char& byte) { return std::string_view(&byte, 1); });
    return;
  }
  for (size_t start = 0, at = 0; at <= text.size(); ++at) {
    if (at < text.size() && !delimiters[static_cast<unsigned char>(text[at])]) continue;
    if (keep_empty || at > start) tokens.push_back(text.substr(start, at - start));
    start = at + 1;
  }
}

// In these two a negative `limit` is none. At the limit, what is left is one more token, even if that is empty.

void split_at_spaces(std::string_view text, int64_t limit, Tokens& tokens) {
  const auto is_space = [](char byte) { return is_ascii_space(byte); };
  for (int64_t cuts = 0; cuts != limit; ++cuts) {
    const auto start = std::find_if_not(text.begin(), text.end(), is_space);
    if (start == text.end()) return;
    const auto end = std::find_if(start, text.end(), is_space);
    tokens.emplace_back(start, end);
    text = {std::find_if_not(end, text.end(), is_space), text.end()};
  }
  tokens.push_back(text);
}

void split_at_separator(std::string_view text, std::string_view separator, int64_t limit, Tokens& tokens) {
  for (int64_t cuts = 0; cuts != limit; ++cuts) {
    const size_t end = text.find(separator);
    if (end == std::string_view::npos) break;
    tokens.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  tokens.push_back(text);
}

/// StringSplit cuts at any byte of its separator, and StringSplitV2 at the whole of it.
class Splitter {
 public:
  explicit Splitter(const Attrs& attrs)
      : cuts_at_bytes_(attrs.find("skip_empty") != nullptr),
        keep_empty_(!attrs.get_or("skip_empty", true)),
        limit_(attrs.get_or<int64_t>("maxsplit", -1)) {}

  /// Appends the tokens of each string, and gives their row splits.
  std::vector<int64_t> split(std::span<const std::string> texts, const std::string& separator, Tokens& tokens) const {
    std::bitset<256> delimiters;
    for (const unsigned char byte : separator) delimiters.set(byte);
    std::vector<int64_t> splits{0};
    for (const std::string& text : texts) {
      if (cuts_at_bytes_) {
        split_at_bytes(text, delimiters, keep_empty_, tokens);
      } else if (separator.empty()) {
        split_at_spaces(text, limit_, tokens);
      } else {
        split_at_separator(text, separator, limit_, tokens);
      }
      splits.push_back(std::ssize(tokens));
    }
    return splits;
  }

  /// The strings are split in blocks, each with a list of its own.
  void operator()(KernelContext& c) const {
    constexpr int64_t block_cycles = 20'000;
    const std::span<const std::string> texts = c.input(0).values<std::string>();
    const int64_t count = std::ssize(texts);
    const int64_t block_size = 1 + block_cycles / TextCost{.each = 20, .per_byte = 3}.typical(texts);
    std::vector<Tokens> blocks((count + block_size - 1) / block_size);
    std::vector<int64_t> splits(count + 1);
    c.pool().run(std::ssize(blocks), [&](int64_t block) {
      const int64_t first = block * block_size;
      Tokens tokens;
      const std::vector<int64_t> own =
          split(texts.subspan(first, std::min(block_size, count - first)), c.input(1).item<std::string>(), tokens);
      for (size_t row = 1; row < own.size(); ++row) splits[first + row] = own[row] - own[row - 1];
      blocks[block] = std::move(tokens);
    });
    std::partial_sum(splits.begin(), splits.end(), splits.begin());
    std::string* const values = output_to_overwrite(c, 1, {splits.back()}).data();
    c.pool().run(std::ssize(blocks), [&](int64_t block) {
      const std::string_view* token = blocks[block].data();
      for (int64_t row = block * block_size; row < std::min(count, (block + 1) * block_size); ++row) {
        for (std::string& value : std::span(values + splits[row], values + splits[row + 1])) {
          assign_part(value, *token++, texts[row]);
        }
      }
    });
    c.set_output(0, sparse_indices_of(splits));
    c.set_output(2, sparse_shape_of(splits));
  }

 private:
  bool cuts_at_bytes_;
  bool keep_empty_;
  int64_t limit_;
};

void split_rule(ShapeContext& c) {
  c.with_rank(0, 1, "input");
  c.with_rank(1, 0, "the separator");
  set_sparse_matrix_shapes(c);
  if (c.running() || !c.value(0) || !c.value(1) || c.value(0)->size() > max_inferred_entries) return;
  Tokens tokens;
  set_sparse_matrix_layout(
      c, Splitter(c.attrs()).split(c.value(0)->values<std::string>(), c.value(1)->item<std::string>(), tokens));
}

Kernel split_kernel(const Attrs& attrs) { return Splitter(attrs); }

class NGrams {
 public:
  explicit NGrams(const Attrs& attrs)
      : separator_(attrs.get<std::string>("separator")),
        left_pad_(attrs.get<std::string>("left_pad")),
        right_pad_(attrs.get<std::string>("right_pad")),
        widths_(attrs.get<std::vector<int64_t>>("ngram_widths")),
        pad_width_(attrs.get<int64_t>("pad_width")),
        keep_short_rows_(attrs.get<bool>("preserve_short_sequences")) {
    constexpr int64_t widest = 1 << 24;
    for (const int64_t width : widths_) {
      if (width < 1 || width > widest) throw InvalidArgument("n-gram width {} is not from 1 to {}", width, widest);
    }
    if (pad_width_ > INT32_MAX) throw InvalidArgument("pad_width {} does not fit 32 bits", pad_width_);
  }

  void operator()(KernelContext& c) const {
    const std::span<const std::string> tokens = c.input(0).values<std::string>();
    const Dims rows = c.input(1).as_indices();
    if (!rows.empty()) check_row_splits(rows, std::ssize(tokens));
    std::vector<int64_t> splits(rows.size());
    // With no tokens at all, TensorFlow does not even pad.
    for (size_t row = 1; row < rows.size() && !tokens.empty(); ++row) {
      splits[row] = splits[row - 1];
      for (const Window& window : windows(rows[row] - rows[row - 1])) splits[row] += window.count;
    }
    c.set_output(1, Tensor::from_indices(c.output_dtype(1), splits, c.input(1).shape()));
    const int64_t total = splits.empty() ? 0 : splits.back();
    std::string* const grams = output_to_overwrite(c, 0, {total}).data();
    if (total == 0) return;
    const int64_t row_count = std::ssize(rows) - 1;
    c.pool().for_ranges(row_count, 60 * (1 + total / row_count), [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        write_row(tokens.subspan(rows[row], rows[row + 1] - rows[row]), grams + splits[row]);
      }
    });
  }

 private:
  /// It slides over a row that has `pad` pads at each end, and has `count` places.
  struct Window {
    int64_t width;
    int64_t pad;
    int64_t count;
  };

  SmallVector<Window, 4> windows(int64_t length) const {
    SmallVector<Window, 4> fitting;
    for (const int64_t width : widths_) {
      const int64_t pad = pad_width_ < 0 ? width - 1 : std::min(pad_width_, width - 1);
      if (const int64_t count = length + 2 * pad - width + 1; count > 0) fitting.push_back({width, pad, count});
    }
    if (fitting.empty() && keep_short_rows_ && length > 0) {
      if (pad_width_ < 0) throw InvalidArgument("keeping a short row needs a pad_width of 0 or more");
      fitting.push_back({length + 2 * pad_width_, pad_width_, 1});
    }
    return fitting;
  }

  void write_row(std::span<const std::string> tokens, std::string* gram) const {
    for (const auto& [width, pad, count] : windows(std::ssize(tokens))) {
      for (int64_t start = -pad; start < count - pad; ++start, ++gram) {
        const auto part = [&](int64_t i) -> const std::string& {
          const int64_t at = start + i;
          return at < 0 ? left_pad_ : at < std::ssize(tokens) ? tokens[at] : right_pad_;
        };
        join_parts(width, part, separator_, *gram);
      }
    }
  }

  std::string separator_;
  std::string left_pad_;
  std::string right_pad_;
  std::vector<int64_t> widths_;
  int64_t pad_width_;
  bool keep_short_rows_;
};

void ngrams_rule(ShapeContext& c) {
  c.with_rank(0, 1, "data");
  c.set_output(0, {unknown});
  c.set_output(1, c.with_rank(1, 1, "data_splits"));
}

void join_rule(ShapeContext& c) {
  Shape shape = Shape::unknown_rank();
  bool all_scalars = true;
  for (int i = 0; i < c.input_count(); ++i) {
    if (c.shape(i).is_scalar()) continue;
    all_scalars = false;
    shape = merge(shape, c.shape(i));
  }
  c.set_output(0, all_scalars ? Shape() : shape);
}

Kernel join_kernel(const Attrs& attrs) {
  return [separator = attrs.get<std::string>("separator")](KernelContext& c) {
    const std::span<std::string> joined = output_to_overwrite(c);
    SmallVector<std::span<const std::string>, 8> inputs;
    for (int input = 0; input < c.input_count(); ++input) inputs.push_back(c.input(input).values<std::string>());
    c.pool().for_ranges(std::ssize(joined), part_cycles * c.input_count(), [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const auto part = [&](int64_t input) -> const std::string& {
          return inputs[input][inputs[input].size() == 1 ? 0 : i];
        };
        join_parts(c.input_count(), part, separator, joined[i]);
      }
    });
  };
}

Dims distinct_axes(const Dims& given, int rank) {
  Dims axes;
  for (const int64_t axis : given) {
    axes.push_back(normalize_axis(axis, rank));
    if (std::ranges::count(axes, axes.back()) > 1) throw InvalidArgument("axis {} is in {} twice", axes.back(), given);
  }
  return axes;
}

void reduce_join_rule(ShapeContext& c) {
  const Shape& input = c.shape(0);
  const bool keep_dims = c.attr<bool>("keep_dims");
  const std::optional<Dims> given = c.indices(1);
  if (!given || !input.has_rank()) {
    if (keep_dims) c.set_output(0, Shape::of_rank(input.rank()));
    return;
  }
  const Dims axes = distinct_axes(*given, input.rank());
  Dims dims;
  for (int axis = 0; axis < input.rank(); ++axis) {
    const bool is_joined = std::ranges::count(axes, axis) > 0;
    if (!is_joined || keep_dims) dims.push_back(is_joined ? 1 : input[axis]);
  }
  c.set_output(0, dims);
}

/// The offset of each combination of places on these axes, of which the first changes fastest.
std::vector<int64_t> offsets_along(const Shape& shape, const Dims& axes) {
  const Dims strides = dense_strides(shape);
  std::vector<int64_t> offsets{0};
  for (const int64_t axis : axes) {
    const size_t earlier = offsets.size();
    for (size_t i = 0; i < earlier * (shape[axis] - 1); ++i) offsets.push_back(offsets[i] + strides[axis]);
  }
  return offsets;
}

Kernel reduce_join_kernel(const Attrs& attrs) {
  return [separator = attrs.get<std::string>("separator")](KernelContext& c) {
    const Tensor& input = c.input(0);
    if (input.size() == 0) return c.set_output(0, zeros<std::string>(c.output_shape(0)));
    const std::span<std::string> joined = output_to_overwrite(c);
    const Dims axes = distinct_axes(c.input(1).as_indices(), input.rank());
    Dims kept_axes;
    for (int axis = input.rank() - 1; axis >= 0; --axis) {
      if (std::ranges::count(axes, axis) == 0) kept_axes.push_back(axis);
    }
    const std::vector<int64_t> steps = offsets_along(input.shape(), axes);
    const std::vector<int64_t> starts = offsets_along(input.shape(), kept_axes);
    const std::string* parts = input.values<std::string>().data();
    c.pool().for_ranges(std::ssize(starts), part_cycles * std::ssize(steps), [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const auto part = [&](int64_t step) -> const std::string& { return parts[starts[i] + steps[step]]; };
        join_parts(std::ssize(steps), part, separator, joined[i]);
      }
    });
  };
}

Kernel segment_join_kernel(const Attrs& attrs) {
  return [separator = attrs.get<std::string>("separator")](KernelContext& c) {
    const std::string* part = c.input(0).values<std::string>().data();
    const Dims ids = c.input(1).as_indices();
    Tensor& output = c.output(0);
    const int64_t count = output.shape()[0];
    for (const int64_t id : ids) {
      if (id < 0 || id >= count) throw InvalidArgument("segment id {} is not in [0, {})", id, count);
      const int64_t width = output.size() / count;
      for (std::string& joined : output.values<std::string>().subspan(id * width, width)) {
        if (!joined.empty()) joined += separator;  // So leading empty strings leave no trace, as in TensorFlow.
        joined += *part++;
      }
    }
  };
}

}  // namespace

OpTable token_ops() {
  return {string_op("StringSplit", split_rule, split_kernel),
          string_op("StringSplitV2", split_rule, split_kernel),
          string_op("StringNGrams", ngrams_rule, [](const Attrs& attrs) -> Kernel { return NGrams(attrs); }),
          string_op("StringJoin", join_rule, join_kernel),
          string_op("ReduceJoin", reduce_join_rule, reduce_join_kernel),
          string_op("UnsortedSegmentJoin", unsorted_segment_rule, segment_join_kernel)};
}

}  // namespace runnel
