#include "reliability/odd_values.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runnel/tensor/dispatch.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

using Int64 = std::numeric_limits<int64_t>;
using Int32 = std::numeric_limits<int32_t>;
using Float = std::numeric_limits<float>;

// Most are words that some op takes. None is an address, or a path that leaves the current folder.
constexpr std::array words{"",
                           "a",
                           "b",
                           "a,b",
                           "1",
                           "-2.5",
                           "1e999",
                           "99999999999999999999",
                           "a b  c",
                           "1,\"x\"\"y\",",
                           "\"",
                           ",",
                           "\n",
                           "%s",
                           "{}",
                           "(a*)*b",
                           "[",
                           "\\1",
                           "*",
                           "\xff\xfe\x80",
                           "\xf0\x9f\x98\x80\xc3\xa9",
                           "\x0a\x00",
                           "\x08\x01\x12\x04\x12\x02\x08\x02",
                           "QUJD",
                           "UTF-8",
                           "UTF-16-BE",
                           "GZIP",
                           "ZLIB",
                           "SNAPPY",
                           "SAME",
                           "VALID",
                           "NHWC",
                           "NCHW",
                           "NDHWC",
                           "NEAREST",
                           "BILINEAR",
                           "REFLECT",
                           "ROW_SPLITS",
                           "VALUE_ROWIDS",
                           "FIRST_DIM_SIZE",
                           "ij,jk->ik",
                           "...ii->...",
                           "ab,ab",
                           "union",
                           "a-b",
                           "sum",
                           "mean",
                           "2 0,1",
                           "true",
                           "gradients"};

constexpr std::array common_types{DType::float32, DType::float32, DType::int64, DType::int64, DType::int32};

bool holds_integers(DType dtype) { return integers.contains(unquantized(dtype)); }

/// Integers keep their low bytes.
void set_integer(Tensor& tensor, int64_t index, int64_t value) {
  const size_t width = size_of(tensor.dtype());
  std::memcpy(tensor.bytes().data() + index * width, &value, width);
}

void set_real(Tensor& tensor, int64_t index, double value) {
  Tensor parts = real_parts(tensor);
  dispatch<Types<float, double, Half, BFloat16>>(parts.dtype(), [&]<class T>() {
    parts.values<T>()[index * (parts.size() / tensor.size())] = static_cast<T>(static_cast<float>(value));
  });
}

bool is_small(const Dims& dims) {
  constexpr double max_elements = 3'000;
  constexpr double max_if_empty = 9e18;
  double product = 1;
  for (const int64_t size : dims) product *= static_cast<double>(std::max<int64_t>(size, 1));
  return product <= (std::ranges::count(dims, 0) > 0 ? max_if_empty : max_elements);
}

}  // namespace

Shape OddValues::new_theme(Dice& dice) {
  Dims dims(dice.pick({0, 1, 1, 2, 2, 2, 3, 4, 4, 4, 5}));
  const int64_t usual = dice.pick({1, 2, 2, 3});
  const int chance = dice.pick({40, 100});
  for (int64_t& size : dims) size = dice.percent(chance) ? usual : 1 + dice.below(4);
  return dims;
}

DType OddValues::dtype(DTypeSet allowed) {
  constexpr DTypeSet any = floats | complexes | integers | quantized | DType::boolean | DType::string;
  for (bool is_common = dice_.percent(60);; is_common = is_common && dice_.percent(80)) {
    const DType dtype = is_common ? dice_.among(common_types) : static_cast<DType>(dice_.below(32));
    if ((allowed.empty() ? any : allowed).contains(dtype)) return dtype;
  }
}

int64_t OddValues::size() {
  constexpr int64_t max_size = 70;
  return theme_.rank() > 0 && dice_.percent(70) ? std::min(dice_.among(theme_.dims()), max_size) : 1 + dice_.below(4);
}

Shape OddValues::shape(bool of_integers) {
  const int64_t rank = theme_.rank();
  const std::span<const int64_t> dims(theme_.dims());
  if (dice_.percent(of_integers ? 10 : 35)) return theme_;
  switch (dice_.below(of_integers ? 10 : 8)) {
    case 0:
    case 1:
      return {};
    case 2:
    case 3:
      return {size()};
    case 4:
      return {size(), size()};
    case 5:
      return Shape(dims.first(dice_.below(rank + 1)));
    case 6:
      return Shape(dims.last(dice_.below(rank + 1)));
    case 7:
      return new_theme(dice_);
    case 8:
      return {dice_.pick<int64_t>({rank, rank, 2})};
    default:
      return dice_.pick<Shape>({{rank, 2}, {size(), rank}, {size(), 1}, {size(), 2}});
  }
}

