#include "runnel/self_test/primitive_cases.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runnel/compute/expr_functions.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

using enum DType;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Whole numbers from -2 to 2, or from 0 to 4, so that no order of summing rounds.
Tensor whole_numbers(DType dtype, const Shape& shape, uint64_t seed) {
  const bool is_signed = !(unsigned_integers | boolean).contains(dtype);
  const Tensor drawn = random_tensor(int32, shape, seed, is_signed ? -2 : 0, is_signed ? 3 : 5);
  Tensor result(dtype, shape);
  run_primitive(Map{shape, {{int32, dense_layout(shape)}}, {cast(Expr::input(0, int32), dtype)}}, {drawn.data()},
                {result.data()}, ThreadPool::serial());
  return result;
}

PrimitiveCase map_case(std::string name, const Shape& shape, std::vector<Tensor> inputs,
                       std::vector<Expr> (*recipes)(const Expr&, const Expr&)) {
  Map map{.shape = shape, .outputs = recipes(Expr::input(0, inputs[0].dtype()), Expr::input(1, inputs[1].dtype()))};
  for (const Tensor& input : inputs) map.inputs.push_back({input.dtype(), broadcast_strides(input.shape(), shape)});
  std::vector<Tensor> outputs;
  outputs.reserve(map.outputs.size());
  for (const Expr& output : map.outputs) outputs.emplace_back(output.dtype(), shape);
  return {std::move(name), std::move(map), std::move(inputs), std::move(outputs)};
}

std::vector<Expr> arithmetic(const Expr& a, const Expr& b) {
  return {a + b, a - b,  a * b,  max(a, b),           min(a, 1),
          -a,    abs(b), a == b, select(a < b, a, b), a <= b && !(b < 1 || a < 0)};
}

std::vector<Expr> functions(const Expr& a, const Expr& b) {
  std::vector results{a / b,           floor_mod(a, b), floor(a), sqrt(a), exp(a),  log(a),  tanh(a), sigmoid(a),
                      pow(a, b),       round(a),        expm1(a), erfc(a), sin(a),  cos(a),  tan(a),  atan2(a, b),
                      copy_sign(a, b), log1p(a),        asin(a),  acos(a), atan(a), rsqrt(a)};
  if (a.dtype() == float32) results.insert(results.end(), {erf(a), next_after(a, b)});
  return results;
}

std::vector<Expr> bit_operations(const Expr& a, const Expr& b) {
  return {a & b, a | b, a ^ b, a << b, a >> b, count_ones(a)};
}

std::vector<Expr> casts(const Expr& a, const Expr& /*b*/) {
  std::vector<Expr> results;
  for (const DType to : {float32, float64, float16, bfloat16, boolean, int8, uint8, int32, uint32, int64, uint64}) {
    results.push_back(cast(a, to));
  }
  return results;
}

PrimitiveCase reduction_case(ReduceOp op, DType dtype, const Shape& shape, const SmallVector<bool, 8>& axes) {
  const Expr x = Expr::input(0, dtype);
  const Map map{shape, {{dtype, dense_layout(shape)}}, {x == 1, x}, Map::Reduction{op, axes}};
  Dims kept;
  for (int axis = 0; axis < shape.rank(); ++axis) kept.push_back(axes[axis] ? 1 : shape[axis]);
  return {fmt::format("reduction {} of {}{} to {}", static_cast<int>(op), dtype, shape, kept),
          map,
          {whole_numbers(dtype, shape, 1)},
          {Tensor(boolean, shape), Tensor(dtype, kept)}};
}

WindowAxis sliding(int64_t input, int64_t size, int64_t stride = 1, int64_t before = 0, int64_t after = 0,
                   int64_t dilation = 1) {
  return {input, (input + before + after - (size - 1) * dilation - 1) / stride + 1, size, stride, dilation, before};
}

