// Call sites: which calls have their stack taken, and the numbers of the stacks in the ring.
// Site 0 is unknown. All functions but the first and the last need the lock.
//
// Every call has its stack taken while the budget lasts. Past that, calls are taken in blocks as in
// sampling.h, so that the sum of weights is an unbiased count of each site's calls.
#pragma once

#include "tracer.h"

// One for each sort of call. All zeros is a new one.
typedef struct {
    uint32_t to_skip; // Before the next that is drawn.
    uint32_t block_size, after_drawn;
    uint32_t period;
    uint64_t calls;
    int64_t drawn_ns;
} SiteSampler;

// Takes the dynamic linker's lock.
void sites_prepare(void);

// Passes over a call if it is not the one drawn.
static inline bool sites_skip(SiteSampler *sampler)
{
    bool skips = sampler->to_skip;
    sampler->to_skip -= skips;
    return skips;
}

// How many calls this one stands for, or 0 if it is not drawn.
uint32_t sites_weight(SiteSampler *sampler, int64_t time_ns);

// Each has its own part of the budget, so that a flood of calls leaves pauses their sites.
typedef enum { FOR_SAMPLE, FOR_PAUSES, PURPOSE_COUNT } Purpose;

// A call's claim to a stack for the sake of pauses. The stronger may borrow more.
typedef enum { MAY_BEGIN_ONE, LIKELY_BEGINS_ONE, ENDS_PAUSE } Claim;

bool sites_can_afford(Claim claim, int64_t time_ns);
// Where this thread is in the user's code. Lets go of the lock meanwhile.
uint32_t sites_here(Purpose purpose);
// The same for a signal handler, with its context. It keeps the lock.
uint32_t sites_of_crash(const void *interrupted);
void sites_forget(void);
