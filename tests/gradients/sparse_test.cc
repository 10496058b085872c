// Sparse tensors, compressed-row matrices and ragged tensors.

#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

// Two patterns of four entries in a matrix of three rows and columns, which share two.
Tensor some() { return longs({{0, 0}, {0, 2}, {2, 0}, {2, 1}}); }
Tensor others() { return longs({{0, 2}, {1, 1}, {2, 1}, {2, 2}}); }
Tensor shuffled() { return longs({{2, 0}, {0, 2}, {2, 1}, {0, 0}}); }
Tensor square() { return longs({3, 3}); }
Tensor complex_normal(const Shape& shape) { return as_complex(normal(shape)); }

void coordinate_rows() {
  row("SparseReorder", {shuffled(), normal({4}), square()});
  row("SparseSlice", {some(), normal({4}), square(), longs({0, 1}), longs({3, 5})});
  row("SparseAdd", {some(), normal({4}), square(), others(), normal({4}), square(), doubles(0)}).only({1, 4});
  row("SparseAddGrad", {normal({4}), some(), others(), others()});
  for (const char* name : {"SparseSparseMaximum", "SparseSparseMinimum"}) {
    row(name, {some(), doubles({1, -2, -3, 4}), square(), others(), doubles({-1, 2, 3, -4}), square()});
  }
  row("SparseTensorDenseAdd", {some(), normal({4}), square(), normal({3, 3})});
  for (const char* name : {"SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv"}) {
    row(name, {some(), complex_normal({4}), square(), as_complex(positive({3}))});
    row(name, {some(), normal({4}), square(), positive({3, 1})});
    row(name, {some(), normal({4}), square(), positive({})});
  }
  row("SparseReduceSum", {some(), normal({4}), square(), ints(-1)});
  row("SparseReduceSum", {some(), normal({4}), square(), ints({1, 0})}, {{"keep_dims", true}});
  row("SparseSoftmax", {shuffled(), normal({4}), square()});
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      row("SparseTensorDenseMatMul",
          {shuffled(), complex_normal({4}), square(), complex_normal(b ? Shape{2, 3} : Shape{3, 2})},
          {{"adjoint_a", a}, {"adjoint_b", b}});
    }
  }
}

AnyOperand csr(const Tensor& indices, const AnyOperand& values, const Tensor& shape = square()) {
  return op("SparseTensorToCSRSparseMatrix", {indices, values, shape});
}
AnyOperand batch_of_two(const AnyOperand& values) {
  return csr(longs({{0, 0, 1}, {0, 2, 2}, {1, 1, 0}, {1, 1, 2}}), values, longs({2, 3, 3}));
}
AnyOperand dense(const AnyOperand& matrices, DType dtype = DType::complex128) {
  return op("CSRSparseMatrixToDense", {matrices}, {{"type", dtype}});
}

void conversion_rows() {
  row("SparseTensorToCSRSparseMatrix", {complex_normal({4})}, [](const Operands& x) {
    return dense(csr(shuffled(), x[0]));
  }).also({"CSRSparseMatrixToDense"});
  // Using the matrix twice sums two variants.
  row("DenseToCSRSparseMatrix", {normal({3, 3})}, [](const Operands& x) {
    const AnyOperand matrix = op("DenseToCSRSparseMatrix", {x[0], some()});
    const AnyOperand values = ops("CSRSparseMatrixToSparseTensor", {matrix}, {{"type", DType::float64}})[1];
    return Operands{values, dense(matrix, DType::float64)};
  }).also({"CSRSparseMatrixToSparseTensor"});
  row("SparseMatrixTranspose", {complex_normal({4})}, [](const Operands& x) {
    return dense(op("SparseMatrixTranspose", {batch_of_two(x[0])}, {{"type", x[0].dtype()}, {"conjugate", true}}));
  });
}

