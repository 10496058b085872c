#include <algorithm>

#include "runnel/compiler/fuse.h"
#include "runnel/compute/expr_math.h"
#include "runnel/compute/scalar_op.h"

namespace runnel {
namespace {

using Activation = Epilogue::Activation;

bool is_constant(const Expr& expr, double value) {
  return expr.op() == ScalarOp::constant && expr.constant_value() == value;
}

/// If `expr` is `op` of something and the constant `value`, in either order, that something.
const Expr* beside_constant(const Expr& expr, ScalarOp op, double value) {
  if (expr.op() != op) return nullptr;
  if (is_constant(expr.args()[1], value)) return &expr.args().front();
  return is_constant(expr.args()[0], value) ? &expr.args().back() : nullptr;
}

/// One operation of a map that is the only reader of an array, the subject.
class Follower {
 public:
  /// The operations that lead from the subject to the map's result, or none if that is not one short chain.
  static std::vector<Follower> chain_of(const Task& task, ArrayId subject) {
    std::vector<Follower> chain;
    return Follower(task, subject).extend(task.as<Map>()->outputs[0], chain, 0) ? chain : std::vector<Follower>();
  }

  const Expr& recipe() const { return *recipe_; }
  ArrayId array_of(const Expr& input) const { return task_.inputs[input.input_index()]; }

  /// Whether `expr` reads a float array of the map's own shape, in order.
  bool is_whole(const Expr& expr) const {
    return is_float_input(expr) && is_dense(map_.inputs[expr.input_index()].layout, map_.shape);
  }
  /// Whether `expr` reads the subject again, which a store cannot.
  bool rereads(const Expr& expr) const { return expr.op() == ScalarOp::input && array_of(expr) == subject_; }
  bool is_subject(const Expr* expr) const { return expr == inner_; }

  /// How `expr` reads its array along the channels, if it varies along no other.
  std::optional<Strided> channel_layout(const Expr& expr, int64_t channels) const {
    if (!is_float_input(expr)) return std::nullopt;
    const Strided& layout = map_.inputs[expr.input_index()].layout;
    Strided along{layout.offset, {0}};
    int64_t spanned = 1;  // By the last axes, which together may be the channels.
    for (int axis = map_.shape.rank(); axis-- > 0; spanned *= map_.shape[axis]) {
      if (map_.shape[axis] == 1) continue;
      if (spanned == 1 && channels > 1) along.strides[0] = layout.strides[axis];
      const bool is_channel = spanned < channels;
      if (layout.strides[axis] != (is_channel ? along.strides[0] * spanned : 0)) return std::nullopt;
      if (is_channel && along.strides[0] != 0 && channels % (spanned * map_.shape[axis]) != 0) return std::nullopt;
    }
    return along;
  }

  /// The array by which the recipe gates the subject, as Relu's gradient does.
  ArrayId gate() const {
    if (recipe().op() != ScalarOp::select) return no_array;
    const std::span<const Expr> args = recipe().args();
    const bool matches = args[0].op() == ScalarOp::less && is_constant(args[0].args()[0], 0) &&
                         is_whole(args[0].args()[1]) && !rereads(args[0].args()[1]) && is_subject(&args[1]) &&
                         is_constant(args[2], 0);
    return matches ? array_of(args[0].args()[1]) : no_array;
  }

 private:
  Follower(const Task& task, ArrayId subject) : task_(task), map_(*task.as<Map>()), subject_(subject) {}

  bool extend(const Expr& expr, std::vector<Follower>& chain, int depth) const {
    constexpr int max_depth = 6;
    if (expr.op() == ScalarOp::input) return is_whole(expr) && array_of(expr) == subject_;
    if (depth == max_depth || expr.dtype() != DType::float32) return false;
    for (const Expr& arg : expr.args()) {
      if (!extend(arg, chain, depth + 1)) continue;
      Follower& link = chain.emplace_back(*this);
      link.recipe_ = &expr;
      link.inner_ = &arg;
      return true;
    }
    return false;
  }

  static bool is_float_input(const Expr& expr) {
    return expr.op() == ScalarOp::input && expr.dtype() == DType::float32;
  }

