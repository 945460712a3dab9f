#include "repeats.h"

#include "reaper.h"

typedef struct Repeat {
    cl_kernel kernel;
    cl_command_queue queue;
    uint64_t era;
    int64_t until_ns;
    Lane *lane;
    Tally *tally;
    double work;
    int64_t usual_ns;
} Repeat;

static struct {
    uint64_t era;
    atomic_bool any; // In this era.
    Repeat by_kernel[64];
} state = {.era = 1};

static Repeat *repeat_for(cl_kernel kernel)
{
    return &state.by_kernel[hash_address(kernel) % COUNT(state.by_kernel)];
}

void repeats_allow(const Command *command, cl_command_queue queue, int64_t until_ns)
{
    Tally *tally = command->tally;
    const Share *share = tally->open_share;
    if (!share || share->varied || command->lane->open.foreign)
        return;
    atomic_store_explicit(&state.any, true, memory_order_relaxed);
    double work = ring_event_work(&command->record);
    *repeat_for(command->kernel) = (Repeat){
        command->kernel, queue, state.era, until_ns,
        command->lane,   tally, work,      windows_usual_ns(tally, work),
    };
}

void repeats_forbid(void)
{
    state.era++;
    atomic_store_explicit(&state.any, false, memory_order_relaxed);
}

bool repeats_begin(Command *command, cl_command_queue queue)
{
    if (!atomic_load_explicit(&state.any, memory_order_relaxed))
        return false;
    const Repeat *repeat = repeat_for(command->kernel);
    int64_t time_ns = command->record.enqueued_ns = now_ns();
    layer_lock();
    Tally *tally = repeat->tally;
    Lane *lane = repeat->lane;
    bool repeats = repeat->era == state.era && repeat->kernel == command->kernel &&
                   repeat->queue == queue && time_ns < repeat->until_ns &&
                   windows_are_alike(&tally->open_share->first, &command->record) &&
                   !lanes_expects_batch_to_end(lane) && sampling_skip(&tally->sampler);
    if (repeats) {
        lane->callers++;
        command->lane = lane;
        command->tally = tally;
        command->repeat = (RepeatTerms){state.era, repeat->work, repeat->usual_ns};
    }
    layer_unlock();
    return repeats;
}

cl_int repeats_end(Command *command, cl_int status)
{
    Lane *lane = command->lane;
    Tally *tally = command->tally;
    layer_lock();
    bool still = status == CL_SUCCESS && command->repeat.era == state.era;
    if (still) {
        lane->callers--;
        lane->last_event = NULL;
        operations_count(tally, 0);
        lanes_count_command(lane, command->record.enqueued_ns);
        windows_extend(&lane->open, tally->open_share, command->record.enqueued_ns,
                       command->repeat.work, command->repeat.usual_ns);
        reaper_count_command();
    }
    layer_unlock();
    if (still)
        return status;
    command->record.operation = tally->operation;
    command->record.lane = lane->index;
    command->timed = false;
    command->programs_event = NULL;
    command->queue = NULL;
    return commands_end(command, status);
}
