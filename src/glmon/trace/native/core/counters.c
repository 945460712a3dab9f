#include "counters.h"

#include <string.h>

enum { BUCKETS = 2048 };
// So that no type crowds out another. They add up to MAX_COUNTERS.
static const uint32_t MOST[] = {[COUNTS_SITE] = 8192,
                                [COUNTS_FAILURE] = 2048,
                                [COUNTS_ALLOCATION] = 4096,
                                [COUNTS_PAUSE] = 2048};
// The last of each are kept for those that have given up their details, so that totals stay whole.
enum { KEPT_FOR_TOTALS = 512 };

// The system gives this memory only as it fills.
static Counter counters[MAX_COUNTERS];
static struct {
    Counter *buckets[BUCKETS];
    uint32_t count, counts[COUNT(MOST)];
} state;

Counter *counters_find(uint64_t key)
{
    Counter *counter = state.buckets[key % BUCKETS];
    while (counter && counter->key != key)
        counter = counter->chain;
    return counter;
}

bool counters_have_room(const RingCounter *fields)
{
    uint32_t kept = fields->flags & COUNTER_TOTAL ? 0 : KEPT_FOR_TOTALS;
    bool has_room = state.counts[fields->type] < MOST[fields->type] - kept;
    if (!has_room)
        ring_set_fact(FACT_FEW_DETAILS);
    return has_room;
}

Counter *counters_add(uint64_t key, const RingCounter *fields, const char *text, size_t text_size)
{
    RingTally *shared =
        counters_have_room(fields) ? ring_add_counter(state.count, fields, text, text_size) : NULL;
    if (!shared)
        return NULL;
    Counter **bucket = &state.buckets[key % BUCKETS], *added = &counters[state.count];
    *added = (Counter){.chain = *bucket, .key = key, .index = state.count++, .shared = shared};
    state.counts[fields->type]++;
    return *bucket = added;
}

Counter *counters_for(const RingCounter *fields, const char *text)
{
    size_t text_size = text ? strlen(text) : 0;
    uint64_t key = digest_of(digest_of(0, fields, sizeof *fields), text, text_size);
    Counter *known = counters_find(key);
    return known ? known : counters_add(key, fields, text ? text : "", text_size);
}

void counters_count(Counter *counter, int64_t number, int64_t amount, int64_t time_ns)
{
    if (!counter)
        return;
    if (!counter->has_counted)
        RING_STORE(counter->shared->weight, time_ns);
    counter->has_counted = true;
    RING_STORE(counter->shared->total_ns, time_ns);
    RING_STORE(counter->shared->bytes, counter->amount = (uint64_t)counter->amount + amount);
    RING_STORE(counter->shared->launches, counter->number += number);
}

void counters_forget(void)
{
    if (state.count)
        memset(&state, 0, sizeof state);
}
