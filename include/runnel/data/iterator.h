#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runnel/data/pipeline.h"
#include "runnel/variables/saveable.h"

namespace runnel::data {

template <class... T>
class Dataset;

/// A place in a dataset. Copies share it. In a graph each session has its own, from when it runs `initializer()`.
template <class... T>
class Iterator;

/// An iterator whose types are known only at run time.
template <>
class Iterator<> {
 public:
  /// One over `dataset`. In eager code it is at the beginning at once.
  Iterator(Scope scope, const Dataset<>& dataset);
  /// One for any dataset with such elements, which `start` gives it.
  Iterator(Scope scope, std::vector<TensorSpec> specs);
  /// Whichever iterator a scalar string names, so that a feed can choose between training and test data.
  static Iterator from_string_handle(const AnyOperand& string_handle, std::vector<TensorSpec> specs);

  const std::vector<TensorSpec>& specs() const { return specs_; }
  const Operand<Resource>& handle() const { return handle_; }
  Operand<std::string> string_handle() const;

  /// Goes to the beginning of its dataset. In eager code that happens now. A shuffle then has a new order.
  Operation initializer() const;
  /// Goes to the beginning of another dataset.
  Operation start(const Dataset<>& dataset) const;
  /// The next element. At the end this, or in a graph the run, throws `OutOfRange`.
  std::vector<AnyOperand> next() const;
  /// In eager code: the next element, or nothing at the end.
  std::optional<std::vector<AnyOperand>> try_next() const;
  /// Lets go of its buffers, files and threads.
  Operation dispose() const;

  /// The place, with all that is buffered and the state of the shuffles, as a scalar string.
  Operand<std::string> save() const;
  /// Goes to a place that an iterator over an equal dataset saved. It does the initializer's work too.
  Operation restore(const AnyOperand& state) const;
  /// Has checkpoints hold the place: `store.add_saveable(iterator.saveable("input"))`.
  Saveable saveable(std::string name) const;

 private:
  Iterator(Operand<Resource> handle, std::vector<TensorSpec> specs)
      : handle_(std::move(handle)), specs_(std::move(specs)) {}
  Iterator(Scope scope, const detail::BuiltDataset& dataset);

  Operand<Resource> handle_;
  std::vector<TensorSpec> specs_;
  AnyOperand dataset_;  // Invalid if it has none of its own.
};

/// An iterator whose components' types are known only at run time.
using AnyIterator = Iterator<>;

template <class... T>
class Iterator : public AnyIterator {
 public:
  using Element = typename detail::ElementType<T...>::type;

  Iterator(Scope scope, const Dataset<T...>& dataset) : AnyIterator(scope, dataset) {}

  Element next() const { return detail::Parts<Element>::rebuild({.outputs = AnyIterator::next()}); }
  std::optional<Element> try_next() const {
    std::optional<std::vector<AnyOperand>> parts = AnyIterator::try_next();
    if (!parts) return std::nullopt;
    return detail::Parts<Element>::rebuild({.outputs = std::move(*parts)});
  }
};

}  // namespace runnel::data
