#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

void add_activation_rows() {
  for (const char* name : {"Relu", "LeakyRelu", "Elu", "Softmax", "LogSoftmax", "L2Loss"})
    row(name, {distinct({2, 3})});
  row("Relu6", {doubles({-1, 3, 7})});
  for (const char* name : {"ReluGrad", "Relu6Grad", "LeakyReluGrad", "EluGrad"})
    row(name, {normal({3}), doubles({-0.5, 3, 7})});
  row("BiasAdd", {normal({2, 2, 3}), normal({3})});
  row("BiasAdd", {normal({2, 2, 3}), normal({2})}, {{"data_format", "NCHW"}});
  for (const char* format : {"NHWC", "NCHW"}) row("BiasAddGrad", {normal({2, 3, 2})}, {{"data_format", format}});
  row("SparseSoftmaxCrossEntropyWithLogits", {normal({2, 3}), ints({2, 0})});
  // The op's own slope takes the labels of a row to add up to one.
  row("SoftmaxCrossEntropyWithLogits", {normal({2, 3}), normal({2, 3})}, [](const Operands& x) {
    return ops("SoftmaxCrossEntropyWithLogits", {x[0], op("Softmax", {x[1]})});
  }).only({0});
}

void add_convolution_rows() {
  const Attrs window{{"strides", Ints{1, 2, 2, 1}}, {"padding", "SAME"}};
  const Shape images{1, 3, 4, 2};
  const Shape filter{2, 2, 2, 2};
  for (const std::string name : {"Conv2D", "DepthwiseConv2dNative"}) {
    const Shape outputs{1, 2, 2, name == "Conv2D" ? 2 : 4};
    row(name, {normal(images), normal(filter)}, window);
    row(name + "BackpropInput", {ints(images), normal(filter), normal(outputs)}, window);
    row(name + "BackpropFilter", {normal(images), ints(filter), normal(outputs)}, window);
  }
}

void add_pooling_rows() {
  const Attrs window{{"ksize", Ints{1, 2, 3, 1}}, {"strides", Ints{1, 1, 2, 1}}, {"padding", "SAME"}};
  const Shape images{1, 3, 4, 1};
  const Shape pooled{1, 3, 2, 1};
  row("AvgPool", {normal(images)}, window);
  row("AvgPoolGrad", {ints(images), normal(pooled)}, window);
  row("MaxPool", {distinct(images)}, window);
  const Tensor size = ints({1, 2, 3, 1});
  const Tensor strides = ints({1, 1, 2, 1});
  const Attrs padding{{"padding", "SAME"}};
  row("MaxPoolV2", {distinct(images), size, strides}, padding);
  for (const std::string name : {"MaxPoolGrad", "MaxPoolGradGrad"}) {
    const Shape upstream = name == "MaxPoolGrad" ? pooled : images;
    row(name, {distinct(images), normal(upstream)},
        [=](const Operands& x) { return op(name, {x[0], op("MaxPool", {x[0]}, window), x[1]}, window); });
    row(name + "V2", {distinct(images), normal(upstream)}, [=](const Operands& x) {
      return op(name + "V2", {x[0], op("MaxPool", {x[0]}, window), x[1], size, strides}, padding);
    });
  }
}

void add_batch_norm_rows() {
  const auto channels = [] { return as_float(positive({2})); };
  const auto images = [] { return as_float(normal({2, 2, 1, 2})); };
  for (const std::string version : {"", "V2", "V3"}) {
    for (const bool is_training : {true, false}) {
      const Attrs attrs{{"is_training", is_training}};
      const std::string forward = "FusedBatchNorm" + version;
      row(forward, {images(), channels(), channels(), channels(), channels()}, attrs).only({0, 1, 2}).outputs({0});
      const std::string backward = "FusedBatchNormGrad" + version;
      row(backward, {images(), images(), channels(), channels(), channels()},
          [=](const Operands& x) {
            const Operands saved = ops(forward, {x[1], x[2], x[2], x[3], x[4]}, attrs);
            Operands inputs{x[0], x[1], x[2]};
            for (size_t i = 3; i < saved.size(); ++i) inputs.push_back(op("StopGradient", {saved[i]}));
            return apply_op(backward, inputs, attrs);
          })
          .only({0, 1, 2})
          .outputs({0, 1, 2});
    }
  }
}

}  // namespace

GRADIENT_ROWS(basic_nn) {
  add_activation_rows();
  add_convolution_rows();
  add_pooling_rows();
  add_batch_norm_rows();
}

GRADIENT_ROWS(basic_image) {
  row("ResizeBilinear", {as_float(normal({2, 2, 3, 2})), ints({3, 2})});
  row("CropAndResize", {as_float(normal({1, 3, 3, 2})), singles({{0.1, 0.2, 0.8, 0.7}}), ints({0}), ints({2, 2})});
  row("ScaleAndTranslate", {as_float(normal({1, 5, 5, 1})), ints({2, 3}), singles({0.5, 0.6}), singles({0.1, 0})})
      .only({0});
}

GRADIENT_ROWS(basic_sparse) {
  row("SparseToDense", {longs({0, 2}), longs({4}), normal({2}), normal({})});
  row("SparseFillEmptyRows", {longs({{0, 1}, {2, 0}}), normal({2}), longs({4, 2}), normal({})});
  row("RaggedTensorToTensor", {longs({-1, 2, 2}), normal({4, 2}), normal({}), longs({0, 3, 3, 4})},
      {{"row_partition_types", std::vector<std::string>{"ROW_SPLITS"}}});
}

}  // namespace runnel::gradient_table
