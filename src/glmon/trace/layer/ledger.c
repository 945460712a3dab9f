#include "ledger.h"

// Longer than a block of the sample lasts, so that its weight finds the room that it left.
#define MAX_ROOM_NS (500 * MILLISECOND)
// The sample may fall this far short of a queue's known busy time before the rest is shown.
#define SHORTFALL_SHARE 0.015
#define SHORTFALL_NS (3 * MILLISECOND)
enum { MAX_OWED_BLOCKS = 4 };

static void claim(Ledger *ledger, double time_ns)
{
    ledger->claimed_ns += time_ns;
    ledger->room_ns -= time_ns;
}

static double tolerated_ns(const Ledger *ledger)
{
    return SHORTFALL_NS + SHORTFALL_SHARE * ledger->claimed_ns;
}

static double usual_each_ns(const Share *share)
{
    return habits_usual_ns(&share->tally->habit, share->work / share->count);
}

static int64_t launches_behind(const Tally *tally)
{
    return tally->habit.settled - tally->weight;
}

static void revalue(Ledger *ledger, Tally *tally, double work)
{
    Habit *habit = &tally->habit;
    int64_t most = 2 * MAX(habit->block_size, tally->sampler.block_size);
    double to_come_ns =
        MAX(-most, MIN(launches_behind(tally), most)) * habits_usual_ns(habit, work);
    ledger->to_come_ns += to_come_ns - habit->to_come_ns;
    habit->to_come_ns = to_come_ns;
}

// Records time that was not measured. If it is an operation's, so many launches leave its sample.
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
    if (operations_kind(tally) != UNEXPLAINED)
        tally->habit.owed = MAX(-MAX_WEIGHT, (int64_t)tally->habit.owed - weight);
    else
        operations_count(tally, 0);
    operations_record(tally, &record, (RingBounds){.queued = record.start, .seen_ns = record.end});
    claim(ledger, length_ns);
}

// An operation whose latest timed launches were slow has not stalled: it has become slower.
static const Share *find_slowed(const Mark *mark)
{
    for (const Share *share = mark->before.shares; share; share = share->next)
        if (share->tally->habit.slow_run >= (share->tally == mark->tally ? 1 : 2))
            return share;
    return NULL;
}

static void show_stall(Ledger *ledger, const Mark *mark, Verdict verdict, int64_t until_ns)
{
    const Share *slowed = find_slowed(mark), *first = mark->before.shares;
    int64_t start_ns = verdict.stall_start_ns, length_ns = verdict.stall_ns;
    double each_ns = slowed ? slowed->tally->habit.latest_ns : 0;
    uint32_t alike = slowed ? MIN(slowed->count, length_ns / each_ns + 0.5) : 0;
    if (alike >= 2) {
        int64_t part_ns = MIN(length_ns, alike * each_ns);
        infer(ledger, slowed->tally, slowed, start_ns, part_ns, alike, FLAG_SUMMARY);
        start_ns += part_ns;
        length_ns -= part_ns;
    }
    if (length_ns < (is_commonplace(verdict.doubt) ? LONG_STALL_NS : STALL_NS))
        return;
    Tally *tally = suspects_name(&mark->before, NULL, verdict.doubt, ledger->lane);
    if (first && tally == first->tally)
        length_ns += usual_each_ns(first);
    infer(ledger, tally, first, start_ns, MIN(length_ns, until_ns - start_ns), 1, 0);
    if (!verdict.doubt || length_ns >= LONG_STALL_NS)
        sampling_look_closer(length_ns, until_ns);
}

// Shows what the sample has missed of hiccups that are too short to be found one by one.
static void pay_debt(Ledger *ledger, const Stretch *stretch, double expected_ns)
{
    const Share *first = stretch->window->shares, *sole = first->next ? NULL : first;
    if (ledger->debt_ns < tolerated_ns(ledger))
        return;
    double own_ns = sole ? expected_ns : 0;
    // None of it may pass for a launch longer than any that was seen, or for a stall.
    double most_ns =
        sole ? sole->count * MAX(sole->tally->habit.hiccup_ns / 2, usual_each_ns(sole) / 4)
             : LONG_STALL_NS / 2;
    double due_ns = MIN(ledger->debt_ns - tolerated_ns(ledger) / 2, most_ns);
    due_ns = MIN(due_ns, ledger->room_ns - own_ns);
    if (due_ns < STALL_NS / 10)
        return;
    infer(ledger, sole ? sole->tally : suspects_any(ledger->lane), sole,
          stretch->until_ns - due_ns - own_ns, due_ns + own_ns, sole ? sole->count : 1,
          FLAG_SUMMARY);
    sampling_look_closer(due_ns, stretch->until_ns);
}

