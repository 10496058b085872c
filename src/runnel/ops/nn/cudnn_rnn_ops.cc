// Stacks of recurrent layers whose weights are one buffer in cuDNN's layout. For each layer and direction in turn that
// has the matrices for the input, one for each gate, those for the state, and the projection. The biases follow all the
// matrices, in the same order. A matrix has a row for each of its outputs.
//
// The gradient ops run the network again, so `reserve_space` holds only where the dropout's random stream began.

#include <algorithm>
#include <bit>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/recurrent.h"
#include "runnel/ops/nn/stage_recorder.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

using Kind = RecurrentCell::Kind;

RecurrentCell cell_of(const Attrs& attrs) {
  const auto& mode = attrs.get<std::string>("rnn_mode");
  if (mode == "lstm") return {.kind = Kind::lstm};
  if (mode == "gru") return {.kind = Kind::gru};
  return {.kind = mode == "rnn_relu" ? Kind::relu : Kind::tanh};
}

int64_t directions_of(const Attrs& attrs) { return attrs.get<std::string>("direction") == "bidirectional" ? 2 : 1; }

/// The sizes of a network, and where its weights are. A *pass* is one direction of one layer.
class Layout {
 public:
  Layout(const Attrs& attrs, int64_t layers, int64_t units, int64_t input_size)
      : cell_(cell_of(attrs)),
        directions_(directions_of(attrs)),
        layers_(layers),
        units_(units),
        input_size_(input_size) {
    if (layers < 1 || units < 1 || input_size < 1) {
      throw InvalidArgument("there are {} layers of {} units and {} inputs, but each must be at least 1.", layers,
                            units, input_size);
    }
    const auto projected = attrs.get_or<int64_t>("num_proj", 0);
    if (projected < 0 || projected > units || (projected > 0 && cell_.kind != Kind::lstm)) {
      throw InvalidArgument("num_proj is {}, but must be 0 or, in an LSTM, at most its {} units.", projected, units);
    }
    outputs_ = projected > 0 ? projected : units;
    const auto& mode = attrs.get<std::string>("input_mode");
    skips_input_ = mode == "skip_input" || (mode == "auto_select" && input_size == units);
    if (skips_input_ && input_size != units) {
      throw InvalidArgument("skip_input needs as many inputs as units, but there are {} and {}.", input_size, units);
    }
  }

  const RecurrentCell& cell() const { return cell_; }
  int64_t layers() const { return layers_; }
  int64_t directions() const { return directions_; }
  int64_t passes() const { return layers_ * directions_; }
  /// The width of a pass's output and of its `h`.
  int64_t outputs() const { return outputs_; }
  int64_t matrix_count() const { return bias_count() + (projects() ? passes() : 0); }
  int64_t bias_count() const { return passes() * 2 * cell_.gate_count(); }
  int64_t size() const { return add_sizes(matrices_before(passes()), multiply_sizes(bias_count(), units_)); }

  void check_params(const Shape& params) const {
    if (params.compatible_with({size()})) return;
    throw InvalidArgument("params has shape {}, but {} layers of {} units and {} inputs need {} numbers.", params,
                          layers_, units_, input_size_, size());
  }

  /// Of each matrix, and then of each bias.
  std::vector<Shape> canonical_shapes() const {
    std::vector<Shape> shapes;
    for (int64_t pass = 0; pass < passes(); ++pass) {
      shapes.insert(shapes.end(), cell_.gate_count(), {units_, inputs_of(pass)});
      shapes.insert(shapes.end(), cell_.gate_count(), {units_, outputs_});
      if (projects()) shapes.push_back({outputs_, units_});
    }
    shapes.insert(shapes.end(), bias_count(), {units_});
    return shapes;
  }

  /// Views of `params`.
  LayerWeights weights(const Tensor& params, int64_t pass) const {
    int64_t next = matrices_before(pass);
    const auto take = [&](const Shape& shape) {
      return shape.size() == 0 ? Tensor() : params.view(std::exchange(next, next + shape.size()), shape);
    };
    LayerWeights weights{.input = {take({gates(), inputs_of(pass)}), true},
                         .recurrent = {take({gates(), outputs_}), true},
                         .projection = {take({projects() ? outputs_ : 0, units_}), true}};
    next = matrices_before(passes()) + pass * 2 * gates();
    weights.input_bias = take({gates()});
    weights.recurrent_bias = take({gates()});
    return weights;
  }

