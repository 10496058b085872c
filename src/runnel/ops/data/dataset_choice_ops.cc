// Datasets that pick their elements by chance or by index.

#include <algorithm>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/lone_op.h"
#include "runnel/ops/data/seeds.h"
#include "runnel/ops/data/stacker.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

class Sampling final : public Cursor {
 public:
  Sampling(Context& context, const Source& input, float rate, Philox seeds)
      : input_(input, context), rate_(rate), draws_(seeds) {}

  bool next(Context& context, Element& element) override {
    while (input_.next(context, element)) {
      if (unit_float(draws_.word()) < rate_) return true;
    }
    return false;
  }
  void transfer(Archive& archive) override { archive(input_, draws_); }

 private:
  Stream input_;
  float rate_;
  Draws draws_;
};

Source sample(Arguments& a) { return {{opener<Sampling>(a.input(), a.scalar("rate").item<float>(), given_seeds(a))}}; }

class Choosing final : public Cursor {
 public:
  Choosing(Context& context, const Source& choices, const std::vector<Source>& inputs, bool stops_with_any)
      : choices_(choices, context), stops_with_any_(stops_with_any) {
    for (const Source& input : inputs) inputs_.emplace_back(input, context);
  }

  bool next(Context& context, Element& element) override {
    const TensorSpec choice_spec[] = {{DType::int64, {}}};
    while (choices_.next(context, element)) {
      check_fits(element, choice_spec);
      const int64_t choice = element[0].item<int64_t>();
      if (choice < 0 || choice >= std::ssize(inputs_)) {
        throw InvalidArgument("{} is not the index of one of the {} datasets", choice, inputs_.size());
      }
      if (inputs_[choice].next(context, element)) return true;
      if (stops_with_any_ || std::ranges::all_of(inputs_, &Stream::has_ended)) break;
    }
    return false;
  }
  void transfer(Archive& archive) override {
    archive(choices_);
    for (Stream& input : inputs_) archive(input);
  }

 private:
  Stream choices_;
  std::vector<Stream> inputs_;
  bool stops_with_any_;
};

Source choose(Arguments& a) {
  const std::vector<Source> inputs = a.inputs("data_input_datasets");
  const auto count = [inputs](Context* context) {
    const auto is_endless = [&](const Source& input) { return input.cardinality(context) == endless; };
    return std::ranges::any_of(inputs, is_endless) ? endless : uncounted;
  };
  const bool stops_with_any = a.attrs().get_or("stop_on_empty_dataset", false);
  return {{opener<Choosing>(a.input("selector_input_dataset"), inputs, stops_with_any), count}};
}

/// A random order of some indices, which takes no memory.
class RandomOrder {
 public:
  RandomOrder(SeedGenerator& seeds, int64_t count) : count_(count) {
    const Philox first = seeds.next();
    const int64_t key[] = {static_cast<int64_t>(first.key), static_cast<int64_t>(first.stream),
                           static_cast<int64_t>(seeds.next().key)};
    key_ = Tensor::from<int64_t>(key, {std::ssize(key)});
  }

  int64_t operator()(int64_t index) const {
    return count_ == 1 ? 0 : (*permute_)({scalar(index), key_, scalar(count_ - 1)})[0].item<int64_t>();
  }
  void transfer(Archive& archive) { archive(key_); }

 private:
  int64_t count_;
  Tensor key_;
  std::shared_ptr<const LoneOp> permute_ = std::make_shared<LoneOp>(
      "RandomIndexShuffle", Attrs{{"rounds", 8}, {"dtype", DType::int64}, {"Tseed", DType::int64}});
};

class ShufflingGlobally final : public Cursor {
 public:
  ShufflingGlobally(Context& /*context*/, Source input, int64_t count, const std::shared_ptr<SeedGenerator>& seeds)
      : input_(std::move(input)), count_(count), order_(*seeds, count) {}

  bool next(Context& context, Element& element) override {
    if (index_ == count_) return false;
    element = input_.at(context, order_(index_++));
    return true;
  }
  void transfer(Archive& archive) override {
    archive.bounded(index_, count_);
    archive(order_);
  }

 private:
  Source input_;
  int64_t count_;
  RandomOrder order_;
  int64_t index_ = 0;
};

