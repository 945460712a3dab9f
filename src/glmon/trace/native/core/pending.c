#include "pending.h"

#define OVERDUE_NS (40 * MILLISECOND)
enum {
    MAX_TIMED = 1 << 17,
    // The rest is for waits, and for commands that were in the driver as the limit was reached.
    MAX_PENDING = MAX_TIMED + 4096,
    BATCH = 64,
};

typedef struct Pending {
    struct Pending *next;
    void *event; // NULL for a wait.
    Mark mark;
    int64_t running_since_ns;
    Progress progress;
    // As a timed command was added: the lane's count, and whether all its untimed ones had ended.
    uint32_t break_count;
    bool follows_untimed_ends;
} Pending;

LARGE_ARRAY(Pending, pool, MAX_PENDING);
static Pending *spare;
static uint32_t pool_used;
// These are changed only under the lock.
static atomic_uint pending_count;
HOT static atomic_uint unfinished_count;
HOT static uint64_t commands_ever;

static atomic_bool left_to_watcher;
static atomic_uint program_pollers;
// A driver that reports an error to the program's context calls it back, and it may call us.
static _Thread_local bool polling_on_this_thread;
enum { FREE, HELD, AWAITED };

// Plain stores will do under the lock, and a locked add costs as much as the lock itself.
static void change(atomic_uint *count, int by)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + by,
                          memory_order_release);
}

static void count_unfinished(int by)
{
    change(&unfinished_count, by);
    ring_set_pending(unfinished_count);
}

static int64_t unfinished_on(const Lane *lane)
{
    return lane->command_count - MAX(lane->settled_count, lane->drained_count);
}

static void count_settled(Lane *lane, const Mark *mark)
{
    int64_t before = unfinished_on(lane);
    lane->settled_count += mark->before.count + (mark->tally != NULL);
    count_unfinished(unfinished_on(lane) - before);
}

static bool has_ended(Pending *pending)
{
    Mark *mark = &pending->mark;
    if (!pending->event)
        return true;
    int64_t asked_ns = mark->tally ? 0 : system_now_ns();
    pending->progress = client.poll(pending->event, &mark->record, &mark->queued);
    mark->is_unstamped = pending->progress == UNSTAMPED;
    if (pending->progress == ENDED || mark->is_unstamped)
        return true;
    if (pending->progress == FAILED)
        mark->record.flags |= FLAG_FAILED;
    else
        mark->busy_at_ns = asked_ns;
    return pending->progress == FAILED;
}

static bool has_untimed_caller(const Lane *lane)
{
    return lane->callers > lane->timed_callers;
}

// Where threads enqueue at once, the driver may have their commands in another order than the lane.
// So the flag is set on each command until one has been enqueued alone.
static void flag_when_added(Lane *lane, Pending *pending, const Command *command)
{
    bool alone = !lane->callers && lane->command_count == command->earlier_commands + 1;
    if (lane->after_untimed || has_untimed_caller(lane))
        pending->mark.record.flags |= FLAG_AFTER_UNTIMED;
    if (alone && !lane->account.out_of_order)
        lane->after_untimed = false;
    pending->break_count = lane->break_count;
    pending->follows_untimed_ends = alone && !lane->outstanding.tally && !lane->probe_count;
}

// Out of order, untimed commands from before or after a command can run beside it. So the flag is
// set on each command until one has run from start to end with none about.
static void flag_when_ended(Lane *lane, Pending *pending)
{
    if (lane->open.count || has_untimed_caller(lane) || lane->break_count != pending->break_count)
        pending->mark.record.flags |= FLAG_AFTER_UNTIMED;
    else if (pending->follows_untimed_ends)
        lane->after_untimed = false;
}