 private:
  /// As in cuDNN, a projection to as many outputs as there are units is none.
  bool projects() const { return outputs_ < units_; }
  int64_t gates() const { return multiply_sizes(cell_.gate_count(), units_); }
  int64_t inputs_of(int64_t pass) const {
    return pass >= directions_ ? multiply_sizes(directions_, outputs_) : skips_input_ ? 0 : input_size_;
  }
  int64_t matrices_of(int64_t pass) const {
    return add_sizes(multiply_sizes(gates(), add_sizes(inputs_of(pass), outputs_)),
                     multiply_sizes(projects() ? outputs_ : 0, units_));
  }
  int64_t matrices_before(int64_t pass) const {
    const int64_t in_first_layer = std::min(pass, directions_);
    return add_sizes(multiply_sizes(in_first_layer, matrices_of(0)),
                     multiply_sizes(pass - in_first_layer, matrices_of(directions_)));
  }

  RecurrentCell cell_;
  int64_t directions_;
  int64_t layers_;
  int64_t units_;
  int64_t input_size_;
  int64_t outputs_ = 0;
  bool skips_input_ = false;
};

// The ops on the buffer start with `num_layers`, `num_units` and `input_size`.
constexpr int size_inputs = 3;

std::optional<Layout> stated_layout(const ShapeContext& c) {
  c.with_rank(0, 0, "num_layers");
  c.with_rank(1, 0, "num_units");
  c.with_rank(2, 0, "input_size");
  if (!c.index(0) || !c.index(1) || !c.index(2)) return std::nullopt;
  return Layout(c.attrs(), *c.index(0), *c.index(1), *c.index(2));
}

void params_size_shape(ShapeContext& c) {
  stated_layout(c);
  c.set_output(0, {1});
}

Kernel params_size_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    const Layout layout(attrs, c.input(0).as_index(), c.input(1).as_index(), c.input(2).as_index());
    c.set_output(0, Tensor::from_indices(c.output_dtype(0), Dims{layout.size()}, {1}));
  };
}

int64_t stated_count(const Attrs& attrs, std::string_view name) {
  return attrs.get<int64_t>(attrs.find(name) ? name : "num_params");
}

std::vector<Shape> canonical_shapes(const Attrs& attrs, const Layout& layout) {
  const int64_t matrices = stated_count(attrs, "num_params_weights");
  const int64_t biases = stated_count(attrs, "num_params_biases");
  if (matrices != layout.matrix_count() || biases != layout.bias_count()) {
    throw InvalidArgument("there are {} matrices and {} biases, but this network has {} and {}.", matrices, biases,
                          layout.matrix_count(), layout.bias_count());
  }
  return layout.canonical_shapes();
}

void to_canonical_shape(ShapeContext& c) {
  const Shape params = c.with_rank(size_inputs, 1, "params");
  const int64_t matrices = stated_count(c.attrs(), "num_params_weights");
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, Shape::of_rank(i < matrices ? 2 : 1));
  const std::optional<Layout> layout = stated_layout(c);
  if (!layout) return;
  layout->check_params(params);
  const std::vector<Shape> shapes = canonical_shapes(c.attrs(), *layout);
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, shapes[i]);
}

void to_canonical_kernel(KernelContext& c) {
  int64_t next = 0;
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_output(i, c.input(size_inputs).view(next, c.output_shape(i)));
    next += c.output_shape(i).size();
  }
}

void to_params_shape(ShapeContext& c) {
  const std::optional<Layout> layout = stated_layout(c);
  c.set_output(0, {layout ? layout->size() : unknown});
  if (!layout) return;
  const std::vector<Shape> shapes = canonical_shapes(c.attrs(), *layout);
  for (int i = size_inputs; i < c.input_count(); ++i) {
    // TensorFlow reads each as a flat buffer.
    const Shape& wanted = shapes[i - size_inputs];
    if (c.shape(i).size() == unknown || c.shape(i).size() == wanted.size()) continue;
    throw InvalidArgument("input {} has shape {}, but must have the elements of shape {}.", i, c.shape(i), wanted);
  }
}

void to_params_kernel(KernelContext& c) {
  Tensors parts;
  for (int i = size_inputs; i < c.input_count(); ++i) parts.push_back(c.input(i));
  c.set_output(0, joined(parts, c.output_shape(0)));
}

