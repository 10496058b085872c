// Recurrent networks and the CTC loss.

#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

Tensor weights(const Shape& shape) { return between(-0.7, 0.7, shape); }

void block_lstm_rows() {
  const auto single = [](const Shape& shape) { return as_float(weights(shape)); };
  for (const char* name : {"BlockLSTM", "BlockLSTMV2"}) {
    for (const bool peeps : {false, true}) {
      row(name,
          {longs(peeps ? 3 : 2), single({3, 2, 1}), single({2, 2}), single({2, 2}), single({3, 8}), single({2}),
           single({2}), single({2}), single({8})},
          {{"use_peephole", peeps}})
          .outputs({1, 6});
    }
  }
}

/// `matrices` counts the numbers in a gate's matrices, over all the `passes`, each of which has two units.
Row& cudnn_row(const char* name, int64_t gates, int64_t passes, int64_t matrices, const Attrs& attrs) {
  return row(name,
             {normal({3, 2, 2}), weights({passes, 2, 2}), weights({passes, 2, 2}),
              weights({gates * (matrices + passes * 4)})},
             attrs)
      .outputs({0, 1, 2});
}

void cudnn_rows() {
  cudnn_row("CudnnRNN", 4, 1, 8, {});
  cudnn_row("CudnnRNN", 1, 2, 16, {{"rnn_mode", "rnn_relu"}});
  cudnn_row("CudnnRNN", 1, 3, 24, {{"rnn_mode", "rnn_tanh"}, {"dropout", 0.25F}, {"seed", 5}});
  cudnn_row("CudnnRNNV2", 3, 2, 16, {{"rnn_mode", "gru"}, {"direction", "bidirectional"}});
  cudnn_row("CudnnRNNV2", 3, 1, 4, {{"rnn_mode", "gru"}, {"input_mode", "skip_input"}});
  // Two layers of two directions, with 2 units, 1 input and 1 output: 2 * (18 + 26) weights and 64 biases.
  row("CudnnRNNV3", {normal({2, 3, 1}), weights({2, 4, 1}), weights({2, 4, 2}), weights({152}), ints({2, 3})},
      {{"direction", "bidirectional"}, {"num_proj", 1}, {"time_major", false}})
      .outputs({0, 1, 2});
  row("CudnnRNNV3", {normal({3, 3, 1}), weights({1, 3, 2}), doubles(0), weights({30}), ints({1, 3, 0})},
      {{"rnn_mode", "gru"}})
      .outputs({0, 1});
}

GRADIENT_ROWS(sequences) {
  block_lstm_rows();
  cudnn_rows();
  const Tensor places = longs({{0, 0}, {0, 1}, {0, 2}, {1, 0}});
  for (const bool merges : {true, false}) {
    row("CTCLoss", {normal({5, 2, 3}), places, ints({0, 1, 1, 0}), ints({5, 3})}, {{"ctc_merge_repeated", merges}})
        .outputs({0});
  }
  row("CTCLossV2", {as_float(normal({5, 2, 3})), places, ints({1, 2, 2, 1}), ints({5, 3})}).outputs({0});
}

}  // namespace
}  // namespace runnel::gradient_table
