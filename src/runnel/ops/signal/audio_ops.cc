// WAV files, their spectrograms, and mel-frequency cepstral coefficients.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <numeric>

#include "runnel/base/memory.h"
#include "runnel/compute/fft/fft.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/signal/wav.h"

namespace runnel {
namespace {

double real(int64_t value) { return static_cast<double>(value); }

int64_t attr_from(const Attrs& attrs, std::string_view name, int64_t least) {
  constexpr int64_t most = std::numeric_limits<int32_t>::max();
  const int64_t value = attrs.get<int64_t>(name);
  if (value < least || value > most)
    throw InvalidArgument("{} is {}, but must be from {} to {}", name, value, least, most);
  return value;
}

std::string_view wav_bytes(std::string_view bytes, size_t offset, size_t count) {
  if (offset + count > bytes.size())
    throw InvalidArgument("the WAV file is cut off: a part of {} bytes needs {}", bytes.size(), offset + count);
  return bytes.substr(offset, count);
}

template <class T>
T wav_field(std::string_view bytes, size_t offset) {
  T value;
  std::memcpy(&value, wav_bytes(bytes, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

std::string_view wav_chunk(std::string_view file, std::string_view name) {
  if (!file.starts_with("RIFF") || wav_bytes(file, 8, 4) != "WAVE")
    throw InvalidArgument("the {} bytes are not a WAV file", file.size());
  for (size_t at = 12; at < file.size();) {
    const std::string_view body = wav_bytes(file, at + 8, wav_field<uint32_t>(file, at + 4));
    if (file.substr(at, 4) == name) return body;
    at += 8 + body.size() + body.size() % 2;
  }
  throw InvalidArgument(R"(the WAV file has no "{}" chunk)", name);
}

void decode_wav_rule(ShapeContext& c) {
  c.with_rank(0, 0, "contents");
  c.set_output(0,
               {attr_from(c.attrs(), "desired_samples", unknown), attr_from(c.attrs(), "desired_channels", unknown)});
  c.set_output(1, {});
}

/// Missing samples are silent, and missing channels repeat the last.
void decode_wav_kernel(KernelContext& c) {
  const auto& file = c.input(0).item<std::string>();
  const std::string_view format = wav_chunk(file, "fmt ");
  const int64_t encoding = wav_field<uint16_t>(format, 0);
  const int64_t channels = wav_field<uint16_t>(format, 2);
  const int64_t bits = wav_field<uint16_t>(format, 14);
  if (encoding != 1 || bits != 16 || channels == 0 || wav_field<uint16_t>(format, 12) != 2 * channels) {
    throw InvalidArgument("the WAV file has {} channels of {} bits in encoding {}. Convert it to 16-bit PCM", channels,
                          bits, encoding);
  }
  const std::string_view data = wav_chunk(file, "data");
  const int64_t stored = std::ssize(data) / (2 * channels);
  const Shape desired = c.output_shape(0);
  const int64_t samples = desired[0] == unknown ? stored : desired[0];
  const int64_t width = desired[1] == unknown ? channels : desired[1];
  Tensor audio = zeros<float>({samples, width});
  float* next = audio.values<float>().data();
  for (int64_t sample = 0; sample < std::min(samples, stored); ++sample) {
    for (int64_t channel = 0; channel < width; ++channel) {
      *next++ =
          static_cast<float>(wav_field<int16_t>(data, 2 * (sample * channels + std::min(channel, channels - 1)))) /
          32768;
    }
  }
  c.set_output(0, std::move(audio));
  c.set_output(1, scalar(wav_field<int32_t>(format, 4)));
}

void encode_wav_rule(ShapeContext& c) {
  c.with_rank(0, 2, "the audio");
  c.with_rank(1, 0, "sample_rate");
  c.set_output(0, {});
}

void encode_wav_kernel(KernelContext& c) {
  c.set_output(0, scalar(encode_wav(c.input(0), c.input(1).as_index(), c.pool())));
}

struct Framing {
  explicit Framing(const Attrs& attrs)
      : size(attr_from(attrs, "window_size", 2)), stride(attr_from(attrs, "stride", 1)) {}

  int64_t padded_size() const { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size))); }

  int64_t size;
  int64_t stride;
};

void spectrogram_rule(ShapeContext& c) {
  const Shape audio = c.with_rank(0, 2, "the audio");
  const Framing framing(c.attrs());
  const int64_t frames = audio[0] < framing.size ? 0 : 1 + (audio[0] - framing.size) / framing.stride;
  c.set_output(0, {audio[1], audio[0] == unknown ? unknown : frames, framing.padded_size() / 2 + 1});
}

Kernel spectrogram_kernel(const Attrs& attrs) {
  return [framing = Framing(attrs), is_squared = attrs.get<bool>("magnitude_squared")](KernelContext& c) {
    const std::span<float> output = c.output(0).values<float>();
    if (output.empty()) return;
    const auto audio = c.input(0).values<float>();
    const int64_t channels = c.output_shape(0)[0];
    const int64_t frames = c.output_shape(0)[1];
    std::vector<double> hann(framing.size);
    for (int64_t i = 0; i < framing.size; ++i)
      hann[i] = 0.5 - 0.5 * std::cos(2 * std::numbers::pi * real(i) / real(framing.size));
    const int64_t length = framing.padded_size();
    const int64_t bins = c.output_shape(0)[2];
    const int64_t group = std::min<int64_t>(16, channels * frames);  // Frames are transformed side by side.
    c.pool().for_ranges(ceil_div(channels * frames, group), 10 * group * length, [&](int64_t begin, int64_t end) {
      std::vector<double> signals(group * length);
      std::vector<std::complex<double>> spectra(group * bins);
      for (int64_t first = begin * group; first < end * group; first += group) {
        const int64_t count = std::min(group, channels * frames - first);
        for (int64_t row = first; row < first + count; ++row) {
          const float* samples = &audio[row % frames * framing.stride * channels + row / frames];
          for (int64_t i = 0; i < framing.size; ++i)
            signals[(row - first) * length + i] = hann[i] * samples[i * channels];
        }
        real_fft(signals.data(), spectra.data(), count, length, c.pool());
        std::transform(spectra.begin(), spectra.begin() + count * bins, &output[first * bins],
                       [&](std::complex<double> z) {
                         const auto power = static_cast<float>(z.real() * z.real() + z.imag() * z.imag());
                         return is_squared ? power : std::sqrt(power);
                       });
      }
    });
  };
}

double mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

struct MelBands {
  explicit MelBands(const Attrs& attrs)
      : lowest(attrs.get<float>("lower_frequency_limit")),
        highest(attrs.get<float>("upper_frequency_limit")),
        count(attr_from(attrs, "filterbank_channel_count", 1)) {
    if (!(lowest >= 0) || !(highest > lowest) || std::isinf(highest)) {
      throw InvalidArgument("the frequency limits {} and {} must be finite, rise, and not be negative", lowest,
                            highest);
    }
  }

