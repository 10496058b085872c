#include "runnel/tensor/spare_strings.h"

#include <algorithm>
#include <array>
#include <mutex>

namespace runnel {
namespace {

size_t bytes_held(std::span<const std::string> strings) {
  size_t bytes = strings.size_bytes();
  for (const std::string& text : strings) bytes += text.capacity();
  return bytes;
}

/// Nothing waits for its lock, so neither other runs nor a thread that `fork` left behind can hold up an op.
class Spares {
 public:
  /// Gives an invalid tensor if there is none with `count` strings, or a few more.
  Tensor take(size_t maker, int64_t count) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return {};
    for (Spare& spare : spares_) {
      if (spare.maker != maker || !spare.strings.valid()) continue;
      // One that does not fit is dropped, since the new one will take its place.
      Tensor strings = remove(spare);
      return strings.size() >= count && strings.size() <= 2 * count ? std::move(strings) : Tensor();
    }
    return {};
  }

  void keep(size_t maker, const Tensor& strings) {
    const size_t bytes = bytes_held(strings.values<std::string>());
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || bytes_ + bytes > max_spare_string_bytes) return;
    const auto vacant = std::ranges::find(spares_, size_t{0}, &Spare::bytes);
    if (vacant == spares_.end()) return;
    *vacant = {maker, bytes, strings};
    bytes_ += bytes;
  }

  void clear() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    for (Spare& spare : spares_) remove(spare);
  }

 private:
  struct Spare {
    size_t maker = 0;
    size_t bytes = 0;
    Tensor strings;
  };

  Tensor remove(Spare& spare) {
    bytes_ -= std::exchange(spare.bytes, 0);
    return std::move(spare.strings);
  }

  std::mutex mutex_;
  std::array<Spare, 32> spares_;
  size_t bytes_ = 0;
};

/// It is never destroyed, since tensors may outlive any static object.
Spares& spares() {
  static auto* const shared = new Spares();
  return *shared;
}

}  // namespace

Tensor strings_to_overwrite(std::string_view maker, Shape shape) {
  if (shape.size() < min_spare_strings) return {DType::string, std::move(shape)};
  const size_t key = std::hash<std::string_view>()(maker);
  Tensor whole = spares().take(key, shape.size());
  if (!whole.valid()) whole = Tensor(DType::string, shape);
  void* const data = whole.data();
  return Tensor::adopt(DType::string, std::move(shape), data,
                       [key, whole = std::move(whole)] { spares().keep(key, whole); });
}

void free_spare_strings() { spares().clear(); }

}  // namespace runnel
