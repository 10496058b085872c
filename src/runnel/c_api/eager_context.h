#pragma once

#include <mutex>

#include "runnel/c_api/handles.h"
#include "runnel/runtime/eager.h"

namespace runnel {

/// An `Eager` with a library of functions. Any thread may use it.
class EagerContext {
 public:
  explicit EagerContext(int threads);

  void add_function(const SerializedFunction& function);
  void remove_function(const std::string& name);
  std::shared_ptr<const Graph> library() const;
  void forget_plans();

  /// An op that calls functions is compiled, once for each set of attributes.
  std::vector<AnyOperand> run(const Op& op, std::span<const AnyOperand> inputs, std::span<const ArgType> types,
                              Attrs attrs);
  Eager& eager() { return eager_; }

 private:
  struct Call;

  std::shared_ptr<Call> call_for(const Op& op, std::span<const ArgType> types, const Attrs& attrs);

  Eager eager_;
  mutable std::mutex mutex_;
  std::shared_ptr<Graph> library_ = std::make_shared<Graph>();
  std::vector<std::shared_ptr<Call>> calls_;
};

}  // namespace runnel
