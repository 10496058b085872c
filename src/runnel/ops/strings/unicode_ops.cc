// Ops that know about Unicode. UTF-8 and ASCII need only ICU's macros; its library is loaded when more is asked for.

#include <dlfcn.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/uscript.h>
#include <unicode/ustring.h>
#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

// ICU is 33 MB, which a program that never needs it should not have to ship or map.
void* icu_symbol(const char* name) {
  static constexpr const char* file = "libicuuc.so." U_ICU_VERSION_SHORT;
  static void* const library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
  void* const symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) throw Unavailable("this op needs {} from {}, which cannot be loaded. Install ICU.", name, file);
  return symbol;
}

// ICU's headers rename each function to one with the version in its name, so the argument is expanded first.
#define RUNNEL_QUOTE(name) #name
#define RUNNEL_ICU(function) reinterpret_cast<decltype(&(function))>(icu_symbol(RUNNEL_QUOTE(function)))

struct Icu {
  decltype(&ucnv_open) open = RUNNEL_ICU(ucnv_open);
  decltype(&ucnv_close) close = RUNNEL_ICU(ucnv_close);
  decltype(&ucnv_reset) reset = RUNNEL_ICU(ucnv_reset);
  decltype(&ucnv_getNextUChar) next_character = RUNNEL_ICU(ucnv_getNextUChar);
  decltype(&ucnv_setToUCallBack) set_callback = RUNNEL_ICU(ucnv_setToUCallBack);
  UConverterToUCallback substitute = RUNNEL_ICU(UCNV_TO_U_CALLBACK_SUBSTITUTE);
  decltype(&u_strToLower) to_lower = RUNNEL_ICU(u_strToLower);
  decltype(&u_strToUpper) to_upper = RUNNEL_ICU(u_strToUpper);
  decltype(&uscript_getScript) script_of = RUNNEL_ICU(uscript_getScript);
};

const Icu& icu() {
  static const Icu functions;
  return functions;
}

constexpr UChar32 malformed = -1;
constexpr UChar32 replacement_character = 0xfffd;

/// Is given a code point, or `malformed`, and the byte at which it starts.
template <class Visit>
concept CharacterVisitor = std::invocable<const Visit&, UChar32, int64_t>;

void for_each_utf8_character(std::string_view text, const CharacterVisitor auto& visit) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (int64_t at = 0, length = std::ssize(text); at < length;) {
    const int64_t start = at;
    UChar32 character = 0;
    U8_NEXT(bytes, at, length, character);
    visit(character, start);
  }
}

/// Reads text in any encoding that ICU has. It serves one thread.
class Decoder {
 public:
  explicit Decoder(const std::string& encoding) {
    if (encoding == "UTF-8" || encoding == "utf-8" || encoding == "UTF8" || encoding == "utf8") return;
    UErrorCode status = U_ZERO_ERROR;
    // ICU would take a name with a slash as the path of a file.
    if (encoding.find('/') == std::string::npos) converter_ = icu().open(encoding.c_str(), &status);
    if (!converter_) throw InvalidArgument("there is no encoding {:?}. Use a name such as \"UTF-8\".", encoding);
    icu().set_callback(converter_, note_error, this, nullptr, nullptr, &status);
  }
  ~Decoder() {
    if (converter_) icu().close(converter_);
  }
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  void for_each_character(std::string_view text, const CharacterVisitor auto& visit) {
    if (!converter_) return for_each_utf8_character(text, visit);
    icu().reset(converter_);
    const char* const end = text.data() + text.size();
    for (const char* at = text.data(); at < end;) {
      const int64_t start = at - text.data();
      UErrorCode status = U_ZERO_ERROR;
      saw_error_ = false;
      const UChar32 character = icu().next_character(converter_, &at, end, &status);
      if (U_FAILURE(status)) return visit(malformed, start);
      visit(saw_error_ ? malformed : character, start);
    }
  }

