// The calls in which the host waits for a queue. Each tells when the queue had caught up.
#pragma once

#include "lanes.h"

typedef struct {
    Lane *lane; // NULL if it tells nothing of any.
    uint64_t command_count;
    int64_t start_ns;
    bool closes_window;
    int64_t starved_ns;
} Wait;

// `command_count` is what the lane will have had, if no other thread enqueues meanwhile.
// Both need the layer's lock, and may let go of it for a while.
void waits_begin(Wait *wait, Lane *lane, uint64_t command_count, bool untimed, int64_t start_ns);
// Only a wait `for_all` is sure to have seen out an out-of-order queue.
void waits_end(Wait *wait, bool succeeded, bool for_all, int64_t end_ns);
