// Datasets that start from tensors, numbers or a function.

#include <algorithm>
#include <limits>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/stages.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace datasets {
namespace {

template <class T>
Tensor number_as(int64_t value) {
  return scalar(static_cast<T>(static_cast<Widened<T>>(value)));
}

Source range(Arguments& a) {
  const int64_t start = a.index("start");
  const int64_t stop = a.index("stop");
  const int64_t step = a.index("step");
  if (step == 0) throw InvalidArgument("step must not be 0");
  constexpr int64_t largest = std::numeric_limits<int64_t>::max();
  const __int128 span = step > 0 ? __int128{stop} - start : __int128{start} - stop;
  const __int128 stride = step > 0 ? __int128{step} : -__int128{step};
  const auto count = static_cast<int64_t>(std::clamp<__int128>((span + stride - 1) / stride, 0, largest));
  Tensor (*convert)(int64_t) = nullptr;
  dispatch<Numbers>(a.specs[0].dtype, [&]<class T>() { convert = number_as<T>; });
  const Source numbers = indexed(count, [=](int64_t index, Element& element) {
    element.push_back(convert(static_cast<int64_t>(start + __int128{index} * step)));
  });
  // TensorFlow spells a counter as a range up to the largest number.
  return stop == largest ? Source({numbers.parts().open, fixed_count(endless)}) : numbers;
}

Source tensors(Arguments& a) {
  check_fits(a.element("components"), a.specs);
  return source_of_elements({a.element("components")});
}

Source tensor_slices(Arguments& a) {
  const Element wholes = a.element("components");
  const int64_t count = common_rows(wholes);
  std::vector<TensorSpec> rows;
  for (const Tensor& whole : wholes) rows.push_back({whole.dtype(), whole.shape().slice(1, whole.rank())});
  check_fits(rows, a.specs);
  return indexed(count, [wholes, rows, count](int64_t index, Element& element) {
    for (size_t i = 0; i < wholes.size(); ++i) {
      element.push_back(wholes[i].view(index * (wholes[i].size() / count), rows[i].shape));
    }
  });
}

Source list(Arguments& a) {
  const std::span<const Tensor> tensors = a.list("tensors");
  const size_t width = a.specs.size();
  if (tensors.size() % width != 0) {
    throw InvalidArgument("{} tensors do not make whole elements of {}", tensors.size(), width);
  }
  std::vector<Element> elements;
  for (auto next = tensors.begin(); next != tensors.end(); next += std::ssize(a.specs)) {
    check_fits(elements.emplace_back(next, next + std::ssize(a.specs)), a.specs);
  }
  return source_of_elements(std::move(elements));
}

Source window_of_one(Arguments& a) { return source_of_elements({a.element("inputs")}); }

/// The first coordinate of each entry, once it is sure that they are in order.
std::vector<int64_t> sorted_rows(const Tensor& indices, const Tensor& values, const Tensor& shape) {
  if (indices.rank() != 2 || values.rank() != 1 || shape.rank() != 1 || shape.size() == 0 ||
      indices.shape() != Shape{values.size(), shape.size()}) {
    throw InvalidArgument("indices {}, values {} and dense_shape {} must be [entries, rank], [entries] and [rank]",
                          indices.shape(), values.shape(), shape.shape());
  }
  const Shape dense(shape.as_indices());
  if (!dense.is_known()) throw InvalidArgument("dense_shape must not have a negative size, but it is {}", shape);
  std::vector<int64_t> rows(values.size());
  for (int64_t i = 0; i < values.size(); ++i) {
    rows[i] = indices.values<int64_t>()[i * shape.size()];
    if (i > 0 && rows[i] < rows[i - 1]) throw Unimplemented("the entries must be in the order of their first axis");
    if (rows[i] < 0 || rows[i] >= dense[0]) throw InvalidArgument("entry {} is in row {} of {}", i, rows[i], dense[0]);
  }
  return rows;
}

Source sparse_tensor_slices(Arguments& a) {
  const Tensor indices = a.tensor("indices");
  const Tensor values = a.tensor("values");
  const Tensor shape = a.tensor("dense_shape");
  const std::vector<int64_t> rows = sorted_rows(indices, values, shape);
  const int64_t rank = shape.size() - 1;
  a.specs = {{DType::int64, {unknown, rank}}, {values.dtype(), {unknown}}, {DType::int64, {rank}}};
  return indexed(shape.values<int64_t>()[0], [=](int64_t index, Element& element) {
    const auto entries = std::ranges::equal_range(rows, index);
    const int64_t first = entries.begin() - rows.begin();
    const int64_t count = std::ssize(entries);
    Tensor inner(DType::int64, {count, rank});
    for (int64_t i = 0; i < count; ++i) {
      std::ranges::copy(indices.values<int64_t>().subspan((first + i) * (rank + 1) + 1, rank),
                        inner.values<int64_t>().begin() + i * rank);
    }
    element = {std::move(inner), values.rows(first, first + count), shape.rows(1, rank + 1)};
  });
}

struct GeneratorFunctions {
  Callable start;
  Callable next;
  Callable finish;
};

class Generating final : public Cursor {
 public:
  Generating(Context& context, const GeneratorFunctions& functions)
      : context_(context),
        start_(context, functions.start),
        next_(context, functions.next),
        finish_(context, functions.finish) {
    context_.caller = {.is_closed = context.caller.is_closed, .works_alone = true};
  }
  ~Generating() override {
    try {
      if (state_ && !context_.runner->is_closed) finish_(context_, *state_);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the iterator is going, so nobody can be told.
    }
  }
  Generating(const Generating&) = delete;
  Generating& operator=(const Generating&) = delete;

  bool next(Context& context, Element& element) override {
    if (!state_) state_ = start_(context, {});
    try {
      element = next_(context, *state_);
      return true;
    } catch (const OutOfRange&) {
      finish_(context, *std::exchange(state_, std::nullopt));
      return false;
    }
  }
  void transfer(Archive& /*archive*/) override { throw Unimplemented("a generator's place cannot be saved"); }

 private:
  Context context_;
  BoundFunction start_;
  BoundFunction next_;
  BoundFunction finish_;
  std::optional<Element> state_;
};

Source generator(Arguments& a) {
  return {{opener<Generating>(GeneratorFunctions{a.function("init_func", "init_func_other_args"),
                                                 a.function("next_func", "next_func_other_args"),
                                                 a.function("finalize_func", "finalize_func_other_args")})}};
}

}  // namespace

int64_t common_rows(const Element& element) {
  for (size_t i = 0; i < element.size(); ++i) {
    if (element[i].rank() == 0) throw InvalidArgument("component {} is a scalar, and so has no rows", i);
    if (element[i].shape()[0] != element[0].shape()[0]) {
      throw InvalidArgument("every component must have as many rows, but component 0 is {} and component {} is {}",
                            element[0].shape(), i, element[i].shape());
    }
  }
  return element.empty() ? 0 : element[0].shape()[0];
}

}  // namespace datasets

OpTable dataset_source_ops() {
  using namespace datasets;
  return {dataset_op("RangeDataset", range),
          dataset_op("TensorDataset", tensors),
          dataset_op("TensorSliceDataset", tensor_slices),
          dataset_op("ListDataset", list),
          dataset_op("WindowOp", window_of_one),
          dataset_op("SparseTensorSliceDataset", sparse_tensor_slices),
          dataset_op("GeneratorDataset", generator)};
}

}  // namespace runnel
