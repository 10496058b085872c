// Ops that treat the values along the last axis as sets, and ops that count how often each is there.

#include <algorithm>
#include <cctype>
#include <iterator>
#include <numeric>
#include <string>
#include <vector>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/sparse/coo.h"

namespace runnel {
namespace {

/// The rows of a tensor that hold something, in order. A row's index leaves out the last axis.
struct Sets {
  IndexMatrix rows;
  Places splits;
  Tensor values;
  Dims outer_sizes;
};

Dims outer_sizes_of(Dims sizes) {
  if (sizes.size() < 2) throw InvalidArgument("a tensor of sets needs two axes or more, but has shape {}", sizes);
  sizes.pop_back();
  return sizes;
}

Sets dense_sets(const Tensor& dense) {
  const Dims outer = outer_sizes_of(dense.shape().dims());
  const int64_t count = dense.size() == 0 ? 0 : dense.size() / dense.shape()[-1];
  return {IndexMatrix(first_indices(outer, count)), even_splits(count, dense.shape()[-1]), dense, outer};
}

Sets sparse_sets(const KernelContext& c, int first_input, bool validates) {
  const Coo given = Coo::checked(c, first_input);
  const Dims outer = outer_sizes_of(given.sizes);
  if (validates) given.indices.check_rising();
  const Coo sparse = validates ? given : given.sorted(c.pool());
  const IndexMatrix rows = sparse.indices.along(0, sparse.rank() - 1);
  Places splits = Groups(rows).firsts;
  const IndexMatrix distinct(picked(rows.tensor(), splits, c.pool()));
  splits.push_back(sparse.count());
  return {distinct, std::move(splits), sparse.values, outer};
}

/// Each set's members, sorted and without repeats. `Key` is `int64_t` for any integer, or else `std::string_view`.
template <class Key>
class Members {
 public:
  Members(const Sets& sets, ThreadPool& pool) : starts_(sets.splits), ends_(sets.rows.count()) {
    if constexpr (std::is_integral_v<Key>) {
      const Tensor wide = converted(sets.values, DType::int64, sets.values.shape(), pool);
      keys_.assign(wide.values<int64_t>().begin(), wide.values<int64_t>().end());
    } else {
      keys_.assign(sets.values.values<std::string>().begin(), sets.values.values<std::string>().end());
    }
    const int64_t cycles = 50 * mean_row_length(starts_);
    pool.for_ranges(sets.rows.count(), cycles, [&](int64_t first, int64_t last) {
      for (int64_t set = first; set < last; ++set) {
        const auto begin = keys_.begin() + starts_[set];
        const auto end = keys_.begin() + starts_[set + 1];
        std::sort(begin, end);
        ends_[set] = std::unique(begin, end) - keys_.begin();
      }
    });
  }

  std::span<const Key> operator[](int64_t set) const {
    if (set == absent) return {};
    return {keys_.data() + starts_[set], keys_.data() + ends_[set]};
  }

 private:
  std::vector<Key> keys_;
  const Places& starts_;
  Places ends_;
};

template <class Body>
void dispatch_key(DType dtype, const Body& body) {
  dtype == DType::string ? body.template operator()<std::string_view>() : body.template operator()<int64_t>();
}

/// Which members a set operation keeps.
struct SetOperation {
  static SetOperation named(std::string name) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name == "a-b") return {.only_in_a = true};
    if (name == "b-a") return {.only_in_b = true};
    if (name == "intersection") return {.in_both = true};
    if (name == "union") return {true, true, true};
    throw InvalidArgument("set_operation is {:?}. Use a-b, b-a, intersection or union.", name);
  }

  template <class Key>
  void append(std::span<const Key> a, std::span<const Key> b, std::vector<Key>& result) const {
    size_t i = 0;
    size_t j = 0;
    while (i < a.size() && j < b.size()) {
      const auto order = a[i] <=> b[j];
      if (std::is_lt(order) ? only_in_a : (std::is_gt(order) ? only_in_b : in_both)) {
        result.push_back(std::min(a[i], b[j]));
      }
      if (std::is_lteq(order)) ++i;
      if (std::is_gteq(order)) ++j;
    }
    if (only_in_a) result.insert(result.end(), a.begin() + i, a.end());
    if (only_in_b) result.insert(result.end(), b.begin() + j, b.end());
  }

  bool only_in_a = false;
  bool only_in_b = false;
  bool in_both = false;
};

