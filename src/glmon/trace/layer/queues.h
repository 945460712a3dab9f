// The program's command queues: each has profiling turned on, and hides that it has.
#pragma once

#include "lanes.h"

typedef cl_command_queue (*CreateQueue)(cl_context, cl_device_id, const cl_ulong *, cl_int *);

// clCreateCommandQueueWithProperties, through any function of that shape.
cl_command_queue queues_create(CreateQueue create, cl_context context, cl_device_id device,
                               const cl_ulong *properties, cl_int *error);

// The queue's lane, or NULL if it cannot be traced. Needs the layer's lock, and lets go of it
// while it asks the driver about a queue that has no lane yet.
Lane *queues_lane(cl_command_queue queue);
void queues_forget(void);
