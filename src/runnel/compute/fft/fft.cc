// Short signals are transformed many at a time, one in each lane. A long one is folded into a matrix of short ones, and
// a length with a large prime factor becomes a convolution of a length with none.

#include "runnel/compute/fft/fft.h"

#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <numbers>

#include "runnel/compute/dense/rows.h"
#include "runnel/compute/fft/kernels.h"
#include "runnel/compute/product/block.h"

namespace runnel {
namespace {

using dense::Temporary;

/// Two bundles of this length take at most 512 KB, and so stay in L2.
constexpr int64_t max_bundled_length = 2048;
/// With fewer signals than this most lanes would idle, so each is folded unless it is very short.
constexpr int64_t min_bundled_signals = 6;
constexpr int64_t min_folded_length = 256;

/// Keeps the plans of recent lengths. Plans are made outside the lock, since making one may need another.
template <class Plan>
std::shared_ptr<const Plan> cached_plan(int64_t length) {
  constexpr size_t max_plans = 32;
  constexpr int64_t max_total_length = 1 << 22;
  static std::mutex mutex;
  static std::map<int64_t, std::shared_ptr<const Plan>> plans;
  std::unique_lock lock(mutex);
  if (const auto found = plans.find(length); found != plans.end()) return found->second;
  lock.unlock();
  auto plan = std::make_shared<const Plan>(length);
  lock.lock();
  int64_t total = length;
  for (const auto& entry : plans) total += entry.first;
  if (plans.size() >= max_plans || total > max_total_length) plans.clear();
  return plans[length] = std::move(plan);
}

/// `turns / parts` of the way around the unit circle, clockwise.
template <class T>
std::complex<T> root_of_unity(int64_t turns, int64_t parts) {
  return std::complex<T>(
      std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(turns) / static_cast<double>(parts)));
}

/// The radix of the first pass, or zero if no butterfly divides the length.
int64_t first_radix(int64_t length) {
  if (length % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= max_fft_radix; ++radix) {
    if (length % radix == 0) return radix;
  }
  return 0;
}

bool has_only_small_factors(int64_t length) {
  while (length > 1) {
    const int64_t radix = first_radix(length);
    if (radix == 0) return false;
    length /= radix;
  }
  return true;
}

bool goes_in_bundles(int64_t rows, int64_t length) {
  return length <= max_bundled_length && (rows >= min_bundled_signals || length < min_folded_length) &&
         has_only_small_factors(length);
}

int64_t signal_cycles(int64_t length) { return length * std::bit_width(static_cast<uint64_t>(length)) / 2 + 1; }

template <class T>
struct BundlePlan {
  explicit BundlePlan(int64_t length) : order{0} {
    for (int64_t block = length; block > 1; block = passes.back().spacing) {
      const int64_t radix = first_radix(block);
      FftPass<T>& pass = passes.emplace_back(FftPass<T>{.radix = radix, .spacing = block / radix});
      for (int64_t k = 0; k < radix; ++k) pass.roots.push_back(root_of_unity<T>(k, radix));
      for (int64_t i = 0; i < pass.spacing; ++i) {
        for (int64_t k = 1; k < radix; ++k) pass.twiddles.push_back(root_of_unity<T>(i * k, block));
      }
      const size_t known = order.size();
      for (size_t i = known; i < known * radix; ++i)
        order.push_back(static_cast<int32_t>(order[i - known] + pass.spacing));
    }
  }

  std::vector<FftPass<T>> passes;
  std::vector<int32_t> order;  // Where the passes leave each frequency.
};

/// How the signals of a bundle lie in an array.
struct Spacing {
  int64_t signal;
  int64_t sample;
};

/// Transforms bundles of one length.
template <class T>
class BundleFft {
 public:
  using Complex = std::complex<T>;

  BundleFft(int64_t length, FftDirection direction)
      : plan_(cached_plan<BundlePlan<T>>(length)), length_(length), is_inverse_(direction == FftDirection::inverse) {}

  /// Transforms `count` signals in each of `groups` stretches of the arrays. `factors`, if any, lie as one stretch of
  /// the results does, and multiply them.
  void operator()(const Complex* from, Spacing source, Complex* to, Spacing target, int64_t groups, int64_t count,
                  const Complex* factors, ThreadPool& pool) const {
    for_each_bundle(groups, count, pool, [&](int64_t group, Range some, T* signals, T* spectra) {
      const int64_t start = group * count * length_;
      load(from + start + some.begin * source.signal, source, some.size(), length_, signals);
      if (factors) load(factors + some.begin * target.signal, target, some.size(), length_, spectra);
      run_passes(plan_->passes, oriented(signals));
      kernels_.reorder(oriented(signals), plan_->order, scale(length_), factors ? spectra : nullptr, oriented(spectra));
      store(spectra, some.size(), length_, to + start + some.begin * target.signal, target);
    });
  }

