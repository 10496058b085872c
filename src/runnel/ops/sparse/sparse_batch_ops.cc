// Ops that pack sparse tensors into strings, variants or handles, so that they can be queued and batched as dense ones.

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runnel/formats/tensor_bytes.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/ops/ragged/row_splits.h"
#include "runnel/ops/sparse/boxed_tensor.h"
#include "runnel/ops/sparse/coo.h"

namespace runnel {
namespace {

constexpr int64_t part_count = 3;  // Indices, values and shape.

Coo retained(const Coo& tensor) {
  return {IndexMatrix(tensor.indices.tensor().retained()), tensor.values.retained(), tensor.sizes};
}

/// One tensor for each place along the first axis of the op's input.
std::vector<Coo> unstacked_input(const KernelContext& c) {
  const Coo batch = Coo::checked(c, 0);
  if (batch.rank() < 2) throw InvalidArgument("a batch needs two axes or more, but has shape {}", batch.sizes);
  batch.indices.check_rising();
  const Dims splits = splits_of_row_ids(batch.indices.along(0, 1).tensor().values<int64_t>(), batch.sizes[0]);
  const Tensor indices = batch.indices.along(1, batch.rank()).tensor();
  const Tensor values = batch.values.retained();
  const Dims sizes = std::span(batch.sizes).subspan(1);
  std::vector<Coo> rows;
  rows.reserve(batch.sizes[0]);
  for (size_t row = 1; row < splits.size(); ++row) {
    rows.push_back(
        {IndexMatrix(indices.rows(splits[row - 1], splits[row])), values.rows(splits[row - 1], splits[row]), sizes});
  }
  return rows;
}

/// `parts` under the leading axes `outer`. Each other axis is as long as the longest part's.
Coo stacked(std::span<const Coo> parts, const Dims& outer, DType dtype) {
  if (parts.empty())
    throw InvalidArgument("there must be a sparse tensor or more to stack, but the batch is {}", outer);
  Dims sizes = outer;
  sizes.resize(outer.size() + parts[0].rank(), 0);
  int64_t count = 0;
  Tensors values;
  for (const Coo& part : parts) {
    common_rank(parts[0].rank(), part.rank());
    if (part.values.dtype() != dtype) {
      throw InvalidArgument("a sparse tensor holds {} values, but dtype is {}", part.values.dtype(), dtype);
    }
    int64_t* const longest = sizes.begin() + outer.size();
    std::transform(part.sizes.begin(), part.sizes.end(), longest, longest, std::ranges::max);
    count += part.count();
    values.push_back(part.values);
  }
  const IndexMatrix places(first_indices(outer, std::ssize(parts)));
  Tensor indices(DType::int64, {count, std::ssize(sizes)});
  int64_t* written = indices.values<int64_t>().data();
  for (int64_t i = 0; i < places.count(); ++i) {
    for (int64_t entry = 0; entry < parts[i].count(); ++entry) {
      for (const int64_t index : places[i]) *written++ = index;
      for (const int64_t index : parts[i].indices[entry]) *written++ = index;
    }
  }
  return {IndexMatrix(indices), joined(values, {count}), sizes};
}

/// Sets three elements of a tensor of strings or variants.
void pack_into(const Coo& tensor, Tensor& packed, int64_t row) {
  int64_t next = row * part_count;
  for (const Tensor& part : {tensor.indices.tensor(), tensor.values, tensor.dense_shape()}) {
    if (packed.dtype() == DType::string) {
      packed.values<std::string>()[next++] = serialize_tensor_as_content(part);
    } else {
      packed.values<Variant>()[next++] = {std::make_shared<BoxedTensor>(part.retained())};
    }
  }
}

Coo unpack_from(const Tensor& packed, int64_t row) {
  const auto part = [&](int64_t which) {
    const int64_t at = row * part_count + which;
    return packed.dtype() == DType::string ? parse_tensor(packed.values<std::string>()[at])
                                           : object_of<BoxedTensor>(packed.view(at, {})).tensor;
  };
  const Tensor indices = part(0);
  const Tensor shape = part(2);
  if (indices.dtype() != DType::int64 || shape.dtype() != DType::int64) {
    throw InvalidArgument("the indices and shape of sparse tensor {} must be int64, not {} and {}", row,
                          indices.dtype(), shape.dtype());
  }
  return Coo::from(indices, part(1), shape);
}

void serialize_many_kernel(KernelContext& c) {
  constexpr int64_t row_cycles = 2000;
  const std::vector<Coo> rows = unstacked_input(c);
  Tensor& packed = c.allocate_output(0, {std::ssize(rows), part_count});
  c.pool().for_ranges(std::ssize(rows), row_cycles, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) pack_into(rows[row], packed, row);
  });
}

