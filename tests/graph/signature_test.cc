#include "runnel/graph/signature.h"

#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "runnel/graph/literal.h"
#include "runnel/graph/registry.h"
#include "support/errors.h"

namespace runnel {
namespace {

constexpr ArgType f32{DType::float32};
constexpr ArgType i32{DType::int32};
constexpr ArgType f32_ref{DType::float32, true};

Attrs resolve(std::string_view op, const std::vector<ArgType>& inputs, Attrs attrs = {}) {
  return resolve_attrs(op_named(op).signature, inputs, std::move(attrs));
}

TEST(ParseSignature, ReadsArgumentsFlagsAndSentence) {
  const Signature op = parse_signature(
      "nn.Odd(a: N * ref(T), b: L, c: int64) -> (d: T) [N: int >= 2; T: type in {float32, bool} = bool; "
      "L: list(type)] is_stateful deprecated_at(7) -- Does [little] -- really.");
  EXPECT_EQ(op.group, "nn");
  EXPECT_EQ(op.name, "Odd");
  EXPECT_EQ(op.description, "Does [little] -- really.");
  EXPECT_TRUE(op.is_stateful && !op.is_commutative && op.deprecated_at == 7);
  ASSERT_EQ(op.inputs.size(), 3);
  EXPECT_TRUE(op.inputs[0].is_ref && op.inputs[0].count_attr == "N" && op.inputs[0].type_attr == "T");
  EXPECT_TRUE(op.inputs[1].type_list_attr == "L" && op.inputs[1].type_attr.empty());
  EXPECT_EQ(op.inputs[2].dtype, DType::int64);
  EXPECT_EQ(op.attrs[0].minimum, 2);
  EXPECT_EQ(op.attrs[1].allowed_types, DType::float32 | DType::boolean);
}

TEST(ParseSignature, ReadsDefaultsOfEachKind) {
  const Signature op = parse_signature(
      R"(A() -> () [a: string in {"; ]", "\n"} = "\n"; b: float = -inf; c: list(float) = [0.5, 1]; d: shape = ?; )"
      R"(e: shape = <>; f: shape = <2, ?>; g: list(int) >= 0 = []; h: tensor = tensor(uint8, [2], [255, 0])])");
  const std::vector<AttrValue> expected{"\n",    -INFINITY,    std::vector{0.5F, 1.0F}, Shape::unknown_rank(),
                                        Shape(), Shape{2, -1}, std::vector<int64_t>(),  tensor<uint8_t>({255, 0})};
  ASSERT_EQ(op.attrs.size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(op.attrs[i].default_value, expected[i]) << op.attrs[i].name;
  EXPECT_EQ(op.attrs[0].allowed_strings, (std::vector<std::string>{"; ]", "\n"}));
}

TEST(ParseSignature, SaysWhatAMalformedLineLacks) {
  expect_throws([] { parse_signature("A(x: T) -> ()"); }, "a type attribute called T");
  expect_throws([] { parse_signature("A(x: N * bool) -> ()"); }, "an int attribute called N");
  expect_throws([] { parse_signature("A() -> () [a: number]"); }, "the kind of an attribute");
  expect_throws([] { parse_signature("A() -> () quick"); }, "a flag");
  const std::string_view line = R"(A(x: T) -> () [T: type; s: string = "a\"b"; n: list(int) = [1, 2]])";
  for (size_t size = 0; size < line.size(); ++size) {
    expect_throws([&] { parse_signature(line.substr(0, size)); }, "expected");
  }
}

TEST(Registry, HoldsEveryOpInOrderOfName) {
  ASSERT_EQ(op_count(), 1477);
  for (int i = 0; i < op_count(); ++i) {
    const Op& op = op_at(i);
    EXPECT_EQ(find_op(op.name()), &op);
    EXPECT_TRUE(i == 0 || op_at(i - 1).name() < op.name());
    EXPECT_TRUE(op.signature.description.ends_with('.')) << op.name();
    for (const AttrDef& def : op.signature.attrs) {
      EXPECT_TRUE(!def.default_value || def.default_value->kind() == def.kind) << op.name() << " " << def.name;
    }
  }
  EXPECT_EQ(find_op("Matmul"), nullptr);
  expect_throws<NotFound>([] { op_named("Matmul"); }, "'Matmul'");
  expect_throws<OutOfRange>([] { op_at(op_count()); }, "1477");
}

TEST(Registry, ThreadsSeeTheSameOps) {
  const auto all_ops = [] {
    std::vector<const Op*> ops(op_count());
    for (int i = 0; i < op_count(); ++i) ops[i] = &op_at(i);
    return ops;
  };
  std::vector<const Op*> theirs;
  std::thread other([&] { theirs = all_ops(); });
  const std::vector<const Op*> ours = all_ops();
  other.join();
  EXPECT_EQ(ours, theirs);
}

