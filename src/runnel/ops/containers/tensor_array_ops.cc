// TensorFlow 1's arrays of tensors, each element of which is written once. An array lasts as long as its handles, which
// in a graph is one run. The `flow` values carry nothing: they only order the ops.
//
// A V3 handle is a resource. A V2 handle is two strings, the second of which names the array, and a V1 handle is a ref
// to those.

#include <algorithm>
#include <map>
#include <mutex>
#include <unordered_map>

#include "runnel/autodiff/reverse_sweep.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/run_state.h"
#include "runnel/graph/variable_state.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/handle_store.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/ops/math/add_tensors.h"

namespace runnel {
namespace {

enum class Version : uint8_t { v1, v2, v3 };

/// Hold `mutex` for each call.
class TensorArray final : public Object {
 public:
  struct Options {
    DType dtype;
    Shape element_shape;
    bool grows = false;
    bool clears_after_read = true;
    bool has_identical_shapes = false;
    bool sums_writes = false;
  };

  TensorArray(Options options, int64_t size) : options_(std::move(options)), size_(size) {}
  std::string kind() const override { return "tensor array"; }

  std::mutex& mutex() { return mutex_; }
  int64_t size() const { return size_; }
  const Shape& element_shape() const { return options_.element_shape; }
  void refine_element_shape(const Shape& shape) { options_.element_shape = merge(options_.element_shape, shape); }

  void check_open() const {
    if (is_closed_) throw NotFound("the tensor array has been closed");
  }
  void check_dtype(DType dtype) const {
    if (dtype != options_.dtype) throw InvalidArgument("the tensor array holds {}, not {}", options_.dtype, dtype);
  }
  /// An array of gradients joins only those of a split, whatever was appended after it.
  int64_t joined_size() const { return options_.sums_writes ? split_size_.value_or(size_) : size_; }
  void start_split(int64_t count) {
    if (!options_.sums_writes) split_size_ = count;
    if (count == size_ || (options_.grows && count > size_)) return;
    throw InvalidArgument("cannot split into {} pieces for a tensor array of size {}", count, size_);
  }
  void close() {
    is_closed_ = true;
    slots_.clear();
  }

  void write(int64_t index, const Tensor& value, ThreadPool& pool) {
    check_dtype(value.dtype());
    if (options_.grows) size_ = std::max(size_, index + 1);
    Slot& slot = slot_at(index);
    if (!element_shape().compatible_with(value.shape())) {
      throw InvalidArgument(
          "cannot write shape {} to a tensor array of elements {}. Set infer_shape to false to mix shapes",
          value.shape(), element_shape());
    }
    if (options_.has_identical_shapes) options_.element_shape = value.shape();
    if (slot.was_read) throw InvalidArgument("cannot write element {}, which has already been read", index);
    if (slot.shape && !options_.sums_writes) throw InvalidArgument("element {} has already been written", index);
    if (slot.shape && *slot.shape != value.shape()) {
      throw InvalidArgument("cannot add shape {} to element {}, of shape {}", value.shape(), index, *slot.shape);
    }
    slot.shape = value.shape();
    holds_sums_ = holds_sums_ || slot.value.valid();
    slot.value = add_tensors(slot.value, value, pool);
  }

  /// An element that was never written reads as zeros.
  Tensor read(int64_t index) {
    Slot& slot = slot_at(index);
    if (slot.was_read && options_.clears_after_read) {
      throw InvalidArgument("element {} was cleared when it was first read. Set clear_after_read to false", index);
    }
    if (!slot.shape && !element_shape().is_known()) {
      throw InvalidArgument("element {} was never written, and zeros need more than the element_shape {}", index,
                            element_shape());
    }
    if (!slot.shape) slot.shape = element_shape();
    slot.was_read = true;
    if (!slot.value.valid()) return Tensor::zeros(options_.dtype, *slot.shape);
    return options_.clears_after_read ? std::exchange(slot.value, {}) : slot.value;
  }

