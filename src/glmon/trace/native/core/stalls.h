// Judges from the mark after a sequence whether its untimed commands held the queue up.
// Nothing here calls the driver or writes to the ring. All functions need the lock.
#pragma once

#include "untimed.h"

// A stall that may be no command's fault is worth showing from this length.
#define LONG_STALL_NS (10 * MILLISECOND)

// Less than this is lost among the delays of drivers.
#define HICCUP_NS (100 * MICROSECOND)

// A wait can return this late with no trace of why: a hypervisor's pause, for one.
#define HOST_JITTER_NS (5 * MILLISECOND)

// The last few times at which something happened.
typedef struct {
    int64_t at_ns[8];
    uint32_t count;
} Moments;

// What has been learnt of one queue and its driver.
typedef struct {
    Moments flushes, late_flushes;
    int laziness; // Above 0, the driver has been seen to hold commands back until a flush.
    int64_t contended_until_ns;
    // Between one command and the next on a busy queue: typically, and on average when timed.
    double gap_ns, timed_gap_ns;
    // On average, for an idle queue to start and for a wait to return; and of the latter, what
    // would pass for a hiccup.
    double latency_ns, waking_ns, late_waking_ns;
    double unseen_ns; // How long a hiccup could be and not show at the next mark, on average.
    uint32_t latency_count, waking_count, sequence_count;
} QueueTraits;

// A sequence, and when the queue had it. All times are the host's.
typedef struct {
    const UntimedSequence *sequence;
    const Tally *closer; // The timed command that is its mark, or NULL.
    int64_t from_ns;     // It could have started,
    int64_t until_ns;    // and had ended.
    int64_t given_ns;    // The program enqueued the mark,
    int64_t asked_ns;    // and the driver had it.
    bool from_idle;
    bool out_of_order;
    bool by_host;         // `until_ns` is when the host saw it, with no stamp to go by.
    int64_t starved_ns;   // `until_ns` may be this late, with the host short of a CPU.
    bool had_stack_taken; // Of its closer, which slowed the host.
} Stretch;

typedef struct {
    double expected_ns; // What its commands usually take.
    double busy_ns;     // The least that they took, if the queue never idled; otherwise 0.
    // It was held up for one of these, or neither, from that time.
    int64_t stall_ns, hiccup_ns, stall_start_ns;
    double hosts_hiccup_ns; // What the host adds to a hiccup by such a mark, on average.
    Doubt doubt;
} Verdict;

static inline void moments_add(Moments *moments, int64_t time_ns)
{
    moments->at_ns[moments->count++ % COUNT(moments->at_ns)] = time_ns;
}

Verdict stalls_judge(QueueTraits *traits, Stretch stretch);
