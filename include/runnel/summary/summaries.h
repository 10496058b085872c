#pragma once

// Summaries as operands. Each is a scalar string that holds a `Summary` message, for `summary::Writer::add`.
// See docs/summaries.md.

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "runnel/formats/events.h"
#include "runnel/graph/operand.h"
#include "runnel/variables/store.h"

namespace runnel::summary {

/// Unless told otherwise, a summary joins the current `VariableStore`, if there is one, for `merge_all` to find. If its
/// tag is taken there, in a graph it gets "_1", "_2" and so on, and eagerly it replaces the older one.
struct Options {
  /// The collection to join, or none if it is empty. A summary inside a loop, branch or function never joins.
  std::string collection = collections::summaries;
  /// For images and audio: how many of the batch to keep.
  int64_t max_outputs = 3;
};

/// One real number, for a curve.
Operand<std::string> scalar(std::string_view tag, const AnyOperand& value, const Options& options = {});
/// The distribution of finite real numbers.
Operand<std::string> histogram(std::string_view tag, const AnyOperand& values, const Options& options = {});
/// Images [batch, height, width, 1, 3 or 4] of bytes, or of floats, which are scaled to fill the range.
Operand<std::string> image(std::string_view tag, const AnyOperand& images, const Options& options = {});
/// Clips [batch, frames] or [batch, frames, channels] of float32 from -1 to 1.
Operand<std::string> audio(std::string_view tag, const AnyOperand& clips, float sample_rate,
                           const Options& options = {});
/// Markdown. TensorBoard shows a vector or matrix of strings as a table.
Operand<std::string> text(std::string_view tag, const AnyOperand& strings, const Options& options = {});
/// A whole tensor, for the TensorBoard plugin that `metadata` names, or to be read back by an `Accumulator`.
Operand<std::string> tensor(std::string_view tag, const AnyOperand& value, const SummaryMetadata& metadata = {},
                            const Options& options = {});

/// One summary with the values of one or more. Running it throws `InvalidArgument` if a tag comes twice.
Operand<std::string> merge(std::span<const AnyOperand> summaries);
inline Operand<std::string> merge(std::initializer_list<AnyOperand> summaries) {
  return merge(std::span(summaries.begin(), summaries.size()));
}
/// Merges a collection of the current store, or gives an empty summary if there is nothing to merge. Eagerly it also
/// empties the collection, so each call gives what was made since the last.
Operand<std::string> merge_all(Scope scope, std::string_view collection = collections::summaries);

}  // namespace runnel::summary