  /// The array that gathers this one's gradients for one `source`. Its elements' shapes start with `prefix`.
  std::shared_ptr<TensorArray> gradients(const std::string& source, const Shape& prefix) {
    if (holds_sums_) throw InvalidArgument("a tensor array that has summed several writes has no gradient array");
    options_.grows = false;
    std::shared_ptr<TensorArray>& array = gradients_[source];
    if (array) return array;
    array = std::make_shared<TensorArray>(Options{.dtype = options_.dtype,
                                                  .element_shape = concatenate(prefix, element_shape()),
                                                  .has_identical_shapes = options_.has_identical_shapes,
                                                  .sums_writes = true},
                                          size_);
    array->split_size_ = split_size_;
    for (const auto& [index, slot] : slots_) {
      if (slot.shape) array->slots_[index].shape = concatenate(prefix, *slot.shape);
    }
    return array;
  }

 private:
  struct Slot {
    Tensor value;
    std::optional<Shape> shape;  // Outlasts the value.
    bool was_read = false;
  };

  Slot& slot_at(int64_t index) {
    if (index < 0 || index >= size_)
      throw InvalidArgument("index {} is out of range for a tensor array of size {}", index, size_);
    return slots_[index];
  }

  std::mutex mutex_;
  Options options_;
  int64_t size_;
  std::optional<int64_t> split_size_;
  bool is_closed_ = false;
  bool holds_sums_ = false;
  std::unordered_map<int64_t, Slot> slots_;  // Sparse, so that a huge size or index costs nothing.
  std::map<std::string, std::shared_ptr<TensorArray>> gradients_;
};

/// The arrays that strings name. Those made outside a session's run last until they are closed.
std::shared_ptr<HandleStore> named_arrays(const KernelContext& c) {
  const auto make = [] { return std::make_shared<HandleStore>(); };
  if (RunState* run = RunState::current()) return std::static_pointer_cast<HandleStore>(run->named_objects.get(make));
  return std::static_pointer_cast<HandleStore>(c.resources().find_or_create("tensor arrays", "", "", make));
}

/// The name in the handle that is input 0, or nothing if that is a V3 one.
std::optional<std::string> array_name(const KernelContext& c) {
  const Tensor& handle = c.input(0);
  if (handle.rank() == 0) return c.variable(0).read().values<std::string>()[1];
  if (handle.dtype() == DType::string) return handle.values<std::string>()[1];
  return std::nullopt;
}

/// The array that input 0 names, as a scalar resource.
Tensor find_array(const KernelContext& c) {
  const std::optional<std::string> name = array_name(c);
  if (!name) return c.input(0).view(0, {});
  Tensor array = named_arrays(c)->find(*name);
  if (!array.valid()) throw NotFound("tensor array '{}' has been closed, or belongs to another run", *name);
  return array;
}

/// TensorFlow's handles are vectors of two.
void give_resource(KernelContext& c, const std::shared_ptr<TensorArray>& array) {
  std::ranges::fill(c.output(0).values<Resource>(), Resource{array});
  c.set_output(1, scalar(0.0F));
}

void give_name(KernelContext& c, const std::shared_ptr<TensorArray>& array, const std::string& name, bool as_ref) {
  const std::string container = "_tensor_arrays";
  named_arrays(c)->put(name, scalar(Resource{array}));
  c.set_output(0, as_ref ? name_ref(container, name) : name_pair(container, name));
}

Kernel create_kernel(const Attrs& attrs, Version version) {
  const TensorArray::Options options{attrs.get<DType>("dtype"), attrs.get<Shape>("element_shape"),
                                     attrs.get<bool>("dynamic_size"), attrs.get<bool>("clear_after_read"),
                                     attrs.get_or("identical_element_shapes", false)};
  return [options, version](KernelContext& c) {
    const int64_t size = c.input(0).as_index();
    if (size < 0) throw InvalidArgument("the size {} must not be negative", size);
    const auto array = std::make_shared<TensorArray>(options, size);
    if (version == Version::v3) return give_resource(c, array);
    give_name(c, array, HandleStore::new_name(c.node_name()), version == Version::v1);
  };
}

void create_rule(ShapeContext& c) {
  c.with_rank(0, 0, "size");
  c.set_output(0, {2});
  if (c.output_count() == 1) return;
  c.set_output(1, {});
  const auto& element = c.attr<Shape>("element_shape");
  if (c.attr<bool>("identical_element_shapes") || element.is_known())
    c.set_contents(0, {{c.attr<DType>("dtype"), element}});
}

/// What a graph knows of the elements' shape. In a run, the array itself says.
Shape declared_element(const ShapeContext& c) {
  return c.running() || c.contents(0).empty() ? Shape::unknown_rank() : c.contents(0)[0].shape;
}

void gradients_rule(ShapeContext& c) {
  c.set_output(0, {2});
  if (c.output_count() == 1) return;
  c.set_output(1, {});
  if (c.running() || c.contents(0).empty()) return;
  const Shape prefix = c.input_count() > 2 ? c.shape_value(2) : Shape();
  c.set_contents(0, {{c.contents(0)[0].dtype, concatenate(prefix, declared_element(c))}});
}

void gather_rule(ShapeContext& c) {
  const int64_t count = c.with_rank(1, 1, "indices")[0];
  if (!c.running()) c.set_output(0, concatenate({count}, merge(declared_element(c), c.attr<Shape>("element_shape"))));
}

void scatter_rule(ShapeContext& c) {
  const Shape indices = c.with_rank(1, 1, "indices");
  const Shape& value = c.with_min_rank(2, 1, "value");
  if (!indices.compatible_with({value[0]}))
    throw InvalidArgument("value {} needs one row for each of the indices {}", value, indices);
  c.set_output(0, {});
}

/// The shape that an empty result is made from, for want of an element to look at.
const Shape& known_without_elements(const Shape& shape) {
  if (!shape.is_known())
    throw Unimplemented("with no elements to join, their shape must be given in full, not as {}", shape);
  return shape;
}

void give_stacked(TensorArray& array, const Attrs& attrs, KernelContext& c, int64_t count,
                  FunctionRef<int64_t(int64_t)> index) {
  array.check_dtype(c.output_dtype(0));
  array.refine_element_shape(attrs.get<Shape>("element_shape"));
  std::vector<Tensor> pieces;
  for (int64_t i = 0; i < count; ++i) {
    const Shape& shape = pieces.emplace_back(array.read(index(i))).shape();
    if (shape != pieces[0].shape())
      throw InvalidArgument("cannot stack elements of shapes {} and {}", pieces[0].shape(), shape);
  }
  const Shape element = pieces.empty() ? known_without_elements(array.element_shape()) : pieces[0].shape();
  give_joined(c, pieces, with_axis(element, 0, std::ssize(pieces)));
}

void gather(TensorArray& array, const Attrs& attrs, KernelContext& c) {
  const Dims indices = c.input(1).as_indices();
  give_stacked(array, attrs, c, std::ssize(indices), [&](int64_t i) { return indices[i]; });
}

void pack(TensorArray& array, const Attrs& attrs, KernelContext& c) {
  give_stacked(array, attrs, c, array.joined_size(), [](int64_t i) { return i; });
}

void concat(TensorArray& array, const Attrs& attrs, KernelContext& c) {
  array.check_dtype(c.output_dtype(0));
  Shape row = attrs.get<Shape>("element_shape_except0");
  std::vector<Tensor> pieces;
  Dims lengths;
  int64_t total = 0;
  for (int64_t index = 0; index < array.joined_size(); ++index) {
    const Shape& shape = pieces.emplace_back(array.read(index)).shape();
    if (shape.is_scalar())
      throw InvalidArgument("element {} is a scalar, which can be stacked but not concatenated", index);
    row = merge(row, without_axis(shape, 0));
    lengths.push_back(shape[0]);
    total = add_sizes(total, shape[0]);
  }
  give_joined(c, pieces, with_axis(known_without_elements(row), 0, total));
  c.set_output(1, Tensor::from_indices(DType::int64, lengths, {std::ssize(lengths)}));
}

void write(TensorArray& array, const Attrs&, KernelContext& c) {
  const int64_t index = c.input(1).as_index();
  array.write(index, c.take_input(2), c.pool());
  c.set_output(0, scalar(0.0F));
}

void write_rows(TensorArray& array, const Tensor& value, KernelContext& c, FunctionRef<int64_t(int64_t)> index) {
  array.check_dtype(value.dtype());
  const Shape row = without_axis(value.shape(), 0);
  for (int64_t i = 0; i < value.shape()[0]; ++i) array.write(index(i), value.view(i * row.size(), row), c.pool());
  c.set_output(0, scalar(0.0F));
}

void scatter(TensorArray& array, const Attrs&, KernelContext& c) {
  const Dims indices = c.input(1).as_indices();
  write_rows(array, c.take_input(2), c, [&](int64_t i) { return indices[i]; });
}

void unpack(TensorArray& array, const Attrs&, KernelContext& c) {
  array.start_split(c.input(1).shape()[0]);
  write_rows(array, c.take_input(1), c, [](int64_t i) { return i; });
}

void split(TensorArray& array, const Attrs&, KernelContext& c) {
  const Tensor value = c.take_input(1);
  const std::vector<Tensor> pieces = split_rows(value, c.input(2).as_indices());
  array.check_dtype(value.dtype());
  array.start_split(std::ssize(pieces));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) array.write(i, pieces[i], c.pool());
  c.set_output(0, scalar(0.0F));
}

void find_gradients(TensorArray& array, const Attrs& attrs, KernelContext& c) {
  const Shape prefix = c.input_count() > 2 ? Shape(c.input(2).as_indices()) : Shape();
  give_resource(c, array.gradients(attrs.get<std::string>("source"), prefix));
}

template <bool AsRef>
void name_gradients(TensorArray& array, const Attrs& attrs, KernelContext& c) {
  const std::string& source = attrs.get<std::string>("source");
  give_name(c, array.gradients(source, {}), array_name(c).value_or("") + "@" + source, AsRef);
}

void close(TensorArray& array, const Attrs&, KernelContext& c) {
  array.close();
  if (const std::optional<std::string> name = array_name(c)) named_arrays(c)->erase(*name);
}

/// Applies the op "TensorArray" + `verb` to the array of gradients, once `flow` is ready. Its handle and flow go around
/// `middle`.
AnyOperand apply_to_gradients(GradientContext& g, const AnyOperand& flow, std::string_view verb,
                              std::vector<AnyOperand> middle, Attrs attrs = {}) {
  const bool is_v3 = g.input(0).dtype() == DType::resource;
  const bool is_only_v1 = verb == "Pack" || verb == "Unpack";
  const std::string_view version = is_v3 ? "V3" : is_only_v1 ? "" : "V2";
  // The gradient ops that one sweep adds must share an array, and those of two sweeps must not.
  const Results array =
      apply_op(fmt::format("TensorArrayGrad{}", version), {g.input(0), flow}, {{"source", Sweep::current().name()}});
  middle.insert(middle.begin(), array.outputs[0]);
  middle.push_back(is_v3 ? array.outputs[1] : flow);
  return apply_op(fmt::format("TensorArray{}{}", verb, version), middle, std::move(attrs)).outputs[0];
}

/// The gradient of a read is written to the same place.
void reading_gradient(GradientContext& g, std::string_view writer, std::vector<AnyOperand> arguments) {
  const int flow = g.input_count() - 1;
  g.set(flow, apply_to_gradients(g, g.input(flow), writer, std::move(arguments)));
}

/// The gradient of a write is read from the same place, after the write itself, which may have grown the array.
void writing_gradient(GradientContext& g, int value, std::string_view reader, std::vector<AnyOperand> arguments) {
  g.set(g.input_count() - 1, g.upstream());
  if (!g.needs(value)) return;
  const AnyOperand flow = apply_op("AddV2", {g.upstream(), g.output()}).outputs[0];
  g.set(value, apply_to_gradients(g, flow, reader, std::move(arguments), {{"dtype", g.input(value).dtype()}}));
}

using Use = void (*)(TensorArray&, const Attrs&, KernelContext&);

/// An op whose first input is an array's handle.
OpSpec array_op(void (*rule)(ShapeContext&), Use use, void (*gradient)(GradientContext&) = no_gradient) {
  const auto shape = [rule](ShapeContext& c) {
    if (!c.shape(0).compatible_with({2}))
      throw InvalidArgument("a tensor array's handle has shape [2], not {}", c.shape(0));
    rule(c);
  };
  const auto kernel = [use](const Attrs& attrs) -> Kernel {
    return [use, attrs](KernelContext& c) {
      const Tensor handle = find_array(c);
      auto& array = object_of<TensorArray>(handle);
      const std::scoped_lock lock(array.mutex());
      array.check_open();
      use(array, attrs, c);
    };
  };
  return {.shape = shape, .kernel = kernel, .gradient = gradient, .traits = {.impure = true}};
}

OpSpec create_op(Version version) {
  return {.shape = create_rule,
          .kernel = [version](const Attrs& attrs) { return create_kernel(attrs, version); },
          .gradient = no_gradient};
}

void read_rule(ShapeContext& c) {
  c.with_rank(1, 0, "index");
  c.set_output(0, declared_element(c));
}

void read(TensorArray& array, const Attrs&, KernelContext& c) {
  array.check_dtype(c.output_dtype(0));
  c.set_output(0, array.read(c.input(1).as_index()));
}

void unpack_rule(ShapeContext& c) {
  c.with_min_rank(1, 1, "value");
  c.set_output(0, {});
}

void split_rule(ShapeContext& c) {
  c.with_rank(2, 1, "lengths");
  unpack_rule(c);
}

void size(TensorArray& array, const Attrs&, KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(array.size())));
}

}  // namespace

