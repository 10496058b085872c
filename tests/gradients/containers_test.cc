#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

const Attrs& of_doubles() {
  static const Attrs attrs{{"element_dtype", DType::float64}};
  return attrs;
}

AnyOperand list_of(const AnyOperand& stack) { return op("TensorListFromTensor", {stack, -1}); }
AnyOperand stacked(const AnyOperand& list) { return op("TensorListStack", {list, -1}, of_doubles()); }
AnyOperand item(const AnyOperand& list, int index) { return op("TensorListGetItem", {list, index, -1}, of_doubles()); }

void add_list_rows() {
  row("TensorListFromTensor", {normal({3, 2})}, [](const Operands& x) {
    return stacked(list_of(x[0]));
  }).also({"TensorListStack"});
  row("TensorListGetItem", {normal({3, 2})}, [](const Operands& x) {
    const AnyOperand list = list_of(x[0]);
    return item(list, 2) * item(op("Identity", {list}), 0) * item(list, 2);
  });
  row("TensorListSetItem", {normal({3, 2}), normal({2})}, [](const Operands& x) {
    const AnyOperand list = list_of(x[0]);
    return stacked(op("TensorListSetItem", {list, 1, x[1] * item(list, 1)}));
  });
  row("TensorListPushBack", {normal({2, 2}), normal({2})},
      [](const Operands& x) { return stacked(op("TensorListPushBack", {list_of(x[0]), x[1]})); });
  row("TensorListPopBack", {normal({3, 2})}, [](const Operands& x) {
    const Operands parts = ops("TensorListPopBack", {list_of(x[0]), -1}, of_doubles());
    return stacked(parts[0]) * parts[1];
  });
  row("TensorListResize", {normal({3, 2})},
      [](const Operands& x) { return stacked(op("TensorListResize", {list_of(x[0]), 2})); });
  row("TensorListGather", {normal({3, 2}), ints({2, 0, 2})},
      [](const Operands& x) { return op("TensorListGather", {list_of(x[0]), x[1], -1}, of_doubles()); });
  row("TensorListScatter", {normal({2, 2}), ints({2, 0})},
      [](const Operands& x) { return stacked(op("TensorListScatter", {x[0], x[1], -1})); });
  row("TensorListScatterV2", {normal({2, 2}), ints({2, 0})},
      [](const Operands& x) { return stacked(op("TensorListScatterV2", {x[0], x[1], -1, 4})); });
  row("TensorListScatterIntoExistingList", {normal({2, 2}), normal({2, 2}), ints({3, 0})},
      [](const Operands& x) { return stacked(op("TensorListScatterIntoExistingList", {list_of(x[0]), x[1], x[2]})); });
  row("TensorListSplit", {normal({3, 2}), longs({1, 2})}, [](const Operands& x) {
    return op("TensorListConcat", {op("TensorListSplit", {x[0], -1, x[1]})}, of_doubles());
  }).also({"TensorListConcat"});
  row("TensorListConcatV2", {normal({2, 2, 1}), longs({2, 2})},
      [](const Operands& x) { return op("TensorListConcatV2", {list_of(x[0]), -1, x[1]}, of_doubles()); });
}

