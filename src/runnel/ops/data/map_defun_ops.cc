// MapDefun, which calls a function on each row of its arguments.

#include "runnel/ops/data/stacker.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

// About what the smallest function costs to call.
constexpr int64_t call_cycles = 2000;

void map_defun_rule(ShapeContext& c) {
  int64_t rows = unknown;
  for (int i = 0; i < std::ssize(c.attr<std::vector<DType>>("Targuments")); ++i) {
    const Shape& shape = c.with_min_rank(i, 1, "each argument");
    if (!shape.has_rank() || shape[0] == unknown) continue;
    if (rows != unknown && rows != shape[0]) {
      throw InvalidArgument("every argument must have as many rows, but they have {} and {}", rows, shape[0]);
    }
    rows = shape[0];
  }
  const std::vector<TensorSpec> specs = declared_specs(c.attrs());
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, concatenate({rows}, specs[i].shape));
}

/// The results for each row.
std::vector<Element> call_on_rows(const Arguments& a, const Element& wholes, int64_t rows) {
  Context context = a.context();
  const BoundFunction f(context, a.function("f", "captured_inputs"));
  std::vector<Element> results(rows);
  const auto call = [&](int64_t begin, int64_t end) {
    Context own = context;
    own.caller.works_alone |= end - begin < rows;
    for (int64_t row = begin; row < end; ++row) {
      take_row(wholes, row, results[row]);
      f.apply(own, results[row]);
      check_fits(results[row], a.specs);
    }
  };
  if (a.has_effects()) {
    call(0, rows);
  } else {
    a.kernel().pool().for_ranges(rows, call_cycles + wholes[0].size() / rows, call);
  }
  return results;
}

void map_defun(Arguments& a) {
  const Element wholes = a.element("arguments");
  const int64_t rows = common_rows(wholes);
  Element outputs;
  if (rows == 0) {
    for (const TensorSpec& spec : a.specs) outputs.push_back(empty_batch(spec.dtype, concatenate({0}, spec.shape)));
  } else {
    Stacker stacker(rows);
    for (Element& result : call_on_rows(a, wholes, rows)) stacker.add(result);
    outputs = stacker.finish();
  }
  for (int i = 0; i < std::ssize(outputs); ++i) a.kernel().set_output(i, std::move(outputs[i]));
}

}  // namespace
}  // namespace datasets

OpTable map_defun_ops() { return {datasets::data_op("MapDefun", datasets::map_defun_rule, datasets::map_defun)}; }

}  // namespace runnel
