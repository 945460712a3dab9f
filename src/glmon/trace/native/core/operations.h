// The names of kernels and other commands, and the count and usual duration of each on each lane.
// All functions but operations_forget need the lock.
#pragma once

#include "sampling.h"
#include "sites.h"

// A command that outlasts its like by this much has stalled. Less is left to the sample.
#define STALL_NS MILLISECOND

// The usual duration of one operation on one lane, as learnt from its timed launches.
typedef struct {
    double usual_ns, usual_work; // Decaying sums over the timed launches that did not stall.
    double usual_rate;           // The one over the other.
    double latest_ns, latest_work;
    double hiccup_ns;  // The most by which one of those has lately outlasted the usual.
    uint32_t slow_run; // How many of the latest timed launches stalled.
    bool has_run;

    // Kept by weights.c.
    uint64_t settled;    // Launches that have ended, timed or not.
    uint32_t block_size; // The latest weight that was drawn.
    int32_t owed;        // What the next launch drawn is to add to its weight.
    double to_come_ns;   // The usual time of the launches that the sample is yet to stand for.
} Baseline;

// Work is whatever a command's time grows with: work items, or bytes.
static inline double baseline_usual_ns(const Baseline *baseline, double work)
{
    return work * baseline->usual_rate;
}

static inline void baseline_learn(Baseline *baseline, double work, double duration_ns)
{
    const double decay = 0.875, hiccup_decay = 0.998;
    double surprise_ns = duration_ns - baseline_usual_ns(baseline, work);
    baseline->latest_ns = duration_ns;
    baseline->latest_work = work;
    baseline->slow_run = surprise_ns > STALL_NS ? baseline->slow_run + 1 : 0;
    if (baseline->slow_run)
        return;
    if (baseline->usual_work > 0)
        baseline->hiccup_ns = MAX(baseline->hiccup_ns * hiccup_decay, surprise_ns);
    baseline->usual_ns = baseline->usual_ns * decay + duration_ns;
    baseline->usual_work = baseline->usual_work * decay + work;
    baseline->usual_rate = baseline->usual_ns / baseline->usual_work;
}

// The command that came after a twin's, the last time. In a loop it will again.
typedef struct {
    const void *kernel_or_label;
    const Phase *phase;
    uint64_t context;
    struct Tally *twin;
} Sequel;

// One operation on one lane. Its launches in each phase, and of each build, are an operation apart,
// with the same `name` at the same address.
typedef struct Tally {
    // What an untimed launch touches comes first, in two lines of the cache.
    _Alignas(64) RingTally *shared;
    uint64_t launches, bytes;
    struct Share *open_share;
    SiteSampler site_sampler;
    Sampler sampler;
    uint32_t operation, lane;

    struct Tally *first; // Itself, unless it is a twin. Call sites are sampled by that one.
    Sequel sequel;
    struct Tally *sibling;
    uint64_t twin_key;
    uint32_t twin_count;
    Kind kind;
    bool has_begun_pause;
    const char *name;
    const Phase *phase;
    uint64_t weight, total_ns;
    Baseline baseline;
} Tally;

// These return NULL when there is no room, and note that in the ring.
// The label must be a string constant: it is recognised by its address.
Tally *operations_tally(Kind kind, const char *label, const Phase *phase, uint32_t lane);
// Lets go of the lock while it asks the client about the kernel.
Tally *operations_kernel_tally(void *kernel, const void *device, const Phase *phase, uint32_t lane);
// For a name that is made on the spot. It notes nothing.
Tally *operations_named_tally(Kind kind, const char *name, const Phase *phase, uint32_t lane,
                              bool may_add);

// The tally's twin for launches in that context: see Command. Past a few dozen of those, it is one
// for launches of about that much work. A twin has its own sample and its own usual duration.
Tally *operations_twin(Tally *first, uint64_t context, double work);

// False if the ring dropped the event. The totals have it all the same.
bool operations_record(Tally *tally, const RingEvent *event, RingBounds bounds);
void operations_forget_kernel(void *kernel);
void operations_forget(void);

static inline void operations_count(Tally *tally, uint64_t bytes)
{
    RING_STORE(tally->shared->bytes, tally->bytes += bytes);
    RING_STORE(tally->shared->launches, ++tally->launches);
}