  /// Gives half the spectrum of each real row.
  void from_reals(const T* from, Complex* to, int64_t rows, ThreadPool& pool) const {
    const int64_t kept = length_ / 2 + 1;
    for_each_bundle(1, rows, pool, [&](int64_t, Range some, T* signals, T* spectra) {
      clear(signals, 0);
      dense::transpose<T>({from + some.begin * length_, some.size(), length_},
                          {signals, length_, some.size(), 2 * kernels_.lanes});
      run_passes(plan_->passes, oriented(signals));
      kernels_.reorder(oriented(signals), std::span(plan_->order).first(kept), 1, nullptr, oriented(spectra));
      store(spectra, some.size(), kept, to + some.begin * kept, {kept, 1});
    });
  }

  /// The inverse, for an odd length. Each frequency but the first and its mirror add up to twice its real part.
  void to_reals(const Complex* from, T* to, int64_t rows, ThreadPool& pool) const {
    const int64_t kept = length_ / 2 + 1;
    const int64_t lanes = kernels_.lanes;
    for_each_bundle(1, rows, pool, [&](int64_t, Range some, T* spectra, T* signals) {
      load(from + some.begin * kept, {kept, 1}, some.size(), kept, spectra);
      clear(spectra, kept);
      for (int64_t lane = 0; lane < lanes; ++lane) spectra[lane] /= 2, spectra[lanes + lane] = 0;
      run_passes(plan_->passes, oriented(spectra));
      kernels_.reorder(oriented(spectra), plan_->order, 2 * scale(length_), nullptr, oriented(signals));
      dense::transpose<T>({signals, length_, some.size(), 2 * lanes},
                          {to + some.begin * length_, some.size(), length_});
    });
  }

  /// Transforms rows of the chirp's length by Bluestein's convolution, which never leaves the bundle.
  void convolve(const Complex* from, Complex* to, int64_t rows, std::span<const Complex> chirp,
                std::span<const Complex> filter, ThreadPool& pool) const {
    const int64_t samples = std::ssize(chirp);
    for_each_bundle(1, rows, pool, [&](int64_t, Range some, T* memory, T* spare) {
      const Bundle<T> signals = oriented(memory);
      const Bundle<T> spectra = oriented(spare);
      load(from + some.begin * samples, {samples, 1}, some.size(), samples, memory);
      kernels_.weigh(signals, nullptr, 1, chirp, signals);
      clear(memory, samples);
      run_passes(plan_->passes, signals);
      kernels_.weigh(signals, plan_->order.data(), 1, filter, spectra);
      run_passes(plan_->passes, {spectra.imag, spectra.real});
      kernels_.weigh(spectra, plan_->order.data(), scale(samples) / static_cast<T>(length_), chirp, signals);
      store(memory, some.size(), samples, to + some.begin * samples, {samples, 1});
    });
  }

 private:
  /// Calls `body(group, signals of the group, memory for a bundle, and for another)`.
  void for_each_bundle(int64_t groups, int64_t count, ThreadPool& pool,
                       FunctionRef<void(int64_t, Range, T*, T*)> body) const {
    const int64_t lanes = kernels_.lanes;
    const int64_t bundles = ceil_div(count, lanes);
    pool.for_ranges(groups * bundles, lanes * signal_cycles(length_), [&](int64_t begin, int64_t end) {
      T* const memory = workspace<T>(Workspace::left, 4 * lanes * length_);
      for (int64_t index = begin; index < end; ++index) {
        const int64_t first = index % bundles * lanes;
        body(index / bundles, {first, std::min(first + lanes, count)}, memory, memory + 2 * lanes * length_);
      }
    });
  }

  /// Each block that a pass leaves is transformed on its own, so one that fits in L1 goes through all its passes there.
  void run_passes(std::span<const FftPass<T>> passes, Bundle<T> signals) const {
    constexpr int64_t cached_bytes = 32 << 10;
    if (passes.empty()) return;
    const int64_t length = passes[0].radix * passes[0].spacing;
    const int64_t width = 2 * kernels_.lanes;
    if (length * width * int64_t{sizeof(T)} <= cached_bytes) {
      for (const FftPass<T>& pass : passes) kernels_.run_pass(pass, signals, length);
      return;
    }
    kernels_.run_pass(passes[0], signals, length);
    for (int64_t at = 0; at < length * width; at += passes[0].spacing * width) {
      run_passes(passes.subspan(1), {signals.real + at, signals.imag + at});
    }
  }

