#include "operations.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BUCKETS = 1024,
    MAX_NAME = 512,
    MAX_NAME_BYTES = 1 << 21, // The rest of MAX_DEFINITION_BYTES is for heads and other types.
    MAX_LABELS = 48,          // More than there are kinds of transfer, build and wait.
    // Further kernels share one name, so that transfers and waits always find room.
    MAX_KERNELS = 1 << 14,
    MAX_KERNEL_NAME_BYTES = MAX_NAME_BYTES - MAX_NAME - MAX_LABELS * 64,
    MAX_KERNEL_TALLIES = MAX_TALLIES - MAX_LABELS * MAX_LANES,
};

typedef struct Operation {
    struct Operation *chain;
    Tally *tallies;
    Kind kind;
    const char *name;
} Operation;

typedef struct {
    const void *key; // A kernel's handle or a label's address.
    Operation *operation;
} Recent;

// The system gives these memory only as they fill.
static Operation operations[MAX_KERNELS + MAX_LABELS];
static char names[MAX_NAME_BYTES];
static Tally tallies[MAX_TALLIES];

static struct {
    Operation *by_name[BUCKETS];
    Recent recent[BUCKETS];
    uint32_t count, name_bytes, tally_count;
} state;

static Recent *recent_for(const void *key)
{
    return &state.recent[hash_address(key) % BUCKETS];
}

static Operation *find_or_add(Kind kind, const char *name, bool may_add)
{
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + (unsigned char)*letter;
    Operation **bucket = &state.by_name[hash % BUCKETS];
    for (Operation *known = *bucket; known; known = known->chain)
        if (known->kind == kind && strcmp(known->name, name) == 0)
            return known;

    bool fits = state.count < COUNT(operations) && state.name_bytes + strlen(name) < sizeof names;
    if (!may_add || !fits || !ring_add_operation(kind, name))
        return NULL;
    Operation *added = &operations[state.count++];
    *added = (Operation){.chain = *bucket, .kind = kind};
    added->name = strcpy(&names[state.name_bytes], name);
    state.name_bytes += strlen(name) + 1;
    return *bucket = added;
}

static Tally *tally_on(Operation *operation, uint32_t lane, bool may_add)
{
    if (!operation)
        return NULL;
    for (Tally *known = operation->tallies; known; known = known->sibling)
        if (known->lane == lane)
            return known;

    uint32_t index = operation - operations;
    RingTally *shared = may_add ? ring_add_tally(index, lane) : NULL;
    if (!shared)
        return NULL;
    Tally *added = &tallies[state.tally_count++];
    *added = (Tally){.sibling = operation->tallies,
                     .operation = index,
                     .lane = lane,
                     .kind = operation->kind,
                     .name = operation->name,
                     .shared = shared};
    return operation->tallies = added;
}

Tally *operations_tally(Kind kind, const char *label, uint32_t lane)
{
    Recent *recent = recent_for(label);
    if (recent->key != label)
        *recent = (Recent){label, find_or_add(kind, label, true)};
    Tally *tally = tally_on(recent->operation, lane, true);
    if (!tally)
        ring_set_fact(FACT_UNCOUNTED);
    return tally;
}

// Generated names can differ only far into them, so one that is cut ends in a digest of the whole.
static void shorten(char *name)
{
    uint64_t digest = UINT64_C(0xCBF29CE484222325); // FNV-1a.
    for (const char *letter = name; *letter; letter++)
        digest = (digest ^ (unsigned char)*letter) * UINT64_C(0x100000001B3);
    char ending[32];
    int kept = MAX_NAME - sprintf(ending, "...%016" PRIx64, digest);
    while (kept && (name[kept] & 0xC0) == 0x80) // Not within a character.
        kept--;
    strcpy(&name[kept], ending);
}

Tally *operations_kernel_tally(void *kernel, uint32_t lane)
{
    Recent *recent = recent_for(kernel);
    if (recent->key != kernel) {
        tracer_unlock();
        char *name = client.kernel_name(kernel);
        if (name && strlen(name) > MAX_NAME)
            shorten(name);
        tracer_lock();
        bool room = state.count < MAX_KERNELS && state.name_bytes < MAX_KERNEL_NAME_BYTES;
        *recent = name ? (Recent){kernel, find_or_add(KERNEL, name, room)} : (Recent){0};
        free(name);
    }
    Tally *tally = tally_on(recent->operation, lane, state.tally_count < MAX_KERNEL_TALLIES);
    return tally ? tally : operations_tally(KERNEL, "(other kernels)", lane);
}

Tally *operations_named_tally(Kind kind, const char *name, uint32_t lane, bool may_add)
{
    may_add &= state.count < MAX_KERNELS && state.name_bytes < MAX_KERNEL_NAME_BYTES &&
               state.tally_count < MAX_KERNEL_TALLIES;
    return tally_on(find_or_add(kind, name, may_add), lane, may_add);
}

bool operations_record(Tally *tally, const RingEvent *event, RingBounds bounds)
{
    bool kept = ring_add_event(event, bounds);
    if (event->flags & FLAG_FAILED)
        return kept;
    uint64_t duration_ns = (uint64_t)event->end - event->start;
    duration_ns = MIN(duration_ns, (uint64_t)(bounds.seen_ns - event->enqueued_ns));
    RING_STORE(tally->shared->total_ns, tally->total_ns += duration_ns * event->weight);
    RING_STORE(tally->shared->weight, tally->weight += event->weight);
    return kept;
}

void operations_forget_kernel(void *kernel)
{
    Recent *recent = recent_for(kernel);
    if (recent->key == kernel)
        *recent = (Recent){0};
}

void operations_forget(void)
{
    memset(&state, 0, sizeof state);
}
