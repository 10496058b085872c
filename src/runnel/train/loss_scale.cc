#include "runnel/train/loss_scale.h"

#include "runnel/distributed/collectives.h"
#include "runnel/train/numbers.h"

namespace runnel::train {

LossScale::LossScale(const Step& step, const LossScaleOptions& options)
    : options_(options), scale_(step.state("loss_scale", {}, options.initial)), good_steps_(step.state("good_steps")) {}

std::vector<Gradient> LossScale::gradients(std::span<const AnyOperand> losses, Differentiate differentiate) const {
  const AnyOperand scale = scale_.read();
  std::vector<AnyOperand> upstream;
  upstream.reserve(losses.size());
  for (const AnyOperand& loss : losses) upstream.push_back(ones_like(loss) * cast_to(scale, loss.dtype()));
  std::vector<Gradient> found = differentiate(upstream);
  const auto unscaled = [&](const AnyOperand& values) { return values / cast_to(scale, values.dtype()); };
  for (Gradient& gradient : found) {
    if (gradient.is_sparse()) {
      const IndexedSlices& slices = gradient.slices();
      gradient = IndexedSlices{unscaled(slices.values), slices.indices, slices.dense_shape};
    } else if (gradient.valid()) {
      gradient = unscaled(gradient.dense());
    }
  }
  return found;
}

AnyOperand LossScale::judge(Step& step, bool is_across_ranks) const {
  AnyOperand is_finite = constant(step.scope(), true);
  for (const auto& [variable, gradient] : step.changes()) {
    const AnyOperand values = gradient.is_sparse() ? gradient.slices().values : gradient.dense();
    const AnyOperand real = complexes.contains(values.dtype()) ? math::abs(values) : values;
    is_finite = math::logical_and(is_finite, math::reduce_all(math::is_finite(real)));
  }
  // The gradients of a sharded table differ from rank to rank, and all must skip the same steps.
  if (is_across_ranks) is_finite = distributed::all_reduce(is_finite, distributed::Combine::min);
  if (options_.growth_interval == 0) return is_finite;
  const AnyOperand good_steps = math::select(is_finite, good_steps_.read() + 1, 0);
  const AnyOperand grows = good_steps >= options_.growth_interval;
  const AnyOperand scale = scale_.read();
  step.add(scale_.assign(math::select(grows, scale * 2, math::select(is_finite, scale, math::maximum(scale / 2, 1)))));
  step.add(good_steps_.assign(math::select(grows, 0, good_steps)));
  return is_finite;
}

}  // namespace runnel::train
