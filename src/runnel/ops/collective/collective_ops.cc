// The ops of a group. Their versions differ only in where the keys come from.

#include <algorithm>
#include <limits>
#include <numeric>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/node.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/retry.h"
#include "runnel/graph/run_state.h"
#include "runnel/graph/scope.h"
#include "runnel/ops/collective/attempt.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

using exchange::Kind;
using exchange::Merge;
using exchange::Ticket;

/// Lowering sets it to the node's device. An eager call may give it.
constexpr const char* device_attr = "_device";

enum class Keys : uint8_t { attributes, inputs, communicator, shared_name };

struct Form {
  Kind kind;
  Keys keys;
  /// False for an op that receives a broadcast.
  bool has_input = true;

  int first_key() const { return has_input ? 1 : 0; }
};

struct Communicator final : Object {
  std::string kind() const override { return "communicator"; }

  Ticket ticket;
  double timeout_seconds = 0;
};

int checked_group_size(int64_t size) {
  if (size < 1 || size > std::numeric_limits<int>::max()) {
    throw InvalidArgument("a group's size must be a positive 32-bit number, not {}", size);
  }
  return static_cast<int>(size);
}

Merge merge_of(const Attrs& attrs) {
  const auto name = attrs.get_or<std::string>("merge_op", attrs.get_or<std::string>("reduction", "Add"));
  if (name == "Add" || name == "sum") return Merge::add;
  if (name == "Mul" || name == "prod") return Merge::multiply;
  return name == "Min" || name == "min" ? Merge::min : Merge::max;
}

void member_shape(ShapeContext& c, Form form) {
  int64_t size = form.keys == Keys::attributes ? checked_group_size(c.attr<int64_t>("group_size")) : unknown;
  if (form.keys == Keys::inputs) {
    c.with_rank(form.first_key(), 0, "group_size");
    c.with_rank(form.first_key() + 1, 0, "group_key");
    c.with_rank(form.first_key() + 2, 0, "instance_key");
    if (const auto given = c.index(form.first_key())) size = checked_group_size(*given);
  }
  if (form.kind == Kind::broadcast && form.keys == Keys::attributes) {
    const auto& declared = c.attr<Shape>("shape");
    c.set_output(0, form.has_input ? merge(declared, c.shape(0)) : declared);
  } else if (!form.has_input) {
    c.set_output(0, c.new_shape(3));
  } else {
    // In a run, rows that cannot be shared out are left to the group, so that every member hears of them.
    c.set_output(0, exchange::result_shape(form.kind, c.shape(0), c.running() ? unknown : size));
  }
}

/// Each row of the table is a group of its own.
Ticket subgroup_ticket(Ticket ticket, const Tensor& assignment) {
  if (assignment.size() == 0) return ticket;
  const Dims places = assignment.as_indices();
  const int64_t found = std::ranges::find(places, ticket.place) - places.begin();
  if (assignment.rank() != 2 || found == assignment.size()) {
    throw InvalidArgument("group_assignment must be empty, or a matrix with rank {} in a row, but it is {}",
                          ticket.place, assignment);
  }
  const int64_t width = assignment.shape()[1];
  ticket.group += fmt::format(", ranks {}", assignment.rows(found / width, found / width + 1).as_indices());
  ticket.size = checked_group_size(width);
  ticket.place = static_cast<int>(found % width);
  return ticket;
}

Ticket keyed_ticket(int64_t size, int64_t group_key, int64_t instance_key) {
  return {.group = fmt::format("group {}", group_key), .size = checked_group_size(size), .instance = instance_key};
}

const Shape& shape_of(const Tensor& value) {
  const DeviceTensor* on_device = DeviceTensor::in(value);
  return on_device ? on_device->shape() : value.shape();
}

