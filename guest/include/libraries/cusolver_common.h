// A stand-in, so that an unused include builds and the real torch headers parse.
#pragma once
typedef enum { CUSOLVER_STATUS_SUCCESS } cusolverStatus_t;
