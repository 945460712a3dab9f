#include "reaper.h"

#include "callbacks.h"
#include "lateness.h"
#include "suspects.h"
#include "watcher.h"

// Waiting for the watcher takes some 50 us.
#define WORTH_HANDING_OVER_NS (5 * MILLISECOND)
#define OVERDUE_NS (40 * MILLISECOND)
enum {
    MAX_TIMED = 1 << 17,
    // The rest is for waits, and for commands that were in the driver as the limit was reached.
    MAX_PENDING = MAX_TIMED + 4096,
    BATCH = 64,
};

typedef struct Pending {
    struct Pending *next;
    cl_event event; // NULL for a wait.
    Mark mark;
    int64_t running_since_ns;
    cl_int status;
} Pending;

// The system gives the pool memory only as it is used.
static Pending pool[MAX_PENDING], *spare;
static uint32_t pool_used;
// These are changed only under the layer's lock.
static atomic_uint pending_count, unfinished_count;
static uint64_t commands_ever;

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

static void ask_stamp(cl_event event, cl_uint which, int64_t *stamp)
{
    *stamp = 0; // Some drivers report success and write nothing.
    next.clGetEventProfilingInfo(event, which, sizeof *stamp, stamp, NULL);
}

// The status comes first for every command: Intel's driver gives stamps for a failed one too.
static bool has_ended(Pending *pending)
{
    cl_event event = pending->event;
    Mark *mark = &pending->mark;
    if (!event)
        return true;
    int64_t asked_ns = mark->tally ? 0 : now_ns();
    cl_int status = CL_COMPLETE;
    next.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    pending->status = status;
    if (status > CL_COMPLETE) {
        mark->busy_at_ns = asked_ns;
    } else if (status < CL_COMPLETE) {
        mark->record.flags |= FLAG_FAILED;
    } else {
        ask_stamp(event, CL_PROFILING_COMMAND_END, &mark->record.end);
        ask_stamp(event, CL_PROFILING_COMMAND_START, &mark->record.start);
        ask_stamp(event, CL_PROFILING_COMMAND_QUEUED, &mark->queued);
    }
    return status <= CL_COMPLETE;
}

static void settle(Lane *lane, Pending **ended, int count)
{
    int64_t seen_ns = now_ns();
    for (int index = 0; index < count; index++)
        if (ended[index]->event)
            next.clReleaseEvent(ended[index]->event);

    layer_lock();
    for (int index = 0; index < count; index++) {
        Pending *pending = ended[index];
        count_settled(lane, &pending->mark);
        lane->probe_count -= pending->event && !pending->mark.tally;
        ledger_settle(&lane->ledger, &pending->mark, seen_ns);
        pending->next = spare;
        spare = pending;
    }
    change(&lane->pending_count, -count);
    change(&pending_count, -count);
    layer_unlock();
}

// `also` is the timed command after the window, if it may be the one that is running.
static void show_window(Lane *lane, const Window *window, Tally *also, int64_t since_ns,
                        bool running)
{
    // Naming takes room in the ring, so it is kept for what lasts long enough to be seen.
    bool lasting = running && now_ns() - since_ns > OVERDUE_NS;
    Tally *named = lasting ? suspects_name(window, also, NO_DOUBT, lane->index) : NULL;
    uint32_t operation = named ? named->operation : window->first_operation;
    lanes_show_running(lane, operation, named ? since_ns : 0);
    lanes_show_oldest(lane, operation, window->first_ns);
}

