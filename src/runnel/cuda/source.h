#pragma once

// Pieces of CUDA source. Every size is a constant in it, so that index arithmetic needs no division.

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runnel/compute/map/values.h"
#include "runnel/compute/primitive.h"

namespace runnel::cuda {

/// The types and functions that every kernel may use. It includes no header, since headers are slow to compile.
extern const std::string_view prelude;

/// These throw `Unimplemented` for what a GPU lacks.
std::string_view type_name(DType dtype);
/// An unsigned integer type that is as wide as `dtype`.
DType bits_of(DType dtype);

/// Defines `Index` and `Offset`, the narrowest unsigned and signed types that are safe for arrays of `size` elements.
std::string index_types(int64_t size);
std::string constants(std::initializer_list<std::pair<std::string_view, int64_t>> values);
/// Defines `Depth`, `Height` and `Width`, each an `Axis`.
std::string window_axes(const Window& window);

std::string print_cell(const map::Cell& cell, DType dtype);

struct PrintedRecipes {
  std::string statements;
  /// An expression for each recipe, of the type that was asked for.
  std::vector<std::string> results;
};

/// `inputs` has an expression for each input of the recipes.
PrintedRecipes print_recipes(std::span<const Expr> recipes, std::span<const DType> result_types,
                             std::span<const std::string> inputs);

}  // namespace runnel::cuda
