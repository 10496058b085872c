// Inputs that are long enough for threads and for loops over whole words, against plain references.

#include <re2/re2.h>

#include <cstdio>
#include <random>

#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/tensor/spare_strings.h"
#include "support/named_ops.h"

namespace runnel {
namespace {

using Texts = std::vector<std::string>;

/// Of every length up to 40 pieces.
Texts random_texts(const Texts& pieces, int count = 600) {
  std::mt19937 random(1);
  Texts texts(count);
  for (int i = 0; i < count; ++i) {
    for (int length = i % 41; length > 0; --length) texts[i] += pieces[random() % pieces.size()];
  }
  return texts;
}

Texts every_byte() {
  Texts bytes;
  for (int byte = 0; byte < 256; ++byte) bytes.emplace_back(1, static_cast<char>(byte));
  return bytes;
}

template <class T>
Tensor vector_of(const std::vector<T>& values) {
  return array_of<T>({std::ssize(values)}, values);
}

template <class T = std::string>
std::vector<T> result_of(std::string_view op, const std::vector<Tensor>& inputs, const Attrs& attrs = {},
                         int output = 0) {
  Eager eager({.threads = 2});
  std::vector<AnyOperand> operands;
  operands.reserve(inputs.size());
  for (const Tensor& input : inputs) operands.push_back(constant(eager, input));
  const Tensor result = apply_op(op, operands, attrs).outputs[output].tensor();
  return {result.values<T>().begin(), result.values<T>().end()};
}

TEST(LongInputs, OnlyAsciiLettersChangeCase) {
  Texts expected = random_texts(every_byte());
  const Tensor input = vector_of(expected);
  for (std::string& text : expected) {
    for (char& byte : text) byte = byte >= 'a' && byte <= 'z' ? static_cast<char>(byte - 'a' + 'A') : byte;
  }
  EXPECT_EQ(result_of("StringUpper", {input}), expected);
}

TEST(LongInputs, CharactersAreCountedAndCutAsTheirCodePointsAre) {
  const Tensor input = vector_of(random_texts({"a", "é", "語", "😀"}));
  const Attrs in_characters{{"unit", "UTF8_CHAR"}};
  const Attrs utf32{{"input_encoding", "UTF-8"}, {"output_encoding", "UTF-32-BE"}};
  const Texts wide = result_of("UnicodeTranscode", {input}, utf32);
  std::vector<int32_t> lengths;
  std::vector<int32_t> starts;
  Texts expected;
  for (const std::string& text : wide) {
    starts.push_back(lengths.emplace_back(text.size() / 4) / 2);
    expected.push_back(text.substr(4 * size_t{text.size() / 8}, 4 * size_t{11}));
  }
  EXPECT_EQ(result_of<int32_t>("StringLength", {input}, in_characters), lengths);
  const Tensor elevens = vector_of(std::vector(starts.size(), 11));
  const Texts cut = result_of("Substr", {input, vector_of(starts), elevens}, in_characters);
  EXPECT_EQ(result_of("UnicodeTranscode", {vector_of(cut)}, utf32), expected);
}

TEST(LongInputs, Base64GivesAnyBytesBack) {
  const Texts bytes = random_texts(every_byte());
  for (const bool pad : {false, true}) {
    const Texts encoded = result_of("EncodeBase64", {vector_of(bytes)}, {{"pad", pad}});
    EXPECT_EQ(result_of("DecodeBase64", {vector_of(encoded)}), bytes);
  }
}

TEST(LongInputs, Base64HasNoSeamsInALongString) {
  constexpr int groups = 70'000;
  std::string bytes;
  std::string digits;
  for (int i = 0; i < groups; ++i) {
    bytes += "abc";
    digits += "YWJj";
  }
  EXPECT_TRUE(result_of("EncodeBase64", {text(bytes + "a")}, {{"pad", true}}) == Texts{digits + "YQ=="});
  EXPECT_TRUE(result_of("DecodeBase64", {text(digits + "YQ")}) == Texts{bytes + "a"});
}

TEST(LongInputs, Base64TakesNothingButItsDigitsAtAnyPlace) {
  for (const char other : {' ', '\n', '.', '=', '+', '\0', '\xff'}) {
    for (const std::string digits : {"YWJjYQ", "YWJjYWI", "YWJjYWJj"}) {
      for (size_t at = 0; at < digits.size(); ++at) {
        const std::string spoilt = std::string(digits).replace(at, 1, 1, other);
        if (spoilt == "YWJjYWJ=") continue;
        EXPECT_THROW(result_of("DecodeBase64", {text(spoilt)}), InvalidArgument) << spoilt;
      }
    }
  }
}

TEST(LongInputs, AReusedResultShowsNoOldTextAndSparesThoseStillHeld) {
  const Texts lines = random_texts({"a", "bc"}, 100);
  const Texts hashes(130, std::string(200, '#'));
  Eager eager({.threads = 2});
  for (const char* op : {"StringStrip", "StringLower", "StringJoin"}) {
    const auto run = [&](const Texts& texts) {
      return apply_op(op, std::vector<AnyOperand>{constant(eager, vector_of(texts))}, {}).outputs[0].tensor();
    };
    free_spare_strings();
    const void* const freed = run(hashes).data();
    const Tensor result = run(lines);
    EXPECT_EQ(result.data(), freed);
    EXPECT_TRUE(identical(run(hashes), vector_of(hashes))) << op;
    EXPECT_TRUE(identical(result, vector_of(lines))) << op;
    for (const std::string& line : result.values<std::string>()) EXPECT_LE(line.capacity(), 4 * line.size() + 70);
  }
}

TEST(LongInputs, SplittingAndJoiningUndoEachOther) {
  const Texts lines = random_texts({"a", "bcdefgh", " x"}, 2000);
  const Texts tokens = result_of("StringSplitV2", {vector_of(lines), text(" ")}, {}, 1);
  const std::vector<int64_t> indices = result_of<int64_t>("StringSplitV2", {vector_of(lines), text(" ")});
  Texts joined(lines.size());
  for (size_t i = 0; i < tokens.size(); ++i) joined[indices[2 * i]] += (indices[2 * i + 1] > 0 ? " " : "") + tokens[i];
  EXPECT_EQ(joined, lines);
  const Tensor pairs = vector_of(lines).reshaped({2, 1000});
  for (size_t i = 0; i < 1000; ++i) joined[i] = lines[i] + ", " + lines[1000 + i];
  joined.resize(1000);
  EXPECT_EQ(result_of("ReduceJoin", {pairs, scalar(0)}, {{"separator", ", "}}), joined);
  EXPECT_EQ(result_of("StringJoin", {pairs.view(0, {1000}), pairs.view(1000, {1000})}, {{"separator", ", "}}), joined);
}

TEST(LongInputs, PatternsAreReplacedAsRe2ReplacesThem) {
  const Texts lines = random_texts({"a", "ab", "b", " ", "\n", "]", "-", "[", ":", "\\", "7", ",", "é"}, 200);
  for (const char* pattern : {"é", R"(\s+)", "[[:punct:]]", "[^a]+", "a*"}) {
    for (const bool everywhere : {false, true}) {
      const RE2 regex(pattern);
      Texts expected = lines;
      for (std::string& line : expected) {
        everywhere ? RE2::GlobalReplace(&line, regex, "<>") : RE2::Replace(&line, regex, "<>");
      }
      const Attrs attrs{{"replace_global", everywhere}};
      EXPECT_EQ(result_of("RegexReplace", {vector_of(lines), text(pattern), text("<>")}, attrs), expected) << pattern;
    }
  }
}

template <class T>
void expect_prints_like_c(const std::vector<T>& values, const std::string& ending, Attrs attrs) {
  for (const std::string fill : {"", " ", "+", "-", "0", "#"}) {
    for (const int width : {1, 9, 20}) {
      Texts expected;
      for (const T value : values) {
        std::array<char, 400> printed{};
        std::snprintf(printed.data(), printed.size(), fmt::format("%{}{}{}", fill, width, ending).c_str(), value);
        expected.emplace_back(printed.data());
      }
      attrs.set("fill", fill);
      attrs.set("width", width);
      EXPECT_EQ(result_of("AsString", {vector_of(values)}, attrs), expected) << fill << width << ending;
    }
  }
}

TEST(AsString, PrintsNumbersAsTheCLibraryDoes) {
  const std::vector<double> reals{0, -0.0, 0.5, 2.5, -1.0 / 3, 1e-7, 123456789.125, -1e300, INFINITY, NAN};
  expect_prints_like_c(reals, "f", {});
  expect_prints_like_c(reals, ".0f", {{"precision", 0}});
  expect_prints_like_c(reals, ".3e", {{"precision", 3}, {"scientific", true}});
  expect_prints_like_c(reals, "g", {{"shortest", true}});
  expect_prints_like_c(reals, ".0g", {{"precision", 0}, {"shortest", true}});
  expect_prints_like_c<int64_t>({0, -7, 42, INT64_MIN}, "ld", {});
  expect_prints_like_c<uint64_t>({0, UINT64_MAX}, "lu", {});
}

}  // namespace
}  // namespace runnel