void add_epilogue_inputs(PrimitiveCase& sample, const Epilogue& epilogue, int64_t columns) {
  const Shape whole = sample.outputs[0].shape();
  for (const auto& [is_used, shape] :
       {std::pair(epilogue.scale, Shape{columns}), std::pair(epilogue.bias, Shape{columns}),
        std::pair(epilogue.residual, whole), std::pair(epilogue.gate, whole)}) {
    if (is_used) sample.inputs.push_back(whole_numbers(float32, shape, sample.inputs.size() + 1));
  }
  if (epilogue.bias) sample.inputs[epilogue.scale ? 3 : 2].values<float>()[0] = not_a_number;
}

PrimitiveCase matmul_case(const MatMul& p) {
  const auto factor = [&](const Dims& strides, int64_t size, uint64_t seed) {
    return whole_numbers(p.dtype, {strides.empty() || strides[0] == 0 ? size : p.batch.size() * size}, seed);
  };
  PrimitiveCase sample{
      fmt::format("{} product {} {} {} {} {} {}", p.dtype, p.batch, p.m, p.n, p.k, p.transpose_a, p.transpose_b),
      p,
      {factor(p.a_batch_strides, p.m * p.k, 1), factor(p.b_batch_strides, p.k * p.n, 2)},
      {Tensor(p.dtype, {p.batch.size() * p.m, p.n})}};
  add_epilogue_inputs(sample, p.epilogue, p.n);
  return sample;
}

void add_conv_passes(std::vector<PrimitiveCase>& cases, Conv conv) {
  const Tensor x = whole_numbers(conv.dtype, {conv.batch, input_pixels(conv.window), conv.input_channels}, 1);
  const Tensor y = whole_numbers(conv.dtype, {conv.batch, output_pixels(conv.window), conv.output_channels}, 2);
  const Tensor filter = whole_numbers(conv.dtype, {filter_size(conv)}, 3);
  const auto add = [&](Conv::Pass pass, const Tensor& a, const Tensor& b, const Tensor& result) {
    conv.pass = pass;
    cases.push_back(
        {fmt::format("{} convolution {} of {} to {}", conv.dtype, static_cast<int>(pass), x.shape(), y.shape()),
         conv,
         {a, b},
         {result}});
    add_epilogue_inputs(cases.back(), conv.epilogue, result.shape()[-1]);
  };
  add(Conv::Pass::forward, x, filter, y);
  if (conv.dtype == float64) return;  // cuDNN has no gradients of these with their channels last.
  add(Conv::Pass::input_gradient, y, filter, x);
  conv.epilogue = {};
  add(Conv::Pass::filter_gradient, x, y, filter);
}

constexpr Epilogue everything{true, true, true, Epilogue::Activation::relu6, true};
constexpr Epilogue bias_and_relu{.bias = true, .activation = Epilogue::Activation::relu};

}  // namespace

std::vector<PrimitiveCase> map_cases() {
  std::vector<PrimitiveCase> cases;
  for (const DType dtype : {float32, float64, float16, bfloat16, int8, uint16, int32, int64, uint64}) {
    std::vector<Tensor> inputs{random_tensor(dtype, {3, 1, 7}, 1), random_tensor(dtype, {5, 1}, 2)};
    if (dtype == float32)
      std::ranges::copy(std::array{not_a_number, HUGE_VALF, -3e9F, 1e19F}, inputs[0].values<float>().begin());
    cases.push_back(map_case(fmt::format("arithmetic on {}", dtype), {3, 5, 7}, inputs, arithmetic));
    cases.push_back(map_case(fmt::format("casts of {}", dtype), {3, 5, 7}, inputs, casts));
    cases.push_back(map_case(fmt::format("functions of {}", dtype), {3, 5, 7}, inputs,
                             floats.contains(dtype) ? functions : bit_operations));
  }
  for (const Shape& other : {Shape{}, Shape{64}, Shape{2200, 1}}) {
    cases.push_back(map_case(fmt::format("a large array and {}", other), {2200, 64},
                             {random_tensor(float32, {2200, 64}, 1), random_tensor(float32, other, 2)}, arithmetic));
  }
  return cases;
}

