#pragma once

// These tests hold for any number of ranks. Alone they need no MPI, and scripts/check_distributed.py launches them with
// two and three.

#include <gmock/gmock.h>

#include "runnel/distributed/host_values.h"
#include "support/errors.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {

/// The chief's temporary folder, which lasts until every rank is done with it.
class JobFolder {
 public:
  JobFolder() = default;
  ~JobFolder() { distributed::barrier(); }
  JobFolder(const JobFolder&) = delete;
  JobFolder& operator=(const JobFolder&) = delete;

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  TempFolder own_;
  std::string path_ = distributed::broadcast_text(own_.path(), 0);
};

/// For results whose sums were taken in another order.
inline constexpr Tolerance rounding{.absolute = 2e-5, .relative = 2e-5};

inline bool is_last_rank() { return rank() == rank_count() - 1; }

inline void expect_same_on_all_ranks(const Tensor& value) {
  const std::vector<double> numbers = as_doubles(value);
  EXPECT_EQ(numbers, distributed::combine_numbers(numbers, distributed::Combine::max));
}

}  // namespace runnel
