#include "runnel/ops/nn/stage_recorder.h"

#include <unordered_map>

#include "runnel/compute/map/values.h"
#include "runnel/compute/scalar_op.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/stages.h"

namespace runnel {
namespace {

thread_local StageRecorder* current_recorder = nullptr;

uintptr_t start_of(const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); }
uintptr_t end_of(const Tensor& tensor) { return start_of(tensor) + tensor.byte_size(); }

}  // namespace

/// A stage has one result. So each value that several of a map's recipes share is given a stage of its own, and the
/// compiler then fuses them all again.
class StageRecorder::MapSplitter {
 public:
  MapSplitter(StageRecorder& recorder, const Map& map, std::span<const Tensor> inputs)
      : recorder_(recorder), map_(map), inputs_(inputs) {
    for (const Expr& output : map.outputs) count_uses(output);
  }

  int array_for(const Expr& value, const std::optional<Map::Reduction>& reduction, const Shape& shape) {
    if (const auto made = arrays_.find(value.identity()); made != arrays_.end()) return made->second;
    Part part{{.shape = map_.shape, .reduction = reduction}};
    part.map.outputs = {rebuilt(value, part)};
    return arrays_[value.identity()] = recorder_.stages_.add(part.map, part.arrays, {value.dtype(), shape});
  }

 private:
  struct Part {
    Map map;
    std::vector<int> arrays;

    Expr read(int array, Map::Input input) {
      arrays.push_back(array);
      map.inputs.push_back(std::move(input));
      return Expr::input(static_cast<int>(arrays.size()) - 1, map.inputs.back().dtype);
    }
  };

  void count_uses(const Expr& value) {
    if (++uses_[value.identity()] > 1) return;
    for (const Expr& arg : value.args()) count_uses(arg);
  }

  Expr rebuilt(const Expr& value, Part& part) {
    if (value.op() == ScalarOp::constant) return value;
    if (value.op() == ScalarOp::input) {
      const Piece piece = recorder_.locate(inputs_[value.input_index()]);
      Map::Input input = map_.inputs[value.input_index()];
      input.layout.offset += piece.first;
      return part.read(piece.array, std::move(input));
    }
    std::vector<Expr> args;
    for (const Expr& arg : value.args()) {
      const bool is_shared = !arg.args().empty() && uses_.at(arg.identity()) > 1;
      args.push_back(is_shared ? part.read(array_for(arg, {}, map_.shape), {arg.dtype(), dense_layout(map_.shape)})
                               : rebuilt(arg, part));
    }
    return Expr::apply(value.op(), value.dtype(), std::move(args));
  }

  StageRecorder& recorder_;
  const Map& map_;
  std::span<const Tensor> inputs_;
  std::unordered_map<const void*, int> uses_;
  std::unordered_map<const void*, int> arrays_;
};

StageRecorder::StageRecorder(const ShapeContext& c) : c_(c) { current_recorder = this; }

StageRecorder::~StageRecorder() { current_recorder = nullptr; }

StageRecorder* StageRecorder::current() { return current_recorder; }

std::vector<Tensor> StageRecorder::inputs() {
  std::vector<Tensor> stand_ins;
  stand_ins.reserve(c_.input_count());
  for (int input = 0; input < c_.input_count(); ++input) {
    const Tensor& stand_in = stand_ins.emplace_back(map::computed_type(c_.dtype(input)), c_.shape(input));
    if (stand_in.size() > 0) write(add_cast(c_, stages_, input, stand_in.dtype()), 0, stand_in);
  }
  return stand_ins;
}

void StageRecorder::run(const Primitive& primitive, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  std::vector<int> results;
  if (const Map* map = std::get_if<Map>(&primitive)) {
    MapSplitter splitter(*this, *map, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool reduces = map->reduction && i + 1 == outputs.size();
      results.push_back(reduces ? splitter.array_for(map->outputs[i], map->reduction, outputs[i].shape())
                                : splitter.array_for(map->outputs[i], {}, map->shape));
    }
  } else {
    std::vector<int> arrays;
    for (const Tensor& input : inputs) arrays.push_back(array_of(input));
    results.push_back(stages_.add(primitive, std::move(arrays), {outputs[0].dtype(), outputs[0].shape()}));
  }
  for (size_t i = 0; i < outputs.size(); ++i) write(results[i], 0, outputs[i]);
}

