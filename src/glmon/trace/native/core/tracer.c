// What a client calls: for its start, its queues, and each command.
#include "calls.h"
#include "counters.h"
#include "ending.h"
#include "host.h"
#include "memory.h"
#include "pending.h"
#include "phases.h"
#include "runs.h"
#include "watcher.h"

#include <stddef.h>
#include <stdlib.h>

// A stall in a sequence that took longer than this to enqueue could hide in the time to spare.
#define MAX_SEQUENCE_NS (2 * MILLISECOND)

// The short way through for most of a flood: an untimed launch just like that kernel's last. A real
// driver leaves the caches cold after each call, so a launch costs by the code and data that it
// touches. The long way takes 300 ns on NVIDIA's, 3% of a launch.
typedef struct {
    void *kernel, *queue;
    uint64_t era;
    int64_t until_ns;
    Lane *lane;
    Tally *tally, *first;
    const Phase *phase;
    double work;
    int64_t usual_ns;
} Repeat;

static _Alignas(64) Repeat repeats[64];

// The parent's commands are the parent's to report. A child that uses the API gets its own ring.
static void start_afresh_in_child(void)
{
    tracer_unlock();
    ring_forget();
    operations_forget();
    untimed_forget();
    lanes_forget();
    pending_forget();
    watcher_forget();
    phases_forget();
    sites_forget();
    counters_forget();
    calls_forget();
    memory_forget();
    host_forget();
    sampling_start();
    runs_reset();
}

void tracer_prepare(void)
{
    SHIELD_THREAD();
    sites_prepare();
    phases_prepare();
    ending_watch();
}

void tracer_start(const Client *its_client)
{
    client = *its_client;
    sampling_start();
    runs_reset();
    system_on_fork(start_afresh_in_child);
    atexit(ring_leave);
    ring_open();
}

Lane *tracer_open_queue(void *queue, const Device *device, bool out_of_order)
{
    // Only now is a driver known to be up, and this handler must run before the driver's.
    static bool stops_at_exit;
    if (!stops_at_exit) {
        system_before_threads_end(watcher_stop);
        system_renew_on_crash();
    }
    stops_at_exit = true;
    Lane *lane = lanes_acquire(queue, device, out_of_order);
    if (!lane)
        ring_set_fact(FACT_UNCOUNTED);
    return lane;
}

bool tracer_close_queue(Lane *lane)
{
    untimed_forbid_repeats();
    lane->queue_count--;
    lane->queue = lane->last_event = NULL;
    if (lane->queue_count == 0 && lanes_has_untimed(lane)) {
        lane->open.blind = true; // Nothing will tell when those commands end.
        pending_add_wait(lane, system_now_ns(), 0, (Lateness){0});
        watcher_start();
    }
    // With a call under way, this may be an exit from a signal handler that interrupted the driver,
    // which must then not be asked for more.
    return !lane->callers;
}

// Whether timing this command would tell more about the untimed ones than the sample will.
static bool would_close_well(const Lane *lane, int64_t time_ns)
{
    const UntimedSequence *open = &lane->open;
    return open->foreign || lanes_expects_batch_to_end(lane) ||
           (open->count && time_ns - open->first_ns > MAX_SEQUENCE_NS);
}

static uint32_t weigh_on_gpu(Sampler *sampler, uint32_t count, int64_t cost_ns, double expected_ns,
                             int64_t time_ns, bool wanted)
{
    if (runs_under_way) {
        sampling_count(sampler, cost_ns, time_ns);
        runs_count(count, cost_ns, expected_ns, time_ns);
        return 1;
    }
    uint32_t weight = sampling_weight(sampler, cost_ns, expected_ns, time_ns, wanted);
    // This command's mark will end all repeats, so the short way need not know of runs.
    if (weight > 1 && ring_wants_runs(time_ns))
        runs_consider(time_ns, pending_commands_ever());
    return weight;
}

static uint32_t choose_weight(const Command *command)
{
    if (sampling_times_all())
        return 1;
    Sampler *sampler = &command->tally->sampler;
    const Lane *lane = command->lane;
    int64_t time_ns = command->record.enqueued_ns;
    double expected_ns = sampling_expect(sampler, ring_event_work(&command->record));
    bool wanted = would_close_well(lane, time_ns);
    return lane->is_cpu
               ? sampling_weight(sampler, lane->timing_cost_ns, expected_ns, time_ns, wanted)
               : weigh_on_gpu(sampler, 1, lane->timing_cost_ns, expected_ns, time_ns, wanted);
}