 private:
  static void note_error(const void* decoder, UConverterToUnicodeArgs* args, const char* bytes, int32_t length,
                         UConverterCallbackReason reason, UErrorCode* status) {
    if (reason <= UCNV_IRREGULAR) static_cast<const Decoder*>(decoder)->saw_error_ = true;
    icu().substitute(nullptr, args, bytes, length, reason, status);
  }

  UConverter* converter_ = nullptr;
  mutable bool saw_error_ = false;
};

/// Collects characters in one of the encodings that ops write. It serves one thread.
class Encoder {
 public:
  enum class Form : uint8_t { utf8, utf16, utf32 };

  static Form form_of(const Attrs& attrs) {
    const std::string& encoding = attrs.get<std::string>("output_encoding");
    return encoding == "UTF-8" ? Form::utf8 : encoding == "UTF-16-BE" ? Form::utf16 : Form::utf32;
  }

  explicit Encoder(Form form) : form_(form) {}

  void add(UChar32 character) {
    constexpr size_t first_size = 256;
    if (size_ + U8_MAX_LENGTH > bytes_.size()) bytes_.resize(2 * size_ + first_size);
    uint8_t* const bytes = bytes_.data();
    size_t size = size_;
    const auto add_unit = [&](uint32_t unit) {
      bytes[size++] = static_cast<uint8_t>(unit >> 8);
      bytes[size++] = static_cast<uint8_t>(unit);
    };
    if (form_ != Form::utf16 && U_IS_SURROGATE(character)) character = replacement_character;
    if (form_ == Form::utf8) {
      U8_APPEND_UNSAFE(bytes, size, character);
    } else if (form_ == Form::utf32) {
      add_unit(character >> 16);
      add_unit(character);
    } else if (U16_LENGTH(character) == 1) {
      add_unit(character);
    } else {
      add_unit(U16_LEAD(character));
      add_unit(U16_TRAIL(character));
    }
    size_ = size;
  }
  /// Gives what was added, and starts again.
  void finish(std::string& text) {
    assign_text(text, {reinterpret_cast<const char*>(bytes_.data()), std::exchange(size_, 0)});
  }

 private:
  Form form_;
  std::vector<uint8_t> bytes_;
  size_t size_ = 0;
};

/// What to do about a character that is not wanted.
class ErrorPolicy {
 public:
  explicit ErrorPolicy(const Attrs& attrs)
      : is_strict_(attrs.get<std::string>("errors") == "strict"),
        drops_(attrs.get<std::string>("errors") == "ignore"),
        replaces_controls_(attrs.get_or("replace_control_characters", false)),
        replacement_(attrs.get<int64_t>("replacement_char")) {
    if (replacement_ < 0 || replacement_ > UCHAR_MAX_VALUE) {
      throw InvalidArgument("replacement_char {} is not a code point", replacement_);
    }
  }

  bool is_unwanted(UChar32 character) const { return character < (replaces_controls_ ? ' ' : 0); }

  /// The character, its replacement, or nothing if it is dropped.
  std::optional<UChar32> apply(UChar32 character) const {
    if (!is_unwanted(character)) return character;
    if (is_strict_ && character < 0) throw InvalidArgument("the input is malformed, and errors is \"strict\"");
    if (drops_) return std::nullopt;
    return static_cast<UChar32>(replacement_);
  }

 private:
  bool is_strict_;
  bool drops_;
  bool replaces_controls_;
  int64_t replacement_;
};

void decode_rule(ShapeContext& c) {
  const int64_t count = c.shape(0).size();
  c.set_output(0, {count == unknown ? unknown : count + 1});
  for (int i = 1; i < c.output_count(); ++i) c.set_output(i, {unknown});
}

Kernel decode_kernel(const Attrs& attrs) {
  return [policy = ErrorPolicy(attrs), encoding = attrs.get<std::string>("input_encoding")](KernelContext& c) {
    Decoder decoder(encoding);
    std::vector<int64_t> splits{0};
    std::vector<int32_t> characters;
    std::vector<int64_t> starts;
    const bool gives_starts = c.output_count() > 2;
    for (const std::string& text : c.input(0).values<std::string>()) {
      decoder.for_each_character(text, [&](UChar32 read, int64_t start) {
        const std::optional<UChar32> character = policy.apply(read);
        if (character) characters.push_back(*character);
        if (character && gives_starts) starts.push_back(start);
      });
      splits.push_back(std::ssize(characters));
    }
    c.set_output(0, Tensor::from_indices(c.output_dtype(0), splits, {std::ssize(splits)}));
    c.set_output(1, Tensor::from<int32_t>(characters, {std::ssize(characters)}));
    if (gives_starts) c.set_output(2, Tensor::from<int64_t>(starts, {std::ssize(starts)}));
  };
}