std::vector<PrimitiveCase> reduction_cases() {
  using enum ReduceOp;
  return {reduction_case(sum, float32, {100003}, {true}),
          reduction_case(mean, float32, {20001, 5}, {true, false}),
          reduction_case(sum, float64, {700, 70}, {true, false}),
          reduction_case(max, float32, {9, 100}, {false, true}),
          reduction_case(min, int8, {3, 5, 7}, {true, false, true}),
          reduction_case(mean, int32, {3, 5, 7}, {false, true, false}),
          reduction_case(product, int64, {300, 3}, {false, true}),
          reduction_case(mean, float16, {2, 9000}, {false, true}),
          reduction_case(all, boolean, {40, 3}, {false, true}),
          reduction_case(any, boolean, {2, 40}, {true, false}),
          reduction_case(sum, float32, {1, 5}, {true, false})};
}

std::vector<PrimitiveCase> moving_cases() {
  const auto copy_case = [](DType dtype, const Shape& shape, const Strided& from) {
    return PrimitiveCase{fmt::format("copy to {}", shape),
                         Copy{dtype, shape, from},
                         {random_tensor(dtype, {200000}, 1)},
                         {Tensor(dtype, shape)}};
  };
  const auto concat_case = [](DType dtype, int64_t rows, const Dims& widths) {
    PrimitiveCase sample{fmt::format("joining {} arrays of {}", widths.size(), dtype), Concat{dtype, rows, widths}};
    int64_t total = 0;
    for (const int64_t width : widths) sample.inputs.push_back(random_tensor(dtype, {rows, width}, total += width));
    sample.outputs.emplace_back(dtype, Shape{rows, total});
    return sample;
  };
  return {concat_case(float32, 70, {8, 4, 16}),
          concat_case(uint8, 3, {5, 300, 1}),
          concat_case(complex128, 1, {2, 3}),
          concat_case(float16, 2, Dims(150, 6)),
          copy_case(float32, {33, 65}, {0, {1, 33}}),
          copy_case(uint8, {4, 5, 6}, {29, {0, -6, -1}}),
          copy_case(complex64, {2200, 64}, {2, {68, 1}}),
          {"padding",
           ZeroPad{float16, {3, 4, 5}, {0, 2, 1}, {1, 0, 3}},
           {random_tensor(float16, {3, 4, 5}, 1)},
           {Tensor(float16, {4, 6, 9})}}};
}

std::vector<PrimitiveCase> row_cases() {
  std::vector<PrimitiveCase> cases;
  for (const PickRows& pick :
       {PickRows{float32, 1, 1, 50, 70, 12}, PickRows{int8, 2, 3, 5, 4, 3}, PickRows{float64, 1, 4, 9, 300, 1}}) {
    const int64_t tables = pick.batches * pick.tables;
    cases.push_back({fmt::format("picking rows of {}", pick.dtype),
                     pick,
                     {random_tensor(pick.dtype, {tables, pick.length, pick.width}, 1),
                      random_tensor(int64, {pick.batches, pick.count}, 2, -1, static_cast<double>(pick.length))},
                     {Tensor(pick.dtype, {tables, pick.count, pick.width})}});
  }
  // Twenty updates to row 4, one to row 0, and two that are left out.
  constexpr int64_t count = 23;
  Tensor moves(int64, {count, 3});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t to = i < 20 ? 4 : i == 20 ? 0 : -1;
    static_cast<PlaceRows::Move*>(moves.data())[i] = {to, i * 7 % count, i == 0 ? 20 : i == 20 ? 1 : 0};
  }
  for (const auto& [dtype, length] : {std::pair(float32, 6), std::pair(float16, 6), std::pair(int64, 2000)}) {
    const Expr held = Expr::input(0, dtype);
    const Expr update = Expr::input(1, dtype);
    const Tensor table = random_tensor(dtype, {length, 37}, 1);
    for (const Expr& combine : {held - update, update}) {
      cases.push_back({fmt::format("placing rows of {}", dtype),
                       PlaceRows{dtype, length, count, 37, combine},
                       {table, random_tensor(dtype, {count, 37}, 2), moves},
                       {table}});
    }
  }
  return cases;
}