class MemberKernel {
 public:
  MemberKernel(Form form, const Attrs& attrs)
      : form_(form),
        task_{.kind = form.kind,
              .merge = merge_of(attrs),
              .averages = attrs.get_or<std::string>("final_op", "Id") == "Div",
              .dtype = attrs.get<DType>("T")},
        device_(attrs.get_or<std::string>(device_attr, "")),
        timeout_seconds_(attrs.get_or<float>("timeout_seconds", 0)) {
    if (form.keys == Keys::attributes) {
      fixed_ticket_ = keyed_ticket(attrs.get<int64_t>("group_size"), attrs.get<int64_t>("group_key"),
                                   attrs.get<int64_t>("instance_key"));
    } else if (form.keys == Keys::shared_name) {
      fixed_ticket_ = {.group = fmt::format("'{}'", attrs.get<std::string>("shared_name")),
                       .size = checked_group_size(attrs.get<int64_t>("num_devices")),
                       .is_local = true};
    }
  }

  void operator()(KernelContext& c) const {
    using Slot = std::optional<exchange::Attempt>;
    Slot& attempt = c.pending<Slot>([] { return std::make_shared<Slot>(); });
    if (!attempt) {
      const Ticket ticket = ticket_for(c);
      if (ticket.size == 1) return run_alone(c);
      attempt.emplace(ticket, task_for(c), form_.has_input ? c.input(0).retained() : Tensor(), timeout_for(c));
    }
    Tensor result = attempt->advance(c.pool());
    if (result.valid()) return c.set_output(0, std::move(result));
    retry_within(attempt->patience());
    c.suspend();
  }

 private:
  Ticket ticket_for(const KernelContext& c) const {
    Ticket ticket = fixed_ticket_;
    if (form_.keys == Keys::inputs) {
      const auto key = [&](int i) { return c.input(form_.first_key() + i).as_index(); };
      ticket = keyed_ticket(key(0), key(1), key(2));
    } else if (form_.keys == Keys::communicator) {
      ticket = subgroup_ticket(c.object<Communicator>(1).ticket, c.input(2));
    }
    ticket.device = device_;
    ticket.node = c.node_name();
    ticket.session = &c.resources();
    ticket.run = RunState::current() ? RunState::current() : ticket.session;
    return ticket;
  }

  exchange::Task task_for(const KernelContext& c) const {
    exchange::Task task = task_;
    task.shape = form_.has_input ? shape_of(c.input(0)) : c.output_shape(0);
    if (!task.shape.is_known()) throw InvalidArgument("the shape to receive must be known, but it is {}", task.shape);
    return task;
  }

  double timeout_for(const KernelContext& c) const {
    const bool inherits = form_.keys == Keys::communicator && timeout_seconds_ <= 0;
    return inherits ? c.object<Communicator>(1).timeout_seconds : timeout_seconds_;
  }

  void run_alone(KernelContext& c) const {
    if (!form_.has_input) throw InvalidArgument("a group of one has no member to send the broadcast");
    exchange::result_shape(form_.kind, shape_of(c.input(0)), 1);  // No shape rule has seen a tensor on a device.
    c.set_output(0, c.input(0));
  }

  Form form_;
  exchange::Task task_;
  std::string device_;
  double timeout_seconds_;
  Ticket fixed_ticket_;
};

// Gradients. Each is a collective under the same keys, which all members reach after the forward one.

