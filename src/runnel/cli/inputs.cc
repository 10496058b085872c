#include "runnel/cli/inputs.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/cli/convert.h"
#include "runnel/cli/input_files.h"
#include "runnel/formats/npy.h"
#include "runnel/formats/npy_source.h"

namespace runnel::cli {
namespace {

enum class Format : uint8_t { other, array, archive, table, json, image, sound };

constexpr std::array<std::pair<std::string_view, Format>, 11> extensions{{{".npy", Format::array},
                                                                          {".npz", Format::archive},
                                                                          {".csv", Format::table},
                                                                          {".tsv", Format::table},
                                                                          {".json", Format::json},
                                                                          {".png", Format::image},
                                                                          {".jpg", Format::image},
                                                                          {".jpeg", Format::image},
                                                                          {".gif", Format::image},
                                                                          {".bmp", Format::image},
                                                                          {".wav", Format::sound}}};

bool has_extension(std::string_view path, std::string_view extension) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(path.substr(path.size() - std::min(path.size(), extension.size())), extension, {}, lower);
}

Format format_of(std::string_view path) {
  for (const auto& [extension, format] : extensions) {
    if (has_extension(path, extension)) return format;
  }
  return Format::other;
}

bool is_media(Format format) { return format == Format::image || format == Format::sound; }

/// The files that are given for an input, or one file that names its own inputs.
struct FileGroup {
  const ModelTensor* input;
  std::vector<std::string> paths;
};

std::pair<const ModelTensor*, std::string> match_argument(const ModelSignature& signature,
                                                          const std::string& argument) {
  for (const ModelTensor& input : signature.inputs) {
    if (argument.starts_with(input.key + "=")) return {&input, argument.substr(input.key.size() + 1)};
  }
  // A file's name may have an equals sign in it.
  const size_t equals = argument.find('=');
  if (equals != std::string::npos && !file_exists(argument) && !folder_exists(argument)) {
    throw InvalidArgument("there is no input '{}'. {}", argument.substr(0, equals), describe_inputs(signature));
  }
  return {signature.inputs.size() == 1 ? signature.inputs.data() : nullptr, argument};
}

std::vector<std::string> media_in(const std::string& folder) {
  std::vector<std::string> names = list_folder(folder);
  std::ranges::sort(names);
  std::vector<std::string> paths;
  std::vector<std::string> others;
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if (is_media(format_of(name))) {
      paths.push_back(join_path(folder, name));
    } else {
      others.push_back(name);
    }
  }
  if (paths.empty()) {
    throw InvalidArgument("the folder '{}' has no images or WAV files directly in it. It has: {}", folder,
                          short_list(others));
  }
  if (!others.empty())
    print_note("in '{}', these are not images or WAV files, and are left out: {}", folder, short_list(others));
  return paths;
}

std::vector<FileGroup> group_files(const ModelSignature& signature, std::span<const std::string> arguments) {
  std::vector<FileGroup> groups;
  for (const std::string& argument : arguments) {
    const auto [input, path] = match_argument(signature, argument);
    auto group = input ? std::ranges::find(groups, input, &FileGroup::input) : groups.end();
    if (group == groups.end()) group = groups.insert(group, FileGroup{input, {}});
    const std::vector<std::string> paths = folder_exists(path) ? media_in(path) : std::vector{path};
    group->paths.insert(group->paths.end(), paths.begin(), paths.end());
  }
  return groups;
}

InputRequest request_for(const ModelSignature& signature, const FileGroup& group, std::span<const FileGroup> groups) {
  InputRequest request{signature, group.paths[0], group.input, {}};
  for (const ModelTensor& input : signature.inputs) {
    const bool is_named = std::ranges::count(groups, &input, &FileGroup::input) > 0;
    if (group.input ? &input == group.input : !is_named) request.candidates.push_back(&input);
  }
  return request;
}