void add_array_rows() {
  const Attrs attrs{{"dtype", DType::float64}, {"clear_after_read", false}};
  const Attrs read{{"dtype", DType::float64}};
  row("TensorArrayWriteV3", {normal({2}), ints(2)}, [=](const Operands& x) {
    const Operands array = ops("TensorArrayV3", {x[1]}, attrs);
    const AnyOperand flow = op("TensorArrayWriteV3", {array[0], 1, x[0], array[1]});
    return op("TensorArrayReadV3", {array[0], 1, flow}, read) * op("TensorArrayReadV3", {array[0], 1, flow}, read);
  }).also({"TensorArrayReadV3"});
  row("TensorArrayScatterV3", {normal({2, 2}), ints(2), ints({1, 0}), ints({0, 0})}, [=](const Operands& x) {
    const Operands array = ops("TensorArrayV3", {x[1]}, attrs);
    return op("TensorArrayGatherV3", {array[0], x[3], op("TensorArrayScatterV3", {array[0], x[2], x[0], array[1]})},
              read);
  }).also({"TensorArrayGatherV3"});
  row("TensorArraySplitV3", {normal({3, 2}), ints(2), longs({1, 2})}, [=](const Operands& x) {
    const Operands array = ops("TensorArrayV3", {x[1]}, attrs);
    return op("TensorArrayConcatV3", {array[0], op("TensorArraySplitV3", {array[0], x[0], x[2], array[1]})}, read);
  }).also({"TensorArrayConcatV3"});
}

/// The older arrays have no flow of their own to start from, and those of the first version no eager form.
void add_older_array_rows(const std::string& version) {
  const Attrs attrs{{"dtype", DType::float64}, {"clear_after_read", false}};
  const auto round_trip = [&](const std::string& writer, const std::string& reader, const Tensor& value,
                              const auto& write, const auto& read) {
    const std::string write_op = "TensorArray" + writer + version;
    const std::string read_op = "TensorArray" + reader + version;
    Row& added = row(write_op, {value, ints(2)}, [=](const Operands& x) {
      const AnyOperand array = op("TensorArray" + version, {x[1]}, attrs);
      return read(read_op, array, write(write_op, array, x[0]));
    });
    added.also({read_op.c_str()});
    if (version.empty()) added.graph_only();
  };
  const auto read_at = [](const Tensor& where) {
    return [=](const std::string& name, const AnyOperand& array, const AnyOperand& flow) {
      return op(name, {array, where, flow}, {{"dtype", DType::float64}});
    };
  };
  const auto write_at = [](const Tensor& where) {
    return [=](const std::string& name, const AnyOperand& array, const AnyOperand& value) {
      return op(name, {array, where, value, 0.0F});
    };
  };
  const auto read_all = [](const std::string& name, const AnyOperand& array, const AnyOperand& flow) {
    return op(name, {array, flow}, {{"dtype", DType::float64}});
  };
  const auto split = [](const std::string& name, const AnyOperand& array, const AnyOperand& value) {
    return op(name, {array, value, longs({1, 2}), 0.0F});
  };
  const auto unpack = [](const std::string& name, const AnyOperand& array, const AnyOperand& value) {
    return op(name, {array, value, 0.0F});
  };
  round_trip("Write", "Read", normal({2}), write_at(ints(1)), read_at(ints(1)));
  round_trip("Scatter", "Gather", normal({2, 2}), write_at(ints({1, 0})), read_at(ints({0, 0})));
  round_trip("Split", "Concat", normal({3, 2}), split, read_all);
  if (version.empty()) round_trip("Unpack", "Pack", normal({2, 2}), unpack, read_all);
}

void add_map_rows() {
  row("TensorMapInsert", {normal({2}), normal({2}), normal({2})}, [](const Operands& x) {
    const Attrs of_values{{"value_dtype", DType::float64}};
    const AnyOperand empty = apply_op(x[0].scope(), "EmptyTensorMap").outputs[0];
    const AnyOperand both = op("TensorMapInsert", {op("TensorMapInsert", {empty, 1, x[0]}), 2, x[1]});
    const AnyOperand changed = op("TensorMapErase", {op("TensorMapInsert", {both, 1, x[2]}), 2}, of_values);
    return op("TensorMapLookup", {both, 1}, of_values) * op("TensorMapLookup", {changed, 1}, of_values);
  }).also({"TensorMapLookup", "TensorMapErase"});
}

}  // namespace

GRADIENT_ROWS(containers) {
  add_list_rows();
  add_array_rows();
  add_older_array_rows("");
  add_older_array_rows("V2");
  add_map_rows();
}

}  // namespace runnel::gradient_table
