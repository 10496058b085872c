// Datasets whose elements each come of several of their input's.

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <unordered_set>

#include "runnel/formats/raw_bytes.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/lone_op.h"
#include "runnel/ops/data/stacker.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

struct WindowRule {
  int64_t size;
  int64_t shift;
  int64_t stride;
  bool drops_remainder;

  /// How many of the input's elements a whole window reaches over.
  int64_t reach() const {
    return static_cast<int64_t>(
        std::min<__int128>(__int128{size - 1} * stride + 1, std::numeric_limits<int64_t>::max()));
  }
  int64_t windows_in(int64_t count) const {
    const int64_t least = drops_remainder ? reach() : 1;
    return count < least ? 0 : (count - least) / shift + 1;
  }
};

/// Makes one element of a window's.
using Gather = std::function<Element(std::vector<Element>)>;

class Windowing final : public Cursor {
 public:
  Windowing(Context& context, const Source& input, WindowRule rule, Gather gather)
      : input_(input, context), rule_(rule), gather_(std::move(gather)) {}

  bool next(Context& context, Element& element) override {
    input_.skip(context, to_skip_);
    while (std::ssize(buffer_) < rule_.reach() && input_.next(context, element)) buffer_.emplace_back().swap(element);
    if (rule_.windows_in(std::ssize(buffer_)) == 0) return false;
    std::vector<Element> members;
    for (size_t i = 0; i < buffer_.size(); i += rule_.stride) members.push_back(buffer_[i]);
    const int64_t dropped = std::min(rule_.shift, std::ssize(buffer_));
    buffer_.erase(buffer_.begin(), buffer_.begin() + dropped);
    to_skip_ = rule_.shift - dropped;
    element = gather_(std::move(members));
    return true;
  }
  void transfer(Archive& archive) override { archive(input_, buffer_, to_skip_); }

 private:
  Stream input_;
  WindowRule rule_;
  Gather gather_;
  std::deque<Element> buffer_;
  int64_t to_skip_ = 0;
};

Source windows(const Source& input, WindowRule rule, Gather gather) {
  return {{opener<Windowing>(input, rule, std::move(gather)),
           count_from(input, [rule](int64_t count) { return rule.windows_in(count); })}};
}

/// Each component of a window is a dataset.
Source window(Arguments& a) {
  const auto gather = [specs = a.dataset()->specs](const std::vector<Element>& members) {
    for (const Element& member : members) check_fits(member, specs);
    Element element;
    for (size_t i = 0; i < specs.size(); ++i) {
      std::vector<Element> column;
      column.reserve(members.size());
      for (const Element& member : members) column.push_back({member[i]});
      element.push_back(dataset_of_elements(std::move(column), {specs[i]}));
    }
    return element;
  };
  return windows(a.input(), {a.positive("size"), a.positive("shift"), a.positive("stride"), a.flag("drop_remainder")},
                 gather);
}

Element stack(std::vector<Element> members) {
  Stacker stacker(std::ssize(members));
  for (Element& member : members) stacker.add(member);
  return stacker.finish();
}

Source sliding_window(Arguments& a) {
  const WindowRule rule{a.positive("window_size"), a.positive("window_shift"), a.positive("window_stride"),
                        a.attrs().get_or("drop_remainder", true)};
  return windows(a.input(), rule, stack);
}

Shape sparse_row_shape(const std::vector<Element>& rows, const Shape& declared) {
  Dims sizes = declared.dims();
  for (const Element& row : rows) {
    if (row.size() != 1 || row[0].dtype() != rows[0][0].dtype() || row[0].rank() != declared.rank()) {
      throw InvalidArgument("each element must be one tensor with the rank of row_shape {}", declared);
    }
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (declared[axis] != unknown && row[0].shape()[axis] > declared[axis]) {
        throw DataLoss("an element is {}, which is larger than row_shape {}", row[0].shape(), declared);
      }
      sizes[axis] = std::max(sizes[axis], row[0].shape()[axis]);
    }
  }
  return sizes;
}

/// The indices, values and shape of a sparse tensor that has every entry of each row.
Element sparse_parts(const std::vector<Element>& rows, const Shape& declared) {
  const Shape shape = concatenate({std::ssize(rows)}, sparse_row_shape(rows, declared));
  int64_t count = 0;
  for (const Element& row : rows) count += row[0].size();
  Tensor indices(DType::int64, {count, shape.rank()});
  Tensor values(rows[0][0].dtype(), {count});
  int64_t* index = indices.values<int64_t>().data();
  std::byte* value = values.bytes().data();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const Tensor& row = rows[i][0];
    copy_elements(row.dtype(), row.data(), std::exchange(value, value + row.byte_size()), row.size());
    const Dims strides = dense_strides(row.shape());
    for (int64_t entry = 0; entry < row.size(); ++entry) {
      *index++ = i;
      for (int axis = 0; axis < row.rank(); ++axis) *index++ = entry / strides[axis] % row.shape()[axis];
    }
  }
  return {std::move(indices), std::move(values), Tensor::from_indices(DType::int64, shape.dims(), {shape.rank()})};
}

