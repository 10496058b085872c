#include "runnel/distributed/buckets.h"

#include <algorithm>
#include <map>

#include "runnel/graph/operators.h"

namespace runnel::distributed {

std::vector<std::vector<size_t>> plan_buckets(std::span<const AnyOperand> values, int64_t bucket_bytes) {
  struct Filling {
    size_t bucket;
    int64_t bytes;
  };
  std::vector<std::vector<size_t>> buckets;
  std::map<DType, Filling> filling;
  for (size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype();
    const int64_t bytes = values[i].shape().size() * static_cast<int64_t>(size_of(dtype));
    if (!values[i].shape().is_known() || bytes >= bucket_bytes) {
      buckets.push_back({i});
    } else if (const auto open = filling.find(dtype);
               open != filling.end() && open->second.bytes + bytes <= bucket_bytes) {
      buckets[open->second.bucket].push_back(i);
      open->second.bytes += bytes;
    } else {
      filling[dtype] = {buckets.size(), bytes};
      buckets.push_back({i});
    }
  }
  // Collectives start in the order in which they were added, so one that is filled late would hold back the rest.
  std::ranges::sort(buckets, {}, [](const std::vector<size_t>& bucket) { return bucket.back(); });
  return buckets;
}

std::vector<AnyOperand> in_buckets(std::span<const AnyOperand> values, int64_t bucket_bytes,
                                   FunctionRef<AnyOperand(const AnyOperand&)> exchange) {
  std::vector<AnyOperand> results(values.size());
  for (const std::vector<size_t>& bucket : plan_buckets(values, bucket_bytes)) {
    if (bucket.size() == 1) {
      results[bucket[0]] = exchange(values[bucket[0]]);
      continue;
    }
    std::vector<AnyOperand> flat;
    for (const size_t i : bucket) flat.push_back(reshape(values[i], {-1}));
    const AnyOperand all = exchange(concat(flat, 0));
    int64_t start = 0;
    for (const size_t i : bucket) {
      const Shape& shape = values[i].shape();
      results[i] = reshape(slice(all, {start}, {shape.size()}), shape);
      start += shape.size();
    }
  }
  return results;
}

}  // namespace runnel::distributed
