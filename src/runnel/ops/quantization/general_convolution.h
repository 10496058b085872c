#pragma once

// The convolution of the uniform ops: any rank and layout, with groups of features or of the batch, and dilated input.

#include <vector>

#include "runnel/ops/quantization/integer_products.h"

namespace runnel {

class GeneralConvolution {
 public:
  /// Which axis of an array plays each part. For a filter, `batch` is the axis of its output features.
  struct Layout {
    int64_t batch = 0;
    int64_t features = 0;
    Dims spatial;
  };

  /// Checks the attributes against shapes whose ranks are known.
  GeneralConvolution(const Attrs& attrs, Shape lhs, Shape rhs);

  const Layout& lhs_layout() const { return lhs_layout_; }
  const Layout& rhs_layout() const { return rhs_layout_; }
  const Layout& output_layout() const { return output_layout_; }
  Shape output_shape() const;
  /// [batch, pixels, batch groups, features of a group].
  Shape sums_shape() const;

  /// `lhs` has one zero point, which must be zero.
  Tensor sums(const Centered& lhs, const Centered& rhs, ThreadPool& pool) const;
  /// Puts what has the shape of the sums into the output's layout.
  Tensor as_output(const Tensor& results, ThreadPool& pool) const;

 private:
  void read_layouts(const std::string& dimension_numbers);
  void check_groups() const;
  void read_window(const Attrs& attrs);
  int64_t output_batch() const;
  Tensor spread(const Tensor& lhs, int64_t groups, ThreadPool& pool) const;

  Shape lhs_;
  Shape rhs_;
  Layout lhs_layout_;
  Layout rhs_layout_;
  Layout output_layout_;
  int64_t batch_groups_;
  int64_t feature_groups_;
  Dims lhs_dilations_;
  /// The `input` of each axis counts the dilation and the padding.
  std::vector<WindowAxis> window_;
};

}  // namespace runnel
