#include "runnel/train/update.h"

#include "runnel/functions/clipping.h"
#include "runnel/train/numbers.h"

namespace runnel::train {

Update::Update(Step& step, const Step::Change& change, const Options& options)
    : step_(step),
      variable_(change.variable),
      weight_decay_(!options.decays || options.decays(variable_) ? options.weight_decay : 0) {
  const DType dtype = working_type(variable_.dtype());
  if (!change.gradient.is_sparse()) {
    gradient_ = cast_to(change.gradient.dense(), dtype);
    return;
  }
  IndexedSlices slices = change.gradient.slices();
  slices.values = cast_to(slices.values, dtype);
  if (options.lazy) {
    slices = sum_repeated_rows(slices);
    rows_ = slices.indices;
  }
  gradient_ = options.lazy ? slices.values : Gradient(slices).dense();
}

AnyOperand Update::scalar(double value) const { return constant(step_.scope(), to_tensor(value, gradient_.dtype())); }

AnyOperand Update::scalar(const AnyOperand& value) const { return cast_to(value, gradient_.dtype()); }

AnyOperand Update::read(const AnyVariable& variable) const {
  const AnyOperand stored =
      is_by_rows() ? resource_gather<Any>(variable.handle(), rows_, {.dtype = variable.dtype()}) : variable.read();
  return cast_to(stored, gradient_.dtype());
}

AnyOperand Update::write(const AnyVariable& variable, const AnyOperand& value) {
  const AnyOperand stored = cast_to(value, variable.dtype());
  step_.add(is_by_rows() ? resource_scatter_update(variable.handle(), rows_, stored) : variable.assign(stored));
  return value;
}

AnyOperand Update::average(const AnyVariable& slot, const AnyOperand& value, const AnyOperand& decay) {
  return write(slot, moved_towards(read(slot), value, scalar(decay)));
}

AnyOperand Update::decayed_value() const {
  const AnyOperand value = read(variable_);
  return weight_decay_ == 0 ? value : value - value * scalar(step_.rate() * weight_decay_);
}

void Update::subtract(const AnyOperand& amount) { write(variable_, decayed_value() - amount); }

void Update::run_op(std::string_view algorithm, OpInputs inputs) {
  std::vector<AnyOperand> all{variable_.handle()};
  for (const AnyVariable& slot : inputs.slots) all.push_back(slot.handle());
  for (const AnyOperand& value : inputs.before_gradient) all.push_back(scalar(value));
  all.push_back(gradient_);
  if (is_by_rows()) all.push_back(rows_);
  for (const AnyOperand& value : inputs.after_gradient) all.push_back(scalar(value));
  const std::string op = fmt::format("Resource{}Apply{}", is_by_rows() ? "Sparse" : "", algorithm);
  step_.add(apply_op(step_.scope(), op, all, std::move(inputs.attrs)).operation);
}

void step_with_momentum(Update& update, const AnyOperand& rate, const AnyOperand& momentum, bool nesterov) {
  const AnyVariable slot = update.slot("velocity");
  if (update.suits_op()) {
    update.run_op("KerasMomentum", {{slot}, {rate}, {momentum}, {{"use_nesterov", nesterov}}});
    return;
  }
  const AnyOperand push = update.gradient() * update.scalar(rate);
  const AnyOperand kept = update.scalar(momentum);
  const AnyOperand velocity = update.write(slot, update.read(slot) * kept - push);
  update.subtract(nesterov ? push - velocity * kept : -velocity);
}

}  // namespace runnel::train
