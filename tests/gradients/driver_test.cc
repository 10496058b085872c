// Checks the rows of table.h. There is one test for each op of each family.

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>

#include "gradients/table.h"
#include "runnel/autodiff/op_gradients.h"
#include "runnel/autodiff/tape.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/differences.h"
#include "support/host_device.h"

namespace runnel::gradient_table {
namespace {

using Tensors = std::vector<Tensor>;

constexpr DTypeSet single_types = DType::float32 | DType::complex64;
constexpr DTypeSet smooth_types = single_types | DType::float64 | DType::complex128;

enum class Mode { eager, known_shapes, unknown_shapes, unoptimized, eager_with_device, with_device };

bool is_eager(Mode mode) { return mode == Mode::eager || mode == Mode::eager_with_device; }

const char* describe(Mode mode) {
  constexpr std::array names{"on a tape",
                             "in a graph with known shapes",
                             "in a graph with unknown shapes",
                             "in a graph that is not optimized",
                             "on a tape with a device",
                             "in a graph with a device"};
  return names[static_cast<int>(mode)];
}

/// The places of the smooth tensors, unless some are `chosen`.
std::vector<int> places_of(const Tensors& tensors, std::vector<int> chosen) {
  if (!chosen.empty()) return chosen;
  for (int i = 0; i < std::ssize(tensors); ++i) {
    if (smooth_types.contains(tensors[i].dtype())) chosen.push_back(i);
  }
  return chosen;
}

Operands pick(const Operands& operands, const std::vector<int>& places) {
  Operands picked;
  for (const int place : places) picked.push_back(operands.at(place));
  return picked;
}

AnyOperand hermitian_part(const AnyOperand& matrices, int rank) {
  std::vector<int32_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  const AnyOperand mirrored = op("Transpose", {matrices, order});
  return (matrices + (complexes.contains(matrices.dtype()) ? op("Conj", {mirrored}) : mirrored)) * 0.5;
}

/// A row's inputs at one point, in an environment of their own.
class Trial {
 public:
  Trial(const Row& row, const Tensors& point, Mode mode) : row_(row), mode_(mode) {
    for (size_t i = 0; i < point.size(); ++i) {
      const Input::Kind kind = row.inputs[i].kind;
      const bool is_variable = kind == Input::Kind::variable || kind == Input::Kind::ref;
      sources_.push_back(is_variable ? new_variable(point[i], kind == Input::Kind::ref) : fed(point[i]));
    }
  }

  const Operands& sources() const { return sources_; }
  Environment& environment() { return is_eager(mode_) ? static_cast<Environment&>(eager_) : graph_; }

  Operands apply(const RowFunction& function) const {
    Operands arguments = sources_;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Input& input = row_.inputs[i];
      if (input.kind == Input::Kind::symmetric) arguments[i] = hermitian_part(arguments[i], input.value.rank());
    }
    return function(arguments).operands;
  }

  Operands constants(const Tensors& tensors) {
    Operands operands;
    for (const Tensor& value : tensors) operands.push_back(environment().constant(value));
    return operands;
  }

  Tensors values(const Operands& operands) {
    Tensors found;
    std::vector<Endpoint> fetches;
    for (const AnyOperand& operand : operands) {
      operand.is_eager() ? found.push_back(operand.tensor().copy()) : fetches.push_back(operand.endpoint());
    }
    if (is_eager(mode_)) return found;
    Session session(graph_, {.threads = 1, .optimize = mode_ != Mode::unoptimized, .custom_device = device_});
    if (!initializers_.empty()) session.run(feeds_, {}, initializers_);
    return session.run(feeds_, fetches);
  }

 private:
  Shape stated_shape(const Tensor& value) const {
    return mode_ == Mode::unknown_shapes ? Shape::unknown_rank() : value.shape();
  }

  AnyOperand fed(const Tensor& value) {
    if (is_eager(mode_)) return eager_.constant(value.copy());
    AnyOperand input = placeholder(graph_, fmt::format("input{}", sources_.size()), value.dtype(), stated_shape(value));
    feeds_.emplace_back(input, value);
    return input;
  }

