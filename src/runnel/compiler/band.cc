#include "runnel/compiler/band.h"

#include <algorithm>

#include "runnel/compute/product/matmul.h"

namespace runnel {
namespace {

Shape with_first_size(const Shape& shape, int64_t size) {
  Dims dims = shape.dims();
  dims[0] = size;
  return dims;
}

/// Makes the first axis as long as it can be, by merging into it those that every layout walks along with it.
void merge_outer_axes(Shape& shape, std::span<Strided* const> layouts, SmallVector<bool, 8>* reduced) {
  Dims dims = shape.dims();
  const auto merges = [&](const Strided* layout) { return layout->strides[0] == layout->strides[1] * dims[1]; };
  while (dims.size() > 1) {
    const bool is_alike = std::ranges::all_of(layouts, merges) && (!reduced || (*reduced)[0] == (*reduced)[1]);
    if (dims[0] > 1 && dims[1] > 1 && !is_alike) break;
    const size_t dropped = dims[1] == 1 ? 1 : 0;
    dims[1] *= dims[0];
    dims.erase(0);
    for (Strided* layout : layouts) layout->strides.erase(dropped);
    if (reduced) reduced->erase(dropped);
  }
  shape = dims;
}

/// Whether each index of the first axis reads only its own equal part of an array of `size` elements.
bool reads_share(const Strided& layout, const Shape& shape, int64_t size) {
  int64_t lowest = layout.offset;
  int64_t highest = layout.offset;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    (layout.strides[axis] < 0 ? lowest : highest) += layout.strides[axis] * (shape[axis] - 1);
  }
  return layout.strides[0] * shape[0] == size && lowest >= 0 && highest < layout.strides[0];
}

int64_t reach_of(const WindowAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

}  // namespace

bool may_be_tiled(const Conv& conv) {
  constexpr int64_t min_channels = 8;
  const WindowAxis& height = conv.window[1];
  return conv.groups == 1 && height.size == 3 && height.stride == 1 && conv.input_channels >= min_channels;
}

Bands::Bands(const Trace& trace, const Task& task)
    : primitive_(*task.primitive), readings_(task.inputs.size(), Reading::whole) {
  for (const ArrayId input : task.inputs) input_sizes_.push_back(trace.arrays[input].shape.size());
}

std::optional<Bands> Bands::of(const Trace& trace, const Task& task) {
  const auto is_odd = [&](ArrayId id) {
    return !is_plain(trace.arrays[id].dtype) || trace.arrays[id].shape.size() == 0;
  };
  if (!task.primitive || task.is_steady || task.is_pinned || trace.writes_variable(task) ||
      std::ranges::any_of(task.inputs, is_odd) || std::ranges::any_of(task.outputs, is_odd)) {
    return std::nullopt;
  }
  Bands bands(trace, task);
  if (!std::visit([&](auto& work) { return bands.cut(work); }, bands.primitive_) || bands.length_ < 2)
    return std::nullopt;
  // Partial sums of a narrower type would be rounded to it.
  const DType last = trace.arrays[task.outputs.back()].dtype;
  if (bands.sums_last_output_ && last != DType::float32 && last != DType::float64) return std::nullopt;
  return bands;
}

Bands::Band Bands::operator[](Range units) const {
  Band band{primitive_};
  for (size_t i = 0; i < readings_.size(); ++i) {
    const int64_t unit = input_sizes_[i] / length_;
    band.inputs.push_back(readings_[i] == Reading::whole ? Range{0, input_sizes_[i]}
                                                         : Range{units.begin * unit, units.end * unit});
  }
  std::visit([&](auto& work) { narrow(work, units, band); }, band.primitive);
  return band;
}

void Bands::cut_strided(const Shape& shape, std::span<Strided* const> layouts) {
  length_ = shape.rank() > 0 ? shape[0] : 1;
  for (size_t i = 0; i < layouts.size() && length_ > 1; ++i) {
    if (reads_share(*layouts[i], shape, input_sizes_[i])) readings_[i] = Reading::share;
  }
}

bool Bands::cut(Map& map) {
  std::vector<Strided*> layouts;
  for (Map::Input& input : map.inputs) layouts.push_back(&input.layout);
  merge_outer_axes(map.shape, layouts, map.reduction ? &map.reduction->axes : nullptr);
  cut_strided(map.shape, layouts);
  sums_last_output_ = length_ > 1 && map.reduction && map.reduction->axes[0];
  if (!sums_last_output_) return true;
  for (int axis = 0; axis < map.shape.rank() && map.reduction->op == ReduceOp::mean; ++axis) {
    if (map.reduction->axes[axis]) divisor_ *= static_cast<double>(map.shape[axis]);
  }
  const ReduceOp op = std::exchange(map.reduction->op, ReduceOp::sum);
  return op == ReduceOp::sum || op == ReduceOp::mean;
}

void Bands::narrow(Map& map, Range units, Band& /*band*/) const {
  map.shape = with_first_size(map.shape, units.size());
  for (size_t i = 0; i < readings_.size(); ++i) {
    Strided& layout = map.inputs[i].layout;
    if (readings_[i] == Reading::whole) layout.offset += units.begin * layout.strides[0];
  }
}

bool Bands::cut(Copy& copy) {
  const std::array layouts{&copy.from};
  merge_outer_axes(copy.shape, layouts, nullptr);
  cut_strided(copy.shape, layouts);
  return true;
}

void Bands::narrow(Copy& copy, Range units, Band& /*band*/) const {
  copy.shape = with_first_size(copy.shape, units.size());
  if (readings_[0] == Reading::whole) copy.from.offset += units.begin * copy.from.strides[0];
}

bool Bands::cut(const ZeroPad& pad) {
  if (pad.input.rank() == 0 || pad.before[0] != 0 || pad.after[0] != 0) return false;
  length_ = pad.input[0];
  readings_[0] = Reading::share;
  return true;
}

void Bands::narrow(ZeroPad& pad, Range units, Band& /*band*/) { pad.input = with_first_size(pad.input, units.size()); }

bool Bands::cut(const Concat& concat) {
  length_ = concat.rows;
  std::ranges::fill(readings_, Reading::share);
  return true;
}

void Bands::narrow(Concat& concat, Range units, Band& /*band*/) { concat.rows = units.size(); }

bool Bands::cut(const Softmax& softmax) {
  length_ = softmax.rows;
  readings_[0] = Reading::share;
  return true;
}

void Bands::narrow(Softmax& softmax, Range units, Band& /*band*/) { softmax.rows = units.size(); }

void Bands::share_epilogue(const Epilogue& epilogue) {
  const int first = 2 + (epilogue.scale ? 1 : 0) + (epilogue.bias ? 1 : 0);
  std::fill(readings_.begin() + first, readings_.end(), Reading::share);
}

bool Bands::cut(MatMul& product) {
  product = with_batch_as_rows(product);
  share_epilogue(product.epilogue);
  if (product.batch.size() > 1) {
    Strided a{0, product.a_batch_strides};
    Strided b{0, product.b_batch_strides};
    const std::array layouts{&a, &b};
    merge_outer_axes(product.batch, layouts, nullptr);
    cut_strided(product.batch, layouts);
    product.a_batch_strides = a.strides;
    product.b_batch_strides = b.strides;
    return (a.strides[0] == 0 || readings_[0] == Reading::share) &&
           (b.strides[0] == 0 || readings_[1] == Reading::share);
  }
  readings_[0] = Reading::share;
  length_ = product.transpose_a ? product.k : product.m;
  if (!product.transpose_a) return true;
  readings_[1] = Reading::share;
  sums_last_output_ = true;
  return !product.transpose_b && readings_.size() == 2 && product.epilogue.activation == Epilogue::Activation::none;
}

void Bands::narrow(MatMul& product, Range units, Band& /*band*/) const {
  if (product.batch.size() > 1) {
    product.batch = with_first_size(product.batch, units.size());
  } else {
    (sums_last_output_ ? product.k : product.m) = units.size();
  }
}

/// A `row_unit` of zero keeps each image whole.
void Bands::cut_images(int64_t batch, const Window& window, int64_t row_unit) {
  const WindowAxis& height = window[1];
  readings_[0] = Reading::share;
  length_ = batch;
  const int64_t reach = reach_of(height);
  const int64_t last_start = (height.output - 1) * height.stride - height.pad_before;
  const bool each_meets_input = height.pad_before < reach && last_start < height.input;
  if (row_unit == 0 || window[0].input > 1 || window[0].output > 1 || height.output % row_unit != 0 ||
      !each_meets_input) {
    return;
  }
  images_ = batch;
  length_ = batch * height.output / row_unit;
  if (height.pad_before == 0 && reach <= height.stride && height.input == height.output * height.stride) return;
  readings_[0] = Reading::overlap;
  overlap_ =
      static_cast<double>(std::max<int64_t>(reach - height.stride, 1)) / static_cast<double>(batch * height.input);
}

void Bands::narrow_images(int64_t& batch, Window& window, Range units, Band& band) const {
  const int64_t image_units = length_ / batch;
  const int64_t image_size = input_sizes_[0] / batch;
  const int64_t image = units.begin / image_units;
  if (units.size() >= image_units) {
    batch = units.size() / image_units;
    band.inputs[0] = {image * image_size, (image + batch) * image_size};
    return;
  }
  WindowAxis& height = window[1];
  const int64_t row_unit = height.output / image_units;
  const int64_t row_size = image_size / height.input;
  const int64_t top = units.begin % image_units * row_unit * height.stride - height.pad_before;
  batch = 1;
  height.output = units.size() * row_unit;
  const Range rows{std::max<int64_t>(top, 0),
                   std::min(top + (height.output - 1) * height.stride + reach_of(height), height.input)};
  height.input = rows.size();
  height.pad_before = rows.begin - top;
  band.inputs[0] = {image * image_size + rows.begin * row_size, image * image_size + rows.end * row_size};
}

bool Bands::cut(const Conv& conv) {
  constexpr int64_t tile_rows = 4;
  const bool is_forward = conv.pass == Conv::Pass::forward;
  cut_images(conv.batch, conv.window, !is_forward ? 0 : may_be_tiled(conv) ? tile_rows : 1);
  share_epilogue(conv.epilogue);
  sums_last_output_ = conv.pass == Conv::Pass::filter_gradient;
  if (sums_last_output_) readings_[1] = Reading::share;
  return true;
}

void Bands::narrow(Conv& conv, Range units, Band& band) const { narrow_images(conv.batch, conv.window, units, band); }

bool Bands::cut(const Pool& pool) {
  std::ranges::fill(readings_, Reading::share);
  cut_images(pool.batch, pool.window, pool.pass == Pool::Pass::max || pool.pass == Pool::Pass::average ? 1 : 0);
  return true;
}

void Bands::narrow(Pool& pool, Range units, Band& band) const { narrow_images(pool.batch, pool.window, units, band); }

}  // namespace runnel
