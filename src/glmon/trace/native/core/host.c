#include "host.h"

#include "calls.h"
#include "pending.h"
#include "phases.h"
#include "watcher.h"

// Reading a thread's starvation costs about 10 us, so a program that waits often shares one
// reading.
#define READING_LIFE_NS (4 * MILLISECOND)
// Waiting for the watcher takes some 50 us.
#define WORTH_HANDING_OVER_NS (5 * MILLISECOND)

static _Thread_local struct {
    Starvation so_far;
    int64_t read_at_ns;
    uint32_t waits_since;
} starvation;

static Tally *host_tally(Kind kind, const char *label)
{
    Lane *lane = lanes_host();
    return lane ? operations_tally(kind, label, phases_now(), lane->index) : NULL;
}

// Records something that the host has been doing. Needs the lock.
static void record_host(Tally *tally, RingEvent record)
{
    operations_count(tally, 0);
    record.enqueued_ns = record.start;
    record.timing = TIMING_HOST;
    record.operation = tally->operation;
    record.weight = record.flags & FLAG_FAILED
                        ? 1
                        : sampling_weight(&tally->sampler, CPU_TIMING_COST_NS,
                                          record.end - record.start, record.end, false);
    if (record.weight)
        operations_record(tally, &record,
                          (RingBounds){.queued = record.start, .seen_ns = record.end});
}

// A build or a wait has returned. Needs the lock, and may let go of it for a while.
static void end_host_call(Kind kind, const char *label, RingEvent record)
{
    calls_latest.blocked -= calls_latest.blocked > 0;
    Tally *tally = host_tally(kind, label);
    if (!tally)
        return;
    CallSite site = calls_begin(tally, true, record.start);
    calls_count(tally, site, 0, record.start);
    calls_end(tally, site.number, record.end);
    record_host(tally, record);
}

void tracer_record_range(const char *name, const Phase *outer, int64_t start_ns, int64_t end_ns,
                         uint32_t depth, uint32_t thread)
{
    Lane *lane = lanes_host();
    Tally *tally = lane ? operations_tally(PHASE, name, outer, lane->index) : NULL;
    if (tally)
        record_host(tally,
                    (RingEvent){.start = start_ns, .end = end_ns, .global = {depth, thread}});
}

void tracer_show_range(const char *name, int64_t start_ns)
{
    Tally *tally = name ? host_tally(PHASE, name) : NULL;
    Lane *lane = lanes_host();
    if (lane)
        lanes_show_running(lane, tally ? tally->operation : 0, tally ? start_ns : 0);
}

int64_t tracer_begin_build(const char *label)
{
    int64_t start_ns = system_now_ns();
    tracer_lock();
    calls_latest.blocked++;
    Tally *tally = host_tally(BUILD, label);
    if (tally)
        lanes_show_running(lanes_host(), tally->operation, start_ns);
    tracer_unlock();
    return start_ns;
}

static void show_no_build(void)
{
    Lane *lane = lanes_host();
    if (lane)
        lanes_show_running(lane, 0, 0);
}

void tracer_end_build(const char *label, int64_t start_ns, bool failed)
{
    int64_t end_ns = system_now_ns();
    tracer_lock();
    end_host_call(BUILD, label,
                  (RingEvent){.start = start_ns, .end = end_ns, .flags = failed ? FLAG_FAILED : 0});
    show_no_build();
    tracer_unlock();
}

void tracer_cancel_build(void)
{
    tracer_lock();
    calls_latest.blocked -= calls_latest.blocked > 0;
    show_no_build();
    tracer_unlock();
}

// A wait that returns late looks like a stall of the device, but the host can be to blame. Returns
// the time after the reading, in which a thread often loses its CPU. Must be called without the
// lock, as must the next.
static int64_t read_starvation(void)
{
    SHIELD_THREAD();
    system_read_starvation(&starvation.so_far);
    starvation.waits_since = 0;
    return starvation.read_at_ns = system_now_ns();
}

// Only the last spell without a CPU delays a wait's return. A thread that sleeps through its wait
// has just that one. Where the driver polls, it is taken to be like the others; and where it spins,
// to have been half over when the queue ended.
static Lateness lateness_of_wait(int64_t end_ns)
{
    Starvation before = starvation.so_far;
    int64_t earlier_waits = (int64_t)starvation.waits_since - 1;
    int64_t since_end_ns = read_starvation() - end_ns;
    int64_t starved_ns = starvation.so_far.total_ns - before.total_ns;
    int64_t sleeps = starvation.so_far.sleeps - before.sleeps;
    // The two readings also take in the waits that shared the first, and the time since this one.
    int64_t turns = starvation.so_far.turns - before.turns - MIN(earlier_waits, sleeps) -
                    (since_end_ns > HICCUP_NS);
    int64_t spell_ns = MAX(0, starved_ns - since_end_ns) / MAX(turns, 1);
    return (Lateness){.likely_ns = sleeps ? spell_ns : spell_ns / 2, .most_ns = starved_ns};
}

