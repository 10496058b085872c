// Staging areas, which hold tuples between runs. They have no handles: the ops with one `shared_name` meet in one area.
// All are maps sorted by key. A plain area numbers its tuples as they come, and an unordered map may use any order.

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "runnel/ops/containers/named_object.h"

namespace runnel {
namespace {

/// A component that is yet to come, or that has been taken, is invalid.
using Tuple = std::vector<Tensor>;

/// Counts as TensorFlow does, so that a `memory_limit` holds as many tuples.
int64_t bytes_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::string) return tensor.valid() ? static_cast<int64_t>(tensor.byte_size()) : 0;
  constexpr int64_t string_header = 24;
  int64_t bytes = 0;
  for (const std::string& text : tensor.values<std::string>()) bytes += string_header + std::ssize(text);
  return bytes;
}

/// Hold `mutex` for each use.
struct Area final : Object {
  /// Zero is no limit.
  struct Limits {
    int64_t tuples;
    int64_t bytes;
  };

  explicit Area(Limits limits) : limits(limits) {}
  std::string kind() const override { return "staging area"; }

  const Limits limits;
  std::mutex mutex;
  std::map<int64_t, Tuple> whole;
  std::map<int64_t, Tuple> incomplete;
  int64_t bytes = 0;
};

Dims all_components(int count) {
  Dims components(count);
  std::iota(components.begin(), components.end(), 0);
  return components;
}

/// The components that an op with `count` values names, out of a tuple of `width`.
void check_components(const Dims& components, int count, int64_t width) {
  const bool rises = std::ranges::adjacent_find(components, std::greater_equal()) == components.end();
  if (std::ssize(components) != count || !rises || components[0] < 0 || components.back() >= width) {
    throw InvalidArgument("indices {} must be {} rising numbers below {}, one for each value", components, count,
                          width);
  }
}

/// Stores the op's last inputs as these components of a tuple of `width`, or suspends the op until there is room.
void put(Area& area, KernelContext& c, int64_t key, const Dims& components, int64_t width) {
  const int count = static_cast<int>(components.size());
  const int first = c.input_count() - count;
  int64_t bytes = 0;
  for (int i = first; i < c.input_count(); ++i) bytes += bytes_of(c.input(i));
  const Area::Limits& limits = area.limits;
  if (limits.bytes > 0 && bytes > limits.bytes) {
    throw ResourceExhausted("tensors of {} bytes can never fit the memory_limit of {}", bytes, limits.bytes);
  }
  const bool is_whole = count == width;
  const bool is_full = is_whole && limits.tuples > 0 && std::ssize(area.whole) >= limits.tuples;
  if (is_full || (limits.bytes > 0 && area.bytes + bytes > limits.bytes)) return c.suspend();

  Tuple fresh;
  Tuple& tuple = is_whole ? fresh : area.incomplete[key];
  tuple.resize(std::max(width, std::ssize(tuple)));
  for (const int64_t component : components) {
    if (tuple[component].valid()) throw InvalidArgument("key {} already has a value for index {}", key, component);
  }
  for (int i = 0; i < count; ++i) tuple[components[i]] = c.take_input(first + i);
  area.bytes += bytes;
  if (!std::ranges::all_of(tuple, &Tensor::valid)) return;
  // As in TensorFlow, the first tuple under a key stays and a later one is dropped.
  if (!area.whole.contains(key)) tuple.swap(area.whole[key]);
  for (const Tensor& dropped : tuple) area.bytes -= bytes_of(dropped);
  if (!is_whole) area.incomplete.erase(key);
  c.resources().notify();
}

enum class Access : uint8_t { peek, take };

/// Gives these components of a tuple as the op's last outputs, or suspends the op until the tuple has come.
void get(Area& area, KernelContext& c, int64_t key, const Dims& components, Access access, int first_output = 0) {
  const auto found = area.whole.find(key);
  if (found == area.whole.end()) return c.suspend();
  Tuple& tuple = found->second;
  check_components(components, c.output_count() - first_output, std::ssize(tuple));
  for (int output = first_output; output < c.output_count(); ++output) {
    const int64_t component = components[output - first_output];
    const Tensor& value = tuple[component];
    if (!value.valid()) throw InvalidArgument("index {} of key {} has already been taken", component, key);
    if (value.dtype() != c.output_dtype(output)) {
      throw InvalidArgument("component {} holds {}, not {}", component, value.dtype(), c.output_dtype(output));
    }
    c.set_output(output, value);
  }
  if (access == Access::peek) return;
  for (const int64_t component : components) area.bytes -= bytes_of(std::exchange(tuple[component], {}));
  if (std::ranges::none_of(tuple, &Tensor::valid)) area.whole.erase(found);
  c.resources().notify();
}