/// A file with no known extension is an array if it starts as one, and a table if it is .txt and numbers are wanted.
Format format_for(const InputRequest& request) {
  const InputFile file(request.path);
  if (const Format format = format_of(request.path); format != Format::other) return format;
  if (file.read(0, std::min<uint64_t>(file.size(), npy_magic.size())) == npy_magic) return Format::array;
  if (request.sole && request.sole->dtype == DType::string) return Format::other;
  if (has_extension(request.path, ".txt")) return Format::table;
  throw InvalidArgument("cannot tell what '{}' is. An input's file must end in one of {}", request.path,
                        comma_list(extensions, [](const auto& entry) { return entry.first; }));
}

std::vector<FileValue> read_files(const InputRequest& request, std::span<const std::string> paths) {
  const Format format = format_for(request);
  if (!is_media(format) && format != Format::other) {
    if (paths.size() > 1) {
      throw InvalidArgument("input '{}' is given both '{}' and '{}'. Only images, sounds and whole files make a batch.",
                            request.sole_input().key, paths[0], paths[1]);
    }
    if (format == Format::archive) return read_archive(request);
    if (format == Format::table) return read_table(request);
    if (format == Format::json) return read_json(request);
  }
  const ModelTensor& input = request.sole_input();
  if (format == Format::array) return {{&input, read_npy(request.path), request.path}};
  const auto read = input.dtype == DType::string ? read_as_strings
                    : format == Format::image    ? read_images
                                                 : read_sounds;
  return {{&input, read(paths, input), request.path + (paths.size() > 1 ? ", ..." : "")}};
}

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

Tensor with_wanted_shape(const FileValue& file, bool in_batches) {
  const Tensor& tensor = file.value;
  const Shape& declared = file.input->shape;
  const Shape wanted = in_batches && declared.rank() > 0 ? concatenate({unknown}, row_shape(declared)) : declared;
  if (tensor.shape().compatible_with(wanted)) return tensor;
  if (const std::optional<Shape> shape = with_unit_axes(tensor.shape(), wanted)) return tensor.reshaped(*shape);
  throw InvalidArgument("'{}' has shape {}, and input '{}' takes {}. {}", file.source, tensor.shape(), file.input->key,
                        declared, shape_advice(tensor.shape(), wanted));
}

Tensor with_wanted_type(const Tensor& tensor, const FileValue& file) {
  const DType wanted = file.input->dtype;
  if (wanted == tensor.dtype() || wanted == DType::invalid) return tensor;
  try {
    return convert_numbers(tensor, wanted);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument("'{0}' is {1} and input '{2}' takes {3}, but {4}. Save the array as {3}.", file.source,
                          tensor.dtype(), file.input->key, wanted, error.message());
  }
}

Tensor fit_to_input(const FileValue& file, bool in_batches) {
  const Tensor& saved = file.value;
  Tensor tensor = with_wanted_type(with_wanted_shape(file, in_batches), file);
  if (tensor.dtype() != saved.dtype() || tensor.shape() != saved.shape()) {
    const bool may_be_pixels = integers.contains(saved.dtype()) && floats.contains(tensor.dtype());
    print_note("'{}' is {}{}, and is read as {}{}{}", file.source, saved.dtype(), saved.shape(), tensor.dtype(),
               tensor.shape(), may_be_pixels ? " without scaling its values" : "");
  }
  return tensor;
}

}  // namespace

std::vector<ModelInput> read_inputs(const ModelSignature& signature, std::span<const std::string> arguments,
                                    bool in_batches) {
  const std::vector<FileGroup> groups = group_files(signature, arguments);
  std::vector<ModelInput> inputs;
  for (const FileGroup& group : groups) {
    for (const FileValue& file : read_files(request_for(signature, group, groups), group.paths)) {
      inputs.push_back({file.input->key, fit_to_input(file, in_batches)});
    }
  }
  return inputs;
}

}  // namespace runnel::cli