std::vector<PrimitiveCase> random_cases() {
  using enum RandomFill::Kind;
  constexpr int64_t count = 5003;
  // The position carries into the high half of the counter.
  const std::array<uint64_t, 3> start{0x0123456789abcdef, 7, ~uint64_t{0} - 100};
  std::vector<PrimitiveCase> cases;
  for (const RandomFill& fill : std::initializer_list<RandomFill>{{float32, uniform, count},
                                                                  {float32, uniform, count, 10},
                                                                  {float64, uniform, count},
                                                                  {int32, uniform, count},
                                                                  {uint64, uniform, count},
                                                                  {float32, normal, count},
                                                                  {float64, normal, count},
                                                                  {float32, truncated_normal, count},
                                                                  {float64, truncated_normal, count}}) {
    cases.push_back({fmt::format("{} samples of kind {}", fill.dtype, static_cast<int>(fill.kind)),
                     fill,
                     {Tensor::from<uint64_t>(start, {3})},
                     {Tensor(fill.dtype, {count})},
                     fill.kind == uniform ? std::optional(Tolerance{}) : std::nullopt});
  }
  return cases;
}

std::vector<PrimitiveCase> pool_cases() {
  using enum Pool::Pass;
  std::vector<PrimitiveCase> cases;
  for (Pool pool : {Pool{float32, max, 2, 8, {WindowAxis(), sliding(9, 2, 2), sliding(8, 2, 2)}, true},
                    Pool{float64, max, 3, 3, {sliding(4, 2, 3), sliding(7, 3, 2, 1, 1), sliding(5, 3, 1, 0, 2)}}}) {
    Tensor x = whole_numbers(pool.dtype, {pool.batch, input_pixels(pool.window), pool.channels}, 1);
    if (pool.dtype == float32) x.values<float>()[0] = x.values<float>()[9] = not_a_number;
    const Tensor y = whole_numbers(pool.dtype, {pool.batch, output_pixels(pool.window), pool.channels}, 2);
    const auto add = [&](Pool::Pass pass, std::vector<Tensor> inputs, const Tensor& output) {
      pool.pass = pass;
      cases.push_back(
          {fmt::format("pooling {} of {}", static_cast<int>(pass), x.shape()), pool, std::move(inputs), {output}});
    };
    add(max_gradient, {x, y}, x);
    pool.gate_by_input = false;
    add(max, {x}, y);
    add(average, {x}, y);
    add(average_gradient, {y}, x);
  }
  return cases;
}

std::vector<PrimitiveCase> softmax_cases() {
  std::vector<PrimitiveCase> cases;
  for (const auto& [dtype, rows, columns] : {std::tuple(float32, 37, 10), std::tuple(float32, 3, 1000),
                                             std::tuple(float64, 5, 50), std::tuple(float16, 2, 1)}) {
    const Tensor x = random_tensor(dtype, {rows, columns}, 1, -5, 5);
    const std::string name = fmt::format("softmax of {}", x.shape());
    cases.push_back({name, Softmax{dtype, rows, columns, false}, {x}, {x}});
    cases.push_back({"log " + name, Softmax{dtype, rows, columns, true}, {x}, {x}});
    cases.push_back({"loss of " + name,
                     CrossEntropy{dtype, int64, rows, columns},
                     {x, random_tensor(int64, {rows}, 2, 0, columns)},
                     {Tensor(dtype, {rows}), x}});
  }
  return cases;
}

