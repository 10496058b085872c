#include "support/named_ops.h"

namespace runnel {
namespace {

auto einsum(const char* equation) { return named_op("Einsum", {{"equation", equation}}); }
Tensor square() { return tensor<float>({{1, 2}, {3, 4}}); }

TEST(Einsum, MultipliesInAnyOrderOfAxes) {
  const Tensor other = tensor<float>({{1, 0}, {10, 1}});
  expect_op(einsum("ij,jk->ik"), square(), other, tensor<float>({{21, 2}, {43, 4}}));
  expect_op(einsum("ij,jk->ki"), square(), other, tensor<float>({{21, 43}, {2, 4}}));
  expect_op(einsum("ij,ji->j"), square(), other, tensor<float>({1, 24}));
  expect_op(einsum("ij,k->k"), square(), tensor<float>({1, 2}), tensor<float>({10, 20}));
  expect_op(einsum("ij,jk->ik"), zeros<float>({2, 0}), zeros<float>({0, 3}), zeros<float>({2, 3}));
}

TEST(Einsum, ARepeatedLabelIsADiagonal) {
  expect_op(einsum("ii->"), square(), scalar(5.0F));
  expect_op(einsum("i->ii"), tensor<float>({1, 2}), tensor<float>({{1, 0}, {0, 2}}));
}

TEST(Einsum, BroadcastsOnlyUnderTheEllipsis) {
  expect_op(einsum("...i,...i->..."), square(), tensor<float>({{1, 10}}), tensor<float>({21, 43}));
  expect_error<InvalidArgument>(einsum("ji,ji->j"), square(), tensor<float>({{1, 10}}), "both size");
  expect_error<InvalidArgument>(einsum("ij->k"), square(), "in no input");
  expect_error<InvalidArgument>(einsum("ij"), square(), "arrow");
}

}  // namespace
}  // namespace runnel
