#pragma once

#include <map>
#include <string>
#include <string_view>

namespace runnel {

using SortedTable = std::map<std::string, std::string, std::less<>>;

/// Whether the file ends as one in LevelDB's table format does.
bool is_sorted_table(const std::string& path);
/// Reads the whole of a file in LevelDB's table format, in which checkpoints keep their index.
/// Throws `DataLoss`, naming the file, if it is cut off or damaged.
SortedTable read_sorted_table(const std::string& path);
/// The same for the bytes of the file at `path`.
SortedTable parse_sorted_table(std::string_view file, const std::string& path);

std::string serialize_sorted_table(const SortedTable& table);
/// Writes such a file, whole or not at all.
void write_sorted_table(const std::string& path, const SortedTable& table);

}  // namespace runnel
