#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using namespace std::string_literals;
using Tensors = std::vector<Tensor>;

TEST(StringSplit, GivesTokensAsASparseMatrix) {
  expect_op(named_op("StringSplit", {{"skip_empty", false}}), texts({"a,;b", ""}), text(",;"),
            Tensors{longs({{0, 0}, {0, 1}, {0, 2}}), texts({"a", "", "b"}), longs({2, 3})});
  expect_op(named_op("StringSplitV2", {{"maxsplit", 1}}), texts({" a  b c", " "}), text(""),
            Tensors{longs({{0, 0}, {0, 1}}), texts({"a", "b c"}), longs({2, 2})});
  expect_op(named_op("StringSplitV2"), texts({"a<>b"}), text("<>"),
            Tensors{longs({{0, 0}, {0, 1}}), texts({"a", "b"}), longs({1, 2})});
}

TEST(StringNGrams, PadsEachRowAndChecksTheSplits) {
  const auto f = named_op("StringNGrams", {{"separator", "|"},
                                           {"ngram_widths", std::vector<int64_t>{2}},
                                           {"left_pad", "<"},
                                           {"right_pad", ">"},
                                           {"pad_width", -1},
                                           {"preserve_short_sequences", false}});
  expect_op(f, texts({"a", "b", "c"}), longs({0, 2, 3}),
            Tensors{texts({"<|a", "a|b", "b|>", "<|c", "c|>"}), longs({0, 3, 5})});
  expect_error<InvalidArgument>(f, texts({"a"}), longs({0, 2}), "must rise from 0 to 1");
}

TEST(Joining, FollowsInputsAxesOrSegments) {
  const Tensor square = texts({"a", "b", "c", "d"}).reshaped({2, 2});
  expect_op(named_op("StringJoin", {{"separator", "-"}}), texts({"a", "b"}), text("x"), texts({"a-x", "b-x"}));
  expect_op(named_op("ReduceJoin"), square, tensor<int32_t>({0, 1}), text("acbd"));
  expect_op(named_op("ReduceJoin", {{"separator", "."}}), square, scalar(-1), texts({"a.b", "c.d"}));
  expect_op(named_op("UnsortedSegmentJoin", {{"separator", "+"}}), texts({"a", "b", "c"}), longs({1, 0, 1}), scalar(2),
            texts({"b", "a+c"}));
}

TEST(Substr, CountsBytesOrCharacters) {
  expect_op(named_op("Substr"), texts({"hello"}), longs({-2, 1}), longs({5, 2}), texts({"lo", "el"}));
  expect_op(named_op("Substr", {{"unit", "UTF8_CHAR"}}), text("añob"), scalar(-3), scalar(2), text("ño"));
  expect_op(named_op("StringLength", {{"unit", "UTF8_CHAR"}}), text("año"), scalar(3));
  expect_op(named_op("StringStrip"), texts({" \ta b\n", "  "}), texts({"a b", ""}));
  expect_error<InvalidArgument>(named_op("Substr"), text("ab"), scalar(3), scalar(1), "pos 3 is out of range");
}

TEST(Base64, UsesTheUrlSafeDigits) {
  expect_op(named_op("EncodeBase64", {{"pad", true}}), texts({"\xfb\xff", "", "abc"}), texts({"-_8=", "", "YWJj"}));
  expect_op(named_op("DecodeBase64"), texts({"-_8=", "YQ"}), texts({"\xfb\xff", "a"}));
  expect_error<InvalidArgument>(named_op("DecodeBase64"), text("+/8="), "not a digit");
}

TEST(HashBuckets, AreThoseOfTensorFlow) {
  const Tensor letters = texts({"a", "b", "c"});
  expect_op(named_op("StringToHashBucketFast", {{"num_buckets", 10}}), letters, longs({9, 2, 2}));
  expect_op(named_op("StringToHashBucket", {{"num_buckets", 10}}), letters, longs({8, 0, 7}));
  expect_op(named_op("StringToHashBucketStrong", {{"num_buckets", 10}, {"key", std::vector<int64_t>{98765, 132}}}),
            letters, longs({4, 2, 8}));
}

TEST(Regex, MatchesAndRewrites) {
  expect_op(named_op("RegexFullMatch"), texts({"aab", "aabc"}), text("a+b"), tensor<bool>({true, false}));
  expect_op(named_op("StaticRegexReplace", {{"pattern", "(a+)"}, {"rewrite", "<\\1>"}}), text("baaca"),
            text("b<aa>c<a>"));
  expect_error<InvalidArgument>(named_op("RegexFullMatch"), text("a"), text("("), "not an RE2 pattern");
}

TEST(Printing, FollowsItsFormat) {
  expect_op(named_op("AsString", {{"width", 4}, {"fill", "0"}}), longs({-7}), texts({"-007"}));
  expect_op(named_op("AsString", {{"precision", 20}}), scalar(0.5), text("0.50000000000000000000"));
  expect_error<InvalidArgument>(named_op("AsString", {{"fill", "n"}}), scalar(1), "fill");
  expect_op(named_op("StringFormat", {{"template", "%s and %s"}, {"summarize", 1}}),
            tensor<float>({{1.5, 2, 3}, {4, 5, 6}}), texts({"a\n"}), text("[[1.5 ... 3]\n [4 ... 6]] and [\"a\\n\"]"));
}

TEST(Unicode, ChangesCaseAndNamesScripts) {
  expect_op(named_op("StringUpper", {{"encoding", "utf-8"}}), texts({"straße", "az"}), texts({"STRASSE", "AZ"}));
  expect_op(named_op("StringLower"), text("ÀZ["), text("Àz["));
  expect_op(named_op("UnicodeScript"), tensor<int32_t>({0x61, 0x411, -1}), tensor<int32_t>({25, 8, -1}));
}

TEST(Unicode, ConvertsBetweenEncodings) {
  expect_op(named_op("UnicodeDecodeWithOffsets", {{"input_encoding", "UTF-8"}}), texts({"ñ\xff", "a"}),
            Tensors{longs({0, 2, 3}), tensor<int32_t>({0xf1, 0xfffd, 0x61}), longs({0, 2, 0})});
  expect_op(named_op("UnicodeEncode", {{"output_encoding", "UTF-16-BE"}}), tensor<int32_t>({0x61, 0x1f600}),
            longs({0, 2}), texts({"\0a\xd8\x3d\xde\0"s}));
  expect_op(named_op("UnicodeTranscode", {{"input_encoding", "ISO-8859-1"}, {"output_encoding", "UTF-8"}}),
            text("\xf1"), text("ñ"));
  expect_error<InvalidArgument>(named_op("UnicodeDecode", {{"input_encoding", "UTF-8"}, {"errors", "strict"}}),
                                text("\xff"), "malformed");
}

TEST(Assert, ShowsItsDataWhenItFails) {
  Eager eager;
  const auto check = [&](bool holds) {
    apply_op("Assert", {constant(eager, scalar(holds)), constant(eager, text("bad")), constant(eager, longs({1, 2}))});
  };
  check(true);
  EXPECT_TRUE(error_of([&] { check(false); }).ends_with("assertion failed: [bad] [1 2]"));
}

}  // namespace
}  // namespace runnel
