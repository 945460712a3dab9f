// A window is the untimed commands that a queue was given between one mark and the next: a timed
// command, a wait or a probe. All functions need the layer's lock.
#pragma once

#include "operations.h"

#include <string.h>

// One operation's part in a window.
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
    bool foreign;              // It, or its mark, depends on another queue or on a user event.
    // Out of order, commands of earlier windows may still be running: those of this one operation,
    // or of `several`.
    Tally *earlier;
    bool several;
    bool blind; // Nothing can be concluded from how long it took.
} Window;

// Out of order, the untimed commands that are not yet known to have ended.
typedef struct {
    Tally *tally;
    bool several;
    int64_t last_ns;
} Loose;

static inline bool windows_are_alike(const RingEvent *one, const RingEvent *other)
{
    return one->bytes == other->bytes && !memcmp(one->global, other->global, sizeof one->global) &&
           !memcmp(one->local, other->local, sizeof one->local);
}

static inline int64_t windows_usual_ns(const Tally *tally, double work)
{
    return MIN(habits_usual_ns(&tally->habit, work), STALL_NS);
}

// The part of windows_add that is left to do for a launch like the last. `share` may be NULL.
static inline void windows_extend(Window *open, Share *share, int64_t enqueued_ns, double work,
                                  int64_t usual_ns)
{
    open->count++;
    open->last_ns = enqueued_ns;
    open->due_ns = MAX(open->due_ns, enqueued_ns) + usual_ns;
    if (share) {
        share->count++;
        share->work += work;
    }
}

void windows_add(Window *open, Tally *tally, const RingEvent *record);
// Returns what the open window held, and empties it.
Window windows_close(Window *open);
// Call for each window that an out-of-order lane closes. Only a wait or a probe `covers` them all.
void windows_overlap(Loose *loose, Window *closed, bool covers, bool drains);
void windows_free(Window *closed);
void windows_forget(void);
