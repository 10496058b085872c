// Fills a lookup table from a dataset of keys and values.

#include <limits>

#include "runnel/ops/containers/lookup_table.h"
#include "runnel/ops/data/dataset.h"
#include "runnel/ops/data/stacker.h"

namespace runnel {
namespace datasets {
namespace {

void initialize_table(Arguments& a) {
  auto& table = a.kernel().object<LookupTable>(0);
  if (table.options().is_mutable) throw InvalidArgument("a mutable table has no initializer. Use LookupTableImport.");
  const TensorSpec entry[] = {{table.options().key_dtype, {}}, table.options().value};
  const DatasetPtr dataset = a.dataset("dataset");
  check_fits(dataset->specs, entry);
  if (table.is_filled()) return;  // Several initializers may share a table.
  Context context = a.context();
  Stream stream(dataset->source, context);
  Stacker stacker(std::numeric_limits<int64_t>::max());
  for (Element element; stream.next(context, element);) {
    check_fits(element, entry);
    stacker.add(element);
  }
  if (stacker.count() == 0) throw InvalidArgument("the dataset is empty, and a HashTable needs at least one key");
  const Element columns = stacker.finish();
  table.assign(columns[0], columns[1]);
}

}  // namespace
}  // namespace datasets

OpTable dataset_table_ops() {
  return {datasets::data_op("InitializeTableFromDataset", datasets::gives_scalars, datasets::initialize_table)};
}

}  // namespace runnel
