#include "stalls.h"

#define CONTENDED_NS (10 * SECOND)
// So many hiccups may fall in one sequence by chance. The sample stands for those.
enum { MAX_HICCUPS = 4 };
enum { MAX_LAZINESS = 64 };

typedef struct {
    double usual_ns;
    double plausible_ns; // If they were like the latest timed launch, and that was slower.
    double hiccups_ns;
} Expectation;

static Moments user_events;

void stalls_note_user_event_end(int64_t time_ns)
{
    moments_add(&user_events, time_ns);
}

// The first or the last of the moments that lie between two times, or 0.
static int64_t moment_between(const Moments *moments, int64_t from_ns, int64_t to_ns, bool last)
{
    int64_t found_ns = 0;
    for (size_t index = 0; index < COUNT(moments->at_ns); index++) {
        int64_t at_ns = moments->at_ns[index];
        if (from_ns <= at_ns && at_ns <= to_ns && (!found_ns || (at_ns > found_ns) == last))
            found_ns = at_ns;
    }
    return found_ns;
}

static Expectation expect(const Stretch *stretch)
{
    Expectation all = {0};
    for (const Share *share = stretch->sequence->shares; share; share = share->next) {
        const Baseline *baseline = &share->tally->baseline;
        double usual_ns = baseline_usual_ns(baseline, share->work);
        double latest_ns =
            baseline->latest_ns * MIN(share->count, share->work / MAX(baseline->latest_work, 1));
        all.usual_ns += usual_ns;
        all.plausible_ns += MAX(usual_ns, baseline->slow_run ? 0 : latest_ns);
        all.hiccups_ns = MAX(all.hiccups_ns, baseline->hiccup_ns * MIN(share->count, MAX_HICCUPS));
    }
    return all;
}

// An idle queue that starts only at a flush is being held back by its driver. A stall can end just
// there by chance, so it takes more of that than of starts with no flush.
static void learn_laziness(QueueTraits *traits, const Stretch *stretch, double expected_ns)
{
    if (!stretch->from_idle || stretch->by_host || stretch->sequence->foreign)
        return;
    const Moments *all = &traits->flushes;
    int64_t oldest_ns = all->at_ns[all->count % COUNT(all->at_ns)];
    int64_t flushed_ns =
        moment_between(&traits->late_flushes, stretch->asked_ns, stretch->until_ns, false);
    if (oldest_ns < stretch->given_ns &&
        !moment_between(all, stretch->given_ns, stretch->until_ns + STALL_NS / 4, false))
        traits->laziness = MAX(traits->laziness - 1, -MAX_LAZINESS);
    else if (flushed_ns - stretch->asked_ns > STALL_NS &&
             stretch->until_ns - flushed_ns < expected_ns + STALL_NS)
        traits->laziness = MIN(traits->laziness + 1, MAX_LAZINESS);
}

// Nothing could start before the flush or the user event that it was waiting for.
static int64_t released_ns(const QueueTraits *traits, const Stretch *stretch)
{
    const UntimedSequence *sequence = stretch->sequence;
    int64_t given_ns = sequence->count ? sequence->last_ns : stretch->given_ns;
    int64_t from_ns = stretch->from_ns, until_ns = stretch->until_ns;
    if (traits->laziness > 0)
        from_ns = MAX(from_ns, moment_between(&traits->late_flushes, given_ns, until_ns, false));
    if (sequence->foreign)
        from_ns = MAX(from_ns, moment_between(&user_events, from_ns, until_ns, true));
    return from_ns;
}

static void average(double *mean, double value, uint32_t count)
{
    *mean += (value - *mean) / MIN(count, 64);
}

static double least_hiccup_ns(const QueueTraits *traits, const Stretch *stretch)
{
    return HICCUP_NS + (stretch->from_idle ? traits->latency_ns / 2 : 0) +
           (stretch->by_host ? 2 * traits->waking_ns : 0);
}