/// The op `name` on `x`, for the same member of the same group. It has those of the op's attributes that it takes.
AnyOperand in_same_group(GradientContext& g, std::string_view name, const AnyOperand& x, const Attrs& changes = {}) {
  std::vector<AnyOperand> inputs{x};
  for (int i = 1; i < g.input_count(); ++i) inputs.push_back(g.input(i));
  const Signature& signature = op_named(name).signature;
  if (g.attrs().find("group_key") && signature.inputs.size() > 1) {
    for (const char* key : {"group_size", "group_key", "instance_key"}) {
      inputs.push_back(x.environment().constant(scalar(static_cast<int32_t>(g.attr<int64_t>(key)))));
    }
  }
  Attrs attrs;
  for (const AttrDef& attr : signature.attrs) {
    if (g.attrs().find(attr.name)) attrs.set(attr.name, g.attrs().at(attr.name));
  }
  if (g.attrs().find(device_attr)) attrs.set(device_attr, g.attrs().at(device_attr));
  for (const auto& [key, value] : changes) attrs.set(key, value);
  std::optional<DeviceScope> device;
  if (!g.output().is_eager()) device.emplace(x.scope(), g.output().endpoint().node->device);
  return apply_op(name, inputs, std::move(attrs)).outputs[0];
}

void check_is_sum(const GradientContext& g) {
  if (merge_of(g.attrs()) != Merge::add) throw Unimplemented("of a group's reductions, only the sum has a gradient");
}

void gather_gradient(GradientContext& g) {
  g.set(0, in_same_group(g, "CollectiveReduceScatterV2", g.upstream(), {{"merge_op", "Add"}, {"final_op", "Id"}}));
}

void reduce_scatter_gradient(GradientContext& g) {
  check_is_sum(g);
  // A gather takes no bfloat16, which float holds exactly.
  const DType dtype = g.upstream().dtype();
  const auto as = [](const AnyOperand& x, DType type) {
    return x.dtype() == type ? x : apply_op("Cast", {x}, {{"DstT", type}}).outputs[0];
  };
  AnyOperand share = as(g.upstream(), dtype == DType::bfloat16 ? DType::float32 : dtype);
  if (g.attr<std::string>("final_op") == "Div") {
    share = apply_op("Div", {share, as(g.input(1), share.dtype())}).outputs[0];
  }
  g.set(0, as(in_same_group(g, "CollectiveGatherV2", share, {{"T", share.dtype()}}), dtype));
}

OpSpec member_op(std::string_view name, Form form, std::function<void(GradientContext&)> gradient = nullptr) {
  return {.name = name,
          .shape = [form](ShapeContext& c) { member_shape(c, form); },
          .kernel = [form](const Attrs& attrs) -> Kernel { return MemberKernel(form, attrs); },
          .gradient = std::move(gradient),
          .traits = {.blocks = true}};
}

/// A sum over the group, and an all-to-all, are their own transposes.
OpSpec symmetric_op(std::string_view name, Form form) {
  return member_op(name, form, [name, form](GradientContext& g) {
    check_is_sum(g);
    Attrs changes;
    if (form.keys == Keys::shared_name) changes.set("shared_name", g.attr<std::string>("shared_name") + "_grad");
    g.set(0, in_same_group(g, name, g.upstream(), changes));
  });
}

// The ops that involve no other member.

void communicator_shape(ShapeContext& c) {
  c.with_rank(0, 0, "group_key");
  c.with_rank(1, 0, "rank");
  c.with_rank(2, 0, "group_size");
  c.set_output(0, {});
}

Kernel communicator_kernel(const Attrs& attrs) {
  return [timeout_seconds = attrs.get<float>("timeout_seconds")](KernelContext& c) {
    auto communicator = std::make_shared<Communicator>();
    const int size = checked_group_size(c.input(2).as_index());
    const int place = c.input(1).item<int32_t>();
    if (place < 0 || place >= size) throw InvalidArgument("rank {} is not in a group of size {}", place, size);
    communicator->ticket = {
        .group = fmt::format("communicator {}", c.input(0).as_index()), .size = size, .place = place};
    communicator->timeout_seconds = timeout_seconds;
    c.set_output(0, scalar(Resource{std::move(communicator)}));
  };
}

void assign_group_shape(ShapeContext& c) {
  c.with_rank(0, 2, "group_assignment");
  c.with_rank(1, 0, "device_index");
  c.with_rank(2, 0, "base_key");
  c.set_output(0, {});
  c.set_output(1, {});
}

