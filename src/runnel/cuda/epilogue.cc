#include "runnel/cuda/epilogue.h"

#include <array>

#include "runnel/compute/expr_math.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {

bool is_empty(const Epilogue& epilogue) {
  return !epilogue.scale && !epilogue.bias && !epilogue.residual && !epilogue.gate &&
         epilogue.activation == Epilogue::Activation::none;
}

Map epilogue_map(const Epilogue& epilogue, int64_t rows, int64_t columns, int64_t parts) {
  Map map{.shape = {rows, columns}};
  const auto read = [&](int64_t row_stride, int64_t offset = 0) {
    map.inputs.push_back({DType::float32, {offset, {row_stride, 1}}});
    return Expr::input(static_cast<int>(map.inputs.size()) - 1, DType::float32);
  };
  const auto number = [](double value) { return Expr::constant(value, DType::float32); };
  Expr value = read(columns);
  for (int64_t part = 1; part < parts; ++part) value = value + read(columns, part * rows * columns);
  if (epilogue.scale) value = value * read(0);
  if (epilogue.bias) value = value + read(0);
  if (epilogue.residual) value = value + read(columns);
  if (epilogue.activation != Epilogue::Activation::none) value = max(value, number(0));
  if (epilogue.activation == Epilogue::Activation::relu6) value = min(value, number(6));
  if (epilogue.gate) value = select(number(0) < read(columns), value, number(0));
  map.outputs = {value};
  return map;
}

std::string epilogue_macros(const Epilogue& epilogue, int64_t columns, int lanes) {
  const Map map = epilogue_map(epilogue, 1, columns);
  std::string parameters;
  std::string arguments;
  std::string loads;
  std::vector<std::string> inputs{"pack.at[lane]"};
  for (size_t i = 1; i < map.inputs.size(); ++i) {
    parameters += fmt::format("const float* in{}, ", i);
    arguments += fmt::format("in{}, ", i);
    loads += fmt::format("const auto x{0} = load<{1}>(in{0} + (row * {2} + column));\n", i, lanes,
                         map.inputs[i].layout.strides[0]);
    inputs.push_back(fmt::format("x{}.at[lane]", i));
  }
  const PrintedRecipes body = print_recipes(map.outputs, std::array{DType::float32}, inputs);
  return fmt::format(
      "#define EPILOGUE_PARAMETERS {0}\n#define EPILOGUE(...) epilogue({1}__VA_ARGS__)\n"
      "Pack<float, {2}> epilogue({0}Pack<float, {2}> pack, Index row, Index column) {{\n{3}"
      "UNROLL for (int lane = 0; lane < {2}; ++lane) {{\n{4}pack.at[lane] = {5};\n}}\nreturn pack;\n}}\n",
      parameters, arguments, lanes, loads, body.statements, body.results[0]);
}

Step with_epilogue(Step product, const Epilogue& epilogue, int64_t rows, int64_t columns, const Queue& queue) {
  if (is_empty(epilogue)) return product;
  product.run = [multiply = std::move(product.run),
                 finish = generate(epilogue_map(epilogue, rows, columns), queue)](const StepArgs& args) {
    multiply({args.inputs.first(2), args.outputs, args.scratch, args.pool});
    SmallVector<const void*, 8> inputs(args.inputs.subspan(1));
    inputs[0] = args.outputs[0];
    run_with(finish, args, inputs, args.outputs, 0);
  };
  return product;
}

}  // namespace runnel::cuda
