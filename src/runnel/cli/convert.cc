#include "runnel/cli/convert.h"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>

#include "runnel/base/text.h"
#include "runnel/data/data_files.h"
#include "runnel/formats/csv.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::cli {
namespace {

using Convertible = Join<Reals, Types<bool>>;
/// Holds every value of those types, so that each type needs one loop in and one out.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

template <class T>
T narrowed(Exact value, bool may_round) {
  if constexpr (std::is_integral_v<T>) {
    const bool in_range = value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max();
    if (in_range && static_cast<T>(value) == value) return static_cast<T>(value);
  } else {
    const T result(static_cast<Widened<T>>(value));
    const Widened<T> kept = result;
    if (kept == value || (may_round && std::isfinite(kept) == std::isfinite(value))) return result;
  }
  throw InvalidArgument("{} cannot hold its value {}", dtype_of<T>, static_cast<double>(value));
}

template <class T>
Tensor tensor_owning(std::vector<T> storage, DType dtype, const Shape& shape) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(storage));
  return Tensor::wrap(dtype, shape, owner->data(), [owner] {});
}

}  // namespace

Tensor convert_numbers(const Tensor& tensor, DType dtype) {
  if (!Convertible::dtypes.contains(tensor.dtype()) || !Convertible::dtypes.contains(unquantized(dtype))) {
    throw InvalidArgument("{} does not convert to {}", tensor.dtype(), dtype);
  }
  const bool may_round = floats.contains(tensor.dtype());
  Tensor result(dtype, tensor.shape());
  std::array<Exact, 512> block{};
  for (int64_t first = 0; first < tensor.size(); first += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), tensor.size() - first);
    dispatch<Convertible>(tensor.dtype(), [&]<class T>() {
      const std::span<const T> from = tensor.values<T>().subspan(first);
      for (int64_t i = 0; i < count; ++i) block[i] = static_cast<Widened<T>>(from[i]);
    });
    dispatch<Convertible>(unquantized(dtype), [&]<class T>() {
      const std::span<T> to = result.values<T>().subspan(first);
      for (int64_t i = 0; i < count; ++i) to[i] = narrowed<T>(block[i], may_round);
    });
  }
  return result;
}

std::optional<bool> parse_bool(std::string_view text) {
  if (text == "true" || text == "True" || text == "TRUE") return true;
  if (text == "false" || text == "False" || text == "FALSE") return false;
  return std::nullopt;
}

TensorBuilder::TensorBuilder(const ModelTensor& input)
    : dtype_(input.dtype == DType::invalid ? DType::float32 : input.dtype) {
  if (dtype_ == DType::string) return;
  if (!Convertible::dtypes.contains(unquantized(dtype_))) {
    throw InvalidArgument("input '{}' takes {}, which text cannot give. Save it as .npy.", input.key, dtype_);
  }
  element_bytes_ = size_of(dtype_);
  dispatch<Convertible>(unquantized(dtype_), [&]<class T>() {
    store_ = [](Exact value, std::byte* to) {
      const T element = narrowed<T>(value, true);
      std::memcpy(to, &element, sizeof(T));
    };
  });
}

void TensorBuilder::add_exact(Exact value) {
  if (dtype_ == DType::string) throw InvalidArgument("the input takes strings. Put the value in quotes");
  constexpr size_t growth_bytes = 1 << 14;
  if (used_bytes_ == bytes_.size()) bytes_.resize(used_bytes_ + growth_bytes);
  store_(value, &bytes_[used_bytes_]);
  used_bytes_ += element_bytes_;
}

void TensorBuilder::add_rounded(double value) {
  constexpr double first_inexact = uint64_t{1} << std::numeric_limits<double>::digits;
  if (std::abs(value) >= first_inexact && (dtype_ == DType::int64 || dtype_ == DType::uint64)) {
    throw InvalidArgument("{} is too large for {}, or has lost its last digits", value, dtype_);
  }
  add_exact(value);
}

void TensorBuilder::add_text(std::string_view text) {
  if (dtype_ == DType::string) {
    data::check_utf8(text);
    strings_.emplace_back(text);
    return;
  }
  text = without_blanks(text);
  if (integers.contains(dtype_)) {
    if (const std::optional<int64_t> value = parse_integer<int64_t>(text)) return add_exact(*value);
    if (const std::optional<uint64_t> value = parse_integer<uint64_t>(text)) return add_exact(*value);
  }
  if (const std::optional<double> value = data::parse_double(text)) return add_rounded(*value);
  if (const std::optional<bool> value = parse_bool(text)) return add_exact(*value);
  if (text.empty()) throw InvalidArgument("the value is missing. Fill it in, with nan if that is meant");
  throw InvalidArgument("{:?} is not a number such as -1234.5", text.substr(0, 60));
}

Tensor TensorBuilder::finish(const Shape& shape) {
  if (dtype_ == DType::string) return tensor_owning(std::move(strings_), dtype_, shape);
  return tensor_owning(std::move(bytes_), dtype_, shape);
}

}  // namespace runnel::cli
