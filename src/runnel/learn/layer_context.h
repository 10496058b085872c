#pragma once

// What a layer knows of the calls that it is inside.

#include "runnel/base/function_ref.h"
#include "runnel/learn/layer.h"

namespace runnel::learn {

using Operands = Layer::Operands;

struct LayerContext {
  Mode mode = Mode::inference;
  bool is_frozen = false;
  /// Those of the innermost named layer.
  const Weights* weights = nullptr;
  /// If not null, it stands between each named layer and its work.
  const std::function<Operands(const std::string& name, FunctionRef<Operands()> run)>* observer = nullptr;
};

/// This thread's.
const LayerContext& layer_context();

/// While it lives, the thread's context is its own copy, which may be changed.
class InnerContext : public LayerContext {
 public:
  InnerContext();
  ~InnerContext();
  InnerContext(const InnerContext&) = delete;
  InnerContext& operator=(const InnerContext&) = delete;

 private:
  const LayerContext* outer_;
};

/// The variable that `parameter` reads. Here a type that is left out is the `VariableScope`'s.
AnyVariable layer_variable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options);

/// A value that comes from variables alone, with no gradient if the layer is frozen.
AnyOperand held_if_frozen(const AnyOperand& value);

}  // namespace runnel::learn
