#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <random>

#include "runnel/formats/csv.h"
#include "runnel/formats/deflate.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/record_readers.h"
#include "runnel/formats/tfrecord.h"
#include "support/errors.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using Strings = std::vector<std::string>;

constexpr std::array compressions = {Compression::none, Compression::zlib, Compression::gzip};

template <class Reader>
Strings read_all(Reader&& reader) {
  Strings records;
  for (std::string_view record; reader.next(record);) records.emplace_back(record);
  return records;
}

class Records : public testing::Test {
 protected:
  void write_records(const Strings& records, TFRecordOptions options = {}) const {
    TFRecordWriter writer(path, options);
    for (const std::string& record : records) writer.write(record);
    writer.close();
  }

  const std::string& file_of(std::string_view bytes) const {
    write_file(path, {bytes});
    return path;
  }

  /// The kept fields of each record of a file, or "bad".
  std::vector<Strings> csv_rows(std::string_view text, const CsvFormat& format = {}) const {
    ByteStream stream(file_of(text), Compression::none);
    CsvScanner scanner(format);
    std::vector<Strings> rows;
    for (bool more = true; more;) {
      try {
        more = scanner.next(stream);
        if (more) rows.emplace_back(scanner.fields().begin(), scanner.fields().end());
      } catch (const InvalidArgument&) {
        rows.push_back({"bad"});
      }
    }
    return rows;
  }

  TempFolder folder;
  std::string path = folder / "records";
};

/// Some are larger than the buffers, and they do not compress.
Strings varied_records() {
  std::mt19937 random(1);
  Strings records;
  for (const size_t size : {0, 1, 300'000, 17, 100'000, 100'000, 100'000, 0, 5}) {
    std::ranges::generate(records.emplace_back(size, '\0'), [&] { return static_cast<char>(random()); });
  }
  return records;
}

TEST_F(Records, TFRecordHasTensorFlowsFrame) {
  write_records({"abc"});
  EXPECT_EQ(read_file(path), std::string("\3\0\0\0\0\0\0\0\xb0\x99\x49\x0e"
                                         "abc\x6e\x57\xf1\x21",
                                         19));
}

