#pragma once

// Print ops, placement logs, training's progress and warnings go to the standard streams, or to a callback.

#include <cstdint>
#include <functional>
#include <string_view>

namespace runnel {

/// How much a message matters.
enum class LogLevel : uint8_t { info, warning, error };

/// Any thread that runs a session may call it, and several at a time. What it throws fails that run.
using LogCallback = std::function<void(LogLevel level, std::string_view text)>;

/// From now on, gives `callback` all that would go to the standard output or error. An empty one undoes that.
void set_log_callback(LogCallback callback);

/// Gives `text` to the callback. Returns false, and does nothing, if there is none.
bool log_text(LogLevel level, std::string_view text);

}  // namespace runnel
