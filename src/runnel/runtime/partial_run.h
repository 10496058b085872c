#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "runnel/compiler/passes.h"
#include "runnel/runtime/engine.h"

namespace runnel {

class PartialPlan;

/// The plans of a session's latest partial runs.
class PartialPlans {
 public:
  PartialRun start(const Subgraph& subgraph, const std::shared_ptr<Engine>& engine);

 private:
  std::mutex mutex_;
  std::list<std::shared_ptr<PartialPlan>> plans_;  // The newest first.
};

}  // namespace runnel
