#include "runnel/ops/collective/membership.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "runnel/base/ranks.h"
#include "runnel/base/text.h"
#include "runnel/ops/collective/job.h"

namespace runnel::exchange {
namespace {

/// The numbers in a device's name, so that "CPU:2" comes before "CPU:10".
std::vector<int64_t> numbers_in(std::string_view text) {
  constexpr std::string_view digits = "0123456789";
  std::vector<int64_t> numbers;
  for (size_t start = text.find_first_of(digits); start != std::string_view::npos; start = text.find_first_of(digits)) {
    text.remove_prefix(start);
    const std::string_view number = text.substr(0, text.find_first_not_of(digits));
    numbers.push_back(parse_integer<int64_t>(number).value_or(0));
    text.remove_prefix(number.size());
  }
  return numbers;
}

struct Member {
  int rank = 0;
  /// Across ranks, the number of its device. In a local group, a number that nobody else has.
  int64_t seat = 0;
  Ticket ticket;
};

}  // namespace

/// Who is in a group. Across ranks it lasts as long as the process, and locally for one collective.
struct Roster {
  bool is_complete() const { return std::ssize(members) == size; }

  std::string name_of(const Member& member) const {
    const Ticket& ticket = member.ticket;
    if (spans_ranks) {
      return fmt::format("rank {}{}", member.rank,
                         member.seat > 0 && ticket.place < 0 ? fmt::format(" (device {})", member.seat) : "");
    }
    if (ticket.place >= 0) return fmt::format("member {}", ticket.place);
    if (!ticket.device.empty()) return fmt::format("device '{}'", ticket.device);
    return ticket.node.empty() ? "an eager call" : fmt::format("node '{}'", ticket.node);
  }

  std::string names() const {
    return comma_list(members, [&](const Member& member) { return name_of(member); });
  }

  /// A complete roster's members never change, so they may be read without a lock.
  void add(Member member) {
    if (!problem.empty()) return;
    const Ticket& ticket = member.ticket;
    if (members.empty()) size = ticket.size;
    if (ticket.size != size) {
      problem = fmt::format("{} has size {} for {}, but size {} for {}", ticket.group, size, name_of(members[0]),
                            ticket.size, name_of(member));
    } else if (is_complete()) {
      problem = fmt::format("{} has size {}, but {} joins it after {}. Give each group of the job its own key.",
                            ticket.group, size, name_of(member), names());
    } else {
      const auto order = [&](const Member& m) {
        return std::tuple(m.ticket.place, m.rank, spans_ranks ? std::vector{m.seat} : numbers_in(m.ticket.device),
                          std::string_view(m.ticket.device), std::string_view(m.ticket.node));
      };
      members.insert(std::ranges::upper_bound(members, order(member), {}, order), member);
    }
  }

  bool spans_ranks = false;
  int own_rank = 0;
  int size = -1;
  std::vector<Member> members;
  std::string problem;
};

namespace {

/// What goes between ranks: a letter, or word that a member has joined a group.
struct Envelope {
  Address address;
  Letter letter;
  /// Zero for a letter.
  int group_size = 0;
  int place = -1;
};

template <class Visit>
void for_each_field(Envelope& envelope, const Visit& visit) {
  auto& [address, letter, group_size, place] = envelope;
  const auto each = [&](auto&... fields) { (visit(fields), ...); };
  each(address.group, address.instance, address.sequence, address.seat, letter.kind, letter.from, letter.to,
       letter.from_rank, letter.from_seat, letter.round, letter.task, letter.complaint, letter.code, letter.source,
       letter.route, letter.call_number, letter.link_key, letter.offset, group_size, place);
}

std::string encode(Envelope& envelope) {
  std::string header;
  protozero::pbf_writer writer(header);
  for_each_field(envelope, [&]<class T>(const T& field) {
    if constexpr (std::is_same_v<T, std::string>) {
      writer.add_string(1, field);
    } else {
      writer.add_sint64(1, static_cast<int64_t>(field));
    }
  });
  return header;
}

Envelope decode(const std::string& header) {
  Envelope envelope;
  protozero::pbf_reader reader(header);
  for_each_field(envelope, [&]<class T>(T& field) {
    if (!reader.next()) throw Internal("a rank runs another version of Runnel");
    if constexpr (std::is_same_v<T, std::string>) {
      field = reader.get_string();
    } else {
      field = static_cast<T>(reader.get_sint64());
    }
  });
  return envelope;
}

/// Whether two tickets are one member's, and so belong to two uses of the instance.
bool is_same_member(const Ticket& a, const Ticket& b) {
  if (a.place >= 0 || b.place >= 0) return a.place == b.place;
  if (!a.device.empty()) return a.device == b.device;
  return b.device.empty() && !a.node.empty() && a.node == b.node && a.session == b.session;
}

struct Inbox {
  std::vector<Letter> letters;
  Tensor result;
};

/// The groups and the undelivered letters of the whole process.
class PostOffice {
 public:
  static PostOffice& get() {
    static auto* const office = new PostOffice();  // Never destroyed, since it says goodbye at exit.
    return *office;
  }

