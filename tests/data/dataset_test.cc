#include <algorithm>
#include <set>

#include "data/dataset_testing.h"
#include "runnel/base/file.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/variables/random_key.h"
#include "runnel/variables/store.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using Number = Operand<int64_t>;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> texts_of(const Dataset<std::string>& dataset) {
  std::vector<std::string> texts;
  for (const auto& text : dataset) texts.push_back(text.item());
  return texts;
}

TEST(Dataset, ARangeForGivesTypedOperands) {
  float total = 0;
  for (const auto& [x, y] : from_slices<float, int32_t>({{1, 2}, {3, 4}, {5, 6}}, {7, 8, 9}).batch(2)) {
    total += x.values().back() * static_cast<float>(y.values().back());
  }
  EXPECT_EQ(total, 4 * 8 + 6 * 9);
}

TEST(Dataset, SourcesGiveTheirElements) {
  expect_numbers(range(10, 0, -3), {10, 7, 4, 1});
  expect_numbers(from_tensors<int32_t, int64_t>({1, 2}, 3).repeat(2), {1, 2, 3, 1, 2, 3});
  const SparseOperand<int32_t> sparse{constant<int64_t>({{0, 1}, {2, 0}}), constant({5, 6}), constant<int64_t>({3, 2})};
  expect_numbers(from_slices(sparse), {1, 5, 2, /**/ 2, /**/ 0, 6, 2});
  const auto countdown = [] {
    return [left = 3]() mutable { return left == 0 ? std::nullopt : std::optional(std::vector{scalar(left--)}); };
  };
  expect_numbers(from_generator({{DType::int32, {}}}, countdown).repeat(2).prefetch(), {3, 2, 1, 3, 2, 1});
}

TEST(Dataset, CutsAndJoins) {
  expect_numbers(range(9).skip(2).take(5).shard(2, 1), {3, 5});
  expect_numbers(range(2).concatenate(range(5, 7)).enumerate(), {0, 0, 1, 1, 2, 5, 3, 6});
  expect_numbers(zip(range(3), range(10, 20), range(5).repeat()), {0, 10, 0, 1, 11, 1, 2, 12, 2});
  expect_numbers(range(0).repeat(), {});
  expect_numbers(choose_from(std::vector{range(2), range(10, 20)}, from_slices<int64_t>({0, 1, 0, 0, 1})),
                 {0, 10, 1, 11});
}

TEST(Dataset, Batches) {
  const auto sizes = [](const Number& x) { return constant(x.scope(), x.shape()[0]); };
  expect_numbers(range(5).batch(2, {.drop_remainder = true}).map(sizes), {2, 2});
  expect_numbers(range(5).batch(std::numeric_limits<int64_t>::max()).unbatch(), {0, 1, 2, 3, 4});
  expect_numbers(range(5).window(3, 2), {0, 1, 2, 2, 3, 4, 4});
  const auto uneven = range(1, 4).flat_map([](const Number& n) { return range(n).batch(n); });
  expect_numbers(uneven.padded_batch(3, {.values = {scalar<int64_t>(-1)}}), {0, -1, -1, 0, 1, -1, 0, 1, 2});
  expect_throws([&] { eager_pass(uneven.batch(2)); }, "component 0 is int64[1] in the first and int64[2] in element 1");
}

TEST(Dataset, FunctionsRunOnEachElement) {
  for (const int64_t parallel : {int64_t{0}, int64_t{4}, automatic}) {
    const auto split = [](const Number& x) { return std::tuple{x * x, cast<int32_t>(x)}; };
    const auto is_large = [](const Number& square, const auto&) { return square > 3; };
    expect_numbers(range(4).map(split, {parallel}).filter(is_large, {parallel}), {4, 2, 9, 3});
    const auto copies = [](const Number& x) { return from_tensors(x).repeat(x); };
    expect_numbers(range(1, 5).interleave(copies, {.cycle_length = 2, .block_length = 2, .parallel = parallel}),
                   {1, 2, 2, 3, 3, 3, 4, 4, 4, 4});
  }
  expect_numbers(range(9).take_while([](const Number& x) { return x < 2; }), {0, 1});
  const auto by_parity = [](const Number& x) { return x % 2; };
  const auto whole = [](const Number&, const Dataset<int64_t>& window) { return window.batch(2); };
  expect_numbers(range(7).group_by_window(by_parity, whole, 2), {0, 2, 1, 3, 4, 6, 5});
}

