#include "weights.h"

// Longer than a block of the sample lasts, so that its weight finds the room that it left.
#define MAX_ROOM_NS (500 * MILLISECOND)
// The sample may fall this far short of a queue's known busy time before the rest is shown.
#define SHORTFALL_SHARE 0.015
#define SHORTFALL_NS (3 * MILLISECOND)
enum { MAX_OWED_BLOCKS = 4 };
// As in trace/ring/clocks.py.
#define TOLERANCE_NS (250 * MICROSECOND)
#define MAX_DRIFT 500e-6
enum { MAX_PLACEHOLDER = 100, COMMANDS_TO_TRUST = 8 };

typedef struct {
    int64_t asked_ns, start_ns, end_ns;
} Times;

static void claim(TimeAccount *account, double time_ns)
{
    account->claimed_ns += time_ns;
    account->room_ns -= time_ns;
}

static double tolerated_ns(const TimeAccount *account)
{
    return SHORTFALL_NS + SHORTFALL_SHARE * account->claimed_ns;
}

static double usual_each_ns(const Share *share)
{
    return baseline_usual_ns(&share->tally->baseline, share->work / share->count);
}

static int64_t launches_behind(const Tally *tally)
{
    return tally->baseline.settled - tally->weight;
}

static void revalue(TimeAccount *account, Tally *tally, double work)
{
    Baseline *baseline = &tally->baseline;
    int64_t most = 2 * MAX(baseline->block_size, tally->sampler.block_size);
    double to_come_ns =
        MAX(-most, MIN(launches_behind(tally), most)) * baseline_usual_ns(baseline, work);
    account->to_come_ns += to_come_ns - baseline->to_come_ns;
    baseline->to_come_ns = to_come_ns;
}

// Records time that was not measured. If it is an operation's, so many launches leave its sample.
static void infer(TimeAccount *account, Tally *tally, const Share *share, int64_t start_ns,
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
    record.lane = account->lane;
    record.weight = weight;
    if (kind_is_command(tally->kind))
        tally->baseline.owed = MAX(-MAX_WEIGHT, (int64_t)tally->baseline.owed - weight);
    else
        operations_count(tally, 0);
    operations_record(tally, &record, (RingBounds){.queued = record.start, .seen_ns = record.end});
    claim(account, length_ns);
}

// An operation whose latest timed launches were slow has not stalled: it has become slower.
static const Share *find_slowed(const Mark *mark)
{
    for (const Share *share = mark->before.shares; share; share = share->next)
        if (share->tally->baseline.slow_run >= (share->tally == mark->tally ? 1 : 2))
            return share;
    return NULL;
}

static void show_stall(TimeAccount *account, const Mark *mark, Verdict verdict, int64_t until_ns)
{
    const Share *slowed = find_slowed(mark), *first = mark->before.shares;
    int64_t start_ns = verdict.stall_start_ns, length_ns = verdict.stall_ns;
    double each_ns = slowed ? slowed->tally->baseline.latest_ns : 0;
    uint32_t alike = slowed ? MIN(slowed->count, length_ns / each_ns + 0.5) : 0;
    if (alike >= 2) {
        int64_t part_ns = MIN(length_ns, alike * each_ns);
        infer(account, slowed->tally, slowed, start_ns, part_ns, alike, FLAG_SUMMARY);
        start_ns += part_ns;
        length_ns -= part_ns;
    }
    if (length_ns < (is_commonplace(verdict.doubt) ? LONG_STALL_NS : STALL_NS))
        return;
    Tally *tally = untimed_attribute(&mark->before, NULL, verdict.doubt, account->lane);
    if (first && tally == first->tally)
        length_ns += usual_each_ns(first);
    infer(account, tally, first, start_ns, MIN(length_ns, until_ns - start_ns), 1, 0);
    if (!verdict.doubt || length_ns >= LONG_STALL_NS)
        sampling_look_closer(length_ns, until_ns);
}

// Shows what the sample has missed of hiccups that are too short to be found one by one.
static void pay_debt(TimeAccount *account, const Stretch *stretch, double expected_ns)
{
    const Share *first = stretch->sequence->shares, *sole = first->next ? NULL : first;
    if (account->debt_ns < tolerated_ns(account))
        return;
    double own_ns = sole ? expected_ns : 0;
    // None of it may pass for a launch longer than any that was seen, or for a stall.
    double most_ns =
        sole ? sole->count * MAX(sole->tally->baseline.hiccup_ns / 2, usual_each_ns(sole) / 4)
             : LONG_STALL_NS / 2;
    double due_ns = MIN(account->debt_ns - tolerated_ns(account) / 2, most_ns);
    due_ns = MIN(due_ns, account->room_ns - own_ns);
    if (due_ns < STALL_NS / 10)
        return;
    infer(account, sole ? sole->tally : untimed_any_command(account->lane), sole,
          stretch->until_ns - due_ns - own_ns, due_ns + own_ns, sole ? sole->count : 1,
          FLAG_SUMMARY);
    sampling_look_closer(due_ns, stretch->until_ns);
}

