#include "runnel/base/log.h"

#include <memory>
#include <mutex>
#include <utility>

namespace runnel {
namespace {

struct Listener {
  std::mutex mutex;
  std::shared_ptr<const LogCallback> callback;
};

Listener& listener() {
  static auto* const only = new Listener();  // Never destroyed, since a run may be going on while the process exits.
  return *only;
}

}  // namespace

void set_log_callback(LogCallback callback) {
  auto replacement = callback ? std::make_shared<const LogCallback>(std::move(callback)) : nullptr;
  const std::scoped_lock lock(listener().mutex);
  listener().callback.swap(replacement);
}

bool log_text(LogLevel level, std::string_view text) {
  std::unique_lock lock(listener().mutex);
  const std::shared_ptr<const LogCallback> callback = listener().callback;
  lock.unlock();  // The callback may itself run a session, or set another.
  if (callback) (*callback)(level, text);
  return callback != nullptr;
}

}  // namespace runnel
