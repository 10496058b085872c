// Tensor maps: values, like tensor lists, whose entries have tensors for keys. A gradient is a map of those entries
// whose gradients are not zero.

#include <map>

#include "runnel/graph/call.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/containers/summable.h"
#include "runnel/ops/containers/take_container.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/ops/math/add_tensors.h"

namespace runnel {
namespace {

/// Keys are equal if their types, shapes and bits are.
struct KeyOrder {
  bool operator()(const Tensor& a, const Tensor& b) const {
    if (a.dtype() != b.dtype()) return a.dtype() < b.dtype();
    if (a.shape() != b.shape()) return std::ranges::lexicographical_compare(a.shape(), b.shape());
    if (a.dtype() != DType::string) return std::ranges::lexicographical_compare(a.bytes(), b.bytes());
    return std::ranges::lexicographical_compare(a.values<std::string>(), b.values<std::string>());
  }
};

struct TensorMap final : Summable {
  std::string kind() const override { return "tensor map"; }

  Variant zeros_like() const override { return {std::make_shared<TensorMap>()}; }

  Variant plus(const Tensor& other, ThreadPool& pool) const override {
    auto sum = std::make_shared<TensorMap>(*this);
    for (const auto& [key, value] : object_of<TensorMap>(other).entries) {
      Tensor& total = sum->entries[key];
      total = add_tensors(total, value, pool);
    }
    return {std::move(sum)};
  }

  /// None is borrowed.
  std::map<Tensor, Tensor, KeyOrder> entries;
};

/// Input 1.
const Tensor& key_of(const KernelContext& c) {
  const Tensor& key = c.input(1);
  if (key.dtype() != DType::string && !is_plain(key.dtype()))
    throw InvalidArgument("a key cannot be a {}", key.dtype());
  return key;
}

[[noreturn]] void throw_missing(const Tensor& key) { throw InvalidArgument("the map has no key {}", key); }

/// Makes the map that is input 0 the output, and gives it to be changed.
TensorMap& pass_map_on(KernelContext& c) {
  c.set_output(0, take_container<TensorMap>(c, 0));
  return object_of<TensorMap>(c.output(0));
}

void empty_kernel(KernelContext& c) { c.set_output(0, scalar(Variant{std::make_shared<TensorMap>()})); }

void insert_kernel(KernelContext& c) {
  Tensor key = key_of(c).retained();
  Tensor value = c.take_input(2);  // First, so that a map that is put into itself is seen to be shared.
  pass_map_on(c).entries.insert_or_assign(std::move(key), std::move(value));
}

void erase_kernel(KernelContext& c) {
  if (pass_map_on(c).entries.erase(key_of(c)) == 0) throw_missing(key_of(c));
}

void lookup_kernel(KernelContext& c) {
  const auto& entries = c.object<TensorMap>(0).entries;
  const auto found = entries.find(key_of(c));
  if (found == entries.end()) throw_missing(key_of(c));
  c.set_output(0, found->second);
}

void has_key_kernel(KernelContext& c) { c.set_output(0, scalar(c.object<TensorMap>(0).entries.contains(key_of(c)))); }

void size_kernel(KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(c.object<TensorMap>(0).entries.size())));
}

void stack_keys_kernel(KernelContext& c) {
  std::vector<Tensor> keys;
  for (const auto& [key, value] : c.object<TensorMap>(0).entries) {
    keys.push_back(key);
    if (key.shape() != keys[0].shape() || key.dtype() != c.output_dtype(0)) {
      throw InvalidArgument("key {} cannot be stacked with keys of {}{}", key, c.output_dtype(0), keys[0].shape());
    }
  }
  if (keys.empty()) throw InvalidArgument("an empty map has no keys to stack");
  give_joined(c, keys, with_axis(keys[0].shape(), 0, std::ssize(keys)));
}

void lookup_gradient(GradientContext& g) {
  const AnyOperand empty = apply_op(g.upstream().scope(), "EmptyTensorMap").outputs[0];
  g.set(0, apply_op("TensorMapInsert", {empty, g.input(1), g.upstream()}).outputs[0]);
}

void insert_gradient(GradientContext& g) {
  const AnyOperand& upstream = g.upstream();
  const auto with_key = [&](std::string_view op, Attrs attrs) {
    return apply_op(op, {upstream, g.input(1)}, std::move(attrs)).outputs[0];
  };
  const Attrs of_value{{"value_dtype", g.input(2).dtype()}};
  const auto [map, value] = cond(
      with_key("TensorMapHasKey", {}),
      [&] { return std::tuple{with_key("TensorMapErase", of_value), with_key("TensorMapLookup", of_value)}; },
      [&] { return std::tuple{upstream, apply_op("ZerosLike", {g.input(2)}).outputs[0]}; });
  g.set(0, map);
  g.set(2, value);
}

OpSpec changing_op(std::string_view name, void (*kernel)(KernelContext&), void (*gradient)(GradientContext&)) {
  OpSpec spec = query_op(name, plain_kernel(kernel));
  spec.gradient = gradient;
  return spec;
}

}  // namespace

OpTable tensor_map_ops() {
  return {
      query_op("EmptyTensorMap", plain_kernel(empty_kernel)),
      query_op("TensorMapSize", plain_kernel(size_kernel)),
      query_op("TensorMapHasKey", plain_kernel(has_key_kernel)),
      changing_op("TensorMapInsert", insert_kernel, insert_gradient),
      changing_op("TensorMapErase", erase_kernel, [](GradientContext& g) { g.pass_on(0, 0); }),
      {.name = "TensorMapLookup", .kernel = plain_kernel(lookup_kernel), .gradient = lookup_gradient},
      {.name = "TensorMapStackKeys", .kernel = plain_kernel(stack_keys_kernel), .gradient = no_gradient},
  };
}

}  // namespace runnel
