// Picking and placing rows on the CPU, for when a plan that was made for a device keeps them here.

#include <array>
#include <cstring>

#include "runnel/compute/step.h"

namespace runnel {

Step prepare(const PickRows& pick, const StepOptions& /*options*/) {
  const auto row_bytes = static_cast<int64_t>(pick.width * size_of(pick.dtype));
  return {.run = [pick, row_bytes](const StepArgs& args) {
    const auto* tables = static_cast<const std::byte*>(args.inputs[0]);
    const auto* picks = static_cast<const int64_t*>(args.inputs[1]);
    args.pool.for_ranges(pick.batches * pick.tables * pick.count, 20 + row_bytes / 4, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t table = i / pick.count;
        const int64_t row = picks[table / pick.tables * pick.count + i % pick.count];
        std::byte* to = static_cast<std::byte*>(args.outputs[0]) + i * row_bytes;
        if (row < 0) {
          std::memset(to, 0, row_bytes);
        } else {
          std::memcpy(to, tables + (table * pick.length + row) * row_bytes, row_bytes);
        }
      }
    });
  }};
}

Step prepare(const PlaceRows& place, const StepOptions& /*options*/) {
  const size_t row_bytes = place.width * size_of(place.dtype);
  const Map::Input row{place.dtype, {.strides = {1}}};
  const Step combine = prepare(Map{.shape = {place.width}, .inputs = {row, row}, .outputs = {place.combine}}, {});
  const auto run = [place, row_bytes, combine](const StepArgs& args) {
    auto* table = static_cast<std::byte*>(args.outputs[0]);
    if (table != args.inputs[0]) std::memcpy(table, args.inputs[0], place.length * row_bytes);
    const std::span moves(static_cast<const PlaceRows::Move*>(args.inputs[2]), place.count);
    for (size_t first = 0; first < moves.size(); ++first) {
      for (const PlaceRows::Move& move : moves.subspan(first, moves[first].run)) {
        void* total = table + move.to * row_bytes;
        const void* update = static_cast<const std::byte*>(args.inputs[1]) + move.from * row_bytes;
        combine.run({std::array<const void*, 2>{total, update}, {&total, 1}, args.scratch, ThreadPool::serial()});
      }
    }
  };
  return {.run = run, .scratch_bytes = combine.scratch_bytes};
}

}  // namespace runnel
