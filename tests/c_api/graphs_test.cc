#include <array>

#include "c_api/client.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

using Building = Client;

TEST_F(Building, ConsumersIncludeThoseAddedSinceTheLastCall) {
  const TF_Output x = input(graph, "x");
  EXPECT_EQ(TF_OperationOutputNumConsumers(x), 0);
  const TF_Output y = add(graph, "Neg", "y", {x}, [&](auto* d) {
    TF_AddControlInput(d, x.oper);
    TF_AddControlInput(d, x.oper);
  });
  EXPECT_EQ(TF_OperationOutputNumConsumers(x), 1);
  EXPECT_EQ(TF_OperationNumControlInputs(y.oper), 1);
  EXPECT_EQ(TF_OperationNumControlOutputs(x.oper), 1);
  EXPECT_EQ(TF_OperationOutputNumConsumers({x.oper, -1}), 0);
}

TEST_F(Building, OperationsRunAndKnowTheirEdges) {
  const TF_Output two = number(graph, "two", 2);
  const TF_Output first = add(graph, "NoOp", "first", {});
  const std::array terms{two, two, number(graph, "five", 5)};
  const TF_Output sum = add(graph, "AddN", "sum", {}, [&](auto* d) {
    TF_AddInputList(d, terms.data(), 3);
    TF_AddControlInput(d, first.oper);
    TF_SetDevice(d, "/device:CPU:0");
  });
  EXPECT_THAT(evaluate(sum), ElementsAre(9));
  EXPECT_EQ(TF_OperationInputListLength(sum.oper, "inputs", status), 3);
  EXPECT_EQ(TF_OperationOutputListLength(sum.oper, "nothing", status), -1);
  EXPECT_EQ(TF_OperationInputType({sum.oper, 2}), TF_FLOAT);
  std::array<TF_Input, 2> consumers{};
  EXPECT_EQ(TF_OperationOutputConsumers(two, consumers.data(), 2), 2);
  EXPECT_EQ(consumers[1].oper, sum.oper);
  EXPECT_EQ(consumers[1].index, 1);
  TF_Operation* other = nullptr;
  EXPECT_EQ(TF_OperationGetControlOutputs(first.oper, &other, 1), 1);
  EXPECT_EQ(other, sum.oper);
  EXPECT_EQ(TF_OperationGetControlInputs(sum.oper, &other, 1), 1);
  EXPECT_EQ(other, first.oper);
  EXPECT_THAT(filled([&](auto* b) { TF_OperationToNodeDef(sum.oper, b, status); }),
              HasSubstr(bytes_field(3, "^first") + bytes_field(4, "/device:CPU:0")));
  size_t length = 0;
  const char* text = TF_GraphDebugString(graph, &length);
  EXPECT_THAT(std::string(text, length), HasSubstr("sum = AddN(two:0, two:0, five:0)\n"));
  free(const_cast<char*>(text));
}

TEST_F(Building, FinishingGivesTheFirstError) {
  const TF_Output x = input(graph, "x");
  EXPECT_EQ(add(graph, "Teleport", "a", {}).oper, nullptr);
  expect_status(TF_NOT_FOUND, "Teleport");
  add(graph, "Neg", "x", {x});
  expect_status(TF_INVALID_ARGUMENT, "already");
  add(graph, "Neg", "a", {{x.oper, 3}, {nullptr, 0}});
  expect_status(TF_OUT_OF_RANGE, "index 3");
  add(graph, "Neg", "a", {}, [&](auto* d) { TF_AddInputList(d, &x, 1); });
  expect_status(TF_INVALID_ARGUMENT, "was given a list");
}

