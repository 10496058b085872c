#include <memory>

#include "runnel/compute/map/interpreter.h"

namespace runnel {
namespace {

void run_blocks(const map::Program& program, const StepArgs& args, int64_t begin, int64_t end) {
  map::Interpreter interpreter(program, args);
  for (int64_t block = begin; block < end; ++block) interpreter.run(program.tiling.block(block));
}

}  // namespace

Step prepare(const Map& map, const StepOptions&) {
  if (map.reduction) return map::prepare_reduction(map);
  if (map.shape.size() == 0) return {.run = [](const StepArgs&) {}};
  return {.run = [program = std::make_shared<const map::Program>(map)](const StepArgs& args) {
    const int64_t blocks = program->tiling.block_count();
    if (blocks == 1 || args.pool.threads() == 1) return run_blocks(*program, args, 0, blocks);
    args.pool.for_ranges(blocks, program->block_cycles,
                         [&](int64_t begin, int64_t end) { run_blocks(*program, args, begin, end); });
  }};
}

}  // namespace runnel