  T scale(int64_t samples) const { return is_inverse_ ? 1 / static_cast<T>(samples) : 1; }

  Bundle<T> oriented(T* bundle) const {
    T* const second = bundle + kernels_.lanes;
    return is_inverse_ ? Bundle<T>{second, bundle} : Bundle<T>{bundle, second};
  }

  void clear(T* bundle, int64_t first_sample) const {
    std::fill(bundle + 2 * kernels_.lanes * first_sample, bundle + 2 * kernels_.lanes * length_, T(0));
  }

  void load(const Complex* from, Spacing spacing, int64_t count, int64_t samples, T* bundle) const {
    const int64_t lanes = kernels_.lanes;
    if (count < lanes) clear(bundle, 0);
    if (spacing.sample == 1) {
      return dense::transpose<T>({reinterpret_cast<const T*>(from), count, 2 * samples, 2 * spacing.signal},
                                 {bundle, 2 * samples, count, lanes});
    }
    if (count == lanes) return kernels_.load_columns(from, spacing.sample, samples, bundle);
    dense::for_each_element<const Complex>({from, samples, count, spacing.sample},
                                           [&](Complex x, int64_t i, int64_t lane) {
                                             bundle[2 * i * lanes + lane] = x.real();
                                             bundle[(2 * i + 1) * lanes + lane] = x.imag();
                                           });
  }

  void store(const T* bundle, int64_t count, int64_t samples, Complex* to, Spacing spacing) const {
    const int64_t lanes = kernels_.lanes;
    if (spacing.sample == 1) {
      return dense::transpose<T>({bundle, 2 * samples, count, lanes},
                                 {reinterpret_cast<T*>(to), count, 2 * samples, 2 * spacing.signal});
    }
    if (count == lanes) return kernels_.store_columns(bundle, samples, to, spacing.sample);
    dense::for_each_element<Complex>({to, samples, count, spacing.sample}, [&](Complex& x, int64_t i, int64_t lane) {
      x = {bundle[2 * i * lanes + lane], bundle[(2 * i + 1) * lanes + lane]};
    });
  }

  const FftKernels<T>& kernels_ = fft_kernels<T>();
  std::shared_ptr<const BundlePlan<T>> plan_;
  int64_t length_;
  bool is_inverse_;
};

/// Calls `body(first row, rows, scratch)` on chunks small enough to go through several steps in a cache. The scratch
/// has `scratch_width` elements for each row.
template <class T>
void for_each_chunk(int64_t rows, int64_t length, int64_t scratch_width, ThreadPool& pool,
                    FunctionRef<void(int64_t, int64_t, std::complex<T>*)> body) {
  constexpr int64_t most_lanes = 16;
  constexpr int64_t min_chunk_samples = 2048;
  const int64_t height =
      scratch_width > max_bundled_length ? 1 : round_up(ceil_div(min_chunk_samples, length), most_lanes);
  pool.for_ranges(ceil_div(rows, height), height * signal_cycles(length), [&](int64_t begin, int64_t end) {
    const Temporary<std::complex<T>> scratch(1, std::min(height, rows) * scratch_width);
    for (int64_t row = begin * height; row < end * height; row += height) {
      body(row, std::min(height, rows - row), scratch.data);
    }
  });
}

/// The signal as a nearly square matrix: transform its columns, turn each element, and transform its rows into columns.
template <class T>
struct FoldedPlan {
  using Complex = std::complex<T>;

  explicit FoldedPlan(int64_t length) : height(static_cast<int64_t>(std::sqrt(static_cast<double>(length)))) {
    while (length % height != 0) --height;
    width = length / height;
    twiddles.reserve(length);
    for (int64_t i = 0; i < length; ++i) twiddles.push_back(root_of_unity<T>(i / width * (i % width), length));
  }

  void transform(const Complex* from, Complex* to, int64_t rows, FftDirection direction, ThreadPool& pool) const {
    const int64_t length = height * width;
    const BundleFft<T> down(height, direction);
    const BundleFft<T> across(width, direction);
    for_each_chunk<T>(rows, length, length, pool, [&](int64_t row, int64_t count, Complex* scratch) {
      down(from + row * length, {1, width}, scratch, {1, width}, count, width, twiddles.data(), pool);
      across(scratch, {width, 1}, to + row * length, {1, height}, count, height, nullptr, pool);
    });
  }

