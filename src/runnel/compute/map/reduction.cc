#include "runnel/compute/map/reduction.h"

#include <limits>
#include <memory>

#include "runnel/compute/map/interpreter.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::map {

ScalarOp scalar_op_of(ReduceOp op) {
  // clang-format off
  switch (op) {
    case ReduceOp::product: return ScalarOp::mul;
    case ReduceOp::max: return ScalarOp::max;
    case ReduceOp::min: return ScalarOp::min;
    case ReduceOp::all: return ScalarOp::logical_and;
    case ReduceOp::any: return ScalarOp::logical_or;
    default: return ScalarOp::add;
  }
  // clang-format on
}

DType total_type_of(ReduceOp op, DType dtype) {
  if (op == ReduceOp::mean && signed_integers.contains(dtype)) return DType::int64;
  if (op == ReduceOp::mean && unsigned_integers.contains(dtype)) return DType::uint64;
  return computed_type(dtype);
}

Cell identity_of(ReduceOp op, DType dtype) {
  if (op != ReduceOp::max && op != ReduceOp::min)
    return Cell::of(op == ReduceOp::product || op == ReduceOp::all, dtype);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (!integers.contains(dtype)) return Cell::of(op == ReduceOp::max ? -infinity : infinity, dtype);
  Cell cell;
  dispatch<Integers>(dtype, [&]<class T>() {
    const T extreme = op == ReduceOp::max ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
    std::ranges::copy(std::as_bytes(std::span(&extreme, 1)), cell.bytes.begin());
  });
  return cell;
}

namespace {

/// No total takes more terms than this in a row. Longer sums are trees, so their error grows with the logarithm.
constexpr int64_t fan_in = 16;

/// Vectors of bytes have no products. Wider ones wrap to the same low bits.
DType folded_type(ReduceOp op, DType dtype) {
  const DType type = total_type_of(op, dtype);
  return op == ReduceOp::product && integers.contains(type) && size_of(type) < 4 ? DType::uint32 : type;
}

/// How totals start, and how they become the output.
class Totals {
 public:
  explicit Totals(const Map& map)
      : output_(map.outputs.size() - 1),
        dtype_(unquantized(map.outputs.back().dtype())),
        type_(folded_type(map.reduction->op, dtype_)),
        width_(static_cast<int64_t>(size_of(type_))),
        output_width_(static_cast<int64_t>(size_of(dtype_))),
        folds_(find_folds(scalar_op_of(map.reduction->op), type_)),
        fill_(find_copy(width_)),
        store_(find_cast(type_, dtype_)),
        identity_(identity_of(map.reduction->op, type_)) {
    double terms = 1;
    Dims kept;
    for (int axis = 0; axis < map.shape.rank(); ++axis) {
      if (map.reduction->axes[axis]) terms *= static_cast<double>(map.shape[axis]);
      if (!map.reduction->axes[axis]) kept.push_back(map.shape[axis]);
    }
    count_ = Shape(kept).size();
    // The mean of nothing is NaN, or zero for integers.
    if (map.reduction->op != ReduceOp::mean || (terms == 0 && integers.contains(type_))) return;
    divide_ = find_loop(ScalarOp::div, type_);
    terms_ = Cell::of(terms, type_);
  }

  DType type() const { return type_; }
  int64_t width() const { return width_; }
  /// How many the output has.
  int64_t count() const { return count_; }
  const Folds& folds() const { return folds_; }

  void start(void* totals, int64_t count) const { fill_(totals, &identity_, nullptr, nullptr, count, 1); }
  /// Writes `count` of them to the output, from `offset` on.
  void finish(void* totals, int64_t count, const StepArgs& args, int64_t offset) const {
    if (divide_) divide_(totals, totals, &terms_, nullptr, count, 2);
    store_(static_cast<std::byte*>(args.outputs[output_]) + offset * output_width_, totals, nullptr, nullptr, count, 0);
  }

