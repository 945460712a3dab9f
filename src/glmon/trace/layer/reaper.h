// Keeps each timed command's event until it has ended, then moves its stamps to the ring.
//
// Events are polled. Completion callbacks cost more on NVIDIA and Intel, can hang PoCL 7.1, and
// never come for some failures. The best time is just after the program has waited: while a queue
// is busy, each event costs 4 us more on NVIDIA. So a thread, and failing that the enqueue call,
// step in only for a program that does not wait soon.
#pragma once

#include "commands.h"

// An enqueue call reaps its lane when this many commands have been added since anything did.
enum { MAX_UNREAPED = 4096 };

// Takes over the command's event, unless too many are pending. Needs the layer's lock.
bool reaper_add(const Command *command);

// The rest must be called without it. None waits for the device.
void reaper_reap(Lane *lane);
// Does nothing if another thread is reaping the lane.
void reaper_reap_if_free(Lane *lane);
// Reaps for the last time in the background, before the driver shuts down.
void reaper_stop(void);
void reaper_forget(void);