  int64_t height;
  int64_t width;
  std::vector<Complex> twiddles;
};

/// The least length from `least` on that is a power of two times one of a few small odd numbers.
int64_t fast_length(int64_t least) {
  int64_t best = std::numeric_limits<int64_t>::max();
  for (const int64_t odd : {1, 3, 5, 9, 15}) {
    best = std::min(best, odd * static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(ceil_div(least, odd)))));
  }
  return best;
}

/// Bluestein's algorithm. Since 2jk = j² + k² - (k - j)², a transform is a convolution between two products with a
/// chirp.
template <class T>
struct ChirpPlan {
  using Complex = std::complex<T>;

  explicit ChirpPlan(int64_t length) : filter(fast_length(2 * length - 1)) {
    for (int64_t i = 0, square = 0; i < length; ++i) {
      chirp.push_back(root_of_unity<T>(square, 2 * length));
      filter[i] = filter[(filter.size() - i) % filter.size()] = std::conj(chirp[i]);
      square = (square + 2 * i + 1) % (2 * length);
    }
    complex_fft(filter.data(), filter.data(), {1, std::ssize(filter)}, FftDirection::forward, ThreadPool::serial());
    for (const Complex turn : chirp) shrunk_chirp.push_back(turn / static_cast<T>(length));
  }

  void transform(const Complex* from, Complex* to, int64_t rows, FftDirection direction, ThreadPool& pool) const {
    const auto multiply = fft_kernels<T>().multiply;
    const int64_t length = std::ssize(chirp);
    const int64_t padded = std::ssize(filter);
    if (goes_in_bundles(rows, padded))
      return BundleFft<T>(padded, direction).convolve(from, to, rows, chirp, filter, pool);
    const bool is_inverse = direction == FftDirection::inverse;
    const Complex* last_chirp = (is_inverse ? shrunk_chirp : chirp).data();
    for_each_chunk<T>(rows, padded, padded, pool, [&](int64_t row, int64_t count, Complex* scratch) {
      const dense::Matrix<Complex> work{scratch, count, padded};
      dense::fill(work.from(0, length), 0);
      for (int64_t i = 0; i < count; ++i)
        multiply(from + (row + i) * length, chirp.data(), is_inverse, length, work[i]);
      complex_fft(scratch, scratch, {count, padded}, FftDirection::forward, pool);
      for (int64_t i = 0; i < count; ++i) multiply(work[i], filter.data(), is_inverse, padded, work[i]);
      complex_fft(scratch, scratch, {count, padded}, FftDirection::inverse, pool);
      for (int64_t i = 0; i < count; ++i) multiply(work[i], last_chirp, is_inverse, length, to + (row + i) * length);
    });
  }

  std::vector<Complex> filter;  // The spectrum of the conjugate chirp, which is even.
  std::vector<Complex> chirp;
  std::vector<Complex> shrunk_chirp;  // Divided by the length.
};

/// A real signal of even length is transformed as a complex one of half the length. Each frequency of either is then a
/// blend of two of the other.
template <class T>
struct HalvingPlan {
  explicit HalvingPlan(int64_t length) {
    for (int64_t i = 0; i < length / 2; ++i) {
      const std::complex<double> root = root_of_unity<double>(i, length);
      shares.emplace_back((1 + root.imag()) / 2, -root.real() / 2);
    }
  }

  std::vector<std::complex<T>> shares;
};

template <class T>
void transform_as_rows(const std::complex<T>* from, std::complex<T>* to, FftShape shape, FftDirection direction,
                       ThreadPool& pool) {
  const auto [outer, length, inner] = shape;
  const Temporary<std::complex<T>> rows(1, outer * length * inner);
  const auto swap_last_axes = [&](const void* source, int64_t height, int64_t width, void* target) {
    const Copy copy{dtype_of<std::complex<T>>, {shape.outer, width, height}, {.strides = {height * width, 1, width}}};
    run_primitive(copy, {source}, {target}, pool);
  };
  swap_last_axes(from, length, inner, rows.data);
  complex_fft(rows.data, rows.data, {outer * inner, length}, direction, pool);
  swap_last_axes(rows.data, inner, length, to);
}

}  // namespace

