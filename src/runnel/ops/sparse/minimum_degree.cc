#include "runnel/ops/sparse/minimum_degree.h"

#define EIGEN_MPL2_ONLY
#include <Eigen/OrderingMethods>
#include <algorithm>
#include <iterator>
#include <vector>

namespace runnel {

void order_by_minimum_degree(std::span<const int64_t> splits, std::span<const int32_t> columns,
                             std::span<int32_t> order) {
  if (order.empty()) return;
  // Eigen counts from zero, and takes no repeated entries.
  std::vector<int32_t> starts{0};
  std::vector<int32_t> distinct;
  for (size_t row = 0; row < order.size(); ++row) {
    std::unique_copy(columns.begin() + splits[row], columns.begin() + splits[row + 1], std::back_inserter(distinct));
    starts.push_back(static_cast<int32_t>(distinct.size()));
  }
  // Only the pattern matters, so the columns serve as the values too.
  const Eigen::Map<const Eigen::SparseMatrix<int32_t, Eigen::RowMajor>> matrix(
      std::ssize(order), std::ssize(order), std::ssize(distinct), starts.data(), distinct.data(), distinct.data());
  Eigen::AMDOrdering<int32_t>::PermutationType permutation;
  Eigen::AMDOrdering<int32_t>()(matrix.selfadjointView<Eigen::Lower>(), permutation);
  std::copy_n(permutation.indices().data(), order.size(), order.begin());
}

}  // namespace runnel
