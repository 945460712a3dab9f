// Keeps each timed command's event until it has ended, then moves its stamps to the ring.
//
// Events are polled: after blocking calls, every so many enqueues, and from a thread. Completion
// callbacks cost more on NVIDIA and Intel, can hang PoCL 7.1, and never come for some failures.
#pragma once

#include "commands.h"

// These two need the layer's lock. reaper_add returns whether it is time to reap the lane.
bool reaper_has_room(void);
bool reaper_add(const Command *command);

// The rest must be called without it. None waits for the device.
void reaper_reap(Lane *lane);
// Does nothing if another thread is reaping the lane.
void reaper_reap_if_free(Lane *lane);
// Reaps for the last time in the background, before the driver shuts down.
void reaper_stop(void);
void reaper_forget(void);
