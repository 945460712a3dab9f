// A lane is a queue as a monitor sees it. A queue that is made after another on the same
// device was released takes over its lane, so that a queue for every frame does not make thousands.
#pragma once

#include "weights.h"

typedef struct {
    struct Pending *first, **end;
} PendingList;

// Lanes are never freed.
struct Lane {
    uint32_t index;
    const void *device;
    bool is_cpu;
    int64_t timing_cost_ns; // Guarded by the lock.
    RingLane *shared;
    atomic_bool polling_wanted; // By a thread of the program's that may not do it itself.
    atomic_uint pending_count;  // Changed only under the lock.

    // Guarded by the lock.
    uint32_t queue_count, added_since_polling;
    PendingList added;
    void *queue; // The client's; NULL unless there is exactly one.
    Tally *latest_twin;
    UntimedSequence open;
    Outstanding outstanding;
    TimeAccount account;
    // Of its commands: all, those that have been settled, and those that a wait has seen out.
    uint64_t command_count, settled_count, drained_count;
    void *last_event;          // The program's for the latest command. No reference to it is held.
    uint32_t callers, waiters; // Threads that are in an enqueue call, and in a wait.
    uint32_t timed_callers;
    // Untimed commands may have run since its last event. The count is of the times that was set.
    bool after_untimed;
    uint32_t break_count;
    uint32_t probe_count;
    bool refuses_probes;
    // When it was first looked at since its latest command, and last seen to be busy.
    int64_t looked_ns, seen_busy_ns;
    uint64_t looked_count;
    int64_t unflushed_ns, flushed_ns;
    // A batch is the commands up to a wait. Most programs repeat a few sizes.
    uint32_t batch_size, earlier_batch_sizes[4];

    // Guarded by `polling`, which is taken before the lock.
    atomic_uint polling;
    PendingList watched;
    int64_t free_ns; // The last time at which the oldest pending command had not started.
    bool reports_running;
};

// All functions but the last two need the lock.
static inline void lanes_count_command(Lane *lane, int64_t enqueued_ns)
{
    lane->command_count++;
    lane->batch_size++;
    if (!lane->unflushed_ns)
        lane->unflushed_ns = enqueued_ns;
}

// It has commands that will have no event.
static inline void lanes_note_break(Lane *lane)
{
    lane->after_untimed = true;
    lane->break_count++;
}

// Whether a wait or a probe could tell something of commands that were not timed.
static inline bool lanes_has_untimed(const Lane *lane)
{
    return lane->open.count || lane->outstanding.tally;
}

// Whether the next command is likely to be the last before a wait.
static inline bool lanes_expects_batch_to_end(const Lane *lane)
{
    bool expected = false;
    for (size_t index = 0; index < COUNT(lane->earlier_batch_sizes); index++)
        expected |= lane->earlier_batch_sizes[index] == lane->batch_size + 1;
    return expected;
}

void lanes_end_batch(Lane *lane);
// Notes whether the next command may wait for something other than the lane's own: such a wait
// looks like a stall.
void lanes_note_wait_list(Lane *lane, uint32_t count, void *const *events);
// The program has been given an event of that lane's; with NULL, of none.
void lanes_remember_event(const Lane *lane, void *event);

// These two return NULL when the process has no ring or no room in it.
Lane *lanes_host(void);
Lane *lanes_acquire(void *queue, const Device *device, bool out_of_order);
void lanes_show_running(Lane *lane, uint32_t operation, int64_t since_ns);
void lanes_show_oldest(Lane *lane, uint32_t operation, int64_t enqueued_ns);

// NULL past the last.
Lane *lanes_at(uint32_t index);
void lanes_forget(void);
