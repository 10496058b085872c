// checkpoints ACTION PREFIX [NAME SLICE DTYPE FILE]...
//
// Moves tensors between a checkpoint and files that each hold a serialized tensor. The action is the op that does it,
// or CheckpointReader. MergeV2Checkpoints takes the prefixes of the parts instead.

#include "program.h"
#include "runnel/base/file.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/graph/sources.h"

namespace runnel {
namespace {

struct Entry {
  std::string name;
  std::string slice;
  DType dtype;
  std::string file;
};

AnyOperand texts(const std::vector<Entry>& entries, std::string Entry::* field) {
  std::vector<std::string> values;
  values.reserve(entries.size());
  for (const Entry& entry : entries) values.push_back(entry.*field);
  return constant(values);
}

void save(const std::string& op, const std::string& prefix, const std::vector<Entry>& entries) {
  std::vector<AnyOperand> inputs{constant(prefix), texts(entries, &Entry::name)};
  if (op != "Save") inputs.push_back(texts(entries, &Entry::slice));
  for (const Entry& entry : entries) {
    inputs.push_back(
        apply_op("ParseTensor", {constant(read_file(entry.file))}, {{"out_type", entry.dtype}}).outputs[0]);
  }
  apply_op(op, inputs);
}

AnyOperand restore(const std::string& action, const std::string& prefix, const Entry& entry) {
  if (action == "CheckpointReader") {
    const CheckpointReader reader(prefix);
    return constant(entry.slice.empty() ? reader.read(entry.name)
                                        : reader.read(entry.name, parse_tensor_slice(entry.slice)));
  }
  if (action == "RestoreV2") {
    const std::vector<AnyOperand> inputs{constant(prefix), texts({entry}, &Entry::name), texts({entry}, &Entry::slice)};
    return apply_op(action, inputs, {{"dtypes", std::vector{entry.dtype}}}).outputs[0];
  }
  const std::vector<AnyOperand> inputs{constant(prefix), constant(entry.name), constant(entry.slice)};
  return apply_op(action, inputs, {{"dt", entry.dtype}}).outputs[0];
}

void move_tensors(const Arguments& arguments) {
  const std::string& action = arguments.at(0);
  const std::string& prefix = arguments.at(1);
  if (action == "MergeV2Checkpoints") {
    apply_op(action, {constant(Arguments(arguments.begin() + 2, arguments.end())), constant(prefix)});
    return;
  }
  std::vector<Entry> entries;
  for (size_t i = 2; i < arguments.size(); i += 4) {
    const DType dtype = parse_dtype(arguments.at(i + 2)).value_or(DType::invalid);
    entries.push_back({.name = arguments[i], .slice = arguments[i + 1], .dtype = dtype, .file = arguments.at(i + 3)});
  }
  if (action.starts_with("Save")) return save(action, prefix, entries);
  for (const Entry& entry : entries) {
    const AnyOperand bytes = apply_op("SerializeTensor", {restore(action, prefix, entry)}).outputs[0];
    write_file(entry.file, {bytes.tensor().item<std::string>()});
  }
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) { return runnel::run_program(argc, argv, runnel::move_tensors); }
