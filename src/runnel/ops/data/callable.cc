#include "runnel/ops/data/callable.h"

namespace runnel::datasets {
namespace {

// A pipeline whose elements are datasets from elsewhere could bring new functions for ever.
constexpr size_t max_cached_functions = 256;

}  // namespace

std::shared_ptr<PreparedFunction> FunctionCache::prepared(FunctionRunner& runner, const Callable& callable) {
  AttrValue name(callable.name);
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    if (entry.library == callable.library.get() && entry.name == name) return entry.function;
  }
  if (entries_.size() == max_cached_functions) entries_.pop_back();
  entries_.push_back({callable.library.get(), std::move(name), runner.prepare(callable.library, callable.name)});
  return entries_.back().function;
}

Tensor BoundFunction::scalar_result(Context& context, Element arguments, DType dtype, std::string_view role) const {
  apply(context, arguments);
  if (arguments.size() != 1) throw InvalidArgument("the {} must give one tensor, not {}", role, arguments.size());
  if (arguments[0].dtype() != dtype || arguments[0].rank() != 0) {
    throw InvalidArgument("the {} must give a scalar of {}, not {}", role, dtype, arguments[0]);
  }
  return std::move(arguments[0]);
}

}  // namespace runnel::datasets
