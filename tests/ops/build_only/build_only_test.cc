// The ops for TPUs, XLA and Python callbacks, each built from nothing but its signature.

#include "c_api/client.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/errors.h"

namespace runnel {
namespace {

std::vector<const Op*> build_only_ops() {
  std::vector<const Op*> ops;
  for (int index = 0; index < op_count(); ++index) {
    if (op_at(index).signature.build_only) ops.push_back(&op_at(index));
  }
  return ops;
}

std::string expected_cause(const Op& op) {
  if (op.name().find("PyFunc") != std::string::npos) return "calls Python";
  return op.name().find("Xla") != std::string::npos ? "needs XLA" : "needs a TPU";
}

AttrValue sample_value(const AttrDef& attr) {
  const int64_t count = std::max<int64_t>(attr.minimum.value_or(0), 2);
  const bool takes_floats = attr.allowed_types.empty() || attr.allowed_types.contains(DType::float32);
  const DType dtype = takes_floats ? DType::float32 : DType::int32;
  if (attr.kind == "int") return count;
  if (attr.kind == "float") return 0.5F;
  if (attr.kind == "bool") return true;
  if (attr.kind == "string") return attr.allowed_strings.empty() ? "text" : attr.allowed_strings.back();
  if (attr.kind == "type") return dtype;
  if (attr.kind == "shape") return Shape{2, unknown};
  if (attr.kind == "func") return FunctionName{.name = "callee"};
  if (attr.kind == "list(int)") return std::vector<int64_t>(count, 3);
  if (attr.kind == "list(float)") return std::vector<float>(count, 0.5F);
  if (attr.kind == "list(string)") return std::vector<std::string>(count, "text");
  if (attr.kind == "list(type)") return std::vector<DType>(count, dtype);
  if (attr.kind == "list(shape)") return std::vector<Shape>(count, Shape{2});
  throw Unimplemented("there is no sample of a {}", attr.kind);
}

AnyOperand sample_input(Scope scope, DType dtype) {
  if (dtype == DType::variant) return apply_op(scope, "OptionalNone").outputs[0];
  if (dtype != DType::resource) return constant(scope, Tensor::zeros(dtype, {2}));
  return apply_op(scope, "VarHandleOp", {}, {{"dtype", DType::float32}, {"shape", Shape{2}}}).outputs[0];
}

void apply_sample(Scope scope, const Op& op) {
  Attrs attrs;
  for (const AttrDef& attr : op.signature.attrs) attrs.set(attr.name, sample_value(attr));
  std::vector<AnyOperand> inputs;
  for (const ArgType type : expand_args(op.signature.inputs, attrs)) inputs.push_back(sample_input(scope, type.dtype));
  apply_op(scope, op.name(), inputs, attrs);
}

std::string sample_graph_def(const Op& op) {
  Graph graph;
  apply_sample(graph, op);
  return export_graph_def(graph);
}

TEST(BuildOnlyOps, SurviveExportAndImportButSayWhyASessionCannotRunThem) {
  EXPECT_THAT(build_only_ops(), testing::SizeIs(121));
  for (const Op* op : build_only_ops()) {
    SCOPED_TRACE(op->name());
    const std::string bytes = sample_graph_def(*op);
    Graph graph;
    import_graph_def(graph, bytes);
    EXPECT_EQ(export_graph_def(graph), bytes);
    const Node* node = graph.find(op->name());
    ASSERT_NE(node, nullptr);
    expect_throws<Unimplemented>([&] { Session(graph).run({}, Operation(*node)); }, expected_cause(*op));
  }
}

TEST(BuildOnlyOps, SayWhyTheyCannotRunEagerly) {
  Eager eager;
  for (const Op* op : build_only_ops()) {
    SCOPED_TRACE(op->name());
    expect_throws<Unimplemented>([&] { apply_sample(eager, *op); }, expected_cause(*op));
  }
}

TEST_F(Client, BuildOnlyOpsSayWhyTheyCannotRun) {
  const Owned<TF_ImportGraphDefOptions> options{TF_NewImportGraphDefOptions(), TF_DeleteImportGraphDefOptions};
  for (const Op* op : build_only_ops()) {
    SCOPED_TRACE(op->name());
    const std::string bytes = sample_graph_def(*op);
    const auto imported = owned(TF_NewGraph());
    TF_GraphImportGraphDef(imported.get(), owned(TF_NewBufferFromString(bytes.data(), bytes.size())).get(),
                           options.get(), status);
    ASSERT_STREQ(TF_Message(status), "");
    const TF_Operation* target = TF_GraphOperationByName(imported.get(), op->name().c_str());
    TF_Session* session = TF_NewSession(imported.get(), nullptr, status);
    TF_SessionRun(session, nullptr, nullptr, nullptr, 0, nullptr, nullptr, 0, &target, 1, nullptr, status);
    expect_status(TF_UNIMPLEMENTED, expected_cause(*op).c_str());
    TF_DeleteSession(session, status);
  }
}

}  // namespace
}  // namespace runnel