void deserialize_rule(ShapeContext& c) {
  const Shape& packed = c.with_min_rank(0, 1, "serialized_sparse");
  if (packed[-1] != unknown && packed[-1] != part_count) {
    throw InvalidArgument("the last axis of serialized_sparse must have size 3, but its shape is {}", packed);
  }
  CooSizes{unknown, unknown}.set_outputs(c);
}

void deserialize_many_rule(ShapeContext& c) {
  if (!c.running()) c.with_rank(0, 2, "serialized_sparse");
  deserialize_rule(c);
}

void deserialize_kernel(KernelContext& c) {
  const Tensor& packed = c.input(0);
  std::vector<Coo> parts;
  for (int64_t row = 0; row < packed.size() / part_count; ++row) parts.push_back(unpack_from(packed, row));
  stacked(parts, packed.shape().slice(0, packed.rank() - 1).dims(), c.output_dtype(1)).set_outputs(c);
}

/// Sparse tensors by handle.
class SparseTensorMap final : public Object {
 public:
  std::string kind() const override { return "map of sparse tensors"; }

  int64_t add(const Coo& tensor) {
    const std::scoped_lock lock(mutex_);
    tensors_.emplace(next_handle_, retained(tensor));
    return next_handle_++;
  }

  std::vector<Coo> take(std::span<const int64_t> handles) {
    const std::scoped_lock lock(mutex_);
    std::vector<Coo> taken;
    for (const int64_t handle : handles) {
      auto node = tensors_.extract(handle);
      if (!node) throw InvalidArgument("the map has no sparse tensor with handle {}. Each can be taken once.", handle);
      taken.push_back(std::move(node.mapped()));
    }
    return taken;
  }

 private:
  std::mutex mutex_;
  std::map<int64_t, Coo> tensors_;
  int64_t next_handle_ = 0;
};

/// A map with no shared name has that of its node.
OpSpec map_op(std::string_view name, std::function<void(ShapeContext&)> rule,
              void (*body)(KernelContext&, SparseTensorMap&)) {
  const auto kernel = [body](const Attrs& attrs) -> Kernel {
    return [body, container = attrs.get<std::string>("container"),
            shared_name = attrs.get<std::string>("shared_name")](KernelContext& c) {
      const std::shared_ptr<Object> map =
          c.resources().find_or_create("sparse tensors", container, shared_name.empty() ? c.node_name() : shared_name,
                                       [] { return std::make_shared<SparseTensorMap>(); });
      body(c, static_cast<SparseTensorMap&>(*map));
    };
  };
  return {.name = name, .shape = std::move(rule), .kernel = kernel, .gradient = no_gradient};
}

void add_one(KernelContext& c, SparseTensorMap& map) { c.set_output(0, scalar(map.add(Coo::from(c, 0)))); }

// As in TensorFlow, the empty rows get the last handles.
void add_many(KernelContext& c, SparseTensorMap& map) {
  const std::vector<Coo> rows = unstacked_input(c);
  const std::span<int64_t> handles = c.allocate_output(0, {std::ssize(rows)}).values<int64_t>();
  for (const bool is_empty : {false, true}) {
    for (size_t row = 0; row < rows.size(); ++row) {
      if ((rows[row].count() == 0) == is_empty) handles[row] = map.add(rows[row]);
    }
  }
}

void take_many_rule(ShapeContext& c) {
  c.with_rank(0, 1, "sparse_handles");
  CooSizes{unknown, unknown}.set_outputs(c);
}

void take_many(KernelContext& c, SparseTensorMap& map) {
  stacked(map.take(c.input(0).values<int64_t>()), c.input(0).shape().dims(), c.output_dtype(1)).set_outputs(c);
}

std::function<void(ShapeContext&)> packing_rule(const Shape& packed) {
  return [packed](ShapeContext& c) {
    CooSizes::of(c, 0);
    c.set_output(0, packed);
  };
}

OpSpec packing_op(std::string_view name, std::function<void(ShapeContext&)> rule, void (*kernel)(KernelContext&)) {
  return {.name = name, .shape = std::move(rule), .kernel = plain_kernel(kernel), .gradient = no_gradient};
}

}  // namespace

OpTable sparse_batch_ops() {
  return {packing_op("SerializeSparse", packing_rule({part_count}),
                     [](KernelContext& c) { pack_into(Coo::from(c, 0), c.output(0), 0); }),
          packing_op("SerializeManySparse", packing_rule({unknown, part_count}), serialize_many_kernel),
          packing_op("DeserializeSparse", deserialize_rule, deserialize_kernel),
          packing_op("DeserializeManySparse", deserialize_many_rule, deserialize_kernel),
          map_op("AddSparseToTensorsMap", packing_rule({}), add_one),
          map_op("AddManySparseToTensorsMap", packing_rule({unknown}), add_many),
          map_op("TakeManySparseFromTensorsMap", take_many_rule, take_many)};
}

}  // namespace runnel
