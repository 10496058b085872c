#include "runnel/summary/chrome_trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace runnel::summary {

std::string chrome_trace(const Profile& profile) {
  using Json = nlohmann::json;
  constexpr double microseconds = 1e6;
  Json events = Json::array();
  int threads = 1;
  for (const Profile::Call& call : profile.calls) {
    const Profile::Step& step = profile.steps[call.step];
    threads = std::max(threads, call.thread + 1);
    events.push_back({{"name", step.work},
                      {"cat", step.device},
                      {"ph", "X"},
                      {"ts", call.start * microseconds},
                      {"dur", call.duration * microseconds},
                      {"pid", 1},
                      {"tid", call.thread + 1},
                      {"args", {{"nodes", step.nodes}, {"flops", step.flops}, {"bytes", step.bytes}}}});
  }
  for (int thread = 0; thread < threads; ++thread) {
    const std::string name = thread == 0 ? "caller" : fmt::format("worker {}", thread);
    events.push_back(
        {{"name", "thread_name"}, {"ph", "M"}, {"pid", 1}, {"tid", thread + 1}, {"args", {{"name", name}}}});
  }
  const Json trace{{"traceEvents", std::move(events)}, {"displayTimeUnit", "ns"}};
  return trace.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace runnel::summary
