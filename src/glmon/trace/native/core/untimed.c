#include "untimed.h"

#include <stdio.h>
#include <stdlib.h>

// model/events.py takes such a name apart.
#define PREFIX "unexplained: "

enum { MAX_SHARES = 1 << 18 };
enum {
    MAX_LISTED = 64,
    MAX_TEXT = 500,
    MAX_TEMPLATE_TEXT = 4000,
    ROOM_FOR_THE_REST = 80,
    MAX_LISTS = 64
};

static const char *const DOUBTS[] = {
    [ANOTHER_QUEUE] = "a wait for another queue",
    [OTHER_WORK] = "other work of the device or its driver",
    [THE_HOST] = "a delay on the host",
};

HOT Repeats untimed_repeats = {.era = 1};
LARGE_ARRAY(Share, pool, MAX_SHARES);
static Share *spare;
static uint32_t pool_used, list_count;

static Share *take_from_pool(void)
{
    Share *share = spare;
    if (!share)
        return pool_used < MAX_SHARES && system_commit(&pool[pool_used], sizeof *pool)
                   ? &pool[pool_used++]
                   : NULL;
    spare = share->next;
    if (client.has_templates) // Nearly every launch then takes one.
        prefetch_for_writing(spare, sizeof *spare);
    return share;
}

void untimed_add(UntimedSequence *open, Tally *tally, const RingEvent *record)
{
    if (open->count == 0) {
        open->first_operation = tally->operation;
        open->first_ns = record->enqueued_ns;
    }
    Share *share = tally->open_share;
    if (!share && (share = take_from_pool())) {
        *share = (Share){.next = open->shares, .tally = tally, .first = *record};
        atomic_signal_fence(memory_order_release); // Whole before it is listed: see shared.c.
        open->shares = tally->open_share = share;
    }
    double work = ring_event_work(record);
    untimed_extend(open, share, record->enqueued_ns, work, untimed_usual_ns(tally, work));
    if (share) {
        share->varied |= !untimed_are_alike(&share->first, record);
        share->orphans += record->weight;
    }
    open->blind |= !share || record->timing == TIMING_HOST;
}

void untimed_note_busy(UntimedSequence *open, int64_t seen_ns)
{
    if (!open->count)
        return;
    open->seen_busy_ns += MAX(0, seen_ns - MAX(open->last_ns, open->seen_until_ns));
    open->seen_until_ns = seen_ns;
}

UntimedSequence untimed_close(UntimedSequence *open)
{
    UntimedSequence closed = *open;
    for (Share *share = closed.shares; share; share = share->next)
        share->tally->open_share = NULL;
    *open = (UntimedSequence){0};
    untimed_forbid_repeats();
    return closed;
}

void untimed_overlap(Outstanding *outstanding, UntimedSequence *closed, bool covers, bool drains)
{
    closed->one_of_many = covers && !drains;
    if (covers && outstanding->tally) {
        closed->earlier = outstanding->tally;
        closed->several = outstanding->several;
        if (!closed->count)
            closed->first_ns = closed->last_ns = closed->due_ns = outstanding->last_ns;
    }
    for (const Share *share = closed->shares; share; share = share->next) {
        outstanding->several |= outstanding->tally && outstanding->tally != share->tally;
        outstanding->tally = share->tally;
        outstanding->last_ns = closed->last_ns;
    }
    if (covers && drains)
        *outstanding = (Outstanding){0};
}

void untimed_free(UntimedSequence *closed)
{
    while (closed->shares) {
        Share *share = closed->shares;
        closed->shares = share->next;
        share->next = spare;
        spare = share;
    }
}

static int by_name(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

static void append(char *text, const char *name)
{
    if (strlen(text) > strlen(PREFIX))
        strcat(text, ", ");
    strcat(text, name);
}

static void write_list(char *text, const UntimedSequence *sequence, const Tally *also, Doubt doubt)
{
    const char *names[MAX_LISTED];
    uint32_t count = 0, left_out = 0;
    if (also)
        names[count++] = also->name;
    for (const Share *share = sequence->shares; share; share = share->next) {
        bool is_listed = false;
        for (uint32_t index = 0; index < count; index++)
            is_listed |= names[index] == share->tally->name;
        if (!is_listed && count < MAX_LISTED)
            names[count++] = share->tally->name;
        else if (!is_listed)
            left_out++;
    }
    qsort(names, count, sizeof *names, by_name);
    size_t room = client.has_templates ? MAX_TEMPLATE_TEXT : MAX_TEXT;
    // The timed one is as likely as all the others, so it is not the one to be left out.
    size_t kept = also ? strlen(also->name) + strlen(", ") : 0;
    kept = kept < room / 2 ? kept : 0;
    strcpy(text, PREFIX);
    for (uint32_t index = 0; index < count; index++) {
        kept = also && names[index] == also->name ? 0 : kept;
        if (strlen(text) + strlen(names[index]) + kept < room - ROOM_FOR_THE_REST)
            append(text, names[index]);
        else
            left_out++;
    }
    if (left_out) {
        char rest[32];
        snprintf(rest, sizeof rest, "%u more", left_out);
        append(text, rest);
    }
    if (doubt)
        append(text, DOUBTS[doubt]);
}

static bool is_within(const Phase *phase, const Phase *outer)
{
    while (phase && phase != outer)
        phase = phase->outer;
    return phase == outer;
}

// The innermost that all of the suspects were enqueued in.
static const Phase *shared_phase(const UntimedSequence *sequence, const Tally *also)
{
    const Phase *shared = (also ? also : sequence->shares->tally)->phase;
    for (const Share *share = sequence->shares; share; share = share->next)
        while (!is_within(share->tally->phase, shared))
            shared = shared->outer;
    return shared;
}

Tally *untimed_any_command(uint32_t lane)
{
    return operations_tally(UNEXPLAINED, PREFIX "any untimed command", NULL, lane);
}

static bool are_all_of(uint32_t operation, const UntimedSequence *sequence, const Tally *also)
{
    const Share *share = sequence->shares;
    while (share && share->tally->operation == operation)
        share = share->next;
    return !share && (!also || also->operation == operation);
}

Tally *untimed_attribute(const UntimedSequence *sequence, Tally *also, Doubt doubt, uint32_t lane)
{
    const Share *first = sequence->shares;
    also = also ? also : sequence->earlier;
    if (sequence->several || (!first && !also))
        return untimed_any_command(lane);
    if (!doubt && (!first || are_all_of(first->tally->operation, sequence, also)))
        return first ? first->tally : also;
    char text[MAX_TEMPLATE_TEXT];
    write_list(text, sequence, also, doubt);
    const Phase *phase = shared_phase(sequence, also);
    Tally *tally = operations_named_tally(UNEXPLAINED, text, phase, lane, false);
    if (!tally && list_count < MAX_LISTS) {
        list_count++;
        tally = operations_named_tally(UNEXPLAINED, text, phase, lane, true);
    }
    return tally ? tally : untimed_any_command(lane);
}

void untimed_forget(void)
{
    spare = NULL;
    pool_used = list_count = 0;
    untimed_forbid_repeats();
}
