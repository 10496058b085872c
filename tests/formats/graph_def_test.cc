#include "runnel/formats/graph_def.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <rapidcheck/gtest.h>

#include "runnel/graph/literal.h"
#include "runnel/proto/graph.pb.h"
#include "runnel/runtime/session.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

std::string binary(const std::string& text) {
  proto::GraphDef message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message.SerializeAsString();
}

std::string attr(std::string_view name, std::string_view value) {
  return fmt::format("attr {{ key: '{}' value {{ {} }} }} ", name, value);
}

std::string node_fields(std::string_view name, std::string_view op, std::string_view inputs, std::string_view attrs) {
  return fmt::format("{{ name: '{}' op: '{}' input: [{}] {} }} ", name, op, inputs, attrs);
}

std::string node(std::string_view name, std::string_view op, std::string_view inputs = "",
                 std::string_view attrs = "") {
  return "node " + node_fields(name, op, inputs, attrs);
}

std::string float_input(std::string_view name, const std::string& attrs = "") {
  return node(name, "Placeholder", "", attr("dtype", "type: DT_FLOAT") + attrs);
}

std::vector<std::string> names_in(const Graph& graph) {
  std::vector<std::string> names;
  for (int id = 0; id < graph.node_count(); ++id) names.push_back(graph.node(id).name);
  return names;
}

/// Also checks that the failure adds nothing.
std::string import_error(const std::string& text) {
  Graph graph;
  std::string error = error_of([&] { import_graph_def(graph, binary(text)); });
  EXPECT_EQ(graph.node_count(), 0);
  EXPECT_TRUE(graph.function_names().empty());
  return error;
}

std::string constant_node(std::string_view dtype, std::string_view sizes, std::string_view values) {
  const std::string value = fmt::format("tensor {{ dtype: {} tensor_shape {{ dim [{}] }} {} }}", dtype, sizes, values);
  return node("c", "Const", "", attr("dtype", fmt::format("type: {}", dtype)) + attr("value", value));
}

Tensor constant_value(std::string_view dtype, std::string_view sizes, std::string_view values) {
  Graph graph;
  import_graph_def(graph, binary(constant_node(dtype, sizes, values)));
  return graph.find("c")->attrs.get<Tensor>("value");
}

/// A loop whose Merge comes first, and so before both of its inputs.
std::string loop() {
  return node("merge", "Merge", "'enter', 'next'") + node("next", "NextIteration", "'body'") +
         node("body", "Neg", "'merge'") + node("enter", "Enter", "'x'", attr("frame_name", "s: 'f'")) +
         float_input("x");
}

/// SumAndFirst<T, N>(xs) gives the sum of a list and its first element, and has a control result.
std::string library() {
  const std::string attrs = attr("T", "placeholder: 'T'") + attr("N", "placeholder: 'N'");
  return "library { function { signature { name: 'SumAndFirst' "
         "input_arg { name: 'xs' type_attr: 'T' number_attr: 'N' } "
         "output_arg { name: 'sum' type_attr: 'T' } output_arg { name: 'first' type_attr: 'T' } "
         "attr { name: 'T' type: 'type' } attr { name: 'N' type: 'int' default_value { i: 2 } } } "
         "node_def " +
         node_fields("both", "IdentityN", "'xs:0', 'add:sum:0'", "") + "node_def " +
         node_fields("add", "AddN", "'xs'", attrs) + "node_def " + node_fields("effect", "NoOp", "'^add'", "") +
         "ret { key: 'sum' value: 'both:output:1' } ret { key: 'first' value: 'both:output:0' } "
         "control_ret { key: 'done' value: 'effect' } } }";
}

std::string call_by_name() { return float_input("x") + float_input("y") + node("call", "SumAndFirst", "'x', 'y'"); }

void expect_sums(Graph& graph) {
  const auto [sum, first] = Session(graph).run({{graph.operand("x"), scalar(2.0F)}, {graph.operand("y"), scalar(5.0F)}},
                                               graph.operand("call:0"), graph.operand("call:1"));
  EXPECT_EQ(sum.item<float>(), 7);
  EXPECT_EQ(first.item<float>(), 2);
}

TEST(ImportGraphDef, KeepsTheFilesOrderExceptToPutInputsFirst) {
  Graph graph;
  import_graph_def(graph, binary(float_input("z") + node("late", "Neg", "'x', '^wait'") + float_input("a") +
                                 node("wait", "NoOp") + float_input("x")));
  EXPECT_THAT(names_in(graph), ElementsAre("z", "x", "wait", "late", "a"));
  EXPECT_THAT(graph.find("late")->control_inputs, ElementsAre(graph.find("wait")));
}

