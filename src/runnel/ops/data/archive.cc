#include "runnel/ops/data/archive.h"

#include <cstring>

#include "runnel/formats/encoded_variant.h"
#include "runnel/formats/messages.h"
#include "runnel/ops/data/dataset.h"
#include "runnel/ops/data/stored_elements.h"

namespace runnel::datasets {
namespace {

constexpr int max_variant_depth = 100;

// These numbers are stored.
enum VariantKind : uint8_t { encoded_kind, elements_kind, files_kind };

int64_t kind_of(const Object* object) {
  const auto* dataset = dynamic_cast<const Dataset*>(object);
  if (!dataset) return encoded_kind;
  return is_of_stored_elements(*dataset) ? files_kind : elements_kind;
}

void transfer_encoded(Archive& archive, Variant& variant) {
  EncodedVariant encoded = archive.is_restoring() ? EncodedVariant() : encode_variant(variant);
  archive(encoded.type_name, encoded.metadata, encoded.tensors);
  if (!archive.is_restoring()) return;
  try {
    variant = decode_variant(std::move(encoded));
  } catch (const InvalidArgument& error) {
    throw DataLoss("the iterator's state is damaged: {}", error.message());
  }
}

/// A dataset within an element, such as a window, is saved as its elements.
void transfer_dataset(Archive& archive, Variant& variant) {
  std::vector<Element> elements;
  std::vector<TensorSpec> specs;
  if (!archive.is_restoring()) {
    const auto& dataset = static_cast<const Dataset&>(*variant.object);
    if (!dataset.source.parts().is_in_memory) {
      throw Unimplemented("an iterator cannot be saved while it holds a {} as an element", dataset.op->name());
    }
    specs = dataset.specs;
    elements.resize(dataset.source.cardinality());
    for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = dataset.source.at(archive.context(), i);
  }
  specs.resize(archive.length(specs.size()));
  for (TensorSpec& spec : specs) archive(spec.dtype, spec.shape);
  archive(elements);
  if (archive.is_restoring()) variant = dataset_of_elements(std::move(elements), std::move(specs)).item<Variant>();
}

}  // namespace

void Archive::check_all_read() const {
  if (!reader_->rest().empty()) throw DataLoss("{} bytes follow the iterator's state", reader_->rest().size());
}

void Archive::bounded(int64_t& number, int64_t limit) {
  transfer(number);
  if (number < 0 || (limit >= 0 && number > limit)) {
    throw DataLoss("the iterator's state holds {} where this dataset allows 0 to {}", number, limit);
  }
}

size_t Archive::length(size_t size) {
  auto number = static_cast<int64_t>(size);
  bounded(number, reader_ ? std::ssize(reader_->rest()) : endless);
  return number;
}

void Archive::expect(std::string_view text) {
  std::string saved(text);
  transfer(saved);
  if (saved != text) throw InvalidArgument("the iterator was saved with a {} where this one has a {}", saved, text);
}

// Saving must not write to what it is given, since other threads may be reading that.

void Archive::transfer(uint64_t& number) {
  if (reader_) {
    number = reader_->varint();
  } else {
    append_varint(bytes_, number);
  }
}

void Archive::transfer(int64_t& number) {
  auto bits = static_cast<uint64_t>(number);
  transfer(bits);
  if (reader_) number = static_cast<int64_t>(bits);
}

void Archive::transfer(bool& flag) {
  int64_t number = flag ? 1 : 0;
  bounded(number, 1);
  if (reader_) flag = number == 1;
}

void Archive::transfer(std::string& text) {
  const size_t size = length(text.size());
  if (reader_) {
    text = reader_->take(size);
  } else {
    bytes_ += text;
  }
}

void Archive::transfer(DType& dtype) {
  int64_t number = dtype == DType::invalid ? 0 : dtype_to_proto(dtype);
  bounded(number, std::numeric_limits<int>::max());
  if (reader_) dtype = number == 0 ? DType::invalid : dtype_from_proto(static_cast<int>(number));
}

void Archive::transfer(Shape& shape) {
  bool has_rank = shape.has_rank();
  Dims dims = shape.dims();
  (*this)(has_rank, dims);
  if (reader_) shape = has_rank ? Shape(dims) : Shape::unknown_rank();
}

void Archive::transfer(Tensor& tensor) {
  DType dtype = tensor.dtype();
  transfer(dtype);
  if (dtype == DType::invalid) return;
  if (dtype == DType::resource) throw Unimplemented("an iterator cannot be saved while it holds a resource");
  Shape shape = tensor.shape();
  transfer(shape);
  if (reader_) {
    const size_t least_bytes = checked_byte_size(dtype, shape) / (is_plain(dtype) ? 1 : size_of(dtype));
    if (least_bytes > reader_->rest().size()) throw DataLoss("the iterator's state is cut off");
    tensor = Tensor(dtype, shape);
  }
  if (dtype == DType::string) {
    for (std::string& text : tensor.values<std::string>()) transfer(text);
  } else if (dtype == DType::variant) {
    for (Variant& variant : tensor.values<Variant>()) transfer(variant);
  } else if (reader_) {
    std::memcpy(tensor.data(), reader_->take(tensor.byte_size()).data(), tensor.byte_size());
    normalize_elements(tensor, std::endian::little);
  } else {
    bytes_ += as_text(tensor.bytes());
  }
}

void Archive::transfer(Variant& variant) {
  if (++depth_ > max_variant_depth) throw ResourceExhausted("variants are nested more than {} deep", max_variant_depth);
  int64_t kind = kind_of(variant.object.get());
  bounded(kind, files_kind);
  if (kind == encoded_kind) {
    transfer_encoded(*this, variant);
  } else if (kind == elements_kind) {
    transfer_dataset(*this, variant);
  } else {
    transfer_stored_elements(*this, variant);
  }
  --depth_;
}

void Archive::transfer(std::exception_ptr& error) {
  int64_t code = 0;
  std::string message;
  if (error) {
    try {
      std::rethrow_exception(error);
    } catch (const Error& thrown) {
      code = static_cast<int64_t>(thrown.code());
      message = thrown.message();
    }
  }
  bounded(code, static_cast<int64_t>(Code::unauthenticated));
  if (code == 0) return;
  transfer(message);
  if (!reader_) return;
  try {
    throw_error(static_cast<Code>(code), message);
  } catch (const Error&) {
    error = std::current_exception();
  }
}

}  // namespace runnel::datasets
