#include "runnel/learn/estimator.h"

#include <algorithm>
#include <array>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/distributed/host_values.h"
#include "runnel/learn/dealer.h"
#include "runnel/learn/describe.h"
#include "runnel/learn/training_loop.h"
#include "runnel/train/checkpoint_folder.h"
#include "runnel/train/export.h"

namespace runnel::learn {
namespace {

/// What an estimator works in, unless it is lent these.
struct Workspace {
  explicit Workspace(const EstimatorOptions& options)
      : store(graph, {.seed = options.seed}), session(graph, options.session) {}

  Graph graph;
  VariableStore store;
  Session session;
};

/// Holds a flag up while it lives.
class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag) { flag_ = true; }
  ~Raised() { flag_ = false; }
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;

 private:
  bool& flag_;
};

/// Ranks that differed in these would fall out of step.
void check_ranks_agree(const EstimatorOptions& options) {
  distributed::check_alike("the ranks' estimators differ",
                           fmt::format("{} folder\nDistribute::{}", options.folder.empty() ? "no" : "a",
                                       options.distribute == Distribute::batches ? "batches" : "presharded"),
                           "Give all of them the same. Only the chief writes to the folder.");
}

void check_criteria(const StopCriteria& stop, const EstimatorOptions& options) {
  const std::pair<const char*, double> limits[] = {{"epochs", stop.epochs.value_or(0)},
                                                   {"steps", stop.steps.value_or(0)},
                                                   {"seconds", stop.seconds.value_or(0)},
                                                   {"loss_change", stop.loss_change.value_or(0)},
                                                   {"relative_loss_change", stop.relative_loss_change.value_or(0)}};
  std::string lines;
  for (const auto& [name, limit] : limits) {
    lines += fmt::format("{} = {}\n", name, limit);
    if (!(limit >= 0)) throw InvalidArgument("the limit on {} must be 0 or more, not {}", name, limit);
  }
  if (stop.steady_steps < 1) throw InvalidArgument("steady_steps must be at least 1, not {}", stop.steady_steps);
  if (!is_shared(options)) return;
  distributed::check_alike("the ranks would stop at different times", lines,
                           "Give all of them the same limits, also if their data is uneven.");
}

/// For a model that cannot be followed through a graph of its own: a row for each variable.
Description describe_variables(const std::vector<AnyVariable>& variables, const Model& model) {
  Description description;
  for (const AnyVariable& variable : variables) {
    const int64_t size = variable.shape().is_known() ? variable.shape().size() : 0;
    description.rows.push_back({variable.name(), {{variable.dtype(), variable.shape()}}, size});
    const bool is_trained = variable.role().trainable && (!model.trains || model.trains(variable));
    (is_trained ? description.trainable : description.not_trainable) += size;
  }
  return description;
}

std::vector<Endpoint> endpoints_of(const Operands& operands) {
  std::vector<Endpoint> endpoints;
  for (const AnyOperand& operand : operands) endpoints.push_back(operand.endpoint());
  return endpoints;
}

Tensor only_output(std::vector<Tensor> outputs) {
  if (outputs.size() == 1) return std::move(outputs[0]);
  throw InvalidArgument("the network has {} outputs. Get them from an `infer` that gives vectors.", outputs.size());
}

}  // namespace

struct Estimator::State {
  State(Model model, EstimatorOptions settings, VariableStore* lent_store = nullptr, Session* lent_session = nullptr)
      : options(std::move(settings)),
        own(lent_store ? nullptr : std::make_unique<Workspace>(options)),
        store(lent_store ? *lent_store : own->store),
        session(lent_store ? *lent_session : own->session),
        graph(std::move(model), store, options.distribute),
        variables(store, session, options.folder, is_shared(options)),
        training(store, session, variables, options) {
    if (is_shared(options)) check_ranks_agree(options);
  }

  /// Builds what is new, gives it its values, and starts the stage's iterator.
  const Stage& start_pass(const data::AnyDataset& batches, Mode mode) {
    store.make_current();
    const auto [source, feeds] = graph.source_for_pass(batches, mode);
    variables.settle();
    if (session.run(feeds, endpoints_of({source.cardinality}))[0].item<int64_t>() == Source::endless) {
      throw InvalidArgument("the dataset never ends. Cut it short with `take`.");
    }
    session.run(feeds, {}, std::array{source.start.node()});
    return *source.stage;
  }

