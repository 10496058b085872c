// Lookup tables.

#include <memory>
#include <string>

#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/containers/dense_table.h"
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

/// Gives the handle of the table that an op's attributes describe, which `make` makes if need be.
template <class Make>
Kernel handle_kernel(const Attrs& attrs, Handle handle, Make make) {
  return [=, options = read_options(attrs, true),
          name = ObjectName(table_kind, attrs, handle == Handle::ref)](KernelContext& c) {
    if (handle == Handle::anonymous) return c.set_output(0, scalar(Resource{make(c)}));
    name.give_handle(
        c, [&] { return make(c); },
        [&](const Object& table) {
          static_cast<const Table&>(table).check_types(options.key_dtype, options.value.dtype);
        });
  };
}

Kernel table_kernel(const Attrs& attrs, bool is_mutable, Handle handle) {
  const LookupTable::Options options = read_options(attrs, is_mutable);
  if (const Shape& shape = options.value.shape; attrs.find("value_shape") && (shape.rank() != 1 || !shape.is_known())) {
    throw InvalidArgument("value_shape must be that of a vector of known length, not {}", shape);
  }
  return handle_kernel(attrs, handle,
                       [options](const KernelContext&) { return std::make_shared<LookupTable>(options); });
}

Kernel dense_table_kernel(const Attrs& attrs, Handle handle) {
  const DenseLayout layout{attrs.get<int64_t>("initial_num_buckets"), attrs.get<float>("max_load_factor")};
  return handle_kernel(attrs, handle, [layout, value = read_options(attrs, true).value](const KernelContext& c) {
    return make_dense_table(c.input(0), c.input_count() > 1 ? c.input(1) : Tensor(), value, layout);
  });
}

/// A dense table's input 0 is a key.
void table_rule(ShapeContext& c, Handle handle) {
  if (handle == Handle::ref) return c.set_output(0, {2});
  const Table::Options options = read_options(c.attrs(), true);
  c.set_output(0, {});
  c.set_contents(0, {{options.key_dtype, c.input_count() > 0 ? c.shape(0) : Shape()}, options.value});
}

OpSpec table_op(std::string_view name, bool is_mutable, Handle handle) {
  return {.name = name,
          .shape = [=](ShapeContext& c) { table_rule(c, handle); },
          .kernel = [=](const Attrs& attrs) { return table_kernel(attrs, is_mutable, handle); },
          .gradient = no_gradient,
          .traits = {.names_resource = handle != Handle::anonymous}};
}

OpSpec dense_table_op(std::string_view name, Handle handle) {
  return {.name = name,
          .shape = [=](ShapeContext& c) { table_rule(c, handle); },
          .kernel = [=](const Attrs& attrs) { return dense_table_kernel(attrs, handle); },
          .gradient = no_gradient};
}

/// The table that input 0 names.
Table& table_of(const KernelContext& c) { return *named_object<Table>(c, table_kind); }

void handle_rule(ShapeContext& c) {
  if (!c.is_ref(0)) c.with_rank(0, 0, "the table's handle");
}

/// The table behind input 0 in a run, unless its handle is a ref or is yet to be computed.
const Table* known_table(const ShapeContext& c) {
  const Tensor* handle = c.is_ref(0) ? nullptr : c.value(0);
  return handle ? dynamic_cast<const Table*>(handle->item<Resource>().object.get()) : nullptr;
}

/// Only the table says whether the keys' last axis lies within a key.
void find_rule(ShapeContext& c) {
  handle_rule(c);
  if (c.running()) {
    if (const Table* table = known_table(c)) c.set_output(0, table->values_shape(c.shape(1)));
    return;
  }
  if (c.contents(0).size() != 2) return;
  const Shape& keys = c.shape(1);
  const Shape& key = c.contents(0)[0].shape;
  if (!key.has_rank() || keys.rank() < key.rank()) return;
  c.set_output(0, concatenate(keys.slice(0, keys.rank() - key.rank()), c.contents(0)[1].shape));
}

void find_kernel(KernelContext& c) {
  const Table& table = table_of(c);
  Tensor values(c.output_dtype(0), table.values_shape(c.input(1).shape()));
  table.find(c.input(1), c.input(2), values, c.pool());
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
  if (c.is_ref(0) && !c.running()) c.set_output(0, {unknown});  // As TensorFlow says, though a dense table's differ.
}

void export_kernel(KernelContext& c) {
  const Table& table = table_of(c);
  table.check_types(c.output_dtype(0), c.output_dtype(1));
  auto [keys, values] = table.contents();
  c.set_output(0, std::move(keys));
  c.set_output(1, std::move(values));
}

LookupTable& initializable_table_of(const KernelContext& c) {
  Table& table = table_of(c);
  if (table.options().is_mutable) throw InvalidArgument("a mutable table has no initializer. Use LookupTableImport.");
  return static_cast<LookupTable&>(table);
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
      dense_table_op("MutableDenseHashTable", Handle::ref),
      dense_table_op("MutableDenseHashTableV2", Handle::resource),
      dense_table_op("AnonymousMutableDenseHashTable", Handle::anonymous),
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
