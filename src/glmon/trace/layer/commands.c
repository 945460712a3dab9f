#include "commands.h"

#include "profiling.h"
#include "reaper.h"

static uint32_t choose_weight(const Command *command)
{
    Sampler *sampler = &command->tally->sampler;
    double expected_ns = sampling_expect(sampler, commands_work(&command->record));
    return sampling_weight(sampler, command->lane->timing_cost_ns, expected_ns,
                           command->record.enqueued_ns);
}

cl_event *commands_begin(Command *command, cl_command_queue handle, cl_event *event)
{
    RingEvent *record = &command->record;
    record->enqueued_ns = now_ns();
    layer_lock();
    Queue *queue = queues_get(handle);
    Lane *lane = command->lane = queue ? queue->lane : NULL;
    if (lane)
        command->tally = command->label
                             ? operations_tally(command->kind, command->label, lane->index)
                             : operations_kernel_tally(command->kernel, lane->index);
    if (command->tally) {
        record->operation = command->tally->operation;
        record->lane = lane->index;
        record->weight = choose_weight(command);
        if (record->weight || event)
            profiling_switch(queue, record->weight > 0);
    }
    layer_unlock();
    command->programs_event = event;
    return record->weight && !event ? &command->event : event;
}

cl_int commands_end(Command *command, cl_int status)
{
    if (status != CL_SUCCESS || !command->tally)
        return status;
    int64_t returned_ns = command->blocking ? now_ns() : 0;
    if (command->record.weight && command->programs_event &&
        next.clRetainEvent(*command->programs_event) == CL_SUCCESS)
        command->event = *command->programs_event;

    layer_lock();
    operations_count(command->tally, command->record.bytes);
    bool dropped = command->event && !reaper_add(command);
    if (dropped)
        ring_count_drop();
    bool reaping_due = command->lane->added_since_reaping >= MAX_UNREAPED;
    if (command->blocking)
        commands_record_host(WAIT, "blocking transfer", command->record.enqueued_ns, returned_ns);
    layer_unlock();

    if (dropped)
        next.clReleaseEvent(command->event);
    if (command->blocking)
        reaper_reap(command->lane);
    else if (reaping_due)
        reaper_reap_if_free(command->lane);
    return status;
}

void commands_record_host(Kind kind, const char *label, int64_t start_ns, int64_t end_ns)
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
        .operation = tally->operation,
        .weight = sampling_weight(&tally->sampler, lane->timing_cost_ns, end_ns - start_ns, end_ns),
    };
    if (record.weight)
        ring_add_event(&record, (RingBounds){.queued = start_ns, .seen_ns = end_ns});
}
