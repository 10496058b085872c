// Products of sparse matrices with dense ones and with one another. Transposes are made first, so that every product
// runs along rows.

#include <algorithm>
#include <bit>
#include <numeric>
#include <string>
#include <vector>

#include "runnel/compute/weighted_rows.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/sparse/csr.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// What is done to a factor before the product, or to the product after. Doing it twice undoes it, and it is also what
/// carries a gradient back.
struct Form {
  static Form of_factor(const Attrs& attrs, const std::string& factor) {
    const bool is_transposed = attrs.get_or("transpose_" + factor, false);
    const bool is_adjoint = attrs.get<bool>("adjoint_" + factor);
    if (is_transposed && is_adjoint) throw InvalidArgument("set only one of transpose_{0} and adjoint_{0}", factor);
    return {is_transposed || is_adjoint, is_adjoint};
  }

  Shape of(const Shape& shape) const { return transposes ? transposed_shape(shape) : shape; }
  Csr of(const Csr& matrices, ThreadPool& pool) const {
    return transposes ? matrices.transposed(conjugates, pool) : matrices;
  }
  Tensor of(const Tensor& dense, ThreadPool& pool) const {
    const Tensor moved = transposes ? with_axis_moved(dense, dense.rank() - 1, dense.rank() - 2, pool) : dense;
    return conjugates ? conjugated(moved, pool) : moved;
  }
  AnyOperand of(const AnyOperand& dense) const {
    return of_values(transposes ? apply_op("Einsum", {dense}, {{"equation", "...ij->...ji"}}).outputs[0] : dense);
  }
  AnyOperand of_values(const AnyOperand& values) const { return conjugates ? conjugate(values) : values; }
  AnyOperand of_csr(const AnyOperand& matrices, DType dtype) const {
    if (!transposes) return matrices;
    return apply_op("SparseMatrixTranspose", {matrices}, {{"type", dtype}, {"conjugate", conjugates}}).outputs[0];
  }

  bool transposes;
  bool conjugates;
};

struct Forms {
  explicit Forms(const Attrs& attrs)
      : a(Form::of_factor(attrs, "a")),
        b(Form::of_factor(attrs, "b")),
        output{attrs.get_or("transpose_output", false), attrs.get_or("conjugate_output", false)} {}

  /// If it `broadcasts`, a batch of one matrix serves any other.
  Shape product_shape(const Shape& given_a, const Shape& given_b, bool broadcasts = false) const {
    const Shape any = Shape::of_rank(common_rank(checked_matrices(given_a).rank(), checked_matrices(given_b).rank()));
    if (!any.has_rank()) return any;
    const Shape left = a.of(merge(given_a, any));
    const Shape right = b.of(merge(given_b, any));
    if (!Shape{left[-1]}.compatible_with({right[-2]})) {
      throw InvalidArgument("cannot multiply {} by {}, which are the shapes after any transposition", left, right);
    }
    const Shape left_batch = left.slice(0, any.rank() - 2);
    const Shape right_batch = right.slice(0, any.rank() - 2);
    const Shape batch = broadcasts ? broadcast(left_batch, right_batch) : merge(left_batch, right_batch);
    return output.of(concatenate(batch, {left[-2], right[-1]}));
  }

  Form a;
  Form b;
  Form output;
};

/// Integers wrap, and complex numbers skip the library's slow recovery of infinities.
template <class T>
T multiply_add(T a, T b, T sum) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(Arithmetic<T>(a) * Arithmetic<T>(b) + Arithmetic<T>(sum));
  } else if constexpr (std::is_floating_point_v<T>) {
    return a * b + sum;
  } else {
    return sum + T(a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real());
  }
}

using Inexact = Join<Types<float, double>, Complexes>;

template <class T>
void multiply_rows(const SparseRows<T>& rows, const T* table, int64_t width, T* product) {
  if constexpr (std::is_floating_point_v<T>) {
    if (width > 1) return sum_weighted_rows(rows, table, width, product);
  }
  for (size_t row = 0; row + 1 < rows.splits.size(); ++row, product += width) {
    for (int64_t column = 0; column < width; ++column) {
      T sum{};
      for (int64_t entry = rows.splits[row]; entry < rows.splits[row + 1]; ++entry) {
        sum = multiply_add(rows.weights[entry], table[rows.columns[entry] * width + column], sum);
      }
      product[column] = sum;
    }
  }
}