static void settle(Lane *lane, Pending **ended, int count)
{
    int64_t seen_ns = system_now_ns();
    for (int index = 0; index < count; index++)
        if (ended[index]->event)
            client.release(ended[index]->event);

    tracer_lock();
    if (client.gather) // The program goes on launching meanwhile.
        ring_expect_events(count);
    for (int index = 0; index < count; index++) {
        Pending *pending = ended[index];
        count_settled(lane, &pending->mark);
        lane->probe_count -= pending->event && !pending->mark.tally;
        if (pending->mark.tally && lane->account.out_of_order)
            flag_when_ended(lane, pending);
        weights_settle(&lane->account, &pending->mark, seen_ns);
        pending->next = spare;
        spare = pending;
    }
    change(&lane->pending_count, -count);
    change(&pending_count, -count);
    tracer_unlock();
}

// `also` is the timed command after the sequence, if it may be the one that is running.
static void show_sequence(Lane *lane, const UntimedSequence *sequence, Tally *also,
                          int64_t since_ns, bool running)
{
    // Naming takes room in the ring, so it is kept for what lasts long enough to be seen.
    bool lasting = running && system_now_ns() - since_ns > OVERDUE_NS;
    Tally *named = lasting ? untimed_attribute(sequence, also, NO_DOUBT, lane->index) : NULL;
    uint32_t operation = named ? named->operation : sequence->first_operation;
    lanes_show_running(lane, operation, named ? since_ns : 0);
    lanes_show_oldest(lane, operation, sequence->first_ns);
}

// Needs the lock. `first` is the first mark that has not ended, and `running` the first
// that the driver has taken up.
static void show_progress(Lane *lane, Pending *first, Pending *running, bool advanced)
{
    bool at_sequence = first && first->mark.before.count && first->progress != RUNNING;
    running = at_sequence ? first : running;
    if (running && !running->running_since_ns) {
        const Mark *mark = &running->mark;
        int64_t given_ns = at_sequence ? mark->before.first_ns : mark->record.enqueued_ns;
        running->running_since_ns = advanced ? system_now_ns() : MAX(given_ns, lane->free_ns);
    }
    if (advanced || (!running && !lane->open.count))
        lane->free_ns = system_now_ns();

    if (at_sequence) {
        // Not every driver tells "submitted" from "running".
        bool could_be_it = first->progress != WAITING && !lane->reports_running;
        show_sequence(lane, &first->mark.before, could_be_it ? first->mark.tally : NULL,
                      first->running_since_ns, !first->mark.before.foreign);
    } else if (first) {
        lanes_show_running(lane, running ? running->mark.record.operation : 0,
                           running ? running->running_since_ns : 0);
        if (first->mark.tally)
            lanes_show_oldest(lane, first->mark.record.operation, first->mark.record.enqueued_ns);
    } else if (lane->added.first) {
        const Mark *mark = &lane->added.first->mark;
        lanes_show_running(lane, 0, 0);
        if (mark->before.count)
            lanes_show_oldest(lane, mark->before.first_operation, mark->before.first_ns);
        else if (mark->tally)
            lanes_show_oldest(lane, mark->record.operation, mark->record.enqueued_ns);
    } else if (lane->open.count) {
        int64_t since_ns = MAX(MAX(lane->open.last_ns, lane->free_ns), lane->flushed_ns);
        bool is_busy = lane->waiters || lane->seen_busy_ns > lane->open.last_ns;
        show_sequence(lane, &lane->open, NULL, since_ns, is_busy && !lane->open.foreign);
    } else {
        lanes_show_running(lane, 0, 0);
    }
    if (!unfinished_on(lane))
        lanes_show_oldest(lane, 0, 0);
}

// Returns whether the lane is out of order.
static bool watch_added(Lane *lane)
{
    tracer_lock();
    if (lane->added.first) {
        *lane->watched.end = lane->added.first;
        lane->watched.end = lane->added.end;
        lane->added = (PendingList){.end = &lane->added.first};
    }
    lane->added_since_polling = 0;
    bool out_of_order = lane->account.out_of_order;
    tracer_unlock();
    return out_of_order;
}

