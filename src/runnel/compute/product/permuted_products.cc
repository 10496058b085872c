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
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

/// Moves whole vectors, so it passes the end of each array by up to one. Each piece covers the spare lanes of the last.
template <class T>
void multiply_groups(const typename PermutedProducts<T>::Plan& plan, const T* a, const T* b, T* results,
                     int64_t groups) {
  constexpr int at_once = PermutedProducts<T>::pieces_at_once;
  const hn::ScalableTag<T> d;
  const auto [left, right] = plan.sides;
  const std::span pieces(plan.pieces);
  const int64_t terms = plan.terms;
  const int64_t group_size = plan.group;
  for (int64_t group = 0; group < groups; ++group, a += group_size * left.stride, b += group_size * right.stride) {
    for (size_t first = 0; first < pieces.size(); first += at_once) {
      hn::Vec<decltype(d)> sums[at_once];
      RUNNEL_UNROLL
      for (auto& sum : sums) sum = hn::Zero(d);
      for (int64_t term = 0; term < terms; ++term) {
        RUNNEL_UNROLL
        for (int i = 0; i < at_once; ++i) {
          const auto factors = [&, &piece = pieces[first + i]](int side, const T* from) RUNNEL_VECTOR_LAMBDA {
            return hn::TableLookupLanes(hn::LoadU(d, from + piece.offsets[side]),
                                        hn::SetTableIndices(d, piece.lanes[side].data()));
          };
          sums[i] = hn::MulAdd(factors(0, a + term * left.step), factors(1, b + term * right.step), sums[i]);
        }
      }
      RUNNEL_UNROLL
      for (int i = 0; i < at_once; ++i)
        hn::StoreU(sums[i], d, std::exchange(results, results + pieces[first + i].size));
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
      given_{{{p.m * p.k, a_stride, p.transpose_a ? p.m : 1, p.m, p.transpose_a ? 1 : p.k},
              {p.k * p.n, b_stride, p.transpose_b ? 1 : p.n, p.n, p.transpose_b ? p.k : 1}}},
      plan_{.sides = given_, .terms = p.k} {
  // A load that spans two cache lines takes twice as long, so a side of one matrix gets whole vectors for each term.
  for (Side& side : plan_.sides) {
    const int64_t step = round_up(side.width, lanes_);
    if (side.stride == 0) side = {.size = p.k * step, .stride = 0, .step = step, .width = side.width, .across = 1};
  }
  const auto [left, right] = plan_.sides;
  // The fewest products whose results are whole vectors, unless so many would crowd the cache with pieces.
  const int64_t in_whole_vectors = result_size_ < lanes_ ? lanes_ / std::gcd(lanes_, result_size_) : 1;
  // Where the first term of each result has its factors.
  std::vector<Places> places;
  for (int64_t index = 0; index < in_whole_vectors; ++index) {
    for (int64_t row = 0; row < p.m; ++row) {
      for (int64_t column = 0; column < p.n; ++column) {
        places.push_back({index * left.stride + row * left.across, index * right.stride + column * right.across});
      }
    }
  }
  const auto cover = [&](int64_t group) {
    plan_.group = group;
    plan_.pieces.clear();
    for (auto rest = std::span<const Places>(places).first(group * result_size_); !rest.empty();) add_piece(rest);
  };
  cover(in_whole_vectors);
  // If the factors lie too far apart for that, a group is the whole products of the first piece, or else one product.
  if (std::ssize(plan_.pieces) * lanes_ != std::ssize(places))
    cover(std::max<int64_t>(plan_.pieces[0].size / result_size_, 1));
  if (const int64_t count = std::ssize(plan_.pieces); count < 4 * pieces_at_once)
    repeat_group(pieces_at_once / std::gcd(count, pieces_at_once));
  plan_.pieces.resize(round_up(std::ssize(plan_.pieces), pieces_at_once));
}

template <class T>
void PermutedProducts<T>::repeat_group(int64_t times) {
  const int64_t count = std::ssize(plan_.pieces);
  for (int64_t i = count; i < times * count; ++i) {
    Piece piece = plan_.pieces[i - count];
    for (const int side : {0, 1}) piece.offsets[side] += plan_.group * plan_.sides[side].stride;
    plan_.pieces.push_back(piece);
  }
  plan_.group *= times;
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

/// Copies `count` matrices of a side, or its only one, as the plan has them.
template <class T>
void PermutedProducts<T>::copy_side(int side, const T* from, int64_t count, T* to) const {
  const Side& given = given_[side];
  if (given.stride != 0) return static_cast<void>(std::copy_n(from, count * given.size, to));
  for (int64_t term = 0; term < plan_.terms; ++term, from += given.step, to += plan_.sides[side].step) {
    for (int64_t i = 0; i < given.width; ++i) to[i] = from[i * given.across];
  }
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

  const auto room_of = [&](const Side& side) { return round_up((room - 1) * side.stride + side.size, lanes_); };
  T* const last_a = workspace<T>(Workspace::right, room_of(left) + room_of(right) + room * result_size_ + lanes_);
  T* const last_b = last_a + room_of(left);
  T* const last_results = last_b + room_of(right);
  copy_side(0, a + done * left.stride, rest, last_a);
  copy_side(1, b + done * right.stride, rest, last_b);
  kernel_(plan_, left.stride ? a : last_a, right.stride ? b : last_b, results, groups);
  kernel_(plan_, last_a, last_b, last_results, room / plan_.group);
  std::copy_n(last_results, rest * result_size_, results + done * result_size_);
}

template class PermutedProducts<float>;
template class PermutedProducts<double>;

}  // namespace runnel
#endif
