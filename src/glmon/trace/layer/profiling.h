// Turns profiling on for each of the program's queues, and hides that from the program.
#pragma once

#include "queues.h"

typedef cl_command_queue (*CreateQueue)(cl_context, cl_device_id, const cl_ulong *, cl_int *);

// clCreateCommandQueueWithProperties, through any function of that shape.
cl_command_queue profiling_create_queue(CreateQueue create, cl_context context, cl_device_id device,
                                        const cl_ulong *properties, cl_int *error);

// Says whether the next command with an event is to be timed. NVIDIA's driver spends 6 us on
// stamping each such command, read or not, and pyopencl asks for an event with every one.
// Needs the layer's lock, and may let go of it for a while.
void profiling_switch(Queue *queue, bool on);

// A probe needs its stamps: NVIDIA's driver may not say that it has ended until another queue's
// command has. The program's calls on the queue keep out of the way of that switch.
void profiling_switch_for_probe(Queue *queue);
void profiling_wait_for_probe(const Queue *queue);
