// Sliding windows other than those of 2-D convolution and pooling, and the ops on the order of a row.

#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

Attrs with(Attrs attrs, const Attrs& more) {
  for (const auto& [name, value] : more) attrs.set(name, value);
  return attrs;
}

void convolution_rows() {
  const Attrs window{{"strides", Ints{1, 2, 1, 1, 1}}, {"dilations", Ints{1, 1, 1, 2, 1}}, {"padding", "SAME"}};
  const Shape x{1, 3, 2, 3, 2};
  const Shape filter{2, 1, 2, 2, 2};
  const Shape y{1, 2, 2, 3, 2};
  row("Conv3D", {normal(x), normal(filter)}, window);
  row("Conv3D", {normal({1, 2, 2, 3, 2}), normal(filter)},
      {{"strides", Ints{1, 1, 1, 2, 1}}, {"padding", "VALID"}, {"data_format", "NCDHW"}});
  row("Conv3DBackpropInputV2", {ints({1, 3, 2, 3, 2}), normal(filter), normal(y)}, window);
  row("Conv3DBackpropFilterV2", {normal(x), ints({2, 1, 2, 2, 2}), normal(y)}, window);

  // The filter is too small to bring two of the sums near each other.
  row("Dilation2D", {distinct({2, 4, 3, 2}), between(-0.01, 0.01, {2, 2, 2})},
      {{"strides", Ints{1, 1, 2, 1}}, {"rates", Ints{1, 2, 1, 1}}, {"padding", "SAME"}});
}

void pooling_rows() {
  const Attrs window{{"ksize", Ints{1, 2, 2, 1, 1}}, {"strides", Ints{1, 1, 2, 1, 1}}, {"padding", "SAME"}};
  const Shape x{1, 2, 3, 2, 2};
  const Shape y{1, 2, 2, 2, 2};
  row("AvgPool3D", {normal(x)}, window);
  row("AvgPool3DGrad", {ints({1, 2, 3, 2, 2}), normal(y)}, window);
  row("MaxPool3D", {as_float(distinct(x))}, window);
  row("MaxPool3D", {as_float(distinct(x))},
      with(window, {{"ksize", Ints{1, 1, 2, 2, 1}}, {"strides", Ints{1, 1, 2, 1, 1}}, {"data_format", "NCDHW"}}));
  for (const auto& [name, grad] : {std::pair{"MaxPool3DGrad", y}, {"MaxPool3DGradGrad", x}}) {
    row(name, {as_float(distinct(x)), as_float(normal(grad))}, [name, window](const Operands& in) {
      return op(name, {in[0], op("MaxPool3D", {in[0]}, window), in[1]}, window);
    });
  }
  for (const bool counts_batch : {false, true}) {
    row("MaxPoolWithArgmax", {distinct({2, 3, 3, 2})},
        {{"ksize", Ints{1, 2, 2, 1}},
         {"strides", Ints{1, 1, 2, 1}},
         {"padding", "SAME"},
         {"include_batch_in_index", counts_batch}});
  }
  const Attrs fractional{{"pooling_ratio", std::vector<float>{1, 1.5F, 2, 1}}, {"deterministic", true}, {"seed", 3}};
  for (const char* name : {"FractionalMaxPool", "FractionalAvgPool"}) {
    row(name, {distinct({1, 5, 5, 2})}, fractional);
    row(name, {distinct({2, 5, 4, 1})}, with(fractional, {{"overlapping", true}, {"pseudo_random", true}}));
  }
}

GRADIENT_ROWS(windows) {
  convolution_rows();
  pooling_rows();
  for (const float beta : {0.5F, 0.6F, 0.75F, 1.0F}) {
    row("LRN", {as_float(normal({1, 1, 2, 5}))}, {{"depth_radius", 1}, {"alpha", 0.5F}, {"beta", beta}});
  }
  for (const bool scales : {false, true}) {
    row("BatchNormWithGlobalNormalization",
        {normal({2, 1, 2, 3}), normal({3}), positive({3}), normal({3}), normal({3})},
        {{"variance_epsilon", 0.01F}, {"scale_after_normalization", scales}});
  }
  row("NthElement", {distinct({2, 5}), ints(1)}, {{"reverse", true}});
  row("ApproxTopK", {as_float(distinct({2, 5}))}, {{"k", 2}});
  row("ApproxTopK", {as_float(distinct({2, 4, 3}))}, {{"k", 2}, {"reduction_dimension", 1}, {"is_max_k", false}});
  row("IsotonicRegression", {doubles({{1, 3, 0.5, -2, -1}, {4, 1, 2, 2.5, 0}})}, {{"output_dtype", DType::float64}});
}

}  // namespace
}  // namespace runnel::gradient_table