void assign_group_kernel(KernelContext& c) {
  const Tensor& assignment = c.input(0);
  const std::span<const int32_t> devices = assignment.values<int32_t>();
  const int32_t device = c.input(1).item<int32_t>();
  const auto found = std::ranges::find(devices, device);
  if (found == devices.end()) throw InvalidArgument("device {} is not in group_assignment {}", device, assignment);
  // Like TensorFlow, this checks only as far as the device.
  if (std::any_of(devices.begin(), found + 1, [&](int32_t other) { return other < 0 || other >= assignment.size(); })) {
    throw InvalidArgument("group_assignment {} must number its devices from 0 to {}", assignment,
                          assignment.size() - 1);
  }
  const int64_t size = assignment.shape()[1];
  const int64_t base_key = c.input(2).as_index();
  const int64_t key = base_key + (found - devices.begin()) / size;
  if (base_key <= 0 && key >= 0) throw InvalidArgument("base_key {} gives a group the reserved key 0", base_key);
  c.set_output(0, scalar(static_cast<int32_t>(size)));
  c.set_output(1, scalar(static_cast<int32_t>(key)));
}

std::optional<Work> local_reduce_work(const ShapeContext& c) {
  std::vector<int> inputs(c.input_count());
  std::iota(inputs.begin(), inputs.end(), 0);
  return elementwise(c, c.output(0), std::move(inputs), [&](std::span<const Expr> terms) {
    return std::vector{exchange::merged(merge_of(c.attrs()), terms)};
  });
}

void pass_to_inputs(GradientContext& g) {
  check_is_sum(g);
  for (int input = 0; input < g.input_count(); ++input) g.pass_on(input, 0);
}

}  // namespace

OpTable collective_ops() {
  return {
      symmetric_op("CollectiveReduce", {Kind::reduce, Keys::attributes}),
      symmetric_op("CollectiveReduceV2", {Kind::reduce, Keys::inputs}),
      symmetric_op("CollectiveReduceV3", {Kind::reduce, Keys::communicator}),
      symmetric_op("NcclAllReduce", {Kind::reduce, Keys::shared_name}),
      symmetric_op("CollectiveAllToAllV2", {Kind::all_to_all, Keys::inputs}),
      symmetric_op("CollectiveAllToAllV3", {Kind::all_to_all, Keys::communicator}),
      member_op("CollectiveReduceScatterV2", {Kind::reduce_scatter, Keys::inputs}, reduce_scatter_gradient),
      member_op("CollectiveGather", {Kind::gather, Keys::attributes}, gather_gradient),
      member_op("CollectiveGatherV2", {Kind::gather, Keys::inputs}, gather_gradient),
      // A receiver has no input for a gradient to reach, so it would never take part in one.
      member_op("CollectiveBcastSend", {Kind::broadcast, Keys::attributes}),
      member_op("CollectiveBcastSendV2", {Kind::broadcast, Keys::inputs}),
      member_op("CollectiveBcastRecv", {Kind::broadcast, Keys::attributes, /*has_input=*/false}, no_gradient),
      member_op("CollectiveBcastRecvV2", {Kind::broadcast, Keys::inputs, /*has_input=*/false}, no_gradient),
      {.name = "CollectiveInitializeCommunicator",
       .shape = communicator_shape,
       .kernel = communicator_kernel,
       .gradient = no_gradient},
      {.name = "CollectiveAssignGroupV2",
       .shape = assign_group_shape,
       .kernel = plain_kernel(assign_group_kernel),
       .gradient = no_gradient},
      {.name = "NcclReduce", .shape = common_shape_of_inputs, .work = local_reduce_work, .gradient = pass_to_inputs},
      {.name = "NcclBroadcast",
       .shape = same_shape_as_input,
       .gradient = pass_to_inputs,
       .traits = {.views_input = true}},
  };
}

}  // namespace runnel