TEST_F(Building, EveryKindOfAttributeReadsBack) {
  const std::array<int64_t, 2> dims{2, -1};
  const auto tensor = float_tensor({2}, {1, 2});
  TF_Operation* node =
      add(graph, "NoOp", "node", {}, [&](auto* d) {
        TF_SetAttrString(d, "_s", "a\0b", 3);
        TF_SetAttrStringList(d, "_ss", std::array<const void*, 2>{"one", "three"}.data(),
                             std::array<size_t, 2>{3, 5}.data(), 2);
        TF_SetAttrIntList(d, "_is", dims.data(), 2);
        TF_SetAttrFloat(d, "_f", 0.5F);
        TF_SetAttrBoolList(d, "_bs", std::array<unsigned char, 2>{0, 7}.data(), 2);
        TF_SetAttrTypeList(d, "_types", std::array{TF_HALF}.data(), 1);
        TF_SetAttrShapeList(d, "_shapes", std::array{dims.data(), dims.data()}.data(), std::array{-1, 2}.data(), 2);
        TF_SetAttrTensorList(d, "_tensors", std::array{tensor.get()}.data(), 1, status);
        TF_SetAttrFuncName(d, "_function", "f", 1);
        TF_SetAttrValueProto(d, "_i", number_field(3, 42).data(), 2, status);
        TF_SetAttrTensorShapeProto(d, "_shape", bytes_field(2, number_field(1, 7)).data(), 4, status);
      }).oper;
  const auto metadata = [&](const char* name) {
    const TF_AttrMetadata m = TF_OperationGetAttrMetadata(node, name, status);
    return std::array<int64_t, 4>{m.is_list, m.list_size, m.type, m.total_size};
  };
  EXPECT_THAT(metadata("_s"), ElementsAre(0, -1, TF_ATTR_STRING, 3));
  EXPECT_THAT(metadata("_ss"), ElementsAre(1, 2, TF_ATTR_STRING, 8));
  EXPECT_THAT(metadata("_shapes"), ElementsAre(1, 2, TF_ATTR_SHAPE, 2));
  EXPECT_THAT(metadata("_types"), ElementsAre(1, 1, TF_ATTR_TYPE, -1));
  EXPECT_THAT(metadata("_function"), ElementsAre(0, -1, TF_ATTR_FUNC, -1));

  std::array<char, 8> text{};
  std::array<void*, 2> starts{};
  std::array<size_t, 2> lengths{};
  TF_OperationGetAttrStringList(node, "_ss", starts.data(), lengths.data(), 2, text.data(), 8, status);
  EXPECT_EQ(std::string(static_cast<char*>(starts[1]), lengths[1]), "three");
  TF_OperationGetAttrStringList(node, "_ss", starts.data(), lengths.data(), 2, text.data(), 7, status);
  expect_status(TF_INVALID_ARGUMENT, "too small");
  std::array<int64_t, 2> numbers{};
  std::array<int64_t*, 2> shapes{};
  std::array<int, 2> ranks{};
  TF_OperationGetAttrShapeList(node, "_shapes", shapes.data(), ranks.data(), 2, numbers.data(), 2, status);
  EXPECT_THAT(ranks, ElementsAre(-1, 2));
  EXPECT_EQ(numbers, dims);
  TF_OperationGetAttrInt(node, "_i", &numbers[1], status);
  TF_OperationGetAttrShape(node, "_shape", numbers.data(), 1, status);
  EXPECT_THAT(numbers, ElementsAre(7, 42));
  TF_OperationGetAttrIntList(node, "_is", numbers.data(), 1, status);
  EXPECT_THAT(numbers, ElementsAre(2, 42));
  std::array<unsigned char, 2> flags{};
  TF_OperationGetAttrBoolList(node, "_bs", flags.data(), 2, status);
  EXPECT_THAT(flags, ElementsAre(0, 1));
  float half = 0;
  TF_OperationGetAttrFloat(node, "_f", &half, status);
  EXPECT_EQ(half, 0.5F);
  TF_OperationGetAttrFloat(node, "_i", &half, status);
  expect_status(TF_INVALID_ARGUMENT, "_i");
  TF_Tensor* copy = nullptr;
  TF_OperationGetAttrTensorList(node, "_tensors", &copy, 1, status);
  EXPECT_THAT(floats_in(owned(copy)), ElementsAre(1, 2));
  EXPECT_EQ(filled([&](auto* b) { TF_OperationGetAttrValueProto(node, "_i", b, status); }), number_field(3, 42));
}

