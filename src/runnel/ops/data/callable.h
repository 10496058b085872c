#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "runnel/ops/data/source.h"

namespace runnel::datasets {

/// A function that a dataset was given, with the tensors that follow an element as its arguments.
struct Callable {
  std::shared_ptr<const Graph> library;
  FunctionName name;
  Element captured;
};

/// The plans of one iterator's functions. As in TensorFlow, a seeded random op goes on from epoch to epoch, and starts
/// again in another iterator.
class FunctionCache {
 public:
  std::shared_ptr<PreparedFunction> prepared(FunctionRunner& runner, const Callable& callable);

 private:
  struct Entry {
    const Graph* library;
    AttrValue name;
    std::shared_ptr<PreparedFunction> function;  // It keeps the library.
  };

  std::mutex mutex_;
  std::vector<Entry> entries_;
};

/// A callable that is ready to run. Many threads may call it at a time.
class BoundFunction {
 public:
  BoundFunction(Context& context, const Callable& callable)
      : captured_(callable.captured), function_(context.functions->prepared(*context.runner, callable)) {}

  /// Replaces the arguments with the results.
  void apply(Context& context, Element& values) const {
    values.insert(values.end(), captured_.begin(), captured_.end());
    function_->call(values, context.caller);
  }
  Element operator()(Context& context, Element arguments) const {
    apply(context, arguments);
    return arguments;
  }
  /// For a function that must give one scalar of this type. `role` names it in the error.
  Tensor scalar_result(Context& context, Element arguments, DType dtype, std::string_view role) const;
  bool holds_for(Context& context, const Element& element) const {
    return scalar_result(context, element, DType::boolean, "predicate").item<bool>();
  }

 private:
  Element captured_;
  std::shared_ptr<PreparedFunction> function_;
};

}  // namespace runnel::datasets
