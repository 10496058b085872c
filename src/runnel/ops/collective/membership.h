#pragma once

// How the members of a collective find each other and pass letters, in one process or across ranks.

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel::exchange {

/// Which collective an op takes part in, and as whom.
struct Ticket {
  /// As messages name it, such as "group 3".
  std::string group;
  int size = 1;
  int64_t instance = 0;
  /// Whether the group stays inside the process even in a job of many ranks.
  bool is_local = false;

  std::string device;
  /// The member's place in the group, if the op says.
  int place = -1;
  std::string node;
  /// These only tell one session, and one run, from another.
  const void* session = nullptr;
  const void* run = nullptr;
};

struct Letter {
  enum class Kind : uint8_t {
    round,
    /// The sender is here, but the time is up.
    roll_call,
    /// The sender has failed for the reason in `complaint`, or has left if that is empty.
    withdrawal,
    /// Rank 0 gives the collective its place among those on the devices' link.
    call,
  };
  /// How the tensors would travel, for all the members that the sender has heard of.
  enum class Route : uint8_t { host, link, undecided };

  Kind kind = Kind::round;
  int from = 0;
  int to = 0;
  /// Where an answer goes.
  int from_rank = 0;
  int64_t from_seat = 0;
  int round = 0;
  /// What the sender was asked to do, which must be the same for all.
  std::string task;
  /// Empty unless the sender knows that the collective fails.
  std::string complaint;
  Code code = Code::invalid_argument;
  /// The member whose tensor is broadcast, if the sender knows it.
  int source = -1;
  Route route = Route::host;
  int64_t call_number = -1;
  std::string link_key;
  /// Only its bytes arrive.
  Tensor data;
  /// The element of the receiver's result at which `data` belongs, if it does.
  int64_t offset = -1;
  /// Held for as long as `data` may be read.
  std::shared_ptr<void> receipt;
};

/// Where a member's letters go, inside its process.
struct Address {
  std::string group;
  int64_t instance = 0;
  /// How often the member has used the instance before.
  int64_t sequence = 0;
  int64_t seat = 0;

  friend auto operator<=>(const Address&, const Address&) = default;
};

struct Roster;

/// One op's place in one collective. No call waits.
class Membership {
 public:
  explicit Membership(const Ticket& ticket);
  ~Membership();
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  /// Takes the letters that have come, which are none until the group is complete. Throws if it never can be.
  std::vector<Letter> collect();
  /// As of the last `collect`.
  bool is_complete() const { return index_ >= 0; }
  /// Gives up on an incomplete group, and says who is missing.
  std::string report_missing();

  // The rest is for a complete group, whose members are numbered by place, then rank, then device.

  int index() const { return index_; }
  /// False if two members have nothing to order them by.
  bool is_ordered() const;
  /// Whether the members are the job's ranks, in their order.
  bool is_whole_job() const;
  std::string name_of(int member) const;
  /// Whether the member's process had exited by the last `collect`.
  bool has_exited(int member) const;
  /// From now on, what other ranks send for the flat `result` is received in its place there.
  void receive_into(const Tensor& result);
  void send(int member, Letter letter);
  /// Notes that a member does not answer.
  void suspect(int member);

 private:
  Address address_;
  std::shared_ptr<Roster> roster_;
  int index_ = -1;
  std::set<int> departed_ranks_;
};

}  // namespace runnel::exchange
