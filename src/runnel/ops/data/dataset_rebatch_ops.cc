// Datasets that cut batches to other sizes, for replicas to share.

#include <algorithm>
#include <map>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/stacker.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

/// Cuts each batch into as many parts as there are replicas. The last parts may be short or empty.
class Splitting final : public Cursor {
 public:
  Splitting(Context& context, const Source& input, int64_t parts) : input_(input, context), parts_(parts) {}

  bool next(Context& context, Element& element) override {
    if (part_ == 0 && !input_.next(context, batch_)) return false;
    if (const auto scalar = std::ranges::find(batch_, 0, &Tensor::rank); scalar != batch_.end()) {
      part_ = 0;
      throw InvalidArgument("component {} is a scalar, so the dataset is not batched", scalar - batch_.begin());
    }
    for (const Tensor& whole : batch_) {
      const int64_t rows = whole.shape()[0];
      const __int128 each = (__int128{rows} + parts_ - 1) / parts_;
      const auto start_of = [&](int64_t part) { return static_cast<int64_t>(std::min<__int128>(part * each, rows)); };
      element.push_back(whole.rows(start_of(part_), start_of(part_ + 1)));
    }
    part_ = (part_ + 1) % parts_;
    return true;
  }
  void transfer(Archive& archive) override {
    archive(input_, batch_);
    archive.bounded(part_, parts_ - 1);
  }

 private:
  Stream input_;
  int64_t parts_;
  Element batch_;
  int64_t part_ = 0;
};

Source split(Arguments& a) { return {{opener<Splitting>(a.input(), a.positive("num_replicas"))}}; }

/// One component of the pieces, which have `rows` rows between them, joined along the first axis.
Tensor joined(std::span<const Element> pieces, size_t component, int64_t rows) {
  const Tensor& first = pieces[0][component];
  Dims dims = first.shape().dims();
  dims[0] = rows;
  Tensor whole(first.dtype(), dims);
  std::byte* next = whole.bytes().data();
  for (const Element& piece : pieces) {
    const Tensor& part = piece[component];
    if (part.dtype() != first.dtype() || part.shape().slice(1, part.rank()) != first.shape().slice(1, first.rank())) {
      throw InvalidArgument("rows of {}{} and of {}{} cannot be in one batch", first.dtype(), first.shape(),
                            part.dtype(), part.shape());
    }
    if (part.size() > 0) copy_elements(part.dtype(), part.data(), next, part.size());
    next += part.byte_size();
  }
  return whole;
}

struct BatchSizes {
  Dims cycle;
  bool drops_remainder;
  std::vector<TensorSpec> specs;
};

class Resizing final : public Cursor {
 public:
  Resizing(Context& context, const Source& input, BatchSizes sizes)
      : input_(input, context), sizes_(std::move(sizes)) {}

  bool next(Context& context, Element& element) override {
    if (input_.has_ended()) return false;
    const int64_t wanted = sizes_.cycle[turn_];
    std::vector<Element> pieces;
    const int64_t rows = take_rows(context, wanted, pieces);
    turn_ = (turn_ + 1) % std::ssize(sizes_.cycle);
    if (rows < wanted && (rows == 0 || sizes_.drops_remainder)) return false;
    if (pieces.empty()) {
      for (const TensorSpec& spec : sizes_.specs) element.push_back(empty_batch(spec.dtype, spec.shape));
    } else if (pieces.size() == 1) {
      element = std::move(pieces[0]);
    } else {
      for (size_t i = 0; i < pieces[0].size(); ++i) element.push_back(joined(pieces, i, rows));
    }
    return true;
  }
  void transfer(Archive& archive) override {
    archive(input_, rest_);
    archive.bounded(turn_, std::ssize(sizes_.cycle) - 1);
  }

 private:
  int64_t take_rows(Context& context, int64_t wanted, std::vector<Element>& pieces) {
    int64_t taken = 0;
    while (taken < wanted) {
      Element piece = std::exchange(rest_, {});
      if (piece.empty() && !input_.next(context, piece)) break;
      if (piece.size() != sizes_.specs.size()) check_fits(piece, sizes_.specs);
      const int64_t rows = common_rows(piece);
      const int64_t used = std::min(rows, wanted - taken);
      for (size_t i = 0; used < rows && i < piece.size(); ++i) {
        rest_.push_back(piece[i].rows(used, rows));
        piece[i] = piece[i].rows(0, used);
      }
      if (used > 0) pieces.push_back(std::move(piece));
      taken += used;
    }
    return taken;
  }

  Stream input_;
  BatchSizes sizes_;
  Element rest_;  // What is left of the input's last batch.
  int64_t turn_ = 0;
};

Source resize(Arguments& a) {
  const Tensor& given = a.tensor("batch_sizes");
  const Dims sizes = given.as_indices();
  if (given.rank() > 1 || sizes.empty() || std::ranges::min(sizes) < 0) {
    throw InvalidArgument("batch_sizes must be a size or a vector of some, none negative, not {}", given);
  }
  return {{opener<Resizing>(a.input(), BatchSizes{sizes, a.flag("drop_remainder"), a.specs})}};
}

/// These are the ops that TensorFlow looks through. A map is not one, since it may change the size.
bool keeps_batch_size(const Op& op) {
  return is_one_of(
      op, {"AssertCardinality", "Cache", "Concatenate", "Filter", "Finalize", "Model", "Optimize", "Options",
           "ParseExample", "Prefetch", "Repeat", "Shard", "Shuffle", "ShuffleAndRepeat", "Skip", "Take", "Zip"});
}

void compute_batch_size(Arguments& a) {
  const DatasetPtr pipeline = a.dataset();
  std::map<const Dataset*, int64_t> sizes;
  for (const Dataset* stage : stages_of(*pipeline)) {
    int64_t size = unknown;
    if (is_one_of(*stage->op, {"Batch", "PaddedBatch", "MapAndBatch"})) {
      size = argument_of(*stage, "batch_size").as_index();
    } else if (keeps_batch_size(*stage->op)) {
      const std::vector<DatasetPtr> inputs = upstream_of(*stage);
      const int64_t first = sizes[inputs[0].get()];
      if (std::ranges::all_of(inputs, [&](const DatasetPtr& input) { return sizes[input.get()] == first; }))
        size = first;
    }
    sizes[stage] = size;
  }
  a.kernel().set_output(0, scalar(sizes[pipeline.get()]));
}

}  // namespace
}  // namespace datasets

OpTable dataset_rebatch_ops() {
  using namespace datasets;
  return {dataset_op("RebatchDataset", split), dataset_op("ExperimentalRebatchDataset", split),
          dataset_op("RebatchDatasetV2", resize), data_op("ComputeBatchSize", gives_scalars, compute_batch_size)};
}

}  // namespace runnel
