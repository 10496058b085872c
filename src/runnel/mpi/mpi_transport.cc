// Parcels over MPI's point-to-point calls. MPI's own collectives must be launched in one order on all ranks, cannot be
// given up, and do not notice tensors of different sizes.

#include <mpi.h>

#include <array>
#include <cstring>
#include <future>
#include <list>
#include <set>
#include <thread>
#include <vector>

#include "runnel/mpi/launcher.h"
#include "runnel/ops/collective/transport.h"

namespace runnel::exchange {
namespace {

// A parcel is its header with the size of its data appended, and then the data. Each tag keeps its own order.
constexpr int header_tag = 0;
constexpr int data_tag = 1;
// MPI counts in `int`s.
constexpr size_t max_message_bytes = size_t{1} << 30;
constexpr std::chrono::seconds max_inquiry_interval{16};

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Unavailable("MPI failed: {}", std::string_view(text.data(), length));
}

struct Transfer {
  bool is_done() {
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE));
    return done != 0;
  }

  /// Starts the messages of the data, with `MPI_Isend` or `MPI_Irecv`.
  template <class Start>
  void start_data(Start start, MPI_Comm world) {
    const std::span<std::byte> bytes = parcel.data.bytes();
    for (size_t done = 0; done < bytes.size(); done += max_message_bytes) {
      const auto count = static_cast<int>(std::min(max_message_bytes, bytes.size() - done));
      check(start(&bytes[done], count, MPI_BYTE, parcel.rank, data_tag, world, &requests.emplace_back()));
    }
  }

  Parcel parcel;
  std::vector<MPI_Request> requests;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(int rank, int rank_count) {
    int was_started = 0;
    check(MPI_Initialized(&was_started));
    owns_mpi_ = was_started == 0;
    int level = 0;
    check(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) : MPI_Query_thread(&level));
    if (level < MPI_THREAD_SERIALIZED) {
      throw FailedPrecondition("the program has started MPI for one thread. Ask MPI_Init_thread for more.");
    }
    check(MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    check(MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN));
    int mpi_rank = 0;
    int mpi_count = 0;
    check(MPI_Comm_rank(world_, &mpi_rank));
    check(MPI_Comm_size(world_, &mpi_count));
    if (mpi_rank != rank || mpi_count != rank_count) {
      throw FailedPrecondition(
          "the launcher made this rank {} of {}, but to MPI it is rank {} of {}. Under Slurm, use srun --mpi=pmix.",
          rank, rank_count, mpi_rank, mpi_count);
    }
  }

  void send(Parcel parcel) override {
    check_running();
    Transfer& transfer = sends_.emplace_back(Transfer{std::move(parcel)});
    std::string& header = transfer.parcel.header;
    const auto bytes = static_cast<int64_t>(transfer.parcel.data.byte_size());
    header.append(reinterpret_cast<const char*>(&bytes), sizeof bytes);
    check(MPI_Isend(header.data(), static_cast<int>(header.size()), MPI_BYTE, transfer.parcel.rank, header_tag, world_,
                    &transfer.requests.emplace_back()));
    transfer.start_data(MPI_Isend, world_);
  }

  std::optional<Parcel> receive(Landing landing) override {
    check_running();
    while (start_receiving(landing)) {
    }
    std::set<int> unfinished_ranks;
    for (auto transfer = arrivals_.begin(); transfer != arrivals_.end(); ++transfer) {
      if (!unfinished_ranks.insert(transfer->parcel.rank).second || !transfer->is_done()) continue;
      Parcel parcel = std::move(transfer->parcel);
      arrivals_.erase(transfer);
      return parcel;
    }
    sends_.remove_if([](Transfer& transfer) { return transfer.is_done(); });
    return std::nullopt;
  }

  bool is_sending() const override { return !sends_.empty(); }

  void close() override {
    if (owns_mpi_) MPI_Finalize();
  }

 private:
  static void check_running() {
    int ended = 0;
    check(MPI_Finalized(&ended));
    if (ended != 0) throw Unavailable("the program has called MPI_Finalize");
  }

  bool start_receiving(Landing landing) {
    int found = 0;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Status status;
    check(MPI_Improbe(MPI_ANY_SOURCE, header_tag, world_, &found, &message, &status));
    if (found == 0) return false;
    int size = 0;
    check(MPI_Get_count(&status, MPI_BYTE, &size));
    std::string header(size, '\0');
    check(MPI_Mrecv(header.data(), size, MPI_BYTE, &message, MPI_STATUS_IGNORE));
    int64_t bytes = 0;
    std::memcpy(&bytes, &header.at(size - sizeof bytes), sizeof bytes);
    header.resize(size - sizeof bytes);
    Parcel parcel{status.MPI_SOURCE, std::move(header)};
    if (bytes > 0) parcel.data = landing(parcel.header, bytes);
    arrivals_.emplace_back(Transfer{std::move(parcel)}).start_data(MPI_Irecv, world_);
    return true;
  }

  bool owns_mpi_ = false;
  MPI_Comm world_ = MPI_COMM_NULL;
  std::list<Transfer> sends_;
  std::list<Transfer> arrivals_;
};

}  // namespace

extern "C" void runnel_open_transport_2(int rank, int rank_count, std::unique_ptr<Transport>& transport) {
  std::packaged_task start([=] { return std::make_unique<MpiTransport>(rank, rank_count); });
  std::future<std::unique_ptr<MpiTransport>> started = start.get_future();
  std::thread(std::move(start)).detach();
  for (std::chrono::seconds pause{1}; started.wait_for(pause) != std::future_status::ready;
       pause = std::min(2 * pause, max_inquiry_interval)) {
    if (const std::optional<int> exited = find_exited_rank(rank)) {
      throw Unavailable("rank {} has exited before its first collective", *exited);
    }
  }
  transport = started.get();
}

}  // namespace runnel::exchange
