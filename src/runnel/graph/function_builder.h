#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runnel/graph/graph.h"
#include "runnel/graph/structured.h"

namespace runnel {

using detail::FlatFunction;
using detail::Operands;

/// Traces a callable into a graph function.
///
/// While the callable runs, whatever its thread adds to an enclosing environment goes to the function's body instead.
/// The operands of those environments that it uses are captured: they become arguments, after the declared ones.
class FunctionBuilder {
 public:
  /// The function will be called from `parent`, and kept in `library`.
  FunctionBuilder(Environment& parent, Graph& library);
  virtual ~FunctionBuilder() = default;
  FunctionBuilder(const FunctionBuilder&) = delete;
  FunctionBuilder& operator=(const FunctionBuilder&) = delete;

  /// The innermost one that this thread is tracing, if `environment` is its body or encloses it. Otherwise null.
  static FunctionBuilder* tracing(const Environment& environment);

  Graph& body() const { return function_->body; }
  Graph& library() const { return library_; }
  /// What `function` gave, in the body.
  const Operands& results() const { return results_; }
  /// The operands of the parent that were captured.
  Operands captured() const;
  /// Whether the body reads or changes any state.
  bool is_stateful() const { return last_effect_ || !reads_.empty(); }

  /// Calls `function` on an argument for each of `parameters`, of which only types and shapes matter. Call it once.
  void trace(std::span<const ValueInfo> parameters, const FlatFunction& function);
  /// Adds an op to the body, after the stateful ops that it must follow.
  virtual Results apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs);
  /// What stands for `operand` in the body.
  virtual AnyOperand capture(const AnyOperand& operand);
  void add_result(const AnyOperand& operand) { results_.push_back(capture(operand)); }

  /// Adds the function to the library, under `name` or one like it. Its last arguments are for `captures`, which must
  /// include all of `captured()`. Functions that one node calls can so be given the same arguments.
  FunctionName finish(std::string_view name, const Operands& captures);

 protected:
  /// For a builder that takes over from whatever is being traced, and sees to what that would have captured.
  explicit FunctionBuilder(Graph& library);

  virtual bool is_within(const Environment& environment) const;

 private:
  struct Capture {
    AnyOperand outer;
    AnyOperand inner;
    bool is_argument;  // Or else a copy of a constant.
  };

  AnyOperand add_argument(const ValueInfo& info);
  AnyOperand add_source(std::string_view name, std::string_view op, Attrs attrs);

  Environment& parent_;
  FunctionBuilder* enclosing_;  // Whose body is the parent, if any.
  Graph& library_;
  std::shared_ptr<Function> function_;
  std::vector<Capture> captures_;
  Operands results_;
  const Node* last_effect_ = nullptr;
  std::vector<const Node*> reads_;  // Since `last_effect_`.
};

/// While it lives, its thread's ops go where they would if no function were being traced.
class OutsideFunctions {
 public:
  OutsideFunctions();
  ~OutsideFunctions();
  OutsideFunctions(const OutsideFunctions&) = delete;
  OutsideFunctions& operator=(const OutsideFunctions&) = delete;

 private:
  FunctionBuilder* paused_;
};

/// Where this thread's ops for `environment` go: to the body that is being traced within it, or else to itself.
Environment& current_environment(Environment& environment);
/// What stands for `operand` in the current environment.
AnyOperand in_current_environment(const AnyOperand& operand);
/// The graph that holds the functions which `graph`'s nodes call.
Graph& library_of(Graph& graph);

/// What a graph knows of an operand, or would know of an eager one.
ValueInfo describe_operand(const AnyOperand& operand);
bool same_operand(const AnyOperand& a, const AnyOperand& b);

/// Whether the op looks at a variable and changes nothing.
bool only_reads_variable(const Op& op);
/// Whether a node changes state, or gives what depends on state other than a variable's.
bool has_effect(const Node& node);

/// Adds a function whose body is complete to a graph's library.
void add_to_library(Graph& library, std::shared_ptr<const Function> function);
/// The same, under `name` or one like it that is free.
FunctionName add_under_new_name(Graph& library, const std::string& name, const std::shared_ptr<Function>& function);

/// Sets the attributes with which a placeholder gives such a value.
void describe_in_placeholder(const ValueInfo& info, Attrs& attrs);

}  // namespace runnel
