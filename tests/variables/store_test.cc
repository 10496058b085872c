#include "runnel/variables/store.h"

#include <gmock/gmock.h>

#include <set>
#include <thread>

#include "runnel/graph/control_flow.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/variables/random_key.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

std::vector<std::string> names_of(const std::vector<AnyVariable>& variables) {
  std::vector<std::string> names;
  for (const AnyVariable& variable : variables) names.push_back(variable.name());
  return names;
}

TEST(VariableStore, ListsVariablesByRole) {
  Graph graph;
  EXPECT_EQ(VariableStore::current(graph), nullptr);
  EXPECT_THROW(get_variable(graph, "w", {2}), FailedPrecondition);
  VariableStore store(graph);
  {
    const VariableScope outer(graph, "a");
    const VariableScope inner(graph, "b");
    EXPECT_EQ(VariableScope::current_name(graph), "a/b");
    get_variable(graph, "w", {2}, {.collections = {collections::weights}});
    get_variable(graph, "mean", {2}, {.trainable = false});
  }
  get_variable(graph, "ab", {});
  const Variable<float> first(graph, 1), second(graph, 2);
  store.global_step();
  store.global_epoch();
  store.eval_step();
  EXPECT_THAT(names_of(store.all()),
              ElementsAre("a/b/w", "a/b/mean", "ab", "Variable", "Variable_1", "global_step", "global_epoch"));
  EXPECT_THAT(names_of(store.trainable()), ElementsAre("a/b/w", "ab", "Variable", "Variable_1"));
  EXPECT_THAT(names_of(store.trainable("a")), ElementsAre("a/b/w"));
  EXPECT_THAT(names_of(store.local()), ElementsAre("eval_step"));
  EXPECT_THAT(names_of(store.variables(collections::weights)), ElementsAre("a/b/w"));
  EXPECT_EQ(store.saveables().size(), store.all().size());
}

TEST(VariableStore, TheNewestOfAnEnvironmentIsCurrent) {
  Eager eager;
  Graph graph;
  VariableStore first(eager);
  VariableStore of_graph(graph);
  {
    VariableStore second(eager);
    first.global_step();
    EXPECT_EQ(VariableStore::current(eager), &second);
    EXPECT_THAT(second.all(), IsEmpty());
  }
  EXPECT_EQ(VariableStore::current(eager), &first);
  std::thread([&] {
    EXPECT_EQ(VariableStore::current(graph), nullptr);
    of_graph.make_current();
    EXPECT_EQ(VariableStore::current(graph), &of_graph);
  }).join();
}

TEST(VariableStore, CollectsOperandsAndOperations) {
  Graph graph;
  VariableStore store(graph);
  const Variable<float> v(graph, 1);
  store.collect(collections::losses, v.read());
  store.collect(collections::update_ops, v.assign_add(1));
  call_function(graph, "f", [&] { store.collect(collections::update_ops, v.assign_add(2)); });
  EXPECT_THAT([&] { call_function(graph, "g", [&] { store.collect(collections::losses, v.read()); }); },
              ThrowsMessage<InvalidArgument>(HasSubstr("inside a traced loop, branch or function")));
  EXPECT_EQ(store.operands(collections::losses).size(), 1);
  EXPECT_EQ(store.update_ops().size(), 1);
  store.clear(collections::losses);
  EXPECT_THAT(store.operands(collections::losses), IsEmpty());
}

TEST(VariableStore, InitializesAndReportsWhatIsLeft) {
  Graph graph;
  VariableStore store(graph);
  const std::vector<AnyVariable> variables{get_variable(graph, "w", {2}),
                                           get_variable(graph, "n", {}, {.local = true})};
  const Operand<std::string> left = uninitialized_variables(graph, variables);
  Session session(graph);
  EXPECT_TRUE(identical(session.run({}, left), tensor<std::string>({"w", "n"})));
  session.run({}, store.local_initializer());
  EXPECT_TRUE(identical(session.run({}, left), tensor<std::string>({"w"})));
  session.run({}, store.initializer());
  EXPECT_EQ(session.run({}, left).size(), 0);
  EXPECT_EQ(session.run({}, uninitialized_variables(graph, {})).size(), 0);
}

