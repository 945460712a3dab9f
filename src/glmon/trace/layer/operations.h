// The names of kernels and other commands, and the exact count of each on each lane.
// All functions but operations_forget need the layer's lock.
#pragma once

#include "opencl.h"
#include "ring.h"
#include "sampling.h"

// One operation on one lane.
typedef struct Tally {
    struct Tally *sibling;
    uint32_t operation, lane;
    uint64_t launches, bytes;
    RingTally *shared;
    Sampler sampler;
} Tally;

// These return NULL when there is no room, and note that in the ring.
// The label must be a string constant: it is recognised by its address.
Tally *operations_tally(Kind kind, const char *label, uint32_t lane);
// Lets go of the lock while it asks the driver for a name.
Tally *operations_kernel_tally(cl_kernel kernel, uint32_t lane);

void operations_count(Tally *tally, uint64_t bytes);
// Drivers reuse a released kernel's handle for another kernel.
void operations_forget_kernel(cl_kernel kernel);
void operations_forget(void);
