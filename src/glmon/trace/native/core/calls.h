// Where the program's enqueues, builds and waits come from, and the pauses between them.
// All functions but calls_forget need the lock.
#pragma once

#include "operations.h"

// As model/calls.py says. No repeat of tracer.c lasts this long, so none can end a pause.
#define LEAST_PAUSE_NS (5 * MILLISECOND)

// The program's latest call.
typedef struct {
    Tally *tally;
    uint32_t site;
    uint32_t blocked; // Threads that are in a wait or a build.
    int64_t end_ns;   // Of an enqueue that does not block, its start.
} LatestCall;
INTERNAL LatestCall calls_latest;

// Takes the call's stack if it is drawn or may border a pause, and lets go of the lock meanwhile.
// Records the pause that it ends, if any. One that `blocks` may well be followed by the next.
CallSite calls_consider(Tally *tally, bool blocks, int64_t start_ns);

// The same, but quick for most of a flood.
static inline CallSite calls_begin(Tally *tally, bool blocks, int64_t start_ns)
{
    if (!blocks && start_ns - calls_latest.end_ns < LEAST_PAUSE_NS &&
        sites_skip(&tally->site_sampler))
        return (CallSite){0};
    return calls_consider(tally, blocks, start_ns);
}

static inline void calls_end(Tally *tally, uint32_t site, int64_t end_ns)
{
    calls_latest.tally = tally;
    calls_latest.site = site;
    calls_latest.end_ns = end_ns;
}

// Adds a call that was drawn to its site's count, with the bytes that it moves.
void calls_count_drawn(const Tally *tally, CallSite site, uint64_t bytes, int64_t start_ns);

static inline void calls_count(const Tally *tally, CallSite site, uint64_t bytes, int64_t start_ns)
{
    if (site.weight)
        calls_count_drawn(tally, site, bytes, start_ns);
}

void calls_forget(void);
