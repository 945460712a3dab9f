// Counts of what is not a command: sampled call sites, failures, allocations and pauses.
// All functions but counters_forget need the lock.
#pragma once

#include "tracer.h"

typedef struct Counter {
    struct Counter *chain;
    uint64_t key;
    uint32_t index;
    int64_t number, amount;
    RingTally *shared;
    bool has_counted;
} Counter;

// `key` is a digest of all that tells it from others of its type. NULL if there is none.
Counter *counters_find(uint64_t key);
// These two note in the ring when there is no room, and the second then returns NULL.
bool counters_have_room(const RingCounter *fields);
Counter *counters_add(uint64_t key, const RingCounter *fields, const char *text, size_t text_size);
// Finds or adds the one that its fields and a short text tell apart. `text` may be NULL.
Counter *counters_for(const RingCounter *fields, const char *text);
// Does nothing to NULL.
void counters_count(Counter *counter, int64_t number, int64_t amount, int64_t time_ns);
void counters_forget(void);
