#include "runnel/learn/model_graph.h"

#include <algorithm>
#include <array>
#include <limits>
#include <ranges>

#include "runnel/api/core.h"
#include "runnel/base/text.h"
#include "runnel/distributed/host_values.h"
#include "runnel/distributed/shares.h"
#include "runnel/functions/composing.h"
#include "runnel/functions/control.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/reductions.h"
#include "runnel/summary/summaries.h"
#include "runnel/variables/random_key.h"
#include "runnel/variables/store_state.h"

namespace runnel::learn {
namespace {

const char* name_of(Mode mode) {
  return mode == Mode::training ? "training" : mode == Mode::evaluation ? "evaluation" : "inference";
}

Graph& graph_of(VariableStore& store) {
  if (auto* graph = dynamic_cast<Graph*>(&store.scope().environment())) return *graph;
  throw InvalidArgument("an estimator needs the store of a graph, and not an eager one");
}

/// A store numbers its random streams as they are built. While this lives it does so from a start of their own, so that
/// what training draws does not depend on whether something else was built first.
class OwnStreams {
 public:
  OwnStreams(int64_t& count, Mode mode, int64_t number)
      : count_(count), outer_(std::exchange(count, ((int64_t{1} + static_cast<int>(mode)) << 56) + (number << 24))) {}
  ~OwnStreams() { count_ = outer_; }
  OwnStreams(const OwnStreams&) = delete;
  OwnStreams& operator=(const OwnStreams&) = delete;

