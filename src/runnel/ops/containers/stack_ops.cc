// The stacks in which a TensorFlow 1 loop keeps values for its gradient. A stack lasts as long as its handles, which in
// a graph is one run. The older ops' handle is a ref, which here points to the stack itself.

#include <mutex>
#include <vector>

#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

class Stack final : public Object {
 public:
  /// A negative `max_size` is no limit.
  Stack(DType dtype, int64_t max_size) : dtype_(dtype), max_size_(max_size) {}
  std::string kind() const override { return "stack"; }

  void push(Tensor element) {
    const std::scoped_lock lock(mutex_);
    check_usable(element.dtype());
    if (std::ssize(elements_) == max_size_) throw InvalidArgument("the stack is full, at its max_size {}", max_size_);
    elements_.push_back(std::move(element));
  }

  Tensor pop(DType dtype) {
    const std::scoped_lock lock(mutex_);
    check_usable(dtype);
    if (elements_.empty()) throw InvalidArgument("cannot pop from an empty stack");
    Tensor element = std::move(elements_.back());
    elements_.pop_back();
    return element;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
    elements_.clear();
  }

 private:
  void check_usable(DType dtype) const {
    if (is_closed_) throw InvalidArgument("the stack has been closed");
    if (dtype != dtype_) throw InvalidArgument("the stack holds {}, not {}", dtype_, dtype);
  }

  std::mutex mutex_;
  DType dtype_;
  int64_t max_size_;
  bool is_closed_ = false;
  std::vector<Tensor> elements_;
};

void create_rule(ShapeContext& c) {
  if (c.input_count() == 0) return;
  c.with_rank(0, 0, "max_size");
  c.set_output(0, {});
}

Kernel create_kernel(const Attrs& attrs) {
  return [dtype = attrs.get<DType>("elem_type")](KernelContext& c) {
    const int64_t max_size = c.input_count() > 0 ? c.input(0).as_index() : -1;
    c.set_output(0, scalar(Resource{std::make_shared<Stack>(dtype, max_size)}));
  };
}

void push_kernel(KernelContext& c) {
  const Tensor element = c.take_input(1);
  c.object<Stack>(0).push(element);
  c.set_output(0, element);
}

void pop_kernel(KernelContext& c) { c.set_output(0, c.object<Stack>(0).pop(c.output_dtype(0))); }

}  // namespace

OpTable stack_ops() {
  OpTable table;
  const auto add = [&](std::initializer_list<std::string_view> names, OpSpec spec) {
    spec.gradient = no_gradient;
    for (const std::string_view name : names) table.emplace_back(spec).name = name;
  };
  add({"Stack", "StackV2"}, {.shape = create_rule, .kernel = create_kernel});
  add({"StackPush", "StackPushV2"},
      {.shape = [](ShapeContext& c) { c.set_output(0, c.shape(1)); }, .kernel = plain_kernel(push_kernel)});
  add({"StackPop", "StackPopV2"}, {.kernel = plain_kernel(pop_kernel)});
  add({"StackClose", "StackCloseV2"}, {.kernel = plain_kernel([](KernelContext& c) { c.object<Stack>(0).close(); })});
  return table;
}

}  // namespace runnel
