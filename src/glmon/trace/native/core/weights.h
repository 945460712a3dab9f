// Settles each timed command's weight, the number of launches that it stands for, so that a sample
// of a queue's commands adds up to the time that the queue had.
//
// A sample cannot see a rare stall, and multiplies one that it happens to hit. But each mark says
// when the queue had finished with the untimed commands before it. So a timed stall stands only for
// itself, an untimed one is inferred from the mark that it held up, and no weight claims more time
// than there was. Nothing here calls the driver. All functions need the lock.
#pragma once

#include "stalls.h"

// A device's clock against the host's, known well enough to find a stall. The reader does the exact
// work, and copes with the clocks that are refused here: see trace/ring/clocks.py.
typedef struct {
    int64_t offset_ns, known_at_ns;
    uint32_t distrust; // How many more commands must fit before any is believed.
} DeviceClock;

// How long after its queue's end a wait returned, because its thread had no CPU.
typedef struct {
    int64_t likely_ns, most_ns;
} Lateness;

// A timed command, a wait or a probe, with the sequence before it.
typedef struct {
    UntimedSequence before;
    Tally *tally; // Of a timed command; otherwise NULL.
    // A wait and a probe have only `enqueued_ns`, and the probe whatever stamps the driver gave it.
    RingEvent record;
    int64_t queued;
    int64_t given_by_ns; // The driver had it by then, which stands in for a missing `queued`.
    // By the host's own observation, the queue was still busy then. 0 if it was not seen to be.
    int64_t busy_at_ns;
    Lateness late;
    bool had_stack_taken;
    bool is_unstamped;
} Mark;

// How much of one lane's time its events account for.
typedef struct {
    uint32_t lane;
    bool out_of_order, overlaps; // The first implies the second.
    QueueTraits traits;
    DeviceClock clock;
    bool lost_track;   // The last mark could not be placed.
    bool dropped_last; // The ring had no room for the last timed command's event.
    int64_t free_ns;   // When the last mark ended.

    double claimed_ns; // By all of its events.
    double to_come_ns; // The sum of its baselines'.
    double room_ns;    // What the queue could have been busy for, less what has been claimed.
    double debt_ns;    // What it is known to have been busy for, less that and what is to come.
} TimeAccount;

// Takes a queue's marks in order, once each has ended, and writes their events to the ring.
void weights_settle(TimeAccount *account, Mark *mark, int64_t seen_ns);
