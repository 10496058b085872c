#include "runnel/base/log.h"

#include "runnel/c_api/handles.h"

void TF_RegisterLogListener(void (*listener)(const char*)) {
  runnel::with_status(nullptr, [&] {
    const auto forward = [listener](runnel::LogLevel, std::string_view text) { listener(std::string(text).c_str()); };
    runnel::set_log_callback(listener ? runnel::LogCallback(forward) : nullptr);
  });
}
