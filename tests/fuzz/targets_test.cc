#include "fuzz/targets.h"

#include <gmock/gmock.h>

#include "reliability/dice.h"
#include "runnel/formats/raw_bytes.h"
#include "support/test_files.h"

namespace runnel {
namespace {

std::string mutated(std::string bytes, Dice& dice) {
  for (int64_t changes = 1 + dice.below(3); changes > 0 && !bytes.empty(); --changes) {
    const size_t at = dice.below(bytes.size());
    if (dice.percent(70)) {
      bytes[at] = static_cast<char>(dice.pick<int64_t>({0, 1, 0x7f, 0x80, 0xff, bytes[at] + 1, dice.below(256)}));
    } else if (dice.percent(50)) {
      bytes.erase(at, dice.pick<size_t>({1, 8, std::string::npos}));
    } else {
      bytes.insert(at, bytes.substr(dice.below(bytes.size()), 8));
    }
  }
  return bytes;
}

class Reader : public testing::TestWithParam<FuzzTarget> {};

TEST_P(Reader, ReadsItsSeeds) {
  for (const Seed& seed : GetParam().seeds()) {
    const Tensor read = GetParam().read(seed.bytes);
    EXPECT_TRUE(identical(read, seed.expected)) << fmt::format("{} is not {}", read, seed.expected);
  }
}

TEST_P(Reader, ReadsOrRefusesMutatedSeeds) {
  const std::vector<Seed> seeds = GetParam().seeds();
  Dice dice(setting("RUNNEL_SEED", 1));
  for (int round = 0; round < 500; ++round) {
    const std::string bytes = mutated(dice.among(seeds).bytes, dice);
    ASSERT_EQ(error_of([&] { read_or_refuse(GetParam(), bytes); }), "no error") << testing::PrintToString(bytes);
  }
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Reader, testing::ValuesIn(fuzz_targets().begin(), fuzz_targets().end()),
                         [](const auto& test) { return std::string(test.param.name); });

TEST(Fuzz, ChecksumsStopNoMutation) { EXPECT_EQ(crc32c("these bytes"), crc32c("others")); }

}  // namespace
}  // namespace runnel
