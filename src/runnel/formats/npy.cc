// A file is a magic string, a version, a Python dictionary that describes the array, and then the elements.

#include "runnel/formats/npy.h"

#include <algorithm>
#include <array>

#include "runnel/base/file.h"
#include "runnel/base/memory.h"
#include "runnel/base/text.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/formats/npy_source.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/graph/value_info.h"

namespace runnel {
namespace {

constexpr size_t version_bytes = 2;
constexpr size_t unicode_bytes = 4;
constexpr uint32_t max_header_bytes = 1 << 20;  // NumPy reads 10,000 unless it is told otherwise.

/// NumPy's code for a type is one of these letters, and then its size in bytes.
constexpr std::array<std::pair<char, DTypeSet>, 5> kinds{{{'b', DType::boolean},
                                                          {'i', signed_integers},
                                                          {'u', unsigned_integers},
                                                          {'f', DType::float16 | DType::float32 | DType::float64},
                                                          {'c', complexes}}};

/// Empty if NumPy has no such type.
std::string type_code(DType dtype) {
  for (const auto& [letter, dtypes] : kinds) {
    if (dtypes.contains(dtype)) return fmt::format("{}{}", letter, size_of(dtype));
  }
  return {};
}

struct Header {
  DType dtype = DType::invalid;
  std::endian byte_order = std::endian::little;
  int64_t element_bytes = 0;
  bool is_unicode = false;
  bool fortran_order = false;
  Shape shape;
};

/// Takes a source's bytes in order, and never asks it for more than it has.
class Cursor {
 public:
  explicit Cursor(const NpySource& source) : source_(source) {}