/// The 16-bit floats are summed as floats, and rounded once.
Tensor times_dense(const Csr& a, const Tensor& b, ThreadPool& pool) {
  const CsrPattern& pattern = a.pattern();
  const Tensor weights = widened(a.values(), pool);
  const Tensor tables = widened(b, pool);
  Tensor product(tables.dtype(), with_size(b.shape(), b.rank() - 2, pattern.height()));
  if (product.size() == 0) return {b.dtype(), product.shape()};
  const int64_t height = pattern.height();
  const int64_t width = b.shape()[-1];
  const int64_t row_cycles = mean_row_length(pattern.splits) * (3 + width / 8);
  dispatch<Join<Inexact, Indices>>(product.dtype(), [&]<class T>() {
    pool.for_ranges(pattern.total_rows(), row_cycles, [&](int64_t first, int64_t last) {
      for (int64_t matrix = first / height; first < last; ++matrix) {
        const int64_t end = std::min(last, (matrix + 1) * height);
        const std::span<const int64_t> splits = std::span(pattern.splits).subspan(first, end - first + 1);
        multiply_rows<T>({splits, pattern.columns.data(), weights.values<T>().data()},
                         tables.values<T>().data() + matrix * pattern.width() * width, width,
                         product.values<T>().data() + first * width);
        first = end;
      }
    });
  });
  return converted(product, b.dtype(), product.shape(), pool);
}

/// For one column, compressing the rows would take longer than the product.
Tensor times_column(const Coo& a, bool transposes, const Tensor& b, ThreadPool& pool) {
  const Tensor weights = widened(a.values, pool);
  const Tensor column = widened(b, pool);
  Tensor product = Tensor::zeros(column.dtype(), {a.sizes[transposes ? 1 : 0], 1});
  dispatch<Join<Inexact, Indices>>(product.dtype(), [&]<class T>() {
    const T* const left = weights.values<T>().data();
    const T* const right = column.values<T>().data();
    T* const sums = product.values<T>().data();
    // A row's sum stays in a register while its entries follow one another.
    T sum{};
    int64_t current = 0;
    visit_entries(a, transposes, [&](int64_t entry, int64_t row, int64_t at) {
      if (std::exchange(current, row) != row) sum = sums[row];
      sums[row] = sum = multiply_add(left[entry], right[at], sum);
      return true;
    });
  });
  return converted(product, b.dtype(), product.shape(), pool);
}

/// The gradient of the sparse factor's values at `indices`. `upstream` and `b` are in the product's own form.
AnyOperand entries_gradient(const AnyOperand& indices, Form a, const AnyOperand& upstream, const AnyOperand& b) {
  const AnyOperand rows = indices[{Slice{}, Slice{.stop = -1}}];
  const AnyOperand columns = concat({indices[{Slice{}, Slice{.stop = -2}}], indices[{Slice{}, Slice{-1}}]}, 1);
  const AnyOperand terms =
      gather_nd(upstream, a.transposes ? columns : rows) * conjugate(gather_nd(b, a.transposes ? rows : columns));
  return a.of_values(math::reduce_sum(terms, 1));
}

void coo_product_rule(ShapeContext& c) {
  common_rank(CooSizes::of(c, 0).rank, 2);
  c.set_output(0, Forms(c.attrs()).product_shape(c.new_shape(2), c.with_rank(3, 2, "b")));
}

Kernel coo_product_kernel(const Attrs& attrs) {
  return [forms = Forms(attrs)](KernelContext& c) {
    Coo a = Coo::from(c, 0);
    if (forms.a.conjugates) a.values = conjugated(a.values, c.pool());
    const Tensor b = forms.b.of(c.input(3), c.pool());
    c.set_output(0, b.shape()[1] == 1 ? times_column(a, forms.a.transposes, b, c.pool())
                                      : times_dense(Csr::by_rows(a, forms.a.transposes), b, c.pool()));
  };
}

void coo_product_gradient(GradientContext& g) {
  const Forms forms(g.attrs());
  if (g.needs(1)) g.set(1, entries_gradient(g.input(0), forms.a, g.upstream(), forms.b.of(g.input(3))));
  if (!g.needs(3)) return;
  const Results product = apply_op("SparseTensorDenseMatMul", {g.input(0), g.input(1), g.input(2), g.upstream()},
                                   {{"adjoint_a", !forms.a.transposes}});
  g.set(3, forms.b.of(product.outputs[0]));
}

