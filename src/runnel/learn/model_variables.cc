#include "runnel/learn/model_variables.h"

#include <algorithm>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/distributed/host_values.h"
#include "runnel/distributed/replicas.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/graph/reductions.h"
#include "runnel/train/saving_ops.h"
#include "runnel/variables/store_state.h"

namespace runnel::learn {
namespace {

/// The parts of a partitioned variable have one name.
std::string key_of(const Saveable& saveable) { return saveable.name + " " + saveable.slice; }

}  // namespace

void without_advice_on_saver(FunctionRef<void()> work) try { work(); } catch (const Error& error) {
  const std::string_view message = error.message();
  for (const std::string_view advice : {train::allow_missing_advice, train::reshape_advice}) {
    if (message.ends_with(advice)) throw_error(error.code(), message.substr(0, message.size() - advice.size()));
  }
  throw;
}

ModelVariables::ModelVariables(VariableStore& store, Session& session, std::string folder, bool is_shared)
    : store_(store), session_(session), folder_(std::move(folder)), is_shared_(is_shared) {}

void ModelVariables::initialize_new_ones() {
  const std::vector<AnyVariable>& all = store_.state().variables;
  std::vector<AnyVariable> added(all.begin() + static_cast<std::ptrdiff_t>(initialized_variables_), all.end());
  std::vector<const Node*> targets;
  Operation share_values;
  if (!added.empty()) {
    if (is_shared_) share_values = distributed::broadcast_variables(store_.scope(), added);
    const Tensor missing = session_.run({}, uninitialized_variables(store_.scope(), added));
    const std::set<std::string> names(missing.values<std::string>().begin(), missing.values<std::string>().end());
    std::erase_if(added, [&](const AnyVariable& variable) { return !names.contains(variable.name()); });
    targets.push_back(initialize_variables(store_.scope(), added).node());
  }
  const std::vector<Operation> tables = store_.operations(collections::table_initializers);
  for (size_t i = initialized_tables_; i < tables.size(); ++i) targets.push_back(tables[i].node());
  session_.run({}, {}, targets);
  if (share_values.node()) session_.run({}, share_values);
  initialized_variables_ = all.size();
  initialized_tables_ = tables.size();
}

void ModelVariables::settle() {
  const size_t count = store_.state().variables.size() + store_.state().saveables.size() +
                       store_.operations(collections::table_initializers).size();
  if (count == settled_count_) return;
  const AtTopLevel top(store_.scope());
  initialize_new_ones();
  std::vector<Saveable> added = store_.saveables();
  std::erase_if(added, [&](const Saveable& saveable) { return settled_.contains(key_of(saveable)); });
  if (!folder_.empty()) {
    // Reading them is what shows which checkpoint is the newest that is whole.
    std::vector<AnyVariable> needed = weights();
    needed.push_back(store_.global_step());
    train::Saver saver(store_.scope(), needed, {.across_ranks = is_shared_});
    without_advice_on_saver([&] { take_new_ones_from(saver.restore_latest(session_, folder_)); });
  }
  if (checkpoint_) restore(added, *checkpoint_);
  for (const Saveable& saveable : added) settled_.insert(key_of(saveable));
  settled_count_ = count;
}

void ModelVariables::restore(std::vector<Saveable> saveables, const std::string& path) {
  if (file_exists(path + ".index")) {
    const std::vector<std::string> held = CheckpointReader(path).names();
    std::erase_if(saveables, [&](const Saveable& saveable) {
      return !is_weight(saveable.name) && !std::ranges::binary_search(held, saveable.name + saveable.suffixes[0]);
    });
  }
  if (saveables.empty()) return;
  std::vector<std::string> keys(saveables.size());
  std::ranges::transform(saveables, keys.begin(), key_of);
  train::Saver& saver = restorers_.try_emplace(std::move(keys), store_.scope(), std::move(saveables)).first->second;
  without_advice_on_saver([&] { saver.restore(session_, path); });
}

void ModelVariables::load(const std::string& path) {
  if (is_shared_) distributed::barrier();  // The chief may still be writing it.
  const bool is_folder = folder_exists(path) && !file_exists(path + ".index");
  const std::optional<std::string> chosen = is_folder ? train::latest_checkpoint(path) : path;
  if (!chosen) throw NotFound("folder '{}' has no checkpoint", path);
  take_new_ones_from({});
  settle();
  restore(store_.saveables(), *chosen);
  take_new_ones_from(chosen);
}

void ModelVariables::take_new_ones_from(std::optional<std::string> path) {
  folder_.clear();
  checkpoint_ = std::move(path);
}

bool ModelVariables::is_weight(const std::string& name) const {
  if (store_.state().counter_starts.contains(name) || name.starts_with("estimator/")) return false;
  // An optimizer's state is named after its variable.
  for (size_t slash = name.find('/'); slash != std::string::npos; slash = name.find('/', slash + 1)) {
    if (store_.find(std::string_view(name).substr(0, slash))) return false;
  }
  return true;
}

std::vector<AnyVariable> ModelVariables::weights() const {
  std::vector<AnyVariable> variables = store_.all();
  std::erase_if(variables, [&](const AnyVariable& variable) { return !is_weight(variable.name()); });
  return variables;
}

AnyVariable ModelVariables::find(std::string_view name) const {
  if (const std::optional<AnyVariable> found = store_.find(name)) return *found;
  const std::vector<AnyVariable> known = weights();
  throw NotFound("the model has no variable '{}'. Its weights are: {}.{}", name, comma_list(known, &AnyVariable::name),
                 known.empty() ? " They are made at first use, or at once if its inputs have types and shapes." : "");
}

const ModelVariables::Access& ModelVariables::access(const AnyVariable& variable) {
  Access& known = accesses_[variable.name()];
  if (!known.assign.node()) {
    const AtTopLevel top(store_.scope());
    const NameScope name(store_.scope(), "access");
    known.value = variable.read();
    known.input = apply_op(store_.scope(), "Placeholder", {}, {{"dtype", variable.dtype()}}).outputs[0];
    known.assign = variable.assign(known.input);
  }
  return known;
}

Tensor ModelVariables::read(const AnyVariable& variable) {
  settle();
  return session_.run({}, access(variable).value);
}

void ModelVariables::assign(const AnyVariable& variable, const Tensor& value) {
  settle();
  const Access& known = access(variable);
  session_.run({{known.input, value}}, known.assign);
}

std::optional<std::string> ModelVariables::first_non_finite() {
  std::vector<std::string> names;
  std::vector<Endpoint> fetches;
  for (const AnyVariable& variable : store_.all()) {
    if (!floats.contains(variable.dtype())) continue;
    Endpoint& is_spoilt = is_spoilt_[variable.name()];
    if (!is_spoilt.node) {
      const AnyOperand value = access(variable).value;
      // Other state may rightly be infinite, as a running minimum is at first.
      is_spoilt =
          math::reduce_any(variable.role().trainable ? math::logical_not(math::is_finite(value)) : math::is_nan(value))
              .endpoint();
    }
    names.push_back(variable.name());
    fetches.push_back(is_spoilt);
  }
  const std::vector<Tensor> answers = session_.run({}, fetches);
  const auto found = std::ranges::find_if(answers, [](const Tensor& answer) { return answer.item<bool>(); });
  auto first = static_cast<double>(found - answers.begin());
  if (is_shared_) first = distributed::combine_numbers({first}, distributed::Combine::min)[0];
  return static_cast<size_t>(first) == names.size() ? std::nullopt : std::optional(names[static_cast<size_t>(first)]);
}

}  // namespace runnel::learn
