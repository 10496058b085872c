// Datasets that assert which transformations are next to them. They judge the pipeline as it was written.

#include <map>
#include <set>

#include "runnel/formats/messages.h"
#include "runnel/formats/text_format.h"
#include "runnel/ops/data/assertions.h"
#include "runnel/ops/data/lineage.h"

namespace runnel {
namespace datasets {
namespace {

std::span<const std::string> transformations_in(const Tensor& names) {
  if (names.rank() != 1) throw InvalidArgument("transformations must be a vector, but its shape is {}", names.shape());
  return names.values<std::string>();
}

/// Options are not a transformation, so assertions look past them.
bool is_passed_over(const Dataset& dataset) { return is_one_of(*dataset.op, {"Options"}); }

/// TensorFlow compares with the names of its iterators, such as "FiniteTake" and "MemoryCacheImpl".
bool names_op(std::string_view name, const Op& op) {
  for (const std::string_view variety : {"Finite", "Forever", "Empty", "Memory", "File"}) {
    if (name.starts_with(variety)) name.remove_prefix(variety.size());
  }
  if (name.ends_with("Impl")) name = name.substr(0, name.rfind("Impl"));
  return is_one_of(op, {transformation_of(name)});
}

Source assert_next(Arguments& a) {
  transformations_in(a.tensor("transformations"));
  return unchanged(a.input());
}

void check_previous(const Dataset& dataset, const proto::NameAttrList& asserted) {
  if (!names_op(asserted.name(), *dataset.op)) {
    throw InvalidArgument("a {} was asserted to come before, but it is a {}", asserted.name(), dataset.op->name());
  }
  for (const proto::AttrEntry& entry : asserted.attr()) {
    const AttrValue wanted = attr_from_proto(entry.value(), {});
    const AttrValue* found = dataset.attrs->find(entry.key());
    if (found && *found == wanted) continue;
    throw InvalidArgument("attribute '{}' of the {} was asserted to be {}, but it is {}", entry.key(),
                          dataset.op->name(), wanted, found ? to_string(*found) : "missing");
  }
}

/// The last input, if there are several.
DatasetPtr before(const Dataset& dataset) {
  const std::vector<DatasetPtr> inputs = upstream_of(dataset);
  return inputs.empty() ? nullptr : inputs.back();
}

void check_all_previous(DatasetPtr dataset, std::span<const std::string> assertions) {
  for (const std::string& text : assertions) {
    proto::NameAttrList asserted;
    if (!parse_text(text, asserted)) throw InvalidArgument("{:?} is not a NameAttrList in text form", text);
    while (dataset && is_passed_over(*dataset)) dataset = before(*dataset);
    if (!dataset) throw InvalidArgument("a {} was asserted to come before, but nothing does", asserted.name());
    check_previous(*dataset, asserted);
    dataset = before(*dataset);
  }
}

Source assert_previous(Arguments& a) {
  const Tensor assertions = a.tensor("transformations");
  transformations_in(assertions);
  Source::Parts parts = unchanged(a.input()).parts();
  parts.is_in_memory = false;
  parts.open = [input = a.dataset(), assertions](Context& context) {
    check_all_previous(input, assertions.values<std::string>());
    return input->source.parts().open(context);
  };
  return parts;
}

}  // namespace

void check_next_assertions(const Dataset& pipeline) {
  // For each stage, the names that must still follow it: where each list goes on, and where it ends.
  std::map<const Dataset*, std::set<std::pair<const std::string*, const std::string*>>> awaited;
  for (const Dataset* stage : stages_of(pipeline)) {
    auto& own = awaited[stage];
    for (const DatasetPtr& input : upstream_of(*stage)) {
      for (auto [next, end] : awaited[input.get()]) {
        if (!is_passed_over(*stage) && !names_op(*next++, *stage->op)) {
          throw InvalidArgument("{} was asserted to come next, but it is a {}. Runnel does not rewrite pipelines.",
                                next[-1], stage->op->name());
        }
        if (next != end) own.emplace(next, end);
      }
    }
    if (!is_one_of(*stage->op, {"AssertNext"})) continue;
    const std::span<const std::string> names = argument_of(*stage, "transformations").values<std::string>();
    if (!names.empty()) own.emplace(names.data(), names.data() + names.size());
  }
  if (const auto& left = awaited[&pipeline]; !left.empty()) {
    throw InvalidArgument("{} was asserted to come next, but nothing does", *left.begin()->first);
  }
}

}  // namespace datasets

OpTable dataset_assertion_ops() {
  using namespace datasets;
  return {dataset_op("AssertNextDataset", assert_next), dataset_op("ExperimentalAssertNextDataset", assert_next),
          dataset_op("AssertPrevDataset", assert_previous)};
}

}  // namespace runnel