  AnyOperand new_variable(const Tensor& value, bool is_ref) {
    const Attrs attrs{{"dtype", value.dtype()},
                      {"shape", stated_shape(value)},
                      {"shared_name", fmt::format("variable{}", sources_.size())}};
    const Attrs any_shape{{"validate_shape", false}};
    AnyOperand handle = apply_op(environment(), is_ref ? "VariableV2" : "VarHandleOp", {}, attrs).outputs[0];
    initializers_.push_back(
        apply_op(is_ref ? "Assign" : "AssignVariableOp", {handle, fed(value)}, any_shape).operation.node());
    return handle;
  }

  const Row& row_;
  Mode mode_;
  std::shared_ptr<Device> device_ = mode_ >= Mode::eager_with_device ? device_for_tests() : nullptr;
  Eager eager_{{.threads = 1, .custom_device = device_}};
  Graph graph_;
  Operands sources_;
  std::vector<Feed> feeds_;
  std::vector<const Node*> initializers_;
};

/// Notes which of a row's ops have been differentiated.
class Witness {
 public:
  explicit Witness(const Row& row) : unseen_(row.op_names.begin(), row.op_names.end()) {
    for (const std::string& name : row.op_names) {
      const GradientFunction function = gradient_function(op_named(name));
      if (!function) continue;
      guards_.emplace_front(name, [this, name, function](GradientContext& g) {
        unseen_.erase(name);
        function(g);
      });
    }
  }

  const std::set<std::string>& unseen() const { return unseen_; }

 private:
  std::set<std::string> unseen_;
  std::deque<GradientOverride> guards_;  // The newest is first, and so is destroyed first.
};

/// Compares gradients of the sum of a row's outputs under random weights. Unequal weights expose a gradient that sends
/// the right amounts to the wrong places.
class RowCheck {
 public:
  explicit RowCheck(const Row& row) : row_(row), is_single_(row.is_single) {
    for (const Input& input : row.inputs) point_.push_back(input.value.copy());
    outputs_ = evaluate(row.function);
    xs_ = places_of(point_, row.differentiated);
    ys_ = places_of(outputs_, row.weighted);
    if (xs_.empty() || ys_.empty()) throw InvalidArgument("no input, or no output, is of single or double precision");
    for (const Tensor& output : outputs_) {
      const bool is_weighted = std::ranges::count(ys_, std::ssize(weights_)) > 0;
      weights_.push_back(is_weighted ? random_tensor(output.dtype(), output.shape(), weights_.size() + 1)
                                     : Tensor::zeros(output.dtype(), output.shape()));
    }
    for (const int x : xs_) is_single_ |= single_types.contains(point_.at(x).dtype());
    for (const int y : ys_) is_single_ |= single_types.contains(outputs_.at(y).dtype());
  }

  void run() {
    const Tensors expected = row_.expected_gradients ? given_gradients() : differences();
    ASSERT_EQ(expected.size(), xs_.size()) << "the reference must give one gradient for each differentiated input";
    const Tolerance tolerance = difference_tolerance(is_single_);
    for (const Mode mode : {Mode::eager, Mode::known_shapes, Mode::unknown_shapes, Mode::unoptimized,
                            Mode::eager_with_device, Mode::with_device}) {
      if (is_eager(mode) && !row_.runs_eagerly) continue;
      SCOPED_TRACE(describe(mode));
      const Witness witness(row_);
      Tensors actual;
      ASSERT_NO_THROW(actual = computed_gradients(mode));
      // Eager control flow is plain C++, and has no op to differentiate.
      const bool is_op = !is_eager(mode) || !op_named(row_.op_names[0]).spec.traits.is_structure;
      ASSERT_TRUE(!is_op || witness.unseen().empty())
          << "the gradient of " << *witness.unseen().begin() << " never ran";
      for (size_t i = 0; i < xs_.size(); ++i) {
        ASSERT_TRUE(is_near(actual[i], expected[i], tolerance)) << "for input " << xs_[i];
      }
    }
  }

