#pragma once

// The algorithms for convolution. Each takes a `Conv` whose output is not empty.

#include <optional>

#include "runnel/compute/product/word_kernels.h"
#include "runnel/compute/step.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {

/// The forward pass or the input's gradient, as matrix products. `T` is float or double.
template <class T>
Step prepare_direct_conv(const Conv& conv, const StepOptions& options,
                         const ProductKernels<T>& kernels = product_kernels<T>());

/// The forward pass over the elements of a word, as in product/words.h, or nothing if it is too sparse for products.
std::optional<Step> prepare_word_conv(const Conv& conv, Word word, const StepOptions& options);

template <class T>
Step prepare_direct_filter_gradient(const Conv& conv, const StepOptions& options);

/// Any pass, by Winograd's minimal filtering, or nothing if that does not apply or would be slower.
/// `prepare_direct` gives the step that takes over if a result is not finite. It must have no packing.
std::optional<Step> prepare_winograd_conv(const Conv& conv, const StepOptions& options,
                                          FunctionRef<Step()> prepare_direct);

/// Any pass, with vectors along the pixels, or nothing unless the channels of a group are so few that this is faster.
/// `T` is float or double.
template <class T>
std::optional<Step> prepare_planar_conv(Conv conv);

/// Any pass, by plain loops that skip the padding. `T` is float, double or uint32_t.
template <class T>
Step prepare_plain_conv(const Conv& conv);

}  // namespace runnel
