#include "support/op_testing.h"

#include "runnel/base/function_ref.h"
#include "runnel/compute/instruction_set.h"
#include "support/fed_graph.h"
#include "support/host_device.h"

namespace runnel::op_testing {
namespace {

using Check = FunctionRef<void(FunctionRef<std::vector<Tensor>()> run)>;

std::vector<Tensor> run_eagerly(const Case& test, const std::shared_ptr<Device>& device) {
  Eager eager({.custom_device = device});
  std::vector<AnyOperand> inputs;
  for (const Tensor& value : test.inputs) inputs.push_back(eager.constant(value));
  std::vector<Tensor> results;
  for (const AnyOperand& output : test.function(eager, inputs)) results.push_back(output.tensor());
  return results;
}

std::vector<Tensor> run_graph(const Case& test, GraphMode mode, const std::shared_ptr<Device>& device) {
  const FedGraph fed(test, mode.knows_shapes);
  Session session(fed.graph, {.optimize = mode.optimize, .custom_device = device});
  std::vector<Tensor> results = fed.run(session, test.inputs, fed.outputs);
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(fed.outputs[i].shape().compatible_with(results[i].shape()))
        << "the graph inferred " << fed.outputs[i] << ", but the result is " << results[i];
  }
  return results;
}

/// Hands `check` each way of running the case, until one fails. The rest would say the same.
bool passes_in_each_mode(const Case& test, Check check, const std::shared_ptr<Device>& device = nullptr) {
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  const int earlier_failures = result.total_part_count();
  {
    SCOPED_TRACE("eagerly");
    check([&] { return run_eagerly(test, device); });
  }
  for (const GraphMode mode : graph_modes) {
    if (result.total_part_count() > earlier_failures) return false;
    SCOPED_TRACE(to_string(mode));
    check([&] { return run_graph(test, mode, device); });
  }
  return result.total_part_count() == earlier_failures;
}

void check_with_device(const Case& test, Check check) {
  SCOPED_TRACE("with a device");
  passes_in_each_mode(test, check, device_for_tests());
}

void check_results(const Case& test, const std::vector<Tensor>& results) {
  ASSERT_EQ(results.size(), test.expected.size());
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_TRUE(is_near(results[i], test.expected[i], test.tolerance)) << "in output " << i;
  }
}

}  // namespace

void check_op(const Case& test) {
  SCOPED_TRACE(to_string(test));
  std::vector<Tensor> originals;
  for (const Tensor& input : test.inputs) originals.push_back(input.copy());
  const auto check = [&](auto run) {
    try {
      check_results(test, run());
    } catch (const Error& error) {
      ADD_FAILURE() << "it threw " << error.what();
    }
    EXPECT_TRUE(std::ranges::equal(test.inputs, originals, identical)) << "it changed an input";
  };
  for (const InstructionSet& set : available_instruction_sets()) {
    SCOPED_TRACE("on " + set.name);
    const ForceInstructionSet force(set);
    if (!passes_in_each_mode(test, check)) return;
  }
  check_with_device(test, check);
}

void check_error(const Case& test, Code code, std::string_view text) {
  SCOPED_TRACE(to_string(test));
  const auto check = [&](auto run) { expect_throws([&] { run(); }, code, text); };
  if (passes_in_each_mode(test, check)) check_with_device(test, check);
}

}  // namespace runnel::op_testing
