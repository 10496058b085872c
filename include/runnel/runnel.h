#pragma once

// All of Runnel's C++ API.

#include "runnel/api/all.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
