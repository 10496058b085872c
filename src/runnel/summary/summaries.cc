#include "runnel/summary/summaries.h"

#include <set>

#include "runnel/graph/scope.h"
#include "runnel/graph/sources.h"

namespace runnel::summary {
namespace {

using Summary = Operand<std::string>;

/// `tag`, with a number after it if one of these nodes has it as its first input.
std::string unused_tag(std::string_view tag, std::span<const AnyOperand> summaries) {
  std::set<std::string> taken;
  for (const AnyOperand& summary : summaries) {
    const Node& node = *summary.endpoint().node;
    if (node.inputs.empty()) continue;
    const Tensor& value = node.inputs[0].info().value;
    if (value.dtype() == DType::string && value.size() == 1) taken.insert(value.item<std::string>());
  }
  std::string unused(tag);
  for (int number = 1; taken.contains(unused); ++number) unused = fmt::format("{}_{}", tag, number);
  return unused;
}

/// Keeps an eager collection from growing with each step.
void drop_older(VariableStore& store, std::string_view collection, const Summary& newer) {
  const auto first_tag = [](const AnyOperand& summary) {
    const std::vector<std::string> tags = summary_tags(summary.tensor().item<std::string>());
    return tags.empty() ? std::string() : tags[0];
  };
  const std::string tag = first_tag(newer);
  const std::vector<AnyOperand> older = store.operands(collection);
  store.clear(collection);
  for (const AnyOperand& summary : older) {
    if (first_tag(summary) != tag) store.collect(collection, summary);
  }
}

/// Applies an op whose inputs are a tag, a value and perhaps a setting.
Summary summarize(std::string_view op, std::string_view tag, const AnyOperand& value, const Options& options,
                  const Tensor& setting = {}, Attrs attrs = {}) {
  const Scope scope = value.scope();
  VariableStore* store = options.collection.empty() ? nullptr : VariableStore::current(scope);
  const bool is_eager = store && store->scope().environment().is_eager();
  const std::string own_tag =
      store && !is_eager ? unused_tag(tag, store->operands(options.collection)) : std::string(tag);
  std::vector<AnyOperand> inputs;
  {
    const HoldExactName hold(scope);
    inputs = {constant(scope, own_tag), value};
    if (setting.valid()) inputs.push_back(constant(scope, setting));
  }
  Summary summary(apply_op(op, inputs, std::move(attrs)).outputs[0]);
  // Nothing outside a function's body can fetch what is in it.
  if (!store || &summary.environment() != &store->scope().environment()) return summary;
  if (is_eager) drop_older(*store, options.collection, summary);
  store->collect(options.collection, summary);
  return summary;
}

}  // namespace

Summary scalar(std::string_view tag, const AnyOperand& value, const Options& options) {
  return summarize("ScalarSummary", tag, value, options);
}

Summary histogram(std::string_view tag, const AnyOperand& values, const Options& options) {
  return summarize("HistogramSummary", tag, values, options);
}

Summary image(std::string_view tag, const AnyOperand& images, const Options& options) {
  return summarize("ImageSummary", tag, images, options, {}, {{"max_images", options.max_outputs}});
}

Summary audio(std::string_view tag, const AnyOperand& clips, float sample_rate, const Options& options) {
  return summarize("AudioSummaryV2", tag, clips, options, runnel::scalar(sample_rate),
                   {{"max_outputs", options.max_outputs}});
}

Summary text(std::string_view tag, const AnyOperand& strings, const Options& options) {
  return tensor(tag, strings.as<std::string>(), {.plugin = "text"}, options);
}

Summary tensor(std::string_view tag, const AnyOperand& value, const SummaryMetadata& metadata, const Options& options) {
  return summarize("TensorSummaryV2", tag, value, options, runnel::scalar(serialize_summary_metadata(metadata)));
}

Summary merge(std::span<const AnyOperand> summaries) { return Summary(apply_op("MergeSummary", summaries).outputs[0]); }

Summary merge_all(Scope scope, std::string_view collection) {
  VariableStore* store = VariableStore::current(scope);
  const std::vector<AnyOperand> summaries = store ? store->operands(collection) : std::vector<AnyOperand>();
  if (summaries.empty()) return constant(scope, std::string());
  if (scope.environment().is_eager()) store->clear(collection);
  return merge(summaries);
}

}  // namespace runnel::summary
