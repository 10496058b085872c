#include "runnel/learn/hooks.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/reductions.h"
#include "runnel/learn/training_state.h"
#include "runnel/summary/chrome_trace.h"

namespace runnel::learn {
namespace {

using Fetched = std::span<const Tensor>;

class StepRate {
 public:
  /// The steps a second since the last call.
  double lap(int64_t step) {
    const auto now = std::chrono::steady_clock::now();
    const std::chrono::duration<double> passed = now - std::exchange(time_, now);
    return static_cast<double>(step - std::exchange(step_, step)) / passed.count();
  }

 private:
  std::chrono::steady_clock::time_point time_;
  int64_t step_ = 0;
};

/// A hook that calls `action` with the steps a second since it last did.
Hook with_step_rate(Trigger trigger, std::function<void(Training&, double)> action) {
  const auto rate = std::make_shared<StepRate>();
  Hook hook = every(trigger, [rate, action = std::move(action)](Training& training) {
    // An epoch may end at a step that was due too.
    if (const double steps_per_second = rate->lap(training.step()); steps_per_second > 0) {
      action(training, steps_per_second);
    }
  });
  hook.begin = [rate](Training& training) { rate->lap(training.step()); };
  return hook;
}

/// A hook that fetches what `reduce` makes of each operand, and calls `look` with each name and value.
Hook watching(Watched tensors, Trigger trigger, std::function<AnyOperand(const AnyOperand&)> reduce,
              std::function<void(Training&, const std::string&, const Tensor&)> look) {
  if (!tensors) throw InvalidArgument("the hook needs a function that gives the tensors to watch");
  if (trigger.epochs > 0) throw InvalidArgument("tensors belong to steps, so their trigger cannot count epochs");
  const auto names = std::make_shared<std::vector<std::string>>();
  const auto fetches = [names, tensors = std::move(tensors), reduce = std::move(reduce)](Training& training) {
    names->clear();
    std::vector<AnyOperand> operands;
    for (const auto& [name, operand] : tensors(training)) {
      names->push_back(name);
      operands.push_back(reduce(operand));
    }
    return operands;
  };
  const auto after_step = [names, look = std::move(look)](Training& training, Fetched values) {
    for (size_t i = 0; i < values.size(); ++i) look(training, (*names)[i], values[i]);
  };
  return {.every = trigger, .fetches = fetches, .after_step = after_step};
}

void plot_step(Training& training, double steps_per_second) {
  Scores points = training.scores();
  points.set("loss", training.loss());
  if (!std::isnan(training.learning_rate())) points.set("learning_rate", training.learning_rate());
  points.set("steps_per_second", steps_per_second);
  training.plot(points);
}

std::string shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '/' || c == '.' || c == '_' || c == '-';
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

Hook every(Trigger trigger, std::function<void(Training&)> action) {
  if (!action) throw InvalidArgument("the hook needs a function to call");
  Hook hook{.every = trigger, .after_step = [action](Training& training, Fetched /*fetched*/) { action(training); }};
  if (trigger.epochs > 0) hook.after_epoch = std::move(action);
  return hook;
}

Hook checkpoint_saver(Trigger trigger) { return every(trigger, &Training::request_checkpoint); }

Hook summary_saver(Trigger trigger) {
  Hook hook = with_step_rate(trigger, plot_step);
  // With nothing to fetch, its steps have the same plan as the others.
  hook.fetches = [](Training& training) {
    return training.summaries().valid() ? std::vector{training.summaries()} : std::vector<AnyOperand>();
  };
  hook.after_step = [plot = hook.after_step](Training& training, Fetched summaries) {
    plot(training, {});
    for (const Tensor& summary : summaries) training.write_summary(summary);
  };
  return hook;
}

Hook evaluator(data::AnyDataset batches, EvaluatorOptions options) {
  const auto scores = [batches = std::move(batches)](Training& training) {
    return training.estimator().evaluate(batches);
  };
  const auto record = [=](Training& training) { training.record(scores(training), options.prefix); };
  Hook hook{.every = options.every};
  hook.after_step = [=](Training& training, Fetched /*fetched*/) {
    Scores named;
    for (const auto& [name, value] : scores(training)) named.set(options.prefix + name, value);
    training.plot(named);
    if (!training.estimator().options().quiet) training.log(fmt::format("step {}: {}", training.step(), named));
  };
  if (options.every.epochs > 0) hook.after_epoch = record;
  hook.end = [=](Training& training) {
    const std::vector<Scores>& epochs = training.history().epochs;
    if (!epochs.empty() && !epochs.back().contains(options.prefix + "loss")) record(training);
  };
  return hook;
}

Hook early_stopping(EarlyStoppingOptions options) {
  if (options.patience < 0 || !(options.margin >= 0)) {
    throw InvalidArgument("patience and margin must be 0 or more, not {} and {}", options.patience, options.margin);
  }
  // It keeps no state but the history, which outlasts a restart.
  return {.after_epoch = [options](Training& training) {
    const Scores& last = training.history().epochs.back();
    // An evaluator need not run after every epoch, so this may not be a mistake.
    if (std::ranges::none_of(training.history().epochs,
                             [&](const Scores& one) { return one.contains(options.score); })) {
      return training.log(fmt::format("Early stopping has no score '{}' yet. There are: {}.", options.score,
                                      comma_list(last, &Scores::Entry::first)));
    }
    double best = std::numeric_limits<double>::infinity();
    int64_t failures = 0;
    for (const double score : training.history()[options.score]) {
      const double badness = options.higher_is_better ? -score : score;
      const bool is_better = badness < best - options.margin;
      failures = is_better ? 0 : failures + 1;
      if (is_better) best = badness;
    }
    if (failures > options.patience) training.request_stop();
  }};
}

Hook loss_logger(Trigger trigger) {
  return every(trigger, [](Training& training) {
    training.log(fmt::format("step {}: loss {:#.4g}", training.step(), training.loss()));
  });
}

Hook tensor_logger(Watched tensors, Trigger trigger) {
  return watching(std::move(tensors), trigger, std::identity(),
                  [](Training& training, const std::string& name, const Tensor& value) {
                    training.log(fmt::format("step {}: {} is {}", training.step(), name, value));
                  });
}

Hook step_rate_logger(Trigger trigger) {
  return with_step_rate(trigger, [](Training& training, double rate) {
    training.log(fmt::format("step {}: {:.1f} steps/s", training.step(), rate));
  });
}

Hook nan_checker(Watched tensors, Trigger trigger) {
  const auto is_finite = [](const AnyOperand& x) -> AnyOperand {
    return math::reduce_all(math::is_finite(floats.contains(x.dtype()) ? x : cast_to(x, DType::float64)));
  };
  return watching(std::move(tensors), trigger, is_finite,
                  [](Training& training, const std::string& name, const Tensor& answer) {
                    if (answer.item<bool>()) return;
                    throw InvalidArgument("'{}' holds a NaN or an infinity at step {}", name, training.step());
                  });
}

Hook timeline(std::string folder, Trigger trigger) {
  if (trigger.epochs > 0) throw InvalidArgument("a timeline is of one step, so its trigger cannot count epochs");
  const auto write = [folder = std::move(folder)](Training& training, Fetched /*fetched*/) {
    if (!speaks_for_job(training.estimator().options())) return;
    create_folders(folder);
    write_file(join_path(folder, fmt::format("timeline-{}.json", training.step())),
               {summary::chrome_trace(training.profile())});
  };
  return {.every = trigger, .before_step = &Training::request_profile, .after_step = write};
}

Hook tensorboard_hint(TensorBoardOptions options) {
  return {.begin = [options = std::move(options)](Training& training) {
    const std::string& folder = training.estimator().options().folder;
    if (folder.empty()) throw FailedPrecondition("TensorBoard has nothing to show unless the estimator has a folder");
    training.log(fmt::format("To see the curves: tensorboard --logdir {} --host {} --port {}", shell_word(folder),
                             shell_word(options.host), options.port));
  }};
}

}  // namespace runnel::learn
