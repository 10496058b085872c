#include <algorithm>
#include <bit>

#include "runnel/base/memory.h"
#include "runnel/compute/device.h"
#include "runnel/compute/map/reduction.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

// A launch takes 4 KiB of arguments.
constexpr size_t max_arrays = 500;
// The elements that a thread loads at once.
constexpr int max_lanes = 4;

/// A map's shape with the axes merged that every array walks as one. The last array stands for the dense outputs.
struct Loops {
  struct Axis {
    int64_t size;
    bool is_reduced;
    Dims strides;  // By array.
  };

  explicit Loops(const Map& map) {
    const Dims dense = dense_strides(map.shape);
    for (const Map::Input& input : map.inputs) offsets.push_back(input.layout.offset);
    offsets.push_back(0);
    for (int i = 0; i < map.shape.rank(); ++i) {
      if (map.shape[i] == 1) continue;
      Axis axis{map.shape[i], map.reduction && map.reduction->axes[i]};
      for (const Map::Input& input : map.inputs) axis.strides.push_back(input.layout.strides[i]);
      axis.strides.push_back(dense[i]);
      append(std::move(axis));
    }
    if (axes.empty()) axes.push_back({1, false, Dims(offsets.size())});
  }

  void append(Axis axis) {
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * axis.size; };
    if (!axes.empty() && axes.back().is_reduced == axis.is_reduced &&
        std::ranges::equal(axes.back().strides, axis.strides, continues)) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(std::move(axis));
  }

  int64_t count(bool reduced) const {
    int64_t product = 1;
    for (const Axis& axis : axes) product *= axis.is_reduced == reduced ? axis.size : 1;
    return product;
  }

  /// A bound on the points and on every offset.
  int64_t reach() const {
    int64_t most = 0;
    for (size_t array = 0; array < offsets.size(); ++array) {
      int64_t furthest = offsets[array];
      for (const Axis& axis : axes) furthest += (axis.size - 1) * std::abs(axis.strides[array]);
      most = std::max(most, furthest + 1);
    }
    return most;
  }

  /// Whether each run of `lanes` points is, in this array, as many aligned elements.
  bool is_packed(size_t array, int64_t lanes) const {
    const auto is_aligned = [&](const Axis& axis) { return axis.strides[array] % lanes == 0; };
    return axes.back().strides[array] == 1 && offsets[array] % lanes == 0 &&
           std::all_of(axes.begin(), axes.end() - 1, is_aligned);
  }

  /// Defines `c0`, `c1` and so on from `kept` and `reduced`, which number the points along the two kinds of axis.
  std::string coordinates() const {
    std::string text;
    for (const bool reduced : {false, true}) {
      const int64_t total = count(reduced);
      int64_t inner = total;
      for (size_t i = 0; i < axes.size(); ++i) {
        if (axes[i].is_reduced != reduced) continue;
        const std::string wrap = inner == total ? "" : fmt::format(" % {}", axes[i].size);
        inner /= axes[i].size;
        text += fmt::format("const Offset c{} = {} / {}{};\n", i, reduced ? "reduced" : "kept", inner, wrap);
      }
    }
    return text;
  }

  std::string offset(size_t array) const {
    std::string text = fmt::format("({}", offsets[array]);
    for (size_t i = 0; i < axes.size(); ++i) text += fmt::format(" + c{} * {}", i, axes[i].strides[array]);
    return text + ")";
  }

  std::vector<Axis> axes;
  Dims offsets;
};

std::vector<DType> output_types(const Map& map) {
  std::vector<DType> types;
  types.reserve(map.outputs.size());
  for (const Expr& output : map.outputs) types.push_back(output.dtype());
  return types;
}

/// No pointer is restricted, since an output may be an input.
std::string signature(const Map& map, std::span<const DType> outputs, std::string_view numbers = "") {
  std::string list;
  for (size_t i = 0; i < map.inputs.size(); ++i)
    list += fmt::format("const {}* in{}, ", type_name(map.inputs[i].dtype), i);
  for (size_t i = 0; i < outputs.size(); ++i) list += fmt::format("{}* out{}, ", type_name(outputs[i]), i);
  list.resize(list.size() - 2);
  return fmt::format("extern \"C\" __global__ void __launch_bounds__({}) run({}{}) {{\nstart_kernel();\n",
                     block_threads, list, numbers);
}

