#include "runnel/compute/product/permuted_products.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "runnel/compute/product/block.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/product/permuted_products.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// Moves whole vectors, so it passes the end of each array by up to one. Each piece covers the spare lanes of the last.
template <class T>
void multiply_groups(const typename PermutedProducts<T>::Plan& plan, const T* a, const T* b, T* results,
                     int64_t groups) {
  const hn::ScalableTag<T> d;
  const auto [left, right] = plan.sides;
  const std::span pieces(plan.pieces);
  const int64_t terms = plan.terms;
  const int64_t group_size = plan.group;
  for (int64_t group = 0; group < groups; ++group, a += group_size * left.stride, b += group_size * right.stride) {
    for (const auto& piece : pieces) {
      const auto left_lanes = hn::SetTableIndices(d, piece.lanes[0].data());
      const auto right_lanes = hn::SetTableIndices(d, piece.lanes[1].data());
      auto sums = hn::Zero(d);
      for (int64_t term = 0; term < terms; ++term) {
        sums =
            hn::MulAdd(hn::TableLookupLanes(hn::LoadU(d, a + piece.offsets[0] + term * left.step), left_lanes),
                       hn::TableLookupLanes(hn::LoadU(d, b + piece.offsets[1] + term * right.step), right_lanes), sums);
      }
      hn::StoreU(sums, d, results);
      results += piece.size;
    }
  }
}

constexpr std::tuple group_kernels{&multiply_groups<float>, &multiply_groups<double>};

}  // namespace

const auto* all_group_kernels() { return &group_kernels; }

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(all_group_kernels);

template <class T>
PermutedProducts<T>::PermutedProducts(const MatMul& p, int64_t a_stride, int64_t b_stride)
    : kernel_(std::get<decltype(kernel_)>(*HWY_DYNAMIC_DISPATCH(all_group_kernels)())),
      lanes_(product_kernels<T>().lanes),
      result_size_(p.m * p.n),
      plan_{.sides = {{{p.m * p.k, a_stride, p.transpose_a ? p.m : 1}, {p.k * p.n, b_stride, p.transpose_b ? 1 : p.n}}},
            .terms = p.k} {
  // The fewest products whose results are whole vectors, unless so many would crowd the cache with pieces.
  const int64_t in_whole_vectors = result_size_ < lanes_ ? lanes_ / std::gcd(lanes_, result_size_) : 1;
  // Where the first term of each result has its factors.
  std::vector<Places> places;
  for (int64_t index = 0; index < in_whole_vectors; ++index) {
    for (int64_t row = 0; row < p.m; ++row) {
      for (int64_t column = 0; column < p.n; ++column) {
        places.push_back({index * a_stride + row * (p.transpose_a ? 1 : p.k),
                          index * b_stride + column * (p.transpose_b ? p.k : 1)});
      }
    }
  }
  const auto cover = [&](int64_t group) {
    plan_.group = group;
    plan_.pieces.clear();
    for (auto rest = std::span<const Places>(places).first(group * result_size_); !rest.empty();) add_piece(rest);
  };
  cover(in_whole_vectors);
  if (std::ssize(plan_.pieces) * lanes_ == std::ssize(places)) return;
  // The factors lie too far apart for that. A group is the whole products of the first piece, or else one product.
  cover(std::max<int64_t>(plan_.pieces[0].size / result_size_, 1));
}

/// Takes as many results as fit from the front of `factors`.
template <class T>
void PermutedProducts<T>::add_piece(std::span<const Places>& factors) {
  Piece& piece = plan_.pieces.emplace_back();
  piece.offsets = factors[0];
  Places last = factors[0];
  for (; piece.size < std::min(lanes_, std::ssize(factors)); ++piece.size) {
    const auto [a, b] = factors[piece.size];
    const std::array low{std::min(piece.offsets[0], a), std::min(piece.offsets[1], b)};
    last = {std::max(last[0], a), std::max(last[1], b)};
    if (last[0] - low[0] >= lanes_ || last[1] - low[1] >= lanes_) break;
    piece.offsets = low;
  }
  for (int64_t lane = 0; lane < piece.size; ++lane) {
    for (const int side : {0, 1})
      piece.lanes[side][lane] = static_cast<Index>(factors[lane][side] - piece.offsets[side]);
  }
  factors = factors.subspan(piece.size);
}

template <class T>
double PermutedProducts<T>::cycles(int64_t length) const {
  constexpr double ending_cycles = 150;
  return static_cast<double>(std::ssize(plan_.pieces) * piece_cycles(plan_.terms)) / static_cast<double>(plan_.group) +
         ending_cycles / static_cast<double>(length);
}

/// What lies within a vector of the end of an array goes through a copy that has room after it.
template <class T>
void PermutedProducts<T>::operator()(const T* a, const T* b, T* results, int64_t count) const {
  const auto [left, right] = plan_.sides;
  const int64_t smallest =
      std::min({result_size_, left.stride ? left.stride : lanes_, right.stride ? right.stride : lanes_});
  const int64_t groups = std::max<int64_t>(count - ceil_div(lanes_, smallest), 0) / plan_.group;
  const int64_t done = groups * plan_.group;
  const int64_t rest = count - done;
  const int64_t room = round_up(rest, plan_.group);

  T* const last_a = workspace<T>(Workspace::right, room * (left.size + right.size + result_size_) + lanes_);
  T* const last_b = last_a + room * left.size;
  T* const last_results = last_b + room * right.size;
  std::copy_n(a + done * left.stride, (rest - 1) * left.stride + left.size, last_a);
  std::copy_n(b + done * right.stride, (rest - 1) * right.stride + right.size, last_b);
  kernel_(plan_, left.stride ? a : last_a, right.stride ? b : last_b, results, groups);
  kernel_(plan_, last_a, last_b, last_results, room / plan_.group);
  std::copy_n(last_results, rest * result_size_, results + done * result_size_);
}

template class PermutedProducts<float>;
template class PermutedProducts<double>;

}  // namespace runnel
#endif