  double lowest;
  double highest;
  int64_t count;
};

/// Triangular bands, evenly spaced in mels. Each frequency is shared between the two whose peaks it lies between.
class MelFilterbank {
 public:
  MelFilterbank(const MelBands& bands, int64_t bins, int64_t sample_rate) : band_count_(bands.count) {
    if (bins < 2 || sample_rate <= 0) {
      throw InvalidArgument("a spectrum needs at least 2 frequencies and a positive sample rate, not {} and {}", bins,
                            sample_rate);
    }
    const double bin_hertz = 0.5 * real(sample_rate) / real(bins - 1);
    if (bands.highest / bin_hertz >= real(bins)) {
      throw InvalidArgument("upper_frequency_limit {} must be at most half the sample rate {}", bands.highest,
                            sample_rate);
    }
    const double spacing = (mel(bands.highest) - mel(bands.lowest)) / real(bands.count + 1);
    for (auto bin = static_cast<int64_t>(1.5 + bands.lowest / bin_hertz); real(bin) <= bands.highest / bin_hertz;
         ++bin) {
      const double position = (mel(real(bin) * bin_hertz) - mel(bands.lowest)) / spacing;
      const int64_t below = std::clamp<int64_t>(static_cast<int64_t>(position), 0, bands.count);
      shares_.push_back({bin, below, position - real(below)});
    }
  }

  /// The logarithm of each band's magnitude. They are kept in `sums`, between two half bands that are dropped.
  std::span<const double> log_bands(const float* powers, std::vector<double>& sums) const {
    sums.assign(band_count_ + 2, 0);
    for (const Share& share : shares_) {
      const double magnitude = std::sqrt(double{powers[share.bin]});
      sums[share.below] += magnitude * (1 - share.above);
      sums[share.below + 1] += magnitude * share.above;
    }
    for (double& sum : sums) sum = std::log(std::max(sum, 1e-12));
    return std::span(sums).subspan(1, band_count_);
  }

 private:
  struct Share {
    int64_t bin;
    int64_t below;
    double above;
  };

  int64_t band_count_;
  std::vector<Share> shares_;
};

void mfcc_rule(ShapeContext& c) {
  const Shape spectrogram = c.with_rank(0, 3, "the spectrogram");
  c.with_rank(1, 0, "sample_rate");
  c.set_output(0, {spectrogram[0], spectrogram[1], attr_from(c.attrs(), "dct_coefficient_count", 1)});
}

Kernel mfcc_kernel(const Attrs& attrs) {
  return [bands = MelBands(attrs)](KernelContext& c) {
    const int64_t bins = c.input(0).shape()[2];
    const int64_t count = c.output_shape(0)[2];
    if (count > bands.count)
      throw InvalidArgument("dct_coefficient_count {} must be at most filterbank_channel_count {}", count, bands.count);
    const std::span<float> output = c.output(0).values<float>();
    if (output.empty()) return;
    const MelFilterbank filterbank(bands, bins, c.input(1).as_index());
    Tensor table(DType::float64, {count, bands.count});
    const std::span<double> cosines = table.values<double>();
    for (int64_t i = 0; i < table.size(); ++i) {
      const double angle = std::numbers::pi / real(bands.count) * real(i / bands.count) * (real(i % bands.count) + 0.5);
      cosines[i] = std::sqrt(2 / real(bands.count)) * std::cos(angle);
    }
    c.pool().for_ranges(std::ssize(output) / count, 8 * bins + table.size(), [&](int64_t first, int64_t last) {
      std::vector<double> sums;
      for (int64_t row = first; row < last; ++row) {
        const auto logs = filterbank.log_bands(&c.input(0).values<float>()[row * bins], sums);
        for (int64_t i = 0; i < count; ++i) {
          output[row * count + i] =
              static_cast<float>(std::transform_reduce(logs.begin(), logs.end(), &cosines[i * bands.count], 0.0));
        }
      }
    });
  };
}

}  // namespace

OpTable audio_ops() {
  return {
      {.name = "DecodeWav",
       .shape = decode_wav_rule,
       .kernel = plain_kernel(decode_wav_kernel),
       .gradient = no_gradient},
      {.name = "EncodeWav",
       .shape = encode_wav_rule,
       .kernel = plain_kernel(encode_wav_kernel),
       .gradient = no_gradient},
      {.name = "AudioSpectrogram", .shape = spectrogram_rule, .kernel = spectrogram_kernel},
      {.name = "Mfcc", .shape = mfcc_rule, .kernel = mfcc_kernel},
  };
}

}  // namespace runnel
