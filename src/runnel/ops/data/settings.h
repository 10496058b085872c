#pragma once

#include <memory>

#include "runnel/ops/data/source.h"

namespace runnel::datasets {

/// What a stage changes in the `Context` of the stages before it.
struct Settings {
  bool works_alone = false;
  /// If null, the context keeps its own.
  std::shared_ptr<StatsSink> stats;
};

/// The elements of `input`, made under these settings.
Source with_settings(const Source& input, const Settings& settings);

}  // namespace runnel::datasets