void StageRecorder::run_on_host(Kernel kernel, const Tensor& input, const Tensor& output) {
  write(stages_.add_on_host(std::move(kernel), {array_of(input)}, {output.dtype(), output.shape()}), 0, output);
}

void StageRecorder::copy(const Tensor& from, const Tensor& to) {
  int64_t done = 0;
  for (const Piece& piece : pieces_of(from)) {
    write(piece.array, piece.first, to.view(done, {piece.stand_in.size()}));
    done += piece.stand_in.size();
  }
}

Stages StageRecorder::finish(std::span<const Tensor> outputs) {
  for (int i = 0; i < c_.output_count(); ++i) {
    const DType dtype = c_.output_dtype(i);
    stages_.outputs.push_back(c_.output(i).size() == 0 ? stages_.add_constant(Tensor(dtype, c_.output(i)))
                                                       : add_cast(c_, stages_, array_of(outputs[i]), dtype));
  }
  return std::move(stages_);
}

void StageRecorder::write(int array, int64_t first, const Tensor& stand_in) {
  split_at(start_of(stand_in));
  split_at(end_of(stand_in));
  pieces_.erase(pieces_.lower_bound(start_of(stand_in)), pieces_.lower_bound(end_of(stand_in)));
  pieces_.emplace(start_of(stand_in), Piece{array, first, stand_in});
}

void StageRecorder::split_at(uintptr_t address) {
  const auto next = pieces_.lower_bound(address);
  if (next == pieces_.begin() || end_of(std::prev(next)->second.stand_in) <= address) return;
  Piece& piece = std::prev(next)->second;
  const Tensor whole = piece.stand_in;
  const auto before = static_cast<int64_t>((address - start_of(whole)) / size_of(whole.dtype()));
  piece.stand_in = whole.view(0, {before});
  pieces_.emplace_hint(next, address,
                       Piece{piece.array, piece.first + before, whole.view(before, {whole.size() - before})});
}

std::vector<StageRecorder::Piece> StageRecorder::pieces_of(const Tensor& stand_in) {
  split_at(start_of(stand_in));
  split_at(end_of(stand_in));
  std::vector<Piece> found;
  for (uintptr_t next = start_of(stand_in); next < end_of(stand_in);) {
    const auto entry = pieces_.find(next);
    if (entry == pieces_.end()) throw Internal("a recorded kernel reads what no stage has written");
    const Piece& piece = entry->second;
    next = end_of(piece.stand_in);
    Piece* last = found.empty() ? nullptr : &found.back();
    if (last && last->array == piece.array && last->first + last->stand_in.size() == piece.first) {
      const auto offset =
          static_cast<int64_t>((start_of(last->stand_in) - start_of(stand_in)) / size_of(stand_in.dtype()));
      last->stand_in = stand_in.view(offset, {last->stand_in.size() + piece.stand_in.size()});
    } else {
      found.push_back(piece);
    }
  }
  return found;
}

StageRecorder::Piece StageRecorder::locate(const Tensor& stand_in) {
  const std::vector<Piece> pieces = pieces_of(stand_in);
  if (pieces.size() == 1) return pieces[0];
  Concat concat{stand_in.dtype(), 1};
  std::vector<int> arrays;
  for (const Piece& piece : pieces) {
    concat.widths.push_back(piece.stand_in.size());
    arrays.push_back(array_of(piece.stand_in));
  }
  const int joined = stages_.add(concat, std::move(arrays), {concat.dtype, stand_in.shape()});
  write(joined, 0, stand_in);
  return {joined, 0, stand_in};
}

int StageRecorder::array_of(const Tensor& stand_in) {
  const Piece piece = locate(stand_in);
  if (spec_of_array(c_, stages_, piece.array).shape.size() == stand_in.size()) return piece.array;
  const Copy slice{stand_in.dtype(), {stand_in.size()}, {piece.first, {1}}};
  const int part = stages_.add(slice, {piece.array}, {slice.dtype, stand_in.shape()});
  write(part, 0, stand_in);
  return part;
}

}  // namespace runnel
