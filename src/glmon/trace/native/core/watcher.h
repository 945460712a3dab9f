// The tracer's own thread. It polls for a program that does not wait, shows what is running, and
// asks a quiet queue when it has finished its untimed commands. It ends after a second with
// nothing to do, so that an idle program has no thread of the tracer's.
#pragma once

#include <stdint.h>

// Needs the lock.
void watcher_start(void);
// Has it make a pass, and waits a moment for that. Must be called without the lock.
void watcher_run_now(void);
// For how much of that time the whole process stood still: SIGSTOP, a debugger, a frozen container.
// A stop that was over before `least_end_ns` does not count.
int64_t watcher_stopped_ns(int64_t from_ns, int64_t to_ns, int64_t least_end_ns);
void watcher_forget(void);
