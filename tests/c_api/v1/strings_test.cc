// libtensorflow.so.1 differs from libtensorflow.so.2 only in its strings.

#include <dlfcn.h>

#include <array>

#include "c_api/client.h"

namespace runnel {
namespace {

using namespace std::string_literals;

std::string offset(char low_byte, char high_byte = 0) { return std::string{low_byte, high_byte} + std::string(6, 0); }

std::string bytes_in(const Owned<TF_Tensor>& tensor) {
  return {static_cast<const char*>(TF_TensorData(tensor.get())), TF_TensorByteSize(tensor.get())};
}

class OldStrings : public Client {
 public:
  /// Feeds `count` encoded strings, and fetches each joined to itself.
  Owned<TF_Tensor> doubled(std::string bytes, int64_t count) const {
    const auto tensor = owned(TF_NewTensor(TF_STRING, &count, 1, bytes.data(), bytes.size(), nullptr, nullptr));
    return run_once(y, x, tensor.get());
  }

  const TF_Output x = input(graph, "x", TF_STRING);
  const TF_Output y = add(graph, "Add", "y", {x, x});
};

TEST_F(OldStrings, OnlyThisLayoutsFunctionsAreExported) {
  EXPECT_THAT(TF_Version(), testing::StartsWith("1.15."));
  EXPECT_NE(dlopen("libtensorflow.so.1", RTLD_NOW | RTLD_NOLOAD), nullptr);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "TF_StringInit"), nullptr);
}

TEST_F(OldStrings, AStringIsItsLengthAsAVarintAndThenItsBytes) {
  const std::string text(300, 'x');
  std::string encoded(TF_StringEncodedSize(text.size()), 0);
  EXPECT_EQ(TF_StringEncode(text.data(), text.size(), encoded.data(), encoded.size(), status), 302);
  EXPECT_EQ(encoded, "\xac\x02" + text);
  const char* decoded = nullptr;
  size_t length = 0;
  EXPECT_EQ(TF_StringDecode(encoded.data(), encoded.size(), &decoded, &length, status), 302);
  EXPECT_EQ(decoded, encoded.data() + 2);
  EXPECT_EQ(length, 300);

  EXPECT_EQ(TF_StringEncode(text.data(), text.size(), encoded.data(), 301, status), 0);
  expect_status(TF_INVALID_ARGUMENT, "too few");
  EXPECT_EQ(TF_StringDecode(encoded.data(), 301, &decoded, &length, status), 0);
  expect_status(TF_INVALID_ARGUMENT, "300 bytes are needed");
}

TEST_F(OldStrings, FeedsAndFetchesStartWithATableOfOffsets) {
  const std::string text(100, 'x');
  const auto result = doubled(offset(0) + offset(101) + offset(102) + "\x64" + text + "\0\2a\0"s, 3);
  ASSERT_NE(result, nullptr) << TF_Message(status);
  EXPECT_EQ(TF_TensorType(result.get()), TF_STRING);
  EXPECT_EQ(TF_Dim(result.get(), 0), 3);
  EXPECT_EQ(bytes_in(result), offset(0) + offset('\xca') + offset('\xcb') + "\xc8\1" + text + text + "\0\4a\0a\0"s);
  EXPECT_EQ(bytes_in(doubled("", 0)), "");
}

TEST_F(OldStrings, AttributesAreEncodedToo) {
  const std::string bytes = offset(0) + "\2hi";
  const auto value = owned(TF_AllocateTensor(TF_STRING, nullptr, 0, bytes.size()));
  bytes.copy(static_cast<char*>(TF_TensorData(value.get())), bytes.size());
  const TF_Output greeting = add(graph, "Const", "greeting", {}, [&](auto* d) {
    TF_SetAttrType(d, "dtype", TF_STRING);
    TF_SetAttrTensor(d, "value", value.get(), status);
  });
  EXPECT_EQ(bytes_in(run_once(greeting)), bytes);
}

TEST_F(OldStrings, ABadEncodingIsAnError) {
  const std::array encodings{""s, offset(0), offset(0, 1) + "\1a", offset(0) + "\5abc",
                             offset(0) + std::string(11, -1)};
  for (const std::string& bytes : encodings) {
    EXPECT_EQ(doubled(bytes, 1), nullptr);
    expect_status(TF_INVALID_ARGUMENT, "offset");
  }
}

}  // namespace
}  // namespace runnel
