// Ops that decode each string of a tensor: CSV, compressed data and JSON.

#include <algorithm>
#include <atomic>

#include "runnel/formats/csv.h"
#include "runnel/formats/deflate.h"
#include "runnel/formats/message_schema.h"
#include "runnel/ops/io/csv_columns.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

/// Calls `make_decoder()` for each thread's share of the strings of input 0, and its result with each string's index.
template <class MakeDecoder>
void decode_each(KernelContext& c, TextCost cost, const MakeDecoder& make_decoder) {
  const std::span<const std::string> texts = c.input(0).values<std::string>();
  c.pool().for_ranges(std::ssize(texts), cost.typical(texts), [&](int64_t i, int64_t last) {
    auto decode = make_decoder();
    try {
      for (; i < last; ++i) decode(texts[i], i);
    } catch (...) {
      rethrow_with_context(fmt::format("record {}", i));
    }
  });
}

void csv_rule(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) {
    CsvColumns::check_default(c.shape(i + 1), i);
    c.set_output(i, c.shape(0));
  }
}

Kernel csv_kernel(const Attrs& attrs) {
  const CsvFormat format{.delimiter = csv_delimiter(attrs.get<std::string>("field_delim")),
                         .uses_quotes = attrs.get<bool>("use_quote_delim"),
                         .selected = attrs.get<std::vector<int64_t>>("select_cols")};
  format.check();
  const size_t count = attrs.get<std::vector<DType>>("OUT_TYPE").size();
  if (!format.selected.empty() && format.selected.size() != count) {
    throw InvalidArgument("select_cols has {} columns, but there are {} defaults", format.selected.size(), count);
  }
  return [format, na_value = attrs.get<std::string>("na_value")](KernelContext& c) {
    std::vector<Tensor> defaults(c.output_count());
    std::vector<Tensor> outputs(c.output_count());
    for (int i = 0; i < c.output_count(); ++i) {
      defaults[i] = c.input(i + 1);
      outputs[i] = c.output(i);
    }
    const CsvColumns columns(std::move(defaults), na_value);
    decode_each(c, {.each = 30, .per_byte = 10}, [&] {
      return [&, scanner = CsvScanner(format)](std::string_view line, int64_t row) mutable {
        scanner.split(line);
        columns.store(scanner.fields(), outputs, row);
      };
    });
  };
}

/// What one call may inflate its strings to, together. A few megabytes of input can ask for this much.
constexpr int64_t inflated_limit = int64_t{1} << 31;

class StringInflater {
 public:
  StringInflater(Compression format, std::atomic<int64_t>& total) : format_(format), inflater_(format), total_(total) {}

  /// The result is valid until the next call.
  std::string_view inflate(std::string_view compressed) {
    inflater_.reset();
    std::string_view rest = compressed;
    size_t size = 0;
    do {
      if (size == buffer_.size()) buffer_.resize(size + std::clamp(size, least_growth, most_growth));
      const size_t count = inflater_.inflate(rest, std::span(buffer_).subspan(size));
      size += count;
      if ((total_ += static_cast<int64_t>(count)) > inflated_limit) {
        throw ResourceExhausted("the strings inflate to more than {} bytes. Decode fewer at once.", inflated_limit);
      }
    } while (!inflater_.is_damaged() && (!rest.empty() || size == buffer_.size()));
    if (!inflater_.is_between_streams()) {
      throw DataLoss("its {} data is {}.{}", to_string(format_), inflater_.is_damaged() ? "damaged" : "cut off",
                     compression_advice(compressed, format_));
    }
    return {buffer_.data(), size};
  }

 private:
  static constexpr size_t least_growth = size_t{1} << 14;
  static constexpr size_t most_growth = size_t{1} << 26;

  Compression format_;
  Inflater inflater_;
  std::string buffer_;
  std::atomic<int64_t>& total_;
};

Kernel compressed_kernel(const Attrs& attrs) {
  return [format = compression_named(attrs.get<std::string>("compression_type"))](KernelContext& c) {
    if (format == Compression::none) return c.set_output(0, c.input(0));
    const std::span<std::string> output = output_to_overwrite(c);
    std::atomic<int64_t> total = 0;
    decode_each(c, {.each = 3000, .per_byte = 15}, [&] {
      return [&, inflater = std::make_unique<StringInflater>(format, total)](std::string_view bytes, int64_t i) {
        assign_text(output[i], inflater->inflate(bytes));
      };
    });
  };
}

Kernel json_kernel(const Attrs& /*attrs*/) {
  return [schema = std::make_shared<const MessageSchema>("tensorflow.Example")](KernelContext& c) {
    const std::span<std::string> output = c.output(0).values<std::string>();
    decode_each(c, {.each = 50'000, .per_byte = 200},
                [&] { return [&](std::string_view json, int64_t i) { output[i] = schema->from_json(json); }; });
  };
}

}  // namespace

OpTable text_decoding_ops() {
  return {string_op("DecodeCSV", csv_rule, csv_kernel),
          string_op("DecodeCompressed", keep_first_shape, compressed_kernel),
          string_op("DecodeJSONExample", keep_first_shape, json_kernel)};
}

}  // namespace runnel
