// Tells when a queue may be waiting for something other than its own commands: such a wait looks
// like a stall. All functions need the layer's lock.
#pragma once

#include "lanes.h"

// Call before a command is enqueued, with its wait list.
void dependencies_note(Lane *lane, cl_uint count, const cl_event *events);
// Call when the program has been given a command's event.
void dependencies_remember(const Lane *lane, cl_event event);
