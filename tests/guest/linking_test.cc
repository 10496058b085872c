// What the libraries show to the program that links them.

#include <google/protobuf/descriptor.h>

#include "guest/guest_testing.h"
#include "runnel/base/text.h"
#include "runnel/formats/graph_def.h"
#include "tensorflow/core/framework/graph.pb.h"

namespace runnel {
namespace {

/// The symbols that a library exports and that `is_own` refuses.
std::vector<std::string> foreign_symbols(const std::string& library, FunctionRef<bool(std::string_view)> is_own) {
  const std::string listing = output_of(NM_COMMAND " --dynamic --defined-only --format=just-symbols '" + library + "'");
  const std::vector<std::string_view> symbols = split_text(listing, '\n');
  EXPECT_GT(symbols.size(), 100);
  std::vector<std::string> foreign;
  for (const std::string_view symbol : symbols) {
    if (!symbol.empty() && !is_own(symbol)) foreign.emplace_back(symbol);
  }
  return foreign;
}

TEST(Exports, TheCppLibraryHasOnlyThoseOfItsNamespace) {
  // In a mangled name, only capitals come before the length of the outermost namespace's name.
  const auto is_own = [](std::string_view symbol) {
    const size_t place = symbol.find("6runnel");
    return place != std::string_view::npos && symbol.find_first_not_of("_ABCDEFGHIJKLMNOPQRSTUVWXYZ") == place;
  };
  EXPECT_THAT(foreign_symbols(RUNNEL_LIBRARY, is_own), testing::IsEmpty());
}

TEST(Exports, TheCLibraryHasOnlyTheCApi) {
  const auto is_own = [](std::string_view symbol) {
    // The version is a symbol too, which LLVM's nm gives a version of its own.
    return symbol.starts_with("VERS_1.0") ||
           ((symbol.starts_with("TF_") || symbol.starts_with("TFE_")) && symbol.ends_with("@VERS_1.0"));
  };
  EXPECT_THAT(foreign_symbols(TENSORFLOW_LIBRARY, is_own), testing::IsEmpty());
}

TEST(HostMessages, LiveBesideRunnelsAndTalkToThem) {
  tensorflow::GraphDef written;
  for (const std::string name : {"Placeholder", "Neg"}) {
    tensorflow::NodeDef& node = *written.add_node();
    node.set_name(name);
    node.set_op(name);
    if (name == "Neg") node.add_input("Placeholder");
    tensorflow::NodeDef::AttrEntry& type = *node.add_attr();
    type.set_key(name == "Neg" ? "T" : "dtype");
    type.mutable_value()->set_type(tensorflow::DT_FLOAT);
  }
  // Reading text makes protobuf register and reflect on both sets of messages.
  for (const std::string& bytes : {written.SerializeAsString(), written.DebugString()}) {
    SavedModel model = SavedModel::from_graph_def(bytes);
    expect_near(model.fetch({{"Placeholder", scalar(2.0F)}}, {"Neg:0"})[0], scalar(-2.0F));
    tensorflow::GraphDef read;
    ASSERT_TRUE(read.ParseFromString(export_graph_def(model.graph())));
    EXPECT_EQ(read.node(1).op(), "Neg");
  }
  EXPECT_EQ(google::protobuf::DescriptorPool::generated_pool()->FindMessageTypeByName("tensorflow.GraphDef"),
            tensorflow::GraphDef::descriptor());
}

}  // namespace
}  // namespace runnel
