#pragma once

// Cutting one task's work along its outermost axis, into bands that can be computed apart.

#include <cstdint>
#include <optional>
#include <vector>

#include "runnel/compiler/trace.h"
#include "runnel/compute/product/partition.h"

namespace runnel {

class Bands {
 public:
  /// What a band needs of an input.
  enum class Reading : uint8_t {
    whole,
    share,    // The same fraction of it as the band is of the work.
    overlap,  // That, and some rows on either side.
  };

  struct Band {
    Primitive primitive;
    /// The elements of each input that the primitive takes in its place.
    std::vector<Range> inputs;
  };

  /// Nothing if the task cannot be cut.
  static std::optional<Bands> of(const Trace& trace, const Task& task);

  /// A band is a range of this many units, and gives the same fraction of each output.
  int64_t length() const { return length_; }
  /// If not zero, a band must be within one of this many images, or else be whole images.
  int64_t images() const { return images_; }
  /// The last output is instead the sum of the bands' results, divided by `divisor`.
  bool sums_last_output() const { return sums_last_output_; }
  double divisor() const { return divisor_; }
  Reading reading(size_t input) const { return readings_[input]; }
  /// For an input that overlaps: the fraction of it that neighbouring bands in an image both read.
  double overlap() const { return overlap_; }

  Band operator[](Range units) const;

 private:
  template <class Work>
  static constexpr bool is_never_cut = std::is_same_v<Work, CrossEntropy> || std::is_same_v<Work, PickRows> ||
                                       std::is_same_v<Work, PlaceRows> || std::is_same_v<Work, RandomFill>;

  Bands(const Trace& trace, const Task& task);

  bool cut(Map& map);
  bool cut(Copy& copy);
  bool cut(const ZeroPad& pad);
  bool cut(const Concat& concat);
  bool cut(MatMul& product);
  bool cut(const Conv& conv);
  bool cut(const Pool& pool);
  bool cut(const Softmax& softmax);
  template <class Other>
    requires is_never_cut<Other>
  static bool cut(Other& /*work*/) {
    return false;
  }
  void cut_strided(const Shape& shape, std::span<Strided* const> layouts);
  void cut_images(int64_t batch, const Window& window, int64_t row_unit);
  void share_epilogue(const Epilogue& epilogue);

  void narrow(Map& map, Range units, Band& band) const;
  void narrow(Copy& copy, Range units, Band& band) const;
  static void narrow(ZeroPad& pad, Range units, Band& band);
  static void narrow(Concat& concat, Range units, Band& band);
  void narrow(MatMul& product, Range units, Band& band) const;
  void narrow(Conv& conv, Range units, Band& band) const;
  void narrow(Pool& pool, Range units, Band& band) const;
  static void narrow(Softmax& softmax, Range units, Band& band);
  template <class Other>
    requires is_never_cut<Other>
  static void narrow(Other& /*work*/, Range /*units*/, Band& /*band*/) {}
  void narrow_images(int64_t& batch, Window& window, Range units, Band& band) const;

  Primitive primitive_;
  std::vector<int64_t> input_sizes_;
  std::vector<Reading> readings_;
  int64_t length_ = 0;
  int64_t images_ = 0;
  bool sums_last_output_ = false;
  double divisor_ = 1;
  double overlap_ = 0;
};

/// Whether a convolution is of the kind that may be computed in tiles of four rows.
bool may_be_tiled(const Conv& conv);

}  // namespace runnel
