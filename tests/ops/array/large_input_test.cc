// Inputs large enough to leave the short paths, against plain loops.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;

template <class T>
Tensor vector_of(const std::vector<T>& values) {
  return array_of<T>({std::ssize(values)}, values);
}

template <class T>
void expect_top_k(const Tensor& row, int32_t k) {
  const T* x = row.values<T>().data();
  std::vector<int32_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b])); });
  order.resize(k);
  std::vector<T> values(k);
  for (int i = 0; i < k; ++i) values[i] = x[order[i]];
  expect_op(named_op("TopKV2"), row, scalar(k), Tensors{vector_of(values), vector_of(order)});
}

TEST(TopK, IsAStableSortWithNanFirst) {
  for (const auto [length, k] : {std::array{17, 3}, {100, 100}, {3001, 7}, {3001, 300}, {3001, 3001}}) {
    Tensor floats = random_tensor<float>({length});
    std::ranges::copy(std::array{-0.0F, NAN, 0.0F, -INFINITY, -NAN, INFINITY}, &floats.values<float>()[9]);
    expect_top_k<float>(floats, k);
    // One far value leaves all the others with the same leading bits.
    Tensor close = random_tensor<double>({length}, 1, 1, 1 + 1e-9);
    close.values<double>()[5] = -1e300;
    expect_top_k<double>(close, k);
    expect_top_k<int32_t>(random_tensor<int32_t>({length}), k);
    expect_top_k<uint64_t>(random_tensor<uint64_t>({length}, 1, 0, 1.8e19), k);
  }
}

TEST(TopK, TakesTheFirstOfManyTies) {
  for (const float filler : {0.0F, -INFINITY}) {
    std::vector<float> row(3001, filler);
    for (const int place : {7, 1500, 2999, 3000}) row[place] = static_cast<float>(place % 3) - 1;
    for (const int32_t k : {2, 5, 50}) expect_top_k<float>(vector_of(row), k);
  }
}

TEST(Where, ListsManyPositionsInOrder) {
  const Tensor x = random_tensor<int32_t>({301, 1, 17, 5}, 1, 0, 2);
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (x.values<int32_t>()[i] != 0) positions.insert(positions.end(), {i / 85, 0, i / 5 % 17, i % 5});
  }
  expect_op(named_op("Where"), x, array_of({std::ssize(positions) / 4, 4}, positions));
}

TEST(Unique, NumbersValuesThatAreCloseOrFarApart) {
  for (const int64_t spacing : {1, 1'000'003}) {
    Tensor x = random_tensor<int64_t>({12'000}, 1, -5000, 5000);
    std::map<int64_t, int32_t> numbers;
    std::vector<int64_t> distinct;
    std::vector<int32_t> groups;
    for (int64_t& value : x.values<int64_t>()) {
      value *= spacing;
      if (numbers.try_emplace(value, distinct.size()).second) distinct.push_back(value);
      groups.push_back(numbers[value]);
    }
    expect_op(named_op("Unique"), x, Tensors{vector_of(distinct), vector_of(groups)});
  }
}

TEST(Unique, TellsApartStringsOfEveryLength) {
  std::vector<std::string> distinct{""};
  for (size_t size = 1; size < 20; ++size) {
    for (const char last : {'\0', 'a'}) distinct.push_back(std::string(size - 1, 'a') + last);
  }
  std::vector<std::string> words;
  std::vector<int32_t> groups;
  for (size_t i = 0; i < 2 * distinct.size(); ++i) {
    groups.push_back(static_cast<int32_t>(i % distinct.size()));
    words.push_back(distinct[groups.back()]);
  }
  expect_op(named_op("Unique"), vector_of(words), Tensors{vector_of(distinct), vector_of(groups)});
}

TEST(Unique, TellsApartRowsThatShareAHash) {
  constexpr auto hash_of_one = static_cast<int64_t>(0x9e3779b97f4a7c15);
  expect_op(named_op("UniqueV2"), array_of<int64_t>({3, 2}, {0, 0, 1, hash_of_one, 0, 0}), vector_of<int32_t>({0}),
            Tensors{array_of<int64_t>({2, 2}, {0, 0, 1, hash_of_one}), vector_of<int32_t>({0, 1, 0})});
}

TEST(Gather, SplitsBatchesAndTablesBetweenThreads) {
  const Tensor params = random_tensor<float>({1001, 3, 5});
  Tensor indices = random_tensor<int32_t>({1001, 7}, 1, 0, 5);
  Tensor expected(DType::float32, {1001, 3, 7});
  for (int64_t i = 0; i < expected.size(); ++i) {
    expected.values<float>()[i] = params.values<float>()[i / 7 * 5 + indices.values<int32_t>()[i / 21 * 7 + i % 7]];
  }
  const auto f = named_op("GatherV2", {{"batch_dims", int64_t{1}}});
  expect_op(f, params, indices, scalar(2), expected);
  indices.values<int32_t>()[6000] = -1;
  expect_error<InvalidArgument>(f, params, indices, scalar(2), "index -1, at position 6000");
}

TEST(Concat, JoinsManyShortRowsInBands) {
  const Tensor a = random_tensor<float>({5003, 1}, 1);
  const Tensor b = random_tensor<float>({5003, 3}, 2);
  Tensor expected(DType::float32, {5003, 4});
  for (int64_t i = 0; i < expected.size(); ++i) {
    expected.values<float>()[i] = i % 4 == 0 ? a.values<float>()[i / 4] : b.values<float>()[i / 4 * 3 + i % 4 - 1];
  }
  expect_op([](auto x, auto y) { return concat({x, y}, 1); }, a, b, expected);
}

}  // namespace
}  // namespace runnel
