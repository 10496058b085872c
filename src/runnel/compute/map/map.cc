#include <memory>

#include "runnel/compute/map/interpreter.h"

namespace runnel {
namespace {

void run_blocks(const map::Program& program, const StepArgs& args, int64_t begin, int64_t end) {
  map::Interpreter interpreter(program, args);
  for (int64_t block = begin; block < end; ++block) interpreter.run(program.tiling.block(block));
}

void run(const map::Program& program, const StepArgs& args) {
  const int64_t blocks = program.tiling.block_count();
  if (blocks == 1 || args.pool.threads() == 1) return run_blocks(program, args, 0, blocks);
  args.pool.for_ranges(blocks, program.block_cycles,
                       [&](int64_t begin, int64_t end) { run_blocks(program, args, begin, end); });
}

std::shared_ptr<const map::Program> compile(const Map& map, bool allow_hazards) {
  return std::make_shared<const map::Program>(map, map::Program::Options{.allow_hazards = allow_hazards});
}

}  // namespace

Step prepare(const Map& map, const StepOptions&) {
  if (map.reduction) return map::prepare_reduction(map);
  const int64_t size = map.shape.size();
  if (size == 0) return {.run = [](const StepArgs&) {}};

  // Which outputs overwrite which inputs is known only in a run. A long loop repays a second program for the usual
  // case, as in an optimizer, where each overwrites an input that the others have finished with.
  constexpr int64_t long_loop = 4096;
  auto program = compile(map, size >= long_loop);
  if (program->hazards.empty())
    return {.run = [program = std::move(program)](const StepArgs& args) { run(*program, args); }};
  return {.run = [program, careful = compile(map, false)](const StepArgs& args) {
    run(program->is_safe_for(args.inputs, args.outputs) ? *program : *careful, args);
  }};
}

}  // namespace runnel
