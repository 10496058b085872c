#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/learn/model_graph.h"

namespace runnel::learn {

/// All that training must remember besides the variables, if it is to go on after a restart as though there were none.
struct TrainingRecord {
  /// What starts anew with each call of `train`.
  struct Call {
    int64_t first_epoch = 0;
    double last_loss = std::numeric_limits<double>::quiet_NaN();
    int64_t steady_steps = 0;
    /// Whether the last epoch of its history has not ended.
    bool is_cut_short = false;
  };

  /// The names of the trainable variables when the first call began. Hooks may add others.
  std::vector<std::string> weights;
  /// One for each call so far.
  std::vector<History> histories;
  Call call;
  double seconds = 0;

  /// The number of the dataset that this epoch is over.
  int64_t dataset = -1;
  /// How many of its batches have been taken: one for each step, unless ranks take them in turn.
  int64_t batches_in_epoch = 0;
  Averages averages;
  /// The rest is brought up to date only for a checkpoint.
  Scores metric_totals;
  /// An iterator's state for each dataset, or nothing. It is needed between epochs too, for the next shuffle's seeds.
  std::vector<std::string> positions;
  /// In a checkpoint of ranks that each had datasets of their own, these take the place of `positions`.
  std::vector<std::vector<std::string>> positions_of_ranks;
};

std::string serialize_record(TrainingRecord& record);
/// Throws `DataLoss` unless the bytes are such a record.
TrainingRecord parse_record(std::string_view bytes);

}  // namespace runnel::learn