Tensor tensor_of(const std::vector<int64_t>& keys, DType dtype, ThreadPool& pool) {
  const Shape shape{std::ssize(keys)};
  return converted(Tensor::wrap(std::span(keys), shape), dtype, shape, pool).retained();
}

Tensor tensor_of(const std::vector<std::string_view>& keys, DType dtype, ThreadPool& /*pool*/) {
  Tensor texts(dtype, {std::ssize(keys)});
  std::ranges::copy(keys, texts.values<std::string>().begin());
  return texts;
}

void combine_sets(KernelContext& c, const Sets& a, const Sets& b, SetOperation operation) {
  if (a.outer_sizes != b.outer_sizes) {
    throw InvalidArgument("the operands' shapes may differ only in the last axis, but start with {} and {}",
                          a.outer_sizes, b.outer_sizes);
  }
  const Merged rows(a.rows, b.rows);
  Places splits{0};
  Tensor values;
  dispatch_key(a.values.dtype(), [&]<class Key>() {
    const Members<Key> in_a(a, c.pool());
    const Members<Key> in_b(b, c.pool());
    std::vector<Key> kept;
    for (size_t row = 0; row < rows.from_a.size(); ++row) {
      operation.append(in_a[rows.from_a[row]], in_b[rows.from_b[row]], kept);
      splits.push_back(std::ssize(kept));
    }
    values = tensor_of(kept, a.values.dtype(), c.pool());
  });
  Dims sizes = a.outer_sizes;
  sizes.push_back(longest_row(splits));
  Coo{IndexMatrix(indices_within_rows(rows.indices, splits)), values, sizes}.set_outputs(c);
}

/// A dense operand is one input and a sparse one three, and the dense ones come first.
OpSpec set_op(std::string_view name, int dense_operands) {
  const int second = dense_operands > 0 ? 1 : 3;
  const auto rule = [=](ShapeContext& c) {
    const auto rank_of = [&](int input) {
      return input < dense_operands ? c.with_min_rank(input, 2, "a dense operand").rank() : CooSizes::of(c, input).rank;
    };
    CooSizes{unknown, common_rank(rank_of(0), rank_of(second))}.set_outputs(c);
  };
  const auto kernel = [=](const Attrs& attrs) -> Kernel {
    const SetOperation operation = SetOperation::named(attrs.get<std::string>("set_operation"));
    return [=, validates = attrs.get<bool>("validate_indices")](KernelContext& c) {
      const auto sets_of = [&](int input) {
        return input < dense_operands ? dense_sets(c.input(input)) : sparse_sets(c, input, validates);
      };
      combine_sets(c, sets_of(0), sets_of(second), operation);
    };
  };
  return {.name = name, .shape = rule, .kernel = kernel, .gradient = no_gradient};
}

Kernel set_size_kernel(const Attrs& attrs) {
  return [validates = attrs.get<bool>("validate_indices")](KernelContext& c) {
    const Sets sets = sparse_sets(c, 0, validates);
    Tensor sizes = Tensor::zeros(DType::int32, sets.outer_sizes);
    const Places places = sets.rows.offsets(dense_strides(sizes.shape()));
    dispatch_key(sets.values.dtype(), [&]<class Key>() {
      const Members<Key> members(sets, c.pool());
      for (int64_t set = 0; set < sets.rows.count(); ++set) {
        sizes.values<int32_t>()[places[set]] = static_cast<int32_t>(members[set].size());
      }
    });
    c.set_output(0, std::move(sizes));
  };
}

/// Values to count, each in a row. If there is no `row_count`, they are all in one and the result is a vector.
struct Tally {
  Tensor values;
  Places rows;
  std::optional<int64_t> row_count;
};

Tally dense_tally(const KernelContext& c) {
  const Tensor& values = c.input(0);
  if (values.rank() == 1) return {values};
  return {values, row_ids_of(even_splits(values.size() == 0 ? 0 : values.shape()[0], values.shape()[1])),
          values.shape()[0]};
}

Tally sparse_tally(const KernelContext& c) {
  const Coo sparse = Coo::checked(c, 0);
  if (sparse.rank() == 0) throw InvalidArgument("the input must have an axis, but its dense shape is empty");
  if (sparse.rank() == 1) return {sparse.values};
  return {sparse.values, sparse.indices.along(0, 1).offsets({1}), sparse.sizes[0]};
}

