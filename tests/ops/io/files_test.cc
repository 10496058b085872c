// Parsing examples, saving checkpoints, and what a loaded model may do with files.

#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/formats/tensor_slice.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::HasSubstr;
using Tensors = std::vector<Tensor>;

std::string example_with(std::string_view key, int kind, const std::string& list) {
  return bytes_field(1, bytes_field(1, bytes_field(1, key) + bytes_field(2, bytes_field(kind, list))));
}

TEST(ParseExample, GivesSparseDenseAndRaggedFeatures) {
  const auto f = named_op("ParseExampleV2", {{"num_sparse", 1},
                                             {"sparse_types", std::vector{DType::string}},
                                             {"dense_shapes", std::vector{Shape{2}}},
                                             {"ragged_value_types", std::vector{DType::int64}},
                                             {"ragged_split_types", std::vector{DType::int64}}});
  const auto parse = [&](const AnyOperand& examples) {
    const auto given = [&](const Tensor& value) { return constant(examples.scope(), value); };
    return f(examples, given(texts({})), given(texts({"word"})), given(texts({"pair"})), given(texts({"pair"})),
             given(longs({8, 9})));
  };
  const std::string packed_then_single = example_with("pair", 3, bytes_field(1, "\x01") + number_field(1, 300));
  const std::string word = example_with("word", 1, bytes_field(1, "hi"));
  expect_op(parse, texts({packed_then_single, word}),
            Tensors{longs({{1, 0}}), texts({"hi"}), longs({2, 1}), longs({{1, 300}, {8, 9}}), longs({1, 300}),
                    longs({0, 2, 2})});
  expect_error<InvalidArgument>(parse, texts({example_with("pair", 3, number_field(1, 1))}), "has 1 values");
  const std::string too_long = std::string(10, '\x80') + "\x01\x01";
  expect_error<InvalidArgument>(parse, texts({example_with("pair", 3, bytes_field(1, too_long))}), "too long");
  expect_error<InvalidArgument>(parse, texts({example_with("word", 3, "")}), "as int64, not string");
  for (size_t length = 1; length < word.size(); ++length) {
    expect_error<InvalidArgument>(parse, texts({word.substr(0, length)}), "not a serialized tf.Example");
  }
}

TEST(ParseExample, FindsKeysAndValuesOfAnyLength) {
  for (const size_t length : {0, 1, 2, 4, 7, 8, 9, 60, 200, 9000}) {
    // The keys differ only in the middle.
    const std::string side(length, 'k');
    const std::string key = side + "a" + side;
    const std::string examples =
        example_with(key, 1, bytes_field(1, side)) + example_with(side + "b" + side, 1, bytes_field(1, "other"));
    const auto f = named_op("ParseExample", {{"sparse_types", std::vector<DType>()},
                                             {"Nsparse", 0},
                                             {"Ndense", 1},
                                             {"dense_shapes", std::vector{Shape()}}});
    const auto parse = [&](const AnyOperand& serialized) {
      const auto given = [&](const Tensor& value) { return constant(serialized.scope(), value); };
      return f(serialized, given(texts({})), given(text(key)), given(text("missing")));
    };
    expect_op(parse, texts({examples}), Tensors{texts({side})});
  }
}

TEST(ParseSequenceExample, PadsDenseListsAndSplitsRaggedOnes) {
  const std::vector int64s{DType::int64};
  const auto f = named_op("ParseSequenceExampleV2", {{"Nfeature_list_dense", 1},
                                                     {"feature_list_dense_types", int64s},
                                                     {"feature_list_dense_shapes", std::vector{Shape{}}},
                                                     {"feature_list_ragged_value_types", int64s},
                                                     {"feature_list_ragged_split_types", int64s}});
  const auto parse = [&](const AnyOperand& examples, const AnyOperand& may_be_missing) {
    const AnyOperand none = constant(examples.scope(), texts({}));
    const AnyOperand key = constant(examples.scope(), texts({"n"}));
    return f(examples, none, none, none, none, none, key, key, may_be_missing);
  };
  const auto step = [](int value) { return bytes_field(1, bytes_field(3, number_field(1, value))); };
  const std::string two_steps = bytes_field(2, bytes_field(1, bytes_field(1, "n") + bytes_field(2, step(5) + step(6))));
  expect_op(parse, texts({"", two_steps}), tensor<bool>({true}),
            Tensors{longs({{0, 0}, {5, 6}}), longs({0, 2}), longs({5, 6}), longs({0, 0, 2}), longs({0, 1, 2})});
  expect_error<InvalidArgument>(parse, texts({two_steps, ""}), tensor<bool>({false}), "example 1 lacks it");
  expect_error<InvalidArgument>(parse, texts({two_steps.substr(0, 9)}), tensor<bool>({true}), "not a serialized");
}

