#pragma once

#include <map>
#include <string>

namespace runnel {

using SortedTable = std::map<std::string, std::string, std::less<>>;

/// Reads the whole of a file in LevelDB's table format, in which checkpoints keep their index.
/// Throws `DataLoss`, naming the file, if it is cut off or damaged.
SortedTable read_sorted_table(const std::string& path);

/// Writes such a file, whole or not at all.
void write_sorted_table(const std::string& path, const SortedTable& table);

}  // namespace runnel