TEST_F(Building, ShapesCanBeRefinedAndConstantsEvaluated) {
  const TF_Output x = input(graph, "x");
  TF_GraphSetTensorShape(graph, x, std::array<int64_t, 2>{2, 3}.data(), 2, status);
  TF_GraphSetTensorShape(graph, x, nullptr, 0, status);
  expect_status(TF_INVALID_ARGUMENT);
  TF_Tensor* value = nullptr;
  EXPECT_FALSE(TF_TryEvaluateConstant(graph, x, &value, status));
  ASSERT_TRUE(TF_TryEvaluateConstant(graph, add(graph, "Size", "size", {x}), &value, status));
  EXPECT_EQ(*static_cast<int32_t*>(TF_TensorData(owned(value).get())), 6);
}

TEST_F(Building, AGradientsPrefixIsUsedOnce) {
  TF_Output x = number(graph, "x", 3);
  TF_Output y = add(graph, "Square", "y", {x});
  TF_Output slope{};
  TF_AddGradientsWithPrefix(graph, "slopes", &y, 1, &x, 1, nullptr, status, &slope);
  EXPECT_THAT(TF_OperationName(slope.oper), StartsWith("slopes/"));
  EXPECT_THAT(evaluate(slope), ElementsAre(6));
  TF_AddGradientsWithPrefix(graph, "slopes", &y, 1, &x, 1, nullptr, status, &slope);
  expect_status(TF_INVALID_ARGUMENT, "slopes");
}

TEST_F(Building, AStoppedGradientIsNullAndAnImpossibleOneIsAnError) {
  TF_Output x = number(graph, "x", 3);
  const auto slope_of = [&](TF_Output y) {
    TF_Output slope = x;
    TF_AddGradients(graph, &y, 1, &x, 1, nullptr, status, &slope);
    return slope;
  };
  EXPECT_EQ(slope_of(add(graph, "StopGradient", "stopped", {x})).oper, nullptr);
  expect_status(TF_OK);
  slope_of(number(graph, "other", 1));
  expect_status(TF_INVALID_ARGUMENT, "no y depends on it");
  slope_of(add(graph, "ArgMax", "place", {x, input(graph, "axis", TF_INT32)}));
  expect_status(TF_NOT_FOUND, "'place' (ArgMax) gives int64");
}

TEST_F(Building, AFunctionCanBeGivenItsGradient) {
  const auto body = owned(TF_NewGraph());
  const std::array arguments{input(body.get(), "x"), input(body.get(), "upstream")};
  const TF_Output sum = add(body.get(), "Add", "sum", {arguments[0], arguments[1]});
  const auto gradient = owned(TF_GraphToFunction(body.get(), "slope", false, -1, nullptr, 2, arguments.data(), 1, &sum,
                                                 nullptr, nullptr, nullptr, status));
  TF_GraphCopyFunction(graph, cube().get(), gradient.get(), status);
  TF_Output x = number(graph, "x", 3);
  TF_Output y = add(graph, "cube", "y", {x});
  TF_Output slope{};
  TF_AddGradients(graph, &y, 1, &x, 1, nullptr, status, &slope);
  EXPECT_THAT(evaluate(slope), ElementsAre(3 + 1));
  TF_GraphCopyFunction(graph, cube().get(), cube("another").get(), status);
  expect_status(TF_INVALID_ARGUMENT, "without 'another' as its gradient");
}

TEST_F(Building, ANameMayBeAnyThatCanBeReferredTo) {
  EXPECT_THAT(evaluate(number(graph, "const/[1 2]", 3)), ElementsAre(3));
  number(graph, "a:0", 3);
  expect_status(TF_INVALID_ARGUMENT, "colon");
}

TEST_F(Building, WhatHasNoImplementationFailsOnlyWhenItRuns) {
  const std::array<int64_t, 4> window{1, 2, 3, 4};
  const TF_Output images = input(graph, "images");
  const TF_Output pooled = add(graph, "MaxPool", "pooled", {images}, [&](auto* d) {
    TF_SetAttrIntList(d, "ksize", window.data(), 4);
    TF_SetAttrIntList(d, "strides", window.data(), 4);
    TF_SetAttrString(d, "padding", "VALID", 5);
  });
  expect_status(TF_OK);
  run_once(pooled, images, float_tensor({1, 2, 3, 4}, std::vector<float>(24)).get());
  expect_status(TF_UNIMPLEMENTED, "pooled");
}

