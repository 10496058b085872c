// Datasets that make batches of elements, and elements of batches.

#include <algorithm>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/padding.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/stacker.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

struct BatchRule {
  int64_t size;
  bool drops_remainder;
  /// An error takes all of its batch with it, and not only the elements before it.
  bool fails_whole = false;

  bool allows(int64_t count) const { return count == size || (count > 0 && !drops_remainder); }
  int64_t batches_in(int64_t count) const { return count / size + (allows(count % size) ? 1 : 0); }
};

BatchRule rule_of(const Arguments& a) { return {a.positive("batch_size"), a.flag("drop_remainder")}; }

class Batching final : public Cursor {
 public:
  Batching(Context& context, const Source& input, BatchRule rule) : input_(input, context), rule_(rule) {}

  bool next(Context& context, Element& element) override {
    Stacker stacker(rule_.size);
    try {
      while (stacker.count() < rule_.size && input_.add_next(context, stacker)) continue;
    } catch (const Error&) {
      if (rule_.fails_whole) drop(context, rule_.size - stacker.count() - 1);
      throw;
    }
    if (!rule_.allows(stacker.count())) return false;
    element = stacker.finish();
    return true;
  }
  void transfer(Archive& archive) override { archive(input_); }

 private:
  void drop(Context& context, int64_t count) {
    while (count > 0 && !input_.has_ended()) {
      try {
        input_.skip(context, count);
      } catch (const Error&) {
        context.caller.check_still_wanted();
      }
    }
  }

  Stream input_;
  BatchRule rule_;
};

Source batched(const Source& input, BatchRule rule) {
  Source::Parts parts{.open = opener<Batching>(input, rule),
                      .count = count_from(input, [rule](int64_t count) { return rule.batches_in(count); }),
                      .refuses_global_shuffle = !rule.drops_remainder,
                      .is_prompt = input.parts().is_prompt};
  if (!input.parts().at) return parts;
  parts.at = [input, rule](Context& context, int64_t index) {
    const int64_t first = index * rule.size;
    const int64_t count = std::min(rule.size, input.cardinality(&context) - first);
    Stacker stacker(count);
    for (int64_t i = 0; i < count; ++i) {
      Element row = input.at(context, first + i);
      stacker.add(row);
    }
    return stacker.finish();
  };
  return parts;
}

Source batch(Arguments& a) {
  if (a.has("num_parallel_calls")) a.positive_or_automatic("num_parallel_calls");
  return batched(a.input(), rule_of(a));
}

Source map_and_batch(Arguments& a) {
  BatchRule rule = rule_of(a);
  rule.fails_whole = true;
  return batched(mapped(a, a.positive_or_automatic("num_parallel_calls")), rule);
}

class PaddedBatching final : public Cursor {
 public:
  PaddedBatching(Context& context, const Source& input, BatchRule rule, std::vector<BatchPadding> paddings)
      : input_(input, context), rule_(rule), paddings_(std::move(paddings)) {}

  bool next(Context& context, Element& element) override {
    std::vector<Element> rows;
    for (Element row; std::ssize(rows) < rule_.size && input_.next(context, row);) {
      if (row.size() != paddings_.size()) {
        throw InvalidArgument("an element has {} components, but {} are padded", row.size(), paddings_.size());
      }
      rows.emplace_back().swap(row);
    }
    if (!rule_.allows(std::ssize(rows))) return false;
    for (size_t i = 0; i < paddings_.size(); ++i) {
      const auto part = [&](int64_t row) -> const Tensor& { return rows[row][i]; };
      element.push_back(padded_stack(std::ssize(rows), part, paddings_[i], ThreadPool::serial()));
    }
    return true;
  }
  void transfer(Archive& archive) override { archive(input_); }

 private:
  Stream input_;
  BatchRule rule_;
  std::vector<BatchPadding> paddings_;
};

Source padded_batch(Arguments& a) {
  const BatchRule rule = rule_of(a);
  const std::span<const Tensor> shapes = a.list("padded_shapes");
  const std::span<const Tensor> values = a.list("padding_values");
  const DatasetPtr input = a.dataset();
  if (shapes.size() != input->specs.size() || values.size() != input->specs.size()) {
    throw InvalidArgument("there are {} padded shapes and {} padding values for {} components", shapes.size(),
                          values.size(), input->specs.size());
  }
  std::vector<BatchPadding> paddings;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].rank() != 1) throw InvalidArgument("padded shape {} must be a vector, not {}", i, shapes[i]);
    if (values[i].rank() != 0 || values[i].dtype() != input->specs[i].dtype) {
      throw InvalidArgument("padding value {} must be a scalar of {}, not {}", i, input->specs[i].dtype, values[i]);
    }
    paddings.push_back({shapes[i].as_indices(), values[i]});
  }
  return {{opener<PaddedBatching>(input->source, rule, paddings),
           count_from(input->source, [rule](int64_t count) { return rule.batches_in(count); })}};
}

class Unbatching final : public Cursor {
 public:
  Unbatching(Context& context, const Source& input) : input_(input, context) {}

  bool next(Context& context, Element& element) override {
    while (row_ == rows_) {
      row_ = rows_ = 0;
      if (!input_.next(context, batch_)) return false;
      rows_ = common_rows(batch_);
    }
    take_row(batch_, row_++, element);
    return true;
  }
  void transfer(Archive& archive) override {
    if (row_ == rows_) {
      batch_.clear();
      row_ = 0;
    }
    archive(input_, batch_);
    rows_ = common_rows(batch_);
    archive.bounded(row_, rows_);
  }

 private:
  Stream input_;
  Element batch_;
  int64_t rows_ = 0;
  int64_t row_ = 0;
};

Source unbatch(Arguments& a) {
  const DatasetPtr dataset = a.dataset();
  const Source input = dataset->source;
  int64_t rows = unknown;
  for (const TensorSpec& spec : dataset->specs) {
    if (spec.shape.rank() > 0) rows = std::max(rows, spec.shape[0]);
  }
  const auto count = [input, rows](Context* context) {
    const int64_t batches = input.cardinality(context);
    int64_t total = 0;
    return batches < 0 ? batches : rows <= 0 || __builtin_mul_overflow(batches, rows, &total) ? uncounted : total;
  };
  Source::Parts parts{opener<Unbatching>(input), count};
  if (!input.parts().at || rows <= 0) return parts;
  parts.at = [input, rows](Context& context, int64_t index) {
    const Element batch = input.at(context, index / rows);
    if (common_rows(batch) != rows) throw InvalidArgument("a batch has {} rows, not {}", common_rows(batch), rows);
    Element element;
    take_row(batch, index % rows, element);
    return element;
  };
  return parts;
}

}  // namespace
}  // namespace datasets

OpTable dataset_batch_ops() {
  using namespace datasets;
  OpTable table;
  add_dataset_ops(table, {"BatchDataset", "BatchDatasetV2", "ParallelBatchDataset"}, batch);
  add_dataset_ops(table, {"MapAndBatchDataset", "ExperimentalMapAndBatchDataset"}, map_and_batch);
  add_dataset_ops(table, {"PaddedBatchDataset", "PaddedBatchDatasetV2"}, padded_batch);
  add_dataset_ops(table, {"UnbatchDataset", "ExperimentalUnbatchDataset"}, unbatch);
  return table;
}

}  // namespace runnel