Kernel transcode_kernel(const Attrs& attrs) {
  return [policy = ErrorPolicy(attrs), encoding = attrs.get<std::string>("input_encoding"),
          form = Encoder::form_of(attrs)](KernelContext& c) {
    const std::span<const std::string> texts = c.input(0).values<std::string>();
    const std::span<std::string> results = output_to_overwrite(c);
    const auto transcode = [&](int64_t first, int64_t last) {
      Decoder decoder(encoding);
      Encoder encoder(form);
      for (int64_t i = first; i < last; ++i) {
        decoder.for_each_character(texts[i], [&](UChar32 read, int64_t /*start*/) {
          // Here, unlike in decoding, an unwanted control character is an error to the strict policy.
          if (const auto character = policy.apply(policy.is_unwanted(read) ? malformed : read)) encoder.add(*character);
        });
        encoder.finish(results[i]);
      }
    };
    if (texts.empty()) transcode(0, 0);  // The encoding must still exist.
    c.pool().for_ranges(std::ssize(texts), TextCost{.each = 50, .per_byte = 10}.typical(texts), transcode);
  };
}

void encode_rule(ShapeContext& c) {
  c.with_rank(0, 1, "input_values");
  const int64_t splits = c.with_rank(1, 1, "input_splits")[0];
  if (splits == 0) throw InvalidArgument("input_splits is empty, and must start with 0");
  c.set_output(0, {splits == unknown ? unknown : splits - 1});
}

void encode_row(std::span<const int32_t> values, const ErrorPolicy& policy, Encoder& encoder) {
  for (size_t at = 0; at < values.size(); ++at) {
    UChar32 value = values[at];
    if (const auto character = policy.apply(value >= 0 && U_IS_UNICODE_CHAR(value) ? value : malformed)) {
      encoder.add(*character);
    } else if (value >= 0 && value <= UCHAR_MAX_VALUE) {
      // To TensorFlow, ignoring a surrogate or a noncharacter means writing it, and a pair becomes one character.
      if (U_IS_LEAD(value) && at + 1 < values.size() && U_IS_TRAIL(values[at + 1])) {
        value = U16_GET_SUPPLEMENTARY(value, values[at + 1]);
        ++at;
      }
      encoder.add(value);
    }
  }
}

Kernel encode_kernel(const Attrs& attrs) {
  return [policy = ErrorPolicy(attrs), form = Encoder::form_of(attrs)](KernelContext& c) {
    const std::span<const int32_t> values = c.input(0).values<int32_t>();
    const Dims splits = c.input(1).as_indices();
    check_row_splits(splits, std::ssize(values));
    const std::span<std::string> texts = output_to_overwrite(c);
    c.pool().for_ranges(std::ssize(texts), 50 + 10 * mean_row_length(splits), [&](int64_t first, int64_t last) {
      Encoder encoder(form);
      for (int64_t row = first; row < last; ++row) {
        encode_row(values.subspan(splits[row], splits[row + 1] - splits[row]), policy, encoder);
        encoder.finish(texts[row]);
      }
    });
  };
}

void script_kernel(KernelContext& c) {
  const std::span<const int32_t> characters = c.input(0).values<int32_t>();
  const std::span<int32_t> scripts = c.output(0).values<int32_t>();
  c.pool().for_ranges(std::ssize(characters), 20, [&](int64_t first, int64_t last) {
    const auto script_of = icu().script_of;
    for (int64_t i = first; i < last; ++i) {
      UErrorCode status = U_ZERO_ERROR;
      const int32_t script = script_of(characters[i], &status);
      scripts[i] = U_FAILURE(status) ? -1 : script;
    }
  });
}

