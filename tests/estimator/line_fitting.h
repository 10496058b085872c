#pragma once

// A model and data that are small enough to follow by hand.

#include <string>

#include "runnel/base/log.h"
#include "runnel/data/sources.h"
#include "runnel/learn/estimator.h"
#include "runnel/learn/layers.h"
#include "runnel/train/optimizers.h"

namespace runnel::learn {

/// y = 2x for x from 1 to 5, in batches of 2, 2 and 1.
inline data::AnyDataset doubling() {
  return data::from_slices({tensor<float>({1, 2, 3, 4, 5}, {5, 1}), tensor<float>({2, 4, 6, 8, 10}, {5, 1})}).batch(2);
}

/// y = wx, where w is "dense/kernel" and starts at 0.
inline Model line(train::LearningRate rate = 0.01) {
  return {.network = dense(1, {.use_bias = false, .kernel_initializer = init::zeros()}),
          .loss = mean_squared_error(),
          .optimizer = train::SGD(std::move(rate))};
}

inline float slope_of(Estimator& model) { return model.weight("dense/kernel").item<float>(); }

/// What is logged while it lives.
struct CapturedLog {
  CapturedLog() {
    set_log_callback([this](LogLevel /*level*/, std::string_view more) { text += more; });
  }
  ~CapturedLog() { set_log_callback({}); }
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;

  std::string text;
};

}  // namespace runnel::learn