  /// The table of layers, which is shown once.
  std::string table(const Stage& stage) {
    if (!shows_progress(options) || std::exchange(has_shown_table, true)) return {};
    const Model& model = graph.model();
    if (own && !model.step && !model.trains) {
      try {
        return to_string(describe(model.network, graph.input_specs(stage.iterator.specs())));
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it uses something of this graph's, such as a table.
      }
    }
    return to_string(describe_variables(variables.weights(), model));
  }

  void check_not_training(std::string_view what) const {
    if (is_training) throw FailedPrecondition("a hook cannot call `{}`", what);
  }

  EstimatorOptions options;
  std::unique_ptr<Workspace> own;
  VariableStore& store;
  Session& session;
  ModelGraph graph;
  ModelVariables variables;
  TrainingState training;
  /// For `save`. It is kept so that its nodes are added once.
  train::Saver saver{store, {.max_to_keep = 0, .across_ranks = is_shared(options)}};
  /// The calls of `train` in this run of the program.
  size_t calls = 0;
  /// The checkpoint that it started from, until training goes on.
  std::optional<std::string> recovered;
  bool is_training = false;
  bool is_inferring = false;
  bool has_shown_table = false;
};

Estimator::Estimator(Model model, EstimatorOptions options)
    : state_(std::make_unique<State>(std::move(model), std::move(options))) {}

Estimator::Estimator(VariableStore& store, Session& session, Model model, EstimatorOptions options)
    : state_(std::make_unique<State>(std::move(model), std::move(options), &store, &session)) {}

Estimator::Estimator(Estimator&& other) noexcept = default;
Estimator& Estimator::operator=(Estimator&& other) noexcept = default;
Estimator::~Estimator() = default;

History Estimator::train(const data::AnyDataset& batches, const StopCriteria& stop, std::vector<Hook> hooks) {
  State& state = *state_;
  state.check_not_training("train");
  check_criteria(stop, state.options);
  state.store.make_current();
  const Source& source = state.graph.source(batches, Mode::training);
  if (state.calls == 0) state.recovered = state.training.recover(*source.stage);

  TrainingRecord& record = state.training.record;
  const size_t call = state.calls++;
  const bool is_new = call >= record.histories.size();
  if (is_new) {
    record.call = {.first_epoch = epoch()};
    record.histories.emplace_back();
  } else if (call > 0 && call + 1 == record.histories.size() && state.recovered) {
    // The checkpoint already has whatever the program did to the variables between the calls that were passed over.
    state.variables.load(*state.recovered);
  }
  TrainingLoop loop(*this, state.training, state.variables, source, stop);
  if (call + 1 == record.histories.size() && loop.reason_to_stop() == StopReason::none) {
    std::string introduction = state.table(*source.stage);
    if (const std::optional<std::string> path = std::exchange(state.recovered, {})) {
      introduction += fmt::format("Training goes on from '{}'.\n", *path);
    }
    const Raised training(state.is_training);
    loop.run(std::move(hooks), introduction);
  } else if (is_new) {
    record.histories[call].reason = loop.reason_to_stop();
  } else if (state.recovered && call + 1 == record.histories.size() && shows_progress(state.options)) {
    TrainingDisplay().print(
        fmt::format("'{}' has this training done already. To start afresh, use another folder.\n", *state.recovered));
  }
  return record.histories[call];
}

Scores Estimator::evaluate(const data::AnyDataset& batches) {
  const Stage& stage = state_->start_pass(batches, Mode::evaluation);
  Session& session = state_->session;
  session.run({}, stage.meters->reset, state_->store.eval_step().initializer());
  Averages averages;
  const Endpoint numbers = stage.numbers.endpoint();
  Dealer dealer(stage, session);
  while (const auto values = dealer.run(std::span(&numbers, 1))) averages.add(values->front().values<double>());
  if (averages.examples == 0) throw InvalidArgument("the dataset has no examples to evaluate");
  return averages.scores(stage, session);
}

Tensor Estimator::infer(const Tensor& input) { return only_output(infer(std::vector{input})); }

std::vector<Tensor> Estimator::infer(const std::vector<Tensor>& inputs) {
  state_->store.make_current();
  const Serving& serving = state_->graph.serving(inputs);
  std::vector<Feed> feeds;
  for (size_t i = 0; i < inputs.size(); ++i) feeds.emplace_back(serving.inputs[i], inputs[i]);
  return session().run(feeds, endpoints_of(serving.outputs));
}

