#pragma once

#include <string>

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// Options of `rbm`.
struct RBMOptions {
  /// The rounds of Gibbs sampling that lead from the data to the sample that it is contrasted with.
  int steps = 1;
  Initializer kernel_initializer = init::normal(0, 0.01);
  std::string name = "rbm";
};

/// A restricted Boltzmann machine with binary units, as three layers that share their variables. Each takes the visible
/// units, [batch, features] from 0 to 1.
struct RBM {
  /// The probability that each hidden unit is on.
  Layer features;
  /// The probability that each visible unit is on, given those.
  Layer reconstruction;
  /// The mean free energy of the data less that of the samples. Its gradient is the contrastive divergence's.
  Layer loss;
};

/// Its variables are "kernel" [features, hidden_units], "hidden_bias" and "visible_bias".
RBM rbm(int64_t hidden_units, RBMOptions options = {});

}  // namespace runnel::learn
