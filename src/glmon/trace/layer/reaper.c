#include "reaper.h"

#include <signal.h>

enum {
    MAX_PENDING = 1 << 17,
    BATCH = 64,
    TICK_MS = 10,
    OVERDUE_MS = 40,
    TICKS_A_SECOND = 1000 / TICK_MS,
    STOP_TIMEOUT_MS = 500,
};

typedef struct Pending {
    struct Pending *next;
    cl_event event;
    Tally *tally;
    RingEvent record;
    int64_t queued;
    int64_t running_since_ns;
} Pending;

// The system gives the pool memory only as it is used.
static Pending pool[MAX_PENDING], *spare;
static uint32_t pool_used;
static atomic_uint pending_count; // Changed only under the layer's lock.
static atomic_bool thread_alive, stopping;
// Releasing an event can run the program's callbacks, and those can call the layer.
static _Thread_local bool reaping_on_this_thread;

static void count_pending(Lane *lane, int change)
{
    // Plain stores will do under the lock, and a locked add costs as much as the lock itself.
    atomic_store_explicit(&lane->pending_count, lane->pending_count + change, memory_order_release);
    atomic_store_explicit(&pending_count, pending_count + change, memory_order_release);
    ring_set_pending(pending_count);
}

static bool ask_stamp(cl_event event, cl_uint which, int64_t *stamp)
{
    *stamp = 0; // Some drivers report success and write nothing.
    return next.clGetEventProfilingInfo(event, which, sizeof *stamp, stamp, NULL) == CL_SUCCESS;
}

static cl_int ask_status(cl_event event)
{
    cl_int status = CL_COMPLETE;
    next.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    return status;
}

// Returns the command's status; if that is CL_COMPLETE or an error, its record is ready.
static cl_int poll_command(Pending *pending, bool likely_ended)
{
    cl_event event = pending->event;
    RingEvent *record = &pending->record;
    if (!likely_ended || !ask_stamp(event, CL_PROFILING_COMMAND_END, &record->end)) {
        cl_int status = ask_status(event);
        if (status < CL_COMPLETE)
            record->flags = FLAG_FAILED;
        if (status != CL_COMPLETE)
            return status;
        ask_stamp(event, CL_PROFILING_COMMAND_END, &record->end);
    }
    ask_stamp(event, CL_PROFILING_COMMAND_START, &record->start);
    ask_stamp(event, CL_PROFILING_COMMAND_QUEUED, &pending->queued);
    return CL_COMPLETE;
}

static void publish(Lane *lane, Pending **ended, int count, Pending *running)
{
    int64_t seen_ns = now_ns();
    for (int index = 0; index < count; index++)
        next.clReleaseEvent(ended[index]->event);
    if (running && !running->running_since_ns)
        running->running_since_ns =
            count ? seen_ns : MAX(running->record.enqueued_ns, lane->free_ns);
    if (count || !running)
        lane->free_ns = seen_ns;

    layer_lock();
    for (int index = 0; index < count; index++) {
        Pending *pending = ended[index];
        const RingEvent *record = &pending->record;
        ring_add_event(record, (RingBounds){.queued = pending->queued, .seen_ns = seen_ns});
        double duration_ns = (double)record->end - record->start;
        if (duration_ns > 0 && duration_ns <= seen_ns - record->enqueued_ns)
            sampling_learn(&pending->tally->sampler, commands_work(record), duration_ns);
        pending->next = spare;
        spare = pending;
    }
    count_pending(lane, -count);
    if (running)
        lanes_show_running(lane, running->record.operation, running->running_since_ns);
    else
        lanes_show_running(lane, 0, 0);
    layer_unlock();
}

static void watch_added(Lane *lane)
{
    layer_lock();
    if (lane->added.first) {
        *lane->watched.end = lane->added.first;
        lane->watched.end = lane->added.end;
        lane->added = (PendingList){.end = &lane->added.first};
    }
    lane->added_since_reaping = 0;
    layer_unlock();
}

static bool is_overdue(Lane *lane)
{
    if (lane->pending_count == 0 || pthread_mutex_trylock(&lane->reaping) != 0)
        return false;
    layer_lock();
    Pending *oldest = lane->watched.first ? lane->watched.first : lane->added.first;
    bool overdue = oldest && now_ns() - oldest->record.enqueued_ns > OVERDUE_MS * MILLISECOND;
    layer_unlock();
    pthread_mutex_unlock(&lane->reaping);
    return overdue;
}