// Where the queue does idle, a hiccup is less sure than a stall. They are shown once they add up
// to more than the sample and the host's own can account for.
static void weigh_hiccup(Ledger *ledger, const Mark *mark, Verdict verdict, int64_t until_ns)
{
    if (verdict.hiccup_ns || ledger->debt_ns > 0)
        ledger->debt_ns += verdict.hiccup_ns - verdict.hosts_hiccup_ns;
    if (!verdict.hiccup_ns || ledger->debt_ns < tolerated_ns(ledger))
        return;
    Tally *tally = suspects_name(&mark->before, NULL, verdict.doubt, ledger->lane);
    int64_t length_ns = MIN(verdict.hiccup_ns, until_ns - verdict.stall_start_ns);
    infer(ledger, tally, mark->before.shares, verdict.stall_start_ns, length_ns, 1, 0);
    ledger->debt_ns -= length_ns;
    sampling_look_closer(length_ns, until_ns);
}

// The sample falls behind where a block's draw is still to come. That must not be how a queue is
// left when it has caught up, since the program may end there.
static void catch_up(Ledger *ledger, const Window *window, int64_t until_ns)
{
    for (const Share *share = window->shares; share; share = share->next) {
        const Habit *habit = &share->tally->habit;
        int64_t behind = MIN(launches_behind(share->tally), MAX_WEIGHT);
        double each_ns = usual_each_ns(share);
        double length_ns = MIN(behind * each_ns + MAX(ledger->debt_ns, 0), ledger->room_ns);
        if (behind <= 0 || !habit->usual_work || length_ns < tolerated_ns(ledger))
            continue;
        length_ns = MIN(length_ns, behind * (each_ns + habit->hiccup_ns));
        infer(ledger, share->tally, share, until_ns - length_ns, length_ns, behind, FLAG_SUMMARY);
        ledger->debt_ns -= MAX(0, length_ns - behind * each_ns);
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
        int32_t owed = share->tally->habit.owed; // They are the sample's own.
        infer(ledger, share->tally, share, start_ns, length_ns, share->orphans, FLAG_SUMMARY);
        share->tally->habit.owed = owed;
    }
}

// Returns the command's duration, or 0 if its stamps give none.
static double learn_from_command(Mark *mark, int64_t seen_ns, double *surprise_ns)
{
    const RingEvent *record = &mark->record;
    double duration_ns = (double)record->end - record->start, work = ring_event_work(record);
    if (record->flags & FLAG_FAILED || record->timing == TIMING_HOST || duration_ns <= 0 ||
        duration_ns > seen_ns - record->enqueued_ns + STALL_NS)
        return 0;
    sampling_learn(&mark->tally->sampler, work, duration_ns);
    if (sampling_times_all())
        return duration_ns;
    *surprise_ns = duration_ns - habits_usual_ns(&mark->tally->habit, work);
    habits_learn(&mark->tally->habit, work, duration_ns);
    if (record->weight > 1 && *surprise_ns * record->weight > LONG_STALL_NS)
        sampling_look_closer(*surprise_ns * record->weight, seen_ns);
    return duration_ns;
}

// The launches that this one cannot stand for are left to the next of its kind.
static uint32_t settle_weight(const Ledger *ledger, Mark *mark, double duration_ns,
                              double surprise_ns, bool bounded)
{
    Habit *habit = &mark->tally->habit;
    int64_t drawn = mark->record.weight;
    if (drawn == 1 || !duration_ns)
        return drawn;
    // It stands only for itself if its like would have been found among the untimed.
    bool contended = ledger->free_ns < ledger->manners.contended_until_ns;
    bool alone = habit->slow_run && (!contended || duration_ns >= LONG_STALL_NS);
    int64_t due = drawn + habit->owed, weight = alone ? 1 : MIN(due, MAX_WEIGHT);
    // So with a hiccup that is long enough to show, but for those that are yet to be claimed.
    if (bounded && !contended && surprise_ns > HICCUP_NS + 2 * ledger->manners.unseen_ns)
        weight = MIN(weight, 1 + (ledger->debt_ns + tolerated_ns(ledger)) / surprise_ns);
    if (bounded)
        weight = MIN(weight, ledger->room_ns / duration_ns);
    weight = MAX(weight, 1);
    habit->block_size = drawn;
    habit->owed = MAX(-MAX_WEIGHT, MIN(due - weight, MAX_OWED_BLOCKS * drawn));
    return weight;
}