// With nothing untimed to blame, what holds a queue or a wait up tells what else can.
static void learn_from_empty(QueueTraits *traits, const Stretch *stretch)
{
    int64_t gap_ns = MAX(0, stretch->until_ns - stretch->from_ns);
    if (stretch->sequence->foreign || stretch->out_of_order)
        return;
    if (stretch->by_host && gap_ns <= STALL_NS) {
        double late_ns = gap_ns - traits->waking_ns;
        bool late = traits->waking_count && late_ns > least_hiccup_ns(traits, stretch);
        average(&traits->late_waking_ns, late ? late_ns : 0, ++traits->waking_count);
        average(&traits->waking_ns, gap_ns, traits->waking_count);
    }
    if (!stretch->closer || !stretch->closer->baseline.has_run)
        return;
    if (gap_ns > STALL_NS)
        traits->contended_until_ns = stretch->until_ns + CONTENDED_NS;
    else if (stretch->from_idle)
        average(&traits->latency_ns, gap_ns, ++traits->latency_count);
    else if (!stretch->had_stack_taken)
        average(&traits->timed_gap_ns, gap_ns, UINT32_MAX);
    else if (traits
                 ->latency_count) // A stack may have made it late, which is no gap of the device's.
        average(&traits->timed_gap_ns,
                MAX(0, MIN(gap_ns, stretch->until_ns - stretch->asked_ns - traits->latency_ns)),
                UINT32_MAX);
}

// Steps towards the median, which stalls that are too short to be found one by one cannot sway.
static void learn_gap(QueueTraits *traits, double gap_ns)
{
    double step_ns = MAX(traits->gap_ns / 16, 10);
    traits->gap_ns = MAX(0, traits->gap_ns + (gap_ns > traits->gap_ns ? step_ns : -step_ns));
    // Timing lengthens a gap, if anything. More than that is hiccups in most sequences.
    traits->gap_ns = MIN(traits->gap_ns, 2 * traits->timed_gap_ns);
}

static Doubt doubt_about(const QueueTraits *traits, const Stretch *stretch, int64_t length_ns)
{
    if (stretch->sequence->foreign)
        return ANOTHER_QUEUE;
    // Drivers compile and load a kernel at its first launch.
    if (stretch->until_ns < traits->contended_until_ns ||
        (stretch->closer && !stretch->closer->baseline.has_run))
        return OTHER_WORK;
    return stretch->by_host && length_ns < HOST_JITTER_NS ? THE_HOST : NO_DOUBT;
}

// A mark that came after a pause is always a little slow to start. That says nothing of the pause,
// unless it was held up for a fair share of it.
static bool was_held_up(const Stretch *stretch, double least_ns)
{
    const UntimedSequence *sequence = stretch->sequence;
    int64_t busy_until_ns = MAX(sequence->last_ns, sequence->seen_until_ns);
    int64_t pause_ns = stretch->asked_ns - MAX(busy_until_ns, stretch->from_ns);
    int64_t held_ns = stretch->until_ns - stretch->starved_ns - stretch->asked_ns;
    return held_ns > least_ns + MAX(0, pause_ns) / 8;
}

// How long it was seen to be at work, less any time that may have been an earlier command's.
static int64_t seen_busy_ns(const Stretch *stretch)
{
    const UntimedSequence *sequence = stretch->sequence;
    return MAX(0, sequence->seen_busy_ns - (stretch->from_ns - sequence->first_ns));
}

// The part of that which passed before its last command was enqueued: no pause of the queue's.
static int64_t seen_busy_while_fed_ns(const Stretch *stretch)
{
    const UntimedSequence *sequence = stretch->sequence;
    return MAX(0, seen_busy_ns(stretch) - MAX(0, sequence->seen_until_ns - sequence->last_ns));
}

// Whether every command was there well before its turn came.
static bool never_idled(const Stretch *stretch)
{
    return !stretch->from_idle && !stretch->by_host && !stretch->out_of_order &&
           !stretch->sequence->foreign &&
           stretch->asked_ns - stretch->from_ns <= (stretch->until_ns - stretch->from_ns) / 8;
}