template <class T>
void complex_fft(const std::complex<T>* from, std::complex<T>* to, FftShape shape, FftDirection direction,
                 ThreadPool& pool) {
  const auto [outer, length, inner] = shape;
  const bool is_smooth = has_only_small_factors(length);
  const bool is_short = is_smooth && length <= max_bundled_length;
  if (inner > 1) {
    if (!is_short || inner < min_bundled_signals) return transform_as_rows(from, to, shape, direction, pool);
    BundleFft<T>(length, direction)(from, {1, inner}, to, {1, inner}, outer, inner, nullptr, pool);
  } else if (goes_in_bundles(outer, length)) {
    BundleFft<T>(length, direction)(from, {length, 1}, to, {length, 1}, 1, outer, nullptr, pool);
  } else if (is_smooth) {
    cached_plan<FoldedPlan<T>>(length)->transform(from, to, outer, direction, pool);
  } else {
    cached_plan<ChirpPlan<T>>(length)->transform(from, to, outer, direction, pool);
  }
}

template <class T>
void real_fft(const T* from, std::complex<T>* to, int64_t rows, int64_t length, ThreadPool& pool) {
  using Complex = std::complex<T>;
  const int64_t half = length / 2;
  const dense::Matrix<Complex> spectra{to, rows, half + 1};
  if (length % 2 == 1) {
    if (goes_in_bundles(rows, length))
      return BundleFft<T>(length, FftDirection::forward).from_reals(from, to, rows, pool);
    return for_each_chunk<T>(rows, length, length, pool, [&](int64_t row, int64_t count, Complex* scratch) {
      fft_kernels<T>().from_reals(from + row * length, count * length, scratch);
      complex_fft(scratch, scratch, {count, length}, FftDirection::forward, pool);
      for (int64_t i = 0; i < count; ++i) std::copy_n(scratch + i * length, half + 1, spectra[row + i]);
    });
  }
  const auto plan = cached_plan<HalvingPlan<T>>(length);
  for_each_chunk<T>(rows, half, half, pool, [&](int64_t row, int64_t count, Complex* scratch) {
    complex_fft(reinterpret_cast<const Complex*>(from) + row * half, scratch, {count, half}, FftDirection::forward,
                pool);
    for (int64_t i = 0; i < count; ++i) {
      const Complex* packed = scratch + i * half;
      fft_kernels<T>().blend_mirrored(packed, plan->shares.data(), false, half, spectra[row + i]);
      spectra[row + i][0] = packed->real() + packed->imag();
      spectra[row + i][half] = packed->real() - packed->imag();
    }
  });
}

template <class T>
void inverse_real_fft(const std::complex<T>* from, T* to, int64_t rows, int64_t length, ThreadPool& pool) {
  using Complex = std::complex<T>;
  const int64_t half = length / 2;
  const dense::Matrix<const Complex> spectra{from, rows, half + 1};
  if (length % 2 == 1) {
    if (goes_in_bundles(rows, length))
      return BundleFft<T>(length, FftDirection::inverse).to_reals(from, to, rows, pool);
    return for_each_chunk<T>(rows, length, length, pool, [&](int64_t row, int64_t count, Complex* scratch) {
      // A frequency and its mirror add up to twice the real part of either.
      const dense::Matrix<Complex> work{scratch, count, length};
      dense::copy_scaled(spectra.some_rows(row, count), 2, work.some_columns(0, half + 1));
      dense::fill(work.from(0, half + 1), 0);
      for (int64_t i = 0; i < count; ++i) work[i][0] = spectra[row + i]->real();
      complex_fft(scratch, scratch, {count, length}, FftDirection::inverse, pool);
      fft_kernels<T>().to_reals(scratch, count * length, to + row * length);
    });
  }
  const auto plan = cached_plan<HalvingPlan<T>>(length);
  for_each_chunk<T>(rows, half, half, pool, [&](int64_t row, int64_t count, Complex* scratch) {
    for (int64_t i = 0; i < count; ++i) {
      const Complex* spectrum = spectra[row + i];
      fft_kernels<T>().blend_mirrored(spectrum, plan->shares.data(), true, half, scratch + i * half);
      scratch[i * half] = {(spectrum->real() + spectrum[half].real()) / 2,
                           (spectrum->real() - spectrum[half].real()) / 2};
    }
    complex_fft(scratch, reinterpret_cast<Complex*>(to) + row * half, {count, half}, FftDirection::inverse, pool);
  });
}

#define RUNNEL_INSTANTIATE(T)                                                                               \
  template void complex_fft(const std::complex<T>*, std::complex<T>*, FftShape, FftDirection, ThreadPool&); \
  template void real_fft(const T*, std::complex<T>*, int64_t, int64_t, ThreadPool&);                        \
  template void inverse_real_fft(const std::complex<T>*, T*, int64_t, int64_t, ThreadPool&);
RUNNEL_INSTANTIATE(float)
RUNNEL_INSTANTIATE(double)

}  // namespace runnel