int64_t OddValues::integer() { return dice_.percent(50) ? size() : dice_.pick({0, 0, 1, 1, 1, 2, -1}); }

int64_t OddValues::odd_integer() {
  if (dice_.percent(40)) return dice_.pick({-1, -2, -5, 0, 0, 5, 17, 127, 128, 256});
  return dice_.pick<int64_t>({Int32::max(), Int32::min(), int64_t{1} << 31, (int64_t{1} << 32) + 1, int64_t{1} << 62,
                              Int64::max(), Int64::max() - 1, Int64::min()});
}

double OddValues::odd_real() {
  return dice_.pick<double>({0, -0.0, -1, 1, 1e-30, 1e10, -1e10, 1e19, Float::max(), Float::lowest(),
                             Float::denorm_min(), Float::infinity(), -Float::infinity(), Float::quiet_NaN()});
}

std::string OddValues::text() { return dice_.percent(25) ? "" : dice_.among(words); }

std::string OddValues::text_for(const AttrDef& def) {
  return def.allowed_strings.empty() ? text() : dice_.among(def.allowed_strings);
}

std::vector<int64_t> OddValues::integers_for(size_t count) {
  std::vector<int64_t> values(count);
  const int64_t pattern = dice_.below(7);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const bool is_inner = i > 0 && i + 1 < std::ssize(values);
    const std::array choices{int64_t{0}, int64_t{1}, i, i < theme_.rank() ? theme_.dims()[i] : 1, is_inner ? size() : 1,
                             size(),     integer()};
    values[i] = choices[pattern];
  }
  return values;
}

Tensor OddValues::tensor(DType dtype, const Shape& shape) {
  if ((floats | complexes).contains(dtype)) return random_tensor(dtype, shape, dice_.bits(), dice_.pick({-1, 0, 0}), 1);
  Tensor tensor = Tensor::zeros(dtype, shape);
  if (dtype == DType::string) std::ranges::generate(tensor.values<std::string>(), [&] { return text(); });
  if (dtype == DType::boolean) std::ranges::generate(tensor.values<bool>(), [&] { return dice_.percent(50); });
  if (holds_integers(dtype)) {
    int64_t index = 0;
    for (const int64_t value : integers_for(tensor.size())) set_integer(tensor, index++, value);
  }
  return tensor;
}

Shape OddValues::changed(const Shape& shape) {
  Dims dims = shape.dims();
  if (dims.empty() || dice_.percent(15)) {
    dims.push_back(dice_.pick({0, 1, 1, 2}));
  } else if (dice_.percent(20)) {
    dims.erase(dice_.below(dims.size()));
  } else if (shape.size() == 0 && dice_.percent(60)) {
    // An empty tensor's other sizes cost nothing, and can be of any length.
    dice_.among(dims) = dice_.pick<int64_t>({Int32::max(), int64_t{1} << 32, int64_t{1} << 40});
  } else {
    dice_.among(dims) = dice_.pick<int64_t>({0, 0, 1, size(), size(), size() + 1, 17});
  }
  return is_small(dims) ? dims : shape;
}

/// No byte that it puts in can make a path leave its folder.
void OddValues::damage(std::string& text) {
  if (text.empty() || dice_.percent(15)) return text.resize(dice_.below(text.size() + 1));
  constexpr size_t header_bytes = 48;
  const int64_t at = dice_.below(dice_.percent(50) ? std::min(text.size(), header_bytes) : text.size());
  text[at] = dice_.pick({'\0', '\1', '\2', '\x10', '\x7f', '\x80', '\xff', '"', ',', '9', 'z'});
}

Tensor OddValues::changed(const Tensor& old) {
  const DType dtype = old.dtype();
  if (old.size() == 0 || dice_.percent(25)) return refitted(old, dtype, changed(old.shape()));
  const bool is_real = (floats | complexes).contains(dtype);
  if (dtype == DType::string && dice_.percent(70)) {
    Tensor tensor = old.copy();
    const std::span<std::string> texts = tensor.values<std::string>();
    damage(dice_.among(texts));
    return tensor;
  }
  if (dice_.percent(20) || (!is_real && !holds_integers(dtype))) return tensor(dtype, old.shape());
  Tensor tensor = old.copy();
  const int64_t first = dice_.percent(20) ? 0 : dice_.below(old.size());
  const int64_t end = dice_.percent(25) ? old.size() : first + 1;
  const int64_t whole = dice_.percent(60) ? odd_integer() : integer();
  const double real = odd_real();
  for (int64_t i = first; i < end; ++i) is_real ? set_real(tensor, i, real) : set_integer(tensor, i, whole);
  return tensor;
}