TEST(Dataset, AFunctionSeesVariablesAndFeedsOfItsGraph) {
  Graph graph;
  const Variable<int64_t> scale(graph, 10);
  const auto count = placeholder<int64_t>(graph, "count", {});
  const auto iterator = range(count).map([&](const Number& x) { return x * scale + count; }).iterator(graph);
  const Number next = iterator.next();
  Session session(graph);
  session.run({{count, scalar<int64_t>(3)}}, scale.initializer(), iterator.initializer());
  EXPECT_EQ(session.run({}, next).item<int64_t>(), 3);
  session.run({}, scale.assign(100));
  EXPECT_EQ(rest_in(session, {next}), (Numbers{103, 203}));
}

TEST(Dataset, ASeededShuffleHasTensorFlowsOrders) {
  const auto twice = [](const Dataset<int64_t>& input) { return input.shuffle(4, {.seed = 7}).repeat(2); };
  const Numbers expected{0, 4, 2, 3, 5, 6, 1, 7, 1, 3, 0, 4, 6, 7, 5, 2};
  EXPECT_EQ(eager_pass(twice(range(8))), expected);
  EXPECT_EQ(eager_pass(twice(range(8).prefetch())), expected);
}

TEST(Dataset, ARepeatUsesUpASeedAfterItsLastPassAsTensorFlowsDoes) {
  const auto shuffled = [] { return range(8).shuffle(8, {.seed = 7}).batch(4); };
  Numbers expected = eager_pass(shuffled().repeat(5));
  expected.erase(expected.begin() + 16, expected.begin() + 24);
  expect_numbers(range(1).flat_map([&](const Number&) { return shuffled().repeat(2).repeat(2); }), expected);
}

TEST(Dataset, EachPassOfAShuffleHasANewOrder) {
  const auto shuffled = range(50).shuffle(50, {.seed = 1});
  EXPECT_NE(eager_pass(shuffled.batch(7)), eager_pass(shuffled.batch(7)));
  const auto fixed = range(50).shuffle(50, {.reshuffle = false});
  expect_numbers(fixed.take(20).concatenate(fixed.skip(20)), eager_pass(fixed));

  Graph graph;
  const AnyIterator iterator = shuffled.iterator(graph);
  const auto element = iterator.next();
  const Operation start = iterator.initializer();
  Session session(graph);
  std::set<Numbers> orders;
  for (int pass = 0; pass < 3; ++pass) {
    session.run({}, start);
    orders.insert(rest_in(session, element));
  }
  EXPECT_EQ(orders.size(), 3);
}

TEST(Dataset, RandomKeysDependOnTheElementAndThePassButNotOnThreads) {
  const auto draw = [](int threads) {
    Eager eager({.threads = threads});
    const VariableStore store(eager, {.seed = 5});
    return rest_of(range(100).map([](const Number& x) { return random_key(x.scope())[0]; }).repeat(2).iterator(eager));
  };
  const Numbers keys = draw(1);
  EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), 200);
  EXPECT_EQ(draw(3), keys);
}

TEST(Dataset, SamplingFollowsTheWeightsUntilAllHaveEnded) {
  const std::vector inputs{from_tensors<int64_t>(0).repeat(), from_tensors<int64_t>(1).repeat()};
  EXPECT_NEAR(std::ranges::count(eager_pass(sample_from(inputs, {3, 1}, {.seed = 1}).take(2000)), 1), 500, 60);
  EXPECT_THAT(eager_pass(sample_from(std::vector{range(2), range(5, 7)})), testing::UnorderedElementsAre(0, 1, 5, 6));
}

