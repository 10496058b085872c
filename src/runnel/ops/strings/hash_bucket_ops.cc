// Ops that hash strings into buckets. Models depend on the exact hashes.

#include <farmhash.h>
#include <highwayhash/sip_hash.h>

#include "runnel/ops/strings/murmur.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

template <class Hash>
Kernel bucket_kernel(const Attrs& attrs, Hash hash) {
  return [hash, buckets = static_cast<uint64_t>(attrs.get<int64_t>("num_buckets"))](KernelContext& c) {
    map_strings<int64_t>(c, {.each = 30, .per_byte = 0.5},
                         [&](std::string_view text) { return static_cast<int64_t>(hash(text) % buckets); });
  };
}

Kernel murmur_kernel(const Attrs& attrs) {
  return bucket_kernel(attrs, [](std::string_view text) { return murmur_hash(text); });
}

Kernel fingerprint_kernel(const Attrs& attrs) {
  return bucket_kernel(attrs, [](std::string_view text) { return util::Fingerprint64(text.data(), text.size()); });
}

Kernel sip_hash_kernel(const Attrs& attrs) {
  const auto& key = attrs.get<std::vector<int64_t>>("key");
  if (key.size() != 2) throw InvalidArgument("the key must be 2 numbers, not {}", key.size());
  return bucket_kernel(attrs, [key](std::string_view text) {
    using highwayhash::HH_U64;
    return highwayhash::SipHash({static_cast<HH_U64>(key[0]), static_cast<HH_U64>(key[1])}, text.data(), text.size());
  });
}

}  // namespace

OpTable hash_bucket_ops() {
  return {string_op("StringToHashBucket", keep_first_shape, murmur_kernel),
          string_op("StringToHashBucketFast", keep_first_shape, fingerprint_kernel),
          string_op("StringToHashBucketStrong", keep_first_shape, sip_hash_kernel)};
}

}  // namespace runnel