// Where the queue does idle, a hiccup is less sure than a stall. They are shown once they add up
// to more than the sample and the host's own can account for.
static void weigh_hiccup(TimeAccount *account, const Mark *mark, Verdict verdict, int64_t until_ns)
{
    if (verdict.hiccup_ns || account->debt_ns > 0)
        account->debt_ns += verdict.hiccup_ns - verdict.hosts_hiccup_ns;
    if (!verdict.hiccup_ns || account->debt_ns < tolerated_ns(account))
        return;
    Tally *tally = untimed_attribute(&mark->before, NULL, verdict.doubt, account->lane);
    int64_t length_ns = MIN(verdict.hiccup_ns, until_ns - verdict.stall_start_ns);
    infer(account, tally, mark->before.shares, verdict.stall_start_ns, length_ns, 1, 0);
    account->debt_ns -= length_ns;
    sampling_look_closer(length_ns, until_ns);
}

// The sample falls behind where a block's draw is still to come. That must not be how a queue is
// left when it has caught up, since the program may end there.
static void catch_up(TimeAccount *account, const UntimedSequence *sequence, int64_t until_ns)
{
    for (const Share *share = sequence->shares; share; share = share->next) {
        const Baseline *baseline = &share->tally->baseline;
        int64_t behind = MIN(launches_behind(share->tally), MAX_WEIGHT);
        double each_ns = usual_each_ns(share);
        double length_ns = MIN(behind * each_ns + MAX(account->debt_ns, 0), account->room_ns);
        if (behind <= 0 || !baseline->usual_work || length_ns < tolerated_ns(account))
            continue;
        length_ns = MIN(length_ns, behind * (each_ns + baseline->hiccup_ns));
        infer(account, share->tally, share, until_ns - length_ns, length_ns, behind, FLAG_SUMMARY);
        account->debt_ns -= MAX(0, length_ns - behind * each_ns);
    }
}