void change_ascii_case(std::string_view text, bool upper, std::string& result) {
  constexpr uint64_t letters = 26;
  const uint64_t first = upper ? 'a' : 'A';
  // Adding to the low seven bits of a byte carries into its top bit if they have reached a bound.
  const auto changed = [&](uint64_t word) {
    const uint64_t from_first = (word & ~high_bits) + (0x80 - first) * low_bits;
    const uint64_t past_last = from_first - letters * low_bits;
    return word ^ (from_first & ~past_last & ~word & high_bits) >> 2;
  };
  char* const to = resize_to_overwrite(result, text.size());
  // The last piece overlaps the one before it, so that no tail is left.
  const auto change_in_pieces = [&](size_t piece) __attribute__((always_inline)) {
    const auto change_at = [&](size_t at) __attribute__((always_inline)) {
      uint64_t word = 0;
      std::memcpy(&word, text.data() + at, piece);
      word = changed(word);
      std::memcpy(to + at, &word, piece);
    };
    for (size_t at = 0; at + piece < text.size(); at += piece) change_at(at);
    change_at(text.size() - piece);
  };
  if (text.size() > word_bytes) {
    change_in_pieces(word_bytes);
  } else if (text.size() > word_bytes / 2) {
    change_in_pieces(word_bytes / 2);
  } else if (!text.empty()) {
    change_in_pieces(1);
  }
}

void change_unicode_case(std::string_view text, bool upper, std::string& result) {
  constexpr size_t most_growth = 3;  // No character's other case is longer than three.
  if (text.size() > INT32_MAX / most_growth) throw InvalidArgument("a string of {} bytes is too long", text.size());
  std::u16string units(text.size(), 0);
  int32_t count = 0;
  for_each_utf8_character(text, [&](UChar32 character, int64_t /*start*/) {
    U16_APPEND_UNSAFE(units, count, character < 0 ? replacement_character : character);
  });
  std::u16string changed(count * most_growth, 0);
  UErrorCode status = U_ZERO_ERROR;
  const int32_t length = (upper ? icu().to_upper : icu().to_lower)(changed.data(), static_cast<int32_t>(changed.size()),
                                                                   units.data(), count, "", &status);
  if (U_FAILURE(status)) throw Internal("ICU cannot change the case of {:?}", text);
  Encoder encoder(Encoder::Form::utf8);
  for (int32_t at = 0; at < length;) {
    UChar32 character = 0;
    U16_NEXT_UNSAFE(changed, at, character);
    encoder.add(character);
  }
  encoder.finish(result);
}

Kernel case_kernel(const Attrs& attrs, bool upper) {
  const std::string& encoding = attrs.get<std::string>("encoding");
  if (!encoding.empty() && encoding != "utf-8") {
    throw InvalidArgument("the encoding must be \"utf-8\", or empty for ASCII, not {:?}", encoding);
  }
  return [upper, is_utf8 = !encoding.empty()](KernelContext& c) {
    const TextCost cost{.each = 30, .per_byte = is_utf8 ? 10.0 : 1.0};
    write_for_strings<std::string>(c, cost, [&](std::string_view text, std::string& result) {
      is_utf8 && !is_ascii(text) ? change_unicode_case(text, upper, result) : change_ascii_case(text, upper, result);
    });
  };
}

}  // namespace

OpTable unicode_ops() {
  return {string_op("StringLower", keep_first_shape, [](const Attrs& attrs) { return case_kernel(attrs, false); }),
          string_op("StringUpper", keep_first_shape, [](const Attrs& attrs) { return case_kernel(attrs, true); }),
          string_op("UnicodeDecode", decode_rule, decode_kernel),
          string_op("UnicodeDecodeWithOffsets", decode_rule, decode_kernel),
          string_op("UnicodeEncode", encode_rule, encode_kernel),
          string_op("UnicodeScript", keep_first_shape, plain_kernel(script_kernel)),
          string_op("UnicodeTranscode", keep_first_shape, transcode_kernel)};
}

}  // namespace runnel