Source dense_to_sparse_batch(Arguments& a) {
  const std::vector<TensorSpec> specs = a.dataset()->specs;
  if (specs.size() != 1) throw InvalidArgument("the dataset must have one component, not {}", specs.size());
  if (a.tensor("row_shape").rank() != 1) throw InvalidArgument("row_shape must be a vector");
  const int64_t size = a.positive("batch_size");
  const auto serialize =
      std::make_shared<LoneOp>("SerializeSparse", Attrs{{"T", specs[0].dtype}, {"out_type", DType::variant}});
  const auto gather = [serialize, shape = Shape(a.tensor("row_shape").as_indices())](const std::vector<Element>& rows) {
    return (*serialize)(sparse_parts(rows, shape));
  };
  return windows(a.input(), {size, size, 1, false}, gather);
}

int64_t key_of(Context& context, const BoundFunction& key, const Element& element) {
  return key.scalar_result(context, element, DType::int64, "key function").item<int64_t>();
}

template <class Value>
void transfer_map(Archive& archive, std::map<int64_t, Value>& map) {
  const size_t size = archive.length(map.size());
  auto entry = map.begin();
  for (size_t i = 0; i < size; ++i) {
    int64_t key = archive.is_restoring() ? 0 : (entry++)->first;
    archive(key);
    archive(map[key]);
  }
}

struct WindowFunctions {
  Callable key;
  Callable reduce;
  Callable size;
};

class GroupingByWindow final : public Cursor {
 public:
  GroupingByWindow(Context& context, const DatasetPtr& input, const WindowFunctions& functions)
      : input_(input->source, context),
        specs_(input->specs),
        key_(context, functions.key),
        reduce_(context, functions.reduce),
        size_(context, functions.size) {}

  bool next(Context& context, Element& element) override {
    while (!output_ || !output_->next(context, element)) {
      output_.reset();
      const std::optional<int64_t> key = fill_a_window(context);
      if (!key) return false;
      arguments_ = {scalar(*key), dataset_of_elements(std::move(groups_.extract(*key).mapped().members), specs_)};
      reduce(context);
    }
    return true;
  }

  void transfer(Archive& archive) override {
    bool has_output = output_.has_value();
    archive(input_, has_output);
    transfer_map(archive, groups_);
    if (!has_output) return;
    archive(arguments_);
    if (archive.is_restoring()) reduce(archive.context());
    reduced_->transfer(archive, *output_);
  }

 private:
  struct Group {
    void transfer(Archive& archive) { archive(size, members); }

    int64_t size = 0;
    std::vector<Element> members;
  };

  /// The key of the next window that is full. After the input's end the rest are, in the order of their keys.
  std::optional<int64_t> fill_a_window(Context& context) {
    for (Element element; input_.next(context, element);) {
      const int64_t key = key_of(context, key_, element);
      if (!groups_.contains(key)) {
        const int64_t size = size_.scalar_result(context, {scalar(key)}, DType::int64, "size function").item<int64_t>();
        if (size <= 0) throw InvalidArgument("a window's size must be positive, but that of key {} is {}", key, size);
        groups_[key].size = size;
      }
      Group& group = groups_[key];
      group.members.emplace_back().swap(element);
      if (std::ssize(group.members) >= group.size) return key;
    }
    return groups_.empty() ? std::nullopt : std::optional(groups_.begin()->first);
  }

  void reduce(Context& context) {
    reduced_ = dataset_from(context, reduce_, arguments_);
    output_.emplace(reduced_->source, context);
  }

  Stream input_;
  std::vector<TensorSpec> specs_;
  BoundFunction key_;
  BoundFunction reduce_;
  BoundFunction size_;
  std::map<int64_t, Group> groups_;
  Element arguments_;
  DatasetPtr reduced_;
  std::optional<Stream> output_;
};

Callable function_and_captures(const Arguments& a, std::string_view name) {
  return a.function(name, fmt::format("{}_other_arguments", name));
}

Source group_by_window(Arguments& a) {
  const WindowFunctions functions{function_and_captures(a, "key_func"), function_and_captures(a, "reduce_func"),
                                  function_and_captures(a, "window_size_func")};
  return {{opener<GroupingByWindow>(a.dataset(), functions), endless_if(a.input())}};
}

struct Reducer {
  Callable key;
  Callable start;
  Callable reduce;
  Callable finish;
};

class GroupingByReducer final : public Cursor {
 public:
  GroupingByReducer(Context& context, const Source& input, const Reducer& reducer)
      : input_(input, context),
        key_(context, reducer.key),
        start_(context, reducer.start),
        reduce_(context, reducer.reduce),
        finish_(context, reducer.finish) {}