std::vector<PrimitiveCase> matmul_cases() {
  std::vector<PrimitiveCase> cases;
  for (const MatMul& product : std::initializer_list<MatMul>{
           {.dtype = float32, .m = 1, .n = 10, .k = 130, .epilogue = bias_and_relu},
           {.dtype = float32, .m = 260, .n = 132, .k = 1000, .epilogue = everything},
           {float32, 33, 7, 45, true, true},
           {float32, 12, 8, 20000, true, false},
           {.dtype = float32, .m = 1024, .n = 1024, .k = 1028, .transpose_b = true, .epilogue = bias_and_relu},
           {.dtype = float32, .m = 1030, .n = 1000, .k = 1028, .epilogue = {.bias = true, .residual = true}},
           {float32, 5, 6, 7, false, true, {2, 3}, {105, 35}, {0, 0}, everything},
           {float64, 5, 6, 7, true, false},
           {float16, 8, 6, 7},
           {bfloat16, 8, 8, 8}}) {
    cases.push_back(matmul_case(product));
  }
  return cases;
}

std::vector<PrimitiveCase> conv_cases() {
  constexpr auto forward = Conv::Pass::forward;
  const WindowAxis flat;
  std::vector<PrimitiveCase> cases;
  for (const Conv& conv : std::initializer_list<Conv>{
           {float32, forward, 3, 1, 32, 1, {flat, sliding(28, 3, 1, 1, 1), sliding(28, 3, 1, 1, 1)}, bias_and_relu},
           {float32, forward, 2, 8, 12, 1, {flat, sliding(10, 3, 2, 0, 1), sliding(9, 2, 1, 3, 0, 2)}, everything},
           {float32, forward, 2, 3, 5, 1, {sliding(4, 2), sliding(5, 3, 1, 1, 1), sliding(7, 1, 2)}},
           {float32, forward, 2, 16, 8, 1, {flat, sliding(5, 1), sliding(6, 1)}, everything},
           {float32, forward, 2, 6, 12, 3, {flat, sliding(8, 3, 2, 0, 1), sliding(7, 3, 1, 1, 1)}, everything},
           {float32, forward, 2, 8, 8, 8, {flat, sliding(10, 3, 2, 0, 1), sliding(9, 5, 1, 4, 4, 2)}, everything},
           {float32, forward, 3, 5, 5, 5, {sliding(3, 2), sliding(4, 3, 1, 1, 1), sliding(7, 2, 3)}},
           {float64, forward, 2, 3, 4, 1, {flat, sliding(6, 3, 1, 1, 1), sliding(7, 2)}},
           {float16, forward, 1, 8, 8, 1, {flat, sliding(6, 3), sliding(6, 3)}}}) {
    add_conv_passes(cases, conv);
  }
  return cases;
}

std::vector<PrimitiveCase> full_precision_cases() {
  std::vector<PrimitiveCase> cases = matmul_cases();
  std::ranges::copy(conv_cases(), std::back_inserter(cases));
  std::erase_if(cases, [](const PrimitiveCase& sample) { return sample.outputs[0].dtype() != float32; });
  for (PrimitiveCase& sample : cases) {
    // TF32 would drop the last bit, and float32 still sums exactly.
    sample.inputs[0] = sample.inputs[0].copy();
    std::ranges::replace(sample.inputs[0].values<float>(), 2.F, 2049.F);
  }
  return cases;
}

std::vector<PrimitiveCase> winograd_cases() {
  std::vector<PrimitiveCase> cases;
  add_conv_passes(cases, {float32,
                          Conv::Pass::forward,
                          3,
                          9,
                          20,
                          1,
                          {WindowAxis(), sliding(9, 3, 1, 1, 1), sliding(13, 3, 1, 0, 3)},
                          everything});
  add_conv_passes(cases, {float32, Conv::Pass::forward, 2, 8, 8, 1, {WindowAxis(), sliding(8, 3), sliding(8, 3)}});
  std::erase_if(cases, [](const PrimitiveCase& sample) {
    return std::get<Conv>(sample.primitive).pass == Conv::Pass::filter_gradient;
  });
  cases.back().inputs[0].values<float>()[100] = HUGE_VALF;
  for (PrimitiveCase& sample : cases) sample.tolerance = {1e-3};
  return cases;
}

}  // namespace runnel
