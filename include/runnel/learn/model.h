#pragma once

// What an `Estimator` trains. See docs/learn.md.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runnel/learn/layer.h"
#include "runnel/metrics/metric.h"
#include "runnel/train/optimizer.h"

namespace runnel::learn {

/// How the ranks of a job share a model's training and evaluation. See docs/distributed.md.
enum class Distribute : uint8_t {
  none,        ///< Each process works alone.
  batches,     ///< Every rank is given the same dataset, and they take its batches in turn.
  presharded,  ///< Each rank is given a dataset of its own part of the data.
};

/// One input of a network. A type and a shape that are left out come from the data.
struct Input {
  /// Its key in an exported model.
  std::string name = "input";
  DType dtype = DType::invalid;
  /// With the batch's axis, such as `{-1, 28, 28, 1}`.
  Shape shape = Shape::unknown_rank();
};

/// A metric of one of a network's outputs against the target with the same number.
struct ModelMetric {
  ModelMetric(metrics::Metric metric, size_t output = 0) : metric(std::move(metric)), output(output) {}

  metrics::Metric metric;
  size_t output;
};

/// What a model makes of one batch.
struct StepResult {
  /// Its mean is what is shown, checked and lowered.
  AnyOperand loss;
  /// What a training step runs. If there are none, it is a step of the model's optimizer down `loss`.
  std::vector<Operation> updates;
  /// More numbers to average and show beside the loss.
  std::map<std::string, AnyOperand> scores;
  /// What the model's metrics look at.
  std::vector<AnyOperand> outputs;
  std::vector<AnyOperand> targets;
  AnyOperand weights;
};

/// A network, and how it learns. Inference needs only the network, and evaluation needs no optimizer.
///
/// A batch is the network's inputs, then a target for each output, and then perhaps the examples' weights. In one that
/// has only the inputs, they are the targets too.
struct Model {
  Layer network;
  /// Takes the network's outputs, then the targets and any weights. The variables' regularizers, and whatever layers
  /// put in `collections::losses`, are added to it.
  std::optional<Layer> loss;
  std::optional<train::Optimizer> optimizer;
  std::vector<ModelMetric> metrics;
  std::vector<Input> inputs = {Input()};
  /// The outputs' keys in an exported model. Otherwise they are "output", "output_1" and so on.
  std::vector<std::string> outputs;
  /// Which of the trainable variables the optimizer changes. Otherwise it is all.
  std::function<bool(const AnyVariable&)> trains;
  /// Takes the place of the network and the loss in training and evaluation, and adds nothing to the loss that it
  /// gives. It is called to build the graph, and not at each step. The layers that it calls follow the mode.
  std::function<StepResult(const std::vector<AnyOperand>& batch, Mode mode)> step;
};

/// The loss of a network with several outputs: the sum of each output's own loss times its factor, which is 1 if none
/// are given. The examples' weights, if there are any, go to each.
Layer loss_per_output(std::vector<Layer> losses, std::vector<double> factors = {});

}  // namespace runnel::learn
