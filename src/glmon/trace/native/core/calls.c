#include "calls.h"

#include "counters.h"

HOT _Alignas(64) LatestCall calls_latest; // The first of them, as they are linked.

static void record_pause(LatestCall before, const Tally *after, uint32_t site, int64_t end_ns)
{
    before.tally->has_begun_pause = true;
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

CallSite calls_consider(Tally *tally, bool blocks, int64_t start_ns)
{
    LatestCall before = calls_latest;
    bool ends_pause = before.tally && !before.blocked && start_ns - before.end_ns >= LEAST_PAUSE_NS;
    if (ends_pause) // So that no other thread ends it too.
        calls_latest.tally = NULL;
    CallSite site = {.weight = sites_weight(&tally->site_sampler, start_ns)};
    Claim claim = ends_pause               ? ENDS_PAUSE
                  : tally->has_begun_pause ? LIKELY_BEGINS_ONE
                                           : MAY_BEGIN_ONE;
    if (site.weight || ((ends_pause || blocks) && sites_can_afford(claim, start_ns)))
        site.number = sites_here(site.weight ? FOR_SAMPLE : FOR_PAUSES);
    if (ends_pause)
        record_pause(before, tally, site.number, start_ns);
    return site;
}

void calls_count_drawn(const Tally *tally, CallSite site, uint64_t bytes, int64_t start_ns)
{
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
