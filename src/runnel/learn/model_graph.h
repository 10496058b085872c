#pragma once

// An estimator's graph. Each use of the model is built once, for each kind of batch that it meets.

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runnel/data/dataset.h"
#include "runnel/learn/layer_context.h"
#include "runnel/learn/model.h"
#include "runnel/learn/scores.h"
#include "runnel/runtime/session.h"

namespace runnel::learn {

/// The running totals of a model's metrics in one mode.
struct Meters {
  std::vector<metrics::StreamingMetric> metrics;
  std::vector<Endpoint> values;
  Operation reset;
};

/// The model in one mode, applied to the batches of an iterator.
struct Stage {
  /// The places in `numbers`. The model's other scores follow its loss.
  enum Number : uint8_t { examples, learning_rate, loss };

  /// Gives nothing at the end of the data.
  std::optional<std::vector<Tensor>> run_unless_ended(Session& session, std::span<const Endpoint> fetches,
                                                      const Node& target, const RunOptions& options = {}) const;

  Mode mode;
  Distribute distribute;
  data::AnyIterator iterator;
  Operands next;
  /// The same, unless ranks share the work. A `Dealer` then feeds it, with this rank's share of the step's examples and
  /// with their number.
  Operands batch;
  AnyOperand share;
  AnyOperand all_examples;
  Operands outputs;
  /// All that the host needs from a step, as one float64 vector.
  AnyOperand numbers;
  std::vector<std::string> score_names;
  const Meters* meters = nullptr;
  AnyOperand summaries;
  const Node* step = nullptr;
  /// For training: the iterator's place, and a way back to it.
  AnyOperand position;
  AnyOperand position_input;
  Operation restore_position;
};

/// A dataset in the graph.
struct Source {
  static constexpr int64_t endless = -1;

  AnyOperand handle;
  const Stage* stage = nullptr;
  Operation start;
  AnyOperand cardinality;
  /// How many datasets came before it in its mode.
  int64_t number = 0;
};

/// A source, and what to feed to its nodes.
struct FedSource {
  const Source& source;
  std::vector<Feed> feeds;
};

/// The sums of a stage's scores over some steps, each weighted by its examples.
struct Averages {
  void add(std::span<const double> numbers);
  /// With the values of the stage's metrics.
  Scores scores(const Stage& stage, Session& session) const;

  double examples = 0;
  std::vector<double> sums;
};

/// The network, applied to placeholders.
struct Serving {
  Operands inputs;
  Operands outputs;
};

class ModelGraph {
 public:
  ModelGraph(Model model, VariableStore& store, Distribute distribute);

  const Model& model() const { return model_; }
  /// The same one whenever it is given a copy of that dataset.
  const Source& source(const data::AnyDataset& dataset, Mode mode);
  /// For one whole pass. A dataset that needs nothing of this graph is fed to it, since nodes could never be removed.
  FedSource source_for_pass(const data::AnyDataset& dataset, Mode mode);
  /// One that takes these tensors.
  const Serving& serving(std::span<const Tensor> inputs);
  /// One for the declared inputs, or else for those that the model has met.
  const Serving& serving();
  /// The specs of the network's inputs among those of a batch.
  std::vector<TensorSpec> input_specs(std::vector<TensorSpec> batch) const;

 private:
  const Source* known_source(const data::AnyDataset& dataset, Mode mode) const;
  const Stage& stage(const std::vector<TensorSpec>& specs, Mode mode);
  void add_step(Stage& stage);
  StepResult plain_step(const Operands& batch, Mode mode) const;
  Operation minimize(const AnyOperand& loss) const;
  Meters new_meters(std::string_view name);
  const Serving* serving_for(const std::vector<TensorSpec>& specs) const;
  const Serving& add_serving(const std::vector<TensorSpec>& specs);

  Model model_;
  VariableStore& store_;
  Graph& graph_;
  Distribute distribute_;
  Meters training_meters_;
  Meters evaluation_meters_;
  std::deque<Stage> stages_;
  std::deque<std::pair<data::AnyDataset, Source>> sources_;
  std::map<const Stage*, Source> fed_sources_;
  std::deque<Serving> servings_;
};

}  // namespace runnel::learn
