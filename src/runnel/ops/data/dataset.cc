#include "runnel/ops/data/dataset.h"

#include <algorithm>
#include <set>

#include "runnel/graph/spec_attrs.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/lineage.h"

namespace runnel::datasets {
namespace {

// Iterating over a chain, and destroying it, take a few hundred bytes of the stack for each link.
constexpr int max_depth = 2000;

// Whether the op's own functions have effects. A flat map makes a dataset for each element, so a kernel asks only once.
constexpr const char* effects_attr = "_has_effects";

struct Dummy final : Object {
  std::string kind() const override { return "stand-in for a resource"; }
};

std::vector<DatasetPtr> datasets_among(std::span<const Tensor> tensors) {
  std::vector<DatasetPtr> datasets;
  for (const Tensor& tensor : tensors) {
    if (tensor.dtype() != DType::variant || tensor.rank() != 0) continue;
    if (auto dataset = std::dynamic_pointer_cast<const Dataset>(tensor.item<Variant>().object)) {
      datasets.push_back(std::move(dataset));
    }
  }
  return datasets;
}

int length_of(const ArgDef& arg, const Attrs& attrs) {
  if (!arg.count_attr.empty()) return static_cast<int>(attrs.get<int64_t>(arg.count_attr));
  return arg.type_list_attr.empty() ? 1 : static_cast<int>(attrs.get<std::vector<DType>>(arg.type_list_attr).size());
}

void check_component(size_t index, DType dtype, const Shape& shape, const TensorSpec& wanted) {
  if (dtype == wanted.dtype && wanted.shape.compatible_with(shape)) return;
  throw InvalidArgument("component {} of the dataset is {}{}, but {}{} was declared", index, dtype, shape, wanted.dtype,
                        wanted.shape);
}

void check_count(size_t given, size_t wanted) {
  if (given != wanted) throw InvalidArgument("the dataset has {} components, but {} were declared", given, wanted);
}

std::shared_ptr<const Attrs> with_effects_noted(const Op& op, Attrs attrs) {
  if (attrs.find(FunctionLibrary::attr_name)) {
    const bool found = std::ranges::any_of(op.signature.attrs, [&](const AttrDef& attr) {
      return attr.kind == "func" && has_effects(*FunctionLibrary::in(attrs), attrs.get<FunctionName>(attr.name));
    });
    attrs.set(effects_attr, found);
  }
  return std::make_shared<const Attrs>(std::move(attrs));
}

OpSpec impure_op(std::string_view name, void (*rule)(ShapeContext&), std::function<void(Arguments&)> run) {
  const auto make_kernel = [name, run = std::move(run)](const Attrs& attrs) -> Kernel {
    const Op& op = op_named(name);
    return [&op, attrs = with_effects_noted(op, attrs), run](KernelContext& c) {
      Arguments arguments(c, op, attrs);
      run(arguments);
    };
  };
  return {.name = name, .shape = rule, .kernel = make_kernel, .gradient = no_gradient, .traits = {.impure = true}};
}

}  // namespace

std::vector<DatasetPtr> Dataset::inputs() const { return datasets_among(arguments); }

void Dataset::transfer(Archive& archive, Stream& stream) const {
  std::vector<const Dataset*> pipeline{this};
  std::set<const Dataset*> seen{this};
  for (size_t i = 0; i < pipeline.size(); ++i) {
    archive.expect(pipeline[i]->op->name());
    for (const DatasetPtr& input : pipeline[i]->inputs()) {
      if (seen.insert(input.get()).second) pipeline.push_back(input.get());
    }
  }
  // Shared state comes last, since restoring a cursor opens others, and saving one stops its background work.
  archive(stream);
  for (const Dataset* dataset : pipeline) {
    if (dataset->source.parts().transfer_shared) dataset->source.parts().transfer_shared(archive);
  }
}

DatasetPtr dataset_in(const Tensor& handle) {
  if (handle.dtype() != DType::variant || handle.rank() != 0) {
    throw InvalidArgument("a dataset is a scalar variant, not {}", handle);
  }
  const auto& dataset = object_of<Dataset>(handle);
  return {handle.item<Variant>().object, &dataset};
}

Source source_of_elements(std::vector<Element> elements) {
  const int64_t count = std::ssize(elements);
  return indexed(count, [all = std::move(elements)](int64_t index, Element& element) { element = all[index]; });
}

Tensor dataset_of_elements(std::vector<Element> elements, std::vector<TensorSpec> specs) {
  std::vector<Tensor> tensors;
  for (const Element& element : elements) tensors.insert(tensors.end(), element.begin(), element.end());
  std::vector<DType> tensor_types;
  for (const Tensor& tensor : tensors) tensor_types.push_back(tensor.dtype());
  Attrs attrs = spec_attrs(specs);
  attrs.set("Tinput_types", std::move(tensor_types));
  auto dataset = std::make_shared<Dataset>(source_of_elements(std::move(elements)));
  dataset->specs = std::move(specs);
  dataset->op = &op_named("ListDataset");
  dataset->attrs = std::make_shared<const Attrs>(std::move(attrs));
  dataset->arguments = std::move(tensors);
  return runnel::scalar(Variant{std::move(dataset)});
}

std::vector<TensorSpec> declared_specs(const Attrs& attrs) {
  const AttrValue* types = attrs.find(attrs.find("Toutput_types") ? "Toutput_types" : "output_types");
  if (!types || !attrs.find("output_shapes")) return {};
  const auto& dtypes = *types->as<std::vector<DType>>();
  const auto& shapes = attrs.get<std::vector<Shape>>("output_shapes");
  if (!shapes.empty() && shapes.size() != dtypes.size()) {
    throw InvalidArgument("output_shapes has {} shapes for {} types", shapes.size(), dtypes.size());
  }
  std::vector<TensorSpec> specs(dtypes.size());
  for (size_t i = 0; i < specs.size(); ++i) specs[i] = {dtypes[i], shapes.empty() ? Shape::unknown_rank() : shapes[i]};
  return specs;
}

void check_fits(const Element& element, std::span<const TensorSpec> specs) {
  check_count(element.size(), specs.size());
  for (size_t i = 0; i < specs.size(); ++i) check_component(i, element[i].dtype(), element[i].shape(), specs[i]);
}

void check_fits(std::span<const TensorSpec> given, std::span<const TensorSpec> wanted) {
  check_count(given.size(), wanted.size());
  for (size_t i = 0; i < given.size(); ++i) check_component(i, given[i].dtype, given[i].shape, wanted[i]);
}

Arguments::Arguments(KernelContext& kernel, const Op& op, std::shared_ptr<const Attrs> attrs)
    : specs(declared_specs(*attrs)), kernel_(kernel), op_(op), attrs_(std::move(attrs)) {
  tensors_.reserve(kernel.input_count());
  for (int i = 0; i < kernel.input_count(); ++i) tensors_.push_back(kernel.input(i).retained());
}

bool Arguments::has(std::string_view name) const {
  return std::ranges::find(op_.signature.inputs, name, &ArgDef::name) != op_.signature.inputs.end();
}

int Arguments::position(std::string_view name) const { return static_cast<int>(list(name).data() - tensors_.data()); }

std::span<const Tensor> Arguments::list(std::string_view name) const {
  size_t first = 0;
  for (const ArgDef& arg : op_.signature.inputs) {
    const int length = length_of(arg, *attrs_);
    if (arg.name == name) return std::span(tensors_).subspan(first, length);
    first += length;
  }
  throw Internal("{} has no input '{}'", op_.name(), name);
}

Element Arguments::element(std::string_view name) const {
  const std::span<const Tensor> tensors = list(name);
  return {tensors.begin(), tensors.end()};
}

const Tensor& Arguments::scalar(std::string_view name) const {
  const Tensor& value = tensor(name);
  if (value.rank() != 0) throw InvalidArgument("{} must be a scalar, but its shape is {}", name, value.shape());
  return value;
}

int64_t Arguments::positive(std::string_view name) const {
  const int64_t value = index(name);
  if (value <= 0) throw InvalidArgument("{} must be positive, not {}", name, value);
  return value;
}

int64_t Arguments::positive_or_automatic(std::string_view name) const {
  return index(name) == automatic ? automatic : positive(name);
}

std::vector<Source> Arguments::inputs(std::string_view name) const {
  std::vector<Source> sources;
  for (const Tensor& handle : list(name)) sources.push_back(dataset_in(handle)->source);
  return sources;
}

Callable Arguments::function(std::string_view attr, std::string_view captures) const {
  return {FunctionLibrary::in(*attrs_), attrs_->get<FunctionName>(attr), has(captures) ? element(captures) : Element()};
}

bool Arguments::has_effects() const {
  return attrs_->get_or(effects_attr, false) || std::ranges::any_of(datasets_among(tensors_), &Dataset::has_effects);
}

Context Arguments::context() const {
  Context context = Context::start(kernel_.resources());
  context.functions = kernel_.state<FunctionCache>([&] { return context.functions; });
  return context;
}

Tensor Arguments::finish(Source source) {
  auto dataset = std::make_shared<Dataset>(std::move(source));
  const Source::Parts& parts = dataset->source.parts();
  dataset->refuses_global_shuffle = parts.refuses_global_shuffle || !parts.at;
  for (const DatasetPtr& input : datasets_among(tensors_)) {
    dataset->depth = std::max(dataset->depth, input->depth + 1);
    dataset->refuses_global_shuffle |= input->refuses_global_shuffle;
    if (specs.empty()) specs = input->specs;
  }
  if (dataset->depth > max_depth) throw ResourceExhausted("a pipeline may have a chain of at most {} ops", max_depth);
  dataset->has_effects = has_effects();
  dataset->specs = std::move(specs);
  dataset->op = &op_;
  dataset->attrs = attrs_;
  dataset->arguments = std::move(tensors_);
  return runnel::scalar(Variant{std::move(dataset)});
}

OpSpec dataset_op(std::string_view name, Source (*make)(Arguments&)) {
  return impure_op(name, gives_scalars, [make](Arguments& a) { a.kernel().set_output(0, a.finish(make(a))); });
}

void add_dataset_ops(OpTable& table, std::initializer_list<std::string_view> names, Source (*make)(Arguments&)) {
  for (const std::string_view name : names) table.push_back(dataset_op(name, make));
}

OpSpec data_op(std::string_view name, void (*rule)(ShapeContext&), void (*run)(Arguments&)) {
  return impure_op(name, rule, run);
}

OpSpec dummy_resource_op(std::string_view name) {
  return data_op(name, gives_scalars, [](Arguments& a) { give_handle_and_deleter(a, std::make_shared<Dummy>()); });
}

OpSpec deleter_op(std::string_view name) {
  return data_op(name, gives_scalars, [](Arguments&) {});
}

void give_handle_and_deleter(Arguments& a, std::shared_ptr<Object> resource) {
  a.kernel().set_output(0, scalar(Resource{std::move(resource)}));
  if (a.kernel().output_count() > 1) a.kernel().set_output(1, scalar(Variant()));
}

void gives_scalars(ShapeContext& c) {
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, {});
}

void gives_element(ShapeContext& c) {
  const std::vector<TensorSpec> specs = declared_specs(c.attrs());
  for (int i = 0; i < c.output_count() && !c.running(); ++i) c.set_output(i, specs[i].shape);
}

void give_element(Arguments& a, Element element) {
  check_fits(element, a.specs);
  for (int i = 0; i < std::ssize(element); ++i) a.kernel().set_output(i, std::move(element[i]));
}

}  // namespace runnel::datasets
