#include "tensorflow/c/c_api.h"

#include <gmock/gmock.h>

#include <array>
#include <utility>

#include "c_api/client.h"
#include "runnel/api/math.h"
#include "runnel/formats/graph_def.h"
#include "runnel/graph/sources.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string text_of(const TF_TString* string) { return {TF_StringGetDataPointer(string), TF_StringGetSize(string)}; }

class CApi : public Client {
 public:
  ~CApi() override {
    TF_DeleteSession(session, status);
    TF_DeleteSessionOptions(options);
  }

  void import(const std::string& bytes) const {
    const Owned<TF_Buffer> buffer(TF_NewBufferFromString(bytes.data(), bytes.size()), TF_DeleteBuffer);
    TF_GraphImportGraphDef(graph, buffer.get(), nullptr, status);
  }
  /// Square = x * x, beside an input that nothing uses.
  void start_squares() {
    Graph source;
    math::square(placeholder<float>(source, "x", {unknown}));
    placeholder<float>(source, "unused");
    import(export_graph_def(source));
    session = TF_NewSession(graph, options, status);
  }
  void load(const char* tag = "serve", TF_Buffer* meta_graph = nullptr) {
    write_sample_model(folder.path());
    session = TF_LoadSessionFromSavedModel(options, nullptr, folder.path().c_str(), &tag, 1, graph, meta_graph, status);
  }
  TF_Output output(const char* name, int index = 0) const { return {TF_GraphOperationByName(graph, name), index}; }
  Owned<TF_Tensor> run(TF_Output fetch, TF_Output feed = {}, TF_Tensor* value = nullptr) const {
    return run_in(session, fetch, feed, value);
  }

  const TempFolder folder;
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = nullptr;
};

TEST(TString, HasTheLayoutThatClientsCompileIn) {
  const std::string long_text(23, 'y');
  TF_TString string;
  TF_StringInit(&string);
  TF_StringCopy(&string, long_text.data(), 22);
  EXPECT_EQ(string.u.smll.size, 22 << 2);
  EXPECT_EQ(TF_StringGetDataPointer(&string), reinterpret_cast<const char*>(&string) + 1);
  TF_StringCopy(&string, long_text.data(), 23);
  EXPECT_EQ(string.u.large.size, 23 << 2 | TF_TSTR_LARGE);
  EXPECT_EQ(string.u.large.ptr, long_text);
  TF_StringCopy(&string, string.u.large.ptr + 20, 3);
  EXPECT_EQ(text_of(&string), "yyy");
  TF_StringAssignView(&string, long_text.data(), 5);
  EXPECT_EQ(TF_StringGetDataPointer(&string), long_text.data());
  TF_StringDealloc(&string);
  EXPECT_EQ(text_of(&string), "");
}

TEST(TensorHandle, ImpossibleOnesAreNull) {
  const std::array<int64_t, 3> dims{2, -1, INT64_MAX};
  EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, dims.data(), 1, 7), nullptr);
  EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, dims.data(), 2, 8), nullptr);
  EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, &dims[2], 1, SIZE_MAX), nullptr);
  EXPECT_EQ(TF_AllocateTensor(TF_STRING, dims.data(), 1, 47), nullptr);
  EXPECT_EQ(TF_AllocateTensor(static_cast<TF_DataType>(99), dims.data(), 1, 8), nullptr);
}

TEST(TensorHandle, TheCallersMemoryIsSharedIfAlignedAndIsGivenBackOnce) {
  alignas(float) std::array<char, 9> memory{};
  const int64_t size = 2;
  int calls = 0;
  const auto wrap = [&](char* data, size_t length) {
    const auto count = [](void*, size_t, void* counter) { ++*static_cast<int*>(counter); };
    return owned(TF_NewTensor(TF_FLOAT, &size, 1, data, length, count, &calls));
  };
  auto shared = wrap(memory.data(), 8);
  EXPECT_EQ(TF_TensorData(shared.get()), memory.data());
  EXPECT_EQ(calls, 0);
  shared.reset();
  EXPECT_EQ(calls, 1);
  EXPECT_THAT(floats_in(wrap(&memory[1], 8)), ElementsAre(0, 0));
  EXPECT_EQ(wrap(memory.data(), 4), nullptr);
  EXPECT_EQ(calls, 3);
}

TEST_F(CApi, DescribesAnImportedGraph) {
  start_squares();
  size_t position = 1;
  TF_Operation* square = TF_GraphNextOperation(graph, &position);
  EXPECT_STREQ(TF_OperationOpType(square), "Square");
  EXPECT_STREQ(TF_OperationName(TF_OperationInput({square, 0}).oper), "x");
  EXPECT_EQ(TF_OperationOutputType({square, 0}), TF_FLOAT);
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph, output("unused"), status), -1);
  int64_t size = 0;
  TF_GraphGetTensorShape(graph, {square, 0}, &size, 1, status);
  EXPECT_EQ(size, -1);
  TF_GraphGetTensorShape(graph, {square, 0}, &size, 2, status);
  EXPECT_EQ(TF_GetCode(status), TF_INVALID_ARGUMENT);

  const Owned<TF_Buffer> buffer(TF_NewBuffer(), TF_DeleteBuffer);
  TF_GraphToGraphDef(graph, buffer.get(), status);
  Graph copy;
  import_graph_def(copy, {static_cast<const char*>(buffer->data), buffer->length});
  EXPECT_EQ(copy.node_count(), 3);
}