void stage(Area& area, const Attrs&, KernelContext& c) {
  const int64_t key = area.whole.empty() ? 0 : area.whole.rbegin()->first + 1;
  put(area, c, key, all_components(c.input_count()), c.input_count());
}

/// For a plain area, whose keys have no gaps.
void get_at(Area& area, KernelContext& c, int64_t index, Access access) {
  if (index < 0) throw InvalidArgument("index {} must not be negative", index);
  if (area.whole.empty()) return c.suspend();
  const auto& [first_key, tuple] = *area.whole.begin();
  if (std::ssize(tuple) != c.output_count()) {
    throw InvalidArgument("the area's tuples have {} components, not {}", tuple.size(), c.output_count());
  }
  get(area, c, first_key + index, all_components(c.output_count()), access);
}

void unstage(Area& area, const Attrs&, KernelContext& c) { get_at(area, c, 0, Access::take); }

void peek(Area& area, const Attrs&, KernelContext& c) { get_at(area, c, c.input(0).as_index(), Access::peek); }

void stage_under_key(Area& area, const Attrs& attrs, KernelContext& c) {
  const int64_t width = std::ssize(attrs.get<std::vector<DType>>("dtypes"));
  const Dims components = c.input(1).as_indices();
  check_components(components, c.input_count() - 2, width);
  put(area, c, c.input(0).as_index(), components, width);
}

template <Access How>
void get_by_key(Area& area, const Attrs&, KernelContext& c) {
  get(area, c, c.input(0).as_index(), c.input(1).as_indices(), How);
}

void take_lowest(Area& area, const Attrs&, KernelContext& c) {
  if (area.whole.empty()) return c.suspend();
  const int64_t key = area.whole.begin()->first;
  c.set_output(0, scalar(key));
  get(area, c, key, c.input(0).as_indices(), Access::take, 1);
}

void size(Area& area, const Attrs&, KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(area.whole.size())));
}

void incomplete_size(Area& area, const Attrs&, KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(area.incomplete.size())));
}

void clear(Area& area, const Attrs&, KernelContext& c) {
  if (area.whole.empty() && area.incomplete.empty()) return;
  area.whole.clear();
  area.incomplete.clear();
  area.bytes = 0;
  c.resources().notify();
}

using Use = void (*)(Area&, const Attrs&, KernelContext&);

Kernel area_kernel(const Attrs& attrs, std::string_view kind, Use use) {
  const Area::Limits limits{attrs.get<int64_t>("capacity"), attrs.get<int64_t>("memory_limit")};
  return [attrs, limits, use, name = ObjectName(kind, attrs, false)](KernelContext& c) {
    auto& area = static_cast<Area&>(*name.find(c, [&] { return std::make_shared<Area>(limits); }));
    const std::scoped_lock lock(area.mutex);
    use(area, attrs, c);
  };
}

std::string_view kind_of(std::string_view op) {
  if (op.starts_with("OrderedMap")) return "ordered staging map";
  return op.starts_with("Map") ? "staging map" : "staging area";
}

void key_rule(ShapeContext& c) {
  if (const int64_t count = c.shape(0).size(); count != unknown && count != 1) {
    throw InvalidArgument("the key must be a scalar, but its shape is {}", c.shape(0));
  }
}

void gives_scalar(ShapeContext& c) { c.set_output(0, {}); }

}  // namespace

OpTable staging_ops() {
  OpTable table;
  const auto add = [&](std::initializer_list<std::string_view> names, void (*rule)(ShapeContext&), Use use,
                       OpTraits traits = {}) {
    for (const std::string_view name : names) {
      table.push_back({.name = name,
                       .shape = rule,
                       .kernel = [=](const Attrs& attrs) { return area_kernel(attrs, kind_of(name), use); },
                       .gradient = no_gradient,
                       .traits = traits});
    }
  };
  constexpr OpTraits blocking{.blocks = true};
  add({"Stage"}, nullptr, stage, blocking);
  add({"Unstage"}, nullptr, unstage, blocking);
  add({"StagePeek"}, [](ShapeContext& c) { c.with_rank(0, 0, "index"); }, peek, blocking);
  add({"MapStage", "OrderedMapStage"}, key_rule, stage_under_key, blocking);
  add({"MapPeek", "OrderedMapPeek"}, key_rule, get_by_key<Access::peek>, blocking);
  add({"MapUnstage", "OrderedMapUnstage"}, key_rule, get_by_key<Access::take>, blocking);
  add({"MapUnstageNoKey", "OrderedMapUnstageNoKey"}, gives_scalar, take_lowest, blocking);
  add({"StageSize", "MapSize", "OrderedMapSize"}, gives_scalar, size);
  add({"MapIncompleteSize", "OrderedMapIncompleteSize"}, gives_scalar, incomplete_size);
  add({"StageClear", "MapClear", "OrderedMapClear"}, nullptr, clear);
  return table;
}

}  // namespace runnel
