#include "runnel/cli/inputs.h"

#include <algorithm>
#include <optional>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/cli/convert.h"
#include "runnel/formats/npy.h"

namespace runnel::cli {
namespace {

struct InputFileName {
  const ModelTensor& input;
  std::string path;
};

InputFileName match_argument(const ModelSignature& signature, const std::string& argument) {
  for (const ModelTensor& input : signature.inputs) {
    if (argument.starts_with(input.key + "=")) return {input, argument.substr(input.key.size() + 1)};
  }
  // A file's name may have an equals sign in it.
  if (const size_t equals = argument.find('='); equals != std::string::npos && !file_exists(argument)) {
    throw InvalidArgument("there is no input '{}'. {}", argument.substr(0, equals), describe_inputs(signature));
  }
  if (signature.inputs.size() != 1) {
    throw InvalidArgument("say which input '{0}' is for, as --input KEY={0}. {1}", argument,
                          describe_inputs(signature));
  }
  return {signature.inputs[0], argument};
}

/// What one row of a batch looks like.
Shape row_shape(const Shape& shape) { return shape.slice(1, shape.rank()); }

/// `given` with a batch axis of 1 in front, a channel axis of 1 behind, or both, if exactly one of those fits.
std::optional<Shape> with_unit_axes(const Shape& given, const Shape& wanted) {
  // Unless the sizes pin the axes down, a colour image would pass for a batch of grey ones.
  if (wanted.rank() < 1 || !row_shape(wanted).is_known()) return std::nullopt;
  std::vector<Shape> fits{concatenate({1}, given)};
  if (wanted.rank() > 1 && wanted[-1] == 1) {
    fits.push_back(concatenate(given, {1}));
    fits.push_back(concatenate(fits[0], {1}));
  }
  std::erase_if(fits, [&](const Shape& shape) { return !shape.compatible_with(wanted); });
  const bool agree = !fits.empty() && std::ranges::count(fits, fits[0]) == std::ssize(fits);
  return agree ? std::optional(fits[0]) : std::nullopt;
}

std::string shape_advice(const Shape& given, const Shape& wanted) {
  if (given.rank() > 0 && wanted.rank() > 0) {
    const Shape any_rows = concatenate({unknown}, row_shape(wanted));
    if (wanted[0] > 0 && given[0] % wanted[0] == 0 && given.compatible_with(any_rows)) {
      return fmt::format("Use `runnel run` with --batch {}.", wanted[0]);
    }
    if (given.rank() == 4 && wanted.compatible_with({given[0], given[2], given[3], given[1]})) {
      return "If its channels come first, save x.transpose(0, 2, 3, 1).";
    }
    if (given.rank() == 2 && given[1] == row_shape(wanted).size()) {
      const auto size_text = [](int64_t size) { return std::to_string(size); };
      return fmt::format("If its rows are flattened, save x.reshape({}).", comma_list(any_rows, size_text));
    }
  }
  if (wanted.compatible_with(concatenate({1}, given))) return "If it is one example, save x[None].";
  if (wanted.compatible_with(concatenate(given, {1}))) return "If it lacks the last axis, save x[..., None].";
  return "Save an array of that shape.";
}

Tensor with_wanted_shape(const Tensor& tensor, const InputFileName& file, bool in_batches) {
  const Shape& declared = file.input.shape;
  const Shape wanted = in_batches && declared.rank() > 0 ? concatenate({unknown}, row_shape(declared)) : declared;
  if (tensor.shape().compatible_with(wanted)) return tensor;
  if (const std::optional<Shape> shape = with_unit_axes(tensor.shape(), wanted)) return tensor.reshaped(*shape);
  throw InvalidArgument("'{}' has shape {}, and input '{}' takes {}. {}", file.path, tensor.shape(), file.input.key,
                        declared, shape_advice(tensor.shape(), wanted));
}

Tensor with_wanted_type(const Tensor& tensor, const InputFileName& file) {
  const DType wanted = file.input.dtype;
  if (wanted == tensor.dtype() || wanted == DType::invalid) return tensor;
  try {
    return convert_numbers(tensor, wanted);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument("'{0}' is {1} and input '{2}' takes {3}, but {4}. Save the array as {3}.", file.path,
                          tensor.dtype(), file.input.key, wanted, error.message());
  }
}

Tensor read_input(const InputFileName& file, bool in_batches) {
  const Tensor saved = read_npy(file.path);
  Tensor tensor = with_wanted_type(with_wanted_shape(saved, file, in_batches), file);
  if (tensor.dtype() != saved.dtype() || tensor.shape() != saved.shape()) {
    const bool may_be_pixels = integers.contains(saved.dtype()) && floats.contains(tensor.dtype());
    fmt::print(stderr, "note: '{}' is {}{}, and is read as {}{}{}\n", file.path, saved.dtype(), saved.shape(),
               tensor.dtype(), tensor.shape(), may_be_pixels ? " without scaling its values" : "");
  }
  return tensor;
}

}  // namespace

std::vector<ModelInput> read_inputs(const ModelSignature& signature, std::span<const std::string> arguments,
                                    bool in_batches) {
  std::vector<ModelInput> inputs;
  for (const std::string& argument : arguments) {
    const InputFileName file = match_argument(signature, argument);
    inputs.push_back({file.input.key, read_input(file, in_batches)});
  }
  return inputs;
}

}  // namespace runnel::cli
