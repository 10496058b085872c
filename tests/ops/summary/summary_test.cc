#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/events.h"
#include "runnel/formats/sqlite.h"
#include "runnel/ops/summary/summary_values.h"
#include "support/named_ops.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

std::vector<SummaryValue> values_of(const AnyOperand& summary) {
  return parse_summary(summary.tensor().item<std::string>());
}

/// The bucket of each value must hold it: the one before ends at or below it, and is at most 10% away.
void expect_in_its_bucket(double value) {
  HistogramBuilder builder;
  builder.add(value);
  const Histogram histogram = builder.histogram();
  ASSERT_THAT(histogram.counts, ElementsAre(0, 1, 0)) << value;
  EXPECT_LE(histogram.limits[0], value);
  EXPECT_LT(value, histogram.limits[1]);
  EXPECT_LE(histogram.limits[1] - histogram.limits[0], std::max(1e-12, 0.1001 * std::abs(value)));
}

TEST(HistogramSummary, EachLimitAndItsNeighboursFallInTheRightBucket) {
  expect_in_its_bucket(0);
  double limit = 1e-12;
  while (limit < 8e19) {
    for (const double value : {std::nextafter(limit, 0), limit, std::nextafter(limit, 1e30)}) {
      expect_in_its_bucket(value);
      expect_in_its_bucket(-value);
    }
    limit *= 1.1;
  }
}

TEST(HistogramSummary, TakesTheLargestNumbersButNoInfinity) {
  constexpr double largest = std::numeric_limits<double>::max();
  const SummaryValue value = histogram_value("h", tensor<double>({-largest, 1e25, largest}));
  EXPECT_THAT(std::get<Histogram>(value.content).counts, ElementsAre(0, 1, 0, 2));
  expect_error<InvalidArgument>(named_op("HistogramSummary"), text("h"), tensor<float>({1, not_a_number}),
                                "summary \"h\": a histogram cannot hold nan");
}

TEST(ImageSummary, ScalesEachImageAndPaintsBadPixels) {
  const Tensor images = array_of({3, 1, 3, 1}, {0, 1, 4, -2, 0, 1, 0.5, not_a_number, 0});
  const std::vector<SummaryValue> values = values_of(summary::image_summary("x", constant(images)));
  const auto pixels = [&](int index) {
    return apply_op("DecodePng", {constant(std::get<EncodedImage>(values.at(index).content).bytes)}).outputs[0];
  };
  EXPECT_EQ(values.at(2).tag, "x/image/2");
  expect_near(pixels(0), array_of<uint8_t>({1, 3, 1}, {0, 63, 255}));
  expect_near(pixels(1), array_of<uint8_t>({1, 3, 1}, {1, 128, 191}));
  expect_near(pixels(2), array_of<uint8_t>({1, 3, 1}, {255, 255, 0}));
  EXPECT_EQ(values_of(summary::image_summary("x", constant(images), {.max_images = 1})).at(0).tag, "x/image");
  expect_error<InvalidArgument>(named_op("ImageSummary"), text("x"), zeros<float>({1, 2, 2, 2}), "1, 3 or 4");
}

TEST(MergeSummary, JoinsValuesAndRejectsATagThatComesTwice) {
  const auto a = summary::scalar_summary("a", constant(1));
  const auto merged = apply_op("MergeSummary", {a, summary::scalar_summary("b", constant(2.0))}).outputs[0];
  EXPECT_THAT(values_of(merged), SizeIs(2));
  expect_error<InvalidArgument>(named_op("MergeSummary"), merged.tensor(), a.tensor(), "have the tag \"a\"");
  expect_error<InvalidArgument>(named_op("MergeSummary"), text("\xff"), "not a serialized Summary");
}

class Writing : public testing::Test {
 public:
  /// The events of each file in the folder, oldest first.
  std::vector<std::vector<Event>> files() const {
    std::vector<std::string> names = list_folder(folder.path());
    std::ranges::sort(names);
    std::vector<std::vector<Event>> events;
    events.reserve(names.size());
    for (const std::string& name : names) events.push_back(read_events(folder / name));
    return events;
  }

  std::vector<std::string> rows(std::string_view query) const {
    SqliteDatabase database(folder / "runs.db", SqliteDatabase::Mode::read);
    std::vector<std::string> found;
    for (SqliteStatement statement(database, query); statement.step();) {
      std::string& row = found.emplace_back(statement.text(0));
      for (int column = 1; column < statement.column_count(); ++column) row += "|" + statement.text(column);
    }
    return found;
  }

  TempFolder folder;
  Eager eager;
};

TEST_F(Writing, ASessionFlushesItsWritersWhenItEnds) {
  Graph graph;
  const auto writer = summary::summary_writer(graph);
  const Operation open = summary::create_summary_file_writer(writer, folder.path(), 100, 1'000'000, "");
  const Operation write = summary::write_scalar_summary(writer, 7, "loss", constant(graph, 0.5));
  {
    Session session(graph);
    expect_throws<NotFound>([&] { session.run({}, write); }, "is not open");
    session.run({}, open);
    session.run({}, open);
    session.run({}, write);
    EXPECT_THAT(files(), ElementsAre(SizeIs(1)));
  }
  const Event event = files().at(0).at(1);
  EXPECT_EQ(event.step, 7);
  EXPECT_EQ(std::get<float>(event.values().at(0).content), 0.5);
}

