#pragma once

#include <cstdio>
#include <string>

#include "runnel/base/log.h"

namespace runnel {

/// Gives `text`, which ends its own line, to the log's callback, or else to the standard error.
inline void log_warning(const std::string& text) {
  if (!log_text(LogLevel::warning, text)) std::fputs(text.c_str(), stderr);
}

}  // namespace runnel
