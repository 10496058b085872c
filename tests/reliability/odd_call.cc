#include "reliability/odd_call.h"

#include <cctype>
#include <set>

namespace runnel {
namespace {

constexpr int64_t max_list_length = 4;

bool sets_a_count(const Signature& signature, const AttrDef& def) {
  return std::ranges::count(signature.inputs, def.name, &ArgDef::count_attr) > 0;
}

/// "FIFOQueueV2 input_handle" has "queue", "input" and "handle".
std::set<std::string> words_of(const std::string& text) {
  constexpr size_t min_letters = 4;
  std::set<std::string> words;
  std::string word;
  for (const char letter : text + " ") {
    if (!std::islower(letter) && word.size() >= min_letters) words.insert(word);
    if (!std::islower(letter)) word.clear();
    if (std::isalpha(letter)) word += static_cast<char>(std::tolower(letter));
  }
  return words;
}

int64_t count_shared_words(const std::string& a, const std::string& b) {
  const std::set<std::string> words = words_of(a);
  return std::ranges::count_if(words_of(b), [&](const std::string& word) { return words.contains(word); });
}

int depth_of(const Call& call) {
  int depth = 0;
  for (const auto& input : call.inputs) {
    for (const auto& [value, handle] : input) {
      if (handle.maker) depth = std::max(depth, depth_of(handle.last_use ? *handle.last_use : *handle.maker));
    }
  }
  return depth + 1;
}

void describe(const Call& call, std::map<const Call*, size_t>& numbers, std::string& text) {
  if (numbers.contains(&call)) return;
  std::string line = call.op->name() + "(";
  for (size_t input = 0; input < call.inputs.size(); ++input) {
    for (const auto& [value, handle] : call.inputs[input]) {
      if (handle.maker) describe(*handle.maker, numbers, text);
      if (handle.last_use) describe(*handle.last_use, numbers, text);
      line += fmt::format(
          "{}={}; ", call.op->signature.inputs[input].name,
          handle.maker ? fmt::format("#{}:{}", numbers[handle.maker.get()], handle.output) : to_string(value));
    }
  }
  line += ")";
  for (const auto& [name, value] : call.attrs) line += fmt::format(" {}={}", name, value);
  text += fmt::format("#{} {}\n", numbers.emplace(&call, numbers.size()).first->second, line);
}

}  // namespace

std::string to_string(const Call& call) {
  std::map<const Call*, size_t> numbers;
  std::string text;
  describe(call, numbers, text);
  return text;
}

bool is_handle(DType dtype) { return dtype == DType::resource || dtype == DType::variant; }

Call CallMaker::fresh(const Op& op) {
  Call call{&op, OddValues::new_theme(dice_)};
  OddValues values(dice_, call.theme);
  for (const AttrDef& def : op.signature.attrs) {
    // A default type would keep the other types from ever being tried.
    const bool is_default = def.default_value && dice_.percent(def.kind == "type" ? 40 : 85);
    call.attrs.set(def.name, is_default ? *def.default_value : values.attribute(def));
    if (sets_a_count(op.signature, def)) call.attrs.set(def.name, def.minimum.value_or(0) + dice_.below(2));
  }
  call.inputs.resize(op.signature.inputs.size());
  fit_inputs(call);
  // Many ops take a few arrays and then only scalars.
  for (size_t i = dice_.below(2 * call.inputs.size() + 1); i < call.inputs.size(); ++i) {
    for (auto& [value, handle] : call.inputs[i]) {
      if (value.valid()) value = refitted(value, value.dtype(), {});
    }
  }
  return call;
}

/// Gives the inputs the counts and types that the attributes now ask for.
void CallMaker::fit_inputs(Call& call) {
  OddValues values(dice_, call.theme);
  for (size_t input = 0; input < call.inputs.size(); ++input) {
    const ArgDef& def = call.op->signature.inputs[input];
    const std::vector<ArgType> types = expand_args({&def, 1}, call.attrs);
    std::vector<Argument>& arguments = call.inputs[input];
    arguments.resize(types.size());
    for (size_t i = 0; i < types.size(); ++i) {
      const DType dtype = types[i].dtype;
      Tensor& value = arguments[i].value;
      if (is_handle(dtype) ? value.valid() || arguments[i].handle.maker : value.dtype() == dtype) continue;
      const Tensor like = arguments[0].value;
      if (value.valid() && !is_handle(dtype)) {
        value = refitted(value, dtype, value.shape());
      } else {
        arguments[i] = argument(call, def, dtype, like.valid() ? like.shape() : values.shape(integers.contains(dtype)));
      }
    }
  }
}

Argument CallMaker::argument(const Call& call, const ArgDef& def, DType dtype, const Shape& shape) {
  OddValues values(dice_, call.theme);
  if (!is_handle(dtype)) return {values.tensor(dtype, shape)};
  const std::set<std::string> words = words_of(call.op->name());
  const bool wants_variable = dtype == DType::resource && (words.contains("resource") || words.contains("variable"));
  if (const Handle handle = likely_handle(call.op->name() + " " + def.name, dtype);
      handle.maker && dice_.percent(wants_variable ? 10 : 95)) {
    return {.handle = handle};
  }
  if (dtype == DType::variant) return {values.tensor(dtype, shape)};
  const DType held = call.attrs.get_or(
      "dtype", call.attrs.find("T") && call.attrs.at("T").as<DType>() ? call.attrs.get<DType>("T") : DType::float32);
  return {values.tensor(dice_.percent(90) ? held : values.dtype({}), dice_.percent(70) ? call.theme : shape)};
}

/// Ops that belong together mostly have a word of their names in common.
Handle CallMaker::likely_handle(const std::string& user, DType dtype) {
  const std::vector<Handle>* best = nullptr;
  int64_t best_score = -1;
  const int64_t word_score = dice_.pick({0, 60, 60, 60, 200, 200});
  for (const auto& [maker, handles] : handles_[dtype]) {
    const auto [pair, is_new] = shared_words_.try_emplace(user + maker);
    if (is_new) pair->second = count_shared_words(user, maker);
    const int64_t score = dice_.below(100) + word_score * pair->second;
    if (score > best_score) std::tie(best, best_score) = std::pair(&handles, score);
  }
  return best ? dice_.among(*best) : Handle();
}

void CallMaker::keep_handles(const Call& call) {
  constexpr int max_depth = 4;
  constexpr size_t max_kept = 24;
  if (depth_of(call) > max_depth) return;
  const auto shared = std::make_shared<const Call>(call);
  const auto keep = [&](DType dtype, const Handle& handle) {
    std::vector<Handle>& kept = handles_[dtype][handle.maker->op->name()];
    (kept.size() < max_kept ? kept.emplace_back() : dice_.among(kept)) = handle;
  };
  int output = 0;
  for (const ArgType type : expand_args(call.op->signature.outputs, call.attrs)) {
    // TensorFlow 1 names a resource by a ref to strings.
    const bool is_name = type.dtype == DType::string && type.is_ref;
    if (is_handle(type.dtype) || is_name) keep(type.dtype, {shared, output});
    ++output;
  }
  for (size_t input = 0; input < call.inputs.size(); ++input) {
    const DType dtype = call.op->signature.inputs[input].dtype;
    for (const auto& [value, handle] : call.inputs[input]) {
      if (handle.maker && dtype != DType::variant) keep(dtype, {handle.maker, handle.output, shared});
    }
  }
}

void CallMaker::change_input(Call& call, size_t input) {
  if (call.inputs[input].empty()) return;
  const ArgDef& def = call.op->signature.inputs[input];
  const size_t index = dice_.below(call.inputs[input].size());
  const DType dtype = expand_args({&def, 1}, call.attrs)[index].dtype;
  Argument& old = call.inputs[input][index];
  const std::vector<Argument>& others = dice_.among(call.inputs);
  const Tensor other = others.empty() ? Tensor() : dice_.among(others).value;
  OddValues values(dice_, other.valid() && other.size() > 0 && dice_.percent(50) ? other.shape() : call.theme);
  if (def.dtype == DType::string && (def.is_ref || def.name.ends_with("handle"))) {
    old = {.handle = likely_handle(call.op->name(), dtype)};
    if (old.handle.maker) return;
  }
  if (old.value.valid() && dice_.percent(55)) {
    old.value = values.changed(old.value);
  } else {
    // Some axes of an empty example may make a huge tensor without the rest.
    constexpr int64_t max_elements = 1 << 20;
    const Shape shape = values.shape(integers.contains(dtype));
    old = argument(call, def, dtype, shape.size() <= max_elements ? shape : Shape());
  }
}

void CallMaker::change_attribute(Call& call, const AttrDef& def) {
  OddValues values(dice_, call.theme);
  call.attrs.set(def.name, sets_a_count(call.op->signature, def) ? dice_.below(max_list_length)
                                                                 : values.changed(def, call.attrs.at(def.name)));
  fit_inputs(call);
}

/// Every axis of one size gets another, so the inputs still agree.
void CallMaker::change_size(Call& call) {
  constexpr int64_t max_elements = 20'000;
  const int64_t before = 1 + dice_.below(4);
  const int64_t after = dice_.pick({0, 0, 1, 2, 3, 7, 17, 67});
  for (auto& input : call.inputs) {
    for (auto& [value, handle] : input) {
      if (!value.valid() || value.size() == 0) continue;
      Dims dims = value.shape().dims();
      std::ranges::replace(dims, before, after);
      if (Shape(dims).size() <= max_elements) value = refitted(value, value.dtype(), dims);
    }
  }
}

Call CallMaker::changed(Call call, std::string_view error) {
  const Signature& signature = call.op->signature;
  const size_t inputs = signature.inputs.size();
  const size_t parts = inputs + signature.attrs.size();
  std::vector<size_t> named;
  for (size_t part = 0; part < parts; ++part) {
    const std::string& name = part < inputs ? signature.inputs[part].name : signature.attrs[part - inputs].name;
    if (error.find(name) != std::string_view::npos) named.push_back(part);
  }
  for (int changes = dice_.pick({1, 1, 1, 2, 3}); parts > 0 && changes > 0; --changes) {
    const size_t any_part = dice_.below(inputs > 0 && dice_.percent(30) ? inputs : parts);
    const size_t part = !named.empty() && dice_.percent(70) ? dice_.among(named) : any_part;
    if (error.empty() && dice_.percent(15)) {
      change_size(call);
    } else if (part < inputs) {
      change_input(call, part);
    } else {
      change_attribute(call, signature.attrs[part - inputs]);
    }
  }
  return call;
}

}  // namespace runnel
