#include "runnel/formats/idx.h"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <vector>

namespace runnel {
namespace {

using Bytes = std::vector<uint8_t>;

// Memory grows with the data that is really there, so a damaged header cannot ask for terabytes.
Bytes read_up_to(gzFile file, size_t count) {
  constexpr size_t chunk = size_t{1} << 20;
  Bytes bytes;
  while (bytes.size() < count) {
    const size_t start = bytes.size();
    bytes.resize(start + std::min(chunk, count - start));
    const int got = gzread(file, &bytes[start], static_cast<unsigned>(bytes.size() - start));
    bytes.resize(start + std::max(got, 0));
    if (got <= 0) break;
  }
  int status = Z_OK;
  gzerror(file, &status);
  if (status == Z_ERRNO) throw FailedPrecondition("it cannot be read: {}", std::generic_category().message(errno));
  if (status != Z_OK) throw DataLoss("its compressed data is {}", status == Z_BUF_ERROR ? "cut off" : "damaged");
  return bytes;
}

Bytes read_exactly(gzFile file, size_t count, std::string_view what) {
  Bytes bytes = read_up_to(file, count);
  if (bytes.size() < count) throw DataLoss("it is cut off after {} of the {} bytes of {}", bytes.size(), count, what);
  return bytes;
}

DType element_type(uint8_t code) {
  switch (code) {
    case 0x08:
      return DType::uint8;
    case 0x09:
      return DType::int8;
    case 0x0b:
      return DType::int16;
    case 0x0c:
      return DType::int32;
    case 0x0d:
      return DType::float32;
    case 0x0e:
      return DType::float64;
    default:
      return DType::invalid;
  }
}

Tensor from_big_endian(Bytes bytes, DType dtype, Shape shape) {
  if (const size_t width = size_of(dtype); width > 1) {
    for (size_t start = 0; start < bytes.size(); start += width) {
      std::ranges::reverse(std::span(bytes).subspan(start, width));
    }
  }
  Tensor tensor(dtype, std::move(shape));
  copy_elements(dtype, bytes.data(), tensor.data(), tensor.size());
  return tensor;
}

Shape read_shape(gzFile file, int rank) {
  const Bytes sizes = read_exactly(file, rank * sizeof(uint32_t), "its sizes");
  return from_big_endian(sizes, DType::uint32, {rank}).as_indices();
}

Tensor read_tensor(const std::string& path) {
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  if (!file) {
    const int reason = errno;
    throw_error(reason == EACCES ? Code::permission_denied : Code::not_found, std::generic_category().message(reason));
  }
  const Bytes magic = read_exactly(file.get(), 4, "its header");
  const DType dtype = element_type(magic[2]);
  if (magic[0] != 0 || magic[1] != 0 || dtype == DType::invalid)
    throw DataLoss("it does not start as an IDX file does");
  const Shape shape = read_shape(file.get(), magic[3]);
  const std::string contents = fmt::format("its {}{}", dtype, shape);
  Bytes elements = read_exactly(file.get(), checked_byte_size(dtype, shape), contents);
  if (!read_up_to(file.get(), 1).empty()) throw DataLoss("it has more bytes after {}", contents);
  return from_big_endian(std::move(elements), dtype, shape);
}

}  // namespace

Tensor read_idx(const std::string& path, std::string_view advice) {
  try {
    return read_tensor(path);
  } catch (const Error& error) {
    // Sizes that no tensor can have are damage too.
    const bool has_bad_shape = error.code() == Code::invalid_argument || error.code() == Code::resource_exhausted;
    throw_error(has_bad_shape ? Code::data_loss : error.code(),
                fmt::format("IDX file '{}': {}.{}{}", path, error.message(), advice.empty() ? "" : " ", advice));
  }
}

}  // namespace runnel
