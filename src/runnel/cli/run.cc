#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <optional>
#include <set>

#include "runnel/base/file.h"
#include "runnel/base/progress.h"
#include "runnel/cli/commands.h"
#include "runnel/cli/inputs.h"
#include "runnel/formats/npy.h"

namespace runnel::cli {
namespace {

/// Keys come from the model, so one must not be able to name a hidden file, or a file outside the folder.
std::string safe_name(std::string_view key) {
  constexpr size_t max_length = 200;  // File systems allow 255, and a temporary file's name is longer.
  std::string name(key.empty() ? "output" : key.substr(0, max_length));
  const auto is_unsafe = [](unsigned char c) { return !std::isalnum(c) && c != '-' && c != '.'; };
  std::ranges::replace_if(name, is_unsafe, '_');
  if (name[0] == '.' || name[0] == '-') name[0] = '_';
  return name;
}

/// A key that is safe as it stands keeps its name, whatever the others become.
std::vector<std::string> file_names(std::span<const ModelTensor> outputs) {
  std::set<std::string> taken;
  for (const ModelTensor& output : outputs) taken.insert(output.key);
  std::vector<std::string> names;
  for (const ModelTensor& output : outputs) {
    std::string name = safe_name(output.key);
    for (int copy = 2; name != output.key && !taken.insert(name).second; ++copy) {
      name = fmt::format("{}_{}", safe_name(output.key), copy);
    }
    names.push_back(name + ".npy");
  }
  return names;
}

/// The size of the first axis of every input but the scalars, which each batch gets whole.
int64_t count_rows(std::span<const ModelInput> inputs) {
  const ModelInput* first = nullptr;
  for (const ModelInput& input : inputs) {
    if (input.value.rank() == 0) continue;
    if (!first) first = &input;
    if (input.value.shape()[0] != first->value.shape()[0]) {
      throw InvalidArgument("--batch needs as many rows in each input, but '{}' has {} and '{}' has {}", first->key,
                            first->value.shape()[0], input.key, input.value.shape()[0]);
    }
  }
  return first ? first->value.shape()[0] : 0;
}

void check_batch_size(const ModelSignature& signature, int64_t rows, int64_t batch) {
  const auto fixed_rows = [](const ModelTensor& tensor) { return tensor.shape.rank() > 0 ? tensor.shape[0] : unknown; };
  const bool takes_any_rows =
      std::ranges::all_of(signature.inputs, [&](const auto& input) { return fixed_rows(input) == unknown; });
  for (const ModelTensor& output : signature.outputs) {
    if (takes_any_rows && fixed_rows(output) != unknown) {
      throw InvalidArgument(
          "output '{}' has shape {} for any number of rows, so batches cannot be joined. Leave out --batch.",
          output.key, output.shape);
    }
  }
  for (const ModelTensor& input : signature.inputs) {
    const int64_t fixed = fixed_rows(input);
    if (fixed != unknown && (fixed != batch || rows % batch != 0)) {
      throw InvalidArgument(
          "input '{0}' takes exactly {1} rows. Use --batch {1}, with a multiple of {1} rows (not {2}).", input.key,
          fixed, rows);
    }
  }
}

/// Copies one batch's result into the whole, which the first batch allocates.
void store_rows(const std::string& key, const Tensor& part, int64_t first, int64_t count, int64_t rows, Tensor& whole) {
  if (part.rank() == 0 || part.shape()[0] != count) {
    throw InvalidArgument(
        "output '{}' has shape {} for {} rows of input, so batches cannot be joined. Leave out --batch.", key,
        part.shape(), count);
  }
  const Shape shape = concatenate({rows}, part.shape().slice(1, part.rank()));
  if (!whole.valid()) whole = Tensor(part.dtype(), shape);
  if (whole.shape() != shape) {
    throw InvalidArgument(
        "the shape of output '{}' changes between batches, so they cannot be joined. Leave out --batch.", key);
  }
  copy_elements(part.dtype(), part.data(), whole.rows(first, first + count).data(), part.size());
}

std::vector<Tensor> run_in_batches(SavedModel& model, const ModelSignature& signature,
                                   std::span<const ModelInput> inputs, int64_t rows, int64_t batch) {
  check_batch_size(signature, rows, batch);
  std::optional<ProgressBar> progress;
  if (isatty(STDERR_FILENO)) progress.emplace("rows", rows);
  std::vector<Tensor> results(signature.outputs.size());
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t count = std::min(batch, rows - first);
    std::vector<ModelInput> part(inputs.begin(), inputs.end());
    for (ModelInput& input : part) {
      if (input.value.rank() > 0) input.value = input.value.rows(first, first + count);
    }
    const ModelOutputs outputs = model.run(signature.key, part);
    for (size_t i = 0; i < results.size(); ++i) {
      store_rows(signature.outputs[i].key, outputs.values()[i], first, count, rows, results[i]);
    }
    if (progress) progress->update(first + count);
  }
  return results;
}

}  // namespace

void run(const ModelArguments& model_arguments, const RunArguments& arguments) {
  SavedModel model(model_arguments.folder, model_arguments.options);
  const ModelSignature& signature = model.signature(model_arguments.signature);
  const std::vector<ModelInput> inputs = read_inputs(signature, arguments.inputs, arguments.batch > 0);
  create_folders(arguments.output_dir);  // Before the work, so that a bad path wastes none.

  const int64_t rows = arguments.batch > 0 ? count_rows(inputs) : 0;
  const std::vector<Tensor> results = rows > 0 ? run_in_batches(model, signature, inputs, rows, arguments.batch)
                                               : model.run(signature.key, inputs).values();
  const std::vector<std::string> names = file_names(signature.outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    const std::string path = join_path(arguments.output_dir, names[i]);
    write_npy(path, results[i]);
    fmt::print("{}: {}{} in {}\n", signature.outputs[i].key, results[i].dtype(), results[i].shape(), path);
  }
}

}  // namespace runnel::cli
