/* Clients include this path. Runnel declares its contents in the header below. */
#include "tensorflow/c/c_api.h"