TEST(ImportGraphDef, ALongChainInReverseDoesNotOverflowTheStack) {
  constexpr int length = 50'000;
  std::string bytes;
  for (int i = length; i >= 0; --i) {
    const std::string input = i > 0 ? bytes_field(3, fmt::format("^n{}", i - 1)) : "";
    bytes += bytes_field(1, bytes_field(1, fmt::format("n{}", i)) + bytes_field(2, "NoOp") + input);
  }
  Graph graph;
  import_graph_def(graph, bytes);
  EXPECT_EQ(graph.node(length).name, "n50000");
}

TEST(ImportGraphDef, ClosesLoops) {
  Graph graph;
  import_graph_def(graph, binary(loop()));
  EXPECT_THAT(graph.find("merge")->inputs,
              ElementsAre(graph.operand("enter").endpoint(), graph.operand("next").endpoint()));
}

TEST(ImportGraphDef, ABadGraphNamesTheNodeAndAddsNothing) {
  const std::string x = float_input("x") + library();
  const auto invalid = [](const char* text) { return AllOf(StartsWith("InvalidArgument: node 'y'"), HasSubstr(text)); };
  EXPECT_THAT(import_error(x + node("z", "Neg", "'y'") + node("y", "Neg", "'z'")), invalid("cycle"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'y'")), invalid("cycle"));
  EXPECT_THAT(import_error(x + node("y", "NoOp") + node("y", "NoOp")), invalid("same name"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'w'")), invalid("no node called 'w'"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'x:1'")), invalid("'x:1'"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'x:-1'")), invalid("'x:-1'"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'^x', 'x'")), invalid("after a control input"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'x', 'x'")), invalid("was given 2"));
  EXPECT_THAT(import_error(x + node("y", "Neg", "'x'", attr("T", "type: DT_INT32"))), invalid("int32"));
  EXPECT_THAT(import_error(x + node("y", "Frobnicate")), AllOf(StartsWith("NotFound"), HasSubstr("'Frobnicate'")));
}

TEST(ImportGraphDef, ALoopMustKeepItsType) {
  EXPECT_THAT(import_error(float_input("x") + node("merge", "Merge", "'x', 'next'") +
                           node("next", "NextIteration", "'merge:1'")),
              HasSubstr("input 'next' is int32"));
}

TEST(ImportGraphDef, ANameThatIsTakenAddsNothingButTheSameFunctionMayComeAgain) {
  Graph graph;
  import_graph_def(graph, binary(float_input("x") + library()));
  EXPECT_THAT(error_of([&] { import_graph_def(graph, binary(float_input("y") + float_input("x"))); }),
              HasSubstr("already has a node called 'x'"));
  EXPECT_THAT(
      error_of([&] { import_graph_def(graph, binary("library { function { signature { name: 'SumAndFirst' } } }")); }),
      HasSubstr("different function"));
  import_graph_def(graph, binary(float_input("z") + library()));
  EXPECT_THAT(names_in(graph), ElementsAre("x", "z"));
}

TEST(ImportGraphDef, AnEmptyShapeIsUnknownBeforeVersion22) {
  for (const int version : {0, 21, 22}) {
    Graph graph;
    import_graph_def(graph, binary(float_input("x", attr("shape", "shape {}")) +
                                   fmt::format("versions {{ producer: {} }}", version)));
    EXPECT_EQ(graph.operand("x").shape(), version < 22 ? Shape::unknown_rank() : Shape());
  }
}

TEST(ImportGraphDef, ARemovedOpNeedsAnOldVersionWhichExportKeeps) {
  const std::string nodes = float_input("x") + node("y", "BatchCholesky", "'x'");
  EXPECT_THAT(import_error(nodes + "versions { producer: 13 }"), StartsWith("Unimplemented"));
  Graph graph;
  Graph copy;
  import_graph_def(graph, binary(nodes + "versions { producer: 12 }"));
  import_graph_def(copy, export_graph_def(graph));
  EXPECT_EQ(copy.node_count(), 2);
}

TEST(ImportGraphDef, OutputShapesRefineButNeverContradict) {
  const std::string hint = attr("_output_shapes", "list { shape { dim { size: 4 } } }");
  Graph graph;
  import_graph_def(graph, binary(float_input("open", hint) +
                                 float_input("fixed", hint + attr("shape", "shape { dim { size: 3 } }"))));
  EXPECT_EQ(graph.operand("open").shape(), Shape{4});
  EXPECT_EQ(graph.operand("fixed").shape(), Shape{3});
}

TEST(ImportGraphDef, AShapeErrorWaitsUntilTheNodeRuns) {
  Graph graph;
  import_graph_def(graph, binary(constant_node("DT_FLOAT", "{ size: 2 }", "") + node("bad", "MatMul", "'c', 'c'")));
  Session session(graph);
  EXPECT_EQ(session.run({}, graph.operand("c")).size(), 2);
  EXPECT_THAT(error_of([&] { session.run({}, graph.operand("bad")); }), StartsWith("InvalidArgument: node 'bad'"));
}

TEST(ImportGraphDef, AttributesFromALaterVersionAreTolerated) {
  Graph graph;
  import_graph_def(graph, binary(float_input("x", attr("novel", "i: 1") + attr("novel_type", "type: 77"))));
  EXPECT_EQ(graph.find("x")->attrs.get<int64_t>("novel"), 1);
}

TEST(TensorProto, TheLastValueFillsTheRest) {
  expect_near(constant_value("DT_FLOAT", "{ size: 4 }", "float_val: [1, 2]"), tensor<float>({1, 2, 2, 2}));
  expect_near(constant_value("DT_INT8", "{ size: 2 }", "int_val: -3"), tensor<int8_t>({-3, -3}));
  expect_near(constant_value("DT_INT64", "{ size: 2 }", ""), tensor<int64_t>({0, 0}));
  expect_near(constant_value("DT_HALF", "", "half_val: 0x3e00"), scalar(Half(1.5F)));
  expect_near(constant_value("DT_STRING", "{ size: 2 }", "string_val: 'a'"), tensor<std::string>({"a", "a"}));
  EXPECT_THAT(constant_value("DT_COMPLEX64", "{ size: 2 }", "scomplex_val: [1, 2]").values<std::complex<float>>()[1],
              std::complex<float>(1, 2));
}

TEST(TensorProto, ContentHoldsRawElementsOrLengthsAndThenText) {
  expect_near(constant_value("DT_INT16", "{ size: 2 }", R"(tensor_content: '\1\0\0\1')"), tensor<int16_t>({1, 256}));
  expect_near(constant_value("DT_BOOL", "{ size: 2 }", R"(tensor_content: '\0\7')"), tensor<bool>({false, true}));
  expect_near(constant_value("DT_STRING", "{ size: 2 }", R"(tensor_content: '\1\2xyz')"),
              tensor<std::string>({"x", "yz"}));
}

TEST(TensorProto, ImpossibleSizesAreRefusedBeforeAllocating) {
  const char* huge = "{ size: 8000000000000 }";
  EXPECT_THAT(import_error(constant_node("DT_FLOAT", huge, "tensor_content: 'abcd'")), HasSubstr("4 bytes"));
  EXPECT_THAT(import_error(constant_node("DT_STRING", huge, "tensor_content: 'abcd'")), HasSubstr("4 bytes"));
  EXPECT_THAT(import_error(constant_node("DT_FLOAT", huge, "float_val: 1")), StartsWith("ResourceExhausted"));
  EXPECT_THAT(import_error(constant_node("DT_FLOAT", "{ size: -1 }", "")), HasSubstr("fully known shape"));
}

TEST(TensorProto, ALongStringIsNotRepeatedWithoutEnd) {
  const std::string text = fmt::format("string_val: '{}'", std::string(1000, 'a'));
  EXPECT_EQ(constant_value("DT_STRING", "{ size: 100 }", text).values<std::string>()[99].size(), 1000);
  EXPECT_THAT(import_error(constant_node("DT_STRING", "{ size: 1000000 }", text)),
              AllOf(StartsWith("ResourceExhausted"), HasSubstr("1000 bytes 999999 times")));
}

TEST(ImportGraphDef, LongListsHaveOneLimitBetweenThem) {
  const std::string count = attr("num", "i: 600000");
  EXPECT_THAT(import_error(float_input("x") + node("a", "Unpack", "'x'", count) + node("b", "Unpack", "'x'", count)),
              AllOf(StartsWith("ResourceExhausted: node 'b'"), HasSubstr("1048576 tensors")));
  const std::string list = "output_arg { name: 'ys' type: DT_FLOAT number_attr: 'N' } ";
  EXPECT_THAT(import_error("library { function { signature { name: 'F' " + list + list + "} } }" +
                           node("y", "F", "", attr("N", "i: 600000"))),
              AllOf(StartsWith("ResourceExhausted"), HasSubstr("1200000 results")));
}

TEST(ImportedFunction, AnArgumentHasOnlyOneLength) {
  const std::string function =
      "library { function { signature { name: 'F' output_arg { name: 'ys' number_attr: 'N' type_list_attr: 'T' } } } }";
  EXPECT_THAT(import_error(function + node("y", "F", "", attr("N", "i: 9") + attr("T", "list { type: DT_FLOAT }"))),
              HasSubstr("'ys' takes its length from both 'N' and 'T'"));
}

TEST(ImportedFunction, IsInstantiatedForItsAttributes) {
  Graph graph;
  import_graph_def(graph, binary(library()));
  const auto function = graph.function({"SumAndFirst", std::make_shared<Attrs>(Attrs{{"T", DType::int64}, {"N", 3}})});
  EXPECT_EQ(function->arguments.size(), 3);
  EXPECT_EQ(function->body.find("add")->inputs[2].node, function->arguments[2]);
  EXPECT_EQ(to_string(function->results[0]), "both:1");
  EXPECT_EQ(function->results[0].info().dtype, DType::int64);
  EXPECT_THAT(function->control_results, ElementsAre(function->body.find("effect")));
  EXPECT_THAT(error_of([&] { graph.function({"SumAndFirst"}); }), AllOf(HasSubstr("'SumAndFirst'"), HasSubstr("'T'")));
}

TEST(ImportedFunction, CanBeCalledByItsNameAsAnOp) {
  Graph graph;
  import_graph_def(graph, binary(call_by_name() + library()));
  expect_sums(graph);
}

TEST(ImportedFunction, ABrokenOneFailsOnlyWhenItIsUsed) {
  Graph graph;
  import_graph_def(graph, binary("library { function { signature { name: 'Broken' } node_def " +
                                 node_fields("n", "Frobnicate", "", "") + "} }"));
  EXPECT_THAT(error_of([&] { graph.function({"Broken"}); }), StartsWith("NotFound: function 'Broken': node 'n'"));
}

TEST(ExportGraphDef, ReadsBackAsTheSameGraph) {
  const std::string lists =
      attr("_ints", "list { i: [1, 2] }") + attr("_shapes", "list { shape { unknown_rank: true } }");
  Graph graph;
  Graph copy;
  import_graph_def(graph, binary(loop() + float_input("y", "device: '/cpu:0' " + lists) + library() +
                                 node("call", "SumAndFirst", "'x', 'y', '^c'") +
                                 constant_node("DT_STRING", "{ size: 2 }", R"(string_val: ['\377', ''])")));
  import_graph_def(copy, export_graph_def(graph));
  ASSERT_EQ(names_in(copy), names_in(graph));
  for (int id = 0; id < graph.node_count(); ++id) EXPECT_TRUE(copy.node(id).attrs == graph.node(id).attrs) << id;
  EXPECT_EQ(copy.find("y")->device, "/cpu:0");
  EXPECT_EQ(copy.find("call")->control_inputs.size(), 1);
  expect_sums(copy);
}

TEST(ExportGraphDef, WritesAFunctionThatCameFromNoFile) {
  struct Built : FunctionSource {
    std::shared_ptr<const Function> instantiate(const Attrs&) const override { return function; }
    std::shared_ptr<const Function> function;
  };
  Graph source;
  import_graph_def(source, binary(library()));
  const auto built = std::make_shared<Built>();
  built->function = source.function({"SumAndFirst", std::make_shared<Attrs>(Attrs{{"T", DType::float32}})});
  Graph holder;
  holder.add_function("SumAndFirst", built);
  Graph graph;
  import_graph_def(graph, export_graph_def(holder) + binary(call_by_name()));
  expect_sums(graph);
}

RC_GTEST_PROP(ImportGraphDef, ADamagedFileIsImportedWholeOrNotAtAll, (uint8_t byte, bool cut)) {
  static const std::string whole =
      binary(loop() + float_input("y") + node("call", "SumAndFirst", "'x', 'y'") + library());
  std::string bytes = whole;
  const size_t at = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<size_t>(0, bytes.size()));
  bytes[at] = static_cast<char>(byte);
  if (cut) bytes.resize(at);
  Graph graph;
  const std::string error = error_of([&] { import_graph_def(graph, bytes); });
  RC_ASSERT(error == "no error" || (graph.node_count() == 0 && !error.starts_with("Internal")));
}

}  // namespace
}  // namespace runnel
