#include "ledger.h"

#include "suspects.h"

// A stall that may be no command's fault is worth showing from this length.
#define LONG_STALL_NS (10 * MILLISECOND)
// A wait can return this late with no trace of why: a hypervisor's pause, for one.
#define HOST_JITTER_NS (5 * MILLISECOND)
// Longer than a block of the sample lasts, so that its weight finds the room that it left.
#define MAX_ROOM_NS (500 * MILLISECOND)
#define CONTENDED_NS (10 * SECOND)
// The sample may fall this far short of a queue's known busy time before the rest is shown.
#define DEBT_SHARE 0.02
#define DEBT_NS (5 * MILLISECOND)
#define DECAY 0.875
#define HICCUP_DECAY 0.998
// So many hiccups may fall in one window by chance. The sample stands for those.
enum { MAX_HICCUPS = 4, MAX_OWED_BLOCKS = 4 };

// A window, and when its mark shows that the queue had it.
typedef struct {
    const Mark *mark;
    int64_t from_ns, asked_ns, until_ns;
    bool by_host;
} Stretch;

static Moments user_events;

void ledger_note_user_event(int64_t time_ns)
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

static double usual_ns(const Habit *habit, double work)
{
    return habit->usual_work > 0 ? work * habit->usual_ns / habit->usual_work : 0;
}

static void learn(Habit *habit, double work, double duration_ns)
{
    habit->latest_ns = duration_ns;
    habit->latest_work = work;
    if (duration_ns > usual_ns(habit, work) + STALL_NS) {
        habit->slow_run++;
        return;
    }
    habit->slow_run = 0;
    if (habit->usual_work > 0)
        habit->hiccup_ns =
            MAX(habit->hiccup_ns * HICCUP_DECAY, duration_ns - usual_ns(habit, work));
    habit->usual_ns = habit->usual_ns * DECAY + duration_ns;
    habit->usual_work = habit->usual_work * DECAY + work;
}

static void claim(Ledger *ledger, double time_ns)
{
    ledger->claimed_ns += time_ns;
    ledger->room_ns -= time_ns;
}

// `share` gives the sizes, if the time is its operation's.
static void infer(Ledger *ledger, Tally *tally, const Share *share, int64_t start_ns,
                  int64_t length_ns, uint32_t weight, uint8_t flags)
{
    if (!tally || length_ns < weight)
        return;
    bool sized = share && share->tally == tally && !share->varied;
    RingEvent record = sized ? share->first : (RingEvent){0};
    // What stands for several launches is drawn back from its end.
    record.end = start_ns + length_ns;
    record.start = record.enqueued_ns = record.end - length_ns / weight;
    record.timing = TIMING_HOST;
    record.flags |= FLAG_INFERRED | flags;
    record.operation = tally->operation;
    record.lane = ledger->lane;
    record.weight = weight;
    if (operations_kind(tally) == UNEXPLAINED)
        operations_count(tally, 0);
    operations_record(tally, &record, (RingBounds){.queued = record.start, .seen_ns = record.end});
    claim(ledger, length_ns);
}

static Doubt doubt_about(const Ledger *ledger, const Stretch *stretch, int64_t length_ns)
{
    const Mark *mark = stretch->mark;
    if (mark->before.foreign)
        return ANOTHER_QUEUE;
    // Drivers compile and load a kernel at its first launch.
    if (stretch->until_ns < ledger->contended_until_ns ||
        (mark->tally && !mark->tally->habit.has_run))
        return OTHER_WORK;
    return stretch->by_host && length_ns < HOST_JITTER_NS ? THE_HOST : NO_DOUBT;
}

// An operation whose latest timed launches were slow has not stalled: it has become slower.
static Share *find_slowed(const Mark *mark)
{
    for (Share *share = mark->before.shares; share; share = share->next)
        if (share->tally->habit.slow_run >= (share->tally == mark->tally ? 1 : 2))
            return share;
    return NULL;
}

