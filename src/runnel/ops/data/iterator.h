#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// What an iterator's handle names. Runs take turns with it. All but `start` throw `FailedPrecondition` before that.
class Iterator : public Object {
 public:
  explicit Iterator(std::vector<TensorSpec> specs) : specs_(std::move(specs)) {}

  std::string kind() const override { return "iterator"; }
  const std::vector<TensorSpec>& specs() const { return specs_; }

  /// Goes to the beginning of a dataset, whose functions will run with these resources.
  void start(Resources& resources, DatasetPtr dataset);
  bool next(Element& element);
  /// With `refuses_effects`, it throws `FailedPrecondition` if the pipeline has state that is not saved.
  std::string save(bool refuses_effects);
  /// The iterator must be over an equal dataset. After an error it has to be started again.
  void restore(std::string_view state);
  void stop();

 private:
  class Turn;
  struct Pass {
    DatasetPtr dataset;
    Context context;
    Stream stream;
  };

  const std::vector<TensorSpec> specs_;
  std::mutex mutex_;
  std::shared_ptr<FunctionRunner> runner_;  // That of the last `start`.
  std::thread::id user_;
  bool has_waiters_ = false;
  std::unique_ptr<Pass> pass_;  // Only for whoever has the turn.
};

/// A string that stands for a resource among these resources, for as long as something else keeps that.
std::string string_handle_of(Resources& resources, const std::shared_ptr<Object>& resource);
/// Throws `NotFound`.
std::shared_ptr<Object> resource_of_string_handle(Resources& resources, const std::string& handle);

/// The kernels that turn the handle to a kind of iterator into a string, and back.
template <class SomeIterator>
void to_string_handle(Arguments& a) {
  a.kernel().object<SomeIterator>(0);
  const std::shared_ptr<Object>& iterator = a.kernel().input(0).item<Resource>().object;
  a.kernel().set_output(0, scalar(string_handle_of(a.kernel().resources(), iterator)));
}
template <class SomeIterator>
void from_string_handle(Arguments& a) {
  const Tensor handle = scalar(Resource{resource_of_string_handle(a.kernel().resources(), a.text("string_handle"))});
  const auto& iterator = object_of<SomeIterator>(handle);
  if (!a.specs.empty()) check_fits(iterator.specs(), a.specs);
  a.kernel().set_output(0, handle);
}

}  // namespace runnel::datasets