 private:
  Tensors evaluate(const RowFunction& function) const {
    Trial trial(row_, point_, row_.runs_eagerly ? Mode::eager : Mode::unoptimized);
    return trial.values(trial.apply(function));
  }

  double weighted_sum() const {
    const Tensors outputs = evaluate(row_.stand_in ? row_.stand_in : row_.function);
    double total = 0;
    for (const int y : ys_) {
      if (outputs.at(y).shape() != weights_[y].shape()) throw InvalidArgument("a small step changed an output's shape");
      const std::vector<double> elements = as_doubles(outputs[y]);
      total = std::inner_product(elements.begin(), elements.end(), as_doubles(weights_[y]).begin(), total);
    }
    return total;
  }

  Tensors differences() const {
    Tensors slopes;
    for (const int x : xs_)
      slopes.push_back(central_differences(point_[x], is_single_, [&] { return weighted_sum(); }));
    return slopes;
  }

  Tensors given_gradients() const {
    Trial trial(row_, point_, Mode::eager);
    return trial.values(
        row_.expected_gradients(trial.sources(), trial.constants(outputs_), trial.constants(weights_)).operands);
  }

  Tensors computed_gradients(Mode mode) const {
    Trial trial(row_, point_, mode);
    const Operands xs = pick(trial.sources(), xs_);
    const Operands dys = pick(trial.constants(weights_), ys_);
    Operands dxs;
    if (is_eager(mode)) {
      Tape tape;
      for (const AnyOperand& x : xs) tape.watch(x);
      dxs = tape.gradient(pick(trial.apply(row_.function), ys_), xs, dys);
    } else {
      dxs = gradients(pick(trial.apply(row_.function), ys_), xs, dys);
    }
    for (size_t i = 0; i < dxs.size(); ++i) {
      const Tensor& x = point_[xs_[i]];
      if (!dxs[i].valid()) dxs[i] = trial.environment().constant(Tensor::zeros(x.dtype(), x.shape()));
    }
    return trial.values(dxs);
  }

  const Row& row_;
  bool is_single_;
  Tensors point_;
  Tensors outputs_;
  Tensors weights_;  // One for each output.
  std::vector<int> xs_;
  std::vector<int> ys_;
};

class RowsOfAnOp : public testing::Test {
 public:
  explicit RowsOfAnOp(std::vector<const Row*> rows) : rows_(std::move(rows)) {}

  void TestBody() override {
    for (size_t i = 0; i < rows_.size(); ++i) {
      SCOPED_TRACE(fmt::format("in row {} of {} for this op", i + 1, rows_.size()));
      EXPECT_NO_THROW(RowCheck(*rows_[i]).run());
    }
  }

 private:
  std::vector<const Row*> rows_;
};

void register_rows() {
  std::map<std::pair<std::string, std::string>, std::vector<const Row*>> tests;
  for (const Row* row : all_rows()) tests[{row->family, row->op_names[0]}].push_back(row);
  for (const auto& test : tests) {
    testing::RegisterTest(test.first.first.c_str(), test.first.second.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [rows = test.second] { return new RowsOfAnOp(rows); });
  }
}

TEST(Table, HasARowForEachGradient) {
  std::set<std::string> covered;
  for (const Row* row : all_rows()) covered.insert(row->op_names.begin(), row->op_names.end());
  covered.insert("PreventGradient");  // Its gradient is an error, and tests/ops/array checks that.
  std::string missing;
  for (int index = 0; index < op_count(); ++index) {
    if (has_gradient(op_at(index)) && !covered.contains(op_at(index).name())) missing += " " + op_at(index).name();
  }
  EXPECT_TRUE(missing.empty()) << "these ops have a gradient and no row:" << missing;
}

}  // namespace
}  // namespace runnel::gradient_table

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  runnel::gradient_table::register_rows();
  return RUN_ALL_TESTS();
}
