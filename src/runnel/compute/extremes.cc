#include "runnel/compute/extremes.h"

#include <algorithm>
#include <array>
#include <limits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/extremes.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/map/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using map::HWY_NAMESPACE::AllLanes;
using map::HWY_NAMESPACE::FirstLanes;
using map::HWY_NAMESPACE::for_each_vector;
using map::HWY_NAMESPACE::lanes_of;

/// Finds the largest elements once some of their bits are flipped. That turns a search for the smallest, or among
/// unsigned integers, into the same one.
template <class T>
class Search {
 public:
  static void run(const Lines& lines, uint64_t flipped_bits, int64_t* places) {
    const Vector flips = hn::BitCast(D(), hn::Set(Places(), static_cast<Place>(flipped_bits)));
    const T* const x = static_cast<const T*>(lines.elements);
    if (lines.stride != 1) return in_columns(x, lines, flips, places);
    for (int64_t row = 0; row < lines.count; ++row) places[row] = in_row(x + row * lines.length, lines.length, flips);
  }

 private:
  using D = hn::ScalableTag<T>;
  using Vector = hn::Vec<D>;
  using Places = hn::RebindToSigned<D>;
  using Place = hn::TFromD<Places>;
  static constexpr int64_t width = lanes_of<D>;
  static constexpr T worst = std::numeric_limits<T>::lowest();

  template <class Lanes>
  static HWY_INLINE Vector read(const T* x, Vector flips, Lanes lanes) {
    return lanes.pad(D(), hn::Xor(lanes.load(D(), x), flips), hn::Set(D(), worst));
  }
  static HWY_INLINE Vector raised(Vector best, Vector x) { return hn::IfThenElse(hn::Gt(x, best), x, best); }

  static HWY_INLINE Vector largest_of(const T* x, int64_t length, Vector flips) {
    Vector best = hn::Set(D(), worst);
    // Only the last step of each pass waits for the pass before.
    for (; length >= 4 * width; length -= 4 * width, x += 4 * width) {
      Vector group = hn::Set(D(), worst);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) group = raised(group, read(x + i * width, flips, AllLanes()));
      best = raised(best, group);
    }
    for_each_vector(D(), length, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
      best = raised(best, read(x + i, flips, lanes));
    });
    return hn::MaxOfLanes(D(), best);
  }

  static HWY_INLINE int64_t in_row(const T* x, int64_t length, Vector flips) {
    const Vector best = largest_of(x, length, flips);
    if (hn::GetLane(best) == worst) return 0;
    int64_t i = 0;
    while (i + width < length && hn::AllFalse(D(), hn::Eq(read(x + i, flips, AllLanes()), best))) i += width;
    return i + hn::FindFirstTrue(D(), hn::Eq(read(x + i, flips, FirstLanes{std::min(width, length - i)}), best));
  }

  /// A few rows at a time, so that memory is read nearly in order while the leaders stay in registers.
  static void in_columns(const T* x, const Lines& lines, Vector flips, int64_t* places) {
    constexpr int64_t band = 8;
    std::array<T, max_searched_columns> leaders;
    std::array<Place, max_searched_columns> rows;
    for (int64_t first = 0; first < lines.length; first += band) {
      const int64_t last = std::min(first + band, lines.length);
      for_each_vector(D(), lines.count, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
        Vector best = first == 0 ? hn::Set(D(), worst) : hn::LoadU(D(), &leaders[i]);
        auto place = first == 0 ? hn::Zero(Places()) : hn::LoadU(Places(), &rows[i]);
        for (int64_t row = first; row < last; ++row) {
          const Vector value = hn::Xor(lanes.load(D(), x + row * lines.stride + i), flips);
          const auto is_better = hn::RebindMask(Places(), hn::Gt(value, best));
          place = hn::IfThenElse(is_better, hn::Set(Places(), static_cast<Place>(row)), place);
          best = raised(best, value);
        }
        hn::StoreU(best, D(), &leaders[i]);
        hn::StoreU(place, Places(), &rows[i]);
      });
    }
    std::copy_n(rows.begin(), lines.count, places);
  }
};

}  // namespace

void search_lines(DType dtype, bool largest, const Lines& lines, int64_t* places) {
  const bool is_narrow = size_of(dtype) == 4;
  const uint64_t sign = uint64_t{1} << (is_narrow ? 31 : 63);
  if (floats.contains(dtype)) {
    return (is_narrow ? Search<float>::run : Search<double>::run)(lines, largest ? 0 : sign, places);
  }
  const uint64_t to_signed = unsigned_integers.contains(dtype) ? sign : 0;
  (is_narrow ? Search<int32_t>::run : Search<int64_t>::run)(lines, largest ? to_signed : ~to_signed, places);
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(search_lines);

void find_extremes(DType dtype, bool largest, const Lines& lines, int64_t* places) {
  HWY_DYNAMIC_DISPATCH(search_lines)(dtype, largest, lines, places);
}

}  // namespace runnel
#endif
