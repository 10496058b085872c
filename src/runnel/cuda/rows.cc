// Joining, picking and placing rows.

#include <array>
#include <bit>

#include "runnel/base/memory.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

/// A thread moves one *unit*: up to 16 bytes, as many as divide each of the lengths that were joined by `|`.
int64_t unit_bytes(int64_t lengths_in_bytes) {
  return int64_t{1} << std::countr_zero(static_cast<uint64_t>(lengths_in_bytes | 16));
}

std::string unit_type(int64_t bytes) {
  return bytes < 16 ? fmt::format("using Unit = u{};\n", 8 * bytes) : "using Unit = Pack<u32, 4>;\n";
}

constexpr std::string_view piece_source = R"cuda(
template <Index Width> void copy_piece(const Unit* from, Unit* to, Index block) {
  const Index at = block * 256 + threadIdx.x;
  if (at < rows * Width) to[at / Width * joined_width + at % Width] = from[at];
}
)cuda";

constexpr std::string_view pick_source = R"cuda(
extern "C" __global__ void run(const Unit* in, const i64* picks, Unit* __restrict__ out) {
  start_kernel();
  const Index at = Index(blockIdx.x) * 256 + threadIdx.x;
  if (at >= units) return;
  const Index table = at / width / count;
  const i64 row = picks[table / tables * count + at / width % count];
  out[at] = row < 0 ? Unit{} : in[(table * length + Index(row)) * width + at % width];
}
)cuda";

// The threads of the first move to each row do all the moves to it, in order.
constexpr std::string_view place_source = R"cuda(
struct Move { i64 to, from, run; };
extern "C" __global__ void run(const T* updates, const Move* moves, T* table) {
  start_kernel();
  const Index at = Index(blockIdx.x) * 256 + threadIdx.x;
  if (at >= count * width) return;
  const Move* own = moves + at / width;
  const Index run = Index(own->run), column = at % width;
  if (run == 0) return;
  T& element = table[Index(own->to) * width + column];
  T total = element;
  _Pragma("unroll 8") for (Index i = 0; i < run; ++i) total = combine(total, updates[Index(own[i].from) * width + column]);
  element = total;
}
)cuda";

}  // namespace

Step generate(const Concat& concat, const Queue& queue) {
  // Each block finds its piece by a chain of comparisons.
  constexpr size_t max_pieces = 64;
  const auto element_bytes = static_cast<int64_t>(size_of(concat.dtype));
  int64_t lengths = 0;
  int64_t joined_bytes = 0;
  for (const int64_t width : concat.widths) {
    lengths |= width * element_bytes;
    joined_bytes += width * element_bytes;
  }
  const int64_t unit = unit_bytes(lengths);
  const std::string common = index_types(concat.rows * joined_bytes / unit) + unit_type(unit) +
                             constants({{"rows", concat.rows}, {"joined_width", joined_bytes / unit}}) +
                             std::string(piece_source);
  std::vector<Step> launches;
  int64_t column = 0;
  for (size_t first = 0; first < concat.widths.size(); first += max_pieces) {
    const int64_t start = column;
    std::string parameters;
    std::string body;
    int64_t blocks = 0;
    for (size_t i = first; i < std::min(first + max_pieces, concat.widths.size()); ++i) {
      const int64_t width = concat.widths[i] * element_bytes / unit;
      const int64_t before = std::exchange(blocks, blocks + grid_for(concat.rows * width).x);
      parameters += fmt::format("const Unit* in{}, ", i - first);
      body += fmt::format("if (blockIdx.x < {}) return copy_piece<{}>(in{}, out + start + {}, blockIdx.x - {});\n",
                          blocks, width, i - first, column - start, before);
      column += width;
    }
    const std::string kernel =
        fmt::format("extern \"C\" __global__ void run({}Unit* __restrict__ out, i64 start) {{\nstart_kernel();\n{}}}\n",
                    parameters, body);
    launches.push_back(
        kernel_step(queue, common + kernel, {.grid = grid_for(blocks * block_threads), .numbers = {start}}));
  }
  return {.run = [launches](const StepArgs& args) {
    for (size_t i = 0; i < launches.size(); ++i) {
      const std::span<const void* const> rest = args.inputs.subspan(i * max_pieces);
      run_with(launches[i], args, rest.first(std::min(rest.size(), size_t{max_pieces})), args.outputs, 0);
    }
  }};
}

Step generate(const PickRows& pick, const Queue& queue) {
  const auto row_bytes = static_cast<int64_t>(pick.width * size_of(pick.dtype));
  const int64_t unit = unit_bytes(row_bytes);
  const int64_t width = row_bytes / unit;
  const int64_t tables = pick.batches * pick.tables;
  const int64_t units = tables * pick.count * width;
  const std::string source = index_types(std::max(units, tables * pick.length * width)) + unit_type(unit) +
                             constants({{"units", units},
                                        {"tables", pick.tables},
                                        {"length", pick.length},
                                        {"count", pick.count},
                                        {"width", width}}) +
                             std::string(pick_source);
  return kernel_step(queue, source, {grid_for(units)});
}

Step generate(const PlaceRows& place, const Queue& queue) {
  const PrintedRecipes combined =
      print_recipes({&place.combine, 1}, {&place.dtype, 1}, std::array<std::string, 2>{"held", "update"});
  const std::string source =
      index_types(std::max(place.count, place.length) * place.width) +
      constants({{"count", place.count}, {"width", place.width}}) +
      fmt::format("using T = {};\nT combine(T held, T update) {{\n{}return {};\n}}{}", type_name(place.dtype),
                  combined.statements, combined.results[0], place_source);
  return {.run = [copy = generate_transfer(place.length * place.width * size_of(place.dtype), queue),
                  update = kernel_step(queue, source, {grid_for(place.count * place.width)})](const StepArgs& args) {
    if (args.inputs[0] != args.outputs[0]) run_with(copy, args, args.inputs.first(1), args.outputs, 0);
    run_with(update, args, args.inputs.subspan(1), args.outputs, 0);
  }};
}

}  // namespace runnel::cuda
