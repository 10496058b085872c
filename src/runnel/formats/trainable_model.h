#pragma once

// The parts of `saved_model.pb` that only a program that trains reads or writes.

#include <set>
#include <span>
#include <string>

#include "runnel/formats/meta_graph.h"

namespace runnel {

/// The bytes of a `saved_model.pb` with one graph, laid out as by TensorFlow 1, which every loader reads. The saver and
/// the variables are given as serialized `SaverDef` and `VariableDef`s. An empty `saver_def` is left out.
std::string serialize_saved_model(const Graph& graph, const MetaGraph& meta_graph, const std::string& saver_def,
                                  std::span<const std::string> variable_defs);

/// The names of the nodes of the variables that a binary `saved_model.pb` says are not trainable.
std::set<std::string> untrainable_variables(const std::string& saved_model);

}  // namespace runnel
