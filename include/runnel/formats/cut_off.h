#pragma once

#include "runnel/base/error.h"

namespace runnel {

/// The `DataLoss` of a file that ends in the midst of a record or of compressed data. Its writer may still be at work.
class CutOff : public DataLoss {
 public:
  using DataLoss::DataLoss;
};

}  // namespace runnel