// Gives up after `patience` marks that have not ended; on an in-order lane, after the first.
// Needs `polling`.
static void poll_marks(Lane *lane, uint32_t patience)
{
    lane->polling_wanted = false;
    patience = watch_added(lane) ? patience : 1;
    Pending *ended[BATCH], *running = NULL, **link = &lane->watched.first;
    int count = 0;
    bool advanced = false;
    while (*link && patience > 0) {
        Pending *pending = *link;
        if (!has_ended(pending)) {
            if (!running && pending->mark.tally && pending->progress != WAITING)
                running = pending;
            lane->reports_running |= pending->mark.tally && pending->progress == RUNNING;
            link = &pending->next;
            patience--;
            continue;
        }
        // Out of order, a mark can overtake a timed command whose time it would then count again.
        pending->mark.before.blind |= link != &lane->watched.first;
        *link = pending->next;
        ended[count++] = pending;
        advanced = true;
        if (count == (client.gather ? MARKS_AT_ONCE : BATCH)) {
            settle(lane, ended, count);
            count = 0;
        }
    }
    if (!*link)
        lane->watched.end = link;
    if (count)
        settle(lane, ended, count);
    tracer_lock();
    show_progress(lane, lane->watched.first, running, advanced);
    tracer_unlock();
}

static bool enter_polling(void)
{
    if (left_to_watcher)
        return false;
    program_pollers++;
    if (!left_to_watcher)
        return true;
    program_pollers--;
    return false;
}

bool pending_take_polling(Lane *lane, bool may_wait)
{
    // The driver's threads have gone too, and one may have held what a question would wait for.
    if (system_is_alone())
        return false;
    polling_on_this_thread = true;
    if (atomic_compare_exchange_strong(&lane->polling, &(unsigned){FREE}, HELD))
        return true;
    while (may_wait && atomic_exchange(&lane->polling, AWAITED) != FREE)
        system_sleep_while(&lane->polling, AWAITED, SECOND / 2);
    return polling_on_this_thread = may_wait;
}

void pending_release_polling(Lane *lane)
{
    if (atomic_exchange(&lane->polling, FREE) == AWAITED)
        system_wake(&lane->polling);
    polling_on_this_thread = false;
}

void pending_poll(Lane *lane, bool may_wait)
{
    if (lane->pending_count == 0 || polling_on_this_thread ||
        (client.gather && lane->pending_count > FEW_MARKS))
        return;
    if (!enter_polling()) {
        lane->polling_wanted = true;
        return;
    }
    SHIELD_THREAD();
    if (pending_take_polling(lane, may_wait)) {
        poll_marks(lane, may_wait ? BATCH : 1);
        pending_release_polling(lane);
    }
    program_pollers--;
}

void pending_leave_to_watcher(void)
{
    left_to_watcher = true;
    while (program_pollers && !system_is_alone())
        system_sleep(20 * MICROSECOND);
}

bool pending_is_due(Lane *lane)
{
    tracer_lock();
    const Pending *oldest = lane->watched.first ? lane->watched.first : lane->added.first;
    int64_t since_ns = oldest ? oldest->mark.record.enqueued_ns : lane->open.first_ns;
    bool due = lane->probe_count || (since_ns && system_now_ns() - since_ns > OVERDUE_NS);
    tracer_unlock();
    return due || lane->polling_wanted;
}

void pending_poll_in_background(Lane *lane, bool thorough)
{
    poll_marks(lane, thorough ? MAX_PENDING : BATCH);
}

static UntimedSequence close_sequence(Lane *lane)
{
    if (lane->open.count)
        lanes_note_break(lane);
    return untimed_close(&lane->open);
}

