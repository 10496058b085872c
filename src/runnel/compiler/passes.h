#pragma once

// The passes that make a program, in the order that `compile` runs them. None depends on shapes.

#include <span>
#include <string>
#include <vector>

#include "runnel/compiler/program.h"
#include "runnel/graph/graph.h"

namespace runnel {

/// The part of a graph, or of one of its functions, that a run asks for.
struct Subgraph {
  std::vector<Endpoint> feeds;
  std::vector<Endpoint> fetches;
  std::vector<const Node*> targets;
  /// Stands before the nodes' names, in errors and in the keys of their state.
  std::string prefix;

  static Subgraph of(const Function& function, std::string prefix);
};

/// Cuts the graph at the feeds, inlines calls, and turns loops and branches into regions.
Program lower(const Subgraph& subgraph, const Graph& library);

/// Puts each region in an order that its edges allow, and drops what no result or target needs.
void schedule(Program& program);

/// The ops that the program reaches and that have no kernel, sorted.
std::vector<std::string> missing_ops(const Program& program);

/// Drops identities, folds constants, merges equal instructions and hoists what a loop does not change.
void simplify(Program& program, Resources& resources, ThreadPool& pool);

/// Puts the body of each loop whose passes share nothing in the three parts of a `PassSplit`.
void split_passes(Program& program);

/// Cuts a region that can block into strands, and orders it by them.
void cut_into_strands(Region& region);

/// Works out what the executor needs to know: lifetimes, deadness and where segments can start.
void finish(Program& program);

/// All of the above. Throws one `Unimplemented` for all the ops that have no kernel.
Program compile(const Subgraph& subgraph, const Graph& library, Resources& resources, Resources& op_states,
                ThreadPool& pool, bool optimize, bool for_device = false);

/// Throws the first shape error that every run of the program would reach, whatever its feeds and variables held.
void throw_certain_error(const Program& program, const Graph& library);

}  // namespace runnel