/// The first inputs of the ops that run a network. Only the third versions have `sequence_lengths`.
enum NetworkInput : uint8_t { sequence_input, h_input, c_input, params_input, lengths_input };
/// The inputs of the gradient ops after those.
enum BackpropInput : uint8_t { output_gradient = 3, h_gradient, c_gradient, reserve_input };

constexpr int forward_outputs_before_reserve = 3;
using StreamBytes = std::array<uint8_t, sizeof(Philox)>;

bool has_lengths(const Attrs& attrs) { return attrs.find("time_major") != nullptr; }
int forward_input_count(const Attrs& attrs) { return has_lengths(attrs) ? lengths_input + 1 : lengths_input; }
/// The axis of the steps in a sequence, and of the passes in a state.
int major_axis(const Attrs& attrs) { return attrs.get_or("time_major", true) ? 0 : 1; }
bool is_lstm(const Attrs& attrs) { return cell_of(attrs).kind == Kind::lstm; }

/// From the shapes of `input`, `input_h` and the state that has an element for each unit.
Layout implied_layout(const Attrs& attrs, const Shape& x, const Shape& h, const Shape& cells) {
  const int64_t passes = h[major_axis(attrs)];
  if (passes % directions_of(attrs) != 0) {
    throw InvalidArgument("input_h {} must have a state for both directions of each layer.", h);
  }
  const Layout layout(attrs, passes / directions_of(attrs), cells[2], x[2]);
  if (layout.outputs() != h[2]) {
    throw InvalidArgument("input_h {} must have a last size of {}, or num_proj must be {}.", h, layout.outputs(), h[2]);
  }
  return layout;
}

/// Checks the inputs of a forward op, and gives the shapes of its `output`, `output_h` and `output_c`.
std::array<Shape, 3> check_network(const ShapeContext& c) {
  const float dropout = c.attr<float>("dropout");
  if (!(dropout >= 0 && dropout <= 1)) throw InvalidArgument("dropout is {}, but must be from 0 to 1.", dropout);
  const int batch_axis = 1 - major_axis(c.attrs());
  const Shape x = c.with_rank(sequence_input, 3, "input");
  const Shape h = c.with_rank(h_input, 3, "input_h");
  const Shape cells = is_lstm(c.attrs()) ? c.with_rank(c_input, 3, "input_c") : h;
  const Shape batch{x[batch_axis]};
  if (!batch.compatible_with({h[batch_axis]}) || !h.slice(0, 2).compatible_with(cells.slice(0, 2))) {
    throw InvalidArgument("input {} and the states {} and {} must agree in their batch and their layers.", x, h, cells);
  }
  if (has_lengths(c.attrs()) && !c.shape(lengths_input).compatible_with(batch)) {
    throw InvalidArgument("sequence_lengths has shape {}, but the batch calls for {}.", c.shape(lengths_input), batch);
  }
  const Shape params = c.with_rank(params_input, 1, "params");
  if (x.is_known() && h.is_known() && cells.is_known()) implied_layout(c.attrs(), x, h, cells).check_params(params);
  return {with_size(x, 2, multiply_sizes(h[2], directions_of(c.attrs()))), h, is_lstm(c.attrs()) ? cells : Shape()};
}

Tensor steps_within(const Tensor& lengths, int64_t steps) {
  Tensor is_within(DType::boolean, {steps, lengths.size()});
  for (int64_t sequence = 0; const int64_t length : lengths.as_indices()) {
    if (length < 0 || length > steps) {
      throw InvalidArgument("sequence_lengths has {}, but each must be from 0 to the {} steps.", length, steps);
    }
    for (int64_t step = 0; step < steps; ++step)
      is_within.values<bool>()[step * lengths.size() + sequence] = step < length;
    ++sequence;
  }
  return is_within;
}

/// One run of a network. Its arrays are time-major, and those that it takes and gives are in the op's own layout.
class Network {
 public:
  /// Nothing is dropped if there is no `stream`.
  Network(const Attrs& attrs, const Tensors& inputs, std::optional<Philox> stream, ThreadPool& pool)
      : pool_(pool),
        major_axis_(major_axis(attrs)),
        layout_(implied_layout(attrs, inputs[sequence_input].shape(), inputs[h_input].shape(),
                               inputs[is_lstm(attrs) ? c_input : h_input].shape())),
        params_(inputs[params_input]),
        initial_(states(inputs[h_input], inputs[c_input])),
        sequences_{swapped(inputs[sequence_input])},
        dropout_(attrs.get<float>("dropout")) {
    if (stream) random_.emplace(*stream);
    if (has_lengths(attrs)) read_lengths(inputs[lengths_input]);
  }

