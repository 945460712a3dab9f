// A queue's untimed commands, kept as sequences: those between one mark and the next. A mark is a
// point at which the queue's progress is learnt: a timed command, a wait or a probe.
// All functions need the lock.
#pragma once

#include "operations.h"

#include <string.h>

// One operation's part in a sequence.
typedef struct Share {
    struct Share *next;
    Tally *tally;
    uint32_t count;
    uint32_t orphans; // Launches whose timed stand-in was dropped, as too many were pending.
    double work;
    RingEvent first;
    bool varied; // Not all had the sizes of the first.
} Share;

typedef struct {
    Share *shares; // The newest first.
    uint32_t count;
    uint32_t first_operation;
    int64_t first_ns, last_ns; // When its commands were enqueued; 0 if there are none.
    int64_t due_ns;            // When they would end on an idle queue, each taking its usual time.
    // For so long, up to that time, looks found the queue at work on what it had been given.
    int64_t seen_busy_ns, seen_until_ns;
    bool foreign; // It, or its mark, depends on another queue or on a user event.
    // Out of order, commands of earlier sequences may still be running: those of this one
    // operation, or of `several`.
    Tally *earlier;
    bool several;
    bool one_of_many; // Its mark is a wait for just one of the queues that share the lane.
    bool blind;       // Nothing can be concluded from how long it took.
} UntimedSequence;

// Out of order, the untimed commands that are not yet known to have ended.
typedef struct {
    Tally *tally;
    bool several;
    int64_t last_ns;
} Outstanding;

// What could have held a queue up, other than its own commands.
typedef enum { NO_DOUBT, ANOTHER_QUEUE, OTHER_WORK, THE_HOST } Doubt;

// Sharing a device delays a queue all the time, with nothing amiss.
static inline bool is_commonplace(Doubt doubt)
{
    return doubt == ANOTHER_QUEUE || doubt == OTHER_WORK;
}

// tracer.c may add a launch like the last to an open sequence, unchecked, within one era.
typedef struct {
    uint64_t era;
    atomic_bool any; // In this era.
} Repeats;
INTERNAL Repeats untimed_repeats;

// Call when a sequence closes, or a kernel's or a queue's address changes its meaning.
static inline void untimed_forbid_repeats(void)
{
    untimed_repeats.era++;
    atomic_store_explicit(&untimed_repeats.any, false, memory_order_relaxed);
}

static inline bool untimed_are_alike(const RingEvent *one, const RingEvent *other)
{
    return one->bytes == other->bytes && !memcmp(one->global, other->global, sizeof one->global) &&
           !memcmp(one->local, other->local, sizeof one->local);
}

static inline int64_t untimed_usual_ns(const Tally *tally, double work)
{
    return MIN(baseline_usual_ns(&tally->baseline, work), STALL_NS);
}

// The part of untimed_add that is left to do for a launch like the last. `share` may be NULL.
static inline void untimed_extend(UntimedSequence *open, Share *share, int64_t enqueued_ns,
                                  double work, int64_t usual_ns)
{
    open->count++;
    open->last_ns = enqueued_ns;
    open->due_ns = MAX(open->due_ns, enqueued_ns) + usual_ns;
    if (share) {
        share->count++;
        share->work += work;
    }
}

void untimed_add(UntimedSequence *open, Tally *tally, const RingEvent *record);
void untimed_note_busy(UntimedSequence *open, int64_t seen_ns);
// Returns what the open sequence held, and empties it.
UntimedSequence untimed_close(UntimedSequence *open);
// For each sequence that an out-of-order lane closes. Only a wait or a probe `covers` them all.
void untimed_overlap(Outstanding *outstanding, UntimedSequence *closed, bool covers, bool drains);
void untimed_free(UntimedSequence *closed);
void untimed_forget(void);

// Says whose a sequence's time is: the operation itself, if only one can be meant; otherwise an
// UNEXPLAINED operation whose name lists them. `also` may be NULL. Returns NULL when the ring has
// no room.
Tally *untimed_attribute(const UntimedSequence *sequence, Tally *also, Doubt doubt, uint32_t lane);
// For time that cannot be tied to one sequence's commands.
Tally *untimed_any_command(uint32_t lane);
