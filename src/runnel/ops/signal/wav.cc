#include "runnel/ops/signal/wav.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace runnel {
namespace {

template <class T>
void append_field(std::string& file, int64_t value) {
  const auto field = static_cast<T>(value);
  file.append(reinterpret_cast<const char*>(&field), sizeof(T));
}

/// Rounds halves away from zero and clips. NaN is silence.
int16_t pcm_sample(float level) {
  if (std::isnan(level)) return 0;
  const double scaled = std::clamp(32768.0 * level, -32768.0, 32767.0);
  return static_cast<int16_t>(scaled + std::copysign(0.5, scaled));
}

}  // namespace

std::string encode_wav(const Tensor& samples, int64_t sample_rate, ThreadPool& pool) {
  constexpr int64_t header_bytes = 44;
  const auto audio = samples.values<float>();
  const int64_t channels = samples.shape()[1];
  const int64_t data_bytes = 2 * std::ssize(audio);
  if (sample_rate <= 0) throw InvalidArgument("sample_rate is {}, but must be positive", sample_rate);
  if (channels == 0 || channels > std::numeric_limits<uint16_t>::max() ||
      header_bytes + data_bytes > std::numeric_limits<uint32_t>::max()) {
    throw InvalidArgument("the audio has shape {}, but a WAV file holds 1 to 65535 channels and under 4 GB",
                          samples.shape());
  }
  std::string file = "RIFF";
  append_field<uint32_t>(file, header_bytes - 8 + data_bytes);
  file += "WAVEfmt ";
  append_field<uint32_t>(file, 16);  // The size of this chunk.
  append_field<uint16_t>(file, 1);   // PCM.
  append_field<uint16_t>(file, channels);
  append_field<uint32_t>(file, sample_rate);
  append_field<uint32_t>(file, 2 * channels * sample_rate);
  append_field<uint16_t>(file, 2 * channels);
  append_field<uint16_t>(file, 16);  // Bits in a sample.
  file += "data";
  append_field<uint32_t>(file, data_bytes);
  file.resize(header_bytes + data_bytes);
  char* const data = file.data() + header_bytes;
  pool.for_ranges(std::ssize(audio), 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int16_t sample = pcm_sample(audio[i]);
      std::memcpy(data + 2 * i, &sample, sizeof(sample));
    }
  });
  return file;
}

}  // namespace runnel