  /// Gives `output`, `output_h` and `output_c`.
  Tensors run(bool keeps_traces) {
    std::vector<LayerState> last;
    for (int64_t layer = 0; layer < layout_.layers(); ++layer) {
      if (layer > 0 && random_) sequences_.back() = dropped(sequences_.back(), kept_.emplace_back(draw_kept()));
      const Tensor x = sequences_.back();
      Tensors outputs;
      for (int64_t pass = layer * layout_.directions(); pass < (layer + 1) * layout_.directions(); ++pass) {
        const LayerTrace trace = run_layer(layer_of(pass), x, state_of(initial_, pass), keeps_traces, pool_);
        outputs.push_back(trace.h.after());
        last.push_back({copied(trace.h.last()), trace.c.valid() ? copied(trace.c.last()) : Tensor()});
        if (keeps_traces) traces_.push_back(trace);
      }
      if (!keeps_traces) sequences_.clear();
      // A trace's own padding holds the states, which must stay.
      sequences_.push_back(outputs.size() == 1 && (!is_within_.valid() || !keeps_traces) ? outputs[0]
                                                                                         : side_by_side(outputs));
      clear_padding(sequences_.back(), is_within_);
    }
    return results(sequences_.back(), last);
  }

  /// After a run that kept its traces: the gradients of `input`, `input_h`, `input_c` and `params`.
  Tensors backpropagate(std::span<const Tensor> inputs) {
    const LayerState last = states(inputs[h_gradient], inputs[c_gradient]);
    const Tensor params(params_.dtype(), params_.shape());
    std::vector<LayerState> initial(layout_.passes());
    Tensor upstream = swapped(inputs[output_gradient]);
    for (int64_t layer = layout_.layers() - 1; layer >= 0; --layer) {
      Tensor dx;
      for (int64_t direction = 0; direction < layout_.directions(); ++direction) {
        const int64_t pass = layer * layout_.directions() + direction;
        const LayerGradients d = backpropagate_layer(layer_of(pass), sequences_[layer], traces_[pass],
                                                     {.h = part_of(upstream, direction)}, state_of(last, pass), pool_);
        store(d.weights, layout_.weights(params, pass));
        initial[pass] = d.initial;
        dx = dx.valid() ? added(dx, d.x, pool_) : d.x;
      }
      upstream = layer > 0 && random_ ? dropped(dx, kept_[layer - 1]) : dx;
    }
    Tensors gradients = results(upstream, initial);
    gradients.push_back(params);
    return gradients;
  }

 private:
  Tensor swapped(const Tensor& array) const { return with_axis_moved(array, major_axis_, 0, pool_); }

  LayerState states(const Tensor& h, const Tensor& c) const {
    return {swapped(h), layout_.cell().kind == Kind::lstm ? swapped(c) : Tensor()};
  }

  static LayerState state_of(const LayerState& all, int64_t pass) {
    const auto slice = [pass](const Tensor& states) {
      return states.valid() ? states.rows(pass, pass + 1).reshaped(without_axis(states.shape(), 0)) : Tensor();
    };
    return {slice(all.h), slice(all.c)};
  }

  Tensors results(const Tensor& sequence, std::span<const LayerState> passes) const {
    Tensors tensors{swapped(sequence)};
    for (Tensor LayerState::* member : {&LayerState::h, &LayerState::c}) {
      Tensors parts;
      for (const LayerState& state : passes) parts.push_back(state.*member);
      tensors.push_back(parts[0].valid() ? swapped(joined(parts, (initial_.*member).shape()))
                                         : zeros_of(sequence.dtype(), {}));
    }
    return tensors;
  }

  void read_lengths(const Tensor& lengths) {
    Tensor& x = sequences_.front();
    is_within_ = computed_on_host(lengths, {DType::boolean, x.shape().slice(0, 2)},
                                  [steps = x.shape()[0]](const Tensor& given) { return steps_within(given, steps); });
    // The padding may hold anything, and a NaN there must not reach the weights' gradients.
    if (major_axis_ == 0) x = copied(x);
    clear_padding(x, is_within_);
  }

