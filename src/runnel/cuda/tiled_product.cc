#include "runnel/cuda/tiled_product.h"

#include "runnel/base/memory.h"
#include "runnel/compute/device.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/cuda/epilogue.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

// While a block multiplies one slice of the factors out of shared memory, the next is on its way into registers.
// Where several teams of a block share its tile, their sums meet in shared memory.
constexpr std::string_view tile_source = R"cuda(
// One factor's share of a block: Tile of its Extent rows or columns, and Each of those for one thread.
template <class Factor, int Extent, int Tile, int Each> struct Panel {
  static constexpr int lanes = Factor::lanes, packs = Tile * depth / lanes, loads = (packs + threads - 1) / threads;
  static constexpr int run = Each < 4 ? Each : 4;
  using Slice = float[depth][Tile + 4];

  const float* data;
  Index first;
  Pack<float, lanes> held[loads];

  // A thread's elements are runs that lie far apart, so that a warp reads neighbouring banks.
  static int position(int thread, int i) { return i / run * (Tile / (Each / run)) + thread * run + i % run; }

  template <class Body> static void each_load(Body body) {
    UNROLL for (int i = 0; i < loads; ++i) {
      const Index pack = threadIdx.x % threads + i * threads;
      if (packs % threads != 0 && pack >= packs) break;
      if (Factor::runs_along_k) body(i, pack / (depth / lanes), pack % (depth / lanes) * lanes);
      else body(i, pack % (Tile / lanes) * lanes, pack / (Tile / lanes));
    }
  }
  void fetch(Index start) {
    each_load([&](int i, Index outer, Index k) {
      const bool is_inside = (Extent % Tile == 0 || first + outer < Extent) && (K % depth == 0 || start + k < K);
      held[i] = is_inside ? Factor::fetch(data, first + outer, start + k) : Pack<float, lanes>{};
    });
  }
  void stash(Slice& slice) const {
    each_load([&](int i, Index outer, Index k) {
      if (!Factor::runs_along_k) return store(&slice[k][outer], held[i]);
      UNROLL for (int lane = 0; lane < lanes; ++lane) slice[k + lane][outer] = held[i].at[lane];
    });
  }
  static void read(const float* line, int thread, float (&values)[Each]) {
    UNROLL for (int i = 0; i < Each; i += run) {
      const auto pack = load<run>(line + position(thread, i));
      UNROLL for (int lane = 0; lane < run; ++lane) values[i + lane] = pack.at[lane];
    }
  }
};
using PanelA = Panel<FactorA, M, rows, thread_rows>;
using PanelB = Panel<FactorB, N, columns, thread_columns>;

union alignas(16) Shared {
  struct { PanelA::Slice a[2]; PanelB::Slice b[2]; } slices;
  float sums[teams][teams > 1 ? rows : 1][columns];
};

extern "C" __global__ void __launch_bounds__(threads, resident_blocks)
run(const float* a_data, const float* b_data, EPILOGUE_PARAMETERS float* __restrict__ out) {
  __shared__ Shared shared;
  constexpr int across = (N + columns - 1) / columns, width = columns / thread_columns, team_size = threads / teams;
  PanelA a{a_data + blockIdx.z * a_stride, blockIdx.x / across * rows};
  PanelB b{b_data + blockIdx.z * b_stride, blockIdx.x % across * columns};
  // A warp is eight threads wide, so that each of its reads is one pass over the banks.
  constexpr int wide = width < 8 ? width : 8;
  const int team = threadIdx.x / team_size % teams, warp = threadIdx.x % team_size / 32;
  const int x = warp % (width / wide) * wide + threadIdx.x % wide;
  const int y = warp / (width / wide) * (32 / wide) + threadIdx.x % 32 / wide;

  float sums[thread_rows][thread_columns] = {};
  const Index begin = blockIdx.y * part_size, end = min(begin + part_size, Index(K));
  start_kernel();
  a.fetch(begin);
  b.fetch(begin);
  int side = 0;
  _Pragma("unroll 1") for (Index start = begin; start < end; start += depth, side ^= 1) {
    a.stash(shared.slices.a[side]);
    b.stash(shared.slices.b[side]);
    __syncthreads();
    if (start + depth < end) {
      a.fetch(start + depth);
      b.fetch(start + depth);
    }
    UNROLL for (int k = 0; k < depth / teams; ++k) {
      float left[thread_rows], right[thread_columns];
      PanelA::read(shared.slices.a[side][team * (depth / teams) + k], y, left);
      PanelB::read(shared.slices.b[side][team * (depth / teams) + k], x, right);
      UNROLL for (int i = 0; i < thread_rows; ++i)
        UNROLL for (int j = 0; j < thread_columns; ++j) sums[i][j] = fmaf(left[i], right[j], sums[i][j]);
    }
  }

  using Lanes = Pack<float, out_lanes>;
  const auto write = [&](Lanes pack, Index row, Index column) {
    row += a.first;
    column += b.first;
    if ((M % rows != 0 && row >= M) || (N % columns != 0 && column >= N)) return;
    row += blockIdx.z * M;
    store(out + u64(blockIdx.y) * M * N + (row * N + column), EPILOGUE(pack, row, column));
  };
  if constexpr (teams > 1) __syncthreads();
  UNROLL for (int i = 0; i < thread_rows; ++i) {
    UNROLL for (int j = 0; j < thread_columns; j += out_lanes) {
      Lanes pack;
      UNROLL for (int lane = 0; lane < out_lanes; ++lane) pack.at[lane] = sums[i][j + lane];
      if constexpr (teams > 1) store(&shared.sums[team][PanelA::position(y, i)][PanelB::position(x, j)], pack);
      else write(pack, PanelA::position(y, i), PanelB::position(x, j));
    }
  }
  if constexpr (teams > 1) {
    __syncthreads();
    for (Index at = threadIdx.x * out_lanes; at < rows * columns; at += threads * out_lanes) {
      Lanes total{};
      UNROLL for (int other = 0; other < teams; ++other) {
        const Lanes pack = load<out_lanes>(&shared.sums[other][0][0] + at);
        UNROLL for (int lane = 0; lane < out_lanes; ++lane) total.at[lane] += pack.at[lane];
      }
      write(total, at / columns, at % columns);
    }
  }
}
)cuda";