TEST_F(Building, AFunctionSurvivesItsMessageAndIsAnOp) {
  const auto made = cube();
  TF_FunctionSetAttrValueProto(made.get(), "_level", number_field(3, 1).data(), 2, status);
  TF_FunctionSetAttrValueProto(made.get(), "_level", number_field(3, 2).data(), 2, status);
  const std::string message = filled([&](auto* b) { TF_FunctionToFunctionDef(made.get(), b, status); });
  EXPECT_THAT(message, HasSubstr(bytes_field(6, "Cubes.")));
  const auto read = owned(TF_FunctionImportFunctionDef(message.data(), message.size(), status));
  EXPECT_EQ(filled([&](auto* b) { TF_FunctionGetAttrValueProto(read.get(), "_level", b, status); }),
            number_field(3, 2));
  for (int time = 0; time < 2; ++time) TF_GraphCopyFunction(graph, read.get(), nullptr, status);
  expect_status(TF_OK);
  EXPECT_THAT(evaluate(add(graph, "cube", "call", {number(graph, "x", 2)})), ElementsAre(8));
  TF_GraphCopyFunction(graph, cube().get(), nullptr, status);
  expect_status(TF_INVALID_ARGUMENT, "different function");
  TF_Function* listed = nullptr;
  ASSERT_EQ(TF_GraphGetFunctions(graph, &listed, 1, status), 1);
  EXPECT_STREQ(TF_FunctionName(owned(listed).get()), "cube");
  EXPECT_THAT(TF_FunctionName(cube("cube", true).get()), StartsWith("cube_"));
}

TEST_F(Building, AFunctionsBodyMustHaveAllThatItUses) {
  const TF_Output y = add(graph, "Neg", "y", {input(graph, "x")});
  EXPECT_FALSE(TF_GraphToFunction(graph, "f", 0, 1, &y.oper, 0, nullptr, 1, &y, nullptr, nullptr, nullptr, status));
  expect_status(TF_INVALID_ARGUMENT, "'x' is needed");
}

TEST_F(Building, ALoopRunsAndHasAGradient) {
  TF_Output start = number(graph, "start", 3);
  TF_WhileParams loop = TF_NewWhile(graph, &start, 1, status);
  loop.name = "squares";
  loop.cond_output = add(loop.cond_graph, "Less", "less", {loop.cond_inputs[0], number(loop.cond_graph, "limit", 50)});
  loop.body_outputs[0] = add(loop.body_graph, "Square", "square", {loop.body_inputs[0]});
  TF_Output result{};
  TF_FinishWhile(&loop, status, &result);
  EXPECT_THAT(evaluate(result), ElementsAre(81));
  TF_Output slope{};
  TF_AddGradients(graph, &result, 1, &start, 1, nullptr, status, &slope);
  EXPECT_THAT(evaluate(slope), ElementsAre(4 * 27));

  TF_WhileParams unfinished = TF_NewWhile(graph, &start, 1, status);
  unfinished.name = "unfinished";
  TF_FinishWhile(&unfinished, status, &result);
  expect_status(TF_INVALID_ARGUMENT, "null");
  const TF_WhileParams unwanted = TF_NewWhile(graph, &start, 1, status);
  TF_AbortWhile(&unwanted);
}

/// Imports y = -x, where x is 1 and y waits for "ready".
class Importing : public Client {
 public:
  Importing() {
    const auto source = owned(TF_NewGraph());
    TF_Operation* ready = add(source.get(), "NoOp", "ready", {}).oper;
    add(source.get(), "Neg", "y", {number(source.get(), "x", 1)}, [&](auto* d) {
      TF_AddControlInput(d, ready);
      TF_ColocateWith(d, ready);
    });
    TF_GraphToGraphDef(source.get(), graph_def.get(), status);
    TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0);
  }
  ~Importing() override { TF_DeleteImportGraphDefOptions(options); }

  TF_Output import() const {
    TF_Output y{};
    TF_GraphImportGraphDefWithReturnOutputs(graph, graph_def.get(), options, &y, 1, status);
    return y;
  }

  Owned<TF_Buffer> graph_def = owned(TF_NewBuffer());
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
};