static void show_stall(Ledger *ledger, const Stretch *stretch, int64_t start_ns, int64_t length_ns)
{
    const Window *window = &stretch->mark->before;
    Doubt doubt = doubt_about(ledger, stretch, length_ns);
    Share *slowed = find_slowed(stretch->mark);
    double each_ns = slowed ? slowed->tally->habit.latest_ns : 0;
    uint32_t alike = slowed ? MIN(slowed->count, length_ns / each_ns + 0.5) : 0;
    if (alike >= 2) {
        int64_t part_ns = MIN(length_ns, alike * each_ns);
        infer(ledger, slowed->tally, slowed, start_ns, part_ns, alike, FLAG_SUMMARY);
        slowed->tally->habit.owed -= alike;
        start_ns += part_ns;
        length_ns -= part_ns;
    }
    if (length_ns < (doubt == ANOTHER_QUEUE ? LONG_STALL_NS : STALL_NS))
        return;
    Tally *tally = suspects_name(window, NULL, doubt, ledger->lane);
    if (window->shares && tally == window->shares->tally) {
        // The launch that stalled leaves the sample, and takes its usual time along.
        length_ns += usual_ns(&tally->habit, window->shares->work / window->shares->count);
        tally->habit.owed--;
    }
    infer(ledger, tally, window->shares, start_ns, MIN(length_ns, stretch->until_ns - start_ns), 1,
          0);
    if (!doubt || length_ns >= LONG_STALL_NS)
        sampling_look_closer(length_ns, stretch->until_ns);
}

// Nothing could start before the flush or the user event that it was waiting for.
static int64_t released_ns(const Ledger *ledger, const Stretch *stretch)
{
    const Window *window = &stretch->mark->before;
    int64_t given_ns = window->count ? window->last_ns : stretch->mark->record.enqueued_ns;
    int64_t from_ns = stretch->from_ns, until_ns = stretch->until_ns;
    if (ledger->lazy)
        from_ns = MAX(from_ns, moment_between(&ledger->late_flushes, given_ns, until_ns, false));
    if (window->foreign)
        from_ns = MAX(from_ns, moment_between(&user_events, from_ns, until_ns, true));
    return from_ns;
}

// An idle queue that starts only at a flush is being held back by its driver.
static void notice_laziness(Ledger *ledger, const Stretch *stretch, double expected_ns)
{
    int64_t flushed_ns =
        moment_between(&ledger->late_flushes, stretch->asked_ns, stretch->until_ns, false);
    ledger->lazy |= stretch->from_ns > ledger->free_ns && !stretch->by_host &&
                    flushed_ns - stretch->asked_ns > STALL_NS &&
                    stretch->until_ns - flushed_ns < expected_ns + STALL_NS;
}

// Between two timed commands there is nothing untimed to blame, so what holds a queue up there
// tells what else can.
static void learn_from_empty(Ledger *ledger, const Stretch *stretch)
{
    const Mark *mark = stretch->mark;
    if (!mark->tally || mark->before.foreign)
        return;
    notice_laziness(ledger, stretch, 0);
    int64_t gap_ns = stretch->until_ns - released_ns(ledger, stretch);
    if (gap_ns > STALL_NS && mark->tally->habit.has_run)
        ledger->contended_until_ns = stretch->until_ns + CONTENDED_NS;
    else if (gap_ns <= STALL_NS && stretch->asked_ns < stretch->from_ns)
        ledger->timed_gap_ns += (MAX(gap_ns, 0) - ledger->timed_gap_ns) / 64;
}

// Steps towards the median, which stalls that are too short to be found one by one cannot sway.
static void learn_gap(Ledger *ledger, double gap_ns)
{
    double step_ns = MAX(ledger->gap_ns / 16, 10);
    ledger->gap_ns = MAX(0, ledger->gap_ns + (gap_ns > ledger->gap_ns ? step_ns : -step_ns));
}

static void pay_debt(Ledger *ledger, const Stretch *stretch)
{
    const Window *window = &stretch->mark->before;
    double due_ns = ledger->debt_ns - DEBT_NS - DEBT_SHARE * ledger->claimed_ns;
    due_ns = MIN(MIN(due_ns, ledger->room_ns), stretch->until_ns - stretch->from_ns);
    if (due_ns < STALL_NS / 10)
        return;
    if (window->shares->next)
        infer(ledger, suspects_any(ledger->lane), NULL, stretch->from_ns, due_ns, 1, FLAG_SUMMARY);
    else
        infer(ledger, window->shares->tally, window->shares, stretch->from_ns, due_ns,
              window->count, FLAG_SUMMARY);
    ledger->debt_ns -= due_ns;
    sampling_look_closer(due_ns, stretch->until_ns);
}

