#pragma once

// All of the layers. See docs/layers.md.

#include "runnel/learn/activations.h"
#include "runnel/learn/core_layers.h"
#include "runnel/learn/describe.h"
#include "runnel/learn/layer.h"
#include "runnel/learn/loss_layers.h"
#include "runnel/learn/rbm.h"
#include "runnel/learn/recurrent_layers.h"
#include "runnel/learn/shape_layers.h"
#include "runnel/learn/summary_layers.h"
#include "runnel/learn/window_layers.h"