TEST_F(Importing, NamesArePrefixedOrMadeUnique) {
  EXPECT_STREQ(TF_OperationName(import().oper), "y");
  import();
  expect_status(TF_INVALID_ARGUMENT, "already");
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  EXPECT_STREQ(TF_OperationName(import().oper), "y_1");
  TF_ImportGraphDefOptionsSetPrefix(options, "copy");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/cpu:0");
  EXPECT_STREQ(TF_OperationName(import().oper), "copy/y");
  const TF_Output y = import();
  EXPECT_STREQ(TF_OperationName(y.oper), "copy_1/y");
  EXPECT_STREQ(TF_OperationDevice(y.oper), "/cpu:0");
  EXPECT_THAT(filled([&](auto* b) { TF_OperationToNodeDef(y.oper, b, status); }), HasSubstr("loc:@copy_1/ready"));
  EXPECT_THAT(evaluate(y), ElementsAre(-1));
}

TEST_F(Importing, InputsAndControlEdgesAreMapped) {
  const TF_Output five = number(graph, "five", 5);
  TF_Operation* gate = add(graph, "NoOp", "gate", {}).oper;
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, five);
  TF_ImportGraphDefOptionsAddInputMapping(options, "absent", 2, five);
  TF_ImportGraphDefOptionsRemapControlDependency(options, "ready", five.oper);
  TF_ImportGraphDefOptionsAddControlDependency(options, gate);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "y");
  const Owned<TF_ImportGraphDefResults> results(
      TF_GraphImportGraphDefWithResults(graph, graph_def.get(), options, status), TF_DeleteImportGraphDefResults);
  ASSERT_TRUE(results) << TF_Message(status);
  int count = 0;
  TF_Operation** operations = nullptr;
  TF_ImportGraphDefResultsReturnOperations(results.get(), &count, &operations);
  EXPECT_THAT(evaluate({operations[0], 0}), ElementsAre(-5));
  std::array<TF_Operation*, 2> controls{};
  TF_OperationGetControlInputs(operations[0], controls.data(), 2);
  EXPECT_THAT(controls, ElementsAre(five.oper, gate));
  const char** names = nullptr;
  int* indices = nullptr;
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results.get(), &count, &names, &indices);
  ASSERT_EQ(count, 1);
  EXPECT_STREQ(names[0], "absent");
  EXPECT_EQ(indices[0], 2);
}

TEST_F(Importing, AFailureLeavesTheGraphAsItWas) {
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, input(graph, "whole", TF_INT32));
  import();
  expect_status(TF_INVALID_ARGUMENT, "cannot be mapped");
  EXPECT_EQ(TF_GraphOperationByName(graph, "ready"), nullptr);
}

TEST_F(Building, APartialRunComputesEachValueOnce) {
  const TF_Output a = input(graph, "a");
  const TF_Output b = input(graph, "b");
  const TF_Output noise = add(graph, "RandomUniform", "noise", {add(graph, "Shape", "shape", {a})},
                              [](auto* d) { TF_SetAttrType(d, "dtype", TF_FLOAT); });
  const TF_Output first = add(graph, "Neg", "first", {noise});
  const TF_Output second = add(graph, "Mul", "second", {noise, b});
  TF_Session* session = TF_NewSession(graph, nullptr, status);
  const char* handle = nullptr;
  TF_SessionPRunSetup(session, std::array{a, b}.data(), 2, std::array{first, second}.data(), 2, nullptr, 0, &handle,
                      status);
  const auto call = [&](TF_Output feed, TF_Output fetch) {
    TF_Tensor* result = nullptr;
    TF_SessionPRun(session, handle, &feed, std::array{float_tensor({3}, {-1, -1, -1}).get()}.data(), 1, &fetch, &result,
                   1, nullptr, 0, status);
    return floats_in(owned(result));
  };
  call(a, second);
  expect_status(TF_INVALID_ARGUMENT, "'b:0', which has not been fed");
  const std::vector<float> negated = call(a, first);
  EXPECT_EQ(negated.size(), 3);
  call(a, second);
  expect_status(TF_INVALID_ARGUMENT, "used already");
  EXPECT_EQ(call(b, second), negated);
  call(b, second);
  expect_status(TF_INVALID_ARGUMENT, "has finished");
  TF_DeletePRunHandle(handle);
  TF_DeleteSession(session, status);
}

