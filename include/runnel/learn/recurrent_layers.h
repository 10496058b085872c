#pragma once

// Cells run over sequences. Each layer takes [batch, time, features]; then, if wanted, the sequences' lengths as
// integers; and then, if wanted, an initial state.

#include <string>

#include "runnel/learn/layer.h"
#include "runnel/rnn/cell.h"

namespace runnel::learn {

/// Options of the recurrent layers.
struct RecurrentOptions {
  /// Gives the output of every step, and not only of the last.
  bool return_sequences = false;
  /// Gives the final state as further outputs.
  bool return_state = false;
  /// Starts at the last step. Unlike in Keras, each output keeps the place of its input.
  bool backwards = false;
  /// In training only.
  rnn::DropoutRates dropout;
  /// Otherwise that of the function.
  std::string name;
};

/// Runs any cell: `recurrent(rnn::stacked({rnn::gru_cell(64), rnn::gru_cell(64)}))`.
Layer recurrent(rnn::Cell cell, RecurrentOptions options = {});
/// Runs a cell each way, and joins their outputs along the last axis. A state is the forward one's and then the
/// other's.
Layer bidirectional(rnn::Cell forward, rnn::Cell backward, RecurrentOptions options = {});

/// `recurrent` of an `rnn::basic_cell`.
Layer simple_rnn(int64_t units, RecurrentOptions options = {}, rnn::BasicOptions cell = {});
/// `recurrent` of an `rnn::gru_cell`.
Layer gru(int64_t units, RecurrentOptions options = {}, rnn::GRUOptions cell = {});
/// `recurrent` of an `rnn::lstm_cell`.
Layer lstm(int64_t units, RecurrentOptions options = {}, rnn::LSTMOptions cell = {});

}  // namespace runnel::learn