  RecurrentLayer layer_of(int64_t pass) const {
    return {layout_.cell(), layout_.weights(params_, pass), pass % layout_.directions() == 1, is_within_};
  }

  Tensor side_by_side(const Tensors& parts) const {
    const Shape& shape = parts[0].shape();
    const Tensor result(parts[0].dtype(), with_size(shape, 2, shape[2] * std::ssize(parts)));
    MatrixMap map(shape, pool_);
    std::vector<Expr> values;
    for (const Tensor& part : parts) values.push_back(map.read(part));
    map.write_blocks(result, values);
    map.run();
    return result;
  }

  Tensor part_of(const Tensor& sequence, int64_t direction) const {
    if (layout_.directions() == 1) return sequence;
    const Shape shape = with_size(sequence.shape(), 2, layout_.outputs());
    MatrixMap map(shape, pool_);
    return map.evaluate(map.read(sequence, direction)).reshaped(shape);
  }

  Tensor draw_kept() {
    Tensor kept(DType::boolean, sequences_.back().shape());
    for (bool& is_kept : kept.values<bool>()) is_kept = random_->uniform_float() >= dropout_;
    return kept;
  }

  Tensor dropped(const Tensor& sequence, const Tensor& kept) const {
    MatrixMap map(sequence.shape(), pool_);
    return map.evaluate(select(map.read(kept), map.read(sequence) / (1.0 - dropout_), 0)).reshaped(sequence.shape());
  }

  static void store(const LayerWeights& from, const LayerWeights& to) {
    const auto copy = [](const Tensor& source, const Tensor& target) {
      if (source.valid()) copy_into(source, target);
    };
    copy(from.input.matrix, to.input.matrix);
    copy(from.recurrent.matrix, to.recurrent.matrix);
    copy(from.projection.matrix, to.projection.matrix);
    copy(from.input_bias, to.input_bias);
    copy(from.recurrent_bias, to.recurrent_bias);
  }

  ThreadPool& pool_;
  int major_axis_;
  Layout layout_;
  Tensor params_;
  LayerState initial_;
  /// The input of each layer, and then the output.
  Tensors sequences_;
  Tensor is_within_;
  float dropout_;
  std::optional<RandomNumbers> random_;
  /// Which inputs of each layer after the first were not dropped.
  Tensors kept_;
  std::vector<LayerTrace> traces_;
};

bool drops(const Attrs& attrs) { return attrs.get<bool>("is_training") && attrs.get<float>("dropout") > 0; }

void forward_shape(ShapeContext& c) {
  const std::array<Shape, 3> results = check_network(c);
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, i < std::ssize(results) ? results[i] : Shape{0});
  if (drops(c.attrs())) c.set_output(forward_outputs_before_reserve, {sizeof(StreamBytes)});
}

Kernel forward_kernel(const Attrs& attrs) {
  return widened_kernel([attrs](const Tensors& inputs, KernelContext& c) {
    std::optional<Philox> stream;
    Tensor reserve(DType::uint8, c.output_shape(forward_outputs_before_reserve));
    if (drops(attrs)) {
      stream = NodeSeeds(attrs).reserve(c, c.output_shape(0).size() * c.output_shape(1)[major_axis(attrs)]);
      // Every float type holds a byte exactly.
      std::ranges::copy(std::bit_cast<StreamBytes>(*stream), reserve.values<uint8_t>().begin());
    }
    Tensors outputs = Network(attrs, inputs, stream, c.pool()).run(false);
    outputs.insert(outputs.end(), {reserve, Tensor(DType::int8, {0})});
    return outputs;
  });
}

/// Whether a device should have the network, with a few steps of its own for each step of each pass.
bool suits_recording(const ShapeContext& c) {
  constexpr int64_t max_steps = 8192;
  const int major = major_axis(c.attrs());
  return c.shape(sequence_input).size() > 0 && c.shape(sequence_input)[major] * c.shape(h_input)[major] <= max_steps;
}

std::optional<Stages> forward_stages(const ShapeContext& c) {
  if (drops(c.attrs()) || !suits_recording(c)) return std::nullopt;
  StageRecorder recorder(c);
  return recorder.finish(Network(c.attrs(), recorder.inputs(), std::nullopt, ThreadPool::serial()).run(false));
}