TEST_F(Records, TFRecordsComeBackSkipAndSeek) {
  const Strings records = varied_records();
  for (const Compression compression : compressions) {
    write_records(records, {.compression = compression});
    EXPECT_EQ(tfrecord_compression(path), compression);
    Strings seen;
    for (const std::string_view record : TFRecordReader(path, compression)) seen.emplace_back(record);
    EXPECT_TRUE(seen == records);

    TFRecordReader reader(path, compression);
    EXPECT_EQ(reader.skip(3), 3);
    const uint64_t offset = reader.offset();
    EXPECT_EQ(offset, 300'001 + 3 * 16);
    EXPECT_EQ(reader.skip(100), 6);
    reader.seek(offset);
    EXPECT_TRUE(read_all(reader) == Strings(records.begin() + 3, records.end()));
    expect_throws<DataLoss>([&] { reader.seek(1 << 30); }, "cannot go to offset");
  }
}

TEST_F(Records, ZlibReadsWhatIsCompressed) {
  write_records({"one", "two"});
  const std::string plain = read_file(path);
  write_records({"one", "two"}, {.compression = Compression::zlib});
  const std::string compressed = read_file(path);
  std::string inflated(plain.size(), '\0');
  uLongf size = inflated.size();
  EXPECT_EQ(uncompress(reinterpret_cast<Bytef*>(inflated.data()), &size,
                       reinterpret_cast<const Bytef*>(compressed.data()), compressed.size()),
            Z_OK);
  EXPECT_EQ(inflated, plain);
}

TEST_F(Records, AFileAppearsOnlyWhenItIsClosed) {
  TFRecordWriter(path).write("lost");
  EXPECT_FALSE(file_exists(path));
  TFRecordWriter writer(path);
  writer.close();
  writer.close();
  EXPECT_EQ(read_file(path), "");
  expect_throws<FailedPrecondition>([&] { writer.write("late"); }, "it is closed");
}

TEST_F(Records, AppendedRecordsAreSeenOnceFlushed) {
  for (const Compression compression : {Compression::none, Compression::gzip}) {
    write_records({"old"}, {.compression = compression});
    {
      TFRecordWriter writer(path, {.compression = compression, .append = true});
      writer.write("new");
      writer.flush();
      writer.flush();
      EXPECT_THAT(read_all(TFRecordReader(path, compression)), ElementsAre("old", "new"));
      writer.write("last");
    }
    EXPECT_THAT(read_all(TFRecordReader(path, compression)), ElementsAre("old", "new", "last"));
  }
  expect_throws([&] { TFRecordWriter(path, {.compression = Compression::zlib, .append = true}); }, "Use GZIP");
}

TEST_F(Records, AnyCutOrFlippedByteGivesDataLossAfterTheGoodRecords) {
  write_records({"first", "second"});
  const std::string whole = read_file(path);
  constexpr size_t second_offset = 21;
  for (size_t at = second_offset + 1; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    EXPECT_THROW(read_all(TFRecordReader(file_of(whole.substr(0, at)))), CutOff);
    for (const std::string& bytes : {whole.substr(0, at), flipped}) {
      TFRecordReader reader(file_of(bytes));
      EXPECT_EQ(*reader.begin(), "first");
      expect_throws<DataLoss>([&] { reader.begin(); }, fmt::format("offset 21 of '{}'", path));
    }
  }
}

TEST_F(Records, CutCompressedFilesGiveDataLossAfterTheGoodRecords) {
  for (const Compression compression : {Compression::zlib, Compression::gzip}) {
    write_records(varied_records(), {.compression = compression});
    const std::string whole = read_file(path);
    TFRecordReader reader(file_of(whole.substr(0, 350'000)), compression);
    EXPECT_EQ(reader.skip(4), 4);
    expect_throws<CutOff>([&] { reader.begin(); }, "is cut off at uncompressed offset");
    std::string flipped = whole;
    flipped.back() ^= 1;
    expect_throws<DataLoss>([&] { read_all(TFRecordReader(file_of(flipped), compression)); }, "is damaged");
  }
}

TEST(Inflater, LeavesTheRestOfItsInputAtDamage) {
  // A match reaches back to before the start of the stream.
  const std::string_view stream(
      "\x78\x01\x63\xfb\xff\xff\xff\x66\x60\x00\xc3\x1b\xaf\x9a\x16\xe5\xe7\x22\x00\xff\x09\x14\xc7", 23);
  std::string_view rest = stream;
  std::string output(1000, '\0');
  Inflater inflater(Compression::zlib);
  inflater.inflate(rest, output);
  EXPECT_TRUE(inflater.is_damaged());
  EXPECT_TRUE(stream.ends_with(rest));
}

TEST_F(Records, AWildLengthIsRefused) {
  std::string header;
  append_little_endian(header, ~uint64_t{0});
  append_little_endian(header, masked_crc(crc32c(header)));
  expect_throws<DataLoss>([&] { read_all(TFRecordReader(file_of(header))); }, "cannot hold");
}

TEST_F(Records, TheWrongCompressionIsNamed) {
  for (const Compression written : compressions) {
    write_records({"a record"}, {.compression = written});
    for (const Compression assumed : compressions) {
      if (assumed == written) continue;
      expect_throws<DataLoss>([&] { read_all(TFRecordReader(path, assumed)); },
                              fmt::format("set the compression type to \"{}\"", to_string(written)));
    }
  }
}

TEST_F(Records, LinesLoseTheirEnds) {
  file_of("a\r\n\nb\rc\nlast");
  EXPECT_THAT(read_all(LineReader(path, Compression::none)), ElementsAre("a", "", "bc", "last"));
  EXPECT_THAT(read_all(LineReader(path, Compression::none, LineReader::Returns::last)),
              ElementsAre("a", "", "b\rc", "last"));
  const std::string long_line(700'000, 'x');
  EXPECT_TRUE(read_all(LineReader(file_of("a\n" + long_line + "\nb\n"), Compression::none)) ==
              (Strings{"a", long_line, "b"}));
}

TEST_F(Records, FixedLengthRecordsLieBetweenHeaderAndFooter) {
  file_of("HHabcdefgFF");
  FixedLengthReader reader(path, Compression::none, {.header = 2, .record = 3, .footer = 2});
  EXPECT_THAT(read_all(reader), ElementsAre("abc", "def"));
  EXPECT_EQ(reader.leftover(), 1);
  reader.seek(5);
  EXPECT_THAT(read_all(reader), ElementsAre("def"));
  const auto with_hop = [&](int64_t hop) {
    return read_all(FixedLengthReader(path, Compression::none, {.header = 2, .record = 3, .footer = 2, .hop = hop}));
  };
  EXPECT_THAT(with_hop(2), ElementsAre("abc", "cde", "efg"));
  EXPECT_THAT(with_hop(4), ElementsAre("abc", "efg"));
  EXPECT_THAT(with_hop(INT64_MAX), ElementsAre("abc"));
}

TEST_F(Records, CsvRecordsEndOutsideQuotes) {
  EXPECT_EQ(csv_rows("a,\"b\n\"\"c\"\"\",\r\n\nlong enough field,\"\"\rz,"),
            (std::vector<Strings>{{"a", "b\n\"c\"", ""}, {""}, {"long enough field", ""}, {"z", ""}}));
  EXPECT_EQ(csv_rows("a\"b,c\nd\n\"e\"f\"\n\"open\n"), (std::vector<Strings>{{"bad"}, {"d"}, {"bad"}, {"bad"}}));
  EXPECT_EQ(csv_rows("\"a;b;c\n", {.delimiter = ';', .uses_quotes = false, .selected = {0, 2}}),
            (std::vector<Strings>{{"\"a", "c"}}));
  EXPECT_EQ(csv_rows("a,b,c", {.excluded = {1}}), (std::vector<Strings>{{"a", "c"}}));
}

TEST_F(Records, CsvRecordsMayStraddleTheBuffer) {
  const std::string record = "\"\"\"\",b\r\n";
  for (size_t before = 0; before <= record.size(); ++before) {
    const std::string filler((1 << 18) - before - 1, 'x');
    EXPECT_TRUE(csv_rows(fmt::format("{}\n{}c", filler, record)) ==
                (std::vector<Strings>{{filler}, {"\"", "b"}, {"c"}}));
  }
}

}  // namespace
}  // namespace runnel
