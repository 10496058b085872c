#pragma once

// The losses of runnel/nn/losses.h as layers. Each takes what a model gave, what it should have given and, if wanted,
// weights. By default it gives the mean.

#include "runnel/learn/layer.h"
#include "runnel/nn/losses.h"

namespace runnel::learn {

/// Of logits, and the classes' probabilities.
Layer softmax_cross_entropy(nn::CrossEntropyOptions options = {});
/// Of logits, and the classes' numbers.
Layer sparse_softmax_cross_entropy(nn::LossOptions options = {});
/// Of logits that each have their own label, from 0 to 1.
Layer sigmoid_cross_entropy(nn::CrossEntropyOptions options = {});
/// Of the logarithms of rates, and counts.
Layer log_poisson_loss(nn::LogPoissonOptions options = {});
/// Of logits [batch, time, classes], and the classes' numbers [batch, time].
Layer sequence_loss(nn::SequenceLossOptions options = {});
/// The square of each error.
Layer mean_squared_error(nn::LossOptions options = {});
/// The size of each error.
Layer mean_absolute_error(nn::LossOptions options = {});
/// Quadratic for small errors, and linear for large ones.
Layer huber_loss(nn::HuberOptions options = {});
/// Of scores, and labels that are positive or not.
Layer hinge_loss(nn::LossOptions options = {});
/// Half the sum of the squared errors.
Layer l2_loss();

}  // namespace runnel::learn
