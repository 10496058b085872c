// Einstein summation over one or two arrays, as a stack of matrix products with copies only where strides fall short.

#include <algorithm>
#include <map>

#include "runnel/compute/strided_copy.h"
#include "runnel/graph/call.h"
#include "runnel/graph/reductions.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

constexpr std::string_view ellipsis = "...";

/// A letter's code, or for an axis under the ellipsis, its negative position from the ellipsis's end.
using Labels = Dims;

struct Equation {
  std::vector<std::string> inputs;
  std::string output;
};

bool has_ellipsis(std::string_view term) { return term.find(ellipsis) != std::string_view::npos; }

Equation parse_equation(const Attrs& attrs) {
  const auto& text = attrs.get<std::string>("equation");
  const size_t arrow = text.find("->");
  const size_t comma = std::min(text.find(','), arrow);
  if (arrow == std::string::npos) throw InvalidArgument(R"(equation "{}" needs an arrow, as in "ij,jk->ik")", text);
  Equation equation{{text.substr(0, comma)}, text.substr(arrow + 2)};
  if (comma < arrow) equation.inputs.push_back(text.substr(comma + 1, arrow - comma - 1));
  if (std::ssize(equation.inputs) != attrs.get<int64_t>("N")) {
    throw InvalidArgument(R"(equation "{}" must have a term for each of the {} inputs, of which there can be two)",
                          text, attrs.get<int64_t>("N"));
  }
  for (std::string term : {equation.inputs.front(), equation.inputs.back(), equation.output}) {
    if (has_ellipsis(term)) term.erase(term.find(ellipsis), ellipsis.size());
    if (term.find_first_of(".,>") != std::string::npos) {
      throw InvalidArgument(R"(each term of equation "{}" may hold only letters and one ellipsis)", text);
    }
  }
  return equation;
}

int letter_count(std::string_view term) { return static_cast<int>(term.size() - std::ranges::count(term, '.')); }

Labels labels_of(std::string_view term, int ellipsis_rank) {
  Labels labels;
  for (const char letter : term) {
    if (letter != '.') labels.push_back(static_cast<unsigned char>(letter));
    while (letter == '.' && ellipsis_rank > 0) labels.push_back(-ellipsis_rank--);
  }
  return labels;
}

bool contains(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

int position_of(const Labels& labels, int64_t label) {
  return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
}

Labels joined(Labels first, const Labels& second) {
  for (const int64_t label : second) first.push_back(label);
  return first;
}

/// An equation bound to its inputs' shapes.
class Binding {
 public:
  Binding(const Equation& equation, std::span<const Shape> shapes) {
    Shape broadcast_shape;
    for (size_t i = 0; i < shapes.size(); ++i) {
      broadcast_shape = broadcast(broadcast_shape, bind(equation.inputs[i], shapes[i]));
    }
    const int rank = broadcast_shape.rank();
    if (rank > 0 && !has_ellipsis(equation.output)) {
      throw InvalidArgument(R"(the output "{}" needs an ellipsis for the axes {})", equation.output, broadcast_shape);
    }
    for (int axis = -rank; axis < 0; ++axis) sizes_[axis] = broadcast_shape[axis];
    output_ = labels_of(equation.output, rank);
    for (const int64_t label : output_) {
      if (!sizes_.contains(label))
        throw InvalidArgument("the output's label '{}' is in no input", static_cast<char>(label));
    }
    has_rank_ = rank != unknown || !has_ellipsis(equation.output);
  }

  const Labels& input(size_t input) const { return inputs_[input]; }
  const Labels& output() const { return output_; }
  Shape output_shape() const { return has_rank_ ? shape_of(output_) : Shape::unknown_rank(); }
  Shape shape_of(const Labels& labels) const {
    Dims dims;
    for (const int64_t label : labels) dims.push_back(sizes_.at(label));
    return dims;
  }

 private:
  /// Gives the part of the shape that the ellipsis covers.
  Shape bind(const std::string& term, const Shape& shape) {
    const int extra = shape.has_rank() ? shape.rank() - letter_count(term) : 0;
    if (extra < 0 || (extra > 0 && !has_ellipsis(term))) {
      throw InvalidArgument(R"(the term "{}" does not name each axis of shape {} once)", term, shape);
    }
    const Labels& labels = inputs_.emplace_back(labels_of(term, extra));
    Dims covered;
    for (int axis = 0; axis < std::ssize(labels); ++axis) {
      if (labels[axis] < 0) {
        covered.push_back(shape[axis]);
        continue;
      }
      int64_t& size = sizes_.try_emplace(labels[axis], unknown).first->second;
      if (size != unknown && shape[axis] != unknown && size != shape[axis]) {
        throw InvalidArgument("the label '{}' has both size {} and size {}", static_cast<char>(labels[axis]), size,
                              shape[axis]);
      }
      size = std::max(size, shape[axis]);
    }
    return shape.has_rank() || !has_ellipsis(term) ? Shape(covered) : Shape::unknown_rank();
  }

  std::map<int64_t, int64_t> sizes_;
  std::vector<Labels> inputs_;
  Labels output_;
  bool has_rank_ = true;
};

/// The distinct labels that an array varies along. A repeated label walks a diagonal.
struct Layout {
  Layout(const Labels& all, const Shape& shape) {
    const Dims dense = dense_strides(shape);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) continue;
      if (!contains(labels, all[axis])) labels.push_back(all[axis]);
      strides[all[axis]] += dense[axis];
    }
  }

  Strided along(const Labels& order) const {
    Strided layout;
    for (const int64_t label : order) layout.strides.push_back(strides.at(label));
    return layout;
  }

  Labels labels;
  std::map<int64_t, int64_t> strides;
};

