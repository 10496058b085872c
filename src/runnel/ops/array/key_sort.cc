#include "runnel/ops/array/key_sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "runnel/base/memory.h"

namespace runnel {
namespace {

/// Up to this many, comparing every pair is fastest, since it has no branch to mispredict.
constexpr size_t few = 24;
/// A pass writes to one place for each digit, and these must all stay in the cache.
constexpr int widest_digit = 11;

void sort_few(std::span<Keyed> items) {
  std::array<Keyed, few> given;
  std::array<size_t, few> ranks;
  for (size_t i = 0; i < items.size(); ++i) {
    given[i] = items[i];
    size_t rank = i;
    for (size_t earlier = 0; earlier < i; ++earlier) {
      const size_t overtakes = given[i].key < given[earlier].key ? 1 : 0;
      rank -= overtakes;
      ranks[earlier] += overtakes;
    }
    ranks[i] = rank;
  }
  for (size_t i = 0; i < items.size(); ++i) items[ranks[i]] = given[i];
}

/// One pass of a radix sort, on `bits` bits from `shift` on of how far each key is above `least`.
[[gnu::noinline]] void deal(std::span<const Keyed> from, Keyed* to, uint64_t least, int shift, int bits) {
  const uint64_t mask = (uint64_t{1} << bits) - 1;
  std::array<size_t, size_t{1} << widest_digit> next;
  std::fill_n(next.begin(), mask + 1, 0);
#pragma GCC unroll 4
  for (const Keyed& item : from) ++next[(item.key - least) >> shift & mask];
  std::exclusive_scan(next.begin(), next.begin() + mask + 1, next.begin(), size_t{0});
#pragma GCC unroll 4
  for (const Keyed item : from) to[next[(item.key - least) >> shift & mask]++] = item;
}

}  // namespace

// Only as many leading bits are sorted on as tell most keys apart. The runs that they leave are then sorted alike.
void sort_by_key(std::span<Keyed> items, std::span<Keyed> spare) {
  if (items.size() <= few) return sort_few(items);
  uint64_t least = UINT64_MAX;
  uint64_t greatest = 0;
  for (const Keyed& item : items) {
    least = std::min(least, item.key);
    greatest = std::max(greatest, item.key);
  }
  if (least == greatest) return;

  // The keys of floats spend this many bits on a sign and an exponent that say little.
  constexpr int wasted_bits = 9;
  const auto count_bits = static_cast<int>(std::bit_width(items.size()));
  const auto key_bits = static_cast<int>(std::bit_width(greatest - least));
  const int widest = std::min(count_bits + 1, widest_digit);
  const int passes = ceil_div(std::min(key_bits, count_bits + wasted_bits), widest);
  const int digit = std::min(widest, ceil_div(key_bits, passes));
  const int ignored = std::max(key_bits - passes * digit, 0);
  std::span<Keyed> from = items;
  std::span<Keyed> to = spare.first(items.size());
  for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
    deal(from, to.data(), least, ignored + pass * digit, digit);
  }
  if (passes % 2 == 1) std::ranges::copy(from, items.begin());
  if (ignored == 0) return;

  const auto sorted_bits = [=](const Keyed& item) { return (item.key - least) >> ignored; };
  for (auto run = items.begin();
       (run = std::ranges::adjacent_find(run, items.end(), {}, sorted_bits)) != items.end();) {
    const auto end =
        std::find_if(run + 2, items.end(), [&](const Keyed& item) { return sorted_bits(item) != sorted_bits(*run); });
    sort_by_key({run, end}, spare);
    run = end;
  }
}

}  // namespace runnel