TEST(VariableScope, ReuseDecidesWhatATakenNameMeans) {
  Eager eager;
  const VariableStore store(eager);
  const auto w = get_variable<float>(eager, "w", {2});
  EXPECT_THROW(get_variable(eager, "w", {2}), AlreadyExists);
  const VariableScope sharing(eager, "", {.reuse = Reuse::always});
  get_variable(eager, "w", {2}).assign({3, 4});
  EXPECT_THAT(w.read().values(), ElementsAre(3, 4));
  EXPECT_THROW(get_variable(eager, "v", {2}), NotFound);
  EXPECT_EQ(get_variable(eager, "v", {2}, {.reuse = Reuse::if_present}).name(), "v");
  EXPECT_THAT([&] { get_variable(eager, "w", {3}); }, ThrowsMessage<InvalidArgument>(HasSubstr("float32[3]")));
  EXPECT_THROW(get_variable<double>(eager, "w", {2}), InvalidArgument);
}

TEST(VariableScope, GivesDefaults) {
  Eager eager;
  const VariableStore store(eager);
  EXPECT_EQ(store.regularization_loss().as<float>().item(), 0);
  const VariableScope outer(
      eager, "a", {.dtype = DType::float64, .initializer = init::constant(-2), .regularizer = regularizers::l2(0.5)});
  const Variable<double> w(get_variable(eager, "w", {3}));
  const VariableScope inner(eager, "b", {.trainable = false});
  get_variable(eager, "unregularized", {3});
  get_variable(eager, "v", {2}, {.regularizer = regularizers::l1_l2(1, 10)});
  EXPECT_THAT(names_of(store.trainable()), ElementsAre("a/w"));
  EXPECT_EQ(store.regularization_loss().as<float>().item(), 6 + 4 + 80);
  w.assign({0, 0, 1});
  EXPECT_EQ(store.regularization_losses()[0].as<double>().item(), 0.5);
}

TEST(VariableScope, GettersRunFromTheInsideOut) {
  Eager eager;
  const VariableStore store(eager);
  const auto suffixing = [](const char* suffix) {
    return [suffix](VariableRequest request, const auto& next) {
      request.name += suffix;
      return next(request);
    };
  };
  const VariableScope outer(eager, "a", {.getter = suffixing("_outer")});
  for (const char* name : {"a/b/w_inner_outer", "a/b_1/w_inner_outer"}) {
    const VariableScope inner(eager, "b", {.getter = suffixing("_inner"), .unique = true});
    EXPECT_EQ(get_variable(eager, "w", {}).name(), name);
  }
}

TEST(Weights, TakeANameInEachStoreInOrderOfUse) {
  const Weights a("dense"), b("dense"), block("block");
  for (int round = 0; round < 2; ++round) {
    Graph graph;
    const VariableStore store(graph);
    b.get(graph, "w", {2});
    a.get(graph, "w", {2});
    const VariableScope inside(graph, block);
    Weights(a).get(graph, "w", {2});
    Weights("dense").get(graph, "w", {2});
    EXPECT_THAT(names_of(store.all()), ElementsAre("dense/w", "dense_1/w", "block/dense/w"));
    EXPECT_THAT(names_of(a.variables()), ElementsAre("dense_1/w"));
    EXPECT_THROW(a.get(graph, "w", {3}), InvalidArgument);
  }
}

TEST(Weights, DoNotListTheVariablesOfAGraphThatHasGone) {
  const Weights weights("dense");
  Eager eager;
  const VariableStore store(eager);
  weights.get(eager, "lasting", {1});
  {
    Graph graph;
    const VariableStore brief(graph);
    weights.get(graph, "brief", {1});
  }
  EXPECT_THAT(names_of(weights.variables()), ElementsAre("dense/lasting"));
}

TEST(Weights, LetGoOfTheEagerVariablesOfAStoreThatHasBeenReplaced) {
  const Weights weights("dense");
  Eager eager;
  std::vector<Tensor> values;
  for (int run = 0; run < 2; ++run) {
    const VariableStore store(eager);
    values.push_back(weights.get(eager, "kernel", {100}).read().tensor());
  }
  EXPECT_TRUE(values[0].is_unique());
  EXPECT_FALSE(values[1].is_unique());
}

TEST(VariableStore, ACounterThatCannotBeMadeLeavesTheSameStoreCurrent) {
  Eager eager;
  VariableStore older(eager), newer(eager);
  older.on_new_saveable([](const Saveable&) { throw DataLoss("damaged"); });
  EXPECT_THROW(older.global_step(), DataLoss);
  EXPECT_EQ(VariableStore::current(eager), &newer);
}

TEST(Weights, ShareByNameUnderReuse) {
  Graph graph;
  const VariableStore store(graph);
  for (int tower = 0; tower < 2; ++tower) {
    const VariableScope sharing(graph, "tower", {.reuse = Reuse::if_present});
    for (int layer = 0; layer < 2; ++layer) Weights("dense").get(graph, "w", {2});
  }
  EXPECT_THAT(names_of(store.all()), ElementsAre("tower/dense/w", "tower/dense_1/w"));
}