  const Task& task_;
  const Map& map_;
  ArrayId subject_;
  const Expr* recipe_ = nullptr;
  const Expr* inner_ = nullptr;  // The argument that comes from the subject.
};

/// Collects what follows a product. Any chain of sums and products with per-channel weights, such as a bias and then a
/// batch norm however its exporter spelled it, is one scale and one bias. Regrouping changes the rounding, so what a
/// run feeds or computes, and scalars, which may be masks or offsets of any size, are taken only in the store's own
/// order.
class EpilogueBuilder {
 public:
  EpilogueBuilder(const Trace& trace, int64_t channels) : trace_(&trace), vectors_{.shape = {channels}} {}

  /// Takes all of the chain or none.
  bool absorb(std::span<const Follower> chain) {
    EpilogueBuilder extended = *this;
    if (!std::ranges::all_of(chain, [&](const Follower& next) { return extended.absorb_one(next); })) return false;
    *this = std::move(extended);
    return true;
  }

  /// Gives `product` the epilogue and its inputs, and adds the tasks that compute the scale and the bias.
  void finish(Trace& trace, Task& product, Epilogue& epilogue, std::vector<Task>& tasks) {
    epilogue = {scale_.has_value(), bias_.has_value(), residual_ != no_array, activation_, gate_ != no_array};
    for (const std::optional<Expr>& recipe : {scale_, bias_}) {
      if (recipe) product.inputs.push_back(vector_array(trace, *recipe, product, tasks));
    }
    for (const ArrayId array : {residual_, gate_}) {
      if (array != no_array) product.inputs.push_back(array);
    }
  }

 private:
  bool absorb_one(const Follower& next) {
    if (gate_ != no_array) return false;
    if ((gate_ = next.gate()) != no_array) return true;
    if (activation_ == Activation::relu && next.is_subject(beside_constant(next.recipe(), ScalarOp::min, 6))) {
      activation_ = Activation::relu6;
      return true;
    }
    return activation_ == Activation::none && (absorb_activation(next) || absorb_arithmetic(next));
  }

  bool absorb_activation(const Follower& next) {
    if (!next.is_subject(beside_constant(next.recipe(), ScalarOp::max, 0))) return false;
    activation_ = Activation::relu;
    return true;
  }

  bool absorb_arithmetic(const Follower& next) {
    const ScalarOp op = next.recipe().op();
    if (op != ScalarOp::add && op != ScalarOp::sub && op != ScalarOp::mul) return false;
    const std::span<const Expr> args = next.recipe().args();
    const bool subject_is_first = next.is_subject(&args.front());
    if (!subject_is_first && (op == ScalarOp::sub || !next.is_subject(&args.back()))) return false;
    const Expr& other = args[subject_is_first ? 1 : 0];
    if (next.rereads(other) || (residual_ != no_array && op == ScalarOp::mul)) return false;
    const Array* array = other.op() == ScalarOp::input ? &trace_->arrays[next.array_of(other)] : nullptr;
    const bool is_weight = array && (array->is_steady || array->source == Array::Source::variable);
    const bool regroups = bias_ || residual_ != no_array || (scale_ && op == ScalarOp::mul);
    const bool is_allowed = !regroups || (is_weight && has_only_weights_);
    if (const std::optional<Expr> vector = is_allowed ? as_vector(next, other) : std::nullopt) {
      has_only_weights_ &= is_weight;
      if (op == ScalarOp::mul) {
        scale_ = scale_ ? *scale_ * *vector : *vector;
        if (bias_) bias_ = *bias_ * *vector;
      } else {
        const Expr term = op == ScalarOp::sub ? -*vector : *vector;
        bias_ = bias_ ? *bias_ + term : term;
      }
      return true;
    }
    if (op != ScalarOp::add || residual_ != no_array || !next.is_whole(other)) return false;
    residual_ = next.array_of(other);
    return true;
  }

  std::optional<Expr> as_vector(const Follower& next, const Expr& expr) {
    if (expr.op() == ScalarOp::constant) return expr;
    const std::optional<Strided> layout = next.channel_layout(expr, vectors_.shape[0]);
    if (!layout) return std::nullopt;
    vectors_.inputs.push_back({DType::float32, *layout});
    vector_arrays_.push_back(next.array_of(expr));
    return Expr::input(static_cast<int>(vector_arrays_.size() - 1), DType::float32);
  }

