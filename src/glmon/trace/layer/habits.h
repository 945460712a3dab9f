// What has been learnt of one operation on one queue from its timed launches.
#pragma once

#include "layer.h"

// A command that outlasts its like by this much has stalled. Less is left to the sample.
#define STALL_NS MILLISECOND

typedef struct {
    double usual_ns, usual_work; // Decaying sums over the timed launches that did not stall.
    double usual_rate;           // The one over the other.
    double latest_ns, latest_work;
    double hiccup_ns;  // The most by which one of those has lately outlasted the usual.
    uint32_t slow_run; // How many of the latest timed launches stalled.
    bool has_run;

    // Kept by the ledger.
    uint64_t settled;    // Launches that have ended, timed or not.
    uint32_t block_size; // The latest weight that was drawn.
    int32_t owed;        // What the next launch drawn is to add to its weight.
    double to_come_ns;   // The usual time of the launches that the sample is yet to stand for.
} Habit;

// Work is whatever a command's time grows with: work items, or bytes.
static inline double habits_usual_ns(const Habit *habit, double work)
{
    return work * habit->usual_rate;
}

static inline void habits_learn(Habit *habit, double work, double duration_ns)
{
    const double decay = 0.875, hiccup_decay = 0.998;
    double surprise_ns = duration_ns - habits_usual_ns(habit, work);
    habit->latest_ns = duration_ns;
    habit->latest_work = work;
    habit->slow_run = surprise_ns > STALL_NS ? habit->slow_run + 1 : 0;
    if (habit->slow_run)
        return;
    if (habit->usual_work > 0)
        habit->hiccup_ns = MAX(habit->hiccup_ns * hiccup_decay, surprise_ns);
    habit->usual_ns = habit->usual_ns * decay + duration_ns;
    habit->usual_work = habit->usual_work * decay + work;
    habit->usual_rate = habit->usual_ns / habit->usual_work;
}
