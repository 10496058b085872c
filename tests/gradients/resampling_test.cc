#include "gradients/table.h"

namespace runnel::gradient_table {

GRADIENT_ROWS(resampling) {
  const Attrs centered{{"half_pixel_centers", true}};
  row("ResizeBicubic", {as_float(normal({2, 3, 4, 2})), ints({5, 3})}, centered);
  row("ResizeBicubic", {as_float(normal({1, 4, 2, 1})), ints({3, 5})}, {{"align_corners", true}});
  row("ResizeNearestNeighbor", {normal({2, 3, 4, 2}), ints({5, 3})}, centered);
  row("RGBToHSV",
      {doubles(
          {{0.9, 0.5, 0.2}, {0.8, 0.1, 0.4}, {0.3, 0.7, 0.5}, {0.6, 0.9, 0.1}, {0.2, 0.4, 0.8}, {0.5, 0.3, 0.7}})});

  // The gradient is a warp by the inverse, which is the derivative for a translation.
  const Tensor translation = singles({{1.0, 0.0, 0.25, 0.0, 1.0, -1.5, 0.0, 0.0}});
  const Attrs bilinear{{"interpolation", "BILINEAR"}};
  row("ImageProjectiveTransformV2", {as_float(normal({2, 3, 4, 1})), translation, ints({4, 3})}, bilinear).only({0});
  row("ImageProjectiveTransformV3", {as_float(normal({1, 3, 4, 2})), translation, ints({3, 4}), singles(2)}, bilinear)
      .only({0});
}

}  // namespace runnel::gradient_table