OpTable tensor_array_ops() {
  OpTable table;
  const auto add = [&](std::initializer_list<std::string_view> versions, const OpSpec& spec) {
    for (const std::string_view name : versions) table.emplace_back(spec).name = name;
  };
  add({"TensorArray"}, create_op(Version::v1));
  add({"TensorArrayV2"}, create_op(Version::v2));
  add({"TensorArrayV3"}, create_op(Version::v3));
  add({"TensorArrayGrad"}, array_op(gradients_rule, name_gradients<true>));
  add({"TensorArrayGradV2"}, array_op(gradients_rule, name_gradients<false>));
  add({"TensorArrayGradV3", "TensorArrayGradWithShape"}, array_op(gradients_rule, find_gradients));
  add({"TensorArrayWrite", "TensorArrayWriteV2", "TensorArrayWriteV3"},
      array_op([](ShapeContext& c) { c.set_output(0, c.with_rank(1, 0, "index")); }, write,
               [](GradientContext& g) { writing_gradient(g, 2, "Read", {g.input(1)}); }));
  add({"TensorArrayRead", "TensorArrayReadV2", "TensorArrayReadV3"},
      array_op(read_rule, read, [](GradientContext& g) { reading_gradient(g, "Write", {g.input(1), g.upstream()}); }));
  add({"TensorArrayGather", "TensorArrayGatherV2", "TensorArrayGatherV3"},
      array_op(gather_rule, gather,
               [](GradientContext& g) { reading_gradient(g, "Scatter", {g.input(1), g.upstream()}); }));
  add({"TensorArrayScatter", "TensorArrayScatterV2", "TensorArrayScatterV3"},
      array_op(scatter_rule, scatter, [](GradientContext& g) { writing_gradient(g, 2, "Gather", {g.input(1)}); }));
  add({"TensorArrayPack"},
      array_op([](ShapeContext&) {}, pack, [](GradientContext& g) { reading_gradient(g, "Unpack", {g.upstream()}); }));
  add({"TensorArrayUnpack"},
      array_op(unpack_rule, unpack, [](GradientContext& g) { writing_gradient(g, 1, "Pack", {}); }));
  add({"TensorArrayConcat", "TensorArrayConcatV2", "TensorArrayConcatV3"},
      array_op([](ShapeContext& c) { c.set_output(1, {unknown}); }, concat,
               [](GradientContext& g) { reading_gradient(g, "Split", {g.upstream(), g.output(1)}); }));
  add({"TensorArraySplit", "TensorArraySplitV2", "TensorArraySplitV3"},
      array_op(split_rule, split, [](GradientContext& g) { writing_gradient(g, 1, "Concat", {}); }));
  add({"TensorArraySize", "TensorArraySizeV2", "TensorArraySizeV3"},
      array_op([](ShapeContext& c) { c.set_output(0, {}); }, size));
  add({"TensorArrayClose", "TensorArrayCloseV2", "TensorArrayCloseV3"}, array_op([](ShapeContext&) {}, close));
  return table;
}

}  // namespace runnel
