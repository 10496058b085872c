#pragma once

#include <span>
#include <vector>

#include "runnel/graph/operand.h"
#include "runnel/graph/registry.h"

namespace runnel {

/// What applying an op gives: its outputs, flat, and in a graph its node.
struct Results {
  std::vector<AnyOperand> outputs;
  Operation operation;
};

/// Where ops go: a `Graph` records them, and an `Eager` runs them. Its operands take no more ops once it is gone.
class Environment {
 public:
  Environment() = default;
  virtual ~Environment() = default;
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;

  /// `inputs` are flat and belong to this environment. `attrs` need hold only what `resolve_attrs` cannot work out.
  virtual Results apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) = 0;
  virtual AnyOperand constant(Tensor value) = 0;
  virtual bool is_eager() const = 0;

  /// For what points to it, and may be kept for longer.
  detail::Lifetime::Token lifetime() const { return lifetime_.token(); }

 private:
  detail::Lifetime lifetime_;
};

/// The eager environment of sources that are given no scope.
Environment& default_environment();

/// Sees the eager ops that its thread runs while it lives. A tape is one.
class OpRecorder {
 public:
  OpRecorder();
  virtual ~OpRecorder();
  OpRecorder(const OpRecorder&) = delete;
  OpRecorder& operator=(const OpRecorder&) = delete;

  /// Tells each of this thread's recorders about an op that has run. `attrs` are resolved.
  static void record_in_all(const Op& op, const Attrs& attrs, std::span<const AnyOperand> inputs,
                            std::span<const AnyOperand> outputs);

 private:
  virtual void record(const Op& op, const Attrs& attrs, std::span<const AnyOperand> inputs,
                      std::span<const AnyOperand> outputs) = 0;

  OpRecorder* outer_;
};

}  // namespace runnel
