#include "runnel/base/name_table.h"

#include <gmock/gmock.h>

#include <deque>
#include <string>

namespace runnel {
namespace {

TEST(HashIndex, TellsItemsWithOneHashApart) {
  HashIndex index;
  for (int item = 0; item < 100; ++item) index.insert(item % 3, item);
  EXPECT_EQ(index.find(2, [](int item) { return item > 95; }), 98);
  EXPECT_EQ(index.find(3, [](int) { return true; }), std::nullopt);
}

TEST(NameTable, FindsEachNameAsItGrows) {
  std::deque<std::string> names;
  NameTable<int> table;
  for (int i = 0; i < 1000; ++i) {
    ASSERT_EQ(table.find(names.emplace_back(std::to_string(i))), nullptr);
    table.add(names.back(), i);
    ASSERT_THAT(table.find(names[i / 2]), testing::Pointee(i / 2));
  }
}

}  // namespace
}  // namespace runnel
