#pragma once

// The ops that write and read a checkpoint, in a graph or eagerly.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/train/saver.h"

namespace runnel::train {

/// How a saver's errors may end. Whoever keeps the saver's options from the user should leave these out.
inline constexpr std::string_view allow_missing_advice = " To restore the rest, set the saver's option allow_missing.";
inline constexpr std::string_view reshape_advice = ". To restore it all the same, set the saver's option reshape.";

/// The names of its tensors in a checkpoint.
std::vector<std::string> keys_of(const Saveable& saveable);

/// How many files these go into.
int shard_count(std::span<const Saveable> saveables, const SaverOptions& options);

/// Writes the checkpoint `prefix`, and gives its path once it is whole.
AnyOperand apply_save(const AnyOperand& prefix, std::span<const Saveable> saveables, const SaverOptions& options);

/// Reads every tensor before it restores any.
Operation apply_restore(const AnyOperand& path, std::span<const Saveable> saveables, const SaverOptions& options);

/// Gives a saveable its tensors, which are reshaped if the options ask for it.
Operation restore_from(const Saveable& saveable, std::vector<AnyOperand> values, const SaverOptions& options);

}  // namespace runnel::train
