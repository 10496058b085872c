#include "runnel/compute/philox.h"

#include <Random123/philox.h>

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/philox.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {

HWY_FLATTEN void generate_blocks(Philox start, uint64_t step, std::span<Philox::Block> blocks) {
  // The compiler vectorizes a loop whose length it knows, with one block in each lane.
  constexpr size_t batch = 32;
  const auto low = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const philox4x32_key_t key{{low(start.key), low(start.key >> 32)}};
  const auto block_at = [&](uint64_t position) {
    const philox4x32_ctr_t counter{{low(position), low(position >> 32), low(start.stream), low(start.stream >> 32)}};
    return philox4x32(counter, key);
  };
  size_t done = 0;
  for (; done + batch <= blocks.size(); done += batch) {
    Philox::Block* const out = &blocks[done];
    uint64_t position = start.position + done * step;
    for (size_t i = 0; i < batch; ++i, position += step) {
      const philox4x32_ctr_t block = block_at(position);
      out[i] = {block.v[0], block.v[1], block.v[2], block.v[3]};
    }
  }
  for (; done < blocks.size(); ++done)
    blocks[done] = std::bit_cast<Philox::Block>(block_at(start.position + done * step));
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(generate_blocks);

void Philox::generate(std::span<Block> blocks, uint64_t step) const {
  HWY_DYNAMIC_DISPATCH(generate_blocks)(*this, step, blocks);
}

}  // namespace runnel
#endif
