#include "runnel/ops/collective/link_turn.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "runnel/base/ranks.h"

namespace runnel::exchange {
namespace {

struct SharedLink {
  static SharedLink& get() {
    static auto* const shared = new SharedLink();  // Never destroyed, since the device's libraries may go first.
    return *shared;
  }

  DeviceLink& open() const {
    if (!link) throw Aborted("an earlier collective failed on the devices' link. Later ones go through the host.");
    return *link;
  }

  /// Guards all the rest.
  std::mutex mutex;
  /// That of the first device to ask for the link.
  std::optional<std::string> device_name;
  /// Null once it has been closed.
  std::unique_ptr<DeviceLink> link;
  bool has_connected = false;
  int64_t calls_made = 0;
  int64_t turns_ended = 0;
};

}  // namespace

bool LinkTurn::can_carry(const Task& task, const DeviceTensor& input) {
  // Only sums, since NCCL does not promise to keep the NaN in a minimum or a maximum.
  const bool sums = (task.kind == Kind::reduce || task.kind == Kind::reduce_scatter) && task.merge == Merge::add;
  if (!sums && task.kind != Kind::gather) return false;
  Device& device = input.device();
  SharedLink& shared = SharedLink::get();
  const std::scoped_lock lock(shared.mutex);
  if (!shared.device_name) {
    shared.link = device.open_link();
    shared.device_name = device.name();
  }
  return shared.link && shared.device_name == device.name();
}

LinkTurn::Call LinkTurn::next_call() {
  SharedLink& shared = SharedLink::get();
  const std::scoped_lock lock(shared.mutex);
  DeviceLink& link = shared.open();
  const int64_t number = shared.calls_made++;
  return {number, number == 0 ? link.make_key() : ""};
}

LinkTurn::LinkTurn(const Task& task, Tensor input) : task_(task), input_(std::move(input)) {}

LinkTurn::~LinkTurn() {
  if (is_settled_) return;
  SharedLink& shared = SharedLink::get();
  const std::scoped_lock lock(shared.mutex);
  shared.link.reset();
}

Tensor LinkTurn::advance(const Call& call, const Shape& result_shape) {
  SharedLink& shared = SharedLink::get();
  const std::scoped_lock lock(shared.mutex);
  DeviceLink& link = shared.open();
  if (call.number != shared.turns_ended) return {};
  if (!std::exchange(shared.has_connected, true)) link.connect(call.key, rank(), rank_count());
  if (!has_started() && link.is_idle()) start(link, result_shape);
  if (!has_started() || !link.is_idle()) return {};
  ++shared.turns_ended;
  is_settled_ = true;
  return result_;
}

void LinkTurn::start(DeviceLink& link, const Shape& result_shape) {
  using LinkKind = DeviceLink::Exchange::Kind;
  const DeviceTensor& input = *DeviceTensor::in(input_);
  result_ = DeviceTensor::boxed(DeviceTensor::allocate(input.device(), task_.dtype, result_shape));
  const LinkKind reduction = task_.kind == Kind::reduce ? LinkKind::all_reduce : LinkKind::reduce_scatter;
  link.start({.kind = task_.kind == Kind::gather ? LinkKind::all_gather : reduction,
              .averages = task_.averages,
              .dtype = task_.dtype,
              .count = std::min(task_.shape.size(), result_shape.size()),
              .from = input.address(),
              .to = DeviceTensor::in(result_)->address()});
}

}  // namespace runnel::exchange