Sampler *tracer_make_sampler(void)
{
    return calloc(1, sizeof(Sampler));
}

uint32_t tracer_weigh_group(Sampler *sampler, uint32_t count, int64_t cost_ns, int64_t time_ns)
{
    return weigh_on_gpu(sampler, count, cost_ns, 0, time_ns, false);
}

static inline Tally *find_tally(const Command *command, const Lane *lane, const Phase *phase)
{
    return command->label
               ? operations_tally(command->kind, command->label, phase, lane->index)
               : operations_kernel_tally(command->kernel, lane->device, phase, lane->index);
}

// A framework empties the caches between two launches, and looking a twin up then misses them five
// times over. So the next is foreseen, and fetched while the driver deals with this one.
static Tally *find_twin(const Command *command, Lane *lane, const Phase *phase)
{
    Sequel now = {command->label ? command->label : command->kernel, phase, command->context, NULL};
    Sequel *foreseen = lane->latest_twin ? &lane->latest_twin->sequel : &(Sequel){0};
    if (foreseen->twin && !memcmp(foreseen, &now, offsetof(Sequel, twin))) {
        now.twin = foreseen->twin;
    } else {
        Tally *first = find_tally(command, lane, phase);
        if (!first)
            return NULL;
        now.twin = operations_twin(first, now.context, ring_event_work(&command->record));
        *foreseen = now;
    }
    prefetch_for_writing(now.twin->sequel.twin, sizeof(Tally));
    return lane->latest_twin = now.twin;
}

// For after the driver's call, by when the foreseen twin itself has come.
static void fetch_rest_of_sequel(const Tally *twin)
{
    const Sequel *sequel = &twin->sequel;
    __builtin_prefetch(sequel->kernel_or_label);
    prefetch_for_writing(sequel->twin->shared, sizeof(RingTally));
    prefetch_for_writing(&sequel->twin->first->site_sampler, sizeof(SiteSampler));
}

// False if it cannot be traced.
static inline bool identify(Command *command, Lane *lane)
{
    if (!lane)
        return false;
    command->lane = lane;
    const Phase *phase = phases_now();
    command->tally = client.has_templates && !sampling_times_all()
                         ? find_twin(command, lane, phase)
                         : find_tally(command, lane, phase);
    if (!command->tally) {
        lanes_note_break(lane);
        return false;
    }
    command->site =
        calls_begin(command->tally->first, command->blocking, command->record.enqueued_ns);
    calls_latest.blocked += command->blocking;
    lane->callers++;
    return true;
}

static inline void give_weight(Command *command, uint32_t weight)
{
    Lane *lane = command->lane;
    RingEvent *record = &command->record;
    record->operation = command->tally->operation;
    record->lane = lane->index;
    record->weight = weight;
    command->timed = record->weight && pending_has_room();
    if (command->timed) {
        lane->timed_callers++;
        command->earlier_commands = lane->command_count;
    }
    if (command->blocking)
        host_begin_blocking(command);
}

void tracer_begin_command(Command *command, Lane *lane, uint32_t wait_count, void *const *wait_list)
{
    if (!identify(command, lane))
        return;
    if (wait_count)
        lanes_note_wait_list(lane, wait_count, wait_list);
    give_weight(command, choose_weight(command));
}

void tracer_begin_weighed_command(Command *command, Lane *lane, uint32_t weight)
{
    command->queue = NULL; // It is not to be repeated.
    if (identify(command, lane))
        give_weight(command, weight);
}

static Repeat *repeat_for(const void *kernel)
{
    return &repeats[hash_address(kernel) % COUNT(repeats)];
}

static void allow_repeats(const Command *command)
{
    Lane *lane = command->lane;
    Tally *tally = command->tally;
    if (!tally->open_share || tally->open_share->varied || lane->open.foreign)
        return;
    atomic_store_explicit(&untimed_repeats.any, true, memory_order_relaxed);
    double work = ring_event_work(&command->record);
    int64_t until_ns = lane->open.first_ns + MAX_SEQUENCE_NS;
    *repeat_for(command->kernel) = (Repeat){.kernel = command->kernel,
                                            .queue = command->queue,
                                            .era = untimed_repeats.era,
                                            .until_ns = until_ns,
                                            .lane = lane,
                                            .tally = tally,
                                            .first = tally->first,
                                            .phase = phases_now(),
                                            .work = work,
                                            .usual_ns = untimed_usual_ns(tally, work)};
}

