#include <dlpack/dlpack.h>

#include "runnel/runnel.h"
#include "runnel/self_test/checks.h"

namespace runnel {
namespace {

// The first run queues each step, the second records them, and later ones replay.
constexpr int steps = 4;
constexpr int64_t batch = 5;

/// A loss, from the variables and from a batch of random numbers in [-1, 1).
struct Problem {
  std::string name;
  std::vector<Tensor> weights;
  Shape input;
  AnyOperand (*loss)(const std::vector<AnyVariable>& weights, const AnyOperand& x);
  train::Optimizer (*optimizer)();
};

AnyOperand mean_loss(const AnyOperand& logits) {
  const AnyOperand labels = constant(logits.scope(), random_tensor<int64_t>({batch}, 1, 0, 3));
  return math::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(logits, labels).loss);
}

AnyOperand image_loss(const std::vector<AnyVariable>& weights, const AnyOperand& images) {
  AnyOperand x = nn::conv2d(images, weights[0].read(), {.strides = {1, 1, 1, 1}, .padding = "SAME"});
  x = nn::max_pool(nn::relu(x + weights[1].read()),
                   {.ksize = {1, 2, 2, 1}, .strides = {1, 2, 2, 1}, .padding = "VALID"});
  return mean_loss(matmul(reshape(x, {batch, 72}), weights[2].read()));
}

/// An embedding, noise, and a recurrence that is a loop in a graph.
AnyOperand text_loss(const std::vector<AnyVariable>& weights, const AnyOperand& numbers) {
  const Scope scope = numbers.scope();
  const AnyOperand tokens = cast<int32_t>(numbers * 5 + 5);
  const AnyOperand seed = cast<int64_t>(tokens[{0, Slice{0, 2}}]);
  const AnyOperand noise =
      apply_op("StatelessRandomNormal", {constant(scope, {5, 3, 8}), seed}, {{"dtype", DType::float32}}).outputs[0];
  const AnyOperand words = weights[0].gather(tokens) + noise * 0.1F;
  const AnyOperand recurrent = weights[1].read();
  const auto [count, state] = while_loop(
      std::tuple<AnyOperand, AnyOperand>{constant(scope, 0), constant(scope, zeros<float>({batch, 8}))},
      [](const AnyOperand& step, const AnyOperand& /*last*/) { return step < 3; },
      [&](const AnyOperand& step, const AnyOperand& last) {
        const AnyOperand joined = concat(std::vector<AnyOperand>{gather(words, step, 1), last}, 1);
        return std::tuple<AnyOperand, AnyOperand>{step + 1, math::tanh(matmul(joined, recurrent))};
      });
  return mean_loss(state);
}

/// It is large enough for its feed to go by a copy engine.
AnyOperand lstm_loss(const std::vector<AnyVariable>& weights, const AnyOperand& signal) {
  const AnyOperand sequences = math::reduce_mean(signal, 3) * 100;
  const AnyOperand start = constant(signal.scope(), zeros<float>({1, batch, 4}));
  return mean_loss(apply_op("CudnnRNN", {sequences, start, start, weights[0].read()}).outputs[1][0]);
}

std::vector<Problem> problems() {
  const auto weights = [](const Shape& shape) { return random_tensor<float>(shape, shape.size(), -0.3, 0.3); };
  return {{"an image model",
           {weights({3, 3, 2, 8}), weights({8}), weights({72, 3})},
           {batch, 6, 6, 2},
           image_loss,
           []() -> train::Optimizer { return train::Adam(0.01); }},
          {"an LSTM",
           {weights({128})},
           {3, batch, 2, 4096},
           lstm_loss,
           []() -> train::Optimizer { return train::SGD(1, {.momentum = 0.5}); }},
          {"a text model", {weights({10, 8}), weights({16, 8})}, {batch, 3}, text_loss, []() -> train::Optimizer {
             return train::SGD(0.1);
           }}};
}

std::vector<AnyVariable> variables_of(const Problem& problem, Scope scope) {
  std::vector<AnyVariable> variables;
  variables.reserve(problem.weights.size());
  for (const Tensor& initial : problem.weights) variables.emplace_back(constant(scope, initial));
  return variables;
}

train::Optimizer optimizer_for(const Problem& problem, DType precision) {
  return precision == DType::float16 ? problem.optimizer().with_loss_scale({.initial = 1024}) : problem.optimizer();
}

/// These give the loss at each step.
Tensor train_in_session(const Problem& problem, const std::shared_ptr<Device>& device, DType precision) {
  Graph graph;
  const std::vector<AnyVariable> variables = variables_of(problem, graph);
  const auto x = placeholder<float>(graph, "x", problem.input);
  const AnyOperand loss = problem.loss(variables, x);
  const Operation step = optimizer_for(problem, precision).minimize(loss, variables);
  Session session(graph, {.precision = precision, .custom_device = device});
  session.run({}, initialize_variables(graph));
  Tensor losses(DType::float32, {steps});
  for (int i = 0; i < steps; ++i) {
    losses.values<float>()[i] = session.run({{x, random_tensor<float>(problem.input, i)}}, loss, step).item<float>();
  }
  return losses;
}

Tensor train_eagerly(const Problem& problem, const std::shared_ptr<Device>& device, DType precision) {
  Eager eager({.precision = precision, .custom_device = device});
  const std::vector<AnyVariable> variables = variables_of(problem, eager);
  const train::Optimizer optimizer = optimizer_for(problem, precision);
  Tensor losses(DType::float32, {steps});
  for (int i = 0; i < steps; ++i) {
    Tape tape;
    const AnyOperand loss = problem.loss(variables, constant(eager, random_tensor<float>(problem.input, i)));
    optimizer.minimize(tape, loss, variables);
    losses.values<float>()[i] = loss.tensor().item<float>();
  }
  return losses;
}

bool lend_and_take_back(const std::shared_ptr<Device>& device) {
  Eager eager({.custom_device = device});
  const auto x = constant(eager, {{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}});
  require_near(from_dlpack(eager, to_dlpack(x + x)).tensor(), tensor<float>({{2, 4, 6}, {8, 10, 12}}));
  DLManagedTensor* lent = to_dlpack(x * x);
  if (lent->dl_tensor.device.device_type != kDLCUDA) throw Internal("a result did not stay on the GPU");
  lent->dl_tensor.shape[1] = 2;
  lent->dl_tensor.byte_offset = sizeof(float);
  require_near(from_dlpack(eager, lent).tensor(), tensor<float>({{4, 9}, {25, 36}}));
  return true;
}

}  // namespace

std::vector<DeviceCheck> program_checks() {
  std::vector<DeviceCheck> checks;
  for (const Problem& problem : problems()) {
    for (const DType precision : {DType::float32, DType::float16, DType::bfloat16}) {
      const Tolerance tolerance = precision == DType::float32 ? Tolerance{1e-4} : default_tolerance(precision);
      for (const auto& [group, train] :
           {std::pair("sessions", &train_in_session), std::pair("eager ops", &train_eagerly)}) {
        const auto run = [problem, precision, tolerance, train = train](const std::shared_ptr<Device>& device) {
          require_near(train(problem, device, precision), train(problem, nullptr, DType::float32), tolerance);
          return device->prepare(MatMul{precision, 8, 8, 8}, {}).has_value();
        };
        checks.push_back({group, fmt::format("training {} in {}", problem.name, precision), run});
      }
    }
  }
  checks.push_back({"eager ops", "DLPack", lend_and_take_back});
  std::ranges::stable_sort(checks, std::greater(), &DeviceCheck::group);
  return checks;
}

}  // namespace runnel