static void count_untimed(TimeAccount *account, const UntimedSequence *sequence, int64_t seen_ns)
{
    for (const Share *share = sequence->shares; share; share = share->next) {
        share->tally->baseline.settled += share->count;
        if (!share->orphans)
            continue;
        double each_ns = sampling_expect(&share->tally->sampler, share->work / share->count);
        int64_t length_ns = MIN(each_ns * share->orphans, seen_ns - sequence->first_ns);
        int64_t start_ns = MIN(MAX(sequence->first_ns, account->free_ns), seen_ns - length_ns);
        int32_t owed = share->tally->baseline.owed; // They are the sample's own.
        infer(account, share->tally, share, start_ns, length_ns, share->orphans, FLAG_SUMMARY);
        share->tally->baseline.owed = owed;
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
    *surprise_ns = duration_ns - baseline_usual_ns(&mark->tally->baseline, work);
    baseline_learn(&mark->tally->baseline, work, duration_ns);
    if (record->weight > 1 && *surprise_ns * record->weight > LONG_STALL_NS)
        sampling_look_closer(*surprise_ns * record->weight, seen_ns);
    return duration_ns;
}

// The launches that this one cannot stand for are left to the next of its kind.
static uint32_t settle_weight(const TimeAccount *account, Mark *mark, double duration_ns,
                              double surprise_ns, bool bounded)
{
    Baseline *baseline = &mark->tally->baseline;
    int64_t drawn = mark->record.weight;
    if (drawn == 1 || !duration_ns)
        return drawn;
    // It stands only for itself if its like would have been found among the untimed.
    bool contended = account->free_ns < account->traits.contended_until_ns;
    bool alone = baseline->slow_run && (!contended || duration_ns >= LONG_STALL_NS);
    int64_t due = drawn + baseline->owed, weight = alone ? 1 : MIN(due, MAX_WEIGHT);
    // So with a hiccup that is long enough to show, but for those that are yet to be claimed.
    if (bounded && !contended && surprise_ns > HICCUP_NS + 2 * account->traits.unseen_ns)
        weight = MIN(weight, 1 + (account->debt_ns + tolerated_ns(account)) / surprise_ns);
    if (bounded)
        weight = MIN(weight, account->room_ns / duration_ns);
    weight = MAX(weight, 1);
    baseline->block_size = drawn;
    baseline->owed = MAX(-MAX_WEIGHT, MIN(due - weight, MAX_OWED_BLOCKS * drawn));
    return weight;
}

static void record_command(TimeAccount *account, Mark *mark, double duration_ns, double surprise_ns,
                           bool bounded, int64_t seen_ns)
{
    RingEvent *record = &mark->record;
    record->weight = settle_weight(account, mark, duration_ns, surprise_ns, bounded);
    account->claimed_ns += duration_ns * record->weight;
    account->room_ns -= bounded ? duration_ns * record->weight : 0;
    mark->tally->baseline.settled += record->flags & FLAG_FAILED ? 0 : 1;
    mark->tally->baseline.has_run = true;
    record->flags |= account->dropped_last ? FLAG_AFTER_UNTIMED : 0;
    RingBounds bounds = {client.has_host_stamps ? NO_STAMP : mark->queued, seen_ns,
                         mark->before.count};
    account->dropped_last = !operations_record(mark->tally, record, bounds);
}

static void revalue_all(TimeAccount *account, const Mark *mark)
{
    for (const Share *share = mark->before.shares; share; share = share->next)
        revalue(account, share->tally, share->work / share->count);
    if (mark->tally && mark->tally->baseline.block_size)
        revalue(account, mark->tally, ring_event_work(&mark->record));
}

static bool are_possible_stamps(const RingEvent *record, RingBounds bounds)
{
    int64_t start = record->start, end = record->end;
    double room_ns = (bounds.seen_ns - record->enqueued_ns) * (1 + MAX_DRIFT) + TOLERANCE_NS;
    return bounds.queued >= 0 && start >= 0 && end >= start && end > MAX_PLACEHOLDER &&
           end < INT64_MAX / 2 && bounds.queued - start <= TOLERANCE_NS &&
           end - MIN(bounds.queued, start) <= room_ns;
}

// No command was queued before its call began, so the offset is the largest that any has implied.
static void follow_clock(DeviceClock *clock, const RingEvent *record, RingBounds bounds,
                         bool has_queued)
{
    int64_t least_ns = record->enqueued_ns - MIN(bounds.queued, record->start);
    int64_t drift_ns = MAX(0, record->enqueued_ns - clock->known_at_ns) * MAX_DRIFT;
    int64_t held_ns = clock->offset_ns - drift_ns;
    // A start may be long after its call, so from that alone a larger offset is just a better one.
    bool jumped = (has_queued && least_ns > clock->offset_ns + drift_ns + TOLERANCE_NS) ||
                  record->end + held_ns > bounds.seen_ns + TOLERANCE_NS;
    // A clock in other units than nanoseconds seems to jump all the time.
    if (jumped && clock->known_at_ns)
        clock->distrust = COMMANDS_TO_TRUST;
    else if (clock->distrust)
        clock->distrust--;
    clock->offset_ns = jumped || !clock->known_at_ns ? least_ns : MAX(least_ns, held_ns);
    clock->known_at_ns = record->enqueued_ns;
}

// False if the stamps cannot be believed.
static bool place_stamps(DeviceClock *clock, const Mark *mark, RingBounds bounds, Times *times)
{
    const RingEvent *record = &mark->record;
    bool has_queued = bounds.queued != NO_STAMP;
    bounds.queued = has_queued ? bounds.queued : record->start;
    if (!are_possible_stamps(record, bounds))
        return false;
    if (client.has_host_stamps) {
        *times = (Times){bounds.queued, record->start, MIN(record->end, bounds.seen_ns)};
        return record->start >= record->enqueued_ns - TOLERANCE_NS &&
               record->end <= bounds.seen_ns + TOLERANCE_NS;
    }
    // On Intel's HD 4000 each event's clock starts at zero.
    if (bounds.queued)
        follow_clock(clock, record, bounds, has_queued);
    int64_t offset_ns = bounds.queued ? clock->offset_ns : record->enqueued_ns;
    *times = (Times){
        .asked_ns = has_queued ? MIN(bounds.queued, record->start) + offset_ns
                               : MIN(mark->given_by_ns, record->start + offset_ns),
        .start_ns = MIN(record->start + offset_ns, bounds.seen_ns),
        .end_ns = MIN(record->end + offset_ns, bounds.seen_ns),
    };
    return !clock->distrust;
}

// Whether the queue's time is known from the last mark to this one, and if so what it was.
static bool place(TimeAccount *account, const Mark *mark, int64_t seen_ns, Stretch *stretch)
{
    const RingEvent *record = &mark->record;
    const UntimedSequence *sequence = &mark->before;
    RingBounds bounds = {.queued = mark->queued, .seen_ns = seen_ns};
    Times times;
    bool failed = record->flags & FLAG_FAILED;
    bool stamped = !failed && record->timing != TIMING_HOST &&
                   place_stamps(&account->clock, mark, bounds, &times);
    if (!stamped)
        times = (Times){record->enqueued_ns, 0, MAX(mark->busy_at_ns, record->enqueued_ns)};
    int64_t ended_by_ns = times.end_ns;
    if (!stamped)
        times.end_ns = MAX(times.end_ns - mark->late.likely_ns, times.asked_ns);
    if (!mark->tally) // Some drivers start a marker at once, and let it last.
        times.start_ns = times.end_ns;

    int64_t first_ns = sequence->first_ns ? sequence->first_ns : times.asked_ns;
    *stretch = (Stretch){
        .sequence = sequence,
        .closer = mark->tally,
        .from_ns = MAX(account->free_ns, first_ns),
        .until_ns = times.start_ns,
        .given_ns = record->enqueued_ns,
        .asked_ns = times.asked_ns,
        .from_idle = first_ns >= account->free_ns,
        .out_of_order = account->overlaps,
        .by_host = !stamped,
        .starved_ns = mark->late.most_ns - (ended_by_ns - times.end_ns),
        .had_stack_taken = mark->had_stack_taken,
    };
    bool placed = stamped || (!mark->tally && !failed);
    bool known = placed && !sequence->blind && !account->lost_track;
    account->room_ns += known ? MAX(0, ended_by_ns - stretch->from_ns) : 0;
    account->free_ns = placed ? MAX(account->free_ns, times.end_ns) : account->free_ns;
    account->lost_track = !placed;
    return known;
}

// It is taken to have lasted as long as its like. If none was timed yet, the next stands for it.
static void settle_unstamped(TimeAccount *account, Mark *mark, int64_t seen_ns)
{
    const RingEvent *record = &mark->record;
    Tally *tally = mark->tally;
    double each_ns = sampling_expect(&tally->sampler, ring_event_work(record));
    int64_t length_ns = MIN(each_ns, seen_ns - record->enqueued_ns) * record->weight;
    int64_t end_ns = MIN(MAX(record->enqueued_ns, account->free_ns) + each_ns, seen_ns);
    tally->baseline.settled++;
    tally->baseline.owed += record->weight;
    infer(account, tally, &(Share){.tally = tally, .first = *record}, end_ns - length_ns, length_ns,
          record->weight, FLAG_SUMMARY);
    ring_count_drop();
    account->lost_track = account->dropped_last = true;
    untimed_free(&mark->before);
}

void weights_settle(TimeAccount *account, Mark *mark, int64_t seen_ns)
{
    count_untimed(account, &mark->before, seen_ns);
    if (mark->is_unstamped) {
        settle_unstamped(account, mark, seen_ns);
        return;
    }
    double accounted_ns = account->claimed_ns + account->to_come_ns;
    double surprise_ns = 0;
    double duration_ns = mark->tally ? learn_from_command(mark, seen_ns, &surprise_ns) : 0;
    if (sampling_times_all()) { // There is nothing to infer.
        if (mark->tally)
            record_command(account, mark, duration_ns, surprise_ns, false, seen_ns);
        untimed_free(&mark->before);
        return;
    }
    Stretch stretch;
    int64_t free_ns = account->free_ns;
    bool known = place(account, mark, seen_ns, &stretch);
    Verdict verdict = known ? stalls_judge(&account->traits, stretch) : (Verdict){0};
    // Another queue's stall has been going on meanwhile, however late the host gets to its wait.
    if (mark->before.one_of_many && !verdict.stall_ns && !verdict.hiccup_ns)
        account->free_ns = free_ns;
    // Commands that overlap can have more time than their queue.
    bool bounded = known && !account->overlaps;

    if (verdict.stall_ns)
        show_stall(account, mark, verdict, stretch.until_ns);
    if (verdict.busy_ns) {
        claim(account, duration_ns); // Its room must not go to the debt.
        pay_debt(account, &stretch, verdict.expected_ns);
        claim(account, -duration_ns);
    } else if (known) {
        weigh_hiccup(account, mark, verdict, stretch.until_ns);
    }
    if (mark->tally)
        record_command(account, mark, duration_ns, surprise_ns, bounded, seen_ns);
    else if (bounded)
        catch_up(account, &mark->before, stretch.until_ns);
    // A hiccup that the sample hit stands for its like.
    if (mark->tally && !verdict.busy_ns && surprise_ns > HICCUP_NS)
        account->debt_ns -= surprise_ns * (mark->record.weight - 1);
    revalue_all(account, mark);
    untimed_free(&mark->before);

    accounted_ns = account->claimed_ns + account->to_come_ns - accounted_ns;
    if (verdict.busy_ns)
        account->debt_ns += verdict.busy_ns + duration_ns - accounted_ns;
    account->debt_ns = MAX(account->debt_ns, -MAX_ROOM_NS);
    account->room_ns = MIN(account->room_ns, MAX_ROOM_NS + tolerated_ns(account));
}
