#pragma once

#include <source_location>
#include <string_view>

#include "runnel/base/error.h"
#include "runnel/base/function_ref.h"

namespace runnel {

template <Code ErrorCode>
constexpr Code code_of(const ErrorOf<ErrorCode>* /*error*/) {
  return ErrorCode;
}

void expect_throws(FunctionRef<void()> action, Code code, std::string_view text,
                   std::source_location caller = std::source_location::current());

/// `action` throws an `E` whose message holds `text`.
template <class E = InvalidArgument>
void expect_throws(FunctionRef<void()> action, std::string_view text,
                   std::source_location caller = std::source_location::current()) {
  expect_throws(action, code_of(static_cast<E*>(nullptr)), text, caller);
}

}  // namespace runnel