  /// Every rank is told of a member, once. So any ranks can form a group, and none has to serve the others.
  std::shared_ptr<Roster> join_across_ranks(const Ticket& ticket, Address& address) {
    start_job();
    const std::vector<int64_t> numbers = numbers_in(ticket.device);
    address.seat = ticket.place >= 0 ? ticket.place : numbers.empty() ? 0 : numbers.back();
    const std::shared_ptr<Roster>& roster = roster_of(ticket.group);
    if (announced_.emplace(ticket.group, ticket.size, address.seat).second) {
      Envelope word{.address = address, .group_size = ticket.size, .place = ticket.place};
      job->send_to_others(encode(word));
      roster->add({roster->own_rank, address.seat, ticket});
    }
    address.sequence = uses_[address]++;
    return roster;
  }

  /// Joins the oldest collective that lacks this member. One that its own run has joined goes first, which keeps
  /// concurrent runs of a graph apart.
  std::shared_ptr<Roster> join_locally(const Ticket& ticket, Address& address) {
    address.sequence = local_sequence;
    address.seat = ++last_local_seat_;
    std::shared_ptr<Roster> chosen;
    for (const std::shared_ptr<Roster>& roster : forming_) {
      const auto has = [&](const auto& test) { return std::ranges::any_of(roster->members, test, &Member::ticket); };
      const Ticket& first = roster->members[0].ticket;
      if (first.instance != ticket.instance || first.group != ticket.group) continue;
      if (has([&](const Ticket& other) { return is_same_member(ticket, other); })) continue;
      const bool has_own_run = has([&](const Ticket& other) { return other.run == ticket.run; });
      if (!chosen || has_own_run) chosen = roster;
      if (has_own_run) break;
    }
    if (!chosen) chosen = forming_.emplace_back(std::make_shared<Roster>());
    chosen->add({.seat = address.seat, .ticket = ticket});
    if (chosen->is_complete() || !chosen->problem.empty()) std::erase(forming_, chosen);
    return chosen;
  }

  void leave(const std::shared_ptr<Roster>& roster, const Address& address) {
    const auto inbox = inboxes.extract(address);
    try {
      for (const Letter& letter : inbox.mapped().letters) turn_away(address, letter);
    } catch (...) {  // NOLINT(bugprone-empty-catch): the senders meet the same error, or time out.
    }
    if (roster->spans_ranks || roster->is_complete()) return;
    std::erase_if(roster->members, [&](const Member& member) { return member.seat == address.seat; });
    if (roster->members.empty()) std::erase(forming_, roster);
  }

  void post(int to_rank, Envelope envelope) {
    if (to_rank == envelope.letter.from_rank) return deliver(envelope.address, std::move(envelope.letter));
    job->send({to_rank, encode(envelope), std::move(envelope.letter.data), std::move(envelope.letter.receipt)});
  }

  /// A member that left a group before it was complete could tell nobody, so those who write to it are told now.
  void turn_away(Address address, const Letter& letter) {
    if (letter.kind != Letter::Kind::round) return;
    const int own_rank = address.sequence == local_sequence ? letter.from_rank : rank();
    address.seat = letter.from_seat;
    post(letter.from_rank,
         {std::move(address),
          {.kind = Letter::Kind::withdrawal, .from = letter.to, .from_rank = own_rank, .code = Code::aborted}});
  }

  /// A letter waits for a member that has yet to come.
  void deliver(const Address& address, Letter letter) {
    if (!inboxes.contains(address)) {
      const auto uses = uses_.find({address.group, address.instance, 0, address.seat});
      if (address.sequence < (uses == uses_.end() ? 0 : uses->second)) return turn_away(address, letter);
    }
    inboxes[address].letters.push_back(std::move(letter));
  }

  void sort_arrivals() {
    const auto landing = [&](const std::string& header, int64_t bytes) { return memory_for(header, bytes); };
    while (std::optional<Parcel> parcel = job->receive(landing)) {
      auto [address, letter, group_size, place] = decode(parcel->header);
      if (group_size > 0) {
        roster_of(address.group)
            ->add({parcel->rank, address.seat, {.group = address.group, .size = group_size, .place = place}});
      } else {
        letter.data = std::move(parcel->data);
        deliver(address, std::move(letter));
      }
    }
  }

  /// Guards all the rest.
  std::mutex mutex;
  std::optional<Job> job;
  std::map<Address, Inbox> inboxes;

 private:
  // Below every count of uses, since a local member is there before its first letter.
  static constexpr int64_t local_sequence = -1;

  /// A letter has an offset only once the members have agreed, so it fits the result.
  Tensor memory_for(const std::string& header, int64_t bytes) const {
    const Envelope envelope = decode(header);
    const auto inbox = inboxes.find(envelope.address);
    if (envelope.letter.offset < 0 || inbox == inboxes.end()) return {DType::uint8, {bytes}};
    const Tensor& result = inbox->second.result;
    return result.view(envelope.letter.offset, {bytes / static_cast<int64_t>(size_of(result.dtype()))});
  }