TEST_F(CApi, ASessionKeepsItsGraphAndDoesNotCheckFeedShapes) {
  start_squares();
  const TF_Output x = output("x");
  const TF_Output square = output("Square");
  TF_DeleteGraph(std::exchange(graph, nullptr));
  const auto result = run(square, x, float_tensor({1, 2}, {3, -4}).get());
  EXPECT_THAT(floats_in(result), ElementsAre(9, 16));
  EXPECT_EQ(TF_NumDims(result.get()), 2);
}

TEST_F(CApi, ErrorsBecomeStatusesAndTheSessionGoesOn) {
  start_squares();
  const auto value = float_tensor({1}, {2});
  const auto expect_failure = [&](const Owned<TF_Tensor>& result, TF_Code code) {
    EXPECT_EQ(result, nullptr);
    EXPECT_EQ(TF_GetCode(status), code) << TF_Message(status);
  };
  expect_failure(run(output("Square")), TF_INVALID_ARGUMENT);
  expect_failure(run(output("Square"), output("x"), nullptr), TF_INVALID_ARGUMENT);
  expect_failure(run(output("absent"), output("x"), value.get()), TF_INVALID_ARGUMENT);
  expect_failure(run(output("Square", 1), output("x"), value.get()), TF_OUT_OF_RANGE);
  EXPECT_THAT(floats_in(run(output("Square"), output("x"), value.get())), ElementsAre(4));
  EXPECT_STREQ(TF_Message(status), "");
  TF_CloseSession(session, status);
  expect_failure(run(output("Square"), output("x"), value.get()), TF_FAILED_PRECONDITION);
}

TEST_F(CApi, MalformedMessagesAreInvalidArguments) {
  import("\xff\xff");
  EXPECT_EQ(TF_GetCode(status), TF_INVALID_ARGUMENT);
  const std::string config = number_field(2, 1) + number_field(5, 1) + number_field(999, 1);
  TF_SetConfig(options, config.data(), config.size(), status);
  EXPECT_EQ(TF_GetCode(status), TF_OK);
  TF_SetConfig(options, config.data(), 1, status);
  EXPECT_EQ(TF_GetCode(status), TF_INVALID_ARGUMENT);
}

TEST_F(CApi, GradientsAreWeighted) {
  start_squares();
  TF_Output y = output("Square");
  TF_Output x = output("x");
  TF_Output slope{};
  TF_AddGradients(graph, &y, 1, &x, 1, /*dx=*/&x, status, &slope);
  EXPECT_THAT(floats_in(run(slope, x, float_tensor({2}, {3, -4}).get())), ElementsAre(18, 32));
}

TEST_F(CApi, LoadsASavedModelIntoAGraphThatAFailedLoadLeftEmpty) {
  load("train");
  EXPECT_EQ(session, nullptr);
  EXPECT_EQ(TF_GetCode(status), TF_NOT_FOUND);
  const Owned<TF_Buffer> meta_graph(TF_NewBuffer(), TF_DeleteBuffer);
  load("serve", meta_graph.get());
  EXPECT_THAT(std::string(static_cast<const char*>(meta_graph->data), meta_graph->length),
              HasSubstr("serving_default"));
  EXPECT_THAT(floats_in(run(output("scaled"), output("image"), float_tensor({1, 2, 2, 1}, {1, 2, 3, 4}).get())),
              ElementsAre(3, 6, 9, 12));
}

TEST_F(CApi, AMissingModelIsReportedInTheWordsThatClientsLookFor) {
  EXPECT_EQ(TF_LoadSessionFromSavedModel(options, nullptr, folder.path().c_str(), nullptr, 0, graph, nullptr, status),
            nullptr);
  expect_status(TF_NOT_FOUND, "Could not find SavedModel");
}

TEST_F(CApi, RunMetadataAlwaysPointsSomewhere) {
  start_squares();
  const auto metadata = owned(TF_NewBuffer());
  TF_Operation* const target = add(graph, "NoOp", "nothing", {}).oper;
  TF_SessionRun(session, nullptr, nullptr, nullptr, 0, nullptr, nullptr, 0, &target, 1, metadata.get(), status);
  EXPECT_NE(metadata->data, nullptr);
}