TEST(Dataset, AnErrorComesInItsPlaceAndThePassGoesOn) {
  const auto quotients = range(-2, 3).map([](const Number& x) { return 6 / x; }).prefetch();
  const auto iterator = quotients.iterator();
  EXPECT_EQ(iterator.next().item(), -3);
  EXPECT_EQ(iterator.next().item(), -6);
  expect_throws([&] { iterator.next(); }, "zero");
  EXPECT_EQ(rest_of(iterator), (Numbers{6, 3}));
  expect_numbers(quotients.ignore_errors(), {-3, -6, 6, 3});
}

TEST(Dataset, MistakesAreNamed) {
  expect_throws([] { range(3).batch(0).handle(); }, "batch_size must be positive, not 0");
  expect_throws([] { from_slices<int32_t, int32_t>({1, 2}, {3}).handle(); },
                "component 0 is [2] and component 1 is [1]");
  expect_throws([] { range(3).as<float>().handle(); }, "component 0 of the dataset is int64, not float32");
  expect_throws([] { range(3).filter([](const Number& x) { return x; }).handle(); }, "must give one scalar of bool");
  Graph graph;
  const auto iterator = range(3).iterator(graph);
  expect_throws<FailedPrecondition>([&] { Session(graph).run({}, iterator.next()); }, "Run its initializer");
  Dataset<int64_t> chain = range(1);
  const auto lengthen = [&] {
    for (int i = 0; i < 3000; ++i) (chain = chain.take(1)).handle();
  };
  expect_throws<ResourceExhausted>(lengthen, "at most 2000");
}

TEST(Dataset, KnowsItsLengthAndShapes) {
  EXPECT_EQ(range(10).shuffle(3).batch(4).repeat(2).cardinality().item(), 6);
  EXPECT_EQ(range(10).repeat().cardinality().item(), forever);
  EXPECT_THAT(from_slices<float>(zeros<float>({6, 3})).batch(4).specs(),
              ElementsAre(TensorSpec{DType::float32, {-1, 3}}));
}

TEST(Iterator, AFeedChoosesAmongIteratorsAndOneTakesAnyDataset) {
  Graph graph;
  const auto small = range(2).iterator(graph);
  const AnyIterator open(graph, small.specs());
  const auto name = placeholder<std::string>(graph, "name", {});
  const AnyOperand chosen = AnyIterator::from_string_handle(name, small.specs()).next()[0];
  Session session(graph);
  session.run({}, small.initializer(), open.start(range(7, 9)));
  EXPECT_EQ(session.run({{name, session.run({}, open.string_handle())}}, chosen).item<int64_t>(), 7);
  EXPECT_EQ(session.run({{name, session.run({}, small.string_handle())}}, chosen).item<int64_t>(), 0);
  expect_throws<NotFound>([&] { session.run({{name, scalar<std::string>("x")}}, chosen); }, "not the string handle");
  session.run({}, open.dispose());
  expect_throws<FailedPrecondition>([&] { session.run({}, open.next()[0]); }, "has no dataset");
}

TEST(FileDatasets, ADamagedRecordComesAfterAllTheGoodOnes) {
  const TempFolder folder;
  const std::string path = folder / "a.tfrecord";
  TFRecordWriter writer(path);
  for (const char* record : {"one", "two", "three"}) writer.write(record);
  writer.close();
  const std::string whole = read_file(path);
  std::string flipped = whole;
  flipped[whole.size() - 6] ^= 1;
  for (const std::string& bytes : {whole.substr(0, whole.size() - 3), flipped}) {
    write_file(path, {bytes});
    const auto iterator = tfrecords(path).map([](const auto& record) { return record; }).prefetch(8).iterator();
    EXPECT_EQ(iterator.next().item(), "one");
    EXPECT_EQ(iterator.next().item(), "two");
    EXPECT_THAT(error_of([&] { iterator.next(); }),
                AllOf(HasSubstr("DataLoss"), HasSubstr(path), HasSubstr("offset 38")));
    EXPECT_THAT(texts_of(tfrecords({path, path}).ignore_errors()), ElementsAre("one", "two", "one", "two"));
  }
}

