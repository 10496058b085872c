#include "gradients/table.h"
#include "runnel/graph/scope.h"

namespace runnel::gradient_table {
namespace {

using Member = std::function<AnyOperand(const AnyOperand& x, int index)>;

/// One input for each member of a group. They all have to be in one run, so it cannot be eager.
void group_row(std::string_view name, const Shape& shape, const Member& member) {
  row(name, {normal(shape), normal(shape)}, [member](const Operands& x) {
    Results all;
    for (int index = 0; index < 2; ++index) {
      const DeviceScope device(x[0].scope(), fmt::format("/device:CPU:{}", index));
      all.outputs.push_back(member(x[index], index));
    }
    return all;
  }).graph_only();
}

void keyed_row(const char* name, const Attrs& attrs) {
  group_row(name, {4, 2}, [=](const AnyOperand& x, int) { return op(name, {x, 2, 1, 1}, attrs); });
}

void attribute_row(const char* name, Attrs attrs) {
  attrs.set("group_size", 2);
  attrs.set("group_key", 1);
  attrs.set("instance_key", 1);
  group_row(name, {3}, [=](const AnyOperand& x, int) { return op(name, {x}, attrs); });
}

void communicator_row(const char* name, const Attrs& attrs) {
  group_row(name, {2, 2}, [=](const AnyOperand& x, int index) {
    const AnyOperand key = x.environment().constant(ints(1));
    const AnyOperand communicator = op("CollectiveInitializeCommunicator", {key, 1 - index, 2});
    return op(name, {x, communicator, zeros<int32_t>({0})}, attrs);
  });
}

GRADIENT_ROWS(collective) {
  attribute_row("CollectiveReduce", {{"merge_op", "Add"}, {"final_op", "Id"}, {"subdiv_offsets", Ints{0}}});
  attribute_row("CollectiveGather", {{"shape", Shape{3}}});
  keyed_row("CollectiveReduceV2", {{"merge_op", "Add"}, {"final_op", "Div"}});
  keyed_row("CollectiveReduceScatterV2", {{"merge_op", "Add"}, {"final_op", "Div"}});
  keyed_row("CollectiveGatherV2", {});
  keyed_row("CollectiveAllToAllV2", {});
  communicator_row("CollectiveReduceV3", {{"reduction", "Add"}});
  communicator_row("CollectiveAllToAllV3", {});
  group_row("NcclAllReduce", {3}, [](const AnyOperand& x, int) {
    return op("NcclAllReduce", {x}, {{"reduction", "sum"}, {"num_devices", 2}, {"shared_name", "sum"}});
  });
  row("NcclReduce", {normal({3}), normal({3})}, {{"reduction", "sum"}});
  row("NcclBroadcast", {normal({3})}, {{"shape", Shape{3}}});
}

}  // namespace
}  // namespace runnel::gradient_table
