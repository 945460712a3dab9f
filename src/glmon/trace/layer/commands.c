#include "commands.h"

#include "dependencies.h"
#include "profiling.h"
#include "reaper.h"
#include "repeats.h"

// A stall in a window that took longer than this to enqueue could hide in the time to spare.
#define MAX_WINDOW_NS (2 * MILLISECOND)

// Whether timing this command would tell more about the untimed ones than the sample will.
static bool would_close_well(const Lane *lane, int64_t time_ns)
{
    const Window *open = &lane->open;
    return open->foreign || lanes_expects_batch_to_end(lane) ||
           (open->count && time_ns - open->first_ns > MAX_WINDOW_NS);
}

static uint32_t choose_weight(const Command *command)
{
    if (sampling_times_all())
        return 1;
    Sampler *sampler = &command->tally->sampler;
    int64_t cost_ns = command->lane->timing_cost_ns, time_ns = command->record.enqueued_ns;
    double expected_ns = sampling_expect(sampler, ring_event_work(&command->record));
    return sampling_weight(sampler, cost_ns, expected_ns, time_ns,
                           would_close_well(command->lane, time_ns));
}

cl_event *commands_begin(Command *command, cl_command_queue handle, EVENT_PARAMETERS)
{
    RingEvent *record = &command->record;
    if (!record->enqueued_ns) // repeats_begin may have read the clock.
        record->enqueued_ns = now_ns();
    command->timed = false;
    command->queue = handle;
    layer_lock();
    Queue *queue = queues_get(handle);
    Lane *lane = command->lane = queue ? queue->lane : NULL;
    if (lane)
        command->tally = command->label
                             ? operations_tally(command->kind, command->label, lane->index)
                             : operations_kernel_tally(command->kernel, lane->index);
    if (command->tally) {
        lane->callers++;
        profiling_wait_for_probe(queue);
        if (wait_count)
            dependencies_note(lane, wait_count, wait_list);
        record->operation = command->tally->operation;
        record->lane = lane->index;
        record->weight = choose_weight(command);
        command->timed = record->weight && reaper_has_room();
        if (command->timed || event)
            profiling_switch(queue, command->timed);
        if (command->blocking)
            waits_begin(&command->wait, lane, lane->command_count + 1, !command->timed,
                        record->enqueued_ns);
    }
    layer_unlock();
    command->programs_event = event;
    return command->timed && !event ? &command->event : event;
}

static void count(Command *command)
{
    Lane *lane = command->lane;
    operations_count(command->tally, ring_event_bytes(&command->record));
    lanes_count_command(lane, command->record.enqueued_ns);
    lane->last_event = command->programs_event ? *command->programs_event : NULL;
    if (lane->last_event)
        dependencies_remember(lane, lane->last_event);
    reaper_add(command);
    if (!command->label && !command->record.weight && command->queue)
        repeats_allow(command, command->queue, lane->open.first_ns + MAX_WINDOW_NS);
}

cl_int commands_end(Command *command, cl_int status)
{
    if (!command->tally)
        return status;
    Lane *lane = command->lane;
    bool taken = status == CL_SUCCESS;
    int64_t returned_ns = command->blocking ? now_ns() : 0;
    if (taken && command->timed && command->programs_event &&
        next.clRetainEvent(*command->programs_event) == CL_SUCCESS)
        command->event = *command->programs_event;

    layer_lock();
    lane->callers--;
    if (taken)
        count(command);
    if (taken && command->blocking)
        commands_record_host(WAIT, "blocking transfer", command->record.enqueued_ns, returned_ns,
                             false);
    if (command->blocking)
        waits_end(&command->wait, taken, false, returned_ns);
    bool reaping_due = lane->added_since_reaping >= MAX_UNREAPED;
    layer_unlock();

    if (command->blocking) {
        reaper_reap(lane);
        reaper_hand_over(lane, returned_ns - command->record.enqueued_ns);
    } else if (reaping_due) {
        reaper_reap_if_free(lane);
    }
    return status;
}

void commands_record_host(Kind kind, const char *label, int64_t start_ns, int64_t end_ns,
                          bool failed)
{
    Lane *lane = lanes_host();
    Tally *tally = lane ? operations_tally(kind, label, lane->index) : NULL;
    if (!tally)
        return;
    operations_count(tally, 0);
    RingEvent record = {
        .start = start_ns,
        .end = end_ns,
        .enqueued_ns = start_ns,
        .timing = TIMING_HOST,
        .flags = failed ? FLAG_FAILED : 0,
        .operation = tally->operation,
        .weight = failed ? 1
                         : sampling_weight(&tally->sampler, lane->timing_cost_ns, end_ns - start_ns,
                                           end_ns, false),
    };
    if (record.weight)
        operations_record(tally, &record, (RingBounds){.queued = start_ns, .seen_ns = end_ns});
}
