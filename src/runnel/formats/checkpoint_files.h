#pragma once

// The files of a V2 checkpoint: PREFIX.index, and the shards whose number it gives.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"

namespace runnel {

std::string shard_path(const std::string& prefix, int shard, int shard_count);

/// The shards that the present index names and that exist. There are none if it is missing or damaged.
std::vector<std::string> present_shards(const std::string& prefix);

/// Waits until a file, or the names in a folder, are on the disk.
void flush_to_disk(const std::string& path);

/// Gives the bytes of an index whose header has this number of shards.
using IndexBytes = FunctionRef<std::string(int shard_count)>;

/// Makes the files `shards` those of the checkpoint `prefix`, in place of any that is there, and removes their old
/// names. At every moment, and so after a crash or an error too, the files are the whole of the old checkpoint or of
/// the new.
void publish_checkpoint(const std::string& prefix, std::span<const std::string> shards, IndexBytes index);

/// The CRC of a tensor of variants, once it covers one more message. In the file each comes after its length and
/// before this CRC.
uint32_t crc32c_of_variant(std::string_view message, uint32_t before);

/// A name beside `prefix` that no other thread or process uses.
std::string scratch_path(const std::string& prefix);
bool is_scratch_path(const std::string& prefix, const std::string& path);

}  // namespace runnel
