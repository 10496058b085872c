#include <array>

#include "c_api/client.h"
#include "runnel/formats/definitions.h"

namespace runnel {
namespace {

using testing::ElementsAre;

class Editing : public Client {
 public:
  void set_attr(TF_Output output, const char* name, const AttrValue& value) const {
    const std::string bytes = serialize_attr_value(value);
    TF_SetAttr(graph, output.oper, name, owned(TF_NewBufferFromString(bytes.data(), bytes.size())).get(), status);
  }
  int rank_of(TF_Output output) const { return TF_GraphGetTensorNumDims(graph, output, status); }
};

TEST_F(Editing, AnAttributeChangesResultsAndTheShapesThatFollow) {
  const TF_Output x = number(graph, "x", 2);
  const TF_Output y = add(graph, "Square", "y", {x});
  set_attr(x, "value", Tensor::from<float>(std::array{3.0f, 4.0f}, {2}));
  expect_status(TF_OK);
  EXPECT_EQ(rank_of(y), 1);
  EXPECT_THAT(evaluate(y), ElementsAre(9, 16));
}

TEST_F(Editing, ANoteLeavesShapesAlone) {
  const TF_Output x = input(graph, "x");
  TF_GraphSetTensorShape(graph, x, nullptr, 0, status);
  set_attr(x, "_note", int64_t{7});
  int64_t note = 0;
  TF_OperationGetAttrInt(x.oper, "_note", &note, status);
  EXPECT_EQ(note, 7);
  EXPECT_EQ(rank_of(x), 0);
}

TEST_F(Editing, ABadAttributeLeavesTheOperationAsItWas) {
  const TF_Output x = input(graph, "x");
  set_attr(x, "dtype", DType::int32);
  expect_status(TF_INVALID_ARGUMENT, "must stay float32");
  set_attr(x, "shape", 1.5f);
  expect_status(TF_INVALID_ARGUMENT, "shape");
  TF_DataType type{};
  TF_OperationGetAttrType(x.oper, "dtype", &type, status);
  EXPECT_EQ(type, TF_FLOAT);
}

TEST_F(Editing, WhatAHandleHoldsGivesItsReadersTheirShape) {
  const TF_Output handle = input(graph, "handle", TF_RESOURCE);
  const std::string contents = serialize_handle_data(std::array{TensorSpec{DType::float32, {2, unknown}}});
  TF_SetHandleShapeAndType(graph, handle, contents.data(), contents.size(), status);
  EXPECT_EQ(bytes_in(owned(TF_GetHandleShapeAndType(graph, handle))), contents);
  const auto as_float = [](auto* d) { TF_SetAttrType(d, "dtype", TF_FLOAT); };
  EXPECT_EQ(rank_of(add(graph, "ReadVariableOp", "read", {handle}, as_float)), 2);
  TF_SetHandleShapeAndType(graph, handle, "\xff", 1, status);
  expect_status(TF_INVALID_ARGUMENT, "HandleData");
}

}  // namespace
}  // namespace runnel
