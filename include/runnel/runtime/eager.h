#pragma once

#include <memory>
#include <string>

#include "runnel/graph/environment.h"

namespace runnel {

class Device;
struct Host;

/// Options of an `Eager`.
struct EagerOptions {
  /// The caller counts as one. 0 means one for each CPU that the process may use.
  int threads = 0;
  /// The rest are as in `SessionOptions`. With a GPU, ops only queue their work, and results stay there until they are
  /// looked at: see docs/gpu.md.
  std::string device = "cpu";
  bool allow_tf32 = false;
  DType precision = DType::float32;
  bool log_placement = false;
  std::shared_ptr<Device> custom_device;
};

/// Runs each op at once. Any thread may use it.
class Eager final : public Environment {
 public:
  explicit Eager(const EagerOptions& options = {});
  ~Eager() override;

  Results apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) override;
  /// Shares the elements of `value`, with no copy.
  AnyOperand constant(Tensor value) override;
  bool is_eager() const override { return true; }

 private:
  friend const std::shared_ptr<Host>& host_of(const Eager& eager);

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace runnel
