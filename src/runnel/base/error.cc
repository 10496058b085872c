#include "runnel/base/error.h"

#include <array>
#include <new>
#include <stdexcept>

namespace runnel {
namespace {

constexpr std::array code_names{
    "OK",       "Cancelled",      "Unknown",          "InvalidArgument",   "DeadlineExceeded",
    "NotFound", "AlreadyExists",  "PermissionDenied", "ResourceExhausted", "FailedPrecondition",
    "Aborted",  "OutOfRange",     "Unimplemented",    "Internal",          "Unavailable",
    "DataLoss", "Unauthenticated"};

template <size_t... Index>
void throw_matching(Code code, std::string_view message, std::index_sequence<Index...> /*codes*/) {
  ((code == Code{Index} ? throw ErrorOf<Code{Index}>("{}", message) : void()), ...);
}

}  // namespace

std::string to_string(Code code) {
  const auto index = static_cast<size_t>(code);
  return index < code_names.size() ? code_names[index] : "Unknown";
}

Error::Error(Code code, std::string_view message)
    : code_(code), text_(to_string(code) + ": "), message_start_(text_.size()) {
  text_ += message;
}

void throw_error(Code code, std::string_view message) {
  if (code != Code::ok) throw_matching(code, message, std::make_index_sequence<code_names.size()>());
  throw Unknown("{}", message);
}

void rethrow_with_context(std::string_view context) {
  const auto in_context = [&](std::string_view message) {
    return context.empty() ? std::string(message) : fmt::format("{}: {}", context, message);
  };
  try {
    throw;
  } catch (const Error& error) {
    throw_error(error.code(), in_context(error.message()));
  } catch (const std::bad_alloc&) {
    throw_error(Code::resource_exhausted, in_context("out of memory"));
  } catch (const std::length_error&) {
    throw_error(Code::resource_exhausted, in_context("out of memory"));
  } catch (const std::exception& error) {
    throw_error(Code::internal, in_context(error.what()));
  }
}

}  // namespace runnel
