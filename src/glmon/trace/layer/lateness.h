// A wait that returns late looks like a stall of the device, but the host can be to blame.
// These must be called without the layer's lock.
#pragma once

#include <stdint.h>

typedef struct {
    int64_t stopped_ns; // The whole process stood still: SIGSTOP, a debugger, a frozen container.
    int64_t starved_ns; // This thread could have run, but had no CPU.
} Lateness;

// Call the first before a wait, and give its result to the second on the same thread.
Lateness lateness_so_far(int64_t time_ns);
Lateness lateness_since(Lateness before, int64_t time_ns);

// For the layer's own thread. A sleep that overruns is how a stop is noticed.
void lateness_sleep(int64_t duration_ns);
void lateness_forget(void);