static void examine(Ledger *ledger, Stretch stretch)
{
    const Window *window = &stretch.mark->before;
    double expected_ns = ledger->beside_ns, plausible_ns = ledger->beside_ns, hiccups_ns = 0;
    for (const Share *share = window->shares; share; share = share->next) {
        const Habit *habit = &share->tally->habit;
        double as_usual_ns = usual_ns(habit, share->work);
        bool current = !habit->slow_run && habit->latest_work > 0;
        double as_latest_ns =
            habit->latest_ns * MIN(share->count, share->work / MAX(habit->latest_work, 1));
        expected_ns += as_usual_ns;
        hiccups_ns = MAX(hiccups_ns, habit->hiccup_ns * MIN(share->count, MAX_HICCUPS));
        plausible_ns += MAX(as_usual_ns, current ? as_latest_ns : 0);
    }
    notice_laziness(ledger, &stretch, plausible_ns);
    stretch.from_ns = released_ns(ledger, &stretch);
    double span_ns = stretch.until_ns - stretch.from_ns, gaps = window->count + 1;
    double gaps_ns = gaps * ledger->gap_ns;
    double fed_ns = window->last_ns - stretch.from_ns;
    double late_ns = span_ns - MAX(plausible_ns + gaps_ns, fed_ns);
    // A mark that came after a pause is always a little slow to start. That says nothing of the
    // pause, unless it was held up for a fair share of it.
    double held_ns = stretch.until_ns - stretch.asked_ns;
    double pause_ns = MAX(0, stretch.asked_ns - MAX(window->last_ns, stretch.from_ns));
    bool stalled =
        late_ns > MAX(STALL_NS + expected_ns / 4, hiccups_ns) + stretch.mark->starved_ns &&
        held_ns > STALL_NS + pause_ns / 8;
    // With every command there before its turn came, the queue never idled.
    bool never_idle = !stretch.by_host && !ledger->out_of_order && !window->foreign &&
                      window->first_ns < ledger->free_ns && fed_ns <= expected_ns / 2 &&
                      stretch.asked_ns - stretch.from_ns <= expected_ns;

    if (stalled) {
        // Where the host left the queue time to spare, the stall used up some of that first.
        double spare_ns = MIN(MAX(0, fed_ns - expected_ns - gaps_ns), 2 * STALL_NS);
        double length_ns = span_ns - MAX(expected_ns + gaps_ns, fed_ns) + spare_ns / 2;
        show_stall(ledger, &stretch, stretch.until_ns - length_ns - expected_ns / 2, length_ns);
    } else if (never_idle) {
        learn_gap(ledger, (span_ns - expected_ns) / gaps);
        ledger->was_busy = true;
        ledger->debt_ns +=
            span_ns - expected_ns - gaps * MAX(2 * ledger->timed_gap_ns, ledger->gap_ns);
        pay_debt(ledger, &stretch);
    }
}

// The sample falls behind where a block's draw is still to come. That must not be how a queue is
// left when it has caught up, since the program may end there.
static void catch_up(Ledger *ledger, const Window *window, int64_t until_ns)
{
    for (const Share *share = window->shares; share; share = share->next) {
        Tally *tally = share->tally;
        double each_ns = usual_ns(&tally->habit, share->work / share->count);
        int64_t behind = MIN((int64_t)(tally->habit.settled - tally->weight), MAX_WEIGHT);
        behind = each_ns > 0 ? MIN(behind, ledger->room_ns / each_ns) : 0;
        if (behind * each_ns < DEBT_NS + DEBT_SHARE / 2 * ledger->claimed_ns)
            continue;
        infer(ledger, tally, share, until_ns - behind * each_ns, behind * each_ns, behind,
              FLAG_SUMMARY);
        tally->habit.owed -= behind;
    }
}

static void count_untimed(Ledger *ledger, const Window *window, int64_t seen_ns)
{
    for (const Share *share = window->shares; share; share = share->next) {
        share->tally->habit.settled += share->count;
        if (!share->orphans)
            continue;
        double each_ns = sampling_expect(&share->tally->sampler, share->work / share->count);
        int64_t length_ns = MIN(each_ns * share->orphans, seen_ns - window->first_ns);
        int64_t start_ns = MIN(MAX(window->first_ns, ledger->free_ns), seen_ns - length_ns);
        infer(ledger, share->tally, share, start_ns, length_ns, share->orphans, FLAG_SUMMARY);
    }
}