Step generate_elementwise(const Map& map, const Queue& queue) {
  const Loops loops(map);
  // Until every multiprocessor has work, more threads finish sooner than wider ones.
  const bool is_large = map.shape.size() >= int64_t{max_lanes} * block_threads * queue.multiprocessors;
  const int lanes = is_large && loops.axes.back().size % max_lanes == 0 ? max_lanes : 1;
  const std::vector<DType> types = output_types(map);

  std::string loads;
  std::vector<std::string> inputs;
  for (size_t i = 0; i < map.inputs.size(); ++i) {
    if (loops.is_packed(i, lanes)) {
      loads += fmt::format("const auto x{0} = load<lanes>(in{0} + {1});\n", i, loops.offset(i));
      inputs.push_back(fmt::format("x{}.at[lane]", i));
    } else {
      inputs.push_back(fmt::format("in{}[{} + lane * {}]", i, loops.offset(i), loops.axes.back().strides[i]));
    }
  }
  PrintedRecipes body = print_recipes(map.outputs, types, inputs);
  std::string stores;
  for (size_t i = 0; i < types.size(); ++i) {
    loads += fmt::format("Pack<{}, lanes> y{};\n", type_name(types[i]), i);
    body.statements += fmt::format("y{}.at[lane] = {};\n", i, body.results[i]);
    stores += fmt::format("store(out{0} + kept, y{0});\n", i);
  }
  const std::string source =
      index_types(loops.reach()) + constants({{"lanes", lanes}}) + signature(map, types, ", i64 points") +
      "const Index kept = (Index(blockIdx.x) * 256 + threadIdx.x) * lanes;\n"
      "if (kept >= Index(points)) return;\n" +
      loops.coordinates() + loads + "#pragma unroll\nfor (int lane = 0; lane < lanes; ++lane) {\n" + body.statements +
      "}\n" + stores + "}\n";
  // The outermost size is in the source nowhere else, so one kernel serves every batch size.
  return kernel_step(queue, source, {.grid = grid_for(map.shape.size() / lanes), .numbers = {map.shape.size()}});
}

/// How a reduction is shared out. Neighbouring threads read neighbouring points.
struct Shares {
  Shares(const Loops& loops, const Queue& queue) : totals(loops.count(false)), terms(loops.count(true)) {
    constexpr int64_t warp = 32;
    constexpr int64_t min_terms_each = 8;
    const auto fitting = [](int64_t count, int64_t most) {
      return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(count, most))));
    };
    reduces_innermost = loops.axes.back().is_reduced;
    team = fitting(terms, reduces_innermost ? block_threads : block_threads / fitting(totals, warp));
    blocks = ceil_div(totals, block_threads / team);
    // A second kernel costs about as much as this many more terms for each thread.
    const bool is_short = terms <= 4 * min_terms_each * team;
    parts = is_short
                ? 1
                : std::clamp<int64_t>(8 * int64_t{queue.multiprocessors} / blocks, 1, terms / (min_terms_each * team));
  }

  int64_t totals;
  int64_t terms;
  bool reduces_innermost = false;
  int64_t team = 1;  // The threads of a block that share a total.
  int64_t blocks = 1;
  int64_t parts = 1;  // The blocks that share a total.
};

constexpr std::string_view reduction_start = R"cuda(
constexpr int team_step = reduces_innermost ? 1 : 256 / team;
const Index kept = Index(blockIdx.x) * (256 / team) + (reduces_innermost ? threadIdx.x / team : threadIdx.x % team_step);
Total total = identity();
#pragma unroll 4
for (Index reduced = blockIdx.y * team + threadIdx.x / team_step % team; kept < totals && reduced < terms;
     reduced += team * parts) {
)cuda";

