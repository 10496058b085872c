#pragma once

#include <vector>

#include "runnel/base/lender.h"
#include "runnel/compiler/passes.h"
#include "runnel/runtime/pass_costs.h"
#include "runnel/runtime/segment_cache.h"

namespace runnel {

/// The values of one run of a program. Between runs only its constants are set.
struct Frame {
  explicit Frame(const Program& program) : sites(program.site_count), pass_costs(program.split_loop_count) {
    slots.reserve(program.values.size());
    for (const Value& value : program.values) slots.push_back(value.constant);
  }

  std::vector<Tensor> slots;
  std::vector<SiteMemory> sites;
  std::vector<PassCosts> pass_costs;
};

/// A program, and the segments that its runs have made so far.
class Plan {
 public:
  /// Its ops keep their own state in `op_states`, or if that is null with the engine's resources.
  Plan(const Subgraph& subgraph, Engine& engine, Resources* op_states = nullptr)
      : Plan(compile(subgraph, engine.graph, engine.resources, op_states ? *op_states : engine.resources, engine.pool,
                     engine.options.optimize, engine.device != nullptr)) {}
  explicit Plan(Program program) : program_(std::move(program)), segments_(program_.site_count) {}

  const Program& program() const { return program_; }
  SegmentCache& segments_at(int site) { return segments_[site]; }
  Lender<Frame>::Loan borrow_frame() { return frames_.borrow(program_); }

 private:
  const Program program_;
  std::vector<SegmentCache> segments_;
  Lender<Frame> frames_;
};

}  // namespace runnel