Source global_shuffle(Arguments& a) {
  if (a.dataset()->refuses_global_shuffle) {
    throw FailedPrecondition(
        "every op before a global shuffle must have random access. A filter, a shuffle, an endless repeat and a batch "
        "that keeps its remainder do not.");
  }
  const Source input = a.input();
  Context counting = a.context();
  const int64_t count = input.cardinality(&counting);
  if (count <= 0) throw InvalidArgument("the input must have a known, finite number of elements, and at least one");
  const bool varies = a.attrs().get<bool>("reshuffle_each_iteration");
  const std::shared_ptr<SeedGenerator> seeds = SeedGenerator::of(a, varies);
  // Random access sees the order of the first pass.
  SeedGenerator first_seeds(seeds->origin(), varies);
  return {{.open = opener<ShufflingGlobally>(input, count, seeds),
           .count = count_from(input),
           .at = [input, order = RandomOrder(first_seeds, count)](
                     Context& context, int64_t index) { return input.at(context, order(index)); },
           .transfer_shared = SeedGenerator::transferring(seeds)}};
}

/// `expand` makes rows of an input's element, and `locate` gives the element and the row that an index stands for.
struct RowFunctions {
  Callable expand;
  Callable locate;
};

std::pair<int64_t, int64_t> place_of(Context& context, const BoundFunction& locate, int64_t index) {
  const Element place = locate(context, {scalar(index)});
  if (place.size() != 2) throw InvalidArgument("index_map_func must give two integers, not {}", place.size());
  return {place[0].as_index(), place[1].as_index()};
}

/// The rows are a list of tensors, or those of one tensor. A scalar is its own only row.
Element row_of(const Element& rows, int64_t row) {
  const bool is_list = rows.size() != 1 || rows[0].rank() == 0;
  const int64_t count = is_list ? std::ssize(rows) : rows[0].shape()[0];
  if (row < 0 || row >= count) throw InvalidArgument("there is no row {} among {}", row, count);
  if (is_list) return {rows[row]};
  Element element;
  take_row(rows, row, element);
  return element;
}

class LocatingRows final : public Cursor {
 public:
  LocatingRows(Context& context, const Source& input, const RowFunctions& functions)
      : input_(input, context), expand_(context, functions.expand), locate_(context, functions.locate) {}

  bool next(Context& context, Element& element) override {
    const auto [wanted, row] = place_of(context, locate_, index_++);
    if (wanted < 0) throw InvalidArgument("index {} stands for element {}", index_ - 1, wanted);
    if (wanted < read_ - 1) {
      input_.restart(context);
      read_ = 0;
    }
    if (wanted >= read_) {
      for (rows_.clear(); read_ <= wanted; ++read_) {
        if (!input_.next(context, element)) return false;
      }
      rows_ = expand_(context, std::move(element));
    }
    element = row_of(rows_, row);
    return true;
  }
  void transfer(Archive& archive) override {
    archive(input_, rows_);
    archive.bounded(index_);
    archive.bounded(read_);
  }

 private:
  Stream input_;
  BoundFunction expand_;
  BoundFunction locate_;
  Element rows_;  // Of the last element that was read.
  int64_t index_ = 0;
  int64_t read_ = 0;
};

Source index_flat_map(Arguments& a) {
  const Source input = a.input();
  const RowFunctions functions{a.function("map_func", "map_func_other_args"),
                               a.function("index_map_func", "index_map_func_other_args")};
  const auto at = [input, functions](Context& context, int64_t index) {
    const auto [wanted, row] = place_of(context, BoundFunction(context, functions.locate), index);
    return row_of(BoundFunction(context, functions.expand)(context, input.at(context, wanted)), row);
  };
  return {
      {opener<LocatingRows>(input, functions), fixed_count(std::max(a.index("output_cardinality"), uncounted)), at}};
}

}  // namespace
}  // namespace datasets

OpTable dataset_choice_ops() {
  using namespace datasets;
  OpTable table{dataset_op("SamplingDataset", sample), dataset_op("GlobalShuffleDataset", global_shuffle),
                dataset_op("IndexFlatMapDataset", index_flat_map)};
  add_dataset_ops(table, {"DirectedInterleaveDataset", "ExperimentalDirectedInterleaveDataset"}, choose);
  return table;
}

}  // namespace runnel
