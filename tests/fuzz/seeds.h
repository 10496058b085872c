#pragma once

// Lengths are nested in most formats, so a mutation seldom makes a number longer. Some seeds therefore have an empty
// tensor with a huge size in its shape, from which one changed byte makes a huge tensor.

#include "fuzz/targets.h"

namespace runnel {

/// It stands between the parts of an input that is several files or several messages.
inline constexpr std::string_view part_separator = "<next>";

std::vector<Seed> text_graph_seeds();
std::vector<Seed> binary_graph_seeds();
std::vector<Seed> saved_model_seeds();
std::vector<Seed> checkpoint_seeds();
std::vector<Seed> v1_checkpoint_seeds();
std::vector<Seed> tfrecord_seeds();
std::vector<Seed> example_seeds();
std::vector<Seed> example_batch_seeds();
std::vector<Seed> sequence_example_batch_seeds();
std::vector<Seed> csv_seeds();
std::vector<Seed> table_seeds();
std::vector<Seed> wav_seeds();
std::vector<Seed> bmp_seeds();
std::vector<Seed> npy_seeds();

}  // namespace runnel