std::string factor_type(std::string_view name, const TiledProduct::Factor& factor) {
  return fmt::format(
      "struct {} {{\nstatic constexpr int lanes = {};\nstatic constexpr bool runs_along_k = {};\n"
      "static Pack<float, lanes> fetch(const float* data, Index outer, Index k) {{ {} }}\n}};\n",
      name, factor.lanes, factor.runs_along_k, factor.fetch);
}

Step tile_kernel(const TiledProduct& product, const Tiling& tiling, int64_t part_size, const Epilogue& epilogue,
                 const Queue& queue) {
  const int out_lanes = product.n % 4 == 0 ? 4 : 1;
  const std::string source =
      index_types(0) + constants({{"M", product.m}, {"N", product.n}, {"K", product.k}, {"part_size", part_size}}) +
      constants(
          {{"a_stride", product.a.batch_stride}, {"b_stride", product.b.batch_stride}, {"out_lanes", out_lanes}}) +
      constants(
          {{"rows", tiling.rows}, {"columns", tiling.columns}, {"depth", tiling.depth}, {"teams", tiling.teams}}) +
      constants({{"thread_rows", tiling.thread_rows}, {"thread_columns", tiling.thread_columns}}) +
      constants({{"threads", tiling.threads()}, {"resident_blocks", tiling.resident_blocks()}}) + product.definitions +
      factor_type("FactorA", product.a) + factor_type("FactorB", product.b) +
      epilogue_macros(epilogue, product.n, out_lanes) + std::string(tile_source);
  const int64_t tiles = ceil_div(product.m, tiling.rows) * ceil_div(product.n, tiling.columns);
  const int64_t parts = ceil_div(product.k, part_size);
  // Blocks that start early crowd onto whichever multiprocessors are free, and leave the rest idle.
  const bool starts_early = 2 * tiles * parts * product.batch <= queue.multiprocessors;
  return kernel_step(queue, source, {dim3(tiles, parts, product.batch), tiling.threads(), starts_early});
}

/// Adds up the parts and applies the epilogue. Its first `reads` inputs are all the array of parts.
Map sum_of_parts(const TiledProduct& product, int64_t parts, int64_t reads) {
  if (reads == parts) return epilogue_map(product.epilogue, product.m, product.n, parts);
  const Shape shape{parts, product.m * product.n};
  return {.shape = shape,
          .inputs = {{DType::float32, dense_layout(shape)}},
          .outputs = {Expr::input(0, DType::float32)},
          .reduction = Map::Reduction{ReduceOp::sum, {true, false}}};
}

}  // namespace

Step generate(const TiledProduct& product, const Tiling& tiling, const Queue& queue) {
  const int64_t part_size = round_up<int64_t>(ceil_div(product.k, tiling.parts), tiling.depth);
  const int64_t parts = ceil_div(product.k, part_size);
  if (parts == 1) return tile_kernel(product, tiling, part_size, product.epilogue, queue);

  const int64_t reads = parts > max_parts_with_epilogue && is_empty(product.epilogue) ? 1 : parts;
  const Step multiply = tile_kernel(product, tiling, part_size, {}, queue);
  const Step finish = generate(sum_of_parts(product, parts, reads), queue);
  const size_t bytes = round_up(parts * product.m * product.n * sizeof(float), device_alignment);
  const auto run = [=](const StepArgs& args) {
    run_with(multiply, args, args.inputs.first(2), std::array<void*, 1>{args.scratch}, 0);
    std::vector<const void*> inputs(reads, args.scratch);
    inputs.insert(inputs.end(), args.inputs.begin() + 2, args.inputs.end());
    run_with(finish, args, inputs, args.outputs, bytes);
  };
  return {.run = run, .scratch_bytes = bytes + finish.scratch_bytes};
}

}  // namespace runnel::cuda