  void start_job() {
    if (job) return;
    job.emplace();
    process_ = getpid();
    on_exit(say_goodbye, this);
  }

  static void say_goodbye(int exit_status, void* self) {
    PostOffice& office = *static_cast<PostOffice*>(self);
    if (office.process_ != getpid()) return;  // A forked child is no rank.
    const std::scoped_lock lock(office.mutex);
    office.job->leave(exit_status != 0);
  }

  const std::shared_ptr<Roster>& roster_of(const std::string& group) {
    std::shared_ptr<Roster>& roster = rosters_[group];
    if (!roster) roster = std::make_shared<Roster>(Roster{.spans_ranks = true, .own_rank = rank()});
    return roster;
  }

  pid_t process_ = 0;
  std::map<std::string, std::shared_ptr<Roster>> rosters_;
  std::set<std::tuple<std::string, int, int64_t>> announced_;
  /// By an address whose sequence is zero.
  std::map<Address, int64_t> uses_;
  std::vector<std::shared_ptr<Roster>> forming_;
  int64_t last_local_seat_ = 0;
};

/// Who will join a group is not known ahead. But one with a share for each rank is taken to need them all.
void check_can_complete(const Roster& roster, const std::set<int>& departed, const std::string& group) {
  if (departed.empty()) return;
  const int ranks = rank_count();
  if (roster.size % ranks == 0 || std::ssize(departed) == ranks - 1) {
    throw Unavailable("rank {} has exited, and {} has only {} of its {} members", *departed.begin(), group,
                      roster.members.size(), roster.size);
  }
}

}  // namespace

Membership::Membership(const Ticket& ticket) : address_{ticket.group, ticket.instance} {
  const bool spans_ranks = !ticket.is_local && rank_count() > 1;
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  roster_ = spans_ranks ? office.join_across_ranks(ticket, address_) : office.join_locally(ticket, address_);
  office.inboxes[address_];
}

Membership::~Membership() {
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  office.leave(roster_, address_);
}

std::vector<Letter> Membership::collect() {
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  if (roster_->spans_ranks) {
    office.sort_arrivals();
    departed_ranks_ = office.job->departed();
  }
  if (!roster_->problem.empty()) throw InvalidArgument("{}", roster_->problem);
  if (!roster_->is_complete()) {
    check_can_complete(*roster_, departed_ranks_, address_.group);
    return {};
  }
  if (index_ < 0) {
    const auto is_self = [&](const Member& m) { return m.rank == roster_->own_rank && m.seat == address_.seat; };
    index_ = static_cast<int>(std::ranges::find_if(roster_->members, is_self) - roster_->members.begin());
  }
  return std::exchange(office.inboxes[address_].letters, {});
}

std::string Membership::report_missing() {
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  const std::string count =
      fmt::format("only {} of its {} members have joined", roster_->members.size(), roster_->size);
  if (!roster_->spans_ranks) return fmt::format("{}: {}", count, roster_->names());
  if (!office.job->is_connected()) return "MPI has not started, since some rank has not reached its first collective";
  std::vector<int> absent;
  for (int rank = 0, ranks = rank_count(); rank < ranks; ++rank) {
    if (std::ranges::count(roster_->members, rank, &Member::rank) > 0) continue;
    absent.push_back(rank);
    office.job->suspect(rank);
  }
  if (absent.empty()) return fmt::format("{}: {}", count, roster_->names());
  return fmt::format("{}, and not {}", count,
                     comma_list(absent, [](int rank) { return fmt::format("rank {}", rank); }));
}

bool Membership::is_ordered() const {
  const auto ties = [&](const Member& a, const Member& b) {
    if (a.ticket.place >= 0) return a.ticket.place == b.ticket.place;
    return !roster_->spans_ranks && a.ticket.device == b.ticket.device;
  };
  return std::ranges::adjacent_find(roster_->members, ties) == roster_->members.end();
}

bool Membership::is_whole_job() const {
  int rank = 0;
  return roster_->spans_ranks && roster_->size == rank_count() &&
         std::ranges::all_of(roster_->members, [&](const Member& member) { return member.rank == rank++; });
}

std::string Membership::name_of(int member) const { return roster_->name_of(roster_->members[member]); }

bool Membership::has_exited(int member) const { return departed_ranks_.contains(roster_->members[member].rank); }

void Membership::receive_into(const Tensor& result) {
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  office.inboxes[address_].result = result;
}

void Membership::send(int member, Letter letter) {
  const Member& receiver = roster_->members[member];
  letter.from = index_;
  letter.to = member;
  letter.from_rank = roster_->own_rank;
  letter.from_seat = address_.seat;
  Envelope envelope{address_, std::move(letter)};
  envelope.address.seat = receiver.seat;
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  office.post(receiver.rank, std::move(envelope));
}

void Membership::suspect(int member) {
  const int rank = roster_->members[member].rank;
  if (rank == roster_->own_rank) return;
  PostOffice& office = PostOffice::get();
  const std::scoped_lock lock(office.mutex);
  office.job->suspect(rank);
}

}  // namespace runnel::exchange