OpSpec forward_op(std::string_view name, std::string_view backprop) {
  const auto gradient = [backprop](GradientContext& g) {
    std::vector<AnyOperand> inputs;
    for (int i = 0; i < g.input_count(); ++i) inputs.push_back(g.input(i));
    for (int i = 0; i < forward_outputs_before_reserve; ++i) inputs.push_back(g.output(i));
    for (int i = 0; i < g.output_count(); ++i) {
      inputs.push_back(i < forward_outputs_before_reserve ? g.upstream(i) : g.output(i));
    }
    Attrs attrs = g.attrs();
    attrs.erase("is_training");
    const Results gradients = apply_op(backprop, inputs, std::move(attrs));
    for (int i = 0; i <= params_input; ++i) g.set(i, gradients.outputs[i]);
  };
  return {.name = name,
          .shape = forward_shape,
          .device_stages = forward_stages,
          .kernel = forward_kernel,
          .gradient = gradient};
}

void backprop_shape(ShapeContext& c) {
  const std::array<Shape, 3> results = check_network(c);
  const int first = forward_input_count(c.attrs());
  for (int i = 0; i < (is_lstm(c.attrs()) ? 3 : 2); ++i) {
    const Shape& given = c.shape(first + output_gradient + i);
    if (given.compatible_with(results[i])) continue;
    throw InvalidArgument("the gradient of output {} has shape {}, but that output has shape {}.", i, given,
                          results[i]);
  }
  for (int i = 0; i <= params_input; ++i) c.set_output(i, c.shape(i));
}

std::optional<Philox> recorded_stream(const Tensor& reserve, ThreadPool& pool) {
  if (reserve.size() == 0) return std::nullopt;
  StreamBytes bytes;
  if (reserve.size() != std::ssize(bytes)) {
    throw InvalidArgument("reserve_space has shape {}, so it is not what the forward op gave.", reserve.shape());
  }
  std::ranges::copy(converted(reserve, DType::uint8, reserve.shape(), pool).values<uint8_t>(), bytes.begin());
  return std::bit_cast<Philox>(bytes);
}

Tensors gradients_of(const Attrs& attrs, const Tensors& inputs, ThreadPool& pool) {
  const std::span<const Tensor> later = std::span(inputs).subspan(forward_input_count(attrs));
  Network network(attrs, inputs, recorded_stream(later[reserve_input], pool), pool);
  network.run(true);
  Tensors gradients = network.backpropagate(later);
  if (!is_lstm(attrs)) gradients[c_input] = zeros_of(inputs[c_input].dtype(), inputs[c_input].shape());
  return gradients;
}

Kernel backprop_kernel(const Attrs& attrs) {
  return widened_kernel(
      [attrs](const Tensors& inputs, KernelContext& c) { return gradients_of(attrs, inputs, c.pool()); });
}

std::optional<Stages> backprop_stages(const ShapeContext& c) {
  if (c.shape(forward_input_count(c.attrs()) + reserve_input).size() > 0 || !suits_recording(c)) return std::nullopt;
  StageRecorder recorder(c);
  return recorder.finish(gradients_of(c.attrs(), recorder.inputs(), ThreadPool::serial()));
}

}  // namespace

OpTable cudnn_rnn_ops() {
  OpTable table{
      {.name = "CudnnRNNParamsSize", .shape = params_size_shape, .kernel = params_size_kernel, .gradient = no_gradient},
  };
  for (const auto& [name, backprop] : {std::pair{"CudnnRNN", "CudnnRNNBackprop"},
                                       {"CudnnRNNV2", "CudnnRNNBackpropV2"},
                                       {"CudnnRNNV3", "CudnnRNNBackpropV3"}}) {
    table.push_back(forward_op(name, backprop));
    table.push_back(
        {.name = backprop, .shape = backprop_shape, .device_stages = backprop_stages, .kernel = backprop_kernel});
  }
  for (const char* name : {"CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2"}) {
    table.push_back({.name = name, .shape = to_canonical_shape, .kernel = plain_kernel(to_canonical_kernel)});
  }
  for (const char* name : {"CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"}) {
    table.push_back({.name = name, .shape = to_params_shape, .kernel = plain_kernel(to_params_kernel)});
  }
  return table;
}

}  // namespace runnel