  bool next(Context& context, Element& element) override {
    while (input_.next(context, element)) {
      const int64_t key = key_of(context, key_, element);
      if (!states_.contains(key)) states_.emplace(key, start_(context, {scalar(key)}));
      element.insert(element.begin(), states_[key].begin(), states_[key].end());
      states_[key] = reduce_(context, std::exchange(element, {}));
    }
    if (states_.empty()) return false;
    element = finish_(context, std::move(states_.extract(states_.begin()).mapped()));
    return true;
  }
  void transfer(Archive& archive) override {
    archive(input_);
    transfer_map(archive, states_);
  }

 private:
  Stream input_;
  BoundFunction key_;
  BoundFunction start_;
  BoundFunction reduce_;
  BoundFunction finish_;
  std::map<int64_t, Element> states_;
};

Source group_by_reducer(Arguments& a) {
  const Reducer reducer{function_and_captures(a, "key_func"), function_and_captures(a, "init_func"),
                        function_and_captures(a, "reduce_func"), function_and_captures(a, "finalize_func")};
  return {{opener<GroupingByReducer>(a.input(), reducer)}};
}

class Scanning final : public Cursor {
 public:
  Scanning(Context& context, const Source& input, const Callable& f, Element state, bool keeps_length)
      : input_(input, context), f_(context, f), state_(std::move(state)), keeps_length_(keeps_length) {}

  bool next(Context& context, Element& element) override {
    if (!input_.next(context, element)) return false;
    element.insert(element.begin(), state_.begin(), state_.end());
    if (apply_map(f_, keeps_length_, context, element) == Verdict::end) return false;
    if (element.size() <= state_.size()) throw InvalidArgument("the function must give the state and then an element");
    std::move(element.begin(), element.begin() + std::ssize(state_), state_.begin());
    element.erase(element.begin(), element.begin() + std::ssize(state_));
    return true;
  }
  void transfer(Archive& archive) override { archive(input_, state_); }

 private:
  Stream input_;
  BoundFunction f_;
  Element state_;
  bool keeps_length_;
};

Source scan(Arguments& a) {
  const bool keeps_length = a.attrs().get<bool>("preserve_cardinality");
  return {{opener<Scanning>(a.input(), a.function("f"), a.element("initial_state"), keeps_length),
           keeps_length ? count_from(a.input()) : nullptr}};
}

class Distinct final : public Cursor {
 public:
  Distinct(Context& context, const Source& input) : input_(input, context) {}

  bool next(Context& context, Element& element) override {
    while (input_.next(context, element)) {
      if (element.size() != 1) throw InvalidArgument("an element must have one component, not {}", element.size());
      if (seen_.insert(bytes_of(element[0])).second) return true;
    }
    return false;
  }
  void transfer(Archive& archive) override {
    std::vector<std::string> seen(seen_.begin(), seen_.end());
    archive(input_, seen);
    if (archive.is_restoring()) seen_.insert(seen.begin(), seen.end());
  }

 private:
  static std::string bytes_of(const Tensor& tensor) {
    std::string bytes;
    append_varint(bytes, tensor.rank());
    for (const int64_t size : tensor.shape()) append_varint(bytes, size);
    if (is_plain(tensor.dtype())) return bytes += as_text(tensor.bytes());
    for (const std::string& text : tensor.values<std::string>()) {
      append_varint(bytes, text.size());
      bytes += text;
    }
    return bytes;
  }

  Stream input_;
  std::unordered_set<std::string> seen_;
};

Source unique(Arguments& a) {
  const std::vector<TensorSpec> specs = a.dataset()->specs;
  if (specs.size() != 1 || !(DType::int32 | DType::int64 | DType::string).contains(specs[0].dtype)) {
    throw InvalidArgument("the dataset must have one component, of int32, int64 or string");
  }
  return {{opener<Distinct>(a.input())}};
}

}  // namespace
}  // namespace datasets

OpTable dataset_group_ops() {
  using namespace datasets;
  OpTable table{dataset_op("WindowDataset", window)};
  add_dataset_ops(table, {"SlidingWindowDataset", "ExperimentalSlidingWindowDataset", "SlideDataset"}, sliding_window);
  add_dataset_ops(table, {"DenseToSparseBatchDataset", "ExperimentalDenseToSparseBatchDataset"}, dense_to_sparse_batch);
  add_dataset_ops(table, {"GroupByWindowDataset", "ExperimentalGroupByWindowDataset"}, group_by_window);
  add_dataset_ops(table, {"GroupByReducerDataset", "ExperimentalGroupByReducerDataset"}, group_by_reducer);
  add_dataset_ops(table, {"ScanDataset", "ExperimentalScanDataset"}, scan);
  add_dataset_ops(table, {"UniqueDataset", "ExperimentalUniqueDataset"}, unique);
  return table;
}

}  // namespace runnel