TEST(Weights, AreMadeOutsideALoopWithOrWithoutAStore) {
  const Weights weights("scale");
  for (const bool has_store : {false, false, true}) {
    Graph graph;
    std::optional<VariableStore> store;
    if (has_store) store.emplace(graph);
    const auto scaled = [&](const Operand<float>& x) {
      return x * weights.get<float>(x.scope(), "w", {}, {.initializer = init::constant(3)});
    };
    const auto y = scaled(while_loop(constant(graph, 1.0F), [](auto x) { return x < 20; }, scaled));
    Session session(graph);
    session.run({}, initialize_variables(graph));
    EXPECT_EQ(session.run({}, y).item<float>(), 81);
    EXPECT_EQ(weights.variables().size(), 1);
  }
}

TEST(RandomKey, AGraphsKeysChangeWithPlaceStepAndPass) {
  Graph graph;
  VariableStore store(graph, {.seed = 1});
  const auto first = random_key(graph), second = random_key(graph);
  const auto passes = placeholder<int32_t>(graph, "passes", {});
  const auto [count, last] = while_loop(
      std::tuple{constant(graph, 0), first}, [&](auto i, auto) { return i < passes; },
      [&](auto i, auto) {
        const RandomKeyFold fold(i.scope(), i);
        return std::tuple{i + 1, random_key(i.scope())};
      });
  Session session(graph);
  session.run({}, store.initializer());
  std::set<std::string> seen;
  for (int step = 0; step < 2; ++step) {
    for (const auto& key : {first, second, first}) seen.insert(to_string(session.run({}, key)));
    for (const int n : {1, 2}) seen.insert(to_string(session.run({{passes, scalar(n)}}, last)));
    session.run({}, store.global_step().assign_add(1));
  }
  EXPECT_EQ(seen.size(), 8);
  EXPECT_FALSE(store.find("random_draws"));
}

TEST(RandomKey, EachPassOfNestedLoopsHasItsOwnWhicheverOfThemIsFolded) {
  for (const int folded_depth : {0, 1, 2}) {
    Graph graph;
    const VariableStore store(graph, {.seed = 1});
    const auto twice = [&](int depth, const Operand<int64_t>& start, const auto& extend) {
      const auto pass = [&](auto i, auto keys) {
        // A constant, such as a cell's seed, tells no passes apart.
        const RandomKeyFold fold(graph, depth == folded_depth ? i : constant(graph, 7));
        return std::tuple{i + 1, extend(keys)};
      };
      return std::get<1>(while_loop(std::tuple{constant(graph, 0), start}, [](auto i, auto) { return i < 2; }, pass));
    };
    const auto draw = [&](auto keys) { return concat({keys, random_key(graph)}, 0); };
    const auto all = twice(1, random_key(graph), [&](auto keys) { return twice(2, keys, draw); });
    Session session(graph);
    session.run({}, store.initializer());
    const Tensor keys = session.run({}, all);
    EXPECT_EQ(std::set(keys.values<int64_t>().begin(), keys.values<int64_t>().end()).size(), 10) << folded_depth;
  }
}

TEST(RandomKey, IsFreshAtEachRunWhenAskedOrWithNoStore) {
  for (const bool has_store : {false, true}) {
    Graph graph;
    std::optional<VariableStore> store;
    if (has_store) store.emplace(graph);
    const FreshRandomKeys fresh;
    const auto key = random_key(graph);
    Session session(graph);
    session.run({}, initialize_variables(graph));
    EXPECT_FALSE(identical(session.run({}, key), session.run({}, key)));
  }
}

TEST(RandomKey, EagerKeysAreFreshAndRepeatable) {
  const auto draw = [](int64_t seed, bool has_store) {
    Eager eager;
    const RandomSeed seeded(eager, seed);
    std::optional<VariableStore> store;
    if (has_store) store.emplace(eager);
    const TracedFunction traced([&] { return random_key(eager); });
    return std::set{to_string(traced(eager)), to_string(traced(eager)), to_string(random_key(eager)),
                    to_string(random_key(eager))};
  };
  for (const bool has_store : {false, true}) {
    EXPECT_EQ(draw(1, has_store).size(), 4);
    EXPECT_EQ(draw(1, has_store), draw(1, has_store));
    EXPECT_NE(draw(1, has_store), draw(2, has_store));
  }
}

Operand<double> drawn(const Initializer& initializer, const Shape& shape) {
  const VariableStore store(default_environment(), {.seed = 1});
  return Variable<double>(default_environment(), shape, initializer).read();
}

