#include "watcher.h"

#include "lateness.h"
#include "profiling.h"
#include "reaper.h"
#include "repeats.h"

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/prctl.h>

#define TICK_NS (10 * MILLISECOND)
// While commands go untimed: soon enough for a probe to meet any stall of 10 ms.
#define QUICK_TICK_NS (3 * MILLISECOND)
#define QUIET_NS (2 * MILLISECOND)
enum { STOP_TIMEOUT_MS = 500, MARKER_SLOT = 62, MAX_TIMEOUTS = 3 };
#define HAND_OVER_NS (5 * MILLISECOND)

static atomic_bool alive, stopping, probing;
// Passes asked for, and the latest of those that has been made.
static atomic_uint asked, answered;

static void sleep_while(atomic_uint *word, unsigned value, int64_t most_ns)
{
    int error = errno;
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &(struct timespec){.tv_nsec = most_ns});
    errno = error;
}

static void wake_sleepers(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

// Loaders jump through a driver's table without looking, and not every driver fills it.
static bool has_markers(cl_command_queue queue)
{
    return next.clEnqueueMarker && next.clFlush && (*(Function *const *)queue)[MARKER_SLOT];
}

static bool can_probe(const Lane *lane)
{
    const Queue *queue = lane->queue;
    return lanes_has_untimed(lane) && !lane->refuses_probes && queue && !stopping &&
           has_markers(queue->handle);
}

static bool is_quiet(const Lane *lane, int64_t time_ns)
{
    return !lane->callers && !lane->waiters &&
           time_ns - MAX(lane->open.last_ns, lane->loose.last_ns) > QUIET_NS;
}

// A marker ends when all before it have, and changes nothing. Needs the layer's lock.
static void probe(Lane *lane)
{
    Queue *queue = lane->queue;
    cl_command_queue handle = queue->handle;
    uint64_t command_count = lane->command_count;
    queue->borrowed = true;
    repeats_forbid();
    lateness_expect_beat(0);
    profiling_switch_for_probe(queue);
    layer_unlock();
    cl_event event = NULL;
    int64_t asked_ns = now_ns();
    bool taken = next.clEnqueueMarker(handle, &event) == CL_SUCCESS && event;
    if (taken)
        next.clFlush(handle);
    layer_lock();
    lane->refuses_probes = !taken;
    lanes_note_flush(lane, asked_ns);
    bool kept = taken && lane->command_count == command_count && !lane->callers &&
                lanes_has_untimed(lane) && reaper_add_probe(lane, event, asked_ns);
    bool released = queue->released_meanwhile;
    queue->borrowed = queue->released_meanwhile = false;
    layer_unlock();
    if (taken && !kept)
        next.clReleaseEvent(event);
    if (released)
        next.clReleaseCommandQueue(handle);
    layer_lock();
}

typedef struct {
    bool busy, untimed;
} Activity;

static void watch(Lane *lane, bool thorough, bool last, Activity *activity)
{
    layer_lock();
    bool quiet = can_probe(lane) && is_quiet(lane, now_ns());
    layer_unlock();
    reaper_reap_in_background(lane, last || quiet, last || thorough);

    layer_lock();
    probing = true; // Before `stopping` is read, so that an exit either forbids it or waits for it.
    if (lane->pending_count == 0 && can_probe(lane) && is_quiet(lane, now_ns()))
        probe(lane);
    probing = false;
    if (last)
        reaper_give_up(lane);
    bool untimed = lanes_has_untimed(lane) && (lane->waiters || can_probe(lane));
    activity->untimed |= untimed || lane->probe_count;
    activity->busy |= untimed || lane->pending_count;
    layer_unlock();
}

static void *run(void *unused)
{
    prctl(PR_SET_NAME, "glmon");
    int64_t busy_ns = now_ns(), thorough_ns = busy_ns, untimed_ns = busy_ns;
    uint64_t noted = 0;
    for (bool done = false; !done;) {
        int64_t tick_ns = now_ns() - untimed_ns < SECOND / 10 ? QUICK_TICK_NS : TICK_NS;
        lateness_expect_beat(tick_ns);
        sleep_while(&asked, answered, tick_ns);
        unsigned request = asked;
        int64_t time_ns = now_ns();
        bool last = stopping, thorough = time_ns - thorough_ns >= SECOND;
        Activity activity = {0};
        Lane *lane;
        for (uint32_t index = 1; (lane = lanes_at(index)); index++)
            watch(lane, thorough, last, &activity);
        if (atomic_exchange(&answered, request) != request)
            wake_sleepers(&answered);
        thorough_ns = thorough ? time_ns : thorough_ns;
        untimed_ns = activity.untimed ? time_ns : untimed_ns;

        layer_lock();
        busy_ns = activity.busy || noted != reaper_commands_ever() ? time_ns : busy_ns;
        noted = reaper_commands_ever();
        done = last || time_ns - busy_ns >= SECOND;
        if (done)
            lateness_expect_beat(0);
        alive = !done;
        layer_unlock();
    }
    return unused;
}

void watcher_start(void)
{
    if (atomic_load_explicit(&alive, memory_order_relaxed) || stopping)
        return;
    // The program's signals must go to the program's threads.
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // See truncation.h. Blocked, it would kill the process.
    pthread_sigmask(SIG_SETMASK, &all, &before);
    alive = pthread_create(&thread, NULL, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (alive)
        pthread_detach(thread);
}

void watcher_run_now(void)
{
    // The watcher may be in a callback that needs a lock which this thread holds.
    static atomic_uint timeouts;
    if (!alive || timeouts >= MAX_TIMEOUTS)
        return;
    unsigned request = ++asked, seen;
    wake_sleepers(&asked);
    int64_t until_ns = now_ns() + HAND_OVER_NS, left_ns = HAND_OVER_NS;
    for (; (int)(request - (seen = answered)) > 0 && left_ns > 0; left_ns = until_ns - now_ns())
        sleep_while(&answered, seen, left_ns);
    timeouts = left_ns > 0 ? 0 : timeouts + 1;
}

// The last pass is left to the thread, and the wait for it is bounded: exit may have been called
// from a signal handler that interrupted the driver, or the layer, with a lock held.
void watcher_stop(void)
{
    if (atomic_exchange(&stopping, true))
        return;
    asked++;
    wake_sleepers(&asked);
    for (int waited = 0; alive && (probing || reaper_has_work()) && waited < STOP_TIMEOUT_MS;
         waited++)
        sleep_ns(MILLISECOND);
}

void watcher_forget(void)
{
    alive = stopping = probing = false;
}