using Catalog = Client;

TEST_F(Catalog, OpDefsHaveRefsMinimumsAndKernels) {
  const auto op_def = [&](const char* name) {
    return filled([&](auto* b) { TF_GraphGetOpDef(graph, name, b, status); });
  };
  EXPECT_THAT(op_def("Assign"), HasSubstr(bytes_field(1, "ref") + bytes_field(4, "T") + number_field(16, 1)));
  EXPECT_THAT(op_def("AddN"), HasSubstr(bytes_field(2, "int") + number_field(5, 1) + number_field(6, 1)));
  EXPECT_THAT(bytes_in(owned(TF_GetAllOpList())), HasSubstr(bytes_field(1, op_def("Conv2D"))));
  op_def("Teleport");
  expect_status(TF_NOT_FOUND);
  EXPECT_EQ(bytes_in(owned(TF_GetRegisteredKernelsForOp("Neg", status))),
            bytes_field(1, bytes_field(1, "Neg") + bytes_field(2, "CPU")));
}

TEST_F(Catalog, ApiDefsAreLaidOverTheOps) {
  const std::string list = bytes_field(1, filled([&](auto* b) { TF_GraphGetOpDef(graph, "Neg", b, status); }));
  const Owned<TF_ApiDefMap> map(TF_NewApiDefMap(owned(TF_NewBufferFromString(list.data(), list.size())).get(), status),
                                TF_DeleteApiDefMap);
  const std::string text =
      "op { graph_op_name: 'Neg' in_arg { name: 'x' rename_to: 'value' }\n description: <<END\nA \"b\"\nc\nEND\n}";
  TF_ApiDefMapPut(map.get(), text.data(), text.size(), status);
  const std::string api = bytes_in(owned(TF_ApiDefMapGet(map.get(), "Neg", 3, status)));
  EXPECT_THAT(api, HasSubstr(bytes_field(4, bytes_field(1, "x") + bytes_field(2, "value"))));
  EXPECT_THAT(api, HasSubstr(bytes_field(8, "A \"b\"\nc") + bytes_field(11, "x")));
  TF_ApiDefMapPut(map.get(), "op {", 4, status);
  expect_status(TF_INVALID_ARGUMENT);
}

TEST_F(Catalog, WhatIsNotOfferedSaysSo) {
  EXPECT_EQ(TF_LoadLibrary("ops.so", status), nullptr);
  expect_status(TF_UNIMPLEMENTED, "libraries of ops");
  EXPECT_EQ(TF_NewServer("", 0, status), nullptr);
  expect_status(TF_UNIMPLEMENTED, "servers");
}

TEST_F(Catalog, ACheckpointListsItsTensors) {
  const TempFolder folder;
  CheckpointBuilder checkpoint;
  checkpoint.add("w", scalar(4.0F).reshaped({1, 1}));
  checkpoint.write(folder / "model");
  const Owned<TF_CheckpointReader> reader(TF_NewCheckpointReader((folder / "model").c_str(), status),
                                          TF_DeleteCheckpointReader);
  ASSERT_EQ(TF_CheckpointReaderSize(reader.get()), 1);
  EXPECT_STREQ(TF_CheckpointReaderGetVariable(reader.get(), 0), "w");
  EXPECT_FALSE(TF_CheckpointReaderHasTensor(reader.get(), "v"));
  EXPECT_EQ(TF_CheckpointReaderGetVariableNumDims(reader.get(), "w"), 2);
  EXPECT_THAT(floats_in(owned(TF_CheckpointReaderGetTensor(reader.get(), "w", status))), ElementsAre(4));
}

TEST_F(Building, ABitcastSharesBytes) {
  const auto from = float_tensor({2}, {1, 2});
  const auto to = float_tensor({0}, {});
  TF_TensorBitcastFrom(from.get(), TF_INT64, to.get(), nullptr, 0, status);
  EXPECT_EQ(TF_TensorData(to.get()), TF_TensorData(from.get()));
  EXPECT_EQ(TF_TensorMaybeMove(from.get()), nullptr);
  TF_TensorBitcastFrom(from.get(), TF_INT32, to.get(), nullptr, 0, status);
  expect_status(TF_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace runnel
