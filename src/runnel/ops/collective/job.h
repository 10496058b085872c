#pragma once

#include <future>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "runnel/ops/collective/transport.h"

namespace runnel::exchange {

/// This process's link to the other ranks, from the start of MPI to the goodbye at exit. Its user guards it.
class Job {
 public:
  /// Loads the module, and lets it connect on a thread of its own: that waits for every rank, and could not time out.
  Job();

  bool is_connected() const { return transport_ != nullptr; }
  /// The header must not be empty. What is sent before the ranks are connected waits for that.
  void send(Parcel parcel);
  void send_to_others(const std::string& header);
  std::optional<Parcel> receive(Landing landing);

  /// The ranks that have exited, and all of whose parcels have been received.
  const std::set<int>& departed() const { return departed_; }
  /// Notes that a rank does not answer, so that this one will not wait for it at exit.
  void suspect(int rank) { suspects_.insert(rank); }
  /// Tells the others that this rank exits, and waits for them to do the same unless something is wrong.
  void leave(bool has_failed);

 private:
  bool connect();
  bool trade_goodbyes(bool has_failed);

  int rank_;
  int rank_count_;
  std::future<std::unique_ptr<Transport>> connecting_;
  std::unique_ptr<Transport> transport_;
  std::exception_ptr failure_;
  std::vector<Parcel> unsent_;
  std::set<int> departed_;
  std::set<int> suspects_;
};

}  // namespace runnel::exchange
