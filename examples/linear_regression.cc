// Fits a plane to noisy points by gradient descent. Each op runs at once, and a tape records it for the gradient.

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;

namespace {

constexpr int points = 1000;
constexpr float learning_rate = 0.05F;

void fit(int steps) {
  Eager eager;
  const RandomSeed seed(eager, 1);
  const auto x = random::normal(eager, {points, 2});
  const auto noise = 0.1 * random::normal(eager, {points, 1});
  const auto y = matmul(x, constant<float>(eager, {{2}, {-3}})) + 0.5 + noise;

  const Variable<float> w(eager, {2, 1}, init::zeros()), b(eager, {1}, init::zeros());
  for (int step = 1; step <= steps; ++step) {
    Tape tape;
    const auto loss = math::reduce_mean(math::square(matmul(x, w) + b - y));
    const auto [dw, db] = tape.gradient(loss, w, b);
    w.assign_sub(learning_rate * dw);
    b.assign_sub(learning_rate * db);
    example::print_loss(step, steps, loss.item());
  }

  const auto slopes = w.read();
  fmt::print("truth: y = +2.000 x0 -3.000 x1 +0.500\n");
  fmt::print("found: y = {:+.3f} x0 {:+.3f} x1 {:+.3f}\n", slopes[0].item(), slopes[1].item(), b.read().item());
}

}  // namespace

int main(int argc, char** argv) {
  int steps = 100;
  return example::run(argc, argv, "Fits a plane to noisy points.", {{"--steps", &steps, "How many steps to take"}},
                      [&] { fit(steps); });
}
