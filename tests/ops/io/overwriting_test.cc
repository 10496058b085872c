// Saving over a checkpoint.

#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/formats/sorted_table.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::UnorderedElementsAre;

class Overwriting : public testing::Test {
 protected:
  static void save(const std::string& path, int32_t version, const std::string& name = "w") {
    write_checkpoint(path, std::vector<SavedTensor>{{name, scalar(version)}});
  }
  int32_t saved_version() const { return CheckpointReader(prefix).read("w").item<int32_t>(); }
  void expect_only_one_shard_is_left() const {
    EXPECT_THAT(list_folder(folder / "out"), UnorderedElementsAre("c.index", "c.data-00000-of-00001"));
  }

  const TempFolder folder;
  const std::string prefix = folder / "out/c";
};

TEST_F(Overwriting, AFailureAtEitherSwitchLeavesAWholeCheckpoint) {
  for (const int switches_made : {0, 1}) {
    save(prefix, 1);
    save(folder / "new", 2);
    int calls = 0;
    const auto index = [&](int shard_count) {
      if (calls++ == switches_made) throw Unknown("the disk is full");
      SortedTable table = read_sorted_table(folder / "new.index");
      table[""] = number_field(1, shard_count);
      return serialize_sorted_table(table);
    };
    EXPECT_THROW(publish_checkpoint(prefix, std::vector{shard_path(folder / "new", 0, 1)}, index), Unknown);
    EXPECT_EQ(saved_version(), 1 + switches_made);
    save(prefix, 3);
    EXPECT_EQ(saved_version(), 3);
    expect_only_one_shard_is_left();
  }
}

TEST_F(Overwriting, AReaderSeesOneVersionOrAnotherWhileTwoThreadsSave) {
  save(prefix, 0);
  const CheckpointReader early(prefix);
  std::atomic<int> saving = 2;
  const auto keep_saving = [&] {
    for (int32_t version = 1; version <= 5; ++version) save(prefix, version);
    --saving;
  };
  const std::jthread first(keep_saving);
  const std::jthread second(keep_saving);
  while (saving > 0) EXPECT_LE(saved_version(), 5);
  EXPECT_EQ(saved_version(), 5);
  EXPECT_EQ(early.read("w").item<int32_t>(), 0);
  expect_only_one_shard_is_left();
}

TEST_F(Overwriting, AMergeMayHaveItsDestinationAmongItsParts) {
  save(prefix, 1);
  merge_checkpoints(std::vector{folder / "out/./c"}, prefix);
  EXPECT_EQ(saved_version(), 1);
  expect_only_one_shard_is_left();
  save(folder / "out/more", 2, "v");
  merge_checkpoints(std::vector{folder / "out/more", prefix}, prefix);
  EXPECT_EQ(saved_version(), 1);
  EXPECT_THAT(list_folder(folder / "out"),
              UnorderedElementsAre("c.index", "c.data-00000-of-00002", "c.data-00001-of-00002"));
}

TEST_F(Overwriting, AMergeOfPartsThatClashKeepsTheOldOne) {
  save(prefix, 1);
  const std::vector parts{folder / "a", folder / "b"};
  for (const std::string& part : parts) save(part, 2);
  EXPECT_THROW(merge_checkpoints(parts, prefix), InvalidArgument);
  EXPECT_EQ(saved_version(), 1);
}

}  // namespace
}  // namespace runnel
