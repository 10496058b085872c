#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "runnel/data/sources.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/errors.h"

namespace runnel::data {

using Numbers = std::vector<int64_t>;

/// All the numbers in an element.
inline Numbers numbers_in(const std::vector<AnyOperand>& element) {
  Numbers numbers;
  for (const AnyOperand& part : element) {
    for (const int64_t number : part.tensor().as_indices()) numbers.push_back(number);
  }
  return numbers;
}

/// All the numbers in what an eager iterator has left.
inline Numbers rest_of(const AnyIterator& iterator) {
  Numbers numbers;
  while (const auto element = iterator.try_next()) {
    for (const int64_t number : numbers_in(*element)) numbers.push_back(number);
  }
  return numbers;
}

inline Numbers eager_pass(const AnyDataset& dataset, int threads = 3) {
  Eager eager({.threads = threads});
  return rest_of(dataset.iterator(eager));
}

/// Fetches `element` until the end.
inline Numbers rest_in(Session& session, const std::vector<AnyOperand>& element) {
  std::vector<Endpoint> fetches;
  fetches.reserve(element.size());
  for (const AnyOperand& part : element) fetches.push_back(part.endpoint());
  Numbers numbers;
  try {
    while (true) {
      for (const Tensor& part : session.run({}, fetches)) {
        for (const int64_t number : part.as_indices()) numbers.push_back(number);
      }
    }
  } catch (const OutOfRange&) {
    return numbers;
  }
}

/// The dataset has these numbers eagerly, on one thread and on several, and in a graph.
inline void expect_numbers(const AnyDataset& dataset, const Numbers& expected) {
  EXPECT_EQ(eager_pass(dataset, 1), expected);
  EXPECT_EQ(eager_pass(dataset), expected);
  Graph graph;
  const AnyIterator iterator = dataset.iterator(graph);
  const std::vector<AnyOperand> element = iterator.next();
  Session session(graph, {.threads = 2});
  session.run({}, iterator.initializer());
  EXPECT_EQ(rest_in(session, element), expected);
}

}  // namespace runnel::data