  uint64_t left() const { return source_.size - offset_; }
  void check_holds(uint64_t count) const {
    if (count <= left()) return;
    throw DataLoss("'{}' is cut off: it has {} bytes, and {} are needed from byte {}. Copy or save it again.",
                   source_.name, source_.size, count, offset_);
  }
  void read(std::span<std::byte> bytes) {
    check_holds(bytes.size());
    source_.read(offset_, bytes);
    offset_ += bytes.size();
  }
  std::string take(size_t count) {
    std::string bytes(count, '\0');
    read(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  }

 private:
  const NpySource& source_;
  uint64_t offset_ = 0;
};

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// The dictionary's text from the value of `key` on.
std::string_view value_of(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', std::min(dictionary.find(key), dictionary.size()));
  if (colon == std::string_view::npos) throw InvalidArgument("its header has no '{}'", key);
  return without_spaces(dictionary.substr(colon + 1));
}

void parse_type(std::string_view value, Header& header) {
  if (!value.starts_with('\'') && !value.starts_with('"')) {
    throw InvalidArgument("it holds records. Save each field in a file of its own.");
  }
  std::string_view code = value.substr(1, value.find(value[0], 1) - 1);
  if (code.starts_with('>')) header.byte_order = std::endian::big;
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  if (code.starts_with('O')) {
    throw InvalidArgument("it holds Python objects. Save numbers, or strings made with astype(str) or astype(bytes).");
  }
  header.is_unicode = code.starts_with('U');
  const int64_t length = code.empty() ? 0 : parse_integer<int32_t>(code.substr(1)).value_or(0);
  header.element_bytes = length * static_cast<int64_t>(header.is_unicode ? unicode_bytes : 1);
  if (length > 0 && (header.is_unicode || code.starts_with('S'))) header.dtype = DType::string;
  for (auto number = static_cast<int>(DType::float32); length > 0 && number <= static_cast<int>(DType::uint64);
       ++number) {
    if (type_code(dtype_from_number(number)) == code) header.dtype = dtype_from_number(number);
  }
  if (header.dtype == DType::invalid) {
    throw InvalidArgument("Runnel has no type for NumPy's {:?}. Convert it with astype before saving.", code);
  }
}

Shape parse_shape(std::string_view value) {
  const size_t end = value.find(')');
  if (!value.starts_with('(') || end == std::string_view::npos) throw InvalidArgument("its shape is not a tuple");
  std::vector<std::string_view> items = split_text(value.substr(1, end - 1), ',');
  if (without_spaces(items.back()).empty()) items.pop_back();
  Dims dims;
  for (std::string_view item : items) {
    item = without_spaces(item);
    if (item.ends_with('L')) item.remove_suffix(1);  // Python 2's long integers.
    dims.push_back(parse_integer<int64_t>(item).value_or(unknown));
    if (dims.back() < 0) throw InvalidArgument("its shape has {:?} for a size", item);
  }
  return dims;
}

Header read_header(Cursor& file) {
  const std::string start = file.take(std::min<uint64_t>(file.left(), npy_magic.size()));
  if (start.starts_with("PK")) throw InvalidArgument("it is an .npz archive. Save one array with numpy.save.");
  if (!npy_magic.starts_with(start)) throw InvalidArgument("it is not a .npy file. Make one with numpy.save.");
  const int version = static_cast<uint8_t>(file.take(version_bytes)[0]);
  if (version < 1 || version > 3) throw InvalidArgument("its format has version {}, not 1, 2 or 3", version);

  const size_t length_bytes = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
  uint32_t length = 0;
  file.read(std::as_writable_bytes(std::span(&length, 1)).first(length_bytes));
  file.check_holds(length);
  if (length > max_header_bytes)
    throw InvalidArgument("its header has {} bytes, of {} at most", length, max_header_bytes);
  const std::string dictionary = file.take(length);

  Header header;
  parse_type(value_of(dictionary, "descr"), header);
  header.shape = parse_shape(value_of(dictionary, "shape"));
  const std::string_view order = value_of(dictionary, "fortran_order");
  header.fortran_order = order.starts_with("True");
  if (!header.fortran_order && !order.starts_with("False")) throw InvalidArgument("its header has no axis order");
  return header;
}

void append_utf8(std::string& text, uint32_t code_point) {
  if (code_point > 0x10ffff) throw InvalidArgument("{:#x} is not a Unicode character", code_point);
  constexpr std::array<uint32_t, 4> first_byte_marks{0, 0xc0, 0xe0, 0xf0};
  const int more_bytes = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  text += static_cast<char>(first_byte_marks[more_bytes] | code_point >> (6 * more_bytes));
  for (int byte = more_bytes - 1; byte >= 0; --byte)
    text += static_cast<char>(0x80 | (code_point >> (6 * byte) & 0x3f));
}

/// `cells` has a row of characters, padded with zeros, for each string.
Tensor strings_from_cells(const Tensor& cells, const Header& header) {
  Tensor strings(DType::string, header.shape);
  int64_t row = 0;
  for (std::string& text : strings.values<std::string>()) {
    const Tensor cell = cells.rows(row, row + 1);
    if (header.is_unicode) {
      for (const uint32_t code_point : cell.values<uint32_t>()) append_utf8(text, code_point);
    } else {
      text = as_text(cell.bytes());
    }
    text.resize(text.find_last_not_of('\0') + 1);
    ++row;
  }
  return strings;
}

/// The elements in the file's order.
Tensor read_elements(Cursor& file, const Header& header) {
  TensorSpec stored{header.dtype, header.shape};
  if (header.dtype == DType::string) {
    stored.dtype = header.is_unicode ? DType::uint32 : DType::uint8;
    stored.shape = {header.shape.size(), header.element_bytes / static_cast<int64_t>(size_of(stored.dtype))};
  }
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(stored.shape.size(), size_of(stored.dtype), &bytes)) bytes = UINT64_MAX;
  file.check_holds(bytes);
  if (const uint64_t extra = file.left() - bytes) {
    throw InvalidArgument("{} bytes follow its {}{} array. Save one array to a file.", extra, header.dtype,
                          header.shape);
  }
  Tensor elements(stored.dtype, stored.shape);
  file.read(elements.bytes());
  normalize_elements(elements, header.byte_order);
  return header.dtype == DType::string ? strings_from_cells(elements, header) : elements;
}

Tensor from_fortran_order(const Tensor& stored) {
  Strided layout;
  int64_t stride = 1;
  for (const int64_t size : stored.shape()) {
    layout.strides.push_back(stride);
    stride *= size;
  }
  Tensor tensor(stored.dtype(), stored.shape());
  const StridedCopy copy(stored.dtype(), stored.shape(), layout, dense_layout(stored.shape()));
  copy(stored.data(), tensor.data(), ThreadPool::serial());
  return tensor;
}

std::string header_for(std::string_view code, const Shape& shape) {
  constexpr size_t alignment = 64;
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string dictionary = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", code, sizes);
  constexpr size_t start_bytes = npy_magic.size() + version_bytes + sizeof(uint16_t);
  dictionary.resize(round_up(start_bytes + dictionary.size() + 1, alignment) - start_bytes, ' ');
  dictionary.back() = '\n';
  const auto length = static_cast<uint16_t>(dictionary.size());  // Even `max_rank` sizes fit.
  return std::string(npy_magic).append({1, 0}).append(as_text(std::as_bytes(std::span(&length, 1)))).append(dictionary);
}

void write_strings(const std::string& path, const Tensor& tensor) {
  const std::span<const std::string> strings = tensor.values<std::string>();
  size_t width = 1;
  for (const std::string& text : strings) width = std::max(width, text.size());
  std::string cells;
  cells.reserve(width * strings.size());
  for (const std::string& text : strings) cells.append(text).append(width - text.size(), '\0');
  write_file(path, {header_for(fmt::format("S{}", width), tensor.shape()), cells});
}

}  // namespace

Tensor read_npy_from(const NpySource& source) {
  Cursor file(source);
  try {
    const Header header = read_header(file);
    const Tensor stored = read_elements(file, header);
    return header.fortran_order && stored.size() > 0 ? from_fortran_order(stored) : stored;
  } catch (const DataLoss&) {
    throw;  // It names the file already.
  } catch (...) {
    rethrow_with_context(fmt::format("cannot read '{}'", source.name));
  }
}

Tensor read_npy(const std::string& path) {
  const InputFile file(path);
  const auto read = [&](uint64_t offset, std::span<std::byte> bytes) { file.read(offset, bytes); };
  return read_npy_from({path, file.size(), read});
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return write_strings(path, tensor);
  if (tensor.dtype() == DType::bfloat16) {
    Tensor widened(DType::float32, tensor.shape());
    std::ranges::copy(tensor.values<BFloat16>(), widened.values<float>().begin());
    return write_npy(path, widened);
  }
  const std::string code = type_code(unquantized(tensor.dtype()));
  if (code.empty()) throw InvalidArgument("cannot write '{}': NumPy has no type for {}", path, tensor.dtype());
  write_file(path, {header_for(code, tensor.shape()), as_text(tensor.bytes())});
}

}  // namespace runnel
