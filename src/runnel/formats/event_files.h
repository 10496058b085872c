#pragma once

#include <string>

namespace runnel {

/// "SECONDS.HOST", which tells the files of one run from another's and sorts them by age.
std::string file_stamp();

}  // namespace runnel
