#include "runnel/formats/bulk_reading.h"

#include <algorithm>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/formats/raw_bytes.h"

namespace runnel {
namespace {

constexpr size_t chunk_bytes = 256 << 10;  // Small enough to be still in the cache when it is checked.
constexpr size_t share_bytes = 4 << 20;    // Two huge pages, so that threads seldom fault on the same.

// Neither ISA-L nor any other library in Debian joins two CRC-32Cs; zlib's `crc32_combine` has another polynomial.
// A CRC is a polynomial over GF(2), modulo Castagnoli's, with the constant term in its highest bit.
constexpr uint32_t castagnoli = 0x82f63b78;
constexpr uint32_t constant_term = uint32_t{1} << 31;

uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (uint32_t term = constant_term; term != 0; term >>= 1) {
    if (a & term) product ^= b;
    b = (b >> 1) ^ (b & 1 ? castagnoli : 0);
  }
  return product;
}

/// The CRC of two runs of bytes, one after the other. Each byte of the second multiplies that of the first by x^8.
uint32_t joined_crc(uint32_t first, uint32_t second, uint64_t second_bytes) {
  for (uint32_t power = constant_term >> 8; second_bytes > 0; second_bytes /= 2, power = multiply(power, power)) {
    if (second_bytes % 2 == 1) first = multiply(first, power);
  }
  return first ^ second;
}

std::span<std::byte> piece(std::span<std::byte> bytes, size_t start, size_t most) {
  return bytes.subspan(start, std::min(most, bytes.size() - start));
}

uint32_t read_share(const InputFile& file, uint64_t offset, std::span<std::byte> bytes) {
  uint32_t crc = 0;
  for (size_t done = 0; done < bytes.size(); done += chunk_bytes) {
    const std::span<std::byte> chunk = piece(bytes, done, chunk_bytes);
    file.read(offset + done, chunk);
    crc = crc32c(as_text(chunk), crc);
  }
  return crc;
}

}  // namespace

ThreadPool& pool_for_file(uint64_t bytes, ThreadPool& pool) {
  return bytes >= share_bytes ? pool : ThreadPool::serial();
}

uint32_t read_with_crc(const InputFile& file, uint64_t offset, std::span<std::byte> bytes, ThreadPool& pool) {
  if (bytes.size() <= share_bytes) return read_share(file, offset, bytes);
  const auto share = [&](size_t i) { return piece(bytes, i * share_bytes, share_bytes); };
  std::vector<uint32_t> crcs(ceil_div(bytes.size(), share_bytes));
  pool.run(std::ssize(crcs), [&](int64_t i) { crcs[i] = read_share(file, offset + i * share_bytes, share(i)); });
  uint32_t crc = 0;
  for (size_t i = 0; i < crcs.size(); ++i) crc = joined_crc(crc, crcs[i], share(i).size());
  return crc;
}

}  // namespace runnel