 private:
  size_t output_;
  DType dtype_;
  DType type_;
  int64_t width_;
  int64_t output_width_;
  int64_t count_ = 0;
  Folds folds_;
  Loop fill_;
  Loop store_;
  Loop divide_ = nullptr;
  Cell identity_;
  Cell terms_;
};

/// Where there are too few tiles to share among threads, each is cut into *parts*, whose totals meet in the scratch
/// memory. The cut depends on the shape alone, so the result does not depend on the threads.
class Reduction {
 public:
  /// `tiled` is `map`, or its form `with_small_matrices_as_rows`.
  Reduction(const Map& map, const Map& tiled, int64_t totals_per_row)
      : totals_(map),
        program_(tiled, {.total_type = totals_.type()}),
        tiling_(program_.tiling),
        total_strides_(tiling_.total_strides()),
        totals_per_row_(totals_per_row) {
    constexpr int64_t max_tasks = 32;
    constexpr int64_t min_task_cycles = 16'000;
    constexpr int64_t row_cycles = 3;
    block_cycles_ = program_.block_cycles + row_cycles * (tiling_.reduces_rows() ? totals_in(tiling_.block_size()) : 0);
    tiles_ = tiling_.block_count() / tiling_.blocks_per_tile();
    const int64_t tasks = std::min(tiling_.block_count() / ceil_div(min_task_cycles, block_cycles_), max_tasks);
    parts_ = std::clamp<int64_t>(tasks / tiles_, 1, tiling_.blocks_per_tile());
    level_bytes_ = round_up<size_t>(totals_in(tiling_.block_size()) * totals_.width(), cache_line_bytes);
    for (int64_t blocks = tiling_.blocks_per_tile(); blocks > fan_in; blocks = ceil_div(blocks, fan_in)) ++levels_;
  }

  bool has_whole_rows_of(int64_t size) const {
    return tiling_.reduces_rows() && tiling_.columns(tiling_.block_size()) == size;
  }
  size_t scratch_bytes() const { return parts_ == 1 ? 0 : parts_ * totals_.count() * totals_.width(); }

  void run(const StepArgs& args) const {
    const int64_t task_cycles = block_cycles_ * (tiling_.blocks_per_tile() / parts_);
    args.pool.for_ranges(tiles_ * parts_, task_cycles, [&](int64_t begin, int64_t end) {
      Interpreter interpreter(program_, args, levels_ * level_bytes_);
      for (int64_t task = begin; task < end; ++task) {
        if (tiling_.blocks_per_tile() == 1) {
          run_lone_block(interpreter, args, tiling_.block(task));
        } else {
          run_part(interpreter, args, task % tiles_, task / tiles_);
        }
      }
    });
    if (parts_ == 1) return;
    const std::byte* later_parts = args.scratch + totals_.count() * totals_.width();
    totals_.folds().each_column(args.scratch, later_parts, parts_ - 1, totals_.count());
    totals_.finish(args.scratch, totals_.count(), args, 0);
  }

 private:
  /// How many totals a block of `count` elements feeds.
  int64_t totals_in(int64_t count) const {
    return tiling_.reduces_rows() ? count / tiling_.columns(count) * totals_per_row_ : tiling_.columns(count);
  }

  /// A tile of one block has neither parts nor a tree.
  void run_lone_block(Interpreter& interpreter, const StepArgs& args, const Block& block) const {
    const int64_t count = totals_in(block.count);
    totals_.start(interpreter.extra(), count);
    fold_block(interpreter, block, interpreter.extra());
    totals_.finish(interpreter.extra(), count, args, block.offset(total_strides_) * totals_per_row_);
  }

  void run_part(Interpreter& interpreter, const StepArgs& args, int64_t tile, int64_t part) const {
    const int64_t blocks = tiling_.blocks_per_tile();
    const Block first = tiling_.block(tile * blocks);
    const int64_t count = totals_in(first.count);
    const int64_t offset = first.offset(total_strides_) * totals_per_row_;
    std::byte* totals = interpreter.extra();
    accumulate(interpreter, tile * blocks + part * blocks / parts_, tile * blocks + (part + 1) * blocks / parts_,
               totals, count);
    if (parts_ == 1) return totals_.finish(totals, count, args, offset);
    std::copy_n(totals, count * totals_.width(), args.scratch + (part * totals_.count() + offset) * totals_.width());
  }

