// Ops that print. What they would write to the standard output or error goes to the log callback, if there is one.

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "runnel/base/file.h"
#include "runnel/base/log.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/strings/printing.h"

namespace runnel {
namespace {

void print(LogLevel level, std::FILE* stream, std::string_view text) {
  if (log_text(level, text)) return;
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

std::string bare_element(const Tensor& tensor, int64_t at) {
  const std::string text = summarize(tensor.view(at, {}), -1);
  return tensor.dtype() == DType::string ? text.substr(1, text.size() - 2) : text;
}

/// Appends a part of the tensor that starts at `axis`, from element `next` on, and stops at element `limit`.
void append_first(std::string& text, const Tensor& tensor, int axis, int64_t limit, int64_t& next) {
  const bool is_row = axis >= tensor.rank() - 1;
  const int64_t length = tensor.rank() == 0 ? 1 : tensor.shape()[axis];
  int64_t i = 0;
  for (; i < length && next < limit; ++i) {
    if (is_row) {
      text += (i > 0 ? " " : "") + bare_element(tensor, next++);
    } else {
      text += '[';
      append_first(text, tensor, axis + 1, limit, next);
      text += ']';
    }
  }
  if (is_row && axis > 0 && i < length) text += "...";
}

/// TensorFlow 1's form of a tensor's first `count` elements, or all if that is negative: "[[1 2][3...]...]".
std::string first_elements(const Tensor& tensor, int64_t count) {
  const int64_t limit = count < 0 ? tensor.size() : std::min(count, tensor.size());
  std::string text = "[";
  int64_t next = 0;
  append_first(text, tensor, 0, limit, next);
  return text + (limit < tensor.size() ? "...]" : "]");
}

Kernel print_kernel(const Attrs& attrs) {
  return [message = attrs.get<std::string>("message"), times = attrs.get<int64_t>("first_n"),
          count = attrs.get<int64_t>("summarize")](KernelContext& c) {
    const auto calls = c.state<std::atomic<int64_t>>([] { return std::make_shared<std::atomic<int64_t>>(0); });
    if (times < 0 || (*calls)++ < times) {
      std::string text = message;
      for (int i = 1; i < c.input_count(); ++i) text += first_elements(c.input(i), count);
      print(LogLevel::info, stderr, text + '\n');
    }
    c.set_output(0, c.input(0));
  };
}

void print_rule(ShapeContext& c) {
  c.set_output(0, c.shape(0));
  c.set_contents(0, {c.contents(0).begin(), c.contents(0).end()});
}

struct Stream {
  std::string_view name;
  LogLevel level;
};
constexpr std::array<Stream, 5> streams{{{"stdout", LogLevel::info},
                                         {"stderr", LogLevel::info},
                                         {"log(info)", LogLevel::info},
                                         {"log(warning)", LogLevel::warning},
                                         {"log(error)", LogLevel::error}}};

void append_to_file(const std::string& path, std::string_view text) {
  // Appending would follow a link that leads nowhere yet. Writing the file replaces it, and words the errors.
  if (!file_exists(path)) write_file(path, {});
  std::FILE* file = std::fopen(path.c_str(), "abe");
  const bool is_written = file && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (!file || std::fclose(file) != 0 || !is_written) {
    throw Unknown("cannot append to '{}': {}", path, std::generic_category().message(errno));
  }
}

Kernel print_text_kernel(const Attrs& attrs) {
  constexpr std::string_view file_scheme = "file://";
  const std::string& name = attrs.get<std::string>("output_stream");
  const std::string& end = attrs.get<std::string>("end");
  if (name.starts_with(file_scheme)) {
    return [path = name.substr(file_scheme.size()), end](KernelContext& c) {
      PathGuard(c.resources()).check_write(path);
      append_to_file(path, c.input(0).item<std::string>() + end);
    };
  }
  const auto* stream = std::ranges::find(streams, name, &Stream::name);
  if (stream == streams.end()) {
    throw InvalidArgument(
        "there is no output_stream {:?}. Use stdout, stderr, log(info), log(warning), log(error) or file://PATH.",
        name);
  }
  return [stream, end](KernelContext& c) {
    print(stream->level, stream->name == "stdout" ? stdout : stderr, c.input(0).item<std::string>() + end);
  };
}

}  // namespace

OpTable print_ops() {
  return {{.name = "Print",
           .shape = print_rule,
           .kernel = print_kernel,
           .gradient = [](GradientContext& g) { g.set(0, g.upstream()); }},
          {.name = "PrintV2",
           .shape = [](ShapeContext& c) { c.with_rank(0, 0, "the text"); },
           .kernel = print_text_kernel}};
}

}  // namespace runnel