void csr_product_rule(ShapeContext& c) { c.set_output(0, Forms(c.attrs()).product_shape(csr_shape(c, 0), c.shape(1))); }

Kernel csr_product_kernel(const Attrs& attrs) {
  return [forms = Forms(attrs)](KernelContext& c) {
    const Csr& a = Csr::of(c, 0, c.output_dtype(0));
    forms.product_shape(a.shape(), c.input(1).shape());
    const Tensor product = times_dense(forms.a.of(a, c.pool()), forms.b.of(c.input(1), c.pool()), c.pool());
    c.set_output(0, forms.output.of(product, c.pool()));
  };
}

void csr_product_gradient(GradientContext& g) {
  const Forms forms(g.attrs());
  const DType dtype = g.input(1).dtype();
  const AnyOperand upstream = forms.output.of(g.upstream());
  if (g.needs(0)) {
    const CsrOperands a(g.input(0), dtype);
    g.set(0, a.with_values(entries_gradient(a.indices, forms.a, upstream, forms.b.of(g.input(1)))));
  }
  if (!g.needs(1)) return;
  const Attrs attrs{
      {"adjoint_a", true}, {"transpose_output", forms.b.transposes}, {"conjugate_output", forms.b.conjugates}};
  g.set(1, apply_op("SparseMatrixMatMul", {forms.a.of_csr(g.input(0), dtype), upstream}, attrs).outputs[0]);
}

/// The columns that one row of a product has reached: a bit for each, a bit for each word of those, and a list of the
/// second words that are in use. So listing them needs almost no sorting, and never a scan of the whole width.
class ColumnSet {
 public:
  explicit ColumnSet(int64_t width) : words_(width / word_bits + 1), blocks_(words_.size() / word_bits + 1) {}

  void add(uint32_t column) {
    const uint32_t word = column / word_bits;
    const uint32_t block = word / word_bits;
    if (blocks_[block] == 0) used_blocks_.push_back(block);
    blocks_[block] |= uint64_t{1} << (word % word_bits);
    words_[word] |= uint64_t{1} << (column % word_bits);
  }

  /// Visits the columns in order, and empties the set.
  template <class Visit>
  void drain(const Visit& visit) {
    std::ranges::sort(used_blocks_);
    for (const uint32_t block : used_blocks_) {
      drain_word(blocks_, block, [&](uint32_t word) { drain_word(words_, word, visit); });
    }
    used_blocks_.clear();
  }

 private:
  static constexpr uint32_t word_bits = 64;

  template <class Visit>
  static void drain_word(std::vector<uint64_t>& words, uint32_t at, const Visit& visit) {
    for (uint64_t bits = std::exchange(words[at], 0); bits != 0; bits &= bits - 1) {
      visit(at * word_bits + std::countr_zero(bits));
    }
  }

  std::vector<uint64_t> words_;
  std::vector<uint64_t> blocks_;
  std::vector<uint32_t> used_blocks_;
};

/// Some consecutive rows of a product of sparse matrices.
struct ProductRows {
  std::vector<int32_t> columns;
  Tensor values;
};

/// Gustavson's method, for the rows from `first` up to but not including `last`. It stores the length of each after the
/// row's own place in `product.splits`. A sum that comes to zero stays an entry.
template <class T>
ProductRows multiply_sparse_rows(const Csr& a, const Csr& b, int64_t first, int64_t last, CsrPattern& product) {
  const CsrPattern& left = a.pattern();
  const CsrPattern& right = b.pattern();
  const std::span<const T> left_values = a.values().values<T>();
  const std::span<const T> right_values = b.values().values<T>();
  std::vector<T> sums(product.width());
  ColumnSet reached(product.width());
  std::vector<int32_t> columns;
  std::vector<T> values;
  for (int64_t row = first; row < last; ++row) {
    const int64_t own_row = row % left.total_rows();
    const std::span<const int64_t> splits = right.splits_of(row / product.height() % right.batch());
    for (int64_t i = left.splits[own_row]; i < left.splits[own_row + 1]; ++i) {
      for (int64_t j = splits[left.columns[i]], end = splits[left.columns[i] + 1]; j < end; ++j) {
        const int32_t column = right.columns[j];
        sums[column] = multiply_add(left_values[i], right_values[j], sums[column]);
        reached.add(column);
      }
    }
    const int64_t start = std::ssize(columns);
    reached.drain([&](uint32_t column) {
      columns.push_back(static_cast<int32_t>(column));
      values.push_back(std::exchange(sums[column], T{}));
    });
    product.splits[row + 1] = std::ssize(columns) - start;
  }
  return {std::move(columns), Tensor::from<T>(values, {std::ssize(values)})};
}

