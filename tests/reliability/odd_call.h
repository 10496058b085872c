#pragma once

// Calls of any op, made from its signature alone and then changed a little at a time.

#include <map>
#include <memory>
#include <unordered_map>

#include "reliability/odd_values.h"
#include "runnel/graph/graph.h"

namespace runnel {

struct Call;

/// An output of an earlier call, as it is after another one has used it.
struct Handle {
  std::shared_ptr<const Call> maker;
  int output = 0;
  std::shared_ptr<const Call> last_use;
};

/// For a ref or a resource, a value stands for a variable that holds it.
struct Argument {
  Tensor value;
  Handle handle;
};

struct Call {
  const Op* op = nullptr;
  Shape theme;
  Attrs attrs;
  /// For each input of the signature.
  std::vector<std::vector<Argument>> inputs;
  /// If not null, it has functions that the attributes may name.
  std::shared_ptr<const Graph> library;
};

/// The call, after those that it needs, a line each.
std::string to_string(const Call& call);

bool is_handle(DType dtype);

class CallMaker {
 public:
  explicit CallMaker(uint64_t seed) : dice_(seed) {}

  Call fresh(const Op& op);
  /// Mostly changes what `error` names, if it names anything.
  Call changed(Call call, std::string_view error);
  /// Lets later calls take the resources and variants that this one, which succeeded, made or used.
  void keep_handles(const Call& call);

  Dice& dice() { return dice_; }

 private:
  void change_input(Call& call, size_t input);
  void change_attribute(Call& call, const AttrDef& def);
  void change_size(Call& call);
  void fit_inputs(Call& call);
  Argument argument(const Call& call, const ArgDef& def, DType dtype, const Shape& shape);
  Handle likely_handle(const std::string& user, DType dtype);

  Dice dice_;
  /// By their type, and the op that made them.
  std::map<DType, std::map<std::string, std::vector<Handle>>> handles_;
  std::unordered_map<std::string, int64_t> shared_words_;
};

}  // namespace runnel