TEST(DecodeRaw, ReadsEitherByteOrderAndPadsOnlyWhenAsked) {
  const Attrs big{{"out_type", DType::uint16}, {"little_endian", false}};
  expect_op(named_op("DecodeRaw", {{"out_type", DType::uint16}}), texts({"\1\2"}),
            tensor<uint16_t>({0x201}).reshaped({1, 1}));
  expect_op(named_op("DecodePaddedRaw", big), texts({"\1\2\3", "\1\1\1\1\1"}), scalar(4),
            tensor<uint16_t>({{0x102, 0x300}, {0x101, 0x101}}));
  expect_error<InvalidArgument>(named_op("DecodeRaw", big), texts({"ab", "abcd"}), "string 1 has 4 bytes");
  expect_error<InvalidArgument>(named_op("DecodeRaw", big), text("abc"), "3 bytes do not make whole");
}

TEST(ParseTensor, UndoesSerializeTensor) {
  const auto as_longs = named_op("ParseTensor", {{"out_type", DType::int64}});
  const auto round_trip = [&](const AnyOperand& x) { return as_longs(named_op("SerializeTensor")(x)[0]); };
  expect_op(round_trip, longs({{1, 2}, {3, 4}}), longs({{1, 2}, {3, 4}}));
  expect_error<InvalidArgument>(round_trip, text("a"), "is of string");
  expect_error<InvalidArgument>(as_longs, text("bogus"), "not a serialized tensor");
}

TEST(Checkpoints, MergeSlicesFromSeveralShards) {
  const TempFolder folder;
  const std::vector<std::string> parts{folder / "parts/0", folder / "parts/1"};
  write_checkpoint(parts[0], std::vector<SavedTensor>{{"w", longs({{1, 2}}), parse_tensor_slice("2 2 0,1:-")},
                                                      {"words", texts({"a", ""})}});
  write_checkpoint(parts[1], std::vector<SavedTensor>{{"w", longs({{3, 4}}), parse_tensor_slice("2 2 1,1:-")}});
  merge_checkpoints(parts, folder / "whole");
  const CheckpointReader reader(folder / "whole");
  expect_near(reader.read("w"), longs({{1, 2}, {3, 4}}));
  expect_near(reader.read("words"), texts({"a", ""}));
  EXPECT_FALSE(file_exists(parts[0] + ".index"));
  EXPECT_THROW(write_checkpoint(parts[0], std::vector<SavedTensor>(2, {"x", scalar(1)})), InvalidArgument);
}

TEST(Restore, JoinsTheSlicesOfAV1Checkpoint) {
  const TempFolder folder;
  for (const int half : {0, 1}) {
    const std::string extent = bytes_field(1, number_field(1, half) + number_field(2, 1));
    const std::string listing = bytes_field(1, "w") + bytes_field(2, bytes_field(2, number_field(1, 2))) +
                                number_field(3, 9) + bytes_field(4, extent);
    write_sorted_table(folder / ("old-" + std::to_string(half)),
                       {{"", bytes_field(1, bytes_field(1, listing))},
                        {slice_key("w", {{half, 1}}), bytes_field(2, bytes_field(3, number_field(10, 5 + half)))}});
  }
  const Attrs as_longs{{"dt", DType::int64}};
  expect_op(named_op("Restore", as_longs), text(folder / "old-?"), text("w"), longs({5, 6}));
  expect_op(named_op("RestoreSlice", as_longs), text(folder / "old-1"), text("w"), text("2 1,1"), longs({6}));
  expect_error<InvalidArgument>(named_op("Restore", as_longs), text(folder / "old-1"), text("w"), "only 1 of the 2");
  expect_error<NotFound>(named_op("Restore", as_longs), text(folder / "old-?"), text("v"), "no tensor");
}

/// A model in the text format. Its initializer reads the asset `asset`, and its node "save" writes to the path that
/// the node "path" gives.
class TextModel : public testing::Test {
 protected:
  TextModel() {
    create_folders(folder / "model/assets");
    write_file(folder / "model/assets/words", {"inside\n"});
    write_file(folder / "secret", {"outside\n"});
  }