/// An einsum of two arrays as [batch, rows, inner] times [batch, inner, columns].
class Contraction {
 public:
  Contraction(const Binding& binding, std::span<const Shape> shapes)
      : binding_(binding), sides_{Layout(binding.input(0), shapes[0]), Layout(binding.input(1), shapes[1])} {
    for (const int64_t label : Layout(binding.output(), binding.output_shape()).labels) {
      if (in_both(label)) {
        batch_.push_back(label);
        continue;
      }
      const int side = contains(sides_[0].labels, label) ? 0 : 1;
      if (free_[0].empty() && free_[1].empty()) left_ = side;
      free_[side].push_back(label);
    }
    for (const int64_t label : sides_[1 - left_].labels) {
      if (in_both(label) && !contains(batch_, label)) inner_.push_back(label);
    }
  }

  /// The input that supplies the rows: the one whose own labels come first in the output.
  int left() const { return left_; }
  const Layout& layout(int side) const { return sides_[side]; }
  Labels product_labels() const { return joined(joined(batch_, free_[left_]), free_[1 - left_]); }

  bool is_usable(int side) const { return has_matrices(side, false) || has_matrices(side, true); }
  /// Gives the order to copy a side into, and takes it to be in that order from now on.
  Labels rearrange(int side) {
    // Leaving the last axis last makes the copy one of whole rows.
    const Labels& labels = sides_[side].labels;
    const Labels order = joined(batch_, matrix_labels(side, !labels.empty() && contains(inner_, labels.back())));
    sides_[side] = Layout(order, binding_.shape_of(order));
    return order;
  }

  MatMul product(DType dtype) const {
    const int right = 1 - left_;
    return {.dtype = dtype,
            .m = binding_.shape_of(free_[left_]).size(),
            .n = binding_.shape_of(free_[right]).size(),
            .k = binding_.shape_of(inner_).size(),
            .transpose_a = !has_matrices(left_, true),
            .transpose_b = !has_matrices(right, false),
            .batch = binding_.shape_of(batch_),
            .a_batch_strides = sides_[left_].along(batch_).strides,
            .b_batch_strides = sides_[right].along(batch_).strides};
  }

 private:
  bool in_both(int64_t label) const { return contains(sides_[0].labels, label) && contains(sides_[1].labels, label); }
  Labels matrix_labels(int side, bool inner_last) const {
    return inner_last ? joined(free_[side], inner_) : joined(inner_, free_[side]);
  }
  bool has_matrices(int side, bool inner_last) const {
    const Labels matrix = matrix_labels(side, inner_last);
    return sides_[side].labels.size() == batch_.size() + matrix.size() &&
           sides_[side].along(matrix) == dense_layout(binding_.shape_of(matrix));
  }

  const Binding& binding_;
  std::array<Layout, 2> sides_;
  std::array<Labels, 2> free_;
  Labels batch_;
  Labels inner_;
  int left_ = 0;
};

/// Writes an einsum as stages. Arrays are known by their numbers there.
class EinsumStages {
 public:
  EinsumStages(const ShapeContext& c, const Binding& binding) : binding_(binding), dtype_(c.dtype(0)), stages_(c) {}

  Stages of_nothing() {
    const int64_t size = binding_.output_shape().size();
    return finish(add(ZeroPad{dtype_, {0}, {0}, {size}}, {0}, {size}));
  }

  Stages of_one(const Shape& shape) {
    const Labels kept = Layout(binding_.output(), binding_.output_shape()).labels;
    return finish(in_output_order(arranged(0, {binding_.input(0), shape}, kept), kept));
  }

  Stages of_two(std::span<const Shape> shapes) {
    Contraction contraction(binding_, shapes);
    std::array arrays{0, 1};
    for (const int side : {0, 1}) {
      if (contraction.is_usable(side)) continue;
      const Layout given = contraction.layout(side);
      arrays[side] = arranged(side, given, contraction.rearrange(side));
    }
    const Labels labels = contraction.product_labels();
    const int left = contraction.left();
    const int product = add(contraction.product(dtype_), {arrays[left], arrays[1 - left]}, binding_.shape_of(labels));
    return finish(in_output_order(product, labels));
  }

 private:
  int add(Primitive primitive, std::vector<int> inputs, const Shape& shape) {
    return stages_.add(std::move(primitive), std::move(inputs), {dtype_, shape});
  }

  Stages finish(int output) {
    stages_.outputs = {output};
    return std::move(stages_);
  }

