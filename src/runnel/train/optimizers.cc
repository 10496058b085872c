#include "runnel/train/optimizers.h"

#include "runnel/train/numbers.h"
#include "runnel/train/replication.h"
#include "runnel/train/update.h"

namespace runnel::train {
namespace {

void for_each_variable(Step& step, const Update::Options& options, FunctionRef<void(Update&)> make) {
  for (const Step::Change& change : step.changes()) {
    Update update(step, change, options);
    make(update);
  }
}

AnyOperand number(const Step& step, double value) { return constant(step.scope(), value); }

void gradient_descent(Step& step) {
  for (const Step::Change& change : step.changes()) {
    const auto& [variable, gradient] = change;
    if (gradient.is_sparse() && working_type(variable.dtype()) == variable.dtype()) {
      // The step is linear in the gradient, so the repeats of a row need no summing.
      const IndexedSlices& rows = gradient.slices();
      const AnyOperand amounts = rows.values * cast_to(step.rate(), variable.dtype());
      step.add(resource_scatter_sub(variable.handle(), rows.indices, amounts));
    } else if (Update update(step, change, {.lazy = true}); update.suits_op()) {
      update.run_op("GradientDescent", {.before_gradient = {step.rate()}});
    } else {
      update.subtract(update.gradient() * update.scalar(step.rate()));
    }
  }
}

Optimizer::Algorithm sgd(const SGDOptions& options) {
  check_fraction(options.momentum, "momentum");
  if (options.momentum == 0) return gradient_descent;
  return [options](Step& step) {
    const AnyOperand momentum = number(step, options.momentum);
    for_each_variable(step, {.lazy = options.lazy},
                      [&](Update& update) { step_with_momentum(update, step.rate(), momentum, options.nesterov); });
  };
}

Optimizer::Algorithm adagrad(const AdaGradOptions& options) {
  check_not_negative(options.initial_accumulator, "initial_accumulator");
  check_not_negative(options.epsilon, "epsilon");
  return [options](Step& step) {
    // A row whose gradient is zero would not change anyway.
    for_each_variable(step, {.lazy = true}, [&](Update& update) {
      const AnyVariable slot = update.slot("accumulator", options.initial_accumulator + options.epsilon);
      if (update.suits_op()) return update.run_op("Adagrad", {{slot}, {step.rate()}});
      const AnyOperand squares = update.write(slot, update.read(slot) + math::square(update.gradient()));
      update.subtract(update.gradient() * update.scalar(step.rate()) * math::rsqrt(squares));
    });
  };
}

Optimizer::Algorithm adadelta(const AdaDeltaOptions& options) {
  check_fraction(options.rho, "rho");
  check_not_negative(options.epsilon, "epsilon");
  return [options](Step& step) {
    const AnyOperand rho = number(step, options.rho);
    const AnyOperand epsilon = number(step, options.epsilon);
    for_each_variable(step, {.lazy = options.lazy}, [&](Update& update) {
      const std::vector slots{update.slot("mean_square"), update.slot("step_square")};
      if (update.suits_op()) return update.run_op("Adadelta", {slots, {step.rate(), rho, epsilon}});
      const AnyOperand mean_square = update.average(slots[0], math::square(update.gradient()), rho);
      const AnyOperand step_square = update.read(slots[1]);
      const AnyOperand amount =
          update.gradient() * math::sqrt((step_square + options.epsilon) / (mean_square + options.epsilon));
      update.write(slots[1], moved_towards(step_square, math::square(amount), options.rho));
      update.subtract(amount * update.scalar(step.rate()));
    });
  };
}

void rms_prop_update(Step& step, Update& update, const RMSPropOptions& options) {
  const AnyOperand rho = update.scalar(options.rho);
  const AnyVariable mean_square = update.slot("mean_square");
  // Without momentum, the ops would still keep a velocity.
  if (options.momentum != 0 && update.suits_op()) {
    std::vector slots{mean_square, update.slot("velocity")};
    if (options.centered) slots.insert(slots.begin(), update.slot("mean"));
    update.run_op(options.centered ? "CenteredRMSProp" : "RMSProp",
                  {slots, {step.rate(), rho, update.scalar(options.momentum), update.scalar(options.epsilon)}});
    return;
  }
  AnyOperand spread = update.average(mean_square, math::square(update.gradient()), rho);
  if (options.centered) spread -= math::square(update.average(update.slot("mean"), update.gradient(), rho));
  AnyOperand amount = update.gradient() * update.scalar(step.rate()) / math::sqrt(spread + options.epsilon);
  if (options.momentum != 0) {
    const AnyVariable velocity = update.slot("velocity");
    amount = update.write(velocity, update.read(velocity) * options.momentum + amount);
  }
  update.subtract(amount);
}

Optimizer::Algorithm rms_prop(const RMSPropOptions& options) {
  check_fraction(options.rho, "rho");
  check_fraction(options.momentum, "momentum");
  check_not_negative(options.epsilon, "epsilon");
  return [options](Step& step) {
    for_each_variable(step, {.lazy = options.lazy}, [&](Update& update) { rms_prop_update(step, update, options); });
  };
}

/// What Adam and Yogi share: all but how the mean square moves.
struct Moments {
  double beta1;
  double beta2;
  double epsilon;
  bool nesterov;

