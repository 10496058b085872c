#include "runnel/learn/summary_layers.h"

#include "runnel/summary/summaries.h"

namespace runnel::learn {
namespace {

Layer recording(const char* name, const std::function<void(const AnyOperand&)>& record) {
  return named(name, [=](const AnyOperand& x) {
    if (current_mode() != Mode::inference) record(x);
    return x;
  });
}

}  // namespace

Layer scalar_summary(std::string tag) {
  return recording("scalar_summary", [=](const AnyOperand& x) { summary::scalar(tag, x); });
}

Layer histogram_summary(std::string tag) {
  return recording("histogram_summary", [=](const AnyOperand& x) { summary::histogram(tag, x); });
}

Layer image_summary(std::string tag, int64_t max_outputs) {
  return recording("image_summary", [=](const AnyOperand& x) { summary::image(tag, x, {.max_outputs = max_outputs}); });
}

Layer audio_summary(std::string tag, float sample_rate, int64_t max_outputs) {
  return recording("audio_summary",
                   [=](const AnyOperand& x) { summary::audio(tag, x, sample_rate, {.max_outputs = max_outputs}); });
}

}  // namespace runnel::learn