Shape OddValues::partial_shape() {
  if (dice_.percent(15)) return Shape::unknown_rank();
  Dims dims = dice_.percent(50) ? Dims() : shape(false).dims();
  if (!dims.empty() && dice_.percent(25)) dice_.among(dims) = dice_.pick<int64_t>({unknown, unknown, 0, Int32::max()});
  return dims;
}

AttrValue OddValues::attribute(const AttrDef& def, std::optional<int64_t> length) {
  const auto real = [&] { return dice_.pick({0.5F, 1.0F, 1.0F, 0.1F, 1.5F, 2.0F}); };
  const auto function = [&] { return FunctionName{dice_.among(odd_functions)}; };
  const auto some_tensor = [&] { return tensor(dtype({}), shape(false)); };
  const auto list = [&](const auto& item, int64_t usual) {
    std::vector<decltype(item())> items;
    const int64_t count =
        length.value_or(std::max(def.minimum.value_or(0), dice_.percent(70) ? usual : dice_.below(4)));
    while (std::ssize(items) < count) items.push_back(item());
    return AttrValue(std::move(items));
  };
  const std::string& kind = def.kind;
  if (kind == "int") return std::max(integer(), def.minimum.value_or(Int64::min()));
  if (kind == "float") return real();
  if (kind == "bool") return dice_.percent(50);
  if (kind == "string") return text_for(def);
  if (kind == "type") return dtype(def.allowed_types);
  if (kind == "shape") return partial_shape();
  if (kind == "tensor") return some_tensor();
  if (kind == "func") return function();
  if (kind == "list(int)") {
    const int64_t count = dice_.percent(60) ? theme_.rank() : dice_.below(9);
    return integers_for(length.value_or(std::max(count, def.minimum.value_or(0))));
  }
  if (kind == "list(float)") return list(real, dice_.pick({1, 2, 4}));
  if (kind == "list(bool)") return list([&] { return dice_.percent(50); }, 1);
  if (kind == "list(string)") return list([&] { return text_for(def); }, 1);
  if (kind == "list(shape)") return list([&] { return partial_shape(); }, 1);
  if (kind == "list(tensor)") return list(some_tensor, 1);
  if (kind == "list(func)") return list(function, 2);
  // The functions take int64, so that is what they, datasets and iterators can agree on.
  const bool takes_int64 = def.allowed_types.empty() || def.allowed_types.contains(DType::int64);
  const int64_t usual = def.name.ends_with("rguments") || def.name.ends_with("_args") ? 0 : 1;
  return list([&] { return takes_int64 && dice_.percent(70) ? DType::int64 : dtype(def.allowed_types); }, usual);
}

AttrValue OddValues::changed(const AttrDef& def, const AttrValue& value) {
  if (dice_.percent(45)) return attribute(def);
  const auto with_item = [&](auto items, auto item) {
    if (!items.empty()) dice_.among(items) = item;
    return AttrValue(std::move(items));
  };
  if (value.as<int64_t>()) return odd_integer();
  if (value.as<float>()) return static_cast<float>(odd_real());
  if (const auto* items = value.as<std::vector<int64_t>>()) {
    return with_item(*items, dice_.percent(60) ? odd_integer() : integer());
  }
  if (const auto* items = value.as<std::vector<float>>()) return with_item(*items, static_cast<float>(odd_real()));
  return attribute(def);
}

Tensor refitted(const Tensor& tensor, DType dtype, const Shape& shape) {
  Tensor result =
      (floats | complexes).contains(dtype) ? random_tensor(dtype, shape, 1, 0, 1) : Tensor::zeros(dtype, shape);
  for (int64_t i = 0; i < result.size() && tensor.size() > 0; ++i) {
    const Tensor element = tensor.view(i % tensor.size(), {});
    if (dtype == tensor.dtype()) {
      copy_elements(dtype, element.data(), result.view(i, {}).data(), 1);
    } else if (holds_integers(dtype) && signed_integers.contains(tensor.dtype())) {
      set_integer(result, i, element.as_index());
    }
  }
  return result;
}

}  // namespace runnel
