#pragma once

// Tensors and attributes for calls of any op: mostly plausible, so that they pass the first checks, and now and then
// extreme.

#include "reliability/dice.h"
#include "runnel/graph/signature.h"

namespace runnel {

class OddValues {
 public:
  /// Shapes and sizes echo `theme`, as those of one call's arguments do.
  OddValues(Dice& dice, Shape theme) : dice_(dice), theme_(std::move(theme)) {}

  static Shape new_theme(Dice& dice);

  DType dtype(DTypeSet allowed);
  Shape shape(bool of_integers);
  Tensor tensor(DType dtype, const Shape& shape);
  /// The tensor with another shape or other elements.
  Tensor changed(const Tensor& tensor);
  /// A list has `length` items, or else as many as seems likely.
  AttrValue attribute(const AttrDef& def, std::optional<int64_t> length = {});
  AttrValue changed(const AttrDef& def, const AttrValue& value);

 private:
  int64_t size();
  int64_t integer();
  int64_t odd_integer();
  double odd_real();
  std::string text();
  std::string text_for(const AttrDef& def);
  std::vector<int64_t> integers_for(size_t count);
  Shape changed(const Shape& shape);
  Shape partial_shape();
  void damage(std::string& text);

  Dice& dice_;
  Shape theme_;
};

/// A tensor of another type or shape, whose elements are those of `tensor` as far as they can be, over and over.
Tensor refitted(const Tensor& tensor, DType dtype, const Shape& shape);

/// The functions that attributes may name. trial.cc defines them.
inline constexpr std::array odd_functions{"same",     "is_small",     "sum",    "swap",       "seven",
                                          "range_to", "same_dataset", "window", "same_float", "fails"};

}  // namespace runnel
