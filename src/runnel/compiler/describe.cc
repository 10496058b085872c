#include "runnel/compiler/describe.h"

#include <algorithm>
#include <array>
#include <limits>

#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

std::string text_of(const Epilogue& epilogue) {
  constexpr std::array activations{"", " +relu", " +relu6"};
  return fmt::format("{}{}{}{}{}", epilogue.scale ? " +scale" : "", epilogue.bias ? " +bias" : "",
                     epilogue.residual ? " +residual" : "", activations[static_cast<size_t>(epilogue.activation)],
                     epilogue.gate ? " +gate" : "");
}

std::string text_of(int64_t batch, const Window& window) {
  const auto sizes = [&](int64_t WindowAxis::* field) {
    const bool is_flat = window[0].input == 1 && window[0].size == 1;
    return fmt::format("{}{}x{}", is_flat ? "" : fmt::format("{}x", window[0].*field), window[1].*field,
                       window[2].*field);
  };
  return fmt::format("{}x{} by {} stride {}", batch, sizes(&WindowAxis::input), sizes(&WindowAxis::size),
                     sizes(&WindowAxis::stride));
}

std::string text_of(const Map& map) {
  return fmt::format("{} {} {}->{}", map.reduction ? "reduce" : "map", map.shape, map.inputs.size(),
                     map.outputs.size());
}

std::string text_of(const Copy& copy) { return fmt::format("copy {}", copy.shape); }
std::string text_of(const ZeroPad& pad) { return fmt::format("pad {}", pad.input); }
std::string text_of(const Concat& concat) {
  return fmt::format("concat {} of {} rows", concat.widths.size(), concat.rows);
}
std::string text_of(const Softmax& softmax) { return fmt::format("softmax {}x{}", softmax.rows, softmax.columns); }
std::string text_of(const CrossEntropy& loss) { return fmt::format("cross-entropy {}x{}", loss.rows, loss.classes); }
std::string text_of(const PlaceRows& place) { return fmt::format("scatter {}x{}", place.count, place.width); }
std::string text_of(const RandomFill& fill) { return fmt::format("random {}", fill.count); }

std::string text_of(const PickRows& pick) {
  return fmt::format("gather {}x{}", pick.batches * pick.tables * pick.count, pick.width);
}

std::string text_of(const MatMul& product) {
  return fmt::format("matmul {}{}x{}x{}{}{}{}", product.batch.size() == 1 ? "" : to_string(product.batch), product.m,
                     product.n, product.k, product.transpose_a ? " a'" : "", product.transpose_b ? " b'" : "",
                     text_of(product.epilogue));
}

std::string text_of(const Conv& conv) {
  constexpr std::array passes{"conv", "conv-input-gradient", "conv-filter-gradient"};
  return fmt::format("{} {} {}->{}{}{}", passes[static_cast<size_t>(conv.pass)], text_of(conv.batch, conv.window),
                     conv.input_channels, conv.output_channels, conv.groups > 1 ? fmt::format("/{}", conv.groups) : "",
                     text_of(conv.epilogue));
}

std::string text_of(const Pool& pool) {
  constexpr std::array passes{"max-pool", "max-pool-gradient", "average-pool", "average-pool-gradient"};
  return fmt::format("{} {} {}", passes[static_cast<size_t>(pool.pass)], text_of(pool.batch, pool.window),
                     pool.channels);
}

double product_of(std::initializer_list<int64_t> factors) {
  double product = 1;
  for (const int64_t factor : factors) product *= static_cast<double>(factor);
  return product;
}

}  // namespace

std::string describe_work(const Task& task) {
  if (task.stage_kernel) return "set up " + task.origin->source->name();
  if (!task.primitive) return task.recipe.empty() ? task.origin->source->name() : "pack " + task.recipe;
  return std::visit([](const auto& primitive) { return text_of(primitive); }, *task.primitive);
}

double count_flops(const Task& task) {
  if (const MatMul* p = task.as<MatMul>()) return product_of({2, p->batch.size(), p->m, p->n, p->k});
  const Conv* conv = task.as<Conv>();
  return conv ? product_of({2, conv->batch, output_pixels(conv->window), filter_size(*conv)}) : 0;
}

double count_bytes(const Trace& trace, const Task& task) {
  // Some touch only a part of an array.
  int64_t most = std::numeric_limits<int64_t>::max();
  if (const Map* map = task.as<Map>()) most = map->shape.size();
  if (const Copy* copy = task.as<Copy>()) most = copy->shape.size();
  if (task.as<PickRows>()) most = trace.arrays[task.outputs[0]].shape.size();
  if (const PlaceRows* place = task.as<PlaceRows>()) most = place->count * place->width;
  double bytes = 0;
  for (const std::vector<ArrayId>* arrays : {&task.inputs, &task.outputs}) {
    for (const ArrayId id : *arrays) {
      const Array& array = trace.arrays[id];
      bytes += product_of({std::min(array.shape.size(), most), static_cast<int64_t>(size_of(array.dtype))});
    }
  }
  return bytes;
}

}  // namespace runnel
