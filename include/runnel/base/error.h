#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace runnel {

/// TensorFlow's status codes, with its numbers.
enum class Code {
  ok,
  cancelled,
  unknown,
  invalid_argument,
  deadline_exceeded,
  not_found,
  already_exists,
  permission_denied,
  resource_exhausted,
  failed_precondition,
  aborted,
  out_of_range,
  unimplemented,
  internal,
  unavailable,
  data_loss,
  unauthenticated,
};

/// The name of the exception that has this code, such as "InvalidArgument".
std::string to_string(Code code);

/// The base of everything that Runnel throws. `what()` is the code's name and then the message.
class Error : public std::exception {
 public:
  Code code() const { return code_; }
  std::string_view message() const { return std::string_view(text_).substr(message_start_); }
  const char* what() const noexcept override { return text_.c_str(); }

 protected:
  Error(Code code, std::string_view message);

 private:
  Code code_;
  std::string text_;
  size_t message_start_;
};

/// An `Error` of one code, whose message is made from a format and its arguments.
template <Code ErrorCode>
class ErrorOf : public Error {
 public:
  template <class... Args>
  explicit ErrorOf(fmt::format_string<Args...> format, Args&&... args)
      : Error(ErrorCode, fmt::vformat(format, fmt::make_format_args(args...))) {}
};

/// What Runnel throws. Each means what TensorFlow's status code of that name does.
using Cancelled = ErrorOf<Code::cancelled>;
using Unknown = ErrorOf<Code::unknown>;
using InvalidArgument = ErrorOf<Code::invalid_argument>;
using DeadlineExceeded = ErrorOf<Code::deadline_exceeded>;
using NotFound = ErrorOf<Code::not_found>;
using AlreadyExists = ErrorOf<Code::already_exists>;
using PermissionDenied = ErrorOf<Code::permission_denied>;
using ResourceExhausted = ErrorOf<Code::resource_exhausted>;
using FailedPrecondition = ErrorOf<Code::failed_precondition>;
using Aborted = ErrorOf<Code::aborted>;
using OutOfRange = ErrorOf<Code::out_of_range>;
using Unimplemented = ErrorOf<Code::unimplemented>;
using Internal = ErrorOf<Code::internal>;
using Unavailable = ErrorOf<Code::unavailable>;
using DataLoss = ErrorOf<Code::data_loss>;
using Unauthenticated = ErrorOf<Code::unauthenticated>;

/// Throws the exception type that belongs to `code`.
[[noreturn]] void throw_error(Code code, std::string_view message);

/// Inside a `catch`: throws the current exception as an `Error`, with `context` and a colon before its message unless
/// `context` is empty. Running out of memory becomes `ResourceExhausted`.
[[noreturn]] void rethrow_with_context(std::string_view context);

/// Derive a `fmt::formatter` from this to print a type through its `to_string`.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  auto format(const T& value, fmt::format_context& context) const {
    // Not fmt::format_to: Clang and GCC mangle the function behind it differently, so a program built with one would
    // not link to fmt 9 built with the other.
    return std::ranges::copy(std::string_view(to_string(value)), context.out()).out;
  }
};

}  // namespace runnel

template <>
struct fmt::formatter<runnel::Code> : runnel::ToStringFormatter {};