TEST(ResolveAttrs, AddsTypesLengthsAndDefaultsAndKeepsExtras) {
  EXPECT_EQ(resolve("Pack", {f32, f32, f32}, {{"_note", "kept"}}),
            (Attrs{{"N", 3}, {"T", DType::float32}, {"axis", 0}, {"_note", "kept"}}));
  EXPECT_EQ(resolve("DynamicStitch", {i32, i32, f32, f32}).get<int64_t>("N"), 2);
  EXPECT_EQ(resolve("IdentityN", {f32, i32}).at("T"), (std::vector{DType::float32, DType::int32}));
}

TEST(ResolveAttrs, RefsPassAsValuesButValuesAreNoRefs) {
  EXPECT_EQ(resolve("Neg", {f32_ref}, {{"T", DType::float32}}).at("T"), DType::float32);
  EXPECT_EQ(resolve("Assign", {f32_ref, f32}).at("T"), DType::float32);
  expect_throws([] { resolve("Assign", {f32, f32}); }, "input 'ref' must be a ref");
}

TEST(ResolveAttrs, AnUnconnectedInputMatchesAnything) {
  EXPECT_EQ(resolve("Merge", {{}, f32}), (Attrs{{"N", 2}, {"T", DType::float32}}));
}

TEST(ResolveAttrs, AnEmptyListTakesItsAttributesKind) {
  EXPECT_EQ(resolve("Squeeze", {f32}, {{"squeeze_dims", std::vector<Shape>()}}).at("squeeze_dims"),
            std::vector<int64_t>());
}

TEST(ResolveAttrs, TypeErrorsNameTheInputs) {
  expect_throws([] { resolve("Mul", {f32, i32}); }, "input 'y' is int32, but input 'x' is float32");
  expect_throws([] { resolve("AddN", {f32, f32, i32}); }, "input 'inputs'[2] is int32, but input 'inputs'[0] is");
  expect_throws([] { resolve("Reshape", {f32, f32}); }, "input 'shape' is float32, but must be one of int32, int64");
  expect_throws([] { resolve("LogicalNot", {f32}); }, "input 'x' is float32, but must be bool");
  expect_throws([] { resolve("Neg", {f32}, {{"T", DType::int32}}); }, "attribute 'T' says int32");
}

TEST(ResolveAttrs, ChecksTheNumberOfInputs) {
  expect_throws([] { resolve("Mul", {f32}); }, "2 inputs (x, y), but was given 1");
  expect_throws([] { resolve("AddN", {f32}, {{"N", 2}}); }, "but was given 1");
  expect_throws([] { resolve("ConcatV2", {f32, i32}); }, "'values' needs at least 2 tensors");
  expect_throws([] { resolve("DynamicStitch", {i32, f32, f32}); }, "2 lists of one length");
  expect_throws([] { resolve_attrs(parse_signature("A(a: M * bool, b: N * bool) -> () [M: int; N: int]"), {}, {}); },
                "Set attributes M, N");
}

TEST(ResolveAttrs, ChecksAttributes) {
  expect_throws([] { resolve("Cast", {f32}); }, "attribute 'DstT' (type) has no default");
  expect_throws([] { resolve("Pack", {f32}, {{"axis", "last"}}); }, "'axis' must be of kind int");
  expect_throws([] { resolve("Shape", {f32}, {{"out_type", DType::float32}}); }, "Use one of int32, int64");
  expect_throws([] { resolve("MirrorPad", {f32, i32}, {{"mode", "WRAP"}}); }, R"(["REFLECT", "SYMMETRIC"])");
  expect_throws([] { resolve("Split", {i32, f32}, {{"num_split", 0}}); }, "at least 1");
  expect_throws([] { resolve("Split", {i32, f32}, {{"num_split", INT64_MAX}}); }, "must have from 0 to");
  expect_throws([] { resolve("AddN", {f32}, {{"N", -1}}); }, "must have from 0 to");
}

TEST(ExpandArgs, GivesOneEntryForEachTensor) {
  const Signature op = parse_signature("A() -> (a: N * ref(T), b: L, c: bool) [N: int; T: type; L: list(type)]");
  const Attrs attrs{{"N", 2}, {"T", DType::float32}, {"L", std::vector{DType::int32, DType::float32}}};
  EXPECT_EQ(expand_args(op.outputs, attrs), (std::vector<ArgType>{f32_ref, f32_ref, i32, f32, {DType::boolean}}));
}

}  // namespace
}  // namespace runnel
