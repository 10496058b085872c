// Iterators, and the other ops that read a dataset.

#include "runnel/formats/encoded_variant.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/data/iterator.h"
#include "runnel/ops/data/optional.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

Iterator& iterator_of(const Arguments& a, int input = 0) { return a.kernel().object<Iterator>(input); }

void make_anonymous(Arguments& a) { give_handle_and_deleter(a, std::make_shared<Iterator>(a.specs)); }

void make_named(Arguments& a) {
  const auto check = [&](const Object& found) { check_fits(static_cast<const Iterator&>(found).specs(), a.specs); };
  ObjectName("iterator", a.attrs(), /*handle_is_ref=*/false)
      .give_handle(a.kernel(), [&] { return std::make_shared<Iterator>(a.specs); }, check);
}

void make_one_shot(Arguments& a) {
  if (!a.attrs().get<std::string>("shared_name").empty()) throw InvalidArgument("it cannot have a shared_name");
  Resources& resources = a.kernel().resources();
  const auto make = [&] {
    Context context = Context::start(resources);
    auto iterator = std::make_shared<Iterator>(a.specs);
    iterator->start(resources, dataset_from(context, BoundFunction(context, a.function("dataset_factory")), {}));
    return iterator;
  };
  give_handle_and_deleter(a, a.kernel().state<Iterator>(make));
}

void start(Arguments& a) { iterator_of(a, 1).start(a.kernel().resources(), a.dataset("dataset")); }

void stop(Arguments& a) { iterator_of(a).stop(); }

void get_next(Arguments& a) {
  Element element;
  if (!iterator_of(a).next(element)) throw OutOfRange("End of sequence");
  give_element(a, std::move(element));
}

void get_next_as_optional(Arguments& a) {
  Element element;
  if (iterator_of(a).next(element)) check_fits(element, a.specs);
  a.kernel().set_output(0, optional_handle(std::move(element)));
}

void get_device(Arguments& a) {
  iterator_of(a);
  a.kernel().set_output(0, scalar<std::string>("/job:localhost/replica:0/task:0/device:CPU:0"));
}

/// Nothing is tuned by a model of the pipeline, so its message is the empty one.
void get_model(Arguments& a) {
  iterator_of(a);
  a.kernel().set_output(0, scalar<std::string>(""));
}

void serialize(Arguments& a) {
  constexpr int64_t fail_on_external_state = 2;
  auto state = std::make_shared<EncodedVariant>();
  state->type_name = EncodedVariant::iterator_type;
  state->metadata = iterator_of(a).save(a.attrs().get<int64_t>("external_state_policy") == fail_on_external_state);
  a.kernel().set_output(0, scalar(Variant{std::move(state)}).reshaped({1}));
}

void deserialize(Arguments& a) {
  const std::span<const Variant> parts = a.tensor("serialized").values<Variant>();
  const auto* state = parts.size() == 1 ? dynamic_cast<const EncodedVariant*>(parts[0].object.get()) : nullptr;
  if (!state || state->type_name != EncodedVariant::iterator_type) {
    throw InvalidArgument("serialized is not the state of an iterator that Runnel saved. TensorFlow's cannot be read.");
  }
  iterator_of(a).restore(state->metadata);
}

void to_single_element(Arguments& a) {
  Context context = a.context();
  Stream stream(a.input("dataset"), context);
  Element element;
  if (!stream.next(context, element)) throw InvalidArgument("the dataset is empty");
  if (Element second; stream.next(context, second)) throw InvalidArgument("the dataset has more than one element");
  give_element(a, std::move(element));
}

void reduce(Arguments& a) {
  Context context = a.context();
  const BoundFunction f(context, a.function("f"));
  Stream stream(a.input(), context);
  Element state = a.element("initial_state");
  for (Element element; stream.next(context, element);) {
    std::ranges::move(element, std::back_inserter(state));
    f.apply(context, state);
  }
  give_element(a, std::move(state));
}

void element_at(Arguments& a) {
  Context context = a.context();
  give_element(a, a.input("dataset").at(context, a.index("index")));
}

void cardinality(Arguments& a) {
  // A CardinalityOptions message whose compute_level is 2, which allows running the dataset's functions.
  const bool is_thorough = a.attrs().get_or<std::string>("cardinality_options", "") == "\x08\x02";
  Context context = a.context();
  a.kernel().set_output(0, scalar(a.input().cardinality(is_thorough ? &context : nullptr)));
}

void forward_dataset(Arguments& a) {
  a.dataset("input_handle");
  a.kernel().set_output(0, a.tensor("input_handle"));
}

}  // namespace
}  // namespace datasets

OpTable iterator_ops() {
  using namespace datasets;
  OpTable table{data_op("IteratorGetNext", gives_element, get_next),
                data_op("IteratorGetNextSync", gives_element, get_next),
                data_op("DatasetToSingleElement", gives_element, to_single_element),
                data_op("ReduceDataset", gives_element, reduce),
                data_op("GetElementAtIndex", gives_element, element_at),
                data_op("SerializeIterator", [](ShapeContext& c) { c.set_output(0, {unknown}); }, serialize)};
  const std::pair<std::string_view, void (*)(Arguments&)> giving_scalars[] = {
      {"AnonymousIterator", make_anonymous},
      {"AnonymousIteratorV2", make_anonymous},
      {"AnonymousIteratorV3", make_anonymous},
      {"Iterator", make_named},
      {"IteratorV2", make_named},
      {"OneShotIterator", make_one_shot},
      {"MakeIterator", start},
      {"DeleteIterator", stop},
      {"IteratorGetNextAsOptional", get_next_as_optional},
      {"IteratorToStringHandle", to_string_handle<Iterator>},
      {"IteratorFromStringHandle", from_string_handle<Iterator>},
      {"IteratorFromStringHandleV2", from_string_handle<Iterator>},
      {"IteratorGetDevice", get_device},
      {"ExperimentalIteratorGetDevice", get_device},
      {"IteratorGetModelProto", get_model},
      {"DeserializeIterator", deserialize},
      {"DatasetCardinality", cardinality},
      {"ExperimentalDatasetCardinality", cardinality},
      {"WrapDatasetVariant", forward_dataset},
      {"UnwrapDatasetVariant", forward_dataset}};
  for (const auto& [name, run] : giving_scalars) table.push_back(data_op(name, gives_scalars, run));
  return table;
}

}  // namespace runnel
