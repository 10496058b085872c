#include "runnel/formats/idx.h"

#include <gmock/gmock.h>
#include <unistd.h>
#include <zlib.h>

#include <cstdio>
#include <string>

namespace runnel {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Idx : public testing::Test {
 protected:
  ~Idx() override { std::remove(path_.c_str()); }

  /// zlib's mode "wT" writes the bytes as they are.
  const std::string& file_of(const std::string& bytes, const char* mode = "wb") {
    gzFile file = gzopen(path_.c_str(), mode);
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return path_;
  }
  static void expect_data_loss(const std::string& path, const std::string& text) {
    EXPECT_THAT([&] { read_idx(path); }, ThrowsMessage<DataLoss>(AllOf(HasSubstr(path), HasSubstr(text))));
  }

  const std::string two_by_three_ = "\0\0\x08\x02\0\0\0\x02\0\0\0\x03\1\2\3\4\5\6"s;

 private:
  std::string path_ = fmt::format("{}runnel_idx_{}", testing::TempDir(), getpid());
};

TEST_F(Idx, ReadsPlainAndGzippedFiles) {
  for (const char* mode : {"wb", "wT"}) {
    const Tensor bytes = read_idx(file_of(two_by_three_, mode));
    EXPECT_EQ(bytes.shape(), Shape({2, 3}));
    EXPECT_THAT(bytes.as_indices(), ElementsAre(1, 2, 3, 4, 5, 6));
  }
}

TEST_F(Idx, WideElementsAreBigEndian) {
  EXPECT_EQ(read_idx(file_of("\0\0\x0b\x01\0\0\0\x01\x01\x02"s)).item<int16_t>(), 0x0102);
  EXPECT_EQ(read_idx(file_of("\0\0\x0d\0\x3f\xc0\0\0"s)).item<float>(), 1.5F);
}

TEST_F(Idx, MissingFileIsNamedWithTheAdvice) {
  EXPECT_THAT([] { read_idx("no/such.gz", "Install it."); },
              ThrowsMessage<NotFound>(AllOf(HasSubstr("no/such.gz"), HasSubstr("Install it."))));
}

TEST_F(Idx, EveryCutIsAnError) {
  for (size_t size = 0; size < two_by_three_.size(); ++size) {
    expect_data_loss(file_of(two_by_three_.substr(0, size), "wT"), "cut off");
  }
  const std::string& gzipped = file_of(two_by_three_);
  ASSERT_EQ(truncate(gzipped.c_str(), 20), 0);
  expect_data_loss(gzipped, "cut off");
}

TEST_F(Idx, SizesMustMatchTheData) {
  expect_data_loss(file_of(two_by_three_ + "\7"), "more bytes after its uint8[2, 3]");
  expect_data_loss(file_of("\0\0\x08\x02\xff\xff\xff\xff\0\0\0\x02\1"s), "cut off after 1 of");
  expect_data_loss(file_of("\0\0\x08\x03"s + std::string(12, '\xff')), "4294967295");
  expect_data_loss(file_of("hello"), "does not start as an IDX file");
}

}  // namespace
}  // namespace runnel
