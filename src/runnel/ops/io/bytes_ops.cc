// Ops that make numbers of strings, and strings of whole tensors.

#include <algorithm>

#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/ops/strings/numbers.h"
#include "runnel/ops/strings/string_maps.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

void to_number_kernel(KernelContext& c) {
  dispatch<Types<float, double, int32_t, int64_t, uint32_t, uint64_t>>(
      c.output_dtype(0), [&]<class T>() { map_strings<T>(c, {.each = 60}, parse_number<T>); });
}

int64_t elements_in(int64_t bytes, DType dtype) {
  const auto width = static_cast<int64_t>(size_of(dtype));
  if (bytes % width != 0) throw InvalidArgument("{} bytes do not make whole {} elements of {}", bytes, dtype, width);
  return bytes / width;
}

/// Gives a row for each string, of its first `length` bytes and then zeros.
void decode_rows(KernelContext& c, int64_t length, std::endian order) {
  const std::span<const std::string> texts = c.input(0).values<std::string>();
  const Shape shape = concatenate(c.input(0).shape(), {elements_in(length, c.output_dtype(0))});
  Tensor& output = c.output_shape(0).is_known() ? c.output(0) : c.allocate_output(0, shape);
  char* rows = static_cast<char*>(output.data());
  c.pool().for_ranges(std::ssize(texts), 10 + length / 8, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      char* end = std::copy_n(texts[i].data(), std::min(length, std::ssize(texts[i])), rows + i * length);
      std::fill(end, rows + (i + 1) * length, 0);
    }
    Tensor written = output.view(first * shape[-1], {(last - first) * shape[-1]});
    normalize_elements(written, order);
  });
}

std::endian byte_order(const Attrs& attrs) {
  return attrs.get<bool>("little_endian") ? std::endian::little : std::endian::big;
}

void raw_rule(ShapeContext& c) { c.set_output(0, concatenate(c.shape(0), {unknown})); }

Kernel raw_kernel(const Attrs& attrs) {
  return [order = byte_order(attrs)](KernelContext& c) {
    const std::span<const std::string> texts = c.input(0).values<std::string>();
    const int64_t length = texts.empty() ? 0 : std::ssize(texts[0]);
    for (size_t i = 0; i < texts.size(); ++i) {
      if (std::ssize(texts[i]) == length) continue;
      throw InvalidArgument("string {} has {} bytes and the first has {}. Use DecodePaddedRaw for lengths that differ.",
                            i, texts[i].size(), length);
    }
    decode_rows(c, length, order);
  };
}

void padded_rule(ShapeContext& c) {
  c.with_rank(1, 0, "fixed_length");
  const std::optional<int64_t> length = c.index(1);
  if (length && *length <= 0) throw InvalidArgument("fixed_length must be positive, not {}", *length);
  c.set_output(0, concatenate(c.shape(0), {length ? elements_in(*length, c.output_dtype(0)) : unknown}));
}

Kernel padded_kernel(const Attrs& attrs) {
  return [order = byte_order(attrs)](KernelContext& c) { decode_rows(c, c.input(1).as_index(), order); };
}

void parse_tensor_kernel(KernelContext& c) {
  Tensor tensor = parse_tensor(c.input(0).item<std::string>());
  if (tensor.dtype() != c.output_dtype(0)) {
    throw InvalidArgument("the serialized tensor is of {}, but out_type is {}", tensor.dtype(), c.output_dtype(0));
  }
  c.set_output(0, std::move(tensor));
}

void serialize_tensor_kernel(KernelContext& c) { c.set_output(0, scalar(serialize_tensor(c.input(0)))); }

}  // namespace

OpTable bytes_ops() {
  return {
      string_op("StringToNumber", keep_first_shape, plain_kernel(to_number_kernel)),
      string_op("DecodeRaw", raw_rule, raw_kernel), string_op("DecodePaddedRaw", padded_rule, padded_kernel),
      string_op(
          "ParseTensor", [](ShapeContext& c) { c.with_rank(0, 0, "serialized"); }, plain_kernel(parse_tensor_kernel)),
      string_op(
          "SerializeTensor", [](ShapeContext& c) { c.set_output(0, {}); }, plain_kernel(serialize_tensor_kernel))};
}

}  // namespace runnel
