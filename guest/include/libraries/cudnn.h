// A stand-in, so that an unused include builds.
#pragma once
#include <cuda_runtime.h>