Tally ragged_tally(const KernelContext& c) {
  const std::span<const int64_t> splits = c.input(0).values<int64_t>();
  check_row_splits(splits, c.input(1).size());
  return {c.input(1), row_ids_of(splits), std::ssize(splits) - 1};
}

class Counter {
 public:
  Counter(const Attrs& attrs, Tally (*read)(const KernelContext&))
      : read_(read),
        min_length_(attrs.get<int64_t>("minlength")),
        max_length_(attrs.get<int64_t>("maxlength")),
        is_binary_(attrs.get<bool>("binary_output")) {}

  void operator()(KernelContext& c) const {
    const Tally tally = read_(c);
    const Tensor& weights = c.input(c.input_count() - 1);
    if (tally.row_count == 0) throw InvalidArgument("the input must have a row or more");
    if (weights.size() > 0 && weights.shape() != tally.values.shape()) {
      throw InvalidArgument("weights of shape {} must be empty or suit values of shape {}", weights.shape(),
                            tally.values.shape());
    }
    const Bins bins = bins_of(tally);
    const Groups groups(bins.indices);
    const Tensor one = converted(scalar(1), weights.dtype(), {}, c.pool());
    Tensor counts = Tensor::zeros(weights.dtype(), {groups.count()});
    const Tensor shares =
        is_binary_ || weights.size() == 0 ? one : picked(weights.reshaped({weights.size()}), bins.counted, c.pool());
    scatter_entries(is_binary_ ? Combine::replace : Combine::add, shares, groups.of_entry, counts, c.pool());
    const Dims sizes = tally.row_count ? Dims{*tally.row_count, bins.length} : Dims{bins.length};
    Coo{IndexMatrix(picked(bins.indices.tensor(), groups.firsts, c.pool())), counts, sizes}.set_outputs(c);
  }

 private:
  struct Bins {
    Places counted;       // The values that are not too large.
    IndexMatrix indices;  // Where in the result each of those is counted.
    int64_t length;
  };

  Bins bins_of(const Tally& tally) const {
    const Dims values = tally.values.as_indices();
    Tensor indices(DType::int64, {std::ssize(values), tally.row_count ? 2 : 1});
    int64_t* written = indices.values<int64_t>().data();
    Places counted;
    int64_t greatest = 0;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] < 0) throw InvalidArgument("the values must not be negative, but value {} is {}", i, values[i]);
      if (max_length_ >= 0 && values[i] >= max_length_) continue;
      if (tally.row_count) *written++ = tally.rows[i];
      *written++ = values[i];
      counted.push_back(i);
      greatest = std::max(greatest, values[i]);
    }
    const IndexMatrix used(indices.rows(0, std::ssize(counted)));
    return {std::move(counted), used, max_length_ >= 0 ? max_length_ : std::max(add_sizes(greatest, 1), min_length_)};
  }

  Tally (*read_)(const KernelContext&);
  int64_t min_length_;
  int64_t max_length_;
  bool is_binary_;
};

int64_t dense_count_rank(const ShapeContext& c) {
  const int rank = c.with_min_rank(0, 1, "values").rank();
  if (rank > 2) throw InvalidArgument("values must be a vector or a matrix, not of shape {}", c.shape(0));
  return rank;
}

int64_t sparse_count_rank(const ShapeContext& c) { return std::min<int64_t>(CooSizes::of(c, 0).rank, 2); }

OpSpec count_op(std::string_view name, int64_t (*result_rank)(const ShapeContext&),
                Tally (*read)(const KernelContext&)) {
  return {.name = name,
          .shape = [=](ShapeContext& c) { CooSizes{unknown, result_rank(c)}.set_outputs(c); },
          .kernel = [=](const Attrs& attrs) -> Kernel { return Counter(attrs, read); }};
}

}  // namespace

OpTable set_ops() {
  return {set_op("DenseToDenseSetOperation", 2),
          set_op("DenseToSparseSetOperation", 1),
          set_op("SparseToSparseSetOperation", 0),
          {.name = "SetSize",
           .shape = [](ShapeContext& c) { CooSizes::of(c, 0); },
           .kernel = set_size_kernel,
           .gradient = no_gradient},
          count_op("DenseCountSparseOutput", dense_count_rank, dense_tally),
          count_op("SparseCountSparseOutput", sparse_count_rank, sparse_tally),
          count_op("RaggedCountSparseOutput", [](const ShapeContext&) { return int64_t{2}; }, ragged_tally)};
}

}  // namespace runnel
