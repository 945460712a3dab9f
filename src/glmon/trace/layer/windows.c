#include "windows.h"

#include "repeats.h"

enum { MAX_SHARES = 1 << 18 };

// The system gives the pool memory only as it is used.
static Share pool[MAX_SHARES], *spare;
static uint32_t pool_used;

static Share *take_from_pool(void)
{
    Share *share = spare;
    if (!share)
        return pool_used < MAX_SHARES ? &pool[pool_used++] : NULL;
    spare = share->next;
    return share;
}

void windows_add(Window *open, Tally *tally, const RingEvent *record)
{
    if (open->count == 0) {
        open->first_operation = tally->operation;
        open->first_ns = record->enqueued_ns;
    }
    Share *share = tally->open_share;
    if (!share && (share = take_from_pool())) {
        *share = (Share){.next = open->shares, .tally = tally, .first = *record};
        atomic_signal_fence(memory_order_release); // Whole before it is listed: see layer_lock.
        open->shares = tally->open_share = share;
    }
    double work = ring_event_work(record);
    windows_extend(open, share, record->enqueued_ns, work, windows_usual_ns(tally, work));
    if (share) {
        share->varied |= !windows_are_alike(&share->first, record);
        share->orphans += record->weight;
    }
    open->blind |= !share || record->timing == TIMING_HOST;
}

Window windows_close(Window *open)
{
    Window closed = *open;
    for (Share *share = closed.shares; share; share = share->next)
        share->tally->open_share = NULL;
    *open = (Window){0};
    repeats_forbid();
    return closed;
}

void windows_overlap(Loose *loose, Window *closed, bool covers, bool drains)
{
    if (covers && loose->tally) {
        closed->earlier = loose->tally;
        closed->several = loose->several;
        if (!closed->count)
            closed->first_ns = closed->last_ns = closed->due_ns = loose->last_ns;
    }
    for (const Share *share = closed->shares; share; share = share->next) {
        loose->several |= loose->tally && loose->tally != share->tally;
        loose->tally = share->tally;
        loose->last_ns = closed->last_ns;
    }
    if (covers && drains)
        *loose = (Loose){0};
}

void windows_free(Window *closed)
{
    while (closed->shares) {
        Share *share = closed->shares;
        closed->shares = share->next;
        share->next = spare;
        spare = share;
    }
}

void windows_forget(void)
{
    spare = NULL;
    pool_used = 0;
    repeats_forbid();
}