// Until it is known how long an idle queue takes to start, that would pass for a hiccup. Out of
// order, any command may find its queue idle.
static bool may_be_latency(const QueueTraits *traits, const Stretch *stretch)
{
    return stretch->closer && !traits->latency_count &&
           (stretch->from_idle || stretch->out_of_order);
}

Verdict stalls_judge(QueueTraits *traits, Stretch stretch)
{
    const UntimedSequence *sequence = stretch.sequence;
    Expectation expected = expect(&stretch);
    Verdict verdict = {.expected_ns = expected.usual_ns};
    learn_laziness(traits, &stretch, expected.plausible_ns);
    stretch.from_ns = released_ns(traits, &stretch);
    if (!sequence->count && !sequence->earlier) {
        learn_from_empty(traits, &stretch);
        return verdict;
    }

    double waking_ns = stretch.by_host ? traits->waking_ns : 0;
    double span_ns = stretch.until_ns - waking_ns - stretch.from_ns;
    double gaps = sequence->count + 1;
    double delays_ns = gaps * traits->gap_ns + (stretch.from_idle ? traits->latency_ns : 0);
    // What was usual when they were enqueued may be out of date.
    double backlog_ns = MIN(sequence->due_ns - sequence->last_ns, expected.plausible_ns);
    double backlog_share = backlog_ns / MAX(expected.plausible_ns, 1);
    double fed_ns = sequence->last_ns - stretch.from_ns + traits->latency_ns + backlog_ns +
                    backlog_share * gaps * traits->gap_ns;
    double least_stall_ns = MAX(STALL_NS + expected.usual_ns / 4, expected.hiccups_ns);
    double seen_late_ns = seen_busy_ns(&stretch) - expected.plausible_ns - delays_ns;
    if (seen_late_ns > least_stall_ns)
        fed_ns -= MIN(seen_late_ns, seen_busy_while_fed_ns(&stretch));
    double late_ns = span_ns - MAX(expected.plausible_ns + delays_ns, fed_ns) - stretch.starved_ns;
    // Where the host left the queue time to spare, a stall used up some of that first.
    double spare_ns = MIN(MAX(0, fed_ns - expected.usual_ns - delays_ns), 2 * STALL_NS);
    double over_ns = span_ns - MAX(expected.usual_ns + delays_ns, fed_ns);
    double least_ns = least_hiccup_ns(traits, &stretch) + expected.usual_ns / 4;

    average(&traits->unseen_ns, least_ns + spare_ns, ++traits->sequence_count);
    int64_t end_ns = stretch.until_ns - waking_ns;
    if (late_ns > least_stall_ns && was_held_up(&stretch, STALL_NS)) {
        verdict.stall_ns = over_ns + spare_ns / 2;
    } else if (seen_late_ns > least_stall_ns) { // It was over before the mark came.
        verdict.stall_ns = seen_busy_ns(&stretch) - expected.usual_ns - delays_ns;
        end_ns = sequence->seen_until_ns;
    } else if (never_idled(&stretch)) {
        learn_gap(traits, (span_ns - expected.usual_ns) / gaps);
        // Gaps are no command's time, and it is safer to overrate them.
        verdict.busy_ns = MAX(1, span_ns - gaps * 2 * traits->timed_gap_ns);
    } else if (late_ns > least_ns && was_held_up(&stretch, least_ns + traits->latency_ns) &&
               !may_be_latency(traits, &stretch)) {
        verdict.hiccup_ns = over_ns;
    }
    int64_t length_ns = verdict.stall_ns + verdict.hiccup_ns;
    verdict.stall_start_ns = end_ns - length_ns - expected.usual_ns / 2;
    verdict.doubt = doubt_about(traits, &stretch, length_ns);
    verdict.hosts_hiccup_ns = stretch.by_host ? 2 * traits->late_waking_ns : 0;
    if (is_commonplace(verdict.doubt))
        verdict.hiccup_ns = 0;
    return verdict;
}