// `command_count` is what the lane will have had, if no other thread enqueues meanwhile.
// Needs the lock, as does end_wait, and both may let go of it for a while.
static void begin_wait(Wait *wait, Lane *lane, uint64_t command_count, bool untimed,
                       int64_t start_ns)
{
    *wait = (Wait){.lane = lane, .command_count = command_count, .start_ns = start_ns};
    if (!lane)
        return;
    lane->waiters++;
    wait->asked_ns = start_ns;
    wait->closes_sequence = untimed || lanes_has_untimed(lane);
    if (wait->closes_sequence && start_ns - starvation.read_at_ns > READING_LIFE_NS) {
        tracer_unlock();
        wait->asked_ns = read_starvation();
        tracer_lock();
    }
    starvation.waits_since++;
    lanes_note_flush(lane, wait->asked_ns);
}

bool tracer_may_show_stall(const Wait *wait, int64_t end_ns)
{
    return wait->closes_sequence && end_ns - wait->asked_ns > STALL_NS;
}

static void end_wait(Wait *wait, bool succeeded, bool for_all, int64_t end_ns)
{
    Lane *lane = wait->lane;
    if (!lane)
        return;
    Lateness late = {0};
    int64_t stopped_ns = 0;
    if (tracer_may_show_stall(wait, end_ns)) {
        tracer_unlock();
        late = lateness_of_wait(end_ns);
        // A GPU works on through a stop, so one that was over by then did not delay the wait.
        int64_t least_end_ns = lane->is_cpu ? 0 : end_ns - late.most_ns - HOST_JITTER_NS;
        stopped_ns = watcher_stopped_ns(wait->asked_ns, end_ns, least_end_ns);
        // The watcher takes its own long wait for a CPU for a stop, and this may be the same one.
        late.likely_ns = MAX(0, late.likely_ns - stopped_ns);
        tracer_lock();
    }
    lane->waiters--;
    if (lane->command_count != wait->command_count)
        return;
    lanes_end_batch(lane);
    lane->open.blind |= !succeeded;
    if (succeeded && (!lane->account.out_of_order || (for_all && lane->queue_count == 1)))
        pending_note_drained(lane);
    // After a timed command, a wait shows how long waits take to return.
    if (lanes_has_untimed(lane) || (lane->pending_count && !sampling_times_all())) {
        pending_add_wait(lane, wait->asked_ns, end_ns - stopped_ns, late);
        watcher_start();
    }
    lane->open.blind = lane->open.foreign = false;
}

// If this thread was not allowed to poll, the watcher does it now, provided that there is much to
// lose should the program end abruptly.
void host_poll_after_wait(Lane *lane, bool may_wait, int64_t waited_ns)
{
    pending_poll(lane, may_wait);
    if (lane->polling_wanted && waited_ns >= WORTH_HANDING_OVER_NS)
        watcher_run_now();
}

void tracer_begin_wait(Wait *wait, Lane *lane, int64_t start_ns)
{
    calls_latest.blocked++;
    begin_wait(wait, lane, lane ? lane->command_count : 0, false, start_ns);
}

void tracer_end_wait(Wait *wait, const char *label, bool telling, bool for_all, int64_t end_ns)
{
    tracer_lock();
    end_host_call(WAIT, label, (RingEvent){.start = wait->start_ns, .end = end_ns});
    end_wait(wait, telling, for_all, end_ns);
    tracer_unlock();
    Lane *lane = wait->lane;
    if (for_all && lane)
        host_poll_after_wait(lane, true, end_ns - wait->start_ns);
    for (uint32_t index = 0; !for_all && (lane = lanes_at(index)); index++)
        host_poll_after_wait(lane, false, end_ns - wait->start_ns);
}

void tracer_note_idle(Lane *lane)
{
    pending_note_idle(lane);
    if (lane->pending_count)
        watcher_start();
}

void host_begin_blocking(Command *command)
{
    Lane *lane = command->lane;
    begin_wait(&command->wait, lane, lane->command_count + 1, !command->timed,
               command->record.enqueued_ns);
}

void host_end_blocking(Command *command, bool taken, int64_t returned_ns)
{
    Tally *waiting = taken ? host_tally(WAIT, "blocking transfer") : NULL;
    if (waiting) {
        calls_count(waiting, command->site, 0, command->record.enqueued_ns);
        record_host(waiting, (RingEvent){.start = command->record.enqueued_ns, .end = returned_ns});
    }
    end_wait(&command->wait, taken, false, returned_ns);
}

void host_forget(void)
{
    starvation.read_at_ns = 0;
}