  /// Sets `count` totals from a range of blocks. The levels of the tree below them use the memory that follows.
  void accumulate(Interpreter& interpreter, int64_t begin, int64_t end, std::byte* totals, int64_t count) const {
    totals_.start(totals, count);
    if (end - begin <= fan_in) {
      for (int64_t block = begin; block < end; ++block) fold_block(interpreter, tiling_.block(block), totals);
      return;
    }
    int64_t branch = fan_in;
    while (branch * fan_in < end - begin) branch *= fan_in;
    for (; begin < end; begin += branch) {
      accumulate(interpreter, begin, std::min(begin + branch, end), totals + level_bytes_, count);
      totals_.folds().each_column(totals, totals + level_bytes_, 1, count);
    }
  }

  void fold_block(Interpreter& interpreter, const Block& block, std::byte* totals) const {
    interpreter.run(block);
    const int64_t columns = tiling_.columns(block.count);
    const int64_t rows = block.count / columns;
    const auto* const terms = static_cast<const std::byte*>(interpreter.slot(program_.reduced_slot));
    const auto [each_row, each_column] = totals_.folds();
    if (totals_per_row_ == 1) return (tiling_.reduces_rows() ? each_row : each_column)(totals, terms, rows, columns);
    const int64_t height = columns / totals_per_row_;
    for (int64_t row = 0; row < rows; ++row) {
      each_column(totals + row * totals_per_row_ * totals_.width(), terms + row * columns * totals_.width(), height,
                  totals_per_row_);
    }
  }

  Totals totals_;
  Program program_;
  const Tiling& tiling_;
  Dims total_strides_;
  int64_t totals_per_row_;
  int64_t block_cycles_ = 1;
  int64_t tiles_ = 1;
  int64_t parts_ = 1;
  size_t levels_ = 1;
  size_t level_bytes_ = 0;
};

/// Where the last axes are many small matrices whose columns are totalled, a block of one each would cost more to set
/// up than to fold. So they are tiled as if each were one row. Gives null for any other shape.
std::shared_ptr<const Reduction> with_small_matrices_as_rows(const Map& map) {
  constexpr int64_t small_matrix = 512;
  int axis = map.shape.rank();
  const auto take_axes = [&](bool reduced) {
    int64_t size = 1;
    while (axis > 0 && (map.reduction->axes[axis - 1] == reduced || map.shape[axis - 1] == 1))
      size *= map.shape[--axis];
    return size;
  };
  const int64_t columns = take_axes(false);
  const int64_t size = columns * take_axes(true);
  if (columns == 1 || axis == 0 || size > small_matrix) return nullptr;
  Map tiled = map;
  std::fill(tiled.reduction->axes.begin() + axis, tiled.reduction->axes.end(), true);
  auto reduction = std::make_shared<const Reduction>(map, tiled, columns);
  return reduction->has_whole_rows_of(size) ? reduction : nullptr;
}

Step prepare_empty(const Totals& totals) {
  return {.run = [totals](const StepArgs& args) {
    for (int64_t i = 0; i < totals.count(); ++i) {
      Cell total;
      totals.start(&total, 1);
      totals.finish(&total, 1, args, i);
    }
  }};
}

}  // namespace

Step prepare_reduction(const Map& map) {
  if (map.shape.size() == 0) return prepare_empty(Totals(map));
  auto reduction = with_small_matrices_as_rows(map);
  if (!reduction) reduction = std::make_shared<const Reduction>(map, map, 1);
  return {.run = [reduction](const StepArgs& args) { reduction->run(args); },
          .scratch_bytes = reduction->scratch_bytes()};
}

}  // namespace runnel::map
