#include "runnel/ops/data/settings.h"

#include "runnel/ops/data/archive.h"

namespace runnel::datasets {
namespace {

/// The settings hold while it lives.
class Override {
 public:
  Override(Context& context, const Settings& settings)
      : context_(context), before_{context.caller.works_alone, context.stats} {
    context.caller.works_alone |= settings.works_alone;
    if (settings.stats) context.stats = settings.stats;
  }
  ~Override() {
    context_.caller.works_alone = before_.works_alone;
    context_.stats = std::move(before_.stats);
  }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

  Context& context() const { return context_; }

 private:
  Context& context_;
  Settings before_;
};

class Overriding final : public Cursor {
 public:
  Overriding(Context& context, const Source& input, const Settings& settings)
      : settings_(settings), input_(input, Override(context, settings).context()) {}

  bool next(Context& context, Element& element) override {
    return input_.next(Override(context, settings_).context(), element);
  }
  void transfer(Archive& archive) override {
    const Override override(archive.context(), settings_);
    archive(input_);
  }

 private:
  Settings settings_;
  Stream input_;
};

}  // namespace

Source with_settings(const Source& input, const Settings& settings) {
  Source::Parts parts = unchanged(input).parts();
  parts.open = opener<Overriding>(input, settings);
  return parts;
}

}  // namespace runnel::datasets
