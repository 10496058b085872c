#pragma once

// Trains, evaluates, runs and exports a model. See docs/learn.md.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/data/dataset.h"
#include "runnel/learn/hook.h"
#include "runnel/learn/model.h"
#include "runnel/runtime/session.h"

namespace runnel::learn {

/// Training ends when any of these is met. With none, it lasts for one epoch.
struct StopCriteria {
  /// Passes over the dataset.
  std::optional<int64_t> epochs;
  std::optional<int64_t> steps;
  std::optional<double> seconds;
  /// The loss has changed by less than this, or by less than this share of itself, for `steady_steps` steps in a row.
  std::optional<double> loss_change;
  std::optional<double> relative_loss_change;
  int64_t steady_steps = 10;
  /// Whether epochs, steps and seconds count from the start of this call, or else from that of the model's training.
  bool restart_counting = true;
};

/// What training does about a loss that is NaN or infinite. It never writes a checkpoint then.
enum class OnNonFinite : uint8_t { fail, stop, go_on };

/// Options of `Estimator`.
struct EstimatorOptions {
  /// For checkpoints and TensorBoard's events. The estimator starts from the newest checkpoint there. With no folder it
  /// touches no file.
  std::string folder;
  /// For initial values, shuffles, dropout and the like. Otherwise it is random.
  std::optional<int64_t> seed;
  /// Leaves out the table of layers and the progress.
  bool quiet = false;
  /// One is written at the end of each `train` too.
  Trigger checkpoints = {.seconds = 60};
  /// 0 keeps all.
  int checkpoints_to_keep = 3;
  /// Each epoch's scores are written too, unless this is empty: then there is no event file.
  Trigger summaries = {.steps = 100};
  OnNonFinite on_non_finite = OnNonFinite::fail;
  SessionOptions session;
  /// Under `mpirun` or `srun`, has the ranks train and evaluate one model together. All must then make the same calls.
  Distribute distribute = Distribute::none;
};

/// A model with its variables, which training, evaluation and inference share. One thread may use it at a time.
///
///     Estimator model({.network = net, .loss = sparse_softmax_cross_entropy(), .optimizer = train::Adam(1e-3)});
///     model.train(batches, {.epochs = 3});
///     Tensor logits = model.infer(images);
///
/// The variables are made at first use, from the shapes of the data, or at once if `Model::inputs` gives those.
class Estimator {
 public:
  explicit Estimator(Model model, EstimatorOptions options = {});
  /// Works in a graph that exists already, such as a `train::Pretrained` model's, and leaves the values that its
  /// variables have. Both must outlive it. The options' `seed` and `session` are not used.
  Estimator(VariableStore& store, Session& session, Model model, EstimatorOptions options = {});
  Estimator(Estimator&& other) noexcept;
  Estimator& operator=(Estimator&& other) noexcept;
  ~Estimator();

  /// Takes a step for each batch. A later call with the same dataset goes on from where this one stopped in it.
  ///
  /// When a program is run again with the same folder, its calls that had finished return at once, and the one that
  /// was cut short goes on from its last checkpoint.
  History train(const data::AnyDataset& batches, const StopCriteria& stop = {}, std::vector<Hook> hooks = {});
  /// The loss and the metrics over all the batches.
  Scores evaluate(const data::AnyDataset& batches);

  /// The network's only output for one batch.
  Tensor infer(const Tensor& input);
  /// The same for a network with several inputs or outputs.
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);
  /// The only output for all the batches, joined along the first axis. Any targets in them are passed over.
  Tensor infer(const data::AnyDataset& batches);
  /// Calls `take` with the outputs for each batch.
  void infer(const data::AnyDataset& batches, const std::function<void(std::vector<Tensor>)>& take);

  /// Copies of the model's variables by name, without the optimizer's state and the counters.
  std::map<std::string, Tensor> weights();
  /// A copy of any variable. These throw `NotFound`, with the names that there are.
  Tensor weight(std::string_view name);
  void set_weight(std::string_view name, const Tensor& value);
  /// Changes none of them unless all have the right names, types and shapes.
  void set_weights(const std::map<std::string, Tensor>& values);
  /// A variable itself, as for a hook's fetches.
  AnyVariable variable(std::string_view name);

  /// Writes all the variables, the optimizer's too, as a checkpoint with this prefix, and gives its path.
  std::string save(const std::string& prefix);
  /// Reads a checkpoint, or a folder's newest. It must have the model's weights, and may lack the rest. Variables that
  /// have not been made yet are read when they are.
  void load(const std::string& path);
  /// Writes the network as a SavedModel, whose signature "serving_default" has the model's inputs and outputs.
  void export_saved_model(const std::string& folder);

  /// The steps and the whole epochs that the model has been trained for.
  int64_t step();
  int64_t epoch();
  const EstimatorOptions& options() const;
  /// The graph's variables, and the session that has their values, for anything else that is to be built or run.
  VariableStore& store();
  Session& session();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runnel::learn
