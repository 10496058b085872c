#pragma once

// Layers that pass their input on unchanged. In training and evaluation they also make a summary of it, which joins the
// current `VariableStore` for `summary::merge_all` to find.

#include <string>

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// A curve of one number.
Layer scalar_summary(std::string tag);
/// The distribution of the elements.
Layer histogram_summary(std::string tag);
/// The first images of a batch.
Layer image_summary(std::string tag, int64_t max_outputs = 3);
/// The first clips of a batch, [batch, frames] or [batch, frames, channels].
Layer audio_summary(std::string tag, float sample_rate, int64_t max_outputs = 3);

}  // namespace runnel::learn