static void record_command(Ledger *ledger, Mark *mark, double duration_ns, double surprise_ns,
                           bool bounded, int64_t seen_ns)
{
    RingEvent *record = &mark->record;
    record->weight = settle_weight(ledger, mark, duration_ns, surprise_ns, bounded);
    ledger->claimed_ns += duration_ns * record->weight;
    ledger->room_ns -= bounded ? duration_ns * record->weight : 0;
    mark->tally->habit.settled += record->flags & FLAG_FAILED ? 0 : 1;
    mark->tally->habit.has_run = true;
    operations_record(mark->tally, record, (RingBounds){mark->queued, seen_ns, mark->before.count});
}

static void revalue_all(Ledger *ledger, const Mark *mark)
{
    for (const Share *share = mark->before.shares; share; share = share->next)
        revalue(ledger, share->tally, share->work / share->count);
    if (mark->tally && mark->tally->habit.block_size)
        revalue(ledger, mark->tally, ring_event_work(&mark->record));
}

// Whether the queue's time is known from the last mark to this one, and if so what it was.
static bool place(Ledger *ledger, const Mark *mark, int64_t seen_ns, Stretch *stretch)
{
    const RingEvent *record = &mark->record;
    const Window *window = &mark->before;
    RingBounds bounds = {.queued = mark->queued, .seen_ns = seen_ns};
    Times times;
    bool failed = record->flags & FLAG_FAILED;
    bool stamped = !failed && record->timing != TIMING_HOST &&
                   stamps_place(&ledger->clock, record, bounds, &times);
    if (!stamped)
        times = (Times){record->enqueued_ns, 0, MAX(mark->busy_at_ns, record->enqueued_ns)};
    if (!mark->tally) // Some drivers start a marker at once, and let it last.
        times.start_ns = times.end_ns;

    int64_t first_ns = window->first_ns ? window->first_ns : times.asked_ns;
    *stretch = (Stretch){
        .window = window,
        .closer = mark->tally,
        .from_ns = MAX(ledger->free_ns, first_ns),
        .until_ns = times.start_ns,
        .given_ns = record->enqueued_ns,
        .asked_ns = times.asked_ns,
        .from_idle = first_ns >= ledger->free_ns,
        .out_of_order = ledger->out_of_order,
        .by_host = !stamped,
        .starved_ns = mark->starved_ns,
    };
    bool placed = stamped || (!mark->tally && !failed);
    bool known = placed && !window->blind && !ledger->lost_track;
    ledger->room_ns += known ? MAX(0, times.end_ns - stretch->from_ns) : 0;
    ledger->free_ns = placed ? MAX(ledger->free_ns, times.end_ns) : ledger->free_ns;
    ledger->lost_track = !placed;
    return known;
}

void ledger_settle(Ledger *ledger, Mark *mark, int64_t seen_ns)
{
    count_untimed(ledger, &mark->before, seen_ns);
    double accounted_ns = ledger->claimed_ns + ledger->to_come_ns;
    double surprise_ns = 0;
    double duration_ns = mark->tally ? learn_from_command(mark, seen_ns, &surprise_ns) : 0;
    if (sampling_times_all()) { // There is nothing to infer.
        if (mark->tally)
            record_command(ledger, mark, duration_ns, surprise_ns, false, seen_ns);
        windows_free(&mark->before);
        return;
    }
    Stretch stretch;
    bool known = place(ledger, mark, seen_ns, &stretch);
    Verdict verdict = known ? stalls_judge(&ledger->manners, stretch) : (Verdict){0};
    // Commands that overlap can have more time than their queue.
    bool bounded = known && !ledger->out_of_order;

    if (verdict.stall_ns)
        show_stall(ledger, mark, verdict, stretch.until_ns);
    if (verdict.busy_ns) {
        claim(ledger, duration_ns); // Its room must not go to the debt.
        pay_debt(ledger, &stretch, verdict.expected_ns);
        claim(ledger, -duration_ns);
    } else if (known) {
        weigh_hiccup(ledger, mark, verdict, stretch.until_ns);
    }
    if (mark->tally)
        record_command(ledger, mark, duration_ns, surprise_ns, bounded, seen_ns);
    else if (bounded)
        catch_up(ledger, &mark->before, stretch.until_ns);
    // A hiccup that the sample hit stands for its like.
    if (mark->tally && !verdict.busy_ns && surprise_ns > HICCUP_NS)
        ledger->debt_ns -= surprise_ns * (mark->record.weight - 1);
    revalue_all(ledger, mark);
    windows_free(&mark->before);

    accounted_ns = ledger->claimed_ns + ledger->to_come_ns - accounted_ns;
    if (verdict.busy_ns)
        ledger->debt_ns += verdict.busy_ns + duration_ns - accounted_ns;
    ledger->debt_ns = MAX(ledger->debt_ns, -MAX_ROOM_NS);
    ledger->room_ns = MIN(ledger->room_ns, MAX_ROOM_NS + tolerated_ns(ledger));
}
