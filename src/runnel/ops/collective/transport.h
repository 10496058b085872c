#pragma once

// All that the collectives ask of a module that reaches the job's other ranks.

#include <memory>
#include <optional>
#include <string>

#include "runnel/base/function_ref.h"
#include "runnel/tensor/tensor.h"

namespace runnel::exchange {

struct Parcel {
  /// The rank that it goes to, or came from.
  int rank = 0;
  std::string header;
  /// May be invalid. Only its bytes travel.
  Tensor data;
  /// Held until `data` is no longer read.
  std::shared_ptr<void> receipt;
};

/// Gives the memory, of just this size, in which to receive the data that follows a header.
using Landing = FunctionRef<Tensor(const std::string& header, int64_t bytes)>;

/// One thread at a time may use it. Messages move only during its calls, and none of those waits for another rank.
class Transport {
 public:
  Transport() = default;
  virtual ~Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  virtual void send(Parcel parcel) = 0;
  /// The parcels of one rank arrive in the order in which it sent them.
  virtual std::optional<Parcel> receive(Landing landing) = 0;
  virtual bool is_sending() const = 0;
  /// The last call, which does wait for every rank. The launcher ends a job if a rank exits without it.
  virtual void close() = 0;
};

/// It waits for every rank. The number in the name changes whenever this file does.
using OpenTransport = void(int rank, int rank_count, std::unique_ptr<Transport>& transport);
inline constexpr const char* open_transport_symbol = "runnel_open_transport_2";

}  // namespace runnel::exchange
