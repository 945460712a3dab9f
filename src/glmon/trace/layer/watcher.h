// The layer's own thread. It reaps for a program that does not wait, shows what is running, and
// asks a quiet queue when it has finished its untimed commands. It ends after a second with
// nothing to do, so that an idle program has no thread of the layer's.
#pragma once

// Needs the layer's lock.
void watcher_start(void);
// Has it make a pass, and waits a moment for that. Must be called without the layer's lock.
void watcher_run_now(void);
// Reaps for the last time in the background, before the driver shuts down.
void watcher_stop(void);
void watcher_forget(void);