static void count(Command *command, void *programs_event)
{
    Lane *lane = command->lane;
    uint64_t bytes = ring_event_bytes(&command->record);
    operations_count(command->tally, bytes);
    calls_count(command->tally, command->site, bytes, command->record.enqueued_ns);
    lanes_count_command(lane, command->record.enqueued_ns);
    lane->last_event = programs_event;
    if (programs_event)
        lanes_remember_event(lane, programs_event);
    pending_add(command);
    watcher_start();
    if (!command->label && !command->record.weight && !programs_event && command->queue)
        allow_repeats(command);
    if (client.has_templates && command->tally->sequel.twin)
        fetch_rest_of_sequel(command->tally);
}

void tracer_end_command(Command *command, bool taken, void *programs_event)
{
    if (!command->tally)
        return;
    Lane *lane = command->lane;
    int64_t returned_ns = command->blocking ? system_now_ns() : 0;
    tracer_lock();
    lane->callers--;
    lane->timed_callers -= command->timed;
    if (taken)
        count(command, programs_event);
    calls_latest.blocked -= command->blocking && calls_latest.blocked;
    calls_end(command->tally->first, command->site.number,
              MAX(returned_ns, command->record.enqueued_ns));
    if (command->blocking)
        host_end_blocking(command, taken, returned_ns);
    bool polling_due = lane->added_since_polling >= MAX_UNPOLLED;
    tracer_unlock();

    if (command->blocking)
        host_poll_after_wait(lane, true, returned_ns - command->record.enqueued_ns);
    else if (polling_due)
        pending_poll(lane, false);
}

static inline __attribute__((always_inline)) bool begin_repeat(Command *command)
{
    const Repeat *repeat = repeat_for(command->kernel);
    Tally *tally = repeat->tally;
    Lane *lane = repeat->lane;
    bool is_repeat = repeat->era == untimed_repeats.era && repeat->kernel == command->kernel &&
                     repeat->queue == command->queue &&
                     command->record.enqueued_ns < repeat->until_ns &&
                     untimed_are_alike(&tally->open_share->first, &command->record) &&
                     !lanes_expects_batch_to_end(lane) && repeat->first->site_sampler.to_skip &&
                     repeat->phase == phases_now() && sampling_skip(&tally->sampler);
    if (is_repeat) {
        sites_skip(&repeat->first->site_sampler);
        calls_end(repeat->first, 0, command->record.enqueued_ns);
        lane->callers++;
        command->lane = lane;
        command->tally = tally;
        command->repeat_era = repeat->era;
        command->work = repeat->work;
        command->usual_ns = repeat->usual_ns;
    }
    return is_repeat;
}

bool tracer_begin_repeat_with_lock(Command *command)
{
    return begin_repeat(command);
}

bool tracer_begin_repeat(Command *command)
{
    if (!atomic_load_explicit(&untimed_repeats.any, memory_order_relaxed))
        return false;
    tracer_lock();
    bool is_repeat = begin_repeat(command);
    tracer_unlock();
    return is_repeat;
}

void tracer_end_repeat(Command *command, bool taken)
{
    Lane *lane = command->lane;
    Tally *tally = command->tally;
    tracer_lock();
    bool still = taken && command->repeat_era == untimed_repeats.era;
    if (still) {
        lane->callers--;
        lane->last_event = NULL;
        operations_count(tally, 0);
        lanes_count_command(lane, command->record.enqueued_ns);
        untimed_extend(&lane->open, tally->open_share, command->record.enqueued_ns, command->work,
                       command->usual_ns);
        pending_count_command();
    }
    tracer_unlock();
    if (still)
        return;
    command->record.operation = tally->operation;
    command->record.lane = lane->index;
    command->site = (CallSite){0};
    command->queue = NULL; // It may have been released, so it is not to be repeated.
    tracer_end_command(command, taken, NULL);
}

void tracer_forget_kernel(void *kernel)
{
    operations_forget_kernel(kernel);
    untimed_forbid_repeats();
}
