// Small checkpoints with sound checksums, which ask for far more memory or time than their size warrants.

#include <gmock/gmock.h>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/formats/tensor_slice.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

constexpr int64_t huge = int64_t{1} << 42;

std::string vector_shape(int64_t size) { return bytes_field(2, number_field(1, size)); }
std::string extent(int64_t start, int64_t size) {
  return bytes_field(1, number_field(1, start) + number_field(2, size));
}

TEST(CraftedCheckpoint, SlicesAreLookedForInTheShardBeforeTheirTensorIsMade) {
  const auto floats = [](int64_t size) { return number_field(1, 1) + bytes_field(2, vector_shape(size)); };
  SortedTable index{{"", number_field(1, 1)}, {"w", floats(2 * huge)}};
  for (const int64_t start : {int64_t{0}, huge}) {
    index["w"] += bytes_field(7, extent(start, huge));
    index[slice_key("w", {{start, huge}})] = floats(huge) + number_field(5, huge * sizeof(float));
  }
  const TempFolder folder;
  write_sorted_table(folder / "c.index", index);
  write_file(folder / "c.data-00000-of-00001", {"tiny"});
  EXPECT_THAT(error_of([&] { CheckpointReader(folder / "c").read("w"); }),
              AllOf(StartsWith("DataLoss"), HasSubstr("c.data-00000-of-00001")));
}

TEST(CraftedCheckpoint, AV1TensorIsLookedForBeforeItIsMade) {
  const auto error_with = [](int64_t size, int64_t saved_size) {
    const std::string listed = bytes_field(1, "w") + bytes_field(2, vector_shape(size)) + number_field(3, 1) +
                               bytes_field(4, extent(0, saved_size));
    const TempFolder folder;
    const std::string path = folder / "c";
    write_sorted_table(path, {{"", bytes_field(1, bytes_field(1, listed))}, {slice_key("w", {{0, saved_size}}), "ab"}});
    return error_of([&] { V1CheckpointReader(path, std::span(&path, 1)).read("w"); });
  };
  EXPECT_THAT(error_with(huge, 1), AllOf(StartsWith("InvalidArgument"), HasSubstr("only 1 of the")));
  EXPECT_THAT(error_with(huge, huge), AllOf(StartsWith("DataLoss"), HasSubstr("tensor 'w'")));
  EXPECT_THAT(error_with(huge << 10, 1), AllOf(StartsWith("DataLoss"), HasSubstr("tensor 'w'")));
}

TEST(CraftedCheckpoint, SlicesMustHoldEachElementOnce) {
  const auto error_with = [](std::initializer_list<const char*> extents) {
    std::vector<TensorSlice> parts;
    for (const char* text : extents) parts.push_back(parse_tensor_slice(fmt::format("3 3 {}", text)));
    return error_of([&] { check_tiling(parts, parse_tensor_slice("3 3 -:-"), "w", "c"); });
  };
  EXPECT_EQ(error_with({"0,1:0,2", "0,2:2,1", "2,1:1,2", "1,2:0,1", "1,1:1,1"}), "no error");
  EXPECT_THAT(error_with({"0,1:0,2", "0,2:2,1", "2,1:1,2", "1,2:0,1"}), HasSubstr("only 8 of the 9"));
  EXPECT_THAT(error_with({"0,1:0,2", "0,2:2,1", "2,1:1,2", "1,2:0,1", "0,1:0,1"}), HasSubstr("of 'w' overlap"));
  EXPECT_THAT(error_with({"0,2:-", "1,2:-"}), AllOf(StartsWith("DataLoss"), HasSubstr("of 'w' overlap")));
}

TEST(CraftedCheckpoint, BothReadersRefuseASliceThatIsListedTwice) {
  const TempFolder folder;
  const auto bytes = [](int64_t size) { return number_field(1, 4) + bytes_field(2, vector_shape(size)); };
  const std::string key = slice_key("w", {{0, 1}});
  const std::string in_v2 = bytes_field(7, extent(0, 1));
  write_sorted_table(folder / "c.index",
                     {{"", number_field(1, 1)}, {"w", bytes(2) + in_v2 + in_v2}, {key, bytes(1) + number_field(5, 1)}});
  write_file(folder / "c.data-00000-of-00001", {"x"});
  EXPECT_THAT(error_of([&] { CheckpointReader(folder / "c").read("w"); }), HasSubstr("slices of 'w' overlap"));

  const std::string listed =
      bytes_field(1, "w") + bytes_field(2, vector_shape(2)) + number_field(3, 4) + bytes_field(4, extent(0, 1));
  const std::string path = folder / "old";
  write_sorted_table(path, {{"", bytes_field(1, bytes_field(1, listed))}, {key, "x"}});
  EXPECT_THAT(error_of([&] { V1CheckpointReader(path, std::vector{path, path}).read("w"); }),
              HasSubstr("slices of 'w' overlap"));
}

TEST(CraftedCheckpoint, ABlockIsReadOnlyOnce) {
  // Both values are the handle of the first block, which starts at 0. So that block can serve as the list of blocks.
  constexpr char block_size = 2 * (3 + 1 + 2) + 3 * sizeof(uint32_t);
  const std::string handle{0, block_size};
  std::string file = serialize_sorted_table({{"a", handle}, {"b", handle}});
  constexpr size_t footer_size = 48;
  file.replace(file.size() - footer_size + 2, handle.size(), handle);
  EXPECT_THAT(error_of([&] { parse_sorted_table(file, "t"); }), HasSubstr("blocks are out of order"));
}

TEST(CraftedCheckpoint, KeysMayNotShareWithoutEnd) {
  const TempFolder folder;
  CheckpointBuilder builder;
  for (int i = 0; i < 300; ++i) builder.add(std::string(10'000, 'a') + std::to_string(i), scalar(i));
  builder.write(folder / "c");
  EXPECT_THAT(error_of([&] { CheckpointReader(folder / "c").names(); }),
              AllOf(StartsWith("DataLoss"), HasSubstr("keys share too much")));
}

}  // namespace
}  // namespace runnel
