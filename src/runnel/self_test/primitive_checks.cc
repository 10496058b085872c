#include <cstring>

#include "runnel/base/memory.h"
#include "runnel/self_test/checks.h"

namespace runnel {

void compare_with_cpu(const PrimitiveCase& sample, const Step& step, Device& device) {
  std::vector<Device::Memory> memory;
  const auto upload = [&](const void* data, size_t bytes) {
    device.copy_now(memory.emplace_back(device.allocate(bytes)).get(), data, bytes);
    return memory.back().get();
  };
  std::vector<const void*> host_inputs;
  std::vector<const void*> inputs;
  for (const Tensor& input : sample.inputs) {
    host_inputs.push_back(input.data());
    inputs.push_back(upload(input.data(), input.byte_size()));
  }
  ScratchBuffer scratch;
  if (step.packing) {
    std::byte* packed = scratch.reserve(step.packing->bytes);
    step.packing->pack(host_inputs[1], packed, ThreadPool::serial());
    if (step.packing->needs_original) inputs.push_back(inputs[1]);
    inputs[1] = upload(packed, step.packing->bytes);
  }
  std::vector<Tensor> expected;
  std::vector<void*> host_outputs;
  std::vector<void*> outputs;
  for (const Tensor& output : sample.outputs) {
    host_outputs.push_back(expected.emplace_back(output.dtype(), output.shape()).data());
    outputs.push_back(upload(std::memset(host_outputs.back(), 0x7b, output.byte_size()), output.byte_size()));
  }
  const Step on_cpu = prepare_primitive(sample.primitive, {});
  on_cpu.run({host_inputs, host_outputs, scratch.reserve(on_cpu.scratch_bytes), ThreadPool::serial()});

  const Device::Memory device_scratch = step.scratch_bytes > 0 ? device.allocate(step.scratch_bytes) : nullptr;
  step.run({inputs, outputs, device_scratch.get(), ThreadPool::serial()});
  device.synchronize();
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor actual(expected[i].dtype(), expected[i].shape());
    device.copy_now(actual.data(), outputs[i], actual.byte_size());
    if (const std::optional<std::string> difference = find_difference(actual, expected[i], sample.tolerance)) {
      throw Internal("in output {}, {}", i, *difference);
    }
  }
}

std::vector<DeviceCheck> primitive_checks() {
  std::vector<DeviceCheck> checks;
  const auto add = [&](const char* group, const std::vector<PrimitiveCase>& cases, StepOptions options = {}) {
    for (const PrimitiveCase& sample : cases) {
      const auto run = [=](const std::shared_ptr<Device>& device) {
        const std::optional<Step> step = device->prepare(sample.primitive, options);
        if (step) compare_with_cpu(sample, *step, *device);
        return step.has_value();
      };
      checks.push_back({group, sample.name, run});
    }
  };
  add("elementwise", map_cases());
  add("reductions", reduction_cases());
  add("copies", moving_cases());
  add("gathers, scatters", row_cases());
  add("random numbers", random_cases());
  add("pooling", pool_cases());
  add("softmax", softmax_cases());
  add("products", matmul_cases());
  add("convolutions", conv_cases());
  add("convolutions", conv_cases(), {.steady_weights = true});
  add("full float32", full_precision_cases());
  return checks;
}

std::vector<DeviceCheck> tf32_checks() {
  std::vector<DeviceCheck> checks = primitive_checks();
  std::erase_if(checks,
                [](const DeviceCheck& check) { return check.group != "products" && check.group != "convolutions"; });
  for (DeviceCheck& check : checks) check.group = "TF32";
  return checks;
}

}  // namespace runnel