void compressed_rows() {
  row("SparseMatrixAdd", {complex_normal({4}), complex_normal({4}), complex_normal({}), complex_normal({})},
      [](const Operands& x) {
        return dense(op("SparseMatrixAdd", {csr(some(), x[0]), csr(others(), x[1]), x[2], x[3]}));
      });
  row("SparseMatrixMul", {complex_normal({4}), complex_normal({2, 1, 1})},
      [](const Operands& x) { return dense(op("SparseMatrixMul", {batch_of_two(x[0]), x[1]})); });
  row("SparseMatrixSoftmax", {normal({4})}, [](const Operands& x) {
    return dense(op("SparseMatrixSoftmax", {batch_of_two(x[0])}, {{"type", x[0].dtype()}}), x[0].dtype());
  });
  for (const Attrs& forms : {Attrs{}, Attrs{{"adjoint_a", true}, {"transpose_b", true}, {"conjugate_output", true}},
                             Attrs{{"transpose_a", true}, {"adjoint_b", true}, {"transpose_output", true}}}) {
    row("SparseMatrixMatMul", {complex_normal({4}), complex_normal({2, 3, 3})},
        [=](const Operands& x) { return op("SparseMatrixMatMul", {batch_of_two(x[0]), x[1]}, forms); });
  }
  for (Attrs forms : {Attrs{}, Attrs{{"adjoint_a", true}, {"transpose_b", true}}}) {
    forms.set("type", DType::complex128);
    row("SparseMatrixSparseMatMul", {complex_normal({4}), complex_normal({3})}, [=](const Operands& x) {
      const AnyOperand shared = csr(longs({{0, 0, 1}, {0, 1, 1}, {0, 2, 0}}), x[1], longs({1, 3, 3}));
      return dense(op("SparseMatrixSparseMatMul", {batch_of_two(x[0]), shared}, forms));
    });
  }
}

void ragged_rows() {
  const Tensor outer = longs({0, 2, 2, 3});
  const Tensor inner = longs({0, 1, 3, 4});
  row("RaggedGather", {outer, inner, normal({4, 2}), ints({2, 0, 2})}, {{"OUTPUT_RAGGED_RANK", 2}});
  row("RaggedTensorToSparse", {inner, normal({4, 2})});
  row("RaggedFillEmptyRows", {longs({0, 2}), normal({2}), longs(4), normal({})});
  for (const bool is_batched : {false, true}) {
    row("RaggedTensorToVariant", {outer, inner, normal({4})}, [=](const Operands& x) {
      const AnyOperand packed = op("RaggedTensorToVariant", {x[0], x[1], x[2]}, {{"batched_input", is_batched}});
      const Attrs attrs{
          {"input_ragged_rank", is_batched ? 1 : 2}, {"output_ragged_rank", 2}, {"Tvalues", x[2].dtype()}};
      return ops("RaggedTensorFromVariant", {packed}, attrs)[2] * ops("RaggedTensorFromVariant", {packed}, attrs)[2];
    }).also({"RaggedTensorFromVariant"});
  }
  row("RaggedTensorFromVariant", {longs({0, 1, 3, 3, 4}), normal({4})}, [](const Operands& x) {
    const AnyOperand packed = op("RaggedTensorToVariant", {x[0], x[1]}, {{"batched_input", true}});
    return ops("RaggedTensorFromVariant", {op("Reshape", {packed, ints({2, 2})})},
               {{"input_ragged_rank", 0}, {"output_ragged_rank", 2}, {"Tvalues", x[1].dtype()}})[2];
  });
  row("CompositeTensorVariantFromComponents", {normal({4}), inner, normal({2})}, [](const Operands& x) {
    const AnyOperand packed = op("CompositeTensorVariantFromComponents", {x[0], x[1], x[2]}, {{"metadata", ""}});
    const Attrs attrs{{"metadata", ""}, {"Tcomponents", std::vector{x[0].dtype(), x[1].dtype(), x[2].dtype()}}};
    return Operands{ops("CompositeTensorVariantToComponents", {packed}, attrs)[0],
                    ops("CompositeTensorVariantToComponents", {packed}, attrs)[2]};
  }).also({"CompositeTensorVariantToComponents"});
}

GRADIENT_ROWS(sparse) {
  coordinate_rows();
  conversion_rows();
  compressed_rows();
  ragged_rows();
}

}  // namespace
}  // namespace runnel::gradient_table