// Returns whether the queue's time is known from the last mark to this one.
static bool settle_window(Ledger *ledger, const Mark *mark, const Times *times, bool by_host)
{
    const Window *window = &mark->before;
    bool known = times && !window->blind && !ledger->lost_track;
    ledger->was_busy = false;
    if (known) {
        int64_t first_ns = window->first_ns ? window->first_ns : times->asked_ns;
        Stretch stretch = {mark, MAX(ledger->free_ns, first_ns), times->asked_ns, times->start_ns,
                           by_host};
        ledger->room_ns += MAX(0, times->end_ns - stretch.from_ns);
        if (window->count)
            examine(ledger, stretch);
        else
            learn_from_empty(ledger, &stretch);
    }
    ledger->lost_track = !times;
    ledger->free_ns = times ? MAX(ledger->free_ns, times->end_ns) : ledger->free_ns;
    ledger->beside_ns = 0;
    return known;
}

// The launches that this one cannot stand for are left to the next of its kind.
static uint32_t settle_weight(Ledger *ledger, Mark *mark, double duration_ns, bool bounded)
{
    Habit *habit = &mark->tally->habit;
    int64_t drawn = mark->record.weight;
    if (drawn == 1)
        return 1;
    int64_t due = drawn + habit->owed, weight = habit->slow_run ? 1 : MIN(due, MAX_WEIGHT);
    if (bounded)
        weight = MIN(weight, ledger->room_ns / duration_ns);
    weight = MAX(weight, 1);
    habit->owed = MAX(-MAX_WEIGHT, MIN(due - weight, MAX_OWED_BLOCKS * drawn));
    return weight;
}

static void settle_command(Ledger *ledger, Mark *mark, const Times *times, int64_t seen_ns)
{
    RingEvent *record = &mark->record;
    Habit *habit = &mark->tally->habit;
    double duration_ns = (double)record->end - record->start, work = ring_event_work(record);
    bool measured = !(record->flags & FLAG_FAILED) && record->timing != TIMING_HOST &&
                    duration_ns > 0 && duration_ns <= seen_ns - record->enqueued_ns + STALL_NS;
    double surprise_ns = duration_ns - usual_ns(habit, work);
    if (measured) {
        sampling_learn(&mark->tally->sampler, work, duration_ns);
        learn(habit, work, duration_ns);
    }
    bool bounded = !ledger->out_of_order && settle_window(ledger, mark, times, false);
    habit->settled += record->flags & FLAG_FAILED ? 0 : 1;
    habit->has_run = true;
    if (measured) {
        bool sampled = record->weight > 1;
        record->weight = settle_weight(ledger, mark, duration_ns, bounded);
        if (sampled && (habit->slow_run || surprise_ns * record->weight > LONG_STALL_NS))
            sampling_look_closer(surprise_ns * record->weight, seen_ns);
        ledger->beside_ns += ledger->out_of_order ? duration_ns : 0;
    }
    if (measured && bounded) {
        ledger->debt_ns -= ledger->was_busy ? (record->weight - 1) * surprise_ns : 0;
        claim(ledger, duration_ns * record->weight);
    }
    operations_record(mark->tally, record, (RingBounds){mark->queued, seen_ns, mark->before.count});
}

void ledger_settle(Ledger *ledger, Mark *mark, int64_t seen_ns)
{
    const RingEvent *record = &mark->record;
    RingBounds bounds = {.queued = mark->queued, .seen_ns = seen_ns};
    Times times;
    count_untimed(ledger, &mark->before, seen_ns);
    bool stamped = !(record->flags & FLAG_FAILED) && record->timing != TIMING_HOST &&
                   stamps_place(&ledger->clock, record, bounds, &times);
    if (mark->tally) {
        settle_command(ledger, mark, stamped ? &times : NULL, seen_ns);
    } else {
        int64_t busy_at_ns = MAX(mark->busy_at_ns, record->enqueued_ns);
        // Some drivers start a marker at once, and let it last until the queue has caught up.
        times.start_ns = times.end_ns = stamped ? times.end_ns : busy_at_ns;
        times.asked_ns = stamped ? times.asked_ns : record->enqueued_ns;
        bool failed = record->flags & FLAG_FAILED;
        if (settle_window(ledger, mark, failed ? NULL : &times, !stamped) && !ledger->out_of_order)
            catch_up(ledger, &mark->before, times.end_ns);
    }
    windows_free(&mark->before);
    ledger->room_ns = MAX(0, MIN(ledger->room_ns, MAX_ROOM_NS + DEBT_SHARE * ledger->claimed_ns));
    ledger->debt_ns = MAX(ledger->debt_ns, -MAX_ROOM_NS);
}
