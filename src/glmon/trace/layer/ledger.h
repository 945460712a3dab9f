// Makes a sample of a queue's commands add up to the time that the queue had.
//
// A sample cannot see a rare stall, and multiplies one that it happens to hit. But each mark says
// when the queue had finished with the untimed commands before it. So a timed stall stands only for
// itself, an untimed one is inferred from the mark that it held up, and no weight claims more time
// than there was. Nothing here calls the driver. All functions need the layer's lock.
#pragma once

#include "layer.h"
#include "stamps.h"
#include "windows.h"

// A command that outlasts its like by this much has stalled. Less is left to the sample.
#define STALL_NS MILLISECOND

// The last few times at which something happened.
typedef struct {
    int64_t at_ns[8];
    uint32_t count;
} Moments;

typedef struct {
    Window before;
    Tally *tally; // Of a timed command; NULL for a wait or a probe.
    // A wait and a probe have only `enqueued_ns`, and the probe whatever stamps the driver gave it.
    RingEvent record;
    int64_t queued;
    // By the host's own observation, the queue was still busy then. 0 if it was not seen to be.
    int64_t busy_at_ns;
    int64_t starved_ns; // For so long the waiting thread could have run, but had no CPU.
} Mark;

typedef struct {
    uint32_t lane;
    bool out_of_order;
    Moments late_flushes;

    DeviceClock clock;
    bool lost_track;   // The last mark could not be placed.
    bool lazy;         // The driver has been seen to hold commands back until a flush.
    int64_t free_ns;   // When the last mark ended.
    int64_t beside_ns; // Out of order: the time of the timed commands since then.
    int64_t contended_until_ns;
    // Between one command and the next on a busy queue: typically, and on average when timed.
    double gap_ns, timed_gap_ns;
    double claimed_ns;
    double room_ns; // What the queue could have been busy for, less what has been claimed.
    // Over the windows in which it never idled: how much longer than usual they took, less how
    // much of that the sample has claimed.
    double debt_ns;
    bool was_busy; // Throughout the last window.
} Ledger;

static inline void moments_add(Moments *moments, int64_t time_ns)
{
    moments->at_ns[moments->count++ % COUNT(moments->at_ns)] = time_ns;
}

void ledger_note_user_event(int64_t time_ns);
// Takes a queue's marks in order, once each has ended, and writes their events to the ring.
void ledger_settle(Ledger *ledger, Mark *mark, int64_t seen_ns);
