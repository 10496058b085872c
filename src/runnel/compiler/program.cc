#include "runnel/compiler/program.h"

#include <algorithm>

#include "runnel/compiler/program_size.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/node.h"

namespace runnel {

bool Instruction::reads_variable() const {
  return kind == Kind::read_ref || (kind == Kind::op && source->name() == "ReadVariableOp");
}

bool Instruction::only_reads_variable() const {
  return reads_variable() || (kind == Kind::op && runnel::only_reads_variable(*source));
}

bool Instruction::may_write_ref() const {
  return any_within(*this, [](const Instruction& inner) {
    return inner.op && std::ranges::any_of(inner.op->input_types(), &ArgType::is_ref);
  });
}

std::string Instruction::describe() const { return describe_node(name, *source); }

ValueId Program::add_value(Value value) {
  check_value_count(static_cast<double>(values.size() + 1));
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

const Tensor& live_token() {
  static bool element = true;
  static const Tensor token = Tensor::wrap(DType::boolean, {}, &element);
  return token;
}

void for_each_instruction(const Region& region, FunctionRef<void(const Instruction&)> visit) {
  for (const Instruction& instruction : region.instructions) {
    visit(instruction);
    for (const Region& inner : instruction.regions) for_each_instruction(inner, visit);
  }
}

bool any_within(const Instruction& instruction, FunctionRef<bool(const Instruction&)> test) {
  return test(instruction) || std::ranges::any_of(instruction.regions, [&](const Region& region) {
           return std::ranges::any_of(region.instructions,
                                      [&](const Instruction& inner) { return any_within(inner, test); });
         });
}

void for_each_use(const Instruction& instruction, FunctionRef<void(ValueId)> visit) {
  const auto visit_all = [&](const std::vector<ValueId>& ids) {
    for (const ValueId id : ids) {
      if (id != no_value) visit(id);
    }
  };
  visit_all(instruction.inputs);
  visit_all(instruction.after);
  for (const Region& region : instruction.regions) {
    for (const Instruction& inner : region.instructions) for_each_use(inner, visit);
    visit_all(region.results);
    visit_all(region.targets);
  }
}

void for_each_definition(const Instruction& instruction, FunctionRef<void(ValueId)> visit) {
  for (const ValueId id : instruction.outputs) visit(id);
  if (instruction.token != no_value) visit(instruction.token);
}

}  // namespace runnel
