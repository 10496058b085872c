#pragma once

// Datasets as ops see them. An op is a function from its arguments to a source:
//
//     Source take(Arguments& a) { ... a.input(), a.index("count") ... }
//     dataset_op("TakeDataset", take)

#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runnel/graph/op_spec.h"
#include "runnel/ops/data/callable.h"

namespace runnel::datasets {

/// What a dataset's variant holds. It never changes.
struct Dataset final : Object {
  explicit Dataset(Source source) : source(std::move(source)) {}
  std::string kind() const override { return "dataset"; }

  /// The datasets among `arguments`.
  std::vector<std::shared_ptr<const Dataset>> inputs() const;
  /// Transfers the place of `stream`, which is over this dataset, and all that the pipeline's cursors share.
  void transfer(Archive& archive, Stream& stream) const;

  Source source;
  std::vector<TensorSpec> specs;
  // The call that made it, from which a graph can make it again.
  const Op* op = nullptr;
  std::shared_ptr<const Attrs> attrs;
  std::vector<Tensor> arguments;
  // These hold if they do for an input.
  bool has_effects = false;  // One of its functions has.
  bool refuses_global_shuffle = false;
  /// The length of its longest chain of inputs.
  int depth = 0;
};

using DatasetPtr = std::shared_ptr<const Dataset>;

/// Throws `InvalidArgument` unless it is a scalar variant that holds one.
DatasetPtr dataset_in(const Tensor& handle);
/// The handle to a new dataset that holds these elements.
Tensor dataset_of_elements(std::vector<Element> elements, std::vector<TensorSpec> specs);
Source source_of_elements(std::vector<Element> elements);

/// What `output_types` and `output_shapes` say. There are none if the op has no such attributes.
std::vector<TensorSpec> declared_specs(const Attrs& attrs);
/// These throw `InvalidArgument` unless the types are equal and the shapes compatible.
void check_fits(const Element& element, std::span<const TensorSpec> specs);
void check_fits(std::span<const TensorSpec> given, std::span<const TensorSpec> wanted);

/// A running op's inputs, by their names in its signature. Each method throws `InvalidArgument` for a bad one.
class Arguments {
 public:
  Arguments(KernelContext& kernel, const Op& op, std::shared_ptr<const Attrs> attrs);

  KernelContext& kernel() const { return kernel_; }
  const Op& op() const { return op_; }
  const Attrs& attrs() const { return *attrs_; }

  /// Whether this version of the op has the input.
  bool has(std::string_view name) const;
  /// Its number among the kernel's inputs.
  int position(std::string_view name) const;
  std::span<const Tensor> list(std::string_view name) const;
  Element element(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const { return list(name)[0]; }
  const Tensor& scalar(std::string_view name) const;
  int64_t index(std::string_view name) const { return scalar(name).as_index(); }
  int64_t positive(std::string_view name) const;
  /// The same, but it may also be `automatic`.
  int64_t positive_or_automatic(std::string_view name) const;
  const std::string& text(std::string_view name) const { return scalar(name).item<std::string>(); }
  /// False if this version of the op lacks it.
  bool flag(std::string_view name) const { return has(name) && scalar(name).item<bool>(); }

  DatasetPtr dataset(std::string_view name = "input_dataset") const { return dataset_in(tensor(name)); }
  Source input(std::string_view name = "input_dataset") const { return dataset(name)->source; }
  std::vector<Source> inputs(std::string_view name) const;
  /// The function that an attribute names, with the inputs that it captures.
  Callable function(std::string_view attr, std::string_view captures = "other_arguments") const;

  /// Whether the op's functions, or those of an input, have effects.
  bool has_effects() const;
  /// What `make` gives, for the dataset's cursors to share. With the attribute `_keeps_state` it is the same at each
  /// run of the node, so that a restarted iterator has a new order and a full cache.
  template <class T, class Make>
  std::shared_ptr<T> shared_state(const Make& make) const {
    return attrs_->get_or("_keeps_state", false) ? kernel_.state<T>(make) : make();
  }
  /// For an op that iterates while it runs. Its functions' plans are kept for its next run.
  Context context() const;
  /// The handle to a new dataset that this call has made.
  Tensor finish(Source source);

  /// Of the dataset that is being made. They start as the declared ones.
  std::vector<TensorSpec> specs;

 private:
  KernelContext& kernel_;
  const Op& op_;
  std::shared_ptr<const Attrs> attrs_;
  std::vector<Tensor> tensors_;
};

/// An op that makes a dataset.
OpSpec dataset_op(std::string_view name, Source (*make)(Arguments&));
/// Adds the same under each of several names, which are versions of one op.
void add_dataset_ops(OpTable& table, std::initializer_list<std::string_view> names, Source (*make)(Arguments&));
/// Any other op of the family. It is never folded or merged. Its rule is one of those below, or its own.
OpSpec data_op(std::string_view name, void (*rule)(ShapeContext&), void (*run)(Arguments&));

/// An op whose handle stands for a resource that the dataset will make for itself.
OpSpec dummy_resource_op(std::string_view name);
/// Resources go with their last handle, so a deleter holds nothing and the op that takes it does nothing.
OpSpec deleter_op(std::string_view name);
/// Gives the handle, and a deleter if the op has that output.
void give_handle_and_deleter(Arguments& a, std::shared_ptr<Object> resource);

/// Every output is a scalar.
void gives_scalars(ShapeContext& c);
/// The outputs are an element, as `output_shapes` declares it. The kernel calls `give_element`.
void gives_element(ShapeContext& c);
void give_element(Arguments& a, Element element);

}  // namespace runnel::datasets
