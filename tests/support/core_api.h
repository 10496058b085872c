#pragma once

// runnel.h without the library, so that a change there does not rebuild the tests of every op.

#include "runnel/api/all.h"
#include "runnel/autodiff/gradients.h"
#include "runnel/autodiff/op_gradients.h"
#include "runnel/autodiff/tape.h"
#include "runnel/autodiff/with_gradient.h"
#include "runnel/base/log.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/npy.h"
#include "runnel/graph/control_flow.h"
#include "runnel/graph/graph.h"
#include "runnel/graph/operators.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/saved_model.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/variables/variable.h"
