// Memory stays flat in a process that runs for long. RUNNEL_RUNS asks for more runs.

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "reliability/dice.h"
#include "runnel/api/strings.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/saved_model.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

double resident_megabytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return static_cast<double>(pages * sysconf(_SC_PAGESIZE)) / 1e6;
}

/// The first quarter of the passes may fill caches. The rest may add no more than `slack` megabytes.
void expect_flat_memory(int64_t passes, double slack, FunctionRef<void()> pass) {
#if defined(__SANITIZE_ADDRESS__)
  // Freed memory is held back here, and the sanitizer reports what is lost.
  passes /= 20;
  slack = 1e9;
#endif
  double settled = 0;
  for (int64_t done = 0; done < passes; ++done) {
    if (done == passes / 4) settled = resident_megabytes();
    pass();
  }
  fmt::print("{:.1f} MB after {} passes, and {:.1f} MB after {}\n", settled, passes / 4, resident_megabytes(), passes);
  EXPECT_LT(resident_megabytes(), settled + slack);
}

/// A matrix of a size that is rarely seen twice, and a few strings of up to 20,000 bytes.
std::pair<Tensor, Tensor> changing_inputs(Dice& dice) {
  Tensor texts(DType::string, {1 + dice.below(3)});
  for (std::string& text : texts.values<std::string>()) text.assign(dice.below(20'000), 'a');
  return {Tensor::zeros(DType::float32, {1 + dice.below(60), 1 + dice.below(60)}), texts};
}

std::array<AnyOperand, 2> work(const Operand<float>& x, const Operand<std::string>& texts) {
  const auto [count, y] = while_loop(
      std::tuple{constant(x.scope(), 0), x}, [](auto i, auto) { return i < 2; },
      [](auto i, auto y) { return std::tuple{i + 1, math::tanh(y + 1)}; });
  return {math::reduce_sum(matmul(y, x, {.transpose_b = true}), 0), strings::string_join({texts, texts})};
}

TEST(Soak, LoadingAndClosingAModel) {
  const TempFolder folder;
  write_sample_model(folder.path());
  const Tensor image = random_tensor<float>({3, 2, 2, 1});
  expect_flat_memory(1'000, 1, [&] { SavedModel(folder.path()).run({{"image", image}}); });
}

TEST(Soak, RunsWithChangingShapesAndLongStrings) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {-1, -1});
  const auto texts = placeholder<std::string>(graph, "texts", {-1});
  const auto [sums, joined] = work(x, texts);
  Session session(graph);
  Dice dice(1);
  expect_flat_memory(setting("RUNNEL_RUNS", 20'000), 4, [&] {
    const auto [matrix, strings] = changing_inputs(dice);
    session.run({{x, matrix}, {texts, strings}}, sums, joined);
  });
}

TEST(Soak, EagerCallsWithChangingShapesAndLongStrings) {
  Eager eager;
  Dice dice(1);
  expect_flat_memory(setting("RUNNEL_RUNS", 20'000) / 4, 4, [&] {
    const auto [matrix, strings] = changing_inputs(dice);
    work(constant<float>(eager, matrix), constant<std::string>(eager, strings));
  });
}

}  // namespace
}  // namespace runnel
