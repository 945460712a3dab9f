// A wait that returns late looks like a stall of the device, but the host can be to blame.
#pragma once

#include <stdint.h>

// For how long this thread could have run, but had no CPU: ever, as read at most a moment ago.
// Must be called without the layer's lock.
int64_t lateness_starved_ns(int64_t time_ns, int64_t oldest_reading_ns);

// For how much of that time the whole process stood still: SIGSTOP, a debugger, a frozen container.
int64_t lateness_stopped_ns(int64_t from_ns, int64_t to_ns);
// The watcher says when it will next call this, and a stop is noticed by its being late. With 0 it
// makes no promise, as before a call that the driver may hold up.
void lateness_expect_beat(int64_t within_ns);
void lateness_forget(void);