  ArrayId vector_array(Trace& trace, const Expr& recipe, const Task& product, std::vector<Task>& tasks) const {
    if (recipe.op() == ScalarOp::input && is_dense(vectors_.inputs[recipe.input_index()].layout, vectors_.shape)) {
      return vector_arrays_[recipe.input_index()];
    }
    Map map = vectors_;
    map.outputs = {recipe};
    const ArrayId array = trace.add_array({Array::Source::computed, DType::float32, map.shape});
    trace.mark_if_steady(tasks.emplace_back(
        Task{.origin = product.origin, .primitive = std::move(map), .inputs = vector_arrays_, .outputs = {array}}));
    return array;
  }

  const Trace* trace_;
  bool has_only_weights_ = true;
  Map vectors_;
  std::vector<ArrayId> vector_arrays_;
  std::optional<Expr> scale_;
  std::optional<Expr> bias_;
  ArrayId residual_ = no_array;
  Activation activation_ = Activation::none;
  ArrayId gate_ = no_array;
};

class EpilogueFuser {
 public:
  explicit EpilogueFuser(Trace& trace)
      : trace_(trace), uses_(trace.count_uses()), readers_(trace.arrays.size(), -1), places_(trace.tasks.size()) {
    for (int i = 0; i < std::ssize(trace.tasks); ++i) {
      for (const ArrayId input : trace.tasks[i].inputs) readers_[input] = i;
    }
  }

  void run() {
    bool has_moved = false;
    for (int i = 0; i < std::ssize(places_); ++i) {
      if (places_[i].is_taken) continue;
      Task& task = trace_.tasks[i];
      const int place = task.is_steady ? i : fuse(task, i);
      places_[place].last = &task;
      has_moved |= place != i;
    }
    if (!has_moved) return;
    std::vector<Task> tasks;
    tasks.reserve(places_.size());
    for (Place& place : places_) {
      std::ranges::move(place.tasks, std::back_inserter(tasks));
      if (place.last) tasks.push_back(std::move(*place.last));
    }
    trace_.tasks = std::move(tasks);
  }

 private:
  struct Place {
    bool is_taken = false;    // Its task went into a product.
    std::vector<Task> tasks;  // New ones.
    Task* last = nullptr;
  };

  /// Returns the position of the last task that was absorbed, where every operand is ready.
  int fuse(Task& task, int position) {
    if (MatMul* product = task.as<MatMul>(); product && product->dtype == DType::float32) {
      return fuse_product(task, position, product->n, product->epilogue);
    }
    if (Conv* conv = task.as<Conv>();
        conv && conv->dtype == DType::float32 && conv->pass != Conv::Pass::filter_gradient) {
      const int64_t channels = conv->pass == Conv::Pass::forward ? conv->output_channels : conv->input_channels;
      return fuse_product(task, position, channels, conv->epilogue);
    }
    if (Pool* pool = task.as<Pool>(); pool && pool->pass == Pool::Pass::max_gradient) {
      pool->gate_by_input = follow(task, position, [&](std::span<const Follower> chain) {
        return chain.size() == 1 && chain[0].gate() == task.inputs[0];
      });
    }
    return position;
  }

  int fuse_product(Task& task, int position, int64_t channels, Epilogue& epilogue) {
    EpilogueBuilder builder(trace_, channels);
    while (follow(task, position, [&](std::span<const Follower> chain) { return builder.absorb(chain); })) {
    }
    builder.finish(trace_, task, epilogue, places_[position].tasks);
    return position;
  }

  /// If the only reader of the task's output is a map that `accept` takes, the task takes over its output and place.
  bool follow(Task& task, int& position, FunctionRef<bool(std::span<const Follower>)> accept) {
    const ArrayId subject = task.outputs[0];
    const int reader = readers_[subject];
    if (uses_[subject] != 1 || reader < 0 || places_[reader].is_taken) return false;
    const Task& next = trace_.tasks[reader];
    const Map* map = next.as<Map>();
    if (!map || map->reduction || next.outputs.size() != 1 || next.is_pinned || trace_.writes_variable(next) ||
        map->shape.size() != trace_.arrays[subject].shape.size()) {
      return false;
    }
    if (const std::vector<Follower> chain = Follower::chain_of(next, subject); chain.empty() || !accept(chain))
      return false;
    places_[reader].is_taken = true;
    task.absorb(next);
    task.outputs = next.outputs;
    position = reader;
    return true;
  }

  Trace& trace_;
  std::vector<int> uses_;
  std::vector<int> readers_;
  std::vector<Place> places_;
};

}  // namespace

void fuse_epilogues(Trace& trace) { EpilogueFuser(trace).run(); }

}  // namespace runnel
