// Softmax, and the losses that are built on it.

#include "runnel/api/nn.h"
#include "runnel/compute/step.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

AnyOperand row_sums(const AnyOperand& x) { return math::sum(x, -1, {.keep_dims = true}); }

AnyOperand softmax_gradient(const AnyOperand& y, const AnyOperand& dy) { return (dy - row_sums(dy * y)) * y; }

OpSpec softmax_op(std::string_view name, bool log, void (*gradient)(GradientContext&)) {
  const auto work = [log](const ShapeContext& c) {
    const int64_t columns = c.shape(0)[-1];
    const int64_t rows = columns == 0 ? 0 : c.shape(0).size() / columns;
    return Work{.primitive = Softmax{.dtype = c.dtype(0), .rows = rows, .columns = columns, .log = log}, .inputs = {0}};
  };
  return {.name = name,
          .shape = [](ShapeContext& c) { c.set_output(0, c.with_min_rank(0, 1, "the logits")); },
          .work = work,
          .gradient = gradient};
}

/// The logits as a matrix of `shape`, in a type that is precise enough for a loss.
Tensor wide_logits(KernelContext& c, const Shape& shape) {
  const DType dtype = c.input(0).dtype() == DType::float64 ? DType::float64 : DType::float32;
  return converted(c.input(0), dtype, shape, c.pool());
}

void run_softmax(const Tensor& logits, bool log, Tensor& result, ThreadPool& pool) {
  run_primitive(Softmax{.dtype = logits.dtype(), .rows = logits.shape()[0], .columns = logits.shape()[1], .log = log},
                {logits.data()}, {result.data()}, pool);
}

/// With a column for each class, since one column that the op broadcasts has another softmax than its copies have.
AnyOperand broadcast_logits(const GradientContext& g) { return broadcast_to(g.input(0), shape(g.output(1))); }

/// The second output of a cross-entropy op is the gradient of the first with respect to the logits.
AnyOperand logits_gradient(GradientContext& g) {
  AnyOperand gradient = expand_dims(g.upstream(0), -1) * g.output(1);
  if (g.has_upstream(1)) gradient += softmax_gradient(nn::softmax(broadcast_logits(g)), g.upstream(1));
  return gradient;
}

void cross_entropy_shape(ShapeContext& c) {
  const Shape shape = broadcast(c.shape(0), c.shape(1));
  if (!shape.compatible_with(Shape::of_rank(2))) {
    throw InvalidArgument("logits {} and labels {} must broadcast to a matrix", c.shape(0), c.shape(1));
  }
  c.set_output(0, {shape[0]});
  c.set_output(1, {shape[0], shape[1]});
}

void cross_entropy_kernel(KernelContext& c) {
  const Shape& shape = c.output_shape(1);
  const Tensor logits = wide_logits(c, shape);
  const Tensor& labels = c.input(1);
  Tensor log_softmax(logits.dtype(), shape);
  run_softmax(logits, true, log_softmax, c.pool());

  const Expr log_probability = Expr::input(0, logits.dtype());
  const Expr label = cast(Expr::input(1, labels.dtype()), logits.dtype());
  const Map map{.shape = shape,
                .inputs = {{logits.dtype(), broadcast_strides(shape, shape)},
                           {labels.dtype(), broadcast_strides(labels.shape(), shape)}},
                .outputs = {cast(exp(log_probability) - label, labels.dtype()), label * -log_probability},
                .reduction = Map::Reduction{ReduceOp::sum, {false, true}}};
  Tensor loss(logits.dtype(), c.output_shape(0));
  run_primitive(map, {log_softmax.data(), labels.data()}, {c.output(1).data(), loss.data()}, c.pool());
  c.set_output(0, converted(loss, c.output_dtype(0), loss.shape(), c.pool()));
}

void cross_entropy_gradient(GradientContext& g) {
  if (g.needs(0)) g.set(0, sum_to_shape_of(logits_gradient(g), g.input(0)));
  if (!g.needs(1)) return;
  g.set(1, sum_to_shape_of(expand_dims(g.upstream(0), -1) * -nn::log_softmax(broadcast_logits(g)), g.input(1)));
}

void sparse_cross_entropy_shape(ShapeContext& c) {
  const Shape logits = c.with_rank(0, 2, "the logits");
  const Shape labels = c.with_rank(1, 1, "the labels");
  if (!labels.compatible_with({logits[0]})) {
    throw InvalidArgument("logits {} need one label for each row, but there are {}", logits, labels[0]);
  }
  if (c.running() && logits[1] == 0) throw InvalidArgument("logits {} must have at least one class", logits);
  const Shape batch = merge(labels, {logits[0]});
  c.set_output(0, batch);
  c.set_output(1, {batch[0], logits[1]});
}

Work sparse_cross_entropy_work(const ShapeContext& c) {
  return {.primitive = CrossEntropy{c.dtype(0), c.dtype(1), c.shape(0)[0], c.shape(0)[1]}, .inputs = {0, 1}};
}

Work l2_loss_work(const ShapeContext& c) {
  const SmallVector<bool, 8> every_axis(c.shape(0).rank(), true);
  return reduction_work(c, {ReduceOp::sum, every_axis}, [](Expr x) { return square(x) * 0.5; });
}

}  // namespace

OpTable softmax_ops() {
  return {
      softmax_op("Softmax", false, [](GradientContext& g) { g.set(0, softmax_gradient(g.output(), g.upstream())); }),
      softmax_op("LogSoftmax", true,
                 [](GradientContext& g) { g.set(0, g.upstream() - row_sums(g.upstream()) * math::exp(g.output())); }),
      {.name = "SoftmaxCrossEntropyWithLogits",
       .shape = cross_entropy_shape,
       .kernel = plain_kernel(cross_entropy_kernel),
       .gradient = cross_entropy_gradient},
      {.name = "SparseSoftmaxCrossEntropyWithLogits",
       .shape = sparse_cross_entropy_shape,
       .work = sparse_cross_entropy_work,
       .gradient = [](GradientContext& g) { g.set(0, logits_gradient(g)); }},
      {.name = "L2Loss",
       .shape = [](ShapeContext& c) { c.set_output(0, {}); },
       .work = l2_loss_work,
       .gradient = [](GradientContext& g) { g.set(0, g.input(0) * g.upstream()); }},
  };
}

}  // namespace runnel
