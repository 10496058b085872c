#pragma once

// Checks that state an op's behaviour once and try it in every way that it can be run.
//
// Each takes a callable and then one `Tensor` for each of its parameters. The callable is given an `AnyOperand` for
// each, or a `Scope` if there are none, and returns an operand or a vector of them:
//
//   auto f = [](auto x) { return math::cumsum(x, -1); };
//   expect_op(f, tensor<float>({1, 2, 3}), tensor<float>({1, 3, 6}));
//   expect_op(f, input, expected, Tolerance{.absolute = 1e-4});
//   expect_error<InvalidArgument>(f, scalar(1.0F), "out of range");
//   expect_gradient_matches_differences(f, random_tensor<double>({3, 17}));

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/core_api.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace op_testing {

using Outputs = std::vector<AnyOperand>;

/// What a check was given, with its types erased.
struct Case {
  std::function<Outputs(Scope, std::span<const AnyOperand>)> function;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  std::optional<Tolerance> tolerance;
};

void check_op(const Case& test);
void check_error(const Case& test, Code code, std::string_view text);
void check_gradient(const Case& test);

inline Outputs as_outputs(const AnyOperand& output) { return {output}; }
template <class T>
Outputs as_outputs(const std::vector<Operand<T>>& outputs) {
  return {outputs.begin(), outputs.end()};
}

template <class F, class Args, size_t... I>
Case case_with_inputs(const F& f, [[maybe_unused]] const Args& args, std::index_sequence<I...> /*inputs*/) {
  if constexpr (sizeof...(I) == 0) {
    return {.function = [&f](Scope scope, std::span<const AnyOperand>) { return as_outputs(f(scope)); }};
  } else {
    return {.function = [&f](Scope, std::span<const AnyOperand> inputs) { return as_outputs(f(inputs[I]...)); },
            .inputs = {std::get<I>(args)...}};
  }
}

/// `args` are the inputs, then `Others` arguments that are left to the caller, and perhaps a tolerance.
template <size_t Others, class F, class... Args>
Case make_case(const F& f, const Args&... args) {
  constexpr bool has_tolerance = (std::is_same_v<Args, Tolerance> || ...);
  const auto all = std::tie(args...);
  Case test = case_with_inputs(f, all, std::make_index_sequence<sizeof...(Args) - Others - has_tolerance>());
  if constexpr (has_tolerance) test.tolerance = std::get<sizeof...(Args) - 1>(all);
  return test;
}

/// The last argument that is not a tolerance.
template <class... Args>
const auto& outcome(const Args&... args) {
  return std::get<sizeof...(Args) - 1 - (std::is_same_v<Args, Tolerance> || ...)>(std::tie(args...));
}

}  // namespace op_testing

/// `expect_op(f, inputs..., expected[, tolerance])`, where `expected` is a `Tensor` or a vector of them.
///
/// Runs `f` eagerly and in graphs, optimized and not, whose placeholders have known shapes and unknown ones, on each
/// instruction set and with a device. Inferred shapes must fit the results, and the inputs must be left as they were.
template <class F, class... Args>
void expect_op(const F& f, const Args&... args) {
  op_testing::Case test = op_testing::make_case<1>(f, args...);
  test.expected = {op_testing::outcome(args...)};
  op_testing::check_op(test);
}

/// `expect_error<E>(f, inputs..., text)`: however `f` is run, building or running it throws an `E` that says `text`.
template <class E, class F, class... Args>
void expect_error(const F& f, const Args&... args) {
  op_testing::check_error(op_testing::make_case<1>(f, args...), code_of(static_cast<E*>(nullptr)),
                          op_testing::outcome(args...));
}

/// `expect_gradient_matches_differences(f, inputs...[, tolerance])`: `gradients` agrees with central differences, for
/// each input of single or double precision, real or complex. Double is far the sharper test. Keep the inputs small,
/// since each element costs two runs, and away from kinks.
template <class F, class... Args>
void expect_gradient_matches_differences(const F& f, const Args&... args) {
  op_testing::check_gradient(op_testing::make_case<0>(f, args...));
}

}  // namespace runnel