TEST_F(Writing, AWriterThatIsClosedOrDestroyedCanStartANewFile) {
  const auto writer = summary::summary_writer(eager, {.shared_name = "w"});
  const auto open_and_write = [&] {
    summary::create_summary_file_writer(writer, folder.path(), 100, 1'000'000, ".v2");
    summary::import_event(writer, serialize_event({.step = 3}));
  };
  open_and_write();
  summary::close_summary_writer(writer);
  expect_throws<NotFound>([&] { summary::close_summary_writer(writer); }, "'w' is not open");
  open_and_write();
  expect_throws<DataLoss>([&] { summary::import_event(writer, "\xff"); }, "not a serialized Event");
  expect_throws<DataLoss>([&] { summary::write_graph_summary(writer, 1, "\xff"); }, "not a serialized GraphDef");
  apply_op("DestroyResourceOp", {writer});
  EXPECT_THAT(files(), ElementsAre(SizeIs(2), SizeIs(2)));
}

TEST_F(Writing, AConfinedSessionWritesOnlyWhereItMay) {
  Graph graph;
  const auto writer = summary::summary_writer(graph);
  const auto dump = [&](const char* op) {
    const std::vector<std::string> urls{"file://" + folder.path()};
    return apply_op(op, {constant(graph, 1.0F)}, {{"debug_urls", urls}, {"tensor_name", "x"}})
        .outputs[0]
        .endpoint()
        .node;
  };
  const Operation file = summary::create_summary_file_writer(writer, folder.path(), 0, 0, "");
  const Operation uri = summary::create_summary_db_writer(writer, "file:" + folder / "a.db", "", "", "");
  Session session(graph);
  session.confine_files(folder.path());
  for (const Operation& open : {file, uri, summary::create_summary_db_writer(writer, folder / "a.db", "", "", ""),
                                Operation(*dump("DebugIdentity")), Operation(*dump("DebugIdentityV2"))}) {
    expect_throws<PermissionDenied>([&] { session.run({}, open); }, "may not");
  }
  EXPECT_THAT(files(), SizeIs(0));
  session.open_folder(folder.path());
  expect_throws<PermissionDenied>([&] { session.run({}, uri); }, "URI");
  session.run({}, file);
  EXPECT_THAT(files(), SizeIs(1));
}

TEST_F(Writing, ADatabaseFilesTensorsUnderUserExperimentRunAndTag) {
  const auto writer = summary::summary_writer(eager);
  for (const char* run : {"first", "second"}) {
    summary::create_summary_db_writer(writer, folder / "runs.db", "digits", run, "ann");
    summary::write_scalar_summary(writer, 1, "loss", constant(eager, 2.0F));
    summary::close_summary_writer(writer);
  }
  EXPECT_THAT(
      rows("SELECT user_name, experiment_name, run_name, finished_time > 0, tag_name, plugin_name, step, "
           "dtype, hex(data) FROM Users JOIN Experiments USING (user_id) JOIN Runs USING (experiment_id) "
           "JOIN Tags USING (run_id) JOIN Tensors ON series = tag_id ORDER BY run_name"),
      ElementsAre("ann|digits|first|1|loss|scalars|1|1|00000040", "ann|digits|second|1|loss|scalars|1|1|00000040"));
  expect_throws([&] { summary::create_summary_db_writer(writer, folder / "no/runs.db", "", "", ""); },
                "unable to open");
}

TEST_F(Writing, ADatabaseKeepsEveryKindOfSummaryAndAGraph) {
  const auto writer = summary::summary_writer(eager);
  summary::create_summary_db_writer(writer, folder / "runs.db", "", "run", "");
  const auto words = constant(eager, texts({"a", "b"}));
  summary::write_summary(writer, 1, words, "words", serialize_summary_metadata({.plugin = "text"}));
  summary::write_summary(writer, 1, words, "words", "");
  summary::write_histogram_summary(writer, 1, "h", constant(eager, 1.0F));
  summary::write_image_summary(writer, 1, "i", constant(eager, zeros<uint8_t>({1, 2, 5, 1})), zeros<uint8_t>({1}));
  summary::write_audio_summary(writer, 1, "a", constant(eager, zeros<float>({1, 4})), 8000.0F);
  Graph graph;
  apply_op("Neg", {placeholder<float>(graph, "x")});
  summary::write_graph_summary(writer, 1, export_graph_def(graph));
  const std::string dangling = bytes_field(1, bytes_field(1, "n") + bytes_field(3, "lost"));
  expect_throws<DataLoss>([&] { summary::write_graph_summary(writer, 1, dangling); }, "not in the graph");

  EXPECT_THAT(rows("SELECT tag_name, plugin_name, shape FROM Tags JOIN Tensors ON series = tag_id ORDER BY tag_name"),
              ElementsAre("a/audio/0|audio|1,2", "h|histograms|3,3", "i/image/0|images|3", "words|text|2"));
  EXPECT_THAT(rows("SELECT data FROM TensorStrings WHERE length(data) = 1"), ElementsAre("a", "b", "5", "2"));
  EXPECT_THAT(rows("SELECT op, input_node_id FROM Nodes LEFT JOIN NodeInputs USING (node_id) ORDER BY node_id"),
              ElementsAre("Placeholder|", "Neg|0"));
  expect_throws<Unknown>([&] { rows("ATTACH '" + folder / "other.db' AS other"); }, "too many attached");
}

TEST(Timestamp, ReadsTheClock) {
  const double before = wall_time_now();
  EXPECT_NEAR(summary::timestamp().item(), before, 3600);
}

}  // namespace
}  // namespace runnel
