// Lookup tables.

#include <memory>
#include <string>

#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/containers/lookup_table.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/containers/vocabulary_file.h"

namespace runnel {
namespace {

constexpr std::string_view table_kind = "lookup table";

enum class Handle { resource, ref, anonymous };

LookupTable::Options read_options(const Attrs& attrs, bool is_mutable) {
  const Shape shape = attrs.get_or("value_shape", Shape());
  return {attrs.get<DType>("key_dtype"), {attrs.get<DType>("value_dtype"), shape}, is_mutable};
}

/// Gives the handle of the table that an op's attributes describe, making the table if need be.
Kernel table_kernel(const Attrs& attrs, bool is_mutable, Handle handle) {
  const LookupTable::Options options = read_options(attrs, is_mutable);
  if (const Shape& shape = options.value.shape; attrs.find("value_shape") && (shape.rank() != 1 || !shape.is_known())) {
    throw InvalidArgument("value_shape must be that of a vector of known length, not {}", shape);
  }
  return [options, handle, name = ObjectName(table_kind, attrs, handle == Handle::ref)](KernelContext& c) {
    const auto make = [&] { return std::make_shared<LookupTable>(options); };
    if (handle == Handle::anonymous) return c.set_output(0, scalar(Resource{make()}));
    name.give_handle(c, make, [&](const Object& table) {
      static_cast<const LookupTable&>(table).check_types(options.key_dtype, options.value.dtype);
    });
  };
}

OpSpec table_op(std::string_view name, bool is_mutable, Handle handle) {
  const auto rule = [=](ShapeContext& c) {
    if (handle == Handle::ref) return c.set_output(0, {2});
    const LookupTable::Options options = read_options(c.attrs(), is_mutable);
    c.set_output(0, {});
    c.set_contents(0, {{options.key_dtype, {}}, options.value});
  };
  return {.name = name,
          .shape = rule,
          .kernel = [=](const Attrs& attrs) { return table_kernel(attrs, is_mutable, handle); },
          .gradient = no_gradient,
          .traits = {.names_resource = handle != Handle::anonymous}};
}

/// The table that input 0 names.
LookupTable& table_of(const KernelContext& c) { return *named_object<LookupTable>(c, table_kind); }

void handle_rule(ShapeContext& c) {
  if (!c.is_ref(0)) c.with_rank(0, 0, "the table's handle");
}

Shape value_shape(const ShapeContext& c) {
  return !c.running() && c.contents(0).size() == 2 ? c.contents(0)[1].shape : Shape::unknown_rank();
}

void find_rule(ShapeContext& c) {
  handle_rule(c);
  // The kernel refuses a scalar default unless the values are scalars.
  c.set_output(0, concatenate(c.shape(1), c.shape(2).is_scalar() ? Shape() : value_shape(c)));
}

void find_kernel(KernelContext& c) {
  const LookupTable& table = table_of(c);
  const Tensor& keys = c.input(1);
  const Shape shape = concatenate(keys.shape(), table.options().value.shape);
  Tensor values(c.output_dtype(0), shape);
  table.find(keys, c.input(2), values, c.pool());
  c.set_output(0, std::move(values));
}

void insert_kernel(KernelContext& c) { table_of(c).insert(c.input(1), c.input(2)); }

void import_kernel(KernelContext& c) { table_of(c).assign(c.input(1), c.input(2)); }

void remove_kernel(KernelContext& c) { table_of(c).remove(c.input(1)); }

void size_rule(ShapeContext& c) {
  handle_rule(c);
  c.set_output(0, {});
}

void size_kernel(KernelContext& c) { c.set_output(0, scalar(table_of(c).size())); }

void export_rule(ShapeContext& c) {
  handle_rule(c);
  c.set_output(0, {unknown});
  c.set_output(1, concatenate({unknown}, value_shape(c)));
}

void export_kernel(KernelContext& c) {
  const LookupTable& table = table_of(c);
  table.check_types(c.output_dtype(0), c.output_dtype(1));
  auto [keys, values] = table.contents();
  c.set_output(0, std::move(keys));
  c.set_output(1, std::move(values));
}

LookupTable& initializable_table_of(const KernelContext& c) {
  LookupTable& table = table_of(c);
  if (table.options().is_mutable) throw InvalidArgument("a mutable table has no initializer. Use LookupTableImport.");
  return table;
}

void initialize_rule(ShapeContext& c) {
  handle_rule(c);
  merge(c.with_rank(1, 1, "keys"), c.with_rank(2, 1, "values"));
}

void initialize_kernel(KernelContext& c) { initializable_table_of(c).assign(c.input(1), c.input(2)); }

void text_file_rule(ShapeContext& c) {
  handle_rule(c);
  c.with_rank(1, 0, "filename");
}

Kernel text_file_kernel(const Attrs& attrs) {
  const std::string& delimiter = attrs.get<std::string>("delimiter");
  if (delimiter.size() != 1) throw InvalidArgument("the delimiter must be one byte, not {:?}", delimiter);
  const VocabularyFormat format{attrs.get<int64_t>("key_index"), attrs.get<int64_t>("value_index"), delimiter[0],
                                attrs.get<int64_t>("vocab_size"), attrs.get<int64_t>("offset")};
  return [format](KernelContext& c) {
    LookupTable& table = initializable_table_of(c);
    const std::string& path = c.input(1).item<std::string>();
    if (path.empty()) throw InvalidArgument("the filename is empty");
    if (table.is_filled()) return;  // Several initializers may share a table.
    PathGuard(c, 1).check_read(path);
    const auto [keys, values] = read_vocabulary(path, format, table.options().key_dtype, table.options().value.dtype);
    table.assign(keys, values);
  };
}

}  // namespace

OpTable lookup_ops() {
  OpTable ops = {
      table_op("HashTable", false, Handle::ref),
      table_op("HashTableV2", false, Handle::resource),
      table_op("AnonymousHashTable", false, Handle::anonymous),
      table_op("MutableHashTable", true, Handle::ref),
      table_op("MutableHashTableV2", true, Handle::resource),
      table_op("AnonymousMutableHashTable", true, Handle::anonymous),
      table_op("MutableHashTableOfTensors", true, Handle::ref),
      table_op("MutableHashTableOfTensorsV2", true, Handle::resource),
      table_op("AnonymousMutableHashTableOfTensors", true, Handle::anonymous),
  };
  const auto add = [&](std::initializer_list<std::string_view> versions, void (*rule)(ShapeContext&),
                       const std::function<Kernel(const Attrs&)>& kernel) {
    for (const std::string_view name : versions) {
      ops.push_back({.name = name, .shape = rule, .kernel = kernel, .gradient = no_gradient});
    }
  };
  add({"LookupTableFind", "LookupTableFindV2"}, find_rule, plain_kernel(find_kernel));
  add({"LookupTableInsert", "LookupTableInsertV2"}, handle_rule, plain_kernel(insert_kernel));
  add({"LookupTableImport", "LookupTableImportV2"}, handle_rule, plain_kernel(import_kernel));
  add({"LookupTableRemoveV2"}, handle_rule, plain_kernel(remove_kernel));
  add({"LookupTableSize", "LookupTableSizeV2"}, size_rule, plain_kernel(size_kernel));
  add({"LookupTableExport", "LookupTableExportV2"}, export_rule, plain_kernel(export_kernel));
  add({"InitializeTable", "InitializeTableV2"}, initialize_rule, plain_kernel(initialize_kernel));
  add({"InitializeTableFromTextFile", "InitializeTableFromTextFileV2"}, text_file_rule, text_file_kernel);
  return ops;
}

}  // namespace runnel
