// What a macro for signatures.def needs to declare a call and pass it on.
#pragma once

#include "opencl.h"

enum { SLOTS = 150 }; // Of a dispatch table, as of OpenCL 3.1.

typedef void *P;
typedef cl_uint U;
typedef cl_ulong L;
typedef cl_int *E;

// EACH(f, P, U, E) is f(P, 3), f(U, 2), f(E, 1).
#define EACH_1(f, type) f(type, 1)
#define EACH_2(f, type, ...) f(type, 2), EACH_1(f, __VA_ARGS__)
#define EACH_3(f, type, ...) f(type, 3), EACH_2(f, __VA_ARGS__)
#define EACH_4(f, type, ...) f(type, 4), EACH_3(f, __VA_ARGS__)
#define EACH_5(f, type, ...) f(type, 5), EACH_4(f, __VA_ARGS__)
#define EACH_6(f, type, ...) f(type, 6), EACH_5(f, __VA_ARGS__)
#define EACH_7(f, type, ...) f(type, 7), EACH_6(f, __VA_ARGS__)
#define EACH_8(f, type, ...) f(type, 8), EACH_7(f, __VA_ARGS__)
#define EACH_9(f, type, ...) f(type, 9), EACH_8(f, __VA_ARGS__)
#define EACH_10(f, type, ...) f(type, 10), EACH_9(f, __VA_ARGS__)
#define EACH_11(f, type, ...) f(type, 11), EACH_10(f, __VA_ARGS__)
#define EACH_12(f, type, ...) f(type, 12), EACH_11(f, __VA_ARGS__)
#define EACH_13(f, type, ...) f(type, 13), EACH_12(f, __VA_ARGS__)
#define EACH_14(f, type, ...) f(type, 14), EACH_13(f, __VA_ARGS__)
#define FIFTEENTH(a, b, c, d, e, f, g, h, i, j, k, l, m, n, chosen, ...) chosen
#define EACH(f, ...)                                                                               \
    FIFTEENTH(__VA_ARGS__, EACH_14, EACH_13, EACH_12, EACH_11, EACH_10, EACH_9, EACH_8, EACH_7,    \
              EACH_6, EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, )                                    \
    (f, __VA_ARGS__)
#define PARAMETER(type, number) type argument_##number
#define ARGUMENT(type, number) argument_##number

// What each kind of call returns.
#define STATUS_TYPE cl_int
#define OBJECT_TYPE void *
#define POINTER_TYPE void *
#define NOTHING_TYPE void
