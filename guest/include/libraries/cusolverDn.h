// A stand-in, so that an unused include builds and the real torch headers parse.
#pragma once
#include <cusolver_common.h>
typedef struct cusolverDnContext* cusolverDnHandle_t;
