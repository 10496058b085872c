#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runnel/graph/kernel_context.h"

namespace runnel {

/// A list of tensors of one type, held by a scalar variant. It is a value: see `take_list`.
struct TensorList : Object {
  TensorList(DType dtype, Shape element_shape) : dtype(dtype), element_shape(std::move(element_shape)) {}
  std::string kind() const override { return "tensor list"; }

  DType dtype;
  Shape element_shape;  // Perhaps partial.
  int64_t max_size = unknown;
  /// None is borrowed. An invalid one was never set, and reads as zeros.
  std::vector<Tensor> elements;
};

Tensor list_handle(TensorList list);

/// A handle to a list that may be changed: the input itself if nothing else can see it, and otherwise a copy.
Tensor take_list(KernelContext& c, int input);

/// Zeros of the same type and shape. For a list, a list of such zeros.
Tensor make_zeros_like(const Tensor& tensor);

/// Copies `row` to an index of the first axis of `stack`, whose other axes are those of `row`.
void store_row(const Tensor& row, Tensor& stack, int64_t index);

/// Views of `whole`, in order, with these numbers of rows. Throws unless that is all of its rows.
std::vector<Tensor> split_rows(const Tensor& whole, const Dims& lengths);

/// Joins the elements of `pieces`, in order, into a first output of `shape`.
void give_joined(KernelContext& c, std::span<const Tensor> pieces, const Shape& shape);

}  // namespace runnel
