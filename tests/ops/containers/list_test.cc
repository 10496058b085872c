#include "runnel/ops/containers/tensor_list.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using Outputs = std::vector<AnyOperand>;
using Tensors = std::vector<Tensor>;

AnyOperand rows_of(const AnyOperand& x) { return tensor_list_from_tensor(x, -1); }
AnyOperand stacked(const AnyOperand& list) { return tensor_list_stack<double>(list, -1); }
Tensor doubles(const Literal& values) { return tensor<double>(values); }

TEST(TensorList, IsAValueThatAWriteDoesNotChange) {
  const auto f = [](auto x, auto item) {
    const AnyOperand list = rows_of(x);
    const AnyOperand changed = tensor_list_set_item(list, 0, item);
    const AnyOperand longer = tensor_list_push_back(changed, item);
    return Outputs{stacked(longer), stacked(changed), stacked(list), tensor_list_length(list)};
  };
  expect_op(f, doubles({1, 2}), scalar(9.0), Tensors{doubles({9, 2, 9}), doubles({9, 2}), doubles({1, 2}), scalar(2)});
}

TEST(TensorList, IsChangedInPlaceOnlyByItsSoleHolder) {
  Resources resources;
  const KernelContext::Site site{ThreadPool::serial(), resources};
  const auto is_reused = [&](Tensor handle) {
    const Object* const before = &any_object_of(handle);
    const std::array inputs{KernelContext::Input{&handle, /*is_last_use=*/true}};
    KernelContext context(site, inputs, {}, {});
    return &any_object_of(take_list(context, 0)) == before;
  };
  EXPECT_TRUE(is_reused(list_handle({DType::float32, {}})));
  const Tensor held = list_handle({DType::float32, {}});
  EXPECT_FALSE(is_reused(held));
  EXPECT_FALSE(is_reused(held.copy()));
}

TEST(TensorList, IsScatteredResizedAndGathered) {
  const auto f = [](auto x, auto picks) {
    const AnyOperand list = tensor_list_scatter_v2(x, {2, 0}, -1, -1);
    const AnyOperand longer = tensor_list_resize(tensor_list_scatter_into_existing_list(list, x * x, {0, 4}), 6);
    return tensor_list_gather<double>(longer, picks, constant(x.scope(), zeros<int32_t>({0})));
  };
  expect_op(f, doubles({2, 3}), tensor<int32_t>({4, 2, 5, 0}), doubles({9, 2, 0, 4}));
  expect_error<InvalidArgument>(f, doubles({2, 3}), tensor<int32_t>({6}), "out of range");
  expect_gradient_matches_differences(f, doubles({2, 3}), tensor<int32_t>({4, 2, 4, 0}));
}

TEST(TensorList, IsSplitAndConcatenated) {
  const auto f = [](auto x, auto lengths) {
    const AnyOperand list = tensor_list_split(x, {-1, 2}, lengths);
    return apply_op("TensorListConcat", {list}, {{"element_dtype", DType::float64}}).outputs[0];
  };
  const Tensor x = doubles({{1, 2}, {3, 4}, {5, 6}});
  expect_op(f, x, tensor<int64_t>({2, 0, 1}), x);
  expect_error<InvalidArgument>(f, x, tensor<int64_t>({2, 2}), "must add up");
  expect_gradient_matches_differences(f, x, tensor<int64_t>({1, 2}));
}

TEST(TensorList, ABatchOfListsIsExtendedListByList) {
  const auto f = [](auto x) {
    const AnyOperand lists = pack({rows_of(x), rows_of(-x)});
    const AnyOperand joined =
        tensor_list_concat_lists(tensor_list_push_back_batch(lists, x), lists, {.element_dtype = DType::float64});
    return stacked(gather(joined, 1, 0));
  };
  expect_op(f, doubles({1, 2}), doubles({-1, -2, 2, -1, -2}));
}