Tensor Estimator::infer(const data::AnyDataset& batches) {
  Operands parts;
  infer(batches, [&](std::vector<Tensor> outputs) { parts.push_back(constant(only_output(std::move(outputs)))); });
  if (parts.empty()) throw InvalidArgument("the dataset has no batches");
  if (parts.size() == 1) return parts[0].tensor();
  parts.push_back(constant(0));
  return apply_op("ConcatV2", parts).outputs[0].tensor();
}

void Estimator::infer(const data::AnyDataset& batches, const std::function<void(std::vector<Tensor>)>& take) {
  if (state_->is_inferring) throw FailedPrecondition("`infer` cannot start on a dataset while it goes over another");
  const Raised inferring(state_->is_inferring);
  const Stage& stage = state_->start_pass(batches, Mode::inference);
  const std::vector<Endpoint> fetches = endpoints_of(stage.outputs);
  Dealer dealer(stage, state_->session);
  while (auto outputs = dealer.run(fetches)) take(std::move(*outputs));
}

std::map<std::string, Tensor> Estimator::weights() {
  std::map<std::string, Tensor> values;
  for (const AnyVariable& one : state_->variables.weights()) values[one.name()] = state_->variables.read(one);
  return values;
}

Tensor Estimator::weight(std::string_view name) { return state_->variables.read(variable(name)); }

void Estimator::set_weight(std::string_view name, const Tensor& value) { set_weights({{std::string(name), value}}); }

void Estimator::set_weights(const std::map<std::string, Tensor>& values) {
  for (const auto& [name, value] : values) {
    const AnyVariable target = variable(name);
    if (value.dtype() == target.dtype() && value.shape().compatible_with(target.shape())) continue;
    throw InvalidArgument("variable '{}' is {}{}, but was given {}{}", name, target.dtype(), target.shape(),
                          value.dtype(), value.shape());
  }
  for (const auto& [name, value] : values) state_->variables.assign(variable(name), value);
}

AnyVariable Estimator::variable(std::string_view name) { return state_->variables.find(name); }

std::string Estimator::save(const std::string& prefix) {
  if (state_->variables.weights().empty()) {
    throw FailedPrecondition("the model has no weights yet. Use it first, or give its inputs types and shapes.");
  }
  const std::string& folder = state_->options.folder;
  // It would be the folder's newest checkpoint, without the place in the data that goes with its weights.
  if (state_->is_training && !folder.empty() &&
      train::canonical_path(folder_of(prefix) + ".") == train::canonical_path(folder + "/.")) {
    throw InvalidArgument("a hook cannot save '{}' among the checkpoints that training resumes from. Use '{}'.", prefix,
                          join_path(folder, "SUBFOLDER/NAME"));
  }
  state_->store.make_current();
  return state_->saver.save(session(), prefix);
}

void Estimator::load(const std::string& path) {
  state_->check_not_training("load");
  state_->variables.load(path);
}

void Estimator::export_saved_model(const std::string& folder) {
  state_->store.make_current();
  const Model& model = state_->graph.model();
  const Serving& serving = state_->graph.serving();
  ExportedSignature signature;
  for (size_t i = 0; i < serving.inputs.size(); ++i) signature.inputs[model.inputs[i].name] = serving.inputs[i];
  for (size_t i = 0; i < serving.outputs.size(); ++i) {
    const std::string plain = i == 0 ? "output" : fmt::format("output_{}", i);
    signature.outputs[i < model.outputs.size() ? model.outputs[i] : plain] = serving.outputs[i];
  }
  if (signature.outputs.size() != serving.outputs.size() || model.outputs.size() > serving.outputs.size()) {
    throw InvalidArgument("the network's {} outputs each need a name of their own, but those given are: {}",
                          serving.outputs.size(), comma_list(model.outputs));
  }
  Session& settled = session();
  if (speaks_for_job(state_->options)) runnel::export_saved_model(folder, settled, {signature});
}

int64_t Estimator::step() { return state_->variables.read(state_->store.global_step()).item<int64_t>(); }

int64_t Estimator::epoch() { return state_->variables.read(state_->store.global_epoch()).item<int64_t>(); }

const EstimatorOptions& Estimator::options() const { return state_->options; }

VariableStore& Estimator::store() {
  state_->store.make_current();
  return state_->store;
}

Session& Estimator::session() {
  state_->variables.settle();
  return state_->session;
}

}  // namespace runnel::learn
