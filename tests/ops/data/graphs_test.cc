#include <algorithm>
#include <set>

#include "ops/data/stage_testing.h"
#include "runnel/base/file.h"
#include "runnel/data/lookup.h"
#include "runnel/graph/spec_attrs.h"
#include "runnel/variables/variable.h"
#include "support/test_files.h"

namespace runnel::data {
namespace {

using Number = Operand<int64_t>;

AnyDataset read_back(Scope scope, const Tensor& graph_def) {
  return numbers_behind(apply_op("DatasetFromGraph", {constant(scope, graph_def)}).outputs[0]);
}

Numbers numbers_of(const Tensor& graph_def) {
  Eager eager;
  return rest_of(read_back(eager, graph_def).iterator(eager));
}

Dataset<int64_t> plus(const Dataset<int64_t>& input, int64_t step) {
  return input.map([step](const Number& x) { return x + step; });
}

TEST(DatasetToGraph, KeepsFunctionsOfOneNameApart) {
  const auto ranges = plus(range(2), 1).flat_map([](const Number& x) { return plus(range(x), 10); });
  const AnyDataset dataset = plus(ranges, 100).shuffle(3, {.seed = 1}).batch(2);
  const Tensor graph_def = asked(dataset, "DatasetToGraphV2");
  EXPECT_EQ(numbers_of(graph_def), eager_pass(dataset));
  EXPECT_THAT(graph_def.item<std::string>(), testing::Not(testing::HasSubstr("_library")));
}

TEST(DatasetToGraph, LeavesOutWhatThePipelineDoesNotReach) {
  Graph graph;
  range(1).map([](const Number& x) { return x * x; }).handle(graph);
  const AnyOperand written = apply_op("DatasetToGraphV2", {plus(range(2).shuffle(1), 1).handle(graph)}).outputs[0];
  const Tensor graph_def = Session(graph).run({}, std::vector{written.endpoint()})[0];
  EXPECT_EQ(numbers_of(graph_def), Numbers({1, 2}));
  EXPECT_EQ(graph_def.item<std::string>().find("_keeps_state"), std::string::npos);
  EXPECT_EQ(graph_def.item<std::string>().find("Mul"), std::string::npos);
}

TEST(DatasetToGraph, CopiesTablesAndVariablesIfThePolicyAllows) {
  Eager eager;
  const Variable<int64_t> offset(eager, 5);
  const Table<int64_t, int64_t> table(eager, {0, 1}, {10, 20}, -1);
  const AnyOperand handle =
      range(3).map([&](const Number& x) { return table.lookup(x) + offset.read(); }).handle(eager);
  const Tensor graph_def = apply_op("DatasetToGraphV2", {handle}).outputs[0].tensor();
  offset.assign(0);
  EXPECT_EQ(numbers_of(graph_def), Numbers({15, 25, 4}));
  expect_throws<FailedPrecondition>([&] { apply_op("DatasetToGraph", {handle}); }, "uses state");
  expect_throws<FailedPrecondition>([] { asked(staged(range(1), "NonSerializableDataset"), "DatasetToGraph"); },
                                    "cannot be written");
}

TEST(DatasetFromGraph, RefusesOtherBytes) {
  expect_throws([] { numbers_of(scalar<std::string>("\xff\xff")); }, "not a GraphDef");
  expect_throws<NotFound>([] { numbers_of(scalar<std::string>("")); }, "_Retval");
}

TEST(DatasetFromGraph, StaysWithinTheSessionsFolder) {
  const TempFolder inside;
  const TempFolder outside;
  const auto read = [&](const std::string& path) {
    write_file(path, {"a\nb\n"});
    const auto numbered =
        text_lines(path).enumerate().map([](const Number& i, const Operand<std::string>&) { return i; });
    Graph graph;
    const AnyIterator iterator = read_back(graph, asked(numbered, "DatasetToGraphV2")).iterator(graph);
    const std::vector<AnyOperand> element = iterator.next();
    Session session(graph);
    session.confine_files(inside.path());
    session.run({}, iterator.initializer());
    return rest_in(session, element);
  };
  EXPECT_EQ(read(inside / "lines"), Numbers({0, 1}));
  expect_throws<PermissionDenied>([&] { read(outside / "lines"); }, "may not read");
}

uint64_t fingerprint(const AnyDataset& dataset) { return asked(dataset, "DatasetFingerprint").item<uint64_t>(); }

TEST(DatasetFingerprint, TellsPipelinesApart) {
  const std::set<uint64_t> fingerprints{fingerprint(range(3)),
                                        fingerprint(range(4)),
                                        fingerprint(plus(range(3), 1)),
                                        fingerprint(plus(range(3), 2)),
                                        fingerprint(range(3).take(1)),
                                        fingerprint(range(3).skip(1)),
                                        fingerprint(zip(range(3), range(4))),
                                        fingerprint(zip(range(4), range(3)))};
  EXPECT_EQ(fingerprints.size(), 8);
}

TEST(DatasetFingerprint, IgnoresNamesAndShuffleSeeds) {
  const auto make = [](int64_t seed) { return plus(plus(range(3), 1), 2).shuffle(2, {.seed = seed}); };
  Graph graph;
  plus(range(1), 7).handle(graph);  // It takes the first names.
  const AnyOperand in_graph = apply_op("DatasetFingerprint", {make(1).handle(graph)}).outputs[0];
  EXPECT_EQ(Session(graph).run({}, std::vector{in_graph.endpoint()})[0].item<uint64_t>(), fingerprint(make(2)));
  Eager eager;
  const AnyOperand copy = read_back(eager, asked(make(1), "DatasetToGraphV2")).handle(eager);
  EXPECT_EQ(apply_op("DatasetFingerprint", {copy}).outputs[0].tensor().item<uint64_t>(), fingerprint(make(1)));
}

Tensor row_sums_plus(const Tensor& rows, int64_t step, const Shape& declared = {}) {
  Eager eager({.threads = 3});
  const Number captured = constant(eager, step);
  OpFunctions functions(eager);
  const auto f = functions.trace("sum", {{DType::int64, {unknown}}}, [&](std::span<const AnyOperand> row) {
    return Operands{Number(apply_op("Sum", {row[0], constant(row[0].scope(), 0)}).outputs[0]) + captured};
  });
  Attrs attrs = functions.attrs();
  attrs.set("f", f.name);
  attrs.set("Targuments", std::vector{DType::int64});
  attrs.set("Tcaptured", types_of(f.captured));
  attrs = spec_attrs({{DType::int64, declared}}, attrs);
  Operands inputs{constant(eager, rows)};
  inputs.insert(inputs.end(), f.captured.begin(), f.captured.end());
  return apply_op("MapDefun", inputs, attrs).outputs[0].tensor();
}

TEST(MapDefun, CallsTheFunctionOnEachRow) {
  constexpr int64_t rows = 500;
  Tensor numbers(DType::int64, {rows, 2});
  std::ranges::generate(numbers.values<int64_t>(), [next = 0]() mutable { return next++; });
  const Dims sums = row_sums_plus(numbers, 7).as_indices();
  ASSERT_EQ(sums.size(), rows);
  for (int64_t i = 0; i < rows; ++i) EXPECT_EQ(sums[i], 4 * i + 1 + 7);
  EXPECT_EQ(row_sums_plus(zeros<int64_t>({0, 2}), 7).shape(), Shape({0}));
  expect_throws([&] { row_sums_plus(numbers, 7, {3}); }, "was declared");
}

TEST(InitializeTableFromDataset, TakesPairsOfScalars) {
  Eager eager;
  const Attrs types{{"key_dtype", DType::int64}, {"value_dtype", DType::int64}};
  const AnyOperand table = apply_op(eager, "AnonymousHashTable", {}, types).outputs[0];
  const auto fill = [&](const AnyDataset& pairs) {
    apply_op("InitializeTableFromDataset", {table, pairs.handle(eager)});
  };
  expect_throws([&] { fill(range(2)); }, "1 components");
  expect_throws([&] { fill(zip(range(0), range(0))); }, "is empty");
  fill(zip(range(3), range(10, 20)));
  const Operands inputs{table, constant(eager, tensor<int64_t>({2, 3})), constant(eager, int64_t{-1})};
  EXPECT_EQ(numbers_in(apply_op("LookupTableFindV2", inputs).outputs), Numbers({12, -1}));
}

}  // namespace
}  // namespace runnel::data
