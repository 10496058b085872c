// Hinton, "Training Products of Experts by Minimizing Contrastive Divergence".

#include "runnel/learn/rbm.h"

#include "runnel/api/random.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/layer_parts.h"
#include "runnel/nn/linear.h"
#include "runnel/variables/random_key.h"

namespace runnel::learn {
namespace {

/// Ones with these probabilities, and otherwise zeros.
AnyOperand sample(const AnyOperand& probabilities) {
  const AnyOperand draws = random::stateless_random_uniform<Any>(
      shape(probabilities), random_key(probabilities.scope()), {.dtype = probabilities.dtype()});
  return cast_to(draws < probabilities, probabilities.dtype());
}

class Machine {
 public:
  Machine(const AnyOperand& visible, int64_t hidden_units, const RBMOptions& options) {
    check_rank(visible, 2, "[batch, features]");
    const int64_t features = channels_of(visible);
    kernel_ = parameter(visible, "kernel", {features, hidden_units}, {.initializer = options.kernel_initializer});
    hidden_bias_ = parameter(visible, "hidden_bias", {hidden_units}, {.initializer = init::zeros()});
    visible_bias_ = parameter(visible, "visible_bias", {features}, {.initializer = init::zeros()});
  }

  AnyOperand hidden_given(const AnyOperand& visible) const { return math::sigmoid(hidden_logits(visible)); }

  AnyOperand visible_given(const AnyOperand& hidden) const {
    return math::sigmoid(matmul(hidden, kernel_, {.transpose_b = true}) + visible_bias_);
  }

  AnyOperand contrast(const AnyOperand& data, int steps) const {
    AnyOperand dreamt = data;
    for (int step = 0; step < steps; ++step) dreamt = sample(visible_given(sample(hidden_given(dreamt))));
    return math::reduce_mean(free_energy(data) - free_energy(stop_gradient(dreamt)));
  }

 private:
  AnyOperand hidden_logits(const AnyOperand& visible) const { return nn::linear(visible, kernel_, hidden_bias_); }

  AnyOperand free_energy(const AnyOperand& visible) const {
    return -math::sum(visible * visible_bias_, 1) - math::sum(math::softplus(hidden_logits(visible)), 1);
  }

  AnyOperand kernel_;
  AnyOperand hidden_bias_;
  AnyOperand visible_bias_;
};

}  // namespace

RBM rbm(int64_t hidden_units, RBMOptions options) {
  check_at_least(hidden_units, 1, "an RBM's number of hidden units");
  check_at_least(options.steps, 1, "an RBM's number of steps");
  const Weights weights(options.name);
  const auto view = [&](const std::function<AnyOperand(const Machine&, const AnyOperand&)>& f) {
    return named(weights, [=](const AnyOperand& x) { return f(Machine(x, hidden_units, options), x); });
  };
  return {view(&Machine::hidden_given),
          view([](const Machine& m, const AnyOperand& x) { return m.visible_given(m.hidden_given(x)); }),
          view([steps = options.steps](const Machine& m, const AnyOperand& x) { return m.contrast(x, steps); })};
}

}  // namespace runnel::learn