static Pending *add_mark(Lane *lane, void *event, Tally *tally, const RingEvent *record)
{
    Pending *pending = spare;
    if (pending)
        spare = pending->next;
    else if (pool_used < MAX_PENDING && system_commit(&pool[pool_used], sizeof *pool))
        pending = &pool[pool_used++];
    else
        return NULL;
    if (client.gather)
        prefetch_for_writing(spare, sizeof *spare);
    pending->next = NULL;
    pending->event = event;
    pending->running_since_ns = 0;
    Mark *mark = &pending->mark;
    mark->before = close_sequence(lane);
    mark->tally = tally;
    mark->record = *record;
    mark->queued = NO_STAMP;
    mark->given_by_ns = record->enqueued_ns;
    mark->busy_at_ns = 0;
    mark->late = (Lateness){0};
    mark->had_stack_taken = mark->is_unstamped = false;
    if (lane->account.out_of_order)
        untimed_overlap(&lane->outstanding, &mark->before, !tally, lane->queue_count <= 1);
    atomic_signal_fence(memory_order_release); // Whole before it is listed: see shared.c.
    *lane->added.end = pending;
    lane->added.end = &pending->next;
    lane->added_since_polling++;
    change(&lane->pending_count, 1);
    change(&pending_count, 1);
    return pending;
}

bool pending_has_room(void)
{
    return pending_count < MAX_TIMED;
}

void pending_count_command(void)
{
    commands_ever++;
    count_unfinished(1);
}

void pending_add(const Command *command)
{
    Lane *lane = command->lane;
    const RingEvent *record = &command->record;
    if (unfinished_on(lane) == 1)
        lanes_show_oldest(lane, record->operation, record->enqueued_ns);
    pending_count_command();
    Pending *added = command->event ? add_mark(lane, command->event, command->tally, record) : NULL;
    if (added) {
        added->mark.had_stack_taken = command->site.number;
        if (!command->blocking && !client.has_host_stamps && !sampling_times_all())
            added->mark.given_by_ns = system_now_ns();
        flag_when_added(lane, added, command);
        return;
    }
    if (record->weight)
        ring_count_drop();
    untimed_add(&lane->open, command->tally, record);
}

void pending_add_wait(Lane *lane, int64_t start_ns, int64_t busy_at_ns, Lateness late)
{
    Pending *pending =
        add_mark(lane, NULL, NULL, &(RingEvent){.enqueued_ns = start_ns, .timing = TIMING_HOST});
    if (!pending)
        return;
    pending->mark.busy_at_ns = busy_at_ns;
    pending->mark.late = late;
}

bool pending_add_probe(Lane *lane, void *event, int64_t asked_ns)
{
    bool added = add_mark(lane, event, NULL, &(RingEvent){.enqueued_ns = asked_ns});
    lane->probe_count += added;
    return added;
}

void pending_note_drained(Lane *lane)
{
    count_unfinished(-unfinished_on(lane));
    lane->drained_count = lane->command_count;
    lanes_show_oldest(lane, 0, 0);
}

void pending_note_idle(Lane *lane)
{
    if (lane->callers || lane->waiters)
        return;
    pending_note_drained(lane);
    if (!lanes_has_untimed(lane))
        return;
    // With no look since, nothing tells when they ended.
    lane->open.blind |= lane->looked_count != lane->command_count;
    pending_add_wait(lane, lane->open.blind ? system_now_ns() : lane->looked_ns, lane->seen_busy_ns,
                     (Lateness){0});
}

bool pending_is_busy(const Lane *lane)
{
    return unfinished_on(lane);
}

void pending_give_up(Lane *lane)
{
    if (lane->pending_count || lane->waiters || !lane->open.count)
        return;
    Mark mark = {.before = close_sequence(lane), .record.flags = FLAG_FAILED};
    count_settled(lane, &mark);
    weights_settle(&lane->account, &mark, system_now_ns());
    lanes_show_oldest(lane, 0, 0);
}

uint64_t pending_commands_ever(void)
{
    return commands_ever;
}

bool pending_has_work(void)
{
    return pending_count || unfinished_count;
}

void pending_forget(void)
{
    spare = NULL;
    pool_used = pending_count = unfinished_count = program_pollers = 0;
}