  void check() const {
    check_fraction(beta1, "beta1");
    check_fraction(beta2, "beta2");
    check_not_negative(epsilon, "epsilon");
  }

  /// Allows for the averages having started at zero.
  AnyOperand corrected_rate(Step& step) const {
    const AnyOperand of_squares = math::sqrt(1 - math::pow(beta2, step.count()));
    return step.rate() * of_squares / (1 - math::pow(beta1, step.count()));
  }

  void finish(Update& update, const AnyOperand& rate, const AnyOperand& mean_square) const {
    AnyOperand direction = update.average(update.slot("m"), update.gradient(), update.scalar(beta1));
    if (nesterov) direction = moved_towards(direction, update.gradient(), beta1);
    update.subtract(direction * update.scalar(rate) / (math::sqrt(mean_square) + epsilon));
  }
};

void adam_update(Update& update, const AnyOperand& rate, const Moments& moments, bool amsgrad) {
  std::vector slots{update.slot("m"), update.slot("v")};
  if (amsgrad) slots.push_back(update.slot("v_max"));
  const AnyOperand beta2 = update.scalar(moments.beta2);
  if (update.suits_op() && !update.is_by_rows() && !(amsgrad && moments.nesterov)) {
    const AnyOperand power = update.scalar(0);  // The rate is corrected already.
    update.run_op(
        amsgrad ? "AdamWithAmsgrad" : "Adam",
        {.slots = slots,
         .before_gradient = {power, power, rate, update.scalar(moments.beta1), beta2, update.scalar(moments.epsilon)},
         .attrs = moments.nesterov ? Attrs{{"use_nesterov", true}} : Attrs()});
    return;
  }
  AnyOperand mean_square = update.average(slots[1], math::square(update.gradient()), beta2);
  if (amsgrad) mean_square = update.write(slots[2], math::maximum(update.read(slots[2]), mean_square));
  moments.finish(update, rate, mean_square);
}

Optimizer::Algorithm adam(AdamOptions options, double default_decay) {
  const Moments moments{options.beta1, options.beta2, options.epsilon, options.nesterov};
  const Update::Options how{options.lazy, options.weight_decay.value_or(default_decay), std::move(options.decays)};
  moments.check();
  check_not_negative(how.weight_decay, "weight_decay");
  return [moments, how, amsgrad = options.amsgrad](Step& step) {
    const AnyOperand rate = moments.corrected_rate(step);
    for_each_variable(step, how, [&](Update& update) { adam_update(update, rate, moments, amsgrad); });
  };
}

Optimizer::Algorithm yogi(YogiOptions options) {
  const Moments moments{options.beta1, options.beta2, options.epsilon, options.nesterov};
  const Update::Options how{options.lazy, options.weight_decay, std::move(options.decays)};
  moments.check();
  check_not_negative(how.weight_decay, "weight_decay");
  check_not_negative(options.initial_accumulator, "initial_accumulator");
  return [moments, how, initial = options.initial_accumulator](Step& step) {
    const AnyOperand rate = moments.corrected_rate(step);
    for_each_variable(step, how, [&](Update& update) {
      const AnyVariable slot = update.slot("v", initial);
      const AnyOperand old = update.read(slot);
      const AnyOperand square = math::square(update.gradient());
      moments.finish(update, rate, update.write(slot, old + math::sign(square - old) * square * (1 - moments.beta2)));
    });
  };
}

AnyOperand root_mean_square(const AnyOperand& x) { return math::sqrt(math::reduce_mean(math::square(x))); }

/// The gradient over the root of Adafactor's estimate of its mean square.
AnyOperand normalized_gradient(Step& step, Update& update, const AnyVariable& variable, const AnyOperand& decay,
                               double epsilon) {
  const AnyOperand squares = math::square(update.gradient());
  const Shape& shape = variable.shape();
  if (!shape.has_rank()) throw InvalidArgument("Adafactor needs to know the rank of variable '{}'", variable.name());
  if (shape.rank() < 2)
    return update.gradient() * math::rsqrt(update.average(update.slot("v"), squares + epsilon, decay));

  const auto mean_along = [&](int axis, std::string_view name) {
    Dims kept = shape.dims();
    kept[shape.rank() + axis] = 1;
    const AnyOperand mean = math::reduce_mean(squares, axis, {.keep_dims = true});
    return update.average(step.slot(variable, name, kept, 0), mean + epsilon, decay);
  };
  const AnyOperand rows = mean_along(-1, "rows");
  const AnyOperand columns = mean_along(-2, "columns");
  // Their product could underflow, so each has its own root.
  const AnyOperand row_scales = math::rsqrt(rows / math::reduce_mean(rows, -2, {.keep_dims = true}));
  const AnyOperand column_scales = math::rsqrt(columns);
  return update.gradient() * row_scales * column_scales;
}

Optimizer::Algorithm adafactor(AdafactorOptions options) {
  if (!(options.beta2_decay < 0)) throw InvalidArgument("beta2_decay must be below 0, not {}", options.beta2_decay);
  check_not_negative(options.epsilon1, "epsilon1");
  check_positive(options.clip_threshold, "clip_threshold");
  check_not_negative(options.weight_decay, "weight_decay");
  return [options = std::move(options)](Step& step) {
    const AnyOperand decay = 1 - math::pow(step.count(), options.beta2_decay);
    const AnyOperand rate = options.relative_step ? math::minimum(step.rate(), math::rsqrt(step.count())) : step.rate();
    for (const Step::Change& change : step.changes()) {
      check_not_shard(change.variable, "Adafactor");
      Update update(step, change, {.weight_decay = options.weight_decay, .decays = options.decays});
      const AnyOperand direction = normalized_gradient(step, update, change.variable, decay, options.epsilon1);
      const AnyOperand excess = math::maximum(root_mean_square(direction) / options.clip_threshold, 1);
      const AnyOperand value = update.decayed_value();
      const AnyOperand scale = math::maximum(root_mean_square(value), options.epsilon2);
      update.write(change.variable, value - direction * (update.scalar(rate) * scale / excess));
    }
  };
}

constexpr double adamw_decay = 0.004;

}  // namespace

SGD::SGD(LearningRate rate, SGDOptions options) : Optimizer("SGD", std::move(rate), sgd(options)) {}

AdaGrad::AdaGrad(LearningRate rate, AdaGradOptions options) : Optimizer("AdaGrad", std::move(rate), adagrad(options)) {}

AdaDelta::AdaDelta(LearningRate rate, AdaDeltaOptions options)
    : Optimizer("AdaDelta", std::move(rate), adadelta(options)) {}

RMSProp::RMSProp(LearningRate rate, RMSPropOptions options)
    : Optimizer("RMSProp", std::move(rate), rms_prop(options)) {}

Adam::Adam(LearningRate rate, AdamOptions options) : Optimizer("Adam", std::move(rate), adam(std::move(options), 0)) {}

AdamW::AdamW(LearningRate rate, AdamOptions options)
    : Optimizer("AdamW", std::move(rate), adam(std::move(options), adamw_decay)) {}

Yogi::Yogi(LearningRate rate, YogiOptions options) : Optimizer("Yogi", std::move(rate), yogi(std::move(options))) {}

Adafactor::Adafactor(LearningRate rate, AdafactorOptions options)
    : Optimizer("Adafactor", std::move(rate), adafactor(std::move(options))) {}

}  // namespace runnel::train
