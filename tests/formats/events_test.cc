#include "runnel/formats/events.h"

#include <gmock/gmock.h>

#include "runnel/base/file.h"
#include "runnel/formats/tfrecord.h"
#include "support/errors.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

Event scalar_event(int64_t step, float number) {
  const SummaryValue value{.tag = "loss", .content = number};
  return {.step = step, .kind = Event::Kind::summary, .content = serialize_summary({&value, 1})};
}

TEST(Events, EveryKindOfValueComesBackAsItWasWritten) {
  const std::vector<SummaryValue> written{
      {.tag = "zero", .content = 0.0F},
      {.tag = "spread", .content = Histogram{.min = -1, .max = 2, .count = 3, .limits = {0, 5}, .counts = {1, 2}}},
      {.tag = "picture", .content = EncodedImage{.height = 2, .width = 3, .channels = 1, .bytes = "png"}},
      {.tag = "sound", .content = EncodedAudio{.sample_rate = 8000, .channels = 2, .frames = 5, .bytes = "wav"}},
      {.tag = "note", .content = scalar<std::string>("hi"), .metadata = {{.plugin = "text", .data_class = 2}}}};
  const std::string bytes = serialize_summary(written);
  const std::vector<SummaryValue> read = parse_summary(bytes);
  EXPECT_EQ(serialize_summary(read), bytes);
  EXPECT_THAT(summary_tags(bytes), ElementsAre("zero", "spread", "picture", "sound", "note"));
  EXPECT_EQ(std::get<float>(read[0].content), 0);
  EXPECT_THAT(std::get<Histogram>(read[1].content).counts, ElementsAre(1, 2));
  EXPECT_EQ(std::get<EncodedImage>(read[2].content).width, 3);
  EXPECT_EQ(std::get<EncodedAudio>(read[3].content).frames, 5);
  EXPECT_EQ(std::get<Tensor>(read[4].content).item<std::string>(), "hi");
  EXPECT_EQ(read[4].metadata.value_or(SummaryMetadata()).plugin, "text");
  expect_throws([&] { parse_summary(bytes.substr(0, bytes.size() - 1)); }, "not a serialized Summary");
}

TEST(Events, AnEventHasTensorFlowsFields) {
  const std::string bytes = number_field(2, 7) + bytes_field(4, "graph") + bytes_field(10, bytes_field(1, "me"));
  const Event event = parse_event(bytes + number_field(99, 1));
  EXPECT_EQ(event.step, 7);
  EXPECT_EQ(event.kind, Event::Kind::graph);
  EXPECT_THAT(event.values(), SizeIs(0));
  EXPECT_EQ(serialize_event(event), bytes);
}

TEST(Events, AWriterHoldsBackAQueueUntilItIsFullFlushedOrGone) {
  const TempFolder folder;
  std::optional<EventWriter> writer(std::in_place, folder / "a/b",
                                    EventWriterOptions{.max_queue = 2, .filename_suffix = "v2"});
  const std::string path = writer->path();
  EXPECT_TRUE(is_event_file(path) && path.ends_with(".v2"));
  EXPECT_EQ(read_events(path).at(0).content, "brain.Event:2");
  for (const size_t visible : {1, 1, 4, 4}) {
    writer->write(scalar_event(1, 1));
    EXPECT_THAT(read_events(path), SizeIs(visible));
  }
  writer->flush();
  writer->write(scalar_event(1, 1));
  EXPECT_THAT(read_events(path), SizeIs(5));
  writer.reset();
  EXPECT_THAT(read_events(path), SizeIs(6));

  EventWriter prompt(folder.path(), {.max_queue = 100, .flush_period = {}});
  prompt.write(scalar_event(1, 1));
  EXPECT_THAT(read_events(prompt.path()), SizeIs(2));
  expect_throws([&] { EventWriter(folder.path(), {.filename_suffix = "/../x"}); }, "slash");
}

TEST(Events, AReaderFollowsAFileThatGrowsAByteAtATime) {
  const TempFolder folder;
  EventWriter writer(folder.path());
  writer.write(scalar_event(1, 0.5));
  writer.write(scalar_event(2, 0.25));
  const std::string bytes = read_file(writer.path());

  write_file(folder / "growing", {});
  EventReader reader(folder / "growing");
  std::vector<int64_t> steps;
  for (size_t length = 0; length <= bytes.size(); ++length) {
    write_file(folder / "growing", {std::string_view(bytes).substr(0, length)});
    if (const std::optional<Event> event = reader.next()) steps.push_back(event->step);
    EXPECT_THAT(read_events(folder / "growing"), SizeIs(steps.size()));
  }
  EXPECT_THAT(steps, ElementsAre(0, 1, 2));
}

TEST(Events, ACorruptRecordIsAnErrorAfterTheGoodOnes) {
  const TempFolder folder;
  EventWriter writer(folder.path());
  writer.write(scalar_event(1, 0.5));
  std::string bytes = read_file(writer.path());
  bytes.back() ^= 1;
  const std::string path = folder / "a name that says ' is cut off";
  write_file(path, {bytes});
  EventReader reader(path);
  EXPECT_TRUE(reader.next());
  expect_throws<DataLoss>([&] { reader.next(); }, "corrupt");

  TFRecordWriter(folder / "other", {.append = true}).write("\xff");
  expect_throws<DataLoss>([&] { read_events(folder / "other"); }, "is not an event");
}

}  // namespace
}  // namespace runnel
