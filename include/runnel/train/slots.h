#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/base/function_ref.h"
#include "runnel/variables/variable.h"

namespace runnel::train {

/// Variables that hold state about other variables, with names such as "dense/kernel/Adam/m".
///
/// The slots of a variable of the current `VariableStore` are in that store, where they are found by name and saved in
/// checkpoints. Any others are kept here, and copies share them.
class Slots {
 public:
  /// `owner` is the middle part of the names.
  explicit Slots(std::string owner);

  /// The middle part of the names.
  const std::string& owner() const { return owner_; }
  /// The full name of a slot. An empty `name` adds nothing after the owner's.
  std::string name_of(const AnyVariable& variable, std::string_view name) const;
  /// The slot, if it has been made.
  std::optional<AnyVariable> find(const AnyVariable& variable, std::string_view name) const;
  /// The slot, which at its first use is made from `initial_value`, outside any function that is being traced.
  AnyVariable get(const AnyVariable& variable, std::string_view name, FunctionRef<AnyOperand()> initial_value) const;

 private:
  class Kept;

  std::string owner_;
  std::shared_ptr<Kept> kept_;
};

}  // namespace runnel::train
