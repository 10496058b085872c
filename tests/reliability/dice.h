#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iterator>
#include <random>

namespace runnel {

/// Seeded choices, which are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  int64_t below(size_t limit) { return static_cast<int64_t>(bits() % limit); }
  bool percent(int chance) { return below(100) < chance; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class Range>
  auto& among(Range& choices) {
    return *std::next(std::begin(choices), below(std::size(choices)));
  }

 private:
  std::mt19937_64 engine_;
};

/// An environment variable, by which a longer search than the test's own is asked for. Null if it is not set.
inline const char* text_setting(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no test changes the environment.
}

inline int64_t setting(const char* name, int64_t otherwise) {
  const char* text = text_setting(name);
  return text ? std::strtoll(text, nullptr, 10) : otherwise;
}

}  // namespace runnel
