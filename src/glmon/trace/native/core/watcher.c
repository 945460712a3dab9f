#include "watcher.h"

#include "pending.h"

#define TICK_NS (10 * MILLISECOND)
// While commands go untimed: soon enough for a probe to meet any stall of 10 ms.
#define QUICK_TICK_NS (3 * MILLISECOND)
#define QUIET_NS (2 * MILLISECOND)
enum { STOP_TIMEOUT_MS = 500, MAX_TIMEOUTS = 3 };
#define HAND_OVER_NS (5 * MILLISECOND)
// On a busy machine a sleep overruns by this much with no stop.
#define USUAL_OVERRUN_NS (20 * MILLISECOND)

static atomic_bool alive, stopping, probing;
// Passes asked for, and the latest of those that has been made.
static atomic_uint asked, answered;
static _Atomic int64_t due_ns, stop_start_ns, stop_end_ns;

int64_t watcher_stopped_ns(int64_t from_ns, int64_t to_ns, int64_t least_end_ns)
{
    // In this order, a stop that the watcher records meanwhile is not missed.
    int64_t beat_ns = due_ns, start_ns = stop_start_ns, end_ns = stop_end_ns;
    if (beat_ns && to_ns - beat_ns > USUAL_OVERRUN_NS)
        return to_ns - MAX(from_ns, beat_ns);
    return end_ns < least_end_ns ? 0 : MAX(0, MIN(to_ns, end_ns) - MAX(from_ns, start_ns));
}

// The watcher says when it will next call this, and a stop is noticed by its being late. With 0 it
// makes no promise, as before a call that the driver may hold up.
static void expect_beat(int64_t within_ns)
{
    int64_t time_ns = system_now_ns(), beat_ns = due_ns;
    if (beat_ns && time_ns - beat_ns > USUAL_OVERRUN_NS) {
        stop_start_ns = beat_ns;
        stop_end_ns = time_ns;
    }
    due_ns = within_ns ? time_ns + within_ns : 0;
}

static bool can_probe(const Lane *lane)
{
    return lanes_has_untimed(lane) && !lane->refuses_probes && lane->queue && !stopping &&
           client.can_probe && client.can_probe(lane->queue);
}

static bool is_quiet(const Lane *lane, int64_t time_ns)
{
    return !lane->callers && !lane->waiters &&
           time_ns - MAX(lane->open.last_ns, lane->outstanding.last_ns) > QUIET_NS;
}

// Needs the lock.
static void probe(Lane *lane)
{
    uint64_t command_count = lane->command_count;
    untimed_forbid_repeats();
    expect_beat(0);
    int64_t asked_ns = system_now_ns();
    void *event = client.probe(lane->queue);
    lane->refuses_probes = !event;
    lanes_note_flush(lane, asked_ns);
    bool still_last =
        lane->command_count == command_count && !lane->callers && lanes_has_untimed(lane);
    if (!event || (still_last && pending_add_probe(lane, event, asked_ns)))
        return;
    tracer_unlock();
    client.release(event);
    tracer_lock();
}

// Timed commands are looked for too, since a batch of times may lack theirs. Needs the lock.
static bool can_look(const Lane *lane)
{
    return client.look && lane->queue && pending_is_busy(lane);
}

static bool has_new_commands(const Lane *lane, uint64_t command_count)
{
    return lane->command_count != command_count || lane->callers || !lane->queue;
}

// Needs the lock.
static void look(Lane *lane)
{
    uint64_t command_count = lane->command_count;
    int64_t asked_ns = system_now_ns();
    expect_beat(0);
    Progress progress = client.look(lane->queue);
    if (progress == WAITING || has_new_commands(lane, command_count))
        return;
    if (lane->looked_count != command_count)
        lane->looked_ns = asked_ns;
    lane->looked_count = command_count;
    if (progress == RUNNING) {
        lane->seen_busy_ns = asked_ns;
        untimed_note_busy(&lane->open, asked_ns);
    } else {
        pending_note_idle(lane);
    }
}

static void look_if_due(Lane *lane, bool even_if_loud)
{
    if (!client.look)
        return;
    tracer_lock();
    if (can_look(lane) && (even_if_loud || is_quiet(lane, system_now_ns())))
        look(lane);
    tracer_unlock();
}

