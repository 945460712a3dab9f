// What the scenarios of the test program share. Each scenario is a small OpenCL program.
#pragma once

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <CL/cl_gl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern cl_platform_id platform;
extern cl_device_id devices[2];
extern cl_context context;
extern cl_command_queue queue;
extern cl_mem buffer;
extern _Thread_local cl_int error;

#define CHECK(call) check(call, #call)
// For calls that are given &error.
#define MADE(call)                                                                                 \
    ({                                                                                             \
        __auto_type made = call;                                                                   \
        check(error, #call);                                                                       \
        made;                                                                                      \
    })
void check(cl_int status, const char *what);

// Defines a scenario, which the program's first argument chooses.
#define SCENARIO(name) void scenario_##name(void)
// The scenario's own arguments, in turn.
long next_number(long otherwise);

cl_command_queue new_queue(cl_command_queue_properties properties);
// The kernels are spin_0 to spin_3. `length` is in loops, or on the fake driver nanoseconds.
cl_kernel new_kernel(const char *name, cl_ulong length);
void launch(cl_command_queue on, cl_kernel kernel, long count);
void launch_after(cl_command_queue on, cl_kernel kernel, cl_event gate);
void *extension(const char *name);
// Prints "paused", and goes on when its input gives a line or ends.
void pause_for_test(void);