TEST(Initializers, HaveTheStatedMeanAndVariance) {
  struct Case {
    Initializer initializer;
    double mean;
    double variance;
  };
  for (const auto& [initializer, mean, variance] :
       std::vector<Case>{{init::uniform(1, 4), 2.5, 0.75},
                         {init::normal(1, 2), 1, 4},
                         {init::truncated_normal(1, 2), 1, 4 * 0.7737},
                         {init::glorot_uniform(), 0, 2.0 / 900},
                         {init::glorot_normal(), 0, 2.0 / 900},
                         {init::he_uniform(), 0, 2.0 / 180},
                         {init::he_normal(), 0, 2.0 / 180},
                         {init::lecun_uniform(), 0, 1.0 / 180},
                         {init::lecun_normal(), 0, 1.0 / 180},
                         {init::variance_scaling({3, init::Fan::out, init::Distribution::normal}), 0, 3.0 / 720}}) {
    const auto x = drawn(initializer, {3, 3, 20, 80}) - mean;
    EXPECT_NEAR(math::reduce_mean(x).item() / std::sqrt(variance), 0, 0.03);
    EXPECT_NEAR(math::reduce_mean(x * x).item() / variance, 1, 0.03);
  }
  EXPECT_EQ(drawn(init::he_normal(), {0, 3}).shape(), Shape({0, 3}));
  EXPECT_THAT([] { drawn(init::he_normal(), {-1, 3}); }, ThrowsMessage<InvalidArgument>(HasSubstr("'Variable'")));
  const Variable<int32_t> dice(default_environment(), {200}, init::uniform(1, 3));
  EXPECT_EQ(math::reduce_min(dice.read()).item() + math::reduce_max(dice.read()).item(), 3);
}

TEST(Initializers, GiveFixedValues) {
  EXPECT_THAT(drawn(init::zeros(), {2}).values(), ElementsAre(0, 0));
  EXPECT_THAT(drawn(init::ones(), {2}).values(), ElementsAre(1, 1));
  EXPECT_THAT(drawn(init::constant(tensor<int32_t>({1, 2})), {2, 1}).values(), ElementsAre(1, 2));
  EXPECT_THAT(drawn(init::constant(constant({3.0, 4.0})), {2}).values(), ElementsAre(3, 4));
  EXPECT_THAT(drawn(init::identity(2), {2, 3}).values(), ElementsAre(2, 0, 0, 0, 2, 0));
  EXPECT_THROW(drawn(init::constant(tensor<int32_t>({1, 2})), {3}), InvalidArgument);
}

TEST(Initializers, OrthogonalHasOrthogonalRowsOrColumns) {
  for (const bool is_tall : {false, true}) {
    const auto q = drawn(init::orthogonal(2), is_tall ? Shape{7, 3} : Shape{3, 7});
    const auto error =
        matmul(q, q, {.transpose_a = is_tall, .transpose_b = !is_tall}) - drawn(init::identity(4), {3, 3});
    EXPECT_LT(math::reduce_max(math::abs(error)).item(), 1e-12);
  }
}

TEST(Initializers, DependOnSeedAndNameButNotOnOrder) {
  Eager eager;
  const VariableStore in_eager(eager, {.seed = 5});
  const Tensor a = get_variable(eager, "a", {4}).read().tensor(), b = get_variable(eager, "b", {4}).read().tensor();
  EXPECT_FALSE(identical(a, b));
  for (const int64_t seed : {5, 6}) {
    Graph graph;
    const VariableStore store(graph, {.seed = seed});
    const AnyOperand first = get_variable(graph, "b", {4}).read();
    Session session(graph);
    session.run({}, store.initializer());
    EXPECT_EQ(identical(session.run({}, first), b), seed == 5);
  }
}

TEST(Variable, GathersAndScattersRows) {
  const Variable<float> v(default_environment(), {1, 2, 3, 4, 5, 6, 7});
  v.scatter_assign({0}, {10});
  v.scatter_add({1, 1}, {1, 2});
  v.scatter_sub({2}, 1);
  v.scatter_mul({3}, 2);
  v.scatter_div({4}, 2);
  v.scatter_min({5}, 1);
  v.scatter_max({6}, 9);
  EXPECT_THAT(v.read().values(), ElementsAre(10, 5, 2, 8, 2.5, 1, 9));
  EXPECT_THAT(v.gather({6, 0}).values(), ElementsAre(9, 10));
  EXPECT_TRUE(v.is_initialized().item());
}

}  // namespace
}  // namespace runnel