 private:
  int64_t& count_;
  int64_t outer_;
};

/// A dataset that belongs to no graph.
struct DetachedDataset {
  Tensor handle;
  std::vector<TensorSpec> specs;
};

/// Whether what was built with the store draws random numbers, has variables or tables, or changes from pass to pass.
bool has_state(VariableStore& store) {
  const VariableStore::State& state = store.state();
  if (state.keys_made > 0 || state.unnamed_draws > 0 || !state.variables.empty() || !state.saveables.empty() ||
      !store.operations(collections::table_initializers).empty()) {
    return true;
  }
  const Graph& graph = graph_of(store);
  return std::ranges::any_of(std::views::iota(0, graph.node_count()),
                             [&](int id) { return graph.node(id).attrs.get_or("_keeps_state", false); });
}

/// Makes the dataset in a graph of its own. Gives nothing if it needs the estimator's.
std::optional<DetachedDataset> detach(const data::AnyDataset& dataset) try {
  Graph graph;
  VariableStore store(graph);
  const AtTopLevel top(graph);
  const detail::BuiltDataset built = dataset.pipeline().build(graph);
  if (&built.handle.scope().environment() != &graph || has_state(store)) return std::nullopt;
  return DetachedDataset{Session(graph, {.threads = 1}).run({}, built.handle), built.specs};
} catch (const Error&) {
  return std::nullopt;  // It uses another graph's operands, or else it fails again there.
}

Source new_source(const AnyOperand& handle, const Stage& taker, int64_t number = 0) {
  const NameScope name(handle.scope(), "data");
  return {.handle = handle,
          .stage = &taker,
          .start = apply_op("MakeIterator", {handle, taker.iterator.handle()}).operation,
          .cardinality = apply_op("DatasetCardinality", {handle}).outputs[0],
          .number = number};
}

bool fits(const TensorSpec& given, const TensorSpec& taken) {
  return given.dtype == taken.dtype && relax(given.shape, taken.shape) == taken.shape;
}

std::vector<TensorSpec> specs_of(const auto& values) {
  std::vector<TensorSpec> specs;
  for (const auto& value : values) specs.push_back({value.dtype(), value.shape()});
  return specs;
}

std::vector<TensorSpec> with_any_batch_size(std::vector<TensorSpec> specs) {
  for (auto& [dtype, shape] : specs) {
    if (shape.rank() > 0) shape = concatenate({unknown}, shape.slice(1, shape.rank()));
  }
  return specs;
}

/// Leaves open the sizes that have changed, such as a sequence's length, so that one more build serves them all. The
/// last size of floats stays, since weights go with it.
Shape with_changes_open(const TensorSpec& spec, const Shape& earlier) {
  const int rank = spec.shape.rank();
  if (rank < 1 || rank != earlier.rank()) return spec.shape;
  const Shape open = relax(spec.shape, earlier);
  return floats.contains(spec.dtype) ? concatenate(open.slice(0, rank - 1), spec.shape.slice(rank - 1, rank)) : open;
}

bool is_declared(const Input& input) { return input.dtype != DType::invalid && input.shape.has_rank(); }

AnyOperand mean_of(const AnyOperand& x) { return x.shape().is_scalar() ? x : math::reduce_mean(x); }

void check_model(const Model& model) {
  if (model.inputs.empty()) throw InvalidArgument("a model needs at least one input");
  std::set<std::string> inputs;
  for (const Input& input : model.inputs) {
    if (input.name.empty() || !inputs.insert(input.name).second) {
      throw InvalidArgument("each input needs a name of its own, but they are: {}",
                            comma_list(model.inputs, &Input::name));
    }
  }
  std::set<std::string> scores{"loss"};
  for (const auto& [metric, output] : model.metrics) {
    if (scores.insert(metric.name()).second) continue;
    throw InvalidArgument("two scores are called '{}'. Give a metric another name with `named`.", metric.name());
  }
}

/// What the step adds to each metric's totals.
Operands metric_totals(const Model& model, const Meters& meters, const StepResult& result) {
  Operands totals;
  for (size_t i = 0; i < model.metrics.size(); ++i) {
    const size_t output = model.metrics[i].output;
    if (output >= result.outputs.size()) {
      throw InvalidArgument("metric '{}' is of output {}, counting from 0, but the step gives {} outputs",
                            meters.metrics[i].name(), output, result.outputs.size());
    }
    const AnyOperand target = output < result.targets.size() ? result.targets[output] : AnyOperand();
    totals.push_back(meters.metrics[i].totals_of({result.outputs[output], target, result.weights}));
  }
  return totals;
}

/// Makes a step's scores and its metrics' totals those of all the ranks' batches, so that reading them later takes no
/// other rank.
void sum_over_ranks(const AnyOperand& share, const Meters& meters, Operands& scores, Operands& totals) {
  Operands terms;
  for (const AnyOperand& score : scores) terms.push_back(distributed::weighted(reshape(score, Shape()), share));
  for (size_t i = 0; i < totals.size(); ++i) {
    terms.push_back(distributed::weighted(with_shape(totals[i], meters.metrics[i].totals().shape()), share > 0));
  }
  const Operands sums = distributed::sum_in_buckets(terms);
  totals.assign(sums.begin() + std::ssize(scores), sums.end());
  scores.assign(sums.begin(), sums.begin() + std::ssize(scores));
}

void add_dealt_inputs(Stage& stage) {
  const auto input = [&](DType dtype, const Shape& shape) {
    return apply_op(stage.next[0].scope(), "Placeholder", {}, {{"dtype", dtype}, {"shape", shape}}).outputs[0];
  };
  for (AnyOperand& component : stage.batch) component = input(component.dtype(), component.shape());
  stage.share = input(DType::float64, {});
  stage.all_examples = input(DType::float64, {});
}

/// So that the ranks shuffle alike, and a sharded table's initial values are of one whole.
void take_chiefs_seed(VariableStore& store) {
  int64_t& seed = store.state().seed;
  seed = parse_integer<int64_t>(distributed::broadcast_text(std::to_string(seed), 0)).value_or(seed);
}

}  // namespace

Layer loss_per_output(std::vector<Layer> losses, std::vector<double> factors) {
  if (factors.empty()) factors.assign(losses.size(), 1);
  if (losses.empty() || factors.size() != losses.size()) {
    throw InvalidArgument("there must be at least one loss and a factor for each, not {} and {}", losses.size(),
                          factors.size());
  }
  return [=](const Operands& inputs) {
    const size_t count = losses.size();
    detail::check_input_count(inputs, 2 * count, 2 * count + 1);
    AnyOperand total;
    for (size_t i = 0; i < count; ++i) {
      Operands own{inputs[i], inputs[count + i]};
      if (inputs.size() > 2 * count) own.push_back(inputs.back());
      const AnyOperand part = mean_of(losses[i](own)) * factors[i];
      total = i == 0 ? part : total + cast_to(part, total.dtype());
    }
    return total;
  };
}

std::optional<std::vector<Tensor>> Stage::run_unless_ended(Session& session, std::span<const Endpoint> fetches,
                                                           const Node& target, const RunOptions& options) const {
  try {
    return session.run({}, fetches, std::array{&target}, options);
  } catch (const OutOfRange& error) {
    // The model's own ops may throw this too.
    const Node& taker = *next[0].endpoint().node;
    if (error.message() != describe_node(taker.name, *taker.op) + ": End of sequence") throw;
    return std::nullopt;
  }
}

void Averages::add(std::span<const double> numbers) {
  const double weight = numbers[Stage::examples];
  if (weight == 0) return;
  examples += weight;
  sums.resize(numbers.size() - Stage::loss);
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += weight * numbers[Stage::loss + i];
}

Scores Averages::scores(const Stage& stage, Session& session) const {
  Scores scores;
  for (size_t i = 0; i < stage.score_names.size(); ++i) {
    scores.set(stage.score_names[i], i < sums.size() ? sums[i] / examples : 0);
  }
  if (stage.meters->values.empty()) return scores;
  const std::vector<Tensor> values = session.run({}, stage.meters->values);
  for (size_t i = 0; i < values.size(); ++i) scores.set(stage.meters->metrics[i].name(), values[i]);
  return scores;
}

ModelGraph::ModelGraph(Model model, VariableStore& store, Distribute distribute)
    : model_(std::move(model)), store_(store), graph_(graph_of(store)), distribute_(distribute) {
  check_model(model_);
  if (distribute != Distribute::none) take_chiefs_seed(store);
  store_.make_current();
  store_.global_step();
  store_.global_epoch();
  store_.state().seed_variable();
  training_meters_ = new_meters("training_metrics");
  evaluation_meters_ = new_meters("evaluation_metrics");
  if (std::ranges::all_of(model_.inputs, is_declared)) serving();
}

Meters ModelGraph::new_meters(std::string_view name) {
  const NameScope name_scope(graph_, name);
  Meters meters;
  std::vector<Operation> resets;
  for (const auto& [metric, output] : model_.metrics) {
    const metrics::StreamingMetric& running = meters.metrics.emplace_back(metric.streaming(graph_));
    meters.values.push_back(running.value().endpoint());
    resets.push_back(running.reset());
  }
  meters.reset = group(graph_, resets);
  return meters;
}

std::vector<TensorSpec> ModelGraph::input_specs(std::vector<TensorSpec> batch) const {
  if (batch.size() < model_.inputs.size()) {
    throw InvalidArgument("the model has {} inputs, but a batch has only {} components", model_.inputs.size(),
                          batch.size());
  }
  batch.resize(model_.inputs.size());
  for (size_t i = 0; i < batch.size(); ++i) {
    const auto& [name, dtype, shape] = model_.inputs[i];
    if ((dtype == DType::invalid || dtype == batch[i].dtype) && shape.compatible_with(batch[i].shape)) continue;
    throw InvalidArgument("the model's input '{}' is {}{}, but it was given {}{}", name,
                          dtype == DType::invalid ? batch[i].dtype : dtype, shape, batch[i].dtype, batch[i].shape);
  }
  return batch;
}

const Source* ModelGraph::known_source(const data::AnyDataset& dataset, Mode mode) const {
  for (const auto& [known, source] : sources_) {
    if (source.stage->mode == mode && known.pipeline() == dataset.pipeline()) return &source;
  }
  return nullptr;
}

const Source& ModelGraph::source(const data::AnyDataset& dataset, Mode mode) {
  if (const Source* known = known_source(dataset, mode)) return *known;
  const int64_t number = std::ranges::count(sources_, mode, [](const auto& known) { return known.second.stage->mode; });
  const AtTopLevel top(graph_);
  const detail::BuiltDataset built = [&] {
    const OwnStreams streams(store_.state().unnamed_draws, mode, number);
    const NameScope name(graph_, "data");
    return dataset.pipeline().build(graph_);
  }();
  return sources_.emplace_back(dataset, new_source(built.handle, stage(built.specs, mode), number)).second;
}

FedSource ModelGraph::source_for_pass(const data::AnyDataset& dataset, Mode mode) {
  if (const Source* known = known_source(dataset, mode)) return {*known};
  const std::optional<DetachedDataset> detached = detach(dataset);
  if (!detached) return {source(dataset, mode)};
  const AtTopLevel top(graph_);
  const Stage& taker = stage(detached->specs, mode);
  Source& fed = fed_sources_[&taker];
  if (!fed.stage) fed = new_source(placeholder<Variant>(graph_, graph_.unique_name("dataset"), {}), taker);
  return {fed, {{fed.handle, detached->handle}}};
}

const Stage& ModelGraph::stage(const std::vector<TensorSpec>& specs, Mode mode) {
  for (const Stage& known : stages_) {
    if (known.mode == mode && std::ranges::equal(specs, known.iterator.specs(), fits)) return known;
  }
  const OwnStreams streams(store_.state().keys_made, mode, std::ranges::count(stages_, mode, &Stage::mode));
  const NameScope name(graph_, name_of(mode));
  Stage built{.mode = mode,
              .distribute = mode == Mode::inference ? Distribute::none : distribute_,
              .iterator = data::AnyIterator(graph_, specs)};
  built.batch = built.next = built.iterator.next();
  if (built.distribute != Distribute::none) add_dealt_inputs(built);
  if (mode == Mode::training) {
    built.position = built.iterator.save();
    built.position_input = placeholder<std::string>(graph_, graph_.unique_name("position"), {});
    built.restore_position = built.iterator.restore(built.position_input);
  }
  if (mode == Mode::inference) {
    const auto count = std::ssize(input_specs(specs));
    built.outputs = model_.network.outputs({built.batch.begin(), built.batch.begin() + count}, mode);
    built.step = built.batch[0].endpoint().node;
  } else {
    add_step(built);
  }
  return stages_.emplace_back(std::move(built));
}

StepResult ModelGraph::plain_step(const Operands& batch, Mode mode) const {
  if (!model_.loss) throw FailedPrecondition("{} needs a loss. Give the model a `loss` or a `step`.", name_of(mode));
  const auto rest = batch.begin() + std::ssize(input_specs(specs_of(batch)));
  StepResult result{.outputs = model_.network.outputs({batch.begin(), rest}, mode)};
  result.targets.assign(rest == batch.end() ? batch.begin() : rest, batch.end());
  Operands arguments = result.outputs;
  arguments.insert(arguments.end(), result.targets.begin(), result.targets.end());
  if (rest != batch.end() && result.targets.size() == result.outputs.size() + 1) result.weights = batch.back();

  const NameScope name(graph_, "loss");
  try {
    result.loss = mean_of((*model_.loss)(arguments, mode));
  } catch (const Error&) {
    if (rest == batch.end()) {
      rethrow_with_context("a batch has no targets after its inputs, so the loss was given the inputs as targets");
    }
    rethrow_with_context(fmt::format("the loss, on the network's {} outputs and {} more from the batch",
                                     result.outputs.size(), result.targets.size()));
  }
  for (const Operands& more : {store_.regularization_losses(), store_.operands(collections::losses)}) {
    for (const AnyOperand& loss : more) result.loss = result.loss + cast_to(mean_of(loss), result.loss.dtype());
  }
  return result;
}

Operation ModelGraph::minimize(const AnyOperand& loss) const {
  if (!model_.optimizer) {
    throw FailedPrecondition("training needs updates. Give the model an `optimizer`, or a `step` that gives them.");
  }
  std::vector<AnyVariable> variables = store_.trainable();
  if (model_.trains) std::erase_if(variables, std::not_fn(model_.trains));
  if (variables.empty()) throw FailedPrecondition("the model has no variable to train");
  return model_.optimizer->minimize(loss, variables, {.advance_global_step = false});
}

void ModelGraph::add_step(Stage& stage) {
  const bool is_training = stage.mode == Mode::training;
  for (const char* key : {collections::update_ops, collections::losses, collections::summaries}) store_.clear(key);
  // The run that finds the end of the data must change nothing.
  const ControlDependencies after_batch(graph_, {stage.batch[0]});
  const Variable<int64_t> counter = is_training ? store_.global_step() : store_.eval_step();
  const AnyOperand count = counter.read();
  std::optional<RandomKeyFold> keys_for_each_batch;
  if (!is_training) keys_for_each_batch.emplace(graph_, count);
  const bool is_shared = stage.distribute != Distribute::none;
  std::optional<RandomKeyFold> keys_for_each_rank;
  std::optional<distributed::SharedStep> shared;
  if (is_shared) {
    keys_for_each_rank.emplace(graph_, constant(graph_, rank()));
    shared.emplace(stage.share);
  }
  InnerContext context;
  context.mode = stage.mode;

  StepResult result = model_.step ? model_.step(stage.batch, stage.mode) : plain_step(stage.batch, stage.mode);
  if (!result.loss.valid()) throw InvalidArgument("the model's step gave no loss for {}", name_of(stage.mode));
  result.loss = mean_of(result.loss);
  AnyOperand rate = constant(graph_, std::numeric_limits<double>::quiet_NaN());
  if (is_training) {
    if (result.updates.empty()) result.updates = {minimize(result.loss)};
    for (const Operation update : store_.update_ops()) result.updates.push_back(update);
    if (model_.optimizer) rate = model_.optimizer->learning_rate().operand(graph_, [&] { return count; });
  } else {
    result.updates.clear();
  }
  stage.meters = is_training ? &training_meters_ : &evaluation_meters_;
  Operands totals = metric_totals(model_, *stage.meters, result);
  Operands scores{cast_to(result.loss, DType::float64)};
  stage.score_names = {"loss"};
  for (const auto& [name, value] : result.scores) {
    stage.score_names.push_back(name);
    scores.push_back(mean_of(cast_to(value, DType::float64)));
  }
  if (is_shared) {
    // Any earlier, it would cut the plan between the forward and the backward pass.
    const ControlDependencies after_step(graph_, {group(graph_, result.updates)});
    sum_over_ranks(stage.share, *stage.meters, scores, totals);
  }
  for (size_t i = 0; i < totals.size(); ++i)
    result.updates.push_back(stage.meters->metrics[i].totals().assign_add(totals[i]));

  const AnyOperand& first = stage.batch[0];
  const AnyOperand own_examples = first.shape().rank() > 0 ? size_along(first, 0) : constant(graph_, 1);
  Operands numbers{is_shared ? stage.all_examples : cast_to(own_examples, DType::float64), rate};
  numbers.insert(numbers.end(), scores.begin(), scores.end());
  stage.numbers = pack(numbers);
  stage.outputs = std::move(result.outputs);
  if (!store_.operands(collections::summaries).empty()) stage.summaries = summary::merge_all(graph_);

  // It is set and not added to, since each of a step's own optimizers may have advanced it.
  const ControlDependencies after_updates(graph_, {group(graph_, result.updates)});
  stage.step = counter.AnyVariable::assign(count + 1).node();
}

const Serving* ModelGraph::serving_for(const std::vector<TensorSpec>& specs) const {
  const auto takes = [](const TensorSpec& spec, const AnyOperand& x) { return fits(spec, {x.dtype(), x.shape()}); };
  const auto found =
      std::ranges::find_if(servings_, [&](const Serving& one) { return std::ranges::equal(specs, one.inputs, takes); });
  return found == servings_.end() ? nullptr : &*found;
}

const Serving& ModelGraph::serving(std::span<const Tensor> inputs) {
  if (inputs.size() != model_.inputs.size()) {
    throw InvalidArgument("the model has {} inputs, but was given {}", model_.inputs.size(), inputs.size());
  }
  std::vector<TensorSpec> specs = input_specs(specs_of(inputs));
  if (const Serving* known = serving_for(specs)) return *known;
  specs = with_any_batch_size(std::move(specs));
  for (size_t i = 0; i < specs.size() && !servings_.empty(); ++i) {
    specs[i].shape = with_changes_open(specs[i], servings_.back().inputs[i].shape());
  }
  return add_serving(specs);
}

const Serving& ModelGraph::serving() {
  std::vector<TensorSpec> specs;
  const auto shows_inputs = [&](const Stage& stage) { return !model_.step || stage.mode == Mode::inference; };
  if (std::ranges::all_of(model_.inputs, is_declared)) {
    for (const auto& [name, dtype, shape] : model_.inputs) specs.push_back({dtype, shape});
  } else if (const auto met = std::ranges::find_if(stages_, shows_inputs); met != stages_.end()) {
    specs = with_any_batch_size(input_specs(met->iterator.specs()));
  } else if (!servings_.empty()) {
    return servings_.back();
  } else {
    throw FailedPrecondition(
        "the network's inputs are not known. Give their types and shapes in the model's `inputs`.");
  }
  const Serving* known = serving_for(specs);
  return known ? *known : add_serving(specs);
}

const Serving& ModelGraph::add_serving(const std::vector<TensorSpec>& specs) {
  const AtTopLevel top(graph_);
  const OwnStreams streams(store_.state().keys_made, Mode::inference, 0);
  Serving built;
  for (size_t i = 0; i < specs.size(); ++i) {
    const Input& input = model_.inputs[i];
    built.inputs.push_back(placeholder(graph_, graph_.unique_name(input.name), specs[i].dtype,
                                       input.shape.has_rank() ? input.shape : specs[i].shape));
  }
  built.outputs = model_.network.outputs(built.inputs, Mode::inference);
  return servings_.emplace_back(std::move(built));
}

}  // namespace runnel::learn
