#include "runnel/ops/sparse/minimum_degree.h"

#define EIGEN_MPL2_ONLY
#include <Eigen/OrderingMethods>
#include <algorithm>

namespace runnel {

void order_by_minimum_degree(std::span<const int32_t> splits, std::span<const int32_t> columns,
                             std::span<int32_t> order) {
  if (order.empty()) return;
  // Only the pattern matters, so the columns serve as the values too.
  const Eigen::Map<const Eigen::SparseMatrix<int32_t, Eigen::RowMajor>> matrix(
      std::ssize(order), std::ssize(order), std::ssize(columns), splits.data(), columns.data(), columns.data());
  Eigen::AMDOrdering<int32_t>::PermutationType permutation;
  Eigen::AMDOrdering<int32_t>()(matrix.selfadjointView<Eigen::Lower>(), permutation);
  std::copy_n(permutation.indices().data(), order.size(), order.begin());
}

}  // namespace runnel