TEST_F(CApi, ATraceLevelFillsTheStepStats) {
  start_squares();
  const auto metadata_for = [&](int trace_level) {
    const std::string bytes = number_field(1, trace_level);
    const auto run_options = owned(TF_NewBufferFromString(bytes.data(), bytes.size()));
    const auto value = float_tensor({2}, {3, 4});
    const std::array values{value.get()};
    const TF_Output feed = output("x");
    const TF_Output fetch = output("Square");
    return filled([&](TF_Buffer* metadata) {
      TF_Tensor* result = nullptr;
      TF_SessionRun(session, run_options.get(), &feed, values.data(), 1, &fetch, &result, 1, nullptr, 0, metadata,
                    status);
      EXPECT_THAT(floats_in(owned(result)), ElementsAre(9, 16));
    });
  };
  EXPECT_EQ(metadata_for(0), "");
  const std::string traced = metadata_for(3);
  EXPECT_THAT(traced, HasSubstr(bytes_field(1, "/job:localhost/replica:0/task:0/device:CPU:0")));
  EXPECT_THAT(traced, HasSubstr(bytes_field(1, "Square")));
  EXPECT_THAT(traced, HasSubstr(bytes_field(8, "Square = map [2] 1->1()")));
}

TEST_F(CApi, FedStringsShowNothingOfAnEarlierRunAndAreNotChangedByALaterOne) {
  load();
  const auto echo = [&](const std::string& text) {
    const auto fed = owned(TF_AllocateTensor(TF_STRING, nullptr, 0, sizeof(TF_TString)));
    TF_StringCopy(static_cast<TF_TString*>(TF_TensorData(fed.get())), text.data(), text.size());
    return run(output("asset"), output("asset"), fed.get());
  };
  const auto first = echo("first");
  for (const size_t size : {100, 16, 15, 0, 22, 300, 3}) {
    const std::string text(size, static_cast<char>('a' + size % 26));
    EXPECT_EQ(text_of(static_cast<TF_TString*>(TF_TensorData(echo(text).get()))), text);
  }
  EXPECT_EQ(text_of(static_cast<TF_TString*>(TF_TensorData(first.get()))), "first");
}

TEST_F(CApi, FetchedStringsOwnTheirTextSoAClientMayTakeOrChangeThem) {
  constexpr int64_t count = 5000;  // Enough for threads.
  const auto text_at = [](int64_t i) { return std::string(i % 90, static_cast<char>('a' + i % 26)); };
  const auto fed = owned(TF_AllocateTensor(TF_STRING, &count, 1, count * sizeof(TF_TString)));
  for (int64_t i = 0; i < count; ++i) {
    TF_StringCopy(static_cast<TF_TString*>(TF_TensorData(fed.get())) + i, text_at(i).data(), text_at(i).size());
  }
  const TF_Output x = input(graph, "x", TF_STRING);
  const TF_Output stripped = add(graph, "StringStrip", "strip", {x});
  session = TF_NewSession(graph, options, status);
  auto fetched = run(stripped, x, fed.get());
  ASSERT_TRUE(fetched);
  auto* const strings = static_cast<TF_TString*>(TF_TensorData(fetched.get()));
  for (int64_t i = 0; i < count; ++i) {
    ASSERT_STREQ(TF_StringGetDataPointer(strings + i), text_at(i).c_str());
    ASSERT_EQ(TF_StringGetSize(strings + i), text_at(i).size());
    ASSERT_THAT(TF_StringGetType(strings + i), testing::AnyOf(TF_TSTR_SMALL, TF_TSTR_LARGE));
  }
  TF_StringCopy(strings + 70, "other", 5);
  TF_TString taken = strings[80];
  TF_StringInit(strings + 80);
  fetched.reset();
  EXPECT_EQ(text_of(&taken), text_at(80));
  TF_StringDealloc(&taken);

  // Fetches of fewer and then of more strings overwrite those that were just deleted.
  for (const int64_t skipped : {7, 0}) {
    const int64_t rest = count - skipped;
    const auto tail =
        owned(TF_NewTensor(TF_STRING, &rest, 1, static_cast<TF_TString*>(TF_TensorData(fed.get())) + skipped,
                           rest * sizeof(TF_TString), nullptr, nullptr));
    const auto again = run(stripped, x, tail.get());
    for (int64_t i = 0; i < rest; ++i) {
      const TF_TString* string = static_cast<TF_TString*>(TF_TensorData(again.get())) + i;
      ASSERT_EQ(text_of(string), text_at(skipped + i));
      ASSERT_EQ(TF_StringGetDataPointer(string)[TF_StringGetSize(string)], '\0');
    }
  }
}

TEST_F(CApi, StringsAndHandlesCanBeFetchedAndFedBack) {
  load();
  const auto words = run(output("read_words"));
  const auto echoed = run(output("asset"), output("asset"), words.get());
  ASSERT_EQ(TF_TensorType(echoed.get()), TF_STRING);
  EXPECT_EQ(TF_NumDims(echoed.get()), 0);
  EXPECT_EQ(TF_TensorByteSize(echoed.get()), sizeof(TF_TString));
  EXPECT_EQ(text_of(static_cast<TF_TString*>(TF_TensorData(echoed.get()))), folder / "assets/words.txt");

  const auto handle = run(output("scale"));
  EXPECT_EQ(TF_TensorType(handle.get()), TF_RESOURCE);
  EXPECT_EQ(TF_TensorByteSize(handle.get()), 0);
  EXPECT_THAT(floats_in(run(output("read_scale"), output("scale"), handle.get())), ElementsAre(3));
}

}  // namespace
}  // namespace runnel