constexpr std::string_view reduction_end = R"cuda(
}
total = across_threads<team, team_step>(total, combine);
if (kept >= totals || threadIdx.x / team_step % team != 0) return;
)cuda";

/// What becomes of each total.
struct Result {
  DType dtype;
  int64_t divisor;
};

std::string reduction_types(ReduceOp op, DType total) {
  const std::string_view type = type_name(total);
  const Expr a = Expr::input(0, total);
  const Expr b = Expr::input(1, total);
  const PrintedRecipes combined = print_recipes(std::array{Expr::apply(map::scalar_op_of(op), total, {a, b})},
                                                std::array{total}, std::array<std::string, 2>{"a", "b"});
  return fmt::format(
      "using Total = {0};\nTotal identity() {{ return {1}; }}\n"
      "struct Combine {{ Total operator()(Total a, Total b) const {{\n{2}return {3}; }} }};\n",
      type, print_cell(map::identity_of(op, total), total), combined.statements, combined.results[0]);
}

Step reduction_kernel(const Map& map, const Loops& loops, const Shares& shares, DType total, Result result,
                      const Queue& queue) {
  std::vector<std::string> inputs;
  inputs.reserve(map.inputs.size());
  for (size_t i = 0; i < map.inputs.size(); ++i) inputs.push_back(fmt::format("in{}[{}]", i, loops.offset(i)));
  std::vector<DType> types = output_types(map);
  const size_t last = types.size() - 1;
  types[last] = total;
  PrintedRecipes body = print_recipes(map.outputs, types, inputs);
  for (size_t i = 0; i < last; ++i) {
    body.statements += fmt::format("out{}[{}] = {};\n", i, loops.offset(map.inputs.size()), body.results[i]);
  }
  types[last] = result.dtype;
  const std::string source =
      index_types(loops.reach()) +
      constants({{"totals", shares.totals},
                 {"terms", shares.terms},
                 {"team", shares.team},
                 {"parts", shares.parts},
                 {"reduces_innermost", shares.reduces_innermost}}) +
      reduction_types(map.reduction->op, total) + signature(map, types) + "const Combine combine;" +
      std::string(reduction_start) + loops.coordinates() + body.statements +
      fmt::format("total = combine(total, {});", body.results[last]) + std::string(reduction_end) +
      (result.divisor == 1 ? "" : fmt::format("total /= Total({});\n", result.divisor)) +
      fmt::format("out{}[blockIdx.y * totals + kept] = convert<{}>(total);\n}}\n", last, type_name(result.dtype));
  return kernel_step(queue, source, {dim3(grid_for(shares.blocks * block_threads).x, shares.parts)});
}

/// The order of the terms depends on the shape and the card alone, so a result can be repeated.
Step generate_reduction(const Map& map, DType total, Result result, const Queue& queue) {
  const Loops loops(map);
  const Shares shares(loops, queue);
  if (shares.parts == 1) return reduction_kernel(map, loops, shares, total, result, queue);

  const Shape parts{shares.parts, shares.totals};
  const Map over_parts{.shape = parts,
                       .inputs = {{total, dense_layout(parts)}},
                       .outputs = {Expr::input(0, total)},
                       .reduction = Map::Reduction{map.reduction->op, {true, false}}};
  const Step first = reduction_kernel(map, loops, shares, total, {total, 1}, queue);
  const Step second = generate_reduction(over_parts, total, result, queue);
  const size_t bytes = round_up(parts.size() * size_of(total), device_alignment);
  const auto run = [=](const StepArgs& args) {
    SmallVector<void*, 4> outputs(args.outputs);
    outputs.back() = args.scratch;
    run_with(first, args, args.inputs, outputs, 0);
    run_with(second, args, std::array<const void*, 1>{args.scratch}, args.outputs.last(1), bytes);
  };
  return {.run = run, .scratch_bytes = bytes + second.scratch_bytes};
}