// Needs the layer's lock. `first` is the first mark that has not ended, and `running` the first
// that the driver has taken up.
static void show_progress(Lane *lane, Pending *first, Pending *running, bool advanced)
{
    bool at_window = first && first->mark.before.count && first->status != CL_RUNNING;
    running = at_window ? first : running;
    if (running && !running->running_since_ns) {
        const Mark *mark = &running->mark;
        int64_t given_ns = at_window ? mark->before.first_ns : mark->record.enqueued_ns;
        running->running_since_ns = advanced ? now_ns() : MAX(given_ns, lane->free_ns);
    }
    if (advanced || (!running && !lane->open.count))
        lane->free_ns = now_ns();

    if (at_window) {
        // Not every driver tells "submitted" from "running".
        bool could_be_it = first->status < CL_QUEUED && !lane->reports_running;
        show_window(lane, &first->mark.before, could_be_it ? first->mark.tally : NULL,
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
        show_window(lane, &lane->open, NULL, since_ns, lane->waiters && !lane->open.foreign);
    } else {
        lanes_show_running(lane, 0, 0);
    }
    if (!unfinished_on(lane))
        lanes_show_oldest(lane, 0, 0);
}

// Returns whether the lane is out of order.
static bool watch_added(Lane *lane)
{
    layer_lock();
    if (lane->added.first) {
        *lane->watched.end = lane->added.first;
        lane->watched.end = lane->added.end;
        lane->added = (PendingList){.end = &lane->added.first};
    }
    lane->added_since_reaping = 0;
    bool out_of_order = lane->ledger.out_of_order;
    layer_unlock();
    return out_of_order;
}

// Gives up after `patience` marks that have not ended; on an in-order lane, after the first.
// Needs `reaping`.
static void reap(Lane *lane, uint32_t patience)
{
    lane->reaping_wanted = false;
    patience = watch_added(lane) ? patience : 1;
    Pending *ended[BATCH], *running = NULL, **link = &lane->watched.first;
    int count = 0;
    bool advanced = false;
    while (*link && patience > 0) {
        Pending *pending = *link;
        if (!has_ended(pending)) {
            if (!running && pending->mark.tally && pending->status < CL_QUEUED)
                running = pending;
            lane->reports_running |= pending->mark.tally && pending->status == CL_RUNNING;
            link = &pending->next;
            patience--;
            continue;
        }
        // Out of order, a mark can overtake a timed command whose time it would then count again.
        pending->mark.before.blind |= link != &lane->watched.first;
        *link = pending->next;
        ended[count++] = pending;
        advanced = true;
        if (count == BATCH) {
            settle(lane, ended, count);
            count = 0;
        }
    }
    if (!*link)
        lane->watched.end = link;
    if (count)
        settle(lane, ended, count);
    layer_lock();
    show_progress(lane, lane->watched.first, running, advanced);
    layer_unlock();
}

static void reap_for_program(Lane *lane, uint32_t patience, int (*acquire)(pthread_mutex_t *))
{
    // A driver that reports an error to the program's context calls it back, and it may call us.
    static _Thread_local bool reaping_on_this_thread;
    if (lane->pending_count == 0 || reaping_on_this_thread)
        return;
    if (!callbacks_enter()) {
        lane->reaping_wanted = true;
        return;
    }
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    reaping_on_this_thread = true;
    if (acquire(&lane->reaping) == 0) {
        reap(lane, patience);
        pthread_mutex_unlock(&lane->reaping);
    }
    reaping_on_this_thread = false;
    callbacks_leave();
    pthread_setcancelstate(cancel_state, NULL);
}

void reaper_reap(Lane *lane)
{
    reap_for_program(lane, BATCH, pthread_mutex_lock);
}

void reaper_hand_over(Lane *lane, int64_t waited_ns)
{
    if (lane->reaping_wanted && waited_ns >= WORTH_HANDING_OVER_NS)
        watcher_run_now();
}

void reaper_reap_if_free(Lane *lane)
{
    reap_for_program(lane, 1, pthread_mutex_trylock);
}

// Needs `reaping`.
static bool is_due(Lane *lane)
{
    layer_lock();
    const Pending *oldest = lane->watched.first ? lane->watched.first : lane->added.first;
    int64_t since_ns = oldest ? oldest->mark.record.enqueued_ns : lane->open.first_ns;
    bool due = lane->probe_count || (since_ns && now_ns() - since_ns > OVERDUE_NS);
    layer_unlock();
    return due || lane->reaping_wanted;
}

void reaper_reap_in_background(Lane *lane, bool now, bool thorough)
{
    if (pthread_mutex_trylock(&lane->reaping) != 0)
        return;
    if (now || is_due(lane)) {
        lateness_expect_beat(0);
        reap(lane, thorough ? MAX_PENDING : BATCH);
    }
    pthread_mutex_unlock(&lane->reaping);
}

static Pending *add_mark(Lane *lane, cl_event event, Tally *tally, const RingEvent *record)
{
    Pending *pending = spare;
    if (pending)
        spare = pending->next;
    else if (pool_used < MAX_PENDING)
        pending = &pool[pool_used++];
    else
        return NULL;
    pending->next = NULL;
    pending->event = event;
    pending->running_since_ns = 0;
    Mark *mark = &pending->mark;
    mark->before = windows_close(&lane->open);
    mark->tally = tally;
    mark->record = *record;
    mark->queued = mark->busy_at_ns = mark->starved_ns = 0;
    if (lane->ledger.out_of_order)
        windows_overlap(&lane->loose, &mark->before, !tally, lane->queue_count <= 1);
    atomic_signal_fence(memory_order_release); // Whole before it is listed: see layer_lock.
    *lane->added.end = pending;
    lane->added.end = &pending->next;
    lane->added_since_reaping++;
    change(&lane->pending_count, 1);
    change(&pending_count, 1);
    watcher_start();
    return pending;
}

bool reaper_has_room(void)
{
    return pending_count < MAX_TIMED;
}

void reaper_count_command(void)
{
    commands_ever++;
    count_unfinished(1);
}

void reaper_add(const Command *command)
{
    Lane *lane = command->lane;
    const RingEvent *record = &command->record;
    if (unfinished_on(lane) == 1)
        lanes_show_oldest(lane, record->operation, record->enqueued_ns);
    reaper_count_command();
    if (command->event && add_mark(lane, command->event, command->tally, record))
        return;
    if (record->weight)
        ring_count_drop();
    windows_add(&lane->open, command->tally, record);
    watcher_start();
}

void reaper_add_wait(Lane *lane, int64_t start_ns, int64_t busy_at_ns, int64_t starved_ns)
{
    Pending *pending =
        add_mark(lane, NULL, NULL, &(RingEvent){.enqueued_ns = start_ns, .timing = TIMING_HOST});
    if (!pending)
        return;
    pending->mark.busy_at_ns = busy_at_ns;
    pending->mark.starved_ns = starved_ns;
}

bool reaper_add_probe(Lane *lane, cl_event event, int64_t asked_ns)
{
    bool added = add_mark(lane, event, NULL, &(RingEvent){.enqueued_ns = asked_ns});
    lane->probe_count += added;
    return added;
}

void reaper_note_drained(Lane *lane)
{
    count_unfinished(-unfinished_on(lane));
    lane->drained_count = lane->command_count;
    lanes_show_oldest(lane, 0, 0);
}

void reaper_give_up(Lane *lane)
{
    if (lane->pending_count || lane->waiters || !lane->open.count)
        return;
    Mark mark = {.before = windows_close(&lane->open), .record.flags = FLAG_FAILED};
    count_settled(lane, &mark);
    ledger_settle(&lane->ledger, &mark, now_ns());
    lanes_show_oldest(lane, 0, 0);
}

uint64_t reaper_commands_ever(void)
{
    return commands_ever;
}

bool reaper_has_work(void)
{
    return pending_count || unfinished_count;
}

void reaper_forget(void)
{
    spare = NULL;
    pool_used = pending_count = unfinished_count = 0;
    windows_forget();
    suspects_forget();
    callbacks_forget();
    lateness_forget();
    watcher_forget();
}