TEST(FileDatasets, ListsFilesAndReadsLinesAndFixedRecords) {
  const TempFolder folder;
  write_file(folder / "a.txt", {"\xef\xbb\xbfone\r\ntwo\r\n"});
  write_file(folder / "b.txt", {"three"});
  const auto lines = list_files(folder / "*.txt").flat_map([](const auto& path) { return text_lines(path); });
  EXPECT_THAT(texts_of(lines), ElementsAre("one", "two", "three"));
  EXPECT_THAT(texts_of(fixed_length_records(folder / "b.txt", 2, {.header_bytes = 1})), ElementsAre("hr", "ee"));
  expect_throws<NotFound>([&] { texts_of(list_files(folder / "*.csv")); }, "no file matches");
}

TEST(FileDatasets, LinesMayEndInAnyWay) {
  const TempFolder folder;
  write_file(folder / "a.txt", {"one\rtwo\r\nthree\n\r\rfour\r"});
  EXPECT_THAT(texts_of(text_lines(folder / "a.txt")), ElementsAre("one", "two", "three", "", "", "four"));
  const std::string fills_buffer((1 << 18) - 1, 'x');
  write_file(folder / "a.txt", {fills_buffer, "\r\nlast"});
  EXPECT_TRUE(texts_of(text_lines(folder / "a.txt")) == (std::vector<std::string>{fills_buffer, "last"}));
}

TEST(FileDatasets, CsvPassesOverNoRowThatHoldsSomething) {
  const TempFolder folder;
  const std::string path = folder / "table.csv";
  const CsvRowOptions second{.header = false, .columns = {1}, .defaults = {scalar(9)}};
  write_file(path, {"a,1,x\n,,\nb,"});
  expect_numbers(csv_rows<int32_t>(path, second), {1, 9});
  write_file(path, {"a;1\n"});
  expect_throws([&] { eager_pass(csv_rows<int32_t>(path, second)); }, "whose delimiter seems to be ';'");
  write_file(path, {"1\n\"\"\n"});
  expect_numbers(csv_rows<int32_t>(path, {.header = false, .defaults = {scalar(9)}}), {1, 9});
}

TEST(FileDatasets, CsvReadsAsUsersSaveIt) {
  const TempFolder folder;
  const std::string path = folder / "table.csv";
  for (const char* text : {"a,b\n1,2\n3,4\n", "\xef\xbb\xbf\"a\",b\r\n\r\n1,2\r\n,\r\n3,4\r\n\r\n", "a,b\r1,2\r3,4"}) {
    write_file(path, {text});
    expect_numbers(csv_rows<int32_t, int64_t>(path), {1, 2, 3, 4});
  }
  write_file(path, {"1;NA;x\n3;4;y\n"});
  const CsvRowOptions options{
      .header = false, .delimiter = ';', .columns = {0, 1}, .defaults = {Tensor(), scalar(9)}, .missing = "NA"};
  expect_numbers(csv_rows<int32_t, int32_t>(path, options), {1, 9, 3, 4});
  expect_throws([&] { eager_pass(csv_rows<int32_t, int32_t>(path)); }, "table.csv', whose delimiter seems to be ';'");
  write_file(path, {"\xff\xfe\x61"});
  expect_throws([&] { eager_pass(csv_rows<int32_t>(path)); }, "is UTF-16");
}

}  // namespace
}  // namespace runnel::data
