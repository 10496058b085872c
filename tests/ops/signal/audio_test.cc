#include <cmath>
#include <complex>
#include <numbers>
#include <string>

#include "support/named_ops.h"

namespace runnel {
namespace {

using namespace std::string_literals;

/// Two samples of one channel, at 8 kHz.
std::string wav() {
  return "RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0\2\0\x10\0data\4\0\0\0\0\x40\0\x80"s;
}

TEST(DecodeWav, PadsSamplesAndRepeatsChannels) {
  expect_op(named_op("DecodeWav"), scalar(wav()), std::vector{array_of({2, 1}, {0.5, -1}), scalar(8000)});
  expect_op(named_op("DecodeWav", {{"desired_channels", 2}, {"desired_samples", 3}}), scalar(wav()),
            std::vector{array_of({3, 2}, {0.5, 0.5, -1, -1, 0, 0}), scalar(8000)});
}

TEST(EncodeWav, RoundsAndClips) {
  expect_op(named_op("EncodeWav"), array_of({2, 1}, {0.49999F, -3}), scalar(8000), scalar(wav()));
  expect_error<InvalidArgument>(named_op("EncodeWav"), zeros<float>({2, 0}), scalar(8000), "channels");
  expect_error<InvalidArgument>(named_op("EncodeWav"), zeros<float>({2, 1}), scalar(0), "sample_rate");
}

TEST(DecodeWav, RejectsAFileThatIsCutOffAnywhere) {
  Eager eager;
  for (size_t size = 0; size < wav().size(); ++size) {
    EXPECT_THROW(apply_op("DecodeWav", {constant(eager, scalar(wav().substr(0, size)))}), InvalidArgument) << size;
  }
}

TEST(AudioSpectrogram, MatchesTheFourierSumsOfEachHannWindow) {
  for (const auto& [size, padded] : {std::pair{2, 2}, {4, 4}, {27, 32}}) {
    const Tensor audio = random_tensor<float>({size + 4, 1});
    std::vector<float> expected;
    for (const int start : {0, 3}) {
      for (int bin = 0; bin <= padded / 2; ++bin) {
        std::complex<double> sum;
        for (int i = 0; i < size; ++i) {
          const double sample = audio.values<float>()[start + i] * std::pow(std::sin(std::numbers::pi * i / size), 2);
          sum += sample * std::polar(1.0, 2 * std::numbers::pi * i * bin / padded);
        }
        expected.push_back(static_cast<float>(std::abs(sum)));
      }
    }
    expect_op(named_op("AudioSpectrogram", {{"window_size", size}, {"stride", 3}}), audio,
              array_of({1, 2, padded / 2 + 1}, expected));
  }
}

TEST(Mfcc, SilenceHasOnlyTheFloorOfTheLogarithm) {
  const auto f = named_op("Mfcc", {{"filterbank_channel_count", 8}, {"dct_coefficient_count", 2}});
  expect_op(f, zeros<float>({1, 1, 33}), scalar(16000), array_of({1, 1, 2}, {4 * std::log(1e-12F), 0}));
  expect_error<InvalidArgument>(f, zeros<float>({1, 1, 33}), scalar(100), "half the sample rate");
}

}  // namespace
}  // namespace runnel
