#include <gmock/gmock.h>

#include "device/device_testing.h"
#include "estimator/line_fitting.h"
#include "runnel/runnel.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

constexpr int64_t steps = 4;
constexpr int64_t batch = 3;
constexpr int32_t units = 6;

/// `CudnnRNNV3` of two layers, and its gradients.
struct Network {
  explicit Network(const Attrs& attrs) {
    const int64_t passes = attrs.find("direction") ? 4 : 2;
    const bool is_time_major = attrs.get_or("time_major", true);
    const auto fed = [&](int64_t major, int64_t width) {
      const Shape shape = is_time_major ? Shape{major, batch, width} : Shape{batch, major, width};
      return feed(random_tensor<float>(shape, feeds.size() + 1));
    };
    Attrs counting = attrs;
    counting.erase("time_major");
    counting.set("T", DType::float32);
    counting.set("S", DType::int64);
    const AnyOperand size =
        apply_op("CudnnRNNParamsSize", {constant(2), constant(units), constant(units)}, counting).outputs[0];
    std::vector<AnyOperand> inputs{fed(steps, units), fed(passes, attrs.get_or<int64_t>("num_proj", units)),
                                   fed(passes, units),
                                   feed(random_tensor<float>({size.tensor().as_index()}, 1, -0.5, 0.5))};
    const std::vector<AnyOperand> sources = inputs;
    inputs.push_back(feed(tensor<int32_t>({steps, 0, 2})));
    const std::vector<AnyOperand> outputs = apply_op("CudnnRNNV3", inputs, attrs).outputs;
    std::vector<AnyOperand> losses;
    for (const AnyOperand& output : std::span(outputs).first(3)) {
      fetches.push_back(output.endpoint());
      losses.push_back(output * output);
    }
    for (const AnyOperand& slope : gradients(std::span<const AnyOperand>(losses), std::span(sources)))
      fetches.push_back(slope.endpoint());
  }

  AnyOperand feed(Tensor value) {
    AnyOperand input = placeholder(graph, fmt::format("input{}", feeds.size()), value.dtype(), value.shape());
    feeds.emplace_back(input, std::move(value));
    return input;
  }

  Graph graph;
  std::vector<Feed> feeds;
  std::vector<Endpoint> fetches;
};

using Recurrent = OnBothDevices;
RUN_ON_BOTH_DEVICES(Recurrent);

TEST_P(Recurrent, CudnnOpsAndTheirGradientsRunThereAsOnTheCpu) {
  for (const Attrs& attrs :
       std::initializer_list<Attrs>{{},
                                    {{"direction", "bidirectional"}, {"num_proj", 4}, {"time_major", false}},
                                    {{"rnn_mode", "gru"}, {"direction", "bidirectional"}},
                                    {{"rnn_mode", "rnn_tanh"}, {"input_mode", "skip_input"}}}) {
    Network network(attrs);
    const std::vector<Tensor> expected = Session(network.graph).run(network.feeds, network.fetches);
    const learn::CapturedLog log;
    Session session(network.graph, {.log_placement = true, .custom_device = device()});
    for (int run = 0; run < 3; ++run) {
      const std::vector<Tensor> actual = session.run(network.feeds, network.fetches);
      for (size_t i = 0; i < actual.size(); ++i) expect_near(actual[i], expected[i], Tolerance{1e-5, 1e-5});
    }
    EXPECT_THAT(log.text, testing::Not(testing::ContainsRegex("cpu (kernel|matmul)")));
    network.feeds.back().value = tensor<int32_t>({1, steps + 1, 1});
    expect_throws([&] { session.run(network.feeds, network.fetches); }, "sequence_lengths has 5");
  }
}

}  // namespace
}  // namespace runnel