Csr times_sparse(const Csr& a, const Csr& b, const Shape& shape, ThreadPool& pool) {
  constexpr int64_t least_terms_to_share = 10'000;
  CsrPattern pattern(shape.dims());
  const int64_t rows = pattern.total_rows();
  // Each share has its own sums for a whole row, so there are only as many as threads.
  const int64_t count =
      a.values().size() < least_terms_to_share / mean_row_length(b.pattern().splits) ? 1 : pool.threads();
  std::vector<ProductRows> shares(count);
  dispatch<Inexact>(a.values().dtype(), [&]<class T>() {
    pool.run(count, [&](int64_t i) {
      shares[i] = multiply_sparse_rows<T>(a, b, rows * i / count, rows * (i + 1) / count, pattern);
    });
  });
  std::partial_sum(pattern.splits.begin(), pattern.splits.end(), pattern.splits.begin());
  pattern.columns.reserve(pattern.splits.back());
  Tensors values;
  for (const ProductRows& share : shares) {
    pattern.columns.insert(pattern.columns.end(), share.columns.begin(), share.columns.end());
    values.push_back(share.values);
  }
  const Tensor all_values = joined(values, {pattern.splits.back()});
  return {std::move(pattern), all_values};
}

void sparse_product_rule(ShapeContext& c) {
  set_csr_output(c, c.attr<DType>("type"), Forms(c.attrs()).product_shape(csr_shape(c, 0), csr_shape(c, 1), true));
}

Kernel sparse_product_kernel(const Attrs& attrs) {
  return [forms = Forms(attrs), dtype = attrs.get<DType>("type")](KernelContext& c) {
    const Csr& a = Csr::of(c, 0, dtype);
    const Csr& b = Csr::of(c, 1, dtype);
    const Shape shape = forms.product_shape(a.shape(), b.shape(), true);
    c.set_output(0, times_sparse(forms.a.of(a, c.pool()), forms.b.of(b, c.pool()), shape, c.pool()).handle());
  };
}

/// `gradient`, summed over a batch that `factor` was broadcast to, at the entries of `factor`.
AnyOperand at_pattern_of(const AnyOperand& factor, const AnyOperand& gradient, DType dtype) {
  const CsrOperands own(factor, dtype);
  const CsrOperands all(gradient, dtype);
  const AnyOperand stretched_axes = cast<int32_t>(reshape(where(own.dense_shape != all.dense_shape), {-1}));
  const Results sums = apply_op("SparseReduceSumSparse", {all.indices, all.values, all.dense_shape, stretched_axes},
                                {{"keep_dims", true}});
  return own.with_values(values_at(own.indices, sums.outputs[0], sums.outputs[1]));
}

void sparse_product_gradient(GradientContext& g) {
  const Forms forms(g.attrs());
  const DType dtype = g.attr<DType>("type");
  const auto set = [&](int input, Form form, const AnyOperand& left, const AnyOperand& right, const char* adjoint) {
    const Results product = apply_op("SparseMatrixSparseMatMul", {left, right}, {{"type", dtype}, {adjoint, true}});
    g.set(input, at_pattern_of(g.input(input), form.of_csr(product.outputs[0], dtype), dtype));
  };
  if (g.needs(0)) set(0, forms.a, g.upstream(), forms.b.of_csr(g.input(1), dtype), "adjoint_b");
  if (g.needs(1)) set(1, forms.b, forms.a.of_csr(g.input(0), dtype), g.upstream(), "adjoint_a");
}

}  // namespace

OpTable sparse_product_ops() {
  return {{.name = "SparseTensorDenseMatMul",
           .shape = coo_product_rule,
           .kernel = coo_product_kernel,
           .gradient = coo_product_gradient},
          {.name = "SparseMatrixMatMul",
           .shape = csr_product_rule,
           .kernel = csr_product_kernel,
           .gradient = csr_product_gradient},
          {.name = "SparseMatrixSparseMatMul",
           .shape = sparse_product_rule,
           .kernel = sparse_product_kernel,
           .gradient = sparse_product_gradient}};
}

}  // namespace runnel
