// Models that come as bytes, as a frozen graph, or as a MetaGraph with a checkpoint.

#include "guest/guest_testing.h"
#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/graph_def.h"

namespace runnel {
namespace {

/// A graph whose node "restore" fills the variable "w" from the checkpoint that "prefix" names, and whose node "read"
/// gives the file whose path the node "remember" has put in a variable.
std::string sample_graph() {
  Graph graph;
  const auto name = [&](const char* node, const auto&... results) {
    graph.add({node, &op_named("NoOp"), {}, {results.operation.node()...}});
  };
  const auto variable = [&](const char* node, DType dtype) {
    return AnyOperand(
        Endpoint{&graph.add({node, &op_named("VariableV2"), {}, {}, {{"dtype", dtype}, {"shape", Shape{}}}})});
  };
  const auto one = [&](const char* value) { return constant(graph, text(value).reshaped({1})); };
  const AnyOperand prefix = placeholder<std::string>(graph, "prefix");
  const Results noted = apply_op("Assign", {variable("restored_from", DType::string), prefix});
  const AnyOperand saved = op("RestoreV2", {prefix, one("w"), one("")}, {{"dtypes", std::vector{DType::float32}}});
  name("restore", apply_op("Assign", {variable("w", DType::float32), saved}), noted);
  const AnyOperand path = variable("path", DType::string);
  name("remember", apply_op("Assign", {path, placeholder<std::string>(graph, "asset")}));
  graph.add({"read", &op_named("ReadFile"), {path.endpoint()}});
  return export_graph_def(graph);
}

std::string sample_meta_graph() {
  return bytes_field(2, sample_graph()) + bytes_field(3, bytes_field(1, "prefix:0") + bytes_field(3, "restore"));
}

class Loading : public testing::Test {
 protected:
  Loading() {
    write_file(folder / "graph.meta", {sample_meta_graph()});
    write_checkpoint(folder / "v2/model", weights);
    write_v1_checkpoint(folder / "v1-0-of-1", weights);
  }

  /// Loads from bytes a SavedModel whose only asset has this name, and then spoils the bytes.
  SavedModel with_asset(const std::string& name) const {
    const std::string asset = bytes_field(6, bytes_field(1, bytes_field(1, "asset:0")) + bytes_field(2, name));
    const std::string init =
        bytes_field(4, bytes_field(1, "legacy_init_op") + bytes_field(2, bytes_field(1, bytes_field(1, "remember"))));
    std::map<std::string, std::string> contents{
        {"saved_model.pb",
         bytes_field(2, bytes_field(1, bytes_field(4, "serve")) + sample_meta_graph() + asset + init)},
        {"variables/variables.index", read_file(folder / "v2/model.index")},
        {"variables/variables.data-00000-of-00001", read_file(folder / "v2/model.data-00000-of-00001")},
        {"assets/words", "one two"}};
    SavedModel model = SavedModel::from_bytes({contents.begin(), contents.end()});
    for (auto& [file, bytes] : contents) std::ranges::fill(bytes, 'x');
    return model;
  }

  const TempFolder folder;
  const std::vector<SavedTensor> weights{{"w", scalar(4.0F)}};
};

TEST_F(Loading, AMetaGraphTakesAV1OrV2CheckpointFromAnywhere) {
  create_folders(folder / "elsewhere");
  write_file(folder / "elsewhere/graph.meta", {sample_meta_graph()});
  for (const char* prefix : {"v2/model", "v1-0-of-1", "v1-?-of-1"}) {
    SavedModel model = SavedModel::from_checkpoint(folder / "elsewhere/graph.meta", folder / prefix);
    expect_near(model.fetch({}, {"w"})[0], scalar(4.0F));
  }
  EXPECT_THROW(SavedModel::from_checkpoint(folder / "graph.meta", folder / "absent"), NotFound);
  EXPECT_THROW(SavedModel::from_checkpoint(folder / "v1-0-of-1", folder / "v2/model"), DataLoss);
}

TEST_F(Loading, SoDoesOneInMemory) {
  const std::string meta_graph = sample_meta_graph();
  const std::string shard = read_file(folder / "v1-0-of-1");
  SavedModel model =
      SavedModel::from_checkpoint({{"a/meta", meta_graph}, {"b/v1-0-of-1", shard}}, "a/meta", "b/v1-?-of-1");
  expect_near(model.read_variable("w"), scalar(4.0F));
}

TEST_F(Loading, AFileThatIsNamedLikeTheCheckpointIsKept) {
  const std::string meta_graph = sample_meta_graph();
  const std::string shard = read_file(folder / "v1-0-of-1");
  SavedModel model = SavedModel::from_checkpoint(
      {{"model.meta", meta_graph}, {"model", shard}, {"model_words", "one two"}}, "model.meta", "model");
  const std::string prefix = model.fetch({}, {"restored_from"})[0].item<std::string>();
  model.fetch({{"asset", text(prefix + "_words")}}, {}, {"remember"});
  expect_near(model.fetch({}, {"read"})[0], text("one two"));
}

TEST(TextGraph, AMistakeIsGivenWithItsLine) {
  const std::string graph = "node { name: 'a' op: 'NoOp' }\nnode { name: b }";
  expect_throws<InvalidArgument>([&] { SavedModel::from_graph_def(graph); }, "(line 2: Expected string");
  const std::string model = "meta_graphs { graph_def {\n" + graph + "} }";
  expect_throws<DataLoss>([&] { SavedModel::from_bytes({{"saved_model.pbtxt", model}}); }, "(line 3: Expected string");
  const std::string cut_off = sample_graph().substr(0, 20);
  EXPECT_THAT(error_of([&] { SavedModel::from_graph_def(cut_off); }), testing::EndsWith("are cut off"));
  expect_throws<InvalidArgument>([] { SavedModel::from_graph_def(""); }, "no nodes");
}

TEST(TextGraph, MayComeFromAWindowsEditor) {
  EXPECT_TRUE(SavedModel::from_graph_def("\xEF\xBB\xBFnode {\r\n name: 'a' op: 'NoOp' }\r\n").graph().find("a"));
}

TEST_F(Loading, AssetsOutliveTheBytesAndLeadToNoOtherModels) {
  SavedModel model = with_asset("words");
  expect_near(model.fetch({}, {"w"})[0], scalar(4.0F));
  expect_near(model.fetch({}, {"read"})[0], text("one two"));
  EXPECT_THROW(with_asset("absent").fetch({}, {"read"}), NotFound);
  EXPECT_THROW(with_asset("../../x").fetch({}, {"read"}), PermissionDenied);

  SavedModel other = with_asset("words");
  other.fetch({{"asset", model.fetch({}, {"path"})[0]}}, {}, {"remember"});
  EXPECT_THROW(other.fetch({}, {"read"}), PermissionDenied);
  expect_throws<NotFound>([] { SavedModel::from_bytes({{"model/saved_model.pb", ""}}); }, "model/saved_model.pb");
}

TEST_F(Loading, AGraphDefHasNoFolderOfItsOwn) {
  const auto read_with = [&](const ModelOptions& options) {
    SavedModel model = SavedModel::from_graph_def(sample_graph(), options);
    model.fetch({{"asset", text(folder / "graph.meta")}}, {}, {"remember"});
    return model.fetch({}, {"read"})[0];
  };
  EXPECT_THROW(read_with({}), PermissionDenied);
  EXPECT_THROW(read_with({.initialize = false}), PermissionDenied);
  expect_near(read_with({.open_folders = {folder.path()}}), text(sample_meta_graph()));
}

}  // namespace
}  // namespace runnel
