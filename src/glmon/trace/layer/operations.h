// The names of kernels and other commands, and the exact count of each on each lane.
// All functions but operations_forget need the layer's lock.
#pragma once

#include "habits.h"
#include "ring.h"
#include "sampling.h"

// One operation on one lane.
typedef struct Tally {
    struct Tally *sibling;
    uint32_t operation, lane;
    uint64_t launches, bytes, weight, total_ns;
    RingTally *shared;
    Sampler sampler;
    Habit habit;
    struct Share *open_share;
} Tally;

// These return NULL when there is no room, and note that in the ring.
// The label must be a string constant: it is recognised by its address.
Tally *operations_tally(Kind kind, const char *label, uint32_t lane);
// Lets go of the lock while it asks the driver for a name.
Tally *operations_kernel_tally(cl_kernel kernel, uint32_t lane);
// For a name that is made on the spot. It notes nothing.
Tally *operations_named_tally(Kind kind, const char *name, uint32_t lane, bool may_add);

const char *operations_name(const Tally *tally);
Kind operations_kind(const Tally *tally);
void operations_record(Tally *tally, const RingEvent *event, RingBounds bounds);
void operations_count(Tally *tally, uint64_t bytes);
// Drivers reuse a released kernel's handle for another kernel.
void operations_forget_kernel(cl_kernel kernel);
void operations_forget(void);
