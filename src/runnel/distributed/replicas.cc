#include "runnel/distributed/replicas.h"

#include <algorithm>
#include <ranges>

#include "runnel/distributed/buckets.h"
#include "runnel/distributed/host_values.h"
#include "runnel/distributed/shares.h"
#include "runnel/functions/clipping.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"
#include "runnel/variables/store_state.h"

namespace runnel::distributed {
namespace {

struct OpenShare {
  AnyOperand share;
  bool binds_optimizers;
};

thread_local std::vector<OpenShare> open_shares;

bool reaches(const OpenShare& open, Scope scope) {
  return lead_to_same_place(open.share.environment(), scope.environment());
}

void check_same_variables(const std::vector<AnyVariable>& variables) {
  std::string lines;
  for (const AnyVariable& variable : variables) {
    const std::optional<VariablePart>& part = variable.role().part;
    const Shape& shape = part && part->is_shard ? part->whole_shape : variable.shape();
    lines += fmt::format("variable '{}' of {}{}\n", variable.name(), variable.dtype(), shape);
  }
  check_alike("the ranks' models differ", lines, "Every rank must build the same model.");
}

/// Each can be made into the later ones.
enum class Form : uint8_t { none, sparse, dense };

struct Sending {
  size_t variable;
  Form form;
  double turn;
};

/// A graph's gradients are computed in the order in which they were built. A tape's are all there already.
std::vector<double> turns_of(std::span<const Gradient> gradients) {
  std::vector<double> ids;
  for (const Gradient& gradient : gradients) {
    const AnyOperand dense = gradient.is_sparse() ? AnyOperand() : gradient.dense();
    ids.push_back(dense.valid() && !dense.is_eager() ? dense.endpoint().node->id : 0);
  }
  return ids;
}

/// The form in which all ranks will send each gradient, in the order of the backward pass.
std::vector<Sending> agree_on_sending(std::span<const Gradient> gradients) {
  std::vector<double> own = turns_of(gradients);
  for (const Gradient& gradient : gradients) {
    const Form form = !gradient.valid() ? Form::none : gradient.is_sparse() ? Form::sparse : Form::dense;
    own.push_back(static_cast<int>(form));
  }
  const std::vector<double> agreed = combine_numbers(own, Combine::max);
  std::vector<Sending> plan;
  for (size_t i = 0; i < gradients.size(); ++i) {
    plan.push_back({i, static_cast<Form>(static_cast<int>(agreed[gradients.size() + i])), agreed[i]});
  }
  std::ranges::stable_sort(plan, {}, &Sending::turn);
  return plan;
}

AnyOperand dense_or_zeros(const Gradient& gradient, const AnyVariable& variable) {
  if (!gradient.valid()) return zeros_like(variable.read());
  // Buckets go by static shapes, which must so be the same on all ranks.
  return with_shape(gradient.dense(), variable.shape());
}

IndexedSlices slices_or_none(const Gradient& gradient, const AnyVariable& variable) {
  if (gradient.valid()) return gradient.slices();
  const AnyOperand no_rows = constant(variable.scope(), Tensor::zeros(DType::int64, {0}));
  return {variable.gather(no_rows), no_rows, variable_shape<int64_t>(variable.handle())};
}

/// A rank that has no examples names no rows, or a lazy optimizer would step them.
Gradient average_rows(const Gradient& gradient, const AnyVariable& variable, const AnyOperand& share) {
  const IndexedSlices own = sum_repeated_rows(slices_or_none(gradient, variable));
  const AnyOperand rows =
      with_shape(own.values, concatenate({unknown}, variable.shape().slice(1, variable.shape().rank())));
  return IndexedSlices{cast_to(all_gather(unless_idle(weighted(rows, share), share)), variable.dtype()),
                       all_gather(unless_idle(own.indices, share)), own.dense_shape};
}

Operation assign_all(Scope scope, const std::vector<AnyVariable>& variables, const Operands& values) {
  std::vector<NodeRef> assignments;
  for (size_t i = 0; i < variables.size(); ++i) {
    assignments.emplace_back(variables[i].assign(cast_to(values[i], variables[i].dtype())));
  }
  return run_after(scope, assignments);
}

}  // namespace

BatchShare::BatchShare(const AnyOperand& examples) {
  if (!(integers | floats).contains(examples.dtype()) || !examples.shape().compatible_with({})) {
    throw InvalidArgument("a count of examples must be a real scalar, not {}{}", examples.dtype(), examples.shape());
  }
  const AnyOperand own = stop_gradient(cast_to(examples, DType::float64));
  open_shares.push_back({math::div_no_nan(own, all_reduce(own)), false});
}

BatchShare::~BatchShare() { open_shares.pop_back(); }

AnyOperand BatchShare::current(Scope scope) {
  for (const OpenShare& open : std::views::reverse(open_shares)) {
    if (reaches(open, scope)) return open.share;
  }
  return constant(scope, 1.0 / rank_count());
}

SharedStep::SharedStep(const AnyOperand& share) { open_shares.push_back({share, true}); }

SharedStep::~SharedStep() { open_shares.pop_back(); }

bool SharedStep::is_open(Scope scope) {
  return std::ranges::any_of(open_shares,
                             [&](const OpenShare& open) { return open.binds_optimizers && reaches(open, scope); });
}

AnyOperand weighted(const AnyOperand& x, const AnyOperand& share) {
  const AnyOperand wide = widened(x);
  return math::mul_no_nan(wide, cast_to(share, wide.dtype()));
}

AnyOperand unless_idle(const AnyOperand& x, const AnyOperand& share) {
  return x[Slice{0, size_along(x, 0) * cast_to(share > 0, DType::int32)}];
}

std::vector<AnyOperand> sum_in_buckets(std::span<const AnyOperand> values, const AveragingOptions& options) {
  return in_buckets(values, options.bucket_bytes, [](const AnyOperand& bucket) { return all_reduce(bucket); });
}

std::vector<Gradient> average_gradients(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables,
                                        AveragingOptions options) {
  if (gradients.size() != variables.size()) {
    throw InvalidArgument("there are {} gradients for {} variables", gradients.size(), variables.size());
  }
  check_same_variables(variables);
  if (variables.empty()) return {};
  const NameScope name(variables[0].scope(), "average_gradients");
  const AnyOperand share = BatchShare::current(variables[0].scope());
  std::vector<Gradient> averages(gradients.begin(), gradients.end());
  std::vector<size_t> dense_ones;
  std::vector<size_t> sparse_ones;
  Operands terms;
  for (const auto& [i, form, turn] : agree_on_sending(gradients)) {
    // A shard's look-ups have brought it the gradients of all the ranks already.
    if (form == Form::none || is_shard(variables[i])) continue;
    if (form == Form::sparse) {
      sparse_ones.push_back(i);
    } else {
      dense_ones.push_back(i);
      terms.push_back(weighted(dense_or_zeros(gradients[i], variables[i]), share));
    }
  }
  const Operands sums = sum_in_buckets(terms, options);
  for (size_t i = 0; i < sums.size(); ++i) averages[dense_ones[i]] = cast_to(sums[i], variables[dense_ones[i]].dtype());
  // These go last, since tables are usually a model's first layers.
  for (const size_t i : sparse_ones) averages[i] = average_rows(gradients[i], variables[i], share);
  return averages;
}

Operation average_variables(Scope scope, const std::vector<AnyVariable>& variables) {
  const NameScope name(scope, "average_variables");
  std::vector<AnyVariable> replicas = variables;
  std::erase_if(replicas, is_shard);
  if (replicas.empty()) return run_after(scope, {});
  const AnyOperand share = BatchShare::current(scope);
  Operands values;
  Operands terms;
  for (const AnyVariable& variable : replicas) {
    terms.push_back(weighted(values.emplace_back(widened(variable.read())), share));
  }
  // If no rank has examples, the sums are zeros. This tells so, and has a type that travels with them.
  terms.push_back(cast_to(share, terms.back().dtype()));
  const Operands sums = sum_in_buckets(terms);
  const AnyOperand has_examples = math::abs(sums.back()) > 0;
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = apply_op("SelectV2", {has_examples, sums[i], values[i]}).outputs[0];
  }
  return assign_all(scope, replicas, values);
}

Operation broadcast_variables(Scope scope, std::vector<AnyVariable> variables) {
  check_same_variables(variables);
  std::erase_if(variables, [](const AnyVariable& variable) {
    const DType dtype = variable.dtype();
    return is_shard(variable) || !((integers | floats | complexes).contains(dtype) || dtype == DType::boolean);
  });
  const NameScope name(scope, "broadcast_variables");
  Operands values;
  for (const AnyVariable& variable : variables) values.push_back(variable.read());
  const auto from_chief = [](const AnyOperand& bucket) { return broadcast(bucket); };
  return assign_all(scope, variables, in_buckets(values, AveragingOptions().bucket_bytes, from_chief));
}

}  // namespace runnel::distributed