Step generate_map(const Map& map, const Queue& queue) {
  if (!map.reduction) return generate_elementwise(map, queue);
  const DType dtype = unquantized(map.outputs.back().dtype());
  const ReduceOp op = map.reduction->op;
  const int64_t divisor = op == ReduceOp::mean ? Loops(map).count(true) : 1;
  return generate_reduction(map, map::total_type_of(op, dtype), {dtype, divisor}, queue);
}

}  // namespace

// Offsets go into the pointers, in whole packs, so that the slices of all the passes of a loop share one kernel.
Step generate(const Map& map, const Queue& queue) {
  if (map.inputs.size() + map.outputs.size() > max_arrays) throw Unimplemented("too many arrays for one kernel");
  Map rebased = map;
  std::vector<size_t> skipped_bytes;
  skipped_bytes.reserve(map.inputs.size());
  for (auto& [dtype, layout] : rebased.inputs) {
    skipped_bytes.push_back(layout.offset / max_lanes * max_lanes * size_of(dtype));
    layout.offset %= max_lanes;
  }
  Step step = generate_map(rebased, queue);
  step.run = [skipped_bytes, run = std::move(step.run)](const StepArgs& args) {
    SmallVector<const void*, 8> inputs;
    for (size_t i = 0; i < args.inputs.size(); ++i) {
      inputs.push_back(static_cast<const std::byte*>(args.inputs[i]) + skipped_bytes[i]);
    }
    run({inputs, args.outputs, args.scratch, args.pool});
  };
  return step;
}

Step generate(const Copy& copy, const Queue& queue) {
  const DType bits = bits_of(copy.dtype);
  return generate(Map{.shape = copy.shape, .inputs = {{bits, copy.from}}, .outputs = {Expr::input(0, bits)}}, queue);
}

Step generate_transfer(size_t bytes, const Queue& queue) {
  // Up to this size, a kernel that reads or writes the host's memory is done before a copy engine has started.
  constexpr size_t max_kernel_bytes = size_t{256} << 10;
  if (bytes > max_kernel_bytes) {
    return {.run = [bytes, stream = queue.stream](const StepArgs& args) {
      check(cudaMemcpyAsync(args.outputs[0], args.inputs[0], bytes, cudaMemcpyDefault, stream), "copy");
    }};
  }
  const std::string source = R"cuda(
extern "C" __global__ void run(const u8* from, u8* to, i64 bytes) {
  start_kernel();
  const u32 at = blockIdx.x * 256 + threadIdx.x, packs = u32(bytes) / 16;
  if (at < packs) store(reinterpret_cast<u32*>(to) + 4 * at, load<4>(reinterpret_cast<const u32*>(from) + 4 * at));
  if (at < u32(bytes) % 16) to[16 * packs + at] = from[16 * packs + at];
}
)cuda";
  const auto count = static_cast<int64_t>(bytes);
  return kernel_step(queue, source, {.grid = grid_for(ceil_div<int64_t>(count, 16)), .numbers = {count}});
}

Step generate(const ZeroPad& pad, const Queue& queue) {
  const Dims strides = dense_strides(pad.input);
  int64_t size = 1;
  std::string body;
  for (int axis = pad.input.rank(); axis-- > 0;) {
    const int64_t padded = pad.before[axis] + pad.input[axis] + pad.after[axis];
    body += fmt::format("c = at / {} % {} - {};\nis_inside &= c < {};\nfrom += c * {};\n", size, padded,
                        pad.before[axis], pad.input[axis], strides[axis]);
    size *= padded;
  }
  const std::string source =
      index_types(size) + fmt::format(
                              "extern \"C\" __global__ void run(const {0}* in, {0}* out) {{\nstart_kernel();\n"
                              "const Index at = Index(blockIdx.x) * 256 + threadIdx.x;\n"
                              "Index c = 0, from = 0;\nbool is_inside = true;\n{1}"
                              "if (at < {2}) out[at] = is_inside ? in[from] : 0;\n}}\n",
                              type_name(bits_of(pad.dtype)), body, size);
  return kernel_step(queue, source, {grid_for(size)});
}

}  // namespace runnel::cuda
