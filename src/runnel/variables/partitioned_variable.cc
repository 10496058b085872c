#include "runnel/variables/partitioned_variable.h"

#include <algorithm>

#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

Dims along_axis(const Shape& shape, int axis, int64_t parts) {
  Dims counts(shape.rank(), 1);
  counts[normalize_axis(axis, shape.rank())] = std::max<int64_t>(std::min(parts, shape[axis]), 1);
  return counts;
}

/// The one axis that `counts` cut, or the first.
int axis_to_cut(std::string_view name, const Shape& shape, const Dims& counts) {
  const auto is_cut = [](int64_t count) { return count != 1; };
  const auto cut = std::ranges::find_if(counts, is_cut);
  const int axis = cut == counts.end() ? 0 : static_cast<int>(cut - counts.begin());
  if (std::ssize(counts) != shape.rank() || std::ranges::count_if(counts, is_cut) > 1 || counts[axis] < 1 ||
      counts[axis] > std::max<int64_t>(shape[axis], 1)) {
    throw InvalidArgument("variable '{}' of shape {} cannot be cut into {} parts. Cut one axis, at most at each index.",
                          name, shape, counts);
  }
  return axis;
}

}  // namespace

Partitioner partitioners::fixed(int64_t parts, int axis) {
  if (parts < 1) throw InvalidArgument("a variable needs at least one part, not {}", parts);
  return [=](const Shape& shape, DType /*dtype*/) { return along_axis(shape, axis, parts); };
}

Partitioner partitioners::max_bytes(int64_t bytes, int axis) {
  if (bytes < 1) throw InvalidArgument("a part needs at least one byte, not {}", bytes);
  return [=](const Shape& shape, DType dtype) {
    if (shape.size() == 0) return along_axis(shape, axis, 1);
    constexpr int64_t string_bytes = 16;
    const int64_t elements = bytes / (dtype == DType::string ? string_bytes : static_cast<int64_t>(size_of(dtype)));
    const int64_t indices = std::max<int64_t>(elements / (shape.size() / shape[axis]), 1);
    return along_axis(shape, axis, (shape[axis] - 1) / indices + 1);
  };
}

AnyOperand PartitionedVariable::read() const {
  if (parts_.size() == 1) return parts_[0].read();
  std::vector<AnyOperand> inputs;
  {
    const HoldExactName hold(parts_[0].scope());
    for (const AnyVariable& part : parts_) inputs.push_back(part.read());
    inputs.push_back(constant(parts_[0].scope(), axis_));
  }
  return apply_op("ConcatV2", inputs).outputs[0];
}

PartitionedVariable get_partitioned_variable(Scope scope, std::string_view name, const Shape& shape,
                                             Partitioner partitioner, VariableOptions options) {
  const VariableRequest whole = request_in_scope(scope, name, shape, std::move(options));
  if (!partitioner) partitioner = current_partitioner(scope);
  if (!partitioner) throw InvalidArgument("variable '{}' needs a partitioner, of its own or its scope's", whole.name);
  if (!shape.is_known() || shape.is_scalar()) {
    throw InvalidArgument("variable '{}' needs known axes to be partitioned, not shape {}", whole.name, shape);
  }
  const Dims counts = partitioner(shape, whole.options.dtype);
  PartitionedVariable variable;
  variable.name_ = whole.name;
  variable.shape_ = shape;
  const int axis = variable.axis_ = axis_to_cut(whole.name, shape, counts);

  AnyOperand initial_value;
  Dims start(shape.rank(), 0);
  for (int64_t i = 0; i < counts[axis]; ++i) {
    Dims sizes = shape.dims();
    sizes[axis] = shape[axis] / counts[axis] + (i < shape[axis] % counts[axis] ? 1 : 0);
    VariableRequest part{fmt::format("{}/part_{}", whole.name, i), sizes, whole.options};
    part.options.part = {whole.name, shape, start};
    part.options.initializer = [&](Scope home, const Shape& /*part_shape*/, DType dtype) {
      if (!initial_value.valid()) {
        initial_value = initial_value_of(home, whole.name, {dtype, shape}, whole.options.initializer);
      }
      return apply_op("Slice", {initial_value, constant(home, Shape(start)), constant(home, Shape(sizes))}).outputs[0];
    };
    variable.parts_.push_back(fulfil(scope, std::move(part)));
    start[axis] += sizes[axis];
  }
  return variable;
}

}  // namespace runnel
