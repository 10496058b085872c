#include "runnel/compute/interleaving.h"

#include <algorithm>
#include <array>
#include <cstring>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/interleaving.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::interleaving::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tile = StridedCopy::Tile;
using TileLoop = StridedCopy::TileLoop;

/// Bytes and pairs of them can be shuffled only within 128 bits.
template <class T>
using TagOf = hn::CappedTag<T, (sizeof(T) < 4 ? 16 : 64) / sizeof(T)>;
template <class T>
constexpr int64_t lanes_of = hn::MaxLanes(TagOf<T>());

/// Moves as many pixels as a vector has lanes, by a load for each channel. It takes one channel from the pixels, or if
/// it `Interleaves`, makes the pixels from their planes.
template <class T, int Channels, bool Interleaves>
class Shuffle {
 public:
  static void copy_tile(const std::byte* from, std::byte* to, Tile tile) {
    if constexpr (Interleaves) {
      copy_line(from, tile.columns.from, to, tile.rows.size);
    } else {
      for (int64_t row = 0; row < tile.rows.size; ++row) {
        copy_line(from + row * tile.rows.from, 0, to + row * tile.rows.to, tile.columns.size);
      }
    }
  }

 private:
  using Tag = TagOf<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = lanes_of<T>;
  static constexpr int64_t width = sizeof(T);
  static constexpr int stores = Interleaves ? Channels : 1;
  static constexpr int64_t source_step = Interleaves ? width : Channels * width;

  /// Where a load starts among pixels. The last ends with the last cell that is wanted, since the array may too.
  static constexpr int64_t start_of(int64_t load) { return std::min(load * lanes, (lanes - 1) * (Channels - 1)); }

  /// For each cell that is stored, the load that holds it and its lane there.
  struct Sources {
    std::array<T, stores * lanes> load;
    std::array<T, stores * lanes> lane;
  };
  static constexpr Sources sources = [] {
    Sources all{};
    for (int64_t cell = 0; cell < stores * lanes; ++cell) {
      const int64_t load = Interleaves ? cell % Channels : cell * Channels / lanes;
      const int64_t lane = Interleaves ? cell / Channels : cell * Channels - start_of(load);
      all.load[cell] = static_cast<T>(load);
      all.lane[cell] = static_cast<T>(width == 2 ? lane * 0x0202 + 0x0100 : lane);
    }
    return all;
  }();

  static HWY_INLINE Vector permuted(Vector values, Vector order) {
    if constexpr (width < 4) {
      return hn::TableLookupBytes(values, order);
    } else {
      return hn::TableLookupLanes(values, hn::IndicesFromVec(Tag(), order));
    }
  }

  /// The last vector overlaps the one before it.
  static HWY_INLINE void copy_line(const std::byte* from, int64_t plane_bytes, std::byte* to, int64_t pixels) {
    for (int64_t cell = 0; pixels < lanes && cell < pixels * stores; ++cell) {
      std::memcpy(to + cell * width, from + cell / stores * source_step + cell % stores * plane_bytes, width);
    }
    const hn::Repartition<uint8_t, Tag> bytes;
    for (int64_t next = 0; pixels >= lanes && next < pixels; next += lanes) {
      const int64_t pixel = std::min(next, pixels - lanes);
      Vector loads[Channels];
#pragma GCC unroll 8
      for (int i = 0; i < Channels; ++i) {
        const std::byte* const at = from + pixel * source_step + (Interleaves ? i * plane_bytes : start_of(i) * width);
        loads[i] = hn::BitCast(Tag(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(at)));
      }
#pragma GCC unroll 4
      for (int store = 0; store < stores; ++store) {
        const Vector order = hn::LoadU(Tag(), sources.lane.data() + store * lanes);
        const Vector origin = hn::LoadU(Tag(), sources.load.data() + store * lanes);
        Vector cells = permuted(loads[0], order);
#pragma GCC unroll 8
        for (int i = 1; i < Channels; ++i) {
          cells = hn::IfThenElse(origin == hn::Set(Tag(), static_cast<T>(i)), permuted(loads[i], order), cells);
        }
        hn::StoreU(hn::BitCast(bytes, cells), bytes,
                   reinterpret_cast<uint8_t*>(to + (pixel * stores + store * lanes) * width));
      }
    }
  }
};

/// A shuffle pays only if it moves two cells or more.
template <class T, bool Interleaves, int Channels, int... Others>
TileLoop loop_among([[maybe_unused]] int64_t channels, [[maybe_unused]] int64_t pixels) {
  if constexpr (2 * Channels <= lanes_of<T>) {
    if (channels == Channels && pixels >= lanes_of<T>) return Shuffle<T, Channels, Interleaves>::copy_tile;
  }
  if constexpr (sizeof...(Others) > 0) return loop_among<T, Interleaves, Others...>(channels, pixels);
  return nullptr;
}

template <class T>
TileLoop loop_of_width(const Tile& plane) {
  const auto& [rows, columns, width] = plane;
  if (rows.from == width && rows.to == columns.size * width) {
    if (const TileLoop loop = loop_among<T, true, 2, 3, 4>(columns.size, rows.size)) return loop;
  }
  // Six is every other pixel of three channels.
  return columns.from % width == 0 ? loop_among<T, false, 2, 3, 4, 6>(columns.from / width, columns.size) : nullptr;
}

}  // namespace

TileLoop find_loop(const Tile& plane) {
  if (plane.width == 1) return loop_of_width<uint8_t>(plane);
  if (plane.width == 2) return loop_of_width<uint16_t>(plane);
  if (plane.width == 4) return loop_of_width<uint32_t>(plane);
  return plane.width == 8 ? loop_of_width<uint64_t>(plane) : nullptr;
}

}  // namespace runnel::interleaving::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {
namespace interleaving {
namespace {

HWY_EXPORT(find_loop);

auto finder() { return HWY_DYNAMIC_DISPATCH(find_loop); }

}  // namespace
}  // namespace interleaving

StridedCopy::TileLoop interleaving_loop(const StridedCopy::Tile& plane) {
  return plane.columns.to == plane.width ? interleaving::finder()(plane) : nullptr;
}

}  // namespace runnel
#endif
