#include "runnel/ops/collective/job.h"

#include <chrono>
#include <thread>

#include "runnel/base/module.h"
#include "runnel/base/ranks.h"

namespace runnel::exchange {
namespace {

using namespace std::chrono_literals;

constexpr Module mpi_module{.file = "librunnel_mpi.so", .entry = open_transport_symbol, .requirements = "Open MPI"};

// The launcher kills the others once a rank has failed. This lets them report their own errors first.
constexpr auto failing_exit_delay = 2s;
constexpr auto exit_poll_interval = 1ms;

}  // namespace

Job::Job() : rank_(rank()), rank_count_(rank_count()) {
  auto* open = &load_module<OpenTransport>(mpi_module, fmt::format("a job of {} ranks", rank_count_));
  std::packaged_task connect([open, rank = rank_, count = rank_count_] {
    std::unique_ptr<Transport> transport;
    open(rank, count, transport);
    return transport;
  });
  connecting_ = connect.get_future();
  std::thread(std::move(connect)).detach();
}

bool Job::connect() {
  if (connecting_.valid() && connecting_.wait_for(0s) == std::future_status::ready) {
    try {
      transport_ = connecting_.get();
      for (Parcel& parcel : std::exchange(unsent_, {})) transport_->send(std::move(parcel));
    } catch (...) {
      failure_ = std::current_exception();
    }
  }
  if (failure_) std::rethrow_exception(failure_);
  return is_connected();
}

void Job::send(Parcel parcel) {
  if (!connect()) {
    unsent_.push_back(std::move(parcel));
  } else if (!departed_.contains(parcel.rank) || parcel.header.empty()) {
    transport_->send(std::move(parcel));
  }
}

void Job::send_to_others(const std::string& header) {
  for (int other = 0; other < rank_count_; ++other) {
    if (other != rank_) send({.rank = other, .header = header});
  }
}

std::optional<Parcel> Job::receive(Landing landing) try {
  if (!connect()) return std::nullopt;
  while (std::optional<Parcel> parcel = transport_->receive(landing)) {
    suspects_.erase(parcel->rank);
    if (!parcel->header.empty()) return parcel;
    departed_.insert(parcel->rank);
  }
  return std::nullopt;
} catch (...) {
  failure_ = std::current_exception();  // Data that was not received would be taken for the next parcel's.
  throw;
}

// A goodbye is a parcel with no header.
bool Job::trade_goodbyes(bool has_failed) {
  const auto give_up = std::chrono::steady_clock::now() + failing_exit_delay;
  const auto anywhere = [](const std::string& /*header*/, int64_t bytes) { return Tensor(DType::uint8, {bytes}); };
  send_to_others("");
  while (std::ssize(departed_) < rank_count_ - 1 || transport_->is_sending()) {
    if (receive(anywhere)) continue;
    const bool is_in_trouble = has_failed || !is_connected() || !suspects_.empty();
    if (is_in_trouble && std::chrono::steady_clock::now() > give_up) return false;
    std::this_thread::sleep_for(exit_poll_interval);
  }
  return true;
}

void Job::leave(bool has_failed) {
  try {
    if (trade_goodbyes(has_failed)) transport_->close();
    failure_ = std::make_exception_ptr(Unavailable("the process is exiting"));  // For threads that are still at work.
  } catch (...) {
    failure_ = std::current_exception();
  }
}

}  // namespace runnel::exchange
