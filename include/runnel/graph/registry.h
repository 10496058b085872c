#pragma once

#include <string_view>

#include "runnel/graph/signature.h"

namespace runnel {

struct OpSpec;

/// An op's signature and its implementation. Ops live as long as the process, so they are compared by address.
struct Op {
  Signature signature;
  const OpSpec& spec;  // Empty for an op that is not implemented.

  const std::string& name() const { return signature.name; }
};

/// Ops are numbered in the order of their names. A signature is parsed when it is first asked for.
int op_count();
const Op& op_at(int index);
const Op* find_op(std::string_view name);
/// Throws `NotFound`.
const Op& op_named(std::string_view name);

}  // namespace runnel