TEST(Stack, GivesTheLastElementFirstAndKeepsItsLimit) {
  Eager eager;
  const AnyOperand stack = stack_v2(constant(eager, 2), {.elem_type = DType::int32});
  for (const int32_t value : {1, 2}) stack_push_v2(stack, value);
  EXPECT_THROW(stack_push_v2(stack, 3), InvalidArgument);
  EXPECT_THROW(stack_pop_v2<float>(stack), InvalidArgument);
  for (const int32_t value : {2, 1}) expect_near(stack_pop_v2<int32_t>(stack), scalar(value));
  EXPECT_THROW(stack_pop_v2<int32_t>(stack), InvalidArgument);
}

TEST(TensorList, ReadsUnsetElementsAsZeros) {
  const auto f = [](auto count, auto item) {
    const AnyOperand list = tensor_list_set_item(tensor_list_reserve({-1}, count, {DType::float64}), 1, item);
    return Outputs{stacked(list), tensor_list_get_item<double>(list, 0, -1), stacked(zeros_like(list))};
  };
  expect_op(f, scalar(2), doubles({3, 4}), Tensors{doubles({{0, 0}, {3, 4}}), doubles({0, 0}), zeros<double>({2, 2})});
  expect_error<InvalidArgument>(f, scalar(1), doubles({3, 4}), "index 1 is out of range");
  expect_error<InvalidArgument>(f, scalar(2), scalar(3.0), "does not fit the list's element shape [?]");
  expect_error<InvalidArgument>(f, scalar(2), tensor<float>({3}), "the list holds float64");
  expect_error<InvalidArgument>([](auto count) { return stacked(tensor_list_reserve({-1}, count, {DType::float64})); },
                                scalar(2), "not fully known");
}

TEST(TensorList, PopsWhatWasPushedWithinItsLimit) {
  const auto f = [](auto limit, auto item) {
    const AnyOperand list = tensor_list_push_back(empty_tensor_list({-1}, limit, {DType::float64}), item);
    const auto [rest, last] = tensor_list_pop_back<double>(list, -1);
    return Outputs{last, tensor_list_length(rest), tensor_list_element_shape<int64_t>(rest)};
  };
  expect_op(f, scalar(1), doubles({5}), Tensors{doubles({5}), scalar(0), tensor<int64_t>({-1})});
  expect_error<InvalidArgument>(f, scalar(0), doubles({5}), "the list is full");
  expect_error<InvalidArgument>([](auto x) { return tensor_list_pop_back<double>(rows_of(x), -1).tensor; },
                                zeros<double>({0}), "empty list");
}

TEST(TensorList, GrowsOnRequest) {
  const auto f = [](auto x) {
    return stacked(tensor_list_set_item(rows_of(x), 2, 7.0, {.resize_if_index_out_of_bounds = true}));
  };
  expect_op(f, doubles({1}), doubles({1, 0, 7}));
  expect_gradient_matches_differences(f, doubles({1}));
}

TEST(TensorList, KeepsItsElementShapeWhileAGraphIsBuilt) {
  Graph graph;
  const AnyOperand list = tensor_list_from_tensor(placeholder<float>(graph, "x"), {unknown, 3});
  const AnyOperand longer = tensor_list_push_back(identity(list), placeholder<float>(graph, "item"));
  EXPECT_EQ(tensor_list_get_item<float>(longer, 0, {2, -1}).shape(), (Shape{2, 3}));
  EXPECT_EQ(tensor_list_stack<float>(longer, -1, {.num_elements = 4}).shape(), (Shape{4, unknown, 3}));
}

TEST(TensorList, CarriesGradients) {
  const auto edited = [](auto x, auto item) {
    const auto [rest, last] = tensor_list_pop_back<double>(tensor_list_set_item(rows_of(x), 0, item), -1);
    return stacked(tensor_list_push_back(rest, last * item));
  };
  expect_gradient_matches_differences(edited, random_tensor<double>({3, 2}), random_tensor<double>({2}, 2));
  const auto read_twice = [](auto x) {
    const AnyOperand list = rows_of(x);
    return tensor_list_get_item<double>(list, 0, -1) * tensor_list_get_item<double>(list, 2, -1);
  };
  expect_gradient_matches_differences(read_twice, random_tensor<double>({3, 2}));
}

}  // namespace
}  // namespace runnel