typedef struct {
    bool busy, untimed;
} Activity;

static void watch(Lane *lane, bool gathered, bool thorough, bool last, Activity *activity)
{
    look_if_due(lane, false);
    tracer_lock();
    bool quiet = can_probe(lane) && is_quiet(lane, system_now_ns());
    tracer_unlock();
    if (pending_take_polling(lane, false)) {
        if (last || quiet || gathered || pending_is_due(lane)) {
            expect_beat(0);
            pending_poll_in_background(lane, last || thorough);
        }
        pending_release_polling(lane);
    }

    tracer_lock();
    probing = true; // Before `stopping` is read, so that an exit either forbids it or waits for it.
    if (lane->pending_count == 0 && can_probe(lane) && is_quiet(lane, system_now_ns()))
        probe(lane);
    probing = false;
    if (last)
        pending_give_up(lane);
    bool untimed = lanes_has_untimed(lane) && (lane->waiters || can_probe(lane) || can_look(lane));
    activity->untimed |= untimed || lane->probe_count;
    activity->busy |= untimed || lane->pending_count;
    tracer_unlock();
}

static bool gather(bool last)
{
    if (!client.gather)
        return false;
    expect_beat(0);
    return client.gather(last);
}

static void run(void)
{
    int64_t busy_ns = system_now_ns(), thorough_ns = busy_ns, untimed_ns = busy_ns;
    uint64_t noted = 0;
    for (bool done = false; !done;) {
        int64_t tick_ns = system_now_ns() - untimed_ns < SECOND / 10 ? QUICK_TICK_NS : TICK_NS;
        expect_beat(tick_ns);
        system_sleep_while(&asked, answered, tick_ns);
        unsigned request = asked;
        int64_t time_ns = system_now_ns();
        bool last = stopping, thorough = time_ns - thorough_ns >= SECOND;
        Activity activity = {0};
        Lane *lane;
        // Only a look before the last batch shows which commands that batch ought to have.
        for (uint32_t index = 1; last && (lane = lanes_at(index)); index++)
            look_if_due(lane, true);
        bool gathered = gather(last);
        for (uint32_t index = 1; (lane = lanes_at(index)); index++)
            watch(lane, gathered, thorough, last, &activity);
        if (atomic_exchange(&answered, request) != request)
            system_wake(&answered);
        thorough_ns = thorough ? time_ns : thorough_ns;
        untimed_ns = activity.untimed ? time_ns : untimed_ns;

        tracer_lock();
        busy_ns = activity.busy || noted != pending_commands_ever() ? time_ns : busy_ns;
        noted = pending_commands_ever();
        done = last || time_ns - busy_ns >= SECOND;
        if (done)
            expect_beat(0);
        alive = !done;
        tracer_unlock();
    }
}

void watcher_start(void)
{
    if (!atomic_load_explicit(&alive, memory_order_relaxed) && !stopping)
        alive = system_start_thread(run);
}

void watcher_run_now(void)
{
    // The watcher may be in a callback that needs a lock which this thread holds.
    static atomic_uint timeouts;
    if (!alive || timeouts >= MAX_TIMEOUTS || system_is_alone())
        return;
    unsigned request = ++asked, seen;
    system_wake(&asked);
    int64_t until_ns = system_now_ns() + HAND_OVER_NS, left_ns = HAND_OVER_NS;
    for (; (int)(request - (seen = answered)) > 0 && left_ns > 0;
         left_ns = until_ns - system_now_ns())
        system_sleep_while(&answered, seen, left_ns);
    timeouts = left_ns > 0 ? 0 : timeouts + 1;
}

static bool must_finish(void)
{
    return probing || client.gather || pending_has_work();
}

// The last pass is left to the thread, and the wait for it is bounded: exit may have been called
// from a signal handler that interrupted the driver, or the tracer, with a lock held.
void watcher_stop(void)
{
    if (atomic_exchange(&stopping, true) || system_is_alone())
        return;
    asked++;
    system_wake(&asked);
    for (int waited = 0; alive && must_finish() && waited < STOP_TIMEOUT_MS; waited++)
        system_sleep(MILLISECOND);
}

void watcher_forget(void)
{
    alive = stopping = probing = false;
    due_ns = 0;
}