  static std::string string_node(const std::string& name, const std::string& value, const std::string& shape = "") {
    return "node { name: '" + name + "' op: 'Const' attr { key: 'dtype' value { type: DT_STRING } }" +
           " attr { key: 'value' value { tensor { dtype: DT_STRING tensor_shape {" + shape + "} string_val: '" + value +
           "' } } } }\n";
  }

  std::string graph_text() const {
    return string_node("asset", "") + string_node("path", folder / "model/chosen") +
           string_node("names", "DT_FLOAT_REF", "dim { size: 1 }") + string_node("slices", "", "dim { size: 1 }") + R"(
      # A comment's quote opens no string.
      node { name: "table" op: "HashTableV2" field_of_the_future { x: [1, -inf] }
             attr { key: "key_dtype" value { type: DT_STRING_REF } } attr { key: "value_dtype" value { type: DT_INT64 } } }
      node { name: "init" op: "InitializeTableFromTextFileV2" input: ["table", "asset"]
             attr { key: "key_index" value { i: -2 } } attr { key: "value_index" value { i: -1 } } }
      node { name: "save" op: "SaveV2" input: ["path", "names", "slices", "names"]
             attr { key: "dtypes" value { list { type: DT_STRING } } } }
      node { name: "restore" op: "RestoreV2" input: ["path", "names", "slices"]
             attr { key: "dtypes" value { list { type: DT_STRING } } } })";
  }

  std::string write(const std::string& asset) const {
    write_file(folder / "model/saved_model.pbtxt",
               {"meta_graphs { meta_info_def { tags: 'serve' } graph_def {", graph_text(), R"(}
      collection_def { key: "legacy_init_op" value { node_list { value: "init" } } }
      collection_def { key: "saved_model_assets" value { any_list { value {
        [type.googleapis.com/tensorflow.AssetFileDef] { tensor_info { name: "asset:0" } filename: ")",
                asset, "\" } } } } } }"});
    return folder / "model";
  }

  std::string load_error(const std::string& asset) const {
    return error_of([&] { const SavedModel model(write(asset)); });
  }

  static void run(Session& session, const Graph& graph, std::string_view node, const std::string& path = "") {
    std::vector<Feed> feeds;
    if (!path.empty()) feeds.emplace_back(Endpoint{graph.find("path"), 0}, text(path));
    const Node* target = graph.find(node);
    session.run(feeds, {}, std::span(&target, 1));
  }

  const TempFolder folder;
};

TEST_F(TextModel, ReadsAssetsOnlyUnderItsFolder) {
  EXPECT_EQ(load_error("words"), "no error");
  ASSERT_EQ(symlink((folder / "secret").c_str(), (folder / "model/assets/link").c_str()), 0);
  for (const std::string asset : {"../../secret", "link", "missing/../link"}) {
    EXPECT_THAT(load_error(asset), testing::AllOf(HasSubstr("PermissionDenied"), HasSubstr(asset)));
  }
  setenv("RUNNEL_MODEL_PATHS", folder.path().c_str(), 1);
  EXPECT_EQ(load_error("link"), "no error");
  unsetenv("RUNNEL_MODEL_PATHS");
}

TEST_F(TextModel, WritesOnlyToAPathThatTheRunIsFed) {
  SavedModel model(write("words"));
  run(model.session(), model.graph(), "save", folder / "fed");
  run(model.session(), model.graph(), "restore", folder / "fed");
  expect_near(CheckpointReader(folder / "fed").read("DT_FLOAT_REF"), texts({"DT_FLOAT_REF"}));
  EXPECT_THROW(run(model.session(), model.graph(), "save"), PermissionDenied);
  run(model.session(), model.graph(), "save", folder / "model/chosen");
  EXPECT_THROW(run(model.session(), model.graph(), "save"), PermissionDenied);
}

TEST_F(TextModel, IsNotConfinedWhenTheProgramImportsIt) {
  Graph graph;
  import_graph_def(graph, graph_text());
  Session session(graph);
  run(session, graph, "save");
  EXPECT_TRUE(file_exists(folder / "model/chosen.index"));
  session.confine_files(folder / "model/assets");
  EXPECT_THROW(run(session, graph, "restore"), PermissionDenied);
}

}  // namespace
}  // namespace runnel
