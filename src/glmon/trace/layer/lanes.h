// A lane is a command queue as a monitor sees it. A queue that is made after another on the same
// device was released takes over its lane, so that a queue for every frame does not make thousands.
#pragma once

#include "layer.h"
#include "ring.h"

typedef struct {
    struct Pending *first, **end;
} PendingList;

// Lanes are never freed.
typedef struct {
    uint32_t index;
    cl_device_id device;
    int64_t timing_cost_ns;
    RingLane *shared;
    atomic_bool out_of_order;
    atomic_uint pending_count; // Changed only under the layer's lock.

    // Guarded by the layer's lock.
    uint32_t queue_count, added_since_reaping;
    PendingList added;

    // Guarded by `reaping`, which is taken before the layer's lock.
    pthread_mutex_t reaping;
    PendingList watched;
    int64_t free_ns; // The last time at which the oldest pending command had not started.
} Lane;

// Asks the driver, so it must be called without the layer's lock.
void lanes_describe_device(cl_device_id device, RingLane *description);

// These need the layer's lock, and return NULL when the process has no ring or no room in it.
Lane *lanes_host(void);
Lane *lanes_acquire(cl_device_id device, const RingLane *description, bool out_of_order);
void lanes_show_running(Lane *lane, uint32_t operation, int64_t since_ns);

// NULL past the last. Needs no lock.
Lane *lanes_at(uint32_t index);
void lanes_forget(void);