// One query that saves one for each command.
static bool has_drained(const Lane *lane)
{
    _Static_assert(offsetof(Pending, next) == 0, "a list's end points at its last element");
    return lane->watched.first && !lane->out_of_order &&
           ask_status(((Pending *)lane->watched.end)->event) == CL_COMPLETE;
}

// Gives up after `patience` commands that have not ended; on an in-order lane, after the first.
static void reap(Lane *lane, uint32_t patience, int (*acquire)(pthread_mutex_t *))
{
    if (lane->pending_count == 0 || reaping_on_this_thread || acquire(&lane->reaping) != 0)
        return;
    reaping_on_this_thread = true;
    watch_added(lane);
    patience = lane->out_of_order ? patience : 1;
    bool likely_ended = has_drained(lane);

    Pending *ended[BATCH], *running = NULL, **link = &lane->watched.first;
    int count = 0;
    while (*link && patience > 0) {
        Pending *pending = *link;
        cl_int status = poll_command(pending, likely_ended);
        if (status > CL_COMPLETE) {
            // Not every driver tells "submitted" from "running".
            if (!running && status < CL_QUEUED)
                running = pending;
            link = &pending->next;
            patience--;
            continue;
        }
        *link = pending->next;
        ended[count++] = pending;
        if (count == BATCH) {
            publish(lane, ended, count, running);
            count = 0;
        }
    }
    if (!*link)
        lane->watched.end = link;
    publish(lane, ended, count, running);
    reaping_on_this_thread = false;
    pthread_mutex_unlock(&lane->reaping);
}

void reaper_reap(Lane *lane)
{
    reap(lane, BATCH, pthread_mutex_lock);
}

void reaper_reap_if_free(Lane *lane)
{
    reap(lane, 1, pthread_mutex_trylock);
}

// Ends after a second with nothing to do, so that an idle program has no thread of the layer's.
static void *reap_in_background(void *unused)
{
    for (uint32_t tick = 1, idle_ticks = 0;; tick++) {
        sleep_ns(TICK_MS * MILLISECOND);
        bool last = stopping;
        uint32_t patience = last || tick % TICKS_A_SECOND == 0 ? MAX_PENDING : BATCH;
        Lane *lane;
        for (uint32_t index = 0; (lane = lanes_at(index)); index++)
            if (last || is_overdue(lane))
                reap(lane, patience, pthread_mutex_trylock);

        layer_lock();
        idle_ticks = pending_count ? 0 : idle_ticks + 1;
        bool done = last || idle_ticks == TICKS_A_SECOND;
        thread_alive = !done;
        layer_unlock();
        if (done)
            return unused;
    }
}

static void start_thread(void)
{
    // The program's signals must go to the program's threads.
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // See truncation.h. Blocked, it would kill the process.
    pthread_sigmask(SIG_SETMASK, &all, &before);
    thread_alive = pthread_create(&thread, NULL, reap_in_background, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (thread_alive) {
        pthread_setname_np(thread, "glmon");
        pthread_detach(thread);
    }
}

static Pending *take_from_pool(void)
{
    Pending *pending = spare;
    if (!pending)
        return pool_used < MAX_PENDING ? &pool[pool_used++] : NULL;
    spare = pending->next;
    return pending;
}

bool reaper_add(const Command *command)
{
    Pending *pending = take_from_pool();
    if (!pending)
        return false;
    pending->next = NULL;
    pending->event = command->event;
    pending->tally = command->tally;
    pending->record = command->record;
    pending->running_since_ns = 0;
    Lane *lane = command->lane;
    *lane->added.end = pending;
    lane->added.end = &pending->next;
    count_pending(lane, 1);
    if (!thread_alive && !stopping)
        start_thread();
    lane->added_since_reaping++;
    return true;
}

// The last pass is left to the thread, and the wait for it is bounded: exit may have been called
// from a signal handler that interrupted the driver, or the layer, with a lock held.
void reaper_stop(void)
{
    if (atomic_exchange(&stopping, true))
        return;
    for (int waited = 0; thread_alive && pending_count && waited < STOP_TIMEOUT_MS; waited++)
        sleep_ns(MILLISECOND);
}

void reaper_forget(void)
{
    spare = NULL;
    pool_used = pending_count = 0;
    thread_alive = stopping = false;
}