  /// Puts `array` in the order of `kept`, and sums over its other labels.
  int arranged(int array, const Layout& layout, const Labels& kept) {
    Labels all = kept;
    Map::Reduction sum{ReduceOp::sum, SmallVector<bool, 8>(kept.size(), false)};
    for (const int64_t label : layout.labels) {
      if (contains(kept, label)) continue;
      all.push_back(label);
      sum.axes.push_back(true);
    }
    const Shape shape = binding_.shape_of(all);
    if (all.size() == kept.size()) return add(Copy{dtype_, shape, layout.along(all)}, {array}, shape);
    return add(Map{shape, {{dtype_, layout.along(all)}}, {Expr::input(0, dtype_)}, sum}, {array},
               binding_.shape_of(kept));
  }

  /// Makes the output out of a dense array that has each of its labels once.
  int in_output_order(int array, const Labels& labels) {
    const Shape output = binding_.output_shape();
    const Shape given = binding_.shape_of(labels);
    if (given.size() == output.size() && Layout(binding_.output(), output).labels == labels) return array;

    // Each repeat of a label gets an axis of zeros with the element in the middle, which is read at the difference
    // between the repeat's index and the label's first.
    ZeroPad pad{dtype_, given, Dims(given.rank()), Dims(given.rank())};
    Dims padded = given.dims();
    std::vector<std::pair<int, int>> repeats;
    for (int axis = 0; axis < output.rank(); ++axis) {
      const int first = position_of(binding_.output(), binding_.output()[axis]);
      if (first == axis || output[axis] == 1) continue;
      repeats.emplace_back(first, axis);
      pad.input = concatenate(pad.input, {1});
      pad.before.push_back(output[axis] - 1);
      pad.after.push_back(output[axis] - 1);
      padded.push_back(2 * output[axis] - 1);
    }
    const Dims strides = dense_strides(padded);
    Strided from{.strides = Dims(output.rank())};
    for (size_t i = 0; i < labels.size(); ++i) from.strides[position_of(binding_.output(), labels[i])] = strides[i];
    for (size_t i = 0; i < repeats.size(); ++i) {
      const auto [first, axis] = repeats[i];
      const int64_t stride = strides[labels.size() + i];
      from.offset += (output[axis] - 1) * stride;
      from.strides[axis] += stride;
      from.strides[first] -= stride;
    }
    if (!repeats.empty()) array = add(pad, {array}, padded);
    return add(Copy{dtype_, output, from}, {array}, output);
  }

  const Binding& binding_;
  DType dtype_;
  Stages stages_;
};

void einsum_rule(ShapeContext& c) {
  const std::array shapes{c.shape(0), c.shape(c.input_count() - 1)};
  const Equation equation = parse_equation(c.attrs());
  c.set_output(0, Binding(equation, std::span(shapes).first(c.input_count())).output_shape());
}

Stages einsum_stages(const ShapeContext& c) {
  const std::array shapes{c.shape(0), c.shape(c.input_count() - 1)};
  const Binding binding(parse_equation(c.attrs()), std::span(shapes).first(c.input_count()));
  EinsumStages stages(c, binding);
  if (shapes[0].size() == 0 || shapes[1].size() == 0) return stages.of_nothing();
  return c.input_count() == 1 ? stages.of_one(shapes[0]) : stages.of_two(shapes);
}

AnyOperand summed(const std::string& equation, std::span<const AnyOperand> inputs) {
  return apply_op("Einsum", inputs, {{"equation", equation}}).outputs[0];
}

/// The output's gradient is summed against the other input. That leaves out broadcasting, the input's diagonals and
/// the labels that it alone has, which a second sum against ones restores.
AnyOperand input_gradient(GradientContext& g, const Equation& equation, int input) {
  const std::string& own = equation.inputs[input];
  const AnyOperand& x = g.input(input);
  std::string sources = equation.output;
  std::vector<AnyOperand> operands{g.upstream()};
  if (g.input_count() == 2) {
    sources += "," + equation.inputs[1 - input];
    operands.push_back(conjugate(g.input(1 - input)));
  }
  std::string kept(has_ellipsis(sources) ? ellipsis : "");
  for (const char letter : own) {
    if (letter != '.' && sources.find(letter) != std::string::npos && kept.find(letter) == std::string::npos)
      kept += letter;
  }
  AnyOperand gradient = summed(sources + "->" + kept, operands);
  if (has_ellipsis(kept)) {
    gradient = sum_to_shape_of(gradient, kept == own ? x : summed(own + "->" + kept, std::array{x}));
  }
  if (kept == own) return gradient;
  return summed(kept + "," + own + "->" + own, std::array{gradient, apply_op("OnesLike", {x}).outputs[0]});
}

void einsum_gradient(GradientContext& g) {
  const Equation equation = parse_equation(g.attrs());
  for (int input = 0; input < g.input_count(); ++input) {
    if (g.needs(input)) g.set(input, input_gradient(g, equation, input));
  }
}

}  // namespace

OpTable einsum_ops() {
  return {{.name = "Einsum", .shape = einsum_rule, .stages = einsum_stages, .gradient = einsum_gradient}};
}

}  // namespace runnel
