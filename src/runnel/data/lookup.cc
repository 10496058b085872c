#include "runnel/data/lookup.h"

#include <algorithm>

#include "runnel/data/known_shape.h"
#include "runnel/data/lookup_file.h"
#include "runnel/graph/call.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope.h"
#include "runnel/variables/store.h"
#include "runnel/variables/store_state.h"

namespace runnel::detail {
namespace {

using data::OovBuckets;
using data::with_known_shape;

AnyOperand operand_in(Scope scope, const Literal& value, DType dtype) {
  return to_operand(value, dtype, &scope.environment());
}

/// An empty table. An eager one has no name, so that it goes with its last copy.
UntypedTable new_table(Scope scope, std::string_view op, DType key_dtype, AnyOperand default_value, Attrs attrs = {}) {
  if (FunctionBuilder::tracing(scope.environment())) {
    throw InvalidArgument("a table would be made anew by each call of a traced function. Make it outside.");
  }
  attrs.set("key_dtype", key_dtype);
  attrs.set("value_dtype", default_value.dtype());
  const std::string name = scope.environment().is_eager() ? fmt::format("Anonymous{}", op) : fmt::format("{}V2", op);
  return {.handle = apply_op(scope, name, {}, std::move(attrs)).outputs[0].as<Resource>(),
          .key_dtype = key_dtype,
          .default_value = std::move(default_value)};
}

UntypedTable new_fixed_table(Scope scope, DType key, DType value, const Literal& default_value) {
  UntypedTable table = new_table(scope, "HashTable", key, operand_in(scope, default_value, value));
  if (!table.default_value.shape().is_scalar()) {
    throw InvalidArgument("the default value must be a scalar, but its shape is {}", table.default_value.shape());
  }
  return table;
}

UntypedTable filled(UntypedTable table, const Literal& keys, const Literal& values) {
  table.initializer = table.put("InitializeTableV2", keys, values);
  if (VariableStore* store = VariableStore::current(table.handle.scope())) {
    store->collect(collections::table_initializers, table.initializer);
  }
  return table;
}

std::string name_in(const VariableStore& store, std::string_view name) {
  const std::string prefix = VariableScope::current_name(store.scope());
  const std::vector<Saveable> saved = store.saveables();
  return first_free_name(prefix.empty() ? std::string(name) : fmt::format("{}/{}", prefix, name),
                         [&](const std::string& candidate) {
                           return store.find(candidate) || std::ranges::count(saved, candidate, &Saveable::name) > 0;
                         });
}

AnyOperand hash_buckets(const AnyOperand& keys, const OovBuckets& buckets) {
  const AnyOperand text = keys.dtype() == DType::string ? keys : apply_op("AsString", {keys}).outputs[0];
  Attrs attrs{{"num_buckets", buckets.count}};
  std::string op = "StringToHashBucket";
  if (buckets.hash == OovBuckets::Hash::fast) op += "Fast";
  if (buckets.hash == OovBuckets::Hash::strong) {
    op += "Strong";
    attrs.set("key", std::vector(buckets.key.begin(), buckets.key.end()));
  }
  return apply_op(op, {text}, std::move(attrs)).outputs[0];
}

}  // namespace

UntypedTable UntypedTable::from_tensors(Scope scope, DType key, DType value, const Literal& keys, const Literal& values,
                                        const Literal& default_value) {
  const NameScope name_scope(scope, "table");
  const NoControlDependencies unordered(scope);
  return filled(new_fixed_table(scope, key, value, default_value), keys, values);
}

UntypedTable UntypedTable::from_file(Scope scope, DType key, DType value, const std::string& path,
                                     const Literal& default_value, const data::TextFileFormat& format) {
  const NameScope name_scope(scope, "table");
  const NoControlDependencies unordered(scope);
  UntypedTable table = new_fixed_table(scope, key, value, default_value);
  const AnyOperand asset = operand_in(scope, path, DType::string);
  const auto [keys, values] = data::read_entries(asset, format, key, value);
  table = filled(std::move(table), keys, values);
  VariableStore* store = VariableStore::current(scope);
  if (store && !FunctionBuilder::tracing(scope.environment())) store->collect(collections::asset_paths, asset);
  return table;
}

UntypedTable UntypedTable::make_mutable(Scope scope, DType key, DType value, const Literal& default_value,
                                        std::string_view name) {
  const NameScope name_scope(scope, name);
  const NoControlDependencies unordered(scope);
  const AnyOperand fallback = operand_in(scope, default_value, value);
  UntypedTable table = fallback.shape().is_scalar() ? new_table(scope, "MutableHashTable", key, fallback)
                                                    : new_table(scope, "MutableHashTableOfTensors", key, fallback,
                                                                {{"value_shape", fallback.shape()}});
  VariableStore* store = VariableStore::current(scope);
  table.name = store ? name_in(*store, name) : name;
  if (store) store->add_saveable(table.saveable());
  return table;
}

AnyOperand UntypedTable::lookup(const Literal& keys, const Literal& fallback) const {
  const AnyOperand wanted = operand_in(handle.scope(), keys, key_dtype);
  const AnyOperand otherwise = operand_in(handle.scope(), fallback, default_value.dtype());
  return with_known_shape(apply_op("LookupTableFindV2", {handle, wanted, otherwise}).outputs[0],
                          concatenate(wanted.shape(), default_value.shape()));
}

AnyOperand UntypedTable::size() const { return apply_op("LookupTableSizeV2", {handle}).outputs[0]; }

std::tuple<AnyOperand, AnyOperand> UntypedTable::contents() const {
  const Results all =
      apply_op("LookupTableExportV2", {handle}, {{"Tkeys", key_dtype}, {"Tvalues", default_value.dtype()}});
  return {with_known_shape(all.outputs[0], {unknown}),
          with_known_shape(all.outputs[1], concatenate({unknown}, default_value.shape()))};
}

Operation UntypedTable::put(std::string_view op, const Literal& keys, const Literal& values) const {
  const Scope scope = handle.scope();
  return apply_op(op, {handle, operand_in(scope, keys, key_dtype), operand_in(scope, values, default_value.dtype())})
      .operation;
}

Operation UntypedTable::remove(const Literal& keys) const {
  return apply_op("LookupTableRemoveV2", {handle, operand_in(handle.scope(), keys, key_dtype)}).operation;
}

Saveable UntypedTable::saveable() const {
  const auto save = [*this] {
    const auto [keys, values] = contents();
    return std::vector{keys, values};
  };
  const auto restore = [*this](const std::vector<AnyOperand>& saved) {
    return put("LookupTableImportV2", saved.at(0), saved.at(1));
  };
  return {.name = name, .save = save, .restore = restore, .suffixes = {"-keys", "-values"}};
}

AnyOperand lookup_index(Scope scope, const UntypedTable* vocabulary, const OovBuckets& buckets, const Literal& keys,
                        DType key_dtype) {
  const AnyOperand wanted = operand_in(scope, keys, key_dtype);
  if (!vocabulary) return hash_buckets(wanted, buckets);
  AnyOperand found = vocabulary->lookup(wanted, vocabulary->default_value);
  if (buckets.count == 0) return found;
  const AnyOperand hashed = apply_op("AddV2", {hash_buckets(wanted, buckets), vocabulary->size()}).outputs[0];
  const AnyOperand is_missing = apply_op("Equal", {found, vocabulary->default_value}).outputs[0];
  return apply_op("SelectV2", {is_missing, hashed, found}).outputs[0];
}

AnyOperand index_size(Scope scope, const UntypedTable* vocabulary, const OovBuckets& buckets) {
  const AnyOperand count = operand_in(scope, buckets.count, DType::int64);
  return vocabulary ? apply_op("AddV2", {vocabulary->size(), count}).outputs[0] : count;
}

}  // namespace runnel::detail
