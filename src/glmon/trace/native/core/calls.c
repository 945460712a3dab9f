#include "calls.h"

#include "counters.h"

// As model/calls.py says. No repeat of tracer.c lasts this long, so none can end a pause.
#define LEAST_PAUSE_NS (5 * MILLISECOND)

LatestCall calls_latest;

static void record_pause(LatestCall before, const Tally *after, uint32_t site, int64_t end_ns)
{
    RingCounter fields = {
        .type = COUNTS_PAUSE,
        .operation = after->operation,
        .site = site,
        .earlier_operation = before.tally->operation,
        .earlier_site = before.site,
    };
    Counter *counter = counters_for(&fields, NULL);
    if (counter)
        ring_add_pause((RingPause){before.end_ns, end_ns, counter->index});
}

CallSite calls_begin(Tally *tally, bool blocks, int64_t start_ns)
{
    LatestCall before = calls_latest;
    bool ends_pause = before.tally && !before.blocked && start_ns - before.end_ns >= LEAST_PAUSE_NS;
    if (ends_pause) // So that no other thread ends it too.
        calls_latest.tally = NULL;
    CallSite site = {.weight = sites_weight(&tally->site_sampler, start_ns)};
    if (site.weight || ((ends_pause || blocks) && sites_can_afford(ends_pause, start_ns)))
        site.number = sites_here();
    if (ends_pause)
        record_pause(before, tally, site.number, start_ns);
    return site;
}

void calls_count(const Tally *tally, CallSite site, uint64_t bytes, int64_t start_ns)
{
    if (!site.weight)
        return;
    RingCounter fields = {.type = COUNTS_SITE,
                          .operation = tally->operation,
                          .lane = tally->lane,
                          .site = site.number};
    counters_count(counters_for(&fields, NULL), site.weight, site.weight * bytes, start_ns);
}

void calls_forget(void)
{
    calls_latest = (LatestCall){0};
}
